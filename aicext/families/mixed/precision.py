"""The precision of the standardised effects given the data, H = I + Λ'Z'WZΛ, for a batch of fits.

Each row has one level of each factor, so the block of the largest factor is block diagonal. Eliminating it
leaves the Schur complement, which is dense within each top-level group and 0 between groups. Memory
therefore grows with the rows plus the square of the linked effects outside the largest factor.

A matrix is held as its *cells*: for two factors, the pairs of levels that occur together. Arrays of cells
have the shape (fits, q, q', cells), and vectors of effects (fits, q, levels), with the long axis last.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from aicext._utils.blocks import blocks
from aicext._utils.types import FloatArray, IntArray
from aicext.families.mixed.structure import Partition, RandomStructure, times

Effects: TypeAlias = list[FloatArray]
"""One array of shape (fits, q, levels) for each factor."""
CellValues: TypeAlias = list[FloatArray]
"""One array of shape (fits, q, q', cells) for each of a layout's `pairs`."""

_WIDEST_BY_HAND = 6  # Larger matrices are inverted by LAPACK, one at a time.
_PAIRS_AT_ONCE = 1 << 17
_DENSE_SPEEDUP = 50  # How much faster BLAS multiplies two numbers than NumPy does scattered ones.
_DENSE_CELLS_PER_ENTRY = 24
_ALIASED_VARIANCE = 1e-11  # Above the rounding error of sums of squares over many groups.


def multiply(left: FloatArray, right: FloatArray) -> FloatArray:
    """Multiply small matrices that lie along the axes −3 and −2."""
    product = left[..., :, 0, None, :] * right[..., None, 0, :, :]
    for j in range(1, left.shape[-2]):
        product += left[..., :, j, None, :] * right[..., None, j, :, :]
    return product


def transform(matrices: FloatArray, vectors: FloatArray) -> FloatArray:
    """Multiply small matrices along the axes −3 and −2 by vectors along the axis −2."""
    return multiply(matrices, vectors[..., None, :])[..., 0, :]


def transposed(matrices: FloatArray) -> FloatArray:
    """Transpose small matrices that lie along the axes −3 and −2."""
    return matrices.swapaxes(-3, -2)


def _invert(matrices: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the inverses of symmetric (fits, q, q, count) matrices, and the logs of their pivots.

    The pivots multiply to the determinant. Some log is NaN if a matrix is not positive definite.
    """
    width = matrices.shape[1]
    if width == 1:
        return 1 / matrices, np.log(matrices[:, 0])
    inverse, pivots = matrices.copy(), np.empty_like(matrices[:, 0])
    if width <= _WIDEST_BY_HAND:
        for j in range(width):  # Gauss–Jordan elimination.
            pivots[:, j], column = inverse[:, j, j], inverse[:, :, j].copy()
            inverse[:, :, j], inverse[:, j, j], column[:, j] = 0, 1, 0
            inverse[:, j] /= pivots[:, j, None]
            inverse -= column[:, :, None] * inverse[:, j, None]
        return inverse, np.log(pivots)
    for fit, block in np.ndindex(len(matrices), matrices.shape[-1]):
        root, failure = lapack.dpotrf(matrices[fit, :, :, block].T)
        pivots[fit, :, block] = np.nan if failure else root.diagonal() ** 2
        inverse[fit, :, :, block] = np.nan if failure else lapack.dpotri(root, overwrite_c=True)[0].T
    # LAPACK fills one triangle, and leaves the other at 0.
    inverse += transposed(inverse)
    inverse[:, np.arange(width), np.arange(width)] /= 2
    return inverse, np.log(pivots)


@dataclass(frozen=True, eq=False)
class Pair:
    """The cells of two factors. `rows` divides the rows by cell, `left` and `right` the cells by level."""

    first: int
    second: int
    rows: Partition
    left: Partition
    right: Partition
    products: list[list[FloatArray | None]]

    @classmethod
    def of(cls, structure: RandomStructure, first: int, second: int) -> Pair:
        """Find the pairs of levels that occur."""
        one, other = structure.factors[first], structure.factors[second]
        products = [[b if a is None else times(a, b) for b in other.columns] for a in one.columns]
        if first == second:
            each = Partition(np.arange(one.levels.size), one.levels.size)
            return cls(first, second, one.levels, each, each, products)
        cells, codes = np.unique(
            one.levels.codes * other.levels.size + other.levels.codes, return_inverse=True
        )
        left, right = np.divmod(cells, other.levels.size)
        partitions = Partition(left, one.levels.size), Partition(right, other.levels.size)
        return cls(first, second, Partition(codes, cells.size), *partitions, products)


class PrecisionLayout:
    """Where each cell lies in H.

    Top-level groups are packed into `n_blocks` dense blocks of one `width`, so that NumPy can invert them
    side by side. The *entries* are the columns of the matrix that links the first factor to the others.
    """

    def __init__(self, structure: RandomStructure) -> None:
        self.structure, factors = structure, structure.factors
        numbers = combinations_with_replacement(range(len(factors)), 2)
        self.pairs = [Pair.of(structure, *each) for each in numbers]
        self.links, self.others = self.pairs[1 : len(factors)], self.pairs[len(factors) :]
        if not self.links:
            return
        groups = np.concatenate([np.tile(factor.groups.codes, factor.width) for factor in factors[1:]])
        sizes = structure.linked_effects
        block = ((sizes.cumsum() - sizes) // sizes.max())[groups]
        lengths, order = np.bincount(block), np.argsort(block, kind="stable")
        position = np.empty_like(block)
        position[order] = np.arange(block.size) - (lengths.cumsum() - lengths)[block[order]]
        self.width, self.n_blocks = int(lengths.max()), lengths.size
        ends = np.cumsum([factor.width * factor.levels.size for factor in factors[1:]])
        # The place of each effect outside the first factor, in a flat (width, n_blocks) array.
        self.places = [
            places.reshape(factor.width, -1)
            for places, factor in zip(
                np.split(position * self.n_blocks + block, ends[:-1]), factors[1:], strict=True
            )
        ]
        levels = [np.tile(pair.left.codes, factors[pair.second].width) for pair in self.links]
        places = [self.places[pair.second - 1][:, pair.right.codes].ravel() for pair in self.links]
        self.entry_levels = Partition(np.concatenate(levels), factors[0].levels.size)
        self.entry_places = Partition(np.concatenate(places), self.width * self.n_blocks)
        self.entry_ends = np.cumsum([each.size for each in levels])[:-1]
        self.other_places = [
            self._in_blocks(
                self.places[pair.first - 1][:, None, pair.left.codes],
                self.places[pair.second - 1][None, :, pair.right.codes],
            )
            for pair in self.others
        ]
        per_level, cells = self.entry_levels.lengths, factors[0].levels.size * self.width
        self.dense = (
            self.n_blocks == 1
            and cells <= _DENSE_CELLS_PER_ENTRY * per_level.sum()
            and cells * self.width <= _DENSE_SPEEDUP * (per_level @ per_level)
        )

    def _in_blocks(self, row: IntArray, column: IntArray) -> IntArray:
        """Return where two effects of one block meet, in a flat (width, width, n_blocks) array."""
        return row // self.n_blocks * (self.width * self.n_blocks) + column

    @property
    def block_cells(self) -> int:
        """The size of one fit's dense blocks."""
        return self.width**2 * self.n_blocks if self.links else 0

    def cross_products(self, weights: FloatArray) -> CellValues:
        """Return Z'WZ, given W of shape (fits, n)."""
        found = []
        for pair in self.pairs:
            values = np.empty((len(weights), len(pair.products), len(pair.products[0]), pair.rows.size))
            for a, b in np.ndindex(values.shape[1:3]):
                known = pair.first == pair.second and b < a
                values[:, a, b] = (
                    values[:, b, a] if known else pair.rows.sums(times(weights, pair.products[a][b]))
                )
            found.append(values)
        return found

    def quadratic_forms(self, matrix: CellValues) -> FloatArray:
        """Return z'Mz for the row z of Z, on each row."""
        parts = [
            times(pair.rows.spread(values[:, a, b] * (1 + (pair.first != pair.second))), pair.products[a][b])
            for pair, values in zip(self.pairs, matrix, strict=True)
            for a, b in np.ndindex(values.shape[1:3])
        ]
        return sum(parts[1:], parts[0])

    def sandwiched(self, matrix: CellValues, outer: Sequence[FloatArray]) -> CellValues:
        """Return AMA', where A has one block of shape (fits, q, q, 1) for each factor."""
        return [
            multiply(multiply(outer[pair.first], values), transposed(outer[pair.second]))
            for pair, values in zip(self.pairs, matrix, strict=True)
        ]

    def product(self, matrix: CellValues, vector: Effects) -> Effects:
        """Return a symmetric matrix times a vector."""
        found = [np.zeros_like(part) for part in vector]
        for pair, values in zip(self.pairs, matrix, strict=True):
            if pair.first == pair.second:
                found[pair.first] += transform(values, vector[pair.first])
                continue
            found[pair.first] += pair.left.sums(transform(values, pair.right.spread(vector[pair.second])))
            found[pair.second] += pair.right.sums(
                transform(transposed(values), pair.left.spread(vector[pair.first]))
            )
        return found

    def n_variances(self, weights: FloatArray, *, residual: bool) -> int:
        """Return how many of the roots the data can tell apart, beside the `residual` variance if any.

        The covariance of the rows is linear in the variances and covariances, so this is the rank of the
        matrices Z E Z' that they multiply. A term that repeats another adds nothing to it, and neither does
        a factor with one level per row in a linear model.
        """
        factors, size = self.structure.factors, self.structure.size
        units = []
        for factor in factors:
            unit = np.zeros((factor.roots.size, factor.width, factor.width))
            unit[np.arange(len(unit)), *factor.entries] = unit[
                np.arange(len(unit)), *factor.entries[::-1]
            ] = 1
            units.append(unit)
        gram = np.full((size + 1, size + 1), float(weights.size))
        for pair, (values,) in zip(self.pairs, self.cross_products(weights[None]), strict=True):
            one, other = factors[pair.first].roots, factors[pair.second].roots
            squares = np.tensordot(values, values, (2, 2))
            part = np.einsum("iac,abcd,jbd->ij", units[pair.first], squares, units[pair.second])
            gram[np.ix_(one, other)], gram[np.ix_(other, one)] = part, part.T
            if pair.first == pair.second:
                gram[one, -1] = gram[-1, one] = np.tensordot(units[pair.first], values.sum(axis=2))
        gram = gram if residual else gram[:-1, :-1]
        norms = np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
        return int((np.linalg.eigvalsh(gram / norms / norms[:, None]) > _ALIASED_VARIANCE).sum()) - residual

    # The two costly products with the entries, which must first be `arranged`.

    def gram(self, left: FloatArray, right: FloatArray) -> FloatArray:
        """Return left'right, as flat blocks."""
        if self.dense:
            return (left.mT @ right).reshape(len(left), -1)
        total = np.zeros((len(left), self.block_cells))
        starts = np.arange(0, total.size, total.shape[1])[:, None, None, None]
        for entries, places in self._entries_by_level(len(left)):
            products = np.einsum("fqla,fqlb->flab", left[..., entries], right[..., entries])
            np.add.at(total.reshape(-1), (starts + places).ravel(), products.ravel())
        return total

    def times_blocks(self, left: FloatArray, matrix: FloatArray) -> FloatArray:
        """Return the entries of `left` times flat blocks."""
        if self.dense:
            product = left @ matrix.reshape(-1, self.width, self.width)
            return np.take(
                product.reshape(len(left), -1, self.entry_levels.size * self.width),
                self._dense_places,
                axis=-1,
                mode="clip",
            )
        product = np.empty_like(left)
        for entries, places in self._entries_by_level(len(left)):
            product[..., entries] = np.einsum(
                "fqlb,flab->fqla", left[..., entries], matrix.take(places, axis=1)
            )
        return product

    @cached_property
    def _dense_places(self) -> IntArray:
        return self.entry_levels.codes * self.width + self.entry_places.codes

    def arranged(self, entries: FloatArray) -> FloatArray:
        """Return entries of shape (fits, q, entries) as they are, or as matrices if those are `dense`."""
        if not self.dense:
            return entries
        dense = np.zeros((*entries.shape[:2], self.entry_levels.size * self.width))
        for row, values in zip(
            dense.reshape(-1, dense.shape[-1]), entries.reshape(-1, entries.shape[-1]), strict=True
        ):
            row[self._dense_places] = values
        return dense.reshape(len(entries), -1, self.width)

    @cached_property
    def _levels_by_length(self) -> list[IntArray]:
        """The entries of each level of the first factor, as one matrix for the levels with equally many."""
        lengths, order = self.entry_levels.lengths, np.argsort(self.entry_levels.codes, kind="stable")
        starts = lengths.cumsum() - lengths
        return [order[starts[lengths == length, None] + np.arange(length)] for length in np.unique(lengths)]

    def _entries_by_level(self, fits: int) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield the entries of some levels, and where each two entries of a level meet in the blocks."""
        for entries in self._levels_by_length:
            for levels in blocks(len(entries), _PAIRS_AT_ONCE // (fits * entries.shape[1] ** 2)):
                places = self.entry_places.codes[entries[levels]]
                yield entries[levels], self._in_blocks(places[:, :, None], places[:, None, :])


class Precision:
    """H, factorised, given Z'WZ and each factor's Λ with the shape (fits, q, q, 1).

    Attributes
    ----------
    log_determinants : list of ndarray, shape (fits, levels)
        Each level's part of log det H. Some part is NaN where H is not positive definite.
    """

    def __init__(self, layout: PrecisionLayout, cross: CellValues, roots: Sequence[FloatArray]) -> None:
        self.layout, self.cross, self.roots = layout, cross, roots
        first, *rest = layout.sandwiched(cross, [transposed(root) for root in roots])
        fits, width = first.shape[:2]
        self._first_inverse, pivots = _invert(first + np.eye(width)[:, :, None])
        self.log_determinants = [pivots.sum(axis=1)]
        if not rest:
            return
        links = [values.reshape(fits, width, -1) for values in rest[: len(layout.links)]]
        entries = links[0] if len(links) == 1 else np.concatenate(links, axis=-1)
        self._solved = transform(layout.entry_levels.spread(self._first_inverse), entries)
        self._arranged = layout.arranged(self._solved)
        schur = -layout.gram(layout.arranged(entries), self._arranged)
        others = np.zeros_like(schur)
        for pair, places, values in zip(layout.others, layout.other_places, rest[len(links) :], strict=True):
            # Adding the transpose supplies the other triangle, and would double the diagonal blocks.
            others[:, places] = values / 2 if pair.first == pair.second else values
        shape = fits, layout.width, layout.width, layout.n_blocks
        schur, others = schur.reshape(shape), others.reshape(shape)
        schur += others
        schur += transposed(others)
        schur[:, np.arange(layout.width), np.arange(layout.width)] += 1
        self._rest_inverse, pivots = _invert(schur)
        self.log_determinants += [pivots.reshape(fits, -1)[:, places].sum(axis=1) for places in layout.places]

    def solve(self, vector: Effects) -> Effects:
        """Return H⁻¹ times a vector, or times a stack of them along a further first axis."""
        layout, first = self.layout, transform(self._first_inverse, vector[0])
        if not layout.links:
            return [first]
        right = -layout.entry_places.sums((self._solved * layout.entry_levels.spread(vector[0])).sum(axis=-2))
        for places, part in zip(layout.places, vector[1:], strict=True):
            right[..., places] += part
        blocked = right.reshape(*right.shape[:-1], layout.width, layout.n_blocks)
        rest = np.einsum("fabk,...fbk->...fak", self._rest_inverse, blocked).reshape(right.shape)
        first -= layout.entry_levels.sums(self._solved * layout.entry_places.spread(rest)[..., None, :])
        return [first, *(rest[..., places] for places in layout.places)]

    def inverse(self) -> CellValues:
        """Return the cells of H⁻¹. The rest of it, which may be far larger, is never needed."""
        layout = self.layout
        if not layout.links:
            return [self._first_inverse]
        flat = self._rest_inverse.reshape(len(self._solved), -1)
        entries = layout.times_blocks(self._arranged, -flat)
        first = self._first_inverse - layout.entry_levels.sums(entries[:, :, None] * self._solved[:, None])
        links = [
            part.reshape(*part.shape[:2], -1, pair.rows.size)
            for part, pair in zip(np.split(entries, layout.entry_ends, axis=-1), layout.links, strict=True)
        ]
        return [first, *links, *(flat[:, places] for places in layout.other_places)]

    def by_roots(
        self, inverse: CellValues, products: Sequence[FloatArray], counts: FloatArray | None
    ) -> FloatArray:
        """Return the gradient by the roots of −½ log det H at a fixed W, plus that of other terms.

        Those are given as `products`: each level's derivative by its Λ, shape (fits, q, q, levels).
        `counts`, shape (fits, groups), weight the top-level groups.
        """
        factors = self.layout.structure.factors

        def total(values: FloatArray, groups: IntArray) -> FloatArray:
            if counts is not None:
                values = values * counts[:, None, None, groups]
            return np.asarray(values.sum(axis=-1))

        gradients = [total(part, factor.groups.codes) for part, factor in zip(products, factors, strict=True)]
        for pair, cross, part in zip(self.layout.pairs, self.cross, inverse, strict=True):
            if counts is not None:
                cross = cross * counts[:, None, None, factors[pair.first].groups.codes[pair.left.codes]]
            sums = np.vecdot(cross[:, :, :, None, None], part[:, None, None])
            gradients[pair.first] -= np.einsum("fabcd,fbd->fac", sums, self.roots[pair.second][..., 0])
            if pair.first != pair.second:
                gradients[pair.second] -= np.einsum("fabcd,fac->fbd", sums, self.roots[pair.first][..., 0])
        gradient = np.empty((len(gradients[0]), self.layout.structure.size))
        for factor, part in zip(factors, gradients, strict=True):
            gradient[:, factor.roots] = part[:, *factor.entries]
        return gradient
