"""Arrays and pandas objects in, checked copies of the rows that count out."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext._utils.types import FloatArray
from aicext.design import UsedRows
from aicext.errors import AicextError, listing

_PANDAS = (pd.Series, pd.DataFrame)
_LARGEST = 1e140  # Sums of squares of larger values could overflow.


@dataclass(frozen=True)
class Inputs:
    """A model's data, on the rows that count.

    Attributes
    ----------
    endog : array or pandas object
        Still as the user gave it, since each model reads it in its own way.
    name, columns
        The names of the response and of the columns of `exog`; `columns` is None for a plain array.
    intercept_only : bool
        Whether no `exog` was given, so that it is a column of ones.
    """

    endog: Any
    exog: FloatArray
    weights: FloatArray | None
    name: str
    columns: list[str] | None
    rows: UsedRows
    intercept_only: bool


def read(endog: Any, exog: Any, weights: ArrayLike | None = None, keyword: str = "weights") -> Inputs:
    """Check the shapes, match pandas objects by index, and leave out rows of zero weight."""
    endog = _one_column(endog)
    name = "y" if getattr(endog, "name", None) is None else str(endog.name)
    labels = next((part.index for part in (endog, exog) if isinstance(part, _PANDAS)), None)
    rows = UsedRows(len(endog), None, labels if labels is not None and len(labels) == len(endog) else None)
    columns: list[str] | None = ["const"]
    if exog is not None:
        exog = rows.match(exog.to_frame() if isinstance(exog, pd.Series) else exog, "exog")
        columns = [str(column) for column in exog.columns] if isinstance(exog, pd.DataFrame) else None
    row_weights = None if weights is None else _weights(rows.match(weights, keyword), keyword)
    if row_weights is not None and not row_weights.all():
        held = np.flatnonzero(row_weights)
        rows = replace(rows, positions=held, labels=None if rows.labels is None else rows.labels[held])
        endog, row_weights = endog.take(held), row_weights[held]
        exog = None if exog is None else exog.take(held, axis=0)
    if len(endog) == 0:
        raise AicextError(f"The response {name!r} has no rows to fit (rows of zero weight do not count).")
    if columns is not None and len(set(columns)) < len(columns):
        repeated = sorted({column for column in columns if columns.count(column) > 1})
        raise AicextError(f"exog has more than one column named {listing(repeated)}. Rename or drop them.")
    matrix = np.ones((len(endog), 1)) if exog is None else finite(_as_matrix(exog), "exog", columns)
    return Inputs(endog, matrix, row_weights, name, columns, rows, exog is None)


def _one_column(endog: Any) -> Any:
    if isinstance(endog, pd.DataFrame) and endog.shape[1] == 1:
        return endog.iloc[:, 0]
    if isinstance(endog, pd.Series | pd.Categorical):
        return endog
    # NumPy would turn a NaN among a list's strings into the label "nan".
    values = np.array(endog, dtype=object) if isinstance(endog, list | tuple) else np.asarray(endog)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise AicextError(f"The response must be one column of values, but it has shape {values.shape}.")
    return values.ravel()


def _weights(values: Any, keyword: str) -> FloatArray:
    weights = finite(as_numbers(values, keyword), keyword)
    if weights.ndim != 1 or (weights < 0).any():
        raise AicextError(f"{keyword} must be one number per row, and none may be negative.")
    return weights


def as_numbers(values: Any, what: str) -> FloatArray:
    """Return a copy in floating point, with NaN for every kind of missing value."""
    cells = values.to_numpy() if isinstance(values, _PANDAS) else np.asarray(values)
    if cells.dtype.kind in "biuf":
        return cells.astype(np.float64)
    if isinstance(values, pd.DataFrame):
        return np.column_stack(
            [as_numbers(cells, f"{what} column {name!r}") for name, cells in values.items()]
        )
    problem = f"values of type {cells.dtype}"
    if cells.dtype.kind in "OU":
        try:
            return (np.where(pd.isna(cells), np.nan, cells) if cells.dtype == object else cells).astype(float)
        except (TypeError, ValueError) as error:
            problem = f"something else ({error})"
    raise AicextError(
        f"{what} must hold numbers, but it holds {problem}. Convert it; from_formula codes text as factors, "
        "and CategoricalModel models labels."
    )


def _as_matrix(exog: Any) -> FloatArray:
    """Return a copy of regressors as a matrix; a vector is one column."""
    matrix = as_numbers(exog, "exog")
    if matrix.ndim not in (1, 2):
        raise AicextError(f"exog must have one row per observation, but it has shape {matrix.shape}.")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def finite(values: FloatArray, what: str, columns: list[str] | None = None) -> FloatArray:
    """Return `values`, or refuse them if any is missing or infinite, or its square would be."""
    if values.min(initial=0) > -_LARGEST and values.max(initial=0) < _LARGEST:
        return values
    good = abs(values) < _LARGEST
    if values.ndim == 2:
        places = np.flatnonzero(~good.all(axis=0))
        what += f" (column {listing(places if columns is None else [columns[j] for j in places])})"
    raise AicextError(
        f"{what} has missing or infinite values (or ones beyond {_LARGEST:g}), the first in row "
        f"{np.argwhere(~good)[0, 0]}, counting from 0. Remove those rows; from_formula leaves out "
        "rows with missing values for you."
    )


def fixed_number(value: object, keyword: str) -> float | None:
    """Return the value of a fixed parameter, or None for one that is to be estimated."""
    if value is None:
        return None
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise AicextError(f"{keyword} must be one finite number, or None to estimate it, not {value!r}.")
    return float(value)


def new_exog(exog: Any, columns: list[str], labelled: bool) -> FloatArray:
    """Return new rows of a model's regressors: by name if both have names, otherwise by position."""
    if labelled and isinstance(exog, pd.DataFrame):
        exog = exog.rename(columns=str)
        if absent := [column for column in columns if column not in exog.columns]:
            raise AicextError(
                f"The new data lack the column {listing(absent)}, which the model was fitted on."
            )
        exog = exog[columns]
    matrix = as_numbers(exog, "exog")
    if matrix.ndim < 2:
        matrix = matrix.reshape((-1, 1) if len(columns) == 1 else (1, -1))
    if matrix.shape[1:] != (len(columns),):
        raise AicextError(
            f"The new exog has shape {matrix.shape}, but the model has {len(columns)} columns: "
            f"{listing(columns)}."
        )
    return matrix


def default_names(exog: FloatArray) -> list[str]:
    """Name columns as statsmodels does, without its pass over the whole matrix."""
    names = [f"x{j + 1}" for j in range(exog.shape[1])]
    # The first rows rule out most columns, so that few are read in full.
    for j in np.flatnonzero((exog[:16] == exog[0]).all(axis=0)):
        if exog[0, j] != 0 and (exog[:, j] == exog[0, j]).all():
            return [*names[:j], "const", *names[j:-1]]
    return names
