"""The rule that fixes the common rows, and the matrices of one block of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import BoolArray, FloatArray
from aicext.design.columns.coding import Coding
from aicext.design.factors.expressions import Expression
from aicext.design.factors.factor import Factor
from aicext.design.factors.lags import Lag, column_reader
from aicext.design.frames.levels import check_spacing, factorize
from aicext.design.frames.table import Table, Values, as_frame, clean, is_numeric, missing
from aicext.errors import AicextError, listing, warn

_CELLS_PER_BLOCK = 1 << 20
_LARGEST_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class RowCounts:
    """How many rows there are, how many are used, and how many lack each column."""

    total: int
    nobs: int
    lost: Counter[str]

    def merge(self, other: RowCounts) -> RowCounts:
        return RowCounts(self.total + other.total, self.nobs + other.nobs, self.lost + other.lost)

    def check(self) -> None:
        """Refuse data of which no row is left."""
        if self.nobs:
            return
        if not self.total:
            raise AicextError("The data have no rows.")
        gaps = ", ".join(f"{name!r} is missing in {count:,}" for name, count in self.lost.most_common(5))
        advice = (
            f"{gaps}. Leave out or fill the emptiest columns"
            if gaps
            else "all have a weight of zero, or no trials"
        )
        raise AicextError(f"No rows are left of {self.total:,}: {advice}.")


@dataclass(frozen=True)
class RowRule:
    """Which rows count: those complete in `columns`, with no weight of zero and some trials.

    `aligned` maps each key to its column, `weights` lists the keys that are weights, and `headings`
    holds the column labels of those that were given as a DataFrame. `trials` holds the successes and
    failures of each response that has both.
    """

    columns: tuple[str, ...]
    aligned: Mapping[str, str]
    weights: tuple[str, ...]
    headings: Mapping[str, Any] = field(default_factory=dict)
    trials: Sequence[Sequence[Expression]] = ()

    def apply(self, raw: Mapping[str, Values], index: pd.Index[Any]) -> tuple[BoolArray, RowCounts]:
        """Mark the rows that count."""
        keep, lost = np.ones(len(index), dtype=bool), Counter[str]()
        for name in self.columns:
            absent = missing(raw[name])
            if count := int(np.count_nonzero(absent)):
                lost[name] = count
                keep &= ~absent
        for key in self.weights:
            keep[keep] = _positive(key, clean(raw[self.aligned[key]][keep]))
        for pair in self.trials:
            if keep.any():
                table = Table(
                    index[keep], {name: clean(raw[name][keep]) for side in pair for name in side.columns}
                )
                keep[keep] = np.logical_or(*(_nonzero(side, table) for side in pair))
        for key, name in self.aligned.items():
            values = clean(raw[name][keep])
            if values.dtype.kind == "f" and np.isinf(values).any():
                raise AicextError(f"There are infinite values in {key}. Correct them, or set them to NaN.")
            if values.ndim == 1 and values.dtype.kind in "OU":
                check_spacing(factorize(values, key)[1], key)
        return keep, RowCounts(len(index), int(np.count_nonzero(keep)), lost)


def _nonzero(expression: Expression, table: Table) -> BoolArray:
    values = np.asarray(expression.evaluate(table, expression.learn(table)).values)
    return np.asarray((values != 0).reshape(len(table), -1).any(axis=1))


def check_numbers(key: str, values: Values) -> None:
    """Refuse row-aligned values that are text, or have columns."""
    if len(values) and (values.ndim > 1 or values.dtype.kind not in "fiub"):
        raise AicextError(f"{key} must be one number for each row, not {values[0]!r}.")


def _positive(key: str, weights: Values) -> BoolArray:
    check_numbers(key, weights)
    weights = np.asarray(weights, dtype=np.float64)
    if (weights < 0).any():
        raise AicextError(f"{key} must not be negative, but the smallest is {weights.min():g}.")
    return np.asarray(weights > 0)


@dataclass(frozen=True)
class Encoder:
    """All that is needed to turn rows into matrices, and none of the rows."""

    factors: Mapping[str, Factor]
    codings: Sequence[Coding]
    responses: Sequence[tuple[str, ...]]
    lags: Mapping[str, Lag]

    @cached_property
    def widths(self) -> list[int]:
        """The number of columns of each coding."""
        return [coding.width(self.factors) for coding in self.codings]

    @property
    def rows_per_block(self) -> int:
        """How many rows are turned into a matrix at a time."""
        width = sum(self.widths) + 1
        return max(_CELLS_PER_BLOCK // width, 4 * width)

    def select(self, blocks: Iterable[int], responses: Sequence[tuple[str, ...]] = ()) -> Encoder:
        """Return the encoder of some blocks, in the order given."""
        codings = [self.codings[block] for block in blocks]
        keys = [key for product in (*(coding.product for coding in codings), *responses) for key in product]
        return Encoder({key: self.factors[key] for key in keys}, codings, responses, self.lags)

    @property
    def columns(self) -> tuple[str, ...]:
        """The raw columns that the factors read."""
        return tuple(dict.fromkeys(name for f in self.factors.values() for name in f.expression.columns))

    def fill(self, out: FloatArray, encoded: Callable[[str], Values]) -> FloatArray:
        """Write all the columns into `out`, given a function from a factor to its encoded values."""
        start = 0
        for coding, width in zip(self.codings, self.widths, strict=True):
            with np.errstate(over="ignore", invalid="ignore"):
                coding.fill(
                    out[:, start : start + width], self.factors, {k: encoded(k) for k in coding.product}
                )
            if len(coding.product) > 1 and not np.isfinite(out[:, start : start + width]).all():
                raise AicextError(f"The term {':'.join(coding.product)!r} overflows. Rescale its columns.")
            start += width
        return out

    def transform(self, new: Any) -> FloatArray:
        """Return the columns for new rows. A row that `usable_rows` leaves out is NaN, whatever it holds."""
        table, keep = usable_rows(as_frame(new), self.factors.values(), self.lags)
        out = np.empty((len(table), sum(self.widths)), order="F")
        if len(table):
            self.fill(out, cache(lambda key: self.factors[key].encode_new(table)))
        return np.asarray(spread(out, keep, np.nan))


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


def complete_rows(
    frame: pd.DataFrame, names: Iterable[str], lags: Mapping[str, Lag]
) -> tuple[Table, BoolArray]:
    """Return some columns of a frame on the rows that have them all, and mark those rows."""
    read = column_reader(frame, lags)
    raw = {name: read(name) for name in dict.fromkeys(names)}
    keep = RowRule(tuple(raw), {}, ()).apply(raw, frame.index)[0]
    return Table(frame.index[keep], {name: clean(values[keep]) for name, values in raw.items()}), keep


def spread(values: Values, keep: BoolArray, filler: float) -> Values:
    """Put the values of the rows marked by `keep` back among the others."""
    if keep.all():
        return values
    out = np.full((len(keep), *values.shape[1:]), filler, order="F")
    out[keep] = values
    return out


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
        name = self._rule.aligned[key]
        table = self.fetch([name])
        values = table.columns[name]
        values = clean(np.asarray(values)) if isinstance(values.dtype, pd.CategoricalDtype) else values
        long_labels = values.dtype.kind in "iu" and np.abs(values).max() > _LARGEST_EXACT_INTEGER
        numeric = (is_numeric(values) or values.dtype.kind == "b") and not long_labels
        array = np.array(values, dtype=np.float64 if numeric else None)
        headings = self._rule.headings.get(key)
        return array if headings is None else pd.DataFrame(array, index=table.index, columns=headings)
