"""What the adapters of all mixed models share."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray, IntArray, Model, Result
from aicext.errors import AicextError
from aicext.families.adapter.protocol import Adapter, is_built_in
from aicext.families.adapter.regression import RegressionAdapter
from aicext.mle.grouped import GroupedRows
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status

if TYPE_CHECKING:
    from aicext.families.mixed.likelihood import MixedLikelihood

MEANINGS = {
    "zero": "mean in a new group with effects of 0",
    "known": "mean in each row's own group",
    "mean": "mean over all groups",
}
"""What a mixed model predicts, by the value of ``random=``."""

_NEGLIGIBLE_GAIN = 1e-6


class RandomEffectsAdapter(Adapter):
    """The adapter of a model whose likelihood is a `MixedLikelihood`."""

    @abstractmethod
    def mixed(self, model: Model) -> MixedLikelihood:
        """Return the likelihood on arrays."""

    @abstractmethod
    def groupings(self, model: Model) -> dict[str, int]:
        """Return the number of groups of each grouping factor, by its name; "" if it has none."""

    @abstractmethod
    def given_effects(self, result: Result) -> tuple[Regression, FloatArray]:
        """Return `given_modes` at the estimates of a fit."""

    def random_rows(self, model: Model, frame: pd.DataFrame | None, random: str) -> dict[str, FloatArray]:
        """Return the values by row with which `predict` gives this kind of mean, for new or fitted rows."""
        raise AicextError(
            f"random={random!r} needs the random terms in the formula, as in 'y ~ x + (1 | g)', in place of "
            f"model={type(model).__name__}."
        )

    def slope_columns(self, model: Model) -> list[str]:
        """Return the columns of the data that have random slopes, on which the mean over groups depends."""
        return []

    def with_laplace(self, result: Result) -> Result:
        """Return the same model fitted under Laplace's approximation, which for a linear one is exact."""
        return result


def takes_random_terms(adapter: Adapter, regression: Regression | None) -> bool:
    """Tell whether a model without random effects can be given some."""
    if regression is None or regression.density.n_equations > 1 or not is_built_in(adapter):
        return False
    return isinstance(adapter, RegressionAdapter) or regression.density.linear


def peak_of(
    likelihood: MixedLikelihood, start: FloatArray | None
) -> tuple[MixedLikelihood, FloatArray, Maxima]:
    """Return `MixedLikelihood.fit`, or the higher peak that `start` leads to."""
    conditioned, params, maxima = likelihood.fit()
    if start is not None:
        other = conditioned.maximize(on_conditioned_columns(likelihood, conditioned, start))
        if other.llf[0] > np.nan_to_num(maxima.llf[0], nan=-np.inf) + _NEGLIGIBLE_GAIN:
            params, status = other.params[0], other.status | maxima.status & Status.ALIASED
            maxima = Maxima(other.params @ likelihood.to_original.T, other.llf, maxima.k, status)
    return conditioned, params, maxima


def on_conditioned_columns(
    likelihood: MixedLikelihood, conditioned: MixedLikelihood, params: FloatArray
) -> FloatArray:
    """Return the parameters of `conditioned` that give the same predictors as `params` do.

    Going by way of the predictors keeps the digits that large coefficients of opposite sign would lose.
    """
    given = likelihood.regression
    pairs = zip(conditioned.regression.exogs, replace(given, offset=None).predictors(params), strict=True)
    return np.concatenate([*(np.linalg.lstsq(exog, eta)[0] for exog, eta in pairs), params[given.size :]])


def by_row(likelihood: MixedLikelihood) -> GroupedRows:
    """Present a likelihood of groups as a sum over rows, which is what the bias estimators take."""
    regression = likelihood.regression
    return GroupedRows.of(likelihood, likelihood.structure.row_groups, regression.endog, regression.exogs)


def given_modes(likelihood: MixedLikelihood, params: FloatArray) -> tuple[Regression, FloatArray]:
    """Return the regression whose offset holds the effects at their modes, and its parameters."""
    regression = likelihood.regression
    offset = np.zeros(regression.endog.size) if regression.offset is None else regression.offset
    for term, modes in zip(likelihood.structure.terms, likelihood.modes(params), strict=True):
        offset = offset + np.vecdot(term.columns, modes[term.codes])
    return replace(regression, offset=offset), params[: regression.size]


def check_whole_groups(groups: IntArray, clusters: IntArray) -> None:
    """Refuse clusters that split a group, since they could not be independent."""
    cluster_of = np.empty(groups.max() + 1, dtype=np.intp)
    cluster_of[groups] = clusters
    if (cluster_of[groups] != clusters).any():
        raise AicextError(
            "Rows that share a random effect lie in several clusters, which then cannot be independent. "
            "Give cluster= a column that keeps each group whole, or leave it out."
        )
