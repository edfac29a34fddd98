"""Structural time series: `UnobservedComponents`.

A level, a trend, a season and a cycle start from unknown states. The likelihood is that of the later rows,
given the first ones, which fix those states: Harvey (1989), section 3.4. Like the rows that differencing
takes, these states are not among the k parameters. statsmodels approximates this by a prior of variance 1e6,
which is far from diffuse for a series in large units, so the exact diffuse filter is used here.

References
----------
Harvey, A. C. (1989). Forecasting, Structural Time Series Models and the Kalman Filter. Cambridge.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from statsmodels.tsa.statespace.initialization import Initialization
from statsmodels.tsa.statespace.structural import UnobservedComponents

from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.errors import AicextError, quiet
from aicext.families import _compat
from aicext.families.adapter import checks
from aicext.families.adapter.records import Observations
from aicext.families.adapter.registry import register
from aicext.families.arima.sarimax import starts_of_states
from aicext.families.series import common
from aicext.families.series.numerical import NumericalAdapter
from aicext.families.series.state_space import StateSpaceLikelihood, given_initial_state

_SAME_BURN_IN = (
    "Each unknown initial state of a level, trend, season or cycle takes one row. Give all rivals the "
    "longest burn-in, as in UnobservedComponents(..., loglikelihood_burn=13). A differenced ARIMA is no "
    "rival."
)


class StructuralLikelihood(StateSpaceLikelihood):
    """It filters the series in units of its own changes, since the filter has absolute tolerances."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.filtered = _exactly_diffuse(self.model)
        self._scaled = _compat.state_space_copy(self.filtered)
        observed = self.model.endog[~np.isnan(self.model.endog)]
        self._unit = float(np.abs(np.diff(observed)).mean()) or 1.0
        self._scaled.ssm.bind(self.model.endog / self._unit)
        self._variances = _named(self.model, "sigma2.")
        self._units = self._unit ** (2 * self._variances + _named(self.model, "beta."))
        self._burn = self.filtered.loglikelihood_burn
        self._nobs = np.isfinite(self.model.endog[self._burn :]).sum()

    def loglike(self, params: FloatArray) -> float:
        filtered = self._scaled.filter(params / self._units, return_ssm=True)
        # A cycle so slow that the first rows cannot tell it from the trend leaves a state unknown.
        if (_diffuse_rows(filtered) >= self._burn).any():
            return -np.inf
        # The filter skips a row that it predicts with no error, though its density is infinite or zero.
        if not (filtered.forecasts_error_cov[0, 0, self._burn :] > 1e-18).all():
            return -np.inf
        return float(filtered.llf_obs[self._burn :].sum() - self._nobs * np.log(self._unit))

    def boundaries(self, params: FloatArray) -> Iterator[tuple[int, float]]:
        yield from ((int(place), 0.0) for place in np.flatnonzero(self._variances))
        for name, bounds in ("damping.cycle", (0, 1)), ("frequency.cycle", self.model.cycle_frequency_bound):
            yield from ((self.names.index(name), bound) for bound in bounds if name in self.names)


class StructuralAdapter(NumericalAdapter):
    """It compares with whatever is conditional on the same first rows, and is not differenced."""

    likelihood_class = StructuralLikelihood

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        values, burn = model.endog[:, 0], _exactly_diffuse(model).loglikelihood_burn
        used = (np.arange(values.size) >= burn) & ~np.isnan(values)
        return common.observed(model, values, used, common.burn_in(burn), _SAME_BURN_IN)

    def traits(self, model: Model) -> tuple[str, ...]:
        cycle = "damped " * model.damped_cycle + "stochastic " * model.stochastic_cycle + "cycle"
        harmonics = f"harmonics={model.freq_seasonal_harmonics} of {model.freq_seasonal_periods}"
        parts = {
            str(model.trend_specification): True,
            f"{'stochastic ' * model.stochastic_seasonal}seasonal={model.seasonal_periods}": model.seasonal,
            harmonics: model.freq_seasonal,
            cycle: model.cycle,
            f"autoregressive={model.ar_order}": model.autoregressive,
        }
        return tuple(words for words, present in parts.items() if present)

    def coefficients(self, result: Result) -> BoolArray:
        return _named(result.model, "ar.") | _named(result.model, "beta.")

    def forecast(self, result: Result, steps: int, new: pd.DataFrame | None) -> pd.DataFrame:
        exog = common.future_columns(self.column_names(result.model), new)
        return common.state_space_forecast(result, steps, exog)


def _named(model: Model, prefix: str) -> BoolArray:
    return np.array([name.startswith(prefix) for name in model.param_names], dtype=bool)


def _exactly_diffuse(model: Model) -> Model:
    """Return a copy whose unknown states are exactly diffuse, and whose burn-in fixes them."""
    if model.regression and not model.mle_regression:
        raise AicextError(
            "An UnobservedComponents with mle_regression=False integrates its coefficients out, as REML "
            "does, so it cannot be compared. Fit it with mle_regression=True."
        )
    # A model of noise alone has one state, which is known and which nothing depends on.
    if "known" in starts_of_states(model.ssm.initialization) and model.ssm["design"].any():
        raise given_initial_state(model)
    copy = _compat.state_space_copy(model)
    copy.ssm.tolerance = 0
    _make_diffuse(copy.ssm.initialization)
    # Which rows fix the states does not depend on the parameters, so any ordinary values will do.
    params = np.where(_named(model, "ar."), 0.0, 0.9)
    with quiet():
        rows = _diffuse_rows(copy.filter(params, return_ssm=True))
    copy.loglikelihood_burn = max(model.loglikelihood_burn, int(rows.max(initial=-1)) + 1)
    if not np.isfinite(model.endog[copy.loglikelihood_burn :]).any():
        raise AicextError("The initial states of this model take the whole series. Use fewer components.")
    return copy


def _make_diffuse(initialization: Initialization) -> None:
    if initialization.initialization_type == "approximate_diffuse":
        initialization.set(None, "diffuse")
    for block in initialization.blocks.values():
        _make_diffuse(block)


def _diffuse_rows(filtered: Result) -> IntArray:
    """Return the observed rows whose prediction still depends on an unknown state."""
    unknown = filtered.forecasts_error_diffuse_cov
    if unknown is None:
        return np.zeros(0, dtype=np.intp)
    return np.flatnonzero((unknown[0, 0] > 1e-10) & (filtered.nmissing == 0))


register(UnobservedComponents, StructuralAdapter())
