"""The distribution of Takeuchi's trace when the model is right, mostly by simulation from the fit.

The trace tends to k under a right model, but in a finite sample it is noisy and runs low. So a measured
trace is judged against the traces of samples that the fitted model itself has drawn.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from aicext._utils.random import spawn_seeds
from aicext._utils.types import FloatArray, Seed
from aicext.engines.absorbed.rowwise import AbsorbedRegression
from aicext.engines.absorbed.within import centred_within
from aicext.errors import AicextError
from aicext.mell import linear_trace, takeuchi
from aicext.mell.absorbed import trace_of
from aicext.mell.candidates import refitted
from aicext.mell.linear import Residuals, is_linear, standardised
from aicext.mell.replicates import Task, drawn, replicate
from aicext.mell.units import FitWithUnits, ResamplingOptions, Units
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status, failed

_ROWS_ENOUGH = 4000
_ROWS_PER_PARAMETER = 40


def trace_quantiles(fit: FitWithUnits, levels: FloatArray, options: ResamplingOptions) -> FloatArray:
    """Return quantiles of the trace over samples from the fit."""
    if fit.units.sampled:
        raise AicextError("Samples from the model cannot allow for sampling weights.")
    if not isinstance(fit.model, Regression | AbsorbedRegression):
        raise AicextError("The best model cannot be refitted to a simulated response.")
    model = fit.model
    if is_linear(model) and fit.units.clusters is None and linear_trace.is_accurate(model.freq.sum(), fit.k):
        return linear_trace.quantiles(standardised(fit, model).basis, model.freq, levels)
    return np.asarray(np.quantile(fit.k + _simulated_excess(fit, options), levels))


def _simulated_excess(fit: FitWithUnits, options: ResamplingOptions) -> FloatArray:
    """Return the trace less k, on each sample from the fit that has one."""
    fit = _on_simulated_rows(fit, spawn_seeds(options.rng, 1)[0].spawn(1)[0])
    if isinstance(fit.model, AbsorbedRegression):
        # The parameters that rest on one unit are the same on every sample.
        resting = takeuchi.estimate(fit, options).value - takeuchi.trace(fit)
        traces = replicate(_absorbed_traces, fit, fit.units.freq.size, options) + resting
    else:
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


def _traces(fit: FitWithUnits, tasks: Sequence[Task]) -> FloatArray:
    """Draw a batch of samples, and return the trace of each refit; NaN where there is none."""
    model = fit.model
    assert isinstance(model, Regression)
    if is_linear(model) and fit.units.clusters is None:
        traces = _linear_traces(fit, model, tasks)
        # Where one row determines a parameter, the closed form has no answer.
        if not np.isnan(traces).any():
            return traces
    samples = drawn(tasks, partial(model.sample, fit.params))
    maxima = model.maximize(fit.params, endog=samples)
    traces, regular = np.full(len(samples), np.nan), np.flatnonzero(maxima.status == Status.OK)
    with np.errstate(all="ignore"):
        if regular.size:
            traces[regular] = _regular_traces(model, fit.units, maxima.params[regular], samples[regular])
        for place in np.flatnonzero(~failed(maxima.status) & (maxima.status != Status.OK)):
            refit = RowFit(replace(model, endog=samples[place]), maxima.params[place])
            traces[place] = takeuchi.estimate(FitWithUnits(refit, fit.units), ResamplingOptions()).value
    return traces


def _errors(tasks: Sequence[Task], rows: int) -> FloatArray:
    return drawn(tasks, lambda rng, reps: rng.standard_normal((reps, rows)))


def _linear_traces(fit: FitWithUnits, model: Regression, tasks: Sequence[Task]) -> FloatArray:
    """Draw only the errors, since the trace of a linear fit depends on neither coefficients nor scale."""
    basis = standardised(fit, model).basis
    residuals = _errors(tasks, len(basis))
    residuals -= residuals @ basis @ basis.T
    squares = np.square(residuals, out=residuals)
    variance = squares.mean(axis=1, keepdims=True)
    squares /= variance
    return takeuchi.of_linear(
        Residuals(squares, np.vecdot(basis, basis)[None], variance, model.freq), fit.units
    )


def _absorbed_traces(fit: FitWithUnits, tasks: Sequence[Task]) -> FloatArray:
    """Do the same with an absorbed factor, and for any units. Each row occurs once."""
    model, units = fit.model, fit.units
    assert isinstance(model, AbsorbedRegression)
    basis, root = standardised(fit, model.regression).basis, np.sqrt(model.precision)[:, None]
    errors = _errors(tasks, len(basis)).T
    residuals = root * centred_within(model.levels, model.precision, errors / root) - basis @ (
        basis.T @ errors
    )
    residuals /= np.sqrt((residuals**2).mean(axis=0))
    of_scale = (units.total(residuals**2 - 1) ** 2).sum(axis=0) / (2 * len(basis))
    if units.clusters is None:
        return np.asarray(of_scale + (np.vecdot(basis, basis) + model.leverage) @ residuals**2)
    of_slopes = [(units.total(basis * own[:, None]) ** 2).sum() for own in residuals.T]
    return np.asarray(of_scale + of_slopes + [trace_of(model, own, units) for own in residuals.T])


def _regular_traces(model: Regression, units: Units, params: FloatArray, samples: FloatArray) -> FloatArray:
    """Return tr(J⁻¹K) for many maxima at once, none of which has a flat direction. Each row occurs once."""
    batch = model.batch(endog=samples)
    first, second = model.density.derivatives(samples, batch.predictors(params, slice(None)), model.weights)
    information = -batch.sum_of_products(lambda i, j: second[i][j])
    if units.clusters is None:
        covariance = batch.sum_of_products(lambda i, j: first[i] * first[j])
    else:
        pairs = zip(first, model.exogs, strict=True)
        by_unit = np.concatenate([_cluster_scores(d1, exog, units) for d1, exog in pairs], axis=2)
        covariance = by_unit.mT @ by_unit
    return np.asarray(np.linalg.trace(np.linalg.solve(information, covariance)))


def _cluster_scores(d1: FloatArray, exog: FloatArray, units: Units) -> FloatArray:
    """Return the gradients in one predictor's coefficients, of shape (samples, clusters, columns)."""
    rows, width = exog.shape
    # Each cluster has columns of its own in this matrix, so one product sums within all the clusters.
    places = units.codes[:, None] * width + np.arange(width)
    apart = sparse.csr_array(
        (exog.ravel(), places.ravel(), width * np.arange(rows + 1)), (rows, units.count * width)
    )
    return np.ascontiguousarray(d1 @ apart).reshape(len(d1), units.count, width)
