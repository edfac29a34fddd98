"""Data as people hold it, turned into a few plain kinds of column."""

from __future__ import annotations

import numbers
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_list_like

from aicext._utils.types import BoolArray
from aicext.errors import AicextError, listing, suggestion

# An ndarray with a row per observation, or a pandas extension array.
Values: TypeAlias = Any


def library_of(data: object) -> str:
    """Name the package that an object's class comes from, without importing anything."""
    return type(data).__module__.partition(".")[0]


def is_dask(data: object) -> bool:
    """Say whether `data` is a Dask collection."""
    return hasattr(type(data), "__dask_graph__")


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas or Polars frame, an Arrow table, a record array or a dict of arrays as pandas."""
    if isinstance(data, pd.DataFrame):
        return data
    if is_dask(data) or (library_of(data) == "polars" and hasattr(data, "collect")):
        raise AicextError("This needs the rows in memory. Call .compute() or .collect() on the frame first.")
    if library_of(data) == "polars" and hasattr(data, "columns"):
        return pd.DataFrame({name: _from_polars(data[name]) for name in data.columns})
    if library_of(data) == "pyarrow" and hasattr(data, "columns"):
        return _with_sorted_categories(data.to_pandas())
    if isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
        one_row = isinstance(data, Mapping) and not any(map(is_list_like, data.values()))
        try:
            return pd.DataFrame(
                [dict(data)] if one_row else dict(data) if isinstance(data, Mapping) else data
            )
        except (ValueError, TypeError) as error:
            raise AicextError(f"The data must hold columns of one length. pandas says: {error}") from error
    raise AicextError(
        f"The data must be a pandas or Polars DataFrame or a dict of columns, not {type(data).__name__}."
        + (" Read a file with pandas first." if isinstance(data, str) else "")
    )


def new_frame(data: Any) -> pd.DataFrame:
    """Read rows to predict, which may also be one row or one column as a Series."""
    if not isinstance(data, pd.Series):
        return as_frame(data)
    return data.to_frame().T.infer_objects() if data.index.inferred_type == "string" else data.to_frame()


def _from_polars(column: Any) -> pd.Series[Any]:
    """Convert one column. Polars' own ``to_pandas`` needs pyarrow, which its users need not have."""
    kind = type(column.dtype).__name__
    values = pd.Series(column.to_list() if column.dtype.is_nested() else column.to_numpy())
    if kind == "Enum":
        return values.astype(pd.CategoricalDtype(column.dtype.categories.to_list(), ordered=True))
    return values.astype("category") if kind == "Categorical" else values


def _with_sorted_categories(frame: pd.DataFrame) -> pd.DataFrame:
    """Arrow lists unordered categories as they first appear, which would let row order pick the baseline."""
    for place, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
            ordered = frame.iloc[:, place].cat.reorder_categories(dtype.categories.sort_values())
            frame.isetitem(place, ordered.array)
    return frame


class Header:
    """A frame's column labels, each known by its text."""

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
            raise AicextError(self.absent(name))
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

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Any) -> Table:
        """Return some of the rows."""
        return Table(self.index[rows], {name: values[rows] for name, values in self.columns.items()})

    def stack(self, other: Table) -> Table:
        """Return these rows followed by those of `other`."""
        index = pd.Index([*self.index, *other.index]) if self.index.dtype != other.index.dtype else None
        return Table(
            self.index.append(other.index) if index is None else index,
            {name: _join(values, other.columns[name]) for name, values in self.columns.items()},
        )

    def series(self, name: str) -> Any:
        """Return a column as formulas see it: a copy, since a caller's function may write to it."""
        values = self.columns[name]
        return pd.Series(values, self.index, name=name, copy=True) if values.ndim == 1 else values.copy()


def _join(first: Values, second: Values) -> Values:
    if first.ndim > 1:
        return np.concatenate([first, second])
    return unwrap(pd.concat([pd.Series(first), pd.Series(second)]))


def unwrap(values: Any) -> Values:
    """Return the array behind a Series, a frame or a list, without copying where there is one."""
    if library_of(values) == "polars":
        values = as_frame(values) if hasattr(values, "columns") else _from_polars(values)
    if library_of(values) == "pyarrow":
        values = values.to_pandas()
    if isinstance(values, pd.Series | pd.Index):
        if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.name.startswith("dictionary"):
            return _from_dictionary(values.array)
        plain = isinstance(values.dtype, np.dtype) and values.dtype.kind not in "mM"
        return values.to_numpy() if plain else values.array
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(object), np.nan)
    array = np.asarray(values)
    # NumPy would turn a NaN in a list of text into the word "nan".
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array


def _from_dictionary(values: Any) -> Values:
    """Return an Arrow dictionary as a Categorical."""
    return _with_sorted_categories(values.__arrow_array__().to_pandas().to_frame()).iloc[:, 0].array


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
    if held != "string" and all(
        isinstance(v, numbers.Number) and not isinstance(v, complex) for v in values.flat
    ):
        return values.astype(np.float64)
    return values


def is_numeric(values: Values) -> bool:
    """Say whether clean values are real numbers."""
    return values.dtype.kind in "fiu"
