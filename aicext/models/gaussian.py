"""The normal model, fitted by least squares."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from statsmodels.regression._prediction import PredictionResults

from aicext._utils.linalg import QRFactor, triangle
from aicext._utils.types import FloatArray
from aicext.design import UsedRows
from aicext.errors import AicextError, FitError
from aicext.families.gaussian import Gaussian, Rounding, profile_llf
from aicext.mle.status import Status, describe
from aicext.models.base import Peak
from aicext.models.inputs import as_numbers
from aicext.models.location import LocationScaleModel, LocationScaleResults


class GaussianResults(LocationScaleResults):
    """The fit of a `GaussianModel`. Its attribute `scale` is the variance."""

    def _new_weights(self, weights: ArrayLike | None, exog: Any, rows: UsedRows) -> FloatArray | float:
        if weights is None:
            return 1.0 if exog is not None or self.model._row_weights is None else self.model._row_weights
        values = as_numbers(weights if np.ndim(weights) == 0 else rows.match(weights, "weights"), "weights")
        if values.ndim > 1 or (values <= 0).any():
            raise AicextError("The weights of a prediction must be positive: one number, or one per row.")
        return values

    def get_distribution(
        self, exog: Any = None, transform: bool = True, weights: ArrayLike | None = None
    ) -> Any:
        """Return the frozen normal distribution of the response on new rows, or on the fitted ones.

        `weights` are as in `get_prediction`.
        """
        columns, labels = self._new_rows(exog, transform)
        precision = self._new_weights(weights, exog, UsedRows(len(columns), None, labels))
        return stats.norm(self._location(columns), self.model._scale_at(self._peak) / np.sqrt(precision))

    def get_prediction(
        self,
        exog: Any = None,
        transform: bool = True,
        weights: ArrayLike | None = None,
        row_labels: Any = None,
    ) -> PredictionResults:
        """Return predictions with intervals for the mean and for a new observation.

        Parameters
        ----------
        exog : DataFrame or array_like, optional
            New rows; by default the fitted ones.
        transform : bool, default True
            Whether `exog` goes through the model's formula, if it has one.
        weights : float or array_like, optional
            The precision weights of the observations to come. By default new rows have weight 1.
        row_labels : array_like, optional
            The index of ``summary_frame()``; by default that of `exog`.
        """
        columns, labels = self._new_rows(exog, transform)
        return PredictionResults(
            self._location(columns),
            self._location_variance(columns),
            self.scale / self._new_weights(weights, exog, UsedRows(len(columns), None, labels)),
            df=self.df_resid,
            dist="t" if self.use_t else "norm",
            row_labels=labels if row_labels is None else row_labels,
        )


class GaussianModel(LocationScaleModel):
    """A normal distribution whose mean is linear in `exog`.

    Parameters
    ----------
    endog : array_like, shape (n,)
        The response.
    exog : array_like, shape (n, p), optional
        The regressors, with their own intercept column. By default an intercept alone.
    loc, scale : float, optional
        A fixed mean or standard deviation, which is then not in `params` and does not count in k.

    Notes
    -----
    `params` holds the coefficients and then `scale`, the maximum-likelihood standard deviation.
    Standard errors come from the observed information, and tests use the normal distribution.

    Examples
    --------
    >>> GaussianModel([1.0, 2.0, 6.0], scale=1).fit().params.round(6)
    array([3.])
    """

    results_class = GaussianResults
    _density = Gaussian()

    def _factorise(self) -> QRFactor:
        columns = np.column_stack([self.exog[:, : self._width], self.endog - (self.loc or 0.0)])
        self._joint = QRFactor.of(columns, self._mass)
        self._rounding = Rounding.of(self._joint, len(columns), len(columns))
        return self._rounding.exog

    def _least_squares(self) -> tuple[FloatArray, float]:
        """Return the conditioned coefficients and the weighted residual sum of squares."""
        joint, basis = self._joint, self._basis
        columns = np.append(basis.kept, self._width)
        if basis.constant is None:
            root = triangle(joint.uncentred[:, columns])
        else:
            root = triangle(joint.centred[:, columns[1:]])
        coefficients = root[:-1, -1] * np.sign(root.diagonal()[:-1]) / np.sqrt(joint.mass)
        if basis.constant is not None:
            coefficients = np.append(joint.mean[-1] * np.sign(basis.constant), coefficients)
        return coefficients, float(root[-1, -1] ** 2)

    def _maximize(self, start: FloatArray | None) -> Peak:
        coefficients, rss = self._least_squares()
        exog, endog = self.exog[:, : self._width], self.endog - (self.loc or 0.0)
        _, rss, status = self._rounding.check(
            exog, endog, self._mass, self._basis.to_original @ coefficients, rss
        )
        spread = np.sqrt(rss / self.nobs)
        if self.scale is not None:
            # The likelihood depends on the residuals only through their mean square.
            typical = self._density.logpdf(spread, [np.zeros(()), np.log(self.scale)], None)
            return Peak(coefficients, float(self.nobs * typical))
        if status == Status.ROUNDING:
            raise FitError(f"The model of {self.endog_names!r} cannot be fitted: {describe(status)}.")
        if status == Status.PERFECT_FIT:
            cause = "is fitted perfectly" if self._joint.centred[:, -1].any() else "is constant"
            raise FitError(
                f"The response {self.endog_names!r} {cause} ({self.nobs:,.0f} rows, {coefficients.size} "
                "coefficients), so the likelihood grows without bound as the scale shrinks. "
                "Use more rows or fewer columns, or fix the scale with GaussianModel(scale=...)."
            )
        log_weights = 0.0
        if self._row_weights is not None:
            log_weights = self.nobs * np.average(np.log(self._row_weights), weights=self._freq)
        return Peak(np.append(coefficients, np.log(spread)), float(profile_llf(rss, self.nobs, log_weights)))

    def _units(self, peak: FloatArray) -> FloatArray:
        units = super()._units(peak)
        units[: self._basis.kept.size] *= np.sqrt(self.nobs / self._joint.mass)
        return units

    def _inverse_information(self, peak: FloatArray) -> FloatArray:
        variances = self._units(peak) ** 2 / self.nobs
        variances[self._basis.kept.size :] /= 2
        return np.diag(variances)

    def _leverage(self) -> FloatArray:
        shares = (1.0 if self._row_weights is None else self._row_weights) / self._joint.mass
        return np.asarray(shares * (self._conditioned.exogs[0] ** 2).sum(axis=1))
