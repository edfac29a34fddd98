"""Newton's method for a batch of likelihoods whose columns are well conditioned.

With gradient g and negated Hessian C, the step is C⁻¹g. The *gain* g'C⁻¹g, the squared Newton decrement, is
twice the rise in log likelihood that the step promises. Where C is not positive definite its eigenvalues are
replaced by their absolute values, so that the step still leads uphill.

A fit ends in one of three ways. At a peak, the gain and the step both vanish. On the way to a supremum the
gain vanishes while a predictor keeps moving: that is separation, or a shape at its limit. Otherwise it has
failed.

References
----------
Nocedal, J. and Wright, S. J. (2006). Numerical Optimization, 2nd edition, section 3.4.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from aicext._utils.matrices import exceeds, restrict, solve
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.batch import Expansion
from aicext.mle.density import Density
from aicext.mle.status import Status, StatusArray, failed

_MOST_STEPS = 300
_MOST_STEPS_TO_A_BOUND = 40
_MOST_HALVINGS = 40
_STEPS_TO_CONFIRM = 3  # So many steps that move a predictor without gain show that it diverges.
_STEPS_PAST_FAR_ROWS = 40  # The same where they may hide a regressor; see `aicext.mle.far_rows`.
_GAIN = 1e-8  # The gain at which to stop. The last step is still taken, which about squares it.
_GAIN_IN_NOISE = 1e-4  # The same, once rounding keeps the likelihood from rising.
_GAIN_AT_SUPREMUM = _GAIN / 7  # Under separation the gain is also the rise that is left.
_NEARLY_THERE = 0.05  # A gain so small that it tells how high the fit will end.
_SINGULAR = 1e-13  # Relative curvature that is lost in rounding.
_LEAST_CHANGE = 3e-3  # The change in a predictor below which it has stopped moving.
_MARCHING = 0.8  # A step in the log of a shape that suggests that it has no peak nearby.
_SMALL_CHANGE = 0.02  # The change in a predictor over which even cloglog's curvature stays much the same.
_MOST_CHANGE = 5.0  # The change in a log or a logit beyond which a quadratic approximation says nothing.


class Likelihoods(Protocol):
    """What Newton's method needs of a batch of fits. `Batch` documents each member."""

    @property
    def density(self) -> Density: ...
    @property
    def free(self) -> BoolArray: ...
    @property
    def spans(self) -> list[slice]: ...
    @property
    def decoupled(self) -> bool: ...
    def __len__(self) -> int: ...
    def select(self, fits: IntArray | BoolArray) -> Likelihoods: ...
    def expand(self, params: FloatArray) -> Expansion: ...
    def extent(self, params: FloatArray) -> FloatArray: ...
    def share_to_limit(self, params: FloatArray, step: FloatArray) -> FloatArray: ...


def llf_rounding(llf: FloatArray | float) -> FloatArray:
    """Return the allowance for rounding in a log likelihood, whose columns may have lost four digits."""
    return np.asarray(1e-6 + 1e-11 * np.abs(llf))


def llf_shortfall(llf: FloatArray | float) -> FloatArray:
    """Return how far below its peak a fit may be: `newton` fails one that has more left to gain."""
    return _GAIN_IN_NOISE + llf_rounding(llf)


def gain_from_rounding(batch: Likelihoods, here: Expansion) -> FloatArray:
    """Return the gain that rounding alone may promise to each fit, for a change of 1 in its predictor.

    Beside huge counts, the rounding error of a column has a gradient of its own. Following it would lead
    separated rows to a false peak, or on without end.
    """
    largest = here.curvature.diagonal(axis1=1, axis2=2)[:, batch.spans[0]].max(axis=1, initial=0)
    return np.asarray(np.minimum(1e-14 * largest, 1e-6) * batch.density.unitless)


@dataclass(frozen=True)
class Solutions:
    """Where each fit ended, failed ones too. `singular` marks those whose Hessian was singular there."""

    params: FloatArray
    llf: FloatArray
    status: StatusArray
    singular: BoolArray

    @classmethod
    def failures(cls, params: FloatArray) -> Solutions:
        """Return fits that got nowhere, to be overwritten."""
        count = len(params)
        status = np.full(count, Status.NO_MAXIMUM)
        return cls(params.copy(), np.full(count, -np.inf), status, np.zeros(count, dtype=bool))

    def overwrite(self, fits: IntArray, other: Solutions, chosen: BoolArray | slice = slice(None)) -> None:
        """Overwrite `fits` with the fits of `other`, or only with the chosen ones."""
        places = fits[chosen]
        self.params[places], self.llf[places] = other.params[chosen], other.llf[chosen]
        self.status[places], self.singular[places] = other.status[chosen], other.singular[chosen]

    def keep_higher(self, fits: IntArray, other: Solutions) -> None:
        """Overwrite those of `fits` where `other` is higher. In a tie, a fit that did not fail wins.

        A higher point wins even if its fit failed, since it proves that the lower one is not the maximum.
        """
        margin = np.where(failed(other.status), 1e-6, -1e-6)
        margin[failed(self.status[fits]) & failed(other.status)] = 0
        self.overwrite(fits, other, other.llf > self.llf[fits] + margin)


@dataclass(frozen=True)
class _Steps:
    """Newton steps, and what the curvature says of the points that they start from."""

    gradient: FloatArray
    step: FloatArray
    gain: FloatArray
    concave: BoolArray
    singular: BoolArray  # By fit and predictor.


def newton(
    batch: Likelihoods,
    start: FloatArray,
    most_steps: int = _MOST_STEPS,
    known: FloatArray | None = None,
    *,
    patient: bool = False,
) -> Solutions:
    """Maximise each likelihood from its row of `start`. Call it with NumPy's warnings off.

    `known` is the llf of a peak that each likelihood has. A fit that plainly heads there is left unfinished.
    A `patient` fit takes many steps without gain before it counts as diverging.
    """
    params = np.where(batch.free, start, 0.0)
    solutions = Solutions.failures(params)
    here = batch.expand(params)
    fits, active = np.arange(len(batch)), np.isfinite(here.llf)
    # For each fit, how many steps in a row promised no gain, failed to raise llf, and ran into a limit.
    streaks = np.zeros((3, len(batch)), dtype=np.intp)
    last_gain, (step, last_newton) = np.full(len(batch), np.inf), np.zeros((2, *params.shape))
    for steps_left in reversed(range(most_steps)):
        if not active.any():
            break
        if not active.all():
            batch, here, streaks = batch.select(active), here.select(active), streaks[:, active]
            fits, params, last_gain, step = fits[active], params[active], last_gain[active], step[active]
            last_newton = last_newton[active]
        without_gain, without_rise, at_limit = streaks
        steps = _steps(batch, here)
        repeated, last_newton = _repeats(batch, steps, last_newton), steps.step
        share_to_limit = batch.share_to_limit(params, steps.step)
        _count(without_gain, _promises_nothing(batch, here, steps))
        _count(at_limit, share_to_limit > 1)
        # Further steps would only confirm that such a fit keeps moving.
        without_gain[repeated & (steps.gain < _GAIN_AT_SUPREMUM)] += _STEPS_TO_CONFIRM
        active = np.ones(len(batch), dtype=bool)
        if streaks.any() or steps_left == 0:
            ended, state = _check_convergence(batch, params, here.llf, steps, share_to_limit, streaks)
            solutions.overwrite(fits, state)
            active = ~ended | (patient & (most_steps - steps_left < _STEPS_PAST_FAR_ROWS))
        if known is not None:
            active &= ~_heads_for(known[fits], here.llf, steps)
        if active.any():
            before = here.llf.copy()
            # A long step magnifies the error of the finite estimates, so a plain one must come first.
            leap, multiple = repeated & (steps.gain > 0.15 * last_gain), np.ones(len(batch))
            step, last_gain = _paced(batch, steps, step, last_gain, share_to_limit)
            if leap.any():
                remaining = _steps_to_supremum(here, steps.gain)
                leap &= remaining > 1
                step[leap], last_gain[leap], multiple[leap] = steps.step[leap], np.inf, remaining[leap]
            _line_search(batch, params, here, np.flatnonzero(active), step[active], multiple[active, None])
            _count(without_rise, here.llf <= before + _last_digits(before) + _GAIN / 1e3)
    return solutions


def approach_suprema(
    batch: Likelihoods, start: FloatArray
) -> tuple[FloatArray, FloatArray, Expansion, FloatArray]:
    """Take Newton steps until each fit is within `llf_shortfall` of its supremum, which may be at infinity.

    Returns llf plus the last gain, or NaN for a fit in doubt, and the last points, expansions and steps.
    """
    params = np.where(batch.free, start, 0.0)
    here = batch.expand(params)
    suprema, fits = np.full(len(batch), np.nan), np.flatnonzero(np.isfinite(here.llf))
    last_gain, last_step = np.full(len(batch), np.inf), np.zeros(params.shape)
    for _ in range(_MOST_STEPS_TO_A_BOUND):
        if fits.size == 0:
            break
        part = batch if fits.size == len(batch) else batch.select(fits)
        steps = _steps(part, here.select(fits))
        share_to_limit = part.share_to_limit(params[fits], steps.step)
        ended = steps.concave & (steps.gain < _GAIN_IN_NOISE)
        # A small gain tells what is left only if the step moves no row far enough to change its curvature.
        # Otherwise rows on their way to infinity can hide others, which a narrow margin separates.
        if (unclear := ended & (steps.gain >= _GAIN) & batch.density.unitless).any():
            some = part.select(unclear)
            moving = some.extent(steps.step[unclear]) > _SMALL_CHANGE
            ended[unclear] = _divergence_flags(some, moving) & Status.SEPARATED == 0
        sure = ended & (share_to_limit < 0.01) & ~steps.singular.any(axis=1)
        suprema[fits[sure]] = here.llf[fits[sure]] + steps.gain[sure]
        last_step[fits], last_gain[fits] = _paced(
            part, steps, last_step[fits], last_gain[fits], share_to_limit
        )
        fits = fits[~ended]
        if fits.size:
            before = here.llf[fits]
            _line_search(batch, params, here, fits, last_step[fits])
            fits = fits[here.llf[fits] > before]
    return suprema, params, here, last_step


def llf_and_gain(batch: Likelihoods, params: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return each log likelihood, and the gain of a Newton step from there; NaN where it is not finite."""
    here, gain = batch.expand(params), np.full(len(batch), np.nan)
    if (finite := np.isfinite(here.llf)).any():
        gain[finite] = _steps(batch.select(finite), here.select(finite)).gain
    return here.llf, gain


def newton_steps(batch: Likelihoods, params: FloatArray) -> FloatArray:
    """Return the Newton step from each row of `params`, at which the log likelihood must be finite."""
    return _steps(batch, batch.expand(params)).step


def _paced(
    batch: Likelihoods,
    steps: _Steps,
    last_step: FloatArray,
    last_gain: FloatArray,
    share_to_limit: FloatArray,
) -> tuple[FloatArray, FloatArray]:
    """Return the steps to try, longer on the way to infinity, and the gains to compare the next ones with."""
    slow = _converges_linearly(steps, last_gain)
    step = steps.step * np.where(slow, 4, 1)[:, None]
    # On the way to the end of its range, the log of a shape moves by about 1 a step, and its gain shrinks by
    # a factor of e. Such steps are doubled while they keep their direction, but not past the gain's end.
    shapes = [span.start for span in batch.spans[batch.density.n_equations :] if span.stop - span.start == 1]
    own, last = steps.step[:, shapes], last_step[:, shapes]
    to_the_end = np.log(np.abs(own * steps.gradient[:, shapes]) / _GAIN)
    # While much is still to gain, a long step could pass over a peak and the trough behind it.
    longest = np.where(to_the_end > -np.log(_GAIN), _MOST_CHANGE / 2, _MOST_CHANGE)
    longer = np.minimum(np.minimum(2 * np.abs(last), longest), to_the_end)
    onward = (np.abs(own) > _MARCHING) & (own * last > 0) & (longer > np.abs(step[:, shapes]))
    # A shape that has arrived waits for the others. Further out, statsmodels' formulas lose their digits.
    arrived = (np.abs(own) > _MARCHING) & (to_the_end < -2) & steps.concave[:, None]
    # A shape may move against its own slope for the sake of the others. More of that would lead downhill.
    onward &= own * steps.gradient[:, shapes] > 0
    step[:, shapes] = np.where(onward, np.copysign(longer, own), step[:, shapes]) * ~arrived
    # No step goes more than nine tenths of the way to a limit of the link.
    length = np.minimum(1, 0.9 / (share_to_limit * np.where(slow, 4, 1)))
    return step * length[:, None], np.where(slow, np.inf, steps.gain)


def _repeats(batch: Likelihoods, steps: _Steps, last_newton: FloatArray) -> BoolArray:
    """Tell which fits of a canonical link are given the same Newton step as last time.

    On −e⁻ᵗ every step adds 1 to t. So the finite estimates of such a fit have settled, and all that is left
    of its step is the direction of separation. Towards a peak, each step is far shorter than the last.
    """
    if not batch.density.canonical or len(batch.spans) > 1:
        return np.zeros(len(batch), dtype=bool)
    change = steps.step - last_newton
    alike = np.vecdot(change, change) < 0.1**2 * np.vecdot(steps.step, steps.step)
    return np.asarray(alike & steps.concave & ~steps.singular[:, 0])


def _steps_to_supremum(here: Expansion, gain: FloatArray) -> FloatArray:
    """Return how many repeated steps to take at once. Each divides the gain by e.

    A large gain may instead come from rare events, whose intercept falls by 1 a step until it nears its peak.
    It is followed only while it outweighs the rest of llf, as it does under complete separation.
    """
    last_gain = np.where(gain < 1, 0, np.abs(here.llf + gain)) + _GAIN_AT_SUPREMUM / 2
    # The curvature shrinks with the gain. Beside huge counts it would be lost in rounding on the way.
    last_gain += _SINGULAR * here.curvature.diagonal(axis1=1, axis2=2).max(axis=1)
    return np.asarray(np.log(gain / last_gain))


def _heads_for(known: FloatArray, llf: FloatArray, steps: _Steps) -> BoolArray:
    """Tell which fits are about to end at a known height.

    Near a peak, half the gain is what is left. On the way to infinite estimates all of it is, and such a fit
    is followed much further, since it may yet turn off towards a higher limit.
    """
    share = (known - llf) / steps.gain
    at_peak = (np.abs(share - 0.5) < 0.05) & (steps.gain < _NEARLY_THERE)
    at_limit = (share > 0.5) & (share < 1.5) & (steps.gain < _GAIN_IN_NOISE / 10)
    return steps.concave & (at_peak | at_limit)


def _promises_nothing(batch: Likelihoods, here: Expansion, steps: _Steps) -> BoolArray:
    """Tell which gains are below the tolerance, or no more than rounding would give to so long a step."""
    noise = gain_from_rounding(batch, here)
    if ((noise > _GAIN) & (steps.gain < 1)).any():
        noise = noise * np.where(noise > _GAIN, batch.extent(steps.step)[:, 0].clip(1, 1e6), 1)
    return steps.gain < np.maximum(_GAIN, noise)


def _count(streak: IntArray, continues: BoolArray) -> None:
    """Add 1 to each streak that continues, and set the others to 0."""
    streak[:] = (streak + 1) * continues


def _last_digits(llf: FloatArray) -> FloatArray:
    return 1e-14 * np.abs(llf)


def _converges_linearly(steps: _Steps, last_gain: FloatArray) -> BoolArray:
    """Tell which gains shrink by a factor of about e a step.

    That marks separation: on −e⁻ᵗ, Newton's method adds 1 to t each time. Longer steps save time.
    """
    ratio = steps.gain / last_gain
    return steps.concave & (ratio > 0.25) & (ratio < 0.75) & (steps.gain < 1) & (steps.gain > 10 * _GAIN)


def _steps(batch: Likelihoods, here: Expansion) -> _Steps:
    # Predictors differ in their units, so each is scaled by its largest curvature. The columns of one
    # predictor are already comparable.
    diagonal = np.abs(here.curvature.diagonal(axis1=1, axis2=2)) * batch.free
    scale = np.ones_like(diagonal)
    for span in batch.spans:
        scale[:, span] = diagonal[:, span].max(axis=1, initial=0, keepdims=True)
    scale = np.where(scale > 1e-200, scale, 1.0) ** -0.5
    curvature = restrict(here.curvature * scale[:, :, None] * scale[:, None, :], batch.free)
    gradient = here.gradient * scale * batch.free
    concave, singular = exceeds(curvature, _SINGULAR), np.zeros((len(batch), len(batch.spans)), dtype=bool)
    if concave.all():
        step = solve(curvature, gradient)
        return _Steps(here.gradient, step * scale, np.vecdot(step, gradient), concave, singular)
    values, vectors = np.linalg.eigh(curvature)
    rotated_gradient = (gradient[:, None, :] @ vectors)[:, 0]
    lengths = rotated_gradient / np.maximum(np.abs(values), _SINGULAR)
    gain = np.vecdot(lengths, rotated_gradient)
    # At a saddle point the gradient is 0, so step along the directions that curve upwards.
    upward = values < -1e-7
    lengths = np.where(upward & (gain < _GAIN)[:, None], np.copysign(0.1, rotated_gradient), lengths)
    share_in_null_space = (vectors**2 @ (np.abs(values) <= _SINGULAR)[:, :, None])[:, :, 0]
    for place, span in enumerate(batch.spans):
        singular[:, place] = share_in_null_space[:, span].sum(axis=1) > 0.01
    step = (vectors @ lengths[:, :, None])[:, :, 0]
    return _Steps(here.gradient, step * scale * batch.free, gain, ~upward[:, 0], singular)


def _check_convergence(
    batch: Likelihoods,
    params: FloatArray,
    llf: FloatArray,
    steps: _Steps,
    share_to_limit: FloatArray,
    streaks: IntArray,
) -> tuple[BoolArray, Solutions]:
    """Tell which fits have ended, and return the state of all as if they had."""
    without_gain, without_rise, at_limit = streaks
    stalled = without_rise >= 4
    stationary = (without_gain > 0) | (stalled & (steps.gain < _GAIN_IN_NOISE + 10 * _last_digits(llf)))
    moving = steps.singular.copy()
    if stationary.any():
        part = batch if stationary.all() else batch.select(stationary)
        moving[stationary] |= _moving(
            part, params[stationary], steps.step[stationary], steps.gain[stationary]
        )
    inside = share_to_limit < 0.01
    peak = stationary & steps.concave & inside & ~moving.any(axis=1)
    # Leaving a saddle point looks like divergence at first, so a fit that is not concave gets longer.
    persistent = stalled | (without_gain >= np.where(steps.concave, _STEPS_TO_CONFIRM, 30))
    diverged = stationary & moving.any(axis=1) & persistent
    status = np.where(diverged & inside, _divergence_flags(batch, moving), Status.NO_MAXIMUM)
    # At a peak the quadratic is so accurate that the last step is taken without evaluating it.
    last_step = peak & (without_gain > 0)
    state = Solutions(
        np.where(last_step[:, None], params + steps.step, params),
        np.where(last_step, llf + steps.gain / 2, llf),
        np.where(peak, Status.OK, status),
        np.asarray(steps.singular.any(axis=1)),
    )
    return peak | diverged | stalled | (at_limit >= 8), state


def _moving(batch: Likelihoods, params: FloatArray, step: FloatArray, gain: FloatArray) -> BoolArray:
    """Tell which predictors a step changes by much, though it gains next to nothing."""
    moving = batch.extent(step) > _LEAST_CHANGE
    if not batch.density.unitless:
        # A predictor in the response's units has no natural scale but its own size.
        first = batch.spans[0]
        size = np.linalg.norm(params[:, first], axis=1)
        moving[:, 0] = (np.linalg.norm(step[:, first], axis=1) > 0.1 * size) & (gain > _GAIN**2)
    return moving


def _divergence_flags(batch: Likelihoods, moving: BoolArray) -> StatusArray:
    """Coefficients that diverge are separation; a shape that does is at the boundary of its range."""
    carries_terms = np.arange(moving.shape[1]) < batch.density.n_equations
    # So does a second part, where it has more than an intercept.
    carries_terms = carries_terms | np.column_stack(
        [batch.free[:, span].sum(axis=1) > 1 for span in batch.spans]
    )
    flags = np.where(carries_terms, Status.SEPARATED, Status.BOUNDARY)
    if batch.density.measure == "density":
        flags[:, 1:2] = Status.NO_MAXIMUM  # A scale of 0 or ∞ leaves no density.
    return np.asarray(np.bitwise_or.reduce(flags * moving, axis=1), dtype=np.uint8)


def _line_search(
    batch: Likelihoods,
    params: FloatArray,
    here: Expansion,
    fits: IntArray,
    step: FloatArray,
    multiple: FloatArray | float = 1.0,
) -> None:
    """Move `params` and `here`, in place, by a multiple of each step, halved until llf does not fall."""
    part = batch if fits.size == len(batch) else batch.select(fits)
    step = _shorten(part, params[fits], step) * multiple
    for _ in range(_MOST_HALVINGS):
        trial = params[fits] + step
        there = part.expand(trial)
        better = there.llf >= here.llf[fits] - _last_digits(here.llf[fits])
        moved = fits[better]
        params[moved], here.llf[moved] = trial[better], there.llf[better]
        here.gradient[moved], here.curvature[moved] = there.gradient[better], there.curvature[better]
        if better.all():
            return
        part, fits, step = part.select(~better), fits[~better], step[~better] / 2


def _shorten(batch: Likelihoods, params: FloatArray, step: FloatArray) -> FloatArray:
    """Keep a step from overshooting to where the likelihood is flat, and no gradient leads back."""
    change = batch.extent(step)
    change[:, 0] *= batch.density.unitless
    if (change <= _MOST_CHANGE).all():
        return step
    share = np.minimum(1, np.maximum(_MOST_CHANGE, batch.extent(params) / 2) / change)
    if batch.decoupled:
        return np.asarray(step * np.repeat(share, [span.stop - span.start for span in batch.spans], axis=1))
    return np.asarray(step * share.min(axis=1, keepdims=True))
