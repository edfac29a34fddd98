"""The partial likelihood as its definition reads, and data with every complication."""

import numpy as np
import pandas as pd
from scipy import optimize


def lifetimes(seed, nobs=60):
    """Return tied times, late entries that fall on event times, strata and columns in odd units."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"a": rng.normal(size=nobs), "b": rng.exponential(size=nobs)})
    data["year"], data["g"] = 2000 + rng.integers(9, size=nobs), rng.choice(list("uvw"), nobs)
    data["start"], data["s"] = rng.integers(4, size=nobs), rng.choice(["north", "south"], nobs)
    data["stop"] = data.start + np.ceil(6 * rng.weibull(1.4, nobs) * np.exp(-0.5 * data.a))
    return data.assign(event=rng.random(nobs) < 0.75, unit=np.arange(nobs) // 3, shift=data.b / 4)


def partial_likelihood(data, columns):
    """Return Efron's as a function of the coefficients, for rows at risk in (start, stop] within strata s."""
    exog = (data[columns] - data[columns].mean()).to_numpy()
    start, stop, event, strata = (data[name].to_numpy() for name in ("start", "stop", "event", "s"))
    denominators = []
    for stratum, time in set(zip(strata[event], stop[event], strict=True)):
        at_risk = (strata == stratum) & (start < time) & (time <= stop)
        tied = at_risk & event & (stop == time)
        denominators += [at_risk - rank / tied.sum() * tied for rank in range(tied.sum())]
    return lambda params: (exog[event] @ params).sum() - np.log(denominators @ np.exp(exog @ params)).sum()


def partial_llf(data, columns, params):
    return partial_likelihood(data, columns)(params)


def peak(data, columns):
    llf = partial_likelihood(data, columns)
    return optimize.minimize(lambda params: -llf(params), np.zeros(len(columns))).x
