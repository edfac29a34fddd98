"""What the adapters of time-series models share: their rows, their words, and their forecasts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import BoolArray, FloatArray, Model, Result
from aicext.design import Header, numbers
from aicext.errors import AicextError, quiet
from aicext.families.adapter import checks
from aicext.families.adapter.records import Observations

_LEAST_VARIANCE = 2e-12  # The filter takes anything up to half of this for 0.
_SAME_CONDITIONING = (
    "AIC cannot choose the differencing: give all the same. For one burn-in, leave enforce_stationarity and "
    "initialization at their defaults, or give the longest to all, as a state space model's "
    "loglikelihood_burn= or the hold_back= of AutoReg and ARDL."
)


def observed(
    model: Model, values: FloatArray, used: BoolArray, conditioning: str, way_out: str = _SAME_CONDITIONING
) -> Observations:
    """Return the observations of a series' `used` rows."""
    rows = checks.observed(model, values, "density", used=used, conditioning=conditioning)
    return replace(rows, way_out=way_out)


def burn_in(rows: int) -> str:
    """Name the conditioning on a series' first rows."""
    return f"a burn-in or hold_back of {rows} rows" if rows else ""


def written(lags: Sequence[int]) -> str:
    """Write lags as statsmodels takes them: a number if they are all up to it, and otherwise a list."""
    return str(len(lags) if max(lags, default=0) == len(lags) else list(lags))


def in_name_order(model: Model, values: FloatArray) -> FloatArray:
    """Sort the columns of several series by name, since their joint density does not depend on the order."""
    return (
        values if model.data.row_labels is None else values[:, np.argsort(list(map(str, model.endog_names)))]
    )


def check_consecutive(model: Model, way_out: str) -> None:
    """Refuse a model that took the rows on both sides of a gap for neighbours."""
    dropped = getattr(model.data, "missing_row_idx", [])
    rows = np.delete(np.arange(len(model.data.orig_endog) + len(dropped)), dropped)
    before_gaps = rows[:-1][np.diff(rows) > 1]
    if before_gaps.size:
        raise AicextError(
            f'missing="drop" took row {before_gaps[0] + 1:,} out of the middle of this '
            f"{type(model).__name__}'s series, so its lags, trend or seasons are out of step from there on. "
            f"{way_out}"
        )


def future_columns(names: Sequence[str], new: pd.DataFrame | None) -> FloatArray | None:
    """Return the regressors of the periods to forecast, or None if the model has none."""
    if not names:
        return None
    if new is None:
        raise AicextError("A forecast needs the regressors of the periods to come. Give them as exog=.")
    header = Header(new.columns)
    columns = np.column_stack([numbers(new[header.label(name)], f"The column {name!r}") for name in names])
    if not np.isfinite(columns).all():
        raise AicextError("exog has missing or infinite values. Give every regressor for every step.")
    return columns


def check_units(variance: float) -> None:
    """Refuse a variance of one-step errors so small that statsmodels' filter would pass over the values."""
    if variance < _LEAST_VARIANCE:
        raise AicextError(
            f"The errors of this series have a variance of {variance:.2g}, which statsmodels' Kalman filter "
            "cannot tell from 0. Give the series in smaller units, as by multiplying it by a million."
        )


def state_space_forecast(result: Result, steps: int, exog: FloatArray | None) -> pd.DataFrame:
    """Return the `Adapter.forecast` of a state space model."""
    check_units(np.median(result.forecasts_error_cov))
    with quiet():
        forecast = result.get_forecast(steps, exog=exog)
    return forecast_table(forecast.predicted_mean, forecast.var_pred_mean, len(result.model.endog))


def forecast_table(mean: Any, variance: Any, first: int) -> pd.DataFrame:
    """Lay out an `Adapter.forecast`. Without labels, its rows are numbered from `first`."""
    index = mean.index if isinstance(mean, pd.Series) else pd.RangeIndex(first, first + len(mean))
    return pd.DataFrame({"mean": np.asarray(mean), "se": np.sqrt(np.asarray(variance))}, index)
