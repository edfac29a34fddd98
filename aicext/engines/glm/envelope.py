"""One least squares problem whose residual sums bound the likelihood of every submodel of a GLM.

Let δ be a change of the full model's coefficients, and call the fall in llf that it causes the loss. While no
row's predictor moves further than a radius of its own, each row's term lies under a tangent parabola with
some curvature w. Summing over the rows, the loss is at least q²/2 − γq, where q² = Σ w (x'δ)² and γ is the
norm of what gradient is left at the full fit. By Cauchy–Schwarz no row passes its radius while q is below
some ρ. Beyond ρ, the loss is at least ρq/2 − γq, because it is convex and 0 at δ = 0.

A submodel's δ must cancel the coefficients that it lacks. The least q² that does so is the rise in the RSS
of the full model's linear predictor, regressed on the submodel's columns with weights w.

That regression follows the package's rank rule: columns that are aliased on the rows with weight, to within
the rule's tolerance, are taken to be exactly so there.

`moments` reaches a bound of the same form by another way, and the tighter one is used.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray
from aicext.engines.glm.moments import curvature_share
from aicext.engines.linear.squares import LeastSquares
from aicext.families.glm.densities import Binomial, GlmDensity
from aicext.mle.newton import llf_rounding
from aicext.mle.regression import Regression
from aicext.mle.status import Status

_ROUNDS = 4
_MOMENTS_RADIUS = 1.2  # That bound loosens slowly with its radius, so it can afford a wider one.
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
    gradient : float
        The norm of the gradient that is left at the full fit.
    """

    squares: LeastSquares
    least_rss: float
    peak: float
    radius: float
    gradient: float

    @property
    def total_curvature(self) -> float:
        """The sum of the weights. The larger it is, the tighter the bound."""
        return self.squares.factor.total_weight

    def llf(self, rss: FloatArray) -> FloatArray:
        """Return the most llf that a submodel with this RSS can have."""
        distance = np.maximum(np.sqrt(np.maximum(rss - self.least_rss, 0)), self.gradient)
        return np.asarray(self.peak - distance * (np.minimum(distance, self.radius) / 2 - self.gradient))

    def rss(self, llf: FloatArray) -> FloatArray:
        """Return the most RSS that a submodel with this llf can have; −1 if there is none."""
        loss = self.peak - llf
        with np.errstate(invalid="ignore"):
            distance = np.fmax(
                self.gradient + np.sqrt(self.gradient**2 + 2 * loss), loss / (self.radius / 2 - self.gradient)
            )
        return np.where(2 * loss >= -(self.gradient**2), self.least_rss + distance**2, -1.0)

    @classmethod
    def of(cls, regression: Regression, kept: BoolArray, llf: float, least_share: float) -> Envelope | None:
        """Bound submodels with the `kept` columns, most tightly down to `llf`.

        None under separation, and if no envelope keeps enough digits, or more than `least_share` of the
        curvature at the peak.
        """
        fit, maxima = regression.fit()
        if maxima.status[0] > Status.ALIASED or fit.params.size == 0 or not np.isfinite(llf):
            return None
        # The least squares problem is on the design's own columns, so their coefficients must not cancel.
        if regression.predictor_rounding(maxima.params[0]) > _MOST_ROUNDING:
            return None
        assert isinstance(fit.model, Regression)
        rows = _FullFit.at(regression, fit.model, fit.params)
        distance = np.sqrt(max(2 * (maxima.llf[0] - llf), 1))
        if not rows.curvature.any():
            return None
        with np.errstate(all="ignore"):
            envelopes = [rows.by_parabolas(distance)]
            for variant in rows.with_and_without_leverage():
                envelopes.append(variant.by_moments(kept, _MOMENTS_RADIUS * distance))
        best = max(filter(None, envelopes), key=lambda envelope: envelope.total_curvature, default=None)
        return best if best and best.total_curvature > least_share * rows.curvature.sum() else None


@dataclass(frozen=True)
class _FullFit:
    """The rows at the full fit, with the first and the negated second derivative of each one's term.

    Those that are fitted all but exactly are left out. That keeps the bound valid, as no log mass exceeds 0.
    """

    model: Regression
    exog: FloatArray
    linear: FloatArray
    eta: FloatArray
    d1: FloatArray
    curvature: FloatArray
    peak: float

    @classmethod
    def at(cls, original: Regression, model: Regression, params: FloatArray) -> _FullFit:
        (eta,) = model.predictors(params)
        with np.errstate(all="ignore"):
            terms, ((d1,), ((d2,),)) = model.density.expand(model.endog, [eta], model.weights)
        freq = np.where(terms > -1e-7, 0.0, model.freq)
        exog, linear = original.exogs[0][original.combined_weights > 0], model.exogs[0] @ params
        return cls(replace(model, freq=freq), exog, linear, eta, freq * d1, -freq * d2, float(freq @ terms))

    def with_and_without_leverage(self) -> list[_FullFit]:
        """Return this fit and, if a few rows have high leverage, a copy with tangents for their terms.

        A concave term lies under its tangent, which keeps its derivative and gives up its curvature.
        """
        curvature = self.curvature
        for _ in range(_ROUNDS):
            leverage = curvature * (_whitened(self.exog, curvature) ** 2).sum(axis=1)
            high = leverage > _HIGH_LEVERAGE * leverage[curvature > 0].mean()
            if not high.any():
                break
            curvature = np.where(high, 0.0, curvature)
        return [self] if curvature is self.curvature else [self, replace(self, curvature=curvature)]

    def by_parabolas(self, distance: float) -> Envelope | None:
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
        gradient = float(np.linalg.norm(self.d1 @ scaled))
        return self._envelope(weights, self.peak, radius, gradient) if gradient < radius / 100 else None

    def by_moments(self, kept: BoolArray, distance: float) -> Envelope | None:
        """Keep a share of the Hessian. That is tighter where many rows share the leverage."""
        density = self.model.density
        if not density.canonical:
            return None
        mean = density.mean([self.eta]) if isinstance(density, Binomial) else np.zeros(self.eta.size)
        share, margin = curvature_share(self.exog, kept, self.linear, self.d1, self.curvature, mean, distance)
        if share == 0:
            return None
        return self._envelope(share * self.curvature, self.peak + margin, distance * np.sqrt(share), 0.0)

    def _envelope(self, weights: FloatArray, peak: float, radius: float, gradient: float) -> Envelope:
        squares = LeastSquares.of(self.exog, self.linear, freq=weights)
        # The full model fits this response exactly. An added residual keeps that from counting as perfect.
        root = squares.factor.centred.copy()
        root[-1, -1] = np.hypot(root[-1, -1], radius)
        squares = replace(squares, factor=replace(squares.factor, centred=root), rows=self.exog.size + 2)
        return Envelope(squares, radius**2, peak + float(llf_rounding(peak)), radius, gradient)


def _whitened(exog: FloatArray, weights: FloatArray) -> FloatArray:
    """Return the columns in coordinates where X'WX is the identity."""
    factor = QRFactor.of(exog, weights)
    return np.asarray(factor.basis.apply(exog) / np.sqrt(factor.total_weight))
