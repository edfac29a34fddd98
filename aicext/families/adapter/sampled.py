"""A model whose rows count by their sampling weights, and whose maximum is the weighted one."""

from dataclasses import dataclass
from functools import singledispatch

import numpy as np
from statsmodels.regression.linear_model import GLS, OLS, WLS

from aicext._utils.types import FloatArray, Model
from aicext.errors import AicextError
from aicext.families.adapter.discrete import FormAdapter
from aicext.families.adapter.own import OwnAdapter
from aicext.families.adapter.protocol import Adapter
from aicext.families.generic.adapter import GenericAdapter
from aicext.families.glm.adapter import GlmAdapter
from aicext.families.least_squares import LeastSquaresAdapter
from aicext.models.weights import record_sampling_weights, sampling_weights


@singledispatch
def sampled(adapter: Adapter, model: Model, weights: FloatArray) -> Model:
    """Return a newly built `model` with each row's log likelihood multiplied by its weight."""
    raise _no_sum(model)


@sampled.register
def _form(adapter: FormAdapter, model: Model, weights: FloatArray) -> Model:
    record_sampling_weights(model, weights)
    return model


@sampled.register
def _own(adapter: OwnAdapter, model: Model, weights: FloatArray) -> Model:
    model._sample_with(weights)
    return model


@sampled.register
def _glm(adapter: GlmAdapter, model: Model, weights: FloatArray) -> Model:
    # As frequencies, the weights reach statsmodels' deviance, scale and residuals too.
    model.freq_weights, model.iweights = weights, weights * model.var_weights
    record_sampling_weights(model, weights)
    return model


@sampled.register
def _least_squares(adapter: LeastSquaresAdapter, model: Model, weights: FloatArray) -> Model:
    """The estimates are those of WLS, whose result then has the weighted residual variance and R²."""
    regression = adapter.regression(model)
    if regression is None:
        raise _no_sum(model)
    kind = WLS if isinstance(model, OLS | GLS) else type(model)
    weighted = kind(model.data.orig_endog, model.data.orig_exog, weights=regression.mass * weights)
    record_sampling_weights(weighted, weights)
    # get_prediction reads these for the intervals of a new observation on the fitted rows.
    weighted._aicext_precisions = regression.mass
    return weighted


@sampled.register
def _generic(adapter: GenericAdapter, model: Model, weights: FloatArray) -> Model:
    record_sampling_weights(model, weights)
    model.loglike = _WeightedLoglike(model)
    return model


@dataclass(frozen=True, eq=False)
class _WeightedLoglike:
    """Takes the place of a user's ``loglike``."""

    model: Model

    def __call__(self, params: FloatArray) -> float:
        model = self.model
        try:
            terms = np.asarray(model.loglikeobs(params))
        except (AttributeError, NotImplementedError):
            raise _no_sum(model) from None
        weights = sampling_weights(model)
        assert weights is not None
        total = type(model).loglike(model, params)
        if terms.shape != weights.shape or (np.isfinite(total) and not np.isclose(terms.sum(), total)):
            raise _no_sum(model)
        return float(weights @ terms if np.isfinite(total) else total)


def _no_sum(model: Model) -> AicextError:
    return AicextError(
        f"sampling_weights= multiplies each row's log likelihood, but that of this {type(model).__name__} is "
        "not known to be a sum with one term per row. Use a model of independent rows, and give any groups "
        "as cluster=. A GenericLikelihoodModel needs a loglikeobs that adds up to its loglike."
    )
