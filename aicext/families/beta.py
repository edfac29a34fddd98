"""The beta distribution, by its mean and precision."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aicext._utils.types import FloatArray
from aicext.families.glm.links import Curve, Link, invert
from aicext.mle.density import Predictors
from aicext.mle.jet import Jet, JetDensity
from aicext.mle.stirling import remainder, remainder_slopes


@dataclass(frozen=True)
class Beta(JetDensity):
    """Predictors: the mean and the precision, each through its link."""

    link: Link
    precision_link: Link
    measure = "density"
    fits_in_batches = True

    @property
    def unitless(self) -> bool:
        return True

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        inverse, log_precision = invert(self.link), eta[1].apply(invert(self.precision_link).log_mean)
        terms = log_precision.apply(_remainder) + (log_precision - float(np.log(2 * np.pi))) * 0.5
        for curve, log_endog in (
            (inverse.log_mean, np.log(endog)),
            (inverse.log_complement, np.log1p(-endog)),
        ):
            log_share = eta[0].apply(curve)
            log_shape = log_share + log_precision
            terms += log_share * 0.5 - log_shape.apply(_remainder) - log_shape.exp() * (log_share - log_endog)
            terms -= log_endog
        return terms

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        mean = endog.mean()
        precision = max(mean * (1 - mean) / (endog.var() or 1.0) - 1, 0.5)
        rough = invert(self.link).predictor(0.9 * endog + 0.1 * mean)
        return [rough, invert(self.precision_link).predictor(np.full(endog.shape, precision))]

    def mean(self, eta: Predictors) -> FloatArray:
        return np.exp(invert(self.link).log_mean(eta[0])[0])

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        mean, precision = self.mean(eta), np.exp(invert(self.precision_link).log_mean(eta[1])[0])
        draws = rng.beta(mean * precision, (1 - mean) * precision)
        return np.asarray(np.clip(draws, np.finfo(float).tiny, np.nextafter(1, 0)))


def _remainder(log_x: FloatArray) -> Curve:
    x = np.exp(log_x)
    return remainder(x), *remainder_slopes(x)
