"""The Cauchy distribution, and the search for the highest peak of its likelihood."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import stats

from aicext._utils.linalg import RANK_TOLERANCE, QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.density import Density, Derivatives, Predictors
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status

_LOG_PI = float(np.log(np.pi))
_ROWS_EXPLORED = 1000
_EXACT_FITS = 256
_STARTS = 24
_PEAKS = 4
_CELLS = 1 << 22


@dataclass(frozen=True)
class Cauchy(Density):
    """Predictors: the location, and the log of the scale of a row of weight 1."""

    measure = "density"

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        log_scale = eta[1] if weights is None else eta[1] - 0.5 * np.log(weights)
        return -np.log1p(((endog - eta[0]) * np.exp(-log_scale)) ** 2) - (log_scale + _LOG_PI)

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        inverse_scale = np.exp(-eta[1]) if weights is None else np.exp(-eta[1]) * np.sqrt(weights)
        standard = (endog - eta[0]) * inverse_scale
        near = 2 / (1 + standard**2)
        by_scale, pull = 1 - near, near * inverse_scale
        by_location = pull * standard
        cross = -by_location * near
        return [by_location, by_scale], [[pull * by_scale * inverse_scale, cross], [cross, (near - 2) * near]]

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        low, median, high = np.quantile(endog, [0.25, 0.5, 0.75])
        return [np.full(endog.shape, median), np.full(endog.shape, np.log((high - low) / 2 or 1.0))]

    def mean(self, eta: Predictors) -> FloatArray:
        """Return the median, since there is no mean."""
        return eta[0]

    def noise(self, shapes: FloatArray) -> Any:
        return stats.cauchy()

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        scale = np.exp(eta[1]) if weights is None else np.exp(eta[1]) / np.sqrt(weights)
        return np.asarray(eta[0] + scale * rng.standard_cauchy(np.broadcast(eta[0], scale).shape))


class CauchyRegression(Regression):
    """A Cauchy likelihood whose every fit is the highest peak found, not the nearest."""

    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
        masks: BoolArray | None = None,
    ) -> Maxima:
        """As for any `Regression`, but `start` is one start among several.

        ``Status.PERFECT_FIT`` marks a scale that collapses.
        """
        size = self.size
        parts = [
            np.atleast_2d(self.freq if counts is None else counts),
            np.atleast_2d(self.endog if endog is None else endog),
            np.atleast_2d(np.ones(size, dtype=bool) if masks is None else masks),
            np.atleast_2d(np.full(size, np.nan) if start is None else start),
        ]
        (batch,) = np.broadcast_shapes(*((len(part),) for part in parts))
        if batch > 1 and masks is None and self._has_one_peak:
            # Any peak is then the highest, so only the fits that reach none need a closer look.
            maxima = super().maximize(start, counts=counts, endog=endog)
        else:
            unfitted = np.full(batch, Status.NO_MAXIMUM)
            maxima = Maxima(np.zeros((batch, size)), np.zeros(batch), np.zeros(batch, np.intp), unfitted)
        for i in np.flatnonzero(maxima.status):
            fit = self._maximize_one(*(part[i % len(part)] for part in parts))
            maxima.params[i], maxima.llf[i], maxima.k[i], maxima.status[i] = fit
        return maxima

    @property
    def _has_one_peak(self) -> bool:
        """Whether the scale is free and the location is the same on every row."""
        exog, scale = self.exogs
        return self.weights is None and scale.shape[1] == 1 and bool((exog == exog[:1]).all())

    def _maximize_one(
        self, freq: FloatArray, endog: FloatArray, mask: BoolArray, start: FloatArray
    ) -> tuple[FloatArray, float, int, np.uint8]:
        columns = np.flatnonzero(mask[: self.exogs[0].shape[1]])
        free = bool(mask[self.exogs[0].shape[1] :].any())
        exog, shift = self.exogs[0][:, columns], 0.0
        endog = endog if self.offset is None else endog - self.offset
        if self.weights is not None:
            root = np.sqrt(self.weights)
            exog, endog, shift = exog * root[:, None], endog * root, float(freq @ np.log(root))
        if not freq.all():
            exog, endog, freq = exog[freq > 0], endog[freq > 0], freq[freq > 0]
        basis = QRFactor.of(exog, freq).basis
        landscape = _Landscape(endog, basis.apply(exog), freq, free, basis.constant is not None)
        peak = landscape.highest(exog @ start[columns] if np.isfinite(start).all() else None)
        params = np.zeros(mask.size)
        params[columns] = basis.to_original @ peak.coefficients
        if free:
            params[-1] = np.log(peak.scale)
        status = peak.status | (Status.ALIASED if basis.kept.size < columns.size else Status.OK)
        return params, np.nan if peak.status else peak.llf + shift, basis.kept.size + free, status


@dataclass(frozen=True)
class _Peak:
    """A peak, or with ``Status.PERFECT_FIT`` the limit of the likelihood as the scale collapses."""

    coefficients: FloatArray
    scale: float
    llf: float
    status: np.uint8 = Status.OK


@dataclass(frozen=True)
class _Landscape:
    """One likelihood on orthogonal columns, the intercept first. A scale that is not free is 1."""

    endog: FloatArray
    exog: FloatArray
    freq: FloatArray
    free: bool
    intercept: bool

    def highest(self, hint: FloatArray | None) -> _Peak:
        """Return the highest peak. `hint` holds locations worth starting from."""
        rank = self.exog.shape[1]
        if rank > self.intercept:
            return self._best_of_several(hint)
        if self.free:
            return self._only_peak()
        if rank == 0:
            return _Peak(np.zeros(0), 1.0, float(self._llf(self.endog[None], np.ones(1))[0]))
        return self._climb(self._constant(_highest_location(self.endog, self.freq)), 1.0)

    def _constant(self, location: float) -> FloatArray:
        coefficients = np.zeros(self.exog.shape[1])
        if self.intercept:
            coefficients[0] = location / self.exog[0, 0]
        return coefficients

    def _quantile(self, values: FloatArray, shares: list[float]) -> FloatArray:
        """Return quantiles along the last axis, which are among the values."""
        if (self.freq == 1).all():
            return np.sort(values)[..., np.ceil(np.multiply(shares, self.freq.size)).astype(np.intp) - 1].T
        return np.quantile(values, shares, axis=-1, method="inverted_cdf", weights=self.freq)

    def _llf(self, residuals: FloatArray, scales: FloatArray) -> FloatArray:
        return Cauchy().logpdf(residuals, [np.zeros(()), np.log(scales)[:, None]], None) @ self.freq

    def _only_peak(self) -> _Peak:
        """Without regressors there is one peak if fewer than half the rows tie, and otherwise none.

        See Copas (1975), Biometrika 62. A value that half the rows share is one of the quartiles.
        """
        centres = self._quantile(self.endog, [0.25, 0.5, 0.75]) if self.intercept else np.zeros(3)
        for centre in centres:
            if self.freq @ (abs(self.endog - centre) <= RANK_TOLERANCE * abs(centre)) >= self.freq.sum() / 2:
                return _Peak(self._constant(centre), 1.0, np.inf, Status.PERFECT_FIT)
        scale = (centres[2] - centres[0]) / 2 or self._quantile(abs(self.endog), [0.5])[0]
        return self._climb(self._constant(centres[1]), float(scale))

    def _climb(self, coefficients: FloatArray, scale: float) -> _Peak:
        """Run Newton's method on standardised residuals, so that the data's size and origin play no part."""
        standard = (self.endog - self.exog @ coefficients) / scale
        exogs = (self.exog, np.ones((standard.size, int(self.free))))
        regression = Regression(Cauchy(), standard, exogs, freq=self.freq)
        found = regression.maximize(np.zeros(coefficients.size + self.free))
        if np.isnan(found.llf[0]):
            return _Peak(coefficients, scale, -np.inf, Status.NO_MAXIMUM)
        step, llf = found.params[0], found.llf[0] - self.freq.sum() * np.log(scale)
        growth = np.exp(step[-1]) if self.free else 1.0
        return _Peak(coefficients + scale * step[: coefficients.size], scale * growth, llf)

    def _best_of_several(self, hint: FloatArray | None) -> _Peak:
        peaks = []
        for coefficients, scale in self._promising(hint):
            collapse = self._collapse(coefficients)
            if collapse.llf == np.inf:
                return collapse
            peak = self._climb(coefficients, scale)
            peaks += [peak, collapse, self._collapse(peak.coefficients)]
        # A climb towards a collapse stops just short of its limit, and must not pass for a peak.
        return max(peaks, key=lambda peak: peak.llf + (1e-6 if peak.status else 0))

    def _collapse(self, coefficients: FloatArray) -> _Peak:
        """Return the likelihood's limit if the half of the rows nearest this fit can be fitted exactly."""
        none = _Peak(coefficients, 1.0, -np.inf, Status.NO_MAXIMUM)
        if not self.free:
            return none
        residuals = self.endog - self.exog @ coefficients
        near = abs(residuals) <= self._quantile(abs(residuals), [0.5])[0]
        step = np.linalg.lstsq(self.exog[near], residuals[near])[0]
        misses = abs(residuals - self.exog @ step)
        sizes = abs(self.endog) + abs(self.exog) @ (abs(coefficients) + abs(step))
        missed = misses > RANK_TOLERANCE * sizes
        excess = self.freq[~missed].sum() - self.freq[missed].sum()
        if excess < 0:
            return none
        limit = -self.freq.sum() * _LOG_PI - 2 * self.freq[missed] @ np.log(misses[missed])
        return _Peak(coefficients + step, 1.0, np.inf if excess else limit, Status.PERFECT_FIT)

    def _promising(self, hint: FloatArray | None) -> list[tuple[FloatArray, float]]:
        """Return places near the few highest peaks that a rough search finds."""
        mass = self.freq.sum()
        fits = [self.endog] if hint is None else [self.endog, hint]
        projected = np.array(fits) * self.freq @ self.exog / mass
        central = np.vstack([self._constant(self._quantile(self.endog, [0.5])[0]), projected])
        central, central_scales, llf = self._ascend(central, 10)
        sample = self._sample()
        starts = np.vstack([central, sample._exact_fits(central[llf.argmax()])])
        ends, scales, llf = sample._ascend(starts, 25)
        # On a sample, a peak that seems lower by chance may be the highest.
        margin = 3 + (0 if sample is self else 0.1 * sample.freq.sum())
        if sample is not self:
            ends[: len(central)], scales[: len(central)] = central, central_scales
        chosen: list[int] = []
        for i in np.argsort(-llf, kind="stable"):
            distinct = all(np.linalg.norm(ends[i] - ends[j]) > 0.2 * min(scales[[i, j]]) for j in chosen)
            if distinct and llf[i] > llf.max() - margin and len(chosen) < _PEAKS:
                chosen.append(int(i))
        return [(ends[i], float(scales[i])) for i in chosen]

    def _rows_at(self, shares: FloatArray) -> IntArray:
        """Return rows by their place in sorted order, which shuffling or tabulating them leaves alone."""
        places = np.searchsorted(self.freq[self._order].cumsum(), shares * self.freq.sum())
        return np.asarray(self._order[places])

    @cached_property
    def _order(self) -> IntArray:
        return np.lexsort((self.exog.sum(axis=1).round(8), self.endog))

    def _sample(self) -> _Landscape:
        size = max(_ROWS_EXPLORED, 10 * self.exog.shape[1])
        if self.endog.size <= size:
            return self
        rows = self._rows_at((np.arange(size) + 0.5) / size)
        return _Landscape(self.endog[rows], self.exog[rows], np.ones(size), self.free, self.intercept)

    def _exact_fits(self, centre: FloatArray) -> FloatArray:
        """Return the best of many fits through as many rows as there are columns, each nearest `centre`."""
        rank = centre.size
        count = np.clip(_CELLS // rank**3, 8, _EXACT_FITS)
        rows = self._rows_at(np.random.default_rng(0).random((count, rank)))
        residuals = self.endog - self.exog @ centre
        fits = centre + (np.linalg.pinv(self.exog[rows], rtol=1e-10) @ residuals[rows, None])[..., 0]
        kept = np.clip(_CELLS // self.exog.size, 2, _STARTS)
        return np.asarray(fits[np.argsort(-self._ascend(fits, 0)[2], kind="stable")[:kept]])

    def _ascend(self, starts: FloatArray, steps: int) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Take EM steps, which never go down, from each start; return coefficients, scales and llf."""
        coefficients, residuals = starts.copy(), self.endog - starts @ self.exog.T
        scales = np.ones(len(starts))
        if self.free:
            scales = self._quantile(abs(residuals), [0.5])[0].clip(min=self._least_scale)
        for _ in range(steps):
            weights = self.freq / (1 + (residuals / scales[:, None]) ** 2)
            weights /= weights.sum(axis=1, keepdims=True)
            weighted = weights[:, None, :] * self.exog.T
            cross = weighted @ self.exog
            cross += 1e-12 * np.eye(starts.shape[1]) * (1 + cross.max(axis=(1, 2), keepdims=True))
            coefficients += np.linalg.solve(cross, weighted @ residuals[..., None])[..., 0]
            residuals = self.endog - coefficients @ self.exog.T
            if self.free:
                scales = np.sqrt((weights * residuals**2).sum(axis=1)).clip(min=self._least_scale)
        return coefficients, scales, self._llf(residuals, scales)

    @cached_property
    def _least_scale(self) -> float:
        """A scale at which residuals are rounding error."""
        return RANK_TOLERANCE * float(
            self._quantile(abs(self.endog), [0.75])[0] or abs(self.endog).max() or 1
        )


def _highest_location(values: FloatArray, freq: FloatArray) -> float:
    """Return the best location at scale 1, to within 1e-9 of llf per row, by branch and bound.

    A row's term is convex further than 1 from its value, so on an interval the far rows' sum is highest at
    an end. A near row's term is at most 0, and as its curvature is at least −2 it also exceeds its chord
    by at most a quarter of the squared width. The maximum lies between the extreme values.
    """
    values, place = np.unique(values, return_inverse=True)
    freq = np.bincount(place, freq).astype(np.float64)
    best, location, tolerance = -np.inf, float(values[0]), 1e-9 * freq.sum()
    intervals, batch = values[None, [0, -1]], max((1 << 16) // values.size, 1)
    while len(intervals):
        bounds = []
        for first in range(0, len(intervals), batch):
            ends = intervals[first : first + batch]
            terms = -np.log1p((values - ends[..., None]) ** 2)
            heights = terms @ freq
            if heights.max() > best:
                best, location = heights.max(), float(ends.flat[heights.argmax()])
            near = ((values > ends[:, :1] - 1) & (values < ends[:, 1:] + 1)) * freq
            far = heights - (terms @ near[..., None])[..., 0]
            bulge = near.sum(axis=1) * (ends[:, 1] - ends[:, 0]) ** 2 / 4
            bounds.append(np.minimum(far.max(axis=1), heights.max(axis=1) + bulge))
        low, high = intervals[np.concatenate(bounds) > best + tolerance].T
        middle = (low + high) / 2
        splits = np.column_stack([low, middle, middle, high])[(low < middle) & (middle < high)]
        intervals = splits.reshape(-1, 2)
    return location
