"""Cox's proportional hazards model, as fitted by statsmodels' PHReg."""

import numpy as np
import pandas as pd
from statsmodels.duration.hazard_regression import PHReg, PHRegResults

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray, Model, Result
from aicext.families.adapter import checks
from aicext.families.adapter.covariance import inverse
from aicext.families.adapter.protocol import FittedOnlyAdapter
from aicext.families.adapter.records import Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.mle.numerical import finite_or_lowest, maximize_numerically
from aicext.mle.status import Status


class CoxAdapter(FittedOnlyAdapter):
    """The partial likelihood, whose size is its number of events."""

    absorbs_intercept = True

    def ratio_name(self, model: Model) -> str:
        return "hazard ratio"

    def residuals(self, result: Result) -> FloatArray:
        return np.asarray(result.martingale_residuals)

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        none = np.zeros(len(model.endog))
        strata = none if model.strata is None else _strata_codes(model)
        count = int(strata.max()) + 1
        response = np.column_stack(
            [model.endog, model.status, none if model.entry is None else model.entry, strata]
        )
        conditioning = f"ties={model.ties!r}" + (f" in {count} strata" if count > 1 else "")
        return checks.observed(model, response, "partial", conditioning=conditioning)

    def likelihood(self, result: Result) -> Likelihood:
        model, (params, change, status) = result.model, self._maximum_of(result)
        with np.errstate(all="ignore"):
            maximum, reached = (float(model.loglike(each)) for each in (params, checks.params_of(result)))
        return Likelihood.flagged(maximum, change.shape[1], np.sum(model.status), status, reached=reached)

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        model, (params, change, _) = result.model, self._maximum_of(result)
        if model.groups is None:
            covariance = change @ inverse(-change.T @ model.hessian(params) @ change) @ change.T
        else:
            covariance = model.robust_covariance(params)
        return PHRegResults(model, params, covariance)

    def nests(self, result: Result, submodel: Result) -> bool:
        return False  # The partial likelihood is concave, so no start leads higher.

    def _maximum_of(self, result: Result) -> tuple[FloatArray, FloatArray, np.uint8]:
        """Return the estimates at the maximum, a basis of the directions that are free, and the flags."""
        model = result.model
        checks.check_data(model)
        checks.check_unpenalised(result)
        way_out = "Code an event as 1 and a censored time as 0."
        checks.check_response(model, np.isin(model.status, (0, 1)), "a status of 0 or 1", way_out)
        given, rows = checks.params_of(result), np.concatenate(model.surv.stratum_rows)
        checks.check_unchanged(model, np.concatenate(model.surv.time_s), model.endog[rows])
        # Whatever is constant within each stratum cancels, so its indicators come first in the rank.
        strata = np.repeat(np.eye(model.surv.nstrat), [len(each) for each in model.surv.stratum_rows], axis=0)
        basis = QRFactor.of(
            np.column_stack([np.ones(rows.size), strata[:, 1:], *np.vstack(model.surv.exog_s).T])
        ).basis
        change = basis.to_original[model.surv.nstrat :, model.surv.nstrat :]
        with np.errstate(all="ignore"):
            # statsmodels' Newton steps can diverge, and then 0 is the better start.
            start = max(np.zeros(given.size), given, key=finite_or_lowest(model.loglike))
        optimum = maximize_numerically(
            model.loglike, start, change, lambda params: (model.score(params), model.hessian(params))
        )
        checks.check_status(model, Status.OK if optimum.converged else Status.NO_MAXIMUM)
        # On columns of mean square 1, only a diverging coefficient has a standard error this large.
        errors = np.linalg.svd(np.linalg.pinv(change, rtol=0) @ optimum.basis, compute_uv=False)
        status = Status.SEPARATED if (errors > 100).any() else Status.OK
        status |= Status.ALIASED if change.shape[1] < given.size else Status.OK
        return optimum.params, change, status


def _strata_codes(model: Model) -> FloatArray:
    """Number the strata by the rows that they hold, whatever their names and the order of the rows."""
    labels = model.data.row_labels
    rows = np.arange(len(model.endog)) if labels is None else pd.factorize(labels, sort=True)[0]
    strata = pd.factorize(model.strata)[0]
    table = pd.DataFrame({"time": model.endog, "status": model.status, "row": rows, "stratum": strata})
    first_seen = table.sort_values(["time", "status", "row"]).stratum.unique()
    return np.argsort(first_seen)[strata].astype(np.float64)


register(PHReg, CoxAdapter())
