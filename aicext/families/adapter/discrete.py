"""statsmodels' discrete, ordered and beta models, which differ only in their `Form`."""

import copy
from collections.abc import Hashable, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from statsmodels.discrete.discrete_model import (
    BinaryModel,
    CountModel,
    DiscreteModel,
    GeneralizedPoisson,
    MNLogit,
    Poisson,
)
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFGeneric
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from aicext._utils.types import BoolArray, FloatArray, Model, Result
from aicext.errors import AicextError, check_choice, listing, quiet
from aicext.families.adapter import checks
from aicext.families.adapter.arguments import as_numbers, check_keywords, holds_labels, one_column
from aicext.families.adapter.covariance import carry_over, check_cov_type, observed_twin
from aicext.families.adapter.forms import FORMS, MOST_LEVELS, form_of
from aicext.families.adapter.protocol import POSITIVE, Adapter, Observations
from aicext.families.adapter.registry import register
from aicext.families.adapter.regression import (
    Peak,
    RegressionAdapter,
    null_llf,
    pearson_of,
    total_offset,
    widened,
)
from aicext.families.adapter.weights import sampling_weights
from aicext.families.generic.adapter import GenericAdapter
from aicext.families.glm.links import Link
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit


class FormAdapter(RegressionAdapter):
    """A model whose parameters are all in ``params``, with standard errors from the observed Hessian."""

    def build(self, model_class: type, endog: Any, exog: Any, keywords: Mapping[str, Any]) -> Model:
        check_keywords(model_class.__name__, keywords, self.keywords(model_class))
        keywords = {name: _as_keyword(name, value, len(endog)) for name, value in keywords.items()}
        endog = (one_column if issubclass(model_class, MNLogit) else as_numbers)(endog, model_class)
        _check_support(model_class, endog, keywords)
        if issubclass(model_class, DiscreteModel) and exog.shape[1:] == (0,):
            raise AicextError(
                f"statsmodels cannot build a {model_class.__name__} with no columns, such as 'y ~ 0'. "
                "Keep the intercept, or leave that model out of a search with min_terms=1."
            )
        return model_class(endog, exog, **keywords)

    def on_arrays(self, model: Model) -> Regression:
        form = form_of(model)
        exogs = tuple(predictor.exog for predictor in form.predictors)
        return Regression(form.density, model.endog, exogs, total_offset(model), freq=sampling_weights(model))

    def observations(self, model: Model) -> Observations:
        checks.check_data(model)
        measure, nominal = form_of(model).density.measure, isinstance(model, BinaryModel | OrderedModel)
        if isinstance(model, TruncatedLFGeneric):
            # statsmodels has dropped the rows that it truncates, but not their labels.
            return checks.observed(model, model.data.endog, measure, used=model.data.endog > model.trunc)
        return checks.observed(model, model.endog, measure, nominal=nominal)

    def check_fit(self, model: Model, fit_kwargs: Mapping[str, Any]) -> None:
        super().check_fit(model, fit_kwargs)
        check_cov_type(fit_kwargs)

    def check_result(self, result: Result) -> None:
        # A hurdle model records the objective of its first part alone.
        if not isinstance(result.model, HurdleCountModel):
            checks.check_objective(result)

    def imported(self, model: Model, params: FloatArray) -> FloatArray:
        form = form_of(model)
        params = params[form.places]
        return np.where(form.logged, np.log(np.maximum(params, 1e-30)), params)

    def jacobian(self, result: Result, peak: Peak) -> FloatArray:
        return exported(result.model, peak)[1]

    def coefficients(self, result: Result) -> BoolArray:
        places = [each.places for each in form_of(result.model).predictors if not each.shape]
        return np.isin(np.arange(np.size(result.params)), np.concatenate(places))

    def traits(self, model: Model) -> tuple[str, ...]:
        if isinstance(model, HurdleCountModel):
            parts = {"zerodist": model.model1.model_main, "dist": model.model2.model_main}
            return tuple(
                " ".join([f"{keyword}={type(part).__name__}", *self.traits(part)])
                for keyword, part in parts.items()
            )
        if isinstance(model, GeneralizedPoisson):
            return (f"p={model.parameterization + 1:g}",)
        inner = self.traits(model.model_main) if hasattr(model, "model_main") else ()
        return tuple(dict.fromkeys(inner + super().traits(model)))

    def link(self, model: Model) -> Link | None:
        return form_of(model).link

    def parameter_names(self, result: Result) -> list[str]:
        names = super().parameter_names(result)
        if isinstance(result.model, HurdleCountModel):
            # statsmodels numbers the coefficients of both parts x1, x2, ..., whatever the columns are called.
            columns = self.column_names(result.model)
            second = len(columns) + result.model.k_extra1
            names[: len(columns)] = [f"zm_{name}" for name in columns]
            names[second : second + len(columns)] = columns
        return names

    def outcomes(self, model: Model) -> tuple[Hashable, ...]:
        return tuple(model._ynames_map.values()) if isinstance(model, MNLogit) else ()

    def mean_range(self, model: Model) -> tuple[float, float]:
        return POSITIVE if isinstance(model, CountModel) else super().mean_range(model)

    def predicts(self, model: Model) -> Literal["mean"]:
        return "mean"

    def pearson(self, result: Result) -> tuple[float, float, str] | None:
        return pearson_of(self.peak_of(result), "Poisson") if isinstance(result.model, Poisson) else None

    def result_at(self, model: Model, peak: Peak, fit_kwargs: Mapping[str, Any]) -> Result:
        params, jacobian = exported(model, peak)
        shell = _hurdle_result if isinstance(model, HurdleCountModel) else result_without_fit
        result = shell(model, params)
        result._cache["llf"] = peak.llf
        if sampling_weights(model) is not None:
            result._cache["llnull"] = null_llf(peak.original)
        carry_over(
            observed_twin(RowFit(peak.conditioned, peak.params), fit_kwargs), result._results, jacobian
        )
        return result


class BetaAdapter(FormAdapter):
    """Beta regression."""

    def for_changed_subclass(self) -> Adapter:
        return GenericAdapter(parent=self)


class OrderedAdapter(FormAdapter):
    """The thresholds of an ordered model stand in for the intercept."""

    absorbs_intercept = True

    def for_changed_subclass(self) -> Adapter:
        return GenericAdapter(parent=self)

    def outcomes(self, model: Model) -> tuple[Hashable, ...]:
        return tuple(model.labels)

    def build(self, model_class: type, endog: Any, exog: Any, keywords: Mapping[str, Any]) -> Model:
        check_keywords(model_class.__name__, keywords, self.keywords(model_class))
        if isinstance(keywords.get("distr"), str):
            check_choice("distr", keywords["distr"], ("probit", "logit"))
        if holds_labels(one_column(endog, model_class)):
            if len(endog.cat.categories) > 2 and not endog.cat.ordered:
                raise AicextError(
                    f"The labels of {endog.name!r} ({listing(endog.cat.categories)}) have no order. "
                    "Give them one with pd.Categorical(..., categories=[...], ordered=True)."
                )
            endog = endog.cat.as_ordered()
        varying = ~(np.asarray(exog) == 1).all(axis=0)
        columns = exog.loc[:, varying] if isinstance(exog, pd.DataFrame) else exog[:, varying]
        # Columns that span a constant are aliased with the thresholds, which the fit allows for.
        return model_class(endog, columns if varying.any() else None, hasconst=False, **keywords)

    def regression(self, model: Model) -> Regression | None:
        return None

    def widen(self, model: Model, params: FloatArray, held: BoolArray) -> FloatArray | None:
        if held.size == model.k_vars:
            return widened(params, np.append(True, held))
        return widened(params, held) if held.size == model.k_vars + 1 and held[0] else None

    def coefficients(self, result: Result) -> BoolArray:
        return np.asarray(np.arange(np.size(result.params)) < result.model.k_vars)


def exported(model: Model, peak: Peak) -> tuple[FloatArray, FloatArray]:
    """Return a maximum as statsmodels' parameters, and their derivatives by the conditioned ones."""
    form, own = form_of(model), peak.original_params
    own[form.logged] = np.exp(own[form.logged])
    jacobian = np.where(form.logged, own, 1.0)[:, None] * peak.original.to_original
    order = np.argsort(form.places)
    return own[order], jacobian[order]


def _as_keyword(name: str, value: Any, nobs: int) -> Any:
    if name == "exposure" and value is not None:
        checks.check_exposure(value)
    if name in ("exog_infl", "exog_precision") and value is not None and not isinstance(value, pd.DataFrame):
        return np.reshape(value, (nobs, -1))
    return value


def _check_support(model_class: type, endog: Any, keywords: Mapping[str, Any]) -> None:
    """Word the refusals that a constructor would make without a reason, or in silence."""
    subject = f"The response {getattr(endog, 'name', 'y')!r} has no likelihood under {model_class.__name__}"
    if issubclass(model_class, MNLogit):
        if pd.unique(endog).size > MOST_LEVELS:
            raise AicextError(
                f"{subject}: it has over {MOST_LEVELS} labels. Merge them, or model it as a number."
            )
    elif issubclass(model_class, BinaryModel) and not np.isin(endog, (0, 1)).all():
        raise AicextError(
            f"{subject}, which needs 0 and 1. Write a condition on the left, as in 'I(y > 1) ~ x'."
        )
    elif issubclass(model_class, BetaModel) and not ((endog > 0) & (endog < 1)).all():
        raise AicextError(
            f"{subject}, which needs values strictly between 0 and 1. Move shares off the ends, as in "
            "'I(0.001 + 0.998 * y) ~ x', or give successes and failures to a Binomial GLM."
        )
    elif issubclass(model_class, TruncatedLFGeneric) and (endog <= keywords.get("truncation", 0)).any():
        raise AicextError(
            f"{subject}: some counts are not above the truncation. Drop those rows, or use a hurdle model."
        )
    elif issubclass(model_class, HurdleCountModel):
        if keywords.get("offset") is not None or keywords.get("exposure") is not None:
            raise AicextError(
                "statsmodels' HurdleCountModel has no offset or exposure. Use a zero-inflated model."
            )
        if keywords.get("pzero", 2) != 2:
            raise AicextError("statsmodels' HurdleCountModel ignores pzero. Leave it out.")


def result_without_fit(model: Model, params: FloatArray) -> Result:
    """Return the result that the class's own ``fit`` wraps around `params`, with no covariance yet."""
    with quiet():
        # They are about the steps that are not taken.
        result = model.fit(start_params=params, method="bfgs", maxiter=0, disp=False, skip_hessian=True)
    result.mle_retvals.update(converged=True, warnflag=0)
    inner = getattr(result, "_results", result)
    inner.converged = True
    return result


def _hurdle_result(model: Model, params: FloatArray) -> Result:
    """Join the results of both parts, as the class's ``fit`` does after fitting each from a cold start."""
    split = model.exog.shape[1] + model.k_extra1
    zero, count = (
        result_without_fit(model.model1, params[:split]),
        result_without_fit(model.model2, params[split:]),
    )
    joined = copy.copy(zero._results)
    joined.model, joined.params, joined._cache = model, params, {}
    joined.df_model += count.df_model
    model.k_extra = model.k_extra1 + model.k_extra2 + 1
    # An earlier fit has put the names of the zero part first.
    names = model.data.xnames[split if len(model.data.xnames) == params.size else 0 :][: model.exog.shape[1]]
    alphas = ["alpha"] * model.k_extra1, ["alpha"] * model.k_extra2
    model.data.xnames = [f"zm_{name}" for name in names + alphas[0]] + names + alphas[1]
    return model.result_class_wrapper(model.result_class(model, joined, zero, count))


for _class in FORMS:
    register(_class, FormAdapter())
register(BetaModel, BetaAdapter())
register(OrderedModel, OrderedAdapter())
