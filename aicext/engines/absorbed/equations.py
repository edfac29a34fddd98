"""The normal equations of the effects of the absorbed factors, and their rank.

The dummies are D = [F, Z], with F for the factor that has the most levels and Z for the *further* factors.
Each row has one level of F, so F'WF is diagonal. Eliminating it, as crossed mixed models do, leaves
equations for the further effects alone, with the Schur complement S = Z'WZ − Z'WF (F'WF)⁻¹ F'WZ.

S is seldom formed. Conjugate gradients need only its products with vectors, which take one pass over the
pairs of levels that occur together. Only leverages and the variances of many predictions need its inverse.

References
----------
Abowd, Creecy and Kramarz (2002), Computing person and firm effects using linked longitudinal
employer-employee data, for conjugate gradients and for the connected groups that decide the rank.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack, solve_triangular
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg, splu

from aicext._utils.blocks import blocks
from aicext._utils.dummies import indicators
from aicext._utils.types import BoolArray, FloatArray, IntArray, Sparse
from aicext.design import MAX_COLUMNS
from aicext.errors import AicextError

if TYPE_CHECKING:
    from aicext.engines.absorbed.levels import Levels

_CELLS_PER_BLOCK = 1 << 20
_RELATIVE_RESIDUAL = 1e-9
_MOST_ITERATIONS = 1_000
# Up to this many solves are quicker than an inverse, and up to that many stand in for one that is too large.
_FEW_SOLVES, _MOST_SOLVES = 16, 1_000
# Of quantities near 1 that come from whole numbers, those below this are what rounding leaves of a 0.
_ROUNDING = 1e-9
# The same for a sum of squares over the rows.
_ROUNDING_OF_SQUARES = 1e-14
# A variance inflation factor magnifies the rounding error of S. Up to this one, three digits are left.
_MOST_INFLATION = 1e13

TOO_UNEQUAL = (
    "The weights are so unequal that rounding hides how the levels of the absorbed factors are linked. "
    "Leave out the rows whose weights are nearly 0."
)


@dataclass(frozen=True)
class Redundancy:
    """The effects that the rows do not determine.

    Those of a level without rows are such. So is a constant that is added to all the persons of a group of
    linked persons and firms, and taken from its firms.

    Attributes
    ----------
    aliased : ndarray of int
        Levels whose effects can be set to 0 without a change in the fit. The others' dummies are independent.
    null : sparse matrix, shape (levels, aliased)
        The changes in the effects that move no fitted value. Each is 1 at its own aliased level, and 0 at
        the other aliased ones.
    """

    aliased: IntArray
    null: Sparse

    @cached_property
    def free(self) -> IntArray:
        """The other levels, whose number is the rank of the dummies."""
        return np.delete(np.arange(self.null.shape[0]), self.aliased)

    def of_free_levels(self, effects: FloatArray) -> FloatArray:
        """Return effects of the `free` levels alone that give the same fitted values."""
        return np.asarray((effects - self.null @ effects[self.aliased])[self.free])

    def estimable(self, by_level: Sparse, size: FloatArray | float = 1.0) -> BoolArray:
        """Mark the rows whose combination of effects is determined, given the `size` of their entries."""
        return np.asarray(~(abs(by_level @ self.null).sum(axis=1) > _ROUNDING * size))


class EffectEquations:
    """The normal equations D'WD of the effects. G stands for their inverse, with 0 for aliased levels.

    Attributes
    ----------
    totals : ndarray
        The sum of the weights in each level of the first factor.
    """

    def __init__(self, levels: Levels, weights: FloatArray) -> None:
        self.levels, self.weights, self._n_first = levels, weights, levels.counts[0]
        self.totals = np.bincount(levels.codes[0], weights, self._n_first)
        self._inverse_totals = (self.totals > 0) / np.where(self.totals > 0, self.totals, 1.0)

    def __reduce__(self) -> tuple[Any, ...]:
        # A solver cannot be pickled, and an inverse is large, so they are made again when needed.
        return EffectEquations, (self.levels, self.weights)

    # The equations of the further effects

    @cached_property
    def _further_dummies(self) -> Sparse:
        return self.levels.dummies()[:, self._n_first :]

    @cached_property
    def shares(self) -> Sparse:
        """The means of the further dummies in each level of the first factor, (F'WF)⁻¹F'WZ."""
        codes = self.levels.codes[0]
        first = indicators(codes, self._n_first, self.weights * self._inverse_totals[codes])
        shares = sparse.csr_array(first.T @ self._further_dummies)
        shares.eliminate_zeros()
        return shares

    @cached_property
    def _parts(self) -> tuple[Sparse, Sparse]:
        """The sparse A and B for which S = A − B'B.

        A person who stays with one firm adds the same to both terms, so only those who move are in them.
        """
        moves = np.diff(self.shares.indptr) >= len(self.levels.counts)
        further, weights = self._further_dummies, self.weights * moves[self.levels.codes[0]]
        between = sparse.diags_array(np.sqrt(self.totals[moves])) @ self.shares[np.flatnonzero(moves)]
        return sparse.csr_array(further.T @ (sparse.diags_array(weights) @ further)), between

    @cached_property
    def _free(self) -> IntArray:
        """The further levels that are not aliased."""
        return np.asarray(self.redundancy.free[self.redundancy.free >= self._n_first] - self._n_first)

    @cached_property
    def _free_parts(self) -> tuple[Sparse, Sparse]:
        """The `_parts` without the aliased levels, which makes S positive definite."""
        squares, between = self._parts
        return squares[self._free][:, self._free], between[:, self._free]

    # Rank

    @cached_property
    def redundancy(self) -> Redundancy:
        """What the rows leave undetermined. It depends only on which rows have a weight."""
        empty = np.flatnonzero(self.totals == 0)
        of_empty = indicators(empty, sum(self.levels.counts)).T
        if not self.levels.several:
            return Redundancy(empty, sparse.csr_array(of_empty))
        aliased, null = self._connected_groups() if len(self.levels.counts) == 2 else self._dependences()
        whole = sparse.hstack([of_empty, sparse.vstack([-self.shares @ null, null])], format="csr")
        return Redundancy(np.append(empty, self._n_first + aliased), whole)

    def _connected_groups(self) -> tuple[IntArray, Sparse]:
        """Return the null space of S for two factors: a constant in each group of levels that rows link."""
        graph = sparse.block_array([[None, self.shares], [self.shares.T, None]])
        groups = connected_components(graph, directed=False)[1][self._n_first :]
        _, firsts, codes = np.unique(groups, return_index=True, return_inverse=True)
        return firsts, indicators(codes, firsts.size)

    def _dependences(self) -> tuple[IntArray, Sparse]:
        """Return the same for more factors, for which no count of groups gives it, by a pivoted Cholesky."""
        # Unequal weights change no rank, but could make a pivot look like rounding error.
        unweighted = EffectEquations(self.levels, np.sign(self.weights))
        squares, between = unweighted._parts
        scale = np.maximum(squares.diagonal(), 1.0) ** -0.5
        scaled = (squares - between.T @ between).toarray() * scale * scale[:, None]
        root, order, rank, _ = lapack.dpstrf(scaled, tol=_ROUNDING, overwrite_a=True)
        # LAPACK takes the first pivot whatever the tolerance.
        rank, order = rank * (root[0, 0] ** 2 > _ROUNDING), order - 1
        null = np.eye(order.size, order.size - rank, -rank)
        null[:rank] = -solve_triangular(root[:rank, :rank], root[:rank, rank:])
        null *= scale[order, None]
        unweighted._check_null(null[np.argsort(order)] @ np.cos(np.arange(null.shape[1])))
        null /= scale[order[rank:]]
        return order[rank:], sparse.csr_array(null * (np.abs(null) > _ROUNDING))[np.argsort(order)]

    def _check_null(self, effects: FloatArray) -> None:
        """Refuse unless these further effects, a mixture of the null vectors found, move no fitted value.

        Along a long chain a pivot can be tiny without being 0. The rows tell the two apart, since their sum
        of squares has twice the digits of S.
        """
        moved = self._further_dummies @ effects - (self.shares @ effects)[self.levels.codes[0]]
        if self.weights @ moved**2 > _ROUNDING_OF_SQUARES:
            raise AicextError(
                "The levels of these absorbed factors are linked by such long chains that rounding hides how "
                "many of their effects are free. Merge the levels of one, or leave it out: any two factors "
                "can be absorbed."
            )

    # Solving

    def solve_further(self, sides: FloatArray) -> FloatArray:
        """Return S⁻¹ times each row of `sides`, shape (rows, further levels), to some nine digits."""
        if self._is_worth_inverting(len(sides)):
            return np.asarray(sides @ self._inverse)
        solved = np.zeros_like(sides)
        for side, found in zip(sides[:, self._free], solved, strict=True):
            if side.any():
                found[self._free] = self._solver(side)
        return solved

    def _is_worth_inverting(self, solves: int) -> bool:
        size = self.shares.shape[1]
        # An inverse takes size³ steps, and the iterations of one solve are worth some thousands per entry.
        is_quicker = solves > _FEW_SOLVES and size**3 < 10_000 * solves * self.shares.nnz
        return "_inverse" in vars(self) or (size <= MAX_COLUMNS and (is_quicker or solves > _MOST_SOLVES))

    @cached_property
    def _solver(self) -> Callable[[FloatArray], FloatArray]:
        """Solve by conjugate gradients, or once they prove slow, by a sparse factorisation.

        They are slow where levels are linked only in long chains, and just there the factors stay sparse.
        """
        squares, between = self._free_parts
        across = sparse.csr_array(between.T)
        schur = LinearOperator(squares.shape, lambda v: squares @ v - across @ (between @ v), dtype=float)
        diagonal = sparse.diags_array(1 / squares.diagonal())
        factorised: list[Any] = []

        def solve(side: FloatArray) -> FloatArray:
            if not factorised:
                found, unfinished = cg(
                    schur, side, rtol=_RELATIVE_RESIDUAL, maxiter=_MOST_ITERATIONS, M=diagonal
                )
                if not unfinished:
                    return np.asarray(found)
                matrix = sparse.csc_array(squares - across @ between)
                factorised.append(splu(matrix, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}))
            return np.asarray(factorised[0].solve(side))

        return solve

    @cached_property
    def _inverse(self) -> FloatArray:
        squares, between = self._free_parts
        inverse = np.zeros((self.shares.shape[1],) * 2)
        if self._free.size:
            root, singular = lapack.dpotrf((squares - between.T @ between).toarray(), overwrite_a=True)
            upper = root if singular else lapack.dpotri(root, overwrite_c=True)[0]
            if singular or (upper.diagonal() * squares.diagonal()).max() > _MOST_INFLATION:
                raise AicextError(TOO_UNEQUAL)
            upper += np.triu(upper, 1).T
            inverse[np.ix_(self._free, self._free)] = upper
        return inverse

    def _reduced(self, by_level: Sparse) -> Sparse:
        """Return the right sides for the further effects, once the first factor's are eliminated."""
        return by_level[:, self._n_first :] - by_level[:, : self._n_first] @ self.shares

    def _solved_further(self, by_level: Sparse) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield batches of rows a, with the part of Ga that belongs to the further levels."""
        count, size = by_level.shape[0], self.shares.shape[1]
        if size > MAX_COLUMNS and count > _MOST_SOLVES:
            raise AicextError(
                f"With more than {MAX_COLUMNS:,} absorbed levels beside those of the largest factor, "
                f"leverages and the errors of predictions are limited to {_MOST_SOLVES:,} rows. Ask for "
                "intervals on fewer rows at a time, or for predict(), which has no limit. For a bias, use "
                '"parametric", and in place of HC2 or HC3 use HC1. Or take a sample with fewer levels.'
            )
        inverse = self._inverse if self._is_worth_inverting(count) else None
        first, further = by_level[:, : self._n_first], by_level[:, self._n_first :]
        # Rows of the same first level stand together, so that they share its product with the inverse.
        order = np.argsort(abs(first) @ np.arange(self._n_first))
        for batch in blocks(count, _CELLS_PER_BLOCK // size):
            rows = order[batch]
            if inverse is None:
                yield rows, self.solve_further(self._reduced(by_level[rows]).toarray())
            else:
                used = np.unique(first[rows].indices)
                yield rows, further[rows] @ inverse - first[rows][:, used] @ (self.shares[used] @ inverse)

    def solved(self, by_level: Sparse) -> Iterator[tuple[IntArray | slice, Sparse]]:
        """Yield batches of the rows a of a sparse matrix, with Ga."""
        first = by_level[:, : self._n_first] @ sparse.diags_array(self._inverse_totals)
        if not self.levels.several:
            yield slice(None), first
            return
        for rows, further in self._solved_further(by_level):
            for part in blocks(rows.size, _CELLS_PER_BLOCK // by_level.shape[1]):
                own = first[rows[part]] - further[part] @ self.shares.T
                yield rows[part], sparse.csr_array(np.hstack([own, further[part]]))

    def products(self, left: Sparse, right: Sparse | None = None) -> FloatArray:
        """Return a'Gb for each row a of `left` and the same row b of `right`, by default of `left`."""
        right = left if right is None else right
        found = np.asarray((left * right)[:, : self._n_first] @ self._inverse_totals)
        if self.levels.several:
            for rows, further in self._solved_further(left):
                found[rows] += (self._reduced(right[rows]) * further).sum(axis=1)
        return found

    @cached_property
    def variances(self) -> FloatArray:
        """The variance of each row's sum of effects, in units of that of an error with a weight of 1."""
        if not self.levels.several:
            return np.asarray(self._inverse_totals[self.levels.codes[0]])
        return self.products(self.levels.dummies())
