"""Leave-one-out predictions of any regression, from one Newton step away from the full fit.

Without unit c the gradient is −s_c and the curvature J − J_c, so the step solves Δ = J⁻¹(J_c Δ − s_c).
That is iterated for all units at once. Its terms shrink by about the unit's leverage each time, and
the rest of the series is summed as a geometric one, which is exact for rows with a single predictor.
"""

from dataclasses import dataclass

import numpy as np

from aicext._utils.types import FloatArray
from aicext.mell.units import FitWithUnits
from aicext.mle.batch import spans_of
from aicext.mle.regression import Regression

_MOST_LEVERAGE = 0.9


@dataclass(frozen=True)
class Step:
    """What each row's log likelihood falls by, and each unit's leverage along its step."""

    losses: FloatArray
    leverage: FloatArray


def step(case: FitWithUnits, model: Regression) -> Step:
    """Approximate the fit without each unit."""
    units, whitening, spans = case.units, case.curvature.whitening, spans_of(model.exogs)
    eta = model.predictors(case.fit.params)
    second = model.density.derivatives(model.endog, eta, model.weights)[1]

    def changes(steps: FloatArray) -> list[FloatArray]:
        by_row = units.spread(steps @ whitening.T)
        return [np.vecdot(exog, by_row[:, span]) for exog, span in zip(model.exogs, spans, strict=True)]

    def next_term(steps: FloatArray) -> FloatArray:
        moved = changes(steps)
        pulls = [sum(bend * change for bend, change in zip(row, moved, strict=True)) for row in second]
        columns = [exog * np.reshape(pull, (-1, 1)) for exog, pull in zip(model.exogs, pulls, strict=True)]
        return -units.total(np.hstack(columns)) @ whitening

    steps = term = -units.total(case.scores) @ whitening
    if units.clusters is not None or len(model.exogs) > 1:
        term = next_term(term)
        steps = steps + term
    following = next_term(term)
    leverage = np.vecdot(following, term) / np.maximum(np.vecdot(term, term), np.finfo(float).tiny)
    steps = steps + following / (1 - np.minimum(leverage, _MOST_LEVERAGE))[:, None]
    moved = [value + change for value, change in zip(eta, changes(steps), strict=True)]
    losses = case.terms - model.density.logpdf(model.endog, moved, model.weights)
    # A step may leave the range of a link; the slope alone cannot.
    linear = -np.vecdot(case.scores, units.spread(steps @ whitening.T))
    return Step(np.where(np.isfinite(losses), losses, linear), np.abs(leverage))
