"""Covariances are found in well-conditioned coordinates, and then carried over to the model's own.

statsmodels computes each ``cov_type`` when it builds a result. It is therefore given a second result, the
*twin*, of the same fit on orthogonal columns, where inverting the information loses no digits. With the
derivatives G of the model's parameters by the twin's, the twin's covariance V becomes G V G'.
"""

import copy
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from statsmodels.base.model import LikelihoodModelResults

from aicext._utils.types import FloatArray, Result
from aicext.errors import check_choice
from aicext.families._compat import record
from aicext.families.adapter.arguments import COVARIANCE_KEYWORDS
from aicext.mle.rowwise import RowFit

_SETTINGS = ("cov_type", "cov_kwds", "use_t", "df_resid_inference", "n_groups")


def covariance_options(fit_kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of the keywords that choose a covariance: statsmodels changes them in place."""
    return {name: copy.copy(fit_kwargs[name]) for name in COVARIANCE_KEYWORDS if name in fit_kwargs}


def inverse(information: FloatArray) -> FloatArray:
    """Invert an information matrix whose parameters differ in their units, and may be at a boundary."""
    size = np.sqrt(np.abs(information.diagonal()))
    units = np.outer(*[1 / np.where(size > 1e-150, size, 1.0)] * 2)
    values, vectors = np.linalg.eigh(information * units)
    # A direction without curvature has a huge variance, where a pseudo-inverse would give it none.
    return np.asarray((vectors / np.maximum(np.abs(values), 1e-16)) @ vectors.T * units)


def check_cov_type(fit_kwargs: Mapping[str, Any]) -> None:
    """Refuse a covariance that `observed_twin` cannot give."""
    known = ("nonrobust", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster", "hac-panel", "hac-groupsum")
    cov_type = fit_kwargs.get("cov_type", "nonrobust")
    if str(cov_type).lower() not in map(str.lower, known):
        check_choice("cov_type", cov_type, known)


def observed_twin(fit: RowFit, fit_kwargs: Mapping[str, Any]) -> Result:
    """Return a bare result with the covariance asked for, from a fit's exact gradients and Hessian."""
    covariance = inverse(-fit.model.hessian(fit.params))
    model = SimpleNamespace(score_obs=fit.model.score_obs, hessian=lambda _: -inverse(covariance))
    options = {"cov_type": "nonrobust", **covariance_options(fit_kwargs)}
    return LikelihoodModelResults(model, fit.params, covariance, **options)


def inverse_twin(covariance: FloatArray, fit_kwargs: Mapping[str, Any]) -> Result:
    """Return a bare result with a covariance that is already known."""
    options = {"cov_type": "nonrobust", **covariance_options(fit_kwargs)}
    return LikelihoodModelResults(SimpleNamespace(), np.zeros(len(covariance)), covariance, **options)


def carry_over(twin: Result, result: Result, jacobian: FloatArray) -> None:
    """Give `result` the covariance of `twin`, by the derivatives of its parameters in the twin's.

    An aliased column has covariance 0 and standard error NaN.
    """
    result.__dict__.update({name: vars(twin)[name] for name in _SETTINGS if name in vars(twin)})
    result.use_t = twin.use_t
    result.normalized_cov_params = jacobian @ twin.normalized_cov_params @ jacobian.T
    covariance = (
        jacobian @ np.atleast_2d(twin.cov_params()) @ jacobian.T
        if twin.params.size
        else result.normalized_cov_params
    )
    if twin.cov_type != "nonrobust":
        result.cov_params_default = covariance
    record(result, bse=standard_errors(covariance, jacobian, result.params.shape))


def standard_errors(covariance: FloatArray, jacobian: FloatArray, shape: tuple[int, ...]) -> FloatArray:
    """Return the standard errors in the shape of the parameters; NaN for one that was not estimated."""
    variances = covariance.diagonal()
    errors = np.sqrt(np.where(jacobian.any(axis=1) & (variances >= 0), variances, np.nan))
    return np.asarray(errors.reshape(shape, order="F"))
