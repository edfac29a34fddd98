"""A result that the user fitted, as a candidate like any other."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from aicext._linalg import Factor
from aicext._status import Status, describe
from aicext._types import BoolArray, FloatArray, Result
from aicext.adapters import Adapter, Likelihood, Observations, adapter_for
from aicext.design import Environment, LeftSide, Term, fitted_response, fitted_terms
from aicext.engines.protocol import Estimates, Fits, Scores
from aicext.engines.subject import model_name
from aicext.errors import AicextError
from aicext.families.rowwise import RowFit


class Fitted(Fits):
    """One fitted result. Its only mask is `Fitted.MASKS[0]`."""

    MASKS = np.ones((1, 1), dtype=bool)

    def __init__(self, result: Result, environment: Environment = ()) -> None:
        self._result = result
        # Read now: statsmodels computes these lazily, from state that the user can change.
        self._likelihood = self.adapter.likelihood(result)
        self._observations = self.adapter.observations(result.model)
        self._left = fitted_response(result.model, environment)

    def score(
        self, masks: BoolArray, counts: FloatArray | None = None, endog: FloatArray | None = None
    ) -> Scores:
        rows = np.zeros(len(masks), dtype=np.intp)
        if counts is None and endog is None:
            llf, k = np.array([self._likelihood.llf]), np.array([self._likelihood.k])
            return Scores(llf[rows], k[rows], np.full(len(masks), Status.OK))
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

    @cached_property
    def adapter(self) -> Adapter:
        return adapter_for(type(self._result.model))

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
        return self._likelihood.notes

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
        if getattr(model, "exog", None) is None:
            return ()
        names = map(str, model.exog_names[: model.exog.shape[1]])
        return tuple(Term(name, frozenset({name} - {"const", "Intercept"})) for name in dict.fromkeys(names))

    def term_masks(self, masks: BoolArray) -> BoolArray:
        return np.ones((len(masks), len(self.terms)), dtype=bool)

    def describe(self, masks: BoolArray) -> Sequence[str]:
        return [str(getattr(self._result.model, "formula", None) or self.model_name)] * len(masks)

    def containing(self, masks: BoolArray | None) -> Result:
        return self._result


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
    if describe(Status.ALIASED) in likelihood.notes:
        # Without a dropped column, a pseudo-inverse has shared the effect out and no coefficient is safe.
        dropped = (params == 0) | np.isnan(params)
        aliased = dropped if dropped.any() else ~aliased
        rank = int((~dropped if dropped.any() else Factor.of(result.model.exog).independent()).sum())
        params, cov = np.where(dropped, 0, params), np.where(dropped | dropped[:, None], 0, cov)
    names = _parameter_names(result)
    return Estimates(
        names=tuple(names[position] for position in chosen),
        params=params[None],
        held=np.ones((1, chosen.size), dtype=bool),
        aliased=aliased[None],
        cov=cov[None],
        df_resid=np.array([likelihood.nobs - rank]),
        dispersion=np.array([float(getattr(result, "scale", 1.0))]),
    )


def _parameter_names(result: Result) -> list[str]:
    params = result.params
    if np.ndim(params) == 2:
        # One column of coefficients for each label but the first.
        labels = list(result.model._ynames_map.values())[1:]
        return [f"{label}:{name}" for label in labels for name in result.model.exog_names]
    return [str(name) for name in getattr(params, "index", result.model.data.param_names)]
