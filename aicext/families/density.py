"""The distribution of one row, given its linear predictors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from aicext._types import FloatArray

Measure: TypeAlias = Literal["mass", "density", "mixed", "partial"]
Predictors: TypeAlias = Sequence[FloatArray]
Derivatives: TypeAlias = tuple[list[FloatArray], list[list[FloatArray]]]


class Density(ABC):
    """A log density, or log mass, of a response given one or more unbounded linear predictors.

    The first predictor carries the formula's terms. Scales and shapes follow, on the log scale.
    Everything is elementwise and broadcasts: arrays have shape (n,), (batch, n) or (batch, 1).
    `weights` are a row's precision weight or its number of trials, never a frequency.
    """

    measure: Measure

    @abstractmethod
    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        """Return each row's log likelihood, constants included."""

    @abstractmethod
    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        """Return the derivatives of `logpdf`: ``first[i]`` by predictor i, ``second[i][j]`` by i and j."""

    @abstractmethod
    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        """Return a rough value of each predictor on each row, to which first coefficients are fitted."""

    @abstractmethod
    def mean(self, eta: Predictors) -> FloatArray:
        """Return the expected response."""

    @abstractmethod
    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        """Draw one response for each element of the broadcast predictors."""
