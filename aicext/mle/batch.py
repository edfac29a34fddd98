"""Many likelihoods on the same rows: subsets of the columns, bootstrap samples or simulated responses.

Their values and derivatives are matrix products, taken in tiles (some fits by some rows) that stay in the
processor's cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, combinations_with_replacement, pairwise
from typing import ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from aicext._utils.blocks import blocks
from aicext._utils.heap import reuse_freed_memory
from aicext._utils.matrices import restrict, solve
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.density import Density

_Item = TypeVar("_Item", bound=np.generic)

_TILE_CELLS = 1 << 15
_TABLE_CELLS = 1 << 19
_FITS_WORTH_A_TABLE = 12
_CELLS_WORTH_TWO_CALLS = 1 << 14
_FEWEST_SPARSE = 12
_SPARSE_SHARE = 1 / 12
_SAMPLED_ROWS = 256


def spans_of(exogs: Sequence[FloatArray | BoolArray]) -> list[slice]:
    """Return where each predictor's coefficients lie among all parameters."""
    return [slice(*ends) for ends in pairwise(accumulate((exog.shape[1] for exog in exogs), initial=0))]


def of_fits(values: NDArray[_Item], fits: slice | IntArray | BoolArray) -> NDArray[_Item]:
    """Select from an array that has one row per fit, or one row for all."""
    return values if len(values) == 1 else values[fits]


def _is_zero_throughout(values: FloatArray) -> bool:
    """Tell whether an array is one 0 that was broadcast, as a derivative that a density lacks is."""
    return not any(values.strides) and not values.flat[0]


def mostly_zero(exog: FloatArray) -> BoolArray:
    """Mark columns that are 0 on most rows, as those of a large factor are, if there are many of them.

    It decides only how a product is taken, so a sample of the rows is enough.
    """
    sparse = np.zeros(exog.shape[1], dtype=bool)
    if sparse.size > _FEWEST_SPARSE and len(exog) > _SAMPLED_ROWS:
        sparse = (exog[:: len(exog) // _SAMPLED_ROWS | 1] != 0).mean(axis=0) < _SPARSE_SHARE
    return np.asarray(sparse & (sparse.sum() >= _FEWEST_SPARSE))


class CrossProducts:
    """``left.T @ diag(w) @ right`` for many w.

    Each entry is w times the product of two columns. For enough fits it pays to tabulate those products,
    after which a single matrix product gives every entry for every w. A column that is `mostly_zero` has a
    table of just its own rows.
    """

    def __init__(self, left: FloatArray, right: FloatArray, fits: int) -> None:
        self._left, self._right = left, right
        self._table: FloatArray | None = None
        self._dense: CrossProducts | None = None
        rows, width = left.shape
        if left is right and (sparse := mostly_zero(left)).any():
            # The entries that are not 0, one column after the other.
            places, self._rows = np.divmod(np.flatnonzero((left != 0).T[sparse]), rows)
            if places.size * width <= 4 * max(left.size, _TABLE_CELLS):
                self._tabulate_apart(sparse, places, fits)
                return
        if fits < _FITS_WORTH_A_TABLE or rows * width * right.shape[1] > 4 * _TABLE_CELLS:
            return
        self._place = np.arange(width * right.shape[1]).reshape(width, right.shape[1])
        first, second = np.triu_indices(width) if left is right else np.indices(self._place.shape)
        if left is right:
            self._place[first, second] = self._place[second, first] = np.arange(first.size)
        self._table = left.T[first.ravel()]
        self._table *= right.T[second.ravel()]

    def _tabulate_apart(self, sparse: BoolArray, places: IntArray, fits: int) -> None:
        exog, self._sparse, self._others = self._left, np.flatnonzero(sparse), np.flatnonzero(~sparse)
        dense = exog[:, self._others]
        self._dense = CrossProducts(dense, dense, fits)
        self._runs = [slice(*ends) for ends in pairwise(places.searchsorted(range(self._sparse.size + 1)))]
        self._table = exog[self._rows]
        self._table *= exog[self._rows, self._sparse[places], None]

    @staticmethod
    def rows_for(width: int, fits: int) -> int:
        """Return how many rows to take at a time, with `width` columns that are not `mostly_zero`."""
        rows = (
            _TILE_CELLS // 4 if fits < _FITS_WORTH_A_TABLE else min(2 * _TABLE_CELLS // (width**2 + 1), 2048)
        )
        return max(rows, 128)

    def __call__(self, weights: FloatArray) -> FloatArray:
        """Return one cross product for each row of `weights`."""
        if self._dense is not None and self._table is not None:
            products = np.empty((len(weights), *self._left.shape[1:] * 2), dtype=self._table.dtype)
            products[:, self._others[:, None], self._others] = self._dense(weights)
            picked = weights[:, self._rows]
            for column, run in zip(self._sparse, self._runs, strict=True):
                products[:, column] = products[:, :, column] = picked[:, run] @ self._table[run]
            return products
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

    def select(self, fits: IntArray | BoolArray) -> Expansion:
        """Return some of the fits."""
        return Expansion(self.llf[fits], self.gradient[fits], self.curvature[fits])


@dataclass(frozen=True)
class Batch:
    """Likelihoods that differ in their free parameters, row counts or responses.

    Attributes
    ----------
    density, exogs, offset, weights
        As in `Regression`, and shared by all fits.
    endog, counts : ndarray, shape (fits, n) or (1, n)
        Each fit's response, and how often it counts each row.
    free : ndarray of bool, shape (fits, size)
        The parameters that each fit estimates. The others are 0.
    """

    density: Density
    exogs: tuple[FloatArray, ...]
    offset: FloatArray | None
    weights: FloatArray | None
    endog: FloatArray
    counts: FloatArray
    free: BoolArray

    ignores_level: ClassVar[bool] = False
    """Whether a constant can be added to a predictor without changing the likelihood."""

    def __len__(self) -> int:
        return len(self.free)

    def select(self, fits: slice | IntArray | BoolArray) -> Batch:
        """Return some of the fits."""
        endog, counts = of_fits(self.endog, fits), of_fits(self.counts, fits)
        return Batch(self.density, self.exogs, self.offset, self.weights, endog, counts, self.free[fits])

    def at_rival_limit(self) -> Batch | None:
        """Return the likelihoods under `Density.rival_limit`, which lack the last parameter."""
        limit = self.density.rival_limit
        if limit is None or not (self.is_shape[-1] and self.exogs[-1].size and self.free[:, -1].all()):
            return None
        return replace(self, density=limit, exogs=self.exogs[:-1], free=self.free[:, :-1])

    @cached_property
    def spans(self) -> list[slice]:
        """Where each predictor's coefficients lie."""
        return spans_of(self.exogs)

    @cached_property
    def constant(self) -> list[bool]:
        """Which predictors are the same on every row, offset aside."""
        return [exog.shape[1] <= 1 and bool((exog == exog[:1]).all()) for exog in self.exogs]

    @cached_property
    def is_shape(self) -> BoolArray:
        """Which predictors are a scale or a shape: they carry no terms, and are the same on every row."""
        return np.asarray(self.constant & (np.arange(len(self.exogs)) >= self.density.n_equations))

    @cached_property
    def decoupled(self) -> bool:
        """Whether the Hessian's cross block vanishes at the maximum, so that steps are better without it."""
        return self.density.has_dispersion and self.constant[1]

    @cached_property
    def combined_weights(self) -> FloatArray:
        """Row counts times weights."""
        return self.counts if self.weights is None else self.counts * self.weights

    @cached_property
    def _has_counts(self) -> bool:
        """Whether any row counts other than once."""
        return len(self.counts) > 1 or bool((self.counts != 1).any())

    @cached_property
    def _row_blocks(self) -> list[slice]:
        width = sum(int((~mostly_zero(exog)).sum()) for exog in self.exogs)
        return blocks(self.endog.shape[1], CrossProducts.rows_for(width, len(self)))

    def _fit_blocks(self, rows: slice) -> list[slice]:
        return blocks(len(self), self.density.tile_cells // (rows.stop - rows.start))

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

    def present(self, values: FloatArray, fits: slice, rows: slice) -> FloatArray:
        """Put 0 for a tile's values on the rows that a fit leaves out."""
        return np.where(of_fits(self.counts, fits)[:, rows] > 0, values, 0.0) if self._has_counts else values

    def _times_counts(self, values: FloatArray, fits: slice, rows: slice, *, finite: bool) -> FloatArray:
        """Weight a tile by its counts. Unless it is known to be `finite`, a count of 0 must erase NaN too."""
        if self._has_counts:
            counts = of_fits(self.counts, fits)[:, rows]
            values = (values if finite else self.present(values, fits, rows)) * counts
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
        if self._parts is not None:
            one, other = (part.expand(params) for part in self._parts)
            return Expansion(
                one.llf + other.llf, one.gradient + other.gradient, one.curvature + other.curvature
            )
        count, size = params.shape
        llf, gradient, hessian = np.zeros(count), np.zeros((count, size)), np.zeros((count, size, size))
        reuse_freed_memory()
        # Refits that start from one point share their predictors, and whatever depends on these alone.
        points = params[:1] if (params == params[:1]).all() else params
        for rows in self._row_blocks:
            products = self._kept_cross_products or self._cross_products(rows)
            for fits in self._fit_blocks(rows):
                endog, weights = self.observed(fits, rows)
                eta = self.predictors(of_fits(points, fits), rows)
                terms, (first, second) = self.density.expand(endog, eta, weights)
                finite = not self._has_counts or bool(np.isfinite(terms.sum()))
                llf[fits] += self._times_counts(terms, fits, rows, finite=finite).sum(axis=1)
                for span, exog, d1 in zip(self.spans, self.exogs, first, strict=True):
                    gradient[fits, span] += self._times_counts(d1, fits, rows, finite=finite) @ exog[rows]
                for (i, j), product in products.items():
                    if _is_zero_throughout(second[i][j]):
                        continue
                    block = product(self._times_counts(second[i][j], fits, rows, finite=finite))
                    hessian[fits, self.spans[i], self.spans[j]] += block
                    if i != j:
                        hessian[fits, self.spans[j], self.spans[i]] += block.mT
        llf[~np.isfinite(llf + gradient.sum(axis=1) + hessian.sum(axis=(1, 2)))] = -np.inf
        return Expansion(llf, gradient, np.negative(hessian, out=hessian))

    @cached_property
    def _parts(self) -> tuple[Batch, Batch] | None:
        """The likelihoods of `Density.rows_apart` and of the other rows, if that repays a second call."""
        if len(self.endog) > 1 or len(self) * self.endog.size < _CELLS_WORTH_TWO_CALLS:
            return None
        apart = self.density.rows_apart(self.endog[0])
        if apart is None or apart.all() or not apart.any():
            return None
        return self._on_rows(np.flatnonzero(apart)), self._on_rows(np.flatnonzero(~apart))

    def _on_rows(self, rows: IntArray) -> Batch:
        pieces = {id(exog): exog[rows] for exog in self.exogs}
        exogs = tuple(pieces[id(exog)] for exog in self.exogs)
        offset, weights = (None if each is None else each[rows] for each in (self.offset, self.weights))
        endog, counts = self.endog[:, rows], self.counts[:, rows]
        return Batch(self.density, exogs, offset, weights, endog, counts, self.free)

    @cached_property
    def _kept_cross_products(self) -> dict[tuple[int, int], CrossProducts]:
        """The cross products of all rows, if these are one block and so small enough to keep."""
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

    def sum_of_products(self, factors: Callable[[int, int], FloatArray]) -> FloatArray:
        """Return a symmetric matrix for each fit, summed over the rows as its Hessian is from `second`.

        ``factors(i, j)``, of shape (fits, n), multiplies the products of the columns of predictors i and j.
        """
        total = np.zeros((len(self), *self.free.shape[1:] * 2))
        for i, j in combinations_with_replacement(range(len(self.exogs)), 2):
            values = np.broadcast_to(factors(i, j), (len(self), self.endog.shape[1]))
            block = total[:, self.spans[i], self.spans[j]]
            for rows in self._row_blocks if block.size else ():
                left = self.exogs[i][rows]
                right = left if self.exogs[j] is self.exogs[i] else self.exogs[j][rows]
                block += CrossProducts(left, right, len(self))(values[:, rows])
            total[:, self.spans[j], self.spans[i]] = block.mT
        return total

    def gram(self, predictor: int) -> FloatArray:
        """Return each fit's mean cross product of one predictor's columns; the identity where not free."""
        exog, weights = self.exogs[predictor], self.combined_weights
        gram = np.zeros((len(weights), exog.shape[1], exog.shape[1]))
        for rows in self._row_blocks:
            piece = exog[rows]
            gram += CrossProducts(piece, piece, len(weights))(weights[:, rows])
        gram /= np.maximum(weights.sum(axis=1), np.finfo(float).tiny)[:, None, None]
        return restrict(gram, self.free[:, self.spans[predictor]])

    def regress(self, predictor: int, targets: FloatArray) -> FloatArray:
        """Return each fit's least squares coefficients for `targets`, of shape (..., fits or 1, n)."""
        share = self.combined_weights / self.combined_weights.sum(axis=1, keepdims=True)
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

    def share_to_limit(self, params: FloatArray, step: FloatArray) -> FloatArray:
        """Return the largest share of its way to a limit that a step takes any row's first predictor."""
        low, high = self.density.limits
        largest = np.zeros(len(self))
        if np.isinf(low) and np.isinf(high):
            return largest
        for fits, rows in self.tiles():
            eta = self.predictors(params[fits], rows)[0]
            change = self.predictors(step[fits], rows, offset=False)[0]
            share = np.fmax(-change / (eta - low), change / (high - eta))
            largest[fits] = np.fmax(largest[fits], self.present(share, fits, rows).max(axis=1))
        return largest
