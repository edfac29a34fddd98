"""The linear mixed model from cross products, so that an evaluation never reads the rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aicext._utils.matrices import solve
from aicext._utils.types import FloatArray
from aicext.families.mixed.integral import Integral, Modes
from aicext.families.mixed.precision import CellValues, Effects, Precision, transform, transposed
from aicext.mle.regression import Regression

MOST_RATIO = 100.0
"""How much larger than the residual scale the effects may be. Cross products lose its square in digits."""


def has_cross_products(model: Regression) -> bool:
    """Tell whether a regression is linear with one free scale, so that `LinearIntegral` serves it."""
    return model.density.linear and model.exogs[1].shape[1] == 1 and not np.ptp(model.exogs[1])


@dataclass(frozen=True)
class _Sums:
    """Weighted cross products of Z, X and the residuals e of least squares, which keep the digits of y."""

    least_squares: FloatArray
    zz: CellValues
    zx: list[FloatArray]
    ze: Effects
    xx: FloatArray
    xe: FloatArray
    ee: float
    constant: float


class LinearIntegral(Integral):
    """The `Integral` of a normal density with one free scale, for the regression's own response and counts.

    It has no terms by group, so `Modes.values` has a single column, the whole of f.
    """

    @property
    def cells_per_fit(self) -> int:
        cells = sum(values.size for values in self._sums.zz)
        return max(cells, self.layout.block_cells, self.regression.size**2)

    @cached_property
    def _sums(self) -> _Sums:
        model, exog = self.regression, self.regression.exogs[0]
        weights = model.combined_weights
        target = model.endog if model.offset is None else model.endog - model.offset
        weighted = np.ascontiguousarray(exog.T) * weights
        xx = weighted @ exog
        # The ridge only lets aliased columns through: any coefficients would serve as the origin.
        least_squares = solve(xx + 1e-10 * np.diag(xx.diagonal()), weighted @ target)
        residuals = target - exog @ least_squares
        log_weights = 0.0 if model.weights is None else model.freq @ np.log(model.weights)
        return _Sums(
            least_squares,
            self.layout.cross_products(weights[None]),
            self._to_levels(weighted),
            self._to_levels((weights * residuals)[None]),
            xx,
            weighted @ residuals,
            float((weights * residuals) @ residuals),
            float(log_weights - self._nobs * np.log(2 * np.pi)) / 2,
        )

    @cached_property
    def _nobs(self) -> float:
        return float(self.regression.freq.sum())

    def modes(self, params: FloatArray, endog: FloatArray, effects: Effects, tolerance: float) -> Modes:
        """Solve for the modes. `eta` holds the coefficients less those of least squares, and log σ."""
        sums, roots = self._sums, self.root_matrices(params)
        shift = params[:, self.spans[0]] - sums.least_squares
        log_scale = params[:, self.spans[1].start] * self.regression.exogs[1][0, 0]
        weight = np.exp(-2 * log_scale)
        precision = Precision(
            self.layout, [values * weight[:, None, None, None] for values in sums.zz], roots
        )
        totals = [
            (ze - np.tensordot(shift, zx, 1)) * weight[:, None, None]
            for ze, zx in zip(sums.ze, sums.zx, strict=True)
        ]
        right = [transform(transposed(root), part) for root, part in zip(roots, totals, strict=True)]
        effects = precision.solve(right)
        squares = (sums.ee + np.vecdot(shift, shift @ sums.xx - 2 * sums.xe)) * weight
        squares -= sum((a * b).sum(axis=(1, 2)) for a, b in zip(right, effects, strict=True))
        fitted = self.layout.product(
            precision.cross, [transform(*pair) for pair in zip(roots, effects, strict=True)]
        )
        scores = [total - part for total, part in zip(totals, fitted, strict=True)]
        values = sums.constant - self._nobs * log_scale - np.where(squares > 0, squares, np.nan) / 2
        nothing = self.no_effects(len(params))
        return Modes(
            effects, [shift, log_scale], [], [], values[:, None], scores, nothing, nothing, precision
        )

    def llf_and_gradient(
        self, modes: Modes, endog: FloatArray, nodes: int, counts: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        sums, precision, (shift, log_scale) = self._sums, modes.precision, modes.eta
        llf = modes.values[:, 0] - sum(part.sum(axis=1) for part in precision.log_determinants) / 2
        by_coefficients = sums.xe - shift @ sums.xx
        for root, effects, zx in zip(precision.roots, modes.effects, sums.zx, strict=True):
            by_coefficients -= np.tensordot(transform(root, effects), zx, ((1, 2), (1, 2)))
        by_coefficients *= np.exp(-2 * log_scale)[:, None]
        by_roots = precision.by_roots(precision.inverse(), modes.products, None)
        # Growing the scale and the roots together multiplies the whole covariance of the rows by one number.
        squares = 2 * (sums.constant - self._nobs * log_scale - modes.values[:, 0])
        by_scale = squares - self._nobs
        for factor, root in zip(self.layout.structure.factors, precision.roots, strict=True):
            by_scale -= np.vecdot(by_roots[:, factor.roots], root[:, *factor.entries, 0])
        by_scale *= self.regression.exogs[1][0, 0]
        gradient = np.column_stack([by_coefficients, by_scale, by_roots * self.unit])
        return np.where(np.isfinite(llf), llf, -np.inf), gradient

    def _weighted_products(self, modes: Modes, counts: FloatArray | None) -> tuple[FloatArray, Effects]:
        weight = np.exp(-2 * modes.eta[1])[:, None, None]
        return self._sums.xx * weight, [zx[:, None] * weight for zx in self._sums.zx]
