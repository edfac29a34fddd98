"""The distribution of Takeuchi's trace under a normal linear model, from its first three cumulants.

With leverages h and residuals z in units of the fitted scale, the trace is Σ h z² + (Σ z⁴ / n − 1) / 2.
It depends on neither coefficients nor scale, since z is uniform on a sphere of n − p dimensions. That gives
its mean exactly. For the spread, write z⁴ in Hermite polynomials. The trace is then a quadratic form in
normal errors, whose cumulants are traces of powers of its matrix, plus fourth-order terms that are nearly
independent. A shifted lognormal with those three cumulants gives the quantiles.

At the limits that `is_accurate` sets, and where a few rows have high leverage, their error is about that of
the quantiles of 200 simulated samples, though the 1% point can be 0.1 too low. Otherwise it is several times
smaller.
"""

import numpy as np
from scipy.special import ndtri

from aicext._utils.types import FloatArray

_FEWEST_ROWS = 200
_ROWS_PER_PARAMETER = 10
_ROUNDING = 1e-10


def is_accurate(nobs: float, k: int) -> bool:
    """Tell whether the rows are enough for `quantiles`."""
    return nobs >= max(_FEWEST_ROWS, _ROWS_PER_PARAMETER * k)


def quantiles(basis: FloatArray, freq: FloatArray, levels: FloatArray) -> FloatArray:
    """Return quantiles of the trace, given columns that are orthonormal when each row counts `freq` times."""
    nobs, leverage = freq.sum(), np.vecdot(basis, basis)
    df = nobs - basis.shape[1]
    variances = (1 - leverage) * (nobs / df)
    squared = variances * variances
    mean = freq @ (leverage * variances) + (3 * df / (df + 2) * (freq @ squared) / nobs - 1) / 2
    # As in the estimate, a parameter that rests on one row counts 1.
    mean += np.count_nonzero(leverage > 1 - _ROUNDING)

    # The form is Σ w z². The squares have a fixed sum, so only the differences between the weights matter.
    weights = leverage + 3 * variances / nobs
    weights -= freq @ (weights * squared) / (freq @ squared)
    # These are the traces of (W(I − QQ'))² and (W(I − QQ'))³, by way of matrices of the size of Q'Q.
    once, twice = ((basis.T * (freq * power)) @ basis for power in (weights, weights * weights))
    square = (freq * weights**2) @ (1 - 2 * leverage) + np.vdot(once, once)
    cube = (freq * weights**2) @ (weights * (1 - 3 * leverage)) + np.vdot(once, 3 * twice - once @ once)

    # Row by row, these multiply the Hermite polynomials He₂ and He₄ of a standard normal variable. The
    # numbers below are expected products of those polynomials, times how often each product occurs.
    second, fourth = weights * variances, squared / (2 * nobs)
    variance = 2 * (nobs / df) ** 2 * square + 24 * freq @ fourth**2
    third = 8 * (nobs / df) ** 3 * cube
    third += (freq * fourth) @ (72 * second**2 + 576 * second * fourth + 1728 * fourth**2)

    # A lognormal with the coefficient of variation c has the skewness 3c + c³.
    variation = 2 * np.sinh(np.arcsinh(third / variance**1.5 / 2) / 3)
    sigma = np.copysign(np.sqrt(np.log1p(variation**2)), variation)
    return np.asarray(mean + np.sqrt(variance) * np.expm1(sigma * ndtri(levels) - sigma**2 / 2) / variation)
