"""The maximum of a log likelihood that is known only by its values, whatever the scale of its parameters.

Newton's method works in a basis that it keeps stretching until the curvature is 1 in every direction.
A unit is then a standard error, so one step size suits all differences.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import TypeAlias

import numpy as np
from scipy import optimize

from aicext._utils.types import FloatArray

Objective: TypeAlias = Callable[[FloatArray], float]

STEP = 3e-3
"""The step of a difference, in standard errors."""

_MOST_STEPS = 150
_MOST_ROUNDS = 4
_GAIN = 1e-8
_MOST_STRETCH = 30.0
_NOISE = 1e-4


@dataclass(frozen=True, eq=False)
class Optimum:
    """Where a climb ended.

    Attributes
    ----------
    basis : ndarray, shape (size, free)
        The free directions, scaled so that ``basis @ basis.T`` is the inverse information.
    reached : bool
        Whether no more was to be gained.
    edges : int
        How many of the directions, from the last, end at once at the limit of the parameters' range.
    """

    params: FloatArray
    llf: float
    basis: FloatArray
    reached: bool
    edges: int = 0

    def is_reached_from(self, loglike: Objective, start: FloatArray) -> bool:
        """Tell whether this is a proper peak, and the straight way from `start` to it is uphill all along."""
        sides = np.array([loglike(self.params + move) for move in np.vstack([self.basis.T, -self.basis.T])])
        # A standard error to either side costs about a half, unless the top is a plateau or an edge.
        if not (self.reached and (np.abs(self.llf - sides - 0.5) < 0.4).all()):
            return False
        heights = [loglike(point) for point in np.linspace(start, self.params, 12)]
        return bool((np.diff(heights) > -_GAIN).all())


def finite_or_lowest(loglike: Objective) -> Objective:
    """Return `loglike`, with −inf wherever it has no value."""

    def guarded(params: FloatArray) -> float:
        try:
            llf = float(loglike(params))
        except np.linalg.LinAlgError:
            return -np.inf
        return llf if math.isfinite(llf) else -np.inf

    return guarded


def maximize_numerically(loglike: Objective, start: FloatArray, basis: FloatArray) -> Optimum:
    """Maximise `loglike` from `start`, moving only along the columns of `basis`, of any lengths."""
    guarded = finite_or_lowest(loglike)
    with np.errstate(all="ignore"):
        here = Optimum(start, guarded(start), basis, reached=False)
        if not (np.isfinite(here.llf) and basis.size):
            return Optimum(start, here.llf, basis, bool(np.isfinite(here.llf)))
        return _ascend(guarded, here)


def _ascend(loglike: Objective, here: Optimum) -> Optimum:
    for _ in range(_MOST_ROUNDS):
        here = _newton(loglike, here)
        if here.reached:
            break
        # Newton's method stalls at a kink or an edge, where a simplex does not.
        before, here = here.llf, _simplex(loglike, here)
        if here.llf - before < _NOISE:
            return replace(here, reached=True)
    return here


def derivatives(
    loglike: Objective, params: FloatArray, basis: FloatArray, step: float = STEP
) -> tuple[FloatArray, FloatArray]:
    """Return the gradient and Hessian along the columns of `basis`, by central differences."""
    moves, centre = step * basis.T, loglike(params)
    up, down = (np.array([loglike(params + sign * move) - centre for move in moves]) for sign in (1, -1))
    hessian = np.diag(up + down)
    for i, j in combinations(range(len(moves)), 2):
        both = sum(loglike(params + sign * (moves[i] + moves[j])) - centre for sign in (1, -1))
        hessian[i, j] = hessian[j, i] = (both - hessian[i, i] - hessian[j, j]) / 2
    return (up - down) / (2 * step), hessian / step**2


def _newton(loglike: Objective, here: Optimum) -> Optimum:
    params, llf, basis = here.params, here.llf, here.basis
    for taken in range(_MOST_STEPS):
        step = _step(llf)
        basis = np.column_stack([_unit(loglike, params, llf, step * column) / step for column in basis.T])
        gradient, hessian = derivatives(loglike, params, basis, step)
        if not np.isfinite(hessian).all():
            break
        values, vectors = np.linalg.eigh(-hessian)
        stretch = vectors / np.sqrt(np.maximum(np.abs(values), _MOST_STRETCH**-2))
        basis, slope = basis @ stretch, gradient @ stretch
        # At a saddle the gradient shows no way off; the directions that curve upwards do.
        move = np.where((values < -0.01) & (np.abs(slope) < 0.1), np.copysign(0.1, slope), slope)
        params, higher = _line_search(loglike, params, llf, basis @ move)
        gained, llf = higher - llf, higher
        # A direction that looks flat gets a few rounds of stretching before it is believed.
        if gained < _GAIN + 1e-14 * abs(llf) and (np.abs(values).min() > 1e-3 or taken > 3):
            return Optimum(params, llf, basis, reached=bool(slope @ slope < 1e-5))
    return Optimum(params, llf, basis, reached=False)


def _step(llf: float) -> float:
    return max(STEP, math.sqrt(1e-10 * abs(llf)))


def _unit(loglike: Objective, params: FloatArray, llf: float, move: FloatArray) -> FloatArray:
    """Rescale a move until its second difference is about that of `STEP` standard errors."""
    target, ceiling, size = _step(llf) ** 2, np.inf, 1.0
    for _ in range(12):
        up, down = loglike(params + size * move) - llf, loglike(params - size * move) - llf
        # On a straight slope the first difference sets the size.
        change = max(abs(up + down), 1e-4 * abs(up - down))
        if not change < 30 * target:
            ceiling = size
            size *= max(np.sqrt(target / change), 1e-3) if np.isfinite(change) else 0.03
        elif change < target / 30 and 4 * size < ceiling:
            size = min(size * np.sqrt(target / max(change, 1e-4 * target)), ceiling / 4)
        else:
            return size * move
    return move if np.isinf(ceiling) else size * move


def _line_search(
    loglike: Objective, params: FloatArray, llf: float, move: FloatArray
) -> tuple[FloatArray, float]:
    """Halve a move until it gains, or double it while that gains more."""
    for halvings in range(40):
        higher = loglike(params + move)
        if higher > llf:
            for _ in range(0 if halvings else 10):
                if not (further := loglike(params + 2 * move)) > higher + _GAIN:
                    break
                move, higher = 2 * move, further
            return params + move, higher
        if llf - higher < _GAIN / 100:
            break
        move = move / 2
    return params, llf


def _simplex(loglike: Objective, here: Optimum) -> Optimum:
    def loss(move: FloatArray) -> float:
        return -loglike(here.params + here.basis @ move)

    origin = np.zeros(here.basis.shape[1])
    corners = np.vstack([origin, np.eye(origin.size)])
    move, lowest, *_ = optimize.fmin(
        loss, origin, xtol=1e-6, ftol=1e-9, full_output=True, disp=0, initial_simplex=corners
    )
    return Optimum(here.params + here.basis @ move, -float(lowest), here.basis, reached=False)
