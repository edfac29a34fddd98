"""The distribution of one row, given its linear predictors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from aicext._utils.types import BoolArray, FloatArray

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

    @property
    def concave(self) -> bool:
        """Whether the log likelihood is known to be concave in the coefficients: any peak is the highest."""
        return False

    @property
    def canonical(self) -> bool:
        """Whether it is the logit or Poisson's log link, whose terms near their suprema as −e⁻ᵗ does."""
        return False

    @property
    def several_peaks(self) -> bool:
        """Whether local maxima are to be expected, so that `Regression.maximize` tries further starts.

        A density may be neither this nor `concave`: the beta is not concave in its precision, but one
        start has proved enough for it.
        """
        return False

    @property
    def rival_limit(self) -> "Density | None":
        """What the density becomes as its last predictor falls to −∞, if that can be a second peak."""
        return None

    @property
    def fits_in_batches(self) -> bool:
        """Whether `Regression.maximize` may fit many subsets of a design side by side.

        It must then find each maximum with no starts but the density's own, and the design's columns must
        enter the first `n_equations` predictors as they are, and no others but a second part's. Other
        models are fitted singly.
        """
        return False

    @property
    def tile_cells(self) -> int:
        """How many values, fits times rows, to evaluate at a time. These stay in the processor's cache."""
        return 1 << 15

    def rows_apart(self, endog: FloatArray) -> BoolArray | None:
        """Mark the rows that need a costlier formula than the others, which are then evaluated apart."""
        return None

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

    def rival_start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        """With `several_peaks`, return the `start` of half the further starts, as for a peak in a shape."""
        return self.start(endog, weights)

    def own_predictor(self, endog: FloatArray, weights: FloatArray | None) -> FloatArray:
        """Return the first predictor that fits each row as closely as the density allows."""
        return self.start(endog, weights)[0]

    def information(self, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        """Return each row's expected information on the first predictor, at a `dispersion` of 1.

        With `several_peaks`, a fit whose observed information is close to this needs no further starts.
        The default is right only up to a factor, for a location family, and so asks for them nearly always.
        """
        return np.ones_like(eta[0]) * (1.0 if weights is None else weights)

    def dispersion(self, eta: Predictors) -> FloatArray:
        """Return statsmodels' `scale`."""
        return np.exp(2 * eta[1]) if self.has_dispersion else np.ones_like(eta[0])

    @abstractmethod
    def mean(self, eta: Predictors) -> FloatArray:
        """Return the expected response."""

    def noise(self, shapes: FloatArray) -> Any:
        """Return the frozen SciPy distribution of (response − location) / scale, or None if it has none.

        A density that has one takes the location and the log of the scale as its first two predictors.
        `shapes` are the values of any later ones.
        """
        return None

    @abstractmethod
    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        """Draw one response for each element of the broadcast predictors."""


def unbroadcast(values: FloatArray) -> FloatArray:
    """Undo ``np.broadcast_to``, so that a costly function is taken once for all the samples of one fit."""
    return np.asarray(values[tuple(slice(None if stride else 1) for stride in values.strides)])
