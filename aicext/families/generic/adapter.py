"""A user's own subclass of GenericLikelihoodModel, of which only the log likelihood is known."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from statsmodels.base.model import GenericLikelihoodModel

from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.errors import AicextError, FitError, quiet
from aicext.families import _compat
from aicext.families.adapter import checks
from aicext.families.adapter.arguments import (
    COVARIANCE_KEYWORDS,
    as_numbers,
    check_fit_keywords,
    check_keywords,
    named_keywords,
    places_of,
)
from aicext.families.adapter.clustered import clustered_covariance, with_covariance
from aicext.families.adapter.copies import covariance_options_of, private_copy
from aicext.families.adapter.covariance import carry_over, check_cov_type, inverse_twin, observed_twin
from aicext.families.adapter.protocol import Adapter
from aicext.families.adapter.records import Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.families.adapter.regression import widened
from aicext.families.adapter.weights import (
    WeightedLoglike,
    record_sampling_weights,
    sampling_weights,
)
from aicext.families.generic.parameters import ParameterLayout, first_coefficient
from aicext.families.generic.rows import NumericalRows
from aicext.mle.boundaries import maximize_with_boundaries
from aicext.mle.differences import Objective
from aicext.mle.numerical import Optimum, finite_or_lowest
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status


class GenericAdapter(Adapter):
    """Runs the class's own fit, and maximises numerically from where that stops.

    `parent` is the adapter of a known class whose likelihood the user's class has changed. It still knows
    how that class is built, and what its response is.
    """

    def __init__(self, parent: Adapter | None = None) -> None:
        self._parent = parent
        self.absorbs_intercept = parent is not None and parent.absorbs_intercept

    def for_changed_subclass(self) -> Adapter:
        return self

    def observations(self, model: Model) -> Observations:
        if self._parent is not None:
            return self._parent.observations(model)
        checks.check_data(model)
        return checks.observed(model, model.endog, None)

    def likelihood(self, result: Result) -> Likelihood:
        optimum = self._optimum_of(result)
        with np.errstate(all="ignore"):
            return _likelihood_at(
                result.model, optimum, float(result.model.loglike(checks.params_of(result)))
            )

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        model, hint = private_copy(result.model), None
        if submodel is not None:
            places = places_of(submodel.model.exog, model.exog)
            assert places is not None
            if (np.diff(places) > 0).all():
                held = np.isin(np.arange(model.exog.shape[1]), places)
                hint = self.widen(model, checks.params_of(submodel), held)
        # The class's own fit would start afresh, and may add to the names of the parameters.
        inner: Result = copy.copy(_compat.unwrapped(result))
        inner.model = model
        inner.__dict__.pop("cov_params_default", None)
        _move_to(inner, _highest(result, hint), covariance_options_of(result))
        return _compat.wrapped_like(result, inner)

    def rowwise(self, result: Result) -> RowFit:
        return _rowwise(result.model, self._optimum_of(result))

    def with_sampling_weights(self, model: Model, weights: FloatArray) -> Model:
        record_sampling_weights(model, weights)
        model.loglike = WeightedLoglike(model, weights)
        return model

    def with_clusters(self, result: Result, clusters: IntArray) -> Result:
        fit = self._rowwise_for_clusters(result)
        assert isinstance(fit.model, NumericalRows)
        covariance = clustered_covariance(fit, result, clusters, fit.params.size)
        return with_covariance(result, fit.model.optimum.jacobian, covariance, clusters)

    def build(self, model_class: type, endog: Any, exog: Any, keywords: Mapping[str, Any]) -> Model:
        if self._parent is not None:
            return self._parent.build(model_class, endog, exog, keywords)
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
        check_fit_keywords(type(model), fit_kwargs)
        check_cov_type(fit_kwargs)

    def fit(self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]) -> Result:
        result, optimum = self._fit(model, start, fit_kwargs)
        _move_to(_compat.unwrapped(result), optimum, fit_kwargs)
        return result

    def maximum(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Likelihood, np.uint8, FloatArray]:
        optimum = self._fit(model, start, fit_kwargs)[1]
        return _likelihood_at(model, optimum), _status(model, optimum), optimum.params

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

    def first_column(self, model: Model) -> int:
        return first_coefficient(model)

    def coefficients(self, result: Result) -> BoolArray:
        model, size = result.model, np.size(result.params)
        layout = ParameterLayout.of(model, size)
        # statsmodels calls the parameters that the class left unnamed par0, par1, …, wherever they are.
        if "par0" not in (model.exog_names or ()):
            return np.isin(np.arange(size), layout.places)
        if np.ptp(layout.exog, axis=0).any():
            raise AicextError(
                f"{type(model).__name__} has parameters without names, so its coefficients are not known. If "
                "these come first, name the rest with extra_params_names. Otherwise insert the names of the "
                "rest in exog_names, each in its place."
            )
        return np.zeros(size, dtype=bool)

    def _fit(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Result, Optimum]:
        self.check_fit(model, fit_kwargs)
        options = {name: value for name, value in fit_kwargs.items() if name not in COVARIANCE_KEYWORDS}
        result = _own_fit(model, _no_printing(model) | (options or _few_iterations(model)))
        return result, _highest(result, start)

    def _optimum_of(self, result: Result) -> Optimum:
        checks.check_data(result.model)
        checks.check_unpenalised(result)
        checks.check_objective(result)
        return _highest(result, None)


def _move_to(result: Result, optimum: Optimum, fit_kwargs: Mapping[str, Any]) -> None:
    """Give an unwrapped result the estimates at `optimum`, with the covariance asked for."""
    result.params = optimum.params
    _compat.forget(result)
    result.mle_retvals = {"converged": True, "fopt": -optimum.llf / len(result.model.endog)}
    if fit_kwargs.get("cov_type", "nonrobust") == "nonrobust":
        twin = inverse_twin(np.eye(optimum.basis.shape[1]), fit_kwargs)
    else:
        twin = observed_twin(_rowwise(result.model, optimum), fit_kwargs)
    carry_over(twin, result, optimum.jacobian)


def _likelihood_at(model: Model, optimum: Optimum, reached: float | None = None) -> Likelihood:
    status = _status(model, optimum)
    return Likelihood.flagged(optimum.llf, optimum.basis.shape[1], len(model.endog), status, reached=reached)


def _is_perfect(model: Model, llf: float) -> bool:
    """Tell a perfect fit by its llf: only a density whose scale is rounding error gets this high."""
    endog = np.asarray(model.endog)
    size = np.sqrt(np.mean(np.square(endog, dtype=np.float64))) if endog.dtype.kind in "iuf" else 0.0
    return bool(size and llf > -len(endog) * np.log(10 * RANK_TOLERANCE * size))


def _status(model: Model, optimum: Optimum) -> np.uint8:
    if _is_perfect(model, optimum.llf):
        return Status.PERFECT_FIT
    if not optimum.converged:
        return Status.NO_MAXIMUM
    status = Status.ALIASED if optimum.basis.shape[1] < optimum.params.size else Status.OK
    return status | (Status.BOUNDARY if optimum.n_boundaries else Status.OK)


def _few_iterations(model: Model) -> dict[str, Any]:
    """Return the keywords that cut short a fit by statsmodels' default simplex, which is slow and inexact."""
    named = inspect.signature(model.fit).parameters
    simplex = "method" not in named or named["method"].default == "nm"
    return {"maxiter": 1} if simplex and "maxiter" in named else {}


def _no_printing(model: Model) -> dict[str, Any]:
    """Return the keyword that keeps statsmodels' optimisers from printing, if ``fit`` takes it."""
    return {"disp": 0} if "disp" in named_keywords(type(model), "fit", inherited=True) else {}


def _own_fit(model: Model, options: Mapping[str, Any]) -> Result:
    """Run the class's own fit, which alone knows its parameters. Once only: it may add to their names."""
    with quiet():
        try:
            return model.fit(**options)
        except (ValueError, IndexError) as error:
            raise FitError(
                f"{type(model).__name__}.fit() failed. If it has more parameters than columns, pass "
                f"extra_params_names to GenericLikelihoodModel.__init__. It raised {error!r}."
            ) from error


def _highest(result: Result, hint: FloatArray | None) -> Optimum:
    """Maximise from the better of a fit and `hint`, and from least squares. Return the higher, or raise."""
    model, first = result.model, checks.params_of(result)
    loglike = _within_bounds(result)
    with quiet():
        # Trial steps leave the range of the user's formula, which may warn or have no value there.
        llf = finite_or_lowest(loglike)
        first = first if hint is None or hint.shape != first.shape else max(first, hint, key=llf)
        layout = ParameterLayout.of(model, first.size)
        guesses = layout.guesses(np.asarray(model.endog), first)
        starts = sorted([first, *([max(guesses, key=llf)] if guesses else [])], key=llf, reverse=True)
        layout = layout.with_every_aliased_equation(llf, starts[0], type(model).__name__)
        best, *others = map(layout.without_aliased, starts)
        maximize_from = partial(
            maximize_with_boundaries, loglike, basis=layout.directions, n_bounded=layout.others.size
        )
        if _is_perfect(model, llf(best)):
            checks.check_status(model, Status.PERFECT_FIT)
        optima = [maximize_from(best)]
        for start in others:
            if not optima[0].is_reached_from(llf, start):
                optima.append(maximize_from(start))
    # Of two that are about as high, the one that converged is taken.
    optimum = max(optima, key=lambda each: each.llf + 1e-3 * each.converged)
    checks.check_status(model, _status(model, optimum))
    return optimum


def _within_bounds(result: Result) -> Objective:
    """Return the log likelihood, with no value outside the bounds that the fit's optimiser was given."""
    loglike: Objective = result.model.loglike
    if not checks.is_bounded(result):
        return loglike
    settings, name = result.mle_settings, type(result.model).__name__
    if settings.get("constraints"):
        raise AicextError(
            f"This {name} was fitted under constraints, so its number of free parameters is not known. "
            "Write its log likelihood in the free parameters alone."
        )
    low, high = checks.bounds_of(result)
    if (low == high).any():
        raise AicextError(
            f"The bounds of this {name} fix a parameter. Write its log likelihood in the free ones alone."
        )
    return lambda params: -np.inf if ((params < low) | (params > high)).any() else loglike(params)


def _rowwise(model: Model, optimum: Optimum) -> RowFit:
    nobs, weights = len(model.endog), sampling_weights(model)
    freq = np.ones(nobs) if weights is None else weights
    try:
        terms = np.asarray(model.loglikeobs(optimum.params))
    except (AttributeError, NotImplementedError):
        terms = np.empty(0)
    if terms.shape != (nobs,) or not np.isclose(terms @ freq, optimum.llf):
        raise AicextError(
            f"{type(model).__name__} has no loglikeobs with one term per row that adds up to its loglike. "
            "Define one, if its rows are independent."
        )
    columns = ParameterLayout.of(model, optimum.params.size).conditioned
    rows = NumericalRows(model, optimum, columns, np.arange(nobs), freq)
    return RowFit(rows, np.zeros(optimum.basis.shape[1]))


register(GenericLikelihoodModel, GenericAdapter())
