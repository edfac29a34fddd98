"""Upper bounds on the log likelihood of the models near a fitted parent, without fitting them.

Let a row's term l be concave in its predictor, with slope d at the parent's η. For any t,

    l(η + h) ≤ l(η) + (d − t) h + φ(t)   for all h,   where φ(t) = sup [l(η + h) − l(η) − (d − t) h].

If the slopes d − t are orthogonal to a model's columns, the sum of the right sides does not depend on its
coefficients, and so bounds its maximum. This is weak duality (Boyd and Vandenberghe 2004, Convex
Optimization, chapter 5). Such slopes are the weighted residuals of one Newton step δ from the parent to the
model: t = w Xδ, with each row's curvature w. The sum of the φ(t) is then about half the score statistic, so
the bound is the score test with its error accounted for. One swept matrix gives the steps to all the models.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import solve
from aicext._utils.sweeps import swept
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.glm.quasi_newton import is_regular
from aicext.engines.linear.rss import batches, picked
from aicext.families.glm.densities import Binomial, GlmDensity
from aicext.families.glm.tweedie import Tweedie
from aicext.mle.conditioning import Coordinates
from aicext.mle.newton import llf_rounding
from aicext.mle.quadratic import Quadratic
from aicext.mle.regression import Regression

_MODELS_AT_ONCE = 64
_TILE_CELLS = 1 << 15
_MOST_INFLATION = 1e8  # Of a coefficient's variance by the other columns. Beyond it a step has few digits.
_PERFECT = 1e-8  # A row whose term is this close to 0 is fitted perfectly.
_SMALL_CURVATURE = 0.1  # As a share of the mean curvature.


class DualBounds:
    """Bounds on the subsets of a GLM's columns that hold the intercept, if there is one.

    They hold for any `params` of the parent, but are tight only near its maximum.

    Attributes
    ----------
    quadratic : Quadratic
        The approximation that gives the steps, in the standardised `coordinates`.
    """

    @staticmethod
    def serves(regression: Regression) -> bool:
        """Tell whether the terms are concave in the predictor, and in the inverse of any dispersion."""
        density = regression.density
        concave = isinstance(density, GlmDensity) and density.concave and not isinstance(density, Tweedie)
        return concave and regression.exogs[0].shape[1] > 0

    @np.errstate(all="ignore")
    def __init__(
        self, regression: Regression, coordinates: Coordinates, parent: BoolArray, params: FloatArray
    ) -> None:
        self._regression, self._columns = regression, coordinates.exog.T
        self._eta = regression.predictors(params)
        terms, (first, second) = regression.density.expand(regression.endog, self._eta, regression.weights)
        # No log probability exceeds 0, so rows may be left out. Separated ones must be: they have no
        # curvature left, so the step in their direction would be arbitrary.
        self._left_out = _at_end_of_range(regression) & (terms > -_PERFECT)
        used = (regression.combined_weights > 0) & ~self._left_out
        self._freq = regression.freq * used
        self._terms, self._slopes, self._curvatures = (
            np.where(used, values, 0.0) for values in (terms, first[0], np.maximum(-second[0][0], 0))
        )
        # A row with an extreme probability has little room for its slope to change, and gives no bound once
        # a step uses that up. Any weights are valid, so such a row takes only a share of the step.
        typical = self._freq @ self._curvatures / self._freq.sum()
        self._shares = np.minimum(self._curvatures / (_SMALL_CURVATURE * typical), 1)
        scaled = self._columns * np.sqrt(self._freq * self._curvatures * self._shares)
        point = coordinates.from_original @ params[: parent.size]
        self.quadratic = Quadratic(point, self._columns @ (self._freq * self._slopes), scaled @ scaled.T)
        self._parent = parent

    @cached_property
    def _factor(self) -> QRFactor:
        """What decides the rank on the rows that are left."""
        regression = self._regression
        if not self._left_out.any():
            return regression.factors[0]
        return QRFactor.of(regression.exogs[0], regression.combined_weights * ~self._left_out)

    @cached_property
    def _sweep(self) -> tuple[BoolArray, FloatArray]:
        """The parent's independent columns, and the curvature and the gradient at 0 swept on them."""
        held = self._factor.independent(self._parent[None])[0]
        return held, swept(self.quadratic.cross_products(), np.append(held, False))

    @cached_property
    def _all_regular(self) -> bool:
        return bool(is_regular(self.quadratic.curvature, np.ones((1, self._parent.size), dtype=bool))[0])

    @np.errstate(all="ignore")
    def ceilings(self, free: BoolArray) -> FloatArray:
        """Bound the llf of masks of independent columns; inf where there is no bound."""
        gains, intercept = np.full(len(free), np.inf), self._regression.factors[0].intercept
        if self._left_out.any():
            free = self._factor.independent(free)
        # The columns are centred, which changes the span of a model without the intercept.
        covered = np.arange(len(free)) if intercept is None else np.flatnonzero(free[:, intercept])
        if self._factor.intercept == intercept:
            for models, maxima in self._maxima(free[covered]):
                gains[covered[models]] = self._gains(free[covered[models]], maxima)
        bounds = self._freq @ self._terms + self._with_best_dispersion(gains)
        return np.where(np.isfinite(bounds), bounds + llf_rounding(bounds), np.inf)

    def _maxima(self, free: BoolArray) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield some masks at a time with their maxima of the quadratic, but none that is nearly singular."""
        held, matrix = self._sweep
        own, matrix, changed = matrix[-1, :-1], matrix[:-1, :-1], free ^ held
        for batch in batches(changed.sum(axis=1), lambda size: (size + 1) * (size + held.size)):
            columns, each = picked(changed[batch]), np.arange(batch.size)[:, None]
            rows, pivots = matrix[columns], matrix[columns[:, :, None], columns[:, None]]
            solved = solve(pivots, own[columns])
            maxima = own - (solved[:, None] @ rows)[:, 0]
            maxima[each, columns] = solved
            regular = np.asarray(np.isfinite(maxima).all(axis=1))
            if not self._all_regular:
                inverses = np.linalg.inv(pivots[regular])
                variances = -matrix.diagonal() + (rows[regular] * (inverses @ rows[regular])).sum(axis=1)
                variances[each[: len(inverses)], columns[regular]] = inverses.diagonal(axis1=1, axis2=2)
                inflation = variances * self.quadratic.curvature.diagonal()
                sound = (inflation > 0) & (inflation < _MOST_INFLATION)
                regular[regular] = (sound | ~free[batch[regular]]).all(axis=1)
            batch, maxima = batch[regular], (maxima * free[batch])[regular]
            for block in blocks(batch.size, _MODELS_AT_ONCE):
                yield batch[block], maxima[block]

    def _gains(self, free: BoolArray, maxima: FloatArray) -> FloatArray:
        """Bound how far each model's llf lies above the parent's, at the parent's dispersion."""
        held, matrix = self._sweep
        point, gradient, curvature = self.quadratic.params, self.quadratic.gradient, self.quadratic.curvature
        used = np.flatnonzero(free.any(axis=0) | held | (point != 0))
        steps, columns = (maxima - point)[:, used], self._columns[used]
        conjugates, overshoot = self._conjugates(steps, columns)
        # A step that is too long can be shortened for a submodel of the parent, since the parent's own
        # slopes are orthogonal to its columns too.
        own, submodel = (matrix[-1, :-1] * held - point)[used], ~(free & ~held).any(axis=1)
        for _ in range(3):
            if (short := (overshoot > 1) & submodel).any():
                steps[short] = own + (steps[short] - own) * (0.7 / overshoot[short, None])
                conjugates[short], overshoot[short] = self._conjugates(steps[short], columns)
        gains = conjugates + steps @ (curvature @ point)[used] - gradient @ point
        # Rounding in the steps leaves the slopes not quite orthogonal, and the coefficients multiply that.
        reach = np.linalg.norm(point) + np.linalg.norm(steps, axis=1)
        left = (gradient[used] - steps @ curvature[used].take(used, axis=1)) * free[:, used]
        rounding = 10 * np.linalg.norm(left, axis=1) * (1 + reach)
        rounding += used.size * np.finfo(float).eps * curvature.trace() * reach**2
        return np.where(overshoot <= 1, gains + rounding, np.inf)

    def _conjugates(self, steps: FloatArray, columns: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Bound the sum of φ(t) for each step. It counts only if the step's overshoot is at most 1."""
        bound = self._by_polynomial if self._regression.density.canonical else self._by_tangents
        total, overshoot = np.zeros((2, len(steps)))
        for rows in blocks(self._freq.size, max(_TILE_CELLS // len(steps), 64)):
            changes = steps @ columns[:, rows]
            changes *= self._shares[rows]
            part, reach = bound(changes, rows)
            total, overshoot = total + part, np.maximum(overshoot, reach)
        return total, overshoot

    @cached_property
    def _polynomial(self) -> tuple[FloatArray, FloatArray]:
        """Each row's probability (0 for a Poisson count), and its coefficients of δ², δ³ and δ⁴."""
        density, weights = self._regression.density, self._freq * self._curvatures
        share = density.mean(self._eta) if isinstance(density, Binomial) else np.zeros(weights.size)
        powers = [np.full(share.size, 1 / 2), (2 * share - 1) / 6, 1 / 3 - share * (1 - share)]
        return share, weights * powers

    def _by_polynomial(self, changes: FloatArray, rows: slice) -> tuple[FloatArray, FloatArray | float]:
        """Under a canonical link, φ is the Kullback–Leibler divergence of a changed mean from the parent's.

        For a mean's relative change u ≥ −1 it has the bound (1 + u) log(1 + u) − u ≤ u²/2 − u³/6 + u⁴/3.
        The overshoot is the largest −u. For the logit, u is (1 − p) δ for successes and −p δ for failures.
        """
        share, (of_square, of_cube, of_fourth) = self._polynomial[0][rows], self._polynomial[1][:, rows]
        squares, overshoot = changes * changes, 0.0
        if not squares.max() <= 1:
            overshoot = np.maximum(changes * share, changes * (share - 1)).max(axis=1)
        changes *= squares
        total = squares @ of_square + changes @ of_cube
        squares *= squares
        return total + squares @ of_fourth, overshoot

    def _by_tangents(self, changes: FloatArray, rows: slice) -> tuple[FloatArray, FloatArray]:
        """Bound the concave function in φ by the crossing of its tangents at 0 and just past its peak."""
        regression = self._regression
        models, places = np.nonzero(changes)
        distance, places = changes[models, places], places + rows.start
        rise, total = distance * self._curvatures[places], np.zeros(len(changes))
        # The peak is near the Newton step. Rows that have not passed it try again further out.
        for stretch in (1.05, 1.3, 2, 5, 20):
            eta = [self._eta[0][places] + stretch * distance, *(other[places] for other in self._eta[1:])]
            weights = None if regression.weights is None else regression.weights[places]
            terms, (first, _) = regression.density.expand(regression.endog[places], eta, weights)
            fall = self._slopes[places] - first[0]
            crossing = (terms - self._terms[places] - first[0] * stretch * distance) * rise / fall
            # A change that is lost in rounding leaves nothing to bound.
            passed = (fall / rise >= 1) & np.isfinite(crossing)
            going = ~passed & ~(np.abs(rise * distance) < 1e-20)
            total += np.bincount(models, np.where(passed, crossing * self._freq[places], 0), len(changes))
            models, places, distance, rise = models[going], places[going], distance[going], rise[going]
            if models.size == 0:
                break
        return total, np.where(np.bincount(models, minlength=len(changes)) > 0, 2.0, 0.0)

    def _with_best_dispersion(self, gains: FloatArray) -> FloatArray:
        """Add what a model can gain by a dispersion of its own.

        A gain G becomes r G when the dispersion is divided by r. The maximum over r is convex in G, so it
        lies below the chords between the values of G at which a few chosen r are best.
        """
        if not self._regression.density.has_dispersion:
            return gains
        known, best = self._gains_by_dispersion
        return np.asarray(np.interp(gains, known, best, right=np.inf))

    @cached_property
    def _gains_by_dispersion(self) -> tuple[FloatArray, FloatArray]:
        regression, used = self._regression, self._freq > 0
        sizes = 4.0 ** np.arange(-5, 1)
        log_ratio = np.concatenate([-sizes[::-1], [0], sizes])
        eta = [self._eta[0], self._eta[1] - log_ratio[:, None] / 2]
        terms, (first, _) = regression.density.expand(regression.endog, eta, regression.weights)
        scaled_gains = np.where(used, first[1], 0) @ self._freq / 2
        losses = np.where(used, terms - self._terms, 0) @ self._freq
        return scaled_gains / np.exp(log_ratio), losses + scaled_gains


def _at_end_of_range(regression: Regression) -> BoolArray:
    """Mark the counts that a model can give a probability of 1: none at all, or a success in every trial."""
    endog, density = regression.endog, regression.density
    trials = 1 if regression.weights is None else regression.weights
    return np.asarray(
        (density.measure == "mass") & ((endog == 0) | (isinstance(density, Binomial) & (endog == trials)))
    )
