"""The banded covariance of an ARMA series after its autoregressive filter.

Keep the first p values of w, and replace each later one by φ(B)wₜ, which is a pure moving average. The
transformation has determinant 1, and leaves a covariance that is zero beyond max(p − 1, q) lags.

References
----------
Ansley, C. F. (1979). An algorithm for the exact likelihood of a mixed autoregressive-moving average process.
Biometrika 66, 59–65.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from aicext._utils.types import FloatArray, IntArray


def covariance_bands(
    ar: FloatArray, ma: FloatArray, size: int, head: int, noise: FloatArray | None = None
) -> FloatArray:
    """Return, for innovations of variance 1, the covariance of each value with itself and the next ones.

    Parameters
    ----------
    ar, ma : ndarray, shapes (points, p + 1) and (points, q + 1)
    size : int
        The number of values.
    head : int
        How many of them are left unfiltered: p, or 0 if the first values were dropped instead.
    noise : ndarray, shape (points, lags), optional
        The moving average by which independent white noise of variance 1 enters w.

    Returns
    -------
    ndarray, shape (points, size, width)
        The transpose of each is LAPACK's lower band storage.
    """
    width = max(head, ma.shape[1], 0 if noise is None else noise.shape[1] + ar.shape[1] - 1)
    # The covariances by lag between two unfiltered values, one of each kind, and two filtered ones.
    table = np.zeros((len(ar), 3, width))
    ma_by_lag = _shifted(ma, width, ma.shape[1])
    np.matmul(ma_by_lag, ma[..., None], out=table[:, 2, :, None])
    if head:
        padded = _padded(ar)
        weights = np.linalg.solve(padded[:, _lags(ar.shape[1], ma.shape[1])[0]], ma[..., None])
        np.matmul(ma_by_lag, weights, out=table[:, 1, :, None])
        # The Yule–Walker equations of an ARMA process: Σⱼ aⱼ γ(|k − j|) = cov(θ(B)εₜ, wₜ₋ₖ) for k ≤ p.
        below, beyond = _lags(head + 1, head + 1)
        cross = table[:, 1, : head + 1] if width > head else _padded(table[:, 1])
        gamma = np.linalg.solve(padded[:, below] + padded[:, beyond], cross[..., None])
        table[:, 0, :head] = gamma[:, :head, 0]
    if noise is not None:
        filtered = np.array([np.convolve(*pair) for pair in zip(ar, noise, strict=True)])
        for kind, (later, earlier) in enumerate([(noise, noise), (filtered, noise), (filtered, filtered)]):
            table[:, kind, :, None] += _shifted(later, width, earlier.shape[1]) @ earlier[..., None]
    bands = np.repeat(table[:, 2:], size, axis=1)
    if head:
        bands[:, :head] = table.reshape(len(ar), -1)[:, _head_cells(head, width)[:size]]
    return bands


def _padded(rows: FloatArray) -> FloatArray:
    """Append a zero, for the index −1 to find."""
    padded = np.zeros((len(rows), rows.shape[1] + 1))
    padded[:, :-1] = rows
    return padded


def _shifted(polynomials: FloatArray, lags: int, length: int) -> FloatArray:
    """Return the Hankel matrices whose row k holds the coefficients from k on."""
    return _padded(polynomials)[:, _sums(polynomials.shape[1], lags, length)]


@lru_cache(maxsize=128)
def _sums(available: int, rows: int, columns: int) -> IntArray:
    sums = np.add.outer(np.arange(rows), np.arange(columns))
    return np.where(sums < available, sums, -1)


@lru_cache(maxsize=128)
def _lags(available: int, size: int) -> tuple[IntArray, IntArray]:
    """Return the indices k − m and, for m > 0, k + m; −1 where there is no such coefficient."""
    differences = np.subtract.outer(np.arange(size), np.arange(size))
    sums = np.where(np.arange(size) > 0, _sums(available, size, size), -1)
    return np.where((differences >= 0) & (differences < available), differences, -1), sums


@lru_cache(maxsize=128)
def _head_cells(head: int, width: int) -> IntArray:
    """Return where the flattened table holds the covariance of each unfiltered value with those after it."""
    lags = np.arange(width)
    return np.asarray(lags + width * (np.add.outer(np.arange(head), lags) >= head))
