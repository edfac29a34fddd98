"""Forecasts of a series, averaged over candidates.

Given its estimates, each model's forecast is normal on the scale of its left side. The averaged forecast is
the mixture of those distributions by the models' weights, and its limits are that mixture's quantiles. Each
model is held as its values at a grid of normal scores, which any monotone left side can be undone on.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from aicext._utils.types import FloatArray
from aicext.design import new_frame
from aicext.errors import AicextError, check_alpha, check_count, listing
from aicext.ranking.ranking import Ranking

_SCORES = np.linspace(-7, 7, 281)
_PROBABILITIES = np.exp(-(_SCORES**2) / 2) / np.exp(-(_SCORES**2) / 2).sum()
_NEGLIGIBLE_WEIGHT = 1e-6  # Of all the models that are left out, together.
_MOST_STEPS = 10_000
_POINTS_TRIED = 257


def averaged_forecast(ranking: Ranking, steps: int, exog: Any, alpha: float, original: bool) -> pd.DataFrame:
    """Return the table of `AveragedResults.forecast`; with `original`, on the scale of the raw column."""
    check_count("steps", steps, most=_MOST_STEPS)
    check_alpha(alpha)
    new = None if exog is None else new_frame(exog)
    if new is not None and len(new) != steps:
        raise AicextError(f"exog needs one row for each of the {steps:,} steps, and has {len(new):,}.")
    weights = ranking.weights[np.cumsum(ranking.weights[::-1])[::-1] > _NEGLIGIBLE_WEIGHT]
    weights = weights / weights.sum()
    members = [ranking.candidate(row) for row in range(weights.size)]
    groups = [group for group, _, _ in ranking.by_group()]
    sides = {group.candidates.response_label if group.transformed else "as it is" for group in groups}
    if len(sides) > 1 and not original:
        raise AicextError(
            f"The candidates forecast the series on different scales ({listing(sorted(sides))}). Give "
            "scale='original'."
        )
    forecasts = [group.candidates.forecast(mask, steps, new) for group, mask in members]
    index = forecasts[0].index
    if not all(each.index.equals(index) for each in forecasts):
        raise AicextError("The candidates' series end at different times. Fit all to the same series.")
    means, errors = np.moveaxis(np.array([each[["mean", "se"]] for each in forecasts]), -1, 0)
    sets = [group.candidates for group, _ in members]
    undone = [each for each in dict.fromkeys(sets) if original and each.left_is_transformed]
    rows = []
    for step in range(steps):
        values = means[:, step, None] + errors[:, step, None] * _SCORES
        for candidates in undone:
            own = np.array([each is candidates for each in sets])
            values[own] = np.sort(candidates.invert(values[own]), axis=1)
        if not np.isfinite(values).all():
            raise AicextError(
                f"At step {step + 1:,} a forecast reaches values that its left side cannot take, so it has "
                "no distribution on the original scale. Forecast fewer steps, or give scale='response'."
            )
        mean = weights @ values @ _PROBABILITIES
        error = np.sqrt(weights @ (values - mean) ** 2 @ _PROBABILITIES)
        rows.append(
            [mean, error, *(_quantile(values, weights, share) for share in (alpha / 2, 1 - alpha / 2))]
        )
    return pd.DataFrame(rows, index, ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"])


def _quantile(values: FloatArray, weights: FloatArray, share: float) -> float:
    """Return a quantile of the mixture, which lies between the least and the greatest of its models'."""
    own = [np.interp(special.ndtri(share), _SCORES, each) for each in values]
    points = np.linspace(min(own), max(own), _POINTS_TRIED)
    below = weights @ special.ndtr([np.interp(points, each, _SCORES) for each in values])
    return float(np.interp(share, below, points))
