"""The common rows of a frame in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray, IntArray
from aicext.design.columns.encoder import Encoder
from aicext.design.factors.expressions import Expression
from aicext.design.factors.factor import Factor
from aicext.design.factors.summary import summarise
from aicext.design.frames.conversion import Values
from aicext.design.frames.levels import recode
from aicext.design.frames.snapshot import Snapshot
from aicext.design.frames.table import Table, clean
from aicext.design.rows.block import Rows
from aicext.design.rows.rule import RowRule

T = TypeVar("T")


class MemoryRows:
    """The common rows of a snapshot. No column is cut down to them until it is read."""

    def __init__(self, snapshot: Snapshot, rule: RowRule) -> None:
        self.snapshot, self.rule = snapshot, rule
        keep, self.counts = rule.apply({name: snapshot[name] for name in rule.columns}, snapshot.index)
        self.counts.check()
        self._positions = None if self.counts.nobs == self.counts.total else np.flatnonzero(keep)
        self._stored: dict[str, Values] = {}

    def with_rule(self, rule: RowRule) -> MemoryRows:
        """Return the rows of the same data under another rule."""
        self.snapshot.check_unchanged(rule.columns)
        return MemoryRows(self.snapshot, rule)

    @cached_property
    def labels(self) -> pd.Index[Any]:
        """The labels of the common rows."""
        return self.snapshot.index if self._positions is None else self.snapshot.index[self._positions]

    @property
    def positions(self) -> IntArray:
        """The places of the common rows among all rows."""
        return np.arange(self.counts.total) if self._positions is None else self._positions.copy()

    @property
    def dropped(self) -> pd.Index[Any]:
        """The labels of the other rows."""
        index = self.snapshot.index
        return index[:0] if self._positions is None else index.delete(self._positions)

    def table(self, names: Iterable[str], rows: slice | None = None) -> Table:
        """Return clean raw columns on a range of the common rows, or on all of them."""
        index = self.labels if rows is None else self.labels[rows]
        rows = rows or slice(None)
        taken = rows if self._positions is None else self._positions[rows]
        return Table(index, {name: clean(self.snapshot[name][taken]) for name in names})

    def learn(self, expressions: Mapping[str, Expression]) -> dict[str, Factor]:
        """Evaluate each expression once, on all the common rows together."""
        return {key: self._learn(key, expression) for key, expression in expressions.items()}

    def _learn(self, key: str, expression: Expression) -> Factor:
        """Learn one factor. Its values are stored, unless they are large and can be rebuilt by blocks."""
        table = self.table(expression.columns)
        state = expression.learn(table)
        summary, values = summarise(expression, table, state)
        types = {name: column.dtype for name, column in table.columns.items()}
        factor = Factor(expression, state, summary, types, len(table))
        if factor.levels is not None:
            self._stored[key] = recode(values, summary.found, factor.levels, factor.name)
        elif expression.may_mix_rows:
            # A copy, since the user's function may have returned an array that the user still holds.
            self._stored[key] = values.copy()
        elif not (self.snapshot.large or expression.is_column):
            self._stored[key] = values
        return factor

    def rows(self, encoder: Encoder, block: slice | None = None) -> Rows:
        """Return a range of the common rows, or all of them."""
        stored = {key: values[block or slice(None)] for key, values in self._stored.items()}
        count = len(range(self.counts.nobs)[block or slice(None)])
        return Rows(encoder, self.rule, count, lambda names: self.table(names, block), stored)

    def matrix(self, encoder: Encoder) -> FloatArray:
        """Return an encoder's columns on all the common rows."""
        self.snapshot.check_unchanged(encoder.raw_columns)
        out = np.empty((self.counts.nobs, sum(encoder.widths)), order="F")
        for block in encoder.row_blocks(self.counts.nobs):
            encoder.fill(out[block], self.rows(encoder, block).encoded)
        return out

    def reduce(self, encoder: Encoder, function: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Apply `function` to each block of rows, and merge the answers in order."""
        self.snapshot.check_unchanged(self.rule.columns)
        blocks = encoder.row_blocks(self.counts.nobs)
        return reduce(merge, (function(self.rows(encoder, block)) for block in blocks))
