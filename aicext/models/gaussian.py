"""The normal model, fitted by least squares."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.genmod.families import Family

from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import triangle
from aicext._utils.types import FloatArray, Model
from aicext.design import UsedRows
from aicext.errors import AicextError, FitError
from aicext.families.adapter import LeastSquaresRules, register
from aicext.families.gaussian import Gaussian
from aicext.mle.least_squares import Rounding, profile_llf
from aicext.mle.status import Status
from aicext.models._compat import PredictionResults
from aicext.models.adapter import RowwiseAdapter
from aicext.models.inputs import as_numbers
from aicext.models.location import LocationScaleModel, LocationScaleResults
from aicext.models.parameters import Maximum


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
        return self._distribution(columns, precision)

    def get_prediction(  # type: ignore[override]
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
        # With the response as a last column, this one pass over the rows also holds the whole fit.
        columns = np.column_stack([self.exog[:, : self._width], self.endog - (self.loc or 0.0)])
        self._joint = QRFactor.of(columns, self._combined_weights)
        self._rounding = Rounding.of(self._joint, len(columns), len(columns))
        return self._rounding.exog

    def _least_squares(self) -> tuple[FloatArray, float]:
        """Return the conditioned coefficients and the weighted residual sum of squares.

        The last column of the triangular factor holds the response's projections on the orthogonal
        columns, and then the norm of what is left.
        """
        joint, basis = self._joint, self._parameters.basis
        columns = np.concatenate([basis.kept, [self._width]])
        if basis.constant is None:
            root = triangle(joint.uncentred[:, columns])
        else:
            root = triangle(joint.centred[:, columns[1:]])
        coefficients = root[:-1, -1] * np.sign(root.diagonal()[:-1]) / np.sqrt(joint.total_weight)
        if basis.constant is not None:
            coefficients = np.concatenate([joint.mean[-1:] * np.sign(basis.constant), coefficients])
        return coefficients, float(root[-1, -1] ** 2)

    def _maximize(self, start: FloatArray | None) -> Maximum:
        coefficients, rss = self._least_squares()
        exog, endog = self.exog[:, : self._width], self.endog - (self.loc or 0.0)
        _, rss, status = self._rounding.check(
            exog, endog, self._combined_weights, self._parameters.basis.to_original @ coefficients, rss
        )
        spread = np.sqrt(rss / self.nobs)
        if self.scale is not None:
            # The likelihood depends on the residuals only through their mean square.
            typical = self._density.logpdf(spread, [np.zeros(()), np.log(self.scale)], None)
            return Maximum(coefficients, float(self.nobs * typical))
        if status == Status.ROUNDING:
            raise FitError(self._why_no_maximum(status))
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
        return Maximum(
            np.concatenate([coefficients, [np.log(spread)]]), float(profile_llf(rss, self.nobs, log_weights))
        )

    def _units(self, conditioned: FloatArray) -> FloatArray:
        units = super()._units(conditioned)
        units[: self._parameters.rank] *= np.sqrt(self.nobs / self._joint.total_weight)
        return units

    def _inverse_information(self, conditioned: FloatArray) -> FloatArray:
        # At the maximum the information is diagonal: n in these units, and 2n for the log of the scale.
        variances = self._units(conditioned) ** 2 / self.nobs
        variances[self._parameters.rank :] /= 2
        return np.diag(variances)

    def _leverage(self) -> FloatArray:
        shares = (1.0 if self._row_weights is None else self._row_weights) / self._joint.total_weight
        return np.asarray(shares * (self._conditioned.exogs[0] ** 2).sum(axis=1))


@dataclass(frozen=True)
class NormalAdapter(RowwiseAdapter):
    """Lets the linear engine score `model_class`. A subclass may change its data, so it is refitted."""

    model_class: type
    rules: LeastSquaresRules

    def least_squares(
        self, model_class: type, family: Family | None, fit_kwargs: Mapping[str, Any]
    ) -> LeastSquaresRules | None:
        return self.rules if family is None and model_class is self.model_class else None

    def is_normal_linear(self, model: Model) -> bool:
        return model.loc is None


register(
    GaussianModel,
    NormalAdapter(GaussianModel, LeastSquaresRules(use_t=False, unbiased_scale=False, lists_scale=True)),
)
