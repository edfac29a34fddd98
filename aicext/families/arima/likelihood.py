"""The exact log likelihood of a differenced series, with the variance and the regressors profiled out.

After its autoregressive filter the series has a banded covariance (see `covariance`). The banded Cholesky
factor turns the response and the regressors into independent errors, in time linear in the rows. Least
squares on those gives the best coefficients and variance, which leaves only the ARMA coefficients.
"""

from __future__ import annotations

import copy

import numpy as np
from scipy import signal
from scipy.linalg import blas, lapack, solve_triangular

from aicext._utils.blocks import blocks
from aicext._utils.matrices import triangle
from aicext._utils.types import BoolArray, FloatArray
from aicext.families.arima.covariance import covariance_bands
from aicext.families.arima.gaps import Gaps
from aicext.families.arima.order import ArmaOrder
from aicext.families.arima.series import DifferencedSeries
from aicext.mle.least_squares import profile_llf

_CELLS_AT_ONCE = 1 << 18


class ArimaLikelihood:
    """One order's likelihood of one series, as a function of the order's coordinates.

    Parameters
    ----------
    series : DifferencedSeries
    order : ArmaOrder
    typical : ndarray, optional
        A valid point at which to judge which regressors are aliased. Only an order with fixed coefficients
        needs one.

    Attributes
    ----------
    kept : ndarray of bool
        The regressors that are estimated: not those that differencing, gaps or other regressors remove.
    fits_perfectly : bool
        Whether they leave nothing of the response.
    """

    def __init__(
        self, series: DifferencedSeries, order: ArmaOrder, typical: FloatArray | None = None
    ) -> None:
        self.series, self.order = series, order
        p, q = order.degrees
        # The first p values have too few lags to be filtered. A diffuse start drops them instead.
        self._head = 0 if series.diffuse else p
        self._size = series.columns.shape[1] - series.diffuse
        reach = p + series.differencing.size
        width = max(self._head, q + 1, reach * order.noisy)
        self._at_once = max(_CELLS_AT_ONCE // (self._size * (width + len(series.columns))), 1)
        self._gaps = None
        if series.gaps.size:
            self._gaps = Gaps(series.gaps - series.diffuse, self._size, width, self._head, reach)
        self._set_columns(series.columns, series.intercepts)
        if typical is None:
            typical = np.full(order.size, 0.2 / max(order.size, 1))
        root = triangle(self._whiten(typical[None])[0][0].T)
        independent = _independent(root / np.where(series.resolution > 0, series.resolution, 1))
        self.kept, self.fits_perfectly = independent[:-1], not independent[-1]
        # Rounding error would swamp a numerical derivative if the response stayed far from zero, or the
        # regressors nearly collinear. So change to uncorrelated regressors and the response's residual.
        chosen = np.append(self.kept, True)
        root = triangle(root[:, chosen])
        root[-1, -1] = 1  # The response keeps its units.
        self._change = np.zeros((chosen.size, len(root)))
        self._change[chosen] = lapack.dtrtri(root)[0]
        intercepts = None if series.intercepts is None else self._change.T @ series.intercepts
        self._set_columns(self._change.T @ series.columns, intercepts)

    def _set_columns(self, columns: FloatArray, intercepts: FloatArray | None) -> None:
        """Lay out lagged copies of the columns, so that the autoregressive filter is one product."""
        lags, first = self.order.ar_lags, self._head + self.series.diffuse
        lagged = np.zeros((lags.size, len(columns), self._size))
        lagged[0] = columns[:, self.series.diffuse :]
        if self._head < self._size:
            for place, lag in enumerate(lags[1:], 1):
                lagged[place, :, self._head :] = columns[:, first - lag : -lag]
        self._lagged, self._intercepts = lagged.reshape(lags.size, -1), intercepts

    @property
    def k(self) -> int:
        """The number of estimated parameters."""
        scale_is_free = self.order.variance is None and self.order.noise_variance is None
        return self.order.size + int(self.kept.sum()) + scale_is_free

    def profile(self, points: FloatArray) -> FloatArray:
        """Return the log likelihood at each point, or −inf at all if one is outside the model."""
        if len(points) > self._at_once:
            return np.concatenate([self.profile(points[some]) for some in blocks(len(points), self._at_once)])
        try:
            whitened, log_determinants = self._whiten(points)
        except np.linalg.LinAlgError:
            return np.full(len(points), -np.inf)
        last = whitened.shape[1] - 1
        if last:
            rss = np.square([lapack.dgeqrf(each.T, overwrite_a=True)[0][last, last] for each in whitened])
        else:
            rss = np.vecdot(whitened[:, 0], whitened[:, 0])
        return self._llf(rss, log_determinants, self._fixed_variances(points))

    def estimates(self, point: FloatArray) -> tuple[FloatArray, float]:
        """Return the best regression coefficients at a point, 0 where aliased, and the best variance."""
        root = triangle(self._whiten(point[None])[0][0].T)
        weights = np.append(-solve_triangular(root[:-1, :-1], root[:-1, -1]), 1)
        fixed = self._fixed_variances(point[None])
        variance = root[-1, -1] ** 2 / self.series.nobs if fixed is None else fixed[0]
        return 0.0 - self._change[:-1] @ weights, float(variance)

    def loglike(self, point: FloatArray, coefficients: FloatArray, variance: float | None) -> float:
        """Return the log likelihood at given regression coefficients, and a given variance or the best."""
        weights, series = np.append(-coefficients, 1)[None], self.series
        intercepts = None if series.intercepts is None else weights @ series.intercepts
        residual = copy.copy(self)
        residual._set_columns(weights @ series.columns, intercepts)
        try:
            whitened, log_determinants = residual._whiten(point[None])
        except np.linalg.LinAlgError:
            return -np.inf
        variances = None if variance is None else np.array([variance])
        return float(self._llf(np.sum(whitened**2, axis=(1, 2)), log_determinants, variances)[0])

    def is_deterministic(self) -> bool:
        """Tell whether each value follows exactly from the regressors and the order's autoregressive lags."""
        series, lags = self.series, self.order.ar_lags
        complete = np.arange(self._size) >= self._head
        affected = np.add.outer(series.gaps - series.diffuse, np.arange(lags[-1] + series.differencing.size))
        complete[affected[(affected >= 0) & (affected < self._size)]] = False
        lagged = self._lagged.reshape(-1, self._size)[:, complete]
        response = len(lagged) // lags.size - 1
        others = np.delete(lagged, response, axis=0).T
        if len(others) < 2 * len(lagged):
            return False  # So few rows might be fitted by chance.
        residuals = lagged[response] - others @ np.linalg.lstsq(others, lagged[response])[0]
        return bool(np.linalg.norm(residuals) <= series.resolution[-1])

    def _fixed_variances(self, points: FloatArray) -> FloatArray | None:
        if self.order.variance is not None:
            return np.full(len(points), self.order.variance)
        if self.order.noise_variance is not None:
            return self.order.noise_variance / self.order.ratios(points)
        return None

    def _llf(self, rss: FloatArray, log_determinants: FloatArray, variances: FloatArray | None) -> FloatArray:
        nobs, log_weights = self.series.nobs, 2 * self.series.log_jacobian - log_determinants
        if variances is None:
            return profile_llf(rss, nobs, log_weights)
        return np.asarray((log_weights - nobs * np.log(2 * np.pi * variances) - rss / variances) / 2)

    def _whiten(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the columns as standardised one-step errors, and the log determinant of the covariance."""
        series, order = self.series, self.order
        coefficients = order.coefficients(points)
        if not (series.diffuse or order.is_stationary(coefficients)):
            raise np.linalg.LinAlgError("The autoregression has no stationary distribution to start from.")
        ar, ma = order.multiplied(coefficients)
        noise = np.outer(np.sqrt(order.ratios(points)), series.differencing) if order.noisy else None
        bands = covariance_bands(ar, ma, self._size, self._head, noise)
        columns = (ar[:, order.ar_lags] @ self._lagged).reshape(len(points), -1, self._size)
        if self._intercepts is not None:
            columns += [self._filtered_intercepts(self._intercepts, own) for own in ar]
        with_gaps = np.zeros(len(points))
        # LAPACK overwrites each band with its Cholesky factor L, and the columns with L⁻¹ times themselves.
        for place, (band, own) in enumerate(zip(bands, columns, strict=True)):
            if self._gaps is not None:
                solved, with_gaps[place] = self._gaps.solve(band, ar[place], series.differencing, own)
            if lapack.dpbtrf(band.T, lower=True, overwrite_ab=True)[1]:
                raise np.linalg.LinAlgError("The covariance is singular to working precision.")
            if self._gaps is None:
                lapack.dtbtrs(band.T, own.T, uplo="L", overwrite_b=True)
            else:
                own[:] = [blas.dtbmv(band.shape[1] - 1, band.T, each, lower=True, trans=1) for each in solved]
        logs = np.log(bands[..., 0])
        log_determinants = 2 * logs.sum(axis=1) if self._gaps is None else with_gaps
        if burn := series.burn - series.diffuse:
            # One-step errors are independent, so leaving out the first conditions on their rows.
            columns[..., :burn] = 0
            log_determinants -= 2 * logs[:, :burn].sum(axis=1)
        return columns, log_determinants

    def _filtered_intercepts(self, intercepts: FloatArray, ar: FloatArray) -> FloatArray:
        """Return the intercepts themselves where values are filtered, and their sum through 1/φ(B) before."""
        first = self.series.start + self.series.diffuse
        filtered = intercepts[:, first : first + self._size].copy()
        if head := min(self._head, self._size):
            initial = intercepts[:, :1]
            means = initial / ar.sum() + signal.lfilter([1], ar, intercepts[:, : first + head] - initial)
            filtered[:, :head] = means[:, first:]
        return filtered


def _independent(scaled: FloatArray) -> BoolArray:
    """Mark the columns at which the rank rises, where a singular value of 1 is rounding error."""
    marks = np.ones(scaled.shape[1], dtype=bool)
    if np.linalg.matrix_rank(scaled, tol=1) < marks.size:
        marks[:] = False
        for column in range(marks.size):
            marks[column] = True
            marks[column] = np.linalg.matrix_rank(scaled[:, marks], tol=1) == marks.sum()
    return marks
