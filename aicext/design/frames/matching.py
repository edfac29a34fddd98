"""Pair the values that a user gives for each row, such as weights or clusters, with the rows of a fit.

A pandas object is paired by its labels and anything else by position. Where the labels leave the pairing
in doubt it is refused, since a wrong pairing would give a wrong answer and no sign of it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import BoolArray, IntArray
from aicext.design.frames.conversion import Values, unwrap
from aicext.errors import AicextError


@dataclass(frozen=True)
class UsedRows:
    """Which of the rows that the user gave are used in a fit.

    Attributes
    ----------
    total : int
        How many rows were given.
    positions : ndarray of int or None
        The places of the rows used among those given; None if all are used.
    labels : Index or None
        The labels of the rows used, if the data had any.
    """

    total: int
    positions: IntArray | None = None
    labels: pd.Index[Any] | None = None

    @classmethod
    def marked(cls, kept: BoolArray, labels: pd.Index[Any] | None) -> UsedRows:
        """Return the rows that `kept` marks among those given. `labels` are those of the marked rows."""
        return cls(kept.size, None if kept.all() else np.flatnonzero(kept), labels)

    def __len__(self) -> int:
        return self.total if self.positions is None else self.positions.size

    def match(self, values: Any, what: str) -> Any:
        """Return the values of the rows used, in their order, from one value per row given or per row used.

        A Series or DataFrame stays one, and anything else becomes an array. Neither need be a copy.
        `what` names the values in a message.
        """
        if not isinstance(values, pd.Series | pd.DataFrame):
            return self._by_position(unwrap(values), what)
        if self.labels is None:
            return self._by_position(values, what)
        if values.index.equals(self.labels):
            return values
        # Labels that repeat identify no row, but if they come in the data's own order, positions do.
        if len(values) == self.total and (used := self._take(values)).index.equals(self.labels):
            return used
        if values.index.is_unique and self.labels.is_unique and self.labels.isin(values.index).all():
            return values.reindex(self.labels)
        raise AicextError(
            f"The index of {what} does not match that of the data, so its rows cannot be paired. "
            "Give both the same index, or pass .to_numpy() if the order is the same."
        )

    def _by_position(self, values: Any, what: str) -> Any:
        if values.ndim in (1, 2) and len(values) in (self.total, len(self)):
            return self._take(values) if len(values) == self.total else values
        found = f"{len(values):,}" if values.ndim in (1, 2) else f"an array of shape {values.shape}"
        raise AicextError(
            f"{what} needs one value for each of the {self.total:,} rows, "
            f"not {found if values.ndim else 'a single value'}."
        )

    def _take(self, values: Any) -> Any:
        return values if self.positions is None else getattr(values, "iloc", values)[self.positions]


def match_rows(what: str, given: Any, index: pd.Index[Any]) -> Values:
    """Return a copy, as an array, of one value for each row of `index`."""
    return unwrap(UsedRows(len(index), labels=index).match(given, what)).copy()
