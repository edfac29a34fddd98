"""A response g(y) brought back to the scale of y: its Jacobian and its inverse.

If a model gives g(y) the density f, it gives y the density f(g(y)) |g'(y)|. So adding the sum of log|g'(y)|
to its log likelihood makes it comparable with a model of y (Box and Cox, 1964). That holds only if g is
smooth, strictly monotone and applied to each row alone. g is the user's code, so each is checked by
calling it.

References
----------
Box, G. E. P. and Cox, D. R. (1964). An analysis of transformations. JRSS B 26, 211-252.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext._utils.types import FloatArray
from aicext.design.factors.expressions import Expression
from aicext.design.factors.factor import Factor
from aicext.design.frames.conversion import Values
from aicext.design.frames.table import Table, alike, is_numeric
from aicext.design.scales.bisection import inverse, largest_jump
from aicext.design.values import Response
from aicext.errors import AicextError, IncomparableError
from aicext.mle.differences import extrapolated_derivative

_EPSILON = float(np.finfo(np.float64).eps)
_GRID_SIZE = 256
_LARGEST_ERROR = 1e-7
_LARGEST_JUMP = 1e-6
_NOT_ELEMENTWISE = "its value in a row depends on the other rows, or on something that has changed"
_NOT_MONOTONE = "it is not strictly monotone over the range of the data"


@dataclass(frozen=True)
class JacobianSummary:
    """What some rows show of g. Two of these merge, so no step needs all the rows at once.

    Attributes
    ----------
    total : float
        The sum of log|g'(y)|.
    total_weight, at_minimum : float
        The number of rows, and of those with the least y, counted by their frequency weights.
    grid : ndarray
        Some sorted values of y that include the extremes.
    singular_at : float or None
        A y at which g' is zero, infinite or undefined, if there is one.
    """

    total: float
    total_weight: float
    at_minimum: float
    grid: FloatArray
    singular_at: float | None

    def merge(self, other: JacobianSummary) -> JacobianSummary:
        grid = _thin(np.union1d(self.grid, other.grid))
        at_minimum = sum(part.at_minimum for part in (self, other) if part.grid[0] == grid[0])
        singular_at = other.singular_at if self.singular_at is None else self.singular_at
        return JacobianSummary(
            self.total + other.total, self.total_weight + other.total_weight, at_minimum, grid, singular_at
        )

    @property
    def piled_up(self) -> bool:
        """Whether more rows share the minimum than rounding explains. Two zeros are enough."""
        return self.at_minimum >= (2 if self.grid[0] == 0 else 3 + 0.05 * self.total_weight)


def _thin(ordered: FloatArray) -> FloatArray:
    """Keep a few hundred evenly spaced entries, the first and last among them."""
    return ordered[np.linspace(0, ordered.size - 1, min(ordered.size, _GRID_SIZE)).round().astype(np.intp)]


@dataclass(frozen=True)
class ResponseScale:
    """A left side seen as a function g of one column. `expression` is None if it does not give numbers."""

    code: str
    column: str | None
    expression: Expression | None
    is_identity: bool

    @classmethod
    def of(cls, response: Response, factor: Factor) -> ResponseScale:
        """Return the scale of a design's response, given its first factor."""
        numeric = response.levels is None
        is_identity = response.column is not None and factor.expression.is_column
        return cls(response.code, response.column, factor.expression if numeric else None, is_identity)

    def refusal(self, reason: str) -> IncomparableError:
        """The error for a left side that has no Jacobian."""
        return IncomparableError(
            f"The left side {self.code!r} cannot be compared with a different one: {reason}. Only smooth, "
            "monotone, elementwise functions of one column can be. Give all candidates the same left side."
        )

    def require_column(self) -> str:
        """Return the one column that the left side is a function of."""
        if self.column is None:
            raise self.refusal("it is not one function of one column")
        return self.column

    def __call__(self, y: FloatArray) -> FloatArray:
        """Return g(y), with NaN outside its domain."""
        column = self.require_column()
        if self.expression is None:
            raise self.refusal("it gives labels rather than numbers")
        if self.expression.steps:
            raise self.refusal(_NOT_ELEMENTWISE)
        try:
            values = self.expression.evaluate(Table(pd.RangeIndex(y.size), {column: y}), {}).values
            return np.asarray(values, dtype=np.float64).reshape(y.size)
        except ValueError:
            # Some functions raise, rather than return NaN, for a value outside their domain.
            return np.full(y.size, np.nan)

    def jacobian(self, y: Values, transformed: FloatArray) -> FloatArray:
        """Return log|g'(y)| for all rows, given the values that were fitted for g(y)."""
        if self.is_identity:
            return np.zeros(len(y))
        found, logs = self.measure(y, transformed, None)
        affine = self._check_whole(found)
        return logs if affine is None else np.full(len(y), affine)

    def total(self, found: JacobianSummary) -> float:
        """Return the sum of log|g'(y)| over all the rows that were measured."""
        affine = self._check_whole(found)
        return found.total if affine is None else affine * found.total_weight

    def measure(
        self, y: Values, transformed: FloatArray, freq: FloatArray | None
    ) -> tuple[JacobianSummary, FloatArray]:
        """Return what some rows show of g, and their log|g'(y)|. They hold only if `_check_whole` passes."""
        if not is_numeric(y):
            raise self.refusal(f"the column {self.column!r} does not hold numbers")
        points, place = np.unique(np.asarray(y, dtype=np.float64), return_inverse=True)
        values = self(points)
        if not (alike(values[place], transformed) and self._is_elementwise(points, values)):
            raise self.refusal(_NOT_ELEMENTWISE)
        with np.errstate(all="ignore"):
            d1, error = extrapolated_derivative(self, points)
            logs = np.log(np.abs(d1))[place]
        singular = ~(error < _LARGEST_ERROR)
        if not singular.any():
            self._check_monotone(values * np.sign(d1[0]), d1 * d1[0] >= 0)
        freq = np.ones(len(y)) if freq is None else freq
        total = np.nan if singular.any() else float((freq * logs).sum())
        singular_at = float(points[singular.argmax()]) if singular.any() else None
        at_minimum = float(freq[place == 0].sum())
        return JacobianSummary(total, float(freq.sum()), at_minimum, _thin(points), singular_at), logs

    def _is_elementwise(self, ordered: FloatArray, values: FloatArray) -> bool:
        """Try g on two subsets, one without the least value and one, reversed, without the greatest."""
        return all(alike(self(ordered[some]), values[some]) for some in (np.s_[1::2], np.s_[-2::-2]))

    def _check_monotone(self, increasing: FloatArray, *also: Values) -> None:
        noise = 8 * _EPSILON * np.abs(increasing).max()
        if not ((np.diff(increasing) >= -noise).all() and all(np.all(condition) for condition in also)):
            raise self.refusal(_NOT_MONOTONE)

    def _check_whole(self, found: JacobianSummary) -> float | None:
        """Refuse what only all rows together can show. Return log|g'| if g is affine."""
        # Points between the data are tried too, at a share of each gap that is no round number.
        grid = np.union1d(found.grid, found.grid[:-1] + np.diff(found.grid) / np.e)
        values = self(grid)
        rise = values[-1] - values[0]
        self._check_monotone(values * np.sign(rise), np.isfinite(values), rise != 0)
        noise = 16 * _EPSILON * np.abs(values).max()
        line = values[0] + rise * ((grid - grid[0]) / (grid[-1] - grid[0]))
        # Over a very narrow range any g looks straight, and then the derivatives are more accurate.
        secant_is_best = noise < 1e-13 * abs(rise) or found.singular_at is not None or found.piled_up
        if np.abs(values - line).max() <= noise and secant_is_best:
            return float(np.log(abs(rise)) - np.log(grid[-1] - grid[0]))
        if found.piled_up:
            raise IncomparableError(
                f"The left side {self.code!r} cannot be compared with a different one: {self.column!r} is "
                f"piled up at its minimum ({found.at_minimum:,.0f} of {found.total_weight:,.0f} rows are "
                f"{grid[0]:g}), so a transform such as log(y + c) would win just by shrinking c. Use a "
                "model for counts or for zeros (family=), or give all candidates the same left side."
            )
        if found.singular_at is not None:
            raise self.refusal(
                f"its slope is zero, infinite or undefined at {self.column} = {found.singular_at:g}"
            )
        if not largest_jump(self, grid) <= _LARGEST_JUMP * abs(rise) + noise:
            raise self.refusal("it has a step")
        return None

    def invert(self, values: ArrayLike, original: Callable[[], Values]) -> FloatArray:
        """Return the y at which g takes `values`, on the branch that holds the `original` data."""
        targets = np.array(values, dtype=np.float64)
        if self.is_identity:
            return targets
        if self.expression is not None and self.expression.function in _INVERSES:
            with np.errstate(over="ignore"):
                return np.asarray(_INVERSES[self.expression.function](targets))
        y = original()
        if not is_numeric(y):
            raise AicextError(
                f"The left side {self.code!r} has no inverse: {self.column!r} does not hold numbers."
            )
        grid = _thin(np.unique(np.asarray(y, dtype=np.float64)))
        at_grid = self(grid)
        sign = np.sign(at_grid[-1] - at_grid[0])
        if not self._is_elementwise(grid, at_grid):
            raise self.refusal(_NOT_ELEMENTWISE)
        self._check_monotone(sign * at_grid, sign != 0)
        with np.errstate(all="ignore"):
            return inverse(lambda y: sign * self(y), grid, sign * targets.ravel()).reshape(targets.shape)


_INVERSES: dict[object, Callable[[FloatArray], FloatArray]] = {
    np.log: np.exp,
    np.log1p: np.expm1,
    np.log2: np.exp2,
    np.log10: lambda values: 10.0**values,
    np.sqrt: lambda values: np.square(np.maximum(values, 0)),
}
