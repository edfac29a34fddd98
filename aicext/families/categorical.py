"""The distribution of one of several labels: the multinomial logit."""

from dataclasses import dataclass

import numpy as np

from aicext._types import FloatArray
from aicext.families.density import Density, Derivatives, Predictors


@dataclass(frozen=True)
class Categorical(Density):
    """The response is a label's code from 0. Predictors: each later label's log odds against the first.

    Attributes
    ----------
    baseline : tuple of float
        For each label, the log of its relative probability when all predictors are 0.
    """

    baseline: tuple[float, ...]

    measure = "mass"

    @property
    def carrying(self) -> int:
        return len(self.baseline) - 1

    def log_probabilities(self, eta: Predictors) -> FloatArray:
        """Return the log probability of every label, along a new first axis."""
        logits = np.stack(np.broadcast_arrays(0.0, *eta))
        logits += np.reshape(self.baseline, (-1,) + (1,) * (logits.ndim - 1))
        logits -= logits.max(axis=0)
        logits -= np.log(np.exp(logits).sum(axis=0))
        return logits

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        codes, *predictors = np.broadcast_arrays(endog.astype(np.intp), *eta)
        return np.asarray(np.take_along_axis(self.log_probabilities(predictors), codes[None], axis=0)[0])

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        probs = np.exp(self.log_probabilities(np.broadcast_arrays(endog, *eta)[1:])[1:])
        first = [(endog == code) - prob for code, prob in enumerate(probs, start=1)]
        second: list[list[FloatArray]] = []
        for i, prob in enumerate(probs):
            mirrored = [row[i] for row in second]
            second.append([*mirrored, prob * (prob - 1), *(prob * probs[i + 1 :])])
        return first, second

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        counts = np.array([(endog == code).sum() + 0.5 for code in range(len(self.baseline))])
        return [np.full(endog.shape, logit) for logit in np.log(counts[1:] / counts[0])]

    def mean(self, eta: Predictors) -> FloatArray:
        """Return the expected code, which with two labels is the probability of the second."""
        return np.tensordot(np.arange(len(self.baseline)), np.exp(self.log_probabilities(eta)), axes=1)

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        below = np.exp(self.log_probabilities(eta)[:-1]).cumsum(axis=0)
        return np.asarray((rng.random(below.shape[1:]) >= below).sum(axis=0), dtype=np.float64)
