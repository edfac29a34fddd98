"""Predictions, and quantities that are made from them, averaged over candidates.

Each model's mean is taken after its inverse link, and only then averaged. So models with different links
can be averaged, though their coefficients cannot.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

from aicext._utils.types import BoolArray, FloatArray
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError, warn
from aicext.families.adapter.protocol import POSITIVE, REAL
from aicext.families.mixed.adapter import MEANINGS
from aicext.inference.members import AveragedModels
from aicext.inference.prediction.mixture import Mixture
from aicext.inference.prediction.new_rows import NewRows, RowValues
from aicext.inference.prediction.predictors import LinkPredictor, Predictor, ResultPredictor
from aicext.inference.prediction.quantity import GroupQuantity, Quantity
from aicext.inference.prediction.results import AveragedPrediction
from aicext.inference.prediction.scale import CommonScale, Scale


class AveragedPredictor:
    """The full average of the members' predictions on one scale. Building it refuses what has none."""

    def __init__(self, members: Sequence[AveragedModels], scale: Scale, random: str = "zero") -> None:
        self._groups = [each.regressors for each in members]
        self._scale = CommonScale([(each.regressors, each.columns) for each in members], scale)
        self._random = [_kind_of_mean(each, scale, random) for each in self._groups]
        self._name = MEANINGS[random] if any(each.candidates.mixed for each in self._groups) else None
        self._predictors: list[Predictor] = [
            ResultPredictor(each)
            if each.regressors.link is None or self._random[place] != "zero"
            else LinkPredictor(each, self._scale, place)
            for place, each in enumerate(members)
        ]

    def predict(self, new: Any, given: Mapping[str, RowValues]) -> pd.Series[float] | pd.DataFrame:
        """Return the mean of each row, or the probability of each label."""
        rows = NewRows.of(new, given, self._groups)
        mean = self._mixture(Quantity.of_rows(rows), errors=False).mean
        if self._scale.outcomes:
            return pd.DataFrame(mean, rows.index, pd.Index(self._scale.outcomes, name=self._name))
        return pd.Series(mean[:, 0], rows.index, name=self._name)

    def get_prediction(
        self, new: Any, given: Mapping[str, RowValues], errors: bool = True
    ) -> AveragedPrediction:
        """Return the means with their standard errors, which are NaN without `errors`."""
        rows = NewRows.of(new, given, self._groups)
        prediction = self.estimate(replace(Quantity.of_rows(rows), index=self._row_labels(rows)), errors)
        residual_variance = self._residual_variance(rows)
        if residual_variance is not None:
            return replace(prediction, se_obs=np.sqrt(prediction.se_adjusted**2 + residual_variance))
        if "weights" in rows.given:
            raise AicextError(
                "weights= is for intervals of a new observation, which only linear models have."
            )
        return prediction

    def _row_labels(self, rows: NewRows) -> pd.Index[Any]:
        return rows.index.to_flat_index() if self._scale.outcomes else rows.index

    def estimate(self, quantity: Quantity, errors: bool = True) -> AveragedPrediction:
        """Return a quantity with its standard errors. A ratio is averaged as its log."""
        mixture, labels = self._mixture(quantity, errors), self._scale.labelled(quantity.index)
        mean = mixture.mean.ravel()
        between = mixture.between if errors else np.nan
        se, adjusted = (np.sqrt(between + own).ravel() for own in (mixture.within, mixture.adjusted))
        if not quantity.is_comparison:
            limits = self._scale.range, self._scale.interval_link()
            return AveragedPrediction(mean, se, adjusted, None, labels, *limits)
        if quantity.kind == "difference":
            return AveragedPrediction(mean, se, adjusted, None, labels, REAL, links.Identity())
        ratio = np.exp(mean)
        return AveragedPrediction(ratio, ratio * se, ratio * adjusted, None, labels, POSITIVE, links.Log())

    def _mixture(self, quantity: Quantity, errors: bool) -> Mixture:
        """Mix all the members' values. An entry that some model cannot give is NaN."""
        self._scale.check(quantity)
        if "known" in self._random and not quantity.is_plain:
            raise AicextError(
                'random="known" predicts single rows. For contrasts and effects, use .average(random="mean") '
                "or the default."
            )
        size, outcomes = len(quantity.index), len(self._scale.outcomes)
        mixture = Mixture.empty(size, max(outcomes, 1))
        if not size:
            return mixture
        complete, estimable = np.ones((2, size), dtype=bool)
        for predictor, random in zip(self._predictors, self._random, strict=True):
            # Even a group without weight reads the rows, so that what is needed does not depend on the ranks.
            own = GroupQuantity(quantity, predictor.regressors, predictor.members.columns, random)
            complete &= own.complete
            estimable &= predictor.estimable(own) | ~own.complete
            if predictor.members.weights.any():
                all_outcomes = len(predictor.regressors.outcomes) == outcomes
                with np.errstate(all="ignore"):
                    for span, more in predictor.mixtures(own, errors):
                        mixture.add(span, more if all_outcomes else more.last_outcome())
        warn_of_aliasing(estimable)
        unknown = np.repeat(~(complete & estimable)[:, None], mixture.mean.shape[1], axis=1)
        if quantity.kind != "difference":
            undefined = ~np.isfinite(mixture.mean) & ~unknown
            _warn_of_undefined_ratios(undefined)
            unknown |= undefined
        mixture.mean[unknown] = mixture.between[unknown] = np.nan
        return mixture

    def _residual_variance(self, rows: NewRows) -> FloatArray | None:
        """Return the variance of a new observation about its mean, if every model knows it."""
        total = np.zeros(len(rows))
        for predictor in self._predictors:
            variance = predictor.residual_variance()
            if variance is None or (precision := rows.precision(predictor.regressors)) is None:
                return None
            total += variance / precision
        return total


def _kind_of_mean(group: Regressors, scale: Scale, random: str) -> str:
    """Return `random`, or "zero" where that gives the same: the effects have a mean of 0."""
    is_linear = scale == "link" or group.scale_name == "identity"
    if random == "zero" or group.candidates.mixed is None or (random == "mean" and is_linear):
        return "zero"
    if scale == "link":
        raise AicextError('random="known" predicts means, not linear predictors. Leave scale= out.')
    return random


def possible_scale(members: Sequence[AveragedModels]) -> Scale | None:
    """Return the first scale on which the members' predictions can be averaged, if there is one."""
    scales: tuple[Scale, ...] = ("response", "original")
    plain = Quantity.of_rows(NewRows(None, pd.Index([])))
    for scale in scales:
        with suppress(AicextError):
            CommonScale([(each.regressors, each.columns) for each in members], scale).check(plain)
            return scale
    return None


def warn_of_aliasing(estimable: BoolArray) -> None:
    """Warn of the rows whose prediction would depend on which aliased column a model dropped."""
    if count := np.count_nonzero(~estimable):
        warn(
            f"{count:,} of {estimable.size:,} rows are predicted as NaN: a candidate has aliased columns, "
            "and these rows break the dependence among them, as an unseen combination of levels does. "
            "Use .subset() to leave out the candidates that .table['notes'] marks as aliased."
        )


def _warn_of_undefined_ratios(undefined: BoolArray) -> None:
    if count := np.count_nonzero(undefined):
        warn(
            f"{count:,} of {undefined.size:,} ratios are NaN: some candidate predicts a mean of 0 or less "
            "there, or for an odds ratio a probability of 1. Take kind='difference', or leave out poor "
            "candidates with .subset(delta=10)."
        )
