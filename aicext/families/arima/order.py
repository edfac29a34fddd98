"""The four lag polynomials of a seasonal ARMA model, and the coordinates in which they are estimated.

Every polynomial is written 1 + a₁B + a₂B² + …, so an autoregressive coefficient φ appears as a = −φ. A
*point* is one value of all the coordinates; functions take several points at once, as the rows of a matrix.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aicext._utils.types import BoolArray, FloatArray, IntArray

# A moving average may peak with a root on the unit circle. Stopping this far inside costs no likelihood
# that matters, and statsmodels can still take the estimates as starting values.
_MOST_MA_PARTIAL = 1 - 1e-7
_MOST_AR_COORDINATE = 14.0  # tanh(14) is within 2e-12 of 1.
_MOST_NOISE_COORDINATE = 25.0  # The noise then has 7e10 times the variance of the innovations.
_LEAST_NOISE_COORDINATE = 1e-12


def from_partials(partials: FloatArray) -> FloatArray:
    """Turn rows of partial autocorrelations into coefficients, by the Durbin–Levinson recursion.

    The roots lie outside the unit circle exactly when all partials lie in (−1, 1): Barndorff-Nielsen and
    Schou (1973).
    """
    coefficients = partials.copy()
    for k in range(1, partials.shape[1]):
        coefficients[:, :k] += coefficients[:, k, None] * coefficients[:, k - 1 :: -1]
    return coefficients


@np.errstate(all="ignore")
def to_partials(coefficients: FloatArray) -> FloatArray:
    """Invert `from_partials`."""
    partials = coefficients.copy()
    for k in range(coefficients.shape[1] - 1, 0, -1):
        last = partials[:, k, None]
        partials[:, :k] = (partials[:, :k] - last * partials[:, k - 1 :: -1]) / (1 - last**2)
    return partials


@dataclass(frozen=True)
class LagPolynomial:
    """One factor of the autoregressive or the moving-average side.

    Attributes
    ----------
    lags : tuple of int
        The powers that have a coefficient, in increasing order and in units of `period`.
    autoregressive : bool
    period : int
    by_partials : bool
        Whether the coordinates are partial autocorrelations, rather than the free coefficients themselves.
    fixed : mapping of lag to coefficient
        Coefficients that are not estimated. They need ``by_partials=False``.
    """

    lags: tuple[int, ...]
    autoregressive: bool
    period: int = 1
    by_partials: bool = True
    fixed: Mapping[int, float] = field(default_factory=dict)

    @cached_property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.lags) - len(self.fixed)

    @cached_property
    def degree(self) -> int:
        """The longest lag, in rows."""
        return self.period * max(self.lags, default=0)

    @property
    def limit(self) -> float:
        """The largest absolute value of a coordinate."""
        if not self.by_partials:
            return np.inf
        return _MOST_AR_COORDINATE if self.autoregressive else _MOST_MA_PARTIAL

    @cached_property
    def _free(self) -> BoolArray:
        return np.array([lag not in self.fixed for lag in self.lags], dtype=bool)

    def coefficients(self, points: FloatArray) -> FloatArray:
        """Return the coefficients of `lags`, from this factor's own coordinates."""
        if not self.lags:
            return points
        if self.by_partials:
            # An autoregression's likelihood falls to zero at a unit root, which tanh puts out of reach.
            return from_partials(np.tanh(points) if self.autoregressive else points)
        coefficients = np.tile([float(self.fixed.get(lag, 0)) for lag in self.lags], (len(points), 1))
        coefficients[:, self._free] = points
        return coefficients

    def coordinates(self, coefficients: FloatArray) -> FloatArray:
        """Invert `coefficients` for one point, moving a root that is on the unit circle just outside it."""
        if not self.by_partials:
            return coefficients[self._free]
        most = np.tanh(self.limit) if self.autoregressive else self.limit
        shrinkage = 1e-12
        while not (np.abs(partials := to_partials(coefficients[None])[0]) <= most).all():
            coefficients = coefficients * (1 - shrinkage) ** np.arange(1, coefficients.size + 1)
            shrinkage = min(4 * shrinkage, 0.5)
        return np.asarray(np.arctanh(partials) if self.autoregressive else partials)

    def invertible(self, coefficients: FloatArray) -> tuple[FloatArray, float]:
        """Return the invertible moving average with the same correlations, and the factor of its variance."""
        inverse_roots = np.roots(np.append(1, coefficients))
        inside = np.abs(inverse_roots) > 1
        if not inside.any():
            return coefficients, 1.0
        factor = float(np.prod(np.abs(inverse_roots[inside]) ** 2))
        inverse_roots[inside] = 1 / inverse_roots[inside]
        return np.poly(inverse_roots).real[1:].astype(np.float64), factor

    def dense(self, coefficients: FloatArray) -> FloatArray:
        """Return rows of coefficients with zeros for the lags that are left out, in units of `period`."""
        dense = np.zeros((len(coefficients), self.degree // self.period))
        dense[:, np.array(self.lags, dtype=np.intp) - 1] = coefficients
        return dense


@dataclass(frozen=True)
class ArmaOrder:
    """The model of the differenced errors.

    Attributes
    ----------
    factors : four LagPolynomial
        AR, MA, seasonal AR and seasonal MA. Their coordinates follow each other in that order.
    noisy : bool
        Whether the series is measured with white noise. A last coordinate, log(1 + ratio), then gives the
        ratio of its variance to that of the innovations.
    variance, noise_variance : float or None
        Variances that are not estimated. They must be positive.
    noise_ratio : float or None
        Their ratio, if that is not estimated.
    """

    factors: tuple[LagPolynomial, ...]
    noisy: bool = False
    variance: float | None = None
    noise_variance: float | None = None
    noise_ratio: float | None = None

    @classmethod
    def of(cls, p: int, q: int, seasonal_p: int = 0, seasonal_q: int = 0, period: int = 1) -> ArmaOrder:
        """Return the stationary, invertible model with every lag up to these orders."""
        shapes = (p, True, 1), (q, False, 1), (seasonal_p, True, period), (seasonal_q, False, period)
        return cls(tuple(LagPolynomial(tuple(range(1, size + 1)), ar, step) for size, ar, step in shapes))

    @cached_property
    def spans(self) -> list[slice]:
        """Where each factor's coordinates lie in a point."""
        ends = accumulate((factor.size for factor in self.factors), initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def estimates_noise(self) -> bool:
        """Whether a point ends in the coordinate of the noise."""
        return self.noisy and self.noise_ratio is None

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return int(self.spans[-1].stop) + self.estimates_noise

    @cached_property
    def degrees(self) -> tuple[int, int]:
        """The longest lags of the two sides, multiplied out."""
        ar, ma, seasonal_ar, seasonal_ma = (factor.degree for factor in self.factors)
        return ar + seasonal_ar, ma + seasonal_ma

    @cached_property
    def ar_lags(self) -> IntArray:
        """The lags, from 0, at which the multiplied autoregressive side can differ from zero."""
        ordinary, seasonal = (factor.period * np.array([0, *factor.lags]) for factor in self.factors[::2])
        return np.unique(np.add.outer(ordinary, seasonal))

    @cached_property
    def bounds(self) -> FloatArray:
        """The least and the greatest value of each coordinate, in two rows."""
        pairs = [(-factor.limit, factor.limit) for factor in self.factors for _ in range(factor.size)]
        pairs += [(_LEAST_NOISE_COORDINATE, _MOST_NOISE_COORDINATE)] * self.estimates_noise
        return np.array(pairs).reshape(-1, 2).T

    def coefficients(self, points: FloatArray) -> list[FloatArray]:
        """Return the coefficients of each factor."""
        return [
            factor.coefficients(points[:, span])
            for factor, span in zip(self.factors, self.spans, strict=True)
        ]

    def ratios(self, points: FloatArray) -> FloatArray:
        """Return the variance of the noise over that of the innovations."""
        if self.estimates_noise:
            return np.expm1(points[:, -1])
        return np.full(len(points), self.noise_ratio or 0.0)

    def point(self, coefficients: Sequence[FloatArray], ratio: float = 0.0) -> FloatArray:
        """Return the point with these coefficients for each factor, and this ratio of variances."""
        parts = [factor.coordinates(own) for factor, own in zip(self.factors, coefficients, strict=True)]
        noise = np.log1p([ratio] * self.estimates_noise)
        return np.asarray(np.clip(np.concatenate([*parts, noise]), *self.bounds))

    def embed(self, lower: ArmaOrder, point: FloatArray) -> FloatArray:
        """Return the same process as a point of a lower order, of which both must come from `of`."""
        embedded = np.zeros(self.size)
        for span, source in zip(self.spans, lower.spans, strict=True):
            # Further partial autocorrelations of zero leave the polynomial as it is.
            embedded[span][: source.stop - source.start] = point[source]
        return embedded

    def multiplied(self, coefficients: Sequence[FloatArray]) -> list[FloatArray]:
        """Return the whole AR and MA polynomials, with their leading 1, from each factor's coefficients."""
        sides = []
        for side, degree in enumerate(self.degrees):
            ordinary, seasonal = self.factors[side::2]
            whole, width = np.zeros((len(coefficients[0]), degree + 1)), ordinary.degree + 1
            whole[:, 0] = 1
            complete = len(ordinary.lags) == ordinary.degree
            whole[:, 1:width] = coefficients[side] if complete else ordinary.dense(coefficients[side])
            base = whole[:, :width].copy() if seasonal.lags else whole
            for place, lag in enumerate(seasonal.lags):
                first = lag * seasonal.period
                whole[:, first : first + width] += coefficients[side + 2][:, place, None] * base
            sides.append(whole)
        return sides

    def is_stationary(self, coefficients: Sequence[FloatArray]) -> bool:
        """Tell whether the autoregressive roots lie outside the unit circle at every point."""
        return all(
            factor.by_partials or (np.abs(to_partials(factor.dense(own))) < 1).all()
            for factor, own in zip(self.factors[::2], coefficients[::2], strict=True)
        )

    def inverse_roots(self, point: FloatArray) -> list[NDArray[Any]]:
        """Return the reciprocals of each factor's roots; none for a factor with nothing to estimate."""
        return [
            np.roots(np.append(1, factor.dense(own))) if factor.size else np.empty(0)
            for factor, own in zip(self.factors, self.coefficients(point[None]), strict=True)
        ]

    def on_unit_circle(self, inverse_roots: Sequence[NDArray[Any]], nobs: int) -> list[bool]:
        """Tell which factors have a root on the unit circle.

        n cycles of data place a root near the circle to about 1/n, so a tenth of that is no distance.
        """
        return [
            bool((np.abs(np.abs(roots) - 1) < min(0.1 * factor.period / nobs, 0.005)).any())
            for factor, roots in zip(self.factors, inverse_roots, strict=True)
        ]

    def is_on_boundary(self, point: FloatArray, nobs: int) -> bool:
        """Tell whether an estimated root is on the unit circle, or an estimated variance is zero."""
        at_bounds = (np.abs(point - self.bounds) < 1e-6).any()
        return bool(at_bounds) or any(self.on_unit_circle(self.inverse_roots(point), nobs))
