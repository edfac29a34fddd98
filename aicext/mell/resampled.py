"""The bootstrap bias from resampled rows or clusters (Ishiguro, Sakamoto and Kitagawa's EIC).

With l and l* the log likelihoods of the data and of a resample, and θ and θ* their maxima,

    l*(θ*) − l(θ*) = [l*(θ*) − l*(θ)] + [l*(θ) − l(θ)] + [l(θ) − l(θ*)].

The middle part has mean 0 and most of the variance, so it is left out. The leading term of the other
two is a quadratic in the resample's score, whose mean is known to be Takeuchi's trace. Putting that
mean in its place removes most of the remaining noise.
"""

import numpy as np

from aicext._parallel import resample_counts
from aicext._types import FloatArray, Seed
from aicext.mell.curvature import ruled_out
from aicext.mell.replicates import Task, mean_of, replicate, unusable
from aicext.mell.takeuchi import trace
from aicext.mell.units import Case, Draws, Estimate, Units


def estimate(case: Case, draws: Draws) -> Estimate:
    """Resample the units `draws.reps` times."""
    if case.fit.params.size == 0:
        return Estimate(0.0)
    values, quadratics = replicate(_replicates, case, _width(case.units), draws)
    return mean_of(values, quadratics - trace(case) if case.curvature.stationary else 0.0)


def _replicates(case: Case, task: Task) -> FloatArray:
    model, freq = case.model, case.units.freq
    counts = _counts(case.units, *task)
    maxima = model.maximize(None if case.curvature.n_flat else case.fit.params, counts=counts)
    extra = counts - freq
    with np.errstate(all="ignore"):
        gains = model.loglikeobs(maxima.params)
        gains -= case.terms
        values = np.vecdot(extra, gains)
        lost = unusable(
            case,
            maxima,
            lambda fit: bool(ruled_out(model, maxima.params[fit], counts[fit], -gains[fit]).any()),
        )
    scores = extra @ case.scores @ case.curvature.whitening
    return np.stack([np.where(lost, np.nan, values), np.vecdot(scores, scores)])


def _width(units: Units) -> int:
    """The number of rows to draw from. Copies are drawn one by one, as from the expanded data, if few."""
    copies = round(units.freq.sum())
    return copies if copies <= max(10 * units.freq.size, 10_000) else units.freq.size


def _counts(units: Units, rng: Seed, reps: int) -> FloatArray:
    if units.clusters is not None or _width(units) == units.freq.size:
        return resample_counts(rng, reps, units.freq, units.clusters)
    starts = (np.cumsum(units.freq) - units.freq).astype(np.intp)
    return np.add.reduceat(resample_counts(rng, reps, np.ones(_width(units))), starts, axis=1)
