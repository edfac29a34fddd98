"""The mean and the variances of a weighted mixture of models, gathered batch by batch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from aicext._utils.types import FloatArray


@dataclass
class Mixture:
    """Weighted sums over some models, for each row and outcome. Only `mean` is divided by `weight`.

    Attributes
    ----------
    between : ndarray
        Of the squared distances of the models' predictions from `mean`.
    within, adjusted : ndarray
        Of each model's own variance, and of that times (t/z)².
    """

    weight: FloatArray
    mean: FloatArray
    between: FloatArray
    within: FloatArray
    adjusted: FloatArray

    @classmethod
    def empty(cls, rows: int, outcomes: int) -> Mixture:
        """Return the mixture of no models."""
        return cls(np.zeros((rows, 1)), *(np.zeros((rows, outcomes)) for _ in range(4)))

    @classmethod
    def of(
        cls, weights: FloatArray, inflation: FloatArray, means: FloatArray, variances: FloatArray | None
    ) -> Mixture:
        """Mix the predictions of models, which are along the first axis."""
        weight = np.asarray(weights.sum())
        mean = np.tensordot(weights / weight, means, 1)
        if variances is None:
            return cls(weight, mean, *np.zeros((3, 1)))
        between = np.tensordot(weights, (means - mean) ** 2, 1)
        return cls(weight, mean, between, *np.tensordot([weights, weights * inflation], variances, 1))

    def add(self, rows: slice, other: Mixture) -> None:
        """Take in more models' predictions of some rows."""
        gap = other.mean - self.mean[rows]
        share = other.weight / (self.weight[rows] + other.weight)
        self.between[rows] += other.between + self.weight[rows] * share * gap * gap
        self.mean[rows] += share * gap
        self.within[rows] += other.within
        self.adjusted[rows] += other.adjusted
        self.weight[rows] += other.weight
