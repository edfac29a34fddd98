"""Climbing a user's formula, whose parameters may end at the limit of their range, where it loses digits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from aicext._utils.types import FloatArray
from aicext.mle.numerical import Objective, Optimum, finite_or_lowest, maximize_numerically

_ROUGHNESS = 1e-6  # Rounding error that differences can still bear.
_JITTERS = (3e-15, 1.1e-14, 4.3e-14)
_NEAR = 0.01  # A loss of log likelihood that is still next to an edge.
_MOST_ROUNDS = 4


@np.errstate(all="ignore")
def climb_to_edges(loglike: Objective, start: FloatArray, basis: FloatArray, bounded: int) -> Optimum:
    """Like `maximize_numerically`, where the last `bounded` directions may each run into a limit."""
    height, places = finite_or_lowest(loglike), np.arange(basis.shape[1])
    for _ in range(_MOST_ROUNDS):
        here = maximize_numerically(_without_noise(loglike), start, basis)
        steps = {place: _inward(height, here, basis[:, place]) for place in places[places.size - bounded :]}
        blocked = {place: step for place, step in steps.items() if step is not None}
        if not blocked:
            break
        # An edge stalls every direction that leans on it, so the others climb alone, a little inside.
        inward = np.column_stack(list(blocked.values()))
        retreat = inward.sum(axis=1)
        inside = maximize_numerically(
            loglike, here.params + retreat, basis[:, ~np.isin(places, list(blocked))]
        )
        edge = inside.params - retreat
        leaps = [edge + size * step for step in inward.T for size in (1, 10, 100)]
        start = max(leaps, key=height)
        if height(start) < height(edge) + _NEAR / 100 or _is_rough(loglike, start, height(start)):
            directions = np.hstack([inside.basis, inward])
            return replace(inside, params=edge, llf=height(edge), basis=directions, edges=len(blocked))
    return here


def _inward(height: Objective, here: Optimum, direction: FloatArray) -> FloatArray | None:
    """Return a step away from a limit that lies next to `here` in this direction, if there is one."""

    def falls(move: FloatArray) -> bool:
        return not height(here.params + move) > here.llf - _NEAR

    moves = np.outer(10.0 ** np.arange(-13, 4), direction) * (1 + abs(here.params @ direction))
    for place, move in enumerate(moves):
        sides = [falls(move), falls(-move)]
        if all(sides):
            return None
        if any(sides):
            sign = -1 if sides[0] else 1
            if height(here.params - sign * move) > -np.inf:
                return None
            # Far out on a plateau, nothing is lost the other way either.
            return next((far / 10 for far in sign * moves[place + 1 :] if falls(far)), None)
    return None


def _is_rough(loglike: Objective, params: FloatArray, llf: float) -> bool:
    """Tell rounding error from a true value, which does not bend as the parameters' last digits change."""
    bends = [loglike(params * (1 + h)) + loglike(params * (1 - h)) - 2 * llf for h in _JITTERS]
    return bool(np.max(np.abs(bends), where=np.isfinite(bends), initial=0) > _ROUGHNESS + 1e-10 * abs(llf))


def _without_noise(loglike: Objective) -> Objective:
    """Return `loglike`, but −inf at a new record that is mere rounding error.

    A formula such as log Γ(ν + ½) − log Γ(ν) loses all its digits as ν grows, and a climb would pick the
    luckiest error.
    """
    record = -np.inf

    def checked(params: FloatArray) -> float:
        nonlocal record
        llf = loglike(params)
        if llf > record + _ROUGHNESS:
            if record > -np.inf and _is_rough(loglike, params, llf):
                return -np.inf
            record = llf
        return llf

    return checked
