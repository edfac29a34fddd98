"""The search for the highest peak of one t likelihood with known degrees of freedom.

Heavy tails let a fit give up on some rows, and each choice of rows may have a peak of its own. As in robust
regression, the starts are therefore exact fits to a few random rows. Cheap EM steps sort the starts, and
Newton's method finishes the best few. The seed is fixed, so that a model has one llf.

There may be no maximum. If m of n rows are fitted exactly and the scale s shrinks, the likelihood behaves
as s^(df (n − m) − m). So it is unbounded if m / n > df / (df + 1), and at equality it has a finite limit,
which may lie above every peak. Both are called a *collapse* here.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import FloatArray, IntArray
from aicext.families.heavy_tails.location import highest_location
from aicext.mle.density import Density, Predictors
from aicext.mle.regression import Regression
from aicext.mle.starts import has_rival_peak
from aicext.mle.status import Status

_ROWS_EXPLORED = 1000  # A larger sample is thinned to this many rows while the starts are sorted.
_EXACT_FITS = 256
_STARTS = 24  # Of the exact fits, those that take EM steps.
_PEAKS = 4  # Of the starts, those that Newton's method finishes.
_MOST_CELLS = 1 << 22


class HeavyTailed(Density):
    """A t density with known `df`. Predictors: the location, and the log scale of a row of weight 1."""

    measure = "density"
    df: float

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        low, median, high = np.quantile(endog, [0.25, 0.5, 0.75])
        return [np.full(endog.shape, median), np.full(endog.shape, np.log((high - low) / 2 or 1.0))]

    def mean(self, eta: Predictors) -> FloatArray:
        """Return the median, which is also the mean if there is one."""
        return eta[0]


@dataclass(frozen=True)
class LocalMaximum:
    """A peak, or with ``Status.PERFECT_FIT`` the limit of the likelihood in a collapse."""

    coefficients: FloatArray
    scale: float
    llf: float
    status: np.uint8 = Status.OK


@dataclass(frozen=True)
class PeakSearch:
    """One likelihood on orthogonal columns, any intercept first. A scale that is not free is 1."""

    density: HeavyTailed
    endog: FloatArray
    exog: FloatArray
    freq: FloatArray
    free_scale: bool
    has_intercept: bool

    def highest(self, hint: FloatArray | None) -> LocalMaximum:
        """Return the highest peak found. `hint` holds a location for each row that is worth starting from."""
        rank, df = self.exog.shape[1], self.density.df
        if rank > self.has_intercept or (self.free_scale and df < 1):
            return self._best_of_several(hint)
        if self.free_scale:
            return self._only_peak()
        if rank == 0:
            return LocalMaximum(np.zeros(0), 1.0, float(self._llf(self.endog[None], np.ones(1))[0]))
        # In units of √df, the log density is a multiple of the Cauchy's plus a constant.
        location = highest_location(self.endog / np.sqrt(df), self.freq) * np.sqrt(df)
        return self._newton(self._constant(location), 1.0)

    @property
    def _collapsing_share(self) -> float:
        """The share of the rows that a collapse must fit exactly."""
        return self.density.df / (self.density.df + 1)

    def _constant(self, location: float) -> FloatArray:
        """Return the coefficients that give every row this location."""
        coefficients = np.zeros(self.exog.shape[1])
        if self.has_intercept:
            coefficients[0] = location / self.exog[0, 0]
        return coefficients

    def _quantile(self, values: FloatArray, shares: list[float]) -> FloatArray:
        """Return quantiles along the last axis, which are among the values."""
        if (self.freq == 1).all():
            return np.sort(values)[..., np.ceil(np.multiply(shares, self.freq.size)).astype(np.intp) - 1].T
        return np.quantile(values, shares, axis=-1, method="inverted_cdf", weights=self.freq)

    def _llf(self, residuals: FloatArray, scales: FloatArray) -> FloatArray:
        return self.density.logpdf(residuals, [np.zeros(()), np.log(scales)[:, None]], None) @ self.freq

    def _only_peak(self) -> LocalMaximum:
        """Without regressors and with df ≥ 1 there is one peak, unless ties allow a collapse.

        See Copas (1975), Biometrika 62, for the Cauchy, and Kent and Tyler (1991), Annals of Statistics 19.
        A value that half the rows or more share is one of the quartiles.
        """
        quartiles = self._quantile(self.endog, [0.25, 0.5, 0.75]) if self.has_intercept else np.zeros(3)
        for centre in quartiles:
            tied = abs(self.endog - centre) <= RANK_TOLERANCE * abs(centre)
            if self.freq @ tied >= self.density.df * (self.freq @ ~tied):
                return LocalMaximum(self._constant(centre), 1.0, np.inf, Status.PERFECT_FIT)
        distances = abs(self.endog - quartiles[1])
        scale = (quartiles[2] - quartiles[0]) / 2 or self._quantile(distances, [self._collapsing_share])[0]
        return self._newton(self._constant(quartiles[1]), float(scale))

    def _newton(self, coefficients: FloatArray, scale: float) -> LocalMaximum:
        """Run Newton's method on standardised residuals, so that the data's size and origin play no part."""
        standard = (self.endog - self.exog @ coefficients) / scale
        exogs = (self.exog, np.ones((standard.size, int(self.free_scale))))
        regression = Regression(self.density, standard, exogs, freq=self.freq)
        found = regression.maximize(np.zeros(regression.size))
        if np.isnan(found.llf[0]):
            return LocalMaximum(coefficients, scale, -np.inf, Status.NO_MAXIMUM)
        step, llf = found.params[0], found.llf[0] - self.freq.sum() * np.log(scale)
        growth = np.exp(step[-1]) if self.free_scale else 1.0
        return LocalMaximum(coefficients + scale * step[: coefficients.size], scale * growth, llf)

    def _best_of_several(self, hint: FloatArray | None) -> LocalMaximum:
        peaks = []
        for coefficients, scale in self._promising_starts(hint):
            collapse = self._collapse(coefficients)
            if collapse.llf == np.inf:
                return collapse
            peak = self._newton(coefficients, scale)
            peaks += [peak, collapse, self._collapse(peak.coefficients)]
        # On the way to a collapse Newton's method stops just short of the limit, and that is no peak.
        best = max(peaks, key=lambda peak: peak.llf + (1e-6 if peak.status else 0))
        llf, status = np.array([peak.llf for peak in peaks]), np.array([peak.status for peak in peaks])
        return (
            replace(best, status=Status.RIVALLED) if not best.status and has_rival_peak(llf, status) else best
        )

    def _collapse(self, coefficients: FloatArray) -> LocalMaximum:
        """Return the limit of the likelihood, if enough rows near this fit can be fitted exactly."""
        none = LocalMaximum(coefficients, 1.0, -np.inf, Status.NO_MAXIMUM)
        if not self.free_scale:
            return none
        residuals = self.endog - self.exog @ coefficients
        near = abs(residuals) <= self._quantile(abs(residuals), [self._collapsing_share])[0]
        step = np.linalg.lstsq(self.exog[near], residuals[near])[0]
        misses = abs(residuals - self.exog @ step)
        sizes = abs(self.endog) + abs(self.exog) @ (abs(coefficients) + abs(step))
        missed, df = misses > RANK_TOLERANCE * sizes, self.density.df
        excess = self.freq[~missed].sum() - df * self.freq[missed].sum()
        if excess < 0:
            return none
        at_centre = self._llf(np.zeros((1, self.freq.size)), np.ones(1))[0]
        limit = at_centre - (df + 1) * self.freq[missed] @ np.log(misses[missed] / np.sqrt(df))
        return LocalMaximum(coefficients + step, 1.0, np.inf if excess else limit, Status.PERFECT_FIT)

    def _promising_starts(self, hint: FloatArray | None) -> list[tuple[FloatArray, float]]:
        """Return coefficients and scales near the few highest peaks that EM steps find."""
        # The median, least squares and the hint start on all rows. The exact fits start on a sample of them.
        targets = [self.endog] if hint is None else [self.endog, hint]
        projected = np.array(targets) * self.freq @ self.exog / self.freq.sum()
        central = np.vstack([self._constant(self._quantile(self.endog, [0.5])[0]), projected])
        central, central_scales, llf = self._em_steps(central, 10)
        sample = self._thinned()
        starts = np.vstack([central, sample._exact_fits(central[llf.argmax()])])
        ends, scales, llf = sample._em_steps(starts, 25)
        margin = 3.0
        if sample is not self:
            # On a sample, a peak that seems lower by chance may be the highest.
            margin += 0.1 * sample.freq.sum()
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

    def _thinned(self) -> PeakSearch:
        """Return the search on a systematic sample of the rows, or itself if they are few."""
        size = max(_ROWS_EXPLORED, 10 * self.exog.shape[1])
        if self.endog.size <= size:
            return self
        rows = self._rows_at((np.arange(size) + 0.5) / size)
        return replace(self, endog=self.endog[rows], exog=self.exog[rows], freq=np.ones(size))

    def _exact_fits(self, centre: FloatArray) -> FloatArray:
        """Return the best of many fits through as many rows as there are columns.

        Where those rows leave a coefficient open, as for a level that they lack, it stays at `centre`.
        """
        rank = centre.size
        count = np.clip(_MOST_CELLS // max(rank, 1) ** 3, 8, _EXACT_FITS)
        rows = self._rows_at(np.random.default_rng(0).random((count, rank)))
        residuals = self.endog - self.exog @ centre
        fits = centre + (np.linalg.pinv(self.exog[rows], rtol=1e-10) @ residuals[rows, None])[..., 0]
        kept = np.clip(_MOST_CELLS // max(self.exog.size, 1), 2, _STARTS)
        return np.asarray(fits[np.argsort(-self._em_steps(fits, 0)[2], kind="stable")[:kept]])

    def _em_steps(self, starts: FloatArray, steps: int) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Take EM steps, which never lower the likelihood, from each start; return coefficients, scales, llf.

        A step is least squares with the weights 1 / (df + z²) for standardised residuals z (Lange, Little
        and Taylor, 1989, JASA 84). Dividing the squares by the sum of the weights, and not by n, has the same
        fixed points and is quicker (Kent, Tyler and Vardi, 1994).
        """
        coefficients, residuals = starts.copy(), self.endog - starts @ self.exog.T
        scales = np.ones(len(starts))
        if self.free_scale:
            scales = self._quantile(abs(residuals), [self._collapsing_share])[0].clip(min=self._least_scale)
        for _ in range(steps):
            weights = self.freq / (self.density.df + (residuals / scales[:, None]) ** 2)
            weights /= weights.sum(axis=1, keepdims=True)
            weighted = weights[:, None, :] * self.exog.T
            cross = weighted @ self.exog
            # Near a collapse a few rows hold all the weight, and the ridge keeps the system solvable.
            cross += 1e-12 * np.eye(starts.shape[1]) * (1 + cross.max(axis=(1, 2), keepdims=True, initial=0))
            coefficients += np.linalg.solve(cross, weighted @ residuals[..., None])[..., 0]
            residuals = self.endog - coefficients @ self.exog.T
            if self.free_scale:
                scales = np.sqrt((weights * residuals**2).sum(axis=1)).clip(min=self._least_scale)
        return coefficients, scales, self._llf(residuals, scales)

    @cached_property
    def _least_scale(self) -> float:
        """A scale at which residuals are rounding error."""
        sizes = abs(self.endog)
        return RANK_TOLERANCE * float(self._quantile(sizes, [0.75])[0] or sizes.max() or 1)
