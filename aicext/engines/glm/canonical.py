"""Quick fits for the logit and for Poisson's log link.

With a canonical link the log likelihood is ``y'η − Σ m b(η)`` plus a constant, where m is a row's weight,
b' its mean and b'' its variance. The response enters only through the column totals X'y, so a Newton step
needs just one exponential for each row. Most steps can be taken in single precision, since only the last
decides the answer. A fit whose error is not known to be small is left to `Regression.maximize`.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aicext._utils.blocks import blocks
from aicext._utils.matrices import exceeds, restrict, solve, sum_of_logs
from aicext._utils.parallel import thread_map
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.families.glm.densities import Binomial
from aicext.mle.batch import CrossProducts, mostly_zero
from aicext.mle.conditioning import Coordinates
from aicext.mle.quadratic import Quadratic
from aicext.mle.regression import Regression

_MOST_CELLS = 1 << 25
_MOST_EVENTS = 1e6  # With more, the two parts of the likelihood cancel too many digits.
_MOST_STEPS = 10
_TILE_CELLS = 1 << 16
_CELLS_PER_TASK = 1 << 19
_ERROR = 1e-9  # The most that llf may be off.
_CURVATURE_ERROR = 1e-2  # The relative error that rounding may leave in a regular curvature.


class CanonicalFits:
    """Fits subsets of columns that hold the intercept, if there is one."""

    @staticmethod
    def serves(regression: Regression) -> bool:
        """Tell whether the likelihood has this form, and a size at which the shortcuts pay."""
        density, exog = regression.density, regression.exogs[0]
        if not density.canonical:
            return False
        few = isinstance(density, Binomial) or regression.combined_weights @ regression.endog < _MOST_EVENTS
        small = 0 < exog.size <= _MOST_CELLS
        return bool(few and small and 0 < regression.combined_weights.sum() < 100 * _MOST_EVENTS)

    def __init__(self, regression: Regression) -> None:
        factor, freq, endog = regression.factors[0], regression.freq, regression.endog
        self._logit = isinstance(regression.density, Binomial)
        self._intercept, self._offset = factor.intercept, regression.offset
        self._weights = regression.combined_weights
        self._weighted = bool((self._weights != 1).any())
        every = np.ones((1, factor.mean.size), dtype=bool)
        self.coordinates = Coordinates.standardised(regression.exogs[0], factor, every)
        self._columns = np.ascontiguousarray(self.coordinates.exog.T)
        self._longest_row = float(np.sqrt(np.einsum("ij,ij->j", self._columns, self._columns).max()))
        # Single precision serves for the steps, as long as it keeps three digits of every curvature.
        gram = factor.uncentred @ self.coordinates.to_original / np.sqrt(factor.total_weight)
        single = exceeds(restrict((gram.T @ gram)[None], factor.independent(every)), 3e-3)[0]
        self._step_columns = self._columns.astype(np.float32) if single else self._columns
        self._least_curvature = 1e-4 if single else 1e-9
        events = (freq if self._logit else self._weights) * endog
        self._totals = self._columns @ events
        at_zero = regression.density.logpdf(endog, [np.zeros(endog.size)], regression.weights)
        self._constant = freq @ at_zero + self._weights.sum() * (np.log(2) if self._logit else 1)
        if self._offset is not None:
            self._constant += events @ self._offset
        self._quadratic = self._first_quadratic(regression)

    def start_from(self, quadratic: Quadratic) -> None:
        """Start later fits from another approximation, in the same coordinates."""
        self._quadratic = quadratic

    def _first_quadratic(self, regression: Regression) -> Quadratic:
        """Expand each row's term about the fit of a constant, as if the columns could reach that."""
        events = regression.endog @ (regression.freq if self._logit else self._weights) + 0.1
        offset = np.zeros(self._weights.size) if self._offset is None else self._offset
        if self._logit:
            log_odds = np.log(events / (self._weights.sum() + 0.2 - events))
            level = log_odds - np.average(offset, weights=self._weights)
        else:
            level = np.log(events / (self._weights @ np.exp(offset)))
        mean, variance = self._moments(level + offset)
        gradient = self._totals + self._columns @ (self._weights * (variance * level - mean))
        return Quadratic(np.zeros_like(gradient), gradient, self._curvature(variance))

    def _moments(self, eta: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return b' and b'', overwriting `eta`."""
        if not self._logit:
            return np.exp(eta, out=eta), eta
        mean = np.exp(np.negative(eta, out=eta), out=eta)
        mean += 1
        np.reciprocal(mean, out=mean)
        variance = 1 - mean
        variance *= mean
        return mean, variance

    def _curvature(self, variance: FloatArray) -> FloatArray:
        scaled = self._columns * np.sqrt(self._weights * variance)
        return np.asarray(scaled @ scaled.T)

    def _covers(self, free: BoolArray) -> BoolArray:
        """Tell which masks have columns, and keep their span when those are centred."""
        return np.asarray(free.any(axis=1)) if self._intercept is None else free[:, self._intercept]

    def fit(self, free: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return llf and standardised coefficients for masks of independent columns; llf is NaN if unsure."""
        llf, params = np.full(len(free), np.nan), np.zeros(free.shape)
        covered = np.flatnonzero(self._covers(free))
        step = min(_CELLS_PER_TASK // self._weights.size, 4 * _CELLS_PER_TASK // free.shape[1] ** 2)
        tasks = [covered[task] for task in blocks(covered.size, max(step, 16))]
        for task, answer in zip(tasks, thread_map(lambda task: self._fit(free[task]), tasks), strict=True):
            llf[task], params[task] = answer
        return llf, params

    def _fit(self, free: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Take Newton steps in low precision, then one in full precision whose error has a bound."""
        llf, params = np.full(len(free), np.nan), np.zeros(free.shape)
        used = slice(None) if free.any(axis=0).all() else np.asarray(free.any(axis=0))
        fits, point, curvature, last_step = self._approach(used, free)
        value, expected = self._value_and_totals(self._columns[used], point)
        gradient = (self._totals[used] - expected) * free[fits][:, used]
        step = solve(curvature, gradient)
        gain = np.vecdot(step, gradient) / 2
        value += point @ self._totals[used] + self._constant + gain
        # The last step reuses the curvature of the one before. Log b'' changes no faster than η does, which
        # bounds the relative error of that curvature, and so of the gain.
        curvature_error = (last_step + np.linalg.norm(step, axis=1)) * self._longest_row + _CURVATURE_ERROR
        llf[fits] = np.where(
            (gain * curvature_error < _ERROR) & (curvature_error < 0.2) & np.isfinite(value), value, np.nan
        )
        params[np.ix_(fits, np.arange(free.shape[1])[used])] = point + step
        return llf, params

    def _approach(
        self, used: slice | BoolArray, free: BoolArray
    ) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
        """Return the fits that came close to a peak, their points, and their last curvatures and steps."""
        columns = self._step_columns[used]
        point, free = self._quadratic.maxima(free)[:, used], free[:, used]
        curvature = np.empty((*free.shape, free.shape[1]))
        fits, last_step = np.arange(len(free)), np.full(len(free), np.inf)
        last_gain = np.full(len(free), np.inf)
        for _ in range(_MOST_STEPS):
            expected, hessians = self._totals_and_curvatures(columns, point[fits])
            gradient = (self._totals[used] - expected) * free[fits]
            hessians = restrict(hessians, free[fits])
            step = solve(hessians, gradient)
            length = np.linalg.norm(step, axis=1)
            point[fits] += step / np.maximum(length, 1)[:, None]
            gain = np.vecdot(step, gradient)
            close = (gain < 2e-3) & (length * self._longest_row < 0.1)
            curvature[fits[close]], last_step[fits[close]] = hessians[close], length[close]
            # Small gains that shrink slowly mean separation, which takes many steps and more digits.
            separating = (gain < 2) & (gain > 0.25 * last_gain)
            active = ~close & ~separating & np.isfinite(length)
            fits, last_gain = fits[active], gain[active]
            if fits.size == 0:
                break
        fits = np.flatnonzero(np.isfinite(last_step))
        fits = fits[self._is_regular(curvature[fits])]
        return fits, point[fits], curvature[fits], last_step[fits]

    def _is_regular(self, curvature: FloatArray) -> BoolArray:
        """Tell which negated Hessians, with 1 on the diagonal where not free, are far from singular."""
        root = curvature.diagonal(axis1=1, axis2=2) ** -0.5
        return exceeds(curvature * root[:, :, None] * root[:, None, :], self._least_curvature)

    def _predictor(self, params: NDArray[Any], columns: NDArray[Any], rows: slice) -> NDArray[Any]:
        eta = params @ columns[:, rows]
        if self._offset is not None:
            eta += self._offset[rows].astype(eta.dtype)
        return np.asarray(eta)

    def _totals_and_curvatures(
        self, columns: NDArray[Any], params: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the expected column totals and the negated Hessians, in the precision of `columns`."""
        count, size = params.shape
        expected, curvature = np.zeros((count, size)), np.zeros((count, size, size))
        n_dense = int((~mostly_zero(columns.T)).sum())
        for rows in blocks(self._weights.size, CrossProducts.rows_for(n_dense, count)):
            piece, weights = columns[:, rows].T, self._weights[rows].astype(columns.dtype)
            products = CrossProducts(piece, piece, count)
            weighted = piece * weights[:, None] if self._weighted else piece
            for fits in blocks(count, _TILE_CELLS // weights.size):
                eta = self._predictor(params[fits].astype(columns.dtype), columns, rows)
                mean, variance = self._moments(eta)
                expected[fits] += mean @ weighted
                curvature[fits] += products(variance * weights if self._weighted else variance)
        return expected, curvature

    def _value_and_totals(self, columns: FloatArray, params: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return −Σ m b(η) and the expected column totals."""
        value, expected = np.zeros(len(params)), np.zeros(params.shape)
        for rows in blocks(self._weights.size, 4096):
            weights = self._weights[rows]
            weighted = (columns[:, rows] * weights if self._weighted else columns[:, rows]).T
            for fits in blocks(len(params), _TILE_CELLS // 2 // weights.size):
                mean = self._predictor(params[fits], columns, rows)
                np.exp(mean, out=mean)
                if self._logit:
                    total = mean + 1
                    mean /= total
                    value[fits] -= np.log(total) @ weights if self._weighted else sum_of_logs(total)
                else:
                    value[fits] -= mean @ weights
                expected[fits] += mean @ weighted
        return value, expected
