"""Branch and bound over whole terms, for any engine.

A node stands for the subsets that hold its forced terms and lie within its widest model. None of them has a
higher likelihood than that model, nor fewer parameters than the forced terms need. With the free terms in
order of importance, child i drops term i and forces those before it: the children share no subset, and
those with the most subsets lack the terms that matter most.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.newton import llf_shortfall
from aicext.mle.status import Status, any_rivalled, failed
from aicext.search.exact.limits import EntryThreshold, Sizes
from aicext.search.exact.shortlist import Shortlist
from aicext.search.protocol import Clock, OutOfTime
from aicext.search.rules import Rules, reached
from aicext.search.scoring import Scorer

_CELLS_PER_ROUND = 1 << 18
_CLEAR_GAP = 1e-9


def branch_and_bound(scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> float:
    """Offer `shortlist` every subset that could enter it.

    Returns
    -------
    float
        A lower bound on the criterion of the subsets that were not settled in time; inf if all were.
    """
    return -np.inf if clock.expired() else _Tree(scorer, rules, shortlist, clock).search()


def has_clear_rank(factor: QRFactor) -> bool:
    """Tell whether the columns that are dropped as aliased add nothing to the span of the others.

    What is left of such a column is small beside its distance from zero. It need not be small beside its
    spread, or beside what tells two other columns apart, and then a submodel can outscore a wider model.
    """
    rank = int(factor.independent().sum())
    columns = factor.uncentred
    if factor.intercept is not None:
        columns, rank = factor.centred, rank - 1
    lengths = np.linalg.norm(columns, axis=0)
    singular = np.linalg.svd(columns[:, lengths > 0] / lengths[lengths > 0], compute_uv=False)
    return bool(singular[rank:].max(initial=0) <= _CLEAR_GAP * singular[:rank].min(initial=1))


@dataclass(frozen=True)
class _Nodes:
    """Sets of subsets, one for each row.

    Attributes
    ----------
    forced, widest : ndarray of bool, shape (nodes, terms)
    least_k : ndarray of int, shape (nodes,)
    ceiling : ndarray, shape (nodes,)
        No subset has a higher llf.
    without : ndarray, shape (nodes, terms)
        No subset that lacks the term has a higher llf.
    loss : ndarray, shape (nodes, terms)
        What dropping the term cost when that was last measured. It only orders the search.
    """

    forced: BoolArray
    widest: BoolArray
    least_k: IntArray
    ceiling: FloatArray
    without: FloatArray
    loss: FloatArray

    def __len__(self) -> int:
        return len(self.ceiling)

    def __getitem__(self, rows: slice | IntArray | BoolArray) -> _Nodes:
        return _Nodes(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, pieces: Sequence[_Nodes]) -> _Nodes:
        return cls(
            *(np.concatenate([getattr(piece, field.name) for piece in pieces]) for field in fields(cls))
        )

    @property
    def free(self) -> BoolArray:
        return self.widest & ~self.forced


class _Tree:
    """One search. The widest model of every node on its stack has been offered already."""

    def __init__(self, scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> None:
        self.scorer, self.rules, self.shortlist, self.clock = scorer, rules, shortlist, clock
        self.design = scorer.engine.subject.design
        self.sizes = Sizes.of(scorer, rules, shortlist)
        self._bar = EntryThreshold(scorer, shortlist, self.sizes.most)
        # A fit bounds its submodels only if it is on the highest peak, and spans the columns it dropped.
        self._doubts = Status.RIVALLED | (Status.OK if has_clear_rank(self.sizes.factor) else Status.ALIASED)

    def search(self) -> float:
        stack: list[_Nodes] = []
        try:
            stack.append(self._root())
            while stack:
                nodes = self._next_round(stack)
                children = self._branch(nodes[self._promising(nodes)])
                stack[-1:] = [children] if len(children) else []
        except OutOfTime:
            return min((self._bar.floor(nodes.ceiling, nodes.least_k) for nodes in stack), default=-np.inf)
        return np.inf

    def _next_round(self, stack: list[_Nodes]) -> _Nodes:
        """Make the top of the stack as many nodes as are worth branching at once, and return it."""
        terms = max(self.rules.keep.size, 1)
        most = max(min(self.scorer.engine.batch // 4, _CELLS_PER_ROUND // terms**2), 1)
        while len(stack) > 1 and len(stack[-1]) < most:
            stack[-2:] = [_Nodes.join(stack[-2:])]
        if len(stack[-1]) > most:
            stack[-1:] = [stack[-1][:-most], stack[-1][-most:]]
        self.clock.check()
        return stack[-1]

    def _root(self) -> _Nodes:
        unknown = np.full((1, self.rules.keep.size), np.inf)
        forced, widest = self.rules.keep[None], (self.rules.keep | self.rules.free)[None]
        root = self._obeying(_Nodes(forced, widest, np.zeros(1, np.intp), unknown[:, 0], unknown, unknown))
        root = replace(root, ceiling=self._fit(root.widest))
        if len(root):
            terms = np.flatnonzero(root.free[0])
            root.without[0, terms] = self._fit(root.widest & ~self.rules.closure.T[terms])
            root.loss[0, terms] = self._losses(root, terms)
        return root

    def _losses(self, root: _Nodes, terms: IntArray) -> FloatArray:
        """Measure what each term adds to the widest model, or if that has no fit, to the smallest."""
        if np.isfinite(root.ceiling[0]):
            return np.asarray(root.ceiling[0] - root.without[0, terms])
        llf = self._fit(root.forced | self.rules.closure[terms])
        return np.asarray(llf - llf.min(initial=np.finfo(float).max))

    def _branch(self, nodes: _Nodes) -> _Nodes:
        """Return the children that may hold an entrant, the most promising last."""
        nearly_full = self.rules.size(nodes.forced) >= self.rules.max_terms - 1
        self._finish(nodes[nearly_full])
        nodes = nodes[~nearly_full]
        order = np.argsort(np.where(nodes.free, -nodes.loss, np.nan), axis=1, kind="stable")
        position = np.argsort(order, axis=1)
        parent, term = np.nonzero(nodes.free)
        children = nodes[parent]
        dropped = children.widest & ~self.rules.closure.T[term]
        children = replace(
            children,
            forced=children.forced | (position[parent] < position[parent, term, None]),
            widest=dropped,
            ceiling=np.minimum(children.ceiling, nodes.without[parent, term]),
        )
        children, alive = self._narrowed(children)
        alive &= self._promising(children)
        children = self._counted(children[alive])
        promising = self._promising(children)
        alive[alive] = promising
        children, parent, term = children[promising], parent[alive], term[alive]
        llf = self._fit(children.widest)
        # A model that outscores a wider one shows that the wider one stopped on a lower peak.
        above = np.isfinite(llf) & (llf > children.ceiling + llf_shortfall(children.ceiling))
        self.shortlist.several_peaks |= bool(above.any())
        # What one child has learnt of a term holds for its siblings, unless a rule narrowed it further.
        told = np.isfinite(llf) & (children.widest == dropped[alive]).all(axis=1)
        nodes.without[parent[told], term[told]] = llf[told]
        told &= np.isfinite(nodes.ceiling[parent])
        nodes.loss[parent[told], term[told]] = nodes.ceiling[parent[told]] - llf[told]
        ceiling = np.where(np.isfinite(llf), llf, children.ceiling)
        children = replace(children, ceiling=ceiling, without=nodes.without[parent], loss=nodes.loss[parent])
        children = children[children.free.any(axis=1) & self._promising(children)]
        return children[np.argsort(children.ceiling, kind="stable")]

    def _finish(self, nodes: _Nodes) -> None:
        """Score the subsets of nodes that have room for at most one more term."""
        parent, term = np.nonzero(nodes.free)
        subsets = np.concatenate([nodes.forced, nodes.forced[parent] | self.rules.closure[term]])
        self._fit(subsets[self.rules.allows(subsets)])

    def _obeying(self, nodes: _Nodes) -> _Nodes:
        nodes, alive = self._narrowed(nodes)
        return self._counted(nodes[alive])

    def _narrowed(self, nodes: _Nodes) -> tuple[_Nodes, BoolArray]:
        """Draw the rules' conclusions, and tell which nodes still hold a subset."""
        rules = self.rules
        forced = nodes.forced | reached(nodes.forced, rules.needs)
        room = rules.max_terms - rules.size(forced)
        widest = (
            np.where((room == 0)[:, None], forced, True) & nodes.widest & ~reached(forced, rules.excludes)
        )
        alive = ~(forced & ~widest).any(axis=1) & (room >= 0) & (rules.size(widest) >= rules.min_terms)
        return replace(nodes, forced=forced, widest=widest), alive

    def _counted(self, nodes: _Nodes) -> _Nodes:
        return replace(nodes, least_k=self.sizes.least(nodes.forced))

    def _fit(self, subsets: BoolArray) -> FloatArray:
        """Offer the subsets that the rules allow, and return ceilings on all subsets of each."""
        allowed, masks = self.rules.allows(subsets), self.design.code(subsets)
        ceilings = self._ceilings(masks, allowed)
        enclosing = self.sizes.enclosing(subsets)
        wider = (enclosing != masks).any(axis=1)
        ceilings[wider] = self._ceilings(enclosing[wider], np.zeros(wider.sum(), dtype=bool))
        return ceilings

    def _ceilings(self, masks: BoolArray, allowed: BoolArray) -> FloatArray:
        """Return the most that each fit's supremum can be, or inf where the fit bounds nothing."""
        ceilings = np.full(len(masks), np.inf)
        # A model with a column for every row would be slow to fit and would bound nothing.
        worth = np.flatnonzero(allowed | (self.design.column_masks(masks).sum(axis=1) < self.design.nobs))
        self.clock.check()
        for scored in self.clock.portions(self.scorer, masks[worth]):
            rows, worth = worth[: len(scored)], worth[len(scored) :]
            self.shortlist.offer(scored.take(np.flatnonzero(allowed[rows])))
            self.shortlist.several_peaks |= any_rivalled(scored.status)
            unbounded = failed(scored.status & ~Status.NO_SCORE) | (scored.status & self._doubts > 0)
            ceilings[rows] = np.where(unbounded, np.inf, scored.llf + llf_shortfall(scored.llf))
        return ceilings

    def _promising(self, nodes: _Nodes) -> BoolArray:
        return self._bar.within_reach(nodes.ceiling, nodes.least_k)
