"""A copy of any fitted result, with standard errors that allow for clusters and sampling weights."""

from functools import partial, singledispatch

import numpy as np
from scipy.linalg import block_diag
from statsmodels.base.covtype import descriptions, get_robustcov_results

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray, IntArray, Result
from aicext.errors import AicextError
from aicext.families.adapter.covariance import inverse, standard_errors
from aicext.families.adapter.discrete import FormAdapter, exported
from aicext.families.adapter.margins import weighted_margeff
from aicext.families.adapter.own import OwnAdapter
from aicext.families.adapter.protocol import Adapter
from aicext.families.adapter.regression import RegressionAdapter
from aicext.families.generic.adapter import GenericAdapter
from aicext.families.mixed import MixedAdapter
from aicext.mle.numerical_rows import NumericalRows
from aicext.mle.rowwise import RowFit
from aicext.mle.sandwich import cluster_correction, sandwich
from aicext.models.covariance import SURVEY
from aicext.models.weights import sampling_weights

_DESIGN_BASED = "Standard Errors are design-based: they allow for the sampling weights and any clusters"
_KEPT_IN_CACHE = ("llf", "llnull", "wresid")


@singledispatch
def clustered(adapter: Adapter, result: Result, clusters: IntArray) -> Result:
    """Return `result` with the sandwich covariance by `clusters`: codes from 0, one per observation.

    A class that a user registered has only statsmodels' own derivatives to offer.
    """
    _rowwise(adapter, result)
    new = _copy(result)
    inner: Result = getattr(new, "_results", new)
    get_robustcov_results(inner, "cluster", use_t=False, use_self=True, groups=clusters)
    return new


@clustered.register
def _of_regression(adapter: RegressionAdapter, result: Result, clusters: IntArray) -> Result:
    if hasattr(result, "results_constrained"):
        raise AicextError(
            "cluster= cannot change the standard errors of a result of fit_constrained. Give that call "
            "cov_type='cluster' and cov_kwds={'groups': ...}."
        )
    if adapter.regression(result.model) is None:
        _rowwise(adapter, result)
    peak = adapter.peak_of(result)
    if isinstance(adapter, FormAdapter):
        jacobian = exported(result.model, peak)[1]
    else:
        # statsmodels leaves the dispersion, which comes last, out of the parameters.
        jacobian = peak.original.to_original[: np.size(result.params)]
    counted = int(jacobian.any(axis=0).sum())
    covariance = _sandwich(RowFit(peak.conditioned, peak.params), result, clusters, counted)
    return _with_covariance(result, jacobian, covariance, clusters)


@clustered.register
def _of_own_model(adapter: OwnAdapter, result: Result, clusters: IntArray) -> Result:
    fit, model = adapter.rowwise(result), result.model
    covariance = _sandwich(fit, result, clusters, model.k - model.k_extra)
    new = _with_covariance(result, model._jacobian(fit.params), covariance, clusters)
    new._results._conditioned_cov = covariance
    return new


@clustered.register
def _of_generic_model(adapter: GenericAdapter, result: Result, clusters: IntArray) -> Result:
    fit = _rowwise(adapter, result)
    assert isinstance(fit.model, NumericalRows)
    summit, size = fit.model.summit, fit.params.size
    # A parameter at its limit has no standard error.
    jacobian = summit.basis * (np.arange(size)[::-1] >= summit.edges)
    return _with_covariance(result, jacobian, _sandwich(fit, result, clusters, size), clusters)


@clustered.register
def _of_mixed_model(adapter: MixedAdapter, result: Result, clusters: IntArray) -> Result:
    """The fixed effects get the sandwich of Liang and Zeger (1986). The variances keep their own errors."""
    model = result.model
    basis = QRFactor.of(model.exog).basis
    columns = np.column_stack(
        [basis.apply(model.exog), model.endog - model.exog @ np.asarray(result.fe_params)]
    )
    # The columns and residuals, times the inverse of their group's covariance.
    solved = np.empty_like(columns)
    for group, label in enumerate(model.group_labels):
        rows = model.row_indices[label]
        if np.ptp(clusters[rows]):
            raise AicextError(
                f"The group {str(label)!r} of this MixedLM lies in several clusters, which then cannot be "
                "independent. Give cluster= a column that keeps each group whole, or leave it out."
            )
        components = [matrices[group] @ np.eye(matrices[group].shape[1]) for matrices in model.exog_vc.mats]
        effects = np.hstack([*([model.exog_re[rows]] if model.k_re else []), *components])
        variances = np.repeat(result.vcomp, [each.shape[1] for each in components])
        spread = block_diag(np.asarray(result.cov_re), np.diag(variances)) @ effects.T
        shrunk = np.linalg.solve(
            result.scale * np.eye(len(spread)) + spread @ effects, spread @ columns[rows]
        )
        solved[rows] = (columns[rows] - effects @ shrunk) / result.scale
    bread, nobs = inverse(columns[:, :-1].T @ solved[:, :-1]), len(columns)
    of_effects = sandwich(bread, columns[:, :-1] * solved[:, -1:], np.ones(nobs), clusters)
    of_effects *= cluster_correction(clusters, nobs, len(bread))
    of_variances = np.asarray(result.cov_params())[model.k_fe :, model.k_fe :]
    jacobian = block_diag(basis.to_original, np.eye(len(of_variances)))
    covariance = block_diag(of_effects, np.nan_to_num(of_variances))
    new = _with_covariance(result, jacobian, covariance, clusters)
    cache = new._results._cache
    cache["bse"][model.k_fe :][np.isnan(of_variances.diagonal())] = np.nan
    cache["bse_fe"] = cache["bse"][: model.k_fe]
    return new


def _rowwise(adapter: Adapter, result: Result) -> RowFit:
    try:
        return adapter.rowwise(result)
    except AicextError as error:
        raise AicextError(
            f"cluster= cannot serve a {type(result.model).__name__}, whose likelihood is not known to be a "
            "sum over independent rows. Leave cluster= out."
        ) from error


def _sandwich(fit: RowFit, result: Result, clusters: IntArray, coefficients: int) -> FloatArray:
    """Return the covariance of the parameters of `fit`."""
    model = fit.model
    bread = inverse(-model.hessian(fit.params))
    sampled = sampling_weights(result.model) is not None
    correction = cluster_correction(clusters, float(model.freq.sum()), coefficients, sampled=sampled)
    return np.asarray(sandwich(bread, model.score_obs(fit.params), model.freq, clusters) * correction)


def _copy(result: Result) -> Result:
    """Return a result that shares its model and estimates with `result`, and nothing that they imply."""
    inner: Result = getattr(result, "_results", result)
    new = object.__new__(type(inner))
    for name, value in vars(inner).items():
        # The methods that read new rows are tied to their result, and would keep its covariance.
        tied = isinstance(value, partial) and bool(value.args) and value.args[0] is inner
        vars(new)[name] = partial(value.func, new, *value.args[1:], **value.keywords) if tied else value
    new._cache = {
        name: value for name, value in getattr(inner, "_cache", {}).items() if name in _KEPT_IN_CACHE
    }
    return new if inner is result else type(result)(new)


def _with_covariance(
    result: Result, jacobian: FloatArray, covariance: FloatArray, clusters: IntArray
) -> Result:
    """Return a copy of `result`, given the derivatives of its parameters by those of `covariance`."""
    new = _copy(result)
    inner: Result = getattr(new, "_results", new)
    sampled = sampling_weights(result.model) is not None
    inner.cov_type, inner.use_t = SURVEY if sampled else "cluster", False
    inner.cov_kwds = {
        "groups": clusters,
        "description": _DESIGN_BASED if sampled else descriptions["cluster"],
    }
    if sampled and hasattr(inner, "get_margeff"):
        inner.get_margeff = partial(weighted_margeff, inner)
    inner.n_groups = int(clusters.max()) + 1
    inner.df_resid_inference = inner.n_groups - 1
    inner.cov_params_default = jacobian @ covariance @ jacobian.T
    inner._cache["bse"] = standard_errors(inner.cov_params_default, jacobian, inner.params.shape)
    return new
