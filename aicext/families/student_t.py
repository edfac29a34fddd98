"""Student's t distribution, and the maximum of its likelihood over the degrees of freedom."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from aicext._utils.types import BoolArray, FloatArray
from aicext.families.cauchy import Cauchy
from aicext.families.gaussian import Gaussian, row_log_scale
from aicext.families.heavy_tails import HeavyTailed, HeavyTailedRegression
from aicext.mle.batch import of_fits
from aicext.mle.density import Density, Derivatives, Predictors
from aicext.mle.newton import llf_rounding, llf_shortfall
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima
from aicext.mle.starts import has_rival_peak
from aicext.mle.status import Status, failed
from aicext.mle.stirling import remainder, remainder_derivatives

INFINITE_LOG_DF = 80.0
"""The log of df that stands for infinity. There the density is the normal's to the last digit."""

_MODERATE_LOG_DF = float(np.log(8))
_HIGHEST_START = float(np.log(100))
# In units of the Cauchy fit's scale. Only a df below about 0.05 has a true peak at a smaller scale.
_LEAST_LOG_SCALE = float(np.log(1e-5))
_HALF_LOG_TWO_PI = float(np.log(2 * np.pi)) / 2


@dataclass(frozen=True)
class StudentT(Density):
    """Predictors: the location, the log of the scale of a row of weight 1, and the log of df.

    The usual formula subtracts log Γ of two nearly equal numbers, and so loses every digit as df grows.
    Here the log density is the normal's constant plus terms that each stay accurate, derivatives included.
    """

    measure = "density"

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        df, log_scale = _df(eta[2]), row_log_scale(eta, weights)
        squares = ((endog - eta[0]) * np.exp(-log_scale)) ** 2
        constant = df / 2 * np.log1p(1 / df) - 0.5 + remainder((df + 1) / 2) - remainder(df / 2)
        return constant - _HALF_LOG_TWO_PI - log_scale - (df + 1) / 2 * np.log1p(squares / df)

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        df, inverse_scale = _df(eta[2]), np.exp(-row_log_scale(eta, weights))
        standard = (endog - eta[0]) * inverse_scale
        squares = standard**2
        total = df + squares
        # `tail` runs from 0 at the centre to 1 for an outlier, and `body` is 1 − tail.
        tail, body = squares / total, df / total
        # The gradient is the normal's with this weight. `weight_d1` is its derivative by log df.
        weight, weight_d1 = (df + 1) / total, body * (squares - 1) / total
        gap = _log_gap(squares / df)
        constant_d1, constant_d2 = _constant_derivatives(df)
        direction = standard * inverse_scale
        first = [weight * direction, weight * squares - 1, constant_d1 + (tail - df * gap) / 2]
        location_scale, location_df = -2 * body * first[0], weight_d1 * direction
        scale_df = weight_d1 * squares
        second = [
            [weight * (tail - body) * inverse_scale**2, location_scale, location_df],
            [location_scale, -2 * (df + 1) * tail * body, scale_df],
            [location_df, scale_df, constant_d2 + (df * (tail**2 - gap) - tail * body) / 2],
        ]
        return first, second

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return [*Cauchy().start(endog, weights), np.full(endog.shape, _MODERATE_LOG_DF)]

    def mean(self, eta: Predictors) -> FloatArray:
        """Return the median, which is also the mean if df > 1."""
        return eta[0]

    def noise(self, shapes: FloatArray) -> Any:
        return stats.norm() if shapes[0] >= INFINITE_LOG_DF else stats.t(np.exp(shapes[0]))

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        scale = np.exp(row_log_scale(eta, weights))
        return np.asarray(eta[0] + scale * rng.standard_t(_df(eta[2]), np.broadcast(*eta, scale).shape))


@dataclass(frozen=True)
class StudentTKnownDf(HeavyTailed):
    """`StudentT` without its last predictor."""

    df: float

    def _completed(self, eta: Predictors) -> Predictors:
        return [*eta, np.log([self.df])]

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return StudentT().logpdf(endog, self._completed(eta), weights)

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        first, second = StudentT().derivatives(endog, self._completed(eta), weights)
        return first[:2], [row[:2] for row in second[:2]]

    def noise(self, shapes: FloatArray) -> Any:
        return stats.t(self.df)

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return StudentT().sample(self._completed(eta), weights, rng)


def _df(log_df: FloatArray) -> FloatArray:
    return np.exp(np.minimum(log_df, INFINITE_LOG_DF))


def _log_gap(x: FloatArray) -> FloatArray:
    """Return log(1 + x) − q for q = x / (1 + x). For small x the two cancel, so its series in q is used."""
    q = x / (1 + x)
    series = q**2 * (1 / 2 + q * (1 / 3 + q * (1 / 4 + q * (1 / 5 + q / 6))))
    return np.where(q < 1e-3, series, np.log1p(x) - q)


def _constant_derivatives(df: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the first two derivatives by log df of the `constant` in `StudentT.logpdf`."""
    share, rest, gap = df / (df + 1), 1 / (df + 1), _log_gap(1 / df)
    (upper_d1, upper_d2), (lower_d1, lower_d2) = (
        remainder_derivatives((df + 1) / 2),
        remainder_derivatives(df / 2),
    )
    return (
        df / 2 * gap + (share * upper_d1 - lower_d1),
        df / 2 * (gap - rest**2) + (share * (share * upper_d2 + rest * upper_d1) - lower_d2),
    )


class StudentTRegression(Regression):
    """A t likelihood with estimated df, whose every fit is at least as high as the Cauchy's and the normal's.

    Strictly, this likelihood is never bounded if the scale is free: any p of the n rows can be fitted
    exactly, and the scale then collapses for df < p / (n − p) (Fernández and Steel, 1999, Biometrika 86).
    As for normal mixtures, the estimate is the highest peak away from that corner. The fit fails if a
    collapse is possible even at df = 1, or if the way up from the best start leads nowhere else.
    """

    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
        masks: BoolArray | None = None,
    ) -> Maxima:
        """As for any `Regression`, but `start` is one start among several, and df is always free.

        ``Status.BOUNDARY`` marks an infinite df, and ``Status.PERFECT_FIT`` a scale that collapses.
        """
        free = np.atleast_2d(np.ones(self.size, dtype=bool) if masks is None else masks)
        responses = np.atleast_2d(self.endog if endog is None else endog)
        cauchy = _with_density(self, HeavyTailedRegression, Cauchy(), 2).maximize(
            None if start is None else start[..., :-1],
            counts=counts,
            endog=responses,
            masks=None if masks is None else free[:, :-1],
        )
        maxima = Maxima(_with_df(cauchy.params, 0.0), cauchy.llf, cauchy.k + 1, cauchy.status)
        fits = np.flatnonzero(~failed(cauchy.status))
        if not fits.size:
            return maxima
        # The search runs on the Cauchy fit's standardised residuals, where the data's origin and unit play no
        # part, and where that fit has parameters of 0.
        centre, free, responses = maxima.params[fits], of_fits(free, fits), of_fits(responses, fits)
        counts = of_fits(np.atleast_2d(self.freq if counts is None else counts), fits)
        location, log_scale, _ = self.predictors(centre)
        scale = np.exp(log_scale[:, :1])
        units = np.where(np.arange(self.size) < self.exogs[0].shape[1], scale, 1.0)
        starts = [np.zeros_like(centre)]
        if start is not None:
            starts.append((of_fits(np.atleast_2d(start), fits) * free - centre) / units)
        search = _DfSearch(replace(self, offset=None), (responses - location) / scale, counts, free)
        found = search.highest(starts)
        llf = found.llf - counts.sum(axis=1) * log_scale[:, 0]
        params = centre + found.params * units
        # Only the highest of the Cauchy's peaks was a start. Near df = 1 its rivals are rivals here too.
        rivalled = (cauchy.status[fits] & Status.RIVALLED) * (params[:, -1] < np.log(2))
        maxima.overwrite(fits, Maxima(params, llf, found.k, found.status | rivalled))
        return maxima


@dataclass(frozen=True)
class _WithLeastScale(StudentT):
    """The same density, less a quadratic penalty on a log scale below `_LEAST_LOG_SCALE`.

    A collapse then ends on a peak just below that limit. Without it, Newton's method would go on for hundreds
    of steps, and might end on a false peak made of rounding error.
    """

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        penalty: FloatArray = np.minimum(eta[1] - _LEAST_LOG_SCALE, 0) ** 2
        return super().logpdf(endog, eta, weights) - penalty

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        first, second = super().derivatives(endog, eta, weights)
        first[1] -= 2 * np.minimum(eta[1] - _LEAST_LOG_SCALE, 0)
        second[1][1] -= 2 * (eta[1] < _LEAST_LOG_SCALE)
        return first, second


@dataclass(frozen=True)
class _DfSearch:
    """Fits of `model` to standardised residuals. `counts` and `free` have one row, or one for each fit."""

    model: Regression
    endog: FloatArray
    counts: FloatArray
    free: BoolArray

    def highest(self, starts: list[FloatArray]) -> Maxima:
        """Return the highest of the normal fit and the peaks that `starts` and the normal fit lead to."""
        normal = _with_density(self.model, Regression, Gaussian(), 2).maximize(
            counts=self.counts, endog=self.endog, masks=self.free[:, :-1]
        )
        limit = _with_df(normal.params, INFINITE_LOG_DF)
        peaks, heights, collapsed = self._peaks([*starts, _with_df(normal.params, _MODERATE_LOG_DF)])
        best = np.arange(len(self.endog)), heights.argmax(axis=1)
        finite = heights[best] > normal.llf + llf_rounding(normal.llf)
        llf = np.where(finite, heights[best], normal.llf)
        status = np.where(finite, Status.OK, Status.BOUNDARY) | (normal.status & Status.ALIASED)
        rivals = np.column_stack([llf, heights])
        status[has_rival_peak(rivals, np.full(rivals.shape, Status.OK))] |= Status.RIVALLED
        # The way up leads only to a collapse if a start lies above every peak, or the best fit is no peak.
        at_starts = np.max([self._total(self.model.loglikeobs(each, self.endog)) for each in starts], axis=0)
        no_peak = ~finite & collapsed[:, -1] & self._falls_towards(limit)
        status[no_peak | ~(llf + llf_shortfall(llf) >= at_starts)] = Status.PERFECT_FIT
        params = np.where(finite[:, None], peaks[best], limit)
        return Maxima(params, np.where(failed(status), np.nan, llf), normal.k + 1, status)

    def _peaks(self, starts: list[FloatArray]) -> tuple[FloatArray, FloatArray, BoolArray]:
        """Run Newton's method from all starts in one batch.

        Returns, by fit and start, where it ended, the llf if that is a peak of finite df or else −inf, and
        whether it collapsed.
        """
        shape = (len(self.endog), len(starts))
        params, fits = np.stack(starts, axis=1).reshape(-1, self.model.size), np.indices(shape)[0].ravel()
        # Near infinity the likelihood is too flat in df to lead back to a finite peak.
        params[:, -1] = np.minimum(params[:, -1], _HIGHEST_START)
        found = _with_density(self.model, Regression, _WithLeastScale(), 3).maximize(
            params, counts=of_fits(self.counts, fits), endog=self.endog[fits], masks=of_fits(self.free, fits)
        )
        collapsed = failed(found.status)
        if self.model.exogs[1].size:
            collapsed |= found.params[:, -2] < _LEAST_LOG_SCALE
        # A run that is flagged as on the boundary was on its way to the normal fit.
        heights = np.where(collapsed | (found.status & Status.BOUNDARY > 0), -np.inf, found.llf)
        return found.params.reshape(*shape, -1), heights.reshape(shape), collapsed.reshape(shape)

    def _falls_towards(self, limit: FloatArray) -> BoolArray:
        """Tell whether the likelihood falls as df reaches infinity, so that the normal fit is no peak."""
        first, _ = StudentT().derivatives(self.endog, self.model.predictors(limit), self.model.weights)
        return self._total(first[2]) < 0

    def _total(self, terms: FloatArray) -> FloatArray:
        return np.asarray(np.vecdot(np.where(self.counts > 0, terms, 0.0), self.counts))


def _with_density(model: Regression, kind: type[Regression], density: Density, predictors: int) -> Regression:
    """Return the likelihood of the same rows under a density that takes the first few of its predictors."""
    return kind(density, model.endog, model.exogs[:predictors], model.offset, model.weights, model.freq)


def _with_df(params: FloatArray, log_df: float) -> FloatArray:
    return np.pad(params, [(0, 0), (0, 1)], constant_values=log_df)
