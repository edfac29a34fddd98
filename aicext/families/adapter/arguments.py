"""Checks on what a model is built and fitted with, since statsmodels swallows what it does not know."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray, IntArray
from aicext.design import Response
from aicext.errors import AicextError, check_choice, listing, suggestion

COVARIANCE_KEYWORDS = ("cov_type", "cov_kwds", "use_t")
OPTIMIZER_KEYWORDS = (
    *("start_params", "method", "maxiter", "maxfun", "disp", "full_output", "warn_convergence"),
    *("tol", "atol", "rtol", "gtol", "xtol", "ftol", "tol_criterion", "wls_method", "max_start_irls"),
)
"""These are accepted so that a call to ``fit`` can be copied, but the maximum does not depend on them."""

_SURVEY = "Survey weights are sampling_weights=."
_COV_TYPES = (
    *("nonrobust", "eim", "fixed scale", "fixed_scale", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster"),
    *("cluster-jk", "cluster-crv3", "hac-panel", "hac-groupsum", "nw-panel", "nw-groupsum"),
)
_COV_KWDS = (
    *("groups", "time", "maxlags", "kernel", "weights_func", "use_correction", "df_correction"),
    *("scale", "scaling_factor"),
)

_WEIGHTS_ADVICE = {
    "weights": f"{_SURVEY} In a GLM, precisions are var_weights= and counts of rows are freq_weights=.",
    "var_weights": f"{_SURVEY} Precisions are weights= in WLS and LinearRegressionModel.",
    "freq_weights": f"{_SURVEY} For counts of rows, repeat the rows, or use a GLM or CategoricalModel.",
}
_PARTS_ADVICE = {
    "status": "Leave out model= for a Cox model, or give a family= such as 'weibull'.",
    "entry": "Leave out model= for a Cox model, or give a family= such as 'weibull'.",
    "strata": "Strata are for Cox models, with Surv(time, event) on the left. Otherwise write C(...).",
}


def named_keywords(
    model_class: type, method: str = "__init__", *, inherited: bool = False, last_package: str = ""
) -> list[str]:
    """Return the keywords that a method names.

    With `inherited`, add those that it passes up to its base classes, as far as the first in `last_package`.
    """
    names: list[str] = []
    for base in model_class.__mro__:
        if method not in vars(base):
            continue
        named, takes_others = _signature(vars(base)[method])
        names += [name for name in named if name not in ("endog", "exog", "missing", *names)]
        if not (inherited and takes_others) or base.__module__.partition(".")[0] == last_package:
            break
    return names


@lru_cache
def _signature(method: Callable[..., Any]) -> tuple[tuple[str, ...], bool]:
    """Return the names of a method's parameters after ``self``, and whether it takes ``**keywords`` too."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    named = (each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL))
    return tuple(named), any(each.kind is each.VAR_KEYWORD for each in parameters)


def check_parts(model_class: type, left: Response, known: Collection[str], given: Collection[str]) -> None:
    """Refuse a fixed part of a formula that the model does not take, or that is `given` as a keyword too."""
    for part in left.parts:
        written = part.text or left.code
        if part.keyword not in known:
            advice = _PARTS_ADVICE.get(part.keyword, "")
            raise AicextError(f"{model_class.__name__} does not take {written}. {advice}".strip())
        if part.keyword in given:
            raise AicextError(f"{part.keyword} is given both as a keyword and by {written}. Give it once.")


def check_keywords(owner: str, keywords: Iterable[str], known: Collection[str]) -> None:
    """Refuse the first keyword that is not known."""
    for keyword in keywords:
        if keyword not in known:
            hint = (
                f" {_WEIGHTS_ADVICE[keyword]}" if keyword in _WEIGHTS_ADVICE else suggestion(keyword, known)
            )
            takes = listing(known, most=10) or "none"
            raise AicextError(f"{owner} has no keyword {keyword!r}; it takes {takes}.{hint}")


def check_fit_keywords(model_class: type, fit_kwargs: Mapping[str, Any]) -> None:
    """Refuse keywords that a class's ``fit`` does not name, and that no optimiser or covariance takes."""
    known = dict.fromkeys(
        [*named_keywords(model_class, "fit", inherited=True), *COVARIANCE_KEYWORDS, *OPTIMIZER_KEYWORDS]
    )
    check_keywords(f"{model_class.__name__}.fit", fit_kwargs, known)
    check_covariance_keywords(fit_kwargs)


def check_covariance_keywords(fit_kwargs: Mapping[str, Any]) -> None:
    """Refuse a covariance that statsmodels does not know, and settings of it that it would ignore."""
    cov_type, settings = fit_kwargs.get("cov_type", "nonrobust"), fit_kwargs.get("cov_kwds") or {}
    if str(cov_type).lower() not in map(str.lower, _COV_TYPES):
        check_choice("cov_type", cov_type, _COV_TYPES)
    check_keywords("cov_kwds", settings, _COV_KWDS)
    if settings and cov_type == "nonrobust":
        raise AicextError("cov_kwds has no effect without a cov_type. Give one, such as cov_type='cluster'.")


def places_of(columns: FloatArray | None, exog: FloatArray | None) -> IntArray | None:
    """Return where each of `columns` stands in `exog`, or None if one is not there."""
    if columns is None or not np.size(columns):
        return np.empty(0, dtype=np.intp)
    if exog is None or len(exog) != len(columns):
        return None
    places = []
    for column in columns.T:
        # The first rows rule out most columns, so that few are read in full.
        alike = np.flatnonzero((exog[:32] == column[:32, None]).all(axis=0))
        place = next((each for each in alike if np.array_equal(exog[:, each], column)), None)
        if place is None:
            return None
        places.append(place)
    return np.array(places)


def holds_labels(endog: Any) -> bool:
    """Tell whether a response is a categorical Series."""
    return isinstance(getattr(endog, "dtype", None), pd.CategoricalDtype)


def one_column(endog: Any, model_class: type) -> Any:
    """Return the response, or refuse one of several columns."""
    if endog.ndim > 1:
        raise AicextError(
            f"{model_class.__name__} needs a response of one column. For successes and failures, use "
            "family=sm.families.Binomial() in place of model=."
        )
    return endog


def as_numbers(endog: Any, model_class: type) -> Any:
    """Return a response of one column as numbers: of two labels, the second is 1."""
    if not holds_labels(endog):
        return one_column(endog, model_class)
    labels = endog.cat.categories
    if len(labels) > 2:
        raise AicextError(
            f"The response {endog.name!r} has {len(labels)} labels ({listing(labels)}), but "
            f"{model_class.__name__} needs numbers or two labels. Use model=aicext.CategoricalModel, "
            "with no family=."
        )
    return endog.cat.codes.astype(float).rename(endog.name)
