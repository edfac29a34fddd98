"""Turn rows, fitted or new, into the columns of a design."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.blocks import blocks
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.design.columns.coding import Coding
from aicext.design.factors.factor import Factor
from aicext.design.factors.lags import Lag, complete_rows
from aicext.design.frames.conversion import Values, as_frame
from aicext.design.frames.table import Table, with_gaps
from aicext.design.text.second_parts import untagged
from aicext.errors import AicextError, listing, warn

_CELLS_PER_BLOCK = 1 << 20


@dataclass(frozen=True)
class Encoder:
    """All that is needed to turn rows into matrices, and none of the rows, so it is cheap to send to workers.

    Each response is given by the keys of its one or two factors.
    """

    factors: Mapping[str, Factor]
    codings: Sequence[Coding]
    responses: Sequence[tuple[str, ...]]
    lags: Mapping[str, Lag]

    @cached_property
    def widths(self) -> list[int]:
        """The number of columns of each coding."""
        return [coding.width(self.factors) for coding in self.codings]

    def row_blocks(self, count: int) -> list[slice]:
        """Cut `count` rows into blocks whose matrices are small, but still much taller than wide."""
        width = sum(self.widths) + 1
        return blocks(count, max(_CELLS_PER_BLOCK // width, 4 * width))

    def select(self, chosen: Iterable[int], responses: Sequence[tuple[str, ...]] = ()) -> Encoder:
        """Return the encoder of some codings, in the order given, and of these responses."""
        codings = [self.codings[place] for place in chosen]
        keys = [
            key
            for product in (*(untagged(coding.product) for coding in codings), *responses)
            for key in product
        ]
        return Encoder({key: self.factors[key] for key in keys}, codings, responses, self.lags)

    def behind(self, wanted: IntArray) -> tuple[Encoder, IntArray | slice]:
        """Return the encoder of the codings that hold some columns, and the places of those among its own."""
        starts = self._starts
        needed = dict.fromkeys((np.searchsorted(starts, wanted, side="right") - 1).tolist())
        built = [column for at in needed for column in range(starts[at], starts[at + 1])]
        places = np.empty(starts[-1], dtype=np.intp)
        places[built] = np.arange(len(built))
        # A slice saves copying the matrix.
        return self.select(needed), slice(None) if np.array_equal(built, wanted) else places[wanted]

    @cached_property
    def _starts(self) -> IntArray:
        """The first column of each coding, and then the number of all columns."""
        return np.cumsum([0, *self.widths])

    @property
    def raw_columns(self) -> tuple[str, ...]:
        """The raw columns that the factors read."""
        return tuple(dict.fromkeys(name for f in self.factors.values() for name in f.expression.columns))

    def fill(self, out: FloatArray, encoded: Callable[[str], Values]) -> FloatArray:
        """Write all the columns into `out`, given a function from a factor to its encoded values."""
        start = 0
        for coding, width in zip(self.codings, self.widths, strict=True):
            with np.errstate(over="ignore", invalid="ignore"):
                coding.fill(
                    out[:, start : start + width],
                    self.factors,
                    {k: encoded(k) for k in untagged(coding.product)},
                )
            if len(untagged(coding.product)) > 1 and not np.isfinite(out[:, start : start + width]).all():
                raise AicextError(f"The term {':'.join(coding.product)!r} overflows. Rescale its columns.")
            start += width
        return out

    def transform(self, new: Any) -> FloatArray:
        """Return the columns for new rows. A row that `usable_rows` leaves out is NaN, whatever it holds."""
        table, keep = usable_rows(as_frame(new), self.factors.values(), self.lags)
        out = np.empty((len(table), sum(self.widths)), order="F")
        if len(table):
            self.fill(out, cache(lambda key: self.factors[key].encode_new(table)))
        return np.asarray(with_gaps(out, keep))


def usable_rows(
    frame: pd.DataFrame, factors: Collection[Factor], lags: Mapping[str, Lag]
) -> tuple[Table, BoolArray]:
    """Return the new rows that lack no value and lie within every spline's range, and mark them."""
    table, keep = complete_rows(frame, [name for each in factors for name in each.expression.columns], lags)
    within = within_range({each.name: each.covers(table) for each in factors}, table.index)
    keep[keep] = within
    return table if within.all() else table.take(within), keep


def within_range(covered: Mapping[str, BoolArray], index: pd.Index[Any]) -> BoolArray:
    """Mark the rows that every factor covers, and warn of the others."""
    within = np.logical_and.reduce([np.ones(len(index), dtype=bool), *covered.values()])
    if not within.all():
        splines = listing(name for name, rows in covered.items() if not rows.all())
        warn(
            f"{np.count_nonzero(~within):,} of the new rows (labelled {listing(index[~within][:3])}) are "
            f"predicted as NaN: they lie beyond the range of {splines}. To reach them, fit with a wider "
            "lower_bound= and upper_bound=, or with cr(), which goes on in a straight line."
        )
    return np.asarray(within)
