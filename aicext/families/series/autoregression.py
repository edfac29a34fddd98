"""Autoregressions by least squares: AutoReg, and with lagged regressors ARDL and UECM."""

import numpy as np
import pandas as pd
from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.ardl import ARDL, UECM

from aicext._utils.types import BoolArray, Model, Result
from aicext.errors import quiet
from aicext.families import _compat
from aicext.families.adapter import checks, copies
from aicext.families.adapter.protocol import FittedOnlyAdapter
from aicext.families.adapter.records import Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.families.gaussian import Gaussian
from aicext.families.series import common
from aicext.mle.least_squares import profile_llf
from aicext.mle.regression import Regression

_KEEP_GAPS = "Fit ARIMA(y, order=(p, 0, 0)) to the series with its NaN, which it treats as gaps."


class AutoRegAdapter(FittedOnlyAdapter):
    """Least squares, given the rows that are held back."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        used = np.arange(len(model.endog)) >= model.hold_back
        return common.observed(model, model.endog, used, common.burn_in(model.hold_back))

    def likelihood(self, result: Result) -> Likelihood:
        model = result.model
        checks.check_data(model)
        if self._depends_on_time(model):
            common.check_consecutive(model, _KEEP_GAPS)
        endog, exog = _compat.autoregression_arrays(model)
        checks.check_finite(model, response=endog, design=exog)
        found = Regression(Gaussian(), endog, (exog, np.ones((endog.size, 1)))).fit()[1]
        checks.check_status(model, found.status[0])
        reached = float(profile_llf(np.sum((endog - exog @ checks.params_of(result)) ** 2), endog.size))
        return Likelihood.flagged(found.llf[0], found.k[0], endog.size, found.status[0], reached=reached)

    def _depends_on_time(self, model: Model) -> bool:
        return bool(model.ar_lags or model.seasonal or "t" in model.trend)

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        # Only append() and apply() give a result that is short, by carrying estimates over to other data.
        return copies.private_copy(result.model).fit(use_t=result.use_t)

    def nests(self, result: Result, submodel: Result) -> bool:
        return False  # Least squares has one peak.

    def traits(self, model: Model) -> tuple[str, ...]:
        seasons = (f"period={model.period}",) if model.seasonal else ()
        return (f"lags={common.written(model.ar_lags or ())}", f"trend={model.trend}", *seasons)

    def coefficients(self, result: Result) -> BoolArray:
        return np.ones(np.size(result.params), dtype=bool)

    def first_column(self, model: Model) -> int:
        # The trend and the lags come first.
        return int(len(model.exog_names) - model.exog.shape[1])

    def forecast(self, result: Result, steps: int, new: pd.DataFrame | None) -> pd.DataFrame:
        first, exog = len(result.model.endog), common.future_columns(self.column_names(result.model), new)
        with quiet():
            forecast = result.get_prediction(first, first + steps - 1, exog_oos=exog)
        return common.forecast_table(forecast.predicted_mean, forecast.var_pred_mean, first)


class ArdlAdapter(AutoRegAdapter):
    """ARDL, and UECM. That models the change given the last level, which is the same density of the level."""

    def _depends_on_time(self, model: Model) -> bool:
        return super()._depends_on_time(model) or any(map(any, model.dl_lags.values()))

    def traits(self, model: Model) -> tuple[str, ...]:
        return (
            *super().traits(model),
            *(f"{name} lags={list(lags)}" for name, lags in model.dl_lags.items()),
        )

    def column_names(self, model: Model) -> tuple[str, ...]:
        return ()  # A column of its exog is no regressor: it stands for several lags, or for none.

    def scale_name(self, model: Model) -> str:
        return "UECM" if isinstance(model, UECM) else "ARDL"

    def forecast(self, result: Result, steps: int, new: pd.DataFrame | None) -> pd.DataFrame:
        return FittedOnlyAdapter.forecast(self, result, steps, new)


register(AutoReg, AutoRegAdapter())
register(ARDL, ArdlAdapter())
register(UECM, ArdlAdapter())
