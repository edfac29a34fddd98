"""Accelerated failure times: the log of a lifetime is a location plus a scale times a standard error term.

References
----------
Kalbfleisch, J. D. and Prentice, R. L. (2002). The Statistical Analysis of Failure Time Data, chapter 3.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from scipy import special, stats

from aicext._utils.types import FloatArray
from aicext.families.survival.lifetimes import Lifetimes
from aicext.mle.density import Density, Derivatives, Predictors

# Below this log scale the events are fitted exactly, and rounding error alone would make a peak.
_LEAST_LOG_SCALE = -20.0


class ErrorTerm(ABC):
    """The distribution of z = (log time − location) / scale.

    A row's *term* is the log density of z for an event, and the log of its upper tail for a censored time.
    Both are concave in z.
    """

    standard: Any
    """SciPy's distribution of z."""

    @abstractmethod
    def term(self, z: FloatArray, event: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        """Return the term and its derivative."""

    @abstractmethod
    def d2(self, z: FloatArray, event: FloatArray | float, d1: FloatArray) -> FloatArray:
        """Return the second derivative, given the first."""

    @abstractmethod
    def lifetime(self, location: FloatArray, scale: FloatArray) -> Any:
        """Return the frozen SciPy distribution of the time."""


class ExtremeValue(ErrorTerm):
    """The error term of Weibull and exponential lifetimes."""

    standard = stats.gumbel_l

    def term(self, z: FloatArray, event: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        hazard = np.exp(z)
        term = event * z
        term -= hazard
        return term, np.subtract(event, hazard, out=hazard)

    def d2(self, z: FloatArray, event: FloatArray | float, d1: FloatArray) -> FloatArray:
        return -np.exp(z)

    def lifetime(self, location: FloatArray, scale: FloatArray) -> Any:
        return stats.weibull_min(1 / scale, scale=np.exp(location))


class NormalError(ErrorTerm):
    """The error term of lognormal lifetimes."""

    standard = stats.norm

    def term(self, z: FloatArray, event: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        log_density, log_tail = -(z * z + np.log(2 * np.pi)) / 2, special.log_ndtr(-z)
        return np.where(event, log_density, log_tail), -np.where(event, z, np.exp(log_density - log_tail))

    def d2(self, z: FloatArray, event: FloatArray | float, d1: FloatArray) -> FloatArray:
        return np.where(event, -1.0, -d1 * (d1 + z))

    def lifetime(self, location: FloatArray, scale: FloatArray) -> Any:
        return stats.lognorm(scale, scale=np.exp(location))


class LogisticError(ErrorTerm):
    """The error term of log-logistic lifetimes."""

    standard = stats.logistic

    def term(self, z: FloatArray, event: FloatArray | float) -> tuple[FloatArray, FloatArray]:
        log_tail = -np.maximum(z, 0) - np.log1p(np.exp(-np.abs(z)))
        return event * z + (1 + event) * log_tail, event + (1 + event) * np.expm1(log_tail)

    def d2(self, z: FloatArray, event: FloatArray | float, d1: FloatArray) -> FloatArray:
        return np.asarray(-(1 + event) * special.expit(z) * special.expit(-z))

    def lifetime(self, location: FloatArray, scale: FloatArray) -> Any:
        return stats.fisk(1 / scale, scale=np.exp(location))


ERROR_TERMS: dict[str, ErrorTerm] = {
    "weibull": ExtremeValue(),
    "exponential": ExtremeValue(),
    "lognormal": NormalError(),
    "loglogistic": LogisticError(),
}
"""The families of lifetimes. The exponential is the Weibull with a scale of 1."""


class FailureTime(Density):
    """A lifetime that may be censored or entered late. Its predictors are the location and the log scale.

    A density is given one response and one weight for each row. So `endog` is the time, negated if it is
    censored, which lets a simulated response carry its own status. `weights` hold any times of entry.
    """

    measure = "mixed"

    def __init__(self, error: ErrorTerm, lifetimes: Lifetimes) -> None:
        self.error, self._lifetimes, self._longest = error, lifetimes, lifetimes.time.max()
        self.enters_late = bool(lifetimes.entry.any())

    def encoded(self) -> tuple[FloatArray, FloatArray | None]:
        """Return the `endog` and `weights` of the lifetimes. The weights lie between 1 and 2."""
        lifetimes = self._lifetimes
        weights = 1 + lifetimes.entry / self._longest if self.enters_late else None
        return np.where(lifetimes.status, lifetimes.time, -lifetimes.time), weights

    def _entry(self, weights: FloatArray | None) -> FloatArray:
        return np.zeros(1) if weights is None else (weights - 1) * self._longest

    @property
    def concave(self) -> bool:
        # With one scale it is concave in coefficients / scale and 1 / scale, so it has one peak.
        return not self.enters_late and self._lifetimes.stratum_labels is None

    @property
    def fits_in_batches(self) -> bool:
        return True

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return self.expand(endog, eta, weights)[0]

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        return self.expand(endog, eta, weights)[1]

    def expand(
        self, endog: FloatArray, eta: Predictors, weights: FloatArray | None
    ) -> tuple[FloatArray, Derivatives]:
        event, log_time, precision = (endog > 0).astype(np.float64), np.log(np.abs(endog)), np.exp(-eta[1])
        parts = self._parts((log_time - eta[0]) * precision, event)
        if weights is not None:
            # A late entry divides the likelihood by the chance of surviving until then.
            late = weights > 1
            z = np.where(late, np.log(np.where(late, self._entry(weights), 1)) - eta[0], 0) * precision
            parts = [own - late * earlier for own, earlier in zip(parts, self._parts(z, 0.0), strict=True)]
        term, d1, d1_z, d2, cross, by_scale = parts
        term -= event * (eta[1] + log_time) + np.where(eta[1] < _LEAST_LOG_SCALE, np.inf, 0)
        cross *= precision
        return term, ([-precision * d1, -d1_z - event], [[d2 * precision**2, cross], [cross, by_scale]])

    def _parts(self, z: FloatArray, event: FloatArray | float) -> list[FloatArray]:
        """Return a term, and the functions of its derivatives in z that those in the predictors need."""
        term, d1 = self.error.term(z, event)
        d2 = self.error.d2(z, event, d1)
        cross = d2 * z + d1
        return [term, d1, d1 * z, d2, cross, cross * z]

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        log_time = np.log(np.abs(endog))
        return [log_time, np.full(endog.shape, np.log(log_time.std() or 1.0))]

    def mean(self, eta: Predictors) -> FloatArray:
        return np.asarray(self.error.lifetime(eta[0], np.exp(eta[1])).mean())

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        """Draw lifetimes that outlast their entry, and censor them as the data were censored."""
        (location, log_scale), entry = np.broadcast_arrays(*eta), self._entry(weights)
        scale, standard = np.exp(log_scale), self.error.standard
        at_entry = 1.0 if weights is None else standard.sf((np.log(entry) - location) / scale)
        time = np.exp(location + scale * standard.isf((1 - rng.random(location.shape)) * at_entry))
        ends, still_followed = self._follow_up()
        end = entry + ends[np.searchsorted(-still_followed, -rng.random(location.shape))]
        return np.where(time <= end, time, -end)

    def _follow_up(self) -> tuple[FloatArray, FloatArray]:
        """Return lengths of follow-up, and Kaplan and Meier's chance of being followed for longer than each.

        It takes censoring for the event, and is the same for every row. The last length is infinite.
        """
        lifetimes = self._lifetimes
        lengths = lifetimes.time - lifetimes.entry
        order = np.lexsort([-lifetimes.status, lengths])
        chances = np.cumprod(1 - (1 - lifetimes.status[order]) / np.arange(order.size, 0, -1))
        return np.append(lengths[order], np.inf), np.asarray(chances)
