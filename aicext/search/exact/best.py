"""`best_subsets`: list a small space, and choose a branch and bound for a large one."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aicext._utils.progress import progress_bar
from aicext.errors import AicextError
from aicext.search.enumerate import RuledSearch
from aicext.search.exact.glm import glm_branch_and_bound
from aicext.search.exact.linear.search import linear_branch_and_bound
from aicext.search.exact.local import LocalSearch
from aicext.search.exact.shortlist import Shortlist
from aicext.search.protocol import Clock, OutOfTime, SearchResult
from aicext.search.scoring import Scored, Scorer

_LISTED_AMONG_PEAKS = 1024


@dataclass(frozen=True, eq=False)
class BestSubsets(RuledSearch):
    """The `top` best subsets, or those within `delta` of the best, by branch and bound."""

    top: int | None
    delta: float | None
    time_limit: float | None

    description = "best subsets"

    def run(self, scorer: Scorer, progress: bool | None) -> SearchResult:
        written = self.rules.written
        shortlist = Shortlist(self.top, self.delta, lambda masks: scorer.engine.term_masks(masks)[:, written])
        with progress_bar("best subsets, seconds", self.time_limit, progress) as advance:
            clock = Clock(self.time_limit, advance)
            local = LocalSearch(scorer, self.rules, shortlist, clock)
            floor = self._fill(scorer, shortlist, clock, local)
            if floor < shortlist.threshold:
                local.match_stepwise()
        scored = shortlist.contents()
        if scored is None:
            raise AicextError(
                f"No model that the rules allow has a valid {scorer.criterion.name} with n = {scorer.nobs:g}."
                if floor == np.inf
                else f"No valid model was found within time_limit={self.time_limit}. Allow more time."
            )
        gap = 0.0 if floor >= shortlist.threshold else shortlist.threshold - floor
        exact = gap == 0 and not shortlist.several_peaks
        unmatched = tuple(local.unmatched) if gap > 0 else ()
        return SearchResult(scored, exact, gap, several_peaks=shortlist.several_peaks, unmatched=unmatched)

    def _fill(self, scorer: Scorer, shortlist: Shortlist, clock: Clock, local: LocalSearch) -> float:
        """Offer every subset that can enter the shortlist, and return the floor of those left undecided."""
        if scorer.criterion.penalised is None:
            raise AicextError(
                f"best_subsets needs a bound, which {scorer.criterion.name!r} does not have. Use all_subsets "
                "or stepwise, or search by 'aic' and measure the leaders' bias with .bias()."
            )
        count = self.count[0] if self.count[1] else np.inf
        if count <= _worth_listing(scorer):
            return self._list(scorer, shortlist, clock, local)
        local.start()
        clock.meanwhile = local.keep_pace
        search = linear_branch_and_bound if scorer.engine.least_squares else glm_branch_and_bound
        floor = search(scorer, self.rules, shortlist, clock)
        # Among several peaks a wider model bounds nothing, so a small space is scored in full.
        if shortlist.several_peaks and count <= _LISTED_AMONG_PEAKS:
            floor = max(floor, self._list(scorer, shortlist, clock, local))
        elif shortlist.several_peaks:
            local.match_stepwise()
            local.go_beyond_stepwise()
        return floor

    def _list(self, scorer: Scorer, shortlist: Shortlist, clock: Clock, local: LocalSearch) -> float:
        """Score every subset. Nothing is known of any that the time limit leaves, so their floor is −inf."""
        try:
            for scored in self._portions(scorer, clock, local):
                shortlist.offer(scored)
        except OutOfTime:
            return -np.inf
        return np.inf

    def _portions(self, scorer: Scorer, clock: Clock, local: LocalSearch) -> Iterator[Scored]:
        """Score every subset in turn. If at that pace they will not all be reached, stepwise goes first."""
        done = 0
        for scored in clock.portions(scorer, scorer.code(self.subsets)):
            yield scored
            done += len(scored)
            if local.is_late() and clock.elapsed * len(self.subsets) > done * (clock.limit or 0):
                local.match_stepwise()


def _worth_listing(scorer: Scorer) -> int:
    """Return the size of space below which scoring it all is quicker than searching it."""
    if not scorer.engine.least_squares:
        return 32
    # Loading the compiled kernel takes as long as listing half a million models, but only once.
    return 1 << 12 if "numba" in sys.modules or scorer.counts is not None else 1 << 19
