"""Each of statsmodels' discrete, ordered and beta models as a `Density` of linear predictors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from statsmodels.discrete import count_model, discrete_model, truncated_model
from statsmodels.genmod.families import links
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

from aicext._utils.types import BoolArray, FloatArray, IntArray, Model
from aicext.errors import AicextError
from aicext.families.adapter import checks
from aicext.families.beta import Beta
from aicext.families.categorical import Categorical
from aicext.families.counts import GeneralizedPoisson, NegativeBinomialP
from aicext.families.glm import densities as glm
from aicext.families.glm.links import Link
from aicext.families.ordered import Ordered
from aicext.families.zeros import Hurdle, Inflated, Truncated
from aicext.mle.density import Density

MOST_LEVELS = 50


@dataclass(frozen=True, eq=False)
class Predictor:
    """One linear predictor, and where statsmodels keeps its parameters.

    Attributes
    ----------
    places : ndarray of int
        The position in ``params`` of each column's parameter.
    shape : bool
        Whether it is a shape or a dispersion, and so no regression coefficient.
    logged : bool
        Whether the predictor is the log of statsmodels' parameter.
    """

    exog: FloatArray
    places: IntArray
    shape: bool = False
    logged: bool = False

    @classmethod
    def at(cls, start: int, exog: FloatArray, *, shape: bool = False, logged: bool = False) -> Predictor:
        """Return a predictor whose parameters run from `start`."""
        return cls(exog, start + np.arange(exog.shape[1]), shape, logged)

    def moved(self, by: int) -> Predictor:
        """Return it behind `by` other parameters."""
        return replace(self, places=self.places + by)


@dataclass(frozen=True, eq=False)
class ParameterMap:
    """A model's density and predictors, with the link of its mean if that is the first predictor."""

    density: Density
    predictors: list[Predictor]
    link: Link | None = None

    @property
    def places(self) -> IntArray:
        """The position in statsmodels' parameters of each of the predictors' parameters in turn."""
        return np.concatenate([predictor.places for predictor in self.predictors])

    @property
    def logged(self) -> BoolArray:
        """Which of the predictors' parameters are logs of statsmodels'."""
        return np.concatenate([np.full(each.places.size, each.logged) for each in self.predictors])


def form_of(model: Model) -> ParameterMap:
    """Return a model's form, or refuse a response that has no likelihood under it."""
    checks.check_finite(model, response=model.endog)
    return next(FORMS[base] for base in type(model).__mro__ if base in FORMS)(model)


def _ones(model: Model) -> FloatArray:
    return np.ones((len(model.endog), 1))


def _binary(model: Model) -> ParameterMap:
    way_out = "For shares, use a Binomial GLM with their trials as var_weights, or BetaModel."
    checks.check_response(model, np.isin(model.endog, (0, 1)), "0 and 1", way_out)
    link = links.Logit() if isinstance(model, discrete_model.Logit) else links.Probit()
    return ParameterMap(glm.Binomial(link), [Predictor.at(0, model.exog)], link)


def _multinomial(model: Model) -> ParameterMap:
    indicators = np.asarray(model.wendog, dtype=np.float64)
    single = (indicators.max(axis=1) == 1) & (indicators.sum(axis=1) == 1)
    checks.check_response(model, single, "one label in each row", "Drop the rows that have none.")
    _check_levels(model, model.J)
    width = model.exog.shape[1]
    predictors = [Predictor.at(equation * width, model.exog) for equation in range(model.J - 1)]
    return ParameterMap(Categorical((0.0,) * model.J), predictors)


def _ordered(model: Model) -> ParameterMap:
    _check_levels(model, model.k_levels)
    width, ones = model.k_vars, _ones(model)
    # The first threshold acts as an intercept, so that the rank rule and the conditioning see one.
    exog = np.hstack([-ones, model.exog]) if width else -ones
    rises = [Predictor.at(width + level, ones, shape=True) for level in range(1, model.k_levels - 1)]
    return ParameterMap(
        Ordered(model.distr, model.k_levels), [Predictor(exog, np.roll(np.arange(width + 1), 1)), *rises]
    )


def _check_levels(model: Model, levels: int) -> None:
    used, name = (
        np.unique(model.endog).size,
        f"The response {model.endog_names!r} of this {type(model).__name__}",
    )
    if used < levels:
        raise AicextError(
            f"{name} has {levels} labels but only {used} occur, so some parameters have no estimate. "
            "Drop the others with .cat.remove_unused_categories()."
        )
    if not 2 <= levels <= MOST_LEVELS:
        raise AicextError(
            f"{name} has {levels:,} labels, where 2 to {MOST_LEVELS} are supported. "
            "Merge labels, or model it as a number."
        )


def _beta(model: Model) -> ParameterMap:
    precision = Predictor.at(
        model.exog.shape[1], np.asarray(model.exog_precision, dtype=np.float64), shape=True
    )
    return ParameterMap(
        Beta(model.link, model.link_precision), [Predictor.at(0, model.exog), precision], model.link
    )


def _counts(model: Model, density: Density, *, alpha: bool = True) -> ParameterMap:
    checks.check_counts(model, model.endog)
    logged = isinstance(density, NegativeBinomialP)
    shapes = [Predictor.at(model.exog.shape[1], _ones(model), shape=True, logged=logged)] if alpha else []
    return ParameterMap(density, [Predictor.at(0, model.exog), *shapes], links.Log())


def _negative_binomial(model: Model) -> ParameterMap:
    if model.loglike_method == "geometric":
        return _counts(model, glm.NegativeBinomial(), alpha=False)
    return _counts(model, NegativeBinomialP(2 if model.loglike_method == "nb2" else 1))


def _inflated(model: Model) -> ParameterMap:
    base = form_of(model.model_main)
    first, *others = (predictor.moved(model.k_inflate) for predictor in base.predictors)
    link = links.Logit() if model.inflation == "logit" else links.Probit()
    return ParameterMap(Inflated(base.density, link), [first, Predictor.at(0, model.exog_infl), *others])


def _truncated(model: Model) -> ParameterMap:
    if getattr(model, "exposure", None) is not None:
        raise AicextError(
            f"statsmodels' {type(model).__name__} takes the log of exposure twice. "
            "Give its log as offset= instead."
        )
    base = form_of(model.model_main)
    return ParameterMap(
        Truncated(base.density, model.trunc) if model.trunc >= 0 else base.density, base.predictors
    )


def _hurdle(model: Model) -> ParameterMap:
    checks.check_counts(model, model.endog)
    gate, positive = form_of(model.model1.model_main), form_of(model.model2.model_main)
    # The positive part holds only its own rows, so its predictors are made anew on all.
    first, *shapes = (
        replace(predictor, exog=_ones(model) if predictor.shape else model.exog).moved(gate.places.size)
        for predictor in positive.predictors
    )
    predictors = [first, Predictor.at(0, model.exog), *shapes, *gate.predictors[1:]]
    return ParameterMap(Hurdle(Truncated(positive.density), gate.density, len(shapes)), predictors)


FORMS: dict[type, Callable[[Model], ParameterMap]] = {
    discrete_model.Logit: _binary,
    discrete_model.Probit: _binary,
    discrete_model.MNLogit: _multinomial,
    discrete_model.Poisson: lambda model: _counts(model, glm.Poisson(), alpha=False),
    discrete_model.NegativeBinomial: _negative_binomial,
    discrete_model.NegativeBinomialP: lambda model: _counts(model, NegativeBinomialP(model.parameterization)),
    discrete_model.GeneralizedPoisson: lambda model: _counts(
        model, GeneralizedPoisson(model.parameterization + 1)
    ),
    count_model.ZeroInflatedPoisson: _inflated,
    count_model.ZeroInflatedNegativeBinomialP: _inflated,
    count_model.ZeroInflatedGeneralizedPoisson: _inflated,
    truncated_model.TruncatedLFPoisson: _truncated,
    truncated_model.TruncatedLFNegativeBinomialP: _truncated,
    truncated_model.TruncatedLFGeneralizedPoisson: _truncated,
    truncated_model.HurdleCountModel: _hurdle,
    OrderedModel: _ordered,
    BetaModel: _beta,
}
