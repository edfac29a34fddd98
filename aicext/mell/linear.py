"""Closed forms for Gaussian linear models, with the scale re-estimated in every refit.

With weighted residuals e and orthonormal weighted columns Q, the rows c of a unit are predicted by the
other units with the errors r = (I − Q_c Q_c')⁻¹ e_c, and the others' residual sum of squares (RSS) is
RSS − e_c'r. For one row with the leverage h, r is the familiar e / (1 − h). See Cook and Weisberg (1982),
Residuals and Influence in Regression.

Sums of squares are in units of the full fit's variance, so that the full fit's own RSS is n.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeGuard

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import exceeds, solve
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mell.units import CELLS_PER_TASK, FitWithUnits
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowModel

_ROUNDING = 1e-12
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
    """The residuals of several linear models of the same rows.

    Attributes
    ----------
    squares, leverage : ndarray, shape (models, n)
        Of one copy of each row: the squared weighted residual over the fitted variance, and the hat value.
    variance : ndarray, shape (models, 1)
    freq : ndarray, shape (n,)
    """

    squares: FloatArray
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
        return np.asarray(0.5 * (log_weights - constant - self.squares @ counts))

    def losses(self, removed: FloatArray | float = 1.0) -> FloatArray:
        """Return what each row's log likelihood falls by without `removed` copies; NaN asks for a refit."""
        leverage = self.leverage * removed
        complement = np.where(leverage < 1 - _LEAST_LEFT, 1 - leverage, np.nan)
        products = self.squares / complement
        return _losses(self.squares, products / complement, products * removed, removed, self.nobs)


def _losses(
    squared_residuals: FloatArray,
    squared_errors: FloatArray,
    rss_removed: FloatArray,
    rows_removed: FloatArray | float,
    nobs: float,
) -> FloatArray:
    """Return each row's loss from its e² and r², and from the RSS and the rows that go with its unit."""
    rss = nobs - rss_removed
    variance = np.where(rss > _LEAST_LEFT * nobs, rss, np.nan) / (nobs - rows_removed)
    return np.asarray(0.5 * (np.log(variance) + squared_errors / variance - squared_residuals))


def optimism(
    rss_before: FloatArray,
    rss_added: FloatArray,
    variance: FloatArray,
    drawn: FloatArray | float,
    nobs: float,
) -> FloatArray:
    """Return a refit's gain over the full fit on its own `drawn` rows, plus its loss on `nobs` others.

    `rss_before` is the full fit's RSS on the refit's rows, and `variance` is the refit's. `rss_added` is
    what the change in the coefficients adds to the RSS of the other rows.
    """
    gained = rss_before - drawn * (1 + np.log(variance))
    lost = nobs * (np.log(variance) - 1) + (nobs + rss_added) / variance
    return np.asarray((gained + lost) / 2)


def subset_residuals(model: Regression, masks: BoolArray) -> Iterator[tuple[slice, Residuals]]:
    """Yield the residuals of subsets of the columns, for a slice of `masks` at a time.

    No mask may hold aliased columns. The rows are factorised once, as [X y] = QR. Each subset is then a
    regression among the columns of the small R, and one product with Q brings it back to the rows.
    """
    root = _root_weights(model)
    target = model.endog if model.offset is None else model.endog - model.offset
    columns, factor = np.column_stack([model.exogs[0], target]), model.factors[0]
    if factor.intercept is not None and masks[:, factor.intercept].all():
        # Centring changes no fit that has the intercept, and keeps the digits of columns far from zero.
        centre = np.append(factor.mean, np.average(target, weights=model.freq * root**2))
        centre[factor.intercept] = 0
        columns -= centre
    root_freq = np.sqrt(model.freq)[:, None]
    q, r = np.linalg.qr(columns * root[:, None] * root_freq)
    q /= root_freq
    for batch in blocks(len(masks), CELLS_PER_TASK // (4 * max(len(q), len(r) ** 2 // 8))):
        held = masks[batch]
        widths = held.sum(axis=1)
        # Each subset's columns come first, so the leading columns of its own basis span them.
        first = np.argsort(~held, axis=1, kind="stable")[:, : widths.max()]
        bases = np.linalg.qr(r.T[first].mT)[0]
        bases *= np.arange(bases.shape[2]) < widths[:, None, None]
        unexplained = r[:, -1] - (bases @ (r[:, -1] @ bases)[:, :, None])[:, :, 0]
        variance = np.vecdot(unexplained, unexplained)[:, None] / model.freq.sum()
        on_rows = bases.mT @ q.T
        leverage = np.einsum("mji,mji->mi", on_rows, on_rows)
        yield batch, Residuals((unexplained @ q.T) ** 2 / variance, leverage, variance, model.freq)


class StandardisedFit(NamedTuple):
    """Orthonormal weighted columns, and the weighted residuals over the root of their `variance`."""

    basis: FloatArray
    residuals: FloatArray
    variance: FloatArray


def standardised(fit: FitWithUnits, model: Regression) -> StandardisedFit:
    """Return a fit as an unweighted one of variance 1."""
    root = _root_weights(model)
    residuals = root * (model.endog - model.predictors(fit.params)[0])
    variance = np.asarray(np.average(residuals**2, weights=model.freq))
    basis = orthonormal(model.exogs[0] * root[:, None], model.freq)
    return StandardisedFit(basis, residuals / np.sqrt(variance), variance)


def _root_weights(model: Regression) -> FloatArray:
    return np.ones(model.endog.size) if model.weights is None else np.sqrt(model.weights)


def losses(
    fit: FitWithUnits,
    model: Regression,
    leverage: FloatArray | float = 0.0,
    whiten: Callable[[FloatArray], FloatArray] = np.asarray,
) -> FloatArray:
    """Return what each row's log likelihood falls by without its unit; NaN where that needs a refit.

    The fit may have further columns, orthogonal to those of `model`, with a hat matrix H. Then `leverage` is
    the diagonal of H, and `whiten` multiplies by (I − H)^(−1/2) within each unit.
    """
    units, nobs = fit.units, float(model.freq.sum())
    basis, residuals, variance = standardised(fit, model)
    if units.clusters is None:
        return Residuals(residuals**2, np.vecdot(basis, basis) + leverage, variance, model.freq).losses()
    root_freq = np.sqrt(model.freq)
    weighted = whiten(basis * root_freq[:, None]), whiten(residuals * root_freq)
    errors = whiten(_cluster_errors(*weighted, units.clusters)) / root_freq
    rss_removed = units.spread(units.total(residuals * errors))
    rows_removed = units.spread(units.total(np.ones(errors.size)))
    return _losses(residuals**2, errors**2, rss_removed, rows_removed, nobs)


def orthonormal(exog: FloatArray, freq: FloatArray) -> FloatArray:
    """Return columns of the same span that are orthonormal when each row counts `freq` times."""
    # The columns of an unweighted fit are orthogonal already.
    if np.abs((exog.T * freq) @ exog / freq.sum() - np.eye(exog.shape[1])).max(initial=0) < _ROUNDING:
        return np.asarray(exog / np.sqrt(freq.sum()))
    return np.asarray(QRFactor.of(exog, freq).basis.apply(exog) / np.sqrt(freq.sum()))


def _cluster_errors(basis: FloatArray, residuals: FloatArray, clusters: IntArray) -> FloatArray:
    """Return the prediction errors r. Clusters of one size are stacked, and solved together."""
    errors, sizes = np.empty_like(residuals), np.bincount(clusters)
    by_cluster, starts = np.argsort(clusters, kind="stable"), np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        alike = np.flatnonzero(sizes == size)
        for batch in blocks(alike.size, CELLS_PER_TASK // (size * basis.shape[1] + 1)):
            rows = by_cluster[starts[alike[batch], None] + np.arange(size)]
            errors[rows] = _stacked_errors(basis[rows], residuals[rows])
    return errors


def _stacked_errors(basis: FloatArray, residuals: FloatArray) -> FloatArray:
    """Solve for r in a stack of clusters; NaN for a cluster whose system is nearly singular.

    Where a cluster has more rows than columns, (I − QQ')⁻¹ = I + Q (I − Q'Q)⁻¹ Q' gives a smaller system.
    """
    _, size, width = basis.shape
    if width == 0:
        return residuals
    systems = np.eye(min(size, width)) - (basis @ basis.mT if size <= width else basis.mT @ basis)
    solvable = exceeds(systems, _LEAST_LEFT)
    systems[~solvable] = np.eye(min(size, width))
    if size <= width:
        errors = solve(systems, residuals)
    else:
        errors = residuals + np.vecdot(basis, solve(systems, (residuals[:, None] @ basis)[:, 0])[:, None])
    return np.where(solvable[:, None], errors, np.nan)
