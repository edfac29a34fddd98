"""Vector ARMA models with regressors: `VARMAX`."""

from collections.abc import Iterator

import numpy as np
from statsmodels.tsa.statespace.varmax import VARMAX

from aicext._utils.types import BoolArray, FloatArray, Model, Result
from aicext.families.adapter import checks
from aicext.families.adapter.records import Observations
from aicext.families.adapter.registry import register
from aicext.families.arima.sarimax import starts_of_states
from aicext.families.series import common
from aicext.families.series.numerical import NumericalAdapter
from aicext.families.series.state_space import StateSpaceLikelihood, given_initial_state


class VarmaxLikelihood(StateSpaceLikelihood):
    """The exact likelihood of a process that starts from its stationary distribution."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        if set(starts_of_states(self.model.ssm.initialization)) != {"stationary"}:
            raise given_initial_state(self.model)

    def loglike(self, params: FloatArray) -> float:
        llf = super().loglike(params)
        if self.model.enforce_stationarity:
            return llf
        # Outside the stationary region the filter goes on, from a covariance that is none.
        return llf if np.abs(np.linalg.eigvals(self.filtered.ssm["transition"])).max() < 1 else -np.inf

    def boundaries(self, params: FloatArray) -> Iterator[tuple[int, float]]:
        return ((at, 0.0) for at, name in enumerate(self.names) if name.startswith("measurement_variance."))

    def start_from(self, submodel: Result) -> FloatArray:
        start = super().start_from(submodel)
        return start if np.isfinite(self.loglike(start)) else self.given


class VarmaxAdapter(NumericalAdapter):
    """n is the number of periods in which any series is observed."""

    likelihood_class = VarmaxLikelihood

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        values, burn = common.in_name_order(model, model.endog), model.loglikelihood_burn
        used = (np.arange(len(values)) >= burn) & ~np.isnan(values).all(axis=1)
        return common.observed(model, values, used, common.burn_in(burn))

    def traits(self, model: Model) -> tuple[str, ...]:
        settings = (
            f"order=({model.k_ar}, {model.k_ma})",
            f"trend={model.trend}",
            f"{model.error_cov_type} errors",
        )
        return (*settings, *["measurement_error"] * bool(model.measurement_error))

    def coefficients(self, result: Result) -> BoolArray:
        variances = "sqrt.", "sigma2.", "measurement_variance."
        return np.array([not name.startswith(variances) for name in result.model.param_names], dtype=bool)


register(VARMAX, VarmaxAdapter())
