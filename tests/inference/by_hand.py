"""Small data, and averages computed the slow and plain way."""

import numpy as np
import pandas as pd
from scipy import stats


def frame(seed=0, nobs=60):
    rng = np.random.default_rng(seed)
    x, z = rng.normal(size=(2, nobs))
    hours, site = rng.uniform(1, 3, nobs), np.arange(nobs) % 10
    columns = {
        "x": x,
        "z": z,
        "g": rng.permutation(np.resize(["a", "b", "c"], nobs)),
        "site": site,
        "hours": hours,
        "y": 1 + 0.5 * x + 0.15 * z + 0.6 * rng.normal(size=10)[site] + rng.normal(size=nobs),
        "n": rng.poisson(hours * np.exp(0.5 + 0.3 * x)),
        "size": np.exp(2 + 0.2 * x + 0.2 * rng.normal(size=nobs)),
        "hit": (x + rng.logistic(size=nobs) > 0).astype(int),
    }
    return pd.DataFrame(columns, index=np.arange(nobs) + 100)


def t_over_z(fits):
    return np.array([stats.t.ppf(0.975, fit.df_resid) for fit in fits]) / stats.norm.ppf(0.975)


def mix(values, errors, weights, ratios):
    """Average the rows of `values`, leaving out NaN."""
    shares = np.isfinite(values) * np.asarray(weights)[:, None]
    shares /= shares.sum(axis=0)
    mean = np.nansum(shares * values, axis=0)
    squares = [(scale * errors) ** 2 + (values - mean) ** 2 for scale in (1, ratios[:, None])]
    return mean, *(np.sqrt(np.nansum(shares * each, axis=0)) for each in squares)


def average(fits, weights, kind="full"):
    params, bse = (pd.DataFrame([getattr(fit, name) for fit in fits]) for name in ("params", "bse"))
    if kind == "full":
        params, bse = params.fillna(0), bse.fillna(0)
    mixed = mix(params.to_numpy(), bse.to_numpy(), weights, t_over_z(fits))
    return pd.DataFrame(np.transpose(mixed), params.columns, ["params", "bse", "bse_adjusted"])


def predicted(fits, weights, new, **keywords):
    """Return the averaged mean, its standard error and the adjusted one."""
    tables = [fit.get_prediction(new, **keywords).summary_frame() for fit in fits]
    means, errors = (np.array([table[name] for table in tables]) for name in ("mean", "mean_se"))
    return mix(means, errors, weights, t_over_z(fits))
