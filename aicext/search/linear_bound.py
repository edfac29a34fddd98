"""The exact search for linear models: hands subtrees to the compiled kernel, and rescores what it finds."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np

from aicext._linalg import RANK_TOLERANCE
from aicext._types import BoolArray, FloatArray
from aicext.engines.linear import LinearEngine
from aicext.engines.linear_squares import LeastSquares
from aicext.families.gaussian import profile_llf, profile_rss
from aicext.families.threads import thread_map
from aicext.scoring import Scorer
from aicext.search.branch import branch_and_bound
from aicext.search.linear_local import LocalSearch
from aicext.search.linear_space import DROP, IN, OUT, TAKE, Nodes, Space, reduce_to_space
from aicext.search.protocol import Clock
from aicext.search.rules import Rules
from aicext.search.shortlist import Shortlist

# The search goes in rounds whose work does not depend on the threads, so neither does the answer.
_TASKS_PER_ROUND = 8
_FIRST_BUDGET, _LAST_BUDGET = 1e7, 1e8
_CELLS_ON_THE_FRONTIER = 1 << 24


def linear_branch_and_bound(scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> float:
    """Offer `shortlist` every subset that can enter it.

    Returns a lower bound on the criterion of all that `clock` left no time for; inf if the search is complete.
    """
    engine = scorer.engine
    assert isinstance(engine, LinearEngine)
    squares = engine.squares_of(scorer.counts, scorer.endog)
    spans = _spans(scorer, rules, squares)
    if spans is None:
        return branch_and_bound(scorer, rules, shortlist, clock)
    return _Search(scorer, rules, shortlist, squares, *reduce_to_space(squares, spans, rules)).run(clock)


def _spans(scorer: Scorer, rules: Rules, squares: LeastSquares) -> BoolArray | None:
    """Return for each term columns such that every model spans just those of its terms, if there are such.

    Where the coding of a term varies, the columns of all its codings serve: a contrast leaves out only what
    another term supplies. That fails for a contrast matrix of the user's that has too few columns.
    """
    design = scorer.engine.subject.design
    spans = np.zeros((len(design.terms), len(design.column_names)), dtype=bool)
    for block in design.blocks:
        spans[block.term, block.columns] = True
    varying = np.bincount([block.term for block in design.blocks]) > 1
    for closure in rules.closure[varying]:
        pairs = closure | rules.closure | rules.keep
        coded = squares.exog.independent(design.column_masks(design.code(pairs)))
        if (coded.sum(axis=1) != squares.exog.independent(pairs @ spans).sum(axis=1)).any():
            return None
    return spans


@dataclass
class _Search:
    """The subtrees that are still open, the one with the lowest bound first, and the limits that close them."""

    scorer: Scorer
    rules: Rules
    shortlist: Shortlist
    squares: LeastSquares
    space: Space
    kept_rank: int
    error: float
    frontier: list[tuple[float, int, Nodes]] = field(default_factory=list)
    arrivals: Iterator[int] = field(default_factory=count)
    visits: int = 0

    def run(self, clock: Clock) -> float:
        local = LocalSearch(self.scorer, self.rules, self.shortlist, clock)
        local.polish()
        self.frontier.append((0.0, next(self.arrivals), Nodes.root(self.space)))
        budget, threshold, limits = _FIRST_BUDGET, np.nan, np.empty(0)
        while self.frontier and not clock.expired():
            if threshold != self.shortlist.threshold:
                threshold, limits = self.shortlist.threshold, self._limits()
            held = 0 if self.shortlist.held is None else len(self.shortlist.held)
            task = partial(_explore, self.space, limits, budget, 32 + held // 8)
            stacks, found, visits = zip(*thread_map(task, self._next_nodes()), strict=True)
            self.visits += sum(visits)
            for stack in stacks:
                self._keep_open(stack, limits)
            self._offer(np.concatenate(found))
            local.follow(len(stacks) * budget)
            budget = min(1.3 * budget, _LAST_BUDGET)
        return self._floor()

    @property
    def _k(self) -> np.ndarray:
        """The k of each rank that the kernel counts; the scale is a parameter too."""
        return self.kept_rank + 1 + np.arange(len(self.space.vectors))

    def _limits(self) -> FloatArray:
        """Return for each rank the RSS that may enter the list, with room for rounding; −1 if none may."""
        squares, response = self.squares, self.space.vectors[-1]
        llf = self.scorer.required_llf(self.shortlist.threshold, self._k)
        rss = np.minimum(profile_rss(llf, squares.nobs, squares.log_weights), 2 * response @ response)
        rounding = 0.1 * RANK_TOLERANCE * np.linalg.norm(self.space.vectors[-1]) + np.sqrt(self.space.perfect) / 10
        valid = (llf < np.inf) & (np.arange(llf.size) < self.space.saturated)
        return np.where(valid, (np.sqrt(rss) + rounding) ** 2 * (1 + self.error), -1.0)

    def _next_nodes(self) -> list[Nodes]:
        """Take the most promising nodes or, once memory runs short, ones that are soon closed."""
        crowded = 3 * len(self.frontier) * len(self.space.vectors) > _CELLS_ON_THE_FRONTIER
        take = list.pop if crowded else heapq.heappop
        return [take(self.frontier)[2] for _ in range(min(_TASKS_PER_ROUND, len(self.frontier)))]

    def _keep_open(self, stack: Nodes, limits: FloatArray) -> None:
        closeness = np.where(limits > 0, stack.least / np.abs(limits).clip(min=1e-300), np.inf).min(axis=1)
        for row in np.flatnonzero(closeness <= 1):
            heapq.heappush(self.frontier, (float(closeness[row]), -next(self.arrivals), stack.take(np.array([row]))))

    def _offer(self, found: BoolArray) -> None:
        masks = np.tile(self.rules.keep, (len(found), 1))
        masks[:, self.rules.free] = found
        masks = masks[self.rules.allows(masks)]
        if len(masks):
            self.shortlist.offer(self.scorer(masks))

    def _floor(self) -> float:
        if not self.frontier:
            return np.inf
        least = np.min([nodes.least[0] for _, _, nodes in self.frontier], axis=0)
        reachable = least <= self._limits()
        # A perfect fit has no score, so no RSS that counts is lower than that of one.
        rss = np.maximum(least[reachable] * (1 - self.error), self.space.perfect)
        llf = profile_llf(rss, self.squares.nobs, self.squares.log_weights)
        values = self.scorer.values(llf, self._k[reachable])
        return float(np.where(np.isnan(values), -np.inf, values).min(initial=np.inf))


def _explore(
    space: Space, limits: FloatArray, budget: float, most_found: int, node: Nodes
) -> tuple[Nodes, BoolArray, int]:
    """Search below one node for a while. Return the nodes left open, the subsets found and the visits made."""
    from aicext.search.kernel import explore

    terms = len(space.closure)
    stack = node.with_room(terms + 2)
    found = np.empty((most_found + terms, terms), dtype=bool)
    left, filled, visits = explore(space, limits, stack, found, budget)
    stack = stack.take(np.arange(left))
    # The residuals of their parents are gone, so these nodes will start from those of the root.
    stack.states[stack.states == IN], stack.states[stack.states == OUT] = TAKE, DROP
    return stack, found[:filled], visits
