"""The scale on which several groups of candidates predict, and the check that they all predict one thing."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
from statsmodels.genmod.families import links

from aicext._utils.types import FloatArray, IntArray
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError, check_choice, listing
from aicext.families.adapter.protocol import POSITIVE, REAL, UNIT
from aicext.inference.prediction.fits import InverseLink, inverse_of
from aicext.inference.prediction.quantity import Quantity
from aicext.inference.prediction.smearing import Smearing

Scale: TypeAlias = Literal["response", "original", "link"]

GroupColumns: TypeAlias = tuple[Regressors, IntArray]
"""A group of candidates, with the columns that any of them holds."""


class CommonScale:
    """One scale for the predictions of some groups of candidates. Building it refuses what has none.

    Attributes
    ----------
    outcomes : tuple
        The labels whose probabilities are predicted; none for one mean.
    range : (float, float)
        The values that a prediction can take.
    """

    def __init__(self, groups: Sequence[GroupColumns], name: Scale) -> None:
        check_choice("scale", name, get_args(Scale))
        self.name, self._groups = name, [regressors for regressors, _ in groups]
        smeared = [name == "original" and each.candidates.left_is_transformed for each in self._groups]
        self._as_fitted = [each for each, smear in zip(self._groups, smeared, strict=True) if not smear]
        _check_one_response(self._as_fitted)
        self._smearings = [
            Smearing(*group) if smear else None for group, smear in zip(groups, smeared, strict=True)
        ]
        self._columns = [columns for _, columns in groups]
        self.outcomes = _shared_outcomes(self._groups)
        ranges = [
            smearing.mean_range() if smearing else each.mean_range
            for each, smearing in zip(self._groups, self._smearings, strict=True)
        ]
        self.range = min(low for low, _ in ranges), max(high for _, high in ranges)
        self._relative = [_predicts(each) == "ratio" for each in self._groups]
        if name == "link":
            _check_one_link(self._groups)
            self.range = REAL

    @property
    def is_probability(self) -> bool:
        """Whether the predictions lie between 0 and 1."""
        return self.range == UNIT

    @property
    def is_relative(self) -> bool:
        """Whether the predictions are known only up to a factor, as a hazard in Cox's model is."""
        return any(self._relative)

    def is_linear(self, group: int) -> bool:
        """Tell whether the prediction of a group with a link is its linear predictor itself."""
        as_fitted = self._smearings[group] is None
        return self.name == "link" or (as_fitted and self._groups[group].scale_name == "identity")

    def is_smeared(self, group: int) -> bool:
        """Tell whether a group's predictions depend on its residuals."""
        return self._smearings[group] is not None

    def inverse(self, group: int, params: FloatArray, counts: FloatArray | None = None) -> InverseLink | None:
        """Return what takes some models' linear predictors to this scale; None for the identity.

        `counts` stand for the resample that the models were fitted to.
        """
        if (smearing := self._smearings[group]) is not None:
            return (smearing if counts is None else smearing.resampled(counts)).of(params)
        if self.is_linear(group):
            return None
        regressors = self._groups[group]
        inverse = inverse_of(regressors.link)
        if not (self._relative[group] and self._columns[group].size):
            return inverse
        # Any factor cancels in a ratio, and this one keeps the exponential from overflowing.
        typical = params @ regressors.factor(self._columns[group]).mean
        return lambda eta, errors: inverse(eta - typical[:, None], errors)

    def labelled(self, index: pd.Index[Any]) -> pd.Index[Any]:
        """Return an index with each of its entries repeated for each outcome, if there are outcomes."""
        if not self.outcomes:
            return index
        repeated = index.repeat(len(self.outcomes))
        levels = [repeated.get_level_values(level) for level in range(index.nlevels)]
        outcomes = pd.Index(self.outcomes)[np.tile(np.arange(len(self.outcomes)), len(index))]
        return pd.MultiIndex.from_arrays([*levels, outcomes])

    def interval_link(self) -> links.Link:
        """Return the scale on which to make intervals: one that maps the mean's range to the whole line."""
        scales = {each.scale_name for each in self._groups}
        if scales == {"identity"} and not any(each.is_linear for each in self._groups):
            # Such a mean can be estimated as exactly 0, where its log has no interval.
            return links.Identity()
        if self.range != UNIT:
            return links.Log() if self.range == POSITIVE else links.Identity()
        # statsmodels derives the probit and the other links of a probability from Logit.
        link = self._groups[0].link
        return link if len(scales) == 1 and isinstance(link, links.Logit) else links.Logit()

    def check(self, quantity: Quantity) -> None:
        """Refuse a quantity that means nothing on this scale."""
        kind = quantity.kind
        meaningful = quantity.is_comparison and kind == ("difference" if self.name == "link" else "ratio")
        if self.is_relative and not meaningful:
            each = self._groups[self._relative.index(True)]
            raise AicextError(
                f"{each.candidates.model_name} predicts no mean, only a {each.ratio_name} between two "
                "rows. Use contrast or effects, with a reference and kind='ratio', or survival_curves."
            )
        if kind == "difference":
            return
        if self.name == "link":
            raise AicextError(f"kind={kind!r} compares means, not linear predictors. Leave scale='link' out.")
        for each in self._as_fitted:
            if (left := each.candidates.left) is not None and left.transformed:
                raise AicextError(
                    f"kind={kind!r} would divide means of {left.code!r}. Pass scale='original' to compare "
                    "means of the untransformed response, or take kind='difference'."
                )
        if kind == "odds_ratio" and not self.is_probability:
            raise AicextError(
                "kind='odds_ratio' needs models whose mean is a probability, such as binomial ones. "
                "Take kind='ratio' for the ratio of two means."
            )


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


def _check_one_link(groups: Sequence[Regressors]) -> None:
    for each in groups:
        if each.link is None:
            raise AicextError(
                f"scale='link' needs a mean that is a function of one linear predictor, and that of "
                f"{each.candidates.model_name} is not. Leave scale= out."
            )
    if len(names := dict.fromkeys(each.scale_name for each in groups)) > 1:
        raise AicextError(
            f"scale='link' needs one link, but the candidates have {listing(names)}. Leave scale= out, or "
            "keep one link with .subset()."
        )


def _predicts(group: Regressors) -> str:
    """Return what `Adapter.predicts` says of a group, or refuse one that predicts nothing."""
    fits = group.candidates
    predicts = "mean" if group.scale_name == "identity" and group.link else fits.adapter.predicts(fits.model)
    if predicts is None:
        raise AicextError(
            f"Predictions of {fits.model_name} cannot be averaged: it is not known to predict the mean of "
            "each row from that row alone. For a series use .forecast(steps); otherwise predict from "
            ".result(i), and weigh by .table['weight']."
        )
    return predicts


def _shared_outcomes(groups: Sequence[Regressors]) -> tuple[Hashable, ...]:
    """Return the labels to predict. Beside a model of one probability, two labels count as the second."""
    # A third party's ``predict`` may return the mean or something else.
    kinds = {_predicts(each) for each in groups}
    unknown = "unknown" in kinds or ("ratio" in kinds and len({each.ratio_name for each in groups}) > 1)
    counts = {len(each.outcomes) for each in groups}
    classes = {each.candidates.model_name for each in groups}
    if (len(classes) > 1 and unknown) or (len(counts) > 1 and counts != {0, 2}):
        raise AicextError(
            f"{listing(sorted(classes))} are not known to predict the same thing, so their predictions "
            "cannot be averaged. Use .subset() to keep candidates of one kind."
        )
    return groups[0].outcomes if len(counts) == 1 else ()
