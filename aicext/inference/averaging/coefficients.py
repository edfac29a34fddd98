"""The candidates' coefficients: side by side, and averaged."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray, IntArray
from aicext.inference.alignment import ALIASED, CoefficientAlignment
from aicext.inference.members import AveragedModels, spans
from aicext.inference.regressors import Regressors, distinct
from aicext.ranking.problem import Ranking

Kind: TypeAlias = Literal["full", "conditional"]


def pool_of(ranking: Ranking) -> CoefficientAlignment:
    """Line up the coefficients of all rows."""
    return CoefficientAlignment.of((part, masks) for part, masks, _ in ranking.groups())


def coefficients_table(ranking: Ranking) -> pd.DataFrame:
    """Return each row's coefficients, with NaN where it lacks one or dropped it as aliased."""
    pool = pool_of(ranking) if len(ranking.problem.parts) > 1 else CoefficientAlignment()
    columns: dict[str, FloatArray] = {}
    for part, masks, rows in ranking.groups():
        for span in spans(len(rows), len(Regressors(part).names) ** 2):
            estimates = distinct(part.fits.estimates(masks[span]))
            values = np.where(estimates.held & ~estimates.aliased, estimates.params, np.nan)
            for place, name in enumerate(pool.rename(part, estimates.names)):
                if name not in columns:
                    columns[name] = np.full(len(ranking), np.nan)
                if (held := estimates.held[:, place]).any():
                    columns[name][rows[span][held]] = values[held, place]
    filled = {name: column for name, column in columns.items() if not np.isnan(column).all()}
    return pd.DataFrame(filled, index=pd.RangeIndex(len(ranking)), copy=False)


@dataclass(frozen=True)
class Averaged:
    """Averaged coefficients, with NaN for those in `doubts`.

    Attributes
    ----------
    cov : ndarray, shape (q, q)
        The covariance within models plus that between them.
    adjusted : ndarray, shape (q,)
        Its diagonal with each model's variance times (t/z)².
    within : ndarray, shape (q,)
        The part of that diagonal which is the models' own variances.
    weight : ndarray, shape (q,)
        The summed weight of the models that hold each coefficient.
    doubts : dict
        Why each coefficient that was not averaged was not.
    infinite : tuple of str
        The coefficients that some model estimates as infinite.
    """

    names: list[str]
    params: FloatArray
    cov: FloatArray
    adjusted: FloatArray
    within: FloatArray
    weight: FloatArray
    doubts: dict[str, str]
    infinite: tuple[str, ...]


def averaged(members: Sequence[AveragedModels], pool: CoefficientAlignment, kind: Kind) -> Averaged:
    """Average the members' coefficients in two passes: one for the means, and one for the spread."""
    means, aliased, infinite = _means(members, pool)
    names = list(means.index)
    weight = (means["weight"] * np.exp(-means["best"] / 2)).to_numpy() * members[0].ranking.weights[0]
    params = means["mean"].to_numpy() * (weight if kind == "full" else 1)
    cov, (adjusted, within) = np.zeros((len(names), len(names))), np.zeros((2, len(names)))
    for each in members:
        for batch_cov, batch_adjusted, batch_within in _spreads(each, pool, means.assign(mean=params), kind):
            cov += batch_cov
            adjusted += batch_adjusted
            within += batch_within
    reasons = dict.fromkeys(aliased, ALIASED) | pool.doubts(names)
    doubts = {name: reasons[name] for name in names if name in reasons}
    blank = np.where(means.index.isin(list(doubts)), np.nan, 1.0)
    cov *= np.outer(blank, blank)
    unbounded = tuple(name for name in names if name in infinite and name not in doubts)
    return Averaged(
        names, params * blank, cov, adjusted * blank, within, np.minimum(weight, 1.0), doubts, unbounded
    )


def _spreads(
    members: AveragedModels, pool: CoefficientAlignment, means: pd.DataFrame, kind: Kind
) -> Iterator[tuple[FloatArray, FloatArray, FloatArray]]:
    """Yield what each batch adds to `Averaged.cov` about `means`, to its `adjusted` and to its `within`."""
    best, weight, mean = means[["best", "weight", "mean"]].to_numpy().T
    delta = members.ranking.delta[members.rows]
    for batch in members.batches():
        estimates = batch.estimates
        own = np.flatnonzero(estimates.held.any(axis=0))
        pooled = pd.Index(pool.rename(members.regressors.part, estimates.names))
        places = means.index.get_indexer(pooled[own])
        held, gaps = np.zeros((2, len(batch.weights), mean.size))
        held[:, places], gaps[:, places] = estimates.held[:, own], estimates.params[:, own]
        if kind == "full":
            roots = np.broadcast_to(np.sqrt(batch.weights)[:, None], held.shape)
        else:
            roots = np.sqrt(_relative(delta[batch.span], best) * held / weight)
        gaps = roots * (gaps - mean)
        cov, adjusted = gaps.T @ gaps, (gaps**2).sum(axis=0)
        within, inflated = _within(estimates.cov, own, roots[:, places], batch.inflation)
        cov[np.ix_(places, places)] += within
        adjusted[places] += inflated
        yield cov, adjusted, np.bincount(places, within.diagonal(), mean.size).astype(np.float64)


def _within(
    cov: FloatArray, own: IntArray, roots: FloatArray, inflation: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Weight entry (j, k) by the root of both coefficients' weights, which keeps the sum a covariance."""
    wide = np.zeros(cov.shape[:2])
    wide[:, own] = roots
    within = np.einsum("mj,mjk,mk->jk", wide, cov, wide)[np.ix_(own, own)]
    return within, inflation @ (roots**2 * cov[:, own, own])


def _relative(delta: FloatArray, best: FloatArray) -> FloatArray:
    """Weigh each model against the best holder of each coefficient, whose own weight may underflow."""
    return np.asarray(np.exp(np.minimum(best - delta[:, None], 0) / 2))


def _means(
    members: Sequence[AveragedModels], pool: CoefficientAlignment
) -> tuple[pd.DataFrame, list[str], set[str]]:
    """Return the conditional means, and the coefficients that some member has aliased, and infinite.

    ``best`` is the delta of a coefficient's best holder, and ``weight`` that of all relative to it.
    """
    sums: dict[str, list[tuple[float, float, float]]] = {}
    order, aliased, infinite = dict.fromkeys(pool.names), [], set()
    for each in members:
        delta = each.ranking.delta[each.rows]
        for batch in each.batches():
            estimates = batch.estimates
            names = pool.rename(each.regressors.part, estimates.names)
            order |= dict.fromkeys(names)
            best = delta[batch.span][estimates.held.argmax(axis=0)]
            relative = _relative(delta[batch.span], best) * estimates.held
            weight, total = relative.sum(axis=0), (relative * estimates.params).sum(axis=0)
            for place in np.flatnonzero(weight):
                sums.setdefault(names[place], []).append((best[place], weight[place], total[place]))
            aliased += [names[place] for place in np.flatnonzero(estimates.aliased.any(axis=0))]
            infinite |= {names[place] for place in np.flatnonzero(each.infinite(batch).any(axis=0))}
    rows = {name: _merged(np.array(sums[name])) for name in order if name in sums}
    return (
        pd.DataFrame(list(rows.values()), list(rows), ["best", "weight", "mean"], dtype=float),
        aliased,
        infinite,
    )


def _merged(sums: FloatArray) -> tuple[float, float, float]:
    best, weight, total = sums.T
    scale = np.exp((best.min() - best) / 2)
    return best.min(), scale @ weight, scale @ total / (scale @ weight)
