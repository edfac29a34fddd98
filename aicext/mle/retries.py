"""Two slower methods for a single fit that plain Newton steps could not finish.

Both still run `newton`: one on rescaled columns, for a Hessian that is singular in rounding, and one behind
a barrier, for a maximum on a limit of the link's range, such as a Poisson mean of 0 under the identity link.

References
----------
Boyd, S. and Vandenberghe, L. (2004). Convex Optimization, chapter 11.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aicext._utils.matrices import block_diagonal, solve
from aicext._utils.types import BoolArray, FloatArray
from aicext.mle.batch import Batch
from aicext.mle.density import Density, Derivatives, Predictors
from aicext.mle.newton import Solutions, gain_from_rounding, newton
from aicext.mle.starts import default_start
from aicext.mle.status import Status, failed

_MOST_RESCALING = 1e4  # More would raise a column's rounding errors to a regressor of their own.


def maximize_rescaled(alone: Batch, start: FloatArray, *, patient: bool = False) -> Solutions:
    """Maximise in columns that are rotated and scaled until the curvature is alike in all directions.

    Under separation the curvature in some directions is so small that rounding hides it beside the rest.
    """
    solution = Solutions.failures(start)
    for _ in range(3):
        here = alone.expand(solution.params)
        if not np.isfinite(here.llf[0]):
            break
        changes = [_rescaling(here.curvature[0, span, span], alone.free[0, span]) for span in alone.spans]
        change = block_diagonal(changes)
        exogs = tuple(exog @ part for exog, part in zip(alone.exogs, changes, strict=True))
        rescaled = replace(alone, exogs=exogs, free=np.ones((1, change.shape[1]), dtype=bool))
        # The columns of `change` are orthogonal, so this is its inverse.
        reached = newton(rescaled, solution.params @ (change / (change**2).sum(axis=0)), patient=patient)
        if reached.status[0] == Status.OK:
            # A peak so flat that rounding alone could have made it is a false one.
            variances = np.vecdot(solve(rescaled.expand(reached.params).curvature, change), change)
            if variances[alone.spans[0]].max(initial=0) * gain_from_rounding(alone, here)[0] > 1:
                reached.status[0] = Status.SEPARATED
        solution = replace(reached, params=reached.params @ change.T)
        if not (solution.singular[0] and reached.llf[0] - here.llf[0] > 1e-8):
            break
    return solution


def _rescaling(curvature: FloatArray, free: BoolArray) -> FloatArray:
    values, vectors = np.linalg.eigh(curvature[np.ix_(free, free)])
    change = np.zeros((free.size, values.size))
    change[free] = vectors * np.fmin(np.sqrt(np.abs(values).max(initial=0) / np.abs(values)), _MOST_RESCALING)
    return change


def maximize_within_limits(alone: Batch, start: FloatArray) -> Solutions:
    """Maximise behind an ever weaker barrier, each time from the last maximum, until llf stops rising."""
    rough = alone.density.start(alone.endog[0], alone.weights)[0]
    low, high = alone.density.limits
    width = float(np.median(np.minimum(rough - low, high - rough)))
    solution = Solutions.failures(start)
    params = _interior_point(alone, width)
    if params is None:
        return solution
    for strength in 10.0 ** -np.arange(0.0, 13.0):
        reached = maximize_rescaled(replace(alone, density=_Barrier(alone.density, strength, width)), params)
        llf = alone.llf(reached.params)
        if not np.isfinite(llf[0]):
            break
        gained, params = llf[0] - solution.llf[0], reached.params
        close = strength < 1e-3 and gained < 1e-5 + 1e-12 * abs(llf[0])
        status = (reached.status & Status.SEPARATED) | (Status.BOUNDARY if close else Status.NO_MAXIMUM)
        # A run that fails also gains nothing. That shows convergence only once the barrier hardly matters.
        if failed(reached.status)[0] and strength > 1e-6:
            status |= Status.NO_MAXIMUM
        solution = Solutions(params, llf, status, reached.singular)
        if close and gained < 1e-8:
            break
    # The maximum may lie inside the range after all, and then needs no flag.
    solution.keep_higher(np.array([0]), maximize_rescaled(alone, solution.params))
    return solution


def _interior_point(alone: Batch, width: float) -> FloatArray | None:
    """Return parameters that keep the first predictor up to `width` inside its limits, if any do."""
    from scipy.optimize import linprog

    params = default_start(alone)
    if np.isfinite(alone.llf(params)[0]):
        return params
    rows, columns = alone.counts[0] > 0, np.flatnonzero(alone.free[0, alone.spans[0]])
    exog = alone.exogs[0][np.ix_(rows, columns)]
    offset = np.zeros(len(exog)) if alone.offset is None else alone.offset[rows]
    sides = [
        (sign, limit) for sign, limit in zip((-1, 1), alone.density.limits, strict=True) if np.isfinite(limit)
    ]
    # A linear program maximises the margin, which is the last variable, in units of `width`.
    program = linprog(
        np.append(np.zeros(columns.size), -1.0),
        A_ub=np.vstack([np.column_stack([sign * exog, np.ones(len(exog))]) for sign, _ in sides]),
        b_ub=np.concatenate([sign * (limit - offset) / width for sign, limit in sides]),
        bounds=[(None, None)] * columns.size + [(0, 1)],
    )
    if program.x is None:
        return None
    params[0, columns] = program.x[:-1] * width
    return params


@dataclass(frozen=True)
class _Barrier(Density):
    """A density plus ``strength * log(d / (d + width))`` for the distance d to each limit.

    Unlike log d, that barrier is bounded above, so it drives no predictor to infinity.
    """

    inner: Density
    strength: float
    width: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "measure", self.inner.measure)

    @property
    def unitless(self) -> bool:
        return self.inner.unitless

    @property
    def limits(self) -> tuple[float, float]:
        return self.inner.limits

    def _distances(self, eta: Predictors) -> list[tuple[int, FloatArray]]:
        sides = zip((1, -1), self.limits, strict=True)
        return [(sign, sign * (eta[0] - limit)) for sign, limit in sides if np.isfinite(limit)]

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        barrier = sum(np.log1p(self.width / distance) for _, distance in self._distances(eta))
        return self.inner.logpdf(endog, eta, weights) - self.strength * barrier

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        first, second = self.inner.derivatives(endog, eta, weights)
        for sign, distance in self._distances(eta):
            near, far = 1 / distance, 1 / (distance + self.width)
            first[0] = first[0] + sign * self.strength * (near - far)
            second[0][0] = second[0][0] - self.strength * (near**2 - far**2)
        return first, second

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return self.inner.start(endog, weights)

    def mean(self, eta: Predictors) -> FloatArray:
        return self.inner.mean(eta)

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        return self.inner.sample(eta, weights, rng)
