"""A user's own subclass of GenericLikelihoodModel, of which only the log likelihood is known."""

from __future__ import annotations

import inspect
import io
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import numpy as np
from statsmodels.base.data import handle_data

from aicext._linalg import RANK_TOLERANCE
from aicext._status import Status
from aicext._types import BoolArray, FloatArray, Model, Result
from aicext.adapters import checks
from aicext.adapters.arguments import (
    COVARIANCE_KEYWORDS,
    OPTIMIZER_KEYWORDS,
    as_numbers,
    check_keywords,
    named_keywords,
)
from aicext.adapters.covariance import carry_over, check_cov_type, inverse_twin, observed_twin
from aicext.adapters.edges import climb_to_edges
from aicext.adapters.numerical import Summit, finite_or_lowest
from aicext.adapters.numerical_rows import NumericalRows
from aicext.adapters.parameters import Layout
from aicext.adapters.protocol import Adapter, Likelihood, Observations
from aicext.adapters.regression import widened
from aicext.errors import AicextError, FitError, quiet
from aicext.families.rowwise import RowFit


class GenericAdapter(Adapter):
    """Climbs on from the class's own fit."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        return checks.observed(model, model.endog, None)

    def likelihood(self, result: Result) -> Likelihood:
        summit, short = self._summit_of(result)
        return _counted(result.model, summit).noting(short)

    def rowwise(self, result: Result) -> RowFit:
        return _rowwise(result.model, self._summit_of(result)[0])

    def build(self, model_class: type, endog: Any, exog: Any, keywords: Mapping[str, Any]) -> Model:
        check_keywords(model_class.__name__, keywords, named_keywords(model_class, inherited=True))
        try:
            inspect.signature(model_class).bind(endog, exog, **keywords)
        except TypeError as error:
            raise AicextError(
                f"{model_class.__name__}(endog, exog) cannot be built from a formula: {error}. Give its "
                "other arguments in model_kwargs, or fit it yourself and pass the results to aicext.compare."
            ) from None
        return model_class(as_numbers(endog, model_class), exog, **keywords)

    def check_fit(self, model: Model, fit_kwargs: Mapping[str, Any]) -> None:
        own = named_keywords(type(model), "fit", inherited=True)
        known = dict.fromkeys([*COVARIANCE_KEYWORDS, *OPTIMIZER_KEYWORDS, *own])
        check_keywords(f"{type(model).__name__}.fit", fit_kwargs, known)
        check_cov_type(fit_kwargs)

    def fit(self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]) -> Result:
        result, summit = self._fit(model, start, fit_kwargs)
        inner: Result = getattr(result, "_results", result)
        inner.params, inner._cache = summit.params, {}
        inner.mle_retvals = {"converged": True, "fopt": -summit.llf / len(model.endog)}
        if fit_kwargs.get("cov_type", "nonrobust") == "nonrobust":
            twin = inverse_twin(np.eye(summit.basis.shape[1]), fit_kwargs)
        else:
            twin = observed_twin(_rowwise(model, summit), fit_kwargs)
        # A parameter at its limit has no standard error.
        inside = np.arange(summit.basis.shape[1])[::-1] >= summit.edges
        carry_over(twin, inner, summit.basis * inside)
        return result

    def maximum(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Likelihood, np.uint8, FloatArray]:
        summit = self._fit(model, start, fit_kwargs)[1]
        return _counted(model, summit), _status(model, summit), summit.params

    def widen(self, model: Model, params: FloatArray, held: BoolArray) -> FloatArray | None:
        # The coefficients lie together, so the submodel's parameters only need zeros among them.
        hints = [
            np.concatenate([params[:first], widened(params[first:], held)])
            for first in range(params.size - held.sum() + 1)
        ]
        try:
            return max(hints, key=finite_or_lowest(model.loglike), default=None)
        except (ValueError, IndexError):
            return None  # The model has more than one coefficient for a column, or none.

    def coefficients(self, result: Result) -> BoolArray:
        model, params = result.model, checks.params_of(result)
        places = Layout.of(model, params).places[:1].ravel()
        if places.size and places[0] > 0:
            columns = handle_data(model.data.orig_endog, model.data.orig_exog, "none", False).xnames
            if model.exog_names[: places.size] == columns:
                raise AicextError(
                    f"The coefficients of {type(model).__name__} are not its first parameters, yet those "
                    "bear the columns' names. Put the others last, or insert their names in exog_names."
                )
        return np.isin(np.arange(params.size), places)

    def _fit(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Result, Summit]:
        self.check_fit(model, fit_kwargs)
        options = {name: value for name, value in fit_kwargs.items() if name not in COVARIANCE_KEYWORDS}
        result = _own_fit(model, options or _brief(model))
        first = checks.params_of(result)
        return result, _highest(
            model, first, start if start is not None and start.shape == first.shape else None
        )

    def _summit_of(self, result: Result) -> tuple[Summit, tuple[str, ...]]:
        model = result.model
        checks.check_data(model)
        checks.check_unpenalised(result)
        checks.check_objective(result)
        given = checks.params_of(result)
        summit = _highest(model, given, None)
        with np.errstate(all="ignore"):
            return summit, checks.check_reached(model, float(model.loglike(given)), summit.llf)


def _counted(model: Model, summit: Summit) -> Likelihood:
    notes = checks.notes_of(_status(model, summit))
    return Likelihood(summit.llf, summit.basis.shape[1], float(len(model.endog)), notes)


def _is_perfect(model: Model, llf: float) -> bool:
    """Only a density whose scale is rounding error gets this high."""
    endog = np.asarray(model.endog)
    size = np.sqrt(np.mean(np.square(endog, dtype=np.float64))) if endog.dtype.kind in "iuf" else 0.0
    return bool(size and llf > -len(endog) * np.log(10 * RANK_TOLERANCE * size))


def _status(model: Model, summit: Summit) -> np.uint8:
    if _is_perfect(model, summit.llf):
        return Status.PERFECT_FIT
    if not summit.reached:
        return Status.NO_MAXIMUM
    aliased = summit.basis.shape[1] < summit.params.size
    return (Status.ALIASED if aliased else Status.OK) | (Status.BOUNDARY if summit.edges else Status.OK)


def _brief(model: Model) -> dict[str, Any]:
    """Return the keywords that cut short a fit by statsmodels' default simplex, which is slow and inexact."""
    named = inspect.signature(model.fit).parameters
    simplex = "method" not in named or named["method"].default == "nm"
    return {"maxiter": 1} if simplex and "maxiter" in named else {}


def _own_fit(model: Model, options: Mapping[str, Any]) -> Result:
    """Run the class's own fit, which alone knows its parameters. Once only: it may add to their names."""
    with quiet(), redirect_stdout(io.StringIO()):
        try:
            return model.fit(**options)
        except (ValueError, IndexError) as error:
            raise FitError(
                f"{type(model).__name__}.fit() failed. If it has more parameters than columns, pass "
                f"extra_params_names to GenericLikelihoodModel.__init__. It raised {error!r}."
            ) from error


def _highest(model: Model, first: FloatArray, hint: FloatArray | None) -> Summit:
    """Return the highest summit above `first` or `hint` and above least squares, or raise `FitError`."""
    with quiet():
        # Trial steps leave the range of the user's formula.
        height = finite_or_lowest(model.loglike)
        first = first if hint is None else max(first, hint, key=height)
        layout = Layout.of(model, first)
        climb_from = partial(
            climb_to_edges, model.loglike, basis=layout.directions(model), bounded=layout.others.size
        )
        best, *others = sorted(
            [layout.without_aliased(first), *layout.guess(model, first)], key=height, reverse=True
        )
        if _is_perfect(model, height(best)):
            checks.check_status(model, Status.PERFECT_FIT)
        summits = [climb_from(best)]
        for start in others:
            if not summits[0].crowns(height, start):
                summits.append(climb_from(start))
    summit = max(summits, key=lambda each: each.llf + 1e-3 * each.reached)
    checks.check_status(model, _status(model, summit))
    return summit


def _rowwise(model: Model, summit: Summit) -> RowFit:
    nobs = len(model.endog)
    try:
        terms = np.asarray(model.loglikeobs(summit.params))
    except (AttributeError, NotImplementedError):
        terms = np.empty(0)
    if terms.shape != (nobs,) or not np.isclose(terms.sum(), summit.llf):
        raise AicextError(
            f"{type(model).__name__} has no loglikeobs with one term per row that adds up to its loglike. "
            "Define one, if its rows are independent."
        )
    columns = Layout.of(model, summit.params).conditioned
    rows = NumericalRows(model, summit, columns, np.arange(nobs), np.ones(nobs))
    return RowFit(rows, np.zeros(summit.basis.shape[1]))
