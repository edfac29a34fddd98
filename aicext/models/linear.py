"""Linear regression: the normal model, with the exact inference of least squares."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from aicext._utils.types import FloatArray
from aicext.families.adapter import LeastSquaresRules, register
from aicext.models.gaussian import GaussianModel, NormalAdapter
from aicext.models.hypotheses import wald_statistic
from aicext.models.inputs import read
from aicext.models.ols import OlsMethods, OlsResultsWrapper


class LinearRegressionResults(OlsMethods):
    """The fit of a `LinearRegressionModel`.

    The attributes that it shares with the results of ``sm.WLS`` have the same values, `scale` (the unbiased
    variance) among them. The exceptions are `aic` and `bic`, which count the scale as a parameter.
    It has the same methods for influence, nested tests and robust covariances, and goes into ``anova_lm``,
    ``summary_col``, ``linear_reset`` and the regression plots.
    """

    _exact_t = True

    def _dispersion(self) -> float:
        return self.mse_resid

    def _model_based_cov(self) -> FloatArray:
        cov = super()._model_based_cov()
        cov[:-1, :-1] *= self.nobs / self.df_resid
        return cov

    @property
    def wresid(self) -> FloatArray:
        """The residuals times the square root of their weights."""
        weights = self.model._row_weights
        return self.resid if weights is None else np.asarray(self.resid * np.sqrt(weights))

    @property
    def ssr(self) -> float:
        """The weighted residual sum of squares."""
        return float(self.nobs * self.params[-1] ** 2)

    @property
    def effects(self) -> FloatArray:
        """What each column adds to the fit of those before it, as ``anova_lm`` needs; 0 where aliased."""
        effects = np.zeros(self.params.size - 1)
        effects[self._parameters.basis.kept] = self._conditioned_params[:-1] * np.sqrt(
            self.model._joint.total_weight
        )
        return effects

    @property
    def centered_tss(self) -> float:
        """The weighted sum of squares of the response about its mean."""
        return float((self.model._joint.centred[:, -1] ** 2).sum())

    @property
    def uncentered_tss(self) -> float:
        """The weighted sum of squares of the response."""
        return float(self.model._joint.norms[-1] ** 2)

    @property
    def ess(self) -> float:
        """The explained sum of squares: about the mean if there is an intercept, otherwise about 0."""
        total = self.centered_tss if self.k_constant else self.uncentered_tss
        return max(total - self.ssr, 0.0) if self.df_model else 0.0

    @property
    def mse_resid(self) -> float:
        """The unbiased estimate of the variance of a row of weight 1."""
        return self.ssr / self.df_resid

    @property
    def rsquared(self) -> float:
        """The share of the sum of squares that is explained."""
        return self.ess / (self.ess + self.ssr)

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, adjusted for the degrees of freedom."""
        return float(1 - (self.nobs - self.k_constant) / self.df_resid * (1 - self.rsquared))

    @property
    def fvalue(self) -> float:
        """The F statistic of all coefficients but the intercept, by the covariance that was asked for."""
        if not self.df_model:
            return np.nan
        if self.cov_type == "nonrobust":
            return self.ess / self.df_model / self.mse_resid
        statistic, rank = self._wald_of_slopes()
        return statistic / rank

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        rank = self.df_model if self.cov_type == "nonrobust" else self._wald_of_slopes()[1]
        return float(stats.f.sf(self.fvalue, rank, getattr(self, "df_resid_inference", self.df_resid)))

    def _wald_of_slopes(self) -> tuple[float, int]:
        """Return the Wald statistic, and its rank, which few clusters can leave below `df_model`."""
        # The conditioned columns' means are the direction of the intercept, even an implicit one.
        constant = self._parameters.basis.apply(self.model._joint.mean[None, :-1])
        slopes = np.linalg.svd(constant)[2][self.k_constant :]
        return wald_statistic(slopes, slopes @ self._conditioned_params[:-1], self._conditioned_cov[:-1, :-1])

    def _fit_statistics(self) -> dict[str, str]:
        kind = "" if self.k_constant else ", uncentered"
        statistics = {"R-squared": f"{self.rsquared:.3f} (adjusted {self.rsquared_adj:.3f}){kind}"}
        if self.df_model:
            statistics["F-statistic"] = f"{self.fvalue:.4g} (p = {self.f_pvalue:.3g})"
        return statistics | super()._fit_statistics()


class LinearRegressionModel(GaussianModel):
    """Linear regression with normal errors, whose variance is inversely proportional to a row's weight.

    Parameters
    ----------
    endog : array_like, shape (n,)
        The response.
    exog : array_like, shape (n, p), or None
        The regressors, with their own intercept column; None for an intercept alone.
    weights : array_like, shape (n,), optional
        Precision weights. A Series is matched by index, and rows of weight 0 are left out.

    Notes
    -----
    Standard errors, tests and intervals of the coefficients are those of ``sm.OLS`` and ``sm.WLS``.
    `params` ends with `scale`, the maximum-likelihood standard deviation. It counts in k, so that
    `aic` is R's, and 2 more than statsmodels'.

    Examples
    --------
    >>> data = {"x": [1.0, 2.0, 3.0, 4.0], "y": [1.0, 3.0, 2.0, 4.0]}
    >>> fit = LinearRegressionModel.from_formula("y ~ x", data).fit()
    >>> fit.k, round(fit.rsquared, 2)
    (3, 0.64)
    """

    results_class = LinearRegressionResults
    _wrapper_class = OlsResultsWrapper
    _weights_keyword = "weights"

    def __init__(self, endog: ArrayLike, exog: ArrayLike | None, *, weights: ArrayLike | None = None) -> None:
        self._set_up(read(endog, exog, weights), loc=None, scale=None)
        self._init_keys = ["weights"]

    def _residual_df(self) -> float:
        # As for least squares, the scale takes no degree of freedom.
        return self.nobs - self._parameters.rank

    @property
    def weights(self) -> FloatArray | None:
        """The precision weights of the rows held, if any were given."""
        return self._row_weights


register(
    LinearRegressionModel,
    NormalAdapter(LinearRegressionModel, LeastSquaresRules(use_t=True, lists_scale=True)),
)
