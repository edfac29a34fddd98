"""Integrating missing values out of a banded Gaussian likelihood, in time linear in the rows.

A missing value is an unknown coefficient of a pulse. With Z the pulses after differencing and filtering, the
integral is generalised least squares on Z, times |Z'Σ⁻¹Z|^(−1/2). That matrix is dense, but the bordered
matrix [[Σ, Z], [Z', 0]] has determinant ±|Σ||Z'Σ⁻¹Z|, and is banded once its rows are sorted by time.

References
----------
Gómez, V., Maravall, A. and Peña, D. (1999). Missing observations in ARIMA models: skipping approach versus
additive outlier approach. Journal of Econometrics 88, 341–363.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from aicext._utils.types import FloatArray, IntArray


class Gaps:
    """The layout of the bordered matrix, which is the same at every point.

    Parameters
    ----------
    gaps : ndarray of int
        The missing rows, counted from the first filtered value.
    size, width : int
        The shape of a covariance band.
    head : int
        How many values are left unfiltered.
    reach : int
        How many values a pulse can affect, its own included.
    """

    def __init__(self, gaps: IntArray, size: int, width: int, head: int, reach: int) -> None:
        places = np.argsort(np.argsort(np.concatenate([np.arange(size), gaps + reach / 2]), kind="stable"))
        self._size, self._values, self._reach = places.size, places[:size], reach
        earlier, lag = np.nonzero(np.add.outer(np.arange(size), np.arange(width)) < size)
        affected = np.add.outer(gaps, np.arange(reach))
        gap, delay = np.nonzero((affected >= 0) & (affected < size))
        rows = np.concatenate([earlier + lag, affected[gap, delay]])
        one, other = places[rows], places[np.concatenate([earlier, size + gap])]
        # Each entry is read from the band, or from the pulse as differenced, or as also filtered.
        pulse_cells = size * width + delay + reach * (affected[gap, delay] >= head)
        self._sources = np.concatenate([earlier * width + lag, pulse_cells])
        self._half = half = int(np.abs(one - other).max())
        self._cells = np.array([3 * half * j + 2 * half + i for i, j in ((one, other), (other, one))])

    def solve(
        self, band: FloatArray, ar: FloatArray, differencing: FloatArray, columns: FloatArray
    ) -> tuple[FloatArray, float]:
        """Return Σ⁻¹ times each column's residual from the pulses, and log |Σ||Z'Σ⁻¹Z|."""
        pulses = np.zeros((2, self._reach))
        pulses[0, : differencing.size], pulses[1] = differencing, np.convolve(ar, differencing)
        bordered = np.zeros((self._size, 3 * self._half + 1))
        bordered.ravel()[self._cells] = np.concatenate([band.ravel(), pulses.ravel()])[self._sources]
        sides = np.zeros((len(columns), self._size))
        sides[:, self._values] = columns
        factor, _, solved, failure = lapack.dgbsv(
            self._half, self._half, bordered.T, sides.T, overwrite_ab=True, overwrite_b=True
        )
        if failure:
            raise np.linalg.LinAlgError("The missing values are not determined by the others.")
        return solved.T[:, self._values], float(np.log(np.abs(factor[2 * self._half])).sum())
