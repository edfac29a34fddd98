"""From any columns to maxima: decide each fit's rank, and find it columns that are well conditioned."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from aicext._utils.accurate import compensated_product
from aicext._utils.blocks import blocks
from aicext._utils.linalg import QRFactor, block_diagonal, unique_rows
from aicext._utils.parallel import thread_map
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.ascent import ascend, is_least_squares, least_squares
from aicext.mle.batch import Batch, exceeds, of_fits, spans_of
from aicext.mle.newton import Ascent
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status, failed

Made = TypeVar("Made")

_SOUND_EIGENVALUE = 1e-6
_CELLS_PER_TASK = 1 << 18
_MOST_CANCELLATION = 1e4  # How much larger than a working column the terms that sum to it may be.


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
        basis = (factor if used.all() else factor.take(used)).basis
        to_original = np.zeros((used.size, basis.kept.size))
        to_original[used] = basis.to_original
        # Least squares within the factor projects any coefficients, of unused columns too.
        from_original = (factor.uncentred @ to_original).T @ factor.uncentred / (factor.mass or 1.0)
        columns = basis.apply(exog if used.all() else exog[:, used])
        # Where nearly equal columns cancel, rounding would tilt their span, and with it the maximum.
        centre = np.zeros(used.size)
        centre[used] = basis.centre
        sizes = _root_mean_squares(factor, centre)
        if basis.constant is not None:
            sizes[np.flatnonzero(used)[basis.kept[0]]] = 0
        for place in np.flatnonzero(sizes @ np.abs(to_original) > _MOST_CANCELLATION):
            columns[:, place] = compensated_product(exog, to_original[:, place])
        return cls(columns, to_original, from_original)

    @classmethod
    def standardised(cls, exog: FloatArray, factor: QRFactor, free: BoolArray) -> Coordinates:
        """The columns that any fit uses, scaled, and centred if every fit has the intercept."""
        used, centre = free.any(axis=0), np.zeros(exog.shape[1])
        shift = np.zeros((used.size, used.size))
        if factor.intercept is not None and free[:, factor.intercept].all():
            centre = np.where(np.arange(used.size) == factor.intercept, 0.0, factor.mean)
            shift[factor.intercept] = centre / factor.mean[factor.intercept]
        scale = _root_mean_squares(factor, centre)
        scale[scale == 0] = 1
        columns = exog[:, used] - centre[used]
        columns /= scale[used]
        identity = np.eye(used.size)
        return cls(
            columns, (identity - shift)[:, used] / scale[used], (identity + shift)[used] * scale[used, None]
        )


def _root_mean_squares(factor: QRFactor, centre: FloatArray) -> FloatArray:
    variances = (factor.centred**2).sum(axis=0) / (factor.mass or 1.0)
    return np.asarray(np.sqrt((factor.mean - centre) ** 2 + variances))


def factors_of(exogs: Sequence[FloatArray], mass: FloatArray) -> list[QRFactor]:
    """Factorise each design, once if predictors share it."""
    weights = None if (mass == 1).all() else mass
    return once_each([id(exog) for exog in exogs], lambda place: QRFactor.of(exogs[place], weights))


def once_each(keys: Sequence[object], make: Callable[[int], Made]) -> list[Made]:
    """Return ``make(place)`` for each place, and the same object wherever the keys are equal."""
    made = {key: make(keys.index(key)) for key in dict.fromkeys(keys)}
    return [made[key] for key in keys]


def independent(batch: Batch, factors: Sequence[QRFactor]) -> BoolArray:
    """Drop the aliased columns from each fit's free parameters."""
    kept = batch.free.copy()
    for span, factor in zip(spans_of(batch.exogs), factors, strict=True):
        if factor.mean.size:
            kept[:, span] = factor.independent(kept[:, span])
    return kept


def maximize(batch: Batch, start: FloatArray | None, factors: Sequence[QRFactor]) -> Maxima:
    """Maximise each likelihood. `factors` are of the batch's counts, or of rows that cover them all."""
    ascent, k = Ascent.failures(np.zeros(batch.free.shape)), np.zeros(len(batch), dtype=np.intp)
    job = _Job(np.arange(len(batch)), replace(batch, free=independent(batch, factors)), start, factors)
    jobs = [job] if len(batch) else []
    while jobs:
        job = jobs.pop()
        if job.too_wide:
            jobs += [job.select(half) for half in np.array_split(np.arange(job.fits.size), 2)]
            continue
        k[job.fits] = job.batch.free.sum(axis=1)
        unsound = job.run(ascent)
        if unsound.size and not job.own_factors:
            jobs += job.select(unsound).regroup(shared_columns=job.mixed)
    status = ascent.status | np.where(k < batch.free.sum(axis=1), Status.ALIASED, Status.OK)
    return Maxima(ascent.params, np.where(failed(status), np.nan, ascent.llf), k, status)


@dataclass(frozen=True)
class _Job:
    """Fits that try their luck on one set of working columns."""

    fits: IntArray
    batch: Batch
    start: FloatArray | None
    factors: Sequence[QRFactor]
    own_factors: bool = False

    def select(self, fits: IntArray) -> _Job:
        start = None if self.start is None else of_fits(self.start, fits)
        return _Job(self.fits[fits], self.batch.select(fits), start, self.factors)

    @property
    def mixed(self) -> bool:
        """Whether the fits differ in their columns."""
        return bool((self.batch.free != self.batch.free[0]).any())

    @property
    def too_wide(self) -> bool:
        """Whether each fit would pay for many columns that only others use."""
        free = self.batch.free
        return bool(free.any(axis=0).sum() > 2 * free.sum(axis=1).max() + 24)

    def run(self, ascent: Ascent) -> IntArray:
        """Write the maxima into `ascent`; return the places of the fits that these columns do not suit."""
        batch, mixed = self.batch, self.mixed
        coordinates = once_each(
            [
                (id(exog), batch.free[:, span].tobytes())
                for exog, span in zip(batch.exogs, batch.spans, strict=True)
            ],
            lambda place: self._coordinates(place, mixed=mixed),
        )
        to_original = block_diagonal([part.to_original for part in coordinates])
        size = to_original.shape[1]
        free = batch.free[:, batch.free.any(axis=0)] if mixed else np.ones((len(batch), size), dtype=bool)
        working = replace(batch, exogs=tuple(part.exog for part in coordinates), free=free)
        start = self.start
        if start is not None:
            start = np.broadcast_to(
                start @ block_diagonal([part.from_original for part in coordinates]).T, free.shape
            )
        step = min(max(_CELLS_PER_TASK // batch.endog.shape[1], 1), 8 * _CELLS_PER_TASK // (size**2 + 1))
        tasks = blocks(len(batch), step)
        answers = thread_map(
            lambda task: _fit(working.select(task), None if start is None else start[task]), tasks
        )
        for task, (sound, reached) in zip(tasks, answers, strict=True):
            with np.errstate(invalid="ignore"):
                ascent.adopt(
                    self.fits[task][sound], replace(reached, params=_convert(reached.params, to_original))
                )
        return np.flatnonzero(~np.concatenate([sound for sound, _ in answers]))

    def _coordinates(self, place: int, *, mixed: bool) -> Coordinates:
        exog, free = self.batch.exogs[place], self.batch.free[:, self.batch.spans[place]]
        if mixed and free.any():
            return Coordinates.standardised(exog, self.factors[place], free)
        return Coordinates.orthogonal(exog, self.factors[place], free[0])

    def regroup(self, *, shared_columns: bool) -> Iterator[_Job]:
        """Give unsound fits columns of their own, and if they had those, a rank by their own rows."""
        job = self
        if not shared_columns:
            kept = self.batch.free.copy()
            for place in range(self.fits.size):
                alone = self.select(np.array([place]))
                factors = factors_of(alone.batch.exogs, alone.batch.mass[0])
                kept[place] = independent(alone.batch, factors)[0]
                if (kept[place] == self.batch.free[place]).all():
                    yield replace(alone, factors=factors, own_factors=True)
            lost = np.flatnonzero((kept != self.batch.free).any(axis=1))
            job = replace(self, batch=replace(self.batch, free=kept)).select(lost)
        patterns, pattern_of_fit = unique_rows(job.batch.free)
        for pattern in range(len(patterns)):
            yield job.select(np.flatnonzero(pattern_of_fit == pattern))


def _convert(params: FloatArray, to_original: FloatArray) -> FloatArray:
    """Change coordinates; the infinite log scale of a perfect fit must not spoil the coefficients."""
    return np.clip(params, -1e300, 1e300) @ to_original.T


def _fit(batch: Batch, start: FloatArray | None) -> tuple[BoolArray, Ascent]:
    """Tell which fits have well-conditioned columns on their own rows, and fit those."""
    grams = once_each(
        [
            (id(exog), batch.free[:, span].tobytes())
            for exog, span in zip(batch.exogs, batch.spans, strict=True)
        ],
        batch.gram,
    )
    sound = np.all([exceeds(gram, _SOUND_EIGENVALUE) for gram in grams], axis=0)
    if not sound.any():
        return sound, Ascent.failures(np.zeros((0, batch.free.shape[1])))
    part = batch if sound.all() else batch.select(sound)
    if is_least_squares(part):
        return sound, least_squares(part, grams[0][sound])
    return sound, ascend(part, None if start is None else start[sound])
