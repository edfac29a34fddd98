"""The compiled branch and bound for linear models: a depth-first walk that decides one term at a time.

A node holds the residuals of its free columns and of the response, after regression on the terms it has
taken. They come from orthogonal transformations, so collinearity and near-perfect fits cost no accuracy.
"""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from aicext._types import BoolArray, FloatArray, IntArray
from aicext.search.kernel_algebra import OPTIONS, compiled, copy_into, dot, project_out
from aicext.search.kernel_bound import (
    chord_price,
    closing_height,
    draw_line,
    live_ranks,
    next_markup,
    relax,
    set_aside_collinear,
    weigh_terms,
)
from aicext.search.linear_space import DROP, FREE, IN, OUT, SCOUTED_PRICES, TAKE, Nodes, Space

# One relaxation of more columns than this would keep Ctrl-C waiting.
_WIDEST_RELAXATION = 1000
_WORK_PER_NODE = 10_000


class Fit(NamedTuple):
    """A node's regression on the terms it has taken.

    Attributes
    ----------
    vectors, doubt : ndarray
        The residuals of the free columns and of the response, and their `Space.doubt`.
    terms, starts : ndarray of int
        The free terms, and where each starts among `vectors`.
    low, high : int
        The least and the most that the rank of the taken terms can be.
    size : int
        How many terms are taken.
    """

    vectors: FloatArray
    doubt: FloatArray
    terms: IntArray
    starts: IntArray
    low: int
    high: int
    size: int


def _explore(
    space: Space, limits: FloatArray, stack: Nodes, found: BoolArray, budget: float
) -> tuple[int, int, int]:
    """Search below the first node of `stack`, until `budget` multiplications are spent or `found` is full.

    Returns how many nodes are left on the stack, how many rows of `found` now hold a subset that may
    enter the list, and how many nodes were visited.
    """
    terms = len(space.closure)
    parents = [Fit(space.vectors, space.doubt, _range(terms), space.starts, 0, 0, 0)]
    work, count, visits = 0.0, 0, 0
    while len(parents) > 0 and work < budget and count + terms < len(found):
        parent = parents.pop()
        node = len(parents)
        fit = _settle(parent, stack.states[node])
        work += _WORK_PER_NODE + 4.0 * parent.vectors.size * (2 + fit.high - parent.high)
        visits += 1
        if fit.size > space.max_terms or fit.size + fit.terms.size < space.min_terms:
            continue
        response = fit.vectors[len(fit.vectors) - 1]
        # Every superset of a perfect fit is one too, and none has a score.
        last = fit.size == space.max_terms or (dot(response, response) <= space.perfect and fit.low == fit.high)
        if last or fit.terms.size <= 1 or fit.size + 1 == space.max_terms:
            count = _report(fit, limits, stack.states[node], not last, found, count)
            continue
        children, spent = _expand(space, limits, fit, stack, node)
        work += spent
        for _ in range(children):
            parents.append(fit)
    return len(parents), count, visits


@compiled
def _range(count: int) -> IntArray:
    numbers = np.empty(count, np.intp)
    for i in range(count):
        numbers[i] = i
    return numbers


@compiled
def _settle(parent: Fit, state: NDArray[np.int8]) -> Fit:
    """Carry out the decisions that a node has made since its parent."""
    width = len(parent.vectors)
    order, doubt = np.empty(width, np.intp), np.zeros(width)
    terms, starts = np.empty(parent.terms.size, np.intp), np.empty(parent.terms.size + 1, np.intp)
    size, taken, free, columns = parent.size, 0, 0, 0
    for place in range(parent.terms.size):
        if state[parent.terms[place]] == TAKE:
            size += 1
            for column in range(parent.starts[place], parent.starts[place + 1]):
                order[taken] = column
                taken += 1
    for place in range(parent.terms.size):
        term = parent.terms[place]
        if state[term] == FREE:
            terms[free], starts[free] = term, columns
            free += 1
            for column in range(parent.starts[place], parent.starts[place + 1]):
                order[taken + columns], doubt[columns] = column, parent.doubt[column]
                columns += 1
        else:
            state[term] = IN if state[term] == TAKE else OUT
    starts[free], order[taken + columns] = columns, width - 1
    vectors, low, high = project_out(parent.vectors, order[: taken + columns + 1], taken, parent.doubt)
    return Fit(vectors, doubt, terms[:free], starts[: free + 1], parent.low + low, parent.high + high, size)


@compiled
def _report(
    fit: Fit, limits: FloatArray, state: NDArray[np.int8], one_more: bool, found: BoolArray, count: int
) -> int:
    """Add to `found` the node's own model, and perhaps those with one more term, if they may enter."""
    response = fit.vectors[len(fit.vectors) - 1]
    own = dot(response, response)
    for place in range(-1, fit.terms.size if one_more else 0):
        rss, low, high = (own, 0, 0) if place < 0 else _with_term(fit, place, own)
        enters = False
        for rank in range(fit.low + low, fit.high + high + 1):
            enters |= rss <= limits[rank]
        if enters:
            for term in range(state.size):
                found[count, term] = state[term] == IN or (place >= 0 and term == fit.terms[place])
            count += 1
    return count


@compiled
def _with_term(fit: Fit, place: int, own: float) -> tuple[float, int, int]:
    """Return no more than the RSS with one free term added, and the least and most that it adds to the rank."""
    start, width, last = fit.starts[place], fit.starts[place + 1] - fit.starts[place], len(fit.vectors) - 1
    square = dot(fit.vectors[start], fit.vectors[start])
    if width == 1 and square > fit.doubt[start] * fit.doubt[start]:
        cross = dot(fit.vectors[start], fit.vectors[last])
        return own * (1 - 1e-13) - cross * cross / square, 1, 1
    order = np.empty(width + 1, np.intp)
    for i in range(width + 1):
        order[i] = start + i if i < width else last
    residuals, low, high = project_out(fit.vectors, order, width, fit.doubt)
    return dot(residuals[0], residuals[0]), low, high


@compiled
def _expand(space: Space, limits: FloatArray, fit: Fit, stack: Nodes, node: int) -> tuple[int, float]:
    """Bound a node and put its children in its place. Return how many there are, and the work done."""
    width, room, need = len(fit.vectors) - 1, space.max_terms - fit.size, space.min_terms - fit.size
    widest = 0
    for place in range(fit.terms.size):
        widest = max(widest, fit.starts[place + 1] - fit.starts[place])
    low = fit.low + (max(need, 0) if stack.clean[node] else 0)
    first, last = live_ranks(stack.least[node], limits, low, fit.high + min(width, room * widest))
    if last < first:
        return 0, 0.0
    if fit.low + width >= space.saturated or width > _WIDEST_RELAXATION:
        return _branch(space, stack, node, _most_promising(fit, fit.starts[:1]), True), 0.0
    return _expand_by_relaxation(space, limits, fit, stack, node, chord_price(limits, first, last))


@compiled
def _expand_by_relaxation(
    space: Space, limits: FloatArray, fit: Fit, stack: Nodes, node: int, unit: float
) -> tuple[int, float]:
    width, room, need = len(fit.vectors) - 1, space.max_terms - fit.size, space.min_terms - fit.size
    vectors, positions, passes = fit.vectors, _range(width), 0
    if not stack.clean[node]:
        vectors, positions = set_aside_collinear(fit.vectors, fit.doubt)
        stack.clean[node], passes = positions.size == width, 3
    starts, columns = _layout(space, fit, positions)
    # A model has between `need` and `room` more terms, so the surcharge on them is at most `allowance`.
    markup = stack.markup[node] if stack.clean[node] else max(stack.markup[node], 1.0)
    unit *= SCOUTED_PRICES[stack.scouting[node]]
    allowance = unit * (markup - 1) * (room if markup > 1 else max(need, 0))
    prices, tilts = np.empty(fit.terms.size), np.empty(columns.size)
    for place in range(prices.size):
        prices[place] = unit * (starts[place + 1] - starts[place] + markup - 1)
    for i in range(columns.size):
        tilts[i] = stack.tilts[node, columns[i]]

    cross = vectors @ vectors.T
    goal = closing_height(stack.least[node], limits, unit, fit.low) + allowance
    form, bound, made = relax(cross, starts, prices, tilts, unit * markup, goal)
    work = float(passes + made) * width * width * width
    if bound > goal:
        return 0, work
    if not bound <= goal:
        return _branch(space, stack, node, _most_promising(fit, starts[:1]), True), work
    draw_line(stack.least[node], bound - allowance, unit, fit.low)
    for i in range(columns.size):
        stack.tilts[node, columns[i]] = tilts[i]

    weights = weigh_terms(form, cross, starts, prices, tilts)
    state, in_use = stack.states[node], 0.0
    for place in range(prices.size):
        in_use += weights[place, 2]
        for held in range(2):
            if bound + weights[place, held] > goal and not _decide(space, state, fit.terms[place], held == 0):
                return 0, work
    if SCOUTED_PRICES[stack.scouting[node]] == 1:
        stack.markup[node] = next_markup(markup, in_use, need, room)
    if stack.scouting[node] > 0:
        stack.scouting[node] -= 1
        return 1, work
    if not stack.clean[node]:
        return _branch(space, stack, node, _most_promising(fit, starts), True), work
    best = -1
    for place in range(prices.size):
        if state[fit.terms[place]] == FREE and (best < 0 or weights[place, 3] > weights[best, 3]):
            best = place
    return _branch(space, stack, node, fit.terms[best], weights[best, 2] > 0.5), work


@compiled
def _layout(space: Space, fit: Fit, positions: IntArray) -> tuple[IntArray, IntArray]:
    """For some of the free columns, return where each term starts among them, and their places in `space`."""
    starts, columns = np.empty(fit.starts.size, np.intp), np.empty(positions.size, np.intp)
    i = starts[0] = 0
    for place in range(fit.terms.size):
        while i < positions.size and positions[i] < fit.starts[place + 1]:
            columns[i] = space.starts[fit.terms[place]] + positions[i] - fit.starts[place]
            i += 1
        starts[place + 1] = i
    return starts, columns


@compiled
def _most_promising(fit: Fit, priced: IntArray) -> int:
    """Return the term with the column that explains most alone, of those that have columns not `priced`."""
    response = fit.vectors[len(fit.vectors) - 1]
    best, most = 0, -1.0
    for place in range(fit.terms.size):
        start, stop = fit.starts[place], fit.starts[place + 1]
        if priced.size > 1 and priced[place + 1] - priced[place] == stop - start:
            continue
        for column in range(start, stop):
            vector = fit.vectors[column]
            cross = dot(vector, response)
            gain = cross * cross / (dot(vector, vector) + fit.doubt[column] * fit.doubt[column])
            if gain > most:
                best, most = place, gain
    return int(fit.terms[best])


@compiled
def _branch(space: Space, stack: Nodes, node: int, term: int, take_first: bool) -> int:
    """Split a node on a term, with the child to visit first on top. Return how many nodes stand for it."""
    if stack.states[node, term] != FREE:
        return 1
    for other in range(stack.states.shape[1]):
        stack.states[node + 1, other] = stack.states[node, other]
    copy_into(stack.least[node + 1], stack.least[node])
    copy_into(stack.tilts[node + 1], stack.tilts[node])
    stack.markup[node + 1], stack.clean[node + 1] = stack.markup[node], stack.clean[node]
    stack.scouting[node + 1] = stack.scouting[node] = 0
    # Decisions spread as soon as they are made, so a term that is still free can go either way.
    _decide(space, stack.states[node], term, not take_first)
    _decide(space, stack.states[node + 1], term, take_first)
    return 2


@compiled
def _decide(space: Space, state: NDArray[np.int8], term: int, take: bool) -> bool:
    """Take or drop a term, with all that the rules make follow. Tell whether that agrees with `state`."""
    for other in range(state.size):
        if take and space.closure[term, other]:
            choice, settled = TAKE, IN
        elif space.excludes[term, other] if take else space.closure[other, term]:
            choice, settled = DROP, OUT
        else:
            continue
        if state[other] == FREE:
            state[other] = choice
        elif state[other] != choice and state[other] != settled:
            return False
    return True


try:
    explore = numba.njit(cache=True, nogil=True, **OPTIONS)(_explore)
except RuntimeError:
    # Neither the installation nor the user's cache directory can be written to.
    explore = numba.njit(nogil=True, **OPTIONS)(_explore)
