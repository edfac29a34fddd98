"""Families in which the value, its log or its logit is a location plus a scale times standard noise."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import special

from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import BoolArray, FloatArray
from aicext.families.distributions.family import DistributionFamily, without_regressors
from aicext.mle.density import Derivatives, Predictors
from aicext.mle.jet import Curve
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status

# Each kind of noise is its log density with two derivatives.


def normal(z: FloatArray) -> Curve:
    """The standard normal."""
    return -0.5 * (z * z + np.log(2 * np.pi)), -z, np.array(-1.0)


def logistic(z: FloatArray) -> Curve:
    """The standard logistic."""
    size = np.abs(z)
    tail = np.exp(-size)
    total = 1 + tail
    return -size - 2 * np.log(total), np.copysign((1 - tail) / total, -z), -2 * tail / total**2


def smallest_extreme(z: FloatArray) -> Curve:
    """Gumbel's distribution of minima."""
    power = np.exp(z)
    return z - power, 1 - power, -power


def largest_extreme(z: FloatArray) -> Curve:
    """Gumbel's distribution of maxima."""
    power = np.exp(-z)
    return -z - power, power - 1, -power


@dataclass(frozen=True)
class _LaplaceNoise:
    """The standard Laplace. All its curvature lies at 0, and is spread over a normal kernel here.

    The information on the location is then an estimate of the true density at the median, as it is in
    Powell's sandwich for quantile regression. So it holds even where the Laplace is the wrong model.
    """

    bandwidth: float

    def __call__(self, z: FloatArray) -> Curve:
        kernel = np.exp(normal(np.clip(z / self.bandwidth, -30, 30))[0]) / self.bandwidth
        return -np.abs(z) - np.log(2), -np.sign(z), -2 * kernel


@dataclass(frozen=True, eq=False)
class LocationScaleFamily(DistributionFamily):
    """Predictors: the location and the log of the scale, of the values or of their `transform`."""

    distribution: Any
    standard: Callable[[FloatArray], Curve]
    transform: Literal["log", "logit"] | None = None

    def __post_init__(self) -> None:
        names = {None: "loc scale", "log": f"{self.distribution.shapes} scale", "logit": "a b"}
        object.__setattr__(self, "names", tuple(names[self.transform].split()))

    def keywords(self, eta: Predictors) -> dict[str, Any]:
        location, scale = eta[0], np.exp(eta[1])
        if self.transform is None:
            return {"loc": location, "scale": scale}
        if self.transform == "logit":
            return {"a": -location / scale, "b": 1 / scale}
        return {self.names[0]: scale if self.standard is normal else 1 / scale, "scale": np.exp(location)}

    def units(self, eta: Predictors) -> list[Any]:
        return [np.exp(eta[1]), 1.0]

    def regression(self, endog: FloatArray, freq: FloatArray) -> Regression:
        return without_regressors(Regression, self, 2, endog, freq)

    def _transformed(self, endog: FloatArray) -> tuple[FloatArray, FloatArray | float]:
        """Return the values that have the location and the scale, and the log of their Jacobian."""
        if self.transform is None:
            return endog, 0.0
        log = np.log(endog)
        if self.transform == "log":
            return log, -log
        complement = np.log1p(-endog)
        return log - complement, -log - complement

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        values, jacobian = self._transformed(endog)
        return self.standard((values - eta[0]) * np.exp(-eta[1]))[0] + (jacobian - eta[1])

    def derivatives(
        self, endog: FloatArray, eta: Predictors, weights: FloatArray | None, step: float = 0.0
    ) -> Derivatives:
        return self.expand(endog, eta, weights)[1]

    def expand(
        self, endog: FloatArray, eta: Predictors, weights: FloatArray | None
    ) -> tuple[FloatArray, Derivatives]:
        (values, jacobian), inverse_scale = self._transformed(endog), np.exp(-eta[1])
        z = (values - eta[0]) * inverse_scale
        terms, d1, d2 = self.standard(z)
        shared = d2 * z + d1
        cross, by_location_twice = shared * inverse_scale, np.broadcast_to(d2 * inverse_scale**2, z.shape)
        first = [d1 * -inverse_scale, -1 - d1 * z]
        return terms + (jacobian - eta[1]), (first, [[by_location_twice, cross], [cross, shared * z]])

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        values = self._transformed(endog)[0]
        location, scale = values.mean(), values.std() or 1.0
        if self.standard is logistic:
            scale = 0.72 * np.abs(values - location).mean() or 1.0
        elif self.standard in (smallest_extreme, largest_extreme):
            # The short tail falls so steeply that Newton's method would crawl back from an outlier in it.
            sign = 1 if self.standard is smallest_extreme else -1
            deviations = sign * (values - location)
            scale = max(0.78 * scale, deviations.max() / np.log(2 * values.size))
            location += sign * scale * np.log(np.exp(deviations / scale).mean())
        return [np.full(endog.shape, location), np.full(endog.shape, np.log(scale))]

    def mean(self, eta: Predictors) -> FloatArray:
        """Return the value at the location, which is near the median."""
        if self.transform is None:
            return eta[0]
        return np.asarray(np.exp(eta[0]) if self.transform == "log" else special.expit(eta[0]))


@dataclass(frozen=True, eq=False)
class LaplaceFamily(LocationScaleFamily):
    """The Laplace distribution, whose likelihood has a kink at every value."""

    standard: Callable[[FloatArray], Curve] = _LaplaceNoise(1.0)

    def bandwidth(self, nobs: float) -> float:
        # This balances the kernel's bias at a cusp against its variance.
        return float(nobs ** (-1 / 3))

    def regression(self, endog: FloatArray, freq: FloatArray) -> Regression:
        family = replace(self, standard=_LaplaceNoise(self.bandwidth(freq.sum()) / 2))
        return without_regressors(_LaplaceRegression, family, 2, endog, freq)


class _LaplaceRegression(Regression):
    """The estimates are the median and the mean distance from it."""

    @np.errstate(all="ignore")
    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
        masks: BoolArray | None = None,
    ) -> Maxima:
        values = np.atleast_2d(self.endog if endog is None else endog)
        counts = np.atleast_2d(self.freq if counts is None else counts)
        order, nobs = values.argsort(axis=1), counts.sum(axis=1)
        ordered, below = np.take_along_axis(values, order, 1), np.take_along_axis(counts, order, 1).cumsum(1)
        half = nobs[:, None] / 2
        middles = np.column_stack([(below >= half).argmax(axis=1), (below > half).argmax(axis=1)])
        median = np.take_along_axis(ordered, middles, 1).mean(axis=1)
        scale = np.vecdot(np.abs(values - median[:, None]), counts) / nobs
        spread_out = scale > RANK_TOLERANCE * np.abs(median)
        params = np.column_stack([median, np.log(scale)])
        llf = np.where(spread_out, -nobs * (1 + np.log(2 * scale)), np.nan)
        return Maxima(params, llf, np.full(llf.size, 2), np.where(spread_out, Status.OK, Status.PERFECT_FIT))

    def score_obs(self, params: FloatArray) -> FloatArray:
        # At its kink a term has any slope in a range. Rows at the median take the one that makes the sum 0.
        scores = super().score_obs(params)
        if (tied := scores[:, 0] == 0).any():
            scores[tied, 0] = -(self.freq @ scores[:, 0]) / self.freq[tied].sum()
        return scores
