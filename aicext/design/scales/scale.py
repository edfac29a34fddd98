"""A response g(y) brought back to the scale of y: its Jacobian and its inverse."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext._utils.types import FloatArray
from aicext.design.factors.expressions import Expression
from aicext.design.factors.factor import Factor, alike
from aicext.design.frames.table import Table, Values, is_numeric
from aicext.design.scales.bisection import EPSILON, inverse, largest_jump, slopes
from aicext.design.values import Response
from aicext.errors import AicextError, IncomparableError

_LANDMARKS = 256
_LARGEST_ERROR = 1e-7
_LARGEST_JUMP = 1e-6
_NOT_ELEMENTWISE = "its value in a row depends on the other rows, or on something that has changed"
_NOT_MONOTONE = "it is not strictly monotone over the range of the data"


@dataclass(frozen=True)
class Slopes:
    """What some rows show of g. Two of these merge, so no step needs all the rows at once.

    `landmarks` are sorted values of y that include the extremes, `at_minimum` is the mass of the lowest,
    and `unsettled` is a y at which the slope is zero, infinite or undefined, if there is one.
    """

    total: float
    mass: float
    at_minimum: float
    landmarks: FloatArray
    unsettled: float | None

    def merge(self, other: Slopes) -> Slopes:
        landmarks = _thin(np.union1d(self.landmarks, other.landmarks))
        at_minimum = sum(part.at_minimum for part in (self, other) if part.landmarks[0] == landmarks[0])
        unsettled = other.unsettled if self.unsettled is None else self.unsettled
        return Slopes(self.total + other.total, self.mass + other.mass, at_minimum, landmarks, unsettled)

    @property
    def piled_up(self) -> bool:
        """Whether more rows share the minimum than rounding explains. Two zeros are enough."""
        return self.at_minimum >= (2 if self.landmarks[0] == 0 else 3 + 0.05 * self.mass)


def _thin(ordered: FloatArray) -> FloatArray:
    return ordered[np.linspace(0, ordered.size - 1, min(ordered.size, _LANDMARKS)).round().astype(np.intp)]


@dataclass(frozen=True)
class Scale:
    """A left side seen as a function g of one column. `expression` is None if it does not give numbers."""

    code: str
    column: str | None
    expression: Expression | None
    is_identity: bool

    @classmethod
    def of(cls, response: Response, factor: Factor) -> Scale:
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
        affine = self._judge(found)
        return logs if affine is None else np.full(len(y), affine)

    def total(self, found: Slopes) -> float:
        """Return the sum of log|g'(y)| over all the rows that were measured."""
        affine = self._judge(found)
        return found.total if affine is None else affine * found.mass

    def measure(
        self, y: Values, transformed: FloatArray, freq: FloatArray | None
    ) -> tuple[Slopes, FloatArray]:
        """Return what some rows show of g, and their log|g'(y)|. It is not valid until all are judged."""
        if not is_numeric(y):
            raise self.refusal(f"the column {self.column!r} does not hold numbers")
        points, place = np.unique(np.asarray(y, dtype=np.float64), return_inverse=True)
        values = self(points)
        if not (alike(values[place], transformed) and self._is_elementwise(points, values)):
            raise self.refusal(_NOT_ELEMENTWISE)
        with np.errstate(all="ignore"):
            slope, error = slopes(self, points)
            logs = np.log(np.abs(slope))[place]
        unsettled = ~(error < _LARGEST_ERROR)
        if not unsettled.any():
            self._check_monotone(values * np.sign(slope[0]), slope * slope[0] >= 0)
        freq = np.ones(len(y)) if freq is None else freq
        total = np.nan if unsettled.any() else float((freq * logs).sum())
        worst = float(points[unsettled.argmax()]) if unsettled.any() else None
        return Slopes(total, float(freq.sum()), float(freq[place == 0].sum()), _thin(points), worst), logs

    def _is_elementwise(self, ordered: FloatArray, values: FloatArray) -> bool:
        """Try g on two subsets, one without the least value and one, reversed, without the greatest."""
        return all(alike(self(ordered[some]), values[some]) for some in (np.s_[1::2], np.s_[-2::-2]))

    def _check_monotone(self, rising: FloatArray, *also: Values) -> None:
        noise = 8 * EPSILON * np.abs(rising).max()
        if not ((np.diff(rising) >= -noise).all() and all(np.all(condition) for condition in also)):
            raise self.refusal(_NOT_MONOTONE)

    def _judge(self, found: Slopes) -> float | None:
        """Refuse what only all rows together can show. Return log|g'| if g is affine."""
        marks = found.landmarks
        grid = np.union1d(marks, marks[:-1] + np.diff(marks) / np.e)
        values = self(grid)
        rise = values[-1] - values[0]
        self._check_monotone(values * np.sign(rise), np.isfinite(values), rise != 0)
        noise = 16 * EPSILON * np.abs(values).max()
        line = values[0] + rise * ((grid - grid[0]) / (grid[-1] - grid[0]))
        # Over a very narrow range any g looks straight, and then the local slopes are more accurate.
        secant_is_best = noise < 1e-13 * abs(rise) or found.unsettled is not None or found.piled_up
        if np.abs(values - line).max() <= noise and secant_is_best:
            return float(np.log(abs(rise)) - np.log(grid[-1] - grid[0]))
        if found.piled_up:
            raise IncomparableError(
                f"The left side {self.code!r} cannot be compared with a different one: {self.column!r} is "
                f"piled up at its minimum ({found.at_minimum:,.0f} of {found.mass:,.0f} rows are "
                f"{marks[0]:g}), so a transform such as log(y + c) would win just by shrinking c. Use a "
                "model for counts or for zeros (family=), or give all candidates the same left side."
            )
        if found.unsettled is not None:
            raise self.refusal(
                f"its slope is zero, infinite or undefined at {self.column} = {found.unsettled:g}"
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
