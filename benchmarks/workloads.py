"""Simulated data on which many subsets score alike, so that no search can finish early."""

import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.special import expit


def simulate(nobs, nterms, *, rho=0.5, response="linear", seed=1):
    """Return x1, x2, ... with correlation rho**|i - j|, and y.

    A third of the columns have an effect, each about as large as AIC needs to keep it.
    """
    rng = np.random.default_rng(seed)
    exog = rng.standard_normal((nobs, nterms)) @ np.linalg.cholesky(toeplitz(rho ** np.arange(nterms))).T
    n_active = nterms // 3
    effects = rng.choice([-1, 1], n_active) * rng.uniform(0.25, 1.5, n_active) * 4 / np.sqrt(nobs)
    signal = exog[:, rng.choice(nterms, n_active, replace=False)] @ effects
    draw = {
        "linear": lambda: signal + rng.standard_normal(nobs),
        "binomial": lambda: (rng.random(nobs) < expit(2 * signal)).astype(int),
        "poisson": lambda: rng.poisson(np.exp(0.5 + signal)),
        "overdispersed": lambda: rng.poisson(np.exp(0.5 + signal) * rng.gamma(2, 0.5, nobs)),
        "labels": lambda: pd.cut(
            3 * signal + rng.logistic(size=nobs), [-np.inf, -1, 1, np.inf], labels=False
        ),
    }[response]
    return pd.DataFrame(exog, columns=[f"x{i}" for i in range(1, nterms + 1)], copy=False).assign(y=draw())


def grouped(nobs, nterms, levels, *, response="poisson", seed=1):
    """Return `simulate`'s columns, crossed factors g1, g2, ... with these many levels, and y.

    Each factor adds a normal random intercept with a standard deviation of 0.7.
    """
    rng = np.random.default_rng([seed, 1])
    data = simulate(nobs, nterms, seed=seed).drop(columns="y")
    active = data.iloc[:, ::3].to_numpy()
    signal = active @ rng.uniform(-6, 6, active.shape[1]) / np.sqrt(nobs)
    for number, count in enumerate(levels, 1):
        codes = rng.integers(count, size=nobs)
        signal += rng.normal(0, 0.7, count)[codes]
        data[f"g{number}"] = [f"level{code}" for code in codes]
    draw = {
        "linear": lambda: signal + rng.standard_normal(nobs),
        "binomial": lambda: (rng.random(nobs) < expit(signal)).astype(int),
        "poisson": lambda: rng.poisson(np.exp(0.5 + signal)),
        "negative binomial": lambda: rng.poisson(np.exp(0.5 + signal) * rng.gamma(2, 0.5, nobs)),
    }[response]
    return data.assign(y=draw())
