"""The bootstrap bias from resampled rows or clusters (Ishiguro, Sakamoto and Kitagawa's EIC).

With l and l* the log likelihoods of the data and of a resample, and θ and θ* their maxima,

    l*(θ*) − l(θ*) = [l*(θ*) − l*(θ)] + [l*(θ) − l(θ)] + [l(θ) − l(θ*)].

The middle part has mean 0 and most of the variance, so it is left out. The leading term of the other
two is a quadratic in the resample's score, whose mean is known to be Takeuchi's trace. Putting that
mean in its place removes most of the remaining noise.
"""

import numpy as np

from aicext._utils.parallel import resample_counts
from aicext._utils.types import FloatArray, Seed
from aicext.mell.curvature import at_end_of_range, ruled_out
from aicext.mell.linear import Standardised, is_linear, optimism, standardised
from aicext.mell.replicates import Task, mean_of, replicate, unusable
from aicext.mell.takeuchi import trace
from aicext.mell.units import BiasEstimate, FitWithUnits, ResamplingOptions, Units
from aicext.mle.batch import CrossProducts, exceeds, solve
from aicext.mle.regression import Regression

_ROUNDING = 1e-12


def estimate(case: FitWithUnits, draws: ResamplingOptions) -> BiasEstimate:
    """Resample the units `draws.reps` times."""
    if case.fit.params.size == 0:
        return BiasEstimate(0.0)
    model, width = case.model, drawn_rows(case.units)
    if is_linear(model):
        values, quadratics = replicate(
            _linear_replicates, (case.units, standardised(case, model)), width, draws
        )
    else:
        values, quadratics = replicate(_replicates, case, width, draws)
    return mean_of(values, quadratics - trace(case) if case.curvature.stationary else 0.0)


def _replicates(case: FitWithUnits, task: Task) -> FloatArray:
    model, curvature = case.model, case.curvature
    counts = draw_counts(case.units, *task)
    extra = counts - case.units.freq
    scores = extra @ case.scores @ curvature.whitening
    start = None if curvature.n_flat else case.fit.params
    if start is not None and isinstance(model, Regression):
        start = start + scores @ curvature.whitening.T
    maxima = model.maximize(start, counts=counts)
    with np.errstate(all="ignore"):
        losses = case.terms - model.loglikeobs(maxima.params)
        lost = unusable(
            case,
            maxima,
            lambda fit: bool(ruled_out(model, maxima.params[fit], counts[fit], losses[fit]).any()),
        )
        lost |= at_end_of_range(model, maxima.status, losses.max(axis=1))
        return np.stack([np.where(lost, np.nan, -np.vecdot(extra, losses)), np.vecdot(scores, scores)])


def _linear_replicates(job: tuple[Units, Standardised], task: Task) -> FloatArray:
    """Least squares needs only each resample's cross products of the basis and the residuals."""
    units, fit = job
    counts, nobs = draw_counts(units, *task), units.freq.sum()
    columns = np.column_stack([fit.basis, fit.residuals])
    products = CrossProducts(columns, columns, len(counts))(counts)
    gram, slopes, before = products[:, :-1, :-1], products[:, :-1, -1], products[:, -1, -1]
    sound = exceeds(gram, _ROUNDING) if gram.size else np.ones(len(counts), dtype=bool)
    gram[~sound] = np.eye(gram.shape[1])
    shift, drawn = solve(gram, slopes), counts.sum(axis=1)
    rss = before - np.vecdot(shift, slopes)
    variance = np.where(sound & (rss > _ROUNDING * before), rss, np.nan) / drawn
    quadratics = np.vecdot(slopes, slopes) + (before - drawn) ** 2 / (2 * nobs)
    return np.stack([optimism(before, np.vecdot(shift, shift), variance, drawn, nobs), quadratics])


def drawn_rows(units: Units) -> int:
    """The number of rows to draw from. Copies are drawn one by one, as from the expanded data, if few."""
    copies = round(units.freq.sum())
    return copies if copies <= max(10 * units.freq.size, 10_000) else units.freq.size


def draw_counts(units: Units, rng: Seed, reps: int) -> FloatArray:
    """Return how often each row occurs in each of `reps` resamples of the units."""
    if units.clusters is not None or drawn_rows(units) == units.freq.size:
        return resample_counts(rng, reps, units.freq, units.clusters)
    starts = (np.cumsum(units.freq) - units.freq).astype(np.intp)
    return np.add.reduceat(resample_counts(rng, reps, np.ones(drawn_rows(units))), starts, axis=1)
