"""The compiled part of the exact linear search: the arithmetic of a batch of nodes.

A node's residuals come from the root's by orthogonal transformations, so collinearity and near-perfect fits
cost no accuracy, and no error is handed down the tree. Cross products are formed only for the relaxation,
and only of columns that are well conditioned.
"""

import numba
import numpy as np

from aicext._types import BoolArray, FloatArray, IntArray
from aicext.search.kernel_algebra import OPTIONS, compiled, copy_into, dot, padded_square, project_out, sweep
from aicext.search.kernel_relaxation import tighten, tilted, weigh

# Cross products of columns with a variance inflation below this keep half their digits.
_LARGEST_INFLATION = 1e8


def _examine(
    vectors: FloatArray,
    starts: IntArray,
    doubt: FloatArray,
    taken: BoolArray,
    free: BoolArray,
    clean: BoolArray,
    pricing: FloatArray,
    tilts: FloatArray,
    by_node: FloatArray,
    by_term: FloatArray,
) -> None:
    """Fill `by_node` and `by_term` with the fields of `Findings`, and improve `tilts`.

    A row of `pricing` holds the price of a column, the surcharge on a term, and the bound that closes the node.
    With a price of 0 the node is not relaxed.
    """
    for node in range(len(taken)):
        regressors, _ = _columns(starts, taken[node])
        columns, local = _columns(starts, free[node])
        residuals, low, high = project_out(vectors, regressors[:-1], columns, doubt)
        own_doubt = np.empty(columns.size)
        for i in range(columns.size):
            own_doubt[i] = doubt[columns[i]]
        response, table = residuals[columns.size - 1], by_term[node]
        by_node[node, 0], by_node[node, 1], by_node[node, 2] = dot(response, response), low, high
        unit, surcharge, goal = pricing[node, 0], pricing[node, 1], pricing[node, 2]
        if unit == 0 or not clean[node]:
            _add_each_term(residuals, local, own_doubt, table)
        if unit == 0:
            continue
        if not clean[node]:
            residuals = _set_aside_collinear(residuals, own_doubt, columns, local)

        cross = np.dot(residuals, residuals.T)
        prices, own_tilts = np.empty(starts.size - 1), np.empty(len(residuals) - 1)
        for term in range(prices.size):
            table[term, 2] = width = local[term + 1] - local[term]
            prices[term] = unit * width + surcharge if width > 0 else 0.0
        for i in range(own_tilts.size):
            own_tilts[i] = tilts[node, columns[i]]
        form = tilted(cross, local, prices, own_tilts)
        if not sweep(form):
            continue
        bound = tighten(form, cross, local, prices, own_tilts, unit + surcharge, goal - unit * low)
        by_node[node, 3] = bound + unit * low
        for i in range(own_tilts.size):
            tilts[node, columns[i]] = own_tilts[i]
        for term in range(prices.size):
            if prices[term] > 0 and by_node[node, 3] <= goal:
                weights = weigh(form, cross, local[term], local[term + 1], prices[term], own_tilts)
                table[term, 3], table[term, 4], table[term, 5], table[term, 6] = weights


@compiled
def _columns(starts: IntArray, terms: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the columns of some terms and then the response, and where each term starts among them."""
    columns, local = np.empty(starts[terms.size] + 1, np.intp), np.empty(starts.size, np.intp)
    count = 0
    for term in range(terms.size):
        local[term] = count
        if terms[term]:
            for column in range(starts[term], starts[term + 1]):
                columns[count] = column
                count += 1
    local[terms.size], columns[count] = count, starts[terms.size]
    return columns[: count + 1], local


@compiled
def _add_each_term(residuals: FloatArray, starts: IntArray, doubt: FloatArray, table: FloatArray) -> None:
    """Note for each free term no more than the RSS with it alone added, and the least it adds to the rank."""
    last = len(residuals) - 1
    response, places = residuals[last], np.empty(last + 1, np.intp)
    own = dot(response, response)
    for i in range(last + 1):
        places[i] = i
    for term in range(starts.size - 1):
        start, stop = starts[term], starts[term + 1]
        if start == stop:
            continue
        vector = residuals[start]
        square = dot(vector, vector)
        if stop - start == 1 and square > doubt[start] * doubt[start]:
            cross = dot(vector, response)
            table[term, 0], table[term, 1] = own * (1 - 1e-13) - cross * cross / square, 1.0
        else:
            left, rank, _ = project_out(residuals, places[start:stop], places[last:], doubt)
            table[term, 0], table[term, 1] = dot(left[0], left[0]), rank


@compiled
def _set_aside_collinear(
    residuals: FloatArray, doubt: FloatArray, columns: IntArray, starts: IntArray
) -> FloatArray:
    """Regress away the columns that nearly depend on others, and take them out of `columns` and `starts`.

    Giving every model those columns for nothing lowers both its RSS and its rank, so a bound stays valid.
    Each column that is left is far from the span of all others, so it adds 1 to the rank of any model.
    """
    floor = np.empty(doubt.size)
    for i in range(doubt.size):
        floor[i] = dot(residuals[i], residuals[i]) / _LARGEST_INFLATION + doubt[i] * doubt[i]
    # The ridge hides a column with a small part in a dependence until the others are gone, hence the loop.
    while True:
        size, cross = len(residuals), np.dot(residuals, residuals.T)
        form, aside, rest = padded_square(size), np.empty(size, np.intp), np.empty(size, np.intp)
        for i in range(size):
            copy_into(form[i], cross[i])
            form[i, i] += 1e-4 * floor[i]
        definite, left = sweep(form), 0
        for i in range(size):
            if i == size - 1 or (definite and -form[i, i] * floor[i] < 1):
                rest[left] = i
                left += 1
            else:
                aside[i - left] = i
                for term in range(starts.size):
                    starts[term] -= starts[term] > left
        if left == size:
            return residuals
        residuals = project_out(residuals, aside[: size - left], rest[:left], doubt)[0]
        for i in range(left):
            floor[i], doubt[i], columns[i] = floor[rest[i]], doubt[rest[i]], columns[rest[i]]


try:
    examine = numba.njit(cache=True, nogil=True, **OPTIONS)(_examine)
except RuntimeError:
    # Neither the installation nor the user's cache directory can be written to.
    examine = numba.njit(nogil=True, **OPTIONS)(_examine)
