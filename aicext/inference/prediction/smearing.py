"""The mean of y from a linear model of g(y), by smearing.

With h the inverse of g, the mean of y at a linear predictor η is that of h(η + e) over the errors e. The
smearing estimate averages h(η + e) over the model's own residuals, and so assumes no distribution for them.

References
----------
Duan (1983). Smearing estimate: a nonparametric retransformation method. Journal of the American
Statistical Association 78, 605-610.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from aicext._utils.types import FloatArray, IntArray
from aicext.design import PRECISIONS
from aicext.engines.absorbed.within import centred_within
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError
from aicext.families.adapter.protocol import POSITIVE, REAL, UNIT
from aicext.inference.members import spans
from aicext.inference.prediction.fits import InverseLink
from aicext.inference.prediction.new_rows import NewRows
from aicext.mle.differences import derivative
from aicext.mle.prediction import total_offset

_KNOTS = 64
_STEP = 1e-5  # In standard deviations of g(y).
_AS_FITTED = "Leave scale= out, and if the left sides differ, keep one of them with .subset()."


class Smearing:
    """Carries the predictions of one group's models from the scale of g(y) to that of y.

    Below, the *summaries* of h(η + e) are three arrays of shape (models, rows): its mean over the residuals,
    its variance over them, and the derivative of that mean in η.
    """

    def __init__(self, regressors: Regressors, columns: IntArray) -> None:
        fits = regressors.candidates
        assert fits.left is not None
        self._code, self._fits, self._invert = fits.left.code, fits, fits.invert
        if not regressors.is_linear or any(map(regressors.has, PRECISIONS)):
            raise AicextError(
                f"scale='original' needs errors of {self._code!r} with a mean and a common variance, "
                f"as in an unweighted linear model, which this {fits.model_name} is not. {_AS_FITTED}"
            )
        if fits.left.column is None:
            raise AicextError(
                f"The left side {self._code!r} is not a function of one column, so it has no original scale. "
                + _AS_FITTED
            )
        # Only the distribution of the residuals matters, so the rows stay in the order of the fits.
        own = fits.regressors()
        response, self._exog = own.endog(), own.exog(columns)
        self._response = response - total_offset(NewRows(None, own.labels).row_values(own))
        freq = np.ones(response.size) if fits.observations.freq is None else fits.observations.freq
        self._shares, self._nobs = freq / freq.sum(), freq.sum()
        self._centre, self._std = float(np.median(response)), float(response.std())
        self._levels = None if own.absorbed is None else own.absorbed.levels()
        self._centre_within_levels()

    def _centre_within_levels(self) -> None:
        """Take out any absorbed effects, which the coefficients lack."""
        if self._levels is not None:
            both = centred_within(self._levels, self._shares, np.column_stack([self._exog, self._response]))
            self._exog, self._response = both[:, :-1], both[:, -1]

    def mean_range(self) -> tuple[float, float]:
        """Return the narrowest of the usual ranges that holds y, and h far beyond the data."""
        ends = self._invert(self._centre + np.array([-100.0, 100.0]) * self._std)
        original = self._fits.original()
        low, high = np.nanmin([*ends, original.min()]), np.max([*ends, original.max()])
        return REAL if low < 0 else UNIT if high <= 1 else POSITIVE

    def resampled(self, counts: FloatArray) -> Smearing:
        """Return the same over the residuals of a resample."""
        other, drawn = copy.copy(self), counts > 0
        other._response, other._exog = self._response[drawn], self._exog[drawn]
        other._shares, other._nobs = counts[drawn] / counts.sum(), counts.sum()
        other._levels = None if self._levels is None else self._levels.take(drawn)
        other._centre_within_levels()
        return other

    def of(self, params: FloatArray) -> InverseLink:
        """Return what turns these models' linear predictors into means of y."""
        error_variances = self._over_residuals(params, lambda residuals: residuals)[1]
        if self._is_separable:
            summaries = partial(
                self._separable_summaries, self._over_residuals(params, self._relative_change)
            )
        else:
            summaries = partial(self._general_summaries, params)
        return partial(self._to_means, summaries, error_variances)

    def _to_means(
        self,
        summaries: Callable[[FloatArray], FloatArray],
        error_variances: FloatArray,
        eta: FloatArray,
        errors: bool,
    ) -> tuple[FloatArray, FloatArray, FloatArray | float]:
        mean, variance, d1 = summaries(eta)
        if np.isnan(mean[np.isfinite(eta)]).any():
            raise AicextError(
                f"A prediction plus a residual lies outside the values that {self._code!r} can take, so the "
                f"mean on the original scale does not exist. {_AS_FITTED} Or leave out extreme rows."
            )
        if not errors:
            return mean, d1, 0.0
        # The residuals are a sample too, so their mean of h has a variance. The part of it that is linear
        # in e is in the variance of the intercept already. The rest is taken to be one error that all rows
        # share, as it is exactly where h is separable.
        of_residuals = np.maximum(variance - d1**2 * error_variances[:, None], 0) / self._nobs
        return mean, d1, np.sqrt(of_residuals)

    def _residuals(self, params: FloatArray) -> FloatArray:
        return np.asarray(self._response - params @ self._exog.T)

    def _moments(self, values: FloatArray) -> FloatArray:
        """Return the mean and the variance over the fitted rows, which are along the last axis."""
        mean = values @ self._shares
        return np.array([mean, (values - mean[..., None]) ** 2 @ self._shares])

    def _over_residuals(self, params: FloatArray, function: Callable[[FloatArray], FloatArray]) -> FloatArray:
        """Return the mean and the variance of a function of each model's residuals, shape (2, models)."""
        batches = (params[span] for span in spans(len(params), self._shares.size))
        return np.hstack([self._moments(function(self._residuals(batch))) for batch in batches])

    @cached_property
    def _is_separable(self) -> bool:
        """Whether h(η + e) − h(η) is a function of η times one of e, as for a log or a change of units."""
        points = self._std * np.array([0, 0.37, -1.1, 2.3, -4.0])
        values = self._invert(self._centre + points[:, None] + points)
        changes = values[:, 1:] - values[:, :1]
        return bool(np.allclose(changes / changes[:, :1], changes[0] / changes[0, 0], rtol=1e-8, atol=0))

    def _relative_change(self, residuals: FloatArray) -> FloatArray:
        """Return r(e), where h(η + e) = h(η) + r(e) (h(η + s) − h(η)) for every η, and s is `_std`."""
        base, above = self._invert(np.array([self._centre, self._centre + self._std]))
        return np.asarray((self._invert(self._centre + residuals) - base) / (above - base))

    def _separable_summaries(self, moments: FloatArray, eta: FloatArray) -> FloatArray:
        """Given the `moments` of `_relative_change`, new rows need no pass over the residuals."""

        def mean_and_variance(at: FloatArray) -> FloatArray:
            base = self._invert(at)
            unit = self._invert(at + self._std) - base
            return np.array([base + unit * moments[0, :, None], unit**2 * moments[1, :, None]])

        d1 = derivative(lambda at: mean_and_variance(at)[0], eta, _STEP * self._std)
        return np.array([*mean_and_variance(eta), d1])

    def _general_summaries(self, params: FloatArray, eta: FloatArray) -> FloatArray:
        summaries = np.full((3, *eta.shape), np.nan)
        for model, predictors in enumerate(eta):
            residuals, known = self._residuals(params[model]), np.isfinite(predictors)
            points, place = np.unique(predictors[known], return_inverse=True)
            evaluate = self._at_each_point if points.size <= 2 * _KNOTS else self._interpolated
            summaries[:, model, known] = evaluate(residuals, points)[:, place]
        return summaries

    def _at_each_point(self, residuals: FloatArray, points: FloatArray) -> FloatArray:
        def mean_at(eta: FloatArray) -> FloatArray:
            return np.asarray(self._invert(eta[:, None] + residuals) @ self._shares)

        summaries = np.empty((3, points.size))
        for span in spans(points.size, residuals.size):
            summaries[:2, span] = self._moments(self._invert(points[span, None] + residuals))
            summaries[2, span] = derivative(mean_at, points[span], _STEP * self._std)
        return summaries

    def _interpolated(self, residuals: FloatArray, points: FloatArray) -> FloatArray:
        """The mean is smooth in η, so a few knots serve many rows: some evenly spaced, some at quantiles."""
        grid = np.linspace(0, 1, _KNOTS)
        evenly_spaced = np.searchsorted(points, points[0] + grid[:-1] * (points[-1] - points[0]))
        knots = points[np.union1d(evenly_spaced, (grid * (points.size - 1)).astype(np.intp))]
        mean, variance, d1 = summaries = self._at_each_point(residuals, knots)
        if not np.isfinite(summaries).all():
            return np.full((3, points.size), np.nan)
        curve = CubicHermiteSpline(knots, mean, d1)
        return np.array([curve(points), np.interp(points, knots, variance), curve(points, 1)])
