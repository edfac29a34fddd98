"""The Cauchy model, for data with wild outliers."""

from __future__ import annotations

import numpy as np

from aicext.families.adapter import register
from aicext.families.cauchy import Cauchy
from aicext.families.heavy_tails import HeavyTailedRegression
from aicext.mle.status import Status
from aicext.models.adapter import RowwiseAdapter
from aicext.models.location import LocationScaleModel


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
    `params` holds the coefficients and then `scale`, half the interquartile range. Predictions are of the
    median, since there is no mean.
    Standard errors come from the observed information, and tests use the normal distribution.

    Without regressors `fit` finds the highest peak of the likelihood for certain. With them it finds the
    best from several starts, which are always the same, and a note says if they led to several peaks.

    If the scale is free and one set of coefficients fits more than half the rows exactly there is no
    maximum, and at exactly half there may be none; `fit` then raises `FitError`.

    Examples
    --------
    >>> CauchyModel([1.0, 2.0, 3.0, 4.0, 500.0]).fit().params.round(2)
    array([2.5 , 1.21])
    """

    _density = Cauchy()
    _regression_class = HeavyTailedRegression

    def _why_no_maximum(self, status: np.uint8) -> str:
        if status & Status.PERFECT_FIT:
            return (
                f"The Cauchy likelihood of {self.endog_names!r} has no maximum: one "
                f"{'set of coefficients' if self.k > 2 else 'location'} fits at least half of the "
                f"{self.nobs:,.0f} rows exactly, so the scale collapses to 0. That happens with many tied "
                "values, or with no more than two rows per coefficient. Fix scale= (for a formula, in "
                "model_kwargs=), or use fewer columns."
            )
        return (
            f"No maximum of the Cauchy likelihood of {self.endog_names!r} was found from any start. "
            "That is the sign of a scale collapsing to 0. Fix scale=, or use fewer columns."
        )


register(CauchyModel, RowwiseAdapter())
