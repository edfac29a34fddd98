"""Maximising a log likelihood whose parameters may end on a boundary that nobody has stated.

A negative binomial's alpha may end at 0, and a t's degrees of freedom at infinity. Beyond such a boundary a
user's formula has no value, and next to it the formula often loses its digits. So points that are high only
by rounding error count as outside too. A parameter on a boundary is held there while the others are
maximised, and set free again if moving it inwards then gains: an active set method.
"""

from __future__ import annotations

import numpy as np

from aicext._utils.types import FloatArray
from aicext.mle.differences import Objective
from aicext.mle.numerical import Optimum, finite_or_lowest, maximize_numerically

_NOISE = 1e-6  # The most rounding error in llf that finite differences tolerate.
_JITTERS = (3e-15, 1.1e-14, 4.3e-14)
_SMALL_LOSS = 0.01  # Of log likelihood.
_MOST_ROUNDS = 4


@np.errstate(all="ignore")
def maximize_with_boundaries(
    loglike: Objective, start: FloatArray, basis: FloatArray, n_bounded: int
) -> Optimum:
    """Like `maximize_numerically`, where the last `n_bounded` directions may each end on a boundary."""
    llf, places = finite_or_lowest(loglike), np.arange(basis.shape[1])
    for _ in range(_MOST_ROUNDS):
        here = maximize_numerically(_without_noise(loglike), start, basis)
        steps = {place: _inward(llf, here, basis[:, place]) for place in places[places.size - n_bounded :]}
        held = {place: step for place, step in steps.items() if step is not None}
        if not held:
            break
        # Differences cannot be taken on the boundary itself, so the others are maximised a little inside.
        inward = np.column_stack(list(held.values()))
        margin = inward.sum(axis=1)
        inside = maximize_numerically(loglike, here.params + margin, basis[:, ~np.isin(places, list(held))])
        params = inside.params - margin
        start = max((params + size * step for step in inward.T for size in (1, 10, 100)), key=llf)
        if llf(start) < llf(params) + _SMALL_LOSS / 100 or _is_noisy(loglike, start, llf(start)):
            directions = np.hstack([inside.basis, inward])
            return Optimum(params, llf(params), directions, inside.converged, n_boundaries=len(held))
    return here


def _inward(llf: Objective, here: Optimum, direction: FloatArray) -> FloatArray | None:
    """Return a step away from a boundary that lies next to `here` along `direction`, if there is one.

    Ever longer moves are tried both ways. There is a boundary if the first to lose anything has no value.
    """

    def loses(move: FloatArray) -> bool:
        return not llf(here.params + move) > here.llf - _SMALL_LOSS

    moves = np.outer(10.0 ** np.arange(-13, 4), direction) * (1 + abs(here.params @ direction))
    for place, move in enumerate(moves):
        sides = [loses(move), loses(-move)]
        if all(sides):
            return None
        if any(sides):
            sign = -1 if sides[0] else 1
            if llf(here.params - sign * move) > -np.inf:
                return None
            # Take the longest step inwards that loses little. If none loses, the likelihood is merely flat.
            return next((far / 10 for far in sign * moves[place + 1 :] if loses(far)), None)
    return None


def _is_noisy(loglike: Objective, params: FloatArray, llf: float) -> bool:
    """Tell whether llf jumps as the parameters' last digits change, which only rounding error does."""
    jumps = [loglike(params * (1 + h)) + loglike(params * (1 - h)) - 2 * llf for h in _JITTERS]
    return bool(np.max(np.abs(jumps), where=np.isfinite(jumps), initial=0) > _NOISE + 1e-10 * abs(llf))


def _without_noise(loglike: Objective) -> Objective:
    """Return `loglike`, but −inf at a new highest point that is mere rounding error.

    A formula such as log Γ(ν + ½) − log Γ(ν) loses all its digits as ν grows, and a maximiser would seek
    out its largest error.
    """
    highest = -np.inf

    def checked(params: FloatArray) -> float:
        nonlocal highest
        llf = loglike(params)
        if llf > highest + _NOISE:
            if highest > -np.inf and _is_noisy(loglike, params, llf):
                return -np.inf
            highest = llf
        return llf

    return checked
