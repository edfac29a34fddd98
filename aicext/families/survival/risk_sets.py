"""Sums over the rows that are at risk at each event, for many fits at once.

There is one risk set for each stratum and distinct event time, in that order, so each row is in a run of
consecutive sets. If every run begins at the first set, the sums are cumulative sums. Otherwise the difference
of two cumulative sums would lose a small risk set beside a large one. Each run is then cut into the blocks
of a binary tree, and a set's sum is that of the blocks which hold it, so that nothing is subtracted.

Arrays here have the rows along their first axis, and the fits along their second.

References
----------
Efron, B. (1977). The efficiency of Cox's likelihood function for censored data. JASA 72, 557–565.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from aicext._utils.types import BoolArray, FloatArray, IntArray, Sparse
from aicext.families.survival.lifetimes import Lifetimes

_NEGLIGIBLE = -70.0  # The log of a share of the risk that is lost in rounding, even in a tiny variance.


class RiskSets:
    """Which rows are in which risk set. As in statsmodels, a row is at risk at its very time of entry.

    Attributes
    ----------
    times, strata : ndarray, shape (sets,)
    first, stop : ndarray of int, shape (n,)
        Each row is in the sets from `first` up to, and not including, `stop`.
    events : sparse array, shape (sets, n)
        Marks the rows whose event is at each set's time.
    """

    def __init__(self, lifetimes: Lifetimes, efron: bool) -> None:
        self.lifetimes, self.efron = lifetimes, efron
        ended = np.flatnonzero(lifetimes.status)
        distinct = np.unique(lifetimes.time[ended])
        # Whole numbers that sort by stratum and then by time.
        origin = lifetimes.strata * (distinct.size + 1)
        exits = origin + np.searchsorted(distinct, lifetimes.time, "right")
        keys = np.unique(exits[ended] - 1)
        self.strata, self.times = keys // (distinct.size + 1), distinct[keys % (distinct.size + 1)]
        self.first = np.searchsorted(keys, origin + np.searchsorted(distinct, lifetimes.entry))
        self.stop = np.searchsorted(keys, exits)
        shape = keys.size, exits.size
        self.events = indicator(self.stop[ended] - 1, ended, shape)
        self._sets_of_blocks = None
        if self.first.any():
            blocks, self._sets_of_blocks = _tree(self.first, self.stop, keys.size)
            self._blocks_of_sets = self._sets_of_blocks.T.tocsr()
        else:
            rows = np.flatnonzero(self.stop)
            blocks = indicator(self.stop[rows] - 1, rows, shape)
        self._from_rows = sparse.vstack([self.events, blocks], format="csr")
        self._to_rows = self._from_rows.T.tocsr()

    def sums(self, values: FloatArray) -> FloatArray:
        """Sum the rows' values over the events of each set and, below those, over each whole set."""
        both, count = self._from_rows @ values, self.times.size
        if self._sets_of_blocks is not None:
            return np.concatenate([both[:count], self._sets_of_blocks @ both[count:]])
        backwards = both[count:][::-1]
        np.cumsum(backwards, axis=0, out=backwards)
        return np.asarray(both)

    def spread(self, both: FloatArray) -> FloatArray:
        """Transpose `sums`: give each row the values of the sums that it is in. `both` is overwritten."""
        count = self.times.size
        if self._sets_of_blocks is None:
            np.cumsum(both[count:], axis=0, out=both[count:])
        else:
            both = np.concatenate([both[:count], self._blocks_of_sets @ both[count:]])
        return np.asarray(self._to_rows @ both)

    @cached_property
    def components(self) -> IntArray:
        """Codes for the groups of rows that overlapping risk sets link. A row in no set is its own group.

        A column that is constant within each group cancels from the partial likelihood.
        """
        count, used = self.times.size, self.first < self.stop
        change = np.bincount(self.first[used] + 1, minlength=count + 1)
        linked_to_previous = np.cumsum(change - np.bincount(self.stop[used], minlength=count + 1)) > 0
        codes = np.where(used, np.cumsum(~linked_to_previous)[self.first], -1 - np.arange(used.size))
        return np.unique(codes, return_inverse=True)[1]

    @cached_property
    def disjoint_blocks(self) -> tuple[Sparse, Sparse]:
        """The rows of some blocks, and the blocks that make up each set without its own events.

        The last blocks, one for each set, hold its events.
        """
        rows, blocks = _tree(self.first, self.stop - (self.lifetimes.status == 1), self.times.size)
        return sparse.vstack([rows, self.events], format="csr"), blocks

    @cached_property
    def denominators(self) -> Denominators:
        """Those of the data, in which each row occurs once."""
        return Denominators(self, np.ones((self.first.size, 1)))


class Denominators:
    """The denominators of the partial likelihood, one for each event, where rows occur `counts` times.

    By Efron's rule, the j-th of d tied events, from 0, has its risk set less j / d of the tied rows.

    Attributes
    ----------
    sets : ndarray of int, shape (events,)
        The risk set of each. There are as many as the fit with the most events at that time needs.
    present : ndarray of bool, shape (events, fits), or None
        Which of them each fit has; None if all have all.
    """

    def __init__(self, risk_sets: RiskSets, counts: FloatArray) -> None:
        self.risk_sets = risk_sets
        tied = risk_sets.events @ counts
        most = np.rint(tied.max(axis=1)).astype(np.intp)
        self.sets = np.repeat(np.arange(most.size), most)
        places = np.arange(self.sets.size)
        rank = (places - (np.cumsum(most) - most)[self.sets])[:, None]
        present = rank < tied[self.sets]
        self.present = None if present.all() else present
        self._share = -risk_sets.efron * rank / np.maximum(tied[self.sets], 1) * present
        self.by_set = indicator(self.sets, places, (most.size, places.size))
        # If all fits have the same counts, one sparse product takes each denominator from the two sums.
        self._to_sums = self._from_sums = None
        if counts.shape[1] == 1:
            of_events = self.by_set.copy()
            of_events.data = self._share[:, 0].copy()
            self._to_sums = sparse.vstack([of_events, self.by_set], format="csr")
            self._to_sums.eliminate_zeros()
            self._from_sums = self._to_sums.T.tocsr()

    def of(self, values: FloatArray) -> FloatArray:
        """Sum values of shape (n, fits), or (n, fits, columns), over the rows of each denominator."""
        both, shape = self.risk_sets.sums(values.reshape(len(values), -1)), (-1, *values.shape[1:])
        if self._from_sums is not None:
            return np.asarray(self._from_sums @ both).reshape(shape)
        at_event, at_risk = (half.take(self.sets, axis=0).reshape(shape) for half in np.split(both, 2))
        return np.asarray(at_risk + at_event * (self._share if values.ndim == 2 else self._share[..., None]))

    def spread(self, values: FloatArray) -> FloatArray:
        """Transpose `of`: give each row the sum of the values of the denominators that it is in."""
        if self._to_sums is not None:
            return self.risk_sets.spread(self._to_sums @ values)
        return self.risk_sets.spread(np.vstack([self.by_set @ (values * self._share), self.by_set @ values]))

    @cached_property
    def in_blocks(self) -> tuple[Sparse, Sparse]:
        """For one fit, the rows of each block, and the positive weight of each block in each denominator."""
        rows, others = self.risk_sets.disjoint_blocks
        own_events = self.by_set.T.multiply(1 + self._share)
        return rows, sparse.hstack([others[self.sets], own_events], format="csr")


class ScaledDenominators:
    """The denominators of one fit, each divided by the largest risk in it.

    Where a term nearly orders the times, the predictor falls by thousands from the first risk set to the
    last, and no one scale keeps all risks within floating point. Here the risks are part of the sums: a row
    enters a block relative to the block's largest risk, and a block enters a denominator likewise.

    Attributes
    ----------
    sets, by_set
        As in `Denominators`.
    shift : ndarray, shape (sets,)
        The largest predictor in each set.
    """

    def __init__(self, denominators: Denominators, eta: FloatArray, counted: BoolArray) -> None:
        self.sets, self.by_set = denominators.sets, denominators.by_set
        rows, blocks = denominators.in_blocks
        self._rows, largest = _relative_to_largest(rows, np.where(counted, eta, eta.min()))
        self._blocks, largest = _relative_to_largest(blocks, largest)
        self.shift = np.zeros(self.by_set.shape[0])
        self.shift[self.sets] = largest

    def of(self, values: FloatArray) -> FloatArray:
        """Sum values times risks over the rows of each denominator."""
        sums = self._blocks @ (self._rows @ values.reshape(len(values), -1))
        return np.asarray(sums).reshape(-1, *values.shape[1:])

    def spread(self, values: FloatArray) -> FloatArray:
        """Transpose `of`."""
        return np.asarray(self._rows.T @ (self._blocks.T @ values))

    def covariance(self, exog: FloatArray, counts: FloatArray) -> FloatArray:
        """Return the sum over the denominators of the covariance of the columns, weighted by risk.

        One row may hold nearly all of a set's risk, so the mean square less the squared mean would be
        rounding error. This adds the spread of the rows in each block to that of the blocks' means.
        """
        block_risks = self._rows @ counts
        block_totals = self._rows @ (counts[:, None] * exog)
        block_means = block_totals / np.where(block_risks > 0, block_risks, 1.0)[:, None]
        increments = 1 / (self._blocks @ block_risks)
        means = self._blocks @ block_totals * increments[:, None]
        within = _scatter(self._rows, self._blocks.T @ increments, counts, block_means, exog)
        return within + _scatter(self._blocks, increments, block_risks, means, block_means)


def _relative_to_largest(members: Sparse, logs: FloatArray) -> tuple[Sparse, FloatArray]:
    """Multiply each row of a sparse matrix by exp(logs), over its largest. Also return the largest logs."""
    values = logs[members.indices]
    largest = np.maximum.reduceat(values, members.indptr[:-1])
    values -= np.repeat(largest, np.diff(members.indptr))
    kept = np.flatnonzero(values > _NEGLIGIBLE)
    entries = members.data[kept] * np.exp(values[kept])
    layout = members.indices[kept], np.searchsorted(kept, members.indptr)
    return sparse.csr_array((entries, *layout), members.shape), largest


def _scatter(
    members: Sparse, of_groups: FloatArray, of_members: FloatArray, centres: FloatArray, points: FloatArray
) -> FloatArray:
    """Sum the outer products of each member's point less its group's centre, times the three weights."""
    groups = np.repeat(np.arange(len(centres)), np.diff(members.indptr))
    weights = members.data * of_groups[groups] * of_members[members.indices]
    kept = np.flatnonzero(weights > np.exp(_NEGLIGIBLE))
    deviations = points[members.indices[kept]] - centres[groups[kept]]
    return np.asarray((deviations.T * weights[kept]) @ deviations)


def indicator(rows: IntArray, columns: IntArray, shape: tuple[int, int]) -> Sparse:
    """Return a sparse matrix with 1 in these places."""
    return sparse.csr_array((np.ones(rows.size), (rows, columns)), shape)


def _tree(first: IntArray, stop: IntArray, count: int) -> tuple[Sparse, Sparse]:
    """Cut runs of sets into aligned blocks. Return the rows of each block, and the blocks of each set.

    Set s is node `leaves` + s of a binary tree, in which node i holds nodes 2i and 2i + 1.
    """
    depth = int(count).bit_length()
    leaves, rows = 1 << depth, np.arange(first.size)
    low, high = first + leaves, stop + leaves
    nodes, members = [], []
    for _ in range(depth):
        # An end of the run that fills only half of its parent becomes a block. The rest moves up a level.
        left, right = (low < high) & (low % 2 == 1), (low < high) & (high % 2 == 1)
        nodes += [low[left], high[right] - 1]
        members += [rows[left], rows[right]]
        low, high = (low + 1) // 2, high // 2
    used, blocks = np.unique(np.concatenate(nodes), return_inverse=True)
    ancestors = (np.arange(count) + leaves)[:, None] >> np.arange(depth)
    sets, levels = np.nonzero(np.isin(ancestors, used))
    return (
        indicator(blocks, np.concatenate(members), (used.size, first.size)),
        indicator(sets, np.searchsorted(used, ancestors[sets, levels]), (count, used.size)),
    )
