"""The bootstrap bias from responses drawn from the fit, with the regressors fixed.

A replicate is what the refit gains over the fit on its own sample, plus what it loses on a fresh one.
The third part of the bias, the fit on one sample against the other, has mean 0 and is left out.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from aicext._utils.types import FloatArray, Result
from aicext.errors import AicextError
from aicext.families.adapter import adapter_for
from aicext.mell.curvature import IMPOSSIBLE_LOSS, at_end_of_range
from aicext.mell.linear import is_linear, optimism
from aicext.mell.replicates import Task, mean_of, replicate, unusable
from aicext.mell.units import BiasEstimate, FitWithUnits, ResamplingOptions, Units
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status

MOST_COPIES = 2_000_000


def serves(result: Result, units: Units) -> bool:
    """Tell whether responses can be drawn from a fit, so that a message may recommend this."""
    model = adapter_for(type(result.model)).rowwise(result).model
    few_enough = is_linear(model) or units.freq.sum() <= max(MOST_COPIES, units.freq.size)
    return units.clusters is None and isinstance(model, Regression) and bool(few_enough)


def estimate(case: FitWithUnits, draws: ResamplingOptions) -> BiasEstimate:
    """Draw `draws.reps` samples of independent rows."""
    k, nobs = case.fit.params.size, case.units.freq.sum()
    if k == 0:
        return BiasEstimate(0.0)
    if is_linear(case.model):
        return _of_linear(k, float(nobs), draws)
    case = _expanded(case)
    found = mean_of(replicate(_replicates, case, case.units.freq.size, draws))
    if not case.curvature.n_flat:
        return found
    flat = case.curvature.n_flat
    if not case.model.maximize().status[0] & Status.SEPARATED:
        doubt = f"{flat} of the {k} parameters are at a boundary, and draws from there understate their bias."
        return replace(found, doubts=(doubt, *found.doubts))
    # Every draw repeats the separation, so a model that separates all its rows would have no bias at all.
    doubt = f"{flat} of the {k} parameters are infinite, and no draw moves them; each counts 1, as in AIC."
    return replace(found, value=found.value + flat, doubts=(doubt, *found.doubts))


def _of_linear(k: int, nobs: float, draws: ResamplingOptions) -> BiasEstimate:
    """A sample matters only through two χ² sums of squares, and the loss on a fresh one has a known mean.

    They are drawn as quantiles, so that candidates of any size share their luck.
    """
    if nobs <= k + 1:
        return BiasEstimate.missing(f"the bias of a linear model with k = {k} and n = {nobs:g} is infinite")
    first, second = np.random.default_rng(draws.rng).random((2, draws.reps))
    explained = chdtri(k - 1, first) if k > 1 else np.zeros(draws.reps)
    rss = chdtri(nobs - k + 1, second)
    return mean_of(optimism(explained + rss, explained, rss / nobs, nobs, nobs))


def _expanded(case: FitWithUnits) -> FitWithUnits:
    """Give each copy of a row its own response."""
    freq = case.units.freq
    if (freq == 1).all():
        return case
    if freq.sum() > MOST_COPIES:
        raise AicextError(
            f'"parametric" draws a response for each of the {freq.sum():,.0f} rows that the frequency '
            f'weights stand for, and takes at most {MOST_COPIES:,}. Use "loo", "tic" or "eic".'
        )
    model = case.model.take(np.repeat(np.arange(freq.size), freq.astype(np.intp)))
    return FitWithUnits(RowFit(model, case.fit.params), Units(model.freq))


def _replicates(case: FitWithUnits, task: Task) -> FloatArray:
    model, params = case.model, case.fit.params
    generator = np.random.default_rng(task[0])
    sample, fresh = (model.sample(params, generator, task[1]) for _ in range(2))
    maxima = model.maximize(None if case.curvature.n_flat else params, endog=sample)
    with np.errstate(all="ignore"):
        gained = maxima.llf - model.loglikeobs(params, sample).sum(axis=1)
        losses = model.loglikeobs(params, fresh) - model.loglikeobs(maxima.params, fresh)
        worst = losses.max(axis=1)
        lost = unusable(case, maxima, lambda fit: bool(worst[fit] > IMPOSSIBLE_LOSS))
        lost |= at_end_of_range(model, maxima.status, worst)
        return np.where(lost, np.nan, gained + losses.sum(axis=1))
