"""What the results of the package's own models share: counts, covariances, the bootstrap and the summary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from statsmodels.base.model import (
    LikelihoodModelResults,
    LikelihoodResultsWrapper,
)

from aicext import criteria
from aicext._utils.blocks import blocks
from aicext._utils.random import MOST_REPS, fixed_seed, resample_counts
from aicext._utils.types import FloatArray, IntArray, Model, Seed
from aicext.design import fitted_exog, new_frame
from aicext.display.report import Report
from aicext.display.tables import coefficient_report
from aicext.errors import AicextError, FitError, check_count, lacking, listing, warn
from aicext.families._compat import unwrapped
from aicext.families.adapter.clustered import independent_units
from aicext.families.adapter.covariance import standard_errors
from aicext.families.adapter.weights import sampling_weights
from aicext.mle.rowwise import RowFit
from aicext.mle.sandwich import meat
from aicext.mle.status import Status, describe, failed
from aicext.models.covariance import RobustCovariance, group_columns
from aicext.models.hypotheses import WaldTests
from aicext.models.parameters import Maximum

_CELLS_PER_BATCH = 1 << 20


class RowwiseResults(WaldTests):
    """A maximum-likelihood fit, with statsmodels' tests, intervals and summary.

    Attributes
    ----------
    params, bse
        Estimates and standard errors. An aliased column has coefficient 0 and standard error NaN.
    llf : float
        The maximum of the full log likelihood.
    k : int
        The number of estimated parameters, which `aic` and `bic` use.
    nobs : float
        The rows used, or the sum of their frequency weights.
    aliased : tuple of str
        The columns that were dropped because they depend on earlier ones.
    notes : tuple of str
        What makes the estimates doubtful; the summary shows it too.
    """

    _exact_t: ClassVar[bool] = False
    k: int
    nobs: float
    df_model: float
    df_resid: float
    summary2 = lacking("This result has no summary2. Use summary().")

    def __init__(
        self, model: Model, maximum: Maximum, cov_type: str, cov_kwds: Mapping[str, Any], use_t: bool | None
    ) -> None:
        self._cache: dict[str, Any] = {}
        self._parameters, self._conditioned_params = model._parameters, maximum.params
        # The direct parent's constructor would count the parameters again, and wrongly.
        LikelihoodModelResults.__init__(self, model, self._parameters.from_conditioned(maximum.params))
        self.endog, self.exog, self._data_attr = model.endog, model.exog, ["endog", "exog"]
        self._llf, self.status, self.aliased = maximum.llf, maximum.status, model.aliased
        self.k, self.nobs, self.df_model, self.df_resid = model.k, model.nobs, model.df_model, model.df_resid
        self.scale = self._dispersion()
        self.cov_type, self.cov_kwds = cov_type, dict(cov_kwds)
        self.use_t = (self._exact_t and cov_type == "nonrobust") if use_t is None else use_t
        self._conditioned_cov = self._model_based_cov() if cov_type == "nonrobust" else self._robust_cov()
        self.cov_params_default = self._to_params(self._conditioned_cov)
        self.normalized_cov_params = self.cov_params_default / self.scale

    def _dispersion(self) -> float:
        """Return statsmodels' `scale`."""
        return 1.0

    def _model_based_cov(self) -> FloatArray:
        return np.asarray(self.model._inverse_information(self._conditioned_params))

    def _sandwich_parts(self) -> RobustCovariance:
        model, params = self.model, self._conditioned_params
        return RobustCovariance(
            model._inverse_information(params),
            model._conditioned.score_obs(params),
            model._conditioned.freq,
            self.k - model.k_extra,
            model._leverage,
        )

    def _robust_cov(self) -> FloatArray:
        """Return the covariance asked for, and record in `cov_kwds` what statsmodels' results do."""
        settings = self.cov_kwds
        if self.cov_type == "cluster":
            settings["groups"] = group_columns(settings["groups"], self.model._rows)
            if settings.get("df_correction", True):
                self.n_groups = int(settings["groups"].nunique().min())
                self.df_resid_inference = self.n_groups - 1
        covariance, settings["description"] = self._sandwich_parts().of_type(self.cov_type, settings)
        return covariance

    def _to_params(self, conditioned_cov: FloatArray) -> FloatArray:
        jacobian = self._jacobian
        return np.asarray(jacobian @ conditioned_cov @ jacobian.T)

    def rowwise(self) -> RowFit:
        """Return the fit as a sum over rows, in well-conditioned coordinates."""
        return RowFit(self.model._conditioned, self._conditioned_params)

    @property
    def llf(self) -> float:
        """The maximum of the full log likelihood."""
        return self._llf

    @property
    def df_modelwc(self) -> int:
        """statsmodels' name for `k`."""
        return self.k

    @property
    def aic(self) -> float:
        """Akaike's criterion, −2 llf + 2k. With sampling weights, Takeuchi's trace takes the place of k."""
        penalty = float(self.k)
        if sampling_weights(self.model) is not None and (clusters := self._clusters()) is not None:
            parts = self._sandwich_parts()
            penalty = np.trace(parts.bread @ meat(parts.gradients, parts.freq, clusters))
            # The trace says nothing of an infinite shape, which counts 1 as it does in a table.
            penalty += np.isinf(self.params).sum()
        return float(criteria.aic(self.llf, self.nobs, penalty))

    def _clusters(self) -> IntArray | None:
        """Return the units that the covariance names. A row with a sampling weight is a unit as a whole."""
        groups = self.cov_kwds.get("groups")
        if groups is None and sampling_weights(self.model) is not None:
            return np.arange(len(self.endog))
        return independent_units(self.cov_type, None if groups is None else pd.DataFrame(groups))

    @property
    def bic(self) -> float:
        """Schwarz's criterion, −2 llf + k ln n. With sampling weights it has no meaning, and is NaN."""
        if sampling_weights(self.model) is not None:
            return np.nan
        return float(criteria.bic(self.llf, self.nobs, self.k))

    @property
    def bse(self) -> FloatArray:
        """Standard errors of `params`; NaN for an aliased column, an infinite shape or a nested effect."""
        errors = standard_errors(self.cov_params_default, self._jacobian, self.params.shape)
        return np.where(self.cov_kwds.get("withheld", False), np.nan, errors)

    @property
    def covjac(self) -> FloatArray:
        """The covariance of `params` from the outer product of the rows' gradients."""
        parts = self._sandwich_parts()
        # An infinite shape has no gradient, so it is left out.
        finite = np.flatnonzero(self._jacobian.any(axis=0))
        jacobian = self._jacobian[:, finite]
        return np.asarray(
            jacobian @ np.linalg.solve(meat(parts.gradients[:, finite], parts.freq), jacobian.T)
        )

    @property
    def covjhj(self) -> FloatArray:
        """The sandwich covariance of `params`, HC0."""
        return self._to_params(self._sandwich_parts().of_type("HC0", {})[0])

    @property
    def notes(self) -> tuple[str, ...]:
        """What makes the estimates doubtful."""
        aliased = (
            f"aliased columns, dropped and not counted in k: {listing(self.aliased)}" if self.aliased else ""
        )
        return tuple(note for note in (aliased, describe(self.status & ~Status.ALIASED)) if note)

    def _new_rows(self, exog: Any, transform: bool) -> tuple[FloatArray, pd.Index[Any] | None]:
        """Return the columns that have coefficients, and the labels of the rows."""
        if exog is None:
            return self.model._new_columns(None), self.model.data.row_labels
        if transform and hasattr(self.model, "formula"):
            frame = new_frame(exog)
            return fitted_exog(self.model, frame)[:, : self.model._width], frame.index
        if isinstance(exog, pd.Series) and set(self.model.column_names) <= set(exog.index):
            exog = exog.to_frame().T
        columns = self.model._new_columns(exog)
        labelled = isinstance(exog, pd.Series | pd.DataFrame) and len(exog) == len(columns)
        return columns, exog.index if labelled else None

    def bootstrap(
        self, nrep: int = 100, method: None = None, disp: bool = False, store: bool = True, rng: Seed = None
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Refit on resampled rows, each with its weight; on whole clusters, if the errors are clustered.

        Parameters
        ----------
        nrep : int, default 100
            The number of resamples, at most a million. Those that have no maximum or lose a column are left
            out, with a warning.
        method, disp
            Have no effect: every resample is fitted to its maximum.
        store : bool, default True
            Whether to keep the estimates as `bootstrap_results`.
        rng : int or Generator, optional
            The seed.

        Returns
        -------
        mean, std, estimates : ndarray
            The mean and standard deviation of the estimates of `params`, and the estimates, one per row.
        """
        check_count("nrep", nrep, most=MOST_REPS)
        clusters = self._clusters()
        regression, generator = self.model._conditioned, np.random.default_rng(fixed_seed(rng))
        kept = []
        for block in blocks(nrep, _CELLS_PER_BATCH // regression.freq.size):
            counts = resample_counts(generator, block.stop - block.start, regression.freq, clusters)
            refits = regression.maximize(self._conditioned_params, counts=counts)
            valid = ~failed(refits.status) & (refits.k == self.k) & (refits.status & Status.SEPARATED == 0)
            kept += [self._parameters.from_conditioned(params) for params in refits.params[valid]]
        if len(kept) < nrep:
            message = f"{nrep - len(kept)} of {nrep} resamples lost a column or had no finite estimates"
            if not kept:
                raise FitError(f"{message}. Merge rare levels, or use fewer columns.")
            warn(f"{message}, and were left out.")
        estimates = np.array(kept)
        if store:
            self.bootstrap_results = estimates
        # A shape that is infinite in any resample has an infinite mean, and no standard deviation.
        with np.errstate(invalid="ignore"):
            return estimates.mean(axis=0), estimates.std(axis=0), estimates

    def _fit_statistics(self) -> dict[str, str]:
        return {"Log-Likelihood": f"{self.llf:.3f}", "AIC": f"{self.aic:.3f}", "BIC": f"{self.bic:.3f}"}

    def _remarks(self) -> list[str]:
        robust = [] if self.cov_type == "nonrobust" else [self.cov_kwds["description"]]
        return robust + [f"Note: {note}." for note in self.notes]

    def summary(
        self,
        yname: str | None = None,
        xname: list[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
    ) -> Report:
        """Return a statsmodels summary, with intervals of level 1 − `alpha`."""
        names = self.model.exog_names if xname is None else xname
        if len(names) != self.params.size:
            raise AicextError(f"xname needs {self.params.size} names, one for each entry of params.")
        facts = {
            "Dep. Variable": self.model.endog_names if yname is None else yname,
            "No. Observations": f"{self.nobs:.12g}",
            "Parameters (k)": str(self.k),
            "Df Residuals": f"{self.df_resid:.12g}",
            **self._fit_statistics(),
            "Covariance Type": self.cov_type,
        }
        title = f"{type(self.model).__name__} Results" if title is None else title
        return coefficient_report(title, facts, self, names, alpha, self._remarks())

    def remove_data(self) -> None:
        """Drop the arrays with one entry per row. Tests, the summary and new predictions still work."""
        for cached in ("_likelihood", "_conditioned"):
            self.model.__dict__.pop(cached, None)
        super().remove_data()

    def conf_int(self, alpha: float = 0.05) -> FloatArray:
        """Return the lower and upper limits of each parameter's interval of level 1 − `alpha`."""
        return np.asarray(super().conf_int(alpha)).reshape(-1, 2)


class RowwiseResultsWrapper(LikelihoodResultsWrapper):  # type: ignore[misc]
    """Puts the data's labels on the arrays of `RowwiseResults`."""

    _wrap_attrs: ClassVar = LikelihoodResultsWrapper._wrap_attrs | {"wresid": "rows", "fittedvalues": None}

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return the lower and upper limits of each parameter's interval of level 1 − `alpha`."""
        return self.model.data.wrap_output(unwrapped(self).conf_int(alpha), "columns")
