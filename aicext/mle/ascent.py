"""From well-conditioned columns to maxima: starting values, the closed form, and second attempts."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aicext._utils.linalg import RANK_TOLERANCE, block_diagonal
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.batch import Batch, of_fits, solve
from aicext.mle.density import Density, Derivatives, Predictors
from aicext.mle.least_squares import fits_perfectly, profile_llf
from aicext.mle.newton import Ascent, climb
from aicext.mle.restarts import has_several_peaks, is_regular, leaning_starts
from aicext.mle.status import Status, failed

_STARTS = 10
_STARTS_AMONG_RIVALS = 60
_SCOUTING_STEPS = 15
_RIVAL_DEPTH = 10.0
_MOST_STRETCH = 1e4  # More would raise a column's rounding errors to a regressor of their own.


def is_least_squares(batch: Batch) -> bool:
    """Tell whether `least_squares` applies: a Gaussian with one free scale."""
    return (
        batch.density.linear and batch.decoupled and batch.exogs[1].size > 0 and bool(batch.free[:, -1].all())
    )


def least_squares(batch: Batch, gram: FloatArray) -> Ascent:
    """Fit Gaussians in closed form, given ``batch.gram(0)``."""
    exog, mass, free = batch.exogs[0], batch.mass, batch.free[:, :-1]
    target = batch.endog if batch.offset is None else batch.endog - batch.offset
    total, nobs = mass.sum(axis=1, keepdims=True), batch.counts.sum(axis=1)
    coefficients = solve(gram, (mass * target) @ exog / total * free)
    # A second solve, on the residuals, gives back the digits that the cross product lost.
    residual = target - coefficients @ exog.T
    coefficients += solve(gram, (mass * residual) @ exog / total * free)
    residual = target - coefficients @ exog.T
    rss = np.vecdot(mass * residual, residual)
    log_weights = 0.0 if batch.weights is None else batch.counts @ np.log(batch.weights)
    perfect = fits_perfectly(rss, np.sqrt(np.vecdot(mass, batch.endog**2)))
    params = np.column_stack([coefficients, np.log(rss / nobs) / 2 / batch.exogs[1][0, 0]])
    status = np.where(perfect, Status.PERFECT_FIT, Status.OK)
    return Ascent(params, profile_llf(rss, nobs, log_weights), status, np.zeros(len(batch), dtype=bool))


def ascend(batch: Batch, start: FloatArray | None) -> Ascent:
    """Maximise each likelihood by Newton's method, with more care for those that resist."""
    ascent = climb(batch, _cold_start(batch) if start is None else start)
    # A given start may lie on a plateau of this likelihood, or outside its range.
    doubtful = np.flatnonzero((ascent.status >= Status.BOUNDARY) | ascent.flat)
    if start is not None and doubtful.size:
        part = batch.select(doubtful)
        _keep_better(ascent, doubtful, climb(part, _cold_start(part)))
    rivalled = doubtful[:0]
    if has_several_peaks(batch):
        irregular = np.flatnonzero((ascent.status != Status.OK) | ~is_regular(batch, ascent.params))
        rivalled = _try_other_peaks(batch, ascent, irregular, _STARTS)
        # Where there are two peaks there are often more, and the highest may be narrow.
        _try_other_peaks(batch, ascent, rivalled, _STARTS_AMONG_RIVALS)
    _flag_collapse(batch, ascent)
    restricted = np.isfinite(batch.density.limits).any()
    resisting = ascent.flat | ((ascent.status >= Status.NO_MAXIMUM) & restricted)
    for fit in np.flatnonzero(resisting & (ascent.status != Status.PERFECT_FIT)):
        fits = np.array([fit])
        alone = batch.select(fits)
        again = (_climb_within_limits if restricted else _climb_stretched)(alone, ascent.params[fits])
        _flag_collapse(alone, again)
        _keep_better(ascent, fits, again)
    ascent.status[rivalled[~failed(ascent.status[rivalled])]] |= Status.RIVALLED
    return ascent


def _keep_better(ascent: Ascent, fits: IntArray, other: Ascent) -> None:
    """Prefer the higher point, even a failed one: it proves that the lower is not the maximum."""
    margin = np.where(failed(other.status), 1e-6, -1e-6)
    margin[failed(ascent.status[fits]) & failed(other.status)] = 0
    ascent.adopt(fits, other, other.llf > ascent.llf[fits] + margin)


def _try_other_peaks(batch: Batch, ascent: Ascent, fits: IntArray, starts: int) -> IntArray:
    """Climb a little way from other starts, and to the end from one that passes the peak in hand.

    Returns the fits that proved to have another peak of a similar height.
    """
    if fits.size == 0:
        return fits
    repeated = batch.select(np.repeat(fits, starts))
    safe = np.repeat(_cold_start(batch.select(fits)), starts, axis=0)
    scouts = climb(repeated, leaning_starts(repeated, safe, starts), _SCOUTING_STEPS)
    highest = starts * np.arange(fits.size) + scouts.llf.reshape(-1, starts).argmax(axis=1)
    passed = scouts.llf[highest] > ascent.llf[fits] + 1e-6
    heights = np.column_stack([ascent.llf[fits], scouts.llf.reshape(-1, starts)])
    peaks = np.column_stack([ascent.status[fits], scouts.status.reshape(-1, starts)]) == Status.OK
    depths = heights.max(axis=1, keepdims=True) - heights
    if passed.any():
        ascent.adopt(fits[passed], climb(batch.select(fits[passed]), scouts.params[highest[passed]]))
    peaks[:, 1:] &= depths[:, 1:] < _RIVAL_DEPTH
    return np.asarray(fits[(peaks & (depths > 1e-3)).any(axis=1)])


def _cold_start(batch: Batch) -> FloatArray:
    """Regress the density's rough predictors, or else their means, on the columns."""
    rough = [batch.density.start(endog, batch.weights) for endog in batch.endog]
    share = batch.mass / batch.mass.sum(axis=1, keepdims=True)
    parts = []
    for place in range(len(batch.exogs)):
        targets = np.empty((2, max(len(rough), len(share)), share.shape[1]))
        targets[0] = [predictors[place] for predictors in rough]
        if place == 0 and batch.offset is not None:
            targets[0] -= batch.offset
        targets[1] = np.where(share > 0, share * targets[0], 0.0).sum(axis=1, keepdims=True)
        parts.append(batch.regress(place, targets))
    fitted, level = np.concatenate(parts, axis=2)
    return np.asarray(np.where((batch.llf(fitted) >= batch.llf(level))[:, None], fitted, level))


def _flag_collapse(batch: Batch, ascent: Ascent) -> None:
    """Fail the fits whose scale is rounding error, on all rows or on many."""
    if batch.density.measure != "density" or len(batch.exogs) < 2:
        return
    rss, spiked = np.zeros(len(batch)), np.zeros(len(batch))
    for fits, rows in batch.tiles():
        endog, weights = batch.observed(fits, rows)
        eta = batch.predictors(ascent.params[fits], rows)
        squares = batch.present((endog - batch.density.mean(eta)) ** 2, fits, rows)
        rss[fits] += np.vecdot(squares, of_fits(batch.mass, fits)[:, rows])
        if not batch.density.has_dispersion:
            spike = batch.density.logpdf(endog, eta, weights) > -np.log(RANK_TOLERANCE * np.abs(endog))
            spiked[fits] += np.vecdot(spike, of_fits(batch.counts, fits)[:, rows])
    scaled = batch.free[:, batch.spans[1]].any(axis=1)
    perfect: BoolArray = fits_perfectly(rss, np.sqrt(np.vecdot(batch.mass, batch.endog**2)))
    ascent.status[scaled & (spiked > batch.counts.sum(axis=1) / 3)] = Status.NO_MAXIMUM
    ascent.status[scaled & perfect] = Status.PERFECT_FIT


def _climb_stretched(alone: Batch, start: FloatArray) -> Ascent:
    """Climb in columns stretched to even out the curvature, which rounding hid in some directions."""
    ascent = Ascent.failures(start)
    for _ in range(3):
        here = alone.expand(ascent.params)
        if not np.isfinite(here.llf[0]):
            break
        changes = [_stretch(here.curvature[0, span, span], alone.free[0, span]) for span in alone.spans]
        change = block_diagonal(changes)
        exogs = tuple(exog @ part for exog, part in zip(alone.exogs, changes, strict=True))
        stretched = replace(alone, exogs=exogs, free=np.ones((1, change.shape[1]), dtype=bool))
        reached = climb(stretched, ascent.params @ (change / (change**2).sum(axis=0)))
        gained = reached.llf[0] - here.llf[0]
        ascent = replace(reached, params=reached.params @ change.T)
        if not (ascent.flat[0] and gained > 1e-8):
            break
    return ascent


def _stretch(curvature: FloatArray, free: BoolArray) -> FloatArray:
    values, vectors = np.linalg.eigh(curvature[np.ix_(free, free)])
    change = np.zeros((free.size, values.size))
    change[free] = vectors * np.fmin(np.sqrt(np.abs(values).max(initial=0) / np.abs(values)), _MOST_STRETCH)
    return change


def _climb_within_limits(alone: Batch, start: FloatArray) -> Ascent:
    """Follow the maxima behind an ever weaker barrier to one that may lie on a limit of the range."""
    rough = alone.density.start(alone.endog[0], alone.weights)[0]
    low, high = alone.density.limits
    width = float(np.median(np.minimum(rough - low, high - rough)))
    ascent = Ascent.failures(start)
    params = _interior_point(alone, width)
    if params is None:
        return ascent
    for strength in 10.0 ** -np.arange(0.0, 13.0):
        reached = _climb_stretched(replace(alone, density=_Barred(alone.density, strength, width)), params)
        llf = alone.llf(reached.params)
        if not np.isfinite(llf[0]):
            break
        gained, params = llf[0] - ascent.llf[0], reached.params
        close = strength < 1e-3 and gained < 1e-5 + 1e-12 * abs(llf[0])
        status = (reached.status & Status.SEPARATED) | (Status.BOUNDARY if close else Status.NO_MAXIMUM)
        # A run that failed without a gain is stuck, unless the last one had all but arrived.
        if failed(reached.status)[0] and strength > 1e-6:
            status |= Status.NO_MAXIMUM
        ascent = Ascent(params, llf, status, reached.flat)
        if close and gained < 1e-8:
            break
    _keep_better(ascent, np.array([0]), _climb_stretched(alone, ascent.params))
    return ascent


def _interior_point(alone: Batch, width: float) -> FloatArray | None:
    """Return parameters that keep the first predictor up to `width` inside its limits, if any do."""
    from scipy.optimize import linprog

    params = _cold_start(alone)
    if np.isfinite(alone.llf(params)[0]):
        return params
    rows, columns = alone.counts[0] > 0, np.flatnonzero(alone.free[0, alone.spans[0]])
    exog = alone.exogs[0][np.ix_(rows, columns)]
    offset = np.zeros(len(exog)) if alone.offset is None else alone.offset[rows]
    sides = [
        (sign, limit) for sign, limit in zip((-1, 1), alone.density.limits, strict=True) if np.isfinite(limit)
    ]
    # Maximise the margin, which is the last variable, in units of `width`.
    program = linprog(
        np.append(np.zeros(columns.size), -1.0),
        A_ub=np.vstack([np.column_stack([sign * exog, np.ones(len(exog))]) for sign, _ in sides]),
        b_ub=np.concatenate([sign * (limit - offset) / width for sign, limit in sides]),
        bounds=[(None, None)] * columns.size + [(0, 1)],
    )
    if program.x is None:
        return None
    params[0, columns] = program.x[:-1] * width
    return params


@dataclass(frozen=True)
class _Barred(Density):
    """A density plus ``strength * log(d / (d + width))`` for the distance d to each limit.

    Unlike log d, that barrier is bounded above, so it drives no predictor to infinity.
    """

    inner: Density
    strength: float
    width: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "measure", self.inner.measure)

    @property
    def unitless(self) -> bool:
        return self.inner.unitless

    @property
    def limits(self) -> tuple[float, float]:
        return self.inner.limits

    def _distances(self, eta: Predictors) -> list[tuple[int, FloatArray]]:
        sides = zip((1, -1), self.limits, strict=True)
        return [(sign, sign * (eta[0] - limit)) for sign, limit in sides if np.isfinite(limit)]

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        barrier = sum(np.log1p(self.width / distance) for _, distance in self._distances(eta))
        return self.inner.logpdf(endog, eta, weights) - self.strength * barrier

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        first, second = self.inner.derivatives(endog, eta, weights)
        for sign, distance in self._distances(eta):
            near, far = 1 / distance, 1 / (distance + self.width)
            first[0] = first[0] + sign * self.strength * (near - far)
            second[0][0] = second[0][0] - self.strength * (near**2 - far**2)
        return first, second

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return self.inner.start(endog, weights)

    def mean(self, eta: Predictors) -> FloatArray:
        return self.inner.mean(eta)

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return self.inner.sample(eta, weights, rng)
