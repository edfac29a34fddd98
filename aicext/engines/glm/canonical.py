"""Shortcuts for the logit and for Poisson's log link, whose likelihood is ``y'η − Σ m b(η)`` plus a constant.

They answer only where they can vouch for the answer, and leave the rest to `Regression.maximize`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aicext._utils.blocks import blocks
from aicext._utils.parallel import thread_map
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.families.glm.densities import Binomial, Poisson
from aicext.mle.batch import CrossProducts, exceeds, restrict, solve
from aicext.mle.conditioning import Coordinates
from aicext.mle.newton import llf_rounding
from aicext.mle.regression import Regression

_MOST_COLUMNS = 150
_MOST_CELLS = 1 << 25
_MOST_EVENTS = 1e6  # With more, the two parts of the likelihood cancel too many digits.
_MOST_STEPS = 10
_TILE_CELLS = 1 << 16
_CELLS_PER_TASK = 1 << 19
_ERROR = 1e-9
_ROUGHNESS = 1e-2  # The relative error that rounding may leave in a sound curvature.


@dataclass(frozen=True)
class _Anchor:
    """A point with its gradient and negated Hessian in every column."""

    params: FloatArray
    gradient: FloatArray
    curvature: FloatArray

    @property
    def pull(self) -> FloatArray:
        """The gradient of its quadratic at 0."""
        return self.curvature @ self.params + self.gradient

    def steps(self, free: BoolArray) -> FloatArray:
        """Return the steps to the maxima of its quadratic with only the free coefficients."""
        return solve(restrict(self.curvature[None], free), self.pull * free) - self.params


class Canonical:
    """Fits and bounds for subsets of columns that hold the intercept, if there is one."""

    @staticmethod
    def serves(regression: Regression) -> bool:
        """Tell whether the likelihood has this form, and a size at which the shortcuts pay."""
        density, exog = regression.density, regression.exogs[0]
        if not (isinstance(density, Binomial | Poisson) and density.canonical):
            return False
        few = isinstance(density, Binomial) or regression.mass @ regression.endog < _MOST_EVENTS
        small = 0 < exog.shape[1] <= _MOST_COLUMNS and exog.size <= _MOST_CELLS
        return bool(few and small and 0 < regression.mass.sum() < 100 * _MOST_EVENTS)

    def __init__(self, regression: Regression) -> None:
        factor, freq, endog = regression.factors[0], regression.freq, regression.endog
        self._logit = isinstance(regression.density, Binomial)
        self._intercept, self._offset, self._mass = factor.intercept, regression.offset, regression.mass
        self._weighted = bool((self._mass != 1).any())
        every = np.ones((1, factor.mean.size), dtype=bool)
        self.coordinates = Coordinates.standardised(regression.exogs[0], factor, every)
        self._columns = np.ascontiguousarray(self.coordinates.exog.T)
        self._longest_row = float(np.sqrt(np.einsum("ij,ij->j", self._columns, self._columns).max()))
        # Single precision serves for the steps, as long as it keeps three digits of every curvature.
        gram = factor.uncentred @ self.coordinates.to_original / np.sqrt(factor.mass)
        single = exceeds(restrict((gram.T @ gram)[None], factor.independent(every)), 3e-3)[0]
        self._rough_columns = self._columns.astype(np.float32) if single else self._columns
        self._least_curvature = 1e-4 if single else 1e-9
        events = (freq if self._logit else self._mass) * endog
        self._observed = self._columns @ events
        at_zero = regression.density.logpdf(endog, [np.zeros(endog.size)], regression.weights)
        self._constant = freq @ at_zero + self._mass.sum() * (np.log(2) if self._logit else 1)
        if self._offset is not None:
            self._constant += events @ self._offset
        self._anchor = self._first_anchor(regression)
        self._parent: tuple[BoolArray, float] | None = None
        self._last: tuple[BoolArray, FloatArray] = every[:0], np.zeros((0, every.size))

    def _first_anchor(self, regression: Regression) -> _Anchor:
        """Expand each row's term about the fit of a constant, as if the columns could reach that."""
        events = regression.endog @ (regression.freq if self._logit else self._mass) + 0.1
        offset = np.zeros(self._mass.size) if self._offset is None else self._offset
        if self._logit:
            level = np.log(events / (self._mass.sum() + 0.2 - events)) - np.average(
                offset, weights=self._mass
            )
        else:
            level = np.log(events / (self._mass @ np.exp(offset)))
        mean, variance = self._moments(level + offset)
        gradient = self._observed + self._columns @ (self._mass * (variance * level - mean))
        return _Anchor(np.zeros_like(gradient), gradient, self._curvature(variance))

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
        scaled = self._columns * np.sqrt(self._mass * variance)
        return np.asarray(scaled @ scaled.T)

    def _covers(self, free: BoolArray) -> BoolArray:
        return np.asarray(free.any(axis=1)) if self._intercept is None else free[:, self._intercept]

    def fit(self, free: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return llf and standardised coefficients for masks of independent columns; llf is NaN if unsure."""
        llf, params = np.full(len(free), np.nan), np.zeros(free.shape)
        covered = np.flatnonzero(self._covers(free))
        step = min(_CELLS_PER_TASK // self._mass.size, 4 * _CELLS_PER_TASK // free.shape[1] ** 2)
        tasks = [covered[task] for task in blocks(covered.size, max(step, 16))]
        for task, answer in zip(tasks, thread_map(lambda task: self._fit(free[task]), tasks), strict=True):
            llf[task], params[task] = answer
        self._last = free[np.isfinite(llf)], params[np.isfinite(llf)]
        return llf, params

    def _fit(self, free: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Take rough Newton steps, then one exact step whose error has a bound."""
        llf, params = np.full(len(free), np.nan), np.zeros(free.shape)
        used = slice(None) if free.any(axis=0).all() else np.asarray(free.any(axis=0))
        fits, point, curvature, moved = self._approach(used, free[:, used])
        value, expected = self._exact(self._columns[used], point)
        gradient = (self._observed[used] - expected) * free[fits][:, used]
        step = solve(curvature, gradient)
        gain = np.vecdot(step, gradient) / 2
        value += point @ self._observed[used] + self._constant + gain
        # Log b'' changes no faster than η does, which limits how stale the curvature can be.
        staleness = (moved + np.linalg.norm(step, axis=1)) * self._longest_row + _ROUGHNESS
        llf[fits] = np.where(
            (gain * staleness < _ERROR) & (staleness < 0.2) & np.isfinite(value), value, np.nan
        )
        params[np.ix_(fits, np.arange(free.shape[1])[used])] = point + step
        return llf, params

    def _approach(
        self, used: slice | BoolArray, free: BoolArray
    ) -> tuple[IntArray, FloatArray, FloatArray, FloatArray]:
        """Return the fits that came close to a peak, with their points, last curvatures and last strides."""
        anchor, columns = self._anchor, self._rough_columns[used]
        curvature = restrict(anchor.curvature[used][:, used][None], free).copy()
        point = solve(curvature, anchor.pull[used] * free)
        fits, moved = np.arange(len(free)), np.full(len(free), np.inf)
        last_gain = np.full(len(free), np.inf)
        for _ in range(_MOST_STEPS):
            expected, whole = self._rough(columns, point[fits])
            gradient, whole = (
                (self._observed[used] - expected) * free[fits],
                restrict(whole, free[fits]),
            )
            step = solve(whole, gradient)
            length = np.linalg.norm(step, axis=1)
            point[fits] += step / np.maximum(length, 1)[:, None]
            gain = np.vecdot(step, gradient)
            close = (gain < 2e-3) & (length * self._longest_row < 0.1)
            curvature[fits[close]], moved[fits[close]] = whole[close], length[close]
            # Small gains that shrink slowly mean separation, which takes many steps and more digits.
            creeping = (gain < 2) & (gain > 0.25 * last_gain)
            going = ~close & ~creeping & np.isfinite(length)
            fits, last_gain = fits[going], gain[going]
            if fits.size == 0:
                break
        fits = np.flatnonzero(np.isfinite(moved))
        fits = fits[self._is_sound(curvature[fits])]
        return fits, point[fits], curvature[fits], moved[fits]

    def _is_sound(self, curvature: FloatArray) -> BoolArray:
        """Tell which negated Hessians, with 1 on the diagonal where not free, are far from singular."""
        root = curvature.diagonal(axis1=1, axis2=2) ** -0.5
        return exceeds(curvature * root[:, :, None] * root[:, None, :], self._least_curvature)

    def _predictor(self, params: NDArray[Any], columns: NDArray[Any], rows: slice) -> NDArray[Any]:
        eta = params @ columns[:, rows]
        if self._offset is not None:
            eta += self._offset[rows].astype(eta.dtype)
        return np.asarray(eta)

    def _rough(self, columns: NDArray[Any], params: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the expected column totals and the negated Hessians, in the precision of `columns`."""
        count, size = params.shape
        expected, curvature = np.zeros((count, size)), np.zeros((count, size, size))
        for rows in blocks(self._mass.size, CrossProducts.rows_for(size, count)):
            piece, mass = columns[:, rows].T, self._mass[rows].astype(columns.dtype)
            products, weighted = (
                CrossProducts(piece, piece, count),
                piece * mass[:, None] if self._weighted else piece,
            )
            for fits in blocks(count, _TILE_CELLS // mass.size):
                mean, variance = self._moments(
                    self._predictor(params[fits].astype(columns.dtype), columns, rows)
                )
                expected[fits] += mean @ weighted
                curvature[fits] += products(variance * mass if self._weighted else variance)
        return expected, curvature

    def _exact(self, columns: FloatArray, params: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return −Σ m b(η) and the expected column totals."""
        value, expected = np.zeros(len(params)), np.zeros(params.shape)
        for rows in blocks(self._mass.size, 4096):
            mass = self._mass[rows]
            weighted = (columns[:, rows] * mass if self._weighted else columns[:, rows]).T
            for fits in blocks(len(params), _TILE_CELLS // 2 // mass.size):
                mean = self._predictor(params[fits], columns, rows)
                np.exp(mean, out=mean)
                if self._logit:
                    total = mean + 1
                    mean /= total
                    value[fits] -= np.log(total) @ mass if self._weighted else _sum_of_logs(total)
                else:
                    value[fits] -= mean @ mass
                expected[fits] += mean @ weighted
        return value, expected

    def _move_to(self, free: BoolArray) -> float:
        """Start later fits from the maximum of one mask, and return its llf; NaN if unsure, and stay."""
        if self._parent is not None and np.array_equal(self._parent[0], free):
            return self._parent[1]
        known = np.flatnonzero((self._last[0] == free).all(axis=1))
        if known.size:
            params = self._last[1][known[0]]
        else:
            llf, (params,) = self.fit(free[None])
            if np.isnan(llf[0]):
                return np.nan
        value, expected = self._exact(self._columns, params[None])
        self._mean, self._variance = self._moments(self._predictor(params, self._columns, slice(None)))
        self._anchor = _Anchor(params, self._observed - expected[0], self._curvature(self._variance))
        self._parent = free, float(value[0] + params @ self._observed + self._constant)
        return self._parent[1]

    def ceilings(self, parent: BoolArray, free: BoolArray) -> FloatArray | None:
        """Bound the llf of masks of independent columns by duality, from the fit of `parent`.

        Any means in range that reproduce a mask's column totals bound its likelihood, and a Newton step
        from the parent, taken on the scale of the means, does reproduce them.
        """
        llf = self._move_to(parent)
        if np.isnan(llf):
            return None
        anchor, ceilings = self._anchor, np.full(len(free), np.inf)
        own = anchor.steps(parent[None])[0]
        all_sound = self._is_sound(anchor.curvature[None])[0]
        for task in blocks(len(free), 4 * _CELLS_PER_TASK // free.shape[1] ** 2):
            sound = self._covers(free[task]).copy()
            if not all_sound:
                sound &= self._is_sound(restrict(anchor.curvature[None], free[task]))
            fits = np.flatnonzero(sound) + task.start
            step = anchor.steps(free[fits])
            divergence, overshoot = self._divergence(step)
            # A submodel may stop short of its step, since the parent's own means reproduce its totals too.
            short = (overshoot > 1) & ~(free[fits] & ~parent).any(axis=1)
            step[short] = own + (step[short] - own) * (0.7 / overshoot[short, None])
            divergence[short], overshoot[short] = self._divergence(step[short])
            bound = llf + divergence + (step @ anchor.curvature - anchor.gradient) @ anchor.params
            # Rounding in the solve leaves the totals slightly off, and the coefficients multiply that.
            reach = np.linalg.norm(anchor.params) + np.linalg.norm(step, axis=1)
            rounding = free.shape[1] * np.finfo(float).eps * anchor.curvature.trace() * reach**2
            ceilings[fits] = np.where(overshoot <= 1, bound + rounding + llf_rounding(bound), np.inf)
        return ceilings

    def _divergence(self, steps: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Bound the stepped means' divergence from the parent's. Past an overshoot of 1 they are invalid.

        For a mean's relative change u ≥ −1, (1 + u) log(1 + u) − u ≤ u²/2 − u³/6 + u⁴/3.
        """
        divergence = np.vecdot(steps @ self._anchor.curvature, steps) / 2
        overshoot = np.zeros(len(steps))
        for rows in blocks(self._mass.size * bool(len(steps)), max(_TILE_CELLS // 2 // (len(steps) + 1), 64)):
            # For the logit, the failures' means change by −share × δ and the successes' by (1 − share) × δ.
            share = self._mean[rows] * self._logit
            weights = self._mass[rows] * self._variance[rows]
            change = steps @ self._columns[:, rows]
            if max(change.max(), -change.min()) > 1:
                reach = np.maximum(change * share, change * (share - 1))
                overshoot = np.maximum(overshoot, (reach * (self._mass[rows] > 0)).max(axis=1))
            power = change * change
            change *= power
            power *= power
            divergence += power @ (weights * (1 - 3 * share * (1 - share))) / 3
            divergence -= change @ (weights * (1 - 2 * share)) / 6
        return divergence, overshoot


def _sum_of_logs(values: FloatArray) -> FloatArray:
    """Sum the logs of each row; multiplying eight at a time first saves most of them."""
    whole = values.shape[1] // 8 * 8
    products = values[:, :whole].reshape(len(values), 8, -1).prod(axis=1)
    return np.asarray(np.log(products).sum(axis=1) + np.log(values[:, whole:]).sum(axis=1))
