"""The package's own four models, which always reach their maximum and count their own parameters."""

from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np
from statsmodels.genmod.families import Family, links

from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.families.adapter import checks
from aicext.families.adapter.arguments import (
    as_numbers,
    check_keywords,
    named_keywords,
    one_column,
    places_of,
)
from aicext.families.adapter.clustered import clustered_covariance, with_covariance
from aicext.families.adapter.copies import covariance_options_of
from aicext.families.adapter.protocol import Adapter, LeastSquaresRules, Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.families.adapter.regression import widened
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.models.categorical import CategoricalModel
from aicext.models.cauchy import CauchyModel
from aicext.models.covariance import known_type
from aicext.models.gaussian import GaussianModel
from aicext.models.linear import LinearRegressionModel
from aicext.models.optimizers import check_options


class OwnAdapter(Adapter):
    """Reads what the results already hold."""

    def likelihood(self, result: Result) -> Likelihood:
        return Likelihood.flagged(result.llf, result.k, result.nobs, result.status)

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        model = result.model
        if submodel is None or model.regression() is None or submodel.model.regression() is None:
            return None
        places, extra = places_of(submodel.model.exog, model.exog), model.k_extra
        if extra != submodel.model.k_extra:
            return None
        known, start = checks.params_of(submodel), np.zeros(model.nparams)
        equations = model.regression().density.n_equations
        start[: start.size - extra].reshape(equations, -1)[:, places] = known[: known.size - extra].reshape(
            equations, -1
        )
        start[start.size - extra :] = known[known.size - extra :]
        return model.fit(start, **covariance_options_of(result))

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        if isinstance(model, CategoricalModel):
            return checks.observed(model, model.endog, "mass", freq=model.freq_weights, nominal=True)
        return checks.observed(model, model.endog, "density")

    def build(self, model_class: type, endog: Any, exog: Any, keywords: Mapping[str, Any]) -> Model:
        check_keywords(model_class.__name__, keywords, named_keywords(model_class, inherited=True))
        convert = one_column if issubclass(model_class, CategoricalModel) else as_numbers
        return model_class(convert(endog, model_class), exog, **keywords)

    def check_fit(self, model: Model, fit_kwargs: Mapping[str, Any]) -> None:
        named = named_keywords(type(model), "fit")
        check_options(
            fit_kwargs.get("method"), {key: fit_kwargs[key] for key in fit_kwargs if key not in named}
        )
        known_type(fit_kwargs.get("cov_type", "nonrobust"), fit_kwargs.get("cov_kwds") or {})

    def fit(self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]) -> Result:
        return model.fit(**{"start_params": start, **fit_kwargs})

    def maximum(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Likelihood, np.uint8, FloatArray]:
        result = model.fit(start)
        return self.likelihood(result), result.status, np.asarray(result.params)

    def widen(self, model: Model, params: FloatArray, held: BoolArray) -> FloatArray | None:
        regression = model.regression()
        return None if regression is None else widened(params, held, regression.density.n_equations)

    def rowwise(self, result: Result) -> RowFit:
        checks.check_data(result.model)
        fit: RowFit = result.rowwise()
        return fit

    def with_sampling_weights(self, model: Model, weights: FloatArray) -> Model:
        model._sample_with(weights)
        return model

    def with_clusters(self, result: Result, clusters: IntArray) -> Result:
        fit, model = self.rowwise(result), result.model
        covariance = clustered_covariance(fit, result, clusters, model.k - model.k_extra)
        new = with_covariance(result, model._jacobian(fit.params), covariance, clusters)
        new._results._conditioned_cov = covariance
        return new

    def regression(self, model: Model) -> Regression | None:
        regression: Regression | None = model.regression()
        return regression

    def coefficients(self, result: Result) -> BoolArray:
        return np.asarray(np.arange(result.params.size) < result.params.size - result.model.k_extra)

    def link(self, model: Model) -> links.Link | None:
        return None if isinstance(model, CategoricalModel) or model.regression() is None else links.Identity()

    def least_squares(
        self, model_class: type, family: Family | None, fit_kwargs: Mapping[str, Any]
    ) -> LeastSquaresRules | None:
        if family is not None or model_class not in (GaussianModel, LinearRegressionModel):
            return None
        unbiased = model_class is LinearRegressionModel
        return LeastSquaresRules(use_t=unbiased, unbiased_scale=unbiased)

    def is_normal_linear(self, model: Model) -> bool:
        return isinstance(model, GaussianModel) and self.link(model) is not None

    def outcomes(self, model: Model) -> tuple[Hashable, ...]:
        return tuple(model.levels) if isinstance(model, CategoricalModel) else ()

    def predicts(self, model: Model) -> Literal["mean"]:
        return "mean"


for _class in (GaussianModel, CauchyModel, CategoricalModel, LinearRegressionModel):
    register(_class, OwnAdapter())
