"""All that statsmodels' discrete, ordered and beta models share.

Their results hold every parameter in ``params``, with standard errors from the observed Hessian. So a family
has only to give its density, and to say where in ``params`` the parameters of each predictor stand.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from statsmodels.discrete import discrete_model

from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.errors import AicextError
from aicext.families import _compat
from aicext.families.adapter import checks
from aicext.families.adapter.arguments import holds_labels, one_column
from aicext.families.adapter.covariance import carry_over, check_cov_type, observed_twin
from aicext.families.adapter.peak import RegressionPeak, null_llf
from aicext.families.adapter.records import Observations
from aicext.families.adapter.regression import RegressionAdapter
from aicext.families.adapter.specification import Specification
from aicext.families.adapter.weights import sampling_weights
from aicext.mle.density import Density
from aicext.mle.prediction import total_offset
from aicext.mle.regression import Regression
from aicext.mle.status import Status

MOST_LEVELS = 50


@dataclass(frozen=True, eq=False)
class MappedPredictor:
    """One linear predictor, and where statsmodels keeps its parameters.

    Attributes
    ----------
    places : ndarray of int
        The position in ``params`` of each column's parameter.
    shape : bool
        Whether it is a shape or a dispersion, and so no regression coefficient.
    logged : bool
        Whether the predictor is the log of statsmodels' parameter.
    """

    exog: FloatArray
    places: IntArray
    shape: bool = False
    logged: bool = False

    @classmethod
    def at(
        cls, start: int, exog: FloatArray, *, shape: bool = False, logged: bool = False
    ) -> MappedPredictor:
        """Return a predictor whose parameters run from `start`."""
        return cls(exog, start + np.arange(exog.shape[1]), shape, logged)

    def moved(self, by: int) -> MappedPredictor:
        """Return it behind `by` other parameters."""
        return replace(self, places=self.places + by)


@dataclass(frozen=True, eq=False)
class ParameterMap:
    """A model's density, its response as that density takes it, and its predictors in the density's order."""

    density: Density
    endog: FloatArray
    predictors: list[MappedPredictor]

    @property
    def places(self) -> IntArray:
        """The position in statsmodels' parameters of each of the predictors' parameters in turn."""
        return np.concatenate([predictor.places for predictor in self.predictors])

    @property
    def logged(self) -> BoolArray:
        """Which of the predictors' parameters are logs of statsmodels'."""
        return np.concatenate([np.full(each.places.size, each.logged) for each in self.predictors])

    def to_statsmodels(self, peak: RegressionPeak) -> tuple[FloatArray, FloatArray]:
        """Return a maximum as statsmodels' parameters, and their derivatives by the conditioned ones."""
        params, logged = peak.original_params, self.logged
        params[logged] = np.exp(params[logged])
        jacobian = np.where(logged, params, 1.0)[:, None] * peak.original.to_original
        order = np.argsort(self.places)
        return params[order], jacobian[order]

    def means(self, params: FloatArray, exog: FloatArray, row_values: Mapping[str, FloatArray]) -> FloatArray:
        """Do the work of `Adapter.predict` by the density, where each shape is one number for all rows."""
        eta = []
        for at, predictor in enumerate(self.predictors):
            own = params[predictor.places]
            if predictor.shape:
                # A finite difference can step past 0 from a dispersion that is on its boundary.
                eta.append(np.full(len(exog), np.log(np.abs(own)) if predictor.logged else own))
            elif at == 0:
                eta.append(exog @ own + total_offset(row_values))
            else:
                eta.append(row_values.get("exog_infl", exog) @ own)
        return np.asarray(self.density.mean(eta))[:, None]


class ParameterMapAdapter(RegressionAdapter):
    """The adapter of a model that a `ParameterMap` describes."""

    @abstractmethod
    def parameter_map(self, spec: Specification) -> ParameterMap:
        """Return the model's density and predictors, or refuse a response that has no likelihood."""

    def check_support(self, spec: Specification) -> None:
        """Refuse a response that the constructor would refuse without a reason, or cut short in silence."""
        return

    def map_of(self, model: Model) -> ParameterMap:
        """Return the `parameter_map` of a built model."""
        return self.parameter_map(self.specification(model))

    def regression_of(self, spec: Specification) -> Regression:
        if spec.model is not None:
            # A design has dropped the missing values, but statsmodels keeps them by default.
            checks.check_finite(spec, response=spec.endog)
        self.check_support(spec)
        found = self.parameter_map(spec)
        exogs = tuple(predictor.exog for predictor in found.predictors)
        return Regression(found.density, found.endog, exogs, spec.offset, freq=spec.sampling_weights)

    def construct(self, spec: Specification) -> Model:
        self.check_support(spec)
        if issubclass(spec.model_class, discrete_model.DiscreteModel) and spec.exog.shape[1:] == (0,):
            raise AicextError(
                f"statsmodels cannot build a {spec.model_class.__name__} with no columns, such as 'y ~ 0'. "
                "Keep the intercept, or leave that model out of a search with min_terms=1."
            )
        return super().construct(spec)

    def check_fit(self, model: Model, fit_kwargs: Mapping[str, Any]) -> None:
        super().check_fit(model, fit_kwargs)
        check_cov_type(fit_kwargs)

    def check_result(self, result: Result) -> None:
        checks.check_objective(result)

    def from_statsmodels(self, model: Model, params: FloatArray) -> FloatArray:
        found = self.map_of(model)
        params = params[found.places]
        return np.where(found.logged, np.log(np.maximum(params, 1e-30)), params)

    def jacobian(self, result: Result, peak: RegressionPeak) -> FloatArray:
        return self.map_of(result.model).to_statsmodels(peak)[1]

    def coefficients(self, result: Result) -> BoolArray:
        places = [each.places for each in self.map_of(result.model).predictors if not each.shape]
        return np.isin(np.arange(np.size(result.params)), np.concatenate(places))

    def result_at(self, model: Model, peak: RegressionPeak, fit_kwargs: Mapping[str, Any]) -> Result:
        params, jacobian = self.map_of(model).to_statsmodels(peak)
        result = self.result_without_fit(model, params)
        _compat.record(result, llf=peak.llf)
        if sampling_weights(model) is not None or peak.status & Status.BOUNDARY:
            # statsmodels would fit the null model without the weights, or at a boundary for seconds.
            _compat.record(result, llnull=null_llf(peak.original))
        carry_over(observed_twin(peak.row_fit, fit_kwargs), _compat.unwrapped(result), jacobian)
        return result

    def result_without_fit(self, model: Model, params: FloatArray) -> Result:
        """Return the class's own kind of result at `params`, with no covariance yet."""
        return _compat.result_without_fit(model, params)


class LabelAdapter(ParameterMapAdapter):
    """The adapter of a model that gives each of several labels a probability."""

    def checked_response(self, spec: Specification) -> Any:
        return one_column(spec.endog, spec.model_class)

    def observations_of(self, spec: Specification, regression: Regression) -> Observations:
        return replace(super().observations_of(spec, regression), nominal=True)

    def codes(self, spec: Specification) -> tuple[FloatArray, int]:
        """Return each row's label as a code from 0, and the number of labels."""
        if holds_labels(spec.endog):
            codes, levels = np.asarray(spec.endog.cat.codes), len(spec.endog.cat.categories)
        elif spec.model is not None:
            codes, levels = spec.endog, len(self.outcomes(spec.model))
        else:
            labels, codes = np.unique(spec.endog, return_inverse=True)
            levels = labels.size
        name = f"The response {spec.response_name!r} of this {spec.model_class.__name__}"
        if (used := np.unique(codes).size) < levels:
            raise AicextError(
                f"{name} has {levels} labels but only {used} occur, so some parameters have no estimate. "
                "Drop the others with .cat.remove_unused_categories()."
            )
        if not 2 <= levels <= MOST_LEVELS:
            raise AicextError(
                f"{name} has {levels:,} labels, where 2 to {MOST_LEVELS} are supported. "
                "Merge labels, or model it as a number."
            )
        return np.asarray(codes, dtype=np.float64), levels
