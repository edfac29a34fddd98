"""Maximising an ARIMA likelihood from given starts.

This is the one likelihood with a maximiser of its own. Its coordinates have bounds, on which moving averages
often peak, and it has no exact derivatives. A numerical Hessian would cost a number of evaluations that is
quadratic in the order, so it uses SciPy's SLSQP, a quasi-Newton method with bounds, and takes each gradient
from one batched evaluation.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy import optimize

from aicext._utils.types import FloatArray
from aicext.errors import quiet
from aicext.families.arima.likelihood import ArimaLikelihood
from aicext.mle.status import Status

_STEP = 1e-7  # Of a forward difference.
_GAIN = 1e-7  # A run stops when a step gains less log likelihood than this.
_GAIN_OF_A_RESTART = 1e-5  # A peak is accepted when a new run from it gains less than this.
_NEAR = 0.25  # In standard errors: a run that comes this near to a known peak would end on it.
_ANOTHER_PEAK = 0.25  # A run that is stopped near a known peak has less log likelihood than this to gain.
_SHORT_GRADIENT = 0.02  # Standard errors are rarely over 1, so this leaves under 2e-4 to gain.
_SATURATED = 6.0  # Beyond this coordinate a step of `_STEP` is lost in the rounding of tanh.
_SHARES_INWARD = (0.003, 0.03, 0.2, 0.5)
_LONGEST_MOVE = 3.0  # In one run. More could overshoot a peak, to unit roots where no digits are left.
_MOST_ROUNDING = 0.01
_MOST_RUNS = 8
_MOST_STEPS = 400
_OUTSIDE = 1e3  # A loss per observation that no valid point has.


@dataclass(frozen=True, eq=False)
class ArimaFit:
    """The highest point that was found, its log likelihood, and its `Status` flags.

    `several_peaks` tells whether some start led to a lower peak.
    """

    point: FloatArray
    llf: float
    status: np.uint8
    several_peaks: bool = False


@dataclass(frozen=True, eq=False)
class _Evaluation:
    """A point, with the log likelihood and its gradient there."""

    point: FloatArray
    llf: float
    gradient: FloatArray


class _AlreadyKnownError(Exception):
    """Ends a run that is about to reach the peak of an earlier one."""


def maximize(likelihood: ArimaLikelihood, starts: Iterable[FloatArray]) -> ArimaFit:
    """Return the highest of the peaks that the starts lead to. It is never below a start.

    ARMA likelihoods have several peaks. The fits of the orders just below make good starts, through
    `ArmaOrder.embed`, and they keep a model from scoring below its submodels.
    """
    order = likelihood.order
    if likelihood.fits_perfectly:
        return ArimaFit(np.zeros(order.size), np.inf, Status.PERFECT_FIT)
    peaks: list[_Evaluation] = []
    with quiet(RuntimeWarning):
        for start in starts:
            peaks.append(_maximize_from(likelihood, start, peaks))
        peak, converged = _confirm(likelihood, max(peaks, key=lambda each: each.llf))
    status = Status.OK if likelihood.kept.all() else Status.ALIASED
    if not converged:
        status |= Status.NO_MAXIMUM
    elif order.is_on_boundary(peak.point, likelihood.series.nobs):
        status |= Status.BOUNDARY
    # Without noise the likelihood rises for ever, and the search ends wherever rounding error stops it.
    if (status > Status.ALIASED or likelihood.series.diffuse) and likelihood.is_deterministic():
        status = Status.PERFECT_FIT
    several_peaks = any(each.llf < peak.llf - _ANOTHER_PEAK for each in peaks)
    return ArimaFit(peak.point, peak.llf, status, several_peaks)


def _maximize_from(
    likelihood: ArimaLikelihood, start: FloatArray, known: Sequence[_Evaluation]
) -> _Evaluation:
    """Run again from each end point for as long as runs stop at `_LONGEST_MOVE`."""
    for _ in range(_MOST_RUNS):
        peak = _quasi_newton(likelihood, start, known)
        if (np.abs(peak.point - start) < 0.999 * _LONGEST_MOVE).all():
            break
        start = peak.point
    return peak


def _quasi_newton(
    likelihood: ArimaLikelihood,
    start: FloatArray,
    known: Sequence[_Evaluation] = (),
    units: FloatArray | None = None,
    step: float = 0.0,
) -> _Evaluation:
    """Run SLSQP once, and return the highest point that it evaluated.

    The method assumes at first that `units` are the standard errors. With them come central differences of
    `step` units; without them, the cheaper forward ones.
    """
    nobs, size, bounds = likelihood.series.nobs, start.size, likelihood.order.bounds
    if not size:
        return _Evaluation(start, float(likelihood.profile(start[None])[0]), start)
    moves = _STEP * np.eye(size + 1, size, -1)
    scales = np.full(size, nobs**-0.5) if units is None else units
    highest = _Evaluation(start, -np.inf, np.full(size, np.inf))

    def evaluate(point: FloatArray) -> _Evaluation:
        if units is None:
            llfs = likelihood.profile(point + moves)
            return _Evaluation(point, float(llfs[0]), (llfs[1:] - llfs[0]) / _STEP)
        up, down = (np.clip(point + sign * np.diag(step * units), *bounds) for sign in (1, -1))
        llfs = likelihood.profile(np.vstack([point, up, down]))
        return _Evaluation(
            point, float(llfs[0]), (llfs[1 : size + 1] - llfs[size + 1 :]) / (up - down).diagonal()
        )

    def loss(shift: FloatArray) -> tuple[float, FloatArray]:
        nonlocal highest
        here = evaluate(start + scales * shift)
        if not math.isfinite(here.llf + here.gradient.sum()):
            return _OUTSIDE * nobs, np.zeros(size)
        if here.llf > highest.llf:
            highest = here
            for peak in known:
                if peak.llf >= here.llf and nobs * np.sum((here.point - peak.point) ** 2) < _NEAR**2:
                    raise _AlreadyKnownError
        return -here.llf, -scales * here.gradient

    with suppress(_AlreadyKnownError):
        low, high = np.clip(bounds - start, -_LONGEST_MOVE, _LONGEST_MOVE) / scales
        optimize.minimize(
            loss,
            np.zeros(size),
            jac=True,
            method="SLSQP",
            bounds=list(zip(low, high, strict=True)),
            tol=_GAIN,
            options={"maxiter": _MOST_STEPS},
        )
    return highest


def _confirm(likelihood: ArimaLikelihood, peak: _Evaluation) -> tuple[_Evaluation, bool]:
    """Restart with central differences until nothing is gained, and tell whether that came about.

    Near a unit root the standard errors are far from the usual 1/√n, and the likelihood loses digits.
    """
    if not math.isfinite(peak.llf):
        return peak, False
    for _ in range(_MOST_RUNS):
        start = _off_the_boundary(likelihood, peak)
        is_flat = peak.gradient @ peak.gradient < _SHORT_GRADIENT**2 and (np.abs(start) < _SATURATED).all()
        if start is peak.point and is_flat:
            return peak, True
        rounding = _rounding_error(likelihood, start)
        if not rounding < _MOST_ROUNDING:
            break
        step = max(rounding ** (1 / 3), 1e-4)
        higher = _quasi_newton(likelihood, start, units=_standard_errors(likelihood, start), step=step)
        if higher.llf - peak.llf < _GAIN_OF_A_RESTART + rounding:
            return peak, True
        peak = higher
    return peak, False


def _rounding_error(likelihood: ArimaLikelihood, point: FloatArray) -> float:
    """Measure how much the log likelihood jumps as the coefficients' last digits change."""
    jitter = np.maximum(1e-9, 1e-15 * np.cosh(np.minimum(np.abs(point), 14)) ** 2)
    llfs = likelihood.profile(point + np.outer(np.arange(6), jitter))
    return float(np.abs(np.diff(llfs, 2)).max() / 2)


def _standard_errors(likelihood: ArimaLikelihood, point: FloatArray) -> FloatArray:
    """Return, for each coordinate, about the longest move that changes the log likelihood by under 1."""
    (low, high), llf = likelihood.order.bounds, likelihood.profile(point[None])[0]
    errors = np.ones(point.size)
    for place, direction in enumerate(np.eye(point.size)):
        while errors[place] > 1e-9:
            moved = np.clip(point + np.outer([1, -1], errors[place] * direction), low, high)
            if (change := np.abs(likelihood.profile(moved) - llf).max()) < 1:
                break
            errors[place] *= np.clip(np.nan_to_num(0.5 / np.sqrt(change)), 0.05, 0.5)
    return errors


def _off_the_boundary(likelihood: ArimaLikelihood, peak: _Evaluation) -> FloatArray:
    """Return a higher point a little inside the range if `peak` is on its boundary, and else its own point.

    A moving average has the same likelihood with a root inverted. So the gradient is zero on the unit circle,
    at a minimum as much as at a maximum.
    """
    point = peak.point
    at_bounds = np.flatnonzero(np.abs(point) > np.minimum(0.999 * likelihood.order.bounds[1], _SATURATED))
    if not at_bounds.size:
        return point
    inside = np.concatenate([point * (1 - share * np.eye(point.size)[at_bounds]) for share in _SHARES_INWARD])
    llfs = likelihood.profile(inside)
    return np.asarray(inside[llfs.argmax()]) if llfs.max() > peak.llf else point
