"""The bias as llf less the leave-one-out log likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from aicext._utils.blocks import blocks
from aicext._utils.parallel import parallel_map
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mell import linear, newton_step
from aicext.mell.curvature import at_end_of_range, ruled_out
from aicext.mell.units import CELLS_PER_TASK, BiasEstimate, FitWithUnits, ResamplingOptions, Units
from aicext.mell.unpredictable import unpredictable
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status, StatusArray, failed

_CHEAP_CELLS = 1 << 16  # Up to this many units times rows, every unit is refitted.
_INFLUENTIAL_LOSS = 0.1
_INFLUENTIAL_LEVERAGE = 0.1
_FIRST_REFITS = 16
_TOLERANCE = 2e-3
_CERTAIN = 1e-4  # A row whose log likelihood is this close to 0 is predicted with certainty.
_ON_A_BOUNDARY = (
    "The maximum lies on a boundary, which the approximation of the refits ignores, so the estimate may be "
    "too large by about 1 for each estimate that is held there."
)


@dataclass(frozen=True)
class _Refits:
    """The rows of some units that were refitted.

    `losses` is NaN for a failed refit, and inf where the refit calls the row impossible.
    """

    rows: IntArray
    losses: FloatArray
    status: StatusArray


def estimate(case: FitWithUnits, draws: ResamplingOptions) -> BiasEstimate:
    """Leave out each row, or each cluster, in turn."""
    units, model = case.units, case.model
    if case.fit.params.size == 0:
        return BiasEstimate(0.0)
    if linear.is_linear(model):
        rough = linear.losses(case, model)
        refits = _refit(case, np.unique(units.codes[np.isnan(rough) & (units.scored > 0)]), draws)
    elif isinstance(model, Regression):
        if units.clusters is None and (kinds := _kinds(model, units)).max() + 1 < kinds.size:
            return _of_distinct_rows(case, kinds, draws)
        step = newton_step.step(case, model)
        rough, refits = step.losses, list(_refit_until_accurate(case, step, draws))
        if not case.curvature.stationary and not _refits_all(case):
            return replace(_combine(case, rough, refits), doubts=(_ON_A_BOUNDARY,))
    else:
        rough = ((case.scores @ case.curvature.whitening) ** 2).sum(axis=1)
        refits = _refit(case, np.arange(units.count), draws)
    return _combine(case, rough, refits)


def of_linear(residuals: linear.Residuals, units: Units) -> FloatArray:
    """Return the estimate of many linear models by row; NaN for those that need a refit."""
    return np.asarray(np.where(units.scored > 0, residuals.losses(units.removed), 0.0) @ units.scored)


def _kinds(model: Regression, units: Units) -> IntArray:
    """Number the distinct rows. Conditioning may have given equal ones different rounding errors."""
    exact = (values for values in (model.endog, model.offset, model.weights) if values is not None)
    rounded = ((exog / np.abs(exog).max(axis=0)).round(11) + 0.0 for exog in model.exogs)
    columns = np.column_stack([*exact, units.scored > 0, *rounded])
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(columns, copy=False), index=False))[0]


def _of_distinct_rows(case: FitWithUnits, kinds: IntArray, draws: ResamplingOptions) -> BiasEstimate:
    """Equal rows share one refit, so that expanded data give just what their frequency weights do."""
    first, freq = np.unique(kinds, return_index=True)[1], np.bincount(kinds, case.units.freq).astype(float)
    units = Units(freq, unscored=case.units.scored[first] == 0)
    found = estimate(FitWithUnits(RowFit(case.model.take(first, freq), case.fit.params), units), draws)
    if found.approximated is None:
        return found
    return replace(found, approximated=np.flatnonzero(np.isin(kinds, found.approximated)))


def _refits_all(case: FitWithUnits) -> bool:
    no_curvature = case.curvature.whitening.size + case.curvature.flat.size == 0
    return case.units.count * case.units.freq.size <= _CHEAP_CELLS or no_curvature


def _refit_until_accurate(
    case: FitWithUnits, step: newton_step.Step, draws: ResamplingOptions
) -> Iterator[_Refits]:
    """Refit the most influential units first, until their errors show that the rest need no refit."""
    units = case.units
    if _refits_all(case):
        yield from _refit(case, np.arange(units.count), draws)
        return
    size = np.abs(units.total(step.losses))
    certain = np.union1d(np.flatnonzero(step.leverage > 0.5), _nearest_the_divide(case))
    yield from _refit(case, certain, draws)
    influence = np.maximum(size / _INFLUENTIAL_LOSS, step.leverage / _INFLUENTIAL_LEVERAGE)
    influence[certain] = 0
    waiting = np.argsort(-influence, kind="stable")[: np.count_nonzero(influence > 1)]
    shares = np.abs(np.bincount(units.codes, step.losses * units.scored))
    batch = _FIRST_REFITS
    while waiting.size:
        chosen, waiting = waiting[:batch], waiting[batch:]
        refits = _refit(case, chosen, draws)
        yield from refits
        errors = np.zeros(units.freq.size)
        for each in refits:
            errors[each.rows] = (each.losses - step.losses[each.rows]) * units.scored[each.rows]
        error = np.abs(np.bincount(units.codes, errors)).sum()
        if error * shares[waiting].sum() <= _TOLERANCE * shares.sum() * shares[chosen].sum():
            return
        batch *= 2


def _nearest_the_divide(case: FitWithUnits) -> IntArray:
    """Return the units that may hold up a separation. They have no gradient to show their influence."""
    flat = case.curvature.flat
    pull = np.linalg.norm(case.units.total(case.scores @ flat), axis=1)
    return np.argsort(-pull, kind="stable")[: 4 * flat.shape[1] + 8 * bool(flat.size)]


def _refit(case: FitWithUnits, chosen: IntArray, draws: ResamplingOptions) -> list[_Refits]:
    tasks = [chosen[task] for task in blocks(chosen.size, CELLS_PER_TASK // case.units.freq.size)]
    return list(parallel_map(_without, case, tasks, draws.n_jobs)) if tasks else []


def _without(case: FitWithUnits, chosen: IntArray) -> _Refits:
    units, model = case.units, case.model
    absent = units.codes == chosen[:, None]
    counts = units.freq - absent * units.removed
    # Infinite estimates would stay where they are, though the unit that put them there is gone.
    start = None if case.curvature.n_flat else case.fit.params
    maxima = model.maximize(start, counts=counts)
    fits, rows = np.nonzero(absent)
    with np.errstate(all="ignore"):
        losses = case.terms[rows] - model.take(rows).loglikeobs(maxima.params)[fits, np.arange(rows.size)]
    losses[np.isnan(losses) | at_end_of_range(model, maxima.status[fits], losses)] = np.inf
    for fit in np.flatnonzero(maxima.status & Status.SEPARATED):
        own = fits == fit
        every = np.zeros(units.freq.size)
        every[rows[own]] = losses[own]
        losses[own] = np.where(
            ruled_out(model, maxima.params[fit], counts[fit], every)[rows[own]], np.inf, losses[own]
        )
    losses[failed(maxima.status)[fits]] = np.nan
    return _Refits(rows, losses, maxima.status[fits])


def _combine(case: FitWithUnits, rough: FloatArray, refits: list[_Refits]) -> BiasEstimate:
    units = case.units
    losses, perfect = rough.copy(), np.zeros(rough.size, dtype=bool)
    for each in refits:
        losses[each.rows], perfect[each.rows] = each.losses, each.status & Status.PERFECT_FIT
    counted = units.scored > 0
    if any((each.status & Status.ALIASED).any() for each in refits):
        lonely = unpredictable(case.model.exogs, units) & counted
        if lonely.any():
            return BiasEstimate.missing(
                f"{units.freq @ lonely:,.0f} of {units.freq.sum():,.0f} rows cannot be predicted from the "
                f"other {units.word}s"
            )
    n_failed = _count_units(case, np.isnan(losses) & counted)
    if (perfect & counted).any():
        return BiasEstimate.missing(
            f"without one of the {units.word}s the model fits the rest perfectly", n_failed
        )
    total = _count_units(case, np.ones(rough.size, dtype=bool))
    if n_failed > total / 10:
        return BiasEstimate.missing(
            f"{n_failed:,} of {total:,} refits without one {units.word} found no maximum", n_failed
        )
    approximated = ~np.isfinite(losses) & counted
    value = np.where(approximated, _stand_ins(case, rough), losses)[counted] @ units.scored[counted]
    return BiasEstimate(
        float(value), 0.0, n_failed, approximated=np.flatnonzero(approximated) if approximated.any() else None
    )


def _stand_ins(case: FitWithUnits, rough: FloatArray) -> FloatArray:
    """Return finite losses for rows that their refit calls impossible.

    Dropping them would reward the very model that fails to predict them. The Newton step is finite, and
    for the only event in a level it charges about 1. It does not move a row that the full fit has
    separated already; an outcome that n rows seemed to rule out gets the probability 1/n.
    """
    separated = (np.abs(case.terms) < _CERTAIN) & (case.curvature.n_flat > 0)
    return np.where(separated, np.log(case.units.freq.sum()), rough)


def _count_units(case: FitWithUnits, rows: BoolArray) -> int:
    units = case.units
    return round(units.freq[rows].sum()) if units.clusters is None else np.unique(units.clusters[rows]).size
