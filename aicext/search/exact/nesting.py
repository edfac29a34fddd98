"""Whether a subset of terms is nested in each wider one, and how few parameters it can have.

Every bound assumes that adding a term keeps the span of the columns, and so lowers neither llf nor k. That
can fail in two ways: a term's coding may depend on the other terms, and the rank rule may drop a column
that the others do not quite span.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import BoolArray, IntArray
from aicext.design import Design
from aicext.mle.status import Status, failed
from aicext.search.exact.shortlist import Shortlist
from aicext.search.rules import Rules, reached
from aicext.search.scoring import Scored, Scorer

_CLEAR_GAP = 1e-9
_LEAST_SHARE = 1e-6  # A column with less of a share in every dependence is in none.


def term_spans(design: Design, rules: Rules, exog: QRFactor) -> BoolArray | None:
    """Return a mask of columns for each term, such that every model spans those of its terms, or else None.

    Where the coding of a term varies, the columns of all its codings serve: a contrast leaves out only what
    another term supplies. That fails for a contrast matrix of the user's that has too few columns.
    """
    spans = np.zeros((len(design.terms), len(design.column_names)), dtype=bool)
    for block in design.blocks:
        spans[block.term, block.columns] = True
    for closure in rules.closure[_varies_in_coding(design)]:
        # Compare the rank as coded with that of the spans, for this term beside each other one.
        pairs = closure | rules.closure | rules.keep
        coded = exog.independent(design.column_masks(design.code(pairs)))
        if (coded.sum(axis=1) != exog.independent(reached(pairs, spans)).sum(axis=1)).any():
            return None
    return spans


def _varies_in_coding(design: Design) -> BoolArray:
    return np.bincount([block.term for block in design.blocks], minlength=len(design.terms)) > 1


def has_clear_rank(factor: QRFactor) -> bool:
    """Tell whether the columns that are dropped as aliased add nothing to the span of the others.

    What is left of such a column is small beside its distance from zero. It need not be small beside its
    spread, or beside what tells two other columns apart, and then a submodel can outscore a wider model.
    So can one that keeps the column, if what is left of it is close to the rank rule's tolerance.
    """
    rank = int(factor.independent().sum())
    columns = factor.uncentred
    if factor.intercept is not None:
        columns, rank = factor.centred, rank - 1
    lengths = np.linalg.norm(columns, axis=0)
    _, singular, right = np.linalg.svd(columns[:, lengths > 0] / lengths[lengths > 0])
    left_over = singular[rank:].max(initial=0)
    # Rounding mixes the dependences with the weakest direction, and must leave it plain who is in them.
    if left_over > _LEAST_SHARE / 10 * singular[:rank].min(initial=1):
        return False
    # What is left over enters a submodel times a coefficient from its own dependence. So near copies
    # among the other columns, whose coefficients are huge, do no harm.
    involved = np.linalg.norm(right[rank:], axis=0) > _LEAST_SHARE
    inflation = np.linalg.norm(right[:rank, involved] / singular[:rank, None], axis=0)
    if left_over * inflation.max(initial=1) > _CLEAR_GAP:
        return False
    as_the_rule_scales = np.linalg.svd(columns / factor.norms, compute_uv=False)
    return bool(as_the_rule_scales[rank:].max(initial=0) < RANK_TOLERANCE / 2)


def flags_without_a_bound(factor: QRFactor) -> np.uint8:
    """Return the flags of the fits that a submodel may outscore."""
    return Status.RIVALLED | (Status.OK if has_clear_rank(factor) else Status.ALIASED)


@dataclass(frozen=True)
class ParameterCounts:
    """Bounds on k without a fit: it is at least ``extra + per_column * rank``, and at most `most`.

    Attributes
    ----------
    non_nested : ndarray of bool, shape (terms,)
        Terms whose span in one subset need not lie within that of a wider subset. It takes a contrast
        matrix with too few columns, and a coding that varies.
    """

    design: Design
    factor: QRFactor
    non_nested: BoolArray
    per_column: int
    extra: int = 0
    most: int = 0

    @classmethod
    def of(cls, scorer: Scorer, rules: Rules, shortlist: Shortlist) -> ParameterCounts:
        """Learn how k follows the rank from the smallest subset, the widest, and the best so far."""
        engine, design = scorer.engine, scorer.design
        factor = engine.factor(np.arange(len(design.column_names)), scorer.counts)
        non_nested = _varies_in_coding(design) & (term_spans(design, rules, factor) is None)
        regression = engine.regression if design.in_memory else None
        per_column = 1 if regression is None else regression.density.n_equations
        counts = cls(design, factor, non_nested, per_column)
        # Where the widest subset spans a constant, a model with thresholds saves a parameter.
        # A baseline hazard may absorb any number, which the widest subset tells even if its fit fails.
        partial = not engine.least_squares and engine.observations.measure == "partial"
        ends = np.array([rules.keep, rules.keep | rules.free])[
            : 1 + (partial or factor.mean.size < design.nobs)
        ]
        scored = Scored.join([scorer(ends), *([] if shortlist.held is None else [shortlist.held])])
        fitted = ~failed(scored.status & ~Status.NO_SCORE) | partial
        rank, k = counts._rank(scored.masks[fitted]), scored.k[fitted]
        extra = int((k - per_column * rank).min()) if k.size else -per_column
        ratio = int(np.ceil(k / np.maximum(rank, 1)).max(initial=per_column))
        return replace(counts, extra=extra, most=ratio * (factor.mean.size + 1) + abs(extra) + 1)

    def least(self, subsets: BoolArray) -> IntArray:
        """Return a k that no superset of each subset of terms falls below."""
        masks = self.design.code(subsets) & ~self._non_nested_blocks
        return np.maximum(self.extra + self.per_column * self._rank(masks), 0)

    def enclosing(self, subsets: BoolArray) -> BoolArray:
        """Return masks of blocks that span every subset of each subset of terms."""
        return self.design.code(subsets) | (subsets[:, self._term_of_block] & self._non_nested_blocks)

    @property
    def _term_of_block(self) -> list[int]:
        return [block.term for block in self.design.blocks]

    @property
    def _non_nested_blocks(self) -> BoolArray:
        return self.non_nested[self._term_of_block]

    def _rank(self, masks: BoolArray) -> IntArray:
        return np.asarray(self.factor.independent(self.design.column_masks(masks)).sum(axis=1))
