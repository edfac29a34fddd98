"""Branch and bound over whole terms, for any engine.

A node stands for the subsets that hold its forced terms and lie within its widest model. Each of them is
the widest model with some coefficients set to 0, so none has a higher likelihood, and none has fewer
parameters than the forced terms need. If that llf with that k would not enter the shortlist, the node is
closed. This holds as long as fits reach their highest peak, so any sign of several peaks is reported.

With the free terms in order of importance, child i drops term i and forces those before it. The children
share no subset, and those with the most subsets lack the terms that matter most, so they close first.

A node needs only its supremum, which most engines can bound far more quickly than they finish a fit (see
`aicext.mle.suprema`). Only the models that may enter the shortlist are then scored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.newton import llf_shortfall
from aicext.mle.status import Status, any_rivalled, failed
from aicext.mle.suprema import Approximations, Bounds
from aicext.search.exact.nesting import ParameterCounts, flags_without_a_bound
from aicext.search.exact.shortlist import Shortlist
from aicext.search.exact.threshold import EntryThreshold
from aicext.search.protocol import Clock, OutOfTime
from aicext.search.rules import Rules, reached
from aicext.search.scoring import Scorer

_CELLS_PER_ROUND = 1 << 18


def branch_and_bound(scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> float:
    """Offer `shortlist` every subset that can enter it, and return the floor of those left undecided."""
    return -np.inf if clock.expired() else _GeneralSearch(scorer, rules, shortlist, clock).search()


@dataclass(frozen=True)
class _FittedNodes:
    """Sets of subsets, one for each row.

    Attributes
    ----------
    forced, widest : ndarray of bool, shape (nodes, terms)
    least_k : ndarray of int, shape (nodes,)
    ceiling : ndarray, shape (nodes,)
        No subset has a higher llf.
    ceiling_without : ndarray, shape (nodes, terms)
        No subset that lacks the term has a higher llf.
    loss : ndarray, shape (nodes, terms)
        What dropping the term cost when that was last measured, less what `start` then predicted. With the
        present prediction it orders the search, and bounds nothing.
    start : ndarray of Quadratic or None, shape (nodes,)
        The likelihood around the last fit on the way to the node, from which the next ones start.
    """

    forced: BoolArray
    widest: BoolArray
    least_k: IntArray
    ceiling: FloatArray
    ceiling_without: FloatArray
    loss: FloatArray
    start: Approximations

    def __len__(self) -> int:
        return len(self.ceiling)

    def __getitem__(self, rows: slice | IntArray | BoolArray) -> _FittedNodes:
        return _FittedNodes(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, pieces: Sequence[_FittedNodes]) -> _FittedNodes:
        return cls(
            *(np.concatenate([getattr(piece, field.name) for piece in pieces]) for field in fields(cls))
        )

    @property
    def free(self) -> BoolArray:
        return self.widest & ~self.forced


class _GeneralSearch:
    """One search. The widest model of every node on its stack has been offered, or cannot enter the list."""

    def __init__(self, scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> None:
        self.scorer, self.rules, self.shortlist, self.clock = scorer, rules, shortlist, clock
        self.design, self._suprema = scorer.design, scorer.engine.suprema(scorer.counts)
        self.counts = ParameterCounts.of(scorer, rules, shortlist)
        self._entry = EntryThreshold(scorer, shortlist, self.counts.most)
        self._bounds_nothing = flags_without_a_bound(self.counts.factor)

    def search(self) -> float:
        stack: list[_FittedNodes] = []
        try:
            stack.append(self._root())
            while stack:
                nodes = self._next_round(stack)
                children = self._branch(nodes[self._promising(nodes)])
                stack[-1:] = [children] if len(children) else []
        except OutOfTime:
            return min((self._entry.floor(nodes.ceiling, nodes.least_k) for nodes in stack), default=-np.inf)
        return np.inf

    def _next_round(self, stack: list[_FittedNodes]) -> _FittedNodes:
        """Make the top of the stack hold as many nodes as can be branched at once, and return it."""
        terms = max(self.rules.keep.size, 1)
        most = max(min(self.scorer.engine.batch // 4, _CELLS_PER_ROUND // terms**2), 1)
        while len(stack) > 1 and len(stack[-1]) < most:
            stack[-2:] = [_FittedNodes.join(stack[-2:])]
        if len(stack[-1]) > most:
            stack[-1:] = [stack[-1][:-most], stack[-1][-most:]]
        self.clock.check()
        return stack[-1]

    def _root(self) -> _FittedNodes:
        unknown = np.full((1, self.rules.keep.size), np.inf)
        forced, widest = self.rules.keep[None], (self.rules.keep | self.rules.free)[None]
        root = _FittedNodes(
            forced, widest, np.zeros(1, np.intp), unknown[:, 0], unknown, unknown, np.full(1, None)
        )
        root, possible = self._narrowed(root)
        root = self._counted(root[possible])
        ceiling, start = self._fit(root.widest)
        root = replace(root, ceiling=ceiling, start=start)
        if len(root):
            terms = np.flatnonzero(root.free[0])
            root.ceiling_without[0, terms] = self._fit(
                root.widest & ~self.rules.closure.T[terms], start.repeat(terms.size)
            )[0]
            root.loss[0, terms] = self._losses(root, terms) - self._predicted_losses(root)[0, terms]
        return root

    def _losses(self, root: _FittedNodes, terms: IntArray) -> FloatArray:
        """Measure what each term adds to the widest model, or if that has no fit, to the smallest."""
        if np.isfinite(root.ceiling[0]):
            return np.asarray(root.ceiling[0] - root.ceiling_without[0, terms])
        llf, _ = self._fit(root.forced | self.rules.closure[terms])
        return np.asarray(llf - llf.min(initial=np.finfo(float).max))

    def _predicted_losses(self, nodes: _FittedNodes) -> FloatArray:
        """Return what each term seems to add to each widest model. It changes much as related terms go."""
        losses = np.zeros(nodes.loss.shape)
        if self._suprema is not None and len(nodes):
            terms = np.flatnonzero(nodes.free.any(axis=0))
            columns = self.design.column_masks(self.design.code(nodes.widest))
            dropped = self.rules.closure.T[terms][:, [block.term for block in self.design.blocks]]
            losses[:, terms] = self._suprema.losses(columns, nodes.start, self.design.column_masks(dropped))
        return losses

    def _branch(self, nodes: _FittedNodes) -> _FittedNodes:
        """Return the children that may hold a subset for the shortlist, the most promising last."""
        nearly_full = self.rules.size(nodes.forced) >= self.rules.max_terms - 1
        self._list(nodes[nearly_full])
        nodes = nodes[~nearly_full]
        predicted = self._predicted_losses(nodes)
        order = np.argsort(np.where(nodes.free, -nodes.loss - predicted, np.nan), axis=1, kind="stable")
        position = np.argsort(order, axis=1)
        # Each free term gives the child that drops it, and forces the more important ones.
        parent, term = np.nonzero(nodes.free)
        children = nodes[parent]
        dropped = children.widest & ~self.rules.closure.T[term]
        children = replace(
            children,
            forced=children.forced | (position[parent] < position[parent, term, None]),
            widest=dropped,
            ceiling=np.minimum(children.ceiling, nodes.ceiling_without[parent, term]),
        )
        children, possible = self._narrowed(children)
        possible &= self._promising(children)
        children = self._counted(children[possible])
        promising = self._promising(children)
        possible[possible] = promising
        children, parent, term = children[promising], parent[possible], term[possible]
        llf, start = self._fit(children.widest, children.start, children.ceiling)
        # A child's fit is its parent's without one term, unless a rule dropped more. So it bounds whatever
        # lacks that term among its siblings' subsets too.
        informative = np.isfinite(llf) & (children.widest == dropped[possible]).all(axis=1)
        nodes.ceiling_without[parent[informative], term[informative]] = llf[informative]
        informative &= np.isfinite(nodes.ceiling[parent])
        measured = parent[informative], term[informative]
        nodes.loss[measured] = nodes.ceiling[parent[informative]] - llf[informative] - predicted[measured]
        ceiling = np.where(np.isfinite(llf), llf, children.ceiling)
        children = replace(
            children,
            ceiling=ceiling,
            ceiling_without=nodes.ceiling_without[parent],
            loss=nodes.loss[parent],
            start=start,
        )
        children = children[children.free.any(axis=1) & self._promising(children)]
        return children[np.argsort(children.ceiling, kind="stable")]

    def _list(self, nodes: _FittedNodes) -> None:
        """Score the subsets of nodes that have room for at most one more term."""
        parent, term = np.nonzero(nodes.free)
        subsets = np.concatenate([nodes.forced, nodes.forced[parent] | self.rules.closure[term]])
        allowed = self.rules.allows(subsets)
        self._fit(subsets[allowed])

    def _narrowed(self, nodes: _FittedNodes) -> tuple[_FittedNodes, BoolArray]:
        """Force what the forced terms need, drop what they exclude, and tell which nodes hold a subset."""
        rules = self.rules
        forced = nodes.forced | reached(nodes.forced, rules.needs)
        room = rules.max_terms - rules.size(forced)
        widest = (
            np.where((room == 0)[:, None], forced, True) & nodes.widest & ~reached(forced, rules.excludes)
        )
        possible = ~(forced & ~widest).any(axis=1) & (room >= 0) & (rules.size(widest) >= rules.min_terms)
        return replace(nodes, forced=forced, widest=widest), possible

    def _counted(self, nodes: _FittedNodes) -> _FittedNodes:
        return replace(nodes, least_k=self.counts.least(nodes.forced))

    def _fit(
        self, subsets: BoolArray, starts: Approximations | None = None, known: FloatArray | None = None
    ) -> tuple[FloatArray, Approximations]:
        """Offer those subsets that can enter the list, and return a ceiling on all the subsets of each.

        `known` are ceilings from wider models. The approximations that are returned serve as later `starts`.
        """
        starts = np.full(len(subsets), None) if starts is None else starts
        allowed, masks = self.rules.allows(subsets), self.design.code(subsets)
        bounds = self._bounds(masks, allowed, starts)
        # A model that does not span its own submodels is widened until it does.
        enclosing = self.counts.enclosing(subsets)
        if (wider := (enclosing != masks).any(axis=1)).any():
            bounds.overwrite(
                wider, self._bounds(enclosing[wider], np.zeros(wider.sum(), bool), starts[wider])
            )
        # A model that outscores a wider one shows that the wider one stopped on a lower peak.
        self.shortlist.several_peaks |= known is not None and bool((bounds.llf > known).any())
        return bounds.ceiling, bounds.approximations

    def _bounds(self, masks: BoolArray, allowed: BoolArray, starts: Approximations) -> Bounds:
        """Bound each supremum the quick way, if there is one. Score what may enter or is in doubt."""
        bounds = Bounds.unknown(len(masks))
        columns = self.design.column_masks(masks)
        # A model with a column for every row would be slow to fit and would bound nothing.
        wanted = allowed | (columns.sum(axis=1) < self.design.nobs)
        self.clock.meanwhile()
        self.clock.check()
        if (suprema := self._suprema) is not None:

            def bound(rows: slice) -> None:
                bounds.overwrite(rows, suprema.bounds(columns[rows], starts[rows]))

            for _ in self.clock.paced("suprema", bound, len(masks), self.scorer, self.scorer.engine.batch):
                self.clock.meanwhile()
        if self._bounds_nothing & Status.ALIASED:
            # A supremum leaves out the aliased columns, as a fit does, so it bounds no submodel either.
            aliased = (self.counts.factor.independent(columns) != columns).any(axis=1)
            bounds.llf[aliased], bounds.ceiling[aliased] = np.nan, np.inf
        doubtful = np.isnan(bounds.llf)
        self._score(masks, allowed, np.flatnonzero(wanted & doubtful), bounds)
        # The best contenders go first, since they may leave the others no chance.
        waiting, size = np.flatnonzero(allowed & ~doubtful), self.shortlist.top or len(masks)
        waiting = waiting[np.argsort(self.scorer.values(bounds.ceiling[waiting], bounds.k[waiting]))]
        while (waiting := waiting[self._entry.within_reach(bounds.ceiling[waiting], bounds.k[waiting])]).size:
            self._score(masks, allowed, waiting[:size], bounds)
            waiting, size = waiting[size:], 4 * size
        return bounds

    def _score(self, masks: BoolArray, allowed: BoolArray, waiting: IntArray, bounds: Bounds) -> None:
        """Fit some of the masks to the end, offer those that are allowed, and update their `bounds`."""
        for scored in self.clock.portions(self.scorer, masks[waiting]):
            rows, waiting = waiting[: len(scored)], waiting[len(scored) :]
            self.shortlist.offer(scored.take(np.flatnonzero(allowed[rows])))
            self.shortlist.several_peaks |= any_rivalled(scored.status)
            unbounded = failed(scored.status & ~Status.NO_SCORE) | (scored.status & self._bounds_nothing > 0)
            rows, llf = rows[~unbounded], scored.llf[~unbounded]
            bounds.llf[rows], bounds.ceiling[rows] = llf - llf_shortfall(llf), llf + llf_shortfall(llf)
            self.clock.meanwhile()

    def _promising(self, nodes: _FittedNodes) -> BoolArray:
        return self._entry.within_reach(nodes.ceiling, nodes.least_k)
