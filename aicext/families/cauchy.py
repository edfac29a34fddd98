"""The Cauchy distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from aicext._utils.types import FloatArray
from aicext.families.gaussian import row_log_scale
from aicext.families.heavy_tails import HeavyTailed
from aicext.mle.density import Derivatives, Predictors

_LOG_PI = float(np.log(np.pi))


@dataclass(frozen=True)
class Cauchy(HeavyTailed):
    """Predictors: the location, and the log of the scale of a row of weight 1."""

    df = 1.0

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        log_scale = row_log_scale(eta, weights)
        return -np.log1p(((endog - eta[0]) * np.exp(-log_scale)) ** 2) - (log_scale + _LOG_PI)

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        inverse_scale = np.exp(-row_log_scale(eta, weights))
        standard = (endog - eta[0]) * inverse_scale
        # The gradient is the normal's with this weight, which falls to 0 for an outlier.
        weight = 2 / (1 + standard**2)
        by_scale, scaled_weight = 1 - weight, weight * inverse_scale
        by_location = scaled_weight * standard
        cross = -by_location * weight
        second = [[scaled_weight * by_scale * inverse_scale, cross], [cross, (weight - 2) * weight]]
        return [by_location, by_scale], second

    def noise(self, shapes: FloatArray) -> Any:
        return stats.cauchy()

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        scale = np.exp(row_log_scale(eta, weights))
        return np.asarray(eta[0] + scale * rng.standard_cauchy(np.broadcast(eta[0], scale).shape))
