"""Takeuchi's estimate of the bias: the trace of J⁻¹K, where K is the covariance of the score."""

import numpy as np

from aicext._utils.types import FloatArray
from aicext.mell.linear import Residuals
from aicext.mell.units import BiasEstimate, FitWithUnits, ResamplingOptions, Units

_ROUNDING = 1e-10


def estimate(case: FitWithUnits, draws: ResamplingOptions) -> BiasEstimate:
    """Return the trace over all parameters."""
    curvature, units = case.curvature, case.units
    if not curvature.stationary:
        return BiasEstimate.missing(
            "the maximum lies on the boundary of the parameters' range, where Takeuchi's trace does not hold"
        )
    if units.clusters is not None and units.count <= case.fit.params.size:
        return BiasEstimate.missing(
            f"{units.count} {units.word}s cannot show the covariance of {case.fit.params.size} parameters"
        )
    doubts = []
    # The trace would charge nothing for these, and a separated model would always win.
    if curvature.n_flat:
        doubts.append(
            f"{curvature.n_flat} of the {case.fit.params.size} parameters are infinite or at a boundary, "
            "where the trace says nothing; each counts 1, as in AIC."
        )
    covariance = _covariance(case)
    if unseen := int(np.count_nonzero(np.linalg.eigvalsh(covariance) < _ROUNDING)):
        # The score of a parameter that one unit determines is 0 at the maximum, whatever its variance, so
        # the trace alone would let a level with one row enter for free.
        doubts.append(
            f"{unseen} of the {case.fit.params.size} parameters rest on a single {units.word} each, as for a "
            "rare level, and each counts 1, as in AIC."
        )
    return BiasEstimate(float(covariance.trace()) + curvature.n_flat + unseen, doubts=tuple(doubts))


def trace(case: FitWithUnits) -> float:
    """Return the trace over the parameters that the data determine."""
    return float(_covariance(case).trace())


def _covariance(case: FitWithUnits) -> FloatArray:
    """Return K in the coordinates where J is the identity."""
    units = case.units
    scores = units.total(case.scores @ case.curvature.whitening)
    return np.asarray((scores.T * units.freq if units.clusters is None else scores.T) @ scores)


def of_linear(residuals: Residuals, units: Units) -> FloatArray:
    """Return the trace of many linear models by row; NaN for those that fit a row exactly."""
    squares, leverage = residuals.standardised, residuals.leverage
    # A sampling weight multiplies its row's score, and so enters the covariance squared.
    traces = (squares * leverage + (squares - 1) ** 2 / (2 * residuals.nobs)) @ (units.freq * units.removed)
    return np.where((leverage * units.removed).max(axis=1) < 1 - _ROUNDING, traces, np.nan)
