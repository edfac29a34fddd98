"""The engine for Cox models: many subsets of one partial likelihood, whose risk sets are found once.

The bounds come from convex duality. For any probabilities q on a risk set, the log of its sum of risks is at
least the mean predictor under q plus the entropy of q. Take a parent's probabilities p, the Newton step δ
from it to a model, and q = p (1 + u), where u is δ'x less its mean in the risk set. These reproduce the
model's column totals, so its llf is at most the parent's, plus the Kullback–Leibler divergences of q from p,
plus (Cδ − g)'β, with the parent's negated Hessian C, gradient g and coefficients β. If u ≥ −m ≥ −1, the
divergences add up to at most (1 + m/3 + 2m²/3) δ'Cδ / 2.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.matrices import restrict
from aicext._utils.parallel import one_blas_thread
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.engine import Engine
from aicext.engines.glm.quasi_newton import is_regular, quasi_newton
from aicext.engines.glm.unfinished import UnfinishedFits
from aicext.engines.protocol import Estimates, Scores
from aicext.engines.surrogate import Surrogate
from aicext.families.survival.cox import CoxAdapter, is_intercept, partial_likelihood
from aicext.families.survival.cox_fit import CoxCurves, CoxFit
from aicext.families.survival.partial import PartialLikelihood
from aicext.mle.conditioning import Coordinates
from aicext.mle.newton import llf_rounding
from aicext.mle.quadratic import Quadratic
from aicext.mle.rowwise import Maxima, RowFit
from aicext.mle.status import Status, failed
from aicext.mle.suprema import Suprema

_CELLS_PER_BATCH = 1 << 27
_CELLS = 1 << 20
_MOST_FITS = 4096
_FITS_WORTH_A_FULL_FIT = 6
_WIDEST_FULL_FIT = 150
_GAIN = 1e-6


class CoxSubsets:
    """The submodels of one partial likelihood. They share its columns, scaled to a mean square of 1."""

    def __init__(self, model: PartialLikelihood) -> None:
        self.model = model
        self._every = np.ones((1, model.exog.shape[1]), dtype=bool)
        self._scaled = Coordinates.standardised(model.within, model.factor, self._every)
        self._batch = model.batch(np.ascontiguousarray(self._scaled.exog), self._every)
        # The masks and scaled coefficients of the latest fits, among which the next parent usually is.
        self._latest: list[tuple[BoolArray, FloatArray]] = []

    def _expanded_at(self, point: FloatArray) -> tuple[float, Quadratic]:
        here = self._batch.expand(point[None])
        return float(here.llf[0]), Quadratic(point, here.gradient[0], here.curvature[0])

    @cached_property
    def _quadratic(self) -> Quadratic | None:
        """Where fits start from: at first the full model's peak. None if it has none, or is too wide."""
        if not 0 < self._every.size <= min(_WIDEST_FULL_FIT, self.model.n_events / 2):
            return None
        full = self.model.maximize()
        if full.status[0] > Status.ALIASED:
            return None
        return self._expanded_at(self._scaled.from_original @ full.params[0])[1]

    def maximize(self, columns: BoolArray) -> Maxima:
        """Fit each mask."""
        worth_it = len(columns) >= _FITS_WORTH_A_FULL_FIT or "_quadratic" in vars(self)
        quadratic = self._quadratic if worth_it else None
        maxima = self.model.maximize(masks=columns) if quadratic is None else self._from(quadratic, columns)
        self._latest = [*self._latest[-1:], (columns, maxima.params @ self._scaled.from_original.T)]
        return maxima

    def _from(self, quadratic: Quadratic, columns: BoolArray) -> Maxima:
        """Fit by quasi-Newton steps, and by Newton's where those leave doubt."""
        kept = self.model.independent(columns)
        llf, points = quasi_newton(self._batch.slopes, quadratic, kept, _GAIN)
        status = np.where((kept != columns).any(axis=1), Status.ALIASED, Status.OK)
        maxima = Maxima(points @ self._scaled.to_original.T, llf, kept.sum(axis=1), status)
        if (rest := np.flatnonzero(np.isnan(llf))).size:
            maxima.overwrite(rest, self.model.maximize(masks=columns[rest]))
        return maxima

    @cached_property
    def _unfinished(self) -> UnfinishedFits | None:
        size = self._every.size
        suprema = self.suprema(np.arange(size)) if size <= _WIDEST_FULL_FIT else None
        return None if suprema is None else UnfinishedFits(suprema)

    def suprema(self, own: IntArray) -> Suprema | None:
        """Return what bounds masks in which the likelihood's columns have the places `own`."""
        model = self.model
        batch = model.batch(model.within, model.independent(self._every))

        def held(columns: BoolArray) -> BoolArray:
            return columns[:, own]

        def free(columns: BoolArray) -> BoolArray:
            return model.independent(held(columns))

        return Suprema(batch, [model.factor], held, free) if Suprema.serves(batch) else None

    def expanded_at_fit(self, mask: BoolArray) -> tuple[float, Quadratic]:
        """Return one mask's llf, and the approximation at its maximum."""
        known = [point for masks, points in self._latest for point in points[(masks == mask).all(axis=1)]]
        point = known[0] if known else self._scaled.from_original @ self.maximize(mask[None]).params[0]
        return self._expanded_at(point)

    def ceilings(self, parent: BoolArray, columns: BoolArray) -> tuple[FloatArray, IntArray] | None:
        """Return upper bounds on llf near `parent`, and each mask's k; None if fitting is the only way."""
        if self._quadratic is None:
            bounds = None if self._unfinished is None else self._unfinished.bounds(parent, columns)
            return None if bounds is None else (bounds.ceiling, bounds.k)
        if len(columns) * self._every.size**2 > 8 * _CELLS:
            return None
        llf, quadratic = self.expanded_at_fit(parent)
        point = quadratic.params
        if not np.isfinite(llf):
            return None
        # The parent's neighbours are fitted next, and start better from here.
        self._quadratic, kept = quadratic, self.model.independent(columns)
        all_regular = is_regular(quadratic.curvature, np.atleast_2d(kept.any(axis=0)))[0]
        regular = np.full(len(kept), True) if all_regular else is_regular(quadratic.curvature, kept)
        steps = quadratic.maxima(kept & regular[:, None]) - point
        tasks = blocks(len(steps), max(_CELLS // self.model.freq.size, 1))
        # No mean of δ'x exceeds its largest value, so u is at least minus its range.
        reach = np.concatenate([np.ptp(steps[task] @ self._batch.exogs[0].T, axis=1) for task in tasks])
        moved = steps @ quadratic.curvature
        divergence = (1 + reach / 3 + 2 * reach**2 / 3) * np.vecdot(moved, steps) / 2
        bounds = llf + divergence + (moved - quadratic.gradient) @ point + llf_rounding(llf)
        return np.where(regular & (reach <= 1), bounds, np.inf), kept.sum(axis=1)

    def estimates(self, columns: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Return the coefficients and their model-based covariances, which are NaN where they need care."""
        maxima, kept = self.maximize(columns), self.model.independent(columns)
        points = maxima.params @ self._scaled.from_original.T
        here = replace(self._batch, free=kept).expand(points)
        curvature = restrict(here.curvature, kept)
        sure = (maxima.status <= Status.ALIASED) & np.isfinite(here.llf)
        sure[sure] = np.linalg.cond(curvature[sure]) < 1e7
        inverse = np.full(curvature.shape, np.nan)
        inverse[sure] = np.linalg.inv(curvature[sure]) * kept[sure, None]
        # With the Hessians at hand, one Newton step gives the estimates their last digits.
        points += (inverse @ here.gradient[:, :, None])[:, :, 0]
        change = self._scaled.to_original
        return points @ change.T, change @ inverse @ change.T


class CoxEngine(Engine):
    """Fits subsets of a design's columns on arrays. The intercept is no column of a Cox model."""

    _resample: tuple[FloatArray, CoxSubsets] | None = None

    @staticmethod
    def serves(engine: Engine) -> bool:
        """Tell whether the engine's model is a Cox model."""
        return isinstance(engine.adapter, CoxAdapter)

    @cached_property
    def _varying(self) -> IntArray:
        return np.flatnonzero(~is_intercept(self.design.exog()))

    @cached_property
    def _data(self) -> CoxSubsets:
        assert isinstance(self.adapter, CoxAdapter)
        spec = self.adapter.from_formula(self._specification(self.design.exog()[:, self._varying]))
        return CoxSubsets(partial_likelihood(spec))

    @cached_property
    def batch(self) -> int:  # type: ignore[override]
        """How many fits take no noticeable time."""
        return max(min(_CELLS_PER_BATCH // (self.n_rows * (self._varying.size + 8)), _MOST_FITS), 4)

    def _subsets(self, counts: FloatArray | None) -> CoxSubsets:
        """A search asks about one resample many times, so the last one is kept."""
        if counts is None:
            return self._data
        if self._resample is None or not np.array_equal(self._resample[0], counts):
            rows = np.repeat(np.arange(counts.size), counts.astype(np.intp))
            self._resample = counts.copy(), CoxSubsets(self._data.model.take(rows))
        return self._resample[1]

    def _columns(self, masks: BoolArray) -> BoolArray:
        return self.design.column_masks(masks)[..., self._varying]

    @np.errstate(all="ignore")
    def score(self, masks: BoolArray, counts: FloatArray | None = None) -> Scores:
        if len(masks) == 0 or (counts is not None and self.resampled_nobs(counts) == 0):
            nothing = np.zeros(len(masks), dtype=np.intp)
            return Scores(np.full(len(masks), np.nan), nothing, np.full(len(masks), Status.NO_MAXIMUM))
        maxima = self._subsets(counts).maximize(self._columns(masks))
        return Scores(maxima.llf, maxima.k, maxima.status)

    def ceilings(
        self, parent: BoolArray, masks: BoolArray, counts: FloatArray | None = None
    ) -> tuple[FloatArray, IntArray] | None:
        if counts is not None and self.resampled_nobs(counts) == 0:
            return None
        with one_blas_thread(), np.errstate(all="ignore"):
            return self._subsets(counts).ceilings(self._columns(parent), self._columns(masks))

    def suprema(self, counts: FloatArray | None = None) -> Suprema | None:
        if counts is not None and self.resampled_nobs(counts) == 0:
            return None
        return self._subsets(counts).suprema(self._varying)

    @np.errstate(all="ignore")
    def surrogate(self, parent: BoolArray, counts: FloatArray | None = None) -> Surrogate | None:
        if counts is not None and self.resampled_nobs(counts) == 0:
            return None
        llf, quadratic = self._subsets(counts).expanded_at_fit(self._columns(parent))
        place = np.eye(len(self.design.column_names))[:, self._varying]
        curvature = place @ quadratic.curvature @ place.T
        return Surrogate.of_quadratic(
            Quadratic(place @ quadratic.params, place @ quadratic.gradient, curvature), llf
        )

    @np.errstate(all="ignore")
    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        subsets, columns = self._subsets(counts), self._columns(masks)
        model, clusters = subsets.model, self.clusters if counts is None else None
        params, cov = np.zeros(columns.shape), np.zeros((*columns.shape, columns.shape[1]))
        if columns.any():
            params, cov = subsets.estimates(columns)
        for place in np.flatnonzero(np.isnan(cov).any(axis=(1, 2)) | (clusters is not None)):
            own = np.flatnonzero(columns[place])
            fit = CoxFit.of(replace(model, exog=model.exog[:, own]), np.nan_to_num(params[place, own]))
            params[place], cov[place] = np.nan if failed(np.asarray(fit.status)) else 0.0, 0.0
            params[place, own] += fit.params
            cov[place, own[:, None], own] = fit.covariance(clusters)
        kept = model.independent(columns)
        df_resid = np.minimum(
            model.n_events - kept.sum(axis=1), np.inf if clusters is None else clusters.max()
        )
        # The estimates have a place for every column of the design, the intercept too.
        place_of = np.eye(len(self.design.column_names), dtype=bool)[self._varying]
        held, aliased = columns @ place_of, (columns & ~kept) @ place_of
        names, dispersion = self.design.column_names, np.ones(len(masks))
        return Estimates(
            names, params @ place_of, held, aliased, place_of.T @ cov @ place_of, df_resid, dispersion
        )

    def _fit_of(self, mask: BoolArray) -> CoxFit:
        model = self._data.model
        return CoxFit.of(replace(model, exog=model.exog[:, self._columns(mask)]))

    def rowwise(self, mask: BoolArray) -> RowFit:
        return self._fit_of(mask).rowwise

    def row_groups(self) -> None:
        return None

    def survival_curves(self, mask: BoolArray) -> CoxCurves:
        names = tuple(self.design.column_names[column] for column in self._varying[self._columns(mask)])
        return CoxCurves(self._fit_of(mask), names, self.clusters)

    @property
    def nobs(self) -> float:
        """The number of events."""
        return self._data.model.n_events

    def resampled_nobs(self, counts: FloatArray) -> float:
        return float(counts @ self._data.model.risk_sets.lifetimes.status)

    @property
    def has_one_peak(self) -> bool:
        """The partial likelihood is concave."""
        return True
