"""A selection as a value: all that is needed to make it again, on the data or on a resample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray, IntArray, Seed
from aicext.criteria import Criterion
from aicext.errors import AicextError
from aicext.ranking.group import CandidateGroup
from aicext.ranking.ranking import Ranking
from aicext.search.protocol import SearchResult
from aicext.search.scoring import Scorer

if TYPE_CHECKING:
    from aicext.ranking.measuring import MeasuredBias


@dataclass(frozen=True, eq=False)
class Problem:
    """Groups of candidates on the same rows, and the criterion to rank them by.

    Attributes
    ----------
    clusters : ndarray of int or None
        The independent unit of each row, in the common order, as codes from 0.
    rng, n_jobs, progress
        As the user gave them, with the seed fixed. They are the defaults for later resampling.
    measured_bias : MeasuredBias or None
        What estimates each candidate's penalty, if the criterion is a measured one.
    merged : bool
        Whether the groups come from several selections, so that a model found twice counts once.
    narrowed_from : Problem or None
        For the leaders of a selection, the whole selection, which is what a bootstrap must repeat.
    partial : bool
        Whether the given candidates are only some of those that were considered.
    unscored : tuple of (str, str)
        The label of each fitted result that has no valid score, and so is in no group, with the reason.
    dropped : Index or None
        The labels of the missing values that were left out of a sample, which has no `Design` to know them.
    """

    groups: tuple[CandidateGroup, ...]
    criterion: Criterion
    clusters: IntArray | None = None
    rng: Seed = None
    n_jobs: int | None = None
    progress: bool | None = None
    measured_bias: MeasuredBias | None = None
    merged: bool = False
    narrowed_from: Problem | None = None
    partial: bool = False
    unscored: tuple[tuple[str, str], ...] = ()
    dropped: pd.Index[Any] | None = None

    def solve(
        self, counts: FloatArray | None = None, known: Sequence[SearchResult | None] | None = None
    ) -> Ranking:
        """Search each group and rank what is found, on the data or on a resample.

        `counts` stand for a resample: how often each row, in the common order, was drawn. They replace any
        frequency weights.

        `known` holds, by group, what an earlier search of the same rows found. Those candidates are not
        fitted again; they only get this problem's criterion.
        """
        progress = self.progress if counts is None else False
        results, jacobians = [], []
        for group, earlier in zip(self.groups, known or [None] * len(self.groups), strict=True):
            scorer = self.scorer(group, counts)
            jacobians.append(scorer.jacobian)
            if earlier is None:
                results.append(group.search.run(scorer, progress))
            else:
                results.append(replace(earlier, scored=scorer.rescore(earlier.scored)))
        return Ranking.of(self, results, np.array(jacobians))

    def scorer(self, group: CandidateGroup, counts: FloatArray | None = None) -> Scorer:
        """Return the scorer of one group's candidates, on the data or on a resample."""
        return replace(group.scorer(self.criterion, counts), bias_of=self.measured_bias)

    @property
    def sampled(self) -> bool:
        """Whether the rows have sampling weights."""
        return self.groups[0].candidates.sampled

    @property
    def bias_notes(self) -> tuple[str, ...]:
        """What a summary should say of a measured criterion."""
        return () if self.measured_bias is None else self.measured_bias.notes

    def implied_clusters(self) -> IntArray | None:
        """Return the units that the candidates' ``cov_type`` names, or raise if that leaves them unclear."""
        named = [
            group.common_order(codes)
            for group in self.groups
            if (codes := group.candidates.implied_clusters()) is not None
        ]
        return shared_clusters(
            named,
            "The candidates' standard errors are clustered by different groups. Say which are the "
            "independent units, with cluster=.",
        )

    def check_units(self) -> None:
        """Refuse to take rows for independent where a ``cov_type`` says that they are not."""
        if self.clusters is None:
            self.implied_clusters()


def shared_clusters(codings: Sequence[IntArray], refusal: str) -> IntArray | None:
    """Return the clusters that all of `codings` describe, however they number them, or raise `refusal`."""
    numbered = [pd.factorize(codes)[0] for codes in codings]
    if any(not np.array_equal(codes, numbered[0]) for codes in numbered):
        raise AicextError(refusal)
    return numbered[0] if numbered else None
