"""What Takeuchi's trace looks like when the model is right."""

from dataclasses import replace

import numpy as np
import pandas as pd

from aicext._utils.blocks import blocks
from aicext._utils.parallel import spawn_seeds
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


def simulated_excess(case: FitWithUnits, draws: ResamplingOptions) -> FloatArray:
    """Return the trace less k, on each sample from the fit that has one."""
    case = _manageable(case, spawn_seeds(draws.rng, 1)[0].spawn(1)[0])
    traces = replicate(_traces, case, case.units.freq.size, draws)
    if np.isnan(traces).mean() > 0.5:
        raise AicextError("Most samples from the best model could not be refitted.")
    return np.asarray(traces[~np.isnan(traces)] - case.fit.params.size)


def _manageable(case: FitWithUnits, rng: Seed) -> FitWithUnits:
    """Give each copy its own row, and keep a random part of many rows, where the trace varies more."""
    ends = np.cumsum(case.units.freq)
    nobs, most = round(ends[-1]), max(_ROWS_ENOUGH, _ROWS_PER_PARAMETER * case.fit.params.size)
    if case.units.sampled:
        raise AicextError("Samples from the model cannot allow for sampling weights.")
    copies = np.arange(nobs) if nobs <= most else np.random.default_rng(rng).choice(nobs, most, replace=False)
    rows = np.searchsorted(ends, copies, side="right")
    model, clusters = case.model.take(rows), case.units.clusters
    fit = RowFit(model, case.fit.params) if nobs <= most else refitted(model, case.fit.params)
    return FitWithUnits(fit, Units(model.freq, None if clusters is None else pd.factorize(clusters[rows])[0]))


def _traces(case: FitWithUnits, task: Task) -> FloatArray:
    model, params = case.model, case.fit.params
    if not isinstance(model, Regression):
        raise AicextError("The best model cannot be refitted to a simulated response.")
    samples = model.sample(params, np.random.default_rng(task[0]), task[1])
    maxima = model.maximize(params, endog=samples)
    traces = np.full(len(samples), np.nan)
    regular = np.flatnonzero(maxima.status == Status.OK)
    with np.errstate(all="ignore"):
        for batch in blocks(regular.size, CELLS_PER_TASK // (samples.shape[1] * params.size // 2 + 1)):
            own = regular[batch]
            traces[own] = _regular_traces(model, case.units, maxima.params[own], samples[own])
        for place in np.flatnonzero(~failed(maxima.status) & (maxima.status != Status.OK)):
            fit = RowFit(replace(model, endog=samples[place]), maxima.params[place])
            traces[place] = takeuchi.estimate(FitWithUnits(fit, case.units), ResamplingOptions()).value
    return traces


def _regular_traces(model: Regression, units: Units, params: FloatArray, samples: FloatArray) -> FloatArray:
    """Return the traces of many maxima whose curvature has no flat direction. Each row occurs once."""
    free = np.ones(params.shape, dtype=bool)
    batch = Batch(model.density, model.exogs, model.offset, model.weights, samples, model.freq[None], free)
    slopes, _ = model.density.derivatives(samples, model.predictors(params), model.weights)
    scores = np.hstack([slope[:, None] * exog.T for slope, exog in zip(slopes, model.exogs, strict=True)])
    totals = units.total(scores.reshape(params.size, -1).T).T.reshape(*params.shape, -1)
    return np.asarray(np.linalg.trace(np.linalg.solve(batch.expand(params).curvature, totals @ totals.mT)))
