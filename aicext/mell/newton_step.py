"""Leave-one-out predictions of any regression, from one Newton step away from the full fit.

Let J be the observed information, and s_c and J_c the score and the information of unit c. Without that
unit the gradient is −s_c and the information J − J_c, so the step Δ solves Δ = J⁻¹(J_c Δ − s_c). Iterating
this gives the series Δ = −Σ (J⁻¹J_c)ⁱ J⁻¹s_c, which is taken for all units at once. Its terms shrink by
about the unit's leverage each time, so the rest is summed as a geometric series. For a row with a single
predictor that sum is exact, and is the one-step estimate of Pregibon (1981), Logistic regression diagnostics.
"""

from dataclasses import dataclass

import numpy as np

from aicext._utils.types import FloatArray
from aicext.mell.units import FitWithUnits
from aicext.mle.batch import spans_of
from aicext.mle.regression import Regression

_MOST_LEVERAGE = 0.9


@dataclass(frozen=True)
class NewtonStep:
    """What each row's log likelihood falls by without its unit, and each unit's leverage along its step."""

    losses: FloatArray
    leverage: FloatArray


def newton_step(fit: FitWithUnits, model: Regression) -> NewtonStep:
    """Approximate the fit without each unit. Steps are in the coordinates where J is the identity."""
    units, whitening, spans = fit.units, fit.curvature.whitening, spans_of(model.exogs)
    eta = model.predictors(fit.params)
    _, d2 = model.density.derivatives(model.endog, eta, model.weights)

    def predictor_changes(steps: FloatArray) -> list[FloatArray]:
        by_row = units.spread(steps @ whitening.T)
        return [np.vecdot(exog, by_row[:, span]) for exog, span in zip(model.exogs, spans, strict=True)]

    def next_term(term: FloatArray) -> FloatArray:
        """Multiply each unit's vector by that unit's own J_c, without forming the matrix."""
        changes = predictor_changes(term)
        d1_changes = [sum(entry * change for entry, change in zip(row, changes, strict=True)) for row in d2]
        columns = [
            exog * np.reshape(each, (-1, 1)) for exog, each in zip(model.exogs, d1_changes, strict=True)
        ]
        return -units.total(np.hstack(columns)) @ whitening

    steps = term = -units.total(fit.score_obs) @ whitening
    if units.clusters is not None or len(model.exogs) > 1:
        # J_c then has a rank above 1, and the series is only nearly geometric, so one more term is taken.
        term = next_term(term)
        steps = steps + term
    following = next_term(term)
    leverage = np.vecdot(following, term) / np.maximum(np.vecdot(term, term), np.finfo(float).tiny)
    steps = steps + following / (1 - np.minimum(leverage, _MOST_LEVERAGE))[:, None]
    moved = [value + change for value, change in zip(eta, predictor_changes(steps), strict=True)]
    losses = fit.loglikeobs - model.density.logpdf(model.endog, moved, model.weights)
    # A step may leave the range of a link. The first-order loss is finite even there.
    first_order = -np.vecdot(fit.score_obs, units.spread(steps @ whitening.T))
    return NewtonStep(np.where(np.isfinite(losses), losses, first_order), np.abs(leverage))
