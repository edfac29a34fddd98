"""The suprema of the likelihoods of many subsets of columns, for a search that needs them only as bounds.

A bound needs no estimates and no flags, which spares most of a fit's work. Each subset starts from the
quadratic approximation at a wider one, and Newton's method stops once next to nothing is left to gain.
Infinite estimates cost no more than others: they start far out, and stay there.

All subsets share one set of well-conditioned working columns, in which each is a subspace. So aliased columns
and near copies need no columns of their own, as they do in `conditioning`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from aicext._utils.blocks import blocks
from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import accurate_product, block_diagonal, exceeds, restrict, solve
from aicext._utils.parallel import thread_map
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.batch import Batch, Expansion, spans_of
from aicext.mle.conditioning import Coordinates, once_each
from aicext.mle.density import Density
from aicext.mle.far_rows import leaves_a_remainder
from aicext.mle.newton import approach_suprema, llf_shortfall
from aicext.mle.quadratic import Quadratic
from aicext.mle.starts import default_start

_LEAST_EIGENVALUE = 1e-5  # Of the mean cross product of the working columns.
_RIDGE = 2e-13  # Relative curvature that is added to keep infinite estimates from drifting ever further out.
_MOST_TILT = 1e-5  # The angle by which rounding may turn a subspace before its bound is given up.
_NOISE = 1e-14
_FLAT_SHAPE = 1.0  # The curvature in a shape below which it may be at the end of its range.
_MOST_PARAMETERS = 300
_CELLS_PER_TASK = 1 << 19


Approximations: TypeAlias = NDArray[np.object_]
"""A `Quadratic` in the working columns, or None, for each of some models."""
_Translation: TypeAlias = Callable[[BoolArray], BoolArray]


@dataclass(frozen=True)
class Bounds:
    """What is known of the maxima of some models.

    Attributes
    ----------
    llf, ceiling : ndarray
        Each supremum lies between them. They are NaN and inf where the fit is in doubt.
    k : ndarray of int
    approximations : ndarray of Quadratic
        Where submodels can start; None where the fit is in doubt.
    """

    llf: FloatArray
    ceiling: FloatArray
    k: IntArray
    approximations: Approximations

    @classmethod
    def unknown(cls, count: int) -> Bounds:
        """Return bounds that say nothing, to be overwritten."""
        return cls(
            np.full(count, np.nan), np.full(count, np.inf), np.zeros(count, np.intp), np.full(count, None)
        )

    def overwrite(self, models: slice | IntArray | BoolArray, other: Bounds) -> None:
        """Put the bounds of `other` in the place of some models'."""
        self.llf[models], self.ceiling[models] = other.llf, other.ceiling
        self.k[models], self.approximations[models] = other.k, other.approximations


class Suprema:
    """Bounds on the subsets of one likelihood with a single peak.

    Parameters
    ----------
    batch : Batch
        The one likelihood of all the columns. Its `free` leaves out the aliased ones.
    factors : sequence of QRFactor
        Of each of its designs.
    held, free : callable
        They turn masks of the caller's columns into masks of parameters, with the aliased ones and without.
    """

    @staticmethod
    def serves(batch: Batch) -> bool:
        """Tell whether one start finds the supremum, and whether the columns are few enough to share."""
        few = batch.free.sum() <= _MOST_PARAMETERS and batch.exogs[0].shape[1] < batch.counts.sum()
        one_peak = batch.free[0, batch.spans[0]].any() and not batch.density.several_peaks
        return bool(few and one_peak)

    @np.errstate(all="ignore")
    def __init__(
        self, batch: Batch, factors: Sequence[QRFactor], held: _Translation, free: _Translation
    ) -> None:
        def working(place: int) -> _WorkingColumns:
            return _WorkingColumns.of(batch.exogs[place], factors[place], batch.free[0, batch.spans[place]])

        self._spans, self._held, self._free = batch.spans, held, free
        self._columns = once_each([id(exog) for exog in batch.exogs], working)
        exogs = tuple(part.exog for part in self._columns)
        size = sum(exog.shape[1] for exog in exogs)
        self._batch = replace(batch, exogs=exogs, free=np.ones((1, size), dtype=bool))
        self._is_shape = np.repeat(self._batch.is_shape, [exog.shape[1] for exog in exogs])
        # With the columns' cross product for curvature, a subset starts from a regression on the rough fit.
        gram = block_diagonal([self._batch.gram(place)[0] for place in range(len(exogs))])
        self._rough = Quadratic(default_start(self._batch)[0], np.zeros(size), gram)
        # No subset is higher at the rival limit than the full model is, which usually spares a fit there.
        self._limit, self._most_at_limit = None, -np.inf
        if (limit := batch.at_rival_limit()) is not None:
            self._limit = Suprema(limit, factors[:-1], held, free)
            (self._most_at_limit,) = self._limit._bounds(limit.free, np.full(1, None)).ceiling

    def bounds(self, columns: BoolArray, starts: Approximations) -> Bounds:
        """Bound masks of columns. `starts` are approximations at models nearby, or None."""
        free, size, bounds = self._free(columns), self._is_shape.size, Bounds.unknown(len(columns))
        step = max(min(_CELLS_PER_TASK // self._batch.endog.size, 2 * _CELLS_PER_TASK // (size**2 + 1)), 16)
        # Masks of a similar size are fitted together, so that small ones do not pay for a large factor.
        order = np.argsort(free.sum(axis=1), kind="stable")
        tasks = [order[task] for task in blocks(order.size, step)]
        done = thread_map(lambda task: self._bounds(free[task], starts[task]), tasks)
        for task, part in zip(tasks, done, strict=True):
            bounds.overwrite(task, part)
        return bounds

    @np.errstate(all="ignore")
    def losses(self, columns: BoolArray, approximations: Approximations, groups: BoolArray) -> FloatArray:
        """Estimate what each model would lose with each group of columns, as half of Wald's statistic."""
        held, losses = self._held(columns), np.zeros((len(columns), len(groups)))
        loadings = np.zeros((held.shape[1], self._is_shape.size))
        for part, rows, span in zip(self._columns, self._spans, self._batch.spans, strict=True):
            loadings[rows, span] = part.loadings
        params, _, curvature = self._stacked(approximations)
        own = restrict(loadings @ curvature @ loadings.T, held)
        # With a slight ridge, a column that others can replace has a huge variance, and so no loss.
        diagonal = np.einsum("fii->fi", own)
        diagonal += 1e-11 * diagonal + 1e-100
        if not (np.isfinite(own).all() and np.linalg.slogdet(own).sign.all()):
            return losses
        cov = np.asarray(np.linalg.inv(own), dtype=np.float64)
        estimates = np.vecdot(cov, (np.vecdot(curvature, params[:, None]) @ loadings.T * held)[:, None])
        shapes = self._held(np.zeros_like(groups[:1]))
        for group, places in enumerate(map(np.flatnonzero, self._held(groups) & ~shapes)):
            part = estimates[:, places]
            losses[:, group] = np.vecdot(solve(cov[:, places[:, None], places], part), part) / 2
        return np.where(approximations.astype(bool)[:, None] & np.isfinite(losses), losses, 0.0)

    def _stacked(self, approximations: Approximations) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the parameters, gradients and curvatures. They say little of shapes, which are set apart."""
        given, is_shape = [each or self._rough for each in approximations], self._is_shape
        params, gradient = np.array([(each.params, each.gradient) for each in given]).swapaxes(0, 1)
        curvature = np.array([each.curvature for each in given])
        curvature[:, is_shape] = curvature[:, :, is_shape] = gradient[:, is_shape] = 0
        return params, gradient, curvature

    def _bounds(self, free: BoolArray, starts: Approximations) -> Bounds:
        subspaces, tilt = self._subspaces(free)
        llf, params, there, steps = approach_suprema(subspaces, self._start(subspaces, starts))
        # A tilted subspace moves the predictors by that share of their size, against the rows' residuals. The
        # squares of those sum to about n, or to the deviance where counts are overdispersed.
        size = np.abs(np.vecdot(params, (there.curvature @ params[:, :, None])[:, :, 0]))
        residual_squares = self._batch.counts.sum() + 2 * np.abs(llf)
        error = llf_shortfall(llf) + tilt * np.sqrt(residual_squares * (1 + size))
        sure = np.isfinite(llf + error) & (tilt < _MOST_TILT)
        sure &= ~leaves_a_remainder(subspaces.batch, subspaces.working(steps), subspaces.bases)
        bounds = Bounds(
            np.where(sure, there.llf - error, np.nan),
            np.where(sure, llf + error, np.inf),
            free.sum(axis=1),
            np.where(sure, self._approximations(subspaces, params, there), np.array(None)),
        )
        # A wider model may be too far away to start from, as when an important term is dropped.
        if (again := np.isnan(llf) & starts.astype(bool)).any():
            bounds.overwrite(again, self._bounds(free[again], np.full(again.sum(), None)))
        if self._limit is not None and (rivals := ~again & (bounds.ceiling < self._most_at_limit)).any():
            starts = np.array([each.without_last() for each in bounds.approximations[rivals]])
            limit = self._limit._bounds(free[rivals, :-1], starts)
            bounds.llf[rivals] = np.maximum(bounds.llf[rivals], limit.llf)
            bounds.ceiling[rivals] = np.maximum(bounds.ceiling[rivals], limit.ceiling)
        return bounds

    def _subspaces(self, free: BoolArray) -> tuple[_Subspaces, FloatArray]:
        """Return the likelihood of each mask, and the angle by which rounding may have tilted its span."""
        masks = [free[:, span] for span in self._spans]
        keys = [(id(columns), mask.tobytes()) for columns, mask in zip(self._columns, masks, strict=True)]
        parts = once_each(keys, lambda place: self._columns[place].spans(masks[place]))
        exogs, used = tuple(part.exog for part in parts), np.concatenate([part.used for part in parts])
        vectors = [part.vectors for part in parts]
        bases = np.zeros((len(free), used.sum(), sum(each.shape[1] for each in vectors)))
        for part, rows, columns in zip(parts, spans_of(exogs), spans_of(vectors), strict=True):
            bases[:, rows, columns] = part.bases
        batch = replace(self._batch, exogs=exogs, free=np.ones(bases.shape[:2], dtype=bool))
        subspaces = _Subspaces(batch, used, bases, np.hstack(vectors), spans_of(vectors))
        return subspaces, np.max([part.tilt for part in parts], axis=0)

    def _start(self, subspaces: _Subspaces, starts: Approximations) -> FloatArray:
        """Maximise each approximation within its subspace, with the shapes where they are."""
        used, bases, is_shape = subspaces.used, subspaces.bases, self._is_shape
        params, gradient, curvature = self._stacked(starts)
        # A column that an approximation knows nothing of keeps its coefficient.
        diagonal = np.einsum("fii->fi", curvature)
        diagonal += np.where(is_shape, 1, 1e-11 * diagonal.max(axis=1, keepdims=True))
        at_zero = (curvature @ params[:, :, None])[:, :, 0] + gradient
        within = bases.mT @ curvature[:, used][:, :, used] @ bases
        return solve(restrict(within, subspaces.free), (at_zero[:, None, used] @ bases)[:, 0])

    def _approximations(self, subspaces: _Subspaces, params: FloatArray, there: Expansion) -> Approximations:
        bases = np.zeros((len(params), self._is_shape.size, params.shape[1]))
        bases[:, subspaces.used] = subspaces.bases
        points, gradients = ((bases @ values[:, :, None])[:, :, 0] for values in (params, there.gradient))
        curvatures = bases @ there.curvature @ bases.mT
        # The end of a shape's range can be a peak beside a higher one, so each subset starts from inside.
        flat = self._is_shape & (curvatures.diagonal(axis1=1, axis2=2) < _FLAT_SHAPE)
        points = np.where(flat, self._rough.params, points)
        return np.array(list(map(Quadratic, points, gradients, curvatures)))


@dataclass(frozen=True)
class _Spans:
    """The spans of some masks within one design's working columns, of which `exog` holds the `used` ones.

    Attributes
    ----------
    bases : ndarray, shape (masks, used columns, largest rank)
        An orthonormal basis of each, padded with zeros.
    vectors : ndarray of bool, shape (masks, largest rank)
        Which vectors of each basis are no padding.
    tilt : ndarray, shape (masks,)
        The angle by which rounding may have turned each.
    """

    exog: FloatArray
    used: BoolArray
    bases: FloatArray
    vectors: BoolArray
    tilt: FloatArray


@dataclass(frozen=True)
class _WorkingColumns:
    """Well-conditioned columns with the span of one design.

    Attributes
    ----------
    loadings : ndarray, shape (design's columns, working columns)
        Each column of the design, scaled to a length of 1, as a sum of the working ones.
    error : float
        How far such a sum can be from its column, by rounding or because that column is not quite aliased.
    least_singular : float
        The least singular value of `loadings`.
    """

    exog: FloatArray
    loadings: FloatArray
    error: float
    least_singular: float

    @classmethod
    def of(cls, exog: FloatArray, factor: QRFactor, kept: BoolArray) -> _WorkingColumns:
        coordinates = Coordinates.standardised(exog, factor, kept[None])
        root = factor.uncentred @ coordinates.to_original
        if not exceeds((root.T @ root)[None] / factor.total_weight, _LEAST_EIGENVALUE)[0]:
            coordinates = Coordinates.orthogonal(exog, factor, kept)
            root = accurate_product(factor.uncentred, coordinates.to_original)
        root, columns = root / np.sqrt(factor.total_weight), factor.uncentred / factor.norms
        loadings = np.linalg.lstsq(root, columns)[0]
        # Exact zeros show which working columns a subset can do without.
        loadings[np.abs(loadings) < _NOISE * np.linalg.norm(loadings, axis=0)] = 0
        error = np.linalg.norm(columns - root @ loadings, axis=0).max(initial=0) + np.finfo(float).eps
        least = np.linalg.svd(loadings, compute_uv=False).min(initial=1)
        return cls(coordinates.exog, loadings.T, float(error), float(least))

    def spans(self, free: BoolArray) -> _Spans:
        """Return the spans of masks of independent columns."""
        used, ranks = np.asarray(self.loadings[free.any(axis=0)].any(axis=0)), free.sum(axis=1)
        # A Cox model may have no columns, but its likelihood needs one to be evaluated on.
        used[:1] |= not used.any()
        places = np.argsort(~free, axis=1, kind="stable")[:, : min(ranks.max(), used.sum())]
        vectors = np.take_along_axis(free, places, axis=1)
        bases, triangles = np.linalg.qr(self.loadings[:, used][places].mT)
        pivots = np.abs(triangles.diagonal(axis1=1, axis2=2)).min(
            1, where=vectors, initial=self.least_singular
        )
        tilt = np.where(ranks <= used.sum(), self.error / pivots, np.inf)
        return _Spans(self.exog[:, used], used, bases * vectors[:, None], vectors, tilt)


@dataclass(frozen=True)
class _Subspaces:
    """The `Likelihoods` of a batch, on the `used` working columns, each in a basis of its own."""

    batch: Batch
    used: BoolArray
    bases: FloatArray
    free: BoolArray
    spans: list[slice]

    @property
    def density(self) -> Density:
        return self.batch.density

    @property
    def decoupled(self) -> bool:
        return self.batch.decoupled

    def __len__(self) -> int:
        return len(self.free)

    def select(self, fits: IntArray | BoolArray) -> _Subspaces:
        return replace(self, batch=self.batch.select(fits), bases=self.bases[fits], free=self.free[fits])

    def working(self, params: FloatArray) -> FloatArray:
        """Return parameters as coefficients of the working columns."""
        return np.asarray((self.bases @ params[:, :, None])[:, :, 0])

    def expand(self, params: FloatArray) -> Expansion:
        here, bases = self.batch.expand(self.working(params)), self.bases
        curvature = bases.mT @ here.curvature @ bases
        diagonal = np.einsum("fii->fi", curvature)
        for span in self.spans:
            diagonal[:, span] += _RIDGE * np.abs(diagonal[:, span]).max(axis=1, initial=0, keepdims=True)
        return Expansion(here.llf, (here.gradient[:, None] @ bases)[:, 0], curvature)

    def extent(self, params: FloatArray) -> FloatArray:
        return self.batch.extent(self.working(params))

    def share_to_limit(self, params: FloatArray, step: FloatArray) -> FloatArray:
        return self.batch.share_to_limit(self.working(params), self.working(step))
