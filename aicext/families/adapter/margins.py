"""Marginal effects whose means over rows allow for sampling weights.

statsmodels still computes them, on a copy of the result whose derivatives are multiplied by the weights.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from aicext._utils.types import FloatArray, Result
from aicext.errors import AicextError
from aicext.families.adapter.weights import sampling_weights


def weighted_margeff(
    results: Result,
    at: str = "overall",
    method: str = "dydx",
    atexog: Any = None,
    dummy: bool = False,
    count: bool = False,
) -> Any:
    """Take the place of ``get_margeff``, whose own means count every row once."""
    model, weights = results.model, sampling_weights(results.model)
    assert weights is not None
    weighted = copy.copy(results)
    weighted.model = copy.copy(model)
    if hasattr(model, "freq_weights"):
        # A GLM would warn that its weights are ignored.
        weighted.model.freq_weights = np.ones(weights.size)
    # An array holds the user's own rows, which have no weights.
    over_sample = None if isinstance(atexog, np.ndarray) else at.lower()
    if over_sample == "median":
        raise AicextError(
            "get_margeff(at='median') would ignore the sampling weights. Use at='overall' or at='mean', or "
            "give the point as an array of one row in atexog=."
        )
    if over_sample == "mean":
        exog = model.exog.copy()
        for column, value in (atexog or {}).items():
            exog[:, column] = value
        atexog = np.average(exog, axis=0, weights=weights)[None]
    elif over_sample == "overall":
        # statsmodels takes plain means of these derivatives, for the effects and for their errors.
        for name in ("_derivative_exog", "_derivative_predict"):
            setattr(weighted.model, name, partial(_weighted, getattr(model, name), weights / weights.mean()))
    effects = type(results).get_margeff(weighted, at, method, atexog, dummy, count)
    effects.results = results
    return effects


def _weighted(derivative: Callable[..., Any], weights: FloatArray, *args: Any, **keywords: Any) -> Any:
    return (derivative(*args, **keywords).T * weights).T
