"""From any columns to maxima: decide each fit's rank, and find it columns that are well conditioned.

Newton's method solves with cross products, which lose twice the digits that the columns do. So each fit runs
on *working columns* with the span of its own. The cheapest kind that is good enough is used:

1. fits of different subsets share the design's columns, centred and scaled;
2. a fit whose cross product is then nearly singular gets orthogonal columns for its own subset;
3. if that fails too, because a resample leaves out rows, it gets a rank and columns from its own rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import accurate_product, block_diagonal, exceeds, unique_rows
from aicext._utils.parallel import thread_map
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.batch import Batch, mostly_zero, of_fits, spans_of
from aicext.mle.far_rows import pass_far_rows
from aicext.mle.maximize import maximize_conditioned
from aicext.mle.newton import Solutions
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status, failed

Made = TypeVar("Made")

_LEAST_EIGENVALUE = 1e-6  # Of the mean cross product of columns that are well conditioned.
_ORTHOGONAL = 1e-10  # Columns whose mean cross product is this near the identity are left as they are.
_CELLS_PER_TASK = 1 << 18
_MOST_CANCELLATION = 1e3  # How much larger than a working column the terms that sum to it may be.


@dataclass(frozen=True)
class Coordinates:
    """Working columns for one predictor, and the maps between their coefficients and the design's."""

    exog: FloatArray
    to_original: FloatArray
    from_original: FloatArray

    @classmethod
    def orthogonal(cls, exog: FloatArray, factor: QRFactor, used: BoolArray) -> Coordinates:
        """Orthogonal columns with the span of the used ones."""
        if not used.any():
            return cls(exog[:, :0], np.zeros((used.size, 0)), np.zeros((0, used.size)))
        if _is_intercept_alone(factor):
            size = np.abs(factor.mean)[None]
            return cls(exog / size, 1 / size, size)
        identity = np.eye(used.size)
        departure = factor.uncentred.T @ factor.uncentred - factor.total_weight * identity
        if used.all() and np.abs(departure).max() < _ORTHOGONAL * factor.total_weight:
            return cls(exog, identity, identity)
        basis = (factor if used.all() else factor.take(used)).basis
        to_original = np.zeros((used.size, basis.kept.size))
        to_original[used] = basis.to_original
        # Least squares within the factor projects any coefficients, of unused columns too.
        from_original = (factor.uncentred @ to_original).T @ factor.uncentred / (factor.total_weight or 1.0)
        # Weighting the rows of a few columns is several times quicker if each column lies in one piece.
        columns = np.asfortranarray(basis.apply(exog if used.all() else exog[:, used]))
        # Where nearly equal columns cancel, rounding would change their span, and with it the maximum.
        centre = np.zeros(used.size)
        centre[used] = basis.centre
        sizes = _root_mean_squares(factor, centre)
        if basis.constant is not None:
            sizes[np.flatnonzero(used)[basis.kept[0]]] = 0
        cancelling = sizes @ np.abs(to_original) > _MOST_CANCELLATION
        if cancelling.any():
            for rows in blocks(len(exog), _CELLS_PER_TASK // 16 // exog.shape[1]):
                columns[rows, cancelling] = accurate_product(exog[rows], to_original[:, cancelling])
        return cls(columns, to_original, from_original)

    @classmethod
    def standardised(cls, exog: FloatArray, factor: QRFactor, free: BoolArray) -> Coordinates:
        """The columns that any fit uses, scaled, and centred if every fit has the intercept."""
        used, centre = free.any(axis=0), np.zeros(exog.shape[1])
        shift = np.zeros((used.size, used.size))
        if factor.intercept is not None and free[:, factor.intercept].all():
            # Columns that are mostly 0 need no centring, and their products are quicker without it.
            centre = np.where(
                (np.arange(used.size) == factor.intercept) | mostly_zero(exog), 0.0, factor.mean
            )
            shift[factor.intercept] = centre / factor.mean[factor.intercept]
        scale = _root_mean_squares(factor, centre)
        scale[scale == 0] = 1
        columns = exog[:, used] - centre[used]
        columns /= scale[used]
        identity = np.eye(used.size)
        return cls(
            columns, (identity - shift)[:, used] / scale[used], (identity + shift)[used] * scale[used, None]
        )


def _is_intercept_alone(factor: QRFactor) -> bool:
    """Tell whether a design is one constant column, as that of a scale is. It needs no conditioning."""
    return factor.mean.size == 1 and factor.intercept == 0


def _root_mean_squares(factor: QRFactor, centre: FloatArray) -> FloatArray:
    variances = (factor.centred**2).sum(axis=0) / (factor.total_weight or 1.0)
    return np.asarray(np.sqrt((factor.mean - centre) ** 2 + variances))


def factors_of(exogs: Sequence[FloatArray], weights: FloatArray) -> list[QRFactor]:
    """Factorise each design, once if predictors share it."""
    unequal = None if (weights == 1).all() else weights
    return once_each([id(exog) for exog in exogs], lambda place: QRFactor.of(exogs[place], unequal))


def once_each(keys: Sequence[object], make: Callable[[int], Made]) -> list[Made]:
    """Return ``make(place)`` for each place, and the same object wherever the keys are equal."""
    made = {key: make(keys.index(key)) for key in dict.fromkeys(keys)}
    return [made[key] for key in keys]


def _without_aliased(batch: Batch, factors: Sequence[QRFactor]) -> BoolArray:
    """Drop the aliased columns from each fit's free parameters."""
    kept = batch.free.copy()
    for span, factor in zip(spans_of(batch.exogs), factors, strict=True):
        if factor.mean.size and not _is_intercept_alone(factor):
            kept[:, span] = factor.independent(kept[:, span])
    return kept


def maximize(batch: Batch, start: FloatArray | None, factors: Sequence[QRFactor]) -> Maxima:
    """Maximise each likelihood. `factors` are of the batch's counts, or of rows that cover them all."""
    solutions, k = Solutions.failures(np.zeros(batch.free.shape)), np.zeros(len(batch), dtype=np.intp)
    group = _FitGroup(
        np.arange(len(batch)), replace(batch, free=_without_aliased(batch, factors)), start, factors
    )
    groups = [group] if len(batch) else []
    while groups:
        group = groups.pop()
        if group.too_wide:
            groups += [group.select(half) for half in np.array_split(np.arange(group.fits.size), 2)]
            continue
        k[group.fits] = group.batch.free.sum(axis=1)
        ill_conditioned = group.run(solutions)
        if ill_conditioned.size and not group.own_factors:
            rest = group.select(ill_conditioned)
            groups += rest.by_subset() if group.mixed else rest.by_own_rows()
    status = solutions.status | np.where(k < batch.free.sum(axis=1), Status.ALIASED, Status.OK)
    return Maxima(solutions.params, np.where(failed(status), np.nan, solutions.llf), k, status)


@dataclass(frozen=True)
class _FitGroup:
    """Fits that share one set of working columns. `own_factors` marks the last resort, for a single fit."""

    fits: IntArray
    batch: Batch
    start: FloatArray | None
    factors: Sequence[QRFactor]
    own_factors: bool = False

    def select(self, fits: IntArray) -> _FitGroup:
        start = None if self.start is None else of_fits(self.start, fits)
        return _FitGroup(self.fits[fits], self.batch.select(fits), start, self.factors)

    @property
    def mixed(self) -> bool:
        """Whether the fits differ in their columns."""
        return bool((self.batch.free != self.batch.free[0]).any())

    @property
    def too_wide(self) -> bool:
        """Whether each fit would pay for many columns that only others use."""
        free = self.batch.free
        return bool(free.any(axis=0).sum() > 2 * free.sum(axis=1).max() + 24)

    def run(self, solutions: Solutions) -> IntArray:
        """Write the maxima into `solutions`; return the places of the fits that these columns do not suit."""
        batch, mixed = self.batch, self.mixed
        coordinates = _per_predictor(batch, lambda place: self._coordinates(place, mixed=mixed))
        to_original = block_diagonal([part.to_original for part in coordinates])
        size = to_original.shape[1]
        free = batch.free[:, batch.free.any(axis=0)] if mixed else np.ones((len(batch), size), dtype=bool)
        working = replace(batch, exogs=tuple(part.exog for part in coordinates), free=free)
        start = self.start
        if start is not None:
            start = np.broadcast_to(
                start @ block_diagonal([part.from_original for part in coordinates]).T, free.shape
            )
        # Further starts make each fit several, so fewer of them fill a thread's task.
        cells = batch.endog.shape[1] * (8 if batch.density.several_peaks else 1)
        step = min(max(_CELLS_PER_TASK // cells, 1), 8 * _CELLS_PER_TASK // (size**2 + 1))
        tasks = blocks(len(batch), step)
        answers = thread_map(
            lambda task: _fit(working.select(task), None if start is None else start[task]), tasks
        )
        for task, (fitted, reached) in zip(tasks, answers, strict=True):
            with np.errstate(invalid="ignore"):
                solutions.overwrite(
                    self.fits[task][fitted], replace(reached, params=_convert(reached.params, to_original))
                )
        return np.flatnonzero(~np.concatenate([fitted for fitted, _ in answers]))

    def _coordinates(self, place: int, *, mixed: bool) -> Coordinates:
        exog, free = self.batch.exogs[place], self.batch.free[:, self.batch.spans[place]]
        if mixed and free.any():
            return Coordinates.standardised(exog, self.factors[place], free)
        return Coordinates.orthogonal(exog, self.factors[place], free[0])

    def by_subset(self) -> Iterator[_FitGroup]:
        """Yield a group for each distinct subset of columns, which can then be made orthogonal."""
        subsets, subset_of_fit = unique_rows(self.batch.free)
        for subset in range(len(subsets)):
            yield self.select(np.flatnonzero(subset_of_fit == subset))

    def by_own_rows(self) -> Iterator[_FitGroup]:
        """Yield groups after deciding each fit's rank on the rows that it counts.

        Fits that lose a column, such as a rare level's, start again in groups without it. The others are
        only nearly singular, and each gets columns that are orthogonal on its own rows.
        """
        kept = self.batch.free.copy()
        for place in range(self.fits.size):
            alone = self.select(np.array([place]))
            factors = factors_of(alone.batch.exogs, alone.batch.combined_weights[0])
            kept[place] = _without_aliased(alone.batch, factors)[0]
            if (kept[place] == self.batch.free[place]).all():
                yield replace(alone, factors=factors, own_factors=True)
        reduced = np.flatnonzero((kept != self.batch.free).any(axis=1))
        yield from replace(self, batch=replace(self.batch, free=kept)).select(reduced).by_subset()


def _per_predictor(batch: Batch, make: Callable[[int], Made]) -> list[Made]:
    """Return ``make(place)`` for each predictor, made once for those with the same design and subsets."""
    pairs = zip(batch.exogs, batch.spans, strict=True)
    return once_each([(id(exog), batch.free[:, span].tobytes()) for exog, span in pairs], make)


def _convert(params: FloatArray, to_original: FloatArray) -> FloatArray:
    """Change coordinates; the infinite log scale of a perfect fit must not spoil the coefficients."""
    return np.clip(params, -1e300, 1e300) @ to_original.T


def _fit(batch: Batch, start: FloatArray | None) -> tuple[BoolArray, Solutions]:
    """Tell which fits have well-conditioned columns on their own rows, and fit those."""
    grams = _per_predictor(batch, batch.gram)
    fitted = np.all([exceeds(gram, _LEAST_EIGENVALUE) for gram in grams], axis=0)
    if not fitted.any():
        return fitted, Solutions.failures(np.zeros((0, batch.free.shape[1])))
    part = batch if fitted.all() else batch.select(fitted)
    solutions = maximize_conditioned(part, None if start is None else start[fitted], grams[0][fitted])
    pass_far_rows(part, solutions)
    return fitted, solutions
