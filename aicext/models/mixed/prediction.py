"""A mixed model's three kinds of mean, which differ under any link but the identity.

With h the inverse link, the mean of a row is h(xβ) in a group whose effects are 0, h(xβ + zb) in a group
whose effects b have been estimated, and the expectation of h(xβ + zb) over all the groups there might be.

Which is wanted shows in the values by row: `COLUMNS` asks for the last, and with `CODES` for the second.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse.linalg import splu
from statsmodels.genmod.families import links

from aicext._utils.blocks import blocks
from aicext._utils.types import FloatArray, Result
from aicext.errors import AicextError, check_choice, warn
from aicext.families.adapter.protocol import POSITIVE, UNIT
from aicext.families.mixed.adapter import MEANINGS, given_modes
from aicext.mle.prediction import standardised_gradient, total_offset

if TYPE_CHECKING:
    from aicext.models.mixed.model import MixedModel

COLUMNS, CODES = "random_columns", "random_codes"

_CELLS = 1 << 21
_STEP = 1e-5


def random_rows(model: MixedModel, frame: pd.DataFrame | None, random: str) -> dict[str, FloatArray]:
    """Return what a kind of mean needs to know of new rows, or with None of the fitted ones."""
    check_choice("random", random, MEANINGS)
    terms = model.random.terms
    if random == "zero":
        return {}
    values = {
        COLUMNS: np.hstack([each.columns if frame is None else each.new_columns(frame) for each in terms])
    }
    if random == "known":
        codes = [each.codes if frame is None else each.new_codes(frame) for each in terms]
        values[CODES] = np.column_stack(codes).astype(np.float64)
        if count := np.count_nonzero((values[CODES] < 0).any(axis=1)):
            warn(f"{count:,} of the new rows are of groups that the fit has not seen. Their effects are 0.")
    return values


def mean_response(
    model: MixedModel, params: FloatArray, exog: FloatArray, row_values: Mapping[str, FloatArray]
) -> FloatArray:
    """Return the means, shape (rows, 1), or the probability of each label."""
    internal = model._parameters.for_regression(params)
    eta = _predictors(model, internal, exog, row_values)
    if COLUMNS not in row_values:
        return _mean(model, eta)
    if CODES in row_values:
        modes = model._conditioned_likelihood.modes(model._condition(params))
        effects = _effects_matrix(model, row_values) @ np.concatenate(modes, axis=None)
        return _mean(model, [eta[0] + np.where(_complete(row_values), effects, np.nan), *eta[1:]])
    return _mean_over_groups(model, eta, np.sqrt(_prior_variances(model, internal, row_values).sum(axis=1)))


def variance_of_mean(result: Result, exog: FloatArray, row_values: Mapping[str, FloatArray]) -> FloatArray:
    """Return the variance of `mean_response`. That of a known group includes the doubt about its effects.

    References
    ----------
    Booth, J. G. and Hobert, J. P. (1998). Standard errors of prediction in generalized linear mixed models.
    Journal of the American Statistical Association 93, 262-272.
    """
    model, layout = result.model, result._parameters

    def predict(conditioned: FloatArray, shift: float = 0.0) -> FloatArray:
        values = {**row_values, "offset": row_values.get("offset", np.zeros(1)) + shift}
        return mean_response(model, layout.from_conditioned(conditioned), exog, values)

    params = result._conditioned_params
    variance = (standardised_gradient(predict, params, result._conditioned_cov) ** 2).sum(axis=-1)
    if CODES not in row_values:
        return np.asarray(variance)
    effects = _variance_of_effects(model, params, row_values)
    step = _STEP * (np.sqrt(np.nanmax(effects, initial=0)) or 1.0)
    slope = (predict(params, step) - predict(params, -step)) / (2 * step)
    return np.asarray(variance + slope**2 * effects[:, None])


def _predictors(
    model: MixedModel, params: FloatArray, exog: FloatArray, row_values: Mapping[str, FloatArray]
) -> list[FloatArray]:
    """Return the predictors at effects of 0. A later one is constant, unless it is the zero part."""
    regression = model.conditional.regression
    designs = [each[:1] for each in regression.exogs]
    thresholds = designs[0][:, : designs[0].shape[1] - exog.shape[1]]
    designs[0] = np.hstack([thresholds.repeat(len(exog), axis=0), exog])
    if "exog_infl" in row_values:
        designs[1] = np.reshape(row_values["exog_infl"], (len(exog), -1))
    coefficients = np.split(params, np.cumsum([each.shape[1] for each in designs]))
    eta = [design @ own for design, own in zip(designs, coefficients, strict=False)]
    return list(np.broadcast_arrays(eta[0] + total_offset(row_values), *eta[1:]))


def _mean(model: MixedModel, eta: list[FloatArray]) -> FloatArray:
    conditional = model.conditional
    density, labels = conditional.regression.density, conditional.adapter.outcomes(conditional.model)
    with np.errstate(all="ignore"):
        if not labels:
            return density.mean(eta)[:, None]
        codes = (np.full(eta[0].shape, float(code)) for code in range(len(labels)))
        return np.exp(np.column_stack([density.logpdf(code, eta, None) for code in codes]))


def _mean_over_groups(model: MixedModel, eta: list[FloatArray], deviation: FloatArray) -> FloatArray:
    """Integrate over a normal shift of the predictor. For such smooth integrands an even grid is best."""
    conditional = model.conditional
    if conditional.adapter.scale_name(conditional.model) == "identity":
        return _mean(model, eta)
    if np.isfinite(conditional.regression.density.limits).any():
        raise AicextError(
            "There is no mean over groups under this link, since normal effects can take its predictor out "
            'of range. Use random="zero" or "known", or another link.'
        )
    largest = float(np.nanmax(deviation, initial=0))
    # Under a log link the integrand's peak lies `deviation` standard units out.
    step, reach = 0.5 / max(largest, 1), 7 + min(largest, 30)
    nodes = np.arange(-reach, reach, step)
    total = np.zeros(1)
    for node, weight in zip(nodes, stats.norm.pdf(nodes) * step, strict=True):
        total = total + weight * _mean(model, [eta[0] + node * deviation, *eta[1:]])
    return total


def _term_columns(model: MixedModel, row_values: Mapping[str, FloatArray]) -> list[FloatArray]:
    ends = np.cumsum([len(term.names) for term in model.random.terms])
    return np.split(row_values[COLUMNS], ends[:-1], axis=1)


def _complete(row_values: Mapping[str, FloatArray]) -> Any:
    return ~np.isnan(row_values[COLUMNS]).any(axis=1) & ~np.isnan(row_values[CODES]).any(axis=1)


def _prior_variances(
    model: MixedModel, params: FloatArray, row_values: Mapping[str, FloatArray]
) -> FloatArray:
    """Return z'Σz for each row and term."""
    pairs = zip(_term_columns(model, row_values), _term_roots(model, params), strict=True)
    return np.column_stack([((columns @ root) ** 2).sum(axis=1) for columns, root in pairs])


def _term_roots(model: MixedModel, params: FloatArray) -> list[FloatArray]:
    return model.likelihood.structure.term_roots(params[-model.likelihood.structure.size :])


def _effects_matrix(
    model: MixedModel, row_values: Mapping[str, FloatArray], roots: list[FloatArray] | None = None
) -> Any:
    """Return the sparse Z, or with `roots` ZΛ, of all the fitted groups' effects. New groups get zeros."""
    pieces = []
    for at, (term, columns) in enumerate(
        zip(model.random.terms, _term_columns(model, row_values), strict=True)
    ):
        codes, width = row_values[CODES][:, at], columns.shape[1]
        rows = np.flatnonzero((codes >= 0) & _complete(row_values))
        values = columns[rows] if roots is None else columns[rows] @ roots[at]
        places = codes[rows, None].astype(np.intp) * width + np.arange(width)
        shape = len(codes), len(term.levels) * width
        pieces.append(sparse.csr_array((values.ravel(), (rows.repeat(width), places.ravel())), shape))
    return sparse.hstack(pieces, format="csr")


def _variance_of_effects(
    model: MixedModel, params: FloatArray, row_values: Mapping[str, FloatArray]
) -> FloatArray:
    """Return the variance of zb given the data, from the curvature at the modes of all the effects."""
    roots, (given, own) = _term_roots(model, params), given_modes(model._conditioned_likelihood, params)
    _, second = given.density.derivatives(given.endog, given.predictors(own), given.weights)
    fitted = _effects_matrix(model, random_rows(model, None, "known"), roots)
    precision = fitted.T @ sparse.diags_array(-second[0][0]) @ fitted + sparse.eye_array(fitted.shape[1])
    solver = splu(sparse.csc_array(precision), permc_spec="MMD_AT_PLUS_A")
    # Rows with the same groups and slopes share one solution.
    both = np.nan_to_num(np.hstack([row_values[COLUMNS], row_values[CODES]]), nan=-1)
    _, first, alike = np.unique(both, axis=0, return_index=True, return_inverse=True)
    wanted, variances = _effects_matrix(model, row_values, roots)[first], np.empty(first.size)
    for block in blocks(first.size, _CELLS // fitted.shape[1] + 1):
        dense = wanted[block].toarray().T
        variances[block] = (dense * solver.solve(dense)).sum(axis=0)
    unseen = (_prior_variances(model, params, row_values) * (row_values[CODES] < 0)).sum(axis=1)
    return np.asarray(variances[alike.ravel()] + unseen)


@dataclass(frozen=True, eq=False)
class MixedPrediction:
    """Predicted means with their standard errors.

    Attributes
    ----------
    predicted_mean, se_mean : ndarray
    meaning : str
        Which kind of mean they are.
    """

    predicted_mean: FloatArray
    se_mean: FloatArray
    row_labels: pd.Index[Any]
    meaning: str
    mean_range: tuple[float, float]

    def conf_int(self, alpha: float = 0.05) -> FloatArray:
        """Return limits that stay in the mean's range, since they are found on its log or logit."""
        link = {POSITIVE: links.Log(), UNIT: links.Logit()}.get(self.mean_range, links.Identity())
        error = stats.norm.isf(alpha / 2) * self.se_mean * link.deriv(self.predicted_mean)
        return np.asarray(link.inverse(link(self.predicted_mean)[:, None] + error[:, None] * [-1, 1]))

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``mean``, ``mean_se``, ``mean_ci_lower`` and ``mean_ci_upper``."""
        values = np.column_stack([self.predicted_mean, self.se_mean, self.conf_int(alpha)])
        names = pd.Index(["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"], name=self.meaning)
        return pd.DataFrame(values, self.row_labels, names)
