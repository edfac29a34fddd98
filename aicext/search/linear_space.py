"""A linear search as plain arrays, which is all that the compiled kernel sees of it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aicext._linalg import RANK_TOLERANCE, Factor, triangle
from aicext._types import BoolArray, FloatArray, IntArray
from aicext.engines.linear_squares import LeastSquares
from aicext.search.rules import Rules

FREE, TAKE, DROP, IN, OUT = range(5)
"""What a node has decided about a term. TAKE and DROP become IN and OUT once its residuals reflect them."""

SCOUTED_PRICES = (1.0, 0.6, 1.6, 0.3, 3.0, 1.0)
"""Multiples of a column's price that the root tries, last first, to close the ranks far from the best."""


class Space(NamedTuple):
    """The free terms of a search, after regression on the kept ones. Ranks and sizes count from those.

    Attributes
    ----------
    vectors : ndarray, shape (columns + 1, dimensions)
        The terms' columns, each divided by its uncentred norm, and then the response.
    starts : ndarray of int, shape (terms + 1,)
        Term t has ``vectors[starts[t]:starts[t + 1]]``, at least one.
    doubt : ndarray, shape (columns + 1,)
        A column whose residual is no longer than this may be aliased; 0 for one that never is.
    closure, excludes : ndarray of bool, shape (terms, terms)
        As in `Rules`.
    saturated : int
        The rank at which a model fits every row.
    perfect : float
        An RSS at which a fit is perfect beyond doubt.
    """

    vectors: FloatArray
    starts: IntArray
    doubt: FloatArray
    closure: BoolArray
    excludes: BoolArray
    min_terms: int
    max_terms: int
    saturated: int
    perfect: float


class Nodes(NamedTuple):
    """Subtrees that are still to be searched, one per row.

    Attributes
    ----------
    states : ndarray of int8, shape (nodes, terms)
    least : ndarray, shape (nodes, columns + 1)
        For each rank, an RSS below that of any of the subtree's models with that rank.
    tilts : ndarray, shape (nodes, columns)
        Where the relaxation starts.
    markup : ndarray, shape (nodes,)
        The price of a term of one column, as a multiple of what the criterion charges. It stands in for
        the limits on the number of terms.
    scouting : ndarray of int, shape (nodes,)
        How many other prices are still to be tried before the node branches.
    clean : ndarray of bool, shape (nodes,)
        Whether the free columns are known to be well conditioned, which those below then are too.
    """

    states: NDArray[np.int8]
    least: FloatArray
    tilts: FloatArray
    markup: FloatArray
    scouting: IntArray
    clean: BoolArray

    @classmethod
    def root(cls, space: Space) -> Nodes:
        """Return the whole space as one node."""
        states, ranks = np.full((1, len(space.closure)), FREE, dtype=np.int8), len(space.vectors)
        scouting = np.full(1, len(SCOUTED_PRICES) - 1, dtype=np.intp)
        return cls(states, np.zeros((1, ranks)), np.zeros((1, ranks - 1)), np.ones(1), scouting, np.zeros(1, bool))

    def take(self, rows: IntArray) -> Nodes:
        """Return copies of some nodes."""
        return Nodes._make(part[rows] for part in self)

    def with_room(self, rows: int) -> Nodes:
        """Return a stack that begins with this one node. The other rows cost no memory until they are used."""
        stack = Nodes._make(np.empty((rows, *part.shape[1:]), part.dtype) for part in self)
        for target, part in zip(stack, self, strict=True):
            target[:1] = part
        return stack


def reduce_to_space(squares: LeastSquares, spans: BoolArray, rules: Rules) -> tuple[Space, int, float]:
    """Return the space, the rank of the kept terms, and the relative error that an RSS may have.

    Row t of `spans` marks the design's columns that span term t.
    """
    exog, free = squares.exog, np.flatnonzero(rules.free)
    kept = exog.independent(spans[rules.keep].any(axis=0)[None])[0]
    centred = exog.intercept is not None and bool(kept[exog.intercept])
    own = _own_columns(exog, spans, rules)
    term_of, columns = own.nonzero()
    matrix = squares.factor.centred if centred else squares.factor.uncentred
    scaled = matrix / np.append(exog.norms, 1.0)
    regressors = np.flatnonzero(kept & scaled[:, :-1].any(axis=0))
    residuals = triangle(scaled[:, [*regressors, *columns, -1]])[regressors.size :, regressors.size :]
    lengths = np.linalg.norm(scaled[:, :-1], axis=0)
    entangled = exog.entangled(centred)
    # A column far from zero hands the rounding error of its mean on to those that depend on it.
    shortest = lengths[entangled & (lengths > RANK_TOLERANCE)].min(initial=1.0)
    doubt = entangled * np.maximum(lengths * max(1e-6, 1e-11 / shortest), 100 * RANK_TOLERANCE)
    size = int(rules.size(rules.keep))
    space = Space(
        vectors=np.ascontiguousarray(residuals[residuals.any(axis=1)].T),
        starts=np.searchsorted(term_of, np.arange(free.size + 1)),
        doubt=np.append(doubt[columns], 0.0),
        closure=np.ascontiguousarray(rules.closure[np.ix_(free, free)]),
        excludes=np.ascontiguousarray(rules.excludes[np.ix_(free, free)]),
        min_terms=rules.min_terms - size,
        max_terms=rules.max_terms - size,
        saturated=squares.rows - int(kept.sum()),
        perfect=float(0.1 * RANK_TOLERANCE * np.linalg.norm(squares.factor.uncentred[:, -1])) ** 2,
    )
    return space, int(kept.sum()), _relative_error(scaled[:, :-1])


def _own_columns(exog: Factor, spans: BoolArray, rules: Rules) -> BoolArray:
    """Return each free term's columns, less those aliased in every model that holds it (empty cells)."""
    own = spans[rules.free]
    context = (rules.closure[rules.free] | rules.keep).astype(np.float32) @ spans.astype(np.float32) > 0
    useful = own & exog.independent(context)
    return np.where(useful.any(axis=1, keepdims=True), useful, own)


def _relative_error(scaled: FloatArray) -> float:
    lengths = np.linalg.norm(scaled, axis=0)
    varying = lengths > RANK_TOLERANCE
    singular = np.linalg.svd(scaled[:, varying] / lengths[varying], compute_uv=False)
    return float(1e-9 + 1e-15 / singular[singular > RANK_TOLERANCE].min(initial=1.0))
