"""The exact search for linear models: which subtrees to open next, and on which thread."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np

from aicext._types import BoolArray, FloatArray, IntArray
from aicext.engines.linear import LinearEngine
from aicext.engines.linear_squares import LeastSquares
from aicext.families.threads import thread_map
from aicext.scoring import Scorer
from aicext.search.branch import branch_and_bound
from aicext.search.linear_list import LinearList
from aicext.search.linear_local import LocalSearch
from aicext.search.linear_nodes import Nodes, expand
from aicext.search.linear_space import Space, reduce_to_space
from aicext.search.protocol import Clock
from aicext.search.rules import Rules
from aicext.search.shortlist import Shortlist

# The search goes in rounds whose work, in multiplications, does not depend on the threads; so neither does
# the answer. A round takes about a tenth of a second.
_WORK_PER_ROUND = 4e8
_TASKS_PER_ROUND = 4
_WORK_WORTH_A_THREAD = 2e7
_SHARE_OF_LOCAL_SEARCH = 0.1
_CELLS_ON_THE_FRONTIER = 1 << 24


def linear_branch_and_bound(scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> float:
    """Offer `shortlist` every subset that can enter it.

    Returns a lower bound on the criterion of all that `clock` left no time for; inf if the search is complete.
    """
    engine = scorer.engine
    assert isinstance(engine, LinearEngine)
    squares = engine.squares_of(scorer.counts, scorer.endog)
    spans = _spans(scorer, rules, squares)
    if spans is None or not rules.free.any():
        return branch_and_bound(scorer, rules, shortlist, clock)
    space = reduce_to_space(squares, spans, rules)
    _load_kernel(space, clock)
    entrants = LinearList(scorer, rules, shortlist, squares, space)
    local, frontier = LocalSearch(entrants, clock), _Frontier(space)
    local.polish()
    frontier.add(Nodes.root(space), entrants.limits, depth_first=False)
    while frontier.nodes and not clock.expired():
        answers = thread_map(partial(expand, space, entrants.limits), frontier.next_round())
        children, found = zip(*answers, strict=True)
        entrants.offer(np.concatenate(found))
        local.polish()
        while local.work < _SHARE_OF_LOCAL_SEARCH * frontier.work and not clock.expired():
            local.kick()
        # Until the list is full nothing is pruned, and only the leaves can fill it.
        frontier.add(Nodes.join(children), entrants.limits, depth_first=shortlist.threshold == np.inf)
    return entrants.floor(frontier.least())


def _load_kernel(space: Space, clock: Clock) -> None:
    """Run the kernel on no nodes, off the clock: compiling it once is no part of this search."""
    clock.expired()
    elapsed, nothing = clock.elapsed, np.empty((0, space.widths.size), dtype=bool)
    space.last_steps(nothing, nothing, np.ones(1))
    clock.expired()
    clock.elapsed = elapsed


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
class _Frontier:
    """The open nodes, in batches.

    Those with the lowest bounds go first, which narrows the gap fastest. Once they fill the memory allowed,
    new ones go on a stack, and are searched to the end before any other.
    """

    space: Space
    nodes: int = 0
    work: float = 0.0
    _heap: list[tuple[float, int, Nodes]] = field(default_factory=list)
    _stack: list[Nodes] = field(default_factory=list)
    _arrivals: Iterator[int] = field(default_factory=count)

    def add(self, nodes: Nodes, limits: FloatArray, depth_first: bool) -> None:
        """Keep the nodes that are still open."""
        closeness = nodes.closeness(limits)
        order = np.argsort(closeness, kind="stable")[: np.count_nonzero(closeness <= 1)]
        self.nodes += order.size
        crowded = 2 * self.nodes * len(self.space.vectors) > _CELLS_ON_THE_FRONTIER
        for rows in reversed(_cut(order, self._work(nodes)[order], _WORK_PER_ROUND / _TASKS_PER_ROUND)):
            if depth_first or crowded or self._stack:
                self._stack.append(nodes.take(rows))
            else:
                # Limits fall together as the list improves, so this key stays comparable.
                key = float(closeness[rows[0]] * limits.max())
                heapq.heappush(self._heap, (key, -next(self._arrivals), nodes.take(rows)))

    def next_round(self) -> list[Nodes]:
        """Hand out the next nodes, as tasks of about equal work."""
        batches, work = [], 0.0
        while work < _WORK_PER_ROUND and (self._stack or self._heap):
            batches.append(self._stack.pop() if self._stack else heapq.heappop(self._heap)[2])
            work += self._work(batches[-1]).sum()
        nodes = Nodes.join(batches)
        size = len(nodes.taken)
        self.nodes, self.work = self.nodes - size, self.work + work
        tasks = min(size, _TASKS_PER_ROUND, max(2 * int(work / _WORK_WORTH_A_THREAD), 1))
        return [nodes.take(np.arange(task, size, tasks)) for task in range(tasks)]

    def least(self) -> FloatArray:
        """Return for each rank the least RSS of any open node."""
        batches = self._stack + [nodes for _, _, nodes in self._heap]
        lows = [nodes.least.min(axis=0) for nodes in batches]
        return np.asarray(np.min([*lows, np.full(len(self.space.vectors), np.inf)], axis=0))

    def _work(self, nodes: Nodes) -> FloatArray:
        return self.space.work(nodes.taken, nodes.free, nodes.relaxed(self.space) & ~nodes.last(self.space))


def _cut(rows: IntArray, work: FloatArray, most: float) -> list[IntArray]:
    """Cut `rows` into runs of about `most` work."""
    return np.split(rows, np.flatnonzero(np.diff(work.cumsum() // most)) + 1) if rows.size else []
