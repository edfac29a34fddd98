import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from aicext.errors import AicextError
from tests.design.helpers import assert_same, columns_of, learn, patsy_columns, sample, stacked

DATA = sample().set_axis([f"r{row}" for row in range(80)])
COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3


def with_gaps(**rows):
    return DATA.assign(**{name: DATA[name].mask(DATA.index.isin(labels)) for name, labels in rows.items()})


def test_rows_are_fixed_once_for_all_formulas():
    design = learn(["y ~ x", "y ~ a"], with_gaps(x=["r1", "r2"], a=["r2", "r5"], z=["r9"]))
    assert (design.nobs, design.n_dropped, design.lost) == (77, 3, {"x": 2, "a": 2})
    assert list(design.dropped) == ["r1", "r2", "r5"]
    assert design.labels.equals(DATA.index.drop(design.dropped))
    assert design.loss() == "3 of 80 rows were left out. Rows lost by column: x: 2, a: 2."


@pytest.mark.parametrize("nobs", [80, 2_200_000])
def test_a_column_that_no_formula_names_can_be_read_at_any_size(nobs):
    data = pd.DataFrame({"y": np.arange(nobs, dtype=np.float32), "g": np.arange(nobs, dtype=np.int32)})
    np.testing.assert_array_equal(learn("y ~ 1", data).column("g"), data.g)


def test_columns_that_no_formula_names_can_be_read_later_but_are_not_pickled():
    data = with_gaps(x=["r0", "r1"])
    design = learn("y ~ x", data)
    if COPY_ON_WRITE:
        data.loc[:, "a"] = "overwritten"
    data["a"] = "replaced"
    np.testing.assert_array_equal(design.positions, range(2, 80))
    np.testing.assert_array_equal(design.column("a"), DATA.a[2:])
    restored = pickle.loads(pickle.dumps(design))
    np.testing.assert_array_equal(restored.column("x"), DATA.x[2:])
    assert restored.column("a") is design.column("absent") is None


def test_available_relearns_one_formula_on_the_rows_it_could_use():
    data = with_gaps(x=DATA.index[DATA.a == "p"], z=["r0"], k=["r1"])
    design = learn("y ~ a * center(z) + x", data, aligned={"weights": "k"}, weights=["weights"], search=True)
    formula = design.formula(0, design.parse_terms("a * center(z)"))
    assert_same(columns_of(design.available(formula, [])), patsy_columns(formula.text, data.drop("r0")))
    np.testing.assert_array_equal(design.available(formula, ["weights"]).aligned("weights"), DATA.k[2:])


@pytest.mark.parametrize(
    ("left", "names", "levels", "column", "two_valued", "transformed"),
    [
        ("y", ("y",), None, "y", False, False),
        ("I(y)", ("I(y)",), None, "y", False, False),
        ("np.log(y)", ("np.log(y)",), None, "y", False, True),
        ("I(y/z)", ("I(y / z)",), None, None, False, True),
        ("I(1*t)", ("I(1 * t)",), None, "t", True, True),
        ("t", ("t",), (False, True), "t", True, False),
        ("a", ("a",), ("p", "q", "r"), "a", False, False),
        ("C(k)", ("C(k)",), (1, 2, 3, 4), "k", False, False),
        ("k + I(9-k)", ("k", "I(9 - k)"), None, None, False, False),
    ],
)
def test_responses(left, names, levels, column, two_valued, transformed):
    response = learn(f"{left} ~ x", DATA).responses[0]
    assert (response.names, response.levels, response.column) == (names, levels, column)
    assert (response.two_valued, response.transformed) == (two_valued, transformed)


def test_labels_are_coded_in_the_order_of_their_used_levels():
    design = learn(["b ~ x", "t ~ x", "b ~ z"], DATA.astype({"b": pd.CategoricalDtype(list("wvu"))}))
    assert [formula.response for formula in design.formulas] == [0, 1, 0]
    np.testing.assert_array_equal(design.endog(0), DATA.b == "u")
    np.testing.assert_array_equal(design.endog(1), DATA.t)


def test_rows_without_trials_are_left_out():
    data = DATA.assign(n=DATA.k - 1, s=(DATA.k - 1) * DATA.t)
    design = learn("s + I(n - s) ~ center(x)", data)
    used = data[data.n > 0]
    np.testing.assert_array_equal(design.endog(0), np.column_stack([used.s, used.n - used.s]))
    np.testing.assert_allclose(design.exog()[:, 1], used.x - used.x.mean())


def test_aligned_values_follow_the_common_rows():
    weights = DATA.k.astype("Int64").mask(DATA.index == "r1").mask(DATA.index == "r2", 0)
    aligned = {
        "weights": weights[::-1],
        "offset": "z",
        "groups": list(DATA.a),
        "cluster": DATA.k.to_numpy() + 2**60,
        "exog_infl": DATA[["x", "t"]][::-1],
        "matrix": DATA[["x", "z"]].to_numpy(),
    }
    design = learn("y ~ x", with_gaps(x=["r0"]), aligned=aligned, weights=["weights"])
    used = DATA[3:]
    assert design.lost == {"x": 1, "weights": 1}
    assert design.aligned("weights").dtype == np.float64
    for key, expected in [
        ("weights", used.k),
        ("offset", used.z),
        ("groups", used.a),
        ("matrix", used[["x", "z"]]),
    ]:
        np.testing.assert_array_equal(design.aligned(key), expected)
    assert len(set(design.aligned("cluster"))) == 4
    pd.testing.assert_frame_equal(design.aligned("exog_infl"), used[["x", "t"]].astype(float))
    assert (design.aligned_column("offset"), design.aligned_column("weights")) == ("z", None)


def test_given_values_are_not_confused_with_a_column_of_the_same_name():
    design = learn("y ~ z", DATA, aligned={"z": DATA.x})
    np.testing.assert_array_equal(
        np.column_stack([design.exog()[:, 1], design.aligned("z")]), DATA[["z", "x"]]
    )


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ("K", "Did you mean 'k'"),
        (2.0, "column name or one value per row"),
        (np.ones(79), "80 rows, not 79"),
        (DATA.k.reset_index(drop=True), "index of weights"),
        (DATA.k.set_axis(["r0"] * 80), "index of weights"),
        ("x", "must not be negative"),
        ("a", "one number for each row"),
        (np.full(80, np.inf), "infinite"),
        (np.zeros(80), "weight of zero"),
    ],
)
def test_bad_weights_get_a_message(weights, message):
    with pytest.raises(AicextError, match=message):
        learn("y ~ z", DATA, aligned={"weights": weights}, weights=["weights"])


def test_exog_is_shared_and_read_only_but_a_selection_of_it_is_not():
    design = learn("y ~ a + x", DATA)
    before = design.exog_of([3, 2])
    assert design.exog() is design.exog()
    assert not design.exog().flags.writeable
    np.testing.assert_array_equal(before, np.column_stack([DATA.x, DATA.a == "r"]))
    np.testing.assert_array_equal(design.exog_of([3, 2]), before)


def test_transform_keeps_rows_in_place_and_needs_only_the_columns_asked_for():
    design = learn("y ~ a + x + z", DATA)
    new = design.transform({"a": ["unseen", None, "r"], "x": [np.nan, 2.0, 3.0]}, [0, 1, 2, 3])
    np.testing.assert_array_equal(new, [[np.nan] * 4, [np.nan] * 4, [1, 0, 1, 3]])
    assert design.transform(DATA[:0]).shape == (0, 5)
    assert np.isnan(design.transform(DATA.assign(x=None))[:, 3]).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"a": "s"}, "'a' has the level 's'"),
        ({"x": "1,5"}, "'x' held numbers"),
        ({"x": np.inf}, "'x' is infinite"),
        ({"k": 0}, r"'np.log\(k\)' is not finite"),
    ],
)
def test_bad_new_rows_get_a_message(change, message):
    with pytest.raises(AicextError, match=message):
        learn("y ~ a + x + np.log(k) + bs(z, df=3)", DATA).transform(DATA.assign(**change))


def test_new_text_is_compared_in_the_fitted_order_of_categories():
    design = learn("y ~ I(a > 'q')", DATA.astype({"a": pd.CategoricalDtype(list("rqp"), ordered=True)}))
    assert design.transform({"a": ["p", "r"]})[:, 1].tolist() == [1, 0]


@pytest.mark.parametrize("large", [False, True])
def test_later_changes_to_the_frame_do_not_reach_the_design(large, monkeypatch):
    if large:
        monkeypatch.setattr("aicext.design.frames.snapshot.CELLS_WORTH_SHARING", 1)
    data = DATA.copy()
    design = learn("y ~ x + a + np.log(z)", data, aligned={"weights": "k"})
    pd.testing.assert_frame_equal(data, DATA)
    data.iloc[:5, :4] = 7
    data.loc["r9", "a"] = "new"
    data["x"] *= 2
    data.index = range(80)
    del data["z"]
    assert_same(columns_of(design), patsy_columns("y ~ x + a + np.log(z)", DATA))
    np.testing.assert_array_equal(
        np.column_stack([design.endog(0), design.aligned("weights")]), DATA[["y", "k"]]
    )


def test_writing_to_the_array_behind_a_frame_never_goes_unnoticed(monkeypatch):
    array = DATA[["y", "x"]].to_numpy(copy=True)
    data = pd.DataFrame(array, columns=["y", "x"], copy=False)
    small = learn("y ~ x", data)
    monkeypatch.setattr("aicext.design.frames.snapshot.CELLS_WORTH_SHARING", 1)
    large = learn("y ~ x", data)
    array[40, 1] += 1
    np.testing.assert_array_equal(small.exog()[:, 1], DATA.x)
    if not COPY_ON_WRITE:
        np.testing.assert_array_equal(large.exog()[:, 1], DATA.x)
        return
    for read in (large.exog, lambda: stacked(large)):
        with pytest.raises(AicextError, match="'x' has been overwritten"):
            read()


@pytest.mark.skipif(not COPY_ON_WRITE, reason="without copy-on-write the frame must be copied")
def test_a_tall_frame_is_reduced_in_less_than_half_its_size():
    data = pd.DataFrame(np.random.default_rng(0).random((600_000, 20))).add_prefix("x")
    data.iloc[5, 3] = np.nan
    tracemalloc.start()
    design = learn("x0 ~ . + np.log(x1) + center(x2):x4", data)
    total = design.reduce(lambda rows: rows.exog[:, 1].sum(), np.add)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == pytest.approx(data.x1.drop(5).sum())
    assert peak < data.memory_usage().sum() / 2
