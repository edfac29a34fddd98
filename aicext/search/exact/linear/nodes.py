"""One step of the exact linear search for a batch of nodes: bound them, settle terms, and branch.

A model of rank k can enter the list only if its RSS is at most ``limits[k]``. If all models of a node have
RSS + price × rank ≥ v, then v − price × k is below every RSS at rank k. Each relaxation draws such a line,
a node keeps the highest of its own and its ancestors', and it is closed once they pass the limit at every
rank it can reach. So the criterion may have any shape, and the price decides only how good the line is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.search.exact.linear.space import Findings, Space, with_term

# The limits are convex in the rank, so no one line suits all ranks. The root tries these multiples of the
# usual price, last first, which closes the ranks that are far from the best.
_SCOUTED_PRICES = np.array([1.0, 0.6, 1.6, 0.3, 3.0, 1.0])
# One relaxation of more columns than this would keep Ctrl-C waiting.
_WIDEST_RELAXATION = 800
_LONGEST_LISTING = 2e8
_NODES_PER_GUESS = 16


class Nodes(NamedTuple):
    """Subtrees that are still to be searched, one per row.

    Attributes
    ----------
    taken, free : ndarray of bool, shape (nodes, terms)
        The terms in all of a subtree's models, and those not decided yet.
    low, high : ndarray, shape (nodes,)
        The least and the most that the rank of the taken terms can be.
    least : ndarray, shape (nodes, columns + 1)
        For each rank, an RSS below that of any of the subtree's models with that rank.
    tilts : ndarray, shape (nodes, columns)
        Where the relaxation starts.
    markup : ndarray, shape (nodes,)
        The price of a term of one column, as a multiple of the price of a column. The surcharge stands in
        for the limits on the number of terms.
    scouting : ndarray of int, shape (nodes,)
        How many other prices are still to be tried before the node branches.
    clean : ndarray of bool, shape (nodes,)
        Whether the free columns are known to be well conditioned, which those below then are too.
    """

    taken: BoolArray
    free: BoolArray
    low: FloatArray
    high: FloatArray
    least: FloatArray
    tilts: FloatArray
    markup: FloatArray
    scouting: IntArray
    clean: BoolArray

    @classmethod
    def root(cls, space: Space) -> Nodes:
        """Return the whole space as one node."""
        free, ranks = np.ones((1, space.widths.size), dtype=bool), len(space.vectors)
        least, tilts, scouting = np.zeros((1, ranks)), np.zeros((1, ranks - 1)), _SCOUTED_PRICES.size - 1
        return cls(
            ~free,
            free,
            np.zeros(1),
            np.zeros(1),
            least,
            tilts,
            np.ones(1),
            np.full(1, scouting),
            np.zeros(1, bool),
        )

    @classmethod
    def join(cls, batches: Sequence[Nodes]) -> Nodes:
        """Put batches end to end."""
        return cls._make(map(np.concatenate, zip(*batches, strict=True)))

    def take(self, rows: IntArray | BoolArray) -> Nodes:
        """Return copies of some nodes."""
        return Nodes._make(part[rows] for part in self)

    def closeness(self, limits: FloatArray) -> FloatArray:
        """Return each node's least RSS as a share of the limit, at its best rank; above 1 it is closed."""
        valid = limits > 0
        return np.asarray((self.least[:, valid] / limits[valid]).min(axis=1, initial=np.inf))

    def listed(self, space: Space) -> BoolArray:
        """Tell which nodes have so few terms to add that screening their models is cheaper than a bound."""
        room = np.minimum(space.max_terms - self.taken.sum(axis=1), self.free.sum(axis=1))
        return np.asarray((room <= 1) | ((room == 2) & (self._work_of_listing(space) <= _LONGEST_LISTING)))

    def relaxed(self, space: Space) -> BoolArray:
        """Tell which nodes are worth a relaxation; it bounds nothing where the columns can fit every row."""
        width = self.free @ space.widths
        return np.asarray((self.low + width < space.saturated) & (width <= _WIDEST_RELAXATION))

    def work(self, space: Space) -> FloatArray:
        """Estimate the multiplications that `expand` spends on each node."""
        bounding = (
            space.work(self.taken, self.free) + 3.0 * self.relaxed(space) * (self.free @ space.widths) ** 3
        )
        return np.where(self.listed(space), self._work_of_listing(space), bounding)

    def _work_of_listing(self, space: Space) -> FloatArray:
        pairs = self.taken.sum(axis=1) + 2 <= space.max_terms
        return np.asarray(space.work(self.taken, self.free) * (1 + pairs * self.free.sum(axis=1) / 2))


def expand(space: Space, limits: FloatArray, nodes: Nodes) -> tuple[Nodes, BoolArray]:
    """Return the children of `nodes`, and the models met that may enter the list."""
    nodes = nodes.take(nodes.closeness(limits) <= 1)
    listed = nodes.listed(space)
    taken, free = _one_step_from_the_end(space, nodes.taken[listed], nodes.free[listed])
    children, guesses = _branch_and_bound(space, limits, nodes.take(~listed))
    taken, free = np.concatenate([taken, guesses]), np.concatenate([free, np.zeros_like(guesses)])
    return children, with_term(taken, *(space.last_steps(taken, free, limits) <= 1).nonzero())


def _one_step_from_the_end(space: Space, taken: BoolArray, free: BoolArray) -> tuple[BoolArray, BoolArray]:
    """Split nodes that add at most two terms into nodes that add at most one, by the first that they add."""
    pairs = taken.sum(axis=1, keepdims=True) + 2 <= space.max_terms
    rows, first = (free & pairs).nonzero()
    begun = with_term(taken, rows, first)
    begun |= space.needs(begun)
    later = free[rows] & ~begun & (np.arange(taken.shape[1]) > first[:, None])
    return np.concatenate([taken, begun]), np.concatenate([free & ~pairs, later])


def _branch_and_bound(space: Space, limits: FloatArray, nodes: Nodes) -> tuple[Nodes, BoolArray]:
    """Return the children of `nodes`, and some models that their relaxations suggest."""
    nodes, seen, slack = _bound(space, limits, nodes)
    bounded, collinear = ~np.isnan(slack), nodes.free & (seen.priced < space.widths)
    nodes = nodes._replace(clean=nodes.clean | ~collinear.any(axis=1))
    # Every superset of a perfect fit is one too, and none has a score.
    alive = ~(slack < 0) & ~((seen.rss <= space.perfect) & (seen.low == seen.high))
    if space.hopeless is not None:
        alive &= ~space.hopeless(nodes.taken, nodes.free, seen.rss)
    guesses = _round(space, nodes, seen.share, np.flatnonzero(alive & bounded)[::_NODES_PER_GUESS])
    # Where one choice would close the node, the other is made.
    take, drop = seen.rise_without > slack[:, None], seen.rise_with > slack[:, None]
    nodes, consistent = _decide(space, nodes, take, drop)
    # Collinear terms come first, as they weaken the bound until they are decided. Then come those that carry
    # much of the fit without being wholly used.
    urgency = np.where(
        nodes.clean[:, None],
        seen.part * (1.01 - seen.share.clip(0, 1)),
        np.where(collinear, -seen.added_rss, -np.inf),
    )
    rows = np.flatnonzero(alive & consistent)
    return _reachable(space, _branch(space, nodes.take(rows), urgency[rows], bounded[rows])), guesses


def _bound(space: Space, limits: FloatArray, nodes: Nodes) -> tuple[Nodes, Findings, FloatArray]:
    """Draw a line under each node. Also return how far it falls short of closing it, or NaN for no line."""
    need, room = _need_and_room(space, nodes)
    live, scouted = nodes.least <= limits, _SCOUTED_PRICES[nodes.scouting]
    price = _chord_price(limits, live) * scouted * nodes.relaxed(space)
    # A model adds from `need` to `room` terms, so its surcharges sum to at most `allowance`. A discount is
    # valid only where every term gets it, which one that is set aside as collinear does not.
    surcharge = price * np.where(nodes.clean, nodes.markup - 1, np.maximum(nodes.markup - 1, 0))
    allowance = surcharge * np.where(surcharge > 0, room, need)
    slope = price[:, None] * np.arange(limits.size)
    goal = np.where(live, limits + slope, -np.inf).max(axis=1) + allowance
    pricing = np.column_stack([price, surcharge, goal])
    seen = space.examine(nodes.taken, nodes.free, nodes.clean, pricing, nodes.tilts)
    bounded = ~np.isnan(seen.bound)
    nodes = nodes._replace(
        low=seen.low,
        high=seen.high,
        least=np.fmax(nodes.least, (seen.bound - allowance)[:, None] - slope),
        # Rounding can spoil inherited tilts; without any, well conditioned columns always have a bound.
        tilts=np.where(bounded[:, None], nodes.tilts, 0.0),
        markup=np.where(bounded & (scouted == 1), _markup(nodes, seen, need, room), nodes.markup),
    )
    return nodes, seen, goal - seen.bound


def _need_and_room(space: Space, nodes: Nodes) -> tuple[IntArray, IntArray]:
    """Return the fewest and the most terms that each node may still add."""
    size = nodes.taken.sum(axis=1)
    return np.maximum(space.min_terms - size, 0), space.max_terms - size


def _chord_price(limits: FloatArray, live: BoolArray) -> FloatArray:
    """Return the RSS that a column is worth, on average over each node's live ranks."""
    first = live.argmax(axis=1)
    last = np.minimum(np.maximum(limits.size - 1 - live[:, ::-1].argmax(axis=1), first + 1), limits.size - 1)
    chord = (limits[first] - limits[last].clip(min=0)) / np.maximum(last - first, 1)
    return np.asarray(np.maximum(chord, 1e-9 * limits[first]))


def _markup(nodes: Nodes, seen: Findings, need: IntArray, room: IntArray) -> FloatArray:
    """Move the price of a term toward that at which the relaxation uses an allowed number of terms."""
    in_use = seen.share.clip(0, 1).sum(axis=1)
    dearer = (nodes.markup > 1) | ((nodes.markup == 1) & (in_use > room))
    moved = nodes.markup * (in_use + 1) / (np.where(dearer, room, need) + 1)
    return np.asarray(np.where(dearer, moved.clip(min=1), moved.clip(0.01, 1)))


def _round(space: Space, nodes: Nodes, share: FloatArray, rows: IntArray) -> BoolArray:
    """Return the models nearest to some relaxations. They may break a rule, and are then discarded later."""
    preference = np.where(nodes.free[rows], share[rows], np.where(nodes.taken[rows], np.inf, -np.inf))
    size = (preference > 0.5).sum(axis=1, keepdims=True).clip(space.min_terms, space.max_terms)
    chosen = (-preference).argsort(axis=1).argsort(axis=1) < size
    return np.asarray(chosen & ~space.needed_by(~chosen))


def _branch(space: Space, nodes: Nodes, urgency: FloatArray, bounded: BoolArray) -> Nodes:
    """Split each node on its most urgent free term. One that is still scouting prices stays whole."""
    term = np.where(nodes.free, np.nan_to_num(urgency), -np.inf).argmax(axis=1)
    splits = nodes.free.any(axis=1) & ~(bounded & (nodes.scouting > 0))
    nodes = nodes._replace(scouting=np.where(splits, 0, np.maximum(nodes.scouting - 1, 0)))
    rows = np.concatenate([np.flatnonzero(splits), np.arange(splits.size)])
    chosen = splits[rows, None] & (term[rows, None] == np.arange(space.widths.size))
    taking = (np.arange(rows.size) < splits.sum())[:, None]
    # Decisions spread as soon as they are made, so a term that is still free can go either way.
    return _decide(space, nodes.take(rows), chosen & taking, chosen & ~taking)[0]


def _decide(space: Space, nodes: Nodes, take: BoolArray, drop: BoolArray) -> tuple[Nodes, BoolArray]:
    """Take and drop free terms, with all that the rules make follow. Tell where that is consistent."""
    take, drop = take & nodes.free, drop & nodes.free
    take |= space.needs(take) & nodes.free
    drop |= (space.needed_by(drop) | space.excludes(take)) & nodes.free
    columns = take @ space.widths
    decided = nodes._replace(
        taken=nodes.taken | take,
        free=nodes.free & ~take & ~drop,
        low=nodes.low + columns * nodes.clean,
        high=nodes.high + columns,
    )
    return decided, np.asarray(~(take & drop).any(axis=1))


def _reachable(space: Space, nodes: Nodes) -> Nodes:
    """Close the ranks at which a node has no model of an allowed size."""
    need, room = _need_and_room(space, nodes)
    ranks = np.arange(len(space.vectors))
    lowest = nodes.low + need * nodes.clean
    highest = nodes.high + np.minimum(nodes.free @ space.widths, room * space.widths.max())
    highest[(room < 0) | (need > nodes.free.sum(axis=1))] = -1
    nodes.least[(ranks < lowest[:, None]) | (ranks > highest[:, None])] = np.inf
    return nodes
