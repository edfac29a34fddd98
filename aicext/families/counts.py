"""statsmodels' Poisson, negative binomial and generalised Poisson models.

The first predictor is the log of the mean. Zero-inflated, truncated and hurdle models are built on these.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
from statsmodels.discrete import discrete_model
from statsmodels.genmod.families import links

from aicext._utils.types import FloatArray, Model, Result
from aicext.errors import check_choice, lacking
from aicext.families import _compat
from aicext.families.adapter import checks
from aicext.families.adapter.parameter_map import MappedPredictor, ParameterMap, ParameterMapAdapter
from aicext.families.adapter.registry import register
from aicext.families.adapter.specification import Specification
from aicext.families.adapter.traits import keywords_in_words
from aicext.families.glm import densities as glm
from aicext.families.glm.links import Link
from aicext.mle.density import Density, Predictors, unbroadcast
from aicext.mle.jet import Jet, JetDensity, Partials
from aicext.mle.stirling import log_factorial_excess, log_near_one, remainder, remainder_derivatives

_CELLS_PER_BLOCK = 1 << 20


@dataclass(frozen=True)
class NegativeBinomialP(JetDensity):
    """Variance μ + αμ^power. The second predictor is log α."""

    power: float = 2.0
    measure = "mass"
    fits_in_batches = True

    @property
    def rival_limit(self) -> Density | None:
        # A huge count that a term fits exactly gains as α falls to 0, long after the small ones stop losing.
        return glm.Poisson() if self.power > 1 else None

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        # With the size r = μ^(2 − power) / α, Stirling's formula turns the log mass into
        # (y + r) log((y + r) / (μ + r)) + y log(μ / y) + `_gamma_terms`. Both ratios are near 1 for large
        # counts and in the Poisson limit, so neither case loses digits.
        log_size = eta[1] * -1.0 if self.power == 2 else eta[0] * (2.0 - self.power) - eta[1]
        mean, size = np.exp(eta[0].value), np.exp(log_size.value)
        mean_total, total = mean + size, endog + size
        ratio, residual = total / mean_total, (endog - mean) / mean_total
        log_ratio = log_near_one(ratio, residual)
        # For a count of 0, as in the zero part of a model, all but the first of the three terms vanish.
        terms, any_positive = total * log_ratio, endog.any()
        if any_positive:
            counts, to_rows = _tabulate(endog, size)
            terms += endog * (eta[0].value - to_rows(np.log(np.maximum(counts, 1)) + np.zeros(size.shape)))
            terms += to_rows(_gamma_terms(counts, size))

        def partials() -> Partials:
            """Return the derivatives by log μ and log r."""
            by_mean, by_size, share = size * residual, size * (log_ratio - residual), mean / mean_total
            by_mean_twice, mixed = -size * share * ratio, by_mean * share
            by_size_twice = by_size + by_mean**2 / total
            if any_positive:
                d1, d2 = _gamma_derivatives(counts, size)
                by_size += to_rows(d1)
                by_size_twice += to_rows(d2)
            return [by_mean, by_size], [[by_mean_twice, mixed], [mixed, by_size_twice]]

        return Jet.chain([eta[0], log_size], terms, partials)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        mean = endog.mean() + 0.01
        alpha = np.clip((endog.var() - mean) / mean**2 / 2, 0.1, 2) * mean ** (2 - self.power)
        return [np.log((endog + mean / 4) / 1.25), np.full(endog.shape, np.log(alpha))]

    def mean(self, eta: Predictors) -> FloatArray:
        return np.exp(eta[0])

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        shape, (log_mean, log_alpha) = np.broadcast(*eta).shape, map(unbroadcast, eta)
        log_size = (2 - self.power) * log_mean - log_alpha
        rates = rng.standard_gamma(np.exp(log_size), shape) * np.exp(log_mean - log_size)
        return np.asarray(rng.poisson(rates), dtype=np.float64)


def _tabulate(endog: FloatArray, size: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
    """Return the counts at which to evaluate a costly function of them and `size`, and a lookup by row.

    Where all rows share a size, a table of the counts that occur is often much shorter than the rows.
    """
    if size.ndim != 2 or size.shape[1] != 1 or endog.ndim == 0:
        return endog, lambda values: values
    whole = endog.astype(np.intp)
    if (8 if endog.ndim == 1 else 2) * (most := endog.max()) < endog.shape[-1] and (whole == endog).all():
        counts, places = np.arange(most + 1), whole
    elif endog.ndim == 1:
        counts, places = np.unique(endog, return_inverse=True)
    else:
        return endog, lambda values: values
    if places.ndim == 1:
        return counts, lambda table: table.take(places, axis=1)
    places = places + counts.size * np.arange(len(size))[:, None]
    return counts, lambda table: table.take(places)


def _starts_at_zero(count: FloatArray, size: FloatArray) -> bool:
    """Tell whether a table by count + size has the size itself in its first column."""
    return count.ndim == 1 and size.shape[-1:] == (1,) and count[0] == 0


def _gamma_terms(count: FloatArray, size: FloatArray) -> FloatArray:
    """Return what Stirling's formula leaves of the log of the binomial coefficient."""
    of_total = remainder(count + size)
    of_size = of_total[..., :1] if _starts_at_zero(count, size) else remainder(size)
    return of_total - of_size - 0.5 * np.log1p(count / size) - log_factorial_excess(count)


def _gamma_derivatives(count: FloatArray, size: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the first two derivatives of `_gamma_terms` by the log of the size."""
    total = count + size
    share, rest = size / total, count / total
    total_d1, total_d2 = remainder_derivatives(total)
    if _starts_at_zero(count, size):
        size_d1, size_d2 = total_d1[..., :1], total_d2[..., :1]
    else:
        size_d1, size_d2 = remainder_derivatives(size)
    return (
        share * total_d1 - size_d1 + 0.5 * rest,
        share * (share * total_d2 + rest * (total_d1 - 0.5)) - size_d2,
    )


@dataclass(frozen=True)
class GeneralizedPoisson(JetDensity):
    """Variance μ(1 + αμ^(power − 1))². The second predictor is α, which is negative for underdispersion.

    With a = αμ^(power − 1) and λ = μ + ay, the mass is μ λ^(y − 1) exp(−λ / (1 + a)) / ((1 + a)^y y!).
    """

    power: float = 1.0
    measure = "mass"
    fits_in_batches = True

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        dispersion = eta[1] if self.power == 1 else eta[1] * (eta[0] * (self.power - 1.0)).exp()
        rate = eta[0].exp() + dispersion * endog
        log_rate, log_divisor = rate.log(), (dispersion + 1.0).log()
        terms = eta[0] - log_rate + (log_rate - log_divisor) * endog - (log_rate - log_divisor).exp()
        terms -= special.gammaln(endog + 1)
        return terms.where((rate.value > 0) & (dispersion.value > -1), Jet(np.full((), -np.inf)))

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        mean = endog.mean() + 0.01
        alpha = max(np.sqrt(endog.var() / mean) - 1, 0) / 2 * mean ** (1 - self.power)
        return [np.log((endog + mean / 4) / 1.25), np.full(endog.shape, alpha)]

    def mean(self, eta: Predictors) -> FloatArray:
        return np.exp(eta[0])

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return sample_by_inversion(self, eta, 0, rng)


def sample_by_inversion(
    density: Density, eta: Predictors, least: int, rng: np.random.Generator
) -> FloatArray:
    """Draw counts from `least` upwards by adding their probabilities until they pass a uniform draw."""
    shape = np.broadcast_shapes(*(values.shape for values in eta))
    flat = [np.broadcast_to(values, shape).ravel() for values in eta]
    draws, uniform = np.full(flat[0].size, np.nan), rng.random(flat[0].size)
    summed, rows, count = np.zeros(draws.size), np.arange(draws.size), least
    while rows.size:
        # The counts that are tried at once double in number, as far as memory allows.
        counts = count + np.arange(float(np.clip(_CELLS_PER_BLOCK // rows.size, 1, max(count, 4))))
        with np.errstate(all="ignore"):
            masses = np.nan_to_num(
                np.exp(density.logpdf(counts, [values[rows, None] for values in flat], None))
            )
        running = summed[rows, None] + masses.cumsum(axis=1)
        passed = running[:, -1] > uniform[rows]
        draws[rows[passed]] = count + (running[passed] <= uniform[rows[passed], None]).sum(axis=1)
        # A row is given up when further counts add nothing to its sum.
        exhausted = (running[:, -1] == summed[rows]) & (summed[rows] > 0)
        summed[rows] = running[:, -1]
        rows, count = rows[~passed & ~exhausted], count + counts.size
    # The probabilities of an underdispersed generalised Poisson add up to a little less than 1.
    if (again := np.isnan(draws)).any():
        draws[again] = sample_by_inversion(density, [values[again] for values in flat], least, rng)
    return draws.reshape(shape)


def poisson(spec: Specification) -> Density:
    """Return the density of a class of Poisson counts."""
    return glm.Poisson()


def negative_binomial_p(spec: Specification) -> Density:
    """Return the density of a class of negative binomial counts that takes a power ``p``."""
    return NegativeBinomialP(spec.setting("p"))


def generalized_poisson(spec: Specification) -> Density:
    """Return the density of a class of generalised Poisson counts."""
    return GeneralizedPoisson(spec.setting("p"))


def _negative_binomial(spec: Specification) -> Density:
    densities = {
        "nb2": NegativeBinomialP(2),
        "nb1": NegativeBinomialP(1),
        "geometric": glm.NegativeBinomial(),
    }
    check_choice("loglike_method", spec.setting("loglike_method"), densities)
    return densities[spec.setting("loglike_method")]


def count_map(spec: Specification, density: Density) -> ParameterMap:
    """Return the map of a count density: a coefficient for each column, and then alpha if it has one."""
    endog, exog = spec.response, spec.design
    checks.check_counts(spec, endog)
    predictors = [MappedPredictor.at(0, exog)]
    if isinstance(density, NegativeBinomialP | GeneralizedPoisson):
        logged = isinstance(density, NegativeBinomialP)
        predictors.append(
            MappedPredictor.at(exog.shape[1], np.ones((len(endog), 1)), shape=True, logged=logged)
        )
    return ParameterMap(density, endog, predictors)


def count_keywords(model: Model) -> dict[str, Any]:
    """Read back the keyword, if any, that chose the density of a count model or of its count part."""
    model = getattr(model, "model_main", model)
    if isinstance(model, discrete_model.NegativeBinomial):
        return {"loglike_method": model.loglike_method}
    if isinstance(model, discrete_model.GeneralizedPoisson):
        return {"p": model.parameterization + 1}
    return {"p": model.parameterization} if isinstance(model, discrete_model.NegativeBinomialP) else {}


class DeltaPrediction:
    """For results whose mean is not the exponential of one linear predictor, as statsmodels assumes."""

    get_margeff = lacking(
        "statsmodels' marginal effects are those of a count that is never truncated, and would be wrong "
        'here. Use effects(column, kind="slope") of aicext.compare([result]).average().'
    )
    get_distribution = lacking(
        'SciPy has no such distribution. predict(which="prob") gives the probability of each count.'
    )

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        which: str = "mean",
        row_labels: Any = None,
        average: bool = False,
        agg_weights: Any = None,
        **keywords: Any,
    ) -> Any:
        """Return predictions with standard errors by the delta method, from all the parameters."""
        self._check_differentiable(which)
        return _compat.get_prediction_delta(
            self, exog, which, average, agg_weights, transform, row_labels, keywords
        )

    def _check_differentiable(self, which: str) -> None:
        """Refuse a kind of prediction whose finite differences would be rounding error."""


@dataclass(frozen=True)
class CountAdapter(ParameterMapAdapter):
    """A model of counts. `density_of` gives its density, or that of the counts behind its other parts."""

    density_of: Callable[[Specification], Density]

    def specification(self, model: Model) -> Specification:
        return Specification.of(model, **count_keywords(model))

    def parameter_map(self, spec: Specification) -> ParameterMap:
        return count_map(spec, self.density_of(spec))

    def traits(self, model: Model) -> tuple[str, ...]:
        return tuple(dict.fromkeys(keywords_in_words(count_keywords(model)) + super().traits(model)))


class PlainCountAdapter(CountAdapter):
    """A model of counts with no other part, so that the log of its mean is the linear predictor."""

    def link_of(self, spec: Specification) -> Link:
        return links.Log()

    def pearson(self, result: Result) -> tuple[float, float, str] | None:
        return (*self.peak_of(result).pearson(), "Poisson") if self.density_of is poisson else None


register(discrete_model.Poisson, PlainCountAdapter(poisson))
register(discrete_model.NegativeBinomial, PlainCountAdapter(_negative_binomial))
register(discrete_model.NegativeBinomialP, PlainCountAdapter(negative_binomial_p))
register(discrete_model.GeneralizedPoisson, PlainCountAdapter(generalized_poisson))
