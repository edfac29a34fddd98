"""What the results of the four models share: counts, covariances, the bootstrap and the summary."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from statsmodels.base.model import (
    LikelihoodModelResults,
    LikelihoodResultsWrapper,
)

from aicext import criteria
from aicext._utils.parallel import MOST_REPS, fixed_seed, resample_counts
from aicext._utils.types import FloatArray, IntArray, Result, Seed
from aicext.design import fitted_exog, new_frame
from aicext.display.report import Report
from aicext.errors import AicextError, FitError, check_count, listing, warn
from aicext.families.adapter.weights import sampling_weights
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status, describe, failed
from aicext.models.covariance import Scores, clustered_meat, group_columns, independent_units
from aicext.models.hypotheses import WaldTests

if TYPE_CHECKING:
    from aicext.models.base import Peak, RowwiseModel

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

    def __init__(
        self, model: RowwiseModel, peak: Peak, cov_type: str, cov_kwds: Mapping[str, Any], use_t: bool | None
    ) -> None:
        self._cache: dict[str, Any] = {}
        LikelihoodModelResults.__init__(self, model, model._original(peak.params))
        self.endog, self.exog, self._data_attr = model.endog, model.exog, ["endog", "exog"]
        self._peak, self.status, self.aliased = peak.params, peak.status, model.aliased
        self.k, self.nobs, self.df_model, self.df_resid = model.k, model.nobs, model.df_model, model.df_resid
        self._llf, self.scale = peak.llf, self._dispersion()
        self.cov_type, self.cov_kwds = cov_type, dict(cov_kwds)
        self.use_t = (self._exact_t and cov_type == "nonrobust") if use_t is None else use_t
        self._conditioned_cov = self._model_based_cov() if cov_type == "nonrobust" else self._robust_cov()
        self.cov_params_default = self._to_params(self._conditioned_cov)
        self.normalized_cov_params = self.cov_params_default / self.scale

    def _dispersion(self) -> float:
        return 1.0

    def _model_based_cov(self) -> FloatArray:
        return np.asarray(self.model._inverse_information(self._peak))

    def _scores(self) -> Scores:
        model, regression = self.model, self.model._conditioned
        values = regression.score_obs(self._peak)
        return Scores(values, regression.freq, self.k - model.k_extra, model._rows, model._leverage)

    def _sandwich(self, meat: FloatArray) -> FloatArray:
        bread = self.model._inverse_information(self._peak)
        return np.asarray(bread @ meat @ bread)

    def _robust_cov(self) -> FloatArray:
        meat = self._scores().meat(self.cov_type, self.cov_kwds)
        self.cov_kwds["description"] = meat.description
        if meat.n_groups is not None and self.cov_kwds.get("df_correction", True):
            self.n_groups, self.df_resid_inference = meat.n_groups, meat.n_groups - 1
        return self._sandwich(meat.matrix)

    def _to_params(self, conditioned_cov: FloatArray) -> FloatArray:
        jacobian = self.model._jacobian(self._peak)
        return np.asarray(jacobian @ conditioned_cov @ jacobian.T)

    def rowwise(self) -> RowFit:
        """Return the fit as a sum over rows, in well-conditioned coordinates."""
        return RowFit(self.model._conditioned, self._peak)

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
            scores = self._scores()
            meat = clustered_meat(scores.values, scores.freq, clusters)
            penalty = np.trace(self.model._inverse_information(self._peak) @ meat)
        return float(criteria.aic(self.llf, self.nobs, penalty))

    def _clusters(self) -> IntArray | None:
        """Return the units that the covariance names. A row with a sampling weight is a unit as a whole."""
        groups = self.cov_kwds.get("groups")
        if groups is None and sampling_weights(self.model) is not None:
            return np.arange(len(self.endog))
        return independent_units(
            self.cov_type, None if groups is None else group_columns(groups, self.model._rows)
        )

    @property
    def bic(self) -> float:
        """Schwarz's criterion, −2 llf + k ln n. With sampling weights it has no meaning, and is NaN."""
        if sampling_weights(self.model) is not None:
            return np.nan
        return float(criteria.bic(self.llf, self.nobs, self.k))

    @property
    def bse(self) -> FloatArray:
        """Standard errors of `params`; NaN for an aliased column."""
        variances = self.cov_params_default.diagonal()
        return np.sqrt(np.where(self._estimated & (variances >= 0), variances, np.nan))

    @property
    def covjac(self) -> FloatArray:
        """The covariance of `params` from the outer product of the scores."""
        return self._to_params(np.linalg.inv(self._scores().meat("HC0", {}).matrix).astype(np.float64))

    @property
    def covjhj(self) -> FloatArray:
        """The sandwich covariance of `params`, HC0."""
        return self._to_params(self._sandwich(self._scores().meat("HC0", {}).matrix))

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
        batch, kept = max(_CELLS_PER_BATCH // regression.freq.size, 1), []
        for done in range(0, nrep, batch):
            counts = resample_counts(generator, min(batch, nrep - done), regression.freq, clusters)
            refits = regression.maximize(self._peak, counts=counts)
            valid = ~failed(refits.status) & (refits.k == self.k) & (refits.status & Status.SEPARATED == 0)
            kept += [self.model._original(params) for params in refits.params[valid]]
        if len(kept) < nrep:
            message = f"{nrep - len(kept)} of {nrep} resamples lost a column or had no finite estimates"
            if not kept:
                raise FitError(f"{message}. Merge rare levels, or use fewer columns.")
            warn(f"{message}, and were left out.")
        estimates = np.array(kept)
        if store:
            self.bootstrap_results = estimates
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
        return Report(
            title,
            facts,
            coefficient_table(self, names, alpha),
            self._remarks(),
            text_columns=["parameter"],
        )

    def remove_data(self) -> None:
        """Drop the arrays with one entry per row. Tests, the summary and new predictions still work."""
        for cached in ("_likelihood", "_conditioned"):
            self.model.__dict__.pop(cached, None)
        super().remove_data()

    def conf_int(self, alpha: float = 0.05) -> FloatArray:
        """Return the lower and upper limits of each parameter's interval of level 1 − `alpha`."""
        return np.asarray(super().conf_int(alpha)).reshape(-1, 2)


def coefficient_table(fit: Result, names: list[str], alpha: float) -> pd.DataFrame:
    """Return the rows of a summary, as text."""
    letter, (lower, upper) = "t" if fit.use_t else "z", np.asarray(fit.conf_int(alpha)).T
    columns = {
        "coef": (fit.params, "#.5g"),
        "std err": (fit.bse, "#.4g"),
        letter: (fit.tvalues, ".3f"),
        f"P>|{letter}|": (fit.pvalues, ".3f"),
        f"[{alpha / 2:g}": (lower, "#.5g"),
        f"{1 - alpha / 2:g}]": (upper, "#.5g"),
    }
    cells = {head: [format(value, style) for value in values] for head, (values, style) in columns.items()}
    return pd.DataFrame({"parameter": names, **cells})


class RowwiseResultsWrapper(LikelihoodResultsWrapper):  # type: ignore[misc]
    """Puts the data's labels on the arrays of `RowwiseResults`."""

    _wrap_attrs: ClassVar = LikelihoodResultsWrapper._wrap_attrs | {"wresid": "rows", "fittedvalues": None}

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return the lower and upper limits of each parameter's interval of level 1 − `alpha`."""
        return self.model.data.wrap_output(self._results.conf_int(alpha), "columns")
