"""Newton's method for a batch of likelihoods whose columns are well conditioned.

A fit ends in one of three ways. At a peak, the predicted gain and the step both vanish. On the way to a
supremum the gain vanishes while a predictor keeps moving: that is separation, or a shape at its limit.
Otherwise it has failed.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.batch import Batch, Expansion, exceeds, restrict, solve
from aicext.mle.status import Status, StatusArray

_MOST_STEPS = 300
_MOST_HALVINGS = 40
_GAIN = 1e-8  # Twice the predicted gain at which to stop. The last step is still taken, and squares it.
_GAIN_IN_NOISE = 1e-4  # The same, once rounding keeps the likelihood from rising.
_FLAT = 1e-13  # Relative curvature that is lost in rounding.
_STILL = 3e-3  # The change in a predictor below which it has stopped moving.
_STRIDE = 5.0  # The change in a log or a logit beyond which a quadratic says nothing.


@dataclass(frozen=True)
class Ascent:
    """Where each fit ended. `flat` marks those whose Hessian was singular there."""

    params: FloatArray
    llf: FloatArray
    status: StatusArray
    flat: BoolArray

    @classmethod
    def failures(cls, params: FloatArray) -> Ascent:
        """Return fits that got nowhere, to be overwritten."""
        count = len(params)
        status = np.full(count, Status.NO_MAXIMUM)
        return cls(params.copy(), np.full(count, -np.inf), status, np.zeros(count, dtype=bool))

    def adopt(self, fits: IntArray, other: Ascent, chosen: BoolArray | slice = slice(None)) -> None:
        """Overwrite `fits` with the fits of `other`, or only with the chosen ones."""
        places = fits[chosen]
        self.params[places], self.llf[places] = other.params[chosen], other.llf[chosen]
        self.status[places], self.flat[places] = other.status[chosen], other.flat[chosen]


@dataclass(frozen=True)
class _Steps:
    """Newton steps, and what the curvature says of the points they start from."""

    step: FloatArray
    gain: FloatArray
    concave: BoolArray
    flat: BoolArray  # By fit and predictor.


def climb(batch: Batch, start: FloatArray, most_steps: int = _MOST_STEPS) -> Ascent:
    """Maximise each likelihood from its row of `start`. Call it with NumPy's warnings off."""
    params = np.where(batch.free, start, 0.0)
    ascent = Ascent.failures(params)
    here = batch.expand(params)
    fits, going = np.arange(len(batch)), np.isfinite(here.llf)
    # Steps in a row that had no gain to make, that made none, and that ran into a limit.
    streaks = np.zeros((len(batch), 3), dtype=np.intp)
    last_gain = np.full(len(batch), np.inf)
    for left in reversed(range(most_steps)):
        if not going.any():
            break
        if not going.all():
            batch, here = batch.select(going), _select(here, going)
            fits, params, streaks, last_gain = fits[going], params[going], streaks[going], last_gain[going]
        steps = _steps(batch, here)
        crowding = batch.crowding(params, steps.step)
        streaks[:, 0] = (streaks[:, 0] + 1) * (steps.gain < _GAIN)
        streaks[:, 2] = (streaks[:, 2] + 1) * (crowding > 1)
        going = np.ones(len(batch), dtype=bool)
        if streaks.any() or left == 0:
            ended, state = _judge(batch, params, here.llf, steps, crowding, streaks)
            ascent.adopt(fits, state)
            going = ~ended
        if going.any():
            before = here.llf.copy()
            creeping = _creeping(steps, last_gain)
            last_gain = np.where(creeping, np.inf, steps.gain)
            step = (steps.step * np.minimum(np.where(creeping, 4, 1), 0.9 / crowding)[:, None])[going]
            _advance(batch, params, here, np.flatnonzero(going), step)
            streaks[:, 1] = (streaks[:, 1] + 1) * (here.llf <= before + _rounding(before) + _GAIN / 1e3)
    return ascent


def _select(point: Expansion, fits: BoolArray) -> Expansion:
    return Expansion(point.llf[fits], point.gradient[fits], point.curvature[fits])


def _rounding(llf: FloatArray) -> FloatArray:
    return 1e-14 * np.abs(llf)


def llf_rounding(llf: FloatArray | float) -> FloatArray:
    """Return the allowance for rounding in a score, whose working columns may have lost four digits."""
    return np.asarray(1e-6 + 1e-11 * np.abs(llf))


def llf_shortfall(llf: FloatArray | float) -> FloatArray:
    """Return how far below its peak a fit may be: `climb` fails one that has more left to gain."""
    return _GAIN_IN_NOISE + llf_rounding(llf)


def _creeping(steps: _Steps, last_gain: FloatArray) -> BoolArray:
    """Tell which gains shrink by about e a step, as they do towards a supremum: longer steps save half."""
    ratio = steps.gain / last_gain
    return steps.concave & (ratio > 0.25) & (ratio < 0.75) & (steps.gain < 1) & (steps.gain > 10 * _GAIN)


def _steps(batch: Batch, here: Expansion) -> _Steps:
    # Predictors differ in their units, but the columns of one predictor are already comparable.
    diagonal = np.abs(here.curvature.diagonal(axis1=1, axis2=2)) * batch.free
    scale = np.ones_like(diagonal)
    for span in batch.spans:
        scale[:, span] = diagonal[:, span].max(axis=1, initial=0, keepdims=True)
    scale = np.where(scale > 1e-200, scale, 1.0) ** -0.5
    curvature = restrict(here.curvature * scale[:, :, None] * scale[:, None, :], batch.free)
    gradient = here.gradient * scale * batch.free
    concave, flat = exceeds(curvature, _FLAT), np.zeros((len(batch), len(batch.spans)), dtype=bool)
    if concave.all():
        step = solve(curvature, gradient)
        return _Steps(step * scale, np.vecdot(step, gradient), concave, flat)
    values, vectors = np.linalg.eigh(curvature)
    slopes = (gradient[:, None, :] @ vectors)[:, 0]
    lengths = slopes / np.maximum(np.abs(values), _FLAT)
    gain = np.vecdot(lengths, slopes)
    # At a saddle the gradient shows no way off; the directions that curve upwards do.
    upward = values < -1e-7
    lengths = np.where(upward & (gain < _GAIN)[:, None], np.copysign(0.1, slopes), lengths)
    share = (vectors**2 @ (np.abs(values) <= _FLAT)[:, :, None])[:, :, 0]
    for place, span in enumerate(batch.spans):
        flat[:, place] = share[:, span].sum(axis=1) > 0.01
    step = (vectors @ lengths[:, :, None])[:, :, 0]
    return _Steps(step * scale * batch.free, gain, ~upward[:, 0], flat)


def _judge(
    batch: Batch, params: FloatArray, llf: FloatArray, steps: _Steps, crowding: FloatArray, streaks: IntArray
) -> tuple[BoolArray, Ascent]:
    """Tell which fits have ended, and return the state of all as if they had."""
    calm, idle, blocked = streaks.T
    stalled = idle >= 4
    level = (calm > 0) | (stalled & (steps.gain < _GAIN_IN_NOISE + 10 * _rounding(llf)))
    moving = steps.flat.copy()
    if level.any():
        part = batch if level.all() else batch.select(level)
        moving[level] |= _moving(part, params[level], steps.step[level], steps.gain[level])
    inside = crowding < 0.01
    peak = level & steps.concave & inside & ~moving.any(axis=1)
    drifted = level & moving.any(axis=1) & (stalled | (calm >= np.where(steps.concave, 3, 30)))
    status = np.where(
        peak, Status.OK, np.where(drifted & inside, _limit_flags(batch, moving), Status.NO_MAXIMUM)
    )
    polish = peak & (calm > 0)
    state = Ascent(
        np.where(polish[:, None], params + steps.step, params),
        np.where(polish, llf + steps.gain / 2, llf),
        status,
        np.asarray(steps.flat.any(axis=1)),
    )
    return peak | drifted | stalled | (blocked >= 8), state


def _moving(batch: Batch, params: FloatArray, step: FloatArray, gain: FloatArray) -> BoolArray:
    """Tell which predictors a step changes by much, though it gains next to nothing."""
    change = batch.extent(step)
    moving = change > _STILL
    if not batch.density.unitless:
        first = batch.spans[0]
        size = np.linalg.norm(params[:, first], axis=1)
        moving[:, 0] = (np.linalg.norm(step[:, first], axis=1) > 0.1 * size) & (gain > _GAIN**2)
    return moving


def _limit_flags(batch: Batch, moving: BoolArray) -> StatusArray:
    flags = np.where(
        np.arange(moving.shape[1]) < batch.density.n_equations, Status.SEPARATED, Status.BOUNDARY
    )
    if batch.density.measure == "density":
        flags[1:2] = Status.NO_MAXIMUM  # With no scale left there is no density.
    return np.asarray(np.bitwise_or.reduce(flags * moving, axis=1), dtype=np.uint8)


def _advance(batch: Batch, params: FloatArray, here: Expansion, fits: IntArray, step: FloatArray) -> None:
    """Move `params` and `here`, in place, by each step, halved until the likelihood does not fall."""
    part = batch if fits.size == len(batch) else batch.select(fits)
    step = _shorten(part, params[fits], step)
    for _ in range(_MOST_HALVINGS):
        trial = params[fits] + step
        there = part.expand(trial)
        better = there.llf >= here.llf[fits] - _rounding(here.llf[fits])
        moved = fits[better]
        params[moved], here.llf[moved] = trial[better], there.llf[better]
        here.gradient[moved], here.curvature[moved] = there.gradient[better], there.curvature[better]
        if better.all():
            return
        part, fits, step = part.select(~better), fits[~better], step[~better] / 2


def _shorten(batch: Batch, params: FloatArray, step: FloatArray) -> FloatArray:
    """Keep a step from leaping onto a plateau, where no slope is left to lead back."""
    change = batch.extent(step)
    change[:, 0] *= batch.density.unitless
    if (change <= _STRIDE).all():
        return step
    share = np.minimum(1, np.maximum(_STRIDE, batch.extent(params) / 2) / change)
    if batch.decoupled:
        return np.asarray(step * np.repeat(share, [exog.shape[1] for exog in batch.exogs], axis=1))
    return np.asarray(step * share.min(axis=1, keepdims=True))
