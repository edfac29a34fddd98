"""Information criteria as functions of (llf, nobs, k), and the weights they give. Lower is better."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from aicext._utils.types import FloatArray

Penalised: TypeAlias = Callable[[ArrayLike, float, ArrayLike], FloatArray]
"""A criterion on arrays of llf and k. It is not finite where it has no valid value."""


def aic(llf: ArrayLike, nobs: float, k: ArrayLike) -> FloatArray:
    """Akaike's criterion, −2 llf + 2k."""
    return _penalise(llf, k, 2.0)


def aicc(llf: ArrayLike, nobs: float, k: ArrayLike) -> FloatArray:
    """AIC for small samples, −2 llf + 2kn/(n − k − 1); infinite unless n > k + 1."""
    return _penalise(llf, aicc_penalty(nobs, k), 2.0)


def aicc_penalty(nobs: float, k: ArrayLike) -> FloatArray:
    """The bias that AICc assumes, kn/(n − k − 1); infinite unless n > k + 1."""
    count = np.asarray(k, dtype=np.float64)
    spare = nobs - count - 1
    return np.divide(count * nobs, spare, out=np.full_like(count, np.inf), where=spare > 0)


def bic(llf: ArrayLike, nobs: float, k: ArrayLike) -> FloatArray:
    """Schwarz's criterion, −2 llf + k ln n."""
    return _penalise(llf, k, np.log(nobs))


def hqic(llf: ArrayLike, nobs: float, k: ArrayLike) -> FloatArray:
    """Hannan and Quinn's criterion, −2 llf + 2k ln ln n; NaN where n ≤ e would reward parameters."""
    return _penalise(llf, k, 2 * np.log(np.log(nobs)) if nobs > np.e else np.nan)


def _penalise(llf: ArrayLike, k: ArrayLike, price: float) -> FloatArray:
    return -2 * np.asarray(llf, dtype=np.float64) + price * np.asarray(k, dtype=np.float64)


PLAIN: dict[str, Penalised] = {"aic": aic, "aicc": aicc, "bic": bic, "hqic": hqic}
QUASI: dict[str, Penalised] = {"qaic": aic, "qaicc": aicc}


def quasi(plain: Penalised, c_hat: float) -> Penalised:
    """Adjust a criterion for overdispersion `c_hat`, which counts as a parameter if it exceeds 1."""
    return partial(_overdispersed, plain, c_hat) if c_hat > 1 else plain


def _overdispersed(plain: Penalised, c_hat: float, llf: ArrayLike, nobs: float, k: ArrayLike) -> FloatArray:
    return plain(np.asarray(llf) / c_hat, nobs, np.asarray(k) + 1)


def required_llf(criterion: Penalised, value: float, nobs: float, k: ArrayLike) -> FloatArray:
    """Return, for each k, an llf just below the least that scores `value` or better.

    It is +inf where no llf does, and −inf where any valid one does. Bisection needs only that the
    criterion falls as llf rises.
    """
    sizes = np.asarray(k)
    # Halving on the scale of asinh(llf) reaches full relative precision at every magnitude.
    reach = np.arcsinh(1e15)
    low, high = np.full(sizes.shape, -reach), np.full(sizes.shape, reach)
    with np.errstate(all="ignore"):
        for _ in range(56):
            middle = (low + high) / 2
            score = criterion(np.sinh(middle), nobs, sizes)
            enough = (score <= value) & (score < np.inf)
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.select([high == reach, low == -reach], [np.inf, -np.inf], np.sinh(low))


def akaike_weights(values: FloatArray) -> FloatArray:
    """Turn a criterion's values into weights that sum to 1."""
    support = np.exp((values.min() - values) / 2)
    return np.asarray(support / support.sum())
