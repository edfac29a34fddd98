"""Copies of fitted results with standard errors that allow for clusters and sampling weights.

These are the parts from which each adapter builds its `with_clusters`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.covtype import descriptions, get_robustcov_results

from aicext._utils.types import BoolArray, FloatArray, IntArray, Result
from aicext.errors import AicextError, warn
from aicext.families._compat import forget, record, unwrapped, wrapped_like
from aicext.families.adapter.covariance import inverse, standard_errors
from aicext.families.adapter.margins import weighted_margeff
from aicext.families.adapter.weights import sampling_weights
from aicext.mle.rowwise import RowFit
from aicext.mle.sandwich import cluster_correction, sandwich

SURVEY = "survey"
"""The `cov_type` of a fit with sampling weights."""

_DESIGN_BASED = "Standard Errors are design-based: they allow for the sampling weights and any clusters"
_KEPT_IN_CACHE = ("llf", "llnull", "wresid")


def independent_units(cov_type: str, groups: pd.DataFrame | None) -> IntArray | None:
    """Return the clusters that a covariance names, as codes; None if it takes the rows for independent."""
    if not cov_type.lower().startswith(("cluster", "hac", SURVEY)):
        return None
    if groups is not None:
        ways = sorted((pd.factorize(way)[0] for _, way in groups.items()), key=np.max)
        # Of two nested groupings, the coarser one holds all the dependence.
        if len(groups.drop_duplicates()) == ways[-1].max() + 1:
            return ways[0]
    raise AicextError(
        f"cov_type={cov_type!r} says that the rows are dependent, and names no one set of independent groups "
        "to leave out or resample. Give such groups, like long blocks of time in a series, as cluster= to "
        "aicext.compare, a search or aicext.bias."
    )


def cannot_cluster(result: Result) -> AicextError:
    """Return the refusal of clusters for a result that has no term for each row."""
    return AicextError(
        f"cluster= cannot serve a {type(result.model).__name__}, whose likelihood is not known to be a "
        "sum over independent rows. Leave cluster= out."
    )


def clustered_by_statsmodels(result: Result, clusters: IntArray) -> Result:
    """Return a copy of `result` with the sandwich that statsmodels builds from the model's derivatives."""
    new = _copy(result)
    get_robustcov_results(unwrapped(new), "cluster", use_t=False, use_self=True, groups=clusters)
    return new


def clustered_covariance(fit: RowFit, result: Result, clusters: IntArray, coefficients: int) -> FloatArray:
    """Return the sandwich of the parameters of `fit`, corrected for that many `coefficients`."""
    model = fit.model
    bread = inverse(-model.hessian(fit.params))
    sampled = sampling_weights(result.model) is not None
    correction = cluster_correction(clusters, float(model.freq.sum()), coefficients, sampled=sampled)
    return np.asarray(sandwich(bread, model.score_obs(fit.params), model.freq, clusters) * correction)


def with_covariance(
    result: Result, jacobian: FloatArray, covariance: FloatArray, clusters: IntArray
) -> Result:
    """Return a copy of `result`, given the derivatives of its parameters by those of `covariance`."""
    new = _copy(result)
    inner = unwrapped(new)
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
    record(inner, bse=standard_errors(inner.cov_params_default, jacobian, inner.params.shape))
    return new


def withhold_errors(result: Result, parameters: BoolArray, note: str, warning: str) -> None:
    """Make a result give NaN for the standard errors of some parameters, and for those of predictions.

    Its covariance stays whole, since one NaN in it would spoil the tests of all the other parameters. What
    is withheld is kept in ``cov_kwds``, so that a copy with another covariance starts afresh.
    """
    inner = unwrapped(result)
    description = f"{inner.cov_kwds['description']}. {note}"
    inner.cov_kwds = inner.cov_kwds | {"description": description, "withheld": parameters, "warning": warning}
    record(inner, bse=np.where(parameters, np.nan, inner.bse))
    if (method := getattr(inner, "get_prediction", None)) is not None:
        function, *bound = (
            (method.func, *method.args[1:]) if isinstance(method, partial) else [method.__func__]
        )
        inner.get_prediction = partial(_prediction_without_errors, inner, function, bound)


def _prediction_without_errors(
    inner: Result, function: Callable[..., Any], bound: list[Any], /, *args: Any, **keywords: Any
) -> Any:
    found = function(inner, *bound, *args, **keywords)
    if warning := inner.cov_kwds.get("warning"):
        warn(warning)
        # Some classes make their intervals from the errors of the linear predictor.
        for each in (found, getattr(found, "linpred", None)):
            for name in getattr(each, "__dict__", {}).keys() & {"var_pred", "linpred_se", "se_mean"}:
                vars(each)[name] = np.nan * getattr(each, name)
    return found


def _copy(result: Result) -> Result:
    """Return a result that shares its model and estimates with `result`, and nothing that they imply."""
    inner = unwrapped(result)
    new = object.__new__(type(inner))
    for name, value in vars(inner).items():
        # The methods that read new rows are tied to their result, and would keep its covariance.
        tied = isinstance(value, partial) and bool(value.args) and value.args[0] is inner
        vars(new)[name] = partial(value.func, new, *value.args[1:], **value.keywords) if tied else value
    forget(new, keep=_KEPT_IN_CACHE)
    return wrapped_like(result, new)
