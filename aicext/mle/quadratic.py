"""The quadratic approximation of a log likelihood, whose maxima for subsets of columns need no rows."""

from dataclasses import dataclass

import numpy as np

from aicext._utils.matrices import restrict, solve
from aicext._utils.types import BoolArray, FloatArray

_RIDGE = 1e-4  # In standardised columns, between the curvatures of infinite and of finite estimates.


@dataclass(frozen=True)
class Quadratic:
    """The expansion about `params`, with the gradient and the negated Hessian in every parameter."""

    params: FloatArray
    gradient: FloatArray
    curvature: FloatArray

    def cross_products(self) -> FloatArray:
        """Return the curvature, bordered by the gradient at 0.

        Swept on some parameters, its last entry is −2 times the rise from 0 to their maximum.
        """
        gradient_at_zero = self.curvature @ self.params + self.gradient
        return np.block([[self.curvature, gradient_at_zero[:, None]], [gradient_at_zero, 0.0]])

    def without_last(self) -> "Quadratic":
        """Return it in all parameters but the last."""
        return Quadratic(self.params[:-1], self.gradient[:-1], self.curvature[:-1, :-1])

    def held_back(self) -> "Quadratic":
        """Return it with a slight ridge, which draws infinite estimates a fifth of the way back to 0.

        Each Newton step takes them further out. A fit that started where another ended would so go on
        until their curvature was lost in rounding.
        """
        curvature = np.nan_to_num(self.curvature) + _RIDGE * np.eye(self.params.size)
        return Quadratic(self.params, self.gradient - _RIDGE * self.params / 5, curvature)

    def maxima(self, free: BoolArray) -> FloatArray:
        """Return its maximum for each mask of free parameters, with the others at 0."""
        # Each mask's free parameters are gathered first, so that a small model costs a small solve.
        places = np.argsort(~free, axis=1, kind="stable")[:, : free.sum(axis=1).max(initial=0)]
        is_free = np.take_along_axis(free, places, axis=1)
        curvature = self.curvature.take(places[:, :, None] * free.shape[1] + places[:, None])
        gradient_at_zero = self.curvature @ self.params + self.gradient
        maxima = np.zeros(free.shape)
        solved = solve(restrict(curvature, is_free), gradient_at_zero[places] * is_free)
        np.put_along_axis(maxima, places, solved, axis=1)
        return maxima
