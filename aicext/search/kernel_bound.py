"""Bound one node of the search, and see what that settles about its free terms.

A model of rank k can enter the list only if its RSS is at most ``limits[k]``. If all subsets of a node have
RSS + price × rank ≥ v, then v − price × k is below every RSS at rank k. Each relaxation draws such a line,
a node keeps the highest of its own and its ancestors', and it is closed once they pass the limit at every
rank it can reach. So the criterion may have any shape, and the price decides only how good the line is.
"""

import numpy as np

from aicext._types import FloatArray, IntArray
from aicext.search.kernel_algebra import compiled, copy_into, padded_square, project_out, sweep
from aicext.search.kernel_relaxation import (
    explained,
    minimum,
    rises,
    safe_minimum,
    share_in_use,
    tighten,
    tilted,
)

_BARRIER = 0.02
_MOST_PASSES = 6
# Cross products of columns with a variance inflation below this keep half their digits.
_LARGEST_INFLATION = 1e8


@compiled
def set_aside_collinear(vectors: FloatArray, doubt: FloatArray) -> tuple[FloatArray, IntArray]:
    """Regress away the columns that nearly depend on others; return the rest and their positions.

    Giving every model those columns for nothing lowers both its RSS and its rank, so a bound stays valid.
    Each column that is left is far from the span of all others, so it adds 1 to the rank of any model.
    """
    width = len(vectors) - 1
    positions, floor = np.empty(width + 1, np.intp), np.empty(width + 1)
    cross = vectors @ vectors.T
    for i in range(width + 1):
        positions[i], floor[i] = i, max(cross[i, i] / _LARGEST_INFLATION, doubt[i] * doubt[i])
    rest, taken = vectors, 0
    while True:
        # The ridge hides a column with a small part in a dependence until the others are gone.
        form = padded_square(len(rest))
        for i in range(len(rest)):
            copy_into(form[i], cross[i])
            form[i, i] += 1e-4 * floor[positions[taken + i]]
        definite, before = sweep(form), taken
        for i in range(width - before):
            position = positions[before + i]
            if not (definite and -form[i, i] * floor[position] < 1):
                for j in range(before + i, taken, -1):
                    positions[j] = positions[j - 1]
                positions[taken] = position
                taken += 1
        if taken == before:
            return rest, positions[taken:width]
        rest = project_out(vectors, positions, taken, doubt)[0]
        cross = rest @ rest.T


@compiled
def live_ranks(least: FloatArray, limits: FloatArray, low: int, high: int) -> tuple[int, int]:
    """Close the ranks outside `low` to `high`, and return the first and last at which a model may enter."""
    first, last = limits.size, -1
    for rank in range(limits.size):
        if rank < low or rank > high:
            least[rank] = np.inf
        elif least[rank] <= limits[rank]:
            first, last = min(first, rank), rank
    return first, last


@compiled
def chord_price(limits: FloatArray, first: int, last: int) -> float:
    """Return the RSS that a column is worth, on average over the live ranks."""
    last = min(max(last, first + 1), limits.size - 1)
    return float(max((limits[first] - limits[last]) / max(last - first, 1), 1e-9 * limits[first]))


@compiled
def closing_height(least: FloatArray, limits: FloatArray, price: float, rank: int) -> float:
    """Return the height at `rank` above which a line with slope −`price` closes the node."""
    height = -np.inf
    for k in range(rank, limits.size):
        if least[k] <= limits[k]:
            height = max(height, limits[k] + price * (k - rank))
    return float(height)


@compiled
def draw_line(least: FloatArray, height: float, price: float, rank: int) -> None:
    for k in range(rank, least.size):
        if height - price * (k - rank) > least[k]:
            least[k] = height - price * (k - rank)


@compiled
def relax(
    cross: FloatArray, starts: IntArray, prices: FloatArray, tilts: FloatArray, unit: float, goal: float
) -> tuple[FloatArray, float, int]:
    """Raise the bound while it may yet pass `goal`. Return the quadratic, the bound and the passes made."""
    form = tilted(cross, starts, prices, tilts)
    while not sweep(form):
        # Rounding has spoilt the inherited tilts. Without any, the columns are well conditioned.
        longest = 0.0
        for i in range(tilts.size):
            longest, tilts[i] = max(longest, abs(tilts[i])), 0.0
        if longest == 0:
            return form, np.nan, 1
        form = tilted(cross, starts, prices, tilts)
    passes, gain = 1, np.inf
    while passes <= _MOST_PASSES and 0 <= goal - safe_minimum(form, cross, prices) < 4 * gain:
        before = minimum(form)
        tighten(form, starts, prices, tilts, _BARRIER * unit)
        passes, gain = passes + 1, minimum(form) - before
    return form, safe_minimum(form, cross, prices), passes


@compiled
def weigh_terms(
    form: FloatArray, cross: FloatArray, starts: IntArray, prices: FloatArray, tilts: FloatArray
) -> FloatArray:
    """Return a row per term: the bound's rise without it and with it, its share in use, and its urgency.

    The term to branch on is one that carries much of the fit without being wholly used. That favours
    collinear terms, and once those are settled the others leave more room for tilts.
    """
    weights = np.zeros((prices.size, 4))
    for term in range(prices.size):
        start, stop, price = starts[term], starts[term + 1], prices[term]
        if stop > start:
            weights[term, 0], weights[term, 1] = rises(form, start, stop, price, tilts)
            weights[term, 2] = share = min(max(share_in_use(form, start, stop, price, tilts), 0.0), 1.0)
            weights[term, 3] = explained(form, cross, start, stop) * (1.01 - share)
    return weights


@compiled
def next_markup(markup: float, in_use: float, need: int, room: int) -> float:
    """Move the price of a term toward that at which the relaxation uses an allowed number of terms."""
    if markup > 1 or (markup == 1 and in_use > room):
        return max(markup * (in_use + 1) / (room + 1), 1.0)
    return min(max(markup * (in_use + 1) / (max(need, 0) + 1), 0.01), 1.0)
