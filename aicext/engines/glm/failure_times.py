"""Quick fits of many subsets of an accelerated failure time model.

The standardised log time z = (log t − x'β) / σ is linear in β / σ and 1 / σ. In those parameters the log
likelihood is concave, and its gradient takes one pass over the rows.
"""

from __future__ import annotations

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.types import BoolArray, FloatArray
from aicext.engines.glm.quasi_newton import quasi_newton
from aicext.families.survival.failure_times import FailureTime
from aicext.mle.conditioning import Coordinates
from aicext.mle.quadratic import Quadratic
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima

_TILE_CELLS = 1 << 15
_GAIN = 1e-9  # Small enough that the estimates, and not only llf, need no further step.


class FailureTimeFits:
    """Fits subsets that hold the intercept, given the maximum of the full model."""

    @staticmethod
    def serves(regression: Regression) -> bool:
        """Tell whether the likelihood has this form."""
        density = regression.density
        return isinstance(density, FailureTime) and density.concave and regression.factors[0].intercept == 0

    def __init__(self, regression: Regression, full: Maxima) -> None:
        assert isinstance(regression.density, FailureTime)
        self._error, self._freq = regression.density.error, regression.freq
        self._event, log_time = (regression.endog > 0).astype(float), np.log(np.abs(regression.endog))
        self._n_events, self._constant = self._freq @ self._event, -(self._freq * self._event) @ log_time
        self._width, self._has_scale = regression.exogs[0].shape[1], regression.exogs[1].size > 0
        every = np.ones((1, self._width), dtype=bool)
        self._coordinates = Coordinates.standardised(regression.exogs[0], regression.factors[0], every)
        # The log times are centred, which the intercept takes up.
        shifted = log_time if regression.offset is None else log_time - regression.offset
        self._centre = shifted.mean() * np.eye(self._width)[0] / self._coordinates.exog[0, 0]
        self._columns = np.vstack([-self._coordinates.exog.T, shifted - shifted.mean()])
        self._weighted = (self._columns * self._freq).T
        self._quadratic = self._expanded_at(full.params[0])

    def _expanded_at(self, params: FloatArray) -> Quadratic:
        precision = np.exp(-params[-1]) if self._has_scale else 1.0
        coefficients = self._coordinates.from_original @ params[: self._width] - self._centre
        point = precision * np.append(coefficients, 1)
        z = point @ self._columns
        d2 = self._error.d2(z, self._event, self._error.term(z, self._event)[1])
        curvature = -(self._columns * d2) @ self._weighted
        curvature[-1, -1] += self._n_events / precision**2
        size = self._width + self._has_scale
        return Quadratic(point[:size], np.zeros(size), curvature[:size, :size])

    def _slopes(self, params: FloatArray) -> tuple[FloatArray, FloatArray]:
        points = params if self._has_scale else np.column_stack([params, np.ones(len(params))])
        llf, gradient = self._constant + self._n_events * np.log(points[:, -1]), np.empty(points.shape)
        for fits in blocks(len(points), max(_TILE_CELLS // self._freq.size, 1)):
            terms, d1 = self._error.term(points[fits] @ self._columns, self._event)
            llf[fits] += terms @ self._freq
            gradient[fits] = d1 @ self._weighted
        gradient[:, -1] += self._n_events / points[:, -1]
        return llf, gradient[:, : params.shape[1]]

    def fit(self, columns: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return llf and the regression's parameters for masks of independent columns; NaN if unsure."""
        free = np.pad(columns, ((0, 0), (0, int(self._has_scale))), constant_values=True)
        llf, points = quasi_newton(self._slopes, self._quadratic, free, _GAIN)
        llf[~columns[:, 0]] = np.nan
        precision = np.where(np.isnan(llf), 1, points[:, -1] if self._has_scale else 1)[:, None]
        coefficients = (points[:, : self._width] / precision + self._centre) @ self._coordinates.to_original.T
        return llf, np.hstack([coefficients, -np.log(precision)[:, : int(self._has_scale)]])
