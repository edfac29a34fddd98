"""From well-conditioned columns to maxima: least squares where it applies, and otherwise Newton's method.

The whole batch takes Newton steps together. The few fits that end in doubt are then tried again: from the
default start, from further starts if the density has several peaks, and last one at a time by slower methods.
"""

import numpy as np

from aicext._utils.matrices import solve
from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import FloatArray
from aicext.mle.batch import Batch, of_fits
from aicext.mle.least_squares import fits_perfectly, profile_llf
from aicext.mle.newton import Solutions, newton
from aicext.mle.retries import maximize_rescaled, maximize_within_limits
from aicext.mle.starts import MixtureDensity, default_start, try_other_starts, try_rival_limit
from aicext.mle.status import Status, failed


def maximize_conditioned(batch: Batch, start: FloatArray | None, gram: FloatArray) -> Solutions:
    """Maximise each likelihood, given ``batch.gram(0)``. Call it with NumPy's warnings off."""
    one_free_scale = batch.decoupled and batch.exogs[1].size > 0 and batch.free[:, -1].all()
    if batch.density.linear and one_free_scale:
        return _least_squares(batch, gram)
    solutions = newton(batch, default_start(batch) if start is None else start)
    # A given start may lie where this likelihood is flat, outside its range, or by a mixture's lower peak.
    is_mixture = isinstance(batch.density, MixtureDensity)
    doubtful = np.flatnonzero((solutions.status >= Status.BOUNDARY) | solutions.singular | is_mixture)
    if start is not None and doubtful.size:
        part = batch.select(doubtful)
        solutions.keep_higher(doubtful, newton(part, default_start(part)))
    rivalled = try_other_starts(batch, solutions)
    try_rival_limit(batch, solutions)
    _flag_vanishing_scale(batch, solutions)
    has_limits = np.isfinite(batch.density.limits).any()
    unfinished = solutions.singular | (failed(solutions.status) & has_limits)
    for fit in np.flatnonzero(unfinished & (solutions.status != Status.PERFECT_FIT))[:, None]:
        alone = batch.select(fit)
        again = (maximize_within_limits if has_limits else maximize_rescaled)(alone, solutions.params[fit])
        _flag_vanishing_scale(alone, again)
        solutions.keep_higher(fit, again)
    solutions.status[rivalled[~failed(solutions.status[rivalled])]] |= Status.RIVALLED
    return solutions


def _least_squares(batch: Batch, gram: FloatArray) -> Solutions:
    exog, weights, free = batch.exogs[0], batch.combined_weights, batch.free[:, :-1]
    target = batch.endog if batch.offset is None else batch.endog - batch.offset
    total_weight, nobs = weights.sum(axis=1, keepdims=True), batch.counts.sum(axis=1)
    coefficients = solve(gram, (weights * target) @ exog / total_weight * free)
    # A second solve, on the residuals, gives back the digits that the cross product lost.
    residual = target - coefficients @ exog.T
    coefficients += solve(gram, (weights * residual) @ exog / total_weight * free)
    residual = target - coefficients @ exog.T
    rss = np.vecdot(weights * residual, residual)
    log_weights = 0.0 if batch.weights is None else batch.counts @ np.log(batch.weights)
    params = np.column_stack([coefficients, np.log(rss / nobs) / 2 / batch.exogs[1][0, 0]])
    status = np.where(fits_perfectly(rss, _response_norms(batch)), Status.PERFECT_FIT, Status.OK)
    return Solutions(params, profile_llf(rss, nobs, log_weights), status, np.zeros(len(batch), dtype=bool))


def _response_norms(batch: Batch) -> FloatArray:
    return np.asarray(np.sqrt(np.vecdot(batch.combined_weights, batch.endog**2)))


def _flag_vanishing_scale(batch: Batch, solutions: Solutions) -> None:
    """Fail the fits that stopped only because their scale has shrunk to rounding error.

    That happens in a perfect fit. With heavy tails, or a scale that varies by row, it is enough that many
    rows are fitted exactly, and each of those then has a density of the order of 1 / rounding error.
    """
    if batch.density.measure != "density" or len(batch.exogs) < 2:
        return
    rss, exact_rows = np.zeros(len(batch)), np.zeros(len(batch))
    for fits, rows in batch.tiles():
        endog, weights = batch.observed(fits, rows)
        eta = batch.predictors(solutions.params[fits], rows)
        squares = batch.present((endog - batch.density.mean(eta)) ** 2, fits, rows)
        rss[fits] += np.vecdot(squares, of_fits(batch.combined_weights, fits)[:, rows])
        if not batch.density.has_dispersion:
            exact = batch.density.logpdf(endog, eta, weights) > -np.log(RANK_TOLERANCE * np.abs(endog))
            exact_rows[fits] += np.vecdot(exact, of_fits(batch.counts, fits)[:, rows])
    free_scale = batch.free[:, batch.spans[1]].any(axis=1)
    solutions.status[free_scale & (exact_rows > batch.counts.sum(axis=1) / 3)] = Status.NO_MAXIMUM
    solutions.status[free_scale & fits_perfectly(rss, _response_norms(batch))] = Status.PERFECT_FIT
