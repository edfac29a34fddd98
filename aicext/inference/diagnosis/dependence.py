"""The check for serial correlation: are neighbouring residuals of the best model alike?

The statistic is the sum of the products of neighbouring residuals, which is about normal with mean 0 if the
rows are independent. With clusters it is taken twice: over neighbours in one cluster, and in different ones.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtri

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.design import quote
from aicext.engines.absorbed.rowwise import AbsorbedRegression
from aicext.errors import AicextError
from aicext.families.mixed.adapter import takes_random_terms
from aicext.inference.diagnosis import advice
from aicext.inference.diagnosis.context import CheckContext, CheckResult
from aicext.mell.linear import orthonormal, standardised
from aicext.mle.regression import Regression
from aicext.mle.rowwise import SharedTerms

_CRITICAL_Z = ndtri(0.995)
# A correlation of 0.1 makes the variance of a mean about a fifth larger. Less is not worth a caution.
_LEAST_CORRELATION = 0.1
_FEWEST_PAIRS = 8
# A column marks blocks of rows if it changes at no more than this share of the steps from row to row.
_MOST_CHANGES = 0.25
# A column that moves one way at this share of the steps is taken for time.
_MONOTONE_SHARE = 0.85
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
    absorbed : AbsorbedRegression or None
        The model, if it has effects that `basis` leaves out, but whose part in the fit is known.
    """

    values: FloatArray
    basis: FloatArray | None = None
    grouped: bool = False
    absorbed: AbsorbedRegression | None = None

    def correlation(self, first: IntArray, second: IntArray) -> tuple[float, bool]:
        """Return the correlation over these pairs of rows, and whether it calls for caution."""
        squares = (self.values**2).sum(axis=1)
        if first.size < _FEWEST_PAIRS or not squares.any():
            return np.nan, False
        products = np.einsum("ij,ij->i", self.values[first], self.values[second])
        if self.basis is not None:
            # Fitting makes the residuals of similar rows negatively correlated, by the entry of the hat
            # matrix. The two rows of a level with its own coefficient are exact opposites.
            leverage, hat = (self.basis**2).sum(axis=1), np.vecdot(self.basis[first], self.basis[second])
            if self.absorbed is not None:
                levels, precision = self.absorbed.levels, self.absorbed.precision
                equations, dummies = levels.equations(precision), levels.dummies(np.sqrt(precision))
                leverage += precision * equations.variances
                hat += equations.products(dummies[first], dummies[second])
            variances = squares / np.maximum(1 - leverage, 1e-8)
            products += hat * (variances[first] + variances[second]) / 2
        size = np.sqrt(squares[first].sum() * squares[second].sum())
        correlation = float(np.clip(products.sum() / size, -1, 1)) if size else 0.0
        # The sum of squared products is a variance that allows for unequal spreads. For rare events it is
        # too small, so the variance under equal spreads is a floor.
        variance = max(products @ products, size**2 / first.size / self.values.shape[1])
        # Residuals within a small group are negatively correlated by construction.
        strength = correlation if self.grouped else abs(correlation)
        clear = abs(products.sum()) > _CRITICAL_Z * np.sqrt(variance)
        return correlation, bool(clear and strength >= _LEAST_CORRELATION)


def dependence(context: CheckContext) -> CheckResult:
    """Test the correlation of each residual with the next, within and between any clusters."""
    if not context.may_read_rows:
        return context.rows_not_read
    observations = context.candidates.observations
    if observations.freq is not None and not context.sampled and observations.freq.max() > 1:
        return CheckResult(None, np.nan, "Rows with frequency weights have no order in which to look for it.")
    if not observations.ordered:
        return CheckResult(None, np.nan, "The values come in no order in which to look for it.")
    certain = observations.measure == "mass" and context.ranking.llf[0] > _CERTAIN
    if certain or context.ranking.k[0] >= len(observations.response):
        return CheckResult(None, np.nan, "The best model reproduces every row, so it leaves no residuals.")
    residuals, clusters = _residuals(context), context.ranking.problem.clusters
    rows = np.arange(len(residuals.values))
    if clusters is None or clusters.size != rows.size:
        clusters = rows
    apart = np.flatnonzero(np.diff(clusters))
    between, dependent_between = residuals.correlation(apart, apart + 1)
    by_cluster = np.argsort(clusters, kind="stable")
    together = np.flatnonzero(np.diff(clusters[by_cluster]) == 0)
    within, dependent_within = residuals.correlation(by_cluster[together], by_cluster[together + 1])
    value = between if dependent_between or np.isnan(within) else within
    if np.isnan(value):
        return CheckResult(None, value, "There are too few residuals to tell.")
    if (dependent_between or dependent_within) and _sorted_by_response(context):
        return CheckResult(
            None,
            value,
            "The rows are sorted by the response, throughout or in blocks, which alone makes neighbouring "
            "residuals alike. Their order says nothing of dependence, unless it is also that of time.",
        )
    if dependent_between:
        return CheckResult(False, value, _serial_in_words(context, between, clustered=together.size > 0))
    if dependent_within:
        return _within_clusters(context, within)
    where = "rows of a cluster" if np.isfinite(within) else "rows"
    # Effects of groups make residuals negatively correlated, so only a positive correlation was tested.
    what = "positive correlation" if residuals.grouped else "correlation"
    return CheckResult(
        True, value, f"The residuals of neighbouring {where} show no clear {what} ({value:z.2f})."
    )


def _serial_in_words(context: CheckContext, correlation: float, clustered: bool) -> str:
    found = (
        f"The residuals of neighbouring rows{' in different clusters' * clustered} have a correlation of "
        f"{correlation:.2f}, which the best model does not allow for."
    )
    effect = (
        f"So {context.criterion.label} tends to favour large models, and its weights are too confident."
        if correlation > 0
        else f"So the weights of {context.criterion.label} cannot be taken at face value."
    )
    if not context.rows_independent or context.candidates.mixed is not None:
        return f"{found} {effect} Model what the neighbours share, such as a lag or a slope by group."
    if context.candidates.observations.nominal:
        found += " Labels that were sorted within groups look the same, and are harmless."
    groups = "give wider clusters" if clustered else "give cluster= or model the groups"
    return (
        f"{found} {effect} If the rows are a series, model its lags or its errors; if they come in groups, "
        f"{groups}; if they are sorted by a variable, look for a term in it that is missing."
    )


def _within_clusters(context: CheckContext, correlation: float) -> CheckResult:
    found = (
        f"Within a cluster, neighbouring residuals have a correlation of {correlation:.2f}. Measured biases "
        "and resamples allow for that"
    )
    if context.criterion.measured:
        return CheckResult(True, correlation, f"{found}, and so does the ranking.")
    way_out = advice.sentence(
        _random_term(context) if correlation > 0 else "", advice.leave_out(context.ranking)
    )
    return CheckResult(
        False, correlation, f"{found}, but {context.criterion.label} counts every row as new.{way_out}"
    )


def _random_term(context: CheckContext) -> str:
    """Offer a random intercept for the clusters, if the best model could take one."""
    fits = context.candidates
    has_parts = fits.design is not None and any(each.parts for each in fits.design.responses)
    if (
        has_parts
        or advice.has_nested_effects(context.ranking)
        or fits.observations.freq is not None
        or not takes_random_terms(fits.adapter, fits.regression)
    ):
        return ""
    column = fits.argument_column("cluster")
    name = "g" if column is None else quote(column)
    return f"the random term (1 | {name}) in the formulas" + ", where g names the clusters" * (column is None)


def _residuals(context: CheckContext) -> _Residuals:
    fits = context.candidates
    if fits.mixed is not None:
        given, params = context.given_effects
        d1, _ = given.density.derivatives(given.endog, given.predictors(params), given.weights)
        values = d1[0] / np.sqrt(1.0 if given.weights is None else given.weights)
        return _Residuals(_standardised(context.group.common_order(values)[:, None]), grouped=True)
    if context.rows_independent:
        winner = context.winner
        if isinstance(winner.model, SharedTerms):
            # They sum to 0 within each stratum, as those of a model with effects of groups do.
            return _Residuals(_standardised(winner.model.residuals(winner.params)[:, None]), grouped=True)
        if isinstance(winner.model, AbsorbedRegression):
            within = standardised(winner, winner.model.regression)
            return _Residuals(_standardised(within.residuals[:, None]), within.basis, absorbed=winner.model)
        if not isinstance(winner.model, Regression):
            # Any function of a row that has a mean of 0 will do, and its gradient has.
            return _Residuals(_standardised(winner.score_obs[:, :1]))
        model = winner.model
        with np.errstate(all="ignore"):
            d1, _ = model.density.derivatives(model.endog, model.predictors(winner.fit.params), model.weights)
        # The derivative of a row's log likelihood in its linear predictor is the residual of any family.
        roots = np.sqrt(np.ones(len(model.endog)) if model.weights is None else model.weights)[:, None]
        values, exog = np.column_stack(d1[: model.density.n_equations]) / roots, model.exogs[0] * roots
        basis = orthonormal(exog, np.ones(len(exog))) if exog.size else None
        return _Residuals(_standardised(values), basis)
    result = fits.result(context.ranking.mask(0))
    own = fits.adapter.residuals(result)
    rows = len(fits.observations.response)
    if own is None or np.ndim(own) != 1 or len(own) < rows:
        raise AicextError(f"{fits.model_name} has no residual for each row.")
    values = np.asarray(own, dtype=np.float64)
    # A series has no residual where it is missing, and its first residuals may precede its likelihood.
    values = (values[np.isfinite(values)] if np.isfinite(values).sum() >= rows else values)[-rows:]
    grouped = any(getattr(result.model, name, None) is not None for name in ("groups", "strata"))
    return _Residuals(_standardised(context.group.common_order(values)[:, None]), grouped=grouped)


def _standardised(values: FloatArray) -> FloatArray:
    values = np.where(np.isfinite(values), values, 0.0)
    values = values - values.mean(axis=0)
    spread = values.std(axis=0)
    return np.asarray(values / np.where(spread > 0, spread, 1.0))


def _sorted_by_response(context: CheckContext) -> bool:
    """Tell rows that were sorted by the response from a series that grows, which has a time beside it."""
    group = context.group
    observations, regressors = group.candidates.observations, group.regressors
    response = group.common_order(observations.response.T).T
    # What the rows may have been sorted by: either count, the labels in either order, or a count or share.
    if response.ndim == 2:
        keys = list(response.T[:2])
    elif observations.nominal or regressors.outcomes:
        keys = [pd.factorize(response)[0], pd.factorize(response, sort=True)[0]]
    else:
        keys = (
            [response]
            if observations.trials is None
            else [response, response / group.common_order(observations.trials)]
        )
    steps = np.diff(regressors.exog(np.arange(len(regressors.names))), axis=0)
    # A block ends where a factor whose levels stand together changes, or where the cluster does.
    ends = (steps != 0)[:, (steps != 0).mean(axis=0) <= _MOST_CHANGES].any(axis=1)
    if (clusters := context.ranking.problem.clusters) is not None:
        ends |= np.diff(clusters) != 0
    if regressors.absorbed is not None:
        for new_level in np.diff(regressors.absorbed.levels().codes) != 0:
            ends |= new_level & (new_level.mean() <= _MOST_CHANGES)
    if not any(_in_sorted_runs(np.diff(np.asarray(key, dtype=np.float64)), ends) for key in keys):
        return False
    if (
        isinstance(observations.labels, pd.DatetimeIndex | pd.PeriodIndex)
        and observations.labels.is_monotonic_increasing
    ):
        return False
    return not (np.maximum((steps > 0).mean(axis=0), (steps < 0).mean(axis=0)) >= _MONOTONE_SHARE).any()


def _in_sorted_runs(steps: FloatArray, ends: BoolArray) -> bool:
    """Tell whether a response moves one way, but for the known `ends` of blocks or a few long jumps back."""
    forward, back = sorted((steps[steps > 0], -steps[steps < 0]), key=len, reverse=True)
    if back.size == 0:
        return forward.size > 0
    if ends.mean() <= _MOST_CHANGES and np.unique(np.sign(steps[~ends & (steps != 0)])).size == 1:
        return True
    return bool(3 * back.size <= forward.size and np.median(back) >= 3 * np.median(forward))
