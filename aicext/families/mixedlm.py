"""Linear mixed models, by maximum likelihood."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import Any, ClassVar

import numpy as np
from scipy.linalg import block_diag
from statsmodels.genmod.families import links
from statsmodels.regression.mixed_linear_model import (
    MixedLM,
    MixedLMParams,
    MixedLMResults,
    MixedLMResultsWrapper,
)

from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import triangle
from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.errors import AicextError, IncomparableError
from aicext.families import _compat
from aicext.families.adapter import checks
from aicext.families.adapter.arguments import (
    OPTIMIZER_KEYWORDS,
    as_numbers,
    check_keywords,
    named_keywords,
    places_of,
)
from aicext.families.adapter.clustered import with_covariance
from aicext.families.adapter.copies import private_copy
from aicext.families.adapter.covariance import inverse
from aicext.families.adapter.protocol import Adapter
from aicext.families.adapter.records import Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.mle.differences import jacobian
from aicext.mle.least_squares import Rounding, profile_llf
from aicext.mle.numerical import STEP, Optimum, maximize_numerically
from aicext.mle.sandwich import cluster_correction, sandwich
from aicext.mle.status import Status

_ZERO_VARIANCE = 1e-7  # Relative to the residual variance.
_ALIASED_VARIANCE = 1e-11  # Above the rounding error of sums of squares over many groups.
_REML = (
    "A MixedLM fitted by REML, statsmodels' default, is a likelihood of residuals that differ with the fixed "
    "effects, so it cannot be compared. Fit it with reml=False."
)


class MixedAdapter(Adapter):
    """Maximises the profile likelihood of the variance ratios, which is smooth at a variance of 0."""

    formula_keywords: ClassVar[Mapping[str, str]] = {"re_formula": "exog_re"}

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        return checks.observed(model, model.endog, "density")

    def likelihood(self, result: Result) -> Likelihood:
        model = result.model
        checks.check_data(model)
        checks.check_unpenalised(result)
        # The model's own flag is that of its latest fit.
        if result.reml:
            raise IncomparableError(_REML)
        if result.cov_pen is not None:
            raise AicextError("A MixedLM with cov_pen maximises a penalised likelihood. Fit it without.")
        checks.check_unchanged(
            model, np.concatenate(model.endog_li), np.concatenate(model.group_list(model.endog))
        )
        profile = _Profile(model, _free_entries(result))
        given = profile.roots_of(result.params_object)
        optimum = profile.maximize(given)
        found = profile.likelihood(optimum, reached=profile.llf_at(np.asarray(result.fe_params), given))
        # Only the model records fe_pen, and for its latest fit. A penalty that acted leaves this one short.
        if getattr(model, "fe_pen", None) is not None and found.shortfall > 1e-6:
            raise AicextError("A MixedLM with fe_pen maximises a penalised likelihood. Fit it without.")
        return found

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        model = private_copy(result.model)
        profile = _Profile(model, _free_entries(result))
        starts = [result.params_object] + ([] if submodel is None else [_ratios_within(submodel, model)])
        optima = [profile.maximize(profile.roots_of(ratios)) for ratios in starts]
        finished = _result(model, profile, max(optima, key=lambda each: each.llf))
        _compat.unwrapped(finished).freepat = result.freepat
        return finished

    def nests(self, result: Result, submodel: Result) -> bool:
        model, smaller = result.model, submodel.model
        return (
            super().nests(result, submodel)
            and np.array_equal(model.groups, smaller.groups)
            and places_of(smaller.exog_re, model.exog_re) is not None
            and set(smaller.exog_vc.names) <= set(model.exog_vc.names)
        )

    def build(self, model_class: type, endog: Any, exog: Any, keywords: Mapping[str, Any]) -> Model:
        if "vc_formula" in keywords:
            raise AicextError(
                "vc_formula is not supported. Use re_formula for random slopes, or compare results of "
                "smf.mixedlm(...).fit(reml=False)."
            )
        check_keywords(model_class.__name__, keywords, named_keywords(model_class))
        if np.ndim(keywords.get("groups", 0)) != 1:
            raise AicextError("MixedLM needs groups=, the one column that names each row's group.")
        return model_class(as_numbers(endog, model_class), exog, **keywords)

    def check_fit(self, model: Model, fit_kwargs: Mapping[str, Any]) -> None:
        check_keywords("MixedLM.fit", fit_kwargs, ("reml", *OPTIMIZER_KEYWORDS))
        if fit_kwargs.get("reml"):
            raise IncomparableError(_REML)

    def fit(self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]) -> Result:
        self.check_fit(model, fit_kwargs)
        profile = _Profile(model)
        return _result(model, profile, profile.maximize(start))

    def maximum(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Likelihood, np.uint8, FloatArray]:
        self.check_fit(model, fit_kwargs)
        profile = _Profile(model)
        optimum = profile.maximize(start)
        return profile.likelihood(optimum), profile.status(optimum), optimum.params

    def widen(self, model: Model, params: FloatArray, held: BoolArray) -> FloatArray | None:
        return params

    def with_clusters(self, result: Result, clusters: IntArray) -> Result:
        """Fixed effects get the sandwich of Liang and Zeger (1986). Variances keep their own errors."""
        model = result.model
        basis = QRFactor.of(model.exog).basis
        columns = np.column_stack(
            [basis.apply(model.exog), model.endog - model.exog @ np.asarray(result.fe_params)]
        )
        # The columns and residuals, times the inverse of their group's covariance.
        solved = np.empty_like(columns)
        for group, label in enumerate(model.group_labels):
            rows = model.row_indices[label]
            if np.ptp(clusters[rows]):
                raise AicextError(
                    f"The group {str(label)!r} of this MixedLM lies in several clusters, which then cannot "
                    "be independent. Give cluster= a column that keeps each group whole, or leave it out."
                )
            components = [
                matrices[group] @ np.eye(matrices[group].shape[1]) for matrices in model.exog_vc.mats
            ]
            effects = np.hstack([*([model.exog_re[rows]] if model.k_re else []), *components])
            variances = np.repeat(result.vcomp, [each.shape[1] for each in components])
            spread = block_diag(np.asarray(result.cov_re), np.diag(variances)) @ effects.T
            shrunk = np.linalg.solve(
                result.scale * np.eye(len(spread)) + spread @ effects, spread @ columns[rows]
            )
            solved[rows] = (columns[rows] - effects @ shrunk) / result.scale
        bread, nobs = inverse(columns[:, :-1].T @ solved[:, :-1]), len(columns)
        of_effects = sandwich(bread, columns[:, :-1] * solved[:, -1:], np.ones(nobs), clusters)
        of_effects *= cluster_correction(clusters, nobs, len(bread))
        of_variances = np.asarray(result.cov_params())[model.k_fe :, model.k_fe :]
        to_params = block_diag(basis.to_original, np.eye(len(of_variances)))
        covariance = block_diag(of_effects, np.nan_to_num(of_variances))
        new = with_covariance(result, to_params, covariance, clusters)
        errors = np.array(new.bse)
        errors[model.k_fe :][np.isnan(of_variances.diagonal())] = np.nan
        _compat.record(new, bse=errors, bse_fe=errors[: model.k_fe])
        return new

    def link(self, model: Model) -> links.Link:
        return links.Identity()


def _ratios_within(submodel: Result, model: Model) -> MixedLMParams:
    """Return a submodel's variance ratios as those of `model`, with 0 for the effects that it lacks."""
    ratios, known = MixedLMParams(model.k_fe, model.k_re, model.k_vc), submodel.params_object
    places = places_of(submodel.model.exog_re, model.exog_re)
    assert places is not None
    ratios.cov_re, ratios.vcomp = np.zeros((model.k_re, model.k_re)), np.zeros(model.k_vc)
    ratios.cov_re[np.ix_(places, places)] = known.cov_re
    ratios.vcomp[[model.exog_vc.names.index(name) for name in submodel.model.exog_vc.names]] = known.vcomp
    return ratios


def _free_entries(result: Result) -> BoolArray | None:
    """Read the `free` of a fit, where it only holds blocks of covariances at 0."""
    if result.freepat is None:
        return None
    lower, ratios = np.tril_indices(result.k_re), result.params_object
    free: BoolArray = np.append(np.asarray(result.freepat.cov_re)[lower], result.freepat.vcomp) != 0
    pattern = np.tril(result.freepat.cov_re) != 0
    pattern |= pattern.T
    held = np.append(ratios.cov_re[lower], ratios.vcomp)[~free]
    if held.any() or not np.all(result.freepat.fe_params) or (pattern @ pattern != pattern).any():
        raise AicextError("free= is supported only where it makes blocks of random effects independent.")
    return free


@dataclass(frozen=True)
class _Solution:
    """The best fixed effects at given variance ratios, in conditioned coordinates."""

    root: FloatArray
    log_determinant: float

    @property
    def rss(self) -> float:
        return float(self.root[-1, -1] ** 2)

    @property
    def shift(self) -> FloatArray:
        """How far they are from least squares."""
        return np.asarray(np.linalg.solve(self.root[:-1, :-1], self.root[:-1, -1]), dtype=np.float64)


class _Profile:
    """The likelihood as a function of the square roots of the variances over the residual variance.

    Each group is rotated once, so that only as many of its rows as it has random effects depend on them.
    """

    def __init__(self, model: Model, free: BoolArray | None = None) -> None:
        checks.check_finite(model, response=model.endog, design=model.exog, exog_re=model.exog_re)
        self.model, self.nobs, self.lower = model, len(model.endog), np.tril_indices(model.k_re)
        self.free = np.ones(model.k_re2 + model.k_vc, dtype=bool) if free is None else free
        self.rounding = Rounding.of(
            QRFactor.of(np.column_stack([model.exog, model.endog])), self.nobs, self.nobs
        )
        self.basis = self.rounding.exog.basis
        self.columns = self.basis.apply(model.exog)
        self.least_squares = model.endog @ self.columns / self.nobs
        self.change = _random_change(model, mix=bool(self.free.all()))
        self._rotate(np.column_stack([self.columns, model.endog - self.columns @ self.least_squares]))

    def _rotate(self, fixed: FloatArray) -> None:
        """Replace each group's rows of [random effects, `fixed`] by their triangular factor."""
        model, components = self.model, self.model.exog_vc.mats
        self.widths = [max(matrix.shape[1] for matrix in matrices) for matrices in components]
        self.units = np.array(
            [max(abs(matrix).max() for matrix in matrices) or 1.0 for matrices in components]
        )
        size = model.k_re + sum(self.widths)
        rows = np.hstack([np.zeros((self.nobs, size)), fixed])
        if model.k_re:
            rows[:, : model.k_re] = model.exog_re @ self.change
        groups = [model.row_indices[label] for label in model.group_labels]
        for start, unit, matrices in zip(
            model.k_re + np.cumsum([0, *self.widths]), self.units, components, strict=False
        ):
            for group, matrix in zip(groups, matrices, strict=True):
                rows[group, start : start + matrix.shape[1]] = (matrix @ np.eye(matrix.shape[1])) / unit
        roots = np.zeros((len(groups), rows.shape[1], rows.shape[1]))
        lengths = np.array([len(group) for group in groups])
        for length in np.unique(lengths):
            alike = np.flatnonzero(lengths == length)
            root = np.linalg.qr(rows[[groups[place] for place in alike]], mode="r")
            roots[alike, : min(length, rows.shape[1])] = root
        self.random, self.fixed = roots[:, :size, :size].copy(), roots[:, :size, size:].copy()
        self.within = triangle(roots[:, size:, size:].reshape(-1, fixed.shape[1]))

    def _factor(self, roots: FloatArray) -> FloatArray:
        factor = np.zeros((self.model.k_re,) * 2)
        factor[self.lower] = roots[: self.model.k_re2]
        return factor

    def solve(self, roots: FloatArray) -> _Solution:
        """Return the generalised least squares fit."""
        k_re = self.model.k_re
        effects = self.random * np.append(np.ones(k_re), np.repeat(roots[self.model.k_re2 :], self.widths))
        effects[:, :, :k_re] = self.random[:, :, :k_re] @ self._factor(roots)
        covariance = effects @ effects.mT + np.eye(effects.shape[1])
        if effects.shape[1] == 1:
            root = np.sqrt(covariance)
            whitened = self.fixed / root
        else:
            root = np.linalg.cholesky(covariance)
            whitened = np.linalg.solve(root, self.fixed)
        stacked = np.vstack([self.within, whitened.reshape(-1, len(self.within))])
        return _Solution(triangle(stacked), 2 * float(np.log(root.diagonal(axis1=1, axis2=2)).sum()))

    def llf(self, roots: FloatArray) -> float:
        """Return the log likelihood at the best fixed effects and scale."""
        solution = self.solve(roots)
        return float(profile_llf(solution.rss, self.nobs, -solution.log_determinant))

    def llf_at(self, fe_params: FloatArray, roots: FloatArray) -> float:
        """Return the log likelihood at given fixed effects."""
        solution = self.solve(roots)
        shift = (self.model.exog @ fe_params - self.columns @ self.least_squares) @ self.columns / self.nobs
        rss = np.sum((solution.root @ np.append(-shift, 1)) ** 2)
        return float(profile_llf(rss, self.nobs, -solution.log_determinant))

    def maximize(self, start: FloatArray | None) -> Optimum:
        """Return the highest of the peaks found from a small and a large variance, or raise `FitError`."""
        ones = np.append(np.eye(self.model.k_re)[self.lower], np.ones(self.model.k_vc)) * self.free
        directions = np.eye(ones.size)[:, self.free]
        self._check_rounding(0 * ones, self.rounding)
        guesses = [ones * size for size in (0.02, 0.1, 0.3, 1, 3, 10, 100)]
        llfs = np.array([-np.inf, *map(self.llf, guesses), -np.inf])
        peaks = np.flatnonzero((llfs[1:-1] > llfs[:-2]) & (llfs[1:-1] >= llfs[2:]))
        starts = [guesses[place] for place in peaks] + ([] if start is None or ones.size == 1 else [start])
        optimum = max(
            (maximize_numerically(self.llf, first, directions) for first in starts), key=lambda each: each.llf
        )
        # Where the fit within groups is perfect, the maximiser stalls up to three digits short of that.
        self._check_rounding(
            optimum.params, replace(self.rounding, response_norm=1e3 * self.rounding.response_norm)
        )
        checks.check_status(self.model, Status.OK if optimum.converged else Status.NO_MAXIMUM)
        return optimum

    def _check_rounding(self, roots: FloatArray, rounding: Rounding) -> None:
        """Raise `FitError` if the RSS at these variances is that of a perfect fit."""
        solution = self.solve(roots)
        params = self.basis.to_original @ (self.least_squares + solution.shift)
        if rounding.status(solution.rss, params, centred=False) == Status.PERFECT_FIT:
            checks.check_status(self.model, Status.PERFECT_FIT)

    def roots_of(self, ratios: MixedLMParams) -> FloatArray:
        """Return the parameters that stand for statsmodels' variance ratios."""
        inverse = np.linalg.inv(self.change)
        covariance = inverse @ ratios.cov_re @ inverse.T
        factor = np.linalg.cholesky(covariance + 1e-12 * (1 + covariance.trace()) * np.eye(len(covariance)))
        roots = np.append(factor[self.lower], np.sqrt(np.maximum(ratios.vcomp, 0)) * self.units)
        return np.where(self.free, roots, 0.0)

    def ratios(self, roots: FloatArray) -> MixedLMParams:
        """Return statsmodels' parameters. It cannot predict with a variance of exactly 0, so none is."""
        factor = self._factor(roots)
        return MixedLMParams.from_components(
            self.basis.to_original @ (self.least_squares + self.solve(roots).shift),
            self.change @ (factor @ factor.T + 1e-12 * np.eye(len(factor))) @ self.change.T,
            vcomp=(roots[self.model.k_re2 :] ** 2 + 1e-12) / self.units**2,
        )

    def status(self, optimum: Optimum) -> np.uint8:
        """Return the flags of a maximum."""
        deviations = np.linalg.svd(self._factor(optimum.params), compute_uv=False)
        singular = (np.append(deviations, optimum.params[self.model.k_re2 :]) ** 2 < _ZERO_VARIANCE).any()
        aliased = self.basis.kept.size < self.model.k_fe or self.variances <= self.free.sum()
        return (Status.BOUNDARY if singular else Status.OK) | (Status.ALIASED if aliased else Status.OK)

    @cached_property
    def variances(self) -> int:
        """How many variances and covariances the data can tell apart, the residual variance among them.

        The rows' covariance is linear in them, so this is the rank of the matrices that they multiply. A
        component that repeats the random intercept, or has one level per row, adds nothing to it.
        """
        gram, k_re = self.random.mT @ self.random, self.model.k_re
        # Each parameter multiplies Z E Z', where E has ones at these rows and columns.
        entries = [(np.unique([i, j]), np.unique([i, j])[::-1]) for i, j in zip(*self.lower, strict=True)]
        ends = k_re + np.cumsum([0, *self.widths])
        entries += [(np.arange(start, stop),) * 2 for start, stop in pairwise(ends)]
        entries = list(compress(entries, self.free))
        products = np.full((len(entries) + 1,) * 2, float(self.nobs))
        for a, (rows, columns) in enumerate(entries):
            products[a, -1] = products[-1, a] = gram[:, rows, columns].sum()
            for b, (other_rows, other_columns) in enumerate(entries):
                products[a, b] = np.sum(
                    gram[:, rows[:, None], other_rows] * gram[:, columns[:, None], other_columns]
                )
        norms = np.sqrt(np.maximum(products.diagonal(), np.finfo(float).tiny))
        return int((np.linalg.eigvalsh(products / norms / norms[:, None]) > _ALIASED_VARIANCE).sum())

    def likelihood(self, optimum: Optimum, reached: float | None = None) -> Likelihood:
        """Return a maximum with its counts."""
        k = self.basis.kept.size + self.variances
        return Likelihood.flagged(optimum.llf, k, self.nobs, self.status(optimum), reached=reached)


def _random_change(model: Model, *, mix: bool) -> FloatArray:
    """Return the matrix that conditions the columns of the random effects, or only scales them."""
    if not model.k_re:
        return np.empty((0, 0))
    factor = QRFactor.of(model.exog_re)
    if not factor.independent().all():
        raise AicextError(
            "The columns of exog_re are aliased, so their variances have no estimate. Drop some."
        )
    return factor.basis.to_original if mix else np.diag(np.sqrt(factor.total_weight) / factor.norms)


def _result(model: Model, profile: _Profile, optimum: Optimum) -> Result:
    """Return what ``fit(reml=False)`` would, had it reached `optimum`."""

    def packed(roots: FloatArray) -> FloatArray:
        return np.asarray(profile.ratios(roots).get_packed(use_sqrt=False, has_fe=True))

    solution, ratios = profile.solve(optimum.params), profile.ratios(optimum.params)
    scale = solution.rss / profile.nobs
    # The covariance at known variance ratios, plus what their own uncertainty adds.
    known = profile.basis.to_original @ np.linalg.inv(solution.root[:-1, :-1])
    by_roots = jacobian(packed, optimum.params, optimum.basis, STEP)
    normalized = block_diag(known @ known.T, np.zeros((optimum.params.size,) * 2))
    normalized += by_roots @ by_roots.T / scale
    if profile.status(optimum) & Status.BOUNDARY or profile.variances <= profile.free.sum():
        normalized[model.k_fe :] = normalized[:, model.k_fe :] = np.nan

    model.__dict__.update(reml=False, cov_pen=None, fe_pen=None, _freepat=None, _cov_sing=0)
    result = MixedLMResults(model, packed(optimum.params), normalized)
    vars(result).update(
        {
            name: getattr(model, name)
            for name in ("k_fe", "k_re", "k_re2", "k_vc", "use_sqrt", "reml", "cov_pen")
        },
        params_object=ratios,
        fe_params=ratios.fe_params,
        cov_re=scale * ratios.cov_re,
        cov_re_unscaled=ratios.cov_re,
        vcomp=scale * ratios.vcomp,
        scale=scale,
        df_resid=profile.nobs - profile.basis.kept.size,
        method="ML",
        converged=True,
        hist=None,
        freepat=None,
    )
    errors = np.sqrt(scale * np.where(normalized.diagonal() > 0, normalized.diagonal(), np.nan))
    _compat.record(result, llf=optimum.llf, bse=errors, bse_fe=errors[: model.k_fe])
    return MixedLMResultsWrapper(result)


register(MixedLM, MixedAdapter())
