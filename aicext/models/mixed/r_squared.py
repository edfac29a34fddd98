"""The marginal and conditional R² of a mixed model: shares of variance on the scale of the predictor.

The total is that of the fixed effects, of the random effects, and of the response given both. The marginal
R² counts the first as explained, and the conditional R² the first two.

References
----------
Nakagawa, Johnson and Schielzeth (2017). The coefficient of determination R² and intra-class correlation
coefficient from generalized linear mixed-effects models revisited and expanded. Journal of the Royal Society
Interface 14, 20170213.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from aicext._utils.types import Result
from aicext.families._compat import unwrapped
from aicext.families.adapter.protocol import POSITIVE
from aicext.mle.prediction import linear_variance

if TYPE_CHECKING:
    from aicext.models.mixed.model import MixedModel

# The variance of the latent variable whose distribution function is the inverse of each link.
_LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1.0, "cloglog": np.pi**2 / 6}


def r_squared_of(model: MixedModel) -> Callable[[Result], dict[str, float]] | None:
    """Return what gives the R² of a fit, or None where the response has no known variance on that scale."""
    adapter, given = model.conditional.adapter, model.conditional.model
    density, scale = model.conditional.regression.density, adapter.scale_name(given)
    if density.linear:
        return partial(_shares, _residual_variance)
    if scale in _LATENT_VARIANCES and density.measure == "mass":
        return partial(_shares, lambda _: _LATENT_VARIANCES[scale])
    if scale == "log" and adapter.mean_range(given) == POSITIVE:
        return partial(_shares, _lognormal_variance)
    return None


def _shares(own_variance: Callable[[Result], float], result: Result) -> dict[str, float]:
    result = unwrapped(result)
    model = result.model
    fixed = float(np.var(model.exog @ result.fe_params.to_numpy(), ddof=1))
    # With random slopes the variance differs from row to row, and its mean is taken.
    covariances = result._parameters.covariances(result.params[len(model.conditional.names) :])
    terms = zip(model.random.terms, covariances, strict=True)
    random = float(sum(linear_variance(term.columns, covariance).mean() for term, covariance in terms))
    total = fixed + random + own_variance(result)
    return {"marginal_r2": fixed / total, "conditional_r2": (fixed + random) / total}


def _residual_variance(result: Result) -> float:
    precisions = result.model.conditional.regression.weights
    return float(result.scale * (1 if precisions is None else np.mean(1 / precisions)))


def _lognormal_variance(result: Result) -> float:
    """Return log(1 + variance / mean²) of a response whose mean is that of the sample."""
    regression = result.model._conditioned_likelihood.regression
    eta = regression.take(np.arange(1)).predictors(result._conditioned_params[: regression.size])
    mean = np.full_like(eta[0], regression.endog.mean())
    # Under a log link, the curvature of the log density at a response equal to its mean is mean² / variance.
    _, second = regression.density.derivatives(mean, [np.log(mean), *eta[1:]], None)
    return float(np.log1p(-1 / second[0][0]).item())
