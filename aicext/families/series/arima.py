"""Fitted ARIMA and SARIMAX models."""

import numpy as np
import pandas as pd
from statsmodels.tsa.arima.model import ARIMA
from statsmodels.tsa.statespace.sarimax import SARIMAX

from aicext._utils.types import BoolArray, Model, Result
from aicext.errors import AicextError, quiet
from aicext.families import _compat
from aicext.families.adapter import checks
from aicext.families.adapter.protocol import FittedOnlyAdapter
from aicext.families.adapter.records import Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.families.arima import ArimaFit, maximize, sarimax
from aicext.families.arima.roots import root_notes
from aicext.families.arima.translation import Translation
from aicext.families.series import common
from aicext.mle.status import Status

_REDUNDANT_NOISE = "its measurement error adds nothing to its moving average, and is not counted"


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
            parts.append(common.burn_in(series.start + series.burn + len(model.orig_endog) - model.nobs))
        differences = np.zeros(model.nobs)
        differences[series.start :][: series.columns.shape[1]] = series.columns[-1]
        return common.observed(model, differences, series.used, " with ".join(parts))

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
        notes = root_notes(exact.order, fit.point, exact.series.nobs) + (_REDUNDANT_NOISE,) * redundant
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
        traits = [f"order=({common.written(ar)}, {model.k_diff}, {common.written(ma)})"]
        if seasonal_ar or seasonal_ma or model.k_seasonal_diff:
            first, last = (
                common.written([lag // period for lag in own]) for own in (seasonal_ar, seasonal_ma)
            )
            traits.append(f"seasonal_order=({first}, {model.k_seasonal_diff}, {last}, {period})")
        traits.append(f"trend={'n' if model.trend is None else model.trend}")
        return (*traits, *["measurement_error"] * bool(model.measurement_error))

    def coefficients(self, result: Result) -> BoolArray:
        size = np.size(result.params)
        return np.arange(size) < size - sarimax.SarimaxParams(result).variances.size

    def forecast(self, result: Result, steps: int, new: pd.DataFrame | None) -> pd.DataFrame:
        model = result.model
        if model.simple_differencing and (model.k_diff or model.k_seasonal_diff):
            raise AicextError(
                "With simple_differencing=True a SARIMAX forecasts the differences, and not the series. "
                "Fit it with simple_differencing=False."
            )
        # ARIMA holds its trend as the first columns, and continues those itself.
        names = self.column_names(model)[model.k_trend if isinstance(model, ARIMA) else 0 :]
        return common.state_space_forecast(result, steps, common.future_columns(names, new))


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


register(ARIMA, ArimaAdapter())
register(SARIMAX, ArimaAdapter())
