"""One least squares problem whose residual sums bound the likelihood of every submodel of a GLM.

Let δ be a change of the full model's coefficients. While no row's predictor moves further than its own
radius, each row's term lies under a parabola, and the loss of llf is at least q²/2, where q is the norm of δ
weighted by the parabolas' curvatures. That holds for all q up to some ρ. Beyond, the loss is convex, so it is
at least ρq/2. The least q² of a submodel is the rise in a weighted residual sum of squares.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aicext._linalg import Factor
from aicext._types import FloatArray
from aicext.engines.linear_squares import LeastSquares
from aicext.families.glm import GlmDensity
from aicext.families.regression import Regression

_ROUNDS = 4
_LEAST_SHARE = 0.15  # With less of the curvature left, an envelope would let through too many subsets.
_MARGIN = 1e-6


@dataclass(frozen=True)
class Envelope:
    """A decreasing function of a submodel's RSS in `squares` that its llf does not exceed.

    Attributes
    ----------
    least_rss, peak : float
        The RSS of the full model, and the bound there.
    radius : float
        The ρ at which the parabola turns into a line.
    slope : float
        The norm of the gradient that is left at the full fit.
    """

    squares: LeastSquares
    least_rss: float
    peak: float
    radius: float
    slope: float

    def llf(self, rss: FloatArray) -> FloatArray:
        """Return the most llf that a submodel with this RSS can have."""
        distance = np.maximum(np.sqrt(np.maximum(rss - self.least_rss, 0)), self.slope)
        return np.asarray(self.peak - distance * (np.minimum(distance, self.radius) / 2 - self.slope))

    def rss(self, llf: FloatArray) -> FloatArray:
        """Return the most RSS that a submodel with this llf can have; −1 if there is none."""
        loss = self.peak - llf
        with np.errstate(invalid="ignore"):
            distance = np.fmax(
                self.slope + np.sqrt(self.slope**2 + 2 * loss), loss / (self.radius / 2 - self.slope)
            )
        return np.where(2 * loss >= -(self.slope**2), self.least_rss + distance**2, -1.0)

    @staticmethod
    def serves(regression: Regression) -> bool:
        """Tell whether the likelihood's rows lie under parabolas that are easy to find."""
        density, exog = regression.density, regression.exogs[0]
        return isinstance(density, GlmDensity) and density.unimodal_curvature and exog.shape[1] < len(exog)

    @classmethod
    def of(cls, regression: Regression, llf: float) -> Envelope | None:
        """Return an envelope that is tightest down to about `llf`, if there is a useful one."""
        fit, maxima = regression.fit()
        if np.isnan(maxima.llf[0]) or fit.params.size == 0 or not np.isfinite(llf):
            return None
        assert isinstance(fit.model, Regression)
        with np.errstate(all="ignore"):
            return _Rows.at(fit.model, fit.params).envelope(regression, max(2 * (maxima.llf[0] - llf), 1.0))


@dataclass(frozen=True)
class _Rows:
    """The rows of the full fit. Those that separation has fitted exactly are only held to a probability of 1."""

    model: Regression
    params: FloatArray
    eta: FloatArray
    slope: FloatArray
    curvature: FloatArray
    peak: float

    @classmethod
    def at(cls, model: Regression, params: FloatArray) -> _Rows:
        (eta,) = model.predictors(params)
        terms, ((slope,), ((bend,),)) = model.density.expand(model.endog, [eta], model.weights)
        freq = np.where(terms > -1e-7, 0.0, model.freq)
        return cls(replace(model, freq=freq), params, eta, freq * slope, -freq * bend, float(freq @ terms))

    def envelope(self, original: Regression, squared_radius: float) -> Envelope | None:
        model, counted = self.model, self.model.freq > 0
        assert isinstance(model.density, GlmDensity)
        rows = original.mass > 0
        exog, weights = original.exogs[0][rows], self.curvature
        if not counted.any():
            return None
        # The radii depend on the curvatures and these on the radii. Any radii give a valid bound.
        leverage = _leverage(exog, weights)[0]
        for _ in range(_ROUNDS):
            radii = np.maximum(np.sqrt(squared_radius * leverage), 0.01)
            weights = model.freq * model.density.least_curvature(model.endog, self.eta, model.weights, radii)
            weights = np.where(counted, weights, 0.0)
            if not (weights[counted] > 0).all():
                return None
            leverage, scaled = _leverage(exog, weights)
        radius = float((radii / np.sqrt(leverage))[counted].min())
        slope = float(np.linalg.norm(self.slope @ scaled))
        if not (weights.sum() > _LEAST_SHARE * self.curvature.sum() and slope < radius / 100):
            return None
        squares = LeastSquares.of(exog, model.exogs[0] @ self.params, freq=weights)
        # The full model fits this response exactly. A residual of its own keeps that from counting as perfect.
        root = squares.factor.centred.copy()
        root[-1, -1] = np.hypot(root[-1, -1], np.sqrt(squared_radius))
        squares = replace(squares, factor=replace(squares.factor, centred=root), rows=exog.size + 2)
        return Envelope(squares, squared_radius, self.peak + _MARGIN, radius, slope)


def _leverage(exog: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return x'(X'WX)⁻¹x for each row, and the columns in coordinates where X'WX is the identity."""
    factor = Factor.of(exog, weights)
    scaled = factor.basis.apply(exog) / np.sqrt(factor.mass)
    return np.vecdot(scaled, scaled), scaled
