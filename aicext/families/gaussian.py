"""The normal distribution, with precision weights."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from aicext._utils.types import FloatArray
from aicext.mle.density import Density, Derivatives, Predictors

_LOG_TWO_PI = float(np.log(2 * np.pi))


@dataclass(frozen=True)
class Gaussian(Density):
    """Predictors: the mean, and the log of the standard deviation of a row of weight 1."""

    measure = "density"
    has_dispersion = True
    linear = True
    concave = True

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        log_scale = row_log_scale(eta, weights)
        return -0.5 * (_LOG_TWO_PI + ((endog - eta[0]) * np.exp(-log_scale)) ** 2) - log_scale

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        residual = endog - eta[0]
        precision = np.exp(-2 * row_log_scale(eta, weights))
        d1 = residual * precision
        squared, cross = residual * d1, -2 * d1
        d2 = np.broadcast_to(-precision, d1.shape)
        return [d1, squared - 1], [[d2, cross], [cross, -2 * squared]]

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return [endog, np.full(endog.shape, np.log(endog.std() or 1.0))]

    def mean(self, eta: Predictors) -> FloatArray:
        return eta[0]

    def noise(self, shapes: FloatArray) -> Any:
        return stats.norm()

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return np.asarray(rng.normal(eta[0], np.exp(row_log_scale(eta, weights))))


def row_log_scale(eta: Predictors, weights: FloatArray | None) -> FloatArray:
    """Return the log of each row's scale, given that of a row of weight 1 as the second predictor."""
    return eta[1] if weights is None else eta[1] - 0.5 * np.log(weights)
