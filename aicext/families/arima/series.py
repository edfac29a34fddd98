"""A series and its regressors, differenced once for all the orders that will be fitted to them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from scipy import signal

from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.errors import AicextError

# Differencing should remove sin(2πt/12), but leaves the rounding error of its large argument.
_ROUNDING_OF_CYCLES = 1e-10


def differencing_polynomial(d: int, seasonal_d: int = 0, period: int = 1) -> FloatArray:
    """Return the coefficients of (1 − B)ᵈ (1 − Bˢ)ᴰ."""
    steps = [np.r_[1.0, np.zeros(lag - 1), -1.0] for lag in [1] * d + [period] * seasonal_d]
    return reduce(np.convolve, steps, np.ones(1))


@dataclass(frozen=True, eq=False)
class DifferencedSeries:
    """The likelihood is that of the `used` rows, given the observed rows before them.

    Attributes
    ----------
    columns : ndarray, shape (regressors + 1, m)
        The differenced regressors and, last, the differenced response. Gaps were filled by interpolation;
        the likelihood integrates those values out, so they do not matter.
    resolution : ndarray, shape (regressors + 1,)
        The norm below which what is left of a column is rounding error.
    differencing : ndarray
        The polynomial that was applied.
    start : int
        The row of the first difference.
    gaps : ndarray of int
        The rows of the missing values, counted from `start`.
    used : ndarray of bool
        The rows that count as observations.
    log_jacobian : float
        What turns the integral over the gaps into the density of the `used` rows.
    burn : int
        How many of the first differences are conditioned on.
    diffuse : int
        If not 0, the ARMA process does not start from its stationary distribution, and this many of the first
        differences serve only to fix its unknown state. They are among the `burn`.
    intercepts : ndarray, shape (regressors + 1, rows) or None
        For each column, a part that enters the ARMA equation itself, as c does in φ(B)wₜ = cₜ + θ(B)εₜ. It
        has a value for every row, and is taken as constant before the first.
    """

    columns: FloatArray
    resolution: FloatArray
    differencing: FloatArray
    start: int
    gaps: IntArray
    used: BoolArray
    log_jacobian: float
    burn: int = 0
    diffuse: int = 0
    intercepts: FloatArray | None = None

    @classmethod
    def of(
        cls,
        endog: FloatArray,
        exog: FloatArray | None,
        differencing: FloatArray,
        burn_in: int = 0,
        diffuse: int = 0,
    ) -> DifferencedSeries:
        """Difference a series in which NaN, there or in a regressor, is a missing value.

        The first `burn_in` rows, missing or not, are conditioned on.
        """
        levels = np.vstack([*(() if exog is None else exog.T), endog], dtype=np.float64)
        if np.isinf(levels).any():
            raise AicextError("The series or a regressor has infinite values. Set them to NaN, as missing.")
        used = np.asarray(~np.isnan(levels).any(axis=0))
        rows, lost = np.flatnonzero(used), differencing.size - 1
        first = int(rows[0]) if rows.size else 0
        start = first + lost
        burn = max(burn_in - start, diffuse)
        if rows.size <= lost + burn:
            raise AicextError(
                f"The series has {rows.size:,} values, and differencing and burn-in take {lost + burn:,}. "
                "Use a longer series, or difference it less."
            )
        span = np.arange(first, rows[-1] + 1)
        missing = span[~used[span]]
        if burn and missing.size and missing[0] < start + burn:
            raise AicextError(
                f"Row {missing[0]:,} of the series is missing, and lies in the burn-in of {start + burn:,} "
                "rows. Fit it without a burn-in (that is, with the default enforce_stationarity, "
                "initialization and loglikelihood_burn), or start it after the gap."
            )
        levels = np.array([np.interp(span, rows, column[rows]) for column in levels])
        resolution = RANK_TOLERANCE * np.linalg.norm(levels, axis=1)
        if lost:
            levels -= levels.mean(axis=1, keepdims=True)
            resolution += _ROUNDING_OF_CYCLES * np.linalg.norm(levels, axis=1)
        columns = np.array([np.convolve(column, differencing, "valid") for column in levels])
        given, log_jacobian = _starting_rows(differencing, used[span])
        used[first + given] = used[start : start + burn] = False
        gaps = np.setdiff1d(missing, first + given) - start
        return cls(columns, resolution, differencing, start, gaps, used, log_jacobian, burn, diffuse)

    @property
    def values(self) -> FloatArray:
        """The differenced response on the `used` rows."""
        return np.asarray(self.columns[-1, self.used[self.start :][: self.columns.shape[1]]])

    @cached_property
    def nobs(self) -> int:
        """The number of observations."""
        return int(self.columns.shape[1] - self.gaps.size - self.burn)


def _starting_rows(differencing: FloatArray, observed: BoolArray) -> tuple[IntArray, float]:
    """Return the rows that fix what differencing removes, and the log Jacobian of conditioning on them.

    They are the first observed rows that the earlier ones do not determine: Gómez and Maravall (1994). Where
    a season is never observed, a missing row stands in, and no observed value depends on its value.
    """
    lost = differencing.size - 1
    if observed[:lost].all():
        return np.arange(lost), 0.0
    # Column j is the sequence that differencing removes and that starts as the j-th unit vector.
    impulses = np.zeros((observed.size, lost))
    impulses[:lost] = signal.lfilter(differencing, [1], np.eye(lost), axis=0)
    removed = signal.lfilter([1], differencing, impulses, axis=0)
    candidates = np.argsort(~observed, kind="stable")
    residuals = removed[candidates]
    negligible = 1e-9 * np.linalg.norm(residuals, axis=1)
    rows, log_jacobian = [], 0.0
    for _ in range(lost):
        lengths = np.linalg.norm(residuals, axis=1)
        place = np.argmax(lengths > negligible)
        direction = residuals[place] / lengths[place]
        residuals -= np.outer(residuals @ direction, direction)
        rows.append(candidates[place])
        log_jacobian += np.log(lengths[place])
    return np.array(rows), log_jacobian
