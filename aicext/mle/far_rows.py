"""Separated fits that stop short, because a few far rows hide a regressor from Newton's method.

Let a column, or a sum of columns, be 10⁹ times larger on some rows than on the rest: a code such as
999999999, or a total that equals its parts but for rounding and a few errors. A small coefficient fits the
far rows perfectly, and the curvature that they still have outweighs that of all the others. So the gain of a
step dips below the tolerance, just as under separation. Only some twenty steps later would it show what the
column does for the other rows.

What tells the two apart is the direction in which the fit keeps moving. Under plain separation it is exactly
0 on the rows that stay put. `leaves_a_remainder` checks that for a whole batch, and `pass_far_rows` finishes
the few fits that fail the check.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import solve
from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import BoolArray, FloatArray
from aicext.mle.batch import Batch, CrossProducts
from aicext.mle.newton import Solutions, llf_rounding, newton_steps
from aicext.mle.retries import maximize_rescaled
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status, failed

_LEAST_MOVE = 0.02  # A step that moves no row's predictor by this much is near a peak.
_STILL = 1e-3  # A row stays put if it moves by less than this share of the largest move.
_PROJECTIONS = 3
# These are root mean squares on the rows that stay put, of a sum of columns that has 1 on all the rows.
_HIDDEN = 1e-5  # Above this, the gain does not dip below the tolerance.
_REACH = 2e-11  # Below this, even rescaled columns may lose it.
_ROUNDING = 2 * RANK_TOLERANCE  # Below this it counts as 0, as in the rule for rank.
_NOISE = 1e-14  # Lower still, since a step may lie only partly in that direction.
_LEAST_REAL_GAP = 1e-7  # Smaller gaps between the values of a column may be what a subtraction left of 0.


def leaves_a_remainder(batch: Batch, steps: FloatArray, bases: FloatArray) -> BoolArray:
    """Tell which fits move in a direction that is nearly 0 on the rows that stay put, but not exactly.

    `steps` are their last Newton steps, and `bases`, of shape (fits, parameters, rank), span their models.
    """
    remainder = np.zeros(len(batch), dtype=bool)
    for place, span in enumerate(batch.spans):
        moving, still = _rows_that_stay(batch, place, steps)
        if not moving.any():
            continue
        exog, step, basis = batch.exogs[place], steps[moving, span], bases[moving, span]
        shares = still[moving] / np.maximum(still[moving].sum(axis=1, keepdims=True), 1)
        means = shares @ exog if batch.ignores_level else np.zeros_like(step)
        gram = CrossProducts(exog, exog, len(step))(shares) - means[:, :, None] * means[:, None]
        gram = basis.mT @ gram @ basis + _HIDDEN**2 * np.eye(basis.shape[2])
        # Each ridge regression takes from the step what moves those rows, unless it moves them very little.
        for _ in range(_PROJECTIONS):
            moves = step @ exog.T - np.vecdot(step, means)[:, None]
            totals = np.vecdot(basis.mT, ((shares * moves) @ exog)[:, None])
            step = step - np.vecdot(basis, solve(gram, totals)[:, None])
        moves = step @ exog.T - np.vecdot(step, means)[:, None]
        noise = _NOISE * np.linalg.norm(steps[moving, span], axis=1)
        remainder[moving] |= np.vecdot(shares * moves, moves) > noise**2
    return remainder


def _rows_that_stay(batch: Batch, place: int, steps: FloatArray) -> tuple[BoolArray, BoolArray]:
    """Tell which steps move one predictor, and mark the counted rows on which they hardly do."""
    if batch.is_shape[place] or not batch.density.unitless:
        return np.zeros(len(batch), dtype=bool), batch.counts > 0
    moves = steps[:, batch.spans[place]] @ batch.exogs[place].T
    if batch.ignores_level:
        moves -= np.median(moves, axis=1, keepdims=True)
    moves = np.abs(moves) * (batch.counts > 0)
    largest = moves.max(axis=1, keepdims=True)
    return largest[:, 0] > _LEAST_MOVE, (moves < _STILL * largest) & (batch.counts > 0)


def pass_far_rows(batch: Batch, solutions: Solutions, reach: float = _REACH) -> None:
    """Take the separated fits that stopped short on to their suprema, or fail those that cannot get there.

    `reach` is the least remainder, beside the size of its column, that a fit may have to make use of.
    """
    fits = np.flatnonzero((solutions.status & Status.SEPARATED > 0) & ~failed(solutions.status))
    if fits.size == 0:
        return
    part = batch.select(fits)
    remainders = least_remainders(part, newton_steps(part, solutions.params[fits]))
    solutions.status[fits[remainders < reach]] |= Status.ROUNDING
    for fit in fits[(remainders >= reach) & (remainders < _HIDDEN), None]:
        further = maximize_rescaled(batch.select(fit), solutions.params[fit], patient=True)
        status = solutions.status[fit] | (further.status & Status.NO_MAXIMUM)
        if failed(status) or further.llf > solutions.llf[fit] + llf_rounding(further.llf):
            solutions.overwrite(fit, replace(further, status=status))


def least_remainders(batch: Batch, steps: FloatArray) -> FloatArray:
    """Return the size of each fit's least remainder on the rows that its step leaves; inf if it has none."""
    remainders = np.full(len(batch), np.inf)
    doubtful = leaves_a_remainder(batch, steps, batch.free[:, None] * np.eye(steps.shape[1]))
    for fit in np.flatnonzero(doubtful)[:, None]:
        alone = batch.select(fit)
        remainders[fit] = min(_least_remainder(alone, place, steps[fit]) for place in range(len(alone.exogs)))
    return remainders


def _least_remainder(alone: Batch, place: int, step: FloatArray) -> float:
    """Return the least that any sum of columns leaves on the rows that stay put, rounding aside."""
    (moving,), (still,) = _rows_that_stay(alone, place, step)
    if not (moving and still.any()):
        return np.inf
    factor = QRFactor.of(alone.exogs[place][np.ix_(still, alone.free[0, alone.spans[place]])])
    root = factor.centred if alone.ignores_level else factor.uncentred
    singular = np.linalg.svd(root, compute_uv=False) / np.sqrt(factor.total_weight)
    return float(singular.min(where=singular > _ROUNDING, initial=np.inf))


def fail_dwarfed(maxima: Maxima, exogs: Sequence[FloatArray]) -> None:
    """Fail the separated fits in which a value such as 1e30 has erased the rest of its centred column.

    `exogs` are the designs as they were given, since working columns no longer show it.
    """
    if (separated := maxima.status & Status.SEPARATED > 0).any():
        dwarfed = np.concatenate([_dwarfed_columns(exog) for exog in exogs])
        lost = separated & maxima.params[:, np.flatnonzero(dwarfed)].any(axis=1)
        maxima.llf[lost], maxima.status[lost] = np.nan, maxima.status[lost] | Status.ROUNDING


def _dwarfed_columns(exog: FloatArray) -> BoolArray:
    """Mark the columns in which the gaps between values, in order of size, jump by the rank rule's factor."""
    dwarfed = np.zeros(exog.shape[1], dtype=bool)
    for column in np.flatnonzero(np.ptp(exog, axis=0) * RANK_TOLERANCE > _LEAST_REAL_GAP):
        gaps = np.sort(np.diff(np.sort(exog[:, column])))
        dwarfed[column] = ((gaps[:-1] > _LEAST_REAL_GAP) & (gaps[:-1] < RANK_TOLERANCE * gaps[1:])).any()
    return dwarfed
