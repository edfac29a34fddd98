"""From a fitted ARIMA or SARIMAX to the package's own likelihood, and from its maximum back to a result.

The four lag polynomials are known by their place: AR, MA, seasonal AR and seasonal MA.
"""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
from statsmodels.tsa.statespace.initialization import Initialization

from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import FloatArray, Model, Result
from aicext.errors import AicextError
from aicext.families import _compat
from aicext.families.arima.likelihood import ArimaLikelihood
from aicext.families.arima.order import ArmaOrder, LagPolynomial, to_partials
from aicext.families.arima.sarimax import (
    DIFFUSE,
    SIGNS,
    SarimaxParams,
    differencing_of,
    embedded,
    lags_of,
    series_of,
    starts_of_states,
)
from aicext.families.arima.series import DifferencedSeries


class Translation:
    """A fitted ARIMA or SARIMAX, as an `ArimaLikelihood` and a point in its coordinates.

    Attributes
    ----------
    likelihood : ArimaLikelihood
    start : ndarray
        The result's own estimates.
    reached : float
        The log likelihood there.
    """

    def __init__(self, result: Result) -> None:
        self._result, self._model, self._given = result, result.model, SarimaxParams(result)
        model, given = self._model, self._given
        variance = 1.0 if model.concentrate_scale else float(given.variances[-1])
        factors, coefficients = [], list(given.factors)
        for place in range(4):
            factor = self._factor(place)
            if factor.by_partials and not factor.autoregressive and self._is_complete(place):
                coefficients[place], inflation = factor.invertible(coefficients[place])
                variance *= inflation
            factors.append(factor)
        order = self._with_variances(tuple(factors))
        noise = float(given.variances[0]) if model.measurement_error else 0.0
        self.start = order.point(coefficients, noise / max(variance, 1e-300))
        typical = self.start if any(factor.fixed for factor in factors) else None
        try:
            self.likelihood = ArimaLikelihood(self._series(), order, typical)
        except np.linalg.LinAlgError:
            raise AicextError(
                f"The fixed coefficients of this {type(model).__name__} leave it no stationary distribution "
                "to start from. Write a unit root as differencing, in order=."
            ) from None
        self.reached = self.likelihood.loglike(
            self.start,
            (given.regression / self._multipliers(self.start))[~given.fixed[0]],
            None if model.concentrate_scale else variance,
        )

    def _is_complete(self, place: int) -> bool:
        """Tell whether a factor has every lag up to its longest."""
        lags = lags_of(self._model)[place]
        return max(lags, default=0) == len(lags) * self._period(place)

    def _period(self, place: int) -> int:
        return max(int(self._model.seasonal_periods), 1) if place > 1 else 1

    def _factor(self, place: int) -> LagPolynomial:
        """Describe one polynomial. Partial autocorrelations are its coordinates if they cover its range."""
        model, period, autoregressive = self._model, self._period(place), place % 2 == 0
        lags = tuple(lag // period for lag in lags_of(model)[place])
        values, held = self._given.factors[place], self._given.fixed[place + 1]
        fixed = {lag: value for lag, value, is_held in zip(lags, values, held, strict=True) if is_held}
        if autoregressive:
            stationary = (
                model.enforce_stationarity or starts_of_states(model.ssm.initialization)[-1] not in DIFFUSE
            )
            by_partials = stationary and self._is_complete(place)
        elif self._is_complete(place) and not self._given.fixed[-1].any():
            # Every moving average has an invertible twin with the same likelihood, and another variance.
            by_partials = True
        else:
            # Like statsmodels, this treats a list of lags as if they were consecutive.
            by_partials = (
                model.enforce_invertibility and not (np.abs(to_partials(values[None])) > 1.0001).any()
            )
        return LagPolynomial(lags, autoregressive, period, bool(by_partials) and not fixed, fixed)

    def _with_variances(self, factors: tuple[LagPolynomial, ...]) -> ArmaOrder:
        """Add any measurement error and fixed variances to the polynomials."""
        model, given = self._model, self._given
        held = [
            float(value) if fixed else None
            for value, fixed in zip(given.variances, given.fixed[-1], strict=True)
        ]
        variance = None if model.concentrate_scale else held[-1]
        if variance is not None and variance <= 0:
            raise AicextError("A sigma2 that is fixed at 0 leaves the lags no meaning. Let it be estimated.")
        if not model.measurement_error or (noise := held[0]) == 0:
            return ArmaOrder(factors, variance=variance)
        if noise is not None and (model.concentrate_scale or variance is not None):
            return ArmaOrder(factors, True, variance, noise_ratio=noise / (variance or 1))
        return ArmaOrder(factors, True, variance, noise)

    def _series(self) -> DifferencedSeries:
        """Return the series with a column for each free regression coefficient, less the fixed ones' part."""
        model, given = self._model, self._given
        series = series_of(model, model.endog[:, 0], model.exog)
        if model.simple_differencing and model.exog is not None:
            # Only the columns as they were before differencing show how large its rounding errors are.
            endog = np.ravel(model.orig_endog)
            exog = np.reshape(np.asarray(model.orig_exog, dtype=np.float64), (endog.size, -1))
            series = replace(
                series, resolution=DifferencedSeries.of(endog, exog, differencing_of(model)).resolution
            )
        powers = np.flatnonzero(model.polynomial_trend)
        trend = (
            np.arange(model.trend_offset, model.trend_offset + model.nobs, dtype=np.float64)
            ** powers[:, None]
        )
        # SARIMAX adds its trend to the ARMA equation, one row late. Where that only shifts the mean of the
        # differences, an ordinary regressor is the same model, and keeps more digits.
        held = given.fixed[0][: powers.size]
        self._shifts_mean = np.zeros(given.regression.size, dtype=bool)
        plain_constant = (powers == 0) & ~held & ~(given.fixed[1].any() or given.fixed[3].any())
        self._shifts_mean[: powers.size] = shifts = plain_constant | model.hamilton_representation
        if (shifts & held & (given.regression[: powers.size] != 0)).any():
            raise AicextError(
                "With hamilton_representation=True, a fixed trend is no fixed part of the mean. Fit it with "
                "hamilton_representation=False."
            )
        means = trend[:, series.start : series.start + series.columns.shape[1]] * shifts[:, None]
        columns = np.vstack([means, series.columns])
        resolution = np.append(RANK_TOLERANCE * np.linalg.norm(trend, axis=1), series.resolution)
        # Keep the free regressors, and subtract the fixed ones, times their coefficients, from the response.
        free = np.append(~given.fixed[0], True)
        combination = np.eye(free.size)[free]
        combination[-1, :-1] = -given.regression * given.fixed[0]
        intercepts = None
        if not shifts.all():
            late = np.column_stack([trend[:, 0], trend[:, :-1]]) * ~shifts[:, None]
            intercepts = combination[:, : powers.size] @ late
        return replace(
            series, columns=combination @ columns, resolution=resolution[free], intercepts=intercepts
        )

    def _multipliers(self, point: FloatArray) -> FloatArray:
        """Return what turns the likelihood's regression coefficients into statsmodels'."""
        order = self.likelihood.order
        return np.where(self._shifts_mean, order.multiplied(order.coefficients(point[None]))[0].sum(), 1.0)

    @property
    def has_redundant_noise(self) -> bool:
        """Whether the moving average alone can give every covariance that the measurement error could add."""
        order, series = self.likelihood.order, self.likelihood.series
        ma, (p, q) = order.factors[1], order.degrees
        all_free = order.estimates_noise and not self._given.fixed[-1].any()
        return all_free and ma.size == q >= p + series.differencing.size - 1

    def start_from(self, submodel: Result) -> FloatArray | None:
        """Return the point with the same ARMA process as another result, if this model has its lags."""
        estimates, order = SarimaxParams(submodel), self.likelihood.order
        factors = embedded(submodel, self._model)
        if factors is None:
            return None
        inflation = 1.0
        for place in (1, 3):
            if order.factors[place].by_partials and self._is_complete(place):
                factors[place], more = order.factors[place].invertible(factors[place])
                inflation *= more
        variance = 1.0 if submodel.model.concentrate_scale else estimates.variances[-1]
        noise = estimates.variances[0] if submodel.model.measurement_error else 0.0
        return order.point(factors, noise / (variance * inflation))

    def result_at(self, point: FloatArray, llf: float) -> Result:
        """Return a new statsmodels result with the best estimates at a point, whose llf should be `llf`."""
        model, given, order = _compat.state_space_copy(self._model), self._given, self.likelihood.order
        coefficients, variance = self.likelihood.estimates(point)
        regression = given.regression.copy()
        regression[~given.fixed[0]] = coefficients * self._multipliers(point)[~given.fixed[0]]
        factors = [sign * own[0] for sign, own in zip(SIGNS, order.coefficients(point[None]), strict=True)]
        variances = np.array([order.ratios(point[None])[0], 1]) * (1 if model.concentrate_scale else variance)
        listed = np.array([model.measurement_error, not model.concentrate_scale], dtype=bool)
        params = np.concatenate([regression, *factors, variances[listed]])
        model = with_true_likelihood(model, self.likelihood.series, params, variance, llf)
        run = model.filter if self._result.smoother_results is None else model.smooth
        fixed = {name: params[model.param_names.index(name)] for name in self._result.fixed_params}
        with model.fix_params(fixed) if fixed else nullcontext():
            result = run(params, includes_fixed=True, cov_type=self._result.cov_type)
        _compat.unwrapped(result).mle_retvals = {"converged": True}
        return result


def with_true_likelihood(
    model: Model, series: DifferencedSeries, params: FloatArray, variance: float, llf: float
) -> Model:
    """Return the model, or a copy with a better prior if its own is not diffuse enough to give `llf`."""

    def error(candidate: Model) -> float:
        return float(np.nan_to_num(abs(candidate.loglike(params, includes_fixed=True) - llf), nan=np.inf))

    if error(model) <= 1e-4:
        return model
    # The exact diffuse filter skips rows whose variance is under 1e-10; a wide prior does not.
    prior = 1e8 * variance + 1e4 * np.nanmax(model.endog**2)
    copies = _with_prior(model, series, "diffuse"), _with_prior(model, series, "approximate_diffuse", prior)
    return min([model, *copies], key=error)


def _with_prior(model: Model, series: DifferencedSeries, kind: str, variance: float = 1e6) -> Model:
    """Return a copy of a model with another prior for its unknown states, and the true burn-in."""
    model = _compat.state_space_copy(model)
    model.ssm.tolerance = 0  # In small units, the filter would take its variances to be steady too soon.
    unknown = model.k_states if series.diffuse else series.differencing.size - 1
    model.ssm.initialization = Initialization(model.k_states, approximate_diffuse_variance=variance)
    model.ssm.initialization.set((0, unknown), kind)
    model.ssm.initialization.set((unknown, model.k_states), "stationary")
    model.loglikelihood_burn = series.start + series.burn
    return model
