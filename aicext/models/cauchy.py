"""The Cauchy model, for data with wild outliers."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import stats
from statsmodels.base._prediction_inference import PredictionResultsBase

from aicext._utils.types import FloatArray
from aicext.errors import FitError
from aicext.families.cauchy import Cauchy, CauchyRegression
from aicext.mle.status import Status
from aicext.models.base import Peak
from aicext.models.location import LocationScaleModel, LocationScaleResults


class CauchyResults(LocationScaleResults):
    """The fit of a `CauchyModel`. Predictions are of the median, since there is no mean."""

    def get_distribution(self, exog: Any = None, transform: bool = True) -> Any:
        """Return the frozen Cauchy distribution of the response on new rows, or on the fitted ones."""
        return stats.cauchy(
            self._location(self._new_rows(exog, transform)[0]), self.model._scale_at(self._peak)
        )

    def get_prediction(
        self, exog: Any = None, transform: bool = True, row_labels: Any = None
    ) -> PredictionResultsBase:
        """Return the location of new rows, or of the fitted ones, with its standard error and interval.

        For the range of a new observation, use ``get_distribution(exog).interval(0.95)``.
        """
        columns, labels = self._new_rows(exog, transform)
        return PredictionResultsBase(
            self._location(columns),
            self._location_variance(columns),
            df=self.df_resid,
            dist="t" if self.use_t else "norm",
            row_labels=labels if row_labels is None else row_labels,
        )


class CauchyModel(LocationScaleModel):
    """A Cauchy distribution whose location is linear in `exog`.

    Parameters
    ----------
    endog : array_like, shape (n,)
        The response.
    exog : array_like, shape (n, p), optional
        The regressors, with their own intercept column. By default an intercept alone.
    loc, scale : float, optional
        A fixed median or scale, which is then not in `params` and does not count in k.

    Notes
    -----
    `params` holds the coefficients and then `scale`, half the interquartile range.
    Standard errors come from the observed information, and tests use the normal distribution.

    Without regressors `fit` finds the highest peak of the likelihood for certain. With them it finds the
    best from several starts, which are always the same. If the scale is free and one set of coefficients
    fits more than half the rows exactly there is no maximum, and at exactly half there may be none;
    `fit` then raises `FitError`.

    Examples
    --------
    >>> CauchyModel([1.0, 2.0, 3.0, 4.0, 500.0]).fit().params.round(2)
    array([2.5 , 1.21])
    """

    results_class = CauchyResults
    _density = Cauchy()
    _regression_class = CauchyRegression

    def _maximize(self, start: FloatArray | None) -> Peak:
        maxima = self._conditioned.maximize(start)
        if maxima.status[0] & Status.PERFECT_FIT:
            raise FitError(
                f"The Cauchy likelihood of {self.endog_names!r} has no maximum: one "
                f"{'set of coefficients' if self.k > 2 else 'location'} fits at least half of the "
                f"{self.nobs:,.0f} rows exactly, so the scale collapses to 0. That happens with many tied "
                "values, or with no more than two rows per coefficient. Fix scale= (for a formula, in "
                "model_kwargs=), or use fewer columns."
            )
        if np.isnan(maxima.llf[0]):
            raise FitError(
                f"No maximum of the Cauchy likelihood of {self.endog_names!r} was found from any start. "
                "That is the sign of a scale collapsing to 0. Fix scale=, or use fewer columns."
            )
        return Peak(maxima.params[0], float(maxima.llf[0]), maxima.status[0])
