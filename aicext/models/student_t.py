"""Student's t model, which spans the Cauchy and the normal."""

from __future__ import annotations

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from aicext.errors import AicextError
from aicext.families.adapter import register
from aicext.families.gaussian import Gaussian
from aicext.families.heavy_tails import HeavyTailedRegression
from aicext.families.student_t import INFINITE_LOG_DF, StudentT, StudentTKnownDf, StudentTRegression
from aicext.mle.status import Status
from aicext.models.adapter import RowwiseAdapter
from aicext.models.inputs import read
from aicext.models.location import LocationScaleModel, LocationScaleResults
from aicext.models.parameters import Shape


class StudentTResults(LocationScaleResults):
    """The fit of a `StudentTModel`."""

    def _remarks(self) -> list[str]:
        remarks = super()._remarks()
        if self.status & Status.BOUNDARY:
            remarks.append("df is infinite, so this is the normal model. df still counts in k.")
        return remarks


class StudentTModel(LocationScaleModel):
    """Student's t distribution, whose location is linear in `exog`.

    Parameters
    ----------
    endog : array_like, shape (n,)
        The response.
    exog : array_like, shape (n, p), optional
        The regressors, with their own intercept column. By default an intercept alone.
    df : float, optional
        Fixed degrees of freedom: 1 is the Cauchy, and ``np.inf`` the normal.
    loc, scale : float, optional
        A fixed median or scale. A fixed parameter is not in `params` and does not count in k.

    Notes
    -----
    `params` holds the coefficients and then `df` and `scale`, as in ``scipy.stats.t``. Predictions are of
    the median, which is the mean too if df > 1. Standard errors come from the observed information, and
    tests use the normal distribution.

    If the tails are no heavier than the normal's, `df` is infinite and has no standard error. The other
    estimates and llf are then those of `GaussianModel`, and a note says that an estimate is at its boundary.

    `fit` finds the best peak from several starts, which are always the same, and is never below the
    Cauchy's or the normal's fit. With a free scale it raises `FitError` where the scale collapses to 0: if
    one set of coefficients fits a share df / (df + 1) of the rows exactly, or for an estimated df half of
    them, or fewer if they leave no peak.

    Examples
    --------
    >>> StudentTModel([-9.0, -1.0, -0.5, 0.0, 0.3, 0.5, 1.0, 1.5, 7.0]).fit().params.round(2)
    array([0.28, 0.91, 0.77])
    >>> StudentTModel([1.0, 2.0, 3.0, 4.0, 5.0]).fit().params.round(2)
    array([3.  ,  inf, 1.41])
    """

    results_class = StudentTResults

    def __init__(
        self,
        endog: ArrayLike,
        exog: ArrayLike | None = None,
        *,
        df: float | None = None,
        loc: float | None = None,
        scale: float | None = None,
    ) -> None:
        if df is not None and not (isinstance(df, Real) and df > 0):
            raise AicextError(f"df must be one positive number, or None to estimate it, not {df!r}.")
        self.df = None if df is None else float(df)
        if self.df is None:
            self._density, self._regression_class = StudentT(), StudentTRegression
        elif np.log(self.df) < INFINITE_LOG_DF:
            self._density, self._regression_class = StudentTKnownDf(self.df), HeavyTailedRegression
        else:
            self._density = Gaussian()
        self._set_up(read(endog, exog), loc, scale, (Shape("df", INFINITE_LOG_DF),) if df is None else ())
        self._init_keys = ["df", "loc", "scale"]

    def _why_no_maximum(self, status: np.uint8) -> str:
        fewer_ties = "a fixed df= such as 4" if self.df is None else "a larger df="
        return (
            f"The t likelihood of {self.endog_names!r} has no maximum: it grows without bound as the scale "
            f"collapses to 0 around those of the {self.nobs:,.0f} rows that can be fitted exactly. That "
            f"happens with many tied values, or with few rows per coefficient. Give {fewer_ties} or a fixed "
            "scale= (for a formula, in model_kwargs=), or use fewer columns."
        )


register(StudentTModel, RowwiseAdapter())
