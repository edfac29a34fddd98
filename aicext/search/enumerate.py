"""Searches that score every candidate: a given list, or all subsets."""

from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from aicext._utils.progress import progress_bar
from aicext._utils.types import BoolArray
from aicext.errors import AicextError
from aicext.mle.status import any_rivalled
from aicext.search.counting import count_models
from aicext.search.protocol import MOST_MODELS, Search, SearchResult
from aicext.search.rules import Rules, formula_order
from aicext.search.scoring import Scorer

_MOST_CELLS = 1 << 29


@dataclass(frozen=True, eq=False)
class GivenCandidates(Search):
    """Candidates given one by one, as masks of their fits."""

    masks: BoolArray

    keeps_all = True
    description = "given candidates"

    def run(self, scorer: Scorer, progress: bool | None) -> SearchResult:
        with progress_bar("models", len(self.masks), progress) as advance:
            return SearchResult(scorer.score(self.masks, advance))

    def widest(self, scorer: Scorer) -> BoolArray:
        return self.masks

    @property
    def space(self) -> float:
        return len(self.masks)


@dataclass(frozen=True, eq=False)
class RuledSearch(Search):
    """A search among the subsets of one formula's terms."""

    rules: Rules

    def widest(self, scorer: Scorer) -> BoolArray:
        return scorer.code((self.rules.keep | self.rules.free)[None])

    @cached_property
    def count(self) -> tuple[int, bool]:
        """The number of allowed subsets, and whether that is exact and not just a lower bound."""
        return count_models(self.rules)

    @property
    def space(self) -> float:
        return float(min(self.count[0], 10**300))

    @cached_property
    def subsets(self) -> BoolArray:
        """Every allowed mask of terms, in formula order."""
        limit = min(MOST_MODELS, _MOST_CELLS // max(self.rules.keep.size, 1))
        count, exact = self.count
        masks = None if count > limit else _list_subsets(self.rules, limit)
        if masks is None:
            count = max(count, limit + 1)
            number = f"{count:,}" if count < 10**21 else f"{Decimal(count):.2e}"
            raise AicextError(
                f"The formula and rules allow {'' if exact else 'at least '}{number} models, and all_subsets "
                f"lists at most {limit:,}. Use best_subsets, which finds the best without listing them, "
                "or narrow the search with keep= or max_terms=. With sampling weights, or by 'tic', 'loo' or "
                "'eic', use stepwise in the place of best_subsets."
            )
        if len(masks) == 0:
            raise AicextError(f"The other rules allow no model with min_terms={self.rules.min_terms}.")
        return masks


class AllSubsets(RuledSearch):
    """Every subset that the rules allow."""

    keeps_all = True
    description = "all subsets"

    def run(self, scorer: Scorer, progress: bool | None) -> SearchResult:
        scored = GivenCandidates(scorer.code(self.subsets)).run(scorer, progress).scored
        several_peaks = any_rivalled(scored.status)
        return SearchResult(scored, exact=not several_peaks, several_peaks=several_peaks)


def _list_subsets(rules: Rules, limit: int) -> BoolArray | None:
    """Return every allowed mask of terms, or None if there are more than `limit`.

    The terms are decided in turn: each subset so far is kept as it is and, where the rules allow, also copied
    with the term and all that it needs. Masks are packed into bits, so that a rule is one operation on words.
    """
    needs, excludes = _pack(rules.closure), _pack(rules.excludes)
    undecided = _pack(rules.free[None])[0]
    counted = _pack(rules.counted[None])[0]
    growing = _pack(rules.keep[None])
    constrained = np.asarray((rules.needs | rules.needs.T | rules.excludes).any(axis=1))
    complete: list[NDArray[np.uint64]] = []
    for term in rules.in_order(rules.free):
        bit = _pack(np.arange(rules.keep.size)[None] == term)[0]
        decided_needs = needs[term] & ~undecided
        taking = growing
        if constrained[term]:
            # A subset must hold what the term needs of the decided terms, and not it or what it excludes.
            taking = growing[
                ((growing & (decided_needs | excludes[term] | bit)) == decided_needs).all(axis=1)
            ]
        growing = np.concatenate([growing, taking | needs[term]])
        undecided = undecided & ~bit
        if rules.min_terms or rules.max_terms < rules.counted.sum():
            size = _count_bits(growing & counted)
            complete.append(growing[size == rules.max_terms])
            reachable = _count_bits((growing | undecided) & counted)
            growing = growing[(size < rules.max_terms) & (reachable >= rules.min_terms)]
        if len(growing) + sum(map(len, complete)) > limit:
            return None
    packed = np.concatenate([*complete, growing])
    masks = np.unpackbits(packed.view(np.uint8), axis=1, count=rules.keep.size, bitorder="little").view(bool)
    return masks[formula_order(masks[:, rules.written])] if complete or rules.needs.any() else masks


def _pack(masks: BoolArray) -> NDArray[np.uint64]:
    padded = np.zeros((len(masks), 64 * (masks.shape[1] // 64 + 1)), dtype=bool)
    padded[:, : masks.shape[1]] = masks
    return np.packbits(padded, axis=1, bitorder="little").view(np.uint64)


def _count_bits(packed: NDArray[np.uint64]) -> NDArray[np.int64]:
    return np.asarray(np.bitwise_count(packed).sum(axis=1, dtype=np.int64))
