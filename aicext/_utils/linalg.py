"""The triangular factor of a weighted matrix, and the well-conditioned columns that follow from it.

Blocks of rows are factorised separately and merged, so the rows need never be in memory together. The
merging of means and centred squares is that of Chan, Golub and LeVeque (1983), "Algorithms for computing the
sample variance", applied to triangular factors in place of sums of squares.
"""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy.linalg import lapack

from aicext._utils.blocks import blocks
from aicext._utils.matrices import triangle
from aicext._utils.parallel import one_blas_thread
from aicext._utils.rank import Dependence
from aicext._utils.types import BoolArray, FloatArray, IntArray

_CELLS_PER_BLOCK = 1 << 17
_CELLS_WORTH_A_CROSS_PRODUCT = 1 << 12
_SAFE_EIGENVALUE = 1e-3
_ROUNDING_SHARE = 1e-10


@dataclass(frozen=True)
class QRFactor:
    """All that least squares needs to know of a weighted matrix, whatever its number of rows.

    Means are kept apart from the factor of the centred columns, so that a column far from zero loses
    no precision, and models with and without an intercept share one pass over the rows.

    Attributes
    ----------
    total_weight : float
        The sum of the weights.
    mean : ndarray, shape (p,)
        Weighted column means.
    centred : ndarray, shape (p, p)
        Upper triangular R, where R'R is the weighted cross product of the centred columns.
        Its diagonal gives residual norms only after `take` has removed constant and aliased columns.
    remainder : ndarray, shape (p,), or 0
        What rounding took from `mean`. Far from zero, the gap between the means of two blocks needs it.
    """

    total_weight: float
    mean: FloatArray
    centred: FloatArray
    remainder: FloatArray | float = 0.0

    @classmethod
    def of(cls, matrix: FloatArray, weights: FloatArray | None = None) -> QRFactor:
        """Factorise `matrix` in blocks of rows that stay in the processor's cache."""
        nobs, width = matrix.shape
        pieces = blocks(max(nobs, 1), max(_CELLS_PER_BLOCK // max(width, 1), 16 * width))
        factors = (cls._of_block(matrix[rows], None if weights is None else weights[rows]) for rows in pieces)
        # Each block calls NumPy's BLAS and then SciPy's, whose waiting threads would compete for the cores.
        with one_blas_thread() if matrix.size >= _CELLS_WORTH_A_CROSS_PRODUCT else nullcontext():
            return reduce(cls.merge, factors)

    @classmethod
    def _of_block(cls, matrix: FloatArray, weights: FloatArray | None) -> QRFactor:
        nobs, width = matrix.shape
        row_weights = np.ones(nobs) if weights is None else weights
        total_weight = float(row_weights.sum())
        if total_weight == 0:
            return cls(0.0, np.zeros(width), np.zeros((width, width)))
        # Subtracting a row first makes a constant column exactly zero.
        origin = matrix[row_weights.argmax()]
        deviations = np.subtract(matrix, origin, dtype=np.float64)
        shift = row_weights @ deviations / total_weight
        deviations -= shift
        if weights is not None:
            deviations *= np.sqrt(weights)[:, None]
        factorise = triangle if matrix.size < _CELLS_WORTH_A_CROSS_PRODUCT else _tall_triangle
        mean = origin + shift
        return cls(total_weight, mean, factorise(deviations), (origin - mean) + shift)

    def merge(self, other: QRFactor) -> QRFactor:
        """Return the factor of both sets of rows together."""
        if self.total_weight == 0 or other.total_weight == 0:
            return self if other.total_weight == 0 else other
        total_weight = self.total_weight + other.total_weight
        gap = (other.mean - self.mean) + (other.remainder - self.remainder)
        # The squares about the joint mean are those within each block plus this one row's, between them.
        between = np.sqrt(self.total_weight / total_weight * other.total_weight) * gap
        stacked = np.vstack([self.centred, other.centred, between])
        shift = self.remainder + gap * (other.total_weight / total_weight)
        mean = self.mean + shift
        return QRFactor(total_weight, mean, triangle(stacked), (self.mean - mean) + shift)

    def take(self, columns: IntArray | BoolArray) -> QRFactor:
        """Return the factor of some columns, in the order given."""
        return QRFactor(self.total_weight, self.mean[columns], triangle(self.centred[:, columns]))

    @cached_property
    def uncentred(self) -> FloatArray:
        """A (p + 1, p) matrix with the same cross product as the weighted columns."""
        return np.concatenate([self.total_weight**0.5 * self.mean[None], self.centred])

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

    def null_vectors(self) -> FloatArray:
        """Return for each aliased column a vector v with Xv = 0: the column less its regression on the rest.

        A column that takes no part in a dependence has exact zeros.
        """
        dropped = np.flatnonzero(~self.independent())
        null = np.zeros((self.mean.size, dropped.size))
        if 0 < dropped.size < self.mean.size:
            basis = self.basis
            null -= basis.to_original @ (basis.apply(self.uncentred).T @ self.uncentred[:, dropped])
        null /= self.total_weight
        null[dropped, np.arange(dropped.size)] = 1
        share = np.abs(null) * self.norms[:, None]
        return np.where(share > _ROUNDING_SHARE * share.max(axis=0, initial=0), null, 0)

    def _dependence(self, centred: bool) -> Dependence:
        return self._centred_dependence if centred else self._uncentred_dependence

    @cached_property
    def _centred_dependence(self) -> Dependence:
        others = (np.arange(self.mean.size) != self.intercept).nonzero()[0]
        return Dependence.among(self.centred / self.norms, others)

    @cached_property
    def _uncentred_dependence(self) -> Dependence:
        return Dependence.among(self.uncentred / self.norms, np.arange(self.mean.size))

    @cached_property
    def basis(self) -> Basis:
        """Coordinates in which the independent columns are orthogonal, each of mean square 1."""
        kept = self.independent().nonzero()[0]
        centre = np.zeros(self.mean.size)
        if self.intercept is not None:
            kept = np.concatenate([[self.intercept], kept[kept != self.intercept]])
            centre[kept[1:]] = self.mean[kept[1:]]
        root = triangle(
            np.concatenate([self.total_weight**0.5 * (self.mean - centre)[None], self.centred])[:, kept]
        )
        root *= np.sign(root.diagonal())[:, None] / np.sqrt(self.total_weight or 1.0)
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
        The triangular factor of the kept, centred columns, for a total weight of 1.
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
