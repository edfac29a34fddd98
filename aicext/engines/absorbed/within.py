"""Centre columns within the levels of the absorbed factors, and reduce them for least squares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import TypeAlias

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import FloatArray
from aicext.engines.absorbed.equations import TOO_UNEQUAL, EffectEquations
from aicext.engines.absorbed.levels import Levels
from aicext.engines.linear.squares import LeastSquares
from aicext.errors import AicextError

Blocks: TypeAlias = Callable[[], Iterable[tuple[slice, FloatArray]]]
"""A matrix, as a function that yields ranges of its rows with their values."""

ALL_ROWS = slice(None)

_MOST_PASSES = 8
# A pass that gains only this share of what is left of a sum of squares is the last that a column needs.
_NEGLIGIBLE_GAIN = 1e-15


@dataclass(frozen=True)
class LevelMeans:
    """The weighted regression of some columns on the dummies. With one factor, that is their means by level.

    A mean is held as the value of one of the level's rows plus a shift. So a column that is constant within
    the first factor's levels becomes exactly zero, and one that lies far from zero keeps its digits.

    Attributes
    ----------
    equations : EffectEquations
    origin, shift : ndarray, shape (columns, levels of the first factor)
        Both are 0 where a resample has lost the level.
    further : ndarray, shape (columns, further levels)
        The effects of the other factors' levels.
    """

    equations: EffectEquations
    origin: FloatArray
    shift: FloatArray
    further: FloatArray

    @classmethod
    def of(cls, levels: Levels, weights: FloatArray, width: int, blocks: Blocks) -> LevelMeans:
        """Take the means of a matrix of `width` columns. One factor takes one pass over its blocks."""
        count = levels.counts[0]
        seen, (origin, sums) = np.zeros(count, dtype=bool), np.zeros((2, width, count))
        for rows, matrix in blocks():
            codes, own = levels.codes[0, rows], weights[rows]
            # Of the rows of each level that no earlier block had, any one will do.
            first = np.full(count, -1)
            is_new = ~seen[codes] & (own > 0)
            first[codes[is_new]] = np.flatnonzero(is_new)
            origin[:, first >= 0] = matrix[first[first >= 0]].T
            seen |= first >= 0
            for column, start, total in zip(matrix.T, origin, sums, strict=True):
                np.add.at(total, codes, own * (column - start[codes]))
        equations, further = levels.equations(weights), np.zeros((width, sum(levels.counts[1:])))
        shift = sums / np.where(seen, equations.totals, 1.0)
        means = cls(equations, origin, shift, further)
        return means._with_further_effects(blocks) if levels.several else means

    def _with_further_effects(self, blocks: Blocks) -> LevelMeans:
        """Regress what is left of the columns on the further dummies, until nothing more is gained.

        Each pass takes its residuals afresh from the rows, and so mends the error of the last. That brings a
        column which the dummies explain down to rounding error, where the rank rule can recognise it.
        """
        means, equations, count = self, self.equations, self.origin.shape[1]
        dummies, unfinished = equations.levels.dummies(equations.weights), np.ones(len(self.origin), bool)
        for _ in range(_MOST_PASSES):
            sums, squares = np.zeros((dummies.shape[1], len(self.origin))), np.zeros(len(self.origin))
            for rows, matrix in blocks():
                left = means.centre(matrix, rows)
                sums += dummies[rows].T @ left
                squares += equations.weights[rows] @ left**2
            rounding = (RANK_TOLERANCE / 10) ** 2 * means.size
            unfinished[squares <= rounding] = False
            sides = ((sums[count:] - equations.shares.T @ sums[:count]) * unfinished).T
            steps = equations.solve_further(sides)
            gains, shift = np.abs(np.vecdot(steps, sides)), means.shift - steps @ equations.shares.T
            means = LevelMeans(equations, self.origin, shift, means.further + steps)
            unfinished[gains <= np.maximum(_NEGLIGIBLE_GAIN * squares, rounding)] = False
            if not unfinished.any():
                return means
        raise AicextError(TOO_UNEQUAL)

    @cached_property
    def size(self) -> FloatArray:
        """Each column's weighted sum of squared effects, which sets the rounding error of `centre`.

        Along a chain of linked levels the effects can grow far larger than the fitted values, their sums.
        """
        equations = self.equations
        size = (self.origin + self.shift) ** 2 @ equations.totals
        for places in equations.levels.places[1:] - self.origin.shape[1]:
            size += self.further**2 @ np.bincount(places, equations.weights, self.further.shape[1])
        return np.asarray(size)

    @property
    def values(self) -> FloatArray:
        """The effects, shape (all levels, columns). Those of a row's levels sum to its fitted value."""
        return np.hstack([self.origin + self.shift, self.further]).T

    def centre(self, matrix: FloatArray, rows: slice = ALL_ROWS) -> FloatArray:
        """Return a range of the matrix's rows less their fitted values."""
        first, *others = self.equations.levels.places[:, rows]
        centred = matrix.T - self.origin.take(first, axis=1)
        centred -= self.shift.take(first, axis=1)
        for places in others:
            centred -= self.further.take(places - self.origin.shape[1], axis=1)
        return np.asarray(centred.T)

    def factor(self, blocks: Blocks) -> QRFactor:
        """Return the factor of the centred columns, in which one constant column stands for the dummies.

        The rank rule judges a column by its distance from zero, which a `QRFactor` knows from the mean. So
        each column is given the mean that restores the `size` of what was taken from it. That changes no
        fit but for its intercept.
        """
        weights = self.equations.weights
        pieces = (QRFactor.of(self.centre(matrix, rows), weights[rows]) for rows, matrix in blocks())
        within = reduce(QRFactor.merge, pieces)
        # What is left of a column that several factors explain together is rounding error, and not quite 0.
        varies = (within.centred**2).sum(axis=0) > RANK_TOLERANCE**2 * self.size
        return QRFactor(
            within.total_weight, np.sqrt(self.size / within.total_weight), within.centred * varies
        )


def centred_within(levels: Levels, weights: FloatArray, matrix: FloatArray) -> FloatArray:
    """Return a matrix less its weighted means within the levels."""
    return LevelMeans.of(levels, weights, matrix.shape[1], lambda: [(ALL_ROWS, matrix)]).centre(matrix)


def factor_within(levels: Levels, matrix: FloatArray) -> QRFactor:
    """Return the `LevelMeans.factor` of a constant and then the columns of a matrix."""
    ones = np.ones(len(matrix))
    whole = [(ALL_ROWS, np.column_stack([ones, matrix]))]
    return LevelMeans.of(levels, ones, matrix.shape[1] + 1, lambda: whole).factor(lambda: whole)


def reduced_within(
    levels: Levels,
    width: int,
    exog: Blocks,
    endog: FloatArray,
    offset: FloatArray | None = None,
    precision: FloatArray | None = None,
    freq: FloatArray | None = None,
) -> tuple[LevelMeans, LeastSquares]:
    """Return the means of [X y] in the levels, and the rows as reduced after centring them.

    `exog` yields the `width` columns of X, whose first must be constant. The other arguments are those of
    `LeastSquares.of`.
    """
    target = endog if offset is None else endog - offset
    weights = (
        np.ones(endog.size) * (1.0 if freq is None else freq) * (1.0 if precision is None else precision)
    )

    def blocks() -> Iterator[tuple[slice, FloatArray]]:
        # Stacking the transposes leaves each column contiguous.
        return ((rows, np.vstack([own.T, target[rows]]).T) for rows, own in exog())

    means = LevelMeans.of(levels, weights, width + 1, blocks)
    sums = LeastSquares.of(np.empty((endog.size, 0)), endog, offset, precision, freq)
    absorbed = means.equations.redundancy.free.size - 1
    factor = means.factor(blocks)
    return means, replace(sums, factor=factor, rows=sums.rows - absorbed, absorbed=absorbed)
