"""The model that holds given the random effects: any regression whose terms enter one linear predictor."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from statsmodels.genmod.generalized_linear_model import GLM

from aicext._utils.types import BoolArray, IntArray, Model
from aicext.errors import AicextError
from aicext.families.adapter import Adapter, adapter_for
from aicext.families.adapter.parameter_map import ParameterMapAdapter
from aicext.families.adapter.protocol import is_built_in
from aicext.families.adapter.regression import RegressionAdapter
from aicext.families.mixed.adapter import takes_random_terms
from aicext.mle.regression import Regression
from aicext.models.gaussian import NormalAdapter
from aicext.models.linear import LinearRegressionModel


@dataclass(frozen=True, eq=False)
class ConditionalModel:
    """A model without random effects, and where its parameters stand among those of its `regression`.

    Attributes
    ----------
    names : list of str
        The coefficients of the columns first, and then any thresholds, second part and shapes.
    places : ndarray of int
        The position of each of `names` among the parameters of `regression`.
    logged, coefficients : ndarray of bool
        For each of `names`, whether `regression` takes its log, and whether it is a regression coefficient.
    """

    model: Model
    adapter: Adapter
    regression: Regression
    names: list[str]
    places: IntArray
    logged: BoolArray
    coefficients: BoolArray

    @property
    def description(self) -> str:
        """The class, with its family and link if it has them."""
        family = getattr(self.model, "family", None)
        if family is None:
            return type(self.model).__name__
        return f"{type(family).__name__}, {type(family.link).__name__.lower()} link"

    @classmethod
    def of(
        cls, model_class: type | None, endog: Any, exog: Any, keywords: Mapping[str, Any]
    ) -> ConditionalModel:
        """Build the model, or refuse a class or a keyword that cannot go with random effects."""
        model_class = model_class or (GLM if "family" in keywords else LinearRegressionModel)
        adapter = adapter_for(model_class)
        if not (is_built_in(adapter) and isinstance(adapter, RegressionAdapter | NormalAdapter)):
            raise _no_random_terms(model_class)
        if keywords.get("freq_weights") is not None:
            raise AicextError(
                "A mixed model takes no freq_weights=. Repeat the rows, as in "
                "data.loc[data.index.repeat(counts)], or give successes and failures."
            )
        model = adapter.build(model_class, endog, exog, keywords)
        regression = (
            adapter.on_arrays(model)
            if isinstance(adapter, ParameterMapAdapter)
            else adapter.regression(model)
        )
        if regression is None or not takes_random_terms(adapter, regression):
            raise _no_random_terms(model_class)
        if not regression.combined_weights.all():
            raise AicextError("A MixedModel needs positive weights and trials. Leave out the other rows.")
        # The first predictor ends in the model's columns. A threshold may stand before them.
        end, width = regression.exogs[0].shape[1], 0 if model.exog is None else model.exog.shape[1]
        places = np.r_[end - width : end, : end - width, end : regression.size]
        first = np.arange(places.size) < width
        columns = list(adapter.column_names(model))
        if not isinstance(adapter, ParameterMapAdapter):
            return cls(
                model, adapter, regression, columns + ["scale"] * (~first).sum(), places, ~first, first
            )
        found, fit = adapter.map_of(model), SimpleNamespace(model=model, params=np.zeros(places.size))
        own = found.places[places]
        names = columns + [adapter.parameter_names(fit)[at] for at in own[width:]]
        return cls(
            model, adapter, regression, names, places, found.logged[places], adapter.coefficients(fit)[own]
        )


def _no_random_terms(model_class: type) -> AicextError:
    return AicextError(
        f"{model_class.__name__} takes no random terms. They are for linear models, GLMs, and statsmodels' "
        "binary, count, zero-inflated, beta and ordered models, and for a hurdle model that is given zero=. "
        "Use one of those, or drop the term and give the groups as cluster=."
    )
