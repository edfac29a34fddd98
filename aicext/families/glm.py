"""The densities of statsmodels' GLM families, with any link."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy.special import xlogy
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from aicext._types import FloatArray
from aicext.errors import AicextError
from aicext.families.density import Density, Derivatives, Predictors
from aicext.families.gaussian import Gaussian
from aicext.families.links import Curve, InverseLink, Link, invert
from aicext.families.stirling import log_factorial_excess, remainder, remainder_slopes

Family: TypeAlias = Any
Expanded: TypeAlias = tuple[FloatArray, Derivatives]


@dataclass(frozen=True)
class GlmDensity(Density):
    """An exponential family whose mean is ``link.inverse`` of the first predictor.

    A second predictor, where there is one, is half the log of the dispersion.
    """

    link: Link

    @cached_property
    def inverse(self) -> InverseLink:
        """The link's inverse, on the log scale."""
        return invert(self.link)

    @property
    def unitless(self) -> bool:
        return self.inverse.unitless

    @property
    def limits(self) -> tuple[float, float]:
        return self.inverse.limits

    @property
    def unimodal_curvature(self) -> bool:
        """Whether it is a log mass, concave on the whole line, whose curvature has at most one peak."""
        return False

    def least_curvature(
        self, endog: FloatArray, eta: FloatArray, weights: FloatArray | None, radius: FloatArray
    ) -> FloatArray:
        """Return the curvature of the tightest tangent parabola that lies above `logpdf` within `radius`.

        With `unimodal_curvature`, it touches at the centre or at an end.
        """
        terms, ((slope,), ((bend,),)) = self.expand(endog, [eta], weights)
        least = -bend
        for step in (-radius, radius):
            gap = terms + slope * step - self.logpdf(endog, [eta + step], weights)
            least = np.minimum(least, 2 * gap / radius**2)
        return least

    @abstractmethod
    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded: ...

    @abstractmethod
    def variance(self, eta: Predictors) -> FloatArray:
        """Return the variance of a row of weight 1 and dispersion 1, over its squared mean."""

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return self.expand(endog, eta, weights)[0]

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        return self.expand(endog, eta, weights)[1]

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return [self.inverse.predictor(endog + 0.2)]

    def mean(self, eta: Predictors) -> FloatArray:
        return np.exp(self.inverse.log_mean(eta[0])[0])

    def dispersion(self, eta: Predictors) -> FloatArray:
        """Return statsmodels' `scale`."""
        return np.exp(2 * eta[1]) if self.has_dispersion else np.ones_like(eta[0])

    def information(self, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        """Return each row's expected information on the first predictor, at dispersion 1."""
        return _weighted(self.inverse.log_mean(eta[0])[1] ** 2 / self.variance(eta), weights)

    def pearson(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        """Return each row's squared Pearson residual."""
        return _weighted((endog / self.mean(eta) - 1) ** 2 / self.variance(eta), weights)

    def _chain(
        self, eta: FloatArray, terms: FloatArray, log_mean: Curve, slope: FloatArray, bend: FloatArray
    ) -> Curve:
        """Turn derivatives by log μ into derivatives by the predictor."""
        value, inner_slope, inner_bend = log_mean
        if value is eta:
            return terms, slope, bend
        return self._within(eta, terms), slope * inner_slope, bend * inner_slope**2 + slope * inner_bend

    def _within(self, eta: FloatArray, terms: FloatArray) -> FloatArray:
        low, high = self.limits
        return terms if np.isinf([low, high]).all() else np.where((eta > low) & (eta < high), terms, -np.inf)


@dataclass(frozen=True)
class Binomial(GlmDensity):
    """The response is the number of successes and the weights are the trials. `mean` is per trial."""

    link: Link = field(default_factory=links.Logit)
    measure = "mass"

    @cached_property
    def limits(self) -> tuple[float, float]:
        if isinstance(self.link, links.Log):
            return -np.inf, 0.0
        if isinstance(self.link, links.Power):
            return (0.0, 1.0) if self.link.power > 0 else (1.0, np.inf)
        return self.inverse.limits

    @cached_property
    def canonical(self) -> bool:
        """Whether the link is the logit."""
        return self.inverse is invert(links.Logit())

    @property
    def unimodal_curvature(self) -> bool:
        return self.canonical or type(self.link) in (links.Probit, links.CLogLog, links.LogLog)

    def least_curvature(
        self, endog: FloatArray, eta: FloatArray, weights: FloatArray | None, radius: FloatArray
    ) -> FloatArray:
        # One trial's curvature has one peak, but a mixture of successes and failures may have two.
        failures = (1.0 if weights is None else weights) - endog
        miss, hit = super().least_curvature(np.array([[0.0], [1.0]]), eta, None, radius)
        return np.asarray(
            np.where(endog > 0, endog * hit, 0.0) + np.where(failures > 0, failures * miss, 0.0)
        )

    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded:
        failures = (1.0 if weights is None else weights) - endog
        terms, slope, bend = (_logit if self.canonical else self._any_link)(endog, failures, eta[0], weights)
        if weights is not None:
            terms += _log_choose(endog, failures)
        return terms, ([slope], [[bend]])

    def _any_link(self, successes: FloatArray, failures: FloatArray, eta: FloatArray, _: object) -> Curve:
        terms, slope, bend = (
            np.where(successes > 0, successes * hit, 0.0) + np.where(failures > 0, failures * miss, 0.0)
            for hit, miss in zip(self.inverse.log_mean(eta), self.inverse.log_complement(eta), strict=True)
        )
        return self._within(eta, terms), slope, bend

    def variance(self, eta: Predictors) -> FloatArray:
        return np.exp(self.inverse.log_complement(eta[0])[0] - self.inverse.log_mean(eta[0])[0])

    def information(self, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        product = -self.inverse.log_mean(eta[0])[1] * self.inverse.log_complement(eta[0])[1]
        return _weighted(np.where(np.isfinite(product), product, 0.0), weights)

    def pearson(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return super().pearson(endog if weights is None else endog / weights, eta, weights)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return [self.inverse.predictor((endog + 0.25) / ((1.0 if weights is None else weights) + 0.5))]

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        trials = 1 if weights is None else np.rint(weights).astype(np.int64)
        return np.asarray(rng.binomial(trials, np.minimum(self.mean(eta), 1)), dtype=np.float64)


def _logit(successes: FloatArray, failures: FloatArray, eta: FloatArray, trials: FloatArray | None) -> Curve:
    """The logit's terms from one exponential, exact in both tails."""
    size = np.abs(eta)
    odds = np.exp(-size)
    total = 1 + odds
    rare = odds / total
    # The count of the less likely outcome, found without subtraction.
    against = (eta > 0) * failures + (eta <= 0) * successes
    expected = _weighted(rare, trials)
    slope = expected - against
    slope *= 2.0 * (eta > 0) - 1
    return -against * size - _weighted(np.log1p(odds), trials), slope, -expected / total


def _log_choose(successes: FloatArray, failures: FloatArray) -> FloatArray:
    trials = successes + failures
    share = successes / np.where(trials > 0, trials, 1.0)
    excess = log_factorial_excess(trials) - log_factorial_excess(successes) - log_factorial_excess(failures)
    return np.asarray(excess - xlogy(successes, share) - xlogy(failures, 1 - share))


@dataclass(frozen=True)
class Poisson(GlmDensity):
    """With weights, the response is a rate: the weight times the response is the count."""

    link: Link = field(default_factory=links.Log)
    measure = "mass"

    @property
    def canonical(self) -> bool:
        """Whether the link is the log."""
        return self.inverse is invert(links.Log())

    @property
    def unimodal_curvature(self) -> bool:
        return self.canonical

    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded:
        log_mean = self.inverse.log_mean(eta[0])
        count, pivot = _weighted(endog, weights), np.where(endog > 0, endog, 1.0)
        # Measured from the saturated fit, where large counts cancel exactly.
        gap = log_mean[0] - np.log(pivot)
        expected = np.exp(gap) * _weighted(pivot, weights)
        slope = count - expected
        terms = count * gap + slope - log_factorial_excess(count)
        terms, slope, bend = self._chain(eta[0], terms, log_mean, slope, -expected)
        return terms, ([slope], [[bend]])

    def variance(self, eta: Predictors) -> FloatArray:
        return 1 / self.mean(eta)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return [self.inverse.predictor(endog + (0.2 if weights is None else 0.2 / weights))]

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return np.asarray(
            rng.poisson(_weighted(self.mean(eta), weights)) / (1.0 if weights is None else weights)
        )


@dataclass(frozen=True)
class NegativeBinomial(GlmDensity):
    """Variance μ + αμ² with α fixed. With weights, the response is the mean of that many counts."""

    link: Link = field(default_factory=links.Log)
    alpha: float = 1.0
    measure = "mass"

    @property
    def unimodal_curvature(self) -> bool:
        return type(self.link) is links.Log

    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded:
        log_mean = self.inverse.log_mean(eta[0])
        count = _weighted(endog, weights)
        size = _weighted(np.full(endog.shape, 1 / self.alpha), weights)
        # As a function of the mean it is a binomial likelihood with odds αμ.
        terms, slope, bend = _logit(count, size, log_mean[0] + np.log(self.alpha), count + size)
        terms += _log_choose(count, size) - np.log1p(count / size)
        terms, slope, bend = self._chain(eta[0], terms, log_mean, slope, bend)
        return terms, ([slope], [[bend]])

    def variance(self, eta: Predictors) -> FloatArray:
        return 1 / self.mean(eta) + self.alpha

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        pooled = 1.0 if weights is None else weights
        return np.asarray(rng.poisson(rng.gamma(pooled / self.alpha, self.alpha * self.mean(eta))) / pooled)


@dataclass(frozen=True)
class Gamma(GlmDensity):
    """The shape is the weight over the dispersion."""

    link: Link = field(default_factory=links.InversePower)
    measure = "density"
    has_dispersion = True

    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded:
        log_mean, log_endog = self.inverse.log_mean(eta[0]), np.log(endog)
        shape = _weighted(np.exp(-2 * eta[1]), weights)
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
        spread = np.sqrt(np.mean(_weighted((endog / endog.mean() - 1) ** 2, weights)))
        return [
            self.inverse.predictor((endog + np.median(endog)) / 2),
            np.full(endog.shape, np.log(spread or 1.0)),
        ]

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        shape = _weighted(1 / self.dispersion(eta), weights)
        return np.asarray(rng.gamma(shape, self.mean(eta) / shape))


@dataclass(frozen=True)
class InverseGaussian(GlmDensity):
    """Variance φμ³ over the weight."""

    link: Link = field(default_factory=links.InverseSquared)
    measure = "density"
    has_dispersion = True

    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded:
        log_mean, log_endog = self.inverse.log_mean(eta[0]), np.log(endog)
        precision = _weighted(np.exp(-2 * eta[1]), weights)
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
        spread = np.sqrt(np.mean(_weighted((endog / endog.mean() - 1) ** 2 / endog, weights)))
        return [
            self.inverse.predictor((endog + endog.mean()) / 2),
            np.full(endog.shape, np.log(spread or 1.0)),
        ]

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return np.asarray(rng.wald(self.mean(eta), _weighted(1 / self.dispersion(eta), weights)))


@dataclass(frozen=True)
class LinkedGaussian(GlmDensity):
    """The normal distribution, whose mean may have either sign where the link allows."""

    link: Link = field(default_factory=links.Identity)
    measure = "density"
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
        return _weighted(self._curve(eta[0])[1] ** 2, weights)

    def pearson(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return _weighted((endog - self.mean(eta)) ** 2, weights)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        rough, log_scale = Gaussian().start(endog, weights)
        if not self.linear:
            sign = -1.0 if self._signed_power and endog.sum() < 0 else 1.0
            rough = sign * np.maximum(sign * endog, 0.1 * np.abs(endog).mean() or 1.0)
        return [self.inverse.predictor(rough), log_scale]

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return Gaussian().sample([self.mean(eta), eta[1]], weights, rng)


def _weighted(values: FloatArray, weights: FloatArray | None) -> FloatArray:
    return values if weights is None else values * weights


_DENSITIES: dict[type, type[GlmDensity]] = {
    families.Binomial: Binomial,
    families.Poisson: Poisson,
    families.Gamma: Gamma,
    families.InverseGaussian: InverseGaussian,
    families.Gaussian: LinkedGaussian,
}


def density_of(family: Family) -> GlmDensity:
    """Return the density of a statsmodels family, with its link. Tweedie's is elsewhere."""
    if type(family) is families.NegativeBinomial:
        return NegativeBinomial(family.link, float(family.alpha))
    if type(family) not in _DENSITIES:
        raise AicextError(
            f"The likelihood of the family {type(family).__name__} is not known. "
            "Use one of statsmodels' own families."
        )
    return _DENSITIES[type(family)](family.link)
