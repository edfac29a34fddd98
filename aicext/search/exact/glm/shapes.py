"""Bounds for GLMs that estimate a shape, from GLMs whose shape is fixed.

Write a model's llf at the shape r as S(r) − D(r), where S is the llf of the saturated fit, μ = y, and D is
half the model's least deviance. For both families here S is concave, and it is the same for every model.

*Gamma with the log link.* D is proportional to r, so llf at the best r is a convex, decreasing function of
the deviance, and lies below its chords. One search on the deviance is enough.

*Negative binomial with the variance μ + μ² / r.* A row's half deviance is the integral of (y − t) / (t +
t² / r) from μ to y, which is concave and increasing in r. So is D, as the least of sums of these. Between two
shapes D therefore lies above its chord, while S lies below any tangent. The tangent less the chord is a
straight line, and so is highest at one of the two shapes. A model that reaches some llf at any r thus reaches
it at a point of a grid, once the height of the tangent above S there is added. Each point needs a search.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from statsmodels.genmod.families import links

from aicext._utils.types import BoolArray, FloatArray
from aicext.families.counts import NegativeBinomialP
from aicext.families.glm.densities import Gamma, NegativeBinomial, Poisson
from aicext.mle.newton import llf_rounding
from aicext.mle.regression import Regression

# The height that may be added to a search's llf: so much, and a share of what the best model loses at its
# shape. These decide how many searches there are and how tight, never whether their bounds hold.
_HEIGHT, _SHARE_OF_LOSS = 1.0, 0.25
_LOG_SHAPES = np.arange(-20.0, 21.0)  # Beyond these, a fixed shape would leave llf too few digits.


def _unchanged(llf: FloatArray) -> FloatArray:
    return llf


@dataclass(frozen=True)
class FixedShape:
    """A GLM without a shape to estimate, and how its llf stands for that of the model which is searched.

    Attributes
    ----------
    regression : Regression
    to_llf, from_llf : callable
        An increasing map from the llf of `regression` to a ceiling on the model's, and its inverse.
    """

    regression: Regression
    to_llf: Callable[[FloatArray], FloatArray] = _unchanged
    from_llf: Callable[[FloatArray], FloatArray] = _unchanged


def has_a_shape_to_fix(regression: Regression) -> bool:
    """Tell whether `fixed_shapes` knows the family."""
    known = regression.density == NegativeBinomialP(2) or (
        isinstance(regression.density, Gamma) and type(regression.density.link) is links.Log
    )
    return known and regression.exogs[1].shape[1] == 1


@np.errstate(all="ignore")
def fixed_shapes(regression: Regression, best: BoolArray, least_llf: float) -> list[FixedShape]:
    """Return GLMs of which at least one gives a valid ceiling to each submodel that reaches `least_llf`.

    The ceilings are tightest for models like the one with the columns `best`. The list is empty if the
    shapes are too extreme.
    """
    fit = regression.maximize(masks=np.append(best, True)[None])
    if not np.isfinite(fit.llf[0]):
        return []
    log_mean, shape_predictor = regression.predictors(fit.params[0])
    if isinstance(regression.density, Gamma):
        return _gamma(regression, -2 * shape_predictor[0])
    return _negative_binomial(regression, log_mean, fit.llf[0], least_llf)


def _saturated_llf(model: Regression) -> float:
    """Return the llf at μ = y of a model without a shape."""
    terms = model.density.logpdf(model.endog, [_log_response(model)], model.weights)
    return float(np.where(model.combined_weights > 0, terms, 0.0) @ model.freq)


def _log_response(model: Regression) -> FloatArray:
    return np.asarray(np.log(np.maximum(model.endog, 1e-100)))


def _llf_and_slope(model: Regression, log_shape: float, log_mean: FloatArray | None = None) -> FloatArray:
    """Return llf and its derivative by the log of the shape. Without `log_mean` the fit is saturated."""
    log_mean = _log_response(model) if log_mean is None else log_mean
    # The second predictor is half the log of a Gamma's dispersion, or the log of alpha.
    power = -0.5 if isinstance(model.density, Gamma) else -1.0
    eta = [log_mean[None], np.full((1, 1), power * log_shape)]
    terms, ((_, d1), _) = model.density.expand(model.endog, eta, model.weights)
    return np.asarray(np.where(model.combined_weights > 0, [terms[0], power * d1[0]], 0.0) @ model.freq)


def _gamma(model: Regression, log_shape: float) -> list[FixedShape]:
    """A Gamma's deviance is that of a Poisson rate of 1, with the mean y / μ and the shape for exposure."""
    if not _LOG_SHAPES[0] < log_shape < _LOG_SHAPES[-1]:
        return []
    ones = np.ones(model.endog.size)
    offset = np.log(model.endog) - (0 if model.offset is None else model.offset)
    exposure = np.exp(log_shape) * (ones if model.weights is None else model.weights)
    poisson = Regression(Poisson(), ones, model.exogs[:1], offset, exposure, model.freq)
    # Each shape is the best for one deviance, at which the slopes of S and D are equal. The steps between
    # the shapes grow with their distance from the best model's.
    steps = np.sinh(np.linspace(-1, 1, 101) * np.arcsinh(10 * ones.size)) / ones.size
    saturated, half_deviance = np.transpose([_llf_and_slope(model, log_shape + step) for step in steps])
    fixed, llf = _saturated_llf(poisson) - half_deviance * np.exp(-steps), saturated - half_deviance
    llf += llf_rounding(llf)
    return [
        FixedShape(
            poisson,
            lambda values: np.interp(values, fixed, llf, right=np.inf),
            lambda values: np.where(values < np.inf, np.interp(values, llf, fixed, left=-np.inf), np.inf),
        )
    ]


def _negative_binomial(
    model: Regression, log_mean: FloatArray, best_llf: float, least_llf: float
) -> list[FixedShape]:
    def allowed(log_shape: float) -> float:
        return float(
            _HEIGHT + _SHARE_OF_LOSS * max(best_llf - _llf_and_slope(model, log_shape, log_mean)[0], 0)
        )

    def saturated(log_shape: float) -> float:
        return float(_llf_and_slope(model, log_shape)[0])

    # S and D both increase with the shape. So no model reaches `least_llf` below the first point, and beyond
    # the last one none gains more than S does on its way to the Poisson limit.
    limit = _saturated_llf(replace(model, density=Poisson(), exogs=model.exogs[:1]))
    first = next((point for point in _LOG_SHAPES[::-1] if saturated(point) < least_llf), None)
    if first is None:
        return []
    later = _LOG_SHAPES[first < _LOG_SHAPES]
    last = next((point for point in later if limit - saturated(point) <= allowed(point)), None)
    if last is None:
        return []
    # Halve each interval until the tangent at its middle is close enough to S at both ends.
    tops: dict[float, float] = {last: limit}
    intervals = [(first, last)]
    while intervals:
        ends = intervals.pop()
        middle = (ends[0] + ends[1]) / 2
        height, slope = _llf_and_slope(model, middle)
        tangent = {end: height + slope * np.expm1(end - middle) for end in ends}
        if any(tangent[end] - saturated(end) > allowed(end) for end in ends):
            intervals += [(ends[0], middle), (middle, ends[1])]
        else:
            tops |= {end: max(tangent[end], tops.get(end, -np.inf)) for end in ends}

    def at(log_shape: float) -> FixedShape:
        fixed = replace(model, density=NegativeBinomial(alpha=np.exp(-log_shape)), exogs=model.exogs[:1])
        height = tops[log_shape] - _saturated_llf(fixed) + llf_rounding(best_llf)
        return FixedShape(fixed, lambda llf: llf + height, lambda llf: llf - height)

    return [at(point) for point in sorted(tops, key=allowed)]
