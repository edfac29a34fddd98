"""Predictions averaged over candidates, after each one's inverse link."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.discrete.discrete_model import BinaryModel, CountModel
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from aicext._utils.types import BoolArray, FloatArray
from aicext.design import new_frame
from aicext.errors import AicextError, check_alpha, listing, warn
from aicext.inference.alignment import scale_name
from aicext.inference.members import AveragedModels
from aicext.inference.prediction.mixture import Mixture
from aicext.inference.prediction.new_rows import NewRows
from aicext.inference.prediction.predictors import LinkPredictor, Predictor, ResultPredictor
from aicext.inference.prediction.smearing import Smearing
from aicext.inference.regressors import Regressors

Scale: TypeAlias = Literal["response", "original"]
_Range: TypeAlias = tuple[float, float]

_REAL, _POSITIVE, _UNIT = (-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0)


def normal_quantile(alpha: float) -> float:
    """Return z for a two-sided interval of level 1 − `alpha`."""
    check_alpha(alpha)
    return float(-special.ndtri(alpha / 2))


@dataclass(frozen=True, eq=False)
class AveragedPrediction:
    """Averaged predictions with their uncertainty, the doubt about the model included.

    Attributes
    ----------
    predicted_mean : ndarray
    se_mean : ndarray
        The unconditional standard error, √Σ w (se² + d²).
    se_adjusted : ndarray
        The same with each model's se times t/z. Intervals use this one.
    se_obs : ndarray or None
        For normal linear models, the adjusted standard error of a new observation.
    row_labels : Index
        The rows; for a response of labels, each row and label.
    """

    predicted_mean: FloatArray
    se_mean: FloatArray
    se_adjusted: FloatArray
    se_obs: FloatArray | None
    row_labels: pd.Index[Any]
    _range: _Range
    _link: links.Link

    def conf_int(self, alpha: float = 0.05, *, obs: bool = False) -> FloatArray:
        """Return limits of level 1 − `alpha` for each mean, or with `obs` for a new observation.

        Those of a bounded mean are made on the scale of its link, so that they stay within the bounds.
        """
        mean, sides = self.predicted_mean[:, None], normal_quantile(alpha) * np.array([-1.0, 1.0])
        if obs:
            if self.se_obs is None:
                raise AicextError(
                    "An interval for a new observation needs normal linear models on the scale of their left "
                    "side and, if they are weighted, weights= for the new rows."
                )
            return np.asarray(mean + sides * self.se_obs[:, None])
        half, (low, high) = sides * self.se_adjusted[:, None], self._range
        limits = mean + half
        inside = (self.predicted_mean > low) & (self.predicted_mean < high)
        centre = self.predicted_mean[inside]
        with np.errstate(over="ignore"):
            for side in (0, 1):
                shift = half[inside, side] * self._link.deriv(centre)
                limits[inside, side] = self._link.inverse(self._link(centre) + shift)
        return np.asarray(limits.clip(low, high))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``mean``, ``mean_se``, ``mean_ci_lower``, ``mean_ci_upper`` and any ``obs_ci_*``."""
        columns = {"mean": self.predicted_mean, "mean_se": self.se_mean}
        for name in ("mean",) if self.se_obs is None else ("mean", "obs"):
            columns[f"{name}_ci_lower"], columns[f"{name}_ci_upper"] = self.conf_int(
                alpha, obs=name == "obs"
            ).T
        return pd.DataFrame(columns, index=self.row_labels)

    def __repr__(self) -> str:
        return repr(self.summary_frame())


class AveragedPredictor:
    """The full average of the members' predictions on one scale."""

    def __init__(self, members: Sequence[AveragedModels], scale: Scale) -> None:
        self._parts = [each.regressors for each in members]
        smeared = [scale == "original" and each.part.fits.left_is_transformed for each in self._parts]
        _check_one_scale(self._parts, smeared)
        self._predictors: list[Predictor] = []
        ranges = []
        for each, smear in zip(members, smeared, strict=True):
            smearing = Smearing(each) if smear else None
            linked = each.regressors.link is not None
            self._predictors.append(LinkPredictor(each, smearing) if linked else ResultPredictor(each))
            ranges.append(_enclosing(*smearing.limits()) if smearing else _range_of(self._predictors[-1]))
        self._range = min(low for low, _ in ranges), max(high for _, high in ranges)
        self._outcomes = _shared_outcomes(self._predictors)

    def predict(self, new: Any, given: Mapping[str, Any]) -> pd.Series[float] | pd.DataFrame:
        """Return the mean of each row, or the probability of each label."""
        rows = self._rows(new, given)
        mean = self._mixture(rows, errors=False).mean
        if self._outcomes:
            return pd.DataFrame(mean, rows.index, pd.Index(self._outcomes))
        return pd.Series(mean[:, 0], rows.index)

    def get_prediction(self, new: Any, given: Mapping[str, Any]) -> AveragedPrediction:
        """Return the means with their standard errors."""
        rows = self._rows(new, given)
        mixture = self._mixture(rows, errors=True)
        variance, adjusted = (mixture.between + own for own in (mixture.within, mixture.adjusted))
        noise, labels = self._noise(rows), rows.index
        if noise is None and "weights" in rows.given:
            raise AicextError(
                "weights= is for intervals of a new observation, which only linear models have."
            )
        if self._outcomes:
            labels = pd.MultiIndex.from_product([labels.to_flat_index(), self._outcomes])
        return AveragedPrediction(
            mixture.mean.ravel(),
            np.sqrt(variance).ravel(),
            np.sqrt(adjusted).ravel(),
            None if noise is None else np.sqrt(adjusted[:, 0] + noise),
            labels,
            self._range,
            self._interval_link(),
        )

    def _rows(self, new: Any, given: Mapping[str, Any]) -> NewRows:
        return NewRows.of(None if new is None else new_frame(new), given, self._parts)

    def _mixture(self, rows: NewRows, errors: bool) -> Mixture:
        mixture = Mixture.empty(len(rows), max(len(self._outcomes), 1))
        complete, estimable = np.ones((2, len(rows)), dtype=bool)
        for predictor in self._predictors if len(rows) else ():
            exog = rows.exog(predictor.regressors, predictor.members.columns)
            missing = np.isnan(exog).any(axis=1)
            exog[missing] = np.nan if isinstance(predictor, LinkPredictor) else 0
            complete &= ~missing
            estimable &= predictor.estimable(exog) | missing
            # Checked even for a part without weight, so that what is needed does not depend on the ranking.
            complete &= ~np.isnan(rows.shift(predictor.regressors))
            with np.errstate(all="ignore"):
                for span, piece in (
                    predictor.pieces(rows, exog, errors) if predictor.members.weights.any() else ()
                ):
                    mixture.add(
                        span, piece if len(predictor.outcomes) == len(self._outcomes) else _second(piece)
                    )
        _warn_unless(estimable)
        mixture.mean[~(complete & estimable)] = mixture.between[~(complete & estimable)] = np.nan
        return mixture

    def _noise(self, rows: NewRows) -> FloatArray | None:
        total = np.zeros(len(rows))
        for predictor in self._predictors:
            noise = predictor.noise() if isinstance(predictor, LinkPredictor) else None
            precision = None if noise is None else rows.precision(predictor.regressors)
            if noise is None or precision is None:
                return None
            total += noise / precision
        return total

    def _interval_link(self) -> links.Link:
        """The candidates' own link if it is the identity or spans the range, and else the usual one."""
        if all(scale_name(each) == "identity" and not each.is_linear for each in self._parts):
            # Such a mean can be estimated as exactly 0, where its log has no interval.
            return links.Identity()
        if self._range != _UNIT:
            return links.Log() if self._range == _POSITIVE else links.Identity()
        shared = len({scale_name(each) for each in self._parts}) == 1
        link = self._parts[0].link
        return link if shared and isinstance(link, links.Logit) else links.Logit()


def _check_one_scale(parts: Sequence[Regressors], smeared: Sequence[bool]) -> None:
    """Ranking has made sure that all left sides are functions of one response, but not of which."""
    as_fitted = [each for each, smear in zip(parts, smeared, strict=True) if not smear]
    if all(as_fitted[0].same_response(other) for other in as_fitted[1:]):
        return
    if any(each.part.fits.left_is_transformed for each in as_fitted):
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
    counts = {len(each.outcomes) for each in predictors}
    classes = {each.regressors.part.fits.model_name for each in predictors}
    unknown = len(classes) > 1 and not all(each.gives_mean for each in predictors)
    if unknown or (len(counts) > 1 and counts != {0, 2}):
        raise AicextError(
            f"{listing(sorted(classes))} are not known to predict the same thing, so their predictions "
            "cannot be averaged. Use .subset() to keep candidates of one kind."
        )
    return predictors[0].outcomes if len(counts) == 1 else ()


def _second(piece: Mixture) -> Mixture:
    names = ("mean", "between", "within", "adjusted")
    return replace(piece, **{name: getattr(piece, name)[..., -1:] for name in names})


def _range_of(predictor: Predictor) -> _Range:
    regressors = predictor.regressors
    if regressors.is_linear:
        return _REAL
    link, model = regressors.link, regressors.model
    family = getattr(model, "family", None)
    is_share = isinstance(family, families.Binomial) or isinstance(model, BinaryModel)
    if predictor.outcomes or is_share or isinstance(link, links.Logit):
        return _UNIT
    is_signed = family is None or isinstance(family, families.Gaussian)
    return (
        _POSITIVE if isinstance(model, CountModel) or isinstance(link, links.Log) or not is_signed else _REAL
    )


def _enclosing(low: float, high: float) -> _Range:
    return _REAL if low < 0 else _UNIT if high <= 1 else _POSITIVE


def _warn_unless(estimable: BoolArray) -> None:
    if count := np.count_nonzero(~estimable):
        warn(
            f"{count:,} of {estimable.size:,} rows are predicted as NaN: a candidate has aliased columns, "
            "and these rows break the dependence among them, as an unseen combination of levels does. "
            "Use .subset() to leave out the candidates that .table['notes'] marks as aliased."
        )
