"""Cox's proportional hazards model."""

import numpy as np
import pandas as pd
from scipy import optimize

from aicext._linalg import Factor
from aicext._status import Status
from aicext._types import FloatArray, Model, Result
from aicext.adapters import checks
from aicext.adapters.protocol import FittedOnlyAdapter, Likelihood, Observations


class CoxAdapter(FittedOnlyAdapter):
    """The partial likelihood, whose size is its number of events."""

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        none = np.zeros(len(model.endog))
        strata, names = pd.factorize(none if model.strata is None else model.strata, sort=True)
        response = np.column_stack(
            [model.endog, model.status, none if model.entry is None else model.entry, strata]
        )
        conditioning = f"ties={model.ties!r}" + (f" in {len(names)} strata" if len(names) > 1 else "")
        return checks.observed(model, response, "partial", conditioning=conditioning)

    def likelihood(self, result: Result) -> Likelihood:
        model = result.model
        checks.check_data(model)
        checks.check_unpenalised(result)
        way_out = "Code an event as 1 and a censored time as 0."
        checks.check_response(model, np.isin(model.status, (0, 1)), "a status of 0 or 1", way_out)
        given, rows = checks.params_of(result), np.concatenate(model.surv.stratum_rows)
        checks.check_unchanged(model, np.concatenate(model.surv.time_s), model.endog[rows])
        # Whatever is constant within each stratum cancels, so its indicators come first in the rank.
        strata = np.repeat(np.eye(model.surv.nstrat), [len(each) for each in model.surv.stratum_rows], axis=0)
        basis = Factor.of(
            np.column_stack([np.ones(rows.size), strata[:, 1:], *np.vstack(model.surv.exog_s).T])
        ).basis
        change = basis.to_original[model.surv.nstrat :, model.surv.nstrat :]
        start = given if np.isfinite(given).all() else np.zeros(given.size)
        with np.errstate(all="ignore"):
            reached, maximum, status = float(model.loglike(given)), *_cox_maximum(model, start, change)
        short = checks.check_reached(
            model, reached, maximum, "Centre and scale the columns, and fit it again."
        )
        checks.check_status(model, status)
        status |= Status.ALIASED if change.shape[1] < given.size else Status.OK
        return Likelihood(
            maximum, change.shape[1], float(np.sum(model.status)), checks.notes_of(status) + short
        )


def _cox_maximum(model: Model, start: FloatArray, change: FloatArray) -> tuple[float, np.uint8]:
    if not change.size:
        return float(model.loglike(start)), Status.OK

    def loss(move: FloatArray) -> float:
        return -float(model.loglike(start + change @ move))

    def slope(move: FloatArray) -> FloatArray:
        return np.asarray(-model.score(start + change @ move) @ change)

    def bend(move: FloatArray) -> FloatArray:
        return np.asarray(-change.T @ model.hessian(start + change @ move) @ change)

    found = optimize.minimize(
        loss, np.zeros(change.shape[1]), method="trust-exact", jac=slope, hess=bend, tol=1e-6
    )
    if not np.abs(found.jac).max() < 1e-3:
        return -float(found.fun), Status.NO_MAXIMUM
    return -float(found.fun), Status.SEPARATED if np.linalg.eigvalsh(found.hess)[0] < 1e-4 else Status.OK
