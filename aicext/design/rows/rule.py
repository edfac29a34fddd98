"""The rule that fixes the common rows.

Likelihoods compare only on the same rows, so a row that any candidate cannot use is left out for all.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_scalar

from aicext._utils.types import BoolArray
from aicext.design.factors.expressions import Expression
from aicext.design.factors.reading import ParsedFormula
from aicext.design.factors.scope import Scope
from aicext.design.frames.conversion import Values
from aicext.design.frames.level_checks import check_spacing
from aicext.design.frames.levels import factorize
from aicext.design.frames.matching import match_rows
from aicext.design.frames.table import Table, check_numbers, clean, missing
from aicext.errors import AicextError

_NO_EXPRESSIONS = "Compute it as a column first; for an offset of log(t), give exposure='t'."


@dataclass(frozen=True)
class RowArgument:
    """An argument with one value per row, such as weights, held as a column beside those of the data.

    Attributes
    ----------
    is_named : bool
        Whether the user gave the name of a column, rather than values.
    is_weight : bool
        Whether it must not be negative, and a zero leaves the row out.
    headings : Index or None
        The column labels, if it was given as a DataFrame.
    """

    column: str
    is_named: bool
    is_weight: bool
    headings: pd.Index[Any] | None = None


def named_columns(aligned: Mapping[str, Any], scope: Scope) -> dict[str, str]:
    """Return the column of each row-aligned argument that was given by name."""
    named = {key: str(value) for key, value in aligned.items() if is_scalar(value)}
    for key, name in named.items():
        if name not in scope.header:
            # The closest column to "np.log(t)" is t, which would be a wrong offset.
            advice = _NO_EXPRESSIONS if "(" in name else scope.header.absent(name)
            raise AicextError(f"{key} must be a column name or one value per row, not {name!r}. {advice}")
    return named


def row_argument(key: str, given: Any, is_weight: bool, scope: Scope) -> RowArgument:
    """Describe a row-aligned argument. If it was given as values, they join the scope's vectors."""
    if is_scalar(given):
        return RowArgument(str(given), True, is_weight)
    if scope.index is None:
        raise AicextError(f"With a Dask frame, {key} must be the name of a column.")
    column = f"{key}=" if key in scope.header or key in scope.vectors else key
    scope.vectors[column] = match_rows(key, given, scope.index)
    return RowArgument(column, False, is_weight, given.columns if isinstance(given, pd.DataFrame) else None)


@dataclass(frozen=True)
class RowCounts:
    """How many rows there are, how many are used, and how many lack each column."""

    total: int
    nobs: int
    lost: Counter[str]

    def merge(self, other: RowCounts) -> RowCounts:
        return RowCounts(self.total + other.total, self.nobs + other.nobs, self.lost + other.lost)

    def describe(self) -> str:
        """Say how many rows were left out, and which columns they lack."""
        columns = ", ".join(f"{column}: {rows:,}" for column, rows in self.lost.most_common(10))
        more = f", and {len(self.lost) - 10} more columns" if len(self.lost) > 10 else ""
        reason = f"Rows lost by column: {columns}{more}." if columns else "They have no weight or no trials."
        return f"{self.total - self.nobs:,} of {self.total:,} rows were left out. {reason}"

    def check(self) -> None:
        """Refuse data of which no row is left."""
        if self.nobs:
            return
        if not self.total:
            raise AicextError("The data have no rows.")
        gaps = ", ".join(f"{name!r} is missing in {count:,}" for name, count in self.lost.most_common(5))
        advice = (
            f"{gaps}. Leave out or fill the emptiest columns"
            if gaps
            else "all have a weight of zero, or no trials"
        )
        raise AicextError(f"No rows are left of {self.total:,}: {advice}.")


class RowRule:
    """Which rows count: those that lack no value, have no weight of zero, and have some binomial trials.

    Attributes
    ----------
    columns : tuple of str
        The raw columns that the formulas and the arguments read.
    arguments : mapping of str to RowArgument
    """

    def __init__(
        self,
        formulas: Iterable[ParsedFormula],
        expressions: Mapping[str, Expression],
        arguments: Mapping[str, RowArgument],
    ) -> None:
        used = [name for expression in expressions.values() for name in expression.columns]
        self.columns = tuple(dict.fromkeys([*used, *(argument.column for argument in arguments.values())]))
        self.arguments = arguments
        lefts = dict.fromkeys(parsed.left for parsed in formulas)
        self._successes_and_failures = [
            [expressions[key] for key in left] for left in lefts if len(left) == 2
        ]

    def apply(self, raw: Mapping[str, Values], index: pd.Index[Any]) -> tuple[BoolArray, RowCounts]:
        """Mark the rows that count, and refuse arguments that are unusable on those rows."""
        keep, lost = np.ones(len(index), dtype=bool), Counter[str]()
        for name in self.columns:
            absent = missing(raw[name])
            if count := int(np.count_nonzero(absent)):
                lost[name] = count
                keep &= ~absent
        for key, argument in self.arguments.items():
            if argument.is_weight:
                keep[keep] = _positive(key, clean(raw[argument.column][keep]))
        for pair in self._successes_and_failures:
            if keep.any():
                table = Table.of({name: raw[name] for side in pair for name in side.columns}, index, keep)
                keep[keep] = np.logical_or(*(_nonzero(side, table) for side in pair))
        for key, argument in self.arguments.items():
            values = clean(raw[argument.column][keep])
            if values.dtype.kind == "f" and np.isinf(values).any():
                raise AicextError(f"There are infinite values in {key}. Correct them, or set them to NaN.")
            if values.ndim == 1 and values.dtype.kind in "OU":
                check_spacing(factorize(values, key)[1], key)
        return keep, RowCounts(len(index), int(np.count_nonzero(keep)), lost)


def _nonzero(expression: Expression, table: Table) -> BoolArray:
    values = np.asarray(expression.evaluate(table, expression.learn(table)).values)
    return np.asarray((values != 0).reshape(len(table), -1).any(axis=1))


def _positive(key: str, weights: Values) -> BoolArray:
    check_numbers(key, weights)
    weights = np.asarray(weights, dtype=np.float64)
    if (weights < 0).any():
        raise AicextError(f"{key} must not be negative, but the smallest is {weights.min():g}.")
    return np.asarray(weights > 0)
