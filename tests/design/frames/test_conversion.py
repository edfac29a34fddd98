import cProfile
import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from aicext.design import as_frame
from aicext.errors import AicextError
from tests.design.helpers import assert_same, columns_of, learn, patsy_columns, sample

TEXT = "y ~ x + np.log(z) + I(k**2) + a * t + I(b == 'u')"
FULL = sample()
GAPS = {"x": [3], "k": [4], "a": [5, 3], "t": [6]}
DATA = FULL.assign(
    **{name: FULL[name].astype(object).mask(FULL.index.isin(rows)) for name, rows in GAPS.items()}
)
DATA = DATA.astype({"x": float, "k": float})
COMPLETE = FULL.drop([3, 4, 5, 6])
LISTS = {name: [None if pd.isna(value) else value for value in DATA[name]] for name in DATA}

HOLDERS = {
    "numpy": lambda: DATA,
    "nullable": DATA.convert_dtypes,
    "arrow": lambda: DATA.convert_dtypes(dtype_backend="pyarrow"),
    "arrow dictionary": lambda: DATA.assign(
        a=pd.Series(pd.arrays.ArrowExtensionArray(pa.array(LISTS["a"]).dictionary_encode()))
    ),
    "arrow NaN": lambda: DATA.assign(
        x=pd.arrays.ArrowExtensionArray(pa.array(DATA.x.to_numpy(), from_pandas=False))
    ),
    "arrow table": lambda: pa.table(LISTS),
    "objects": lambda: DATA.astype(object),
    "decimals": lambda: DATA.assign(x=[Decimal(value) for value in DATA.x]),
    "categories": lambda: DATA.astype(
        {"a": pd.CategoricalDtype(list("opqr"), ordered=True), "t": "category"}
    ),
    "sparse": lambda: DATA.astype({"x": "Sparse[float]"}),
    "polars": lambda: pl.DataFrame(LISTS),
    "polars categories": lambda: pl.DataFrame(LISTS).with_columns(pl.col("a").cast(pl.Categorical)),
    "lists": lambda: LISTS,
    "arrays": lambda: {name: DATA[name].to_numpy() for name in DATA},
    "records": lambda: DATA.to_records(),
    "duplicated index": lambda: DATA.set_axis(np.arange(80) % 7),
    "shuffled index": lambda: DATA.set_axis(np.random.default_rng(0).permutation(80)),
    "two-level index": lambda: DATA.set_index([FULL.a, FULL.k]),
    "odd unused columns": lambda: pd.concat(
        [
            DATA,
            pd.DataFrame({"u": [[1]] * 80, "v": np.nan, "w": pd.Timestamp(0), "s": np.inf})[list("uvwss")],
        ],
        axis=1,
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_same_data_give_the_same_design_however_they_are_held(holder):
    data = HOLDERS[holder]()
    design = learn(TEXT, data)
    assert_same(columns_of(design), patsy_columns(TEXT, COMPLETE))
    np.testing.assert_array_equal(design.endog(0), COMPLETE.y)
    assert design.lost == {"x": 1, "k": 1, "a": 2, "t": 1}
    new = learn(TEXT, FULL.drop([3, 4, 5, 6])).transform(data)
    np.testing.assert_allclose(new[COMPLETE.index], design.exog())
    np.testing.assert_allclose(design.transform(COMPLETE), design.exog())
    assert np.isnan(new[3:7]).any(axis=1).all()


def test_a_polars_enum_keeps_its_order():
    data = pl.DataFrame(LISTS).with_columns(pl.col("a").cast(pl.Enum(list("rqp"))))
    assert learn("y ~ a", data).column_names == ("Intercept", "a[T.q]", "a[T.p]")


def test_small_types_are_widened_before_any_arithmetic():
    data = FULL.assign(k=(FULL.k + 100).astype("uint8"), big=FULL.k * 10**6, x=FULL.x.astype("float32"))
    exog = learn("y ~ 0 + I(k + k + k) + I(-k) + I(big**4) + I(k**-1) + I(x / 3)", data).exog()
    k, big, x = (data[name].astype(float) for name in ("k", "big", "x"))
    np.testing.assert_allclose(exog, np.column_stack([3 * k, -k, big**4, 1 / k, x / 3]), rtol=1e-15)


NUMBERS = FULL.x.round(1)
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(FULL.k, unit="D")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (NUMBERS.astype(str), "numbers as text.*to_numeric"),
        (NUMBERS.astype(str).mask(FULL.index == 3, "n/a"), "'n/a'.*na_values"),
        (NUMBERS.astype(object).mask(FULL.index == 3, "?"), "'\\?'.*na_values"),
        (NUMBERS.astype(str).str.replace(".", ","), "decimal=','"),
        ("$" + FULL.k.astype(str), "numbers as text"),
        (DAYS, "dates"),
        (DAYS.dt.tz_localize("UTC"), "dates"),
        (DAYS.dt.date, "dates"),
        (DAYS.dt.to_period("D"), "dates"),
        (DAYS - DAYS.min(), "dates or times"),
        (DAYS.dt.strftime("%d/%m/%Y"), "dates"),
        (DAYS.dt.strftime("%d %b %Y"), "dates"),
        (DAYS.astype(str), "dates"),
        ([f"id{min(row, 75)}" for row in FULL.index], r"identifier.*\. - v"),
        (pd.Categorical([f"id{row}" for row in FULL.index]), "identifier"),
    ],
)
def test_an_ambiguous_column_is_refused_unless_declared_a_factor(values, message):
    data = FULL.assign(v=values)
    with pytest.raises(AicextError, match=f"'v'.*{message}.*C\\(v\\)"):
        learn("y ~ .", data)
    assert len(learn("y ~ C(v)", data).column_names) == data.v.nunique()
    assert learn("y ~ . - v", data).nobs == 80


@pytest.mark.parametrize(
    "labels", [["<50", ">=50"], ["18-24", "25-34", "65+"], ["Decile 10", "Junior 12"], ["1", "b"]]
)
def test_labels_with_digits_are_levels(labels):
    assert len(learn("y ~ v", FULL.assign(v=np.resize(labels, 80))).column_names) == len(labels)


@pytest.mark.parametrize(
    "term", ["np.log(v)", "I(v * 2)", "I(v + v)", "I(v > 1)", "center(v)", "bs(v, df=3)"]
)
def test_arithmetic_on_text_names_the_column(term):
    with pytest.raises(AicextError, match=r"v.*numbers as text"):
        learn(f"y ~ {term}", FULL.assign(v=FULL.z.round(1).astype(str).str.replace(".", ",")))


def test_dates_can_be_turned_into_numbers_in_the_formula():
    design = learn(
        "y ~ v.dt.day + I((v - start).dt.days)", FULL.assign(v=DAYS, start=datetime.datetime(2020, 1, 1))
    )
    np.testing.assert_array_equal(design.exog()[:, 1:], np.column_stack([FULL.k + 1, FULL.k]))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.concat([FULL, FULL.x], axis=1), "more than one column named 'x'"),
        (FULL.assign(x=[[1]] * 80), "lists"),
        (FULL.assign(x=FULL.x + 1j), "complex"),
        (FULL.assign(x=FULL.x.mask(FULL.index == 7, -np.inf)), "'x' is infinite in 1 of 80 rows.*'7'"),
        (FULL.assign(y=FULL.y.mask(FULL.index == 7, np.inf)), "'y' is infinite"),
        (FULL.assign(y=2.5), "'y' is constant"),
        (FULL.assign(y="same"), "'y' is constant"),
        (FULL.assign(y=True), "'y' is constant"),
        (FULL.assign(x=None), "No rows are left of 80: 'x' is missing in 80"),
        (FULL.iloc[:0], "no rows"),
        ({"y": [1, 2, 3], "x": [1, 2]}, "one length"),
        (FULL.to_numpy(), "not ndarray"),
        ("data.csv", "Read a file with pandas"),
        (None, "not NoneType"),
        (pl.DataFrame(LISTS).lazy(), "collect"),
        (pd.read_csv(io.StringIO("y;x\n1;2\n3;4\n")), "sep="),
        (pd.read_csv(io.StringIO("y, x\n1, 2\n3, 4\n")), "Did you mean ' x'"),
    ],
)
def test_bad_data_get_a_message(data, message):
    with pytest.raises(AicextError, match=message):
        learn("y ~ x", data)


def test_text_factors_are_coded_without_a_loop_over_the_rows():
    data, profile = sample(50_000), cProfile.Profile()
    profile.runcall(lambda: learn("y ~ a + C(b, Sum) + standardize(x)", data).exog())
    assert sum(entry.callcount for entry in profile.getstats()) < len(data)


def test_a_dict_of_single_values_is_one_row():
    assert as_frame({"x": 1.0, "a": "p"}).shape == (1, 2)
