"""What transforms such as ``center`` and ``bs`` learn from the common rows.

A transform's state is made from one call on some rows. It merges with the state from other rows, and
`finish` turns it into the function that the formula then calls.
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
from aicext.design._compat import stateful_class
from aicext.design.values import check_width
from aicext.errors import AicextError

_HIGHEST_DEGREE = 15
_CENTER, _STANDARDIZE, _TENSOR, _BS, *_CUBIC_SPLINES = (
    stateful_class(function)
    for function in (patsy.center, patsy.standardize, patsy.te, patsy.bs, patsy.cr, patsy.cc)
)
_SPLINES = (_BS, *_CUBIC_SPLINES)


@dataclass(frozen=True)
class Moments:
    """The state of ``center`` and ``standardize``: the mean, and the sum of squares about it.

    patsy's own classes loop over the rows in Python, and their states cannot be merged.
    """

    count: int
    mean: FloatArray
    squares: FloatArray
    rescales: bool

    def merge(self, other: Moments) -> Moments:
        """Pool the moments by the usual split into sums of squares within and between the two sets."""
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
class TransformArguments:
    """The state of any other stateful transform: the arguments that it will memorise."""

    transform: type
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    def merge(self, other: TransformArguments) -> TransformArguments:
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


TransformState = Moments | TransformArguments


def transform_state(
    transform: type, args: tuple[Any, ...], keywords: dict[str, Any], *, whole: bool
) -> TransformState:
    """Return the state after one call of a transform; `whole` says that it saw all the rows."""
    if transform in (_CENTER, _STANDARDIZE):
        x = np.asarray(args[0] if args else keywords["x"], dtype=np.float64)
        # Averaging the distances from the first value keeps the digits of data that lie far from zero.
        mean = x[0] + (x - x[0]).mean(axis=0)
        return Moments(len(x), mean, np.square(x - mean).sum(axis=0), transform is _STANDARDIZE)
    _check_size(transform, args, keywords)
    if whole:
        return TransformArguments(transform, args, keywords)
    centred = isinstance(keywords.get("constraints"), str)
    if transform in _SPLINES and keywords.get("knots") is not None and not centred:
        return TransformArguments(transform, (_extremes(args[0]), *args[1:]), keywords)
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
