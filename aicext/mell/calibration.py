"""The distribution of Takeuchi's trace when the model is right, by simulation from the fit.

The trace tends to k under a right model, but in a finite sample it is noisy and runs low. So a measured
trace is judged against the traces of samples that the fitted model itself has drawn.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from aicext._utils.blocks import blocks
from aicext._utils.random import spawn_seeds
from aicext._utils.types import FloatArray, Seed
from aicext.errors import AicextError
from aicext.mell import takeuchi
from aicext.mell.candidates import refitted
from aicext.mell.replicates import Task, replicate
from aicext.mell.units import CELLS_PER_TASK, FitWithUnits, ResamplingOptions, Units
from aicext.mle.batch import Batch
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status, failed

_ROWS_ENOUGH = 4000
_ROWS_PER_PARAMETER = 40


def simulated_excess(fit: FitWithUnits, options: ResamplingOptions) -> FloatArray:
    """Return the trace less k, on each sample from the fit that has one."""
    if fit.units.sampled:
        raise AicextError("Samples from the model cannot allow for sampling weights.")
    if not isinstance(fit.model, Regression):
        raise AicextError("The best model cannot be refitted to a simulated response.")
    fit = _on_simulated_rows(fit, spawn_seeds(options.rng, 1)[0].spawn(1)[0])
    traces = replicate(_traces, fit, fit.units.freq.size, options)
    if np.isnan(traces).mean() > 0.5:
        raise AicextError("Most samples from the best model could not be refitted.")
    return np.asarray(traces[~np.isnan(traces)] - fit.k)


def _on_simulated_rows(fit: FitWithUnits, rng: Seed) -> FitWithUnits:
    """Return the fit on the rows to simulate: one for each copy, but only a random part of very many.

    That saves time and errs on the safe side, since the trace varies more on fewer rows.
    """
    ends = np.cumsum(fit.units.freq)
    nobs, most = round(ends[-1]), max(_ROWS_ENOUGH, _ROWS_PER_PARAMETER * fit.k)
    copies = np.arange(nobs) if nobs <= most else np.random.default_rng(rng).choice(nobs, most, replace=False)
    rows = np.searchsorted(ends, copies, side="right")
    model, clusters = fit.model.take(rows), fit.units.clusters
    units = Units(model.freq, None if clusters is None else pd.factorize(clusters[rows])[0])
    return FitWithUnits(RowFit(model, fit.params) if nobs <= most else refitted(model, fit.params), units)


def _traces(fit: FitWithUnits, task: Task) -> FloatArray:
    """Draw a batch of samples, and return the trace of each refit; NaN where there is none."""
    model, (seed, reps) = fit.model, task
    assert isinstance(model, Regression)
    samples = model.sample(fit.params, np.random.default_rng(seed), reps)
    maxima = model.maximize(fit.params, endog=samples)
    traces, regular = np.full(reps, np.nan), np.flatnonzero(maxima.status == Status.OK)
    with np.errstate(all="ignore"):
        for batch in blocks(regular.size, CELLS_PER_TASK // (samples.shape[1] * fit.k // 2 + 1)):
            own = regular[batch]
            traces[own] = _regular_traces(model, fit.units, maxima.params[own], samples[own])
        for place in np.flatnonzero(~failed(maxima.status) & (maxima.status != Status.OK)):
            refit = RowFit(replace(model, endog=samples[place]), maxima.params[place])
            traces[place] = takeuchi.estimate(FitWithUnits(refit, fit.units), ResamplingOptions()).value
    return traces


def _regular_traces(model: Regression, units: Units, params: FloatArray, samples: FloatArray) -> FloatArray:
    """Return tr(J⁻¹K) for many maxima at once, none of which has a flat direction. Each row occurs once."""
    free = np.ones(params.shape, dtype=bool)
    batch = Batch(model.density, model.exogs, model.offset, model.weights, samples, model.freq[None], free)
    d1, _ = model.density.derivatives(samples, model.predictors(params), model.weights)
    # The gradients have the shape (samples, k, rows), and then (samples, k, units).
    by_row = np.hstack([each[:, None] * exog.T for each, exog in zip(d1, model.exogs, strict=True)])
    by_unit = units.total(by_row.reshape(params.size, -1).T).T.reshape(*params.shape, -1)
    return np.asarray(np.linalg.trace(np.linalg.solve(batch.expand(params).curvature, by_unit @ by_unit.mT)))
