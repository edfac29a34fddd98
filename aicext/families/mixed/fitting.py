"""From any columns to the maxima of a mixed model: one fit, or many that start from it.

Subsets of the columns, resamples and simulated responses all have their maxima near that of the model with
every column. So that model is fitted first. Each other fit starts from the quadratic approximation there,
and takes quasi-Newton steps from its Hessian.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.matrices import block_diagonal, exceeds, restrict, solve
from aicext._utils.parallel import thread_map
from aicext._utils.types import BoolArray, FloatArray
from aicext.families.mixed import maximize
from aicext.families.mixed.batch import MixedBatch
from aicext.families.mixed.integral import TILE_CELLS, Integral
from aicext.families.mixed.linear import MOST_RATIO, LinearIntegral, has_cross_products
from aicext.families.mixed.precision import PrecisionLayout
from aicext.mle.batch import of_fits, spans_of
from aicext.mle.conditioning import Coordinates
from aicext.mle.newton import Solutions
from aicext.mle.regression import Regression
from aicext.mle.status import Status, failed

_LEAST_EIGENVALUE = 1e-6  # Of the mean cross product of columns that are well conditioned.
_FLAT = 1e-3  # The gradient below which a fit on a ridge has reached its top.


@dataclass(frozen=True, eq=False)
class Working:
    """A marginal likelihood on working columns, and the maps between its parameters and the model's."""

    integral: Integral
    coordinates: list[Coordinates]

    @classmethod
    def of(
        cls, regression: Regression, layout: PrecisionLayout, coordinates: list[Coordinates], unit: float
    ) -> Working:
        """Put the `coordinates` in the place of the regression's columns."""
        model = replace(regression, exogs=tuple(part.exog for part in coordinates))
        return cls(Integral(model, layout, unit), coordinates)

    @cached_property
    def to_original(self) -> FloatArray:
        """The matrix that turns working parameters into the model's."""
        roots = np.eye(self.integral.layout.structure.size) * self.integral.unit
        return block_diagonal([*(part.to_original for part in self.coordinates), roots])

    @cached_property
    def from_original(self) -> FloatArray:
        """The matrix that turns the model's parameters into working ones."""
        roots = np.eye(self.integral.layout.structure.size) / self.integral.unit
        return block_diagonal([*(part.from_original for part in self.coordinates), roots])

    def single(self, nodes: int, counts: FloatArray | None = None) -> MixedBatch:
        """Return a batch of one fit, with every column."""
        free = np.ones((1, self.integral.regression.size), dtype=bool)
        return MixedBatch.of(self.integral, nodes, free, counts)


@dataclass(frozen=True)
class _Peak:
    """A maximum, the batch that found it, the nodes behind its llf, and whether a term adds little."""

    solution: Solutions
    batch: MixedBatch
    nodes: int
    has_weak_term: bool


class SingleFit:
    """The fit of some columns, made orthogonal. Call it with NumPy's warnings off.

    Parameters
    ----------
    regression : Regression
        With its rows in the order of the layout's structure.
    layout : Layout
    used : ndarray of bool, shape (regression.size,)
    nodes : int or None
        None adds nodes until llf is steady.
    counts : ndarray, shape (1, groups), or None
    ridge : bool
        Whether the data cannot tell all the variances apart.
    """

    def __init__(
        self,
        regression: Regression,
        layout: PrecisionLayout,
        used: BoolArray,
        nodes: int | None,
        counts: FloatArray | None,
        ridge: bool,
    ) -> None:
        self.regression, self.used, self.counts, self._nodes, self._ridge = (
            regression,
            used,
            counts,
            nodes,
            ridge,
        )
        parts = zip(regression.exogs, regression.factors, spans_of(regression.exogs), strict=True)
        self.coordinates = [Coordinates.orthogonal(exog, factor, used[span]) for exog, factor, span in parts]
        self._unscaled = Working.of(regression, layout, self.coordinates, 1.0)

    @cached_property
    @np.errstate(all="ignore")
    def fixed(self) -> Solutions:
        """The maximum without random effects."""
        return maximize.without_effects(self._unscaled.single(1, self.counts))

    @cached_property
    @np.errstate(all="ignore")
    def working(self) -> Working:
        """The likelihood on the orthogonal columns. A predictor with units is measured by one row's noise."""
        integral = self._unscaled.integral
        model = integral.regression
        if model.density.unitless:
            return self._unscaled
        _, second = model.density.derivatives(
            model.endog, model.predictors(self.fixed.params[0]), model.weights
        )
        unit = float(np.mean(np.abs(second[0][0])) ** -0.5)
        return replace(self._unscaled, integral=replace(integral, unit=unit if 0 < unit < np.inf else 1.0))

    @cached_property
    def _peak(self) -> _Peak:
        batch = self.working.single(1, self.counts)
        if self.counts is None and has_cross_products(self.regression):
            peak = self._find_peak(replace(batch, integral=_from_cross_products(batch.integral)))
            scale = np.exp(maximize.log_scales(batch, peak.solution)[0])
            if not failed(peak.solution.status)[0] and batch.integral.unit < MOST_RATIO * scale:
                return peak
            batch = self.working.single(1)
        return self._find_peak(batch)

    def _find_peak(self, batch: MixedBatch) -> _Peak:
        solution = maximize.from_scratch(batch, self.fixed)
        nodes = self._nodes or maximize.node_counts(batch)[0]
        if nodes > 1 and not solution.status[0] & Status.PERFECT_FIT:
            curvature = maximize.curvature_at_peak(batch, solution)
            batch = replace(batch, nodes=nodes)
            solution = maximize.resume(batch, solution, curvature)
            if self._nodes is None:
                nodes = int(maximize.refine(batch, solution, curvature)[0])
                coarser = [count for count in maximize.node_counts(batch) if count < nodes]
                batch = replace(batch, nodes=max(coarser, default=nodes))
        weak = maximize.keep_above_submodels(replace(batch, nodes=nodes), solution)
        self._accept_ridge(batch, solution)
        maximize.keep_above(solution, np.arange(1), self.fixed)
        solution.status[:] |= self.fixed.status & Status.ROUNDING
        return _Peak(solution, batch, nodes, weak)

    @property
    def solution(self) -> Solutions:
        """The maximum, in working parameters."""
        return self._peak.solution

    @property
    def nodes(self) -> int:
        """The number of nodes behind llf."""
        return self._peak.nodes

    def try_from(self, start: FloatArray) -> None:
        """Climb from the model's parameters `start`, and keep the peak there if it is a higher one."""
        batch, own = self.working.single(self.nodes, self.counts), self.solution
        other = maximize.climb(batch, (self.working.from_original @ start)[None])
        missed = own.status[0] & Status.NO_MAXIMUM or other.llf[0] > own.llf[0] + maximize.STEADY / 10
        if missed and not failed(other.status)[0]:
            own.overwrite(np.arange(1), other)

    def _accept_ridge(self, batch: MixedBatch, solutions: Solutions) -> None:
        """Aliased variances have a ridge and no peak, where Newton's method reports a failure."""
        if self._ridge and solutions.status[0] & Status.NO_MAXIMUM:
            llf, gradient = batch.llf_and_gradient(solutions.params)
            gradient[:, batch.spans[0]] *= batch.integral.unit
            if np.isfinite(llf[0]) and np.abs(gradient).max() < _FLAT:
                solutions.status[0] = Status.OK

    @cached_property
    def _curvature(self) -> FloatArray | None:
        return maximize.curvature_at_peak(replace(self._peak.batch, nodes=1), self.solution)

    def _afresh(self, batch: MixedBatch, nodes: int | None = None) -> tuple[MixedBatch, Solutions]:
        """Fit a batch with no help from this peak. Return it with the number of nodes that was used."""
        batch = replace(batch, nodes=1)
        found = maximize.from_scratch(batch, maximize.without_effects(batch))
        if (nodes := nodes or self._nodes or maximize.node_counts(batch)[0]) > 1:
            batch = replace(batch, nodes=nodes)
            found = maximize.resume(batch, found, None)
        return batch, found

    def neighbours(
        self, free: BoolArray, counts: FloatArray | None, endog: FloatArray | None
    ) -> tuple[Solutions, FloatArray]:
        """Fit subsets of the used columns, other group counts or other responses.

        It returns the fits and the matrix that turns their parameters into the model's. A fit whose columns
        are ill conditioned is flagged as a failure, and may yet succeed on its own.
        """
        own, peak, found_by, regression = self.working, self.solution, self._peak.batch, self.regression
        if (free == self.used).all():
            working, free = own, np.ones((len(free), own.integral.regression.size), dtype=bool)
        else:
            free_or_used = np.vstack([free, self.used])
            parts = zip(regression.exogs, regression.factors, spans_of(regression.exogs), strict=True)
            coordinates = [
                Coordinates.standardised(x, factor, free_or_used[:, span]) for x, factor, span in parts
            ]
            working = Working.of(regression, own.integral.layout, coordinates, own.integral.unit)
            free = free[:, self.used]
        change = own.from_original @ working.to_original
        curvature = None if self._curvature is None else change.T @ self._curvature @ change
        pull = None if self._curvature is None else peak.params @ self._curvature[0] @ change
        same_data = counts is self.counts and endog is None
        integral = working.integral
        if same_data and isinstance(found_by.integral, LinearIntegral):
            integral = _from_cross_products(integral)
        # Fits that count the same rows share the cross products of their columns.
        shared = _grams(working.single(1, counts)) if counts is self.counts else None

        def fit(tile: slice) -> Solutions:
            counted, responses = (None if each is None else of_fits(each, tile) for each in (counts, endog))
            batch = MixedBatch.of(integral, found_by.nodes, free[tile], counted, responses)
            solutions = Solutions.failures(np.zeros(batch.free.shape))
            grams = _grams(batch) if shared is None else shared
            grams = [restrict(gram, free[tile, span]) for gram, span in zip(grams, batch.spans, strict=False)]
            fits = np.flatnonzero(np.all([exceeds(gram, _LEAST_EIGENVALUE) for gram in grams], axis=0))
            if not fits.size:
                return solutions
            batch = batch.select(fits)
            if curvature is None or pull is None:
                batch, found = self._afresh(batch)
            else:
                for kept, part in zip(batch.effects, found_by.effects, strict=True):
                    kept[:] = part
                start = solve(restrict(curvature, batch.free), pull * batch.free)
                found = maximize.from_nearby(batch, start, curvature)
                if (flat := np.flatnonzero(maximize.is_on_a_plateau(batch, found))).size:
                    found.keep_higher(flat, self._afresh(batch.select(flat), batch.nodes)[1])
            if self._peak.has_weak_term:
                maximize.keep_above_submodels(batch, found)
            if self._nodes is None:
                maximize.refine(batch, found, curvature)
            # No subset without random effects is above the model that has all the columns and none either.
            bound = self.fixed.llf[0] if same_data and not failed(self.fixed.status)[0] else np.inf
            low = np.flatnonzero((found.llf < bound) & ~failed(found.status))
            if low.size:
                maximize.keep_above(found, low, maximize.without_effects(batch.select(low)))
            solutions.overwrite(fits, found)
            return solutions

        solutions = Solutions.failures(np.zeros((len(free), working.to_original.shape[1])))
        tiles = blocks(len(free), 2 * TILE_CELLS // integral.cells_per_fit)
        for tile, found in zip(tiles, thread_map(fit, tiles), strict=True):
            solutions.overwrite(np.arange(len(free))[tile], found)
        return solutions, working.to_original


def _from_cross_products(integral: Integral) -> LinearIntegral:
    return LinearIntegral(integral.regression, integral.layout, integral.unit)


def _grams(batch: MixedBatch) -> list[FloatArray]:
    return [batch.rows.gram(place) for place in range(len(batch.rows.exogs))]
