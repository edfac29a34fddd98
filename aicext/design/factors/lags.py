"""Lags in formulas, which become columns of the frame as it was given.

A lag taken after incomplete rows had been dropped would reach across the gaps to the wrong rows. So it is
computed first, and from then on is a raw column, named by its code, whose empty rows are missing values.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.blocks import blocks
from aicext._utils.types import BoolArray
from aicext.design.factors.expressions import Expression, State, not_rowwise
from aicext.design.frames.conversion import Values, unwrap
from aicext.design.frames.table import Header, Table, alike, clean, complete, is_numeric, missing, with_gaps
from aicext.design.pickling import Portable
from aicext.errors import AicextError

_PIECES_TRIED = 8


class Lag(Portable):
    """A lag, or the computed values that one is taken of, with what it has learnt from the frame."""

    def __init__(self, expression: Expression) -> None:
        self._expression = expression
        self._state: State = {}
        self._serves_new_rows = True

    def learn(self, read: Callable[[str], Values], index: pd.Index[Any]) -> Values:
        """Return the values on all the rows of the data, given a function that reads a column."""
        raw = {name: read(name) for name in self._expression.columns}
        self._state = self._expression.learn(self._table(raw, index)[0])
        values = self._values(raw, index)
        pieces = blocks(len(index), math.ceil(len(index) / _PIECES_TRIED))
        self._serves_new_rows = all(self._agrees_alone(raw, index, values, rows) for rows in pieces)
        return values

    def _agrees_alone(
        self, raw: Mapping[str, Values], index: pd.Index[Any], whole: Values, rows: slice
    ) -> bool:
        """Say whether some rows, cut off from the others, get their right values or none.

        That holds for ``x.shift(1)``, but not for ``x.cumsum()`` or ``x.shift(1).fillna(0)``.
        """
        try:
            alone = self._values({name: values[rows] for name, values in raw.items()}, index[rows])
        except AicextError:
            return False
        present = ~missing(alone)
        expected = whole[rows][present]
        # A rolling sum carries the rounding of all the rows before it.
        return not missing(expected).any() and alike(clean(alone[present]), clean(expected), rtol=1e-7)

    def of_new_rows(self, read: Callable[[str], Values], index: pd.Index[Any]) -> Values:
        """Return the values on new rows. The first are missing, since they have no rows to look back to."""
        if not self._serves_new_rows:
            raise not_rowwise(self._expression.code, "for new rows")
        return self._values({name: read(name) for name in self._expression.columns}, index)

    def _table(self, raw: Mapping[str, Values], index: pd.Index[Any]) -> tuple[Table, Any]:
        """Return the rows to evaluate on, and mark them: all for a lag, the complete ones for its operand."""
        keep = complete(() if self._expression.is_lag else raw.values(), len(index))
        columns = {name: _clean_incomplete(values[keep]) for name, values in raw.items()}
        return Table(index[keep], columns), keep

    def _values(self, raw: Mapping[str, Values], index: pd.Index[Any]) -> Values:
        table, keep = self._table(raw, index)
        if not len(table):
            return np.full(len(index), np.nan)
        if self._expression.is_lag:
            return self._expression.evaluate(table, self._state).values
        return with_gaps(self._expression.evaluate_clean(table, self._state).values, keep)


def _clean_incomplete(values: Values) -> Values:
    """Clean a column that may lack some values."""
    present = ~missing(values)
    cleaned = clean(values[present])
    return with_gaps(cleaned, present) if present.all() or is_numeric(cleaned) else values


def learn_lags(
    expressions: Iterable[Expression], frame: pd.DataFrame, vectors: dict[str, Values]
) -> dict[str, Lag]:
    """Compute the lags of some expressions, and add their values to `vectors`."""
    header, lags = Header(frame.columns), {}

    def read(name: str) -> Values:
        return vectors[name] if name in vectors else unwrap(frame[header.label(name)])

    for expression in expressions:
        for name, inner in expression.lags.items():
            if name not in lags:
                lags[name] = Lag(inner)
                vectors[name] = lags[name].learn(read, frame.index).copy()
    return lags


def complete_rows(
    frame: pd.DataFrame, names: Iterable[str], lags: Mapping[str, Lag]
) -> tuple[Table, BoolArray]:
    """Return some columns of new rows, on the rows that have them all, and mark those rows.

    A lag is computed unless the frame has a column of its name.
    """
    header = Header(frame.columns)

    def read(name: str) -> Values:
        if name in lags and name not in header:
            return lags[name].of_new_rows(read, frame.index)
        return unwrap(frame[header.label(name)])

    raw = {name: read(name) for name in dict.fromkeys(names)}
    keep = complete(raw.values(), len(frame))
    return Table.of(raw, frame.index, keep), keep
