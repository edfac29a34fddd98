"""Cox's proportional hazards model, as statsmodels' PHReg holds it.

The fit is the package's own, since PHReg's Newton steps can diverge, and its sandwich ignores Efron's ties.
"""

from collections.abc import Mapping
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
import pandas as pd
from statsmodels.duration.hazard_regression import PHReg, PHRegResults
from statsmodels.genmod.families import links

from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.display.report import Report
from aicext.errors import AicextError, check_choice
from aicext.families._compat import record, unwrapped
from aicext.families.adapter import checks
from aicext.families.adapter.arguments import check_keywords
from aicext.families.adapter.clustered import with_covariance
from aicext.families.adapter.covariance import standard_errors
from aicext.families.adapter.protocol import Adapter
from aicext.families.adapter.records import ArrayForm, Likelihood, Observations
from aicext.families.adapter.registry import register
from aicext.families.adapter.specification import Specification
from aicext.families.adapter.stock import adds_constructor
from aicext.families.survival.cox_fit import CoxCurves, CoxFit
from aicext.families.survival.lifetimes import Lifetimes, refuse_rows
from aicext.families.survival.partial import PartialLikelihood
from aicext.families.survival.risk_sets import RiskSets
from aicext.mle.rowwise import RowFit


class BaselineOnlyResults(PHRegResults):  # type: ignore[misc]
    """The result of the model with no terms, for which statsmodels cannot make a table."""

    def summary(self, *args: Any, **keywords: Any) -> Report:
        """Return the little that there is to say."""
        facts = {"Sample size": f"{self.model.nobs}", "Num. events": f"{self.model.status.sum():.0f}"}
        return Report("Results: PHReg", facts, {}, ["The model has no terms, only a baseline hazard."])


class CoxAdapter(Adapter):
    """The partial likelihood, whose size is its number of events."""

    absorbs_intercept = True

    # The likelihood

    def observations(self, model: Model) -> Observations:
        return _observed(_specification(model))

    def likelihood(self, result: Result) -> Likelihood:
        model, fit = partial_likelihood(_specification(result.model)), _maximum_of(result)
        (reached,) = model.loglike_on(checks.params_of(result)[None])
        return Likelihood.flagged(fit.llf, fit.conditioned.size, model.n_events, fit.status, reached=reached)

    def rowwise(self, result: Result) -> RowFit:
        return _maximum_of(result).rowwise

    def from_arrays(self, spec: Specification) -> ArrayForm:
        if adds_constructor(spec.model_class):
            raise AicextError(
                f"{spec.model_class.__name__} has a constructor of its own, which may change the risk sets. "
                "Fit each candidate yourself, and pass the results to aicext.compare."
            )
        if spec.sampling_weights is not None:
            self.with_sampling_weights(None, spec.sampling_weights)
        return ArrayForm(_observed(self.from_formula(spec)), None, links.Log())

    # Building and fitting

    def from_formula(self, spec: Specification) -> Specification:
        """Return the arguments of the PHReg that a formula means: Efron's ties, and (start, stop]."""
        check_keywords(spec.model_class.__name__, spec.keywords, self.keywords(spec.model_class))
        keywords = {"ties": "efron", **spec.keywords}
        check_choice("ties", keywords["ties"], ("efron", "breslow"))
        lifetimes = _lifetimes(spec)
        keywords["status"] = lifetimes.status
        if keywords.get("entry") is not None:
            time, entry = lifetimes.time, lifetimes.entry
            advice = "Such a row is never at risk: leave it out, or give it a slightly later stop."
            refuse_rows(time == entry, f"The stop {spec.response_name!r} equals its start", advice)
            # PHReg puts a row at risk at its very start, so a subject in two rows would count twice there.
            at_an_event = np.isin(entry, time[lifetimes.status == 1])
            keywords["entry"] = np.where(at_an_event, np.nextafter(entry, np.inf), entry)
        return replace(spec, keywords=keywords)

    def build(self, model_class: type, endog: Any, exog: Any, keywords: Mapping[str, Any]) -> Model:
        spec = self.from_formula(Specification(model_class, endog, exog, keywords))
        varying = ~is_intercept(spec.design)
        columns = exog.loc[:, varying] if isinstance(exog, pd.DataFrame) else exog[:, varying]
        if varying.any():
            return model_class(endog, columns, **spec.keywords, missing="none", hasconst=False)
        # The constructor needs a column, so the model with no terms is given one and then loses it.
        model = model_class(endog, np.ones((len(endog), 1)), **spec.keywords, missing="none")
        model.exog = model.data.exog = np.asarray(columns)
        model.data.orig_exog, model.data.xnames, model.data.param_names = columns, [], []
        model.surv.exog_s = [each[:, :0] for each in model.surv.exog_s]
        model.df_model, model.df_resid = 0.0, float(len(endog))
        return model

    def with_sampling_weights(self, model: Model, weights: FloatArray) -> Model:
        raise AicextError(
            "A Cox model takes no sampling_weights=, since statsmodels' PHReg has no weights. A family= such "
            "as 'weibull' takes them."
        )

    def check_fit(self, model: Model, fit_kwargs: Mapping[str, Any]) -> None:
        if fit_kwargs:
            raise AicextError(
                "A Cox model takes no fit_kwargs. Give cluster= for robust standard errors, and "
                "model_kwargs={'ties': 'breslow'} for Breslow's ties."
            )

    def fit(self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]) -> Result:
        fit = CoxFit.of(partial_likelihood(_specification(model)), start)
        checks.check_status(model, fit.status)
        results_class = PHRegResults if fit.params.size else BaselineOnlyResults
        result = results_class(model, fit.params, fit.covariance())
        errors = standard_errors(result.normalized_cov_params, fit.to_original, fit.params.shape)
        record(result, llf=fit.llf, standard_errors=errors)
        return result

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        finished, clusters = self.fit(result.model, None, {}), _clusters_of(result)
        unwrapped(finished).groups = None
        return finished if clusters is None else self.with_clusters(finished, clusters)

    def nests(self, result: Result, submodel: Result) -> bool:
        return False  # The partial likelihood is concave, so no start leads higher.

    # Its estimates

    def parameter_names(self, result: Result) -> list[str]:
        return list(self.column_names(result.model))

    def covariance(self, result: Result) -> FloatArray:
        clusters = _clusters_of(result)
        return super().covariance(result) if clusters is None else _maximum_of(result).covariance(clusters)

    def covariance_owner(self, result: Result) -> Any:
        # PHReg records only the groups that its fit was given.
        if (clusters := _clusters_of(result)) is None:
            return result
        return SimpleNamespace(cov_type="cluster", cov_kwds={"groups": clusters})

    def with_clusters(self, result: Result, clusters: IntArray) -> Result:
        fit = _maximum_of(result)
        new = with_covariance(result, fit.to_original, fit.conditioned_cov(clusters), clusters)
        record(new, standard_errors=new.bse)
        unwrapped(new).groups = clusters
        return new

    def scale_name(self, model: Model) -> str:
        return "log hazard"

    def ratio_name(self, model: Model) -> str:
        return "hazard ratio"

    # Its predictions

    def link(self, model: Model) -> links.Link:
        return links.Log()

    def predicts(self, model: Model) -> Literal["ratio"]:
        return "ratio"

    def survival_curves(self, result: Result) -> CoxCurves:
        return CoxCurves(_maximum_of(result), self.column_names(result.model), _clusters_of(result))


def partial_likelihood(spec: Specification) -> PartialLikelihood:
    """Return the likelihood that the arguments of a PHReg define."""
    checks.check_finite(spec, exog=spec.design, offset=spec.offset)
    risk_sets = RiskSets(_lifetimes(spec), spec.keywords["ties"] == "efron")
    return PartialLikelihood(risk_sets, spec.design, spec.offset, np.ones(len(spec.endog)))


def is_intercept(exog: FloatArray) -> BoolArray:
    """Mark a first column of ones, whose place the baseline hazard takes. Any later one is aliased."""
    return np.asarray((np.arange(exog.shape[1]) == 0) & (exog[:, :1] == 1).all())


def _specification(model: Model) -> Specification:
    checks.check_data(model)
    return Specification.of(
        model, **{key: getattr(model, key) for key in ("status", "entry", "strata", "ties")}
    )


def _lifetimes(spec: Specification) -> Lifetimes:
    return Lifetimes.of(
        spec.response_name, spec.endog, *map(spec.keywords.get, ("status", "entry", "strata"))
    )


def _clusters_of(result: Result) -> IntArray | None:
    # Before statsmodels 0.15 only the model keeps them.
    groups = getattr(result, "groups", result.model.groups)
    return None if groups is None else pd.factorize(groups)[0]


def _maximum_of(result: Result) -> CoxFit:
    model = result.model
    likelihood = partial_likelihood(_specification(model))
    checks.check_unpenalised(result)
    rows = np.concatenate(model.surv.stratum_rows)
    checks.check_unchanged(model, np.concatenate(model.surv.time_s), model.endog[rows])
    checks.check_unchanged(model, np.concatenate(model.surv.exog_s), model.exog[rows])
    given = checks.params_of(result)
    # statsmodels' Newton steps can diverge, and then 0 is the better start.
    at_given, at_zero = likelihood.loglike_on(np.array([given, np.zeros(given.size)]))
    fit = CoxFit.of(likelihood, given if at_given > at_zero else None)
    checks.check_status(model, fit.status)
    return fit


def _observed(spec: Specification) -> Observations:
    """Return what rivals must share: the times, the status, and the risk sets that each row is in."""
    lifetimes = _lifetimes(spec)
    events_missed = np.searchsorted(np.unique(lifetimes.time[lifetimes.status == 1]), lifetimes.entry)
    seen = checks.observed(spec, lifetimes.time, "partial", conditioning=f"ties={spec.keywords['ties']!r}")
    count, strata = int(lifetimes.strata.max()) + 1, lifetimes.strata
    if count > 1:
        # Strata are numbered by the rows that they hold, whatever their names and the order of the rows.
        rows = np.arange(strata.size) if seen.labels is None else pd.factorize(seen.labels, sort=True)[0]
        first_seen = pd.unique(strata[np.lexsort([rows, lifetimes.status, lifetimes.time])])
        strata = np.argsort(first_seen)[strata]
    return replace(
        seen,
        response=np.column_stack([lifetimes.time, lifetimes.status, events_missed, strata]),
        conditioning=seen.conditioning + (f" in {count} strata" if count > 1 else ""),
        way_out="Give every candidate the same strata and ties.",
        events=float(lifetimes.status.sum()),
    )


register(PHReg, CoxAdapter())
