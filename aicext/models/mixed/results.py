"""The fit of a `MixedModel`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray, IntArray
from aicext.design import new_frame
from aicext.errors import AicextError, check_choice
from aicext.families.mixed.adapter import MEANINGS, check_whole_groups
from aicext.families.mixed.approximation import approximation_notes, likelihood_in_words, uses_laplace
from aicext.mle.status import Status, describe
from aicext.models.covariance import RobustCovariance
from aicext.models.mixed.prediction import (
    MixedPrediction,
    mean_response,
    random_rows,
    variance_of_mean,
)
from aicext.models.results import RowwiseResults

COV_TYPES = ("nonrobust", "HC0", "cluster")
_STEADY = 1e-3


class MixedResults(RowwiseResults):
    """The fit of a `MixedModel`.

    Standard errors come from the observed information. An estimate on its boundary has none, and near
    one, the tests and intervals of standard deviations and correlations mean little: compare models instead.
    """

    @property
    def fe_params(self) -> pd.Series[float]:
        """The fixed effects: the coefficients of the columns."""
        return pd.Series(self.params[: self.model._width], self.model.column_names)

    @property
    def random_effects(self) -> dict[str, pd.DataFrame]:
        """By grouping, the conditional modes of the effects, with a row for each group."""
        modes = self.model._conditioned_likelihood.modes(self._conditioned_params)
        frames: dict[str, list[pd.DataFrame]] = {}
        for term, values in zip(self.model.random.terms, modes, strict=True):
            frames.setdefault(term.grouping, []).append(pd.DataFrame(values, term.levels, list(term.names)))
        return {grouping: pd.concat(own, axis=1) for grouping, own in frames.items()}

    @property
    def variance_components(self) -> pd.DataFrame:
        """The ``variance`` and ``sd`` of each effect, and of a linear model's residuals.

        Where effects are correlated, ``cor(name)`` is the correlation with that effect of the same term.
        """
        model, rows = self.model, {}
        covariances = model._parameters.covariances(self.params[len(model.conditional.names) :])
        for term, covariance in zip(model.random.terms, covariances, strict=True):
            sd = np.sqrt(covariance.diagonal())
            with np.errstate(invalid="ignore"):
                correlations = covariance / np.outer(sd, sd)
            for at, name in enumerate(term.names):
                earlier = {f"cor({other})": correlations[at, j] for j, other in enumerate(term.names[:at])}
                rows[term.grouping, name] = {"variance": sd[at] ** 2, "sd": sd[at], **earlier}
        if model.conditional.regression.density.linear:
            rows["Residual", ""] = {"variance": self.scale, "sd": np.sqrt(self.scale)}
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=["group", "effect"]))

    @property
    def fittedvalues(self) -> pd.Series[float] | pd.DataFrame:
        """The means of the fitted rows, each in its own group."""
        return self.predict(random="known")

    @property
    def resid(self) -> FloatArray:
        """The response less `fittedvalues`; for a binomial, as a share of the trials."""
        if (fitted := np.asarray(self.fittedvalues)).ndim > 1:
            raise AicextError("Ordered labels have no residuals. fittedvalues has their probabilities.")
        return np.asarray(self.model.endog - fitted)

    @property
    def approximation_error(self) -> float:
        """An estimate of how far `llf` is from the true log likelihood; 0 for a linear model."""
        return float(self.model._conditioned_likelihood.approximation_error(self._conditioned_params))

    def _dispersion(self) -> float:
        regression = self.model._conditioned_likelihood.regression
        eta = regression.take(np.arange(1)).predictors(self._conditioned_params[: regression.size])
        return float(regression.density.dispersion(eta)[0])

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        offset: Any = None,
        exposure: Any = None,
        exog_infl: Any = None,
        random: str = "zero",
    ) -> pd.Series[float] | pd.DataFrame:
        """Return the mean of new rows or of the fitted ones; for ordered labels, their probabilities.

        Parameters
        ----------
        exog : DataFrame or array_like, optional
        transform : bool, default True
            Whether `exog` goes through the model's formula, if it has one.
        offset, exposure, exog_infl : str, float or array_like, optional
            For the new rows. Needed unless the fit had them as column names.
        random : {"zero", "known", "mean"}
            "zero" is a new, typical group, whose effects are 0. "known" adds the estimated effects of each
            row's own group; those of a group that the fit has not seen are 0, with a warning. "mean" is the
            mean over all groups, which is what a model without random effects predicts. The answer's name
            says which it is.
        """
        given = {"offset": offset, "exposure": exposure, "exog_infl": exog_infl}
        columns, values, index = self._rows_to_predict(exog, transform, given, random)
        means = mean_response(self.model, self.params, columns, values)
        if labels := self._outcomes:
            return pd.DataFrame(means, index, pd.Index(labels, name=MEANINGS[random]))
        return pd.Series(means[:, 0], index, name=MEANINGS[random])

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        offset: Any = None,
        exposure: Any = None,
        exog_infl: Any = None,
        random: str = "zero",
    ) -> MixedPrediction:
        """Return `predict` with standard errors and intervals; see its ``summary_frame()``.

        For ``random="known"`` they include the doubt about the group's own effects.
        """
        given = {"offset": offset, "exposure": exposure, "exog_infl": exog_infl}
        columns, values, index = self._rows_to_predict(exog, transform, given, random)
        means = mean_response(self.model, self.params, columns, values)
        errors = np.sqrt(variance_of_mean(self, columns, values))
        if labels := self._outcomes:
            index = pd.MultiIndex.from_product([index.to_flat_index(), labels])
        limits = self.model.conditional.adapter.mean_range(self.model.conditional.model)
        return MixedPrediction(means.ravel(), errors.ravel(), index, MEANINGS[random], limits)

    @property
    def _outcomes(self) -> tuple[Any, ...]:
        return tuple(self.model.conditional.adapter.outcomes(self.model.conditional.model))

    def _rows_to_predict(
        self, exog: Any, transform: bool, given: dict[str, Any], random: str
    ) -> tuple[FloatArray, dict[str, FloatArray], pd.Index[Any]]:
        """Return the columns of the fixed effects, the other values by row, and the rows' labels."""
        check_choice("random", random, MEANINGS)
        model, (columns, labels) = self.model, self._new_rows(exog, transform)
        index = pd.RangeIndex(len(columns)) if labels is None else labels
        frame = None if exog is None or labels is None else new_frame(exog)
        values = model._row_values(given, frame, index, fitted=exog is None)
        if exog is not None and frame is None and random != "zero":
            if random == "known" or any(term.encoder for term in model.random.terms):
                raise AicextError(f'random="{random}" needs the new rows as a frame, with their groups.')
            frame = pd.DataFrame(index=index)
        return columns, values | random_rows(model, frame, random), index

    def _clusters(self) -> IntArray | None:
        clusters = super()._clusters()
        return self._independent_groups() if clusters is None else clusters

    def _independent_groups(self) -> IntArray:
        groups: IntArray = self.model.groups
        if not groups.any():
            raise AicextError(
                "The random effects are crossed, so there are no independent groups to resample or to sum "
                "scores by. Keep the model's own standard errors."
            )
        return groups

    def _sandwich_parts(self) -> RobustCovariance:
        """Put each group's gradient on its first row, so that "HC0" is the sandwich by group."""
        parts, groups = super()._sandwich_parts(), self._independent_groups()
        gradients = np.zeros_like(parts.gradients)
        np.add.at(gradients, np.unique(groups, return_index=True)[1][groups], parts.gradients)
        return replace(parts, gradients=gradients)

    def _robust_cov(self) -> FloatArray:
        check_choice("The cov_type of a mixed model", self.cov_type, COV_TYPES)
        covariance = super()._robust_cov()
        for _, labels in self.cov_kwds.get("groups", {}).items():
            check_whole_groups(self.model.groups, pd.factorize(labels)[0])
        return covariance

    @property
    def notes(self) -> tuple[str, ...]:
        """What makes the estimates doubtful."""
        aliased = (describe(Status.ALIASED),) if self.status & Status.ALIASED and not self.aliased else ()
        return (*aliased, *super().notes, *approximation_notes(self.model.likelihood))

    def _fit_statistics(self) -> dict[str, str]:
        sizes = {term.grouping: len(term.levels) for term in self.model.random.terms}
        return {
            "Given the effects": self.model.conditional.description,
            "Groups": "; ".join(f"{size:,}, by {name}" for name, size in sizes.items()),
            "Likelihood": likelihood_in_words(self.model.likelihood),
            **super()._fit_statistics(),
        }

    def _remarks(self) -> list[str]:
        count = len(self.model.conditional.names)
        pairs = zip(self.model.exog_names[count:], self.params[count:], strict=True)
        held = [
            f"{name} is {value:g}"
            for name, value in pairs
            if (value == 0 if name.startswith("sd(") else abs(value) == 1)
        ]
        remarks = super()._remarks() + [f"On the boundary: {'; '.join(held)}."] * bool(held)
        error = self.approximation_error
        if uses_laplace(self.model.likelihood) or error > _STEADY:
            remarks.append(f"The approximation puts the log likelihood off by about {error:.2g}.")
        return remarks

    def remove_data(self) -> None:
        """Refuse, since the random effects and the predictions are computed from the rows."""
        raise AicextError(
            "A mixed fit needs its rows. To keep it without them, keep its params and summary()."
        )
