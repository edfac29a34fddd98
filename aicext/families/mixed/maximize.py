"""Maxima of a batch of marginal likelihoods whose columns are well conditioned.

A fit that starts near its maximum, with a good idea of the Hessian, takes a few quasi-Newton steps. Any other
goes by Newton's method, which also recognises separation and shapes at their limits.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from aicext._utils.matrices import exceeds, restrict, solve
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.families.mixed.batch import FOR_DIFFERENCES, FOR_VALUES, MixedBatch
from aicext.families.mixed.linear import has_cross_products
from aicext.mle.far_rows import least_remainders, pass_far_rows
from aicext.mle.maximize import maximize_conditioned
from aicext.mle.newton import Solutions, llf_rounding, newton
from aicext.mle.status import Status, failed

STEADY = 1e-3
"""By how little llf must change with more nodes, for adaptive quadrature to stop adding them."""

_NODES = {1: (5, 9, 15, 25, 67, 109, 177), 2: (5, 9, 15, 25, 41)}
_MOST_QUASI_NEWTON_STEPS = 12
_MOST_APPROXIMATE_STEPS = 10  # Newton's method then takes the whole Hessian by differences.
_MOST_STEPS = 80
# The gains at which quasi-Newton steps stop. The last step is still taken, and leaves a small part of them.
_GAIN = 1e-5
_PRECISE_GAIN = 1e-9
_LAST_STEP = 3e-3  # A longer step with so little gain is a sign of a flat likelihood, or of none at all.
_NEAR_ZERO = 0.03
_NO_LOSS = 1e-7
_WEAK_TERM = 3.0  # A term that adds less than this to llf may have a higher peak at a variance of 0.
_LARGE_ROOT = 2.0
_HUGE_ROOT = 50.0
_HUGE_SHAPE = 4.0  # On the scale of its link. The probit of 1e-8 is −5.6.
_HUGE_PREDICTOR = 1e3
_REACH = 1e-7  # A smaller remainder beside far rows needs rescaled columns, which these fits lack.
_VANISHING_SCALE = 1e-7  # Relative to the scale of the fit without random effects.


def without_effects(batch: MixedBatch) -> Solutions:
    """Return the maxima at variances of 0."""
    found = maximize_conditioned(batch.rows, None, batch.rows.gram(0))
    pass_far_rows(batch.rows, found, _REACH)
    # A fit that has passed far rows no longer moves them, but shows them by their huge predictors.
    if (far := np.flatnonzero(batch.rows.extent(found.params)[:, 0] > _HUGE_PREDICTOR)).size:
        beyond = least_remainders(batch.rows.select(far), found.params[far]) < _REACH
        found.status[far[beyond]] |= Status.ROUNDING
    roots = np.zeros((len(batch), batch.integral.layout.structure.size))
    return replace(found, params=np.hstack([found.params, roots]))


def first_guess(batch: MixedBatch, fixed: Solutions) -> FloatArray:
    """Return the fits without random effects, with variances from the spread of each level's score."""
    structure, start = batch.integral.layout.structure, fixed.params.copy()
    modes = batch.modes(start, keep=False)
    for number, (factor, scores) in enumerate(zip(structure.factors, modes.scores, strict=True)):
        pairs = zip(batch.integral.layout.pairs, modes.precision.cross, strict=True)
        cross = next(values for pair, values in pairs if pair.first == pair.second == number)
        information = cross.diagonal(axis1=1, axis2=2).mT
        variances = (scores**2 - information).sum(axis=2) / (information**2).sum(axis=2)
        diagonal = factor.roots[structure.diagonal[factor.roots]]
        deviations = np.sqrt(np.fmax(variances, 0)) / batch.integral.unit
        start[:, batch.spans[-1].start + diagonal] = np.clip(1.1 * deviations, 0.1, 1.5)
    if not batch.density.unitless and np.isfinite(batch.density.limits).any():
        start[:, batch.spans[-1]] /= 4  # Large effects would take rows outside the range of the link.
    return start


def quasi_newton(batch: MixedBatch, start: FloatArray, curvature: FloatArray, *, precise: bool) -> Solutions:
    """Take BFGS steps from a negated Hessian. A fit that is slow to end is flagged, where it has got to.

    References
    ----------
    Nocedal, J. and Wright, S. J. (2006). Numerical Optimization, 2nd edition, section 6.1.
    """
    free = batch.free
    least_gain, tolerance = (_PRECISE_GAIN, 100 * FOR_DIFFERENCES) if precise else (_GAIN, FOR_VALUES)
    solutions, fits = Solutions.failures(start), np.arange(len(batch))
    params, curvature, length = start.copy(), restrict(curvature, free).copy(), np.ones(len(batch))
    llf, gradient = batch.llf_and_gradient(params, tolerance)
    gradient *= free
    units = np.ones(start.shape[1])
    units[batch.spans[0]] = batch.integral.unit
    for steps_left in reversed(range(_MOST_QUASI_NEWTON_STEPS)):
        step = solve(curvature, gradient)
        gain, size = np.vecdot(step, gradient), np.abs(step / units).max(axis=1)
        sound = np.isfinite(llf) & (gain >= 0)
        peak = sound & (gain < least_gain) & (size < _LAST_STEP)
        solutions.params[fits] = np.where(peak[:, None], params + step, params)
        solutions.llf[fits] = np.where(peak, llf + gain / 2, llf)
        solutions.status[fits[peak]] = Status.OK
        active = sound & ~peak
        if not (active.any() and steps_left):
            break
        step *= np.minimum(length, 1 / size)[:, None]
        if not active.all():
            batch = batch.select(active)
            fits, free, params, curvature, llf, gradient, step, length = (
                each[active] for each in (fits, free, params, curvature, llf, gradient, step, length)
            )
        new_llf, new_gradient = batch.llf_and_gradient(params + step, tolerance)
        new_gradient *= free
        change, expected = gradient - new_gradient, (curvature @ step[:, :, None])[:, :, 0]
        seen, foreseen = np.vecdot(change, step), np.vecdot(expected, step)
        update = _outer(change) / seen[:, None, None] - _outer(expected) / foreseen[:, None, None]
        curvature += np.where((seen > 0.05 * foreseen)[:, None, None], update, 0.0)
        better = new_llf > llf - llf_rounding(llf)
        params[better] += step[better]
        llf[better], gradient[better] = new_llf[better], new_gradient[better]
        length = np.where(better, 1.0, length / 3)
    return solutions


def _outer(vectors: FloatArray) -> FloatArray:
    return vectors[:, :, None] * vectors[:, None, :]


def climb(batch: MixedBatch, start: FloatArray) -> Solutions:
    """Reach the peak above `start` by Newton's method, and put roots that are as good as 0 at 0."""
    solutions = newton(batch, start, _MOST_APPROXIMATE_STEPS)
    again = np.flatnonzero(failed(solutions.status) & ~_fits_perfectly(batch, solutions))
    if again.size:
        last = np.where(np.isfinite(solutions.llf)[:, None], solutions.params, start)[again]
        solutions.overwrite(again, newton(replace(batch.select(again), exact=True), last, _MOST_STEPS))
    _confirm_divergence(batch, solutions)
    _put_at_zero(batch, solutions)
    solutions.status[_fits_perfectly(batch, solutions)] = Status.PERFECT_FIT
    return solutions


def _fits_perfectly(batch: MixedBatch, solutions: Solutions) -> BoolArray:
    """Tell which linear fits leave no residual within the groups."""
    if not has_cross_products(batch.integral.regression):
        return np.zeros(len(batch), dtype=bool)
    return np.asarray(log_scales(batch, solutions) < np.log(_VANISHING_SCALE * batch.integral.unit))


def _confirm_divergence(batch: MixedBatch, solutions: Solutions) -> None:
    """Flag just the estimates that are infinite. Newton's method also flags those that drift on a plateau.

    Rows are separated only if they are so without the effects too. A shape or a variance is at its limit
    only if it has become huge.
    """
    status = solutions.status
    fits = np.flatnonzero(status & Status.SEPARATED)
    if fits.size:
        status[fits] &= without_effects(batch.select(fits)).status | ~Status.SEPARATED
    fits = np.flatnonzero(status & Status.BOUNDARY)
    if fits.size:
        shapes = batch.select(fits).extent(solutions.params[fits])[:, 1:-1]
        status[fits[(shapes < _HUGE_SHAPE).all(axis=1) | batch.density.has_dispersion]] &= ~Status.BOUNDARY
    status[np.abs(solutions.params[:, batch.spans[-1]]).max(axis=1) > _HUGE_ROOT] |= Status.BOUNDARY


def is_on_a_plateau(batch: MixedBatch, solutions: Solutions) -> BoolArray:
    """Mark the fits with a shape so near its limit, such as no overdispersion, that llf is flat in it.

    A start that overshoots to there finds no slope to lead it back, however far below the peak it is.
    """
    shapes = batch.extent(solutions.params)[:, 1:-1]
    return np.asarray((shapes > _HUGE_SHAPE).any(axis=1) & (not batch.density.has_dispersion))


def log_scales(batch: MixedBatch, solutions: Solutions) -> FloatArray:
    """Return the log of a linear model's residual scale, on a row of mean weight."""
    log_scale = solutions.params[:, batch.spans[1].start] * batch.rows.exogs[1][0, 0]
    weights = batch.rows.weights
    return np.asarray(log_scale if weights is None else log_scale - np.log(weights.mean()) / 2)


def _put_at_zero(batch: MixedBatch, solutions: Solutions) -> None:
    roots = solutions.params[:, batch.spans[-1]]
    for place in range(roots.shape[1]):
        sizes = np.abs(roots[:, place])
        fits = np.flatnonzero((sizes < _NEAR_ZERO) & (sizes > 0) & ~failed(solutions.status))
        if fits.size:
            trial = solutions.params[fits]
            trial[:, batch.spans[-1].start + place] = 0
            llf = batch.select(fits).llf_and_gradient(trial, 1e-6, keep=False)[0]
            roots[fits[llf > solutions.llf[fits] - _NO_LOSS * (1 + 1e-6 * np.abs(llf))], place] = 0
    solutions.status[(roots[:, batch.integral.layout.structure.diagonal] == 0).any(axis=1)] |= Status.BOUNDARY


def from_afar(batch: MixedBatch, start: FloatArray) -> Solutions:
    """Climb from `start`, and from a large variance too where that ends at 0: there may be two peaks."""
    diagonal, span = batch.integral.layout.structure.diagonal, batch.spans[-1]
    solutions = climb(batch, start)
    singular = (solutions.params[:, span][:, diagonal] == 0).any(axis=1)
    fits = np.flatnonzero(singular | (solutions.status == Status.NO_MAXIMUM))
    large = start[fits]
    large[:, span] = _LARGE_ROOT * diagonal
    _try_from(batch, solutions, fits, large)
    return solutions


def _try_from(batch: MixedBatch, solutions: Solutions, fits: IntArray, start: FloatArray) -> None:
    """Climb again from another start, and overwrite the fits that end higher or no longer fail."""
    if fits.size:
        other = climb(batch.select(fits), start)
        rescued = failed(solutions.status[fits]) & ~failed(other.status)
        solutions.overwrite(fits, other, other.llf > solutions.llf[fits] + np.where(rescued, -1e-4, 1e-6))


def keep_above_submodels(batch: MixedBatch, solutions: Solutions) -> bool:
    """Climb again from any model with one random term fewer that is higher. Tell whether a term is weak."""
    structure, any_weak = batch.integral.layout.structure, False
    for term in range(len(structure.terms)) if len(structure.terms) > 1 else ():
        without = replace(batch, dropped=term)
        start = solutions.params * without.free
        weak = np.flatnonzero(batch.llf(start) > solutions.llf - _WEAK_TERM)
        any_weak |= bool(weak.size)
        weak = weak[(start != solutions.params).any(axis=1)[weak]]
        if weak.size:
            smaller = newton(without.select(weak), start[weak], _MOST_STEPS)
            higher = smaller.llf > solutions.llf[weak] + 1e-6
            _try_from(batch, solutions, weak[higher], smaller.params[higher])
    return any_weak


def from_nearby(
    batch: MixedBatch, start: FloatArray, curvature: FloatArray, *, precise: bool = False
) -> Solutions:
    """Maximise from a good start and a negated Hessian, which may be shared."""
    solutions = quasi_newton(batch, start, curvature, precise=precise)
    span, diagonal = batch.spans[-1], batch.integral.layout.structure.diagonal
    sizes = np.abs(solutions.params[:, span][:, diagonal])
    rest = np.flatnonzero(
        failed(solutions.status) | ((sizes < _NEAR_ZERO) | (sizes > _HUGE_ROOT)).any(axis=1)
    )
    if rest.size:
        solutions.overwrite(rest, from_afar(batch.select(rest), solutions.params[rest]))
    return solutions


def from_scratch(batch: MixedBatch, fixed: Solutions) -> Solutions:
    """Maximise from the fits without random effects."""
    start = first_guess(batch, fixed)
    # Only Newton's method can tell that an estimate which was infinite without the effects still is.
    curvature = None if fixed.status.any() else batch.expand(start).curvature
    if curvature is not None and exceeds(restrict(curvature, batch.free), 0.0).all():
        solutions = from_nearby(batch, start, curvature, precise=True)
    else:
        solutions = from_afar(batch, start)
    solutions.status[fixed.status == Status.PERFECT_FIT] = Status.PERFECT_FIT
    solutions.status[:] |= fixed.status & (Status.SEPARATED | Status.ROUNDING)
    return solutions


def keep_above(solutions: Solutions, fits: IntArray, fixed: Solutions) -> None:
    """Put the fit without random effects in the place of any that is lower."""
    higher = ~failed(fixed.status) & (fixed.llf > solutions.llf[fits] + 1e-6)
    solutions.overwrite(fits, replace(fixed, status=fixed.status | Status.BOUNDARY), higher)


def node_counts(batch: MixedBatch) -> tuple[int, ...]:
    """Return the numbers of nodes that adaptive quadrature tries in turn."""
    return _NODES[batch.integral.layout.structure.factors[0].width]


def refine(batch: MixedBatch, solutions: Solutions, curvature: FloatArray | None) -> IntArray:
    """Add nodes until the llf of each maximum is steady, and return how many each has then.

    The solutions are overwritten. Each ends as the maximum of one rule, with the value that the next finer
    rule has there. The two maxima are so close that this is the finer rule's maximum too.
    """
    counts = [count for count in node_counts(batch) if count > batch.nodes]
    nodes, fits = np.full(len(batch), batch.nodes), np.flatnonzero(np.isfinite(solutions.llf))
    for count in counts:
        if not fits.size:
            break
        finer = replace(batch.select(fits), nodes=count)
        llf = finer.llf(solutions.params[fits])
        steady = np.abs(llf - solutions.llf[fits]) < STEADY / 2
        nodes[fits], solutions.llf[fits] = count, llf
        fits, finer = fits[~steady], finer.select(~steady)
        if fits.size:
            coarse = Solutions(*(values[fits] for values in vars(solutions).values()))
            solutions.overwrite(fits, resume(finer, coarse, curvature))
    if np.isfinite(batch.density.limits).any():
        # The effects reach an end of the link's range, where the integrand jumps and no rule settles.
        solutions.status[fits] |= Status.BOUNDARY
    return nodes


def resume(batch: MixedBatch, coarse: Solutions, curvature: FloatArray | None) -> Solutions:
    """Go on from the maxima of a coarser rule."""
    if curvature is not None and not coarse.status.any():
        return from_nearby(batch, coarse.params, curvature, precise=len(batch) == 1)
    # The finer rule may have a second peak of its own. In two dimensions a search for it costs too much.
    found = (from_afar if batch.integral.layout.structure.size == 1 else climb)(batch, coarse.params)
    found.status[:] |= coarse.status & (Status.SEPARATED | Status.PERFECT_FIT | Status.ROUNDING)
    return found


def curvature_at_peak(batch: MixedBatch, solutions: Solutions) -> FloatArray | None:
    """Return the negated Hessian of a single fit, if that ended at an ordinary peak."""
    if solutions.status.any():
        return None
    curvature = batch.expand(solutions.params).curvature
    return curvature if exceeds(curvature, 0.0).all() else None
