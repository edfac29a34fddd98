"""A lower bound on RSS plus a price for each term used, over all subsets of some terms.

For any vector w, a term with coefficients b and price s costs at least s - (√s - w'b)²: that is 0 where
b is 0, and never above s. Putting these in place of the prices leaves a quadratic in all coefficients,
and where it is convex its minimum is a lower bound. This holds whatever the vectors w (the tilts) are;
the best ones give the strongest perspective relaxation, a semidefinite programme. They are approached one
term at a time, with a log-determinant barrier that stops a term from using up all the convexity.

The quadratic is held swept: [[-H, b], [b', v]], with inverse curvature H, minimiser b and minimum v.
Term i has the rows ``starts[i]:starts[i + 1]``.
"""

import numpy as np

from aicext._utils.types import FloatArray, IntArray
from aicext.search.exact.linear.kernel.algebra import (
    add_multiple,
    add_outer,
    compiled,
    copy_into,
    padded_square,
    sweep,
)

_BARRIER = 0.02
_MOST_PASSES = 6


@compiled
def tilted(cross: FloatArray, starts: IntArray, prices: FloatArray, tilts: FloatArray) -> FloatArray:
    """Return the quadratic, not yet swept, from the cross products of the columns and the response."""
    last = len(cross) - 1
    form = padded_square(last + 1)
    for i in range(last + 1):
        copy_into(form[i], cross[i])
    for term in range(prices.size):
        for i in range(starts[term], starts[term + 1]):
            form[i, last] = form[last, i] = cross[i, last] - np.sqrt(prices[term]) * tilts[i]
            for j in range(starts[term], starts[term + 1]):
                form[i, j] -= tilts[i] * tilts[j]
    return form


@compiled
def minimum(form: FloatArray) -> float:
    return float(form[len(form) - 1, len(form) - 1])


@compiled
def safe_minimum(form: FloatArray, cross: FloatArray, prices: FloatArray) -> float:
    """Return the minimum, less more than rounding can have added to it.

    Rounding acts as a relative change of about 1e-16 in the length of each column, which reaches the minimum
    through the coefficients. Updates of H add a share of the prices, of 1e-16 times its condition number.
    """
    last = len(form) - 1
    reach, slack = np.sqrt(cross[last, last]), 0.0
    for i in range(last):
        reach += abs(form[last, i]) * np.sqrt(cross[i, i])
    for price in prices:
        slack += 1e-4 * price
    return float(minimum(form) - 1e-14 * reach * reach - slack)


@compiled
def tighten(
    form: FloatArray,
    cross: FloatArray,
    starts: IntArray,
    prices: FloatArray,
    tilts: FloatArray,
    unit: float,
    goal: float,
) -> float:
    """Give each term in turn its best tilt, for as long as the bound may yet pass `goal`. Return the bound.

    `unit` is the price of a term of one column.
    """
    row, barrier = np.empty(form.shape[1]), _BARRIER * unit
    bound, gain = safe_minimum(form, cross, prices), np.inf
    for _ in range(_MOST_PASSES):
        if not 0 <= goal - bound < 4 * gain:
            break
        for term in range(prices.size):
            start, stop, price = starts[term], starts[term + 1], prices[term]
            if stop - start == 1:
                _retilt_column(form, start, price, tilts, barrier, row)
            elif stop > start:
                _apply_tilt(form, start, stop, price, tilts, -1.0)
                solved = _solve_block(form, start, stop)
                factor = _best_tilt(-minimum(solved), price, barrier)
                for i in range(start, stop):
                    tilts[i] = factor * solved[stop - start, i - start]
                _apply_tilt(form, start, stop, price, tilts, 1.0)
        gain = safe_minimum(form, cross, prices) - bound
        bound += gain
    return bound


@compiled
def _best_tilt(gain: float, price: float, barrier: float) -> float:
    """Return f, where the best tilt is f H⁻¹b, for a term without tilt whose `gain` is b'H⁻¹b.

    With r = gain / price and u² = r f² price, which must stay below 1, the bound is a constant less
    price (1 - u √r)² / (1 - u²), and the barrier adds a multiple of log(1 - u²). Setting the slope to 0 gives
    a cubic in u, which is solved as a quadratic with the barrier's part lagging.
    """
    ratio, spare, step = gain / price, 1.0, 0.0
    for _ in range(2):
        middle = 1 + ratio + spare * barrier / price
        step = 2 / (middle + np.sqrt(middle * middle - 4 * ratio))
        spare = 1 - ratio * step * step
    return float(step / np.sqrt(price))


@compiled
def _retilt_column(
    form: FloatArray, j: int, price: float, tilts: FloatArray, barrier: float, row: FloatArray
) -> None:
    """Replace the tilt of a term of one column, in one update where a wider term takes two."""
    last, root = len(form) - 1, np.sqrt(price)
    variance, estimate = -form[j, j], form[j, last]
    # Without its tilt, and with the others at their best, the quadratic is curvature b² - 2 pull b.
    curvature, pull = 1 / variance + tilts[j] * tilts[j], estimate / variance + root * tilts[j]
    tilts[j] = pull * _best_tilt(pull * pull / curvature, price, barrier)
    curvature, pull = curvature - tilts[j] * tilts[j], pull - root * tilts[j]
    copy_into(row, form[j])
    row[last] = 0.0
    add_outer(form, (variance - 1 / curvature) / variance / variance, row)
    add_multiple(form[last], (estimate - pull / curvature) / variance, row)
    for i in range(last):
        form[i, last] = form[last, i]
    form[last, last] += estimate * estimate / variance - pull * pull / curvature


@compiled
def _apply_tilt(
    form: FloatArray, start: int, stop: int, price: float, tilts: FloatArray, sign: float
) -> None:
    """Add a term's stand-in for its price to the quadratic (sign 1), or take it away (sign -1)."""
    last = len(form) - 1
    row = np.empty(form.shape[1])
    for i in range(row.size):
        row[i] = np.sqrt(price) if i == last else 0.0
    for i in range(start, stop):
        add_multiple(row, -tilts[i], form[i])
    spread = 0.0
    for i in range(start, stop):
        spread += tilts[i] * row[i]
    add_outer(form, -sign / (1 - sign * spread), row)
    form[last, last] += sign * price


@compiled
def _solve_block(form: FloatArray, start: int, stop: int) -> FloatArray:
    """Return a matrix whose last row is H⁻¹b and then -b'H⁻¹b, for one term's part of H and b."""
    size, last = stop - start, len(form) - 1
    block = padded_square(size + 1)
    for i in range(size):
        block[i, size] = block[size, i] = form[last, start + i]
        for j in range(size):
            block[i, j] = -form[start + i, start + j]
    sweep(block)
    return block


@compiled
def weigh(
    form: FloatArray, cross: FloatArray, start: int, stop: int, price: float, tilts: FloatArray
) -> tuple[float, float, float, float]:
    """Return the bound's rise without a term and with it, its share in use, and its part in the fit.

    Without it, its coefficients are 0. With it, it pays its whole price in place of the stand-in. The rises
    are understated a little, for rounding. Its part is the sum of squares of its own fitted values.
    """
    last = len(form) - 1
    share = spread = part = 0.0
    for i in range(start, stop):
        share += tilts[i] * form[last, i] / np.sqrt(price)
        for j in range(start, stop):
            spread -= tilts[i] * form[i, j] * tilts[j]
            part += form[last, i] * cross[i, j] * form[last, j]
    if stop - start == 1:
        without = -form[last, start] * form[last, start] / form[start, start]
    else:
        without = -minimum(_solve_block(form, start, stop))
    return 0.999 * without, 0.999 * price * (1 - share) * (1 - share) / (1 + spread), share, part
