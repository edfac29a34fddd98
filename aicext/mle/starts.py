"""Starting values for Newton's method, and further starts where the likelihood has local maxima.

No number of starts proves that a peak is the highest. Rival peaks arise where a few rows are fitted badly,
and each peak gives up on different rows. So each further start is a weighted least squares fit that puts
nearly all its weight on a few random rows, much like the elemental subsets of robust regression.
"""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from aicext._utils.matrices import exceeds, restrict
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.batch import Batch, CrossProducts
from aicext.mle.density import Density
from aicext.mle.newton import Solutions, llf_and_gain, llf_rounding, newton
from aicext.mle.status import Status, StatusArray, failed

_FEW_STARTS = 2
_STARTS = 10
_STARTS_AMONG_RIVALS = 60
_TRIAL_STEPS = 15
_MIXTURE_TRIAL_STEPS = 40  # Enough for most fits on their way to infinite estimates to end.
_SAME_PEAK = 1e-3  # Fits that differ by less log likelihood than this are on one peak.
_RIVAL_DEPTH = 10.0  # A peak that is lower by more than this is no sign of a higher one.
_AGREEMENT = 0.2  # Of the observed information with the expected, relative to the expected.
_ROWS_PER_COLUMN = 1.5
_LEAST_WEIGHT = 1e-6
_MOST_SHRINKAGES = 12
_NEAR_LIMIT = -20.0  # The log of a shape that is as good as 0.


class MixtureDensity(Density):
    """A density whose peaks differ in which component explains which rows, so it makes its own starts."""

    @property
    def several_peaks(self) -> bool:
        return True

    @abstractmethod
    def is_regular(self, batch: Batch, params: FloatArray) -> BoolArray:
        """Tell which of these peaks are so clear that no further starts are needed."""

    def needs_few_starts(self, batch: Batch) -> BoolArray:
        """Tell for which fits the first two of `further_starts` are enough, unless they disagree."""
        return np.zeros(len(batch), dtype=bool)

    @abstractmethod
    def further_starts(self, batch: Batch, count: int) -> FloatArray:
        """Return a start for each fit of a batch that repeats each likelihood `count` times in a row."""


def default_start(batch: Batch, *, rival: bool = False) -> FloatArray:
    """Regress the density's rough predictors on the columns, or their means if that is more likely."""
    start = batch.density.rival_start if rival else batch.density.start
    rough = [start(endog, batch.weights) for endog in batch.endog]
    share = batch.combined_weights / batch.combined_weights.sum(axis=1, keepdims=True)
    parts = []
    for place in range(len(batch.exogs)):
        targets = np.empty((2, max(len(rough), len(share)), share.shape[1]))
        targets[0] = [predictors[place] for predictors in rough]
        if place == 0 and batch.offset is not None:
            targets[0] -= batch.offset
        targets[1] = np.where(share > 0, share * targets[0], 0.0).sum(axis=1, keepdims=True)
        parts.append(batch.regress(place, targets))
    fitted, constant = np.concatenate(parts, axis=2)
    return np.asarray(np.where((batch.llf(fitted) >= batch.llf(constant))[:, None], fitted, constant))


def has_rival_peak(llf: FloatArray, status: StatusArray) -> BoolArray:
    """Tell whether fits of one likelihood, along the last axis, include a peak below the highest of them.

    The first is the fit that one start alone would give, so a peak there counts however low it is.
    """
    depths = np.fmax.reduce(llf, axis=-1, keepdims=True) - llf
    rivals = ((status & ~Status.ALIASED) == Status.OK) & (depths > _SAME_PEAK)
    rivals[..., 1:] &= depths[..., 1:] < _RIVAL_DEPTH
    return np.asarray(rivals.any(axis=-1))


def try_other_starts(batch: Batch, solutions: Solutions) -> IntArray:
    """Move `solutions` to any higher peaks that further starts find. Return the fits with several peaks."""
    if not (batch.density.several_peaks and batch.exogs[0].size):
        return np.empty(0, dtype=np.intp)
    doubtful, density = solutions.status != Status.OK, batch.density
    if isinstance(density, MixtureDensity):
        doubtful |= ~density.is_regular(batch, solutions.params)
        counts = np.where(density.needs_few_starts(batch), _FEW_STARTS, _STARTS) * doubtful
    else:
        counts = _STARTS * (doubtful | ~_is_regular(batch, solutions.params))
    rivalled = []
    for count in (_FEW_STARTS, _STARTS, _STARTS_AMONG_RIVALS):
        with_rivals, scattered = _restart(batch, solutions, np.flatnonzero(counts == count), count)
        rivalled.append(with_rivals)
        # Where there are two peaks there are often more, and the highest may be narrow.
        counts[scattered] = _STARTS_AMONG_RIVALS
    return np.unique(np.concatenate(rivalled))


def try_rival_limit(batch: Batch, solutions: Solutions) -> None:
    """Fit again from the end of the shape's range, wherever the likelihood may be higher there."""
    if (limit := batch.at_rival_limit()) is None:
        return
    # Where the limit has several peaks itself, the nearest may be lower than the fit and another higher.
    to_pass = solutions.llf + llf_rounding(solutions.llf) - _RIVAL_DEPTH * limit.density.several_peaks
    # Four times the rise that a Newton step promises leaves room for a poor approximation.
    llf, gain = llf_and_gain(limit, solutions.params[:, :-1])
    fits = np.flatnonzero(llf + 2 * gain > to_pass)
    if fits.size == 0:
        return
    there = newton(limit.select(fits), solutions.params[fits, :-1])
    if limit.density.several_peaks and (close := np.flatnonzero(there.llf > to_pass[fits])).size:
        part = limit.select(fits[close])
        afresh = newton(part, default_start(part))
        try_other_starts(part, afresh)
        there.keep_higher(close, afresh)
    if (higher := there.llf > solutions.llf[fits] + llf_rounding(there.llf)).any():
        start = np.column_stack([there.params, np.full(fits.size, _NEAR_LIMIT / batch.exogs[-1][0, 0])])
        solutions.keep_higher(fits[higher], newton(batch.select(fits[higher]), start[higher]))


def _is_regular(batch: Batch, params: FloatArray) -> BoolArray:
    """Tell where the observed information is close to the expected.

    They differ by the rows that are fitted badly, so where they agree no rows pull towards another peak.
    """
    density, exog, span = batch.density, batch.exogs[0], batch.spans[0]
    eta = batch.predictors(params, slice(None))
    rows = np.where(batch.counts > 0, density.information(eta, batch.weights) / density.dispersion(eta), 0.0)
    expected = CrossProducts(exog, exog, len(batch))(rows * batch.counts)
    gap = batch.expand(params).curvature[:, span, span] - expected
    sides = [restrict(_AGREEMENT * expected + sign * gap, batch.free[:, span]) for sign in (1, -1)]
    return np.asarray(np.all([exceeds(side, 0) for side in sides], axis=0))


def _restart(batch: Batch, solutions: Solutions, fits: IntArray, count: int) -> tuple[IntArray, IntArray]:
    """Take a few steps from `count` starts for each fit, and finish the best if it passes the fit.

    Returns the fits that proved to have a rival peak, and those that are worth still more starts.
    """
    if fits.size == 0:
        return fits, fits
    repeated = batch.select(np.repeat(fits, count))
    density = batch.density
    if isinstance(density, MixtureDensity):
        known = np.where(failed(solutions.status), np.nan, solutions.llf)[fits].repeat(count)
        trials = newton(repeated, density.further_starts(repeated, count), _MIXTURE_TRIAL_STEPS, known)
    else:
        safe = np.repeat(default_start(batch.select(fits)), count, axis=0)
        safe[1::2] = np.repeat(default_start(batch.select(fits), rival=True), count // 2, axis=0)
        trials = newton(repeated, _random_starts(repeated, safe, count), _TRIAL_STEPS)
    llf = np.column_stack([solutions.llf[fits], trials.llf.reshape(-1, count)])
    status = np.column_stack([solutions.status[fits], trials.status.reshape(-1, count)])
    scattered = rivalled = has_rival_peak(llf, status)
    if isinstance(density, MixtureDensity):
        # Many of a mixture's maxima have infinite estimates, where a component takes some rows outright.
        scattered = has_rival_peak(llf, np.where(failed(status), status, Status.OK))
    best = count * np.arange(fits.size) + trials.llf.reshape(-1, count).argmax(axis=1)
    if (passed := trials.llf[best] > solutions.llf[fits] + 1e-6).any():
        solutions.overwrite(fits[passed], newton(batch.select(fits[passed]), trials.params[best[passed]]))
    return fits[rivalled], fits[scattered]


def _random_starts(batch: Batch, safe: FloatArray, count: int) -> FloatArray:
    """Return a start for each fit of a batch that repeats each likelihood `count` times in a row.

    A start outside the range of the link is shrunk towards its row of `safe`.
    """
    density, nobs, span = batch.density, len(batch.exogs[0]), batch.spans[0]
    columns = np.maximum(batch.free[:, span].sum(axis=1, keepdims=True), 1)
    target = np.stack([density.own_predictor(endog, batch.weights) for endog in batch.endog])
    # The seed is fixed, so that a model has one llf. A uniform draw to the power n/m has a mean of about
    # m/n, so about m rows keep their weight.
    draws = np.tile(np.random.default_rng(0).random((count, nobs)), (len(batch) // count, 1))
    weights = draws ** (nobs / (_ROWS_PER_COLUMN * columns))
    # The first start instead weights each row by the information that it would have if fitted exactly.
    information = np.nan_to_num(density.information([target], None), posinf=0.0)
    weights[::count] = (information / information.max(axis=1, keepdims=True).clip(1e-300))[::count]
    reweighted = replace(batch, counts=batch.counts * (weights + _LEAST_WEIGHT))
    starts = safe.copy()
    starts[:, span] = reweighted.regress(0, target if batch.offset is None else target - batch.offset)
    for _ in range(_MOST_SHRINKAGES):
        outside = ~np.isfinite(batch.llf(starts))
        if not outside.any():
            break
        starts[outside] += 0.3 * (safe - starts)[outside]
    return starts
