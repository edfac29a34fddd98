"""The adapter of the package's own models, which reach their maximum and count their parameters."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from statsmodels.genmod.families import links

from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.families._compat import unwrapped
from aicext.families.adapter import Adapter, Likelihood, Observations, checks
from aicext.families.adapter.arguments import named_keywords, places_of
from aicext.families.adapter.clustered import clustered_covariance, with_covariance
from aicext.families.adapter.copies import covariance_options_of
from aicext.families.adapter.regression import widened
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.models.covariance import known_type
from aicext.models.optimizers import check_options


class RowwiseAdapter(Adapter):
    """Reads what a `RowwiseModel` and its results hold. Unchanged, it serves any `LocationScaleModel`."""

    def likelihood(self, result: Result) -> Likelihood:
        return Likelihood.flagged(result.llf, result.k, result.nobs, result.status)

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        return checks.observed(model, model.endog, "density")

    def check_fit(self, model: Model, fit_kwargs: Mapping[str, Any]) -> None:
        named = named_keywords(type(model), "fit")
        check_options(fit_kwargs.get("method"), [key for key in fit_kwargs if key not in named])
        known_type(fit_kwargs.get("cov_type", "nonrobust"), fit_kwargs.get("cov_kwds") or {})

    def fit(self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]) -> Result:
        return model.fit(**{"start_params": start, **fit_kwargs})

    def maximum(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Likelihood, np.uint8, FloatArray]:
        result = model.fit(start)
        return self.likelihood(result), result.status, np.asarray(result.params)

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        model = result.model
        if submodel is None or model.regression() is None or submodel.model.regression() is None:
            return None
        own, smaller = model._parameters, submodel.model._parameters
        if own.shapes != smaller.shapes:
            return None
        known, shapes = np.split(checks.params_of(submodel), [smaller.n_coefficients])
        start = np.zeros((own.n_equations, own.width))
        start[:, places_of(submodel.model.exog, model.exog)] = known.reshape(own.n_equations, -1)
        return model.fit(np.append(start, shapes), **covariance_options_of(result))

    def widen(self, model: Model, params: FloatArray, held: BoolArray) -> FloatArray | None:
        return None if model.regression() is None else widened(params, held, model._parameters.n_equations)

    def rowwise(self, result: Result) -> RowFit:
        checks.check_data(result.model)
        fit: RowFit = result.rowwise()
        return fit

    def with_sampling_weights(self, model: Model, weights: FloatArray) -> Model:
        model._set_sampling_weights(weights)
        return model

    def with_clusters(self, result: Result, clusters: IntArray) -> Result:
        fit, model = self.rowwise(result), result.model
        covariance = clustered_covariance(fit, result, clusters, model.k - model.k_extra)
        new = with_covariance(result, model._parameters.jacobian(fit.params), covariance, clusters)
        unwrapped(new)._conditioned_cov = covariance
        return new

    def regression(self, model: Model) -> Regression | None:
        regression: Regression | None = model.regression()
        return regression

    def coefficients(self, result: Result) -> BoolArray:
        return np.asarray(np.arange(result.params.size) < result.model._parameters.n_coefficients)

    def link(self, model: Model) -> links.Link | None:
        return None if model.regression() is None else links.Identity()

    def column_names(self, model: Model) -> tuple[str, ...]:
        # With a fixed location, the first of `exog_names` is a shape.
        return tuple(model.column_names)

    def scale_name(self, model: Model) -> str:
        name = super().scale_name(model)
        return name if model._fixed is None else f"{name} fixed at {getattr(model, model._fixed)}"

    def predicts(self, model: Model) -> Literal["mean", "ratio"]:
        return "mean"
