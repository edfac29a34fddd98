"""statsmodels' ConditionalLogit and ConditionalPoisson: likelihoods given the total of each group."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import gammaln
from statsmodels.discrete.conditional_models import (
    ConditionalLogit,
    ConditionalPoisson,
    ConditionalResults,
    ConditionalResultsWrapper,
)

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.families._compat import unwrapped
from aicext.families.adapter import checks
from aicext.families.adapter.protocol import FittedOnlyAdapter
from aicext.families.adapter.records import Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.families.adapter.specification import Specification
from aicext.mle.differences import jacobian
from aicext.mle.numerical import Optimum, finite_or_lowest, maximize_numerically
from aicext.mle.status import Status

_STEP = 1e-5  # Along columns of mean square 1.
_HUGE_ERROR = 100.0  # On such columns, only a diverging coefficient has a standard error this large.


class ConditionalAdapter(FittedOnlyAdapter):
    """The rows used are those of the groups whose responses vary, since statsmodels drops the others."""

    absorbs_intercept = True

    def __init__(self, counts: bool) -> None:
        self._counts = counts

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        checks.check_finite(model, response=model.endog, exog=model.exog)
        if self._counts:
            checks.check_counts(Specification.of(model), model.endog)
        groups, used = _groups(model)
        kind, count = "counts" if self._counts else "cases", np.unique(groups[used]).size
        seen = checks.observed(model, model.endog, "mass", used=used)
        # Groups are numbered by their first rows, whatever their names and the order of the rows.
        rows = np.arange(used.sum()) if seen.labels is None else pd.factorize(seen.labels, sort=True)[0]
        first_rows = pd.Series(rows).groupby(groups[used]).transform("min")
        return replace(
            seen,
            response=np.column_stack([seen.response, first_rows]),
            conditioning=f"conditioning on the total {kind} of {count:,} groups",
            way_out="Compare conditional models only with each other, and give all the same groups.",
        )

    def likelihood(self, result: Result) -> Likelihood:
        model, (optimum, status) = result.model, self._maximum_of(result)
        (groups, used), constant = _groups(model), 0.0
        notes: tuple[str, ...] = ()
        if self._counts:
            # statsmodels leaves out the multinomial coefficients.
            totals = np.bincount(groups[used], model.endog[used])
            constant = gammaln(totals + 1).sum() - gammaln(model.endog[used] + 1).sum()
            if lost := np.count_nonzero(np.bincount(groups[~used & (model.endog > 0)]) > 1):
                notes = (f"statsmodels left out {lost:,} groups whose counts are equal, though not 0",)
        with np.errstate(all="ignore"):
            reached = model.loglike(checks.params_of(result)) + constant
        llf, k = optimum.llf + constant, optimum.basis.shape[1]
        return Likelihood.flagged(llf, k, used.sum(), status, reached=reached, notes=notes)

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        model, (optimum, _), old = result.model, self._maximum_of(result), unwrapped(result)
        information = -optimum.basis.T @ jacobian(model.score, optimum.params, optimum.basis, _STEP)
        covariance = optimum.basis @ np.linalg.pinv(information, hermitian=True) @ optimum.basis.T
        new = ConditionalResults(model, optimum.params, covariance, 1)
        vars(new).update(
            {name: value for name, value in vars(old).items() if name not in {*vars(new), "_cache"}}
        )
        return ConditionalResultsWrapper(new)

    def nests(self, result: Result, submodel: Result) -> bool:
        return False  # The likelihood is concave, so no start leads higher.

    def ratio_name(self, model: Model) -> str:
        return "rate ratio" if self._counts else "odds ratio"

    def _maximum_of(self, result: Result) -> tuple[Optimum, np.uint8]:
        model = result.model
        self.observations(model)
        checks.check_unpenalised(result)
        (groups, used), given = _groups(model), checks.params_of(result)
        # Whatever is constant within each group cancels.
        columns = pd.DataFrame(model.exog[used])
        within = columns - columns.groupby(groups[used]).transform("first")
        change = QRFactor.of(within.to_numpy()).basis.to_original

        def derivatives(params: FloatArray) -> tuple[FloatArray, FloatArray]:
            hessian = jacobian(model.score, params, change, _STEP) @ np.linalg.pinv(change, rtol=0)
            return model.score(params), hessian

        with np.errstate(all="ignore"):
            start = max(np.zeros(given.size), given, key=finite_or_lowest(model.loglike))
            optimum = maximize_numerically(model.loglike, start, change, derivatives)
        checks.check_status(model, Status.OK if optimum.converged else Status.NO_MAXIMUM)
        errors = np.linalg.svd(np.linalg.pinv(change, rtol=0) @ optimum.basis, compute_uv=False)
        status = Status.SEPARATED if (errors > _HUGE_ERROR).any() else Status.OK
        return optimum, status | (Status.ALIASED if change.shape[1] < given.size else Status.OK)


def _groups(model: Model) -> tuple[IntArray, BoolArray]:
    """Return each row's group, and mark the rows of the groups that statsmodels keeps."""
    groups = pd.factorize(np.asarray(model.groups))[0]
    return groups, pd.Series(model.endog).groupby(groups).transform("nunique").to_numpy() > 1


register(ConditionalLogit, ConditionalAdapter(counts=False))
register(ConditionalPoisson, ConditionalAdapter(counts=True))
