"""A block of the common rows, as the function given to `Design.reduce` sees it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray
from aicext.design.columns.encoder import Encoder
from aicext.design.frames.conversion import Values
from aicext.design.frames.table import Table, clean, is_numeric
from aicext.design.rows.rule import RowRule

_LARGEST_EXACT_INTEGER = 2**53


class Rows:
    """A block of the common rows, whose matrices are built when asked for.

    `fetch` returns some raw columns on these rows, and `stored` holds factors that are already encoded.
    """

    def __init__(
        self,
        encoder: Encoder,
        rule: RowRule,
        count: int,
        fetch: Callable[[Iterable[str]], Table],
        stored: Mapping[str, Values],
    ) -> None:
        self._encoder, self._rule, self._count = encoder, rule, count
        self.fetch, self._encoded = fetch, dict(stored)

    def __len__(self) -> int:
        return self._count

    def encoded(self, key: str) -> Values:
        """Return a factor's floats or level codes."""
        if key not in self._encoded:
            factor = self._encoder.factors[key]
            self._encoded[key] = factor.encode(self.fetch(factor.expression.columns))
        return self._encoded[key]

    @cached_property
    def exog(self) -> FloatArray:
        """All the columns of the design."""
        return self._encoder.fill(np.empty((len(self), sum(self._encoder.widths)), order="F"), self.encoded)

    def endog(self, response: int) -> FloatArray:
        """Return a response: one column, two for successes and failures, or level codes from 0."""
        parts = [self.encoded(key) for key in self._encoder.responses[response]]
        values = np.column_stack(parts).astype(np.float64, copy=False)
        return values[:, 0] if values.shape[1] == 1 else values

    def aligned(self, key: str) -> Any:
        """Return row-aligned values, as floats if they are numbers."""
        argument = self._rule.arguments[key]
        table = self.fetch([argument.column])
        values = table.columns[argument.column]
        values = clean(np.asarray(values)) if isinstance(values.dtype, pd.CategoricalDtype) else values
        # As floats, two long identifiers could become one.
        long_labels = values.dtype.kind in "iu" and np.abs(values).max() > _LARGEST_EXACT_INTEGER
        numeric = (is_numeric(values) or values.dtype.kind == "b") and not long_labels
        array = np.array(values, dtype=np.float64 if numeric else None)
        return array if argument.headings is None else pd.DataFrame(array, table.index, argument.headings)
