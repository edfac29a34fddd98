"""Frames and columns of any library, converted to pandas frames and plain arrays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from aicext.errors import AicextError

Values: TypeAlias = Any
"""An ndarray with a row per observation, or a pandas extension array."""


def _library_of(data: object) -> str:
    """Name the package that an object's class comes from, without importing anything."""
    return type(data).__module__.partition(".")[0]


def is_dask(data: object) -> bool:
    """Say whether `data` is a Dask collection."""
    return hasattr(type(data), "__dask_graph__")


def as_frame(data: Any) -> pd.DataFrame:
    """Return a pandas or Polars frame, an Arrow table, a record array or a dict of arrays as pandas."""
    if isinstance(data, pd.DataFrame):
        return data
    if is_dask(data) or (_library_of(data) == "polars" and hasattr(data, "collect")):
        raise AicextError("This needs the rows in memory. Call .compute() or .collect() on the frame first.")
    if _library_of(data) == "polars" and hasattr(data, "columns"):
        return pd.DataFrame({name: _from_polars(data[name]) for name in data.columns})
    if _library_of(data) == "pyarrow" and hasattr(data, "columns"):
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
    """Sort unordered categories: in Arrow's order of appearance, the first row would set the baseline."""
    for place, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered:
            ordered = frame.iloc[:, place].cat.reorder_categories(dtype.categories.sort_values())
            frame.isetitem(place, ordered.array)
    return frame


def unwrap(values: Any) -> Values:
    """Return the array behind a Series, a frame or a list, without copying where there is one."""
    if _library_of(values) == "polars":
        values = as_frame(values) if hasattr(values, "columns") else _from_polars(values)
    if _library_of(values) == "pyarrow":
        values = values.to_pandas()
    if isinstance(values, pd.Series | pd.Index):
        if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.name.startswith("dictionary"):
            categorical = values.array.__arrow_array__().to_pandas()  # type: ignore[attr-defined]
            return _with_sorted_categories(categorical.to_frame()).iloc[:, 0].array
        # Dates stay in pandas' own array, which gives them as Timestamps.
        plain = isinstance(values.dtype, np.dtype) and values.dtype.kind not in "mM"
        return values.to_numpy() if plain else values.array
    if isinstance(values, pd.api.extensions.ExtensionArray):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(object), np.nan)
    array = np.asarray(values)
    # NumPy would turn a NaN in a list of text into the word "nan".
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array
