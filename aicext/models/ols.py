"""What lets a linear regression go wherever statsmodels expects the result of ``sm.OLS``.

The obstacle is that `params` ends in the scale, so that the covariance has one more row than the design
has columns. statsmodels' own code does the work, on the same fit as ``sm.OLS`` or ``sm.WLS`` holds it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS, WLS, RegressionResultsWrapper

from aicext._utils.types import Result
from aicext.design import keep_rows_in_place
from aicext.errors import AicextError, lacking
from aicext.families._compat import unwrapped
from aicext.families.adapter import adapter_for
from aicext.families.adapter.covariance import carry_over
from aicext.families.adapter.weights import sampling_weights
from aicext.models._compat import UnwrapsToOls, rename_parameters
from aicext.models.gaussian import GaussianResults
from aicext.models.results import RowwiseResultsWrapper


class OlsMethods(GaussianResults):
    """The methods of ``sm.OLS``'s results that other likelihood models lack."""

    def as_ols(self) -> Result:
        """Return the same fit, with the same covariance, as a result of ``sm.OLS`` or ``sm.WLS``.

        It serves statsmodels' functions that accept no other class. Its `aic` does not count the scale.
        """
        own, adapter = self.model, adapter_for(WLS)
        endog, exog = own.data.orig_endog, own.data.orig_exog
        model = OLS(endog, exog) if own.weights is None else WLS(endog, exog, weights=own.weights)
        if (sampling := sampling_weights(own)) is not None:
            model = adapter.with_sampling_weights(model, sampling)
        # The data object carries the formula, and what is needed to encode new rows.
        model.data = rename_parameters(copy.copy(own.data), own.column_names)
        result = adapter.fit(model, None, {})
        # The last row and column of the covariance are the scale's.
        change = np.eye(self.params.size)[:-1] * self._jacobian.any(axis=1)
        carry_over(self, unwrapped(result), change)
        if hasattr(own, "formula"):
            model.formula = own.formula
            keep_rows_in_place(result, ())
        return result

    def get_influence(self) -> Any:
        """Return statsmodels' ``OLSInfluence``: leverages, studentized residuals, Cook's distances and more.

        As in R, each row is first multiplied by the root of its weight, and aliased columns are left out.
        """
        from aicext.models.influence import LinearInfluence

        model, kept = self.model, np.sort(self._parameters.basis.kept)
        weights = model._combined_weights
        roots = np.ones(len(model.endog)) if weights is None else np.sqrt(weights)
        rows, names = model.data.row_labels, np.array(model.column_names)[kept]
        endog = pd.Series(model.endog * roots, rows, name=model.endog_names)
        exog = pd.DataFrame(model.exog[:, kept] * roots[:, None], rows, names)
        return LinearInfluence(adapter_for(OLS).fit(OLS(endog, exog), None, {}))

    def outlier_test(self, method: str = "bonf", alpha: float = 0.05, **options: Any) -> Any:
        """Test each row's studentized residual, allowing for the number of rows, as ``sm.OLS`` does."""
        from statsmodels.stats.outliers_influence import outlier_test

        return outlier_test(self, method, alpha, **options)

    def compare_f_test(self, restricted: Result) -> Any:
        """Return the F statistic against a smaller, nested model, its p-value and degrees of freedom."""
        return self.as_ols().compare_f_test(self._nested(restricted))

    def compare_lr_test(self, restricted: Result, large_sample: bool = False) -> Any:
        """Return the likelihood ratio test against a smaller, nested model, in the same form."""
        return self.as_ols().compare_lr_test(self._nested(restricted), large_sample)

    def compare_lm_test(self, restricted: Result, demean: bool = True, use_lr: bool = False) -> Any:
        """Return the Lagrange multiplier test against a smaller, nested model, in the same form."""
        return self.as_ols().compare_lm_test(self._nested(restricted), demean, use_lr)

    def _nested(self, restricted: Result) -> Result:
        """Return `restricted` as statsmodels' class, or refuse it. statsmodels would test any two fits."""
        smaller = restricted.as_ols() if hasattr(restricted, "as_ols") else restricted
        if not np.array_equal(smaller.model.endog, self.model.endog):
            raise AicextError(
                "The two models differ in their rows or their response. Take both from one selection, "
                "as in sel.result(0).compare_f_test(sel.result(1))."
            )
        # The conditioned columns span the design, and keep their digits whatever its units.
        columns, others = self.model._conditioned.exogs[0], smaller.model.exog
        left = others - columns @ np.linalg.lstsq(columns, others)[0]
        outside = np.linalg.norm(left, axis=0) > 1e-7 * np.linalg.norm(others, axis=0)
        if outside.any() or smaller.df_resid <= self.df_resid:
            raise AicextError(
                "The test needs a smaller model whose terms are all in this one. Call it on the larger "
                "model, or compare models that are not nested by their criterion."
            )
        return unwrapped(smaller)

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **cov_kwds: Any
    ) -> Result:
        """Return the same fit with another covariance. The types and their keywords are those of ``fit``."""
        if sampling_weights(self.model) is not None:
            raise AicextError(
                "With sampling weights the standard errors are robust already. To cluster them, give "
                "cluster= to the call that made the selection."
            )
        use_t = self.use_t if use_t is None else use_t
        return self.model.fit(cov_type=cov_type, cov_kwds=cov_kwds, use_t=use_t)

    def _covariance_of_type(self, cov_type: str) -> Any:
        return self.get_robustcov_results(cov_type).cov_params()

    # anova_lm(robust=...) reads these.
    cov_HC0 = property(lambda self: self._covariance_of_type("HC0"))
    cov_HC1 = property(lambda self: self._covariance_of_type("HC1"))
    cov_HC2 = property(lambda self: self._covariance_of_type("HC2"))
    cov_HC3 = property(lambda self: self._covariance_of_type("HC3"))

    HC0_se = property(lambda self: self.get_robustcov_results("HC0").bse)
    HC1_se = property(lambda self: self.get_robustcov_results("HC1").bse)
    HC2_se = property(lambda self: self.get_robustcov_results("HC2").bse)
    HC3_se = property(lambda self: self.get_robustcov_results("HC3").bse)

    condition_number = property(lambda self: self.as_ols().condition_number)
    eigenvals = property(lambda self: self.as_ols().eigenvals)
    mse_model = property(lambda self: self.as_ols().mse_model)
    mse_total = property(lambda self: self.as_ols().mse_total)
    resid_pearson = property(lambda self: self.as_ols().resid_pearson)

    summary2 = info_criteria = el_test = conf_int_el = lacking(
        "Only statsmodels' own class has this method. Call it on .as_ols(), whose criteria do not count the "
        "scale as a parameter."
    )


class CovarianceFrame(pd.DataFrame):
    """The covariance of the coefficients and the scale, which contrasts of the coefficients may multiply.

    ``anova_lm(typ=2)`` computes ``np.dot(np.dot(L1, cov), L2.T)``, where L1 and L2 have a column for each
    column of the design. Such a product leaves out the scale, as ``t_test`` does with such a matrix.
    """

    def __array_function__(self, function: Callable[..., Any], _: Any, args: Any, keywords: Any) -> Any:
        if function is np.dot and args[1] is self and np.shape(args[0])[-1:] == (len(self) - 1,):
            return np.dot(args[0], self.to_numpy()[:-1, :-1])
        return np.ndarray.__array_function__(np.empty(0), function, (), args, keywords)


class OlsResultsWrapper(UnwrapsToOls, RowwiseResultsWrapper, RegressionResultsWrapper):  # type: ignore[misc]
    """Labels a linear regression's arrays. ``linear_reset`` and its kin ask for the last base class."""

    def cov_params(self, *args: Any, **keywords: Any) -> Any:
        """Return the covariance of `params`. The arguments are those of statsmodels."""
        cov = super().cov_params(*args, **keywords)
        return CovarianceFrame(cov) if isinstance(cov, pd.DataFrame) and not (args or keywords) else cov
