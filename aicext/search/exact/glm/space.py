"""A GLM's terms as the linear search sees them, with −2 llf in the place of the RSS.

A node has two bounds: its `relax`ation, and the fit of its widest model. That fit is made only at the root,
where the relaxation failed, and to find the separated rows.

Rows that the widest model fits exactly, by separation, leave a relaxation no room to move. They are left
out, which keeps it valid because no log mass exceeds 0. The columns that only they determine are then
aliased, and so go unpriced. Their terms are decided first, and once one is dropped the rows may come back.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import NamedTuple

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.matrices import restrict, solve
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.batch import CrossProducts
from aicext.mle.newton import llf_shortfall
from aicext.mle.status import Status
from aicext.search.exact.glm.columns import SearchColumns
from aicext.search.exact.glm.relaxation import RelaxedNodes, relax
from aicext.search.exact.linear.rounding import RoundingMargin
from aicext.search.exact.linear.space import KernelResults, LinearSpace

_CELLS_AT_ONCE = 1 << 16
_PERFECT = -1e-7  # A row whose term is above this is fitted exactly.


class _Inherited(NamedTuple):
    """What a node hands to its children, as views of the array that holds a linear node's dual vectors.

    Attributes
    ----------
    centre, dual_vectors, share
        As in `RelaxedNodes`.
    separation : ndarray, shape (nodes, columns)
        Coefficients whose predictor is 0 except on the rows that the widest model separates.
    widest_deviance, widest_size : ndarray, shape (nodes,)
        A lower bound on −2 llf of the last widest model that was fitted, and its number of columns.
    relaxed : ndarray, shape (nodes,)
        1 if the relaxation held, and no free term takes part in a separation.
    """

    centre: FloatArray
    dual_vectors: FloatArray
    separation: FloatArray
    share: FloatArray
    widest_deviance: FloatArray
    widest_size: FloatArray
    relaxed: FloatArray

    @classmethod
    def within(cls, array: FloatArray) -> _Inherited:
        return cls(*np.hsplit(array[:, :-4], 3), *array[:, -4:].T)


@dataclass(frozen=True, eq=False, kw_only=True)
class GlmSpace(LinearSpace):
    """The free terms of a GLM's search. It leaves the bounds on single models to the engine."""

    columns: SearchColumns

    @classmethod
    def like(cls, space: LinearSpace, columns: SearchColumns) -> GlmSpace:
        """Take the rules and the ranks from any least squares problem on the same design."""
        shared = {field.name: getattr(space, field.name) for field in fields(space)}
        # The bounds allow for their own rounding, and a perfect fit has a score like any other.
        shared |= {"margin": RoundingMargin(0.0, 0.0, 0.0), "perfect_rss": -np.inf}
        return cls(**shared, columns=columns)

    @staticmethod
    def llf(rss: FloatArray) -> FloatArray:
        """Return the llf that an RSS stands for."""
        return -rss / 2

    @staticmethod
    def rss(llf: FloatArray) -> FloatArray:
        """Return the RSS that stands for an llf."""
        return -2 * llf

    def limits(self, rss: FloatArray) -> FloatArray:
        return np.where(rss >= 0, rss.clip(1e-100, 1e100), -1.0)

    def first_dual_vectors(self) -> FloatArray:
        array = np.zeros((1, 3 * len(self.columns.gram) + 4))
        _Inherited.within(array).share[:] = 1
        return array

    def priority(self, results: KernelResults) -> FloatArray:
        # `_bound` has already put the terms that weaken the bound first.
        return results.fitted_squares

    def work(self, taken: BoolArray, free: BoolArray) -> FloatArray:
        width = self.columns.starts[0] + (taken | free) @ self.widths
        return np.asarray(5e4 + self.columns.transposed.shape[1] * (500.0 + width**2))

    def examine(
        self,
        taken: BoolArray,
        free: BoolArray,
        well_conditioned: BoolArray,
        pricing: FloatArray,
        dual_vectors: FloatArray,
    ) -> KernelResults:
        results = KernelResults(*np.zeros((4, len(taken))), *np.zeros((7, *taken.shape)))
        results.least_rank[:], results.most_rank[:] = self.columns.least_rank(taken), taken @ self.widths
        results.bound[:] = np.nan
        if pricing.any():
            for some in blocks(len(taken), _CELLS_AT_ONCE // self.columns.transposed.shape[1] + 1):
                own = KernelResults(*(field[some] for field in results if isinstance(field, np.ndarray)))
                self._bound(
                    taken[some], free[some], pricing[some], _Inherited.within(dual_vectors[some]), own
                )
        return results

    def _bound(
        self,
        taken: BoolArray,
        free: BoolArray,
        pricing: FloatArray,
        start: _Inherited,
        results: KernelResults,
    ) -> None:
        """Fill in `results`, and improve `start`."""
        columns, (price, surcharge, goal) = self.columns, pricing.T
        widest = columns.masks(taken | free)
        refit = (price > 0) & (start.relaxed == 0) & (start.widest_size != widest.sum(axis=1))
        if refit.any():
            self._fit_widest(np.flatnonzero(refit), widest[refit], start)
        # A term that is still to be added pays its price and its surcharge, which together are positive.
        plain = start.widest_deviance + price * results.least_rank
        counted = ~(np.abs(start.separation @ columns.transposed) > 1e-3)
        nodes = np.flatnonzero((price > 0) & (plain <= goal) & counted.any(axis=1))
        separates, aliased = free & ~counted.any(axis=1, keepdims=True), np.zeros_like(free)
        if nodes.size:
            given = (taken, free, pricing, counted, start.centre, start.dual_vectors, start.share)
            relaxed = RelaxedNodes._make(field[nodes] for field in given)
            found = relax(columns, relaxed)
            start.centre[nodes], start.dual_vectors[nodes], start.share[nodes] = relaxed[-3:]
            results.bound[nodes], separates[nodes], aliased[nodes] = (
                found.bound,
                found.separates > 0,
                found.aliased > 0,
            )
            for name in ("priced", "rise_without", "rise_with", "usage", "fitted_squares"):
                getattr(results, name)[nodes] = getattr(found, name)
        start.relaxed[:] = ~np.isnan(results.bound) & ~separates.any(axis=1)

        # Each rise counts from the higher of the two bounds.
        bound = np.where(price > 0, np.fmax(results.bound, plain), np.nan)
        shortfall = (bound - results.bound)[:, None]
        plain_with = (plain + np.minimum(surcharge, 0) - bound)[:, None] + price[
            :, None
        ] * columns.sure_widths
        results.rise_without[:] = np.fmax(results.rise_without - shortfall, 0)
        results.rise_with[:] = np.fmax(results.rise_with - shortfall, np.fmax(plain_with, 0))
        results.bound[:] = bound

        # Terms that weaken the bound until they are decided come first, then those that fit the most.
        separating = np.add.reduceat(start.separation**2, columns.starts[:-1], axis=1)
        for first, sizes in ((aliased, results.fitted_squares), (separates, separating)):
            urgent = first.any(axis=1)
            results.fitted_squares[urgent] = np.where(first, sizes, -1.0)[urgent]

    def _fit_widest(self, nodes: IntArray, masks: BoolArray, start: _Inherited) -> None:
        """Fit some nodes' widest models, and start their relaxations afresh from there."""
        model = self.columns.regression
        # A separated parent is no place to start from: without one of its terms, rows are far off.
        fits = model.maximize(masks=masks)
        separated, separation = np.flatnonzero(fits.status & Status.SEPARATED), np.zeros(masks.shape)
        if separated.size:
            params, exog = fits.params[separated], model.exogs[0]
            others = CrossProducts(exog, exog, separated.size)(
                np.where(model.loglikeobs(params) < _PERFECT, 1.0, 0.0)
            )
            # As the ridge tends to 0, this tends to the part of the coefficients that moves no other row.
            ridge = 1e-11 * len(exog)
            others = restrict(others, masks[separated]) + ridge * np.eye(masks.shape[1])
            separation[separated] = ridge * solve(others, params)
        start.centre[nodes], start.separation[nodes] = np.nan_to_num([fits.params - separation, separation])
        ceiling = self.columns.raised(fits.llf) + llf_shortfall(fits.llf)
        # A fit that failed has an llf of NaN, and so leaves the parent's bound in place.
        deviance = np.where(fits.status & self.columns.bounds_nothing, 0.0, -2 * ceiling)
        start.widest_deviance[nodes] = np.fmax(start.widest_deviance[nodes], deviance)
        start.widest_size[nodes] = masks.sum(axis=1)
