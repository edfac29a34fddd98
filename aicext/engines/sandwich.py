"""Clustered and design-based covariances of many candidates at once."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.parallel import one_blas_thread
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.glm.engine import GlmEngine
from aicext.engines.glm.subsets import Subsets
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.protocol import Engine, Estimates, Scores
from aicext.engines.refit import RefitEngine
from aicext.mle.batch import Batch, exceeds, restrict
from aicext.mle.conditioning import Coordinates
from aicext.mle.regression import Regression
from aicext.models.covariance import cluster_correction, clustered_meat

_CELLS = 1 << 20
_SOUND_EIGENVALUE = 1e-7


class SandwichEngine(Engine):
    """A fast engine whose `estimates` have the covariances of its subject's fitted results."""

    def __init__(self, engine: LinearEngine | GlmEngine, clusters: IntArray) -> None:
        super().__init__(engine.subject)
        self._engine, self._clusters = engine, clusters

    def score(
        self, masks: BoolArray, counts: FloatArray | None = None, endog: FloatArray | None = None
    ) -> Scores:
        return self._engine.score(masks, counts, endog)

    @one_blas_thread()
    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        subject, estimates = self.subject, self._engine.estimates(masks, counts)
        if counts is not None:
            return estimates
        assert subject.regression is not None
        kept = estimates.held & ~estimates.aliased
        used = np.flatnonzero(kept.any(axis=0))
        model = subject.regression.with_exog(subject.design.exog_of(used))
        if isinstance(self._engine, LinearEngine):
            params = np.column_stack([estimates.params[:, used], np.log(estimates.dispersion) / 2])
        else:
            params = Subsets(model).maximize(kept[:, used]).params
        counted = kept.sum(axis=1) + (0 if model.density.has_dispersion else model.size - used.size)
        sampled = subject.spec.sampling is not None
        correction = cluster_correction(self._clusters, self._engine.nobs, counted, sampled=sampled)
        with np.errstate(all="ignore"):
            own = _sandwiches(model, params, kept[:, used], self._clusters) * correction[:, None, None]
        cov = np.zeros_like(estimates.cov)
        cov[:, used[:, None], used] = own
        delicate = np.flatnonzero(~np.isfinite(own).all(axis=(1, 2)))
        if delicate.size:
            cov[delicate] = RefitEngine(subject).estimates(masks[delicate]).cov
        return replace(estimates, cov=cov, df_resid=np.minimum(estimates.df_resid, self._clusters.max()))


def _sandwiches(model: Regression, params: FloatArray, columns: BoolArray, clusters: IntArray) -> FloatArray:
    """Return the uncorrected covariances of the first predictor's coefficients; NaN if ill-conditioned.

    `columns` marks each fit's independent columns. Those of any further predictor are in every fit.
    """
    width = columns.shape[1]
    cov = np.full((len(params), width, width), np.nan)
    if width == 0:
        return cov
    coordinates = Coordinates.standardised(model.exogs[0], model.factors[0], columns)
    model, params = model.with_exog(coordinates.exog), params.copy()
    params[:, :width] = params[:, :width] @ coordinates.from_original.T
    free = np.hstack([columns, np.ones((len(params), model.size - width), dtype=bool)])
    every = Batch(
        model.density, model.exogs, model.offset, model.weights, model.endog[None], model.freq[None], free
    )
    information = restrict(every.expand(params).curvature, free)
    root = information.diagonal(axis1=1, axis2=2) ** -0.5
    units = root[:, :, None] * root[:, None, :]
    information = information * units
    sound = np.isfinite(information.sum(axis=(1, 2)))
    sound[sound] = exceeds(information[sound], _SOUND_EIGENVALUE)
    for batch in blocks(int(sound.sum()), _CELLS // (model.endog.size * model.size)):
        fits = np.flatnonzero(sound)[batch]
        slopes, _ = model.density.derivatives(model.endog, model.predictors(params[fits]), model.weights)
        scores = np.concatenate(
            [slope.T[:, :, None] * exog[:, None] for slope, exog in zip(slopes, model.exogs, strict=True)],
            axis=2,
        )
        bread = (np.linalg.inv(information[fits]) * units[fits])[:, :width] * free[fits, None]
        bread = (coordinates.to_original * columns[fits, None]) @ bread
        cov[fits] = bread @ clustered_meat(scores, model.freq, clusters) @ bread.mT
    return cov
