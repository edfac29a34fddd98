"""Biases by brute force: plain statsmodels fits, scored by scipy.stats."""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import optimize, stats


def linear(exog, endog, weights=None):
    """Return a function from training rows to every row's log likelihood."""
    root = np.ones(len(endog)) if weights is None else np.sqrt(weights)

    def terms(rows):
        coefficients = np.linalg.lstsq((exog * root[:, None])[rows], (endog * root)[rows], rcond=1e-11)[0]
        mean = exog @ coefficients
        scale = np.sqrt(np.mean(((endog - mean) * root)[rows] ** 2))
        return stats.norm.logpdf(endog, mean, scale / root)

    return terms


def _means(exog, endog, family, rows):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sm.GLM(endog[rows], exog[rows], family=family).fit(tol=1e-11).predict(exog)


def logistic(exog, endog):
    return lambda rows: stats.bernoulli.logpmf(endog, _means(exog, endog, sm.families.Binomial(), rows))


def poisson(exog, endog):
    return lambda rows: stats.poisson.logpmf(endog, _means(exog, endog, sm.families.Poisson(), rows))


def gamma(exog, endog):
    def terms(rows):
        mean = _means(exog, endog, sm.families.Gamma(sm.families.links.Log()), rows)

        def at(log_shape):
            return stats.gamma.logpdf(endog, np.exp(log_shape), scale=mean / np.exp(log_shape))

        return at(optimize.minimize_scalar(lambda log_shape: -at(log_shape)[rows].sum(), (0, 1)).x)

    return terms


def held_out(terms, units):
    """Return each row's log likelihood under the fit without its unit."""
    values = np.empty(len(units))
    for unit in np.unique(units):
        values[units == unit] = terms(np.flatnonzero(units != unit))[units == unit]
    return values


def losses(terms, units):
    return terms(np.arange(len(units))) - held_out(terms, units)


def sample(seed, n, p=2):
    """Regressors x0, x1, ..., a factor g, uneven clusters c, and a response of each kind."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, p))).add_prefix("x")
    eta = 0.3 + 0.6 * data.x0.to_numpy()
    return data.assign(
        g=rng.permutation(np.resize(list("abc"), n)),
        c=rng.integers(max(n // 4, 8), size=n),
        w=rng.uniform(0.5, 3, n),
        f=rng.integers(1, 4, n),
        y=eta + rng.laplace(size=n),
        hit=(rng.random(n) < 1 / (1 + np.exp(-eta))).astype(int),
        count=rng.poisson(np.exp(eta)),
        size=rng.gamma(3, np.exp(eta) / 3),
    )


def matrix(data, *columns):
    return np.column_stack([np.ones(len(data)), *(data[column] for column in columns)])
