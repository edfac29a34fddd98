"""statsmodels' MixedLM, whose likelihood is read as a `MixedLikelihood` and maximised as one."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from statsmodels.genmod.families import links
from statsmodels.regression.mixed_linear_model import (
    MixedLM,
    MixedLMParams,
    MixedLMResults,
    MixedLMResultsWrapper,
)

from aicext._utils.matrices import block_diagonal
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
from aicext.families.adapter.clustered import clustered_covariance, with_covariance
from aicext.families.adapter.copies import private_copy
from aicext.families.adapter.covariance import standard_errors
from aicext.families.adapter.records import Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.families.adapter.regression import widened
from aicext.families.gaussian import Gaussian
from aicext.families.mixed.adapter import (
    RandomEffectsAdapter,
    by_row,
    check_whole_groups,
    given_modes,
    on_conditioned_columns,
    peak_of,
)
from aicext.families.mixed.likelihood import MixedLikelihood
from aicext.families.mixed.structure import RandomStructure, RandomTerm
from aicext.mle.differences import jacobian
from aicext.mle.numerical import maximize_numerically
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status

_STEP = 1e-5
_LEAST_RATIO = 1e-12  # statsmodels cannot predict with a variance of exactly 0.
_REML = (
    "A MixedLM fitted by REML, statsmodels' default, is a likelihood of residuals that differ with the fixed "
    "effects, so it cannot be compared. Fit it with reml=False."
)


class MixedLmAdapter(RandomEffectsAdapter):
    """Scores a MixedLM by maximum likelihood, and gives back statsmodels' own kind of result."""

    formula_keywords: ClassVar[Mapping[str, str]] = {"re_formula": "exog_re"}

    def mixed(self, model: Model) -> MixedLikelihood:
        return _Translation(model).likelihood

    def groupings(self, model: Model) -> dict[str, int]:
        return {"": model.n_groups}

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
        peak = _MixedLMMaximum.of(result)
        found = peak.likelihood(reached=peak.conditioned.loglike(peak.start))
        # Only the model records fe_pen, and for its latest fit. A penalty that acted leaves this one short.
        if getattr(model, "fe_pen", None) is not None and found.shortfall > 1e-6:
            raise AicextError("A MixedLM with fe_pen maximises a penalised likelihood. Fit it without.")
        return found

    def rowwise(self, result: Result) -> RowFit:
        peak = _MixedLMMaximum.of(result)
        if peak.translation.has_ties:
            raise AicextError(
                "A variance component of this MixedLM has several columns on one row, so it cannot be "
                "refitted to other data. Use AIC, AICc, BIC or HQIC."
            )
        return RowFit(by_row(peak.conditioned), peak.params)

    def given_effects(self, result: Result) -> tuple[Regression, FloatArray]:
        peak = _MixedLMMaximum.of(result)
        return given_modes(peak.conditioned, peak.params)

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        translation = _Translation(private_copy(result.model), _free_blocks(result))
        starts = [translation.params_of(result)]
        if submodel is not None:
            starts.append(translation.params_of(submodel, within=True))
        finished = max(
            (_MixedLMMaximum(translation, start) for start in starts), key=lambda each: each.llf
        ).result()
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
                "vc_formula is not supported. Write random terms in the formula, as in (1 | g / h), with no "
                "model= or groups=, or use re_formula for random slopes."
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
        return _MixedLMMaximum(_Translation(model), start).result()

    def maximum(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Likelihood, np.uint8, FloatArray]:
        self.check_fit(model, fit_kwargs)
        peak = _MixedLMMaximum(_Translation(model), start)
        return peak.likelihood(), peak.status, peak.original.to_original @ peak.params

    def widen(self, model: Model, params: FloatArray, held: BoolArray) -> FloatArray | None:
        return widened(params, held)

    def with_clusters(self, result: Result, clusters: IntArray) -> Result:
        peak, fit = _MixedLMMaximum.of(result), self.rowwise(result)
        check_whole_groups(peak.original.structure.row_groups, clusters)
        covariance = clustered_covariance(
            fit, result, clusters, peak.conditioned.regression.exogs[0].shape[1]
        )
        new = with_covariance(result, peak.jacobian, covariance, clusters)
        _compat.record(new, bse_fe=np.asarray(new.bse)[: result.model.k_fe])
        return new

    def link(self, model: Model) -> links.Link:
        return links.Identity()


def _free_blocks(result: Result) -> list[IntArray] | None:
    """Read the `free` of a fit, where it only holds covariances at 0, as blocks of correlated effects.

    The last block lists the variance components that are free.
    """
    if result.freepat is None:
        return None
    pattern, ratios = np.tril(result.freepat.cov_re) != 0, result.params_object
    pattern |= pattern.T
    components = np.asarray(result.freepat.vcomp) != 0
    held = np.append(ratios.cov_re[~pattern], ratios.vcomp[~components])
    if held.any() or not np.all(result.freepat.fe_params) or (pattern @ pattern != pattern).any():
        raise AicextError("free= is supported only where it makes blocks of random effects independent.")
    return [
        *(np.flatnonzero(row) for row in np.unique(pattern, axis=0) if row.any()),
        np.flatnonzero(components),
    ]


class _Translation:
    """A MixedLM's random effects as random terms, and its parameters as theirs.

    Attributes
    ----------
    blocks : list of ndarray of int
        For each of the first terms, its columns of ``exog_re``.
    components : ndarray of int
        For each later term, its variance component.
    """

    def __init__(self, model: Model, free: list[IntArray] | None = None) -> None:
        checks.check_finite(model, response=model.endog, design=model.exog, exog_re=model.exog_re)
        *blocks, free_components = free or [np.arange(model.k_re), np.arange(model.k_vc)]
        self.model, self.blocks = model, [block for block in blocks if block.size]
        rows = [model.row_indices[label] for label in model.group_labels]
        groups = np.empty(len(model.endog), dtype=np.intp)
        groups[np.concatenate(rows)] = np.repeat(np.arange(len(rows)), list(map(len, rows)))
        terms = [RandomTerm(groups, np.asarray(model.exog_re, float)[:, block]) for block in self.blocks]
        later = [(at, term) for at in free_components for term in _terms_of(model.exog_vc.mats[at], rows)]
        self.components = np.array([at for at, _ in later], dtype=np.intp)
        self.has_ties = np.unique(self.components).size < self.components.size
        regression = Regression(Gaussian(), model.endog, (model.exog, np.ones((groups.size, 1))))
        self.likelihood = MixedLikelihood(regression, RandomStructure(terms + [term for _, term in later]))

    def params_of(self, result: Result, *, within: bool = False) -> FloatArray:
        """Return a fit's estimates; with `within`, a submodel's, with 0 for what it lacks."""
        model, other = self.model, result.model
        fixed, cov_re, vcomp = (
            np.asarray(result.fe_params),
            np.asarray(result.cov_re),
            np.asarray(result.vcomp),
        )
        if within:
            fixed, cov_re, vcomp = np.zeros(model.k_fe), np.zeros((model.k_re,) * 2), np.zeros(model.k_vc)
            effects = np.asarray(places_of(other.exog_re, model.exog_re))
            fixed[places_of(other.exog, model.exog)] = result.fe_params
            cov_re[np.ix_(effects, effects)] = result.cov_re
            vcomp[[model.exog_vc.names.index(name) for name in other.exog_vc.names]] = result.vcomp
        covariances = [cov_re[np.ix_(block, block)] for block in self.blocks]
        roots = self.likelihood.structure.roots_of([*covariances, *vcomp[self.components, None, None]])
        return np.concatenate([fixed, [0.5 * np.log(result.scale)], roots])

    def ratios(self, params: FloatArray, least: float = 0.0) -> MixedLMParams:
        """Return statsmodels' parameters, which are relative to the residual variance, plus `least`."""
        model, structure = self.model, self.likelihood.structure
        scale, cov_re, vcomp = (
            np.exp(2 * params[model.k_fe]),
            np.zeros((model.k_re,) * 2),
            np.zeros(model.k_vc),
        )
        pairs = zip(self.likelihood.covariances(params), structure.changes, strict=True)
        ratios = [covariance / scale + least * change @ change.T for covariance, change in pairs]
        for block, ratio in zip(self.blocks, ratios, strict=False):
            cov_re[np.ix_(block, block)] = ratio
        vcomp[self.components] = np.ravel(ratios[len(self.blocks) :])
        return MixedLMParams.from_components(params[: model.k_fe], cov_re, vcomp=vcomp)

    def tied_directions(self) -> FloatArray:
        """Return the directions in which the roots can move while a component's terms share a variance."""
        structure = self.likelihood.structure
        units = np.ravel(structure.changes[len(self.blocks) :])
        shared = (self.components[:, None] == np.unique(self.components)) / np.abs(units)[:, None]
        return block_diagonal([np.eye(structure.size - units.size), shared])


def _terms_of(matrices: list[Any], rows: list[IntArray]) -> Iterator[RandomTerm]:
    """Yield a variance component as random terms. One will do if no row has two of its columns."""
    order = np.argsort(np.concatenate(rows))
    whole = sparse.csr_array(sparse.block_diag([sparse.coo_array(each) for each in matrices]))[order]
    whole.eliminate_zeros()
    widths = [each.shape[1] for each in matrices]
    groups = np.repeat(np.arange(len(rows)), list(map(len, rows)))[order]
    # Each row's first column among those of its group.
    firsts = (np.cumsum(widths) - widths)[groups]
    if np.diff(whole.indptr).max() <= 1:
        firsts[whole.nonzero()[0]] = whole.indices
        yield RandomTerm(firsts, whole.sum(axis=1)[:, None].astype(np.float64))
        return
    entries = whole.tocoo()
    columns = np.zeros((groups.size, max(widths)))
    columns[entries.row, entries.col - firsts[entries.row]] = entries.data
    yield from (RandomTerm(groups, column[:, None]) for column in columns.T if column.any())


class _MixedLMMaximum:
    """The maximum of a MixedLM's likelihood, with `params` and `start` on the `conditioned` columns."""

    def __init__(self, translation: _Translation, start: FloatArray | None) -> None:
        self.translation, self.original = translation, translation.likelihood
        self.conditioned, self.params, maxima = peak_of(self.original, start)
        self.start = (
            self.params if start is None else on_conditioned_columns(self.original, self.conditioned, start)
        )
        self.llf, self.k, self.status = float(maxima.llf[0]), int(maxima.k[0]), maxima.status[0]
        self._tied_basis: FloatArray | None = None
        checks.check_status(translation.model, self.status)
        if translation.has_ties:
            self._tie_variances()

    @classmethod
    def of(cls, result: Result) -> _MixedLMMaximum:
        """Return the maximum that a user's fit stands for."""
        translation = _Translation(result.model, _free_blocks(result))
        return cls(translation, translation.params_of(result))

    def _tie_variances(self) -> None:
        """Maximise again, now with one variance for all the terms of a component."""
        shared, size = self.translation.tied_directions(), self.conditioned.regression.size
        directions = block_diagonal([np.eye(size), shared])
        start = self.params.copy()
        start[size:] = shared @ np.linalg.lstsq(shared, self.start[-len(shared) :])[0]
        optimum = maximize_numerically(self.conditioned.loglike, start, directions)
        checks.check_status(self.translation.model, Status.OK if optimum.converged else Status.NO_MAXIMUM)
        self.params, self.llf, self._tied_basis = optimum.params, optimum.llf, optimum.basis
        self.k = min(self.k, directions.shape[1])
        # A root this small beside the residuals' is a variance of 0.
        at_zero = np.abs(self.params[size:][self.original.structure.diagonal]) < 3e-4 * np.exp(
            self.params[size - 1]
        )
        self.status = self.status & ~Status.BOUNDARY | (Status.BOUNDARY if at_zero.any() else Status.OK)

    def likelihood(self, reached: float | None = None) -> Likelihood:
        """Return the maximum with its counts."""
        nobs = self.original.regression.endog.size
        return Likelihood.flagged(self.llf, self.k, nobs, self.status, reached=reached)

    def _packed(self, params: FloatArray, least: float = 0.0) -> FloatArray:
        ratios = self.translation.ratios(self.original.to_original @ params, least)
        return np.asarray(ratios.get_packed(use_sqrt=False, has_fe=True))

    @cached_property
    def jacobian(self) -> FloatArray:
        """The derivatives of statsmodels' parameters by `params`."""
        k_fe, steps = self.translation.model.k_fe, np.where(self.params == 0, 1.0, np.abs(self.params))
        steps[self.conditioned.regression.size - 1] = 1.0  # The log of the scale.
        of_ratios = jacobian(self._packed, self.params, np.diag(steps), _STEP)[k_fe:] / steps
        return np.vstack([self.original.to_original[:k_fe], of_ratios])

    def result(self) -> Result:
        """Return what ``fit(reml=False)`` would, had it reached this maximum."""
        model, params, tied = (
            self.translation.model,
            self.original.to_original @ self.params,
            self._tied_basis,
        )
        ratios, scale = self.translation.ratios(params, _LEAST_RATIO), np.exp(2 * params[model.k_fe])
        conditioned = self.conditioned.covariance(self.params) if tied is None else tied @ tied.T
        covariance = self.jacobian @ conditioned @ self.jacobian.T
        if self.status & Status.BOUNDARY or (self.k < self.params.size and tied is None):
            covariance[model.k_fe :] = covariance[:, model.k_fe :] = np.nan

        model.__dict__.update(reml=False, cov_pen=None, fe_pen=None, _freepat=None, _cov_sing=0)
        result = MixedLMResults(model, self._packed(self.params, _LEAST_RATIO), covariance / scale)
        shared = ("k_fe", "k_re", "k_re2", "k_vc", "use_sqrt", "reml", "cov_pen")
        vars(result).update(
            {name: getattr(model, name) for name in shared},
            params_object=ratios,
            fe_params=ratios.fe_params,
            cov_re=scale * ratios.cov_re,
            cov_re_unscaled=ratios.cov_re,
            vcomp=scale * ratios.vcomp,
            scale=scale,
            df_resid=len(model.endog) - self.conditioned.regression.exogs[0].shape[1],
            method="ML",
            converged=True,
            hist=None,
            freepat=None,
        )
        errors = standard_errors(covariance, self.jacobian, result.params.shape)
        _compat.record(result, llf=self.llf, bse=errors, bse_fe=errors[: model.k_fe])
        return MixedLMResultsWrapper(result)


register(MixedLM, MixedLmAdapter())
