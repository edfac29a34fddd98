"""The Tweedie distribution with a power between 1 and 2: a Poisson number of gamma amounts."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from aicext._utils.types import FloatArray
from aicext.families.glm.density import Expanded, GlmDensity, with_dispersion
from aicext.mle.density import Predictors

_HALF_WINDOW = 50  # The most terms of the series on each side of the largest.


@dataclass(frozen=True)
class Tweedie(GlmDensity):
    """Variance φμ^power over the weight, with a mass at 0."""

    power: float = 1.5
    measure = "mixed"
    has_dispersion = True

    def expand(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Expanded:
        power, log_mean = self.power, self.inverse.log_mean(eta[0])
        log_precision = -2 * eta[1] + (0.0 if weights is None else np.log(weights))
        # The exponent is (yθ − κ(θ)) / φ, with θ = μ^(1 − p) / (1 − p) and κ(θ) = μ^(2 − p) / (2 − p).
        expected = np.exp(log_precision + (2 - power) * log_mean[0])
        observed = endog * np.exp(log_precision + (1 - power) * log_mean[0])
        exponent = -observed / (power - 1) - expected / (2 - power)
        log_sum, count, variance = self._series(endog, log_precision)
        d1, d2 = observed - expected, (1 - power) * observed - (2 - power) * expected
        return with_dispersion(
            self._chain(eta[0], exponent + log_sum, log_mean, d1, d2),
            -2 * (exponent + count / (power - 1)),
            4 * (exponent + variance / (power - 1) ** 2),
        )

    def _series(self, endog: FloatArray, log_precision: FloatArray) -> FloatArray:
        """Return the log of the sum over the number of amounts, and that number's mean and variance.

        Only the terms around the largest matter (Dunn and Smyth, 2005). Where they are many they lie on a
        smooth bell-shaped curve, and three of them per standard deviation give the sum to the last digit.
        The mean and variance are what the derivatives by the dispersion need.
        """
        endog, log_precision = np.broadcast_arrays(endog, log_precision)
        positive, power = endog > 0, self.power
        log_endog, shape = np.log(endog[positive]), (2 - power) / (power - 1)
        log_mode = log_precision[positive] + (2 - power) * log_endog - np.log(2 - power)
        log_base = log_mode / (power - 1) + shape * np.log(shape)
        mode = np.maximum(np.rint(np.exp(log_mode)), 1)
        stride = np.maximum(np.floor(np.sqrt(mode * (power - 1)) / 3), 1)

        def log_term(number: FloatArray) -> FloatArray:
            return np.asarray(
                number * log_base - special.gammaln(number + 1) - special.gammaln(number * shape)
            )

        largest = np.maximum(
            log_term(np.maximum(mode - 1, 1)), np.maximum(log_term(mode), log_term(mode + 1))
        )
        moments = np.zeros((3, mode.size))
        for direction, first in ((1, 0), (-1, 1)):
            for step in range(first, _HALF_WINDOW + 1):
                shift = direction * step * stride
                term = np.where(
                    mode + shift >= 1, np.exp(log_term(np.maximum(mode + shift, 1)) - largest), 0.0
                )
                moments += term, term * shift, term * shift**2
                if step and not (term > 1e-17).any():
                    break
        mean, square = moments[1:] / moments[0]
        series = np.zeros((3, *endog.shape))
        series[:, positive] = largest + np.log(moments[0] * stride) - log_endog, mode + mean, square - mean**2
        return series

    def variance(self, eta: Predictors) -> FloatArray:
        return self.mean(eta) ** (self.power - 2)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        mean = endog.mean() or 1.0
        dispersion = np.average((endog - mean) ** 2, weights=weights) / mean**self.power
        dispersion *= 1.0 if weights is None else weights.mean()
        return [
            self.inverse.predictor((endog + mean) / 2),
            np.full(endog.shape, np.log(dispersion or 1.0) / 2),
        ]

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        mean, power = self.mean(eta), self.power
        dispersion = self.dispersion(eta) / (1.0 if weights is None else weights)
        number = rng.poisson(mean ** (2 - power) / (dispersion * (2 - power)))
        return np.asarray(
            rng.gamma(number * (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1))
        )
