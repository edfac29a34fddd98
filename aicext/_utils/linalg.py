"""A weighted triangular factor whose row blocks merge, and the one rule for rank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np
from scipy.linalg import lapack

from aicext._utils.types import BoolArray, FloatArray, IntArray

RANK_TOLERANCE = 1e-13
"""Singular values of centred columns, each divided by its uncentred norm, count above this."""

CLEARLY_INDEPENDENT = 100 * RANK_TOLERANCE
"""Columns with no singular value below this stay independent beside any that take no part in a dependence."""

_CELLS_PER_BLOCK = 1 << 17
_CELLS_WORTH_A_CROSS_PRODUCT = 1 << 12
_SAFE_EIGENVALUE = 1e-3


@dataclass(frozen=True)
class QRFactor:
    """All that least squares needs to know of a weighted matrix, whatever its number of rows.

    Means are kept apart from the factor of the centred columns, so that a column far from zero loses
    no precision, and models with and without an intercept share one pass over the rows.

    Attributes
    ----------
    mass : float
        The sum of the weights.
    mean : ndarray, shape (p,)
        Weighted column means.
    centred : ndarray, shape (p, p)
        Upper triangular R, where R'R is the weighted cross product of the centred columns.
        Its diagonal gives residual norms only after `take` has removed constant and aliased columns.
    remainder : ndarray, shape (p,), or 0
        What rounding took from `mean`. Far from zero, the gap between the means of two blocks needs it.
    """

    mass: float
    mean: FloatArray
    centred: FloatArray
    remainder: FloatArray | float = 0.0

    @classmethod
    def of(cls, matrix: FloatArray, weights: FloatArray | None = None) -> QRFactor:
        """Factorise `matrix` in blocks of rows that stay in the processor's cache."""
        nobs, width = matrix.shape
        step = max(_CELLS_PER_BLOCK // max(width, 1), 16 * width)
        blocks = (slice(start, start + step) for start in range(0, max(nobs, 1), step))
        return reduce(
            cls.merge,
            (cls._of_block(matrix[rows], None if weights is None else weights[rows]) for rows in blocks),
        )

    @classmethod
    def _of_block(cls, matrix: FloatArray, weights: FloatArray | None) -> QRFactor:
        nobs, width = matrix.shape
        row_weights = np.ones(nobs) if weights is None else weights
        mass = float(row_weights.sum())
        if mass == 0:
            return cls(0.0, np.zeros(width), np.zeros((width, width)))
        # Subtracting a row first makes a constant column exactly zero.
        origin = matrix[row_weights.argmax()]
        deviations = np.subtract(matrix, origin, dtype=np.float64)
        shift = row_weights @ deviations / mass
        deviations -= shift
        if weights is not None:
            deviations *= np.sqrt(weights)[:, None]
        factorise = triangle if matrix.size < _CELLS_WORTH_A_CROSS_PRODUCT else _tall_triangle
        mean = origin + shift
        return cls(mass, mean, factorise(deviations), (origin - mean) + shift)

    def merge(self, other: QRFactor) -> QRFactor:
        """Return the factor of both sets of rows together."""
        if self.mass == 0 or other.mass == 0:
            return self if other.mass == 0 else other
        mass = self.mass + other.mass
        gap = (other.mean - self.mean) + (other.remainder - self.remainder)
        between = np.sqrt(self.mass / mass * other.mass) * gap
        stacked = np.vstack([self.centred, other.centred, between])
        shift = self.remainder + gap * (other.mass / mass)
        mean = self.mean + shift
        return QRFactor(mass, mean, triangle(stacked), (self.mean - mean) + shift)

    def take(self, columns: IntArray | BoolArray) -> QRFactor:
        """Return the factor of some columns, in the order given."""
        return QRFactor(self.mass, self.mean[columns], triangle(self.centred[:, columns]))

    @cached_property
    def uncentred(self) -> FloatArray:
        """A (p + 1, p) matrix with the same cross product as the weighted columns."""
        return np.concatenate([self.mass**0.5 * self.mean[None], self.centred])

    @cached_property
    def norms(self) -> FloatArray:
        """Uncentred column norms, with 1 for a column of zeros so that it is safe to divide."""
        norms: FloatArray = np.sqrt(np.vecdot(self.uncentred.T, self.uncentred.T))
        return np.where(norms > 0, norms, 1.0)

    @cached_property
    def intercept(self) -> int | None:
        """The first column that is constant and not zero."""
        constant = (~self.centred.any(axis=0) & (self.mean != 0)).nonzero()[0]
        return int(constant[0]) if constant.size else None

    def independent(self, masks: BoolArray | None = None) -> BoolArray:
        """Drop aliased columns from each row of `masks`, or from all columns, so that its sum is its rank.

        Of columns that depend on each other the intercept is kept, and then the earlier ones. The exception
        is a column that only a nearly cancelling sum of earlier ones gives, as a duration after two
        timestamps. It holds digits that they have lost, so one of them goes in its place.
        """
        if masks is None:
            every = np.ones(self.mean.size, dtype=bool)
            full_rank = self._dependence(self.intercept is not None).entangled.size == 0
            return every if full_rank else np.asarray(self.independent(every[None])[0])
        kept = masks.copy()
        centre = np.zeros(len(masks), dtype=bool) if self.intercept is None else masks[:, self.intercept]
        for centred in (False, True):
            rows = (centre == centred).nonzero()[0]
            if rows.size and (dependence := self._dependence(centred)).entangled.size:
                kept[rows] = dependence.independent(masks[rows])
        return kept

    def entangled(self, centred: bool) -> BoolArray:
        """Mark the columns that some subset, with the intercept or without, may drop as aliased."""
        marks = np.zeros(self.mean.size, dtype=bool)
        marks[self._dependence(centred).entangled] = True
        return marks

    def _dependence(self, centred: bool) -> _Dependence:
        return self._centred_dependence if centred else self._uncentred_dependence

    @cached_property
    def _centred_dependence(self) -> _Dependence:
        others = (np.arange(self.mean.size) != self.intercept).nonzero()[0]
        return _Dependence.among(self.centred / self.norms, others)

    @cached_property
    def _uncentred_dependence(self) -> _Dependence:
        return _Dependence.among(self.uncentred / self.norms, np.arange(self.mean.size))

    @cached_property
    def basis(self) -> Basis:
        """Coordinates in which the independent columns are orthogonal, each of mean square 1."""
        kept = self.independent().nonzero()[0]
        centre = np.zeros(self.mean.size)
        if self.intercept is not None:
            kept = np.concatenate([[self.intercept], kept[kept != self.intercept]])
            centre[kept[1:]] = self.mean[kept[1:]]
        root = triangle(np.concatenate([self.mass**0.5 * (self.mean - centre)[None], self.centred])[:, kept])
        root *= np.sign(root.diagonal())[:, None] / np.sqrt(self.mass or 1.0)
        constant = None if self.intercept is None else float(self.mean[self.intercept])
        return Basis(kept, centre, root, constant)


@dataclass(frozen=True)
class Basis:
    """A change from the columns of a design to well-conditioned ones with the same span.

    Attributes
    ----------
    kept : ndarray of int, shape (rank,)
        The independent columns, with the intercept first.
    centre : ndarray, shape (p,)
        What is subtracted from each column.
    root : ndarray, shape (rank, rank)
        The triangular factor of the kept, centred columns, for unit mass.
    constant : float or None
        The value of the intercept column, if there is one.
    """

    kept: IntArray
    centre: FloatArray
    root: FloatArray
    constant: float | None

    @cached_property
    def _inverse_root(self) -> FloatArray:
        return np.asarray(lapack.dtrtri(self.root)[0], dtype=np.float64) if self.kept.size else self.root

    def apply(self, matrix: FloatArray) -> FloatArray:
        """Return the (n, rank) conditioned columns of an (n, p) matrix."""
        columns = matrix[:, self.kept].astype(np.float64, copy=False)
        if self.constant is not None:
            columns -= np.outer(columns[:, 0] / self.constant, self.centre[self.kept])
        return columns @ self._inverse_root

    @cached_property
    def to_original(self) -> FloatArray:
        """The (p, rank) matrix that turns conditioned coefficients into the design's; 0 where aliased."""
        change = np.zeros((self.centre.size, self.kept.size))
        change[self.kept] = self._inverse_root
        if self.constant is not None:
            change[self.kept[0]] -= self.centre @ change / self.constant
        return change


def triangle(matrix: FloatArray) -> FloatArray:
    """Return the square upper triangular factor of a matrix of any shape."""
    nobs, width = matrix.shape
    root = np.zeros((width, width))
    if size := min(nobs, width):
        np.copyto(root[:size], lapack.dgeqrt(min(size, 16), matrix)[0][:size], where=_upper(width)[:size])
    return root


@lru_cache(maxsize=32)
def _upper(width: int) -> BoolArray:
    return np.tri(width, dtype=bool).T


def block_diagonal(parts: Sequence[FloatArray]) -> FloatArray:
    """Do as SciPy's ``block_diag``, whose checks take longer than a step of a small fit."""
    if len(parts) == 1:
        return parts[0]
    whole = np.zeros((sum(part.shape[0] for part in parts), sum(part.shape[1] for part in parts)))
    row = column = 0
    for part in parts:
        whole[row : (row := row + part.shape[0]), column : (column := column + part.shape[1])] = part
    return whole


def _tall_triangle(matrix: FloatArray) -> FloatArray:
    """Factorise through the cross product, which is several times faster, where that loses nothing."""
    cross = matrix.T @ matrix
    varying = np.flatnonzero(cross.diagonal())
    block = np.ix_(varying, varying)
    norms = np.sqrt(cross.diagonal()[varying])
    correlation = cross[block] / np.outer(norms, norms)
    _, unsafe = lapack.dpotrf(correlation - _SAFE_EIGENVALUE * np.eye(varying.size))
    if unsafe or not np.isfinite(correlation).all():
        return triangle(matrix)
    root = np.zeros_like(cross)
    root[block] = np.linalg.cholesky(correlation).T * norms
    return root


def accurate_product(left: FloatArray, right: FloatArray) -> FloatArray:
    """Return ``left @ right`` with about six more digits where its terms cancel.

    Both matrices are split into a head of few bits and the rest. The product of the heads is exact, and
    the other products are so small that their rounding hardly matters (Ozaki's error-free splitting).
    """
    bits = (52 - left.shape[1].bit_length()) // 2

    def unit(matrix: FloatArray, axis: int) -> FloatArray:
        return np.asarray(np.ldexp(1.0, np.frexp(np.abs(matrix).max(axis, keepdims=True, initial=0))[1]))

    def head(matrix: FloatArray, axis: int) -> FloatArray:
        step = unit(matrix, axis) / 2**bits
        return np.asarray(np.rint(matrix / step) * step)

    # Scaling by powers of two is exact, and puts terms in different units on one footing.
    units = unit(left, 0)
    left, right = left / units, right * units.T
    left_head, right_head = head(left, 1), head(right, 0)
    return np.asarray(
        left_head @ right_head + (left_head @ (right - right_head) + (left - left_head) @ right)
    )


@dataclass(frozen=True)
class _Dependence:
    """The rank rule for subsets of `columns` of `scaled`. Only the `entangled` ones can be aliased."""

    scaled: FloatArray
    columns: IntArray
    entangled: IntArray

    @classmethod
    def among(cls, scaled: FloatArray, columns: IntArray) -> _Dependence:
        scaled = scaled[scaled.any(axis=1)]
        own = scaled[:, columns]
        if np.count_nonzero(np.linalg.svd(own, compute_uv=False) > RANK_TOLERANCE) == columns.size:
            return cls(scaled, columns, columns[:0])
        _, singular, right = np.linalg.svd(own)
        rank, lengths = np.count_nonzero(singular > CLEARLY_INDEPENDENT), np.linalg.norm(own, axis=0)
        share = np.linalg.norm(right[rank:], axis=0)
        involved = (share * lengths > RANK_TOLERANCE / 10) | (share > 1e-6)
        # A near copy can stand in for a column of a dependence, in the subsets that lack that column.
        inflation = lengths * np.linalg.norm(right[:rank] / singular[:rank, None], axis=0)
        involved |= inflation > CLEARLY_INDEPENDENT / RANK_TOLERANCE
        return cls(scaled, columns, columns[involved])

    @cached_property
    def _entangled_root(self) -> FloatArray:
        root = triangle(self.scaled[:, self.entangled])
        return root[root.any(axis=1)]

    def independent(self, masks: BoolArray) -> BoolArray:
        """Decide once for all the masks that agree in their entangled columns."""
        kept = masks.copy()
        patterns, pattern_of_row = unique_rows(masks[:, self.entangled])
        decided, least = _independent_patterns(self._entangled_root, patterns)
        kept[:, self.entangled] = decided[pattern_of_row]
        # Near the tolerance the other columns can tip the balance. A model must get the same rank whatever
        # design it is part of, so such a one is judged on all of its own columns.
        close = (least < CLEARLY_INDEPENDENT)[pattern_of_row].nonzero()[0]
        if close.size and self.entangled.size < self.columns.size:
            cells = np.ix_(close, self.columns)
            kept[cells] = _independent_patterns(self.scaled[:, self.columns], masks[cells])[0]
        return kept


def _null_space(scaled: FloatArray) -> FloatArray:
    """Return, as orthonormal rows, the combinations of the columns that are no longer than the tolerance."""
    _, singular, right = np.linalg.svd(scaled)
    return np.asarray(right[np.count_nonzero(singular > RANK_TOLERANCE) :])


def _independent_patterns(scaled: FloatArray, patterns: BoolArray) -> tuple[BoolArray, FloatArray]:
    """Return the columns to keep of each pattern, and their least singular value."""
    kept, least = np.zeros_like(patterns), np.empty(len(patterns))
    size = int(patterns.sum(axis=1).max())
    step = max(8 * _CELLS_PER_BLOCK // max(size * len(scaled), 1), 1)
    for start in range(0, len(patterns), step):
        rows = np.arange(start, min(start + step, len(patterns)))
        columns = np.argsort(~patterns[rows], axis=1, kind="stable")[:, :size]
        vectors = scaled.T[columns] * patterns[rows[:, None], columns][..., None]
        kept[rows[:, None], columns] = guess = _leaves_a_residual(vectors.copy())
        singular = np.linalg.svd(vectors * guess[..., None], compute_uv=False)
        padded = np.pad(singular, [(0, 0), (1, size)], constant_values=[(0, 0), (np.inf, 0)])
        least[rows] = padded[np.arange(rows.size), guess.sum(axis=1)]
    # A short residual proves a dependence, but long ones do not prove independence.
    for row in (least <= RANK_TOLERANCE).nonzero()[0]:
        kept[row] = patterns[row]
        while (null := _null_space(scaled[:, kept[row]])).size:
            kept[row, kept[row].nonzero()[0][_most_involved(null)]] = False
        least[row] = np.linalg.svd(scaled[:, kept[row]], compute_uv=False).min(initial=np.inf)
    return kept, least


def _leaves_a_residual(vectors: FloatArray) -> BoolArray:
    """Mark the vectors of each stack that the marked ones before them do not span. Overwrites `vectors`."""
    marks = np.zeros(vectors.shape[:2], dtype=bool)
    for j in range(vectors.shape[1]):
        vector, later = vectors[:, j : j + 1], vectors[:, j + 1 :]
        square = vector @ vector.mT
        marks[:, j] = square[:, 0, 0] > RANK_TOLERANCE**2
        if marks[:, j].any():
            later -= later @ vector.mT / np.where(marks[:, j, None, None], square, np.inf) * vector
    return marks


def _most_involved(null: FloatArray) -> list[int]:
    """Choose one column to drop for each row of a null space: the last of those with a large share in it.

    Dropping a column with a small share could also lift the singular values over the tolerance, but the
    others would not span it, and the model would lose a regressor.
    """
    chosen = []
    for _ in range(len(null)):
        share = np.linalg.norm(null, axis=0)
        chosen.append(int((share > 0.3 * share.max()).nonzero()[0][-1]))
        direction = null[:, chosen[-1]] / share[chosen[-1]]
        null = null - np.outer(direction, direction @ null)
    return chosen


def unique_rows(masks: BoolArray) -> tuple[BoolArray, IntArray]:
    """Return the distinct rows of a Boolean matrix, and each row's place among them."""
    packed = np.packbits(masks, axis=1)
    words = np.zeros((len(masks), max(8, -(-packed.shape[1] // 8) * 8)), dtype=np.uint8)
    words[:, : packed.shape[1]] = packed
    keys = words.view(np.uint64 if words.shape[1] == 8 else f"V{words.shape[1]}").ravel()
    _, first, place = np.unique(keys, return_index=True, return_inverse=True)
    return masks[first], place
