"""The mean and the variances of a weighted mixture of models, gathered batch by batch.

The variance of a mixture is the mean variance within its models plus the variance between their means.
Batches are merged by their own means and sums of squares, as in a one-way analysis of variance, so that
nothing cancels when the predictions are far from zero.
"""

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
        The sum of the squared distances of the models' predictions from `mean`.
    within, adjusted : ndarray
        The sum of the models' own variances, and that with each times (t/z)².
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
        cls, weights: FloatArray, t_adjustment: FloatArray, means: FloatArray, variances: FloatArray | None
    ) -> Mixture:
        """Mix predictions of shape (models, rows, outcomes)."""
        weight = np.asarray(weights.sum())
        mean = np.tensordot(weights / weight, means, 1)
        if variances is None:
            return cls(weight, mean, *np.zeros((3, 1)))
        between = np.tensordot(weights, (means - mean) ** 2, 1)
        return cls(weight, mean, between, *np.tensordot([weights, weights * t_adjustment], variances, 1))

    def last_outcome(self) -> Mixture:
        """Return the mixture of the last outcome alone."""
        sums = (self.mean, self.between, self.within, self.adjusted)
        return Mixture(self.weight, *(each[..., -1:] for each in sums))

    def add(self, rows: slice, other: Mixture) -> None:
        """Take in more models' predictions of some rows."""
        gap = other.mean - self.mean[rows]
        share = other.weight / (self.weight[rows] + other.weight)
        self.between[rows] += other.between + self.weight[rows] * share * gap * gap
        self.mean[rows] += share * gap
        self.within[rows] += other.within
        self.adjusted[rows] += other.adjusted
        self.weight[rows] += other.weight
