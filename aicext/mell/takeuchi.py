"""Takeuchi's estimate of the bias: the trace of J⁻¹K, where K is the covariance of the score."""

import numpy as np

from aicext._types import FloatArray
from aicext.mell.linear import Residuals
from aicext.mell.units import Case, Draws, Estimate


def estimate(case: Case, draws: Draws) -> Estimate:
    """Return the trace over all parameters."""
    curvature, units = case.curvature, case.units
    if not curvature.stationary:
        return Estimate.missing(
            "the maximum lies on the boundary of the parameters' range, where Takeuchi's trace does not hold"
        )
    if units.clusters is not None and units.count <= case.fit.params.size:
        return Estimate.missing(
            f"{units.count} clusters cannot show the covariance of {case.fit.params.size} parameters"
        )
    doubts = []
    # The trace would charge nothing for these, and a separated model would always win.
    if curvature.n_flat:
        doubts.append(
            f"{curvature.n_flat} of the {case.fit.params.size} parameters are infinite or at a boundary, "
            "where the trace says nothing; each counts 1, as in AIC."
        )
    return Estimate(trace(case) + curvature.n_flat, doubts=tuple(doubts))


def trace(case: Case) -> float:
    """Return the trace over the parameters that the data determine."""
    units = case.units
    squares = (units.total(case.scores @ case.curvature.whitening) ** 2).sum(axis=1)
    return float(units.freq @ squares if units.clusters is None else squares.sum())


def of_linear(residuals: Residuals, scored: FloatArray) -> FloatArray:
    """Return the trace of many linear models by row."""
    squares = residuals.standardised
    return np.asarray(
        (squares * residuals.leverage + (squares - 1) ** 2 / (2 * residuals.nobs)) @ residuals.freq
    )
