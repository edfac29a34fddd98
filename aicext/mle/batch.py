"""Many likelihoods on the same rows, summed in tiles that stay in the processor's cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.density import Density

_TILE_CELLS = 1 << 15
_TABLE_CELLS = 1 << 19
_FITS_WORTH_A_TABLE = 12


def spans_of(exogs: Sequence[FloatArray]) -> list[slice]:
    """Return where each predictor's coefficients lie among all parameters."""
    return [slice(*ends) for ends in pairwise(accumulate((exog.shape[1] for exog in exogs), initial=0))]


def of_fits(values: FloatArray, fits: slice | IntArray | BoolArray) -> FloatArray:
    """Select from an array that has one row per fit, or one row for all."""
    return values if len(values) == 1 else values[fits]


class CrossProducts:
    """``left.T @ diag(w) @ right`` for many w: one product with a table of column pairs, if that pays."""

    def __init__(self, left: FloatArray, right: FloatArray, fits: int) -> None:
        self._left, self._right = left, right
        self._table: FloatArray | None = None
        rows, width = left.shape
        if fits < _FITS_WORTH_A_TABLE or rows * width * right.shape[1] > 4 * _TABLE_CELLS:
            return
        self._place = np.arange(width * right.shape[1]).reshape(width, right.shape[1])
        first, second = np.triu_indices(width) if left is right else np.indices(self._place.shape)
        if left is right:
            self._place[first, second] = self._place[second, first] = np.arange(first.size)
        self._table = left.T[first.ravel()]
        self._table *= right.T[second.ravel()]

    @staticmethod
    def rows_for(width: int, fits: int) -> int:
        """Return how many rows to take at a time."""
        rows = (
            _TILE_CELLS // 4 if fits < _FITS_WORTH_A_TABLE else min(2 * _TABLE_CELLS // (width**2 + 1), 2048)
        )
        return max(rows, 128)

    def __call__(self, weights: FloatArray) -> FloatArray:
        """Return one cross product for each row of `weights`."""
        if self._table is not None:
            return np.take(weights @ self._table.T, self._place, axis=1)
        if self._right.shape[1] == 1:
            return (weights @ (self._left * self._right))[:, :, None]
        if weights.size * self._right.shape[1] <= _TILE_CELLS:
            return (self._left.T * weights[:, None]) @ self._right
        return np.stack([(self._right.T * row) @ self._left for row in weights]).mT


@dataclass(frozen=True)
class Expansion:
    """Log likelihoods, their gradients and their negated Hessians. `llf` is −inf where any is not finite."""

    llf: FloatArray
    gradient: FloatArray
    curvature: FloatArray


@dataclass(frozen=True)
class Batch:
    """Likelihoods that differ in their free parameters, row counts or responses.

    Attributes
    ----------
    endog, counts : ndarray, shape (fits, n) or (1, n)
    free : ndarray of bool, shape (fits, size)
        The other parameters are 0.
    """

    density: Density
    exogs: tuple[FloatArray, ...]
    offset: FloatArray | None
    weights: FloatArray | None
    endog: FloatArray
    counts: FloatArray
    free: BoolArray

    def __len__(self) -> int:
        return len(self.free)

    def select(self, fits: slice | IntArray | BoolArray) -> Batch:
        """Return some of the fits."""
        endog, counts = of_fits(self.endog, fits), of_fits(self.counts, fits)
        return Batch(self.density, self.exogs, self.offset, self.weights, endog, counts, self.free[fits])

    @cached_property
    def spans(self) -> list[slice]:
        """Where each predictor's coefficients lie."""
        return spans_of(self.exogs)

    @cached_property
    def constant(self) -> list[bool]:
        """Which predictors are the same on every row, offset aside."""
        return [exog.shape[1] <= 1 and bool((exog == exog[:1]).all()) for exog in self.exogs]

    @cached_property
    def decoupled(self) -> bool:
        """Whether the Hessian's cross block vanishes at the maximum, so that steps are better without it."""
        return self.density.has_dispersion and self.constant[1]

    @cached_property
    def mass(self) -> FloatArray:
        """Row counts times weights."""
        return self.counts if self.weights is None else self.counts * self.weights

    @cached_property
    def _counted(self) -> bool:
        return len(self.counts) > 1 or bool((self.counts != 1).any())

    @cached_property
    def _row_blocks(self) -> list[slice]:
        return blocks(self.endog.shape[1], CrossProducts.rows_for(self.free.shape[1], len(self)))

    def _fit_blocks(self, rows: slice) -> list[slice]:
        return blocks(len(self), _TILE_CELLS // (rows.stop - rows.start))

    def tiles(self) -> Iterator[tuple[slice, slice]]:
        """Yield slices of fits and of rows that cover the batch."""
        return ((fits, rows) for rows in self._row_blocks for fits in self._fit_blocks(rows))

    def predictors(self, params: FloatArray, rows: slice, *, offset: bool = True) -> list[FloatArray]:
        """Return the predictors on some rows; a constant one has a single column."""
        eta = [
            params[:, span] @ exog[slice(1) if constant else rows].T
            for span, exog, constant in zip(self.spans, self.exogs, self.constant, strict=True)
        ]
        if offset and self.offset is not None:
            eta[0] = eta[0] + self.offset[rows]
        return eta

    def observed(self, fits: slice, rows: slice) -> tuple[FloatArray, FloatArray | None]:
        """Return a tile's response and weights."""
        endog = self.endog[0, rows] if len(self.endog) == 1 else self.endog[fits, rows]
        return endog, None if self.weights is None else self.weights[rows]

    def present(self, values: FloatArray, fits: slice, rows: slice, other: float = 0.0) -> FloatArray:
        """Replace a tile's values on the rows that a fit leaves out."""
        return np.where(of_fits(self.counts, fits)[:, rows] > 0, values, other) if self._counted else values

    def _times_counts(self, values: FloatArray, fits: slice, rows: slice, *, finite: bool) -> FloatArray:
        if self._counted:
            values = (values if finite else self.present(values, fits, rows)) * of_fits(self.counts, fits)[
                :, rows
            ]
        shape = (fits.stop - fits.start, rows.stop - rows.start)
        return values if values.shape == shape else np.broadcast_to(values, shape).copy()

    def llf(self, params: FloatArray) -> FloatArray:
        """Return each fit's log likelihood, or −inf."""
        llf = np.zeros(len(self))
        for fits, rows in self.tiles():
            endog, weights = self.observed(fits, rows)
            terms = self.density.logpdf(endog, self.predictors(params[fits], rows), weights)
            llf[fits] += self._times_counts(terms, fits, rows, finite=False).sum(axis=1)
        return np.where(np.isfinite(llf), llf, -np.inf)

    def expand(self, params: FloatArray) -> Expansion:
        """Return each fit's quadratic expansion in all parameters, free or not."""
        count, size = params.shape
        llf, gradient, hessian = np.zeros(count), np.zeros((count, size)), np.zeros((count, size, size))
        for rows in self._row_blocks:
            products = self._only_cross_products or self._cross_products(rows)
            for fits in self._fit_blocks(rows):
                endog, weights = self.observed(fits, rows)
                eta = self.predictors(params[fits], rows)
                terms, (first, second) = self.density.expand(endog, eta, weights)
                finite = not self._counted or bool(np.isfinite(terms.sum()))
                llf[fits] += self._times_counts(terms, fits, rows, finite=finite).sum(axis=1)
                for span, exog, slope in zip(self.spans, self.exogs, first, strict=True):
                    gradient[fits, span] += self._times_counts(slope, fits, rows, finite=finite) @ exog[rows]
                for (i, j), product in products.items():
                    block = product(self._times_counts(second[i][j], fits, rows, finite=finite))
                    hessian[fits, self.spans[i], self.spans[j]] += block
                    if i != j:
                        hessian[fits, self.spans[j], self.spans[i]] += block.mT
        llf[~np.isfinite(llf + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))] = -np.inf
        return Expansion(llf, gradient, np.negative(hessian, out=hessian))

    @cached_property
    def _only_cross_products(self) -> dict[tuple[int, int], CrossProducts]:
        """Those of all rows, if they are one block and so small enough to keep between steps."""
        return self._cross_products(self._row_blocks[0]) if len(self._row_blocks) == 1 else {}

    def _cross_products(self, rows: slice) -> dict[tuple[int, int], CrossProducts]:
        """One for each block of the Hessian; predictors with the same design share theirs."""
        used = [(i, exog) for i, exog in enumerate(self.exogs) if exog.size]
        pieces = {id(exog): exog[rows] for _, exog in used}
        pairs = {
            (i, j): (id(left), id(right))
            for i, left in used
            for j, right in used
            if i == j or (i < j and not self.decoupled)
        }
        made = {key: CrossProducts(pieces[key[0]], pieces[key[1]], len(self)) for key in set(pairs.values())}
        return {pair: made[key] for pair, key in pairs.items()}

    def gram(self, predictor: int) -> FloatArray:
        """Return each fit's mean cross product of one predictor's columns, with 1 or 0 where not free."""
        exog, mass = self.exogs[predictor], self.mass
        gram = np.zeros((len(mass), exog.shape[1], exog.shape[1]))
        for rows in self._row_blocks:
            piece = exog[rows]
            gram += CrossProducts(piece, piece, len(mass))(mass[:, rows])
        gram /= np.maximum(mass.sum(axis=1), np.finfo(float).tiny)[:, None, None]
        return restrict(gram, self.free[:, self.spans[predictor]])

    def regress(self, predictor: int, targets: FloatArray) -> FloatArray:
        """Return each fit's least squares coefficients for `targets`, of shape (..., fits or 1, n)."""
        share = self.mass / self.mass.sum(axis=1, keepdims=True)
        totals = np.where(share > 0, share * targets, 0.0) @ self.exogs[predictor]
        return solve(self.gram(predictor), totals * self.free[:, self.spans[predictor]])

    def extent(self, params: FloatArray) -> FloatArray:
        """Return the largest absolute value of each predictor, offset aside: shape (fits, predictors)."""
        extent = np.zeros((len(self), len(self.exogs)))
        for fits, rows in self.tiles():
            for place, eta in enumerate(self.predictors(params[fits], rows, offset=False)):
                largest = self.present(np.abs(eta), fits, rows).max(axis=1)
                extent[fits, place] = np.maximum(extent[fits, place], largest)
        return extent

    def crowding(self, params: FloatArray, step: FloatArray) -> FloatArray:
        """Return the largest share of its way to a limit that a step takes any row's first predictor."""
        low, high = self.density.limits
        crowding = np.zeros(len(self))
        if np.isinf(low) and np.isinf(high):
            return crowding
        for fits, rows in self.tiles():
            eta = self.predictors(params[fits], rows)[0]
            change = self.predictors(step[fits], rows, offset=False)[0]
            share = np.fmax(-change / (eta - low), change / (high - eta))
            crowding[fits] = np.fmax(crowding[fits], self.present(share, fits, rows).max(axis=1))
        return crowding


def restrict(matrices: FloatArray, free: BoolArray) -> FloatArray:
    """Put the identity in the rows and columns that are not free, so that a solve leaves them at 0."""
    if free.all():
        return (
            matrices
            if len(matrices) == len(free)
            else np.broadcast_to(matrices, (len(free), *matrices.shape[1:]))
        )
    return np.where(free[:, :, None] & free[:, None, :], matrices, np.eye(free.shape[1]))


def solve(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Solve a stack of linear systems. A singular one gives NaN, and leaves the others their answers."""
    try:
        return np.asarray(np.linalg.solve(matrices, vectors[..., None])[..., 0], dtype=np.float64)
    except np.linalg.LinAlgError:
        with np.errstate(all="ignore"):
            singular = ~np.isfinite(np.linalg.slogdet(matrices).logabsdet)
    regular = np.where(singular[..., None, None], np.eye(matrices.shape[-1]), matrices)
    return np.where(singular[..., None], np.nan, np.linalg.solve(regular, vectors[..., None])[..., 0])


def exceeds(matrices: FloatArray, least: float) -> BoolArray:
    """Tell which symmetric matrices are finite and have all their eigenvalues above `least`."""
    above: BoolArray = np.asarray(np.isfinite(matrices).all(axis=(1, 2)))
    finite = matrices if above.all() else matrices[above]
    try:
        np.linalg.cholesky(finite - least * np.eye(matrices.shape[-1]))
    except np.linalg.LinAlgError:
        above[above] = np.linalg.eigvalsh(finite)[:, 0] > least
    return above
