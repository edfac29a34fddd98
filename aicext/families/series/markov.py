"""Markov switching regressions and autoregressions.

Regimes have no fixed names: the first of one fit may be the second of another. So no coefficient is averaged.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression

from aicext._utils.types import FloatArray, Model, Result
from aicext.families.adapter import checks, copies
from aicext.families.adapter.records import Observations
from aicext.families.adapter.registry import register
from aicext.families.series import common
from aicext.families.series.numerical import NumericalAdapter, SeriesLikelihood

_SAME_ROWS = (
    "A MarkovAutoregression of order p loses its first p rows. With `longest` the highest order, fit each to "
    "y[longest - p :], so that all model the same rows."
)
_NO_GAPS = "It cannot skip a value, so fit it to a stretch without gaps."
_LEAST_PROBABILITY = 1e-9
_LEAST_VARIANCE = 1e-10  # As a share of the series' own.


class MarkovLikelihood(SeriesLikelihood):
    """Hamilton's filter, from the steady state of the regimes unless the model was given another start."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.model = model = copies.private_copy(self.model)
        common.check_consecutive(model, _NO_GAPS)
        checks.check_finite(model, response=model.endog)
        checks.check_unchanged(model, result.llf, model.loglike(self.given), slack=1e-3)
        # For each regime, the places of its chances of moving to every regime but the last.
        places, regimes = np.arange(self.given.size), () if model.tvtp else range(model.k_regimes)
        self._transitions = [places[model.parameters[regime, "regime_transition"]] for regime in regimes]

    def loglike(self, params: FloatArray) -> float:
        return float(self.model.loglike(params))

    def params(self, point: FloatArray) -> FloatArray:
        return np.asarray(self.model.transform_params(point))

    def point(self, params: FloatArray) -> FloatArray:
        # statsmodels finds the log odds by iteration, which fails for a chance near 0.
        even = params.copy()
        for places in self._transitions:
            even[places] = 1 / self.model.k_regimes
        point = np.asarray(self.model.untransform_params(even))
        for places in self._transitions:
            logs = np.log(np.maximum([*params[places], 1 - params[places].sum()], _LEAST_PROBABILITY))
            point[places] = logs[:-1] - logs[-1]
        return point

    def boundaries(self, params: FloatArray) -> Iterator[tuple[int, float]]:
        for places in self._transitions:
            yield from ((int(place), 0.0) for place in places)
            yield int(places[0]), float(1 - params[places[1:]].sum())

    def is_degenerate(self, params: FloatArray) -> bool:
        # A regime with a variance of its own can shrink onto a few values.
        variances = params[self.model.parameters["variance"]]
        return bool(variances.min() < _LEAST_VARIANCE * self.model.endog.var())

    def start_from(self, submodel: Result) -> FloatArray:
        # What the submodel shares among regimes, such as "sigma2", starts each regime's own, "sigma2[0]".
        known = dict(zip(submodel.model.param_names, checks.params_of(submodel), strict=True))
        return np.array([known.get(name, known.get(name.rpartition("[")[0], 0.0)) for name in self.names])

    def result_at(self, params: FloatArray) -> Result:
        return self.model.smooth(params, cov_type=self.result.cov_type)


class MarkovAdapter(NumericalAdapter):
    """Lags are regressors like any other, so it compares with every density of the same rows."""

    likelihood_class = MarkovLikelihood

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        rows = common.observed(model, model.endog, np.ones(len(model.endog), dtype=bool), "")
        return replace(rows, same_rows=_SAME_ROWS)

    def residuals(self, result: Result) -> FloatArray:
        # The result's own take the first label of an index of numbers for a position.
        model = copies.private_copy(result.model)
        predicted = model.predict(checks.params_of(result), 0, model.nobs - 1, probabilities="predicted")
        return np.asarray(model.endog - predicted)

    def nests(self, result: Result, submodel: Result) -> bool:
        return bool(result.model.k_regimes == submodel.model.k_regimes)

    def traits(self, model: Model) -> tuple[str, ...]:
        switching = dict.fromkeys(name[:-3] for name in model.param_names if name.endswith("[0]"))
        settings = f"k_regimes={model.k_regimes}", f"order={model.order}", f"trend={model.trend}"
        return (*settings, *(f"switching {name}" for name in switching), *["exog_tvtp"] * model.tvtp)

    def column_names(self, model: Model) -> tuple[str, ...]:
        # Its exog starts with the trend, and has lost the user's names if there is one.
        return ()


register(MarkovRegression, MarkovAdapter())
register(MarkovAutoregression, MarkovAdapter())
