"""Maxima of four GLMs by a route that shares nothing with the package.

The columns are made orthogonal in 80-digit arithmetic, so their span is exact however nearly equal they are.
Newton's method then runs in extended precision, with a search along each step.
"""

from decimal import Decimal, localcontext

import numpy as np
from scipy import optimize, special, stats

LENGTHS = 2.0 ** np.arange(3, -40, -1)


def orthonormal(exog):
    done = []
    with localcontext(prec=80):
        for column in exog.T:
            vector = np.array([Decimal(value) for value in column])
            for earlier in done:
                vector = vector - earlier * (earlier @ vector)
            done.append(vector / (vector @ vector).sqrt())
    return np.array(done).astype(float).astype(np.longdouble).T


def terms(family, y, eta):
    """Each row's log likelihood, up to a constant, with its slope and its negated second derivative."""
    if family in (
        "binomial",
        "negative binomial",
    ):
        # With alpha = 1, a negative binomial count is y successes and one failure.
        failures = 1 - y if family == "binomial" else 1
        log_hit, log_miss = -np.logaddexp(0, -eta), -np.logaddexp(0, eta)
        hit, miss = np.exp(log_hit), np.exp(log_miss)
        return y * log_hit + failures * log_miss, y * miss - failures * hit, (y + failures) * hit * miss
    if family == "poisson":
        mean = np.exp(eta)
        return y * (eta - np.log(np.maximum(y, 1))) + y - mean, y - mean, mean
    gap = np.log(y) - eta
    return gap - np.expm1(gap), np.expm1(gap), np.exp(gap)


def solve(matrix, vector):
    """Gauss-Jordan elimination, since LAPACK has no extended precision."""
    rows = np.column_stack([matrix, vector])
    for j in range(len(rows)):
        pivot = rows[j] / rows[j, j]
        rows -= np.outer(rows[:, j], pivot)
        rows[j] = pivot
    return rows[:, -1]


@np.errstate(all="ignore")
def maximum(family, endog, exog, offset):
    """Return the supremum of the log likelihood, with the logit link or the log."""
    basis, y = orthonormal(exog), endog.astype(np.longdouble)
    eta = offset + basis @ (basis.T @ (np.log(y + 0.5) - offset))
    ridge = 30 * np.finfo(np.longdouble).eps * np.eye(basis.shape[1])
    for _ in range(500):
        rows, slope, bend = terms(family, y, eta)
        curvature = basis.T * bend @ basis
        change = basis @ solve(curvature + ridge * (curvature.trace() + 1e-9), slope @ basis)
        trials = eta + LENGTHS[:, None] * change / max(np.abs(change).max() / 1e4, 1)
        heights = np.nan_to_num(terms(family, y, trials)[0].sum(axis=1), nan=-np.inf)
        if not heights.max() > rows.sum() + 1e-13:
            break
        eta = trials[heights.argmax()]
    height = float(rows.sum())
    if family == "poisson":
        large = np.maximum(endog, 1e4)  # SciPy's formula loses digits there, and Stirling's has them all.
        stirling = -np.log(2 * np.pi * large) / 2 - 1 / (12 * large)
        return height + np.where(endog > 1e4, stirling, stats.poisson.logpmf(endog, endog)).sum()
    if family != "gamma":
        return height

    def loss(log_shape):
        shape = np.exp(log_shape)
        return -shape * height - len(y) * (shape * log_shape - shape - special.gammaln(shape))

    return (
        -optimize.minimize_scalar(loss, bounds=(-25, 20), options={"xatol": 1e-9}).fun - np.log(endog).sum()
    )
