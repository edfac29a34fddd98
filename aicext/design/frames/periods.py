"""Where each row of a frame stands in time.

A time-series model takes neighbouring values to be one period apart. So the rows are put in order, and a
period that has no row keeps its place, as a missing value.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas import offsets

from aicext._utils.types import IntArray
from aicext.errors import AicextError, listing, quiet

# If most periods would have no row, the times are more likely irregular than a series with gaps.
_MOST_PERIODS_PER_ROW = 2
# Times such as 1949.083 are rounded, so they may be this share of a period out.
_ROUNDING = 0.1


@dataclass(frozen=True, eq=False)
class Periods:
    """Evenly spaced periods, from the first row of a frame to the last.

    Attributes
    ----------
    index : Index
        Their labels: dates with a frequency, or a range. statsmodels can continue both.
    places : ndarray of int
        The period of each row of the frame.
    """

    index: pd.Index[Any]
    places: IntArray

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Periods:
        """Read the times from an index of dates, or the only column of dates, or an index of numbers.

        With none of these, the rows are consecutive periods.
        """
        times, source = _as_dates(frame.index), "The index"
        otherwise = "To take the rows as consecutive periods, pass data.reset_index(drop=True)."
        if times is None:
            columns = [name for name, dtype in frame.dtypes.items() if _holds_dates(dtype)]
            if len(columns) > 1:
                raise AicextError(
                    f"The columns {listing(columns)} all hold dates. Say which is the time of the series, "
                    f"as in data.set_index({columns[0]!r})."
                )
            if columns:
                times, source = pd.Index(frame[columns[0]]), f"The column {columns[0]!r}"
                otherwise = "To take the rows as consecutive periods, drop that column."
            elif frame.index.dtype.kind in "iufm":
                times = frame.index
            else:
                return cls(pd.RangeIndex(len(frame)), np.arange(len(frame)))
        if times.hasnans or not times.is_unique:
            wrong = listing(times[times.isna() | times.duplicated()].unique(), 3)
            raise AicextError(
                f"{source} gives the time of each row, but has {wrong} missing or more than once. Pass one "
                f"series, with one row for each period. {otherwise}"
            )
        if not (_holds_dates(times.dtype) or times.is_monotonic_increasing):
            raise AicextError(
                "The index is not in order, so it is unclear whether it or the order of the rows is that of "
                f"time. If the index is, pass data.sort_index(). {otherwise}"
            )
        periods = _of_dates(times) if isinstance(times, pd.DatetimeIndex) else _of_numbers(times)
        if periods is None:
            raise AicextError(
                f"{source} gives the time of each row, but those times are not evenly spaced, or most "
                "periods have no row. Give each period a row, as data.asfreq() or data.resample() does for "
                f"an index of dates. {otherwise}"
            )
        return cls(periods.index.rename(times.name), periods.places)

    @property
    def are_the_rows(self) -> bool:
        """Whether the rows are the periods, all of them and in order."""
        return np.array_equal(self.places, np.arange(len(self.index)))


def _holds_dates(dtype: Any) -> bool:
    return dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype)


def _as_dates(index: pd.Index[Any]) -> pd.Index[Any] | None:
    """Return an index as dates or periods, if it holds them, perhaps as ISO text; otherwise None."""
    if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
        return index
    if _holds_dates(index.dtype) or index.inferred_type in ("date", "datetime"):
        return pd.DatetimeIndex(list(index), name=index.name)
    if index.inferred_type == "string":
        with suppress(ValueError):
            return pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601"))
    return None


def _of_numbers(times: pd.Index[Any]) -> Periods | None:
    """Place numbers, durations or periods, one step being the least distance between two."""
    is_periods = isinstance(times, pd.PeriodIndex)
    values = np.asarray(times.astype("int64") if is_periods or times.dtype.kind == "m" else times, np.float64)
    elapsed = values - values.min()
    distances = np.diff(np.sort(elapsed))
    # The mean of the shortest distances has less rounding error than any one of them.
    step = distances[distances < 1.5 * distances.min()].mean()
    places = np.rint(elapsed / step).astype(np.intp)
    size = int(places.max()) + 1
    if np.abs(elapsed / step - places).max() > _ROUNDING or size > _MOST_PERIODS_PER_ROW * len(times):
        return None
    if isinstance(times, pd.PeriodIndex):
        freq = times[0].freq.base * round(step)
        return Periods(
            pd.period_range(times.min().asfreq(freq, how="start"), periods=size, freq=freq), places
        )
    if times.dtype.kind != "m" and step.is_integer() and values[0].is_integer():
        return Periods(pd.RangeIndex(int(values[0]), int(values[-1]) + 1, int(step)), places)
    return Periods(pd.RangeIndex(size), places)


def _of_dates(dates: pd.DatetimeIndex) -> Periods | None:
    """Place dates at the lowest frequency that has them all."""
    ordered = dates.sort_values()
    for freq in filter(None, _frequencies(ordered)):
        index = pd.date_range(ordered[0], ordered[-1], freq=freq)
        places = index.get_indexer(dates)
        if (places >= 0).all() and len(index) <= _MOST_PERIODS_PER_ROW * len(dates):
            # pandas knows the usual name of the frequency, such as quarters for every third month.
            return Periods(pd.date_range(ordered[0], ordered[-1], freq=_inferred(index) or freq), places)
    return None


def _inferred(dates: pd.DatetimeIndex) -> Any:
    # pandas warns that it will return an offset in place of its name. Either will do.
    with quiet():
        return pd.infer_freq(dates) if len(dates) > 2 else None


def _frequencies(ordered: pd.DatetimeIndex) -> Iterator[Any]:
    """Yield the frequencies that sorted dates may have, the longest periods first."""
    yield ordered.freq or _inferred(ordered)
    if months := int(np.diff(12 * ordered.year + ordered.month).min()):
        for kind in (offsets.MonthBegin, offsets.MonthEnd, offsets.BMonthBegin, offsets.BMonthEnd):
            yield kind(months)
        yield offsets.DateOffset(months=months)
    days = int(np.diff(ordered.tz_localize(None).to_numpy().astype("M8[D]")).min().astype(int))
    if days == 1:
        yield offsets.BDay()
    if days:
        yield offsets.Day(days)
    distances = ordered[1:] - ordered[:-1]
    # Two dates a moment apart would otherwise make a grid that no memory holds.
    if np.sum(distances / distances.min()) < _MOST_PERIODS_PER_ROW * len(ordered):
        yield distances.min()
