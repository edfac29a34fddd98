"""Averages over candidates of which some have an infinite estimate.

A fit that is separated, or at a boundary such as "no extra zeros", has an estimate of infinity. What it
reports is where its optimiser stopped, with a variance of 1e9 or so, and a weight of 1e-6 does not tame
that. Yet the interval of a mixture depends on a model only through its weight: one that holds 1% can move
at most 1% of the probability. So where such fits are that light, the other models give the interval.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from aicext._utils.types import IntArray
from aicext.errors import listing, warn
from aicext.inference.averaging.coefficients import Averaged
from aicext.inference.members import AT_A_LIMIT
from aicext.inference.prediction.averaged import AveragedPrediction
from aicext.mle.status import Status
from aicext.ranking.problem import Ranking

_LIGHT = 0.01
_LEAST_SHARE_LEFT = 0.95
_INFLATED_VARIANCE = 1.2
_INFLATED_PREDICTION = 2.0
_VAST = 1e3


def light_rows(ranking: Ranking) -> IntArray:
    """Return the lightest fits at a limit, which together hold at most 1% of the weight."""
    rows = np.flatnonzero(ranking.status & AT_A_LIMIT)[::-1]
    return rows[(ranking.weights[rows].cumsum() <= _LIGHT) & (rows > 0)]


def mended(whole: Averaged, rest: Averaged) -> tuple[Averaged, list[str]]:
    """Take from `rest`, the average without the `light_rows`, the coefficients that those rows swamp."""
    places = pd.Index(rest.names).get_indexer(pd.Index(whole.names))
    # A place of -1, for a coefficient that only light rows hold, picks the 0 that is appended.
    params, adjusted, within, weight = (
        np.append(values, 0.0)[places] for values in (rest.params, rest.adjusted, rest.within, rest.weight)
    )
    swamped = (whole.within > _INFLATED_VARIANCE * within) & (weight >= _LEAST_SHARE_LEFT * whole.weight)
    swamped &= (places >= 0) & ~np.isnan(whole.params)
    cov = np.pad(rest.cov, (0, 1))[np.ix_(places, places)]
    names = [name for name, taken in zip(whole.names, swamped, strict=True) if taken]
    return replace(
        whole,
        params=np.where(swamped, params, whole.params),
        cov=np.where((swamped | swamped[:, None]) & ~np.isnan(whole.cov), cov, whole.cov),
        adjusted=np.where(swamped, adjusted, whole.adjusted),
        infinite=tuple(
            name
            for name, share in zip(whole.names, weight / np.maximum(whole.weight, 1e-300), strict=True)
            if name in whole.infinite and (name in rest.infinite or share < _LEAST_SHARE_LEFT)
        ),
    ), names


def mended_prediction(whole: AveragedPrediction, rest: AveragedPrediction) -> AveragedPrediction:
    """Take from `rest` the standard errors that the `light_rows` swamp. The means stay as they are."""
    swamped = ~(whole.se_mean <= _INFLATED_PREDICTION * rest.se_mean) & ~np.isnan(whole.predicted_mean)
    return replace(
        whole,
        se_mean=np.where(swamped, rest.se_mean, whole.se_mean),
        se_adjusted=np.where(swamped, rest.se_adjusted, whole.se_adjusted),
    )


def warn_of_limits(ranking: Ranking, found: AveragedPrediction) -> None:
    """Warn of the rows whose interval is lost to the infinite estimates that remain."""
    rows = np.flatnonzero(ranking.status & AT_A_LIMIT)
    if rows.size == 0:
        return
    low, high = found.conf_int().T
    # An interval that is made on a log or logit scale then runs over many powers of ten.
    mean = found.predicted_mean
    lost = np.isnan(high) | (high - low > _VAST * (np.abs(mean) + found.se_mean))
    if count := np.count_nonzero(lost & ~np.isnan(mean)):
        warn(
            f"{count:,} of {lost.size:,} intervals mean nothing: models with {_share(ranking, rows)} are "
            "separated or at a boundary, and their infinite estimates decide those rows. The means hold."
        )


def caution(ranking: Ranking, found: Averaged) -> list[str]:
    """Say which averages mean nothing, because infinite estimates have too much weight to be left out."""
    separated = ranking.status & Status.SEPARATED > 0
    heavy = np.setdiff1d(np.flatnonzero(separated), light_rows(ranking))
    if not (found.infinite or heavy.size):
        return []
    rows = ranking.status & AT_A_LIMIT > 0
    kinds = ["separated"] * bool(separated.any()) + ["at a boundary"] * bool((rows & ~separated).any())
    effect = (
        f"some have no finite estimate of {listing(found.infinite)}, so those averages and intervals"
        if found.infinite
        else "some of their estimates are infinite, so very large averages and standard errors"
    )
    simplify = "merge rare levels" if separated.any() else "drop the part of the model that is not needed"
    subset = "" if rows.all() else " .subset() leaves out models, such as those that .table['notes'] marks."
    return [
        f"Models with {_share(ranking, np.flatnonzero(rows))} are {' or '.join(kinds)}: {effect} mean "
        f"nothing. Try fewer terms, or {simplify}.{subset}"
    ]


def remarks(ranking: Ranking, found: Averaged, left_out_of: list[str]) -> list[str]:
    """Say what was left out of which averages, and where an estimate of some weight is on its boundary."""
    notes, light = [], light_rows(ranking)
    if left_out_of:
        notes.append(
            f"The averages of {listing(left_out_of)} leave out separated or boundary fits with "
            f"{_share(ranking, light)}, whose infinite estimates would swamp the others."
        )
    rows = np.flatnonzero(ranking.status & Status.BOUNDARY)
    if not found.infinite and np.setdiff1d(rows, light).size:
        notes.append(
            f"Models with {_share(ranking, rows)} have an estimate at the boundary of its range, such as a "
            "variance of 0, where standard errors are only approximate."
        )
    return notes


def _share(ranking: Ranking, rows: IntArray) -> str:
    weight = ranking.weights[rows].sum()
    return "all of the weight" if rows.size == len(ranking) else f"a weight of {weight:.2g}"
