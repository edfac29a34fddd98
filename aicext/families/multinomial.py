"""statsmodels' MNLogit, whose density is that of the package's own CategoricalModel."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy import special
from statsmodels.discrete import discrete_model

from aicext._utils.types import FloatArray, Model, Result
from aicext.families.adapter import checks
from aicext.families.adapter.parameter_map import LabelAdapter, MappedPredictor, ParameterMap
from aicext.families.adapter.registry import register
from aicext.families.adapter.specification import Specification
from aicext.families.categorical import Categorical, gradient_of_mean


class MultinomialAdapter(LabelAdapter):
    """Each label but the first has an equation for its log odds against the first."""

    def check_support(self, spec: Specification) -> None:
        if spec.model is None:
            # The constructor would make an indicator for each distinct value of a measurement.
            self.codes(spec)
        else:
            # statsmodels codes a missing label as the first, so only its indicators show one.
            indicators = np.asarray(spec.model.wendog, dtype=np.float64)
            single = (indicators.max(axis=1) == 1) & (indicators.sum(axis=1) == 1)
            checks.check_response(spec, single, "one label in each row", "Drop the rows that have none.")

    def parameter_map(self, spec: Specification) -> ParameterMap:
        (codes, levels), exog = self.codes(spec), spec.design
        predictors = [MappedPredictor.at(equation * exog.shape[1], exog) for equation in range(levels - 1)]
        return ParameterMap(Categorical((0.0,) * levels), codes, predictors)

    def result_without_fit(self, model: Model, params: FloatArray) -> Result:
        # statsmodels' own cdf overflows to NaN at the huge estimates of a separated fit.
        model.cdf = _probabilities
        return super().result_without_fit(model, params)

    def predict(
        self, result: Result, params: FloatArray, exog: FloatArray, row_values: Mapping[str, FloatArray]
    ) -> FloatArray:
        return _probabilities(exog @ params.reshape(-1, exog.shape[1]).T)

    def mean_gradient(
        self, result: Result, exog: FloatArray, row_values: Mapping[str, FloatArray], shares: FloatArray
    ) -> FloatArray | None:
        return gradient_of_mean(
            self.predict(result, checks.params_of(result), exog, row_values), exog, shares
        )


def _probabilities(logits: FloatArray) -> FloatArray:
    """Return each row's probabilities of all the labels, from its log odds against the first."""
    return np.asarray(special.softmax(np.column_stack([np.zeros(len(logits)), logits]), axis=1))


register(discrete_model.MNLogit, MultinomialAdapter())
