"""Find the jumps and the inverse of an elementwise function that can only be called."""

from collections.abc import Callable

import numpy as np

from aicext._utils.types import FloatArray

Function = Callable[[FloatArray], FloatArray]


def largest_jump(function: Function, grid: FloatArray) -> float:
    """Return the largest jump of a monotone function within the range of a sorted grid.

    Each gap is halved again and again, keeping the half over which the function changes more. A continuous
    function's change shrinks to nothing, and what is left of any other's is a jump.
    """
    values = function(grid)
    low, high, at_low, at_high = grid[:-1], grid[1:], values[:-1], values[1:]
    for _ in range(60):
        middle = low + (high - low) / 2
        at_middle = function(middle)
        left = np.abs(at_middle - at_low) >= np.abs(at_high - at_middle)
        low, at_low = np.where(left, low, middle), np.where(left, at_low, at_middle)
        high, at_high = np.where(left, middle, high), np.where(left, at_middle, at_high)
    return float(np.abs(at_high - at_low).max())


def inverse(increasing: Function, grid: FloatArray, targets: FloatArray) -> FloatArray:
    """Solve ``increasing(y) = targets`` on the branch that holds the sorted `grid`.

    A target beyond the branch gets the branch's end if the function is finite there, as sqrt is at 0.
    Otherwise it gets NaN.
    """
    from scipy.optimize.elementwise import find_root

    def excess(y: FloatArray, /, *target: FloatArray) -> FloatArray:
        return increasing(y) - target[0]

    span, finite = float(grid[-1] - grid[0]), targets[np.isfinite(targets)]
    below, floor = _extend(increasing, float(grid[0]), -span, finite.min(initial=np.inf))
    above, ceiling = _extend(increasing, float(grid[-1]), span, finite.max(initial=-np.inf))
    grid = np.concatenate([below[::-1], grid, above])
    values = increasing(grid)
    roots = np.where(targets < values[0], floor, np.where(targets > values[-1], ceiling, np.nan))
    inside = (targets >= values[0]) & (targets <= values[-1])
    upper = np.searchsorted(values, targets[inside]).clip(1, grid.size - 1)
    if upper.size:
        roots[inside] = find_root(excess, (grid[upper - 1], grid[upper]), args=(targets[inside],)).x
    return roots


def _extend(increasing: Function, point: float, step: float, target: float) -> tuple[list[float], float]:
    """Step outwards from `point` until the function passes `target`, or stops being finite and increasing.

    Returns the points visited, and the end of the increasing branch if that was reached, or else NaN.
    """
    points: list[float] = []
    sign, value, smallest = np.sign(step), increasing(np.array([point]))[0], abs(step) * 1e-300
    while sign * value < sign * target and np.isfinite(point + step):
        if point + step == point or abs(step) < smallest:
            return points, point
        # The second point notices a turn that the step has passed over.
        near, there = increasing(np.array([point + step * (1 - 2**-10), point + step]))
        if np.isfinite(there) and sign * value <= sign * near <= sign * there:
            point, value, step = point + step, there, step * 2
            points.append(point)
        else:
            step /= 4
    return points, np.nan
