"""statsmodels' influence measures for least squares, without its one refit per row.

References
----------
Belsley, Kuh and Welsch (1980). Regression Diagnostics, chapter 2.
"""

from functools import cached_property

import numpy as np
from statsmodels.stats.outliers_influence import OLSInfluence

from aicext._utils.types import FloatArray

_ROUNDING = 1e-10


class LinearInfluence(OLSInfluence):  # type: ignore[misc]
    """An ``OLSInfluence`` whose leave-one-out fits come from their closed forms.

    A row of leverage 1, such as the only row of a level, cannot be left out. Its measures are NaN.
    """

    @cached_property
    def _prediction_error(self) -> FloatArray:
        """Each row's residual from the fit to all other rows."""
        remaining = 1 - self.hat_matrix_diag
        return np.asarray(self.resid / np.where(remaining > _ROUNDING, remaining, np.nan))

    @cached_property
    def sigma2_not_obsi(self) -> FloatArray:
        """The error variance of the fit without each row."""
        ssr = self.results.ssr - self.resid * self._prediction_error
        return np.asarray(np.maximum(ssr, 0) / (self.results.df_resid - 1))

    @cached_property
    def params_not_obsi(self) -> FloatArray:
        """The coefficients of the fit without each row."""
        return np.asarray(self.results.params - (self.results.model.pinv_wexog * self._prediction_error).T)

    @cached_property
    def cov_ratio(self) -> FloatArray:
        """The determinant of the coefficients' covariance without each row, over that with all rows."""
        growth = (self.sigma2_not_obsi / self.results.mse_resid) ** self.k_vars
        return np.asarray(growth / (1 - self.hat_matrix_diag))

    @cached_property
    def det_cov_params_not_obsi(self) -> FloatArray:
        """The determinant of the coefficients' covariance without each row."""
        return np.asarray(self.cov_ratio * np.linalg.det(self.results.cov_params()))
