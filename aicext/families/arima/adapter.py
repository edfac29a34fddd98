"""Autoregressions and ARIMA models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.statespace.sarimax import SARIMAX

from aicext._utils.types import BoolArray, FloatArray, Model, Result
from aicext.errors import AicextError, quiet
from aicext.families import _compat
from aicext.families.adapter import checks, copies
from aicext.families.adapter.protocol import FittedOnlyAdapter
from aicext.families.adapter.records import Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.families.arima import ArimaFit, maximize, sarimax
from aicext.families.arima.translation import Translation
from aicext.families.gaussian import Gaussian
from aicext.mle.least_squares import profile_llf
from aicext.mle.regression import Regression
from aicext.mle.status import Status

_SAME_CONDITIONING = (
    "AIC cannot choose the differencing: give all the same. For one burn-in, leave enforce_stationarity and "
    "initialization at their defaults, or give the longest to all, as SARIMAX's loglikelihood_burn= or "
    "AutoReg's hold_back=."
)
_REDUNDANT_NOISE = "its measurement error adds nothing to its moving average, and is not counted"


class AutoRegAdapter(FittedOnlyAdapter):
    """Least squares, given the rows that are held back."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        used = np.arange(len(model.endog)) >= model.hold_back
        return _observed(model, model.endog, used, _burn_in(model.hold_back))

    def likelihood(self, result: Result) -> Likelihood:
        model = result.model
        checks.check_data(model)
        _check_consecutive(model)
        endog, exog = _compat.autoregression_arrays(model)
        checks.check_finite(model, response=endog, design=exog)
        found = Regression(Gaussian(), endog, (exog, np.ones((endog.size, 1)))).fit()[1]
        checks.check_status(model, found.status[0])
        reached = float(profile_llf(np.sum((endog - exog @ checks.params_of(result)) ** 2), endog.size))
        return Likelihood.flagged(found.llf[0], found.k[0], endog.size, found.status[0], reached=reached)

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        # Only append() and apply() give a result that is short, by carrying estimates over to other data.
        return copies.private_copy(result.model).fit(use_t=result.use_t)

    def nests(self, result: Result, submodel: Result) -> bool:
        return False  # Least squares has one peak.

    def traits(self, model: Model) -> tuple[str, ...]:
        seasons = (f"period={model.period}",) if model.seasonal else ()
        return (f"lags={_written(model.ar_lags or ())}", f"trend={model.trend}", *seasons)

    def coefficients(self, result: Result) -> BoolArray:
        return np.ones(np.size(result.params), dtype=bool)

    def first_column(self, model: Model) -> int:
        # The trend and the lags come first.
        return int(len(model.exog_names) - model.exog.shape[1])


class ArimaAdapter(FittedOnlyAdapter):
    """ARIMA and SARIMAX. The maximum is the peak that the user's fit is on: there may be others."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        series = sarimax.series_of(model, model.endog[:, 0])
        steps = [f"{model.k_diff} ordinary"] if model.k_diff else []
        if model.k_seasonal_diff:
            steps.append(f"{model.k_seasonal_diff} seasonal (period {model.seasonal_periods})")
        parts = [f"differencing ({', '.join(steps)})"] if steps else []
        if steps and model.simple_differencing and series.gaps.size:
            parts.append("simple_differencing, which loses the values next to gaps")
        if series.burn:
            parts.append(_burn_in(series.start + series.burn + len(model.orig_endog) - model.nobs))
        differences = np.zeros(model.nobs)
        differences[series.start :][: series.columns.shape[1]] = series.columns[-1]
        return _observed(model, differences, series.used, " with ".join(parts))

    def likelihood(self, result: Result) -> Likelihood:
        checks.check_data(result.model)
        with quiet():
            translation = Translation(result)
            now = _compat.state_space_copy(result.model).loglike(
                checks.params_of(result), includes_fixed=True
            )
            checks.check_unchanged(result.model, result.llf, now, slack=1e-3)
        fit, exact = _maximum(result, translation, None), translation.likelihood
        redundant = translation.has_redundant_noise
        notes = (_REDUNDANT_NOISE,) if redundant else ()
        return Likelihood.flagged(
            fit.llf,
            exact.k - redundant,
            exact.series.nobs,
            fit.status,
            reached=translation.reached,
            notes=notes,
        )

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        with quiet():
            translation = Translation(result)
            fit = _maximum(result, translation, submodel)
            return translation.result_at(fit.point, fit.llf)

    def nests(self, result: Result, submodel: Result) -> bool:
        # Regressors are profiled out, so a rival with other regressors still gives a start.
        return sarimax.embedded(submodel, result.model) is not None

    def traits(self, model: Model) -> tuple[str, ...]:
        period = max(model.seasonal_periods, 1)
        ar, ma, seasonal_ar, seasonal_ma = sarimax.lags_of(model)
        traits = [f"order=({_written(ar)}, {model.k_diff}, {_written(ma)})"]
        if seasonal_ar or seasonal_ma or model.k_seasonal_diff:
            first, last = (_written([lag // period for lag in own]) for own in (seasonal_ar, seasonal_ma))
            traits.append(f"seasonal_order=({first}, {model.k_seasonal_diff}, {last}, {period})")
        traits.append(f"trend={'n' if model.trend is None else model.trend}")
        return (*traits, *["measurement_error"] * bool(model.measurement_error))

    def coefficients(self, result: Result) -> BoolArray:
        size = np.size(result.params)
        return np.arange(size) < size - sarimax.SarimaxParams(result).variances.size


def _observed(model: Model, values: FloatArray, used: BoolArray, conditioning: str) -> Observations:
    rows = checks.observed(model, values, "density", used=used, conditioning=conditioning)
    return replace(rows, way_out=_SAME_CONDITIONING)


def _maximum(result: Result, translation: Translation, submodel: Result | None) -> ArimaFit:
    """Maximise from a result's own estimates and any submodel's, or else from white noise."""
    exact = translation.likelihood
    starts = [translation.start, None if submodel is None else translation.start_from(submodel)]
    fit = maximize(exact, [start for start in starts if start is not None])
    if fit.status & Status.NO_MAXIMUM:
        again = maximize(exact, [np.clip(np.zeros(exact.order.size), *exact.order.bounds)])
        fit = again if again.llf > fit.llf - 1e-3 else fit
    checks.check_status(result.model, fit.status)
    return fit


def _check_consecutive(model: Model) -> None:
    """Refuse an AutoReg that took the rows on both sides of a gap for neighbours."""
    dropped = getattr(model.data, "missing_row_idx", [])
    rows = np.delete(np.arange(len(model.endog) + len(dropped)), dropped)
    before_gaps = rows[:-1][np.diff(rows) > 1]
    if before_gaps.size and (model.ar_lags or model.seasonal or "t" in model.trend):
        raise AicextError(
            f'missing="drop" took row {before_gaps[0] + 1:,} out of the middle of this AutoReg\'s series, so '
            "its lags, trend or seasons are out of step from there on. Fit ARIMA(y, order=(p, 0, 0)) to the "
            "series with its NaN, which it treats as gaps."
        )


def _written(lags: Sequence[int]) -> str:
    """Write lags as statsmodels takes them: a number if they are all up to it, and otherwise a list."""
    return str(len(lags) if max(lags, default=0) == len(lags) else list(lags))


def _burn_in(rows: int) -> str:
    return f"a burn-in or hold_back of {rows} rows" if rows else ""


register(AutoReg, AutoRegAdapter())
register(ARIMA, ArimaAdapter())
register(SARIMAX, ArimaAdapter())
