"""More starts for a GLM whose link leaves its likelihood with local maxima.

No number of starts proves that a peak is the highest. Rival peaks arise where a few rows are fitted badly,
and each gives up on other rows; so the starts are fits that lean on a few rows each.
"""

from dataclasses import replace

import numpy as np

from aicext._utils.types import BoolArray, FloatArray
from aicext.mle.batch import Batch, CrossProducts, exceeds, restrict

_AGREEMENT = 0.2
_ROWS_PER_COLUMN = 1.5
_LEAST_WEIGHT = 1e-6
_MOST_RETREATS = 12


def has_several_peaks(batch: Batch) -> bool:
    """Tell whether `leaning_starts` applies."""
    return batch.density.several_peaks and batch.exogs[0].size > 0


def is_regular(batch: Batch, params: FloatArray) -> BoolArray:
    """Tell where the observed curvature is close to the expected one, which is that of a concave function."""
    density, exog, span = batch.density, batch.exogs[0], batch.spans[0]
    eta = batch.predictors(params, slice(None))
    rows = np.where(batch.counts > 0, density.information(eta, batch.weights) / density.dispersion(eta), 0.0)
    expected = CrossProducts(exog, exog, len(batch))(rows * batch.counts)
    gap = batch.expand(params).curvature[:, span, span] - expected
    sides = [restrict(_AGREEMENT * expected + sign * gap, batch.free[:, span]) for sign in (1, -1)]
    return np.asarray(np.all([exceeds(side, 0) for side in sides], axis=0))


def leaning_starts(batch: Batch, safe: FloatArray, count: int) -> FloatArray:
    """Return a start for each fit of a batch that repeats each likelihood `count` times in a row.

    A start outside the range of the link retreats towards its row of `safe`.
    """
    density, exog, span = batch.density, batch.exogs[0], batch.spans[0]
    columns = np.maximum(batch.free[:, span].sum(axis=1, keepdims=True), 1)
    target = np.stack([density.own_predictor(endog, batch.weights) for endog in batch.endog])
    draws = np.tile(np.random.default_rng(0).random((count, len(exog))), (len(batch) // count, 1))
    weights = draws ** (len(exog) / (_ROWS_PER_COLUMN * columns))
    # The first leans on the rows that would say most if they were fitted exactly.
    information = np.nan_to_num(density.information([target], None), posinf=0.0)
    weights[::count] = (information / information.max(axis=1, keepdims=True).clip(1e-300))[::count]
    leaning = replace(batch, counts=batch.counts * (weights + _LEAST_WEIGHT))
    starts = safe.copy()
    starts[:, span] = leaning.regress(0, target if batch.offset is None else target - batch.offset)
    for _ in range(_MOST_RETREATS):
        outside = ~np.isfinite(batch.llf(starts))
        if not outside.any():
            break
        starts[outside] += 0.3 * (safe - starts)[outside]
    return starts
