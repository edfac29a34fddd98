"""The distribution of one row, given its linear predictors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from aicext._utils.types import FloatArray

Measure: TypeAlias = Literal["mass", "density", "mixed", "partial"]
Predictors: TypeAlias = Sequence[FloatArray]
Derivatives: TypeAlias = tuple[list[FloatArray], list[list[FloatArray]]]


class Density(ABC):
    """A log density, or log mass, of a response given one or more linear predictors.

    The first predictor carries the formula's terms. Scales and shapes follow, on the log scale.
    Everything is elementwise and broadcasts: arrays have shape (n,), (batch, n) or (batch, 1).
    `weights` are a row's precision weight or its number of trials, never a frequency.
    """

    measure: Measure

    @property
    def n_equations(self) -> int:
        """How many predictors, from the first, carry the formula's terms."""
        return 1

    @property
    def unitless(self) -> bool:
        """Whether the first predictor is a pure number, such as a log or a logit. The others always are."""
        return self.measure != "density"

    @property
    def limits(self) -> tuple[float, float]:
        """The range of the first predictor, outside which `logpdf` is −inf."""
        return -np.inf, np.inf

    @property
    def has_dispersion(self) -> bool:
        """Whether the second predictor is a dispersion, on which the best mean does not depend."""
        return False

    @property
    def linear(self) -> bool:
        """Whether it is the normal density with the first predictor as its mean: least squares fits it."""
        return False

    @abstractmethod
    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        """Return each row's log likelihood, constants included."""

    @abstractmethod
    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        """Return the derivatives of `logpdf`: ``first[i]`` by predictor i, ``second[i][j]`` by i and j."""

    def expand(
        self, endog: FloatArray, eta: Predictors, weights: FloatArray | None
    ) -> tuple[FloatArray, Derivatives]:
        """Return `logpdf` and `derivatives`. Override it where they share costly work."""
        return self.logpdf(endog, eta, weights), self.derivatives(endog, eta, weights)

    @abstractmethod
    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        """Return a rough value of each predictor on each row, to which first coefficients are fitted."""

    @abstractmethod
    def mean(self, eta: Predictors) -> FloatArray:
        """Return the expected response."""

    @abstractmethod
    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        """Draw one response for each element of the broadcast predictors."""
