"""Which parameters of a SciPy family stay fixed, and whether its support holds a sample.

SciPy gives every family a location and a scale. Where the support has an end, the location moves that end,
and the likelihood of a gamma or a Weibull grows without bound as it nears the smallest value (Smith, 1985,
Biometrika 72, 67-90). So such an end stays at 0.
"""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import special, stats

from aicext._utils.types import FloatArray
from aicext.errors import AicextError, FitError, listing
from aicext.families.distributions._compat import shape_ranges
from aicext.families.distributions.sample import Sample


def is_count_family(distribution: Any) -> bool:
    """Tell whether a family gives probabilities to whole numbers."""
    return isinstance(distribution, stats.rv_discrete)


def parameter_names(distribution: Any) -> list[str]:
    """Return SciPy's names of all parameters, in SciPy's order."""
    return [*shape_ranges(distribution), "loc", *["scale"] * (not is_count_family(distribution))]


def within_range(values: FloatArray, low: float, high: float) -> FloatArray:
    """Map the whole line onto the range of a shape."""
    if np.isfinite(low) and np.isfinite(high):
        return np.asarray(low + (high - low) * special.expit(values))
    if np.isfinite(low) or np.isfinite(high):
        return low + np.exp(values) if np.isfinite(low) else high - np.exp(values)
    return values


def check_fixed(distribution: Any, given: Mapping[str, Any]) -> None:
    """Refuse values that are no parameters of the family, and a shape that cannot be estimated."""
    name, names = distribution.name, parameter_names(distribution)
    for parameter, value in given.items():
        if parameter not in names:
            raise AicextError(f"{name} has no parameter {parameter!r} to fix. It has {listing(names)}.")
        if not isinstance(value, Real) or np.isnan(float(value)):
            raise AicextError(f"The fixed {parameter} of {name} must be one number, not {value!r}.")
    for shape, (_, _, whole) in shape_ranges(distribution).items():
        # SciPy calls the size of a negative binomial whole, though its formulas take any positive number.
        if whole and shape not in given and name != "nbinom":
            raise AicextError(
                f"The {shape} of {name} is a whole number, which cannot be estimated. Fix it, by giving the "
                f"pair (stats.{name}, {{{shape!r}: 10}}) with your own value."
            )


def fixed_ends(distribution: Any, sample: Sample) -> dict[str, float]:
    """Return the location, and perhaps the scale, that keep the ends of the support in place."""
    low, high, values = distribution.a, distribution.b, sample.values
    if is_count_family(distribution):
        # The geometric and its kin count from 1 in SciPy. A sample with zeros asks for their other form.
        return {"loc": -1.0 if low == 1 and sample.upper.min() == 0 else 0.0}
    if distribution.name == "vonmises":
        # Its density repeats, so under a smaller scale it would integrate to more than 1.
        return {"scale": 1.0}
    if (low, high) == (0, 1) and values.max() <= 1:
        return {"loc": 0.0, "scale": 1.0}
    return {"loc": 0.0} if low == 0 or high == 0 or np.isfinite(low) != np.isfinite(high) else {}


@np.errstate(all="ignore")
def check_support(distribution: Any, fixed: Mapping[str, float], sample: Sample) -> None:
    """Raise `FitError` if, whatever the estimates, some value has no finite positive likelihood."""
    if is_count_family(distribution) and not sample.whole:
        raise FitError("it is a distribution of whole numbers, and the sample holds others")
    if distribution.name == "vonmises" and np.ptp(sample.values) > 2 * np.pi * fixed["scale"]:
        raise FitError("it is a distribution of angles, and the sample spans more than one turn in radians")
    if "loc" not in fixed:
        return
    # Two trial values of each free parameter show which ends move with the estimates.
    trial = {
        name: within_range(np.array([-1.0, 2.0]), low, high)
        for name, (low, high, _) in shape_ranges(distribution).items()
    } | ({} if is_count_family(distribution) else {"scale": np.array([1.0, 2.0])})
    keywords = trial | dict(fixed)
    for side, ends in zip((-1, 1), map(np.ravel, distribution.support(**keywords)), strict=True):
        end = float(ends[0])
        if not np.isfinite(end) or (ends != end).any():
            continue
        beyond = side * ((sample.upper if side < 0 else sample.lower) - end)
        where = f"{'below' if side < 0 else 'above'} {end:g}"
        if count := sample.freq @ (beyond > 0):
            raise FitError(f"it allows no value {where}, and the sample has {count:,.0f}")
        count = sample.freq @ ((beyond == 0) & (not sample.discrete))
        if count and not np.isfinite(distribution.logpdf(end, **keywords)).all():
            raise FitError(
                f"its density at {end:g} is 0 or unbounded, and the sample has {count:,.0f} there. If they "
                "stand for values beyond a limit of detection, give a scipy.stats.CensoredData"
            )
