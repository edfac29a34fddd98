"""Predictions averaged over candidates.

Each model's mean is taken after its inverse link, and only then averaged. So models with different links
can be averaged, though their coefficients cannot.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

from aicext._utils.types import BoolArray, FloatArray
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError, listing, warn
from aicext.families.adapter.protocol import POSITIVE, UNIT
from aicext.inference.members import AveragedModels
from aicext.inference.prediction.mixture import Mixture
from aicext.inference.prediction.new_rows import NewRows, RowValues
from aicext.inference.prediction.predictors import LinkPredictor, Predictor, ResultPredictor
from aicext.inference.prediction.results import AveragedPrediction
from aicext.inference.prediction.smearing import Smearing
from aicext.mle.prediction import total_offset

Scale: TypeAlias = Literal["response", "original"]


class AveragedPredictor:
    """The full average of the members' predictions on one scale. Building it refuses what has none."""

    def __init__(self, members: Sequence[AveragedModels], scale: Scale) -> None:
        self._groups = [each.regressors for each in members]
        smeared = [scale == "original" and each.candidates.left_is_transformed for each in self._groups]
        _check_one_response([each for each, smear in zip(self._groups, smeared, strict=True) if not smear])
        self._predictors: list[Predictor] = []
        ranges = []
        for each, smear in zip(members, smeared, strict=True):
            smearing = Smearing(each) if smear else None
            has_link = each.regressors.link is not None
            self._predictors.append(LinkPredictor(each, smearing) if has_link else ResultPredictor(each))
            ranges.append(smearing.mean_range() if smearing else each.regressors.mean_range)
        self._range = min(low for low, _ in ranges), max(high for _, high in ranges)
        self._outcomes = _shared_outcomes(self._predictors)

    def predict(self, new: Any, given: Mapping[str, RowValues]) -> pd.Series[float] | pd.DataFrame:
        """Return the mean of each row, or the probability of each label."""
        rows = NewRows.of(new, given, self._groups)
        mean = self._mixture(rows, errors=False).mean
        if self._outcomes:
            return pd.DataFrame(mean, rows.index, pd.Index(self._outcomes))
        return pd.Series(mean[:, 0], rows.index)

    def get_prediction(self, new: Any, given: Mapping[str, RowValues]) -> AveragedPrediction:
        """Return the means with their standard errors."""
        rows = NewRows.of(new, given, self._groups)
        mixture = self._mixture(rows, errors=True)
        variance, adjusted = mixture.between + mixture.within, mixture.between + mixture.adjusted
        residual_variance, labels = self._residual_variance(rows), rows.index
        if residual_variance is None and "weights" in rows.given:
            raise AicextError(
                "weights= is for intervals of a new observation, which only linear models have."
            )
        if self._outcomes:
            labels = pd.MultiIndex.from_product([labels.to_flat_index(), self._outcomes])
        return AveragedPrediction(
            mixture.mean.ravel(),
            np.sqrt(variance).ravel(),
            np.sqrt(adjusted).ravel(),
            None if residual_variance is None else np.sqrt(adjusted[:, 0] + residual_variance),
            labels,
            self._range,
            self._interval_link(),
        )

    def _mixture(self, rows: NewRows, errors: bool) -> Mixture:
        """Mix all the members' predictions. A row that some model cannot predict is NaN."""
        mixture = Mixture.empty(len(rows), max(len(self._outcomes), 1))
        if not len(rows):
            return mixture
        complete, estimable = np.ones((2, len(rows)), dtype=bool)
        for predictor in self._predictors:
            # Even a group without weight reads the rows, so that what is needed does not depend on the ranks.
            regressors = predictor.regressors
            exog, row_values = rows.exog(regressors, predictor.members.columns), rows.row_values(regressors)
            missing = np.isnan(exog).any(axis=1)
            exog[missing] = np.nan
            complete &= ~missing & ~np.isnan(total_offset(row_values))
            estimable &= predictor.estimable(exog) | missing
            if predictor.members.weights.any():
                all_outcomes = len(regressors.outcomes) == len(self._outcomes)
                with np.errstate(all="ignore"):
                    for span, more in predictor.mixtures(exog, row_values, errors):
                        mixture.add(span, more if all_outcomes else more.last_outcome())
        _warn_unless(estimable)
        mixture.mean[~(complete & estimable)] = mixture.between[~(complete & estimable)] = np.nan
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

    def _interval_link(self) -> links.Link:
        """Return the scale on which to make intervals: one that maps the mean's range to the whole line."""
        scales = {each.scale_name for each in self._groups}
        if scales == {"identity"} and not any(each.is_linear for each in self._groups):
            # Such a mean can be estimated as exactly 0, where its log has no interval.
            return links.Identity()
        if self._range != UNIT:
            return links.Log() if self._range == POSITIVE else links.Identity()
        # statsmodels derives the probit and the other links of a probability from Logit.
        link = self._groups[0].link
        return link if len(scales) == 1 and isinstance(link, links.Logit) else links.Logit()


def possible_scale(members: Sequence[AveragedModels]) -> Scale | None:
    """Return the first scale on which the members' predictions can be averaged, if there is one."""
    scales: tuple[Scale, ...] = get_args(Scale)
    for scale in scales:
        with suppress(AicextError):
            AveragedPredictor(members, scale)
            return scale
    return None


def _check_one_response(groups: Sequence[Regressors]) -> None:
    """Refuse means of different things. Ranking has only made sure that all are functions of one response."""
    if all(groups[0].same_response(other) for other in groups[1:]):
        return
    if any(each.candidates.left_is_transformed for each in groups):
        raise AicextError(
            "The candidates have different left sides, whose predictions cannot be averaged. "
            "Keep one of them with .subset(), or for unweighted linear models pass scale='original', "
            "which gives the mean of the untransformed response."
        )
    raise AicextError(
        "The candidates code the response differently, for instance by modelling opposite levels, so their "
        "predictions cannot be averaged. Fit them all to the same coding, or keep one with .subset()."
    )


def _shared_outcomes(predictors: Sequence[Predictor]) -> tuple[Hashable, ...]:
    """Return the labels to predict. Beside a model of one probability, two labels count as the second."""
    counts = {len(each.regressors.outcomes) for each in predictors}
    classes = {each.candidates.model_name for each in predictors}
    unknown = len(classes) > 1 and not all(each.gives_mean for each in predictors)
    if unknown or (len(counts) > 1 and counts != {0, 2}):
        raise AicextError(
            f"{listing(sorted(classes))} are not known to predict the same thing, so their predictions "
            "cannot be averaged. Use .subset() to keep candidates of one kind."
        )
    return predictors[0].regressors.outcomes if len(counts) == 1 else ()


def _warn_unless(estimable: BoolArray) -> None:
    if count := np.count_nonzero(~estimable):
        warn(
            f"{count:,} of {estimable.size:,} rows are predicted as NaN: a candidate has aliased columns, "
            "and these rows break the dependence among them, as an unseen combination of levels does. "
            "Use .subset() to leave out the candidates that .table['notes'] marks as aliased."
        )
