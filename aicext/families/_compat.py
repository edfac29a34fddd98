"""All that the families take from the private parts of statsmodels.

The package finds each maximum itself and hands it back as an ordinary statsmodels result, for which
statsmodels has no public constructor. Each function here has a test that fails if the library changes.
"""

import copy
from collections.abc import Collection, Hashable
from functools import partial
from typing import Any

import numpy as np
from scipy import special
from statsmodels.base._penalized import PenalizedMixin as PenalizedMixin
from statsmodels.base._prediction_inference import get_prediction_delta as get_prediction_delta
from statsmodels.discrete.discrete_model import NegativeBinomialP

from aicext._utils.types import FloatArray, Model, Result
from aicext.errors import quiet


def unwrapped(result: Result) -> Result:
    """Return the result behind the wrapper that labels its arrays; a result without one as it is."""
    # A linear regression's wrapper gives statsmodels another result for the attribute itself.
    return getattr(result, "__dict__", {}).get("_results", result)


def wrapped_like(result: Result, inner: Result) -> Result:
    """Return the unwrapped result `inner` in the kind of wrapper that `result` has, if it has one."""
    return inner if unwrapped(result) is result else type(result)(inner)


def record(result: Result, **values: Any) -> None:
    """Set attributes, such as `llf` or `bse`, that a result would otherwise compute when first read."""
    inner = unwrapped(result)
    inner._cache = {**getattr(inner, "_cache", {}), **values}


def forget(result: Result, keep: Collection[str] = ()) -> None:
    """Make a result compute its attributes afresh, but those in `keep`. Its shallow copies are unaffected."""
    inner = unwrapped(result)
    inner._cache = {name: value for name, value in getattr(inner, "_cache", {}).items() if name in keep}


def result_without_fit(model: Model, params: FloatArray) -> Result:
    """Return the result that the class's own ``fit`` makes of `params`, with no covariance yet."""
    with quiet():
        # It warns that an optimiser which takes no steps has not converged.
        result = model.fit(start_params=params, method="bfgs", maxiter=0, disp=False, skip_hessian=True)
    result.mle_retvals.update(converged=True, warnflag=0)
    unwrapped(result).converged = True
    return result


def given_keywords(model: Model) -> list[str]:
    """Return the names of the keywords that a model's constructor stored, whether it uses them or not."""
    return list(getattr(model, "_init_keys", ()))


def multinomial_labels(model: Model) -> tuple[Hashable, ...]:
    """Return the labels of an MNLogit's response, in the order of their codes."""
    return tuple(model._ynames_map.values())


def read_alpha_unlogged(model: Model) -> None:
    """Make a count model read its last parameter as alpha, not as the log that it uses during a fit."""
    if getattr(model, "_transparams", False):
        model._transparams = False


def mend_chance_of_a_positive_count(*truncated: Model) -> None:
    """Replace the P(Y > 0) from which these truncated models predict, where they are negative binomial.

    statsmodels' formula holds only for p = 2, and loses its digits as alpha nears 0.
    """
    for base in (model.model_main for model in truncated):
        if isinstance(base, NegativeBinomialP):
            base._prob_nonzero = partial(_chance_of_a_positive_count, base.parameterization)


def _chance_of_a_positive_count(power: float, mean: Any, params: Any) -> Any:
    # statsmodels differentiates with complex parameters, for which NumPy's log1p is not accurate.
    size = mean ** (2 - power) / params[-1]
    return -special.expm1(-size * special.log1p(mean / size))


def glm_with_columns(model: Model, exog: FloatArray) -> Model:
    """Return a shallow copy of a GLM with other columns, without the constructor's work on them."""
    other = copy.copy(model)
    # The Hessian is computed in a buffer that has the shape of the columns.
    other.exog, other._tmp_like_exog = exog, np.empty_like(exog)
    return other


def state_space_copy(model: Model) -> Model:
    """Return a copy of a state space model to evaluate, since evaluating one changes it."""
    model = copy.deepcopy(model)
    # Once copied or unpickled, the compiled filter no longer sees new parameters. This has it rebuilt.
    model.ssm._representations, model.ssm._statespaces = {}, {}
    return model


def autoregression_arrays(model: Model) -> tuple[FloatArray, FloatArray]:
    """Return the response and the regressors of an AutoReg, lags included, on the rows that it fits."""
    return model._y.ravel(), model._x
