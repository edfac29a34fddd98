"""What a fitted ARIMA or SARIMAX specifies: its lags, differencing, initial state and estimates.

statsmodels keeps differencing in the state, gives that state a prior of variance 1e6, and leaves the first
rows out. That is the likelihood of the differenced series only if the series is near zero on the scale of
the prior, and its first rows are all observed. So a model is used here only for what it specifies.
"""

from __future__ import annotations

import itertools

import numpy as np
from statsmodels.tsa.statespace.initialization import Initialization

from aicext._utils.types import FloatArray, Model, Result
from aicext.errors import AicextError
from aicext.families.adapter import checks
from aicext.families.arima import (
    DifferencedSeries,
    differencing_polynomial,
)

DIFFUSE = {"diffuse", "approximate_diffuse"}
SIGNS = (-1, 1, -1, 1)  # From statsmodels' coefficients to those of 1 + a₁B + …, for each factor.


def lags_of(model: Model) -> list[tuple[int, ...]]:
    """Return the lags, in rows, of the AR, MA, seasonal AR and seasonal MA factors."""
    names = "ar", "ma", "seasonal_ar", "seasonal_ma"
    return [tuple(np.flatnonzero(getattr(model, f"polynomial_{name}"))[1:].tolist()) for name in names]


def differencing_of(model: Model) -> FloatArray:
    """Return the polynomial that differences the series as the user gave it."""
    return differencing_polynomial(model.k_diff, model.k_seasonal_diff, model.seasonal_periods)


def series_of(model: Model, endog: FloatArray, exog: FloatArray | None = None) -> DifferencedSeries:
    """Difference values on the model's rows as the model does, or refuse a model that has no likelihood."""
    _check_regression(model)
    differencing = np.ones(1) if model.simple_differencing else differencing_of(model)
    # The states that undo differencing come first, and must be diffuse. The ARMA states follow.
    lost = differencing.size - 1
    kinds = starts_of_states(model.ssm.initialization)
    if not set(kinds[:lost]) <= DIFFUSE or not (set(kinds[lost:]) == {"stationary"} or set(kinds) <= DIFFUSE):
        raise AicextError(
            f"This {type(model).__name__} starts from a state that was given to it, by initialization=, "
            "extend() or copy_initialization=True, so its likelihood depends on more than its data and "
            "parameters. Fit it to the whole series with the default initialization."
        )
    diffuse = 0
    if kinds[-1] in DIFFUSE:
        # The rows lost to differencing already use up some of the states that only the MA side needs.
        diffuse = max(model.k_ar + model.k_seasonal_ar, len(kinds) - 2 * lost)
    return DifferencedSeries.of(endog, exog, differencing, model.loglikelihood_burn, diffuse)


def _check_regression(model: Model) -> None:
    if model.state_regression or model.time_varying_regression:
        raise AicextError(
            "A SARIMAX with mle_regression=False integrates its coefficients out, as REML does, so it cannot "
            "be compared. Fit it with mle_regression=True and time_varying_regression=False."
        )


def starts_of_states(initialization: Initialization) -> list[str | None]:
    """Return the kind of each state's initial distribution, such as "stationary" or "diffuse"."""
    kinds = [initialization.initialization_type] * initialization.k_states
    if initialization.initialization_type is None:
        for states, block in initialization.blocks.items():
            kinds[states[0] : states[-1] + 1] = starts_of_states(block)
    return kinds


class SarimaxParams:
    """A result's parameters, in the groups that statsmodels lists one after the other.

    Attributes
    ----------
    regression : ndarray
        The coefficients of the trend, then of ``exog``.
    factors : list of ndarray
        The coefficients of the four lag polynomials, with the signs of `LagPolynomial`.
    variances : ndarray
        The variance of any measurement error, then that of the innovations unless it is concentrated out.
    fixed : list of six ndarray of bool
        Which entries of those groups are not estimated.
    """

    def __init__(self, result: Result) -> None:
        model = result.model
        _check_regression(model)
        regressors = np.count_nonzero(model.polynomial_trend) + (
            0 if model.exog is None else model.exog.shape[1]
        )
        ends = list(itertools.accumulate(map(len, lags_of(model)), initial=int(regressors)))
        # Zeros are as good a start as any, for a fit that broke down.
        params = np.nan_to_num(checks.params_of(result), posinf=0, neginf=0)
        self.regression, *factors, self.variances = np.split(params, ends)
        self.factors = [sign * factor for sign, factor in zip(SIGNS, factors, strict=True)]
        self.fixed = np.split(np.isin(model.param_names, result.fixed_params), ends)


def embedded(submodel: Result, model: Model) -> list[FloatArray] | None:
    """Write a result's four factors with the lags of `model`, or return None if those cannot hold them."""
    wider, pairs = lags_of(model), zip(lags_of(submodel.model), SarimaxParams(submodel).factors, strict=True)
    terms = [dict(zip(lags, factor, strict=True)) for lags, factor in pairs]
    for side in (0, 1):
        ordinary, seasonal = terms[side], terms[side + 2]
        if not (ordinary.keys() <= set(wider[side]) and seasonal.keys() <= set(wider[side + 2])):
            # One long factor may still hold the product of the two.
            product: dict[int, float] = {}
            for (lag, a), (more, b) in itertools.product(
                ({0: 1.0} | ordinary).items(), ({0: 1.0} | seasonal).items()
            ):
                product[lag + more] = product.get(lag + more, 0.0) + a * b
            del product[0]
            in_first = product.keys() <= set(wider[side])
            terms[side], terms[side + 2] = (product, {}) if in_first else ({}, product)
    if not all(own.keys() <= set(room) for own, room in zip(terms, wider, strict=True)):
        return None
    return [np.array([own.get(lag, 0.0) for lag in room]) for own, room in zip(terms, wider, strict=True)]
