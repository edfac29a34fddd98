"""Rows are placed by their times."""

import numpy as np
import pandas as pd
import pytest

from aicext import AicextError
from aicext.design import Periods

KEPT = np.delete(np.arange(40), [3, 11, 12])
INDEXES = {
    **{
        freq: pd.date_range("2001-03-01", periods=40, freq=freq, name="when")
        for freq in ("D", "B", "W", "MS", "ME", "BME", "QS", "QE", "YS", "h", "15min")
    },
    "centuries": pd.date_range("1700", periods=40, freq="10YS"),
    "mid-month": pd.date_range("2001-03-15", periods=40, freq=pd.DateOffset(months=1)),
    "quarters": pd.period_range("2001Q1", periods=40, freq="Q"),
    "every third month": pd.period_range("2001-01", periods=40, freq="3M"),
    "summer time": pd.date_range("2001-03-01", periods=40, freq="D", tz="Europe/Paris"),
}


def frame(index):
    return pd.DataFrame({"y": np.arange(len(index))}, index)


@pytest.mark.parametrize("name", INDEXES)
def test_shuffled_dates_with_gaps_get_their_places_back(name):
    order = np.random.default_rng(0).permutation(KEPT)
    periods = Periods.of(frame(INDEXES[name][order]))
    assert periods.index.equals(INDEXES[name])
    assert periods.index.freq is not None
    assert periods.places.tolist() == order.tolist()


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(1900 + 5 * KEPT),
        pd.Index(np.round(1949 + KEPT / 12, 3)),
        pd.to_timedelta(KEPT, unit="s"),
        INDEXES["MS"][KEPT].strftime("%Y-%m"),
        pd.Index(INDEXES["D"][KEPT].date),
    ],
)
def test_other_kinds_of_time(index):
    assert Periods.of(frame(index)).places.tolist() == KEPT.tolist()


def test_a_column_of_dates_is_the_time_and_mere_labels_are_not():
    dated = frame(INDEXES["W"][KEPT[::-1]]).reset_index()
    assert Periods.of(dated).places.tolist() == KEPT[::-1].tolist()
    assert Periods.of(frame(list("bca"))).are_the_rows


@pytest.mark.parametrize(
    ("index", "words"),
    [
        ([0, 2, 1, 3], "not in order"),
        ([0, 1, 1, 2], "more than once"),
        ([199011, 199012, 199101, 199102], "not evenly spaced"),
        (pd.to_datetime(["2001-01-01", "2001-01-04", "2001-03-09", "2002-01-01"]), "not evenly spaced"),
        (pd.to_datetime([0, 1, 10**18]), "not evenly spaced"),
        (pd.to_datetime(["2001-01-01", None, "2001-01-03"]), "missing"),
    ],
)
def test_unclear_times_are_refused_and_the_advice_works(index, words):
    with pytest.raises(AicextError, match=f"{words}.*reset_index"):
        Periods.of(frame(index))
    assert Periods.of(frame(index).reset_index(drop=True)).are_the_rows
