"""What a bound must be compared with: how many parameters a subset has, and what llf it then needs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.design import Design
from aicext.mle.status import Status, failed
from aicext.search.exact.linear.space import term_spans
from aicext.search.exact.shortlist import Shortlist
from aicext.search.rules import Rules
from aicext.search.scoring import Scored, Scorer


@dataclass
class EntryThreshold:
    """What it takes to enter a shortlist, for subsets whose k is known from below and is at most `most_k`."""

    scorer: Scorer
    shortlist: Shortlist
    most_k: int
    _threshold: float = np.nan
    _required: FloatArray = field(default_factory=partial(np.empty, 0))

    @property
    def required(self) -> FloatArray:
        """The least llf with which each k, or any larger one, enters: a criterion need not rise with k."""
        if self._threshold != self.shortlist.threshold:
            self._threshold = self.shortlist.threshold
            required = self.scorer.required_llf(self._threshold, np.arange(self.most_k + 1))
            self._required = np.minimum.accumulate(required[::-1])[::-1]
        return self._required

    def within_reach(self, ceiling: FloatArray, least_k: IntArray) -> BoolArray:
        """Tell which upper bounds on llf leave a chance."""
        required = self.required[least_k]
        return (ceiling >= required) & (required < np.inf)

    def floor(self, ceiling: FloatArray, least_k: IntArray) -> float:
        """Return a lower bound on the criterion of the subsets that have a chance; inf if none has."""
        chance, floor = self.within_reach(ceiling, least_k), np.inf
        for k in np.unique(least_k[chance]):
            llf = ceiling[chance & (least_k == k)].max()
            if llf == np.inf:
                return -np.inf
            values = self.scorer.values(llf, np.arange(k, self.most_k + 1))
            floor = values[np.isfinite(values)].min(initial=floor)
        return float(floor)


@dataclass(frozen=True)
class Sizes:
    """Bounds on k without a fit: it is at least ``extra + per_column * rank``, and at most `most`.

    Attributes
    ----------
    erratic : ndarray of bool, shape (terms,)
        Terms whose span in one subset need not lie within that of a wider subset. It takes a contrast
        matrix with too few columns, and a coding that varies.
    """

    design: Design
    factor: QRFactor
    erratic: BoolArray
    per_column: int
    extra: int = 0
    most: int = 0

    @classmethod
    def of(cls, scorer: Scorer, rules: Rules, shortlist: Shortlist) -> Sizes:
        """Learn how k follows the rank from the smallest subset, the widest, and the best so far."""
        subject = scorer.engine.subject
        design = subject.design
        if scorer.counts is None:
            factor = design.reduce(lambda rows: QRFactor.of(rows.exog), QRFactor.merge)
        else:
            factor = QRFactor.of(design.exog(), scorer.counts)
        varying = np.bincount([block.term for block in design.blocks], minlength=len(design.terms)) > 1
        regression = subject.regression if design.in_memory else None
        per_column = 1 if regression is None else regression.density.n_equations
        sizes = cls(design, factor, varying & (term_spans(design, rules, factor) is None), per_column)
        # Where the widest subset spans a constant, a model with thresholds saves a parameter.
        ends = np.array([rules.keep, rules.keep | rules.free])[: 1 + (factor.mean.size < design.nobs)]
        scored = Scored.join([scorer(ends), *([] if shortlist.held is None else [shortlist.held])])
        fitted = ~failed(scored.status & ~Status.NO_SCORE)
        rank, k = sizes._rank(scored.masks[fitted]), scored.k[fitted]
        extra = int((k - per_column * rank).min()) if k.size else -per_column
        ratio = int(np.ceil(k / np.maximum(rank, 1)).max(initial=per_column))
        return replace(sizes, extra=extra, most=ratio * (factor.mean.size + 1) + abs(extra) + 1)

    def least(self, subsets: BoolArray) -> IntArray:
        """Return a k that no superset of each subset of terms falls below."""
        masks = self.design.code(subsets) & ~self._erratic_blocks
        return np.maximum(self.extra + self.per_column * self._rank(masks), 0)

    def enclosing(self, subsets: BoolArray) -> BoolArray:
        """Return masks of blocks that span every subset of each subset of terms."""
        return self.design.code(subsets) | (subsets[:, self._owners] & self._erratic_blocks)

    @property
    def _owners(self) -> list[int]:
        return [block.term for block in self.design.blocks]

    @property
    def _erratic_blocks(self) -> BoolArray:
        return self.erratic[self._owners]

    def _rank(self, masks: BoolArray) -> IntArray:
        return np.asarray(self.factor.independent(self.design.column_masks(masks)).sum(axis=1))
