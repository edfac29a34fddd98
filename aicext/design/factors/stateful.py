"""What transforms such as ``center`` and ``bs`` learn from the common rows.

Each kind of lesson is made from one call on some rows, merges with the lesson of other rows, and
finishes as the function that formulas then call.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import patsy

from aicext._utils.types import BoolArray, FloatArray
from aicext.design.values import check_width
from aicext.errors import AicextError

_HIGHEST_DEGREE = 15
_CENTER, _STANDARDIZE, _TENSOR, _BS, *_CUBIC_SPLINES = (
    function.__patsy_stateful_transform__
    for function in (patsy.center, patsy.standardize, patsy.te, patsy.bs, patsy.cr, patsy.cc)
)
_SPLINES = (_BS, *_CUBIC_SPLINES)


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
        if self.transform is not _BS:
            return function
        settings = _settings(_BS, self.args, self.keywords)
        low, high = _extremes(settings["x"])
        bounds = ((settings.get("lower_bound"), low), (settings.get("upper_bound"), high))
        return BoundedSpline(function, *(seen if given is None else given for given, seen in bounds))


@dataclass(frozen=True)
class BoundedSpline:
    """A B-spline basis, which has no values beyond its outermost knots."""

    basis: Callable[..., Any]
    low: float
    high: float

    def covers(self, x: Any, *_: Any, **__: Any) -> BoolArray:
        """Mark the values that are not beyond the knots."""
        values = np.asarray(x, dtype=np.float64).reshape(-1)
        return ~((values < self.low) | (values > self.high))

    def __call__(self, x: Any, *args: Any, **keywords: Any) -> Any:
        if not self.covers(x).all():
            raise AicextError(
                f"some values lie outside its range, {self.low:g} to {self.high:g}. "
                "Widen lower_bound= and upper_bound="
            )
        return self.basis(x, *args, **keywords)


TransformState = Moments | Arguments


def study(transform: type, args: tuple[Any, ...], keywords: dict[str, Any], *, whole: bool) -> TransformState:
    """Return what one call of a transform teaches; `whole` says that it saw all the rows."""
    if transform in (_CENTER, _STANDARDIZE):
        x = np.asarray(args[0] if args else keywords["x"], dtype=np.float64)
        mean = x[0] + (x - x[0]).mean(axis=0)
        return Moments(len(x), mean, np.square(x - mean).sum(axis=0), transform is _STANDARDIZE)
    _check_size(transform, args, keywords)
    if whole:
        return Arguments(transform, args, keywords)
    centred = isinstance(keywords.get("constraints"), str)
    if transform in _SPLINES and keywords.get("knots") is not None and not centred:
        return Arguments(transform, (_extremes(args[0]), *args[1:]), keywords)
    raise AicextError(
        "it needs all the rows in memory. With a Dask frame use center, standardize, or a spline with "
        "knots= given and no constraints='center'"
    )


def _settings(spline: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of a call to a spline by their names."""
    return dict(inspect.signature(spline().memorize_chunk).bind(*args, **keywords).arguments)


def _check_size(transform: type, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Refuse a basis that is too large before it is built."""
    if transform is _TENSOR:
        check_width(math.prod(math.prod(np.shape(basis)[1:]) for basis in args), "the tensor product")
    if transform in _SPLINES:
        settings = _settings(transform, args, keywords)
        check_width(max(settings.get("df") or 0, np.size(settings.get("knots", ()))), "the spline")
        if settings.get("degree", 3) > _HIGHEST_DEGREE:
            raise AicextError(f"its degree is past the limit of {_HIGHEST_DEGREE}. Raise df= instead")


def _extremes(x: Any) -> FloatArray:
    return np.array([np.min(x), np.max(x)], dtype=np.float64)
