"""What one part's candidates need to know of the rows that are to be predicted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext._utils.types import FloatArray, IntArray
from aicext.design import PRECISIONS, RowKeyword
from aicext.errors import AicextError
from aicext.inference.regressors import Regressors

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
    def of(cls, frame: pd.DataFrame | None, given: Mapping[str, Any], parts: Sequence[Regressors]) -> NewRows:
        """Check that each keyword which is given has one clear meaning for these parts."""
        given = {keyword: value for keyword, value in given.items() if value is not None}
        for keyword in given.keys() - {"weights"}:
            users = [each for each in parts if each.has(keyword)]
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
        return cls(frame, parts[0].labels if frame is None else frame.index, given)

    def __len__(self) -> int:
        return len(self.index)

    def exog(self, regressors: Regressors, columns: IntArray) -> FloatArray:
        """Return some of a part's columns."""
        return regressors.exog(columns) if self.frame is None else regressors.transform(self.frame, columns)

    def aligned(self, regressors: Regressors, keyword: str) -> FloatArray | None:
        """Return the values of a keyword that a part was fitted with, or None if it was not."""
        if not regressors.has(keyword):
            return None
        if self.frame is None and keyword not in self.given:
            return regressors.aligned(keyword)
        return regressors.row_keyword(keyword).read(self.given.get(keyword), self.frame, self.index)

    def shift(self, regressors: Regressors) -> FloatArray:
        """Return the offset plus the log of the exposure."""
        offset, exposure = (self.aligned(regressors, keyword) for keyword in ("offset", "exposure"))
        shift = np.zeros(len(self)) if offset is None else offset
        return shift if exposure is None else shift + np.log(exposure)

    def precision(self, regressors: Regressors) -> FloatArray | None:
        """Return the precision weight of an observation on each row, or None if it cannot be known."""
        if "weights" in self.given:
            return RowKeyword("weights").read(self.given["weights"], self.frame, self.index)
        keyword = precision_keyword(regressors)
        if keyword is None:
            return np.ones(len(self))
        known = self.frame is None or regressors.row_keyword(keyword).is_in(self.frame)
        return self.aligned(regressors, keyword) if known else None


def precision_keyword(regressors: Regressors) -> str | None:
    """Return the keyword by which a part was given precision weights, if it was."""
    return next(filter(regressors.has, PRECISIONS), None)
