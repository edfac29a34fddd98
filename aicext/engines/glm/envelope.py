"""One least squares problem whose residual sums bound the likelihood of every submodel of a GLM.

Let δ be a change of the full model's coefficients. While no row's predictor moves further than its own
radius, each row's term lies under a parabola, and the loss of llf is at least q²/2, where q is the norm of δ
weighted by the parabolas' curvatures. That holds for all q up to some ρ. Beyond, the loss is convex, so it is
at least ρq/2. The least q² of a submodel is the rise in a weighted residual sum of squares.
`glm_moments` reaches a bound of the same form by another way, and the tighter one is used.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray
from aicext.engines.glm.moments import curvature_share
from aicext.engines.linear.squares import LeastSquares
from aicext.families.glm.densities import Binomial, GlmDensity, Poisson
from aicext.mle.newton import llf_rounding
from aicext.mle.regression import Regression

_ROUNDS = 4
_REACH_TOGETHER = 1.2  # That bound loosens slowly with its radius, so it can afford a wider one.
_HIGH_LEVERAGE = 3.0
_MOST_ROUNDING = 1e-7  # In a row's predictor, when it is computed from the design's own columns.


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
    def of(cls, regression: Regression, kept: BoolArray, llf: float, least_share: float) -> Envelope | None:
        """Bound submodels with the `kept` columns, most tightly down to `llf`.

        None if no envelope keeps more than `least_share` of the curvature at the peak, or enough digits.
        """
        fit, maxima = regression.fit()
        if np.isnan(maxima.llf[0]) or fit.params.size == 0 or not np.isfinite(llf):
            return None
        # The least squares problem is on those columns, and knows no more digits than they give.
        if regression.predictor_rounding(maxima.params[0]) > _MOST_ROUNDING:
            return None
        assert isinstance(fit.model, Regression)
        rows = _Rows.at(regression, fit.model, fit.params)
        distance = np.sqrt(max(2 * (maxima.llf[0] - llf), 1))
        if not rows.curvature.any():
            return None
        with np.errstate(all="ignore"):
            found = [rows.one_by_one(distance)]
            found += [some.together(kept, _REACH_TOGETHER * distance) for some in rows.trimmed()]
        best = max(filter(None, found), key=lambda envelope: envelope.squares.factor.mass, default=None)
        return best if best and best.squares.factor.mass > least_share * rows.curvature.sum() else None


@dataclass(frozen=True)
class _Rows:
    """The rows of the full fit. Those that separation fits exactly are left out: no term exceeds 0."""

    model: Regression
    exog: FloatArray
    linear: FloatArray
    eta: FloatArray
    slope: FloatArray
    curvature: FloatArray
    peak: float

    @classmethod
    def at(cls, original: Regression, model: Regression, params: FloatArray) -> _Rows:
        (eta,) = model.predictors(params)
        with np.errstate(all="ignore"):
            terms, ((slope,), ((bend,),)) = model.density.expand(model.endog, [eta], model.weights)
        freq = np.where(terms > -1e-7, 0.0, model.freq)
        exog, linear = original.exogs[0][original.mass > 0], model.exogs[0] @ params
        return cls(
            replace(model, freq=freq), exog, linear, eta, freq * slope, -freq * bend, float(freq @ terms)
        )

    def trimmed(self) -> list[_Rows]:
        """Return these rows, and if a few have high leverage, also these with a tangent for each such term.

        A concave term lies under its tangent, which keeps its slope and gives up its curvature.
        """
        curvature = self.curvature
        for _ in range(_ROUNDS):
            leverage = curvature * (_whitened(self.exog, curvature) ** 2).sum(axis=1)
            high = leverage > _HIGH_LEVERAGE * leverage[curvature > 0].mean()
            if not high.any():
                break
            curvature = np.where(high, 0.0, curvature)
        return [self] if curvature is self.curvature else [self, replace(self, curvature=curvature)]

    def one_by_one(self, distance: float) -> Envelope | None:
        """Put each row under a parabola of its own."""
        model, counted = self.model, self.model.freq > 0
        assert isinstance(model.density, GlmDensity)
        # The radii depend on the curvatures and these on the radii. Any radii give a valid bound.
        scaled = _whitened(self.exog, self.curvature)
        for _ in range(_ROUNDS):
            radii = np.maximum(distance * np.linalg.norm(scaled, axis=1), 0.01)
            least = model.density.least_curvature(model.endog, self.eta, model.weights, radii)
            weights = np.where(counted, model.freq * least, 0.0)
            if not (weights[counted] > 0).all():
                return None
            scaled = _whitened(self.exog, weights)
        radius = float((radii / np.linalg.norm(scaled, axis=1))[counted].min())
        slope = float(np.linalg.norm(self.slope @ scaled))
        return self._envelope(weights, self.peak, radius, slope) if slope < radius / 100 else None

    def together(self, kept: BoolArray, distance: float) -> Envelope | None:
        """Keep a share of the Hessian. That is tighter where many rows share the leverage."""
        density = self.model.density
        if not (isinstance(density, Binomial | Poisson) and density.canonical):
            return None
        mean = density.mean([self.eta]) if isinstance(density, Binomial) else np.zeros(self.eta.size)
        share, margin = curvature_share(
            self.exog, kept, self.linear, self.slope, self.curvature, mean, distance
        )
        if share == 0:
            return None
        return self._envelope(share * self.curvature, self.peak + margin, distance * np.sqrt(share), 0.0)

    def _envelope(self, weights: FloatArray, peak: float, radius: float, slope: float) -> Envelope:
        squares = LeastSquares.of(self.exog, self.linear, freq=weights)
        # The full model fits this response exactly. An added residual keeps that from counting as perfect.
        root = squares.factor.centred.copy()
        root[-1, -1] = np.hypot(root[-1, -1], radius)
        squares = replace(squares, factor=replace(squares.factor, centred=root), rows=self.exog.size + 2)
        return Envelope(squares, radius**2, peak + float(llf_rounding(peak)), radius, slope)


def _whitened(exog: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the columns in coordinates where X'WX is the identity."""
    factor = QRFactor.of(exog, weights)
    return np.asarray(factor.basis.apply(exog) / np.sqrt(factor.mass))
