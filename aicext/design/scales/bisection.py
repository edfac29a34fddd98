"""Slopes, jumps and inverses of an elementwise function that can only be called."""

from collections.abc import Callable

import numpy as np

from aicext._utils.types import FloatArray

Function = Callable[[FloatArray], FloatArray]

EPSILON = float(np.finfo(np.float64).eps)
_GOOD_ENOUGH = 1e-11
# No round numbers, so that neither rounding errors nor the steps of np.floor can line up with the steps.
_FIRST_STEP = np.pi / 800
_SHRINKAGE = np.e - 1
_RETRIES = [0, *(sign * power for power in range(1, 16) for sign in (-1, 1))]
_LEVELS = 4


def slopes(function: Function, points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the derivative at each point, and an estimate of its relative error.

    No one step suits both log(y) near 0 and log(1 + y) near 0, so points that are not yet settled try
    ever smaller and larger steps, and each keeps its best answer.
    """
    size = np.where(points == 0, np.abs(points).max() or 1.0, np.abs(points))
    longest = max(np.abs(points).max(), 1.0)
    best, error = np.full(points.size, np.nan), np.full(points.size, np.inf)
    for power in _RETRIES:
        step = _FIRST_STEP * size * 8.0**power
        usable = (step <= longest) & (step > 64 * EPSILON * np.abs(points))
        rows = np.flatnonzero((error > _GOOD_ENOUGH) & usable)
        if rows.size:
            slope, doubt = _extrapolate(function, points[rows], step[rows])
            better = doubt < error[rows]
            best[rows[better]], error[rows[better]] = slope[better], doubt[better]
    return best, error


def _extrapolate(function: Function, points: FloatArray, step: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Richardson's extrapolation of central differences, with its error from truncation and rounding."""
    row: list[FloatArray] = []
    estimates = []
    for level in range(_LEVELS):
        above, below = points + step / _SHRINKAGE**level, points - step / _SHRINKAGE**level
        upper, lower = function(above), function(below)
        previous, row = row, [(upper - lower) / (above - below)]
        for order, coarse in enumerate(previous, start=1):
            row.append(row[-1] + (row[-1] - coarse) / (_SHRINKAGE ** (2 * order) - 1))
        estimates.append(row[-1])
    rounding = EPSILON * np.abs(upper / (upper - lower))
    # Two comparisons, since among many noisy points one alone would sometimes agree by chance.
    slope = estimates[-1]
    return slope, np.abs(estimates[-2] / slope - 1) + np.abs(estimates[-3] / slope - 1) / 10 + rounding


def largest_jump(function: Function, grid: FloatArray) -> float:
    """Return the change that is left when each gap of a sorted grid is narrowed to its steepest point."""
    values = function(grid)
    low, high, at_low, at_high = grid[:-1], grid[1:], values[:-1], values[1:]
    for _ in range(60):
        middle = low + (high - low) / 2
        at_middle = function(middle)
        left = np.abs(at_middle - at_low) >= np.abs(at_high - at_middle)
        low, at_low = np.where(left, low, middle), np.where(left, at_low, at_middle)
        high, at_high = np.where(left, middle, high), np.where(left, at_middle, at_high)
    return float(np.abs(at_high - at_low).max())


def inverse(rising: Function, grid: FloatArray, targets: FloatArray) -> FloatArray:
    """Solve ``rising(y) = targets`` on the branch that holds the sorted `grid`.

    A target beyond the branch gets the branch's end if the function is finite there, as sqrt is at 0.
    Otherwise it gets NaN.
    """
    from scipy.optimize.elementwise import find_root

    def excess(y: FloatArray, /, *target: FloatArray) -> FloatArray:
        return rising(y) - target[0]

    span, finite = float(grid[-1] - grid[0]), targets[np.isfinite(targets)]
    below, floor = _extend(rising, float(grid[0]), -span, finite.min(initial=np.inf))
    above, ceiling = _extend(rising, float(grid[-1]), span, finite.max(initial=-np.inf))
    grid = np.concatenate([below[::-1], grid, above])
    values = rising(grid)
    roots = np.where(targets < values[0], floor, np.where(targets > values[-1], ceiling, np.nan))
    inside = (targets >= values[0]) & (targets <= values[-1])
    upper = np.searchsorted(values, targets[inside]).clip(1, grid.size - 1)
    if upper.size:
        roots[inside] = find_root(excess, (grid[upper - 1], grid[upper]), args=(targets[inside],)).x
    return roots


def _extend(rising: Function, point: float, step: float, target: float) -> tuple[list[float], float]:
    """Walk outwards until `target` is passed. Return the points, and the end of the branch if one was met."""
    points: list[float] = []
    sign, value, smallest = np.sign(step), rising(np.array([point]))[0], abs(step) * 1e-300
    while sign * value < sign * target and np.isfinite(point + step):
        if point + step == point or abs(step) < smallest:
            return points, point
        # The second point notices a turn that the step has passed over.
        near, there = rising(np.array([point + step * (1 - 2**-10), point + step]))
        if np.isfinite(there) and sign * value <= sign * near <= sign * there:
            point, value, step = point + step, there, step * 2
            points.append(point)
        else:
            step /= 4
    return points, np.nan
