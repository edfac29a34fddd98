"""Exponential smoothing with a likelihood: `ETSModel`.

References
----------
Hyndman, R. J., Koehler, A. B., Ord, J. K. and Snyder, R. D. (2008). Forecasting with Exponential Smoothing,
chapter 5. Springer.
"""

import copy
from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import pandas as pd
from statsmodels.tsa.exponential_smoothing.ets import ETSModel

from aicext._utils.types import FloatArray, Model, Result
from aicext.errors import AicextError, quiet
from aicext.families.adapter import checks
from aicext.families.adapter.records import Observations
from aicext.families.adapter.registry import register
from aicext.families.series import common
from aicext.families.series.numerical import NumericalAdapter, SeriesLikelihood

# The ranges within which statsmodels estimates, unless the model has bounds of its own.
_SMOOTHING, _DAMPING = (1e-4, 1 - 1e-4), (0.8, 0.98)
_ONLY_WITH_ETS = (
    "An ETS model takes its initial states for parameters, where others integrate them out or difference "
    "them away, so it compares only with other ETS models."
)
_NO_GAPS = "ETSModel cannot skip a value. Fit UnobservedComponents or ARIMA to the series with its NaN."


class EtsLikelihood(SeriesLikelihood):
    """A parameter between two bounds is their midpoint plus a sine, which can peak at either of them."""

    profiled = 1  # The variance of the errors.

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        model = self.model
        common.check_consecutive(model, _NO_GAPS)
        if not np.isfinite(model.endog).all():
            raise AicextError(f"The series has missing or infinite values. {_NO_GAPS}")
        if model.initialization_method == "heuristic":
            raise AicextError(
                "This ETSModel took its initial states from the data by a rule of thumb, so they are neither "
                'fixed nor at the maximum. Fit it with initialization_method="estimated".'
            )
        checks.check_unchanged(model, result.llf, model.loglike(self.given), slack=1e-3)
        # A fit under fix_params leaves its values among the model's bounds, whichever result came first.
        own = {
            name: bounds
            for name, value in zip(self.names, self.given, strict=True)
            if (bounds := model.bounds.get(name)) is not None
            and bounds[0] - 1e-9 <= value <= bounds[1] + 1e-9
        }
        self._low, self._high = np.array([own.get(name, _usual_range(name)) for name in self.names]).T
        self.free &= self._low < self._high
        # The level can absorb a shift of all the seasons, so statsmodels fixes the last.
        last = f"initial_seasonal.{model.seasonal_periods - 1}"
        self.free &= [name != last or name in own for name in self.names]
        self._shares = [name for name in ("smoothing_trend", "smoothing_seasonal") if name not in own]

    def loglike(self, params: FloatArray) -> float:
        return float(self.model.loglike(params))

    def _ranges(self, level: float) -> tuple[FloatArray, FloatArray]:
        """Return the bounds. The trend's smoothing is a share of the level's, the season's of the rest."""
        wholes = {"smoothing_trend": level, "smoothing_seasonal": 1 - level}
        factors = np.array([wholes[name] if name in self._shares else 1.0 for name in self.names])
        return self._low * factors, self._high * factors

    def params(self, point: FloatArray) -> FloatArray:
        level = _within(point, self._low, self._high)[0] if self.free[0] else self.given[0]
        return _within(point, *self._ranges(level))

    def point(self, params: FloatArray) -> FloatArray:
        low, high = self._ranges(params[0])
        between = np.arcsin(np.clip(2 * (params - low) / (high - low) - 1, -1, 1))
        one_sided = np.sqrt(np.maximum(np.minimum(params - low, high - params), 0))
        return np.asarray(np.choose(np.isfinite([low, high]).sum(axis=0), [params, one_sided, between]))

    def boundaries(self, params: FloatArray) -> Iterator[tuple[int, float]]:
        for bounds in self._ranges(params[0]):
            yield from ((place, bound) for place, bound in enumerate(bounds) if np.isfinite(bound))

    def start_from(self, submodel: Result) -> FloatArray:
        start = super().start_from(submodel)
        # A multiplicative component has no effect at 1.
        for prefix, kind in ("initial_trend", self.model.trend), ("initial_seasonal", self.model.seasonal):
            start[[kind == "mul" and name.startswith(prefix) for name in self.names] & (start == 0)] = 1
        return start

    def result_at(self, params: FloatArray) -> Result:
        model = copy.deepcopy(self.model)
        fixed = {name: params[self.names.index(name)] for name in self.result.fixed_params}
        with model.fix_params(fixed) if fixed else nullcontext():
            return model.smooth(params)


def _usual_range(name: str) -> tuple[float, float]:
    return {"smoothing": _SMOOTHING, "damping": _DAMPING}.get(name.partition("_")[0], (-np.inf, np.inf))


def _within(point: FloatArray, low: FloatArray, high: FloatArray) -> FloatArray:
    """Take each coordinate into its range, which has no bound, one or two."""
    between = low + (high - low) * (1 + np.sin(point)) / 2
    one_sided = np.where(np.isfinite(low), low + point**2, high - point**2)
    return np.asarray(np.choose(np.isfinite([low, high]).sum(axis=0), [point, one_sided, between]))


class EtsAdapter(NumericalAdapter):
    """k counts the smoothing parameters, the estimated initial states and the variance."""

    likelihood_class = EtsLikelihood

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        used = np.ones(len(model.endog), dtype=bool)
        return common.observed(model, model.endog, used, "conditioning on initial states", _ONLY_WITH_ETS)

    def traits(self, model: Model) -> tuple[str, ...]:
        trend = f"{'damped ' * model.damped_trend}{model.trend}"
        seasonal = f"{model.seasonal} of period {model.seasonal_periods}" if model.seasonal else None
        return f"error={model.error}", f"trend={trend}", f"seasonal={seasonal}"

    def forecast(self, result: Result, steps: int, new: pd.DataFrame | None) -> pd.DataFrame:
        model, first = result.model, len(result.model.endog)
        if "mul" in (model.error, model.trend, model.seasonal) or model.data.row_labels is None:
            return super().forecast(result, steps, new)
        with quiet():
            forecast = result.get_prediction(first, first + steps - 1)
        return common.forecast_table(forecast.predicted_mean, forecast.var_pred_mean, first)


register(ETSModel, EtsAdapter())
