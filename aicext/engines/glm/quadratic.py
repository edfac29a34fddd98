"""The quadratic approximation of a log likelihood, whose maxima for subsets of columns need no rows."""

from dataclasses import dataclass

import numpy as np

from aicext._utils.matrices import restrict, solve
from aicext._utils.types import BoolArray, FloatArray


@dataclass(frozen=True)
class Quadratic:
    """The expansion about `params`, with the gradient and the negated Hessian in every parameter."""

    params: FloatArray
    gradient: FloatArray
    curvature: FloatArray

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
