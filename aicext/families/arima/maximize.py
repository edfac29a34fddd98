"""Climbing an ARIMA likelihood from given starts."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from aicext._status import Status
from aicext._types import FloatArray
from aicext.errors import quiet
from aicext.families.arima.likelihood import ArimaLikelihood

_STEP = 1e-7
_GAIN = 1e-7  # A climb stops when a step gains less log likelihood than this.
_SETTLED = 1e-5  # A peak is accepted when a fresh climb from it gains less than this.
_MOST_CLIMBS = 8
_MOST_STEPS = 400


@dataclass(frozen=True, eq=False)
class ArimaFit:
    """The highest point that was found, its log likelihood, and its `Status` flags."""

    point: FloatArray
    llf: float
    status: np.uint8


def maximize(likelihood: ArimaLikelihood, starts: Iterable[FloatArray]) -> ArimaFit:
    """Return the highest of the peaks that the starts lead to. It is never below a start.

    ARMA likelihoods have several peaks. The fits of the orders just below make good starts, through
    `ArmaOrder.embed`, and they keep a model from scoring below its submodels.
    """
    order = likelihood.order
    if likelihood.fits_perfectly:
        return ArimaFit(np.zeros(order.size), np.inf, Status.PERFECT_FIT)
    with quiet(RuntimeWarning):
        llf, point = max((_climb(likelihood, start) for start in starts), key=lambda peak: peak[0])
        for _ in range(_MOST_CLIMBS):
            before, (llf, point) = llf, _climb(likelihood, _off_the_edge(likelihood, point, llf))
            if settled := llf - before < _SETTLED:
                break
    status = Status.OK if likelihood.kept.all() else Status.ALIASED
    if not settled:
        status |= Status.NO_MAXIMUM
    elif order.is_on_boundary(point, likelihood.series.nobs):
        status |= Status.BOUNDARY
    # Without noise the likelihood rises for ever, and a climb ends wherever rounding error stops it.
    if (status > Status.ALIASED or likelihood.series.diffuse) and likelihood.is_deterministic():
        status = Status.PERFECT_FIT
    return ArimaFit(point, llf, status)


def _climb(likelihood: ArimaLikelihood, start: FloatArray) -> tuple[float, FloatArray]:
    """Run a quasi-Newton method, with each gradient from one evaluation at several points."""
    nobs, size = likelihood.series.nobs, start.size
    if not size:
        return float(likelihood.profile(start[None])[0]), start
    steps = _STEP * np.eye(size + 1, size, -1)
    highest = -np.inf, start

    # Per observation, the curvature in partial autocorrelations is near 1, which the method assumes at first.
    def loss(point: FloatArray) -> tuple[float, FloatArray]:
        nonlocal highest
        llfs = likelihood.profile(point + steps)
        if not np.isfinite(llfs.sum()):
            return 1e3, np.zeros(size)
        if llfs[0] > highest[0]:
            highest = float(llfs[0]), point.copy()
        return -llfs[0] / nobs, (llfs[0] - llfs[1:]) / (_STEP * nobs)

    bounds = optimize.Bounds(*likelihood.order.bounds)
    options = {"ftol": _GAIN / nobs, "maxiter": _MOST_STEPS}
    optimize.minimize(loss, start, jac=True, method="SLSQP", bounds=bounds, options=options)
    return highest


def _off_the_edge(likelihood: ArimaLikelihood, point: FloatArray, llf: float) -> FloatArray:
    """Return a higher point a little inside the range, if `point` is on its edge and there is one.

    A moving average has the same likelihood with a root inverted. So the slope is zero on the unit circle,
    at the bottom of a valley as much as on a peak.
    """
    edges = np.flatnonzero(np.abs(point) > 0.999 * likelihood.order.bounds[1])
    if not edges.size:
        return point
    inside = np.concatenate([point * (1 - share * np.eye(point.size)[edges]) for share in (0.003, 0.03, 0.2)])
    llfs = likelihood.profile(inside)
    return np.asarray(inside[llfs.argmax()]) if llfs.max() > llf else point
