"""The candidates that an average is taken over, and their estimates in bounded batches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import special

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.choose import for_inference
from aicext.engines.fitted import FittedCandidate
from aicext.engines.protocol import Estimates
from aicext.errors import FitError
from aicext.inference.regressors import Regressors, distinct
from aicext.mle.batch import blocks
from aicext.mle.status import Status, StatusArray
from aicext.ranking.problem import Ranking

CELLS = 1 << 20
"""The size of a working array."""

CELLS_KEPT = 1 << 24
AT_A_LIMIT = Status.SEPARATED | Status.BOUNDARY
"""The flags of a fit that may have an infinite estimate."""

_Z = special.ndtri(0.975)


@dataclass(frozen=True)
class EstimateBatch:
    """The estimates of some members, with covariances that allow for overdispersion.

    Attributes
    ----------
    span : slice
        Which members these are.
    inflation : ndarray
        (t/z)² at 97.5% and each model's residual degrees of freedom.
    """

    span: slice
    estimates: Estimates
    weights: FloatArray
    inflation: FloatArray


@dataclass(frozen=True, eq=False)
class AveragedModels:
    """The candidates of one part that can affect an average, best first.

    Attributes
    ----------
    rows : ndarray of int
        Their rows in the ranking.
    columns : ndarray of int
        The columns that any of the part's candidates holds, whatever its weight.
    """

    ranking: Ranking
    regressors: Regressors
    rows: IntArray
    masks: BoolArray
    columns: IntArray
    _kept: dict[int, EstimateBatch] = field(default_factory=dict)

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
        subject = self.regressors.subject
        if subject is None:
            result = self.regressors.part.fits.result(FittedCandidate.MASKS[0])
            robust = getattr(result, "cov_type", "nonrobust") != "nonrobust"
        else:
            robust = subject.spec.robust
        return 1.0 if robust else max(self.ranking.problem.criterion.c_hat or 1.0, 1.0)

    def infinite(self, batch: EstimateBatch) -> BoolArray:
        """Mark the estimates of a batch that stand for infinity.

        An optimiser stops where the likelihood is flat, so such an estimate is merely large, and its
        standard error is vast, both on the scale of a logit or a log and beside the estimate.
        """
        variances = batch.estimates.cov.diagonal(axis1=1, axis2=2)
        vast = variances > (20 * np.maximum(np.abs(batch.estimates.params), 5)) ** 2
        return np.asarray(vast & (self.status[batch.span] & AT_A_LIMIT > 0)[:, None])

    def batches(self) -> Iterator[EstimateBatch]:
        """Yield the members' estimates, and keep as many as memory allows for the next pass."""
        for span in spans(len(self.rows), len(self.regressors.names) ** 2):
            batch = self._kept.get(span.start) or self._batch(span)
            if span.stop * batch.estimates.cov[0].size <= CELLS_KEPT:
                self._kept[span.start] = batch
            yield batch

    def _batch(self, span: slice) -> EstimateBatch:
        estimates = distinct(for_inference(self.regressors.part.fits).estimates(self.masks[span]))
        lost = np.isnan(estimates.df_resid) | np.isnan(estimates.params).any(axis=1)
        if lost.any():
            (label,) = self.ranking.labels(self.rows[span][lost][:1])
            raise FitError(f"{label!r} was ranked, but refitting it failed. Leave it out with .subset().")
        if (c_hat := self.overdispersion) > 1:
            estimates = replace(estimates, cov=estimates.cov * c_hat)
        weights = self.ranking.weights[self.rows[span]]
        return EstimateBatch(span, estimates, weights, inflation(estimates.df_resid))


def members_of(ranking: Ranking) -> list[AveragedModels]:
    """Return, for each part, the candidates whose weight is not lost in rounding.

    A candidate also counts if it is close to the best that holds one of its terms, since a conditional
    average rests on those models however poor they are.
    """
    reach = 2 * np.log(len(ranking) / np.finfo(float).eps)
    members = []
    for part, masks, rows in ranking.groups():
        value = ranking.value[rows]
        matters = value <= value[0] + reach
        for holds in masks.T if not matters.all() else ():
            matters |= holds & (value <= value[holds.argmax()] + reach)
        regressors = Regressors(part)
        members.append(
            AveragedModels(ranking, regressors, rows[matters], masks[matters], regressors.used(masks))
        )
    return members


def inflation(df_resid: FloatArray) -> FloatArray:
    """Return (t/z)², or 1 for a saturated model, whose dispersion must be known."""
    distinct, place = np.unique(df_resid, return_inverse=True)
    return np.asarray((special.stdtrit(np.where(distinct > 0, distinct, np.inf), 0.975) / _Z)[place] ** 2)


def spans(count: int, cells_each: int) -> list[slice]:
    """Cut `count` items into runs that fill one working array."""
    return blocks(count, CELLS // max(cells_each, 1))
