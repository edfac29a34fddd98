"""The check for serial correlation: do neighbouring rows of the best model miss in the same direction?"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.errors import AicextError
from aicext.inference.diagnosis import advice
from aicext.inference.diagnosis.checks import CheckContext, CheckResult
from aicext.inference.regressors import Regressors
from aicext.mle.regression import Regression

_CRITICAL_Z = ndtri(0.995)
# A correlation of 0.1 makes the variance of a mean about a fifth larger. Less is not worth a caution.
_LEAST_CORRELATION = 0.1
_FEWEST_PAIRS = 8
_MOST_CHANGES = 0.25
_STEPS_OF_A_CLOCK = 0.85
_CERTAIN = -1e-3  # The log likelihood of outcomes that are all predicted with certainty.


@dataclass(frozen=True)
class _Residuals:
    """The best model's residuals in row order.

    Attributes
    ----------
    values : ndarray, shape (rows, equations)
    basis : ndarray or None
        Orthonormal columns that span the regressors, if these are known.
    grouped : bool
        Whether effects of groups were taken out that `basis` does not show.
    """

    values: FloatArray
    basis: FloatArray | None = None
    grouped: bool = False

    def correlation(self, first: IntArray, second: IntArray) -> tuple[float, bool]:
        """Return the correlation over these pairs of rows, and whether it calls for caution."""
        squares = (self.values**2).sum(axis=1)
        if first.size < _FEWEST_PAIRS or not squares.any():
            return np.nan, False
        products = np.einsum("ij,ij->i", self.values[first], self.values[second])
        if self.basis is not None:
            # Fitting makes the residuals of similar rows negatively correlated, by the entry of the hat
            # matrix. The two rows of a level with its own coefficient are exact opposites.
            room = np.maximum(1 - (self.basis**2).sum(axis=1), 1e-8)
            hat, variances = np.einsum("ij,ij->i", self.basis[first], self.basis[second]), squares / room
            products += hat * (variances[first] + variances[second]) / 2
        size = np.sqrt(squares[first].sum() * squares[second].sum())
        correlation = float(np.clip(products.sum() / size, -1, 1)) if size else 0.0
        # The first variance allows for unequal spreads, but is too small for rare events.
        variance = max(products @ products, size**2 / first.size / self.values.shape[1])
        # Residuals within a small group are negatively correlated by construction.
        strength = correlation if self.grouped else abs(correlation)
        clear = abs(products.sum()) > _CRITICAL_Z * np.sqrt(variance)
        return correlation, bool(clear and strength >= _LEAST_CORRELATION)


def dependence(inquiry: CheckContext) -> CheckResult:
    """Test the correlation of each residual with the next, within and between any clusters."""
    if not inquiry.may_read_rows:
        return inquiry.unread
    seen = inquiry.part.fits.observations
    if seen.freq is not None and not inquiry.sampled and seen.freq.max() > 1:
        return CheckResult(None, np.nan, "Rows with frequency weights have no order in which to look for it.")
    certain = seen.measure == "mass" and inquiry.ranking.llf[0] > _CERTAIN
    if certain or inquiry.ranking.k[0] >= len(seen.response):
        return CheckResult(None, np.nan, "The best model reproduces every row, so it leaves no residuals.")
    residuals, clusters = _residuals(inquiry), inquiry.ranking.problem.clusters
    rows = np.arange(len(residuals.values))
    if clusters is None or clusters.size != rows.size:
        clusters = rows
    apart = np.flatnonzero(np.diff(clusters))
    between, dependent = residuals.correlation(apart, apart + 1)
    by_cluster = np.argsort(clusters, kind="stable")
    together = np.flatnonzero(np.diff(clusters[by_cluster]) == 0)
    within, alike = residuals.correlation(by_cluster[together], by_cluster[together + 1])
    value = between if dependent or np.isnan(within) else within
    if np.isnan(value):
        return CheckResult(None, value, "There are too few residuals to tell.")
    if (dependent or alike) and _sorted_by_response(inquiry):
        return CheckResult(
            None,
            value,
            "The rows are sorted by the response, throughout or in blocks, which alone makes neighbouring "
            "residuals alike. Their order says nothing of dependence, unless it is also that of time.",
        )
    if dependent:
        return CheckResult(False, value, _serial(inquiry, between, clustered=together.size > 0))
    if alike:
        return _within_clusters(inquiry, within)
    where = "rows of a cluster" if np.isfinite(within) else "rows"
    return CheckResult(
        True, value, f"The residuals of neighbouring {where} show no clear correlation ({value:z.2f})."
    )


def _serial(inquiry: CheckContext, correlation: float, clustered: bool) -> str:
    found = (
        f"The residuals of neighbouring rows{' in different clusters' * clustered} have a correlation of "
        f"{correlation:.2f}, which the best model does not allow for."
    )
    effect = (
        f"So {inquiry.criterion} tends to favour large models, and its weights are too confident."
        if correlation > 0
        else f"So the weights of {inquiry.criterion} cannot be taken at face value."
    )
    if not inquiry.rows_independent:
        return f"{found} {effect} Model what the neighbours share, such as a lag or a slope by group."
    if inquiry.part.fits.observations.nominal:
        found += " Labels that were sorted within groups look the same, and are harmless."
    groups = "give wider clusters" if clustered else "give cluster= or model the groups"
    return (
        f"{found} {effect} If the rows are a series, model its lags or its errors; if they come in groups, "
        f"{groups}; if they are sorted by a variable, look for a term in it that is missing."
    )


def _within_clusters(inquiry: CheckContext, correlation: float) -> CheckResult:
    found = (
        f"Within a cluster, neighbouring residuals have a correlation of {correlation:.2f}. Measured biases "
        "and resamples allow for that"
    )
    if inquiry.ranking.problem.criterion.penalised is None:
        return CheckResult(True, correlation, f"{found}, and so does the ranking.")
    way_out = advice.either(advice.leave_out(inquiry.ranking))
    return CheckResult(
        False, correlation, f"{found}, but {inquiry.criterion} counts every row as new.{way_out}"
    )


def _residuals(inquiry: CheckContext) -> _Residuals:
    fits = inquiry.part.fits
    if inquiry.rows_independent:
        case = inquiry.winner
        if not isinstance(case.model, Regression):
            # Any function of a row that has a mean of 0 will do, and the scores have.
            return _Residuals(_standardised(case.score_obs[:, :1]))
        model = case.model
        with np.errstate(all="ignore"):
            slopes, _ = model.density.derivatives(
                model.endog, model.predictors(case.fit.params), model.weights
            )
        # The slope of a row's log likelihood in its linear predictor is the residual of any family.
        roots = np.sqrt(np.ones(len(model.endog)) if model.weights is None else model.weights)[:, None]
        values, exog = np.column_stack(slopes[: model.density.n_equations]) / roots, model.exogs[0] * roots
        basis = QRFactor.of(exog).basis.apply(exog) / np.sqrt(len(exog)) if exog.size else None
        return _Residuals(_standardised(values), basis)
    result = fits.result(inquiry.ranking.mask(0))
    own = getattr(result, "martingale_residuals" if fits.observations.measure == "partial" else "resid", None)
    rows = len(fits.observations.response)
    if own is None or np.ndim(own) != 1 or len(own) < rows:
        raise AicextError(f"{fits.model_name} has no residual for each row.")
    values = np.asarray(own, dtype=np.float64)
    # A series has no residual where it is missing, and its first residuals may precede its likelihood.
    values = (values[np.isfinite(values)] if np.isfinite(values).sum() >= rows else values)[-rows:]
    grouped = any(getattr(result.model, name, None) is not None for name in ("groups", "strata"))
    return _Residuals(_standardised(inquiry.part.common_order(values)[:, None]), grouped=grouped)


def _standardised(values: FloatArray) -> FloatArray:
    values = np.where(np.isfinite(values), values, 0.0)
    values = values - values.mean(axis=0)
    spread = values.std(axis=0)
    return np.asarray(values / np.where(spread > 0, spread, 1.0))


def _sorted_by_response(inquiry: CheckContext) -> bool:
    """Tell rows that were sorted by the response from a series that grows, which has a clock beside it."""
    part = inquiry.part
    seen, regressors = part.fits.observations, Regressors(part)
    response = part.common_order(seen.response.T).T
    if response.ndim == 2:
        keys = list(response.T[:2])
    elif seen.nominal or regressors.outcomes:
        keys = [pd.factorize(response)[0], pd.factorize(response, sort=True)[0]]
    else:
        keys = [response] if seen.trials is None else [response, response / part.common_order(seen.trials)]
    steps = np.diff(regressors.exog(np.arange(len(regressors.names))), axis=0)
    # A block ends where a factor whose levels stand together changes, or where the cluster does.
    ends = (steps != 0)[:, (steps != 0).mean(axis=0) <= _MOST_CHANGES].any(axis=1)
    if (clusters := inquiry.ranking.problem.clusters) is not None:
        ends |= np.diff(clusters) != 0
    if not any(_in_sorted_runs(np.diff(np.asarray(key, dtype=np.float64)), ends) for key in keys):
        return False
    if isinstance(seen.labels, pd.DatetimeIndex | pd.PeriodIndex) and seen.labels.is_monotonic_increasing:
        return False
    return not (np.maximum((steps > 0).mean(axis=0), (steps < 0).mean(axis=0)) >= _STEPS_OF_A_CLOCK).any()


def _in_sorted_runs(steps: FloatArray, ends: BoolArray) -> bool:
    """Tell whether a response moves one way, but for the known `ends` of blocks or a few long jumps back."""
    onward, back = sorted((steps[steps > 0], -steps[steps < 0]), key=len, reverse=True)
    if back.size == 0:
        return onward.size > 0
    if ends.mean() <= _MOST_CHANGES and np.unique(np.sign(steps[~ends & (steps != 0)])).size == 1:
        return True
    return bool(3 * back.size <= onward.size and np.median(back) >= 3 * np.median(onward))
