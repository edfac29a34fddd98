"""Rows held in memory, safe from the caller's later changes."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from aicext._utils.types import IntArray
from aicext.design.factors.expressions import Expression
from aicext.design.factors.factor import Factor, survey
from aicext.design.frames.levels import recode
from aicext.design.frames.table import Header, Table, Values, clean, unwrap
from aicext.design.rows.block import Encoder, RowRule, Rows
from aicext.errors import AicextError

T = TypeVar("T")

CELLS_WORTH_SHARING = 1 << 22
"""Larger data are not copied where that can be helped, and transforms of them are not kept."""


class Snapshot:
    """The raw columns that a design uses, on all the rows of the data.

    They are copies, except for the numbers of a large frame under pandas' copy-on-write. That guards
    against every change made through pandas, but not against writing to an array that the frame was
    built on with ``copy=False``, so shared columns are checked before they are read.

    The other columns of a small frame are kept too, though not in a pickle, so that they can be named later.
    """

    def __init__(self, frame: pd.DataFrame, names: Iterable[str], vectors: Mapping[str, Values]) -> None:
        header = Header(frame.columns)
        columns = {name: frame[header.label(name)] for name in names if name not in vectors}
        self.index = frame.index.copy()
        self._spare = frame.copy() if frame.size <= CELLS_WORTH_SHARING else pd.DataFrame()
        self.large = len(frame) * len(columns) > CELLS_WORTH_SHARING
        share = self.large and (
            int(pd.__version__.partition(".")[0]) >= 3 or pd.options.mode.copy_on_write is True
        )
        self._held, self._fingerprints = dict(vectors), {}
        for name, series in columns.items():
            if share and isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiu":
                # pandas copies on writing only while a Series refers to the values.
                self._held[name] = series.reset_index(drop=True)
                self._fingerprints[name] = _fingerprint(series.to_numpy())
            else:
                self._held[name] = unwrap(series).copy()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_spare": pd.DataFrame()}

    def find(self, name: str) -> Values | None:
        """Return any column that was kept, whether or not the design uses it."""
        header = Header(self._spare.columns)
        if name in header:
            return unwrap(self._spare[header.label(name)])
        self.check_unchanged([name])
        return self[name] if name in self._held else None

    def __getitem__(self, name: str) -> Values:
        held = self._held[name]
        return held.to_numpy() if name in self._fingerprints else held

    def check_unchanged(self, names: Iterable[str]) -> None:
        """Refuse to read shared columns whose memory has been written to."""
        for name in names:
            if name in self._fingerprints and _fingerprint(self[name]) != self._fingerprints[name]:
                raise AicextError(
                    f"The array behind the column {name!r} has been overwritten since the ranking. "
                    "A large frame is not copied: rank the models again, on data.copy()."
                )


def _fingerprint(values: Values) -> tuple[int, int]:
    """The sum of the bits notices a changed value, and a sample in order a shuffle."""
    return int(values.view(f"u{values.itemsize}").sum(dtype=np.uint64)), zlib.crc32(values[::251].tobytes())


class MemoryRows:
    """The common rows of a snapshot. No column is cut down to them until it is read."""

    def __init__(self, snapshot: Snapshot, rule: RowRule) -> None:
        self.snapshot, self.rule = snapshot, rule
        keep, self.census = rule.apply({name: snapshot[name] for name in rule.columns}, snapshot.index)
        self.census.check()
        self._positions = None if self.census.nobs == self.census.total else np.flatnonzero(keep)
        self._stored: dict[str, Values] = {}

    @cached_property
    def labels(self) -> pd.Index[Any]:
        """The labels of the common rows."""
        return self.snapshot.index if self._positions is None else self.snapshot.index[self._positions]

    @property
    def positions(self) -> IntArray:
        """The places of the common rows among all rows."""
        return np.arange(self.census.total) if self._positions is None else self._positions.copy()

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
        table = self.table(expression.columns)
        state = expression.learn(table)
        seen, values = survey(expression, table, state)
        types = {name: column.dtype for name, column in table.columns.items()}
        factor = Factor(expression, state, seen, types, len(table))
        if factor.levels is not None:
            self._stored[key] = recode(values, seen.found, factor.levels, factor.name)
        elif expression.opaque:
            # The caller's function may have returned an array that the caller still holds.
            self._stored[key] = values.copy()
        elif not (self.snapshot.large or expression.is_column):
            self._stored[key] = values
        return factor

    def rows(self, encoder: Encoder, block: slice | None = None) -> Rows:
        """Return a range of the common rows, or all of them."""
        stored = {key: values[block or slice(None)] for key, values in self._stored.items()}
        count = len(range(self.census.nobs)[block or slice(None)])
        return Rows(encoder, self.rule, count, lambda names: self.table(names, block), stored)

    def blocks(self, encoder: Encoder) -> Iterator[slice]:
        """Cut the common rows into ranges whose matrices are small."""
        step = encoder.rows_per_block
        return (slice(start, start + step) for start in range(0, self.census.nobs, step))

    def reduce(self, encoder: Encoder, function: Callable[[Rows], T], merge: Callable[[T, T], T]) -> T:
        """Apply `function` to each block of rows, and merge the answers in order."""
        self.snapshot.check_unchanged(self.rule.columns)
        return reduce(merge, (function(self.rows(encoder, block)) for block in self.blocks(encoder)))
