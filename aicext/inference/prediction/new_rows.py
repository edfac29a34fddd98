"""The rows that are to be predicted, and their columns, offsets and weights for each group of candidates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext._utils.types import FloatArray, IntArray
from aicext.design import PRECISIONS, SHIFTS, RowKeyword, new_frame
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError

RowValues: TypeAlias = str | ArrayLike | None


@dataclass(frozen=True)
class NewRows:
    """The rows to predict: `frame`, or the fitted ones if that is None.

    Attributes
    ----------
    given : mapping
        The user's ``offset``, ``exposure``, ``exog_infl`` and ``weights`` for these rows.
    """

    frame: pd.DataFrame | None
    index: pd.Index[Any]
    given: Mapping[str, Any]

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

    def exog(self, regressors: Regressors, columns: IntArray) -> FloatArray:
        """Return some of a group's columns, with NaN where a value is missing."""
        return regressors.exog(columns) if self.frame is None else regressors.transform(self.frame, columns)

    def row_values(self, regressors: Regressors) -> dict[str, FloatArray]:
        """Return, by keyword, what a group's mean depends on beside its columns."""
        keywords = filter(regressors.has, (*SHIFTS, "exog_infl"))
        return {keyword: self._read(regressors, keyword) for keyword in keywords}

    def precision(self, regressors: Regressors) -> FloatArray | None:
        """Return the precision weight of an observation on each row, or None if it cannot be known."""
        if "weights" in self.given:
            return RowKeyword("weights").read(self.given["weights"], self.frame, self.index)
        keyword = next(filter(regressors.has, PRECISIONS), None)
        if keyword is None:
            return np.ones(len(self))
        known = self.frame is None or regressors.row_keyword(keyword).is_in(self.frame)
        return self._read(regressors, keyword) if known else None

    def _read(self, regressors: Regressors, keyword: str) -> FloatArray:
        if self.frame is None and keyword not in self.given:
            return regressors.aligned(keyword)
        return regressors.row_keyword(keyword).read(self.given.get(keyword), self.frame, self.index)
