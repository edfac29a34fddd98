"""Leave-one-out predictions of Gaussian linear models in closed form, the scale re-estimated too.

With weighted residuals e and orthonormal weighted columns Q, the rows c of a unit are predicted by the
others with errors r = (I − Q_c Q_c')⁻¹ e_c, and the others' residual sum of squares is RSS − e_c'r.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeGuard

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mell.units import CELLS_PER_TASK, FitWithUnits
from aicext.mle.batch import exceeds, solve
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowModel

_LEAST_LEFT = 1e-6
"""Where a unit takes all but this share of a direction or of the RSS, subtraction loses its digits."""


def is_linear(model: RowModel | None) -> TypeGuard[Regression]:
    """Tell whether a model is least squares with one estimated scale."""
    if not isinstance(model, Regression) or not model.density.linear:
        return False
    scale = model.exogs[1]
    return scale.shape[1] == 1 and bool((scale == scale[0]).all())


@dataclass(frozen=True)
class Residuals:
    """Linear models of the same rows, by row.

    Attributes
    ----------
    standardised, leverage : ndarray, shape (models, n)
        Of one copy of each row: the squared weighted residual over the fitted variance, and the hat value.
    variance : ndarray, shape (models, 1)
    """

    standardised: FloatArray
    leverage: FloatArray
    variance: FloatArray
    freq: FloatArray

    @cached_property
    def nobs(self) -> float:
        """The sum of the frequency weights."""
        return float(self.freq.sum())

    def llf(self, counts: FloatArray, weights: FloatArray | None) -> FloatArray:
        """Return each model's log likelihood of the rows, each counted `counts` times."""
        constant = np.log(2 * np.pi * self.variance[:, 0]) * counts.sum()
        log_weights = 0.0 if weights is None else np.log(weights) @ counts
        return np.asarray(0.5 * (log_weights - constant - self.standardised @ counts))

    def losses(self, removed: FloatArray | float = 1.0) -> FloatArray:
        """Return what each row's log likelihood falls by without `removed` copies; NaN asks for a refit."""
        leverage = self.leverage * removed
        spare = np.where(leverage < 1 - _LEAST_LEFT, 1 - leverage, np.nan)
        taken = self.standardised / spare
        return _losses(self.standardised, taken / spare, taken * removed, removed, self.nobs)


def _losses(
    fitted: FloatArray, predicted: FloatArray, taken: FloatArray, copies: FloatArray | float, nobs: float
) -> FloatArray:
    """From squared errors in and out of the sample, and the RSS that a unit takes, over the variance."""
    left = nobs - taken
    variance = np.where(left > _LEAST_LEFT * nobs, left, np.nan) / (nobs - copies)
    return np.asarray(0.5 * (np.log(variance) + predicted / variance - fitted))


def optimism(
    before: FloatArray, added: FloatArray, variance: FloatArray, drawn: FloatArray | float, nobs: float
) -> FloatArray:
    """Return what a refit gains over a fit of variance 1 on its own `drawn` rows, and loses on `nobs` others.

    `before` is the fit's RSS on the refit's rows, `variance` the refit's, and `added` what its other
    coefficients add to the RSS of the other rows.
    """
    gained = before - drawn * (1 + np.log(variance))
    lost = nobs * (np.log(variance) - 1) + (nobs + added) / variance
    return np.asarray((gained + lost) / 2)


def subset_residuals(model: Regression, masks: BoolArray) -> Iterator[Residuals]:
    """Yield, batch by batch, the residuals of subsets of the columns. No mask may hold aliased ones.

    The rows are factorised once. Each subset then needs the QR of a small triangle and one product.
    """
    root = _root_weights(model)
    target = model.endog if model.offset is None else model.endog - model.offset
    columns, factor = np.column_stack([model.exogs[0], target]), model.factors[0]
    if factor.intercept is not None and masks[:, factor.intercept].all():
        centre = np.append(factor.mean, np.average(target, weights=model.freq * root**2))
        centre[factor.intercept] = 0
        columns -= centre
    copies = np.sqrt(model.freq)[:, None]
    rows, triangle = np.linalg.qr(columns * root[:, None] * copies)
    rows /= copies
    for batch in blocks(len(masks), CELLS_PER_TASK // (4 * max(len(rows), triangle.shape[0] ** 2 // 8))):
        held = masks[batch]
        widths = held.sum(axis=1)
        # Each subset's columns come first, so the leading columns of its Q span them.
        first = np.argsort(~held, axis=1, kind="stable")[:, : widths.max()]
        bases = np.linalg.qr(triangle.T[first].mT)[0]
        bases *= np.arange(bases.shape[2]) < widths[:, None, None]
        left = triangle[:, -1] - (bases @ (triangle[:, -1] @ bases)[:, :, None])[:, :, 0]
        variance = np.vecdot(left, left)[:, None] / model.freq.sum()
        spanned = bases.mT @ rows.T
        yield Residuals(
            (left @ rows.T) ** 2 / variance, np.einsum("mji,mji->mi", spanned, spanned), variance, model.freq
        )


class Standardised(NamedTuple):
    """Orthonormal weighted columns, and the weighted residuals over the root of their `variance`."""

    basis: FloatArray
    residuals: FloatArray
    variance: FloatArray


def standardised(case: FitWithUnits, model: Regression) -> Standardised:
    """Return a fit as an unweighted one of variance 1."""
    root = _root_weights(model)
    residuals = root * (model.endog - model.predictors(case.fit.params)[0])
    variance = np.asarray(np.average(residuals**2, weights=model.freq))
    basis = orthonormal(model.exogs[0] * root[:, None], model.freq)
    return Standardised(basis, residuals / np.sqrt(variance), variance)


def _root_weights(model: Regression) -> FloatArray:
    return np.ones(model.endog.size) if model.weights is None else np.sqrt(model.weights)


def losses(case: FitWithUnits, model: Regression) -> FloatArray:
    """Return what each row's log likelihood falls by without its unit; NaN where that needs a refit."""
    units, nobs = case.units, float(model.freq.sum())
    basis, residuals, variance = standardised(case, model)
    if units.clusters is None:
        return Residuals(residuals**2, np.vecdot(basis, basis), variance, model.freq).losses()
    copies = np.sqrt(model.freq)
    errors = _cluster_errors(basis * copies[:, None], residuals * copies, units.clusters) / copies
    taken, gone = (units.spread(units.total(each)) for each in (residuals * errors, np.ones(copies.size)))
    return _losses(residuals**2, errors**2, taken, gone, nobs)


def orthonormal(exog: FloatArray, freq: FloatArray) -> FloatArray:
    """Return columns of the same span that are orthonormal when each row counts `freq` times."""
    if exog.shape[1] == 0:
        return exog
    return np.asarray(QRFactor.of(exog, freq).basis.apply(exog) / np.sqrt(freq.sum()))


def _cluster_errors(basis: FloatArray, residuals: FloatArray, clusters: IntArray) -> FloatArray:
    """Return r, for the clusters of one size at a time."""
    errors, sizes = np.empty_like(residuals), np.bincount(clusters)
    by_cluster, starts = np.argsort(clusters, kind="stable"), np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for batch in blocks(alike.size, CELLS_PER_TASK // (size * basis.shape[1] + 1)):
            rows = by_cluster[starts[alike[batch], None] + np.arange(size)]
            errors[rows] = _errors(basis[rows], residuals[rows])
    return errors


def _errors(basis: FloatArray, residuals: FloatArray) -> FloatArray:
    """Solve for a stack of clusters, in whichever is smaller: their rows or their columns."""
    _, size, width = basis.shape
    if width == 0:
        return residuals
    spare = np.eye(min(size, width)) - (basis @ basis.mT if size <= width else basis.mT @ basis)
    sound = exceeds(spare, _LEAST_LEFT)
    spare[~sound] = np.eye(min(size, width))
    if size <= width:
        errors = solve(spare, residuals)
    else:
        errors = residuals + np.vecdot(basis, solve(spare, (residuals[:, None] @ basis)[:, 0])[:, None])
    return np.where(sound[:, None], errors, np.nan)
