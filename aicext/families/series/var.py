"""Vector autoregressions by least squares, which is maximum likelihood given the first rows.

One VAR model serves fits of every order, and remembers only the latest. So all is read from the result.

References
----------
Lütkepohl, H. (2005). New Introduction to Multiple Time Series Analysis, section 3.4. Springer.
"""

from dataclasses import replace

import numpy as np
from statsmodels.tsa.vector_ar.var_model import VAR

from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import triangle
from aicext._utils.types import BoolArray, FloatArray, Model, Result
from aicext.families import _compat
from aicext.families.adapter import checks
from aicext.families.adapter.protocol import FittedOnlyAdapter
from aicext.families.adapter.records import Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.families.series import common
from aicext.mle.status import Status

_SAME_ROWS = (
    "A VAR of order p loses its first p rows. With `longest` the highest order, fit each as "
    "VAR(data[longest - p :]).fit(p), so that all model the same rows."
)
_ONLY_WITH_VAR = (
    "A VAR compares only with other VARs. To set it against a VARMAX, fit it as VARMAX(data, order=(p, 0))."
)


class VarAdapter(FittedOnlyAdapter):
    """n is the number of periods, as in statsmodels' ``select_order``; k counts the covariances too."""

    def observations(self, model: Model) -> Observations:
        return self._last_rows(model, len(model.endog))

    def fitted_observations(self, result: Result) -> Observations:
        return self._last_rows(result.model, result.nobs)

    def _last_rows(self, model: Model, count: int) -> Observations:
        checks.check_data(model)
        values = common.in_name_order(model, model.endog)
        used = np.arange(len(values)) >= len(values) - count
        rows = common.observed(model, values, used, "conditioning on the first rows", _ONLY_WITH_VAR)
        return replace(rows, same_rows=_SAME_ROWS)

    def likelihood(self, result: Result) -> Likelihood:
        model, inner = result.model, _compat.unwrapped(result)
        checks.check_data(model)
        common.check_consecutive(model, "Fit VARMAX to the series with their NaN, which it treats as gaps.")
        endog, exog = inner.endog[inner.k_ar :], inner.endog_lagged
        checks.check_finite(model, response=endog, design=exog)
        (nobs, size), width = endog.shape, exog.shape[1]
        # A combination of the series that the regressors give exactly has no variance.
        independent = QRFactor.of(np.hstack([exog, endog])).independent()
        checks.check_status(model, Status.OK if independent[width:].all() else Status.PERFECT_FIT)
        rank = int(independent[:width].sum())
        root = triangle(np.hstack([exog[:, independent[:width]], endog]))[rank:, rank:]
        given = triangle(endog - exog @ inner.params)
        llf, reached = (_profile_llf(each, nobs) for each in (root, given))
        k = size * rank + size * (size + 1) // 2
        return Likelihood.flagged(
            llf, k, nobs, Status.ALIASED if rank < width else Status.OK, reached=reached
        )

    def nests(self, result: Result, submodel: Result) -> bool:
        return False  # Least squares has one peak.

    def fitted_traits(self, result: Result) -> tuple[str, ...]:
        return f"lags={result.k_ar}", f"trend={result.trend}"

    def coefficients(self, result: Result) -> BoolArray:
        return np.ones(np.size(_compat.unwrapped(result).params), dtype=bool)

    def parameter_names(self, result: Result) -> list[str]:
        return [f"{equation}:{name}" for equation in result.names for name in result.exog_names]

    def covariance(self, result: Result) -> FloatArray:
        # statsmodels lists the coefficients regressor by regressor; here they go equation by equation.
        inner = _compat.unwrapped(result)
        inverse = np.linalg.pinv(inner.endog_lagged)
        return np.asarray(np.kron(inner.sigma_u, inverse @ inverse.T))

    def column_names(self, model: Model) -> tuple[str, ...]:
        return tuple(map(str, getattr(model.data.orig_exog, "columns", ())))


def _profile_llf(root: FloatArray, nobs: int) -> float:
    """Return the log likelihood at the best covariance, from the triangular factor of the residuals."""
    log_determinant = np.log(root.diagonal() ** 2 / nobs).sum()
    return float(-nobs / 2 * (len(root) * (np.log(2 * np.pi) + 1) + log_determinant))


register(VAR, VarAdapter())
