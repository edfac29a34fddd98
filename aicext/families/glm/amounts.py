"""The continuous GLM families, whose second predictor is half the log of the dispersion."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from statsmodels.genmod.families import links

from aicext._utils.types import FloatArray
from aicext.families.gaussian import Gaussian
from aicext.families.glm.density import Expanded, GlmDensity, weighted
from aicext.families.glm.links import Curve, Link
from aicext.mle.density import Predictors
from aicext.mle.stirling import remainder, remainder_slopes


@dataclass(frozen=True)
class _Positive(GlmDensity):
    """A family of positive amounts."""

    measure = "density"
    has_dispersion = True

    def own_predictor(self, endog: FloatArray, weights: FloatArray | None) -> FloatArray:
        return self.inverse.predictor(endog)


@dataclass(frozen=True)
class Gamma(_Positive):
    """The shape is the weight over the dispersion."""

    link: Link = field(default_factory=links.InversePower)
    concave_powers = (-1, 0)

    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded:
        log_mean, log_endog = self.inverse.log_mean(eta[0]), np.log(endog)
        shape = weighted(np.exp(-2 * eta[1]), weights)
        gap = log_endog - log_mean[0]
        residual = np.expm1(gap)
        misfit, slope = shape * (residual - gap), shape * residual
        terms = 0.5 * np.log(shape / (2 * np.pi)) - remainder(shape) - log_endog - misfit
        terms, slope, bend = self._chain(eta[0], terms, log_mean, slope, -shape * np.exp(gap))
        first, second = remainder_slopes(shape)
        cross = -2 * slope
        return terms, ([slope, 2 * (misfit + first) - 1], [[bend, cross], [cross, -4 * (misfit + second)]])

    def variance(self, eta: Predictors) -> FloatArray:
        return np.ones_like(eta[0])

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        spread = np.sqrt(np.mean(weighted((endog / endog.mean() - 1) ** 2, weights)))
        return [
            self.inverse.predictor((endog + np.median(endog)) / 2),
            np.full(endog.shape, np.log(spread or 1.0)),
        ]

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        shape = weighted(1 / self.dispersion(eta), weights)
        return np.asarray(rng.gamma(shape, self.mean(eta) / shape))


@dataclass(frozen=True)
class InverseGaussian(_Positive):
    """Variance φμ³ over the weight."""

    link: Link = field(default_factory=links.InverseSquared)
    concave_powers = (-2, -1)

    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded:
        log_mean, log_endog = self.inverse.log_mean(eta[0]), np.log(endog)
        precision = weighted(np.exp(-2 * eta[1]), weights)
        gap = log_endog - log_mean[0]
        residual, pull = np.expm1(gap), precision / endog * np.exp(gap)
        squared = precision / endog * residual**2
        terms = 0.5 * (np.log(precision / (2 * np.pi)) - 3 * log_endog - squared)
        terms, slope, bend = self._chain(eta[0], terms, log_mean, pull * residual, -pull * (1 + 2 * residual))
        cross = -2 * slope
        return terms, ([slope, squared - 1], [[bend, cross], [cross, -2 * squared]])

    def variance(self, eta: Predictors) -> FloatArray:
        return self.mean(eta)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        spread = np.sqrt(np.mean(weighted((endog / endog.mean() - 1) ** 2 / endog, weights)))
        return [
            self.inverse.predictor((endog + endog.mean()) / 2),
            np.full(endog.shape, np.log(spread or 1.0)),
        ]

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return np.asarray(rng.wald(self.mean(eta), weighted(1 / self.dispersion(eta), weights)))


@dataclass(frozen=True)
class LinkedGaussian(GlmDensity):
    """The normal distribution, whose mean may have either sign where the link allows."""

    link: Link = field(default_factory=links.Identity)
    measure = "density"
    concave_powers = (1, 1)
    has_dispersion = True

    @cached_property
    def _signed_power(self) -> float | None:
        return (
            float(self.link.power)
            if isinstance(self.link, links.Power) and abs(self.link.power) == 1
            else None
        )

    @property
    def limits(self) -> tuple[float, float]:
        return (-np.inf, np.inf) if self._signed_power else self.inverse.limits

    @property
    def linear(self) -> bool:
        return self._signed_power == 1

    def _curve(self, eta: FloatArray) -> Curve:
        if self.linear:
            return eta, np.ones_like(eta), np.zeros(())
        if self._signed_power:
            return 1 / eta, -(eta**-2), 2 * eta**-3
        if self.inverse.mean is not None:
            return self.inverse.mean(eta)
        log_mean, slope, bend = self.inverse.log_mean(eta)
        mean = np.exp(log_mean)
        return mean, mean * slope, mean * (bend + slope**2)

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return self._within(eta[0], Gaussian().logpdf(endog, [self.mean(eta), eta[1]], weights))

    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded:
        mean, slope, bend = self._curve(eta[0])
        terms, (first, second) = Gaussian().expand(endog, [mean, eta[1]], weights)
        curvature, cross = second[0][0] * slope**2 + first[0] * bend, second[0][1] * slope
        return self._within(eta[0], terms), (
            [first[0] * slope, first[1]],
            [[curvature, cross], [cross, second[1][1]]],
        )

    def mean(self, eta: Predictors) -> FloatArray:
        return eta[0] if self.linear else self._curve(eta[0])[0]

    def variance(self, eta: Predictors) -> FloatArray:
        return self.mean(eta) ** -2

    def information(self, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return weighted(self._curve(eta[0])[1] ** 2, weights)

    def pearson(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return weighted((endog - self.mean(eta)) ** 2, weights)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        rough, log_scale = Gaussian().start(endog, weights)
        if not self.linear:
            sign = -1.0 if self._signed_power and endog.sum() < 0 else 1.0
            rough = sign * np.maximum(sign * endog, 0.1 * np.abs(endog).mean() or 1.0)
        return [self.inverse.predictor(rough), log_scale]

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return Gaussian().sample([self.mean(eta), eta[1]], weights, rng)
