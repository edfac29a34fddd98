"""What is to be estimated: predictions, their means over groups of rows, or comparisons of either.

A quantity is computed within each model, whole. Only then are the models averaged or their percentiles
taken, so they need not share a link, a coding or any coefficient.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.regressors import Regressors
from aicext.errors import AicextWarning, quiet
from aicext.inference.members import CELLS_KEPT, spans
from aicext.inference.prediction.fits import Fits
from aicext.inference.prediction.linearized import Linearized
from aicext.inference.prediction.new_rows import NewRows, RowColumns
from aicext.mle.prediction import total_offset

Comparison: TypeAlias = Literal["difference", "ratio", "odds_ratio"]


@dataclass(frozen=True, eq=False)
class Quantity:
    """Some numbers that each model gives, called *entries* here.

    Attributes
    ----------
    index : Index
        The labels of the entries.
    settings : sequence of (NewRows, NewRows or None)
        Rows to predict, each with the reference rows that they are compared with. Their entries follow each
        other: one for each row, or for each group.
    kind : str
        How they are compared. A ratio is computed as its log.
    groups : sequence of slice or of ndarray, or None
        The rows of each mean, if predictions are averaged over rows.
    """

    index: pd.Index[Any]
    settings: Sequence[tuple[NewRows, NewRows | None]]
    kind: Comparison = "difference"
    groups: Sequence[slice | IntArray] | None = None

    @classmethod
    def of_rows(cls, rows: NewRows) -> Quantity:
        """Return the plain predictions of some rows."""
        return cls(rows.index, [(rows, None)])

    @property
    def is_comparison(self) -> bool:
        """Whether there are reference rows."""
        return self.settings[0][1] is not None

    @property
    def is_plain(self) -> bool:
        """Whether each entry is one row's prediction."""
        return self.groups is None and not self.is_comparison


class GroupQuantity:
    """A quantity in terms of some columns of one group of candidates.

    Attributes
    ----------
    complete : ndarray of bool
        The entries whose rows lack no value.
    """

    def __init__(
        self, quantity: Quantity, regressors: Regressors, columns: IntArray, random: str = "zero"
    ) -> None:
        self.quantity, self._regressors, self._columns = quantity, regressors, columns
        self._random = random
        self._kept: dict[NewRows, RowColumns] = {}
        self._seen: set[NewRows] = set()
        self.complete = self.where_all(
            lambda rows: ~np.isnan(rows.exog[:, :1].sum(axis=1) + total_offset(rows.row_values))
        )

    def evaluate(self, fits: Fits) -> Iterator[tuple[slice, Linearized]]:
        """Yield spans of entries, with their values under each model."""
        if self.quantity.groups is not None:
            return self._means(fits, self.quantity.groups)
        return self._by_row(fits)

    def _by_row(self, fits: Fits) -> Iterator[tuple[slice, Linearized]]:
        ((new, reference),) = self.quantity.settings
        rows, others = self.read(new), None if reference is None else self.read(reference)
        for span in spans(len(rows), (fits.shape[0] + 2) * max(fits.shape[1], 1)):
            values = fits.predict(rows.take(span))
            yield span, values if others is None else self._compare(values, fits.predict(others.take(span)))

    def _means(self, fits: Fits, groups: Sequence[slice | IntArray]) -> Iterator[tuple[slice, Linearized]]:
        entry, last_reference, baselines = 0, None, []
        for new, reference in self.quantity.settings:
            if reference is not None and reference is not last_reference:
                others, last_reference = self.read(reference), reference
                baselines = [fits.mean(others.take(group)) for group in groups]
            rows = self.read(new)
            for place, group in enumerate(groups):
                values = fits.mean(rows.take(group))
                span = slice(entry, entry := entry + 1)
                yield span, values if reference is None else self._compare(values, baselines[place])

    def _compare(self, values: Linearized, reference: Linearized) -> Linearized:
        return self._on_additive_scale(values).plus(self._on_additive_scale(reference), -1.0)

    def _on_additive_scale(self, means: Linearized) -> Linearized:
        """Take the means to the scale on which their comparison is a difference."""
        mean = means.value
        if self.quantity.kind == "ratio":
            return means.mapped(np.log(mean), 1 / mean)
        if self.quantity.kind == "odds_ratio":
            return means.mapped(special.logit(mean), 1 / (mean * (1 - mean)))
        return means

    def where_all(self, test: Callable[[RowColumns], BoolArray]) -> BoolArray:
        """Mark the entries of which every row, the reference's too, passes a test."""
        groups, passed = self.quantity.groups, {}
        for rows in self._distinct_rows():
            each = test(self.read(rows))
            passed[rows] = each if groups is None else np.array([each[group].all() for group in groups])
        return np.concatenate(
            [passed[new] & passed[new if old is None else old] for new, old in self.quantity.settings]
        )

    def mean_squares(self, steps: FloatArray) -> FloatArray:
        """Return the mean square by which each step in the coefficients moves the linear predictor.

        It is the greatest over all the groups of rows that are averaged.
        """
        most = np.zeros(len(steps))
        for rows in map(self.read, self._distinct_rows()):
            for own in map(rows.take, self.quantity.groups or ()):
                moments = own.exog.T * (own.shares / own.shares.sum()) @ own.exog
                most = np.fmax(most, np.vecdot(steps @ moments, steps))
        return most

    def _distinct_rows(self) -> list[NewRows]:
        both = (rows for pair in self.quantity.settings for rows in pair if rows is not None)
        return list(dict.fromkeys(both))

    def read(self, rows: NewRows) -> RowColumns:
        """Build the columns of some rows, and keep as many as memory allows for the next models."""
        if rows in self._kept:
            return self._kept[rows]
        if rows in self._seen:
            with quiet(AicextWarning):
                return rows.columns(self._regressors, self._columns, self._random)
        self._seen.add(rows)
        columns = rows.columns(self._regressors, self._columns, self._random)
        if len(self._kept) < 2 or len(self._seen) * columns.exog.size <= CELLS_KEPT:
            self._kept[rows] = columns
        return columns
