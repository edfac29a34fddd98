"""A least squares problem that stands in for a likelihood, so that a search can guess at many models."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aicext._utils.types import FloatArray
from aicext.mle.quadratic import Quadratic


@dataclass(frozen=True)
class Surrogate:
    """It only suggests which models to fit. Nothing is ruled out or reported on its word.

    Attributes
    ----------
    cross : ndarray, shape (columns + 1, columns + 1)
        The cross products of the design's columns, each of length 1 or 0, and of a working response.
    llf : callable
        Gives the log likelihood from the last entry of `cross` swept on a model's columns, which is an RSS.
    """

    cross: FloatArray
    llf: Callable[[FloatArray], FloatArray]

    @classmethod
    def of(cls, cross: FloatArray, llf: Callable[[FloatArray], FloatArray]) -> Surrogate | None:
        """Scale the columns. Return None if the cross products are not all finite."""
        if not np.isfinite(cross).all():
            return None
        squares = cross.diagonal()[:-1]
        lengths = np.append(np.sqrt(np.where(squares > 0, squares, 1.0)), 1.0)
        return cls(cross / np.outer(lengths, lengths), llf)

    @classmethod
    def of_quadratic(cls, quadratic: Quadratic, llf: float) -> Surrogate | None:
        """Write a quadratic approximation as least squares, given the log likelihood at its centre."""
        params = quadratic.params
        at_zero = llf - params @ (quadratic.gradient + quadratic.curvature @ params / 2)
        return cls.of(quadratic.cross_products(), lambda rss: at_zero - rss / 2)
