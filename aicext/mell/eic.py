"""The bootstrap bias from resampled units: the penalty of the extended information criterion, EIC.

With l and l* the log likelihoods of the data and of a resample, and θ and θ* their maxima,

    l*(θ*) − l(θ*) = [l*(θ*) − l*(θ)] + [l*(θ) − l(θ)] + [l(θ) − l(θ*)].

The middle part has mean 0 and most of the variance, so it is left out. The leading term of the other
two is a quadratic in the resample's score, whose mean is known to be Takeuchi's trace. Putting that
mean in its place removes most of the remaining noise.

References
----------
Ishiguro, Sakamoto and Kitagawa (1997), Bootstrapping log likelihood and EIC, an extension of AIC.
Konishi and Kitagawa (1996), Generalised information criteria in model selection, for the three parts.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.matrices import exceeds, solve
from aicext._utils.types import FloatArray
from aicext.engines.absorbed.rowwise import AbsorbedRegression
from aicext.mell import absorbed
from aicext.mell.linear import StandardisedFit, is_linear, optimism, standardised
from aicext.mell.refits import at_end_of_range, unusable_on_counts
from aicext.mell.replicates import Task, drawn, mean_of, replicate
from aicext.mell.resampling import draw_counts, drawn_rows
from aicext.mell.takeuchi import trace
from aicext.mell.units import BiasEstimate, FitWithUnits, ResamplingOptions, Units
from aicext.mle.batch import CrossProducts
from aicext.mle.regression import Regression
from aicext.mle.rowwise import SharedTerms

_ROUNDING = 1e-12


def estimate(fit: FitWithUnits, options: ResamplingOptions) -> BiasEstimate:
    """Resample the units `options.reps` times."""
    model, rows = fit.model, drawn_rows(fit.units)
    if is_linear(model):
        values, quadratics = replicate(
            _linear_replicates, (fit.units, standardised(fit, model)), rows, options
        )
    else:
        values, quadratics = replicate(_replicates, fit, rows, options)
    return mean_of(values, quadratics - trace(fit) if fit.curvature.stationary else 0.0)


def _replicates(fit: FitWithUnits, tasks: Sequence[Task]) -> FloatArray:
    """Return two rows: each resample's value (NaN for a failure), and the quadratic in its score."""
    model, whitening, start = fit.model, fit.curvature.whitening, fit.start
    counts = drawn(tasks, partial(draw_counts, fit.units))
    extra = counts - fit.units.freq
    gradients = extra @ fit.score_obs @ whitening
    if start is not None and isinstance(model, Regression):
        # The first Newton step is at hand. Only a regression's maximiser is sure to recover from a bad start.
        start = start + gradients @ whitening.T
    maxima = model.maximize(start, counts=counts)
    with np.errstate(all="ignore"):
        losses = fit.loglikeobs - model.loglikeobs(maxima.params)
        unusable = unusable_on_counts(fit, maxima, counts, losses)
        unusable |= at_end_of_range(model, maxima.status, losses.max(axis=1))
        values = -np.vecdot(extra, losses)
        if isinstance(model, SharedTerms):
            at_fit = model.loglike_on(np.tile(fit.params, (len(counts), 1)), counts)
            values = maxima.llf - at_fit + losses @ fit.units.freq
        quadratics = np.vecdot(gradients, gradients)
        if isinstance(model, AbsorbedRegression):
            quadratics += absorbed.quadratics(model, model.standardised_residuals(fit.params), extra)
        return np.stack([np.where(unusable, np.nan, values), quadratics])


def _linear_replicates(job: tuple[Units, StandardisedFit], tasks: Sequence[Task]) -> FloatArray:
    """Return the same for least squares, which needs only each resample's cross products."""
    units, fit = job
    counts, nobs = drawn(tasks, partial(draw_counts, units)), units.freq.sum()
    columns, products = np.column_stack([fit.basis, fit.residuals]), np.zeros(1)
    for rows in blocks(len(columns), CrossProducts.rows_for(columns.shape[1], len(counts))):
        piece = columns[rows]
        products = products + CrossProducts(piece, piece, len(counts))(counts[:, rows])
    gram, gradients, rss_before = products[:, :-1, :-1], products[:, :-1, -1], products[:, -1, -1]
    full_rank = exceeds(gram, _ROUNDING) if gram.size else np.ones(len(counts), dtype=bool)
    gram[~full_rank] = np.eye(gram.shape[1])
    shift, size = solve(gram, gradients), counts.sum(axis=1)
    rss = rss_before - np.vecdot(shift, gradients)
    variance = np.where(full_rank & (rss > _ROUNDING * rss_before), rss, np.nan) / size
    # The second term is the log scale's: its score is the RSS less the rows, and its information 2n.
    quadratics = np.vecdot(gradients, gradients) + (rss_before - size) ** 2 / (2 * nobs)
    return np.stack([optimism(rss_before, np.vecdot(shift, shift), variance, size, nobs), quadratics])
