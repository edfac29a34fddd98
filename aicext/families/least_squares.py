"""statsmodels' OLS, WLS and GLS."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
from statsmodels.genmod.families import Family, links
from statsmodels.regression.linear_model import (
    GLS,
    OLS,
    WLS,
    OLSResults,
    RegressionResults,
    RegressionResultsWrapper,
)

from aicext._utils.types import FloatArray, Model, Result
from aicext.families import _compat
from aicext.families.adapter import checks
from aicext.families.adapter.covariance import carry_over, covariance_options
from aicext.families.adapter.peak import RegressionPeak
from aicext.families.adapter.protocol import Adapter
from aicext.families.adapter.records import ArrayForm, LeastSquaresRules, Observations
from aicext.families.adapter.registry import register
from aicext.families.adapter.regression import RegressionAdapter
from aicext.families.adapter.specification import Specification
from aicext.families.adapter.stock import adds_constructor
from aicext.families.adapter.weights import (
    not_a_sum,
    sampling_weights,
)
from aicext.families.gaussian import Gaussian
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit


class LeastSquaresAdapter(RegressionAdapter):
    """The normal likelihood with its scale counted. Correlated rows are scored once whitened."""

    def specification(self, model: Model) -> Specification:
        return Specification.of(model, weights=_precision(model))

    def regression_of(self, spec: Specification) -> Regression:
        endog, exog, weights = spec.response, spec.design, spec.numbers("weights")
        checks.check_response(spec, [endog.ndim == 1], "one column", "Fit each column on its own.")
        checks.check_finite(spec, response=endog, weights=weights)
        if weights is not None:
            checks.check_response(spec, weights >= 0, "weights of at least 0", "Correct the weights.")
        if _correlated(spec.model):
            endog, exog = spec.model.wendog, spec.model.wexog
        exogs = exog, np.ones((len(endog), 1))
        return Regression(Gaussian(), endog, exogs, weights=weights, freq=spec.sampling_weights)

    def regression(self, model: Model) -> Regression | None:
        return None if _correlated(model) else self.on_arrays(model)

    def observations_of(self, spec: Specification, regression: Regression) -> Observations:
        used = None if regression.weights is None else regression.weights > 0
        return checks.observed(spec, spec.response, "density", used=used)

    def from_arrays(self, spec: Specification) -> ArrayForm:
        # A GLS takes sigma in several shapes, which only its constructor tells apart.
        return Adapter.from_arrays(self, spec) if "sigma" in spec.keywords else super().from_arrays(spec)

    def check_result(self, result: Result) -> None:
        model = result.model
        checks.check_unchanged(model, model.wendog, model.whiten(model.endog))

    def peak_and_reached(self, result: Result) -> tuple[RegressionPeak, float]:
        peak, reached = super().peak_and_reached(result)
        # OLS keeps no copy of its data to check against. But it has no optimiser that could stop early, so
        # estimates that miss the peak by more than rounding explains show that the data have changed.
        factor = peak.original.factors[0]
        if factor.basis.kept.size:
            # Columns in very different units can make the condition number infinite, which is no tolerance.
            condition = min(np.linalg.cond(factor.uncentred[:, factor.basis.kept]), np.float64(1e100))
            rounding = 1e-14 * condition * np.linalg.norm(result.model.wendog) / np.exp(peak.params[-1])
            checks.check_unchanged(result.model, reached, peak.llf, slack=1e-7 + rounding + rounding**2)
        return peak, reached

    def constant(self, model: Model) -> float:
        # Whitening changes the variables, so the density gains the log of its Jacobian.
        return -0.5 * float(np.linalg.slogdet(model.sigma)[1]) if _correlated(model) else 0.0

    def rowwise(self, result: Result) -> RowFit:
        return Adapter.rowwise(self, result) if _correlated(result.model) else super().rowwise(result)

    def with_sampling_weights(self, model: Model, weights: FloatArray) -> Model:
        """The estimates are those of WLS, whose result then has the weighted residual variance and R²."""
        regression = self.regression(model)
        if regression is None:
            raise not_a_sum(model)
        # A user's constructor has already done its work on these columns, and must not do it again.
        kind = WLS if isinstance(model, OLS | GLS) or adds_constructor(type(model)) else type(model)
        weighted = kind(
            model.data.orig_endog, model.data.orig_exog, weights=regression.combined_weights * weights
        )
        # get_prediction reads these for the intervals of a new observation on the fitted rows.
        weighted._aicext_precisions = regression.combined_weights
        return super().with_sampling_weights(weighted, weights)

    def link_of(self, spec: Specification) -> links.Link:
        return links.Identity()

    def least_squares(
        self, model_class: type, family: Family | None, fit_kwargs: Mapping[str, Any]
    ) -> LeastSquaresRules | None:
        return LeastSquaresRules(use_t=True) if model_class in (OLS, WLS) and family is None else None

    def is_normal_linear(self, model: Model) -> bool:
        return isinstance(model, WLS)

    def row_values(self, model: Model) -> dict[str, Any]:
        values = super().row_values(model)
        if "weights" in values and sampling_weights(model) is not None:
            values["weights"] = _precision(model)
        return {keyword: each for keyword, each in values.items() if each is not None}

    def result_at(self, model: Model, peak: RegressionPeak, fit_kwargs: Mapping[str, Any]) -> Result:
        # statsmodels computes the covariance on orthogonal columns, where it keeps its digits.
        change, params = peak.original.to_original[:-1, :-1], peak.params[:-1]
        model.rank = params.size
        model.df_model, model.df_resid = float(model.rank - model.k_constant), model.nobs - model.rank
        conditioned = copy.copy(model)
        conditioned.exog = peak.columns
        conditioned.wexog = conditioned.exog if _correlated(model) else model.whiten(conditioned.exog)
        conditioned.normalized_cov_params = np.linalg.inv(conditioned.wexog.T @ conditioned.wexog)
        conditioned.pinv_wexog = conditioned.normalized_cov_params @ conditioned.wexog.T
        model.pinv_wexog = change @ conditioned.pinv_wexog
        model.normalized_cov_params = change @ conditioned.normalized_cov_params @ change.T

        results_class = OLSResults if isinstance(model, OLS) else RegressionResults
        fitted = results_class(
            conditioned, params, conditioned.normalized_cov_params, **covariance_options(fit_kwargs)
        )
        result = results_class(model, peak.original_params[:-1], model.normalized_cov_params)
        _compat.record(result, wresid=fitted.wresid, llf=peak.llf + self.constant(model))
        carry_over(fitted, result, change)
        return RegressionResultsWrapper(result)


def _correlated(model: Model) -> bool:
    """Tell whether a model is a GLS whose `sigma` has entries off the diagonal."""
    sigma = getattr(model, "sigma", None)
    return sigma is not None and sigma.ndim == 2 and bool(np.count_nonzero(sigma) > len(sigma))


def _precision(model: Model) -> FloatArray | None:
    """Return the rows' precisions, without any sampling weights; None if all are 1."""
    sigma = getattr(model, "sigma", None)
    if sigma is None:
        weights = np.asarray(getattr(model, "weights", 1.0), dtype=np.float64)
    else:
        weights = np.ones(1) if _correlated(model) else 1 / (sigma if sigma.ndim == 1 else sigma.diagonal())
    if (sampling := sampling_weights(model)) is not None:
        weights = weights / sampling
    return None if (weights == 1).all() else weights


register(OLS, LeastSquaresAdapter())
register(WLS, LeastSquaresAdapter())
register(GLS, LeastSquaresAdapter())
