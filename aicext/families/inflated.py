"""Zero-inflated counts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from statsmodels.discrete import count_model

from aicext._utils.types import FloatArray, Model, Result
from aicext.families.adapter.copies import covariance_options_of
from aicext.families.adapter.covariance import observed_twin
from aicext.families.adapter.discrete import FormAdapter, exported
from aicext.families.adapter.registry import register
from aicext.families.adapter.regression import Peak, null_llf
from aicext.families.zeros import Inflated
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit

_SHARES_OF_EXTRA_ZEROS = (0.5, 0.05, 1.0)


class InflatedAdapter(FormAdapter):
    """The likelihood may have a peak with few extra zeros and one with many."""

    def starts(self, regression: Regression) -> list[FloatArray]:
        density = regression.density
        assert isinstance(density, Inflated)
        bases = [factor.basis for factor in regression.factors]
        columns = [basis.apply(exog) for basis, exog in zip(bases, regression.exogs, strict=True)]
        starts = []
        for share in _SHARES_OF_EXTRA_ZEROS:
            rough = density.rough(regression.endog, share)
            rough[0] = rough[0] - (0.0 if regression.offset is None else regression.offset)
            # Conditioned columns are orthogonal, so that this is least squares.
            fits = zip(bases, rough, columns, strict=True)
            starts.append(np.concatenate([basis.to_original @ (eta @ x) / len(x) for basis, eta, x in fits]))
        return starts

    def first_column(self, model: Model) -> int:
        return int(model.k_inflate)

    def row_values(self, model: Model) -> dict[str, Any]:
        values = super().row_values(model)
        if "exog_infl" in values:
            values["exog_infl"] = model.model_infl.data.orig_exog
        return values

    def predict(
        self, result: Result, params: FloatArray, exog: FloatArray, row_values: Mapping[str, FloatArray]
    ) -> FloatArray:
        return super().predict(result, params, exog, {"exog_infl": np.ones((len(exog), 1)), **row_values})

    def covariance(self, result: Result) -> FloatArray:
        if "adjust_df" not in result.cov_kwds and result.cov_type != "nonrobust":
            # statsmodels records that key with every sandwich that it makes, so this one is the package's.
            return super().covariance(result)
        # statsmodels' Hessian lacks the block between the two parts.
        peak = self.peak_of(result)
        twin = observed_twin(RowFit(peak.conditioned, peak.params), covariance_options_of(result))
        jacobian = exported(result.model, peak)[1]
        return np.asarray(jacobian @ twin.cov_params() @ jacobian.T)

    def result_at(self, model: Model, peak: Peak, fit_kwargs: Mapping[str, Any]) -> Result:
        result = super().result_at(model, peak, fit_kwargs)
        # For the summary, statsmodels would fit it from a start that strays out of range.
        result._cache["llnull"] = null_llf(peak.original)
        return result


register(count_model.ZeroInflatedPoisson, InflatedAdapter())
register(count_model.ZeroInflatedNegativeBinomialP, InflatedAdapter())
register(count_model.ZeroInflatedGeneralizedPoisson, InflatedAdapter())
