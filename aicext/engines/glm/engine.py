"""The engine for models that are a `Regression`: many subsets in one batch of Newton steps."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from aicext._utils.parallel import one_blas_thread
from aicext._utils.types import BoolArray, FloatArray, IntArray, Result
from aicext.engines.engine import Engine
from aicext.engines.glm.subsets import Subsets
from aicext.engines.protocol import Estimates, Scores
from aicext.engines.refit import RefitEngine
from aicext.engines.surrogate import Surrogate
from aicext.mle.regression import Regression
from aicext.mle.status import Status
from aicext.mle.suprema import Suprema

_CELLS_PER_BATCH = 1 << 27
_MOST_FITS = 4096
_COST_OF_A_SLOW_FIT = 64


class GlmEngine(Engine):
    """Fits subsets of a design's columns on arrays, and refits one by one those that fail."""

    @staticmethod
    def serves(engine: Engine) -> bool:
        """Tell whether the engine's likelihood can be maximised for many subsets side by side."""
        regression = engine.regression or engine.regression_with_intercept
        return regression is not None and regression.density.fits_in_batches

    _resample: Subsets | None = None

    @cached_property
    def _data(self) -> Subsets:
        exog = self.design.exog()
        return Subsets(self.regression_on(np.arange(exog.shape[1]), exog, self.regression_with_intercept))

    @cached_property
    def batch(self) -> int:  # type: ignore[override]
        """How many fits take no noticeable time."""
        regression = self._data.regression
        work = regression.endog.size * (regression.size + 8)
        # Several starts, or counts fitted at a limit of the link's range, take many times as long.
        density = regression.density
        slow = density.several_peaks or (density.measure == "mass" and np.isfinite(density.limits).any())
        return max(min(_CELLS_PER_BATCH // work, _MOST_FITS) // (_COST_OF_A_SLOW_FIT if slow else 1), 4)

    @property
    def _several_peaks(self) -> bool:
        return self._data.regression.density.several_peaks

    def full_regression(self, counts: FloatArray | None = None) -> Regression:
        return self._subsets(counts).regression

    def _subsets(self, counts: FloatArray | None) -> Subsets:
        """A search asks about one resample many times, so the last one is kept."""
        if counts is None:
            return self._data
        if self._resample is None or not np.array_equal(self._resample.regression.freq, counts):
            self._resample = Subsets(replace(self._data.regression, freq=counts.copy()))
        return self._resample

    def score(self, masks: BoolArray, counts: FloatArray | None = None) -> Scores:
        columns = self.design.column_masks(masks)
        if self.regression_with_intercept is not None:
            # A formula may leave the intercept out, but the thresholds stay.
            columns = columns | (np.arange(columns.shape[1]) == self._data.regression.factors[0].intercept)
        maxima = self._subsets(counts).maximize(columns)
        scores = Scores(maxima.llf, maxima.k, maxima.status)
        unfinished = np.flatnonzero(maxima.status & Status.NO_MAXIMUM)
        # With several peaks, a fit on its own could end on one that is known to be too low.
        if unfinished.size == 0 or self._several_peaks:
            return scores
        again = RefitEngine.like(self).score(masks[unfinished], counts)
        scores.llf[unfinished], scores.k[unfinished], scores.status[unfinished] = (
            again.llf,
            again.k,
            again.status,
        )
        return replace(scores, reasons={int(unfinished[place]): why for place, why in again.reasons.items()})

    def result(self, mask: BoolArray, start: FloatArray | None = None) -> Result:
        if start is not None or not self._several_peaks:
            return super().result(mask, start)
        # It must be the peak that was scored, which a fit on its own may miss.
        design = self.design
        (params,) = self._data.maximize(design.column_masks(mask[None])).params
        return super().result(mask, self._own(params, design.columns(design.formula(self.response, mask))))

    def _own(self, params: FloatArray, columns: IntArray) -> FloatArray:
        """Return the parameters of the model with just these columns."""
        equations = self._data.regression.density.n_equations
        coefficients, others = np.split(params, [equations * len(self.design.column_names)])
        return np.append(coefficients.reshape(equations, -1)[:, columns], others)

    def _refitted(self, masks: BoolArray, counts: FloatArray | None) -> Estimates:
        """Read the estimates from fitted results, which start from the peaks that were scored."""
        engine = RefitEngine.like(self)
        if self._several_peaks:
            found = self._subsets(counts).maximize(self.design.column_masks(masks)).params
            pairs = zip(map(self.columns, masks), found, strict=True)
            engine.start_from((columns, self._own(params, columns)) for columns, params in pairs)
        return engine.estimates(masks, counts)

    def ceilings(
        self, parent: BoolArray, masks: BoolArray, counts: FloatArray | None = None
    ) -> tuple[FloatArray, IntArray] | None:
        columns = self.design.column_masks
        with one_blas_thread(), np.errstate(all="ignore"):
            return self._subsets(counts).ceilings(columns(parent), columns(masks))

    def suprema(self, counts: FloatArray | None = None) -> Suprema | None:
        return self._subsets(counts).suprema

    def surrogate(self, parent: BoolArray, counts: FloatArray | None = None) -> Surrogate | None:
        with one_blas_thread(), np.errstate(all="ignore"):
            return self._subsets(counts).surrogate(self.design.column_masks(parent))

    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        subsets = self._subsets(counts)
        model = subsets.regression
        if not (names := self.coefficient_names) and self.link is None:
            return self._refitted(masks, counts)
        held = self.design.column_masks(masks)
        kept, maxima = subsets.independent(held), subsets.maximize(held)
        held, aliased = (np.tile(each, model.density.n_equations) for each in (held, held & ~kept))
        df_resid = model.freq @ (model.combined_weights > 0) - (held & ~aliased).sum(axis=1)
        dispersion = np.ones(len(masks))
        with np.errstate(all="ignore"):
            expected = self.adapter.expected_information
            cov = subsets.covariances(kept, maxima.params, expected=expected)
            if model.density.has_dispersion:
                dispersion = subsets.information.pearson(maxima.params) / df_resid
            cov *= dispersion[:, None, None]
        params = maxima.params[:, : held.shape[1]]
        estimates = Estimates(names, params, held, aliased, cov, df_resid, dispersion)
        # Infinite estimates and nearly singular information need what the fitted result does about them.
        doubtful = np.flatnonzero((maxima.status > Status.ALIASED) | np.isnan(cov).any(axis=(1, 2)))
        if doubtful.size:
            refitted = self._refitted(masks[doubtful], counts)
            for field in ("params", "held", "aliased", "cov", "df_resid", "dispersion"):
                getattr(estimates, field)[doubtful] = getattr(refitted, field)
        return estimates
