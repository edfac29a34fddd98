"""Read the regression coefficients of a fitted result as `Estimates`."""

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray, Model, Result
from aicext.design import PART_KEYWORDS
from aicext.engines.protocol import Estimates
from aicext.families.adapter import Adapter, Likelihood
from aicext.families.adapter.checks import params_of
from aicext.mle.status import Status


def estimates_of(result: Result, adapter: Adapter) -> Estimates:
    """Read the regression coefficients of a result of ``adapter.fit``."""
    return read_estimates(
        result, adapter, adapter.likelihood(result), np.asarray(result.cov_params(), dtype=np.float64)
    )


def read_estimates(result: Result, adapter: Adapter, likelihood: Likelihood, cov: FloatArray) -> Estimates:
    """Read the regression coefficients of any result, given the covariance of all its parameters."""
    names, parts = adapter.parameter_names(result), tuple(f"{part}(" for part in PART_KEYWORDS)
    chosen = np.flatnonzero(
        adapter.coefficients(result) | np.array([n.startswith(parts) for n in names], bool)
    )
    params = params_of(result)[chosen]
    cov = cov[np.ix_(chosen, chosen)]
    aliased, rank = np.zeros(chosen.size, dtype=bool), min(chosen.size, likelihood.k)
    if likelihood.status & Status.ALIASED and not _has_full_rank(result.model, chosen.size):
        # Without a dropped column, a pseudo-inverse has shared the effect out and no coefficient is safe.
        dropped = (params == 0) | np.isnan(params)
        aliased = dropped if dropped.any() else ~aliased
        rank = int((~dropped if dropped.any() else QRFactor.of(result.model.exog).independent()).sum())
        params, cov = np.where(dropped, 0, params), np.where(dropped | dropped[:, None], 0, cov)
    return Estimates(
        names=tuple(names[position] for position in chosen),
        params=params[None],
        held=np.ones((1, chosen.size), dtype=bool),
        aliased=aliased[None],
        cov=cov[None],
        # A clustered covariance has the degrees of freedom of its clusters, less one.
        df_resid=np.array([min(likelihood.nobs - rank, getattr(result, "df_resid_inference", np.inf))]),
        dispersion=np.array([float(getattr(result, "scale", 1.0))]),
    )


def _has_full_rank(model: Model, coefficients: int) -> bool:
    """Tell whether the coefficients are those of independent columns, so that only variances are aliased."""
    exog = model.exog
    return exog is not None and exog.shape[1] == coefficients and bool(QRFactor.of(exog).independent().all())
