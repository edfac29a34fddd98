"""A result that the user fitted, as a candidate like any other."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, Model, Result
from aicext.design import Environment, LeftSide, Term, fitted_response, fitted_terms
from aicext.engines.protocol import CandidateSet, Estimates, Scores
from aicext.engines.subject import model_name
from aicext.errors import AicextError, quiet
from aicext.families.adapter import Adapter, Likelihood, Observations, adapter_for
from aicext.families.adapter.checks import RESTRICTED, check_near_maximum
from aicext.families.adapter.protocol import LLF_TOLERANCE, distance
from aicext.families.adapter.registry import adapter_of
from aicext.families.adapter.stock import has_fixed_scale
from aicext.families.adapter.traits import row_traits
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status, describe

_NEGLIGIBLE = 1e-3  # A gain in log likelihood that is not worth replacing the user's result for.


class FittedCandidate(CandidateSet):
    """One fitted result, finished if it is short of its maximum. Its only mask is `FittedCandidate.MASKS[0]`.

    A result that has no maximum, or cannot be taken to it, raises `FitError`.
    """

    MASKS = np.ones((1, 1), dtype=bool)

    def __init__(self, result: Result, environment: Environment = ()) -> None:
        self._result, self._adapter = result, adapter_of(result.model)
        # Read now: statsmodels computes these lazily, from state that the user can change.
        self._likelihood = self.adapter.likelihood(result)
        self._observations = self.adapter.observations(result.model)
        self._left = fitted_response(result.model, environment)
        self._given_llf = self._likelihood.llf - self._likelihood.shortfall
        self._finished = False
        if self._likelihood.shortfall > _NEGLIGIBLE:
            self._finish(None)
            check_near_maximum(result.model, self._likelihood, RESTRICTED)

    def lift_above(self, rivals: Sequence[FittedCandidate]) -> None:
        """Fit again from each submodel among `rivals` that scores higher, which shows a higher peak."""
        for rival in sorted(rivals, key=lambda each: -each._likelihood.llf):
            below = self.lies_below(rival.adapter, rival._likelihood.llf, rival.k)
            if below and self.adapter.nests(self._result, rival._result):
                self._finish(rival._result)

    def lies_below(self, adapter: Adapter, llf: float, k: int) -> bool:
        """Tell whether a fit of the same kind scores higher with fewer parameters, as no submodel can."""
        return type(adapter) is type(self.adapter) and k < self.k and llf > self._likelihood.llf + _NEGLIGIBLE

    def _finish(self, submodel: Result | None) -> None:
        with quiet():
            result = self.adapter.finish(self._result, submodel)
            if result is None:
                return
            likelihood = self.adapter.likelihood(result)
        if submodel is None or likelihood.llf > self._likelihood.llf + _NEGLIGIBLE:
            self._result, self._likelihood, self._finished = result, likelihood, True

    def reporting(self, result: Result) -> FittedCandidate:
        """Return this candidate with `result`, the same fit with another covariance, in place of its own."""
        other = copy.copy(self)
        other._result = result
        vars(other).pop("_estimates", None)
        return other

    @property
    def k(self) -> int:
        """The number of estimated parameters."""
        return self._likelihood.k

    def score(
        self, masks: BoolArray, counts: FloatArray | None = None, endog: FloatArray | None = None
    ) -> Scores:
        rows = np.zeros(len(masks), dtype=np.intp)
        if counts is None and endog is None:
            llf, k = np.array([self._likelihood.llf]), np.array([self._likelihood.k])
            return Scores(llf[rows], k[rows], np.full(len(masks), self._likelihood.status))
        maxima = self._rowwise.model.maximize(
            self._rowwise.params,
            counts=None if counts is None else counts[None],
            endog=None if endog is None else endog[None],
        )
        return Scores(maxima.llf[rows], maxima.k[rows], maxima.status[rows])

    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        if counts is not None:
            raise AicextError(
                "The coefficients of a result that was fitted elsewhere cannot be resampled. "
                "Give compare the formulas and the data instead."
            )
        return Estimates.join([self._estimates] * len(masks))

    @cached_property
    def _estimates(self) -> Estimates:
        return _read(self._result, self.adapter, self._likelihood, self.adapter.covariance(self._result))

    def result(self, mask: BoolArray) -> Result:
        return self._result

    def rowwise(self, mask: BoolArray) -> RowFit:
        return self._rowwise

    @cached_property
    def _rowwise(self) -> RowFit:
        return self.adapter.rowwise(self._result)

    @property
    def adapter(self) -> Adapter:
        return self._adapter

    @property
    def model_name(self) -> str:
        return model_name(type(self._result.model), getattr(self._result.model, "family", None))

    @property
    def nobs(self) -> float:
        return self._likelihood.nobs

    @property
    def observations(self) -> Observations:
        return self._observations

    @property
    def notes(self) -> tuple[str, ...]:
        # The flags reach the table through `score`.
        flags = describe(self._likelihood.status).split("; ")
        notes = tuple(note for note in self._likelihood.notes if note not in flags)
        gain = self._likelihood.llf - self._given_llf
        if self._finished and gain > LLF_TOLERANCE:
            notes += (f"its fit stopped {distance(gain)} below the maximum, and was finished",)
        return notes

    @property
    def traits(self) -> tuple[str, ...]:
        return traits_of(self._result)

    @property
    def left(self) -> LeftSide | None:
        return self._left

    def original(self) -> FloatArray:
        assert self.left is not None
        return np.asarray(self.left.original())

    def jacobian(self) -> FloatArray:
        assert self.left is not None
        return self.left.jacobian()

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms of its formula; for a fit to arrays, one term per column."""
        model = self._result.model
        terms = fitted_terms(model)
        if terms is not None:
            return terms
        names = _column_names(model)
        return tuple(Term(name, frozenset({name} - {"const", "Intercept"})) for name in dict.fromkeys(names))

    def term_masks(self, masks: BoolArray) -> BoolArray:
        return np.ones((len(masks), len(self.terms)), dtype=bool)

    def describe(self, masks: BoolArray) -> Sequence[str]:
        return [name_of(self._result)] * len(masks)

    def containing(self, masks: BoolArray | None) -> Result:
        return self._result


def name_of(result: Result) -> str:
    """Return a result's formula, or else the name of its model."""
    model = result.model
    return str(getattr(model, "formula", None) or model_name(type(model), getattr(model, "family", None)))


def traits_of(result: Result) -> tuple[str, ...]:
    """Return what may tell a result from others of the same name."""
    model = result.model
    traits = [model_name(type(model), getattr(model, "family", None))]
    # A class that has no adapter is refused later, under the label that is being made here.
    with suppress(AicextError):
        traits += adapter_for(type(model)).traits(model)
    traits += row_traits(model)
    if has_fixed_scale(result):
        traits.append(f"scale={result.scale:g}")
    if constraints := getattr(result, "k_constr", 0):
        traits.append(f"constraints={constraints:g}")
    if getattr(model, "formula", None) is None:
        traits.append(" + ".join(_column_names(model)))
    return tuple(filter(None, traits))


def _column_names(model: Model) -> list[str]:
    exog = getattr(model, "exog", None)
    if exog is None:
        return []
    labelled = getattr(getattr(getattr(model, "data", None), "orig_exog", None), "columns", None)
    return list(map(str, model.exog_names[: exog.shape[1]] if labelled is None else labelled))


def estimates_of(result: Result, adapter: Adapter) -> Estimates:
    """Read the regression coefficients of a result of ``adapter.fit``."""
    return _read(
        result, adapter, adapter.likelihood(result), np.asarray(result.cov_params(), dtype=np.float64)
    )


def _read(result: Result, adapter: Adapter, likelihood: Likelihood, cov: FloatArray) -> Estimates:
    chosen = np.flatnonzero(adapter.coefficients(result))
    params = np.asarray(result.params, dtype=np.float64).ravel(order="F")[chosen]
    cov = cov[np.ix_(chosen, chosen)]
    aliased, rank = np.zeros(chosen.size, dtype=bool), min(chosen.size, likelihood.k)
    if likelihood.status & Status.ALIASED and not _has_full_rank(result.model, chosen.size):
        # Without a dropped column, a pseudo-inverse has shared the effect out and no coefficient is safe.
        dropped = (params == 0) | np.isnan(params)
        aliased = dropped if dropped.any() else ~aliased
        rank = int((~dropped if dropped.any() else QRFactor.of(result.model.exog).independent()).sum())
        params, cov = np.where(dropped, 0, params), np.where(dropped | dropped[:, None], 0, cov)
    names = _parameter_names(result)
    return Estimates(
        names=tuple(names[position] for position in chosen),
        params=params[None],
        held=np.ones((1, chosen.size), dtype=bool),
        aliased=aliased[None],
        cov=cov[None],
        # A clustered covariance has the degrees of freedom of its clusters, less one.
        df_resid=np.array([min(likelihood.nobs - rank, getattr(result, "df_resid_inference", np.inf))]),
        dispersion=np.array([float(getattr(result, "scale", 1.0))]),
    )


def _has_full_rank(model: Model, coefficients: int) -> bool:
    """Tell whether the coefficients are those of independent columns, so that only variances are aliased."""
    exog = model.exog
    return exog is not None and exog.shape[1] == coefficients and bool(QRFactor.of(exog).independent().all())


def _parameter_names(result: Result) -> list[str]:
    params = result.params
    if np.ndim(params) == 2:
        # One column of coefficients for each label but the first.
        labels = list(result.model._ynames_map.values())[1:]
        return [f"{label}:{name}" for label in labels for name in result.model.exog_names]
    return [str(name) for name in getattr(params, "index", result.model.data.param_names)]
