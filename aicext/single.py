"""The criteria of one fitted result."""

import numpy as np

from aicext import criteria
from aicext._types import Result
from aicext.adapters import likelihood
from aicext.errors import AicextError


def aic(result: Result) -> float:
    """Return −2 llf + 2k for any supported statsmodels result.

    Unlike ``result.aic``, this counts every estimated parameter and maximises over the scale, so it
    compares across model classes. For OLS it is ``result.aic + 2``, as in R.
    """
    return _value("aic", result)


def aicc(result: Result) -> float:
    """Return −2 llf + 2kn/(n − k − 1), AIC for small samples. It needs n > k + 1."""
    return _value("aicc", result)


def bic(result: Result) -> float:
    """Return −2 llf + k ln n, the Bayesian information criterion."""
    return _value("bic", result)


def hqic(result: Result) -> float:
    """Return −2 llf + 2k ln ln n, the criterion of Hannan and Quinn."""
    return _value("hqic", result)


def _value(name: str, result: Result) -> float:
    fit = likelihood(result)
    value = float(criteria.PLAIN[name](fit.llf, fit.nobs, fit.k))
    if not np.isfinite(value):
        raise AicextError(
            f"{name} has no value for k = {fit.k} parameters and n = {fit.nobs:g} rows. "
            "Fit a smaller model, or use more rows."
        )
    return value
