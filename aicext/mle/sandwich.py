"""The sandwich covariance of maximum-likelihood estimates, for one fit or for many subsets at once.

To first order, the error of an estimate is the inverse information (the bread) times the total gradient.
That total is a sum over independent units, rows or clusters of rows, so the cross product of the units'
gradients (the meat) estimates its covariance whether or not the model is true. See White (1982),
Econometrica 50, and for clusters Liang and Zeger (1986), Biometrika 73.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from aicext._utils.blocks import blocks
from aicext._utils.matrices import exceeds, restrict
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.batch import Batch
from aicext.mle.conditioning import Coordinates
from aicext.mle.regression import Regression

_CELLS_PER_BLOCK = 1 << 20
_LEAST_EIGENVALUE = 1e-7  # Of the information with a unit diagonal. Below it, the inverse loses its digits.


def meat(gradients: FloatArray, freq: FloatArray, clusters: IntArray | None = None) -> FloatArray:
    """Return the estimated covariance of the total gradient.

    Parameters
    ----------
    gradients : ndarray, shape (n, k), or (n, fits, k) for one matrix per fit
        Each row's gradient, not times `freq`.
    freq : ndarray, shape (n,)
        What each row's log likelihood is multiplied by.
    clusters : ndarray of int, shape (n,), optional
        The independent units, as codes from 0. Without them, a row stands for `freq` independent rows.
    """
    if clusters is None:
        totals = (gradients.T * np.sqrt(freq)).T
    else:
        membership = sparse.csr_array((freq, (clusters, np.arange(freq.size))))
        totals = np.asarray(membership @ gradients.reshape(freq.size, -1))
        totals = totals.reshape(len(totals), *gradients.shape[1:])
    totals = np.moveaxis(totals, 0, -2)
    return np.asarray(totals.mT @ totals)


def sandwich(
    bread: FloatArray, gradients: FloatArray, freq: FloatArray, clusters: IntArray | None = None
) -> FloatArray:
    """Return the covariance of the estimates, with no small-sample correction.

    `bread` is the inverse information, or one for each fit. The other arguments are those of `meat`.
    """
    if bread.ndim == 2:
        # Under separation the bread is huge where the gradients vanish. Their product keeps its digits.
        return meat(gradients @ bread.T, freq, clusters)
    return np.asarray(bread @ meat(gradients, freq, clusters) @ bread.mT)


def cluster_correction(
    clusters: IntArray, nobs: float, coefficients: ArrayLike, *, sampled: bool = False
) -> FloatArray:
    """Return the small-sample factor of statsmodels and Stata; with sampling weights, that of R's survey."""
    n_clusters, df_resid = clusters.max() + 1, nobs - np.asarray(coefficients, dtype=np.float64)
    for_rows = np.ones_like(df_resid) if sampled else (nobs - 1) / np.where(df_resid > 0, df_resid, np.nan)
    return np.asarray(n_clusters / (n_clusters - 1) * for_rows)


def subset_sandwiches(
    model: Regression, params: FloatArray, columns: BoolArray, clusters: IntArray
) -> FloatArray:
    """Return the `sandwich` of the first predictor's coefficients for each fit; NaN if ill-conditioned.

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
    batch = Batch(
        model.density, model.exogs, model.offset, model.weights, model.endog[None], model.freq[None], free
    )
    information = restrict(batch.expand(params).curvature, free)
    root = information.diagonal(axis1=1, axis2=2) ** -0.5
    units = root[:, :, None] * root[:, None, :]
    information = information * units
    invertible = np.flatnonzero(exceeds(information, _LEAST_EIGENVALUE))
    for block in blocks(invertible.size, _CELLS_PER_BLOCK // (model.endog.size * model.size)):
        fits = invertible[block]
        d1, _ = model.density.derivatives(model.endog, model.predictors(params[fits]), model.weights)
        gradients = np.concatenate(
            [part.T[:, :, None] * exog[:, None] for part, exog in zip(d1, model.exogs, strict=True)], axis=2
        )
        bread = (np.linalg.inv(information[fits]) * units[fits])[:, :width] * free[fits, None]
        bread = (coordinates.to_original * columns[fits, None]) @ bread
        cov[fits] = sandwich(bread, gradients, model.freq, clusters)
    return cov
