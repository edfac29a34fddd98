"""A least squares search reduced to the plain arrays that the compiled kernel works on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from aicext._utils.linalg import CLEARLY_INDEPENDENT, RANK_TOLERANCE, QRFactor, triangle
from aicext._utils.parallel import one_blas_thread
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.design import Design
from aicext.engines.linear.squares import LeastSquares
from aicext.search.exact.linear.rounding import RoundingMargin
from aicext.search.protocol import Clock
from aicext.search.rules import Rules, reached


class Findings(NamedTuple):
    """What the kernel learns of a batch of nodes.

    Attributes
    ----------
    rss, low, high : ndarray, shape (nodes,)
        The RSS of the taken terms, and the least and the most that their rank can be.
    bound : ndarray, shape (nodes,)
        Below RSS + price × rank + surcharge × added terms for every model of the node; NaN if there is none.
    added_rss, added_rank : ndarray, shape (nodes, terms)
        No more than the RSS with this one term added, and than it adds to the rank. Not for a clean node
        that was relaxed.
    priced : ndarray, shape (nodes, terms)
        How many of the term's columns were well enough conditioned to enter the relaxation.
    rise_without, rise_with, share, part : ndarray, shape (nodes, terms)
        How far the bound rises once the term is decided, how much of it the relaxation uses, and the sum of
        squares of its fitted values.
    """

    rss: FloatArray
    low: FloatArray
    high: FloatArray
    bound: FloatArray
    added_rss: FloatArray
    added_rank: FloatArray
    priced: FloatArray
    rise_without: FloatArray
    rise_with: FloatArray
    share: FloatArray
    part: FloatArray


@dataclass(frozen=True, eq=False)
class Space:
    """The free terms of a search, after regression on the kept ones. Ranks and sizes count from those.

    Attributes
    ----------
    vectors : ndarray, shape (columns + 1, dimensions)
        The terms' columns, each of length 1 before the regression, and then the response.
    starts : ndarray of int, shape (terms + 1,)
        Term t has ``vectors[starts[t]:starts[t + 1]]``, at least one.
    doubt : ndarray, shape (columns + 1,)
        A column whose residual is no longer than this may be aliased; 0 for one that never is.
    needs, needed_by, excludes : callable
        Take masks of terms to the terms that any of them needs, is needed by, or excludes.
    saturated : int
        The rank at which a model fits every row.
    perfect : float
        An RSS at which a fit is perfect beyond doubt.
    ranks : ndarray of int, shape (columns + 1,)
        The rank of the whole model, for each rank counted from the kept terms.
    margin : RoundingMargin
    hopeless : callable
        Takes masks of the taken and the free terms, and the RSS of the taken ones. Tells which nodes are
        known to hold no model with a score.
    """

    rules: Rules
    vectors: FloatArray
    starts: IntArray
    doubt: FloatArray
    needs: Callable[[BoolArray], BoolArray]
    needed_by: Callable[[BoolArray], BoolArray]
    excludes: Callable[[BoolArray], BoolArray]
    min_terms: int
    max_terms: int
    saturated: int
    perfect: float
    ranks: IntArray
    margin: RoundingMargin
    hopeless: Callable[[BoolArray, BoolArray, FloatArray], BoolArray] | None = None

    @cached_property
    def widths(self) -> IntArray:
        """How many columns each term has."""
        return np.diff(self.starts)

    def limits(self, rss: FloatArray) -> FloatArray:
        """Add room for rounding to the most RSS wanted at each of `ranks`. Below 0 means that none is."""
        response = self.vectors[-1]
        raised = self.margin.raised(rss.clip(0, 2 * response @ response))
        return np.where((rss >= 0) & (np.arange(rss.size) < self.saturated), raised, -1.0)

    def term_masks(self, models: BoolArray) -> BoolArray:
        """Turn masks of the free terms into masks of all terms, less those that the rules forbid."""
        masks = np.tile(self.rules.keep, (len(models), 1))
        masks[:, self.rules.free] = models
        return masks[self.rules.allows(masks)]

    def load_kernel(self, clock: Clock) -> None:
        """Run the kernel on no nodes, off the clock: compiling it once is no part of a search."""
        clock.expired()
        elapsed, nothing = clock.elapsed, np.empty((0, self.widths.size), dtype=bool)
        self.last_steps(nothing, nothing, np.ones(1))
        clock.expired()
        clock.elapsed = elapsed

    def examine(
        self, taken: BoolArray, free: BoolArray, clean: BoolArray, pricing: FloatArray, tilts: FloatArray
    ) -> Findings:
        """Run the kernel, which is imported and compiled only now."""
        from aicext.search.exact.linear.kernel.examine import examine

        by_node, by_term = np.full((len(taken), 4), np.nan), np.zeros((*taken.shape, 7))
        examine(
            self.vectors,
            self.starts,
            self.doubt,
            self.margin.negligible,
            taken,
            free,
            clean,
            pricing,
            tilts,
            by_node,
            by_term,
        )
        return Findings(*by_node.T, *by_term.transpose(2, 0, 1))

    def last_steps(self, taken: BoolArray, free: BoolArray, limits: FloatArray) -> FloatArray:
        """Screen models, each as it is (the last column) and with any one of its `free` terms added.

        Returns each RSS as a share of the limit for its rank, so at most 1 where it may enter the list;
        inf where the rules forbid it. `taken` must hold all that its terms need.
        """
        count, size = len(taken), taken.sum(axis=1, keepdims=True)
        free = free & (size < self.max_terms) & ~self.excludes(taken) & ~self.needed_by(~taken)
        seen = self.examine(taken, free, np.zeros(count, bool), np.zeros((count, 3)), np.empty((count, 0)))
        rss = np.column_stack([seen.added_rss, seen.rss])
        rank = np.column_stack([seen.low[:, None] + seen.added_rank, seen.low]).astype(np.intp)
        # A rank is only known from below, so the highest limit from there on counts.
        limit = np.maximum.accumulate(limits[::-1])[::-1][rank]
        allowed = np.column_stack([free & (size + 1 >= self.min_terms), size >= self.min_terms]) & (limit > 0)
        return np.where(allowed, rss / limit, np.inf)

    def work(self, taken: BoolArray, free: BoolArray) -> FloatArray:
        """Estimate the multiplications that the kernel spends on the residuals of each node."""
        rank, width = taken @ self.widths, free @ self.widths
        return np.asarray(5e4 + (rank + 4.0) * (rank + width) * self.vectors.shape[1])


def with_term(taken: BoolArray, rows: IntArray, terms: IntArray) -> BoolArray:
    """Return the models that entries of `Space.last_steps` stand for."""
    return np.asarray(taken[rows] | (terms[:, None] == np.arange(taken.shape[1])))


def term_spans(design: Design, rules: Rules, exog: QRFactor) -> BoolArray | None:
    """Return for each term columns such that every model spans just those of its terms, if there are such.

    Where the coding of a term varies, the columns of all its codings serve: a contrast leaves out only what
    another term supplies. That fails for a contrast matrix of the user's that has too few columns.
    """
    spans = np.zeros((len(design.terms), len(design.column_names)), dtype=bool)
    for block in design.blocks:
        spans[block.term, block.columns] = True
    varying = np.bincount([block.term for block in design.blocks]) > 1
    for closure in rules.closure[varying]:
        pairs = closure | rules.closure | rules.keep
        coded = exog.independent(design.column_masks(design.code(pairs)))
        if (coded.sum(axis=1) != exog.independent(reached(pairs, spans)).sum(axis=1)).any():
            return None
    return spans


@one_blas_thread()
def reduce_to_space(
    squares: LeastSquares, design: Design, spans: BoolArray, rules: Rules, most_cancellation: float = np.inf
) -> Space:
    """Regress on the kept terms. Row t of `spans` marks the design's columns that span term t."""
    exog, free = squares.exog, np.flatnonzero(rules.free)
    kept = exog.independent(np.atleast_2d(spans[rules.keep].any(axis=0)))[0]
    centred = exog.intercept is not None and bool(kept[exog.intercept])
    own = _own_columns(exog, spans, rules)
    term_of, columns = own.nonzero()
    matrix = squares.factor.centred if centred else squares.factor.uncentred
    lengths = np.linalg.norm(matrix[:, :-1], axis=0)
    units = np.where(lengths > 0, lengths, 1.0)
    scaled = matrix / np.append(units, 1.0)
    regressors = np.flatnonzero(kept & (lengths > 0))
    root = triangle(scaled[:, [*regressors, *columns, -1]])
    residuals = root[regressors.size :, regressors.size :]
    # If each of m residuals is longer than √m t times the sum of its coefficients, no singular value is below
    # t. The rank rule measures columns by their uncentred norms.
    entangled = exog.entangled(centred)
    doubt = entangled * CLEARLY_INDEPENDENT * np.sqrt(entangled.sum()) * exog.norms / units
    head = root[: regressors.size]
    coefficients = solve_triangular(head[:, : regressors.size], head[:, regressors.size : -1])
    inherited = entangled[columns] * (doubt[regressors] @ np.abs(coefficients))
    rounding = 0.1 * RANK_TOLERANCE * float(np.linalg.norm(squares.factor.uncentred[:, -1]))
    blocks = design.column_masks(np.eye(len(design.blocks), dtype=bool))
    size = int(rules.size(rules.keep))
    return Space(
        rules=rules,
        vectors=np.ascontiguousarray(residuals[residuals.any(axis=1)].T),
        starts=np.searchsorted(term_of, np.arange(free.size + 1)),
        doubt=np.append(doubt[columns] + inherited, 0.0),
        needs=partial(reached, relation=rules.needs[np.ix_(free, free)]),
        needed_by=partial(reached, relation=rules.needs.T[np.ix_(free, free)]),
        excludes=partial(reached, relation=rules.excludes[np.ix_(free, free)]),
        min_terms=rules.min_terms - size,
        max_terms=rules.max_terms - size,
        saturated=squares.rows - int(kept.sum()),
        perfect=rounding**2,
        ranks=kept.sum() + np.arange(columns.size + 1),
        margin=RoundingMargin.of(squares, blocks, centred, most_cancellation),
    )


def _own_columns(exog: QRFactor, spans: BoolArray, rules: Rules) -> BoolArray:
    """Return each free term's columns, less those aliased in every model that holds it (empty cells)."""
    own = spans[rules.free]
    context = reached(rules.closure[rules.free] | rules.keep, spans)
    useful = own & exog.independent(context)
    return np.where(useful.any(axis=1, keepdims=True), useful, own)
