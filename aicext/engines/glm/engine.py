"""The engine for models that are a `Regression`: many subsets in one batch of Newton steps."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np
from statsmodels.genmod.generalized_linear_model import GLM

from aicext._utils.parallel import one_blas_thread
from aicext._utils.types import BoolArray, FloatArray, IntArray, Result
from aicext.engines.engine import Engine
from aicext.engines.glm.subsets import Subsets
from aicext.engines.protocol import Estimates, Scores
from aicext.engines.refit import RefitEngine
from aicext.families.beta import Beta
from aicext.families.categorical import Categorical
from aicext.families.counts import GeneralizedPoisson, NegativeBinomialP
from aicext.families.glm.densities import GlmDensity
from aicext.families.zeros import Truncated
from aicext.mle.regression import Regression
from aicext.mle.status import Status

# The others need several starts, or have the formula's terms in more than their leading predictors.
_SERVED = (GlmDensity, Categorical, NegativeBinomialP, GeneralizedPoisson, Truncated, Beta)
_CELLS_PER_BATCH = 1 << 27
_MOST_FITS = 4096
_AWKWARDNESS = 64


class GlmEngine(Engine):
    """Fits subsets of a design's columns on arrays, and refits one by one those that fail."""

    @staticmethod
    def serves(engine: Engine) -> bool:
        """Tell whether the engine's likelihood is one that a single climb maximises."""
        return engine.regression is not None and isinstance(engine.regression.density, _SERVED)

    _resample: Subsets | None = None

    @cached_property
    def _data(self) -> Subsets:
        assert self.regression is not None
        return Subsets(self.regression.with_exog(self.design.exog()))

    @cached_property
    def batch(self) -> int:  # type: ignore[override]
        """How many fits take no noticeable time."""
        regression = self._data.regression
        work = regression.endog.size * (regression.size + 8)
        # Several starts, or counts fitted at a limit of the link's range, take many times as long.
        density = regression.density
        awkward = self._data.several_peaks or (
            density.measure == "mass" and np.isfinite(density.limits).any()
        )
        return max(min(_CELLS_PER_BATCH // work, _MOST_FITS) // (_AWKWARDNESS if awkward else 1), 4)

    def full_regression(
        self, counts: FloatArray | None = None, endog: FloatArray | None = None
    ) -> Regression:
        """Return the likelihood with every column of the design."""
        return self._subsets(counts, endog).regression

    def _subsets(self, counts: FloatArray | None, endog: FloatArray | None) -> Subsets:
        """A search asks about one resample many times, so the last one is kept."""
        if counts is None and endog is None:
            return self._data
        data, subsets = self._data.regression, self._resample or self._data
        freq, response = data.freq if counts is None else counts, data.endog if endog is None else endog
        last = subsets.regression
        if subsets is self._data or not (
            np.array_equal(last.freq, freq) and np.array_equal(last.endog, response)
        ):
            subsets = self._resample = Subsets(replace(data, freq=freq.copy(), endog=response.copy()))
        return subsets

    def score(
        self, masks: BoolArray, counts: FloatArray | None = None, endog: FloatArray | None = None
    ) -> Scores:
        found = self._subsets(counts, endog).maximize(self.design.column_masks(masks))
        scores = Scores(found.llf, found.k, found.status)
        stuck = np.flatnonzero(found.status & Status.NO_MAXIMUM)
        # With several peaks, a fit on its own could settle for one that is known to be too low.
        if stuck.size == 0 or self._data.several_peaks:
            return scores
        again = RefitEngine.like(self).score(masks[stuck], counts, endog)
        scores.llf[stuck], scores.k[stuck], scores.status[stuck] = again.llf, again.k, again.status
        return replace(scores, reasons={int(stuck[place]): why for place, why in again.reasons.items()})

    def result(self, mask: BoolArray, start: FloatArray | None = None) -> Result:
        if start is not None or not self._data.several_peaks:
            return super().result(mask, start)
        # It must be the peak that was scored, which a fit on its own may miss.
        design = self.design
        (params,) = self._data.maximize(design.column_masks(mask[None])).params
        columns = design.columns(design.formula(self.response, mask))
        return super().result(mask, np.append(params[columns], params[len(design.column_names) :]))

    def ceilings(
        self,
        parent: BoolArray,
        masks: BoolArray,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
    ) -> tuple[FloatArray, IntArray] | None:
        columns = self.design.column_masks
        with one_blas_thread(), np.errstate(all="ignore"):
            return self._subsets(counts, endog).ceilings(columns(parent), columns(masks))

    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        subsets = self._subsets(counts, None)
        model = subsets.regression
        if self.adapter.link(self.prototype) is None:
            return RefitEngine.like(self).estimates(masks, counts)
        held = self.design.column_masks(masks)
        kept, found = subsets.independent(held), subsets.maximize(held)
        df_resid = model.freq @ (model.mass > 0) - kept.sum(axis=1)
        dispersion = np.ones(len(masks))
        with np.errstate(all="ignore"):
            cov = subsets.covariances(kept, found.params, expected=isinstance(self.prototype, GLM))
            if model.density.has_dispersion:
                dispersion = subsets.pearson(found.params) / df_resid
            cov *= dispersion[:, None, None]
        params = found.params[:, : held.shape[1]]
        estimates = Estimates(self.design.column_names, params, held, held & ~kept, cov, df_resid, dispersion)
        delicate = np.flatnonzero((found.status > Status.ALIASED) | np.isnan(cov).any(axis=(1, 2)))
        if delicate.size:
            careful = RefitEngine.like(self).estimates(masks[delicate], counts)
            for field in ("params", "held", "aliased", "cov", "df_resid", "dispersion"):
                getattr(estimates, field)[delicate] = getattr(careful, field)
        return estimates
