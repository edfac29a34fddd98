"""The members of an average: the candidates that can affect it, and their estimates in batches.

A search can rank a million models, so their covariances are never all in memory at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import special

from aicext._utils.blocks import blocks
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.choose import for_inference
from aicext.engines.protocol import Estimates
from aicext.engines.regressors import Regressors
from aicext.errors import FitError
from aicext.mle.status import StatusArray
from aicext.ranking.group import CandidateGroup
from aicext.ranking.ranking import Ranking

CELLS = 1 << 20
"""How many numbers a working array may hold."""

CELLS_KEPT = 1 << 24
"""How many numbers may be kept, to save fitting the members again."""

_Z = special.ndtri(0.975)


@dataclass(frozen=True)
class EstimateBatch:
    """The estimates of the members in `span`, with covariances that allow for overdispersion."""

    span: slice
    estimates: Estimates
    weights: FloatArray
    t_adjustment: FloatArray


@dataclass(frozen=True, eq=False)
class AveragedModels:
    """The members that come from one group of candidates, best first.

    Attributes
    ----------
    rows : ndarray of int
        Their rows in the ranking.
    columns : ndarray of int
        The columns that any of the group's candidates holds, whatever its weight, and that its
        mean depends on.
    """

    ranking: Ranking
    group: CandidateGroup
    rows: IntArray
    masks: BoolArray
    columns: IntArray
    _kept: dict[int, EstimateBatch] = field(default_factory=dict)

    @cached_property
    def regressors(self) -> Regressors:
        """The group's columns and other values per row."""
        return self.group.regressors

    @property
    def weights(self) -> FloatArray:
        """Their weights in the whole ranking."""
        return self.ranking.weights[self.rows]

    @property
    def status(self) -> StatusArray:
        """The flags of their fits."""
        return self.ranking.status[self.rows]

    @property
    def overdispersion(self) -> float:
        """What covariances are multiplied by. A robust covariance allows for overdispersion already."""
        return 1.0 if self.group.candidates.robust else self.ranking.problem.criterion.dispersion

    def batches(self) -> Iterator[EstimateBatch]:
        """Yield the members' estimates, and keep as many as memory allows for the next pass."""
        for span in spans(len(self.rows), len(self.regressors.names) ** 2):
            batch = self._kept.get(span.start) or self._batch(span)
            if span.stop * batch.estimates.cov[0].size <= CELLS_KEPT:
                self._kept[span.start] = batch
            yield batch

    def _batch(self, span: slice) -> EstimateBatch:
        estimates = for_inference(self.group.candidates).estimates(self.masks[span]).distinct()
        failed = np.isnan(estimates.df_resid) | np.isnan(estimates.params).any(axis=1)
        if failed.any():
            (label,) = self.ranking.labels(self.rows[span][failed][:1])
            raise FitError(f"{label!r} was ranked, but refitting it failed. Leave it out with .subset().")
        if (c_hat := self.overdispersion) > 1:
            estimates = replace(estimates, cov=estimates.cov * c_hat)
        weights = self.ranking.weights[self.rows[span]]
        return EstimateBatch(span, estimates, weights, t_adjustment(estimates.df_resid))


def members_of(ranking: Ranking) -> list[AveragedModels]:
    """Return, for each group, the candidates whose weight is not lost in rounding.

    A candidate also counts if it is close to the best that holds one of its terms, since a conditional
    average rests on those models however poor they are.
    """
    # Even if all the models were this far behind the best, their summed weight would round to nothing.
    max_delta = 2 * np.log(len(ranking) / np.finfo(float).eps)
    members = []
    for group, masks, rows in ranking.by_group():
        value = ranking.value[rows]
        matters = value <= value[0] + max_delta
        if not matters.all():
            for holds_term in masks.T:
                matters |= holds_term & (value <= value[holds_term.argmax()] + max_delta)
        regressors = group.regressors
        columns = regressors.used(masks)
        if regressors.link is not None:
            # A mean that follows from one linear predictor owes nothing to a second part.
            columns = columns[~regressors.in_second_part(columns)]
        members.append(AveragedModels(ranking, group, rows[matters], masks[matters], columns))
    return members


def t_adjustment(df_resid: FloatArray) -> FloatArray:
    """Return (t/z)² at 97.5%, which widens a variance so that a normal interval is as wide as Student's.

    It is 1 for a saturated model, whose dispersion must be known.
    """
    distinct, place = np.unique(df_resid, return_inverse=True)
    return np.asarray((special.stdtrit(np.where(distinct > 0, distinct, np.inf), 0.975) / _Z)[place] ** 2)


def spans(count: int, cells_each: int) -> list[slice]:
    """Cut `count` items into runs that fill one working array."""
    return blocks(count, CELLS // max(cells_each, 1))
