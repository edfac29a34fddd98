"""The mean of y from a linear model of g(y): the inverse of g, averaged over the residuals (Duan, 1983)."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
from scipy.interpolate import CubicHermiteSpline

from aicext._utils.types import FloatArray
from aicext.design import LeftSide
from aicext.errors import AicextError
from aicext.inference.members import AveragedModels, spans
from aicext.inference.prediction.new_rows import NewRows, precision_keyword

Smear: TypeAlias = Callable[[FloatArray, FloatArray | None], tuple[FloatArray, FloatArray | None]]

_KNOTS = 64
_STEP = 1e-5
_AS_FITTED = "Leave scale= out, and if the left sides differ, keep one of them with .subset()."


class Smearing:
    """Carries the predictions of one part's members from the scale of g(y) to that of y."""

    def __init__(self, members: AveragedModels) -> None:
        regressors, fits = members.regressors, members.regressors.part.fits
        assert fits.left is not None
        self._code, self._regressors = fits.left.code, regressors
        if not regressors.is_linear or precision_keyword(regressors):
            raise AicextError(
                f"scale='original' needs errors of {self._code!r} with a mean and a common variance, "
                f"as in an unweighted linear model, which this {fits.model_name} is not. {_AS_FITTED}"
            )
        if fits.left.column is None:
            raise AicextError(
                f"The left side {self._code!r} is not a function of one column, so it has no original scale. "
                + _AS_FITTED
            )
        response = regressors.endog()
        self._exog = regressors.exog(members.columns)
        self._response = response - NewRows(None, regressors.labels, {}).shift(regressors)
        freq = fits.observations.freq
        freq = np.ones(response.size) if freq is None else regressors.part.common_order(freq)
        self._shares, self._nobs = freq / freq.sum(), freq.sum()
        self._centre, self._spread = float(np.median(response)), float(response.std())

    def _invert(self, values: FloatArray) -> FloatArray:
        subject, left = self._regressors.subject, self._regressors.part.fits.left
        if subject is not None:
            return subject.design.invert(subject.response, values)
        assert isinstance(left, LeftSide)
        return left.invert(values)

    def limits(self) -> tuple[float, float]:
        """Return bounds that the inverse keeps however far it is pushed; NaN where it ends before that."""
        ends = self._invert(self._centre + np.array([-100.0, 100.0]) * self._spread)
        original = self._regressors.part.fits.original()
        return float(np.nanmin([*ends, original.min()])), float(np.max([*ends, original.max()]))

    @cached_property
    def _separable(self) -> bool:
        """Whether h(a + e) − h(a) is a function of a times one of e, as for a log or other units."""
        steps = self._spread * np.array([0, 0.37, -1.1, 2.3, -4.0])
        values = self._invert(self._centre + steps[:, None] + steps)
        rises = values[:, 1:] - values[:, :1]
        return bool(np.allclose(rises / rises[:, :1], rises[0] / rises[0, 0], rtol=1e-8, atol=0))

    def of(self, params: FloatArray) -> Smear:
        """Return what turns these models' linear predictors, with their variances, into means of y."""
        if not self._separable:
            return partial(self._smear, partial(self._one_by_one, params), self._error_variances(params))
        rises = np.concatenate(
            [self._rises(params[span]) for span in spans(len(params), self._shares.size)], 1
        )
        return partial(self._smear, partial(self._all_at_once, rises), self._error_variances(params))

    def _residuals(self, params: FloatArray) -> FloatArray:
        return np.asarray(self._response - params @ self._exog.T)

    def _moments(self, values: FloatArray) -> FloatArray:
        """Return the mean and the variance over the fitted rows, which are along the last axis."""
        mean = values @ self._shares
        return np.array([mean, (values - mean[..., None]) ** 2 @ self._shares])

    def _error_variances(self, params: FloatArray) -> FloatArray:
        pieces = (self._residuals(params[span]) for span in spans(len(params), self._shares.size))
        return np.concatenate([self._moments(residuals)[1] for residuals in pieces])

    def _smear(
        self,
        moments: Callable[[FloatArray], FloatArray],
        error_variances: FloatArray,
        eta: FloatArray,
        variances: FloatArray | None,
    ) -> tuple[FloatArray, FloatArray | None]:
        mean, spread, slope = moments(eta)
        if np.isnan(mean[np.isfinite(eta)]).any():
            raise AicextError(
                f"A prediction plus a residual lies outside the values that {self._code!r} can take, so the "
                f"mean on the original scale does not exist. {_AS_FITTED} Or leave out extreme rows."
            )
        if variances is None:
            return mean, None
        # The residuals are a sample too. Their linear part is in the variance of the intercept already.
        sampling = np.maximum(spread - slope**2 * error_variances[:, None], 0) / self._nobs
        return mean, slope**2 * variances + sampling

    def _rises(self, params: FloatArray) -> FloatArray:
        base = self._invert(np.array([self._centre, self._centre + self._spread]))
        return self._moments(
            (self._invert(self._centre + self._residuals(params)) - base[0]) / (base[1] - base[0])
        )

    def _all_at_once(self, rises: FloatArray, eta: FloatArray) -> FloatArray:
        step = _STEP * self._spread

        def mean_and_spread(at: FloatArray) -> FloatArray:
            base = self._invert(at)
            unit = self._invert(at + self._spread) - base
            return np.array([base + unit * rises[0, :, None], unit**2 * rises[1, :, None]])

        slope = (mean_and_spread(eta + step)[0] - mean_and_spread(eta - step)[0]) / (2 * step)
        return np.array([*mean_and_spread(eta), slope])

    def _one_by_one(self, params: FloatArray, eta: FloatArray) -> FloatArray:
        moments = np.full((3, *eta.shape), np.nan)
        for model, predictors in enumerate(eta):
            residuals, known = self._residuals(params[model]), np.isfinite(predictors)
            points, place = np.unique(predictors[known], return_inverse=True)
            evaluate = self._exactly if points.size <= 2 * _KNOTS else self._interpolated
            moments[:, model, known] = evaluate(residuals, points)[:, place]
        return moments

    def _exactly(self, residuals: FloatArray, points: FloatArray) -> FloatArray:
        steps, moments = _STEP * self._spread * np.array([0, 1, -1]), np.empty((3, points.size))
        for span in spans(points.size, 3 * residuals.size):
            mean, spread = self._moments(self._invert(steps[:, None, None] + points[span, None] + residuals))
            moments[:, span] = mean[0], spread[0], (mean[1] - mean[2]) / (2 * steps[1])
        return moments

    def _interpolated(self, residuals: FloatArray, points: FloatArray) -> FloatArray:
        """The mean is a smooth function of the linear predictor, so many rows need only a few knots."""
        grid = np.linspace(0, 1, _KNOTS)
        among = np.searchsorted(points, points[0] + grid[:-1] * (points[-1] - points[0]))
        knots = points[np.union1d(among, (grid * (points.size - 1)).astype(np.intp))]
        mean, spread, slope = moments = self._exactly(residuals, knots)
        if not np.isfinite(moments).all():
            return np.full((3, points.size), np.nan)
        curve = CubicHermiteSpline(knots, mean, slope)
        return np.array([curve(points), np.interp(points, knots, spread), curve(points, 1)])
