"""The continuous GLM families, whose second predictor is half the log of the dispersion."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from statsmodels.genmod.families import links

from aicext._utils.types import FloatArray
from aicext.families.gaussian import Gaussian
from aicext.families.glm.density import Expanded, GlmDensity, weighted, with_dispersion
from aicext.families.glm.links import Curve, Link, chained
from aicext.mle.density import Predictors
from aicext.mle.stirling import remainder, remainder_derivatives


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
        log_ratio = log_endog - log_mean[0]
        residual = np.expm1(log_ratio)  # y/μ − 1
        half_deviance = shape * (residual - log_ratio)
        # Stirling's formula for log Γ(shape) cancels the parts that grow with the shape.
        terms = 0.5 * np.log(shape / (2 * np.pi)) - remainder(shape) - log_endog - half_deviance
        by_predictor = self._chain(eta[0], terms, log_mean, shape * residual, -shape * np.exp(log_ratio))
        d1, d2 = remainder_derivatives(shape)
        return with_dispersion(by_predictor, 2 * (half_deviance + d1) - 1, -4 * (half_deviance + d2))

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
        log_ratio = log_endog - log_mean[0]
        residual, over_mean = np.expm1(log_ratio), precision / endog * np.exp(log_ratio)  # y/μ − 1, 1/(φμ)
        deviance = precision / endog * residual**2
        terms = 0.5 * (np.log(precision / (2 * np.pi)) - 3 * log_endog - deviance)
        d1, d2 = over_mean * residual, -over_mean * (1 + 2 * residual)
        return with_dispersion(self._chain(eta[0], terms, log_mean, d1, d2), deviance - 1, -2 * deviance)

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
        """1 for the identity link and −1 for the inverse, the two powers that allow negative means."""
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

    def _mean_curve(self, eta: FloatArray) -> Curve:
        """Return the mean with its derivatives by the predictor."""
        if self.linear:
            return eta, np.ones_like(eta), np.zeros(())
        if self._signed_power:
            return 1 / eta, -(eta**-2), 2 * eta**-3
        if self.inverse.mean is not None:
            return self.inverse.mean(eta)
        log_mean, d1, d2 = self.inverse.log_mean(eta)
        mean = np.exp(log_mean)
        return mean, mean * d1, mean * (d2 + d1**2)

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return self._within(eta[0], Gaussian().logpdf(endog, [self.mean(eta), eta[1]], weights))

    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded:
        mean = self._mean_curve(eta[0])
        terms, (first, second) = Gaussian().expand(endog, [mean[0], eta[1]], weights)
        by_predictor = chained((self._within(eta[0], terms), first[0], second[0][0]), mean)
        return with_dispersion(by_predictor, first[1], second[1][1])

    def mean(self, eta: Predictors) -> FloatArray:
        return eta[0] if self.linear else self._mean_curve(eta[0])[0]

    def variance(self, eta: Predictors) -> FloatArray:
        return self.mean(eta) ** -2

    def information(self, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return weighted(self._mean_curve(eta[0])[1] ** 2, weights)

    def pearson(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return weighted((endog - self.mean(eta)) ** 2, weights)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        mean, log_scale = Gaussian().start(endog, weights)
        if not self.linear:
            # The link may not reach 0 or cross it, so all starting means are kept clear of it on one side.
            sign = -1.0 if self._signed_power and endog.sum() < 0 else 1.0
            mean = sign * np.maximum(sign * endog, 0.1 * np.abs(endog).mean() or 1.0)
        return [self.inverse.predictor(mean), log_scale]

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return Gaussian().sample([self.mean(eta), eta[1]], weights, rng)
