"""The bias as llf less the leave-one-out log likelihood.

A unit is new data to the fit that left it out. So the sum of the units' log likelihoods under those fits
is unbiased for the MELL of a sample that is one unit smaller, whether the model is right or not. The bias
is the sum of the rows' *losses*: what each row's log likelihood falls by when its unit is left out.

Refitting for every unit is slow, so the losses are first found in closed form (`linear`) or approximated
(`newton_step`), and only the units for which that may be inaccurate are refitted.

Where rows share their terms, as in Cox's partial likelihood, a unit's log likelihood is what it adds to that
of the others. That makes the sum the cross-validated partial likelihood of Verweij and van Houwelingen.

References
----------
Stone (1977), An asymptotic equivalence of choice of model by cross-validation and Akaike's criterion.
Verweij and van Houwelingen (1993), Cross-validation in survival analysis.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from aicext._utils.blocks import blocks
from aicext._utils.parallel import parallel_map
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.absorbed.rowwise import AbsorbedRegression
from aicext.mell import linear
from aicext.mell.absorbed import Cells, has_cells, resting_on_one_unit
from aicext.mell.newton_step import NewtonStep, newton_step
from aicext.mell.refits import IMPOSSIBLE_LOSS, at_end_of_range, ruled_out
from aicext.mell.units import CELLS_PER_TASK, BiasEstimate, FitWithUnits, ResamplingOptions, Units
from aicext.mell.unpredictable import unpredictable
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit, SharedTerms
from aicext.mle.status import Status, StatusArray, failed

_CHEAP_CELLS = 1 << 16  # Up to this many units times rows, every unit is refitted.
_INFLUENTIAL_LOSS = 0.1
_INFLUENTIAL_LEVERAGE = 0.1
_INFLUENTIAL_FIRST_ORDER_LOSS = 2e-3  # Such a loss is too small by a share of a few times itself.
_FIRST_REFITS = 16
_TOLERANCE = 2e-3  # The relative error of the estimate at which refitting stops.
_CERTAIN = 1e-4  # A row whose log likelihood is this close to 0 is predicted with certainty.
_ON_A_BOUNDARY = (
    "The maximum lies on a boundary, which the approximation of the refits ignores, so the estimate may be "
    "too large by about 1 for each estimate that is held there."
)


@dataclass(frozen=True)
class _RefittedRows:
    """The rows of the units that were left out in some refits, each with its loss and its refit's status.

    A loss is NaN if the refit failed, and inf if the refit calls the row impossible.
    """

    rows: IntArray
    losses: FloatArray
    status: StatusArray


def estimate(fit: FitWithUnits, options: ResamplingOptions) -> BiasEstimate:
    """Leave out each unit in turn."""
    units, model = fit.units, fit.model
    if linear.is_linear(model):
        return _of_closed_form(fit, linear.losses(fit, model), options)
    if isinstance(model, AbsorbedRegression):
        if (marked := resting_on_one_unit(model, model.exogs[0], units)[0] & (units.scored > 0)).any():
            return _not_predictable(units, marked)
        losses = np.full(units.freq.size, np.nan)
        if has_cells(model, units):
            losses = linear.losses(fit, model.regression, model.leverage, Cells(model, units).whiten)
        return _of_closed_form(fit, losses, options)
    if not isinstance(model, Regression):
        gradients = fit.score_obs @ fit.curvature.whitening
        first_order = np.vecdot(gradients, units.spread(units.total(gradients)))
        if isinstance(model, SharedTerms) and units.count * units.freq.size > _CHEAP_CELLS:
            step = NewtonStep(first_order, np.zeros(units.count))
            refits = _refit_until_accurate(fit, step, options, _INFLUENTIAL_FIRST_ORDER_LOSS)
            return _combine(fit, first_order, list(refits))
        # Every unit is refitted. The first-order losses only stand in where a refit gives no finite one.
        return _combine(fit, first_order, _refit(fit, np.arange(units.count), options))
    if units.clusters is None and (patterns := _row_patterns(model, units)).max() + 1 < patterns.size:
        return _of_distinct_rows(fit, patterns, options)
    step = newton_step(fit, model)
    no_curvature = fit.curvature.whitening.size + fit.curvature.flat.size == 0
    if no_curvature or units.count * units.freq.size <= _CHEAP_CELLS:
        return _combine(fit, step.losses, _refit(fit, np.arange(units.count), options))
    found = _combine(fit, step.losses, list(_refit_until_accurate(fit, step, options)))
    return found if fit.curvature.stationary else replace(found, doubts=(_ON_A_BOUNDARY,))


def _of_closed_form(fit: FitWithUnits, losses: FloatArray, options: ResamplingOptions) -> BiasEstimate:
    """Sum the losses, after refitting the units for which they are NaN."""
    inaccurate = np.unique(fit.units.codes[np.isnan(losses) & (fit.units.scored > 0)])
    return _combine(fit, losses, _refit(fit, inaccurate, options))


def _not_predictable(units: Units, marked: BoolArray) -> BiasEstimate:
    return BiasEstimate.missing(
        f"{units.freq @ marked:,.0f} of {units.freq.sum():,.0f} rows cannot be predicted from the "
        f"other {units.word}s"
    )


def of_linear(residuals: linear.Residuals, units: Units) -> FloatArray:
    """Return the estimate of many linear models whose units are rows; NaN for those that need a refit."""
    return np.asarray(np.where(units.scored > 0, residuals.losses(units.removed), 0.0) @ units.scored)


def _row_patterns(model: Regression, units: Units) -> IntArray:
    """Give equal rows the same code. Conditioning may have left different rounding errors in them."""
    exact = (values for values in (model.endog, model.offset, model.weights) if values is not None)
    # Adding 0 turns -0.0 into 0.0, whose hash differs.
    rounded = ((exog / np.abs(exog).max(axis=0)).round(11) + 0.0 for exog in model.exogs)
    columns = np.column_stack([*exact, units.scored > 0, *rounded])
    return pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(columns, copy=False), index=False))[0]


def _of_distinct_rows(fit: FitWithUnits, patterns: IntArray, options: ResamplingOptions) -> BiasEstimate:
    """Let equal rows share one refit, so that expanded data give just what their frequency weights do."""
    first = np.unique(patterns, return_index=True)[1]
    freq = np.bincount(patterns, fit.units.freq).astype(float)
    units = Units(freq, unscored=fit.units.scored[first] == 0)
    found = estimate(FitWithUnits(RowFit(fit.model.take(first, freq), fit.params), units), options)
    if found.approximated is None:
        return found
    return replace(found, approximated=np.flatnonzero(np.isin(patterns, found.approximated)))


def _refit_until_accurate(
    fit: FitWithUnits, step: NewtonStep, options: ResamplingOptions, influential: float = _INFLUENTIAL_LOSS
) -> Iterator[_RefittedRows]:
    """Refit the most influential units first, in batches that double, until the rest need no refit.

    The units that wait are less influential than the last batch. So that batch's relative error, applied
    to their approximate losses, is a cautious guess at the error that remains.
    """
    units = fit.units
    always = np.union1d(np.flatnonzero(step.leverage > 0.5), _closest_to_separation(fit))
    yield from _refit(fit, always, options)
    influence = np.maximum(
        np.abs(units.total(step.losses)) / influential, step.leverage / _INFLUENTIAL_LEVERAGE
    )
    influence[always] = 0
    waiting = np.argsort(-influence, kind="stable")[: np.count_nonzero(influence > 1)]
    shares = np.abs(np.bincount(units.codes, step.losses * units.scored))
    batch = _FIRST_REFITS
    while waiting.size:
        chosen, waiting = waiting[:batch], waiting[batch:]
        refits = _refit(fit, chosen, options)
        yield from refits
        errors = np.zeros(units.freq.size)
        for each in refits:
            errors[each.rows] = (each.losses - step.losses[each.rows]) * units.scored[each.rows]
        error = np.abs(np.bincount(units.codes, errors)).sum()
        if error * shares[waiting].sum() <= _TOLERANCE * shares.sum() * shares[chosen].sum():
            return
        batch *= 2


def _closest_to_separation(fit: FitWithUnits) -> IntArray:
    """Return the few units nearest to a separating plane, if there is one.

    Without one of them the plane may move far, yet their gradients are too small for a Newton step to
    show it. They are the units with the largest gradients along the flat directions.
    """
    flat = fit.curvature.flat
    sizes = np.linalg.norm(fit.units.total(fit.score_obs @ flat), axis=1)
    return np.argsort(-sizes, kind="stable")[: 4 * flat.shape[1] + 8 * bool(flat.size)]


def _refit(fit: FitWithUnits, chosen: IntArray, options: ResamplingOptions) -> list[_RefittedRows]:
    tasks = [chosen[task] for task in blocks(chosen.size, CELLS_PER_TASK // fit.units.freq.size)]
    return list(parallel_map(_without, fit, tasks, options.n_jobs)) if tasks else []


def _without(fit: FitWithUnits, chosen: IntArray) -> _RefittedRows:
    """Refit once without each of the `chosen` units, and predict that unit's rows."""
    units, model = fit.units, fit.model
    absent = units.codes == chosen[:, None]
    counts = units.freq - absent * units.removed
    maxima = model.maximize(fit.start, counts=counts)
    refit_of_row, rows = np.nonzero(absent)
    status = maxima.status[refit_of_row]
    if isinstance(model, SharedTerms):
        # What the unit adds at the full fit, less what it adds at the refit, is shared among its rows.
        gained = maxima.llf - model.loglike_on(np.tile(fit.params, (chosen.size, 1)), counts)
        lost = fit.loglikeobs @ units.freq - model.loglike_on(maxima.params)
        newly_separated = (maxima.status & Status.SEPARATED > 0) & (lost > IMPOSSIBLE_LOSS)
        by_unit = np.where(newly_separated, np.inf, gained + lost) / (absent @ units.removed)
        return _RefittedRows(rows, np.where(failed(status), np.nan, by_unit[refit_of_row]), status)
    with np.errstate(all="ignore"):
        predicted = model.take(rows).loglikeobs(maxima.params)[refit_of_row, np.arange(rows.size)]
        losses = fit.loglikeobs[rows] - predicted
    losses[np.isnan(losses) | at_end_of_range(model, status, losses)] = np.inf
    for refit in np.flatnonzero(maxima.status & Status.SEPARATED):
        own, on_all_rows = np.flatnonzero(refit_of_row == refit), np.zeros(units.freq.size)
        on_all_rows[rows[own]] = losses[own]
        impossible = ruled_out(model, maxima.params[refit], counts[refit], on_all_rows)
        losses[own[impossible[rows[own]]]] = np.inf
    losses[failed(status)] = np.nan
    return _RefittedRows(rows, losses, status)


def _combine(fit: FitWithUnits, approximate: FloatArray, refits: list[_RefittedRows]) -> BiasEstimate:
    """Sum the losses, taking a refit's where there is one, or say why the sum would mean nothing."""
    units, scored = fit.units, fit.units.scored > 0
    losses, perfect = approximate.copy(), np.zeros(approximate.size, dtype=bool)
    for each in refits:
        losses[each.rows], perfect[each.rows] = each.losses, each.status & Status.PERFECT_FIT
    lost_rank = any((each.status & Status.ALIASED).any() for each in refits)
    if lost_rank and (marked := unpredictable(fit.model.exogs, units) & scored).any():
        return _not_predictable(units, marked)
    n_failed, total = units.count_among(np.isnan(losses) & scored), units.count_among()
    if (perfect & scored).any():
        return BiasEstimate.missing(
            f"without one of the {units.word}s the model fits the rest perfectly", n_failed
        )
    if n_failed > total / 10:
        return BiasEstimate.missing(
            f"{n_failed:,} of {total:,} refits without one {units.word} found no maximum", n_failed
        )
    replaced = ~np.isfinite(losses) & scored
    value = np.where(replaced, _finite_losses(fit, approximate), losses)[scored] @ units.scored[scored]
    return BiasEstimate(
        float(value), 0.0, n_failed, approximated=np.flatnonzero(replaced) if replaced.any() else None
    )


def _finite_losses(fit: FitWithUnits, approximate: FloatArray) -> FloatArray:
    """Return the losses that stand in for those of rows which their refit calls impossible.

    Dropping those rows would reward the very model that fails to predict them. The Newton step is finite,
    and for the only event in a level it charges about 1. But it does not move a row that the full fit has
    separated already. There, an outcome that n rows seemed to rule out gets the probability 1/n.
    """
    separated = (np.abs(fit.loglikeobs) < _CERTAIN) & (fit.curvature.n_flat > 0)
    return np.where(separated, np.log(fit.units.freq.sum()), approximate)
