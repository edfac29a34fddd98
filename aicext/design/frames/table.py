"""Columns on the same rows, without missing values and in a few plain types.

Formulas see only such columns, so the result does not depend on how the user's numbers were stored.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from aicext._utils.types import BoolArray, FloatArray
from aicext.design.frames.conversion import Values, unwrap
from aicext.errors import AicextError, MissingColumnError, listing, suggestion


class Header:
    """A frame's column labels, each known by its text, since a label may be a number or a tuple."""

    def __init__(self, labels: Iterable[Hashable]) -> None:
        self.labels: dict[str, Hashable] = {}
        self._repeated: set[str] = set()
        for label in labels:
            if str(label) in self.labels:
                self._repeated.add(str(label))
            self.labels[str(label)] = label

    def __contains__(self, name: str) -> bool:
        return name in self.labels

    def label(self, name: str) -> Hashable:
        """Return the frame's own label for a column that must be there, once."""
        if name not in self.labels:
            raise MissingColumnError(self.absent(name))
        if name in self._repeated:
            raise AicextError(
                f"The data have more than one column named {name!r}. Rename or drop the others."
            )
        return self.labels[name]

    def absent(self, name: str) -> str:
        """Say that a column is not there, and what is."""
        hint = suggestion(name, self.labels) or f" The columns are {listing(self.labels, most=8)}."
        if len(self.labels) == 1 and any(mark in next(iter(self.labels)) for mark in ";\t|,"):
            hint = f" The only column is {listing(self.labels)}: read the file with the right sep=."
        return f"The data have no column {name!r}.{hint}"


@dataclass(frozen=True)
class Table:
    """Clean columns without missing values, on the same rows."""

    index: pd.Index[Any]
    columns: dict[str, Values]

    @classmethod
    def of(cls, raw: Mapping[str, Values], index: pd.Index[Any], rows: Any) -> Table:
        """Return raw columns on some rows, on which they must lack no value."""
        return cls(index[rows], {name: clean(values[rows]) for name, values in raw.items()})

    def __len__(self) -> int:
        return len(self.index)

    def only(self, names: Iterable[str]) -> Table:
        """Return some of the columns."""
        return Table(self.index, {name: self.columns[name] for name in names})

    def take(self, rows: Any) -> Table:
        """Return some of the rows."""
        return Table(self.index[rows], {name: values[rows] for name, values in self.columns.items()})

    def stack(self, other: Table) -> Table:
        """Return these rows followed by those of `other`."""
        same_type = self.index.dtype == other.index.dtype
        index = self.index.append(other.index) if same_type else pd.Index([*self.index, *other.index])
        return Table(index, {name: _join(own, other.columns[name]) for name, own in self.columns.items()})

    def series(self, name: str) -> Any:
        """Return a column as formulas see it: a copy, since a caller's function may write to it."""
        values = self.columns[name]
        return pd.Series(values, self.index, name=name, copy=True) if values.ndim == 1 else values.copy()


def _join(first: Values, second: Values) -> Values:
    if first.ndim > 1:
        return np.concatenate([first, second])
    return unwrap(pd.concat([pd.Series(first), pd.Series(second)]))


def missing(values: Values) -> BoolArray:
    """Mark the rows that lack a value."""
    if values.dtype.kind == "f":
        # A nullable or Arrow column can hold NaN as well as NA.
        absent = np.isnan(
            values if isinstance(values, np.ndarray) else values.to_numpy(float, na_value=np.nan)
        )
    else:
        absent = np.asarray(pd.isna(values))
    return np.asarray(absent.any(axis=1) if absent.ndim > 1 else absent)


def complete(columns: Iterable[Values], count: int) -> BoolArray:
    """Mark those of `count` rows that have a value in every column."""
    keep = np.ones(count, dtype=bool)
    for values in columns:
        keep &= ~missing(values)
    return keep


def with_gaps(values: Values, present: BoolArray) -> Values:
    """Put the values of the rows marked as `present` back in their places, and leave the others missing."""
    if present.all():
        return values
    return pd.api.extensions.take(values, np.where(present, present.cumsum() - 1, -1), allow_fill=True)


def clean(values: Values) -> Values:
    """Return complete values as float64, int64 or bool where they are numbers, however they are held."""
    kind = values.dtype.kind
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values
    if kind == "u" and len(values) and values.max() > np.iinfo(np.int64).max:
        return np.asarray(values, dtype=np.uint64)
    if kind in _PLAIN_TYPES:
        return np.asarray(values, dtype=_PLAIN_TYPES[kind])
    if kind == "O" and not isinstance(values.dtype, pd.StringDtype | pd.PeriodDtype):
        return _clean_objects(np.asarray(values, dtype=object))
    return values


_PLAIN_TYPES = {"f": np.float64, "i": np.int64, "u": np.int64, "b": np.bool_}


def _clean_objects(values: Values) -> Values:
    held = infer_dtype(values.ravel(), skipna=False)
    if held == "boolean":
        return values.astype(np.bool_)
    if held == "integer" and np.abs(values).max() <= np.iinfo(np.int64).max:
        return values.astype(np.int64)
    if held != "string" and all(isinstance(v, Number) and not isinstance(v, complex) for v in values.flat):
        return values.astype(np.float64)
    return values


def is_numeric(values: Values) -> bool:
    """Say whether clean values are real numbers."""
    return values.dtype.kind in "fiu"


def check_numbers(key: str, values: Values) -> None:
    """Refuse row-aligned values that are text, or have columns."""
    if len(values) and (values.ndim > 1 or values.dtype.kind not in "fiub"):
        raise AicextError(f"{key} must be one number for each row, not {values[0]!r}.")


def numbers(values: Any, what: str) -> FloatArray:
    """Return values of any numeric dtype as floats, with NaN where one is missing."""
    try:
        floats = pd.DataFrame(values).apply(pd.to_numeric).to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise AicextError(f"{what} must hold numbers: {error}") from error
    if np.isinf(floats).any():
        raise AicextError(f"{what} holds an infinite value. Correct it, or leave that row out.")
    return np.reshape(floats, np.shape(values))


def alike(first: Values, second: Values, rtol: float = 1e-11) -> bool:
    """Say whether two evaluations agree, up to rounding."""
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape or not (is_numeric(first) and is_numeric(second)):
        return np.array_equal(first.astype(object), second.astype(object))
    return bool(np.allclose(first, second, rtol=rtol, atol=1e-3 * rtol * np.abs(first).max(initial=0)))
