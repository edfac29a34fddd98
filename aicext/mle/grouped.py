"""A likelihood whose terms are groups of rows, as a mixed model's are, presented as a sum over rows.

Row counts, labels, Jacobians and clusters are all indexed by row, and so are the rival models of a table.
So each row of a group is given an equal share of the group's term. A sum over whole groups is then exact,
and only such sums are ever taken: the bias estimators and the bootstrap leave out or draw whole *units*,
and `mell.units.Units` makes sure that no unit splits a group.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from aicext._utils.types import FloatArray, IntArray
from aicext.mle.rowwise import Maxima, SumOfTerms


@dataclass(frozen=True, eq=False)
class GroupedRows:
    """The `RowModel` of a likelihood with one term per group.

    Attributes
    ----------
    by_group : SumOfTerms
        The likelihood. Its term j is that of group j, and its responses have one value per row of the data.
    endog, exogs, freq
        As in `RowModel`.
    groups, shares, rows : ndarray, shape (n,)
        Each row's group, its share of that group's term, and its position in the data.
    """

    by_group: SumOfTerms
    endog: FloatArray
    exogs: tuple[FloatArray, ...]
    freq: FloatArray
    groups: IntArray
    shares: FloatArray
    rows: IntArray

    @classmethod
    def of(
        cls, by_group: SumOfTerms, groups: IntArray, endog: FloatArray, exogs: tuple[FloatArray, ...]
    ) -> GroupedRows:
        """Share out the terms among the rows of the data, whose `groups` are codes from 0."""
        shares = 1 / np.bincount(groups)[groups]
        return cls(by_group, endog, exogs, by_group.freq[groups], groups, shares, np.arange(groups.size))

    def loglikeobs(self, params: FloatArray, endog: FloatArray | None = None) -> FloatArray:
        """Return each row's share of its group's term."""
        return self.by_group.loglikeobs(params, self._in_data_order(endog))[..., self.groups] * self.shares

    def score_obs(self, params: FloatArray) -> FloatArray:
        """Return each row's share of its group's gradient."""
        return self.by_group.score_obs(params)[self.groups] * self.shares[:, None]

    def hessian(self, params: FloatArray) -> FloatArray:
        """Return the observed Hessian of the groups that these rows make up."""
        counts = self._group_counts(self.freq)
        present = np.flatnonzero(counts)
        return self.by_group.take(present, counts[present]).hessian(params)

    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
    ) -> Maxima:
        """Refit once per row of `counts` or of `endog`."""
        group_counts = np.atleast_2d(self._group_counts(self.freq if counts is None else counts))
        return self.by_group.maximize(start, counts=group_counts, endog=self._in_data_order(endog))

    def sample(self, params: FloatArray, rng: np.random.Generator, reps: int) -> FloatArray:
        """Draw (reps, n) responses, with the dependence within groups that the model has."""
        return self.by_group.sample(params, rng, reps)[:, self.rows]

    def take(self, rows: IntArray, freq: FloatArray | None = None) -> Self:
        """Return the model of these rows, which must make up whole groups."""
        return replace(
            self,
            endog=self.endog[rows],
            exogs=tuple(exog[rows] for exog in self.exogs),
            freq=np.ones(len(rows)) if freq is None else freq,
            groups=self.groups[rows],
            shares=self.shares[rows],
            rows=self.rows[rows],
        )

    def _group_counts(self, row_counts: FloatArray) -> FloatArray:
        """Return how often each group occurs, given how often each row does."""
        shape = self.groups.size, self.by_group.freq.size
        membership = sparse.csr_array((self.shares, (np.arange(shape[0]), self.groups)), shape)
        # Shares such as 1/3 do not sum to exactly 1, and a model may ask for whole counts.
        return np.asarray(row_counts @ membership).round(10)

    def _in_data_order(self, endog: FloatArray | None) -> FloatArray | None:
        """Undo a rearrangement of the rows. Responses are simulated on all the rows, never on a resample."""
        return None if endog is None else endog[..., np.argsort(self.rows)]
