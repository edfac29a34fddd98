"""Predictions together with their derivatives by the parameters, which is all that the delta method needs.

A contrast or a marginal mean is built from predictions by sums, differences and elementwise functions. Each
of those steps is taken here on the values and on the derivatives alike.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aicext._utils.types import FloatArray, Sparse


@dataclass(frozen=True)
class Linearized:
    """Some values under each of several models. Their gradient is `slope` times `directions`.

    Attributes
    ----------
    value : ndarray, shape (models, rows, outcomes)
    slope : ndarray of that shape, or float
    directions : ndarray, shape (models or 1, rows, outcomes, parameters), or None
        None if no errors are wanted. Keeping the slope apart lets all models share one copy of the columns.
    further_error : ndarray of the shape of `value`, or float
        The change in `value` for one standard error of whatever was estimated beside the parameters.
    by_level : sparse matrix, shape (rows, levels), or None
        The gradient in the means of an absorbed factor's levels. There is then one model and one outcome.
    """

    value: FloatArray
    slope: FloatArray | float = 1.0
    directions: FloatArray | None = None
    further_error: FloatArray | float = 0.0
    by_level: Sparse | None = None

    def mapped(self, value: FloatArray, derivative: FloatArray) -> Linearized:
        """Apply an elementwise function, given its values and its derivative."""
        by_level = scaled(self.by_level, derivative)
        further = self.further_error * derivative
        return Linearized(value, self.slope * derivative, self.directions, further, by_level)

    def plus(self, other: Linearized, sign: float = 1.0) -> Linearized:
        """Add other values under the same models, or with a `sign` of -1 subtract them."""
        gradient = None if self.directions is None else self.gradient() + sign * other.gradient()
        further = self.further_error + sign * other.further_error
        by_level = (
            None if self.by_level is None or other.by_level is None else self.by_level + sign * other.by_level
        )
        return Linearized(self.value + sign * other.value, 1.0, gradient, further, by_level)

    def summed(self, shares: FloatArray) -> Linearized:
        """Return the sum over the rows, each times its share, as one row. The directions must be shared."""
        value = (self.value.mT @ shares)[:, None]
        if self.directions is None:
            return Linearized(value)
        slopes = np.broadcast_to(self.slope, self.value.shape)
        # With the outcomes first, this is one matrix product for each of them.
        gradient = slopes.transpose(2, 0, 1) @ (shares[:, None] * self.directions[0].swapaxes(0, 1))
        further = self.further_error
        further = (further.mT @ shares)[:, None] if isinstance(further, np.ndarray) else 0.0
        return Linearized(
            value, 1.0, gradient.swapaxes(0, 1)[:, None], further, summed(self.by_level, shares)
        )

    def gradient(self) -> FloatArray:
        """Return the derivatives of `value` by the parameters, along a last axis."""
        assert self.directions is not None
        return np.asarray(np.expand_dims(self.slope, -1) * self.directions)

    def variance(self, quadratic_form: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Return the variances, given a function from directions d, shape (models, rows, q), to d'Vd."""
        assert self.directions is not None
        models, rows, outcomes, size = self.directions.shape
        variance = quadratic_form(self.directions.reshape(models, rows * outcomes, size))
        return np.asarray(self.slope**2 * variance.reshape(-1, rows, outcomes) + self.further_error**2)


def scaled(by_level: Sparse | None, factors: FloatArray) -> Sparse | None:
    """Return any sparse matrix with each row multiplied by its factor."""
    return None if by_level is None else sparse.csr_array(by_level * factors.reshape(-1, 1))


def summed(by_level: Sparse | None, shares: FloatArray) -> Sparse | None:
    """Return the sum of the rows of any sparse matrix, each times its share, as one row."""
    return None if by_level is None else sparse.csr_array((shares @ by_level)[None])
