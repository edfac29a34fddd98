"""Clustered and design-based covariances of many candidates at once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from aicext._utils.parallel import one_blas_thread
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.engine import Engine
from aicext.engines.glm.engine import GlmEngine
from aicext.engines.glm.subsets import Subsets
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.protocol import Estimates, Scores
from aicext.engines.refit import RefitEngine
from aicext.mle.sandwich import cluster_correction, subset_sandwiches


class SandwichEngine(Engine):
    """A fast engine whose `estimates` have the covariances of its fitted results."""

    def __init__(self, engine: LinearEngine | GlmEngine, clusters: IntArray) -> None:
        super().__init__(engine.design, engine.response, engine.spec, engine.n_jobs)
        self._engine, self._clusters = engine, clusters

    def score(self, masks: BoolArray, counts: FloatArray | None = None) -> Scores:
        return self._engine.score(masks, counts)

    @one_blas_thread()
    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        engine, estimates = self._engine, self._engine.estimates(masks, counts)
        if counts is not None:
            # A bootstrap reads only the estimates of its resamples.
            return estimates
        assert engine.regression is not None
        kept = estimates.held & ~estimates.aliased
        used = np.flatnonzero(kept.any(axis=0))
        model = engine.regression.with_exog(engine.design.exog_of(used))
        if model.density.linear:
            params = np.column_stack([estimates.params[:, used], np.log(estimates.dispersion) / 2])
        else:
            params = Subsets(model).maximize(kept[:, used]).params
        # The correction counts the parameters that statsmodels lists, which leaves out a dispersion.
        counted = kept.sum(axis=1) + (0 if model.density.has_dispersion else model.size - used.size)
        sampled = engine.spec.sampling is not None
        correction = cluster_correction(self._clusters, self._engine.nobs, counted, sampled=sampled)
        with np.errstate(all="ignore"):
            own = subset_sandwiches(model, params, kept[:, used], self._clusters) * correction[:, None, None]
        cov = np.zeros_like(estimates.cov)
        cov[:, used[:, None], used] = own
        # A candidate that is ill-conditioned in the shared columns gets columns of its own from a refit.
        if (singly := np.flatnonzero(~np.isfinite(own).all(axis=(1, 2)))).size:
            cov[singly] = RefitEngine.like(self).estimates(masks[singly]).cov
        return replace(estimates, cov=cov, df_resid=np.minimum(estimates.df_resid, self._clusters.max()))
