"""The part of log Γ that Stirling's formula leaves, so that large counts and shapes lose no digits."""

import numpy as np
from scipy import special

from aicext._types import FloatArray

_LARGE = 15.0
_POWERS = np.array([1, 3, 5, 7, 9, 11])
_SERIES = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])


def remainder(x: FloatArray) -> FloatArray:
    """Return log Γ(x) − (x − ½) log x + x − ½ log 2π, for x > 0."""
    direct = special.gammaln(x) - (x - 0.5) * np.log(x) + x - 0.5 * np.log(2 * np.pi)
    return np.where(x < _LARGE, direct, _series(x, _SERIES))


def remainder_slopes(x: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the first two derivatives of `remainder` by log x."""
    first = x * (special.digamma(x) - np.log(x)) + 0.5
    second = first - 0.5 + x * (x * special.zeta(2, x) - 1)
    small = x < _LARGE
    return (
        np.where(small, first, _series(x, -_POWERS * _SERIES)),
        np.where(small, second, _series(x, _POWERS**2 * _SERIES)),
    )


def log_factorial_excess(count: FloatArray) -> FloatArray:
    """Return log count! − count log count + count, which is small for any count, and 0 for 0."""
    if count.size > 64 and count.max() < 64 and ((whole := count.astype(np.intp)) == count).all():
        return log_factorial_excess(np.arange(64.0))[whole]
    positive = np.where(count > 0, count, 1.0)
    return np.where(count > 0, remainder(positive) + 0.5 * np.log(2 * np.pi * positive), 0.0)


def _series(x: FloatArray, coefficients: FloatArray) -> FloatArray:
    inverse = 1 / np.maximum(x, _LARGE)
    return np.asarray(inverse * np.polyval(coefficients[::-1], inverse**2))
