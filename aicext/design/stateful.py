"""What transforms such as ``center`` and ``bs`` learn from the common rows.

Each kind of lesson is made from one call on some rows, merges with the lesson of other rows, and
finishes as the function that formulas then call.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import patsy

from aicext._types import FloatArray
from aicext.design.values import check_width
from aicext.errors import AicextError

_CENTER, _STANDARDIZE, *_SPLINES = (
    function.__patsy_stateful_transform__
    for function in (patsy.center, patsy.standardize, patsy.bs, patsy.cr, patsy.cc)
)


@dataclass(frozen=True)
class Moments:
    """The lesson of ``center`` and ``standardize``. patsy's own loops over rows and does not merge."""

    count: int
    mean: FloatArray
    squares: FloatArray
    rescales: bool

    def merge(self, other: Moments) -> Moments:
        count, gap = self.count + other.count, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.count / count * other.count)
        return Moments(count, self.mean + gap * (other.count / count), squares, self.rescales)

    def finish(self) -> Callable[..., Any]:
        return self._standardize if self.rescales else self._center

    def _center(self, x: Any) -> Any:
        return x - self.mean

    def _standardize(self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0) -> Any:
        x = x - self.mean if center else x
        return x / np.sqrt(self.squares / (self.count - ddof)) if rescale else x


@dataclass(frozen=True)
class Arguments:
    """The lesson of any other stateful transform: the arguments that it will memorise."""

    transform: type
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    def merge(self, other: Arguments) -> Arguments:
        """Only splines with given knots are ever merged, and they learn just the range of the data."""
        return replace(self, args=(_extremes([*self.args[0], *other.args[0]]), *self.args[1:]))

    def finish(self) -> Callable[..., Any]:
        learner = self.transform()
        learner.memorize_chunk(*self.args, **self.keywords)
        learner.memorize_finish()
        function: Callable[..., Any] = learner.transform
        return function


Lesson = Moments | Arguments


def study(transform: type, args: tuple[Any, ...], keywords: dict[str, Any], *, whole: bool) -> Lesson:
    """Return what one call of a transform teaches; `whole` says that it saw all the rows."""
    if transform in (_CENTER, _STANDARDIZE):
        x = np.asarray(args[0] if args else keywords["x"], dtype=np.float64)
        mean = x[0] + (x - x[0]).mean(axis=0)
        return Moments(len(x), mean, np.square(x - mean).sum(axis=0), transform is _STANDARDIZE)
    if transform in _SPLINES:
        df = args[1] if len(args) > 1 else keywords.get("df")
        check_width(df or 0, "the spline")
    if whole:
        return Arguments(transform, args, keywords)
    centred = isinstance(keywords.get("constraints"), str)
    if transform in _SPLINES and keywords.get("knots") is not None and not centred:
        return Arguments(transform, (_extremes(args[0]), *args[1:]), keywords)
    raise AicextError(
        "it needs all the rows in memory. With a Dask frame use center, standardize, or a spline with "
        "knots= given and no constraints='center'"
    )


def _extremes(x: Any) -> FloatArray:
    return np.array([np.min(x), np.max(x)], dtype=np.float64)
