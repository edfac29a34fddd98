"""Ordered labels: a latent variable, cut at increasing thresholds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aicext._utils.types import FloatArray
from aicext.mle.density import Predictors
from aicext.mle.jet import Jet, JetDensity, Slopes

_STEP = 1e-4


@dataclass(frozen=True)
class Ordered(JetDensity):
    """The response is a label's code from 0, and `latent` is a SciPy distribution.

    Predictors: the latent location less the first threshold, and the log of each later threshold's rise.
    """

    latent: Any
    levels: int
    measure = "mass"

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        upper = lower = eta[0] * -1.0
        for code, log_rise in enumerate(eta[1:], start=1):
            rise = log_rise.exp()
            upper, lower = (
                upper + rise * (endog >= code).astype(float),
                lower + rise * (endog > code).astype(float),
            )
        high = np.where(endog < self.levels - 1, upper.value, np.inf)
        low = np.where(endog > 0, lower.value, -np.inf)
        # The difference is taken in the nearer tail, where it keeps its digits.
        right = low > 0
        near, far = np.empty((2, *high.shape))
        near[right], far[right] = self.latent.logsf(low[right]), self.latent.logsf(high[right])
        near[~right], far[~right] = self.latent.logcdf(high[~right]), self.latent.logcdf(low[~right])
        log_mass = near + np.log(-np.expm1(far - near))

        def slopes() -> Slopes:
            (above, above_slope), (below, below_slope) = (self._edge(end, log_mass) for end in (high, low))
            cross = above * below
            return [above, -below], [
                [above * (above_slope - above), cross],
                [cross, -below * (below_slope + below)],
            ]

        return Jet.chain([upper, lower], log_mass, slopes)

    def _edge(self, end: FloatArray, log_mass: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the latent density at one end over the mass, and the slope of its log."""
        finite = np.isfinite(end)
        before, at, after = self.latent.logpdf(np.add.outer([-_STEP, 0, _STEP], np.where(finite, end, 0.0)))
        slope = (after - before) / (2 * _STEP)
        return np.where(finite, np.exp(at - log_mass), 0.0), np.where(np.isfinite(slope), slope, 0.0)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        counts = np.bincount(endog.astype(np.intp), minlength=self.levels) + 0.1
        thresholds = self.latent.ppf(counts.cumsum()[:-1] / counts.sum())
        return [np.full(endog.shape, value) for value in (-thresholds[0], *np.log(np.diff(thresholds)))]

    def _below(self, eta: Predictors) -> FloatArray:
        """Return the probability of being below each threshold, along a new first axis."""
        steps = np.broadcast_arrays(-eta[0], *(np.exp(values) for values in eta[1:]))
        return np.asarray(self.latent.cdf(np.cumsum(steps, axis=0)))

    def mean(self, eta: Predictors) -> FloatArray:
        """Return the expected code."""
        return np.asarray((1 - self._below(eta)).sum(axis=0))

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        below = self._below(eta)
        return np.asarray((rng.random(below.shape[1:]) >= below).sum(axis=0), dtype=np.float64)
