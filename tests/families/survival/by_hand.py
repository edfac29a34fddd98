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


def partial_llf(data, columns, params):
    """Efron's, for rows at risk in (start, stop] within the strata s."""
    eta = (data[columns] - data[columns].mean()).to_numpy() @ params
    start, stop, event, strata = (data[name].to_numpy() for name in ("start", "stop", "event", "s"))
    total = eta[event].sum()
    for stratum, time in set(zip(strata[event], stop[event], strict=True)):
        at_risk = (strata == stratum) & (start < time) & (time <= stop)
        tied = np.exp(eta[at_risk & event & (stop == time)])
        total -= np.log(np.exp(eta[at_risk]).sum() - np.arange(tied.size) / tied.size * tied.sum()).sum()
    return total


def peak(data, columns):
    return optimize.minimize(lambda params: -partial_llf(data, columns, params), np.zeros(len(columns))).x
