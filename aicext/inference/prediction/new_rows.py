"""The rows that are to be predicted, and their columns, offsets and weights for each group of candidates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext._utils.types import FloatArray, IntArray, Sparse
from aicext.design import PRECISIONS, SHIFTS, RowKeyword, new_frame
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError
from aicext.families.mixed.adapter import RandomEffectsAdapter

RowValues: TypeAlias = str | ArrayLike | None

MEAN_KEYWORDS = (*SHIFTS, "exog_infl")
"""The keywords with one value per row that a mean can depend on."""


@dataclass(frozen=True)
class RowColumns:
    """Rows as one group of candidates sees them.

    Attributes
    ----------
    exog : ndarray, shape (rows, columns)
        NaN throughout a row that lacks a value.
    row_values : dict
        By keyword, what the mean depends on beside the columns.
    shares : ndarray, shape (rows,)
        What each row counts for in a mean over rows.
    levels : sparse matrix or None
        The dummies of absorbed factors. With them, the other values are `relative_to` the levels' means.
    """

    exog: FloatArray
    row_values: dict[str, FloatArray]
    shares: FloatArray
    levels: Sparse | None = None

    def __len__(self) -> int:
        return len(self.exog)

    def take(self, rows: slice | IntArray) -> RowColumns:
        """Return some of the rows."""
        row_values = {keyword: values[rows] for keyword, values in self.row_values.items()}
        levels = None if self.levels is None else self.levels[rows]
        return RowColumns(self.exog[rows], row_values, self.shares[rows], levels)

    def relative_to(self, means: FloatArray) -> RowColumns:
        """Take each level's means from the columns, and add the last, that of the response, to the offset."""
        assert self.levels is not None
        own = self.levels @ means
        offset = self.row_values.get("offset", 0.0) + own[:, -1]
        return replace(self, exog=self.exog - own[:, :-1], row_values=self.row_values | {"offset": offset})


@dataclass(frozen=True, eq=False)
class NewRows:
    """The rows to predict: `frame`, or the fitted ones if that is None.

    Attributes
    ----------
    given : mapping
        The user's ``offset``, ``exposure``, ``exog_infl`` and ``weights`` for these rows.
    changes : mapping or None
        If `frame` holds the fitted rows, the values that take the place of some of its columns.
    shares : ndarray or None
        What each row counts for in a mean over rows.
    """

    frame: pd.DataFrame | None
    index: pd.Index[Any]
    given: Mapping[str, Any] = field(default_factory=dict)
    changes: Mapping[str, Any] | None = None
    shares: FloatArray | None = None

    @classmethod
    def of(cls, data: Any, given: Mapping[str, RowValues], groups: Sequence[Regressors]) -> NewRows:
        """Read the user's rows, and check that each keyword given has one meaning for all `groups`."""
        frame = None if data is None else new_frame(data)
        given = {keyword: value for keyword, value in given.items() if value is not None}
        for keyword in given.keys() - {"weights"}:
            users = [each for each in groups if each.has(keyword)]
            if not users:
                raise AicextError(
                    f"No candidate was fitted with {keyword}, so {keyword}= would have no effect."
                )
            if not all(users[0].same_aligned(other, keyword) for other in users[1:]):
                raise AicextError(
                    f"The candidates differ in their {keyword}, so one {keyword}= cannot serve them all. "
                    f"Name it as a column when you fit and leave {keyword}= out, so that each reads its own "
                    "from the new data, or keep candidates that share it with .subset()."
                )
        return cls(frame, groups[0].labels if frame is None else frame.index, given)

    def __len__(self) -> int:
        return len(self.index)

    def columns(self, regressors: Regressors, columns: IntArray, random: str = "zero") -> RowColumns:
        """Return some of a group's columns, with all else that its mean depends on."""
        frame = self._changed_frame()
        exog = regressors.exog(columns) if frame is None else regressors.transform(frame, columns)
        of_effects = {} if random == "zero" else self.random_values(regressors, random)
        for values in (exog, *of_effects.values()):
            exog[np.isnan(values).any(axis=1)] = np.nan
        shares = np.ones(len(self)) if self.shares is None else self.shares
        rows = RowColumns(exog, self.row_values(regressors) | of_effects, shares)
        if (absorbed := regressors.absorbed) is None:
            return rows
        levels = absorbed.levels(frame)
        exog[levels.missing] = np.nan
        return replace(rows, levels=levels.dummies()).relative_to(absorbed.means(columns))

    def random_values(self, regressors: Regressors, random: str) -> dict[str, FloatArray]:
        """Return what a mixed model needs of the rows for the kind of mean that `random` names."""
        adapter, frame = regressors.candidates.adapter, self._changed_frame()
        assert isinstance(adapter, RandomEffectsAdapter)
        values = adapter.random_rows(regressors.model, frame, random)
        if frame is not None or regressors.order is None:
            return values
        return {keyword: each[regressors.order] for keyword, each in values.items()}

    def row_values(self, regressors: Regressors) -> dict[str, FloatArray]:
        """Return, by keyword, what a group's mean depends on beside its columns."""
        return {keyword: self._read(regressors, keyword) for keyword in filter(regressors.has, MEAN_KEYWORDS)}

    def precision(self, regressors: Regressors) -> FloatArray | None:
        """Return the precision weight of an observation on each row, or None if it cannot be known."""
        if "weights" in self.given:
            return RowKeyword("weights").read(self.given["weights"], self.frame, self.index)
        keyword = next(filter(regressors.has, PRECISIONS), None)
        if keyword is None:
            return np.ones(len(self))
        known = self.frame is None or regressors.row_keyword(keyword).is_in(self.frame)
        return self._read(regressors, keyword) if known else None

    def _changed_frame(self) -> pd.DataFrame | None:
        if self.frame is None or not self.changes:
            return self.frame
        frame = self.frame.copy(deep=False)
        for name, values in self.changes.items():
            frame[name] = values
        return frame

    def _read(self, regressors: Regressors, keyword: str) -> FloatArray:
        if self.frame is None and keyword not in self.given:
            return regressors.aligned(keyword)
        source, changes = regressors.row_keyword(keyword), self.changes
        if changes is None or keyword in self.given or source.column in changes or source.from_frame:
            return source.read(self.given.get(keyword), self._changed_frame(), self.index)
        # A second part that was given as a frame has the data's columns under their own names.
        values = regressors.aligned(keyword).copy()
        for place, heading in enumerate(source.headings or ()):
            if heading in changes:
                values[:, place] = changes[heading]
        return values
