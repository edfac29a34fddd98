import pickle

import cloudpickle
import numpy as np
import pandas as pd
import patsy
import pytest
import scipy.stats

from aicext.design import Design, capture
from aicext.errors import AicextError
from tests.design.helpers import assert_same, columns_of, learn, patsy_columns, sample, stacked

DATA = sample()
GAPPY = DATA.assign(z=DATA.z.mask(DATA.index < 5))


def test_a_factor_is_evaluated_once_however_many_formulas_use_it():
    calls = []

    def cube(values):
        calls.append(len(values))
        return values**3

    design = learn(["y ~ cube(x)", "y ~ cube( x ) * a", "np.log(y) ~ 0 + cube(x):b"], DATA)
    stacked(design), design.exog_of([1]), design.exog()
    assert calls == [80]


def test_the_callers_namespace_is_found_and_numpy_is_always_there():
    def library(eval_env):
        power = 1  # noqa: F841
        return Design.learn(["y ~ 0 + np.power(z, power)"], DATA, environment=capture(eval_env, 1)).exog()[
            :, 0
        ]

    power = 3
    np.testing.assert_allclose(library(0), DATA.z**power)
    np.testing.assert_allclose(library({"power": 4}), DATA.z**4)
    np.testing.assert_allclose(library(patsy.EvalEnvironment([{"power": 5}])), DATA.z**5)
    for eval_env, message in [(-1, "no column 'power'"), (1000, "deeper"), ("here", "eval_env must")]:
        with pytest.raises(AicextError, match=message):
            library(eval_env)


def test_columns_and_variables_never_shadow_functions():
    I, scale = np.eye(2), 2.0  # noqa: E741, F841
    data = DATA.rename(columns={"x": "C", "z": "np", "k": "Q", "a": "Sum", "b": "Treatment"})
    ours = learn(
        "y ~ I(C) + np.log(np) + scale(Q) + C(Sum, Sum) + C(Treatment, Treatment('v')) + Q('Q')", data
    )
    theirs = patsy.dmatrix(
        "I(x) + np.log(z) + scale(k) + C(a, Sum) + C(b, Treatment('v')) + k",
        DATA,
        patsy.EvalEnvironment([{"np": np}]),
    )
    np.testing.assert_allclose(ours.exog(), theirs)


def test_vectors_of_the_caller_follow_the_common_rows():
    vector, matrix = DATA.x.to_numpy(copy=True), DATA[["x", "k"]].to_numpy(dtype=float, copy=True)
    series, labels, other = DATA.k[::-1], list(DATA.a), DATA.copy()  # noqa: F841
    vector[7] = np.nan
    design = learn(
        "y ~ z + vector + I(series * z) + labels + matrix + matrix[:, 1] + other.x + other['k']", GAPPY
    )
    vector[:], matrix[:], other["x"] = 0, 0, 0.0
    expected = patsy.dmatrix("z + x + I(k * z) + a + I(x) + I(k) + I(+k) + I(+x) + I(1*k)", GAPPY.drop(7))
    np.testing.assert_allclose(design.exog(), expected)
    assert design.lost == {"z": 5, "vector": 1}


def test_a_vector_must_be_a_column_of_new_rows():
    vector = DATA.x.to_numpy()
    design = learn("y ~ vector", DATA)
    with pytest.raises(AicextError, match="no column 'vector'"):
        design.transform(DATA)
    np.testing.assert_array_equal(design.transform({"vector": vector[:2]})[:, 1], vector[:2])


def test_a_vector_of_another_length_or_index_is_refused():
    short, shifted = np.arange(75.0), DATA.x.set_axis(DATA.index + 1)  # noqa: F841
    for term, message in [("short", "one value for each row"), ("shifted", "index of 'shifted'")]:
        with pytest.raises(AicextError, match=message):
            learn(f"y ~ z + {term}", GAPPY)
    with pytest.raises(AicextError, match="changes the index"):
        learn("y ~ x.sort_values()", DATA)


def test_settings_as_long_as_the_data_are_not_vectors():
    table, wanted = np.arange(80.0) ** 2, [1] * 80  # noqa: F841
    design = learn("y ~ 0 + z + table[k] + k.isin(wanted).astype(float)", GAPPY)
    np.testing.assert_array_equal(design.exog()[:, 1:], np.column_stack([DATA.k**2, DATA.k == 1])[5:])


def test_later_changes_to_variables_do_not_reach_the_design():
    knots, settings = [1.5], {"power": 2}

    def raised(values):
        return values ** settings["power"]

    design = learn(["y ~ bs(z, knots=knots)", "y ~ raised(z)"], DATA)
    before = design.transform(DATA)
    knots[0], settings["power"] = 1.1, 3
    np.testing.assert_array_equal(design.exog(), before)
    np.testing.assert_array_equal(design.transform(DATA, range(5))[:, :5], before[:, :5])
    with pytest.raises(AicextError, match="has changed"):
        design.transform(DATA)


def test_a_function_that_writes_to_its_argument_harms_nothing():
    def spoil(values):
        values.iloc[0] = 99.0
        return values

    data = DATA.copy()
    assert learn("y ~ spoil(x) + x", data).exog()[0].tolist() == [1, 99, DATA.x[0]]
    pd.testing.assert_frame_equal(data, DATA)


def test_lambdas_and_comprehensions():
    design = learn("y ~ 0 + z.map(lambda x: x + 1) + np.array([k * 2 for k in x])", DATA)
    np.testing.assert_allclose(design.exog(), np.column_stack([DATA.z + 1, DATA.x * 2]))


@pytest.mark.parametrize("term", ["center(x)", "standardize(x)", "bs(x, df=4)", "I(z > 1.5)"])
def test_transforms_learn_from_the_common_rows_alone(term):
    data = GAPPY.assign(x=DATA.x.mask(DATA.index == 9))
    design = learn([f"y ~ {term}", "y ~ x + z"], data)
    assert_same(columns_of(design), patsy_columns(f"y ~ {term}", data.dropna()))


@pytest.mark.parametrize(
    "term", ["np.log(x)", "np.log(k - 1)", "I(1 / (k - 1))", "np.log(x).diff()", "a.map({'p': 'P'})"]
)
def test_a_transform_never_drops_rows(term):
    with pytest.raises(AicextError, match=r"is not finite or has no value in \d+ of 80 rows"):
        learn(f"y ~ {term}", DATA)


def test_an_interaction_that_overflows_is_refused():
    with pytest.raises(AicextError, match="'x:z' overflows"):
        learn("y ~ x:z", DATA.assign(x=1e200, z=1e200)).exog()


REMEMBERED = ["I(x - x.mean())", "I((x - np.mean(x)) / x.std())", "I(x > x.quantile(0.3))", "patsy.center(x)"]
NOT_ROWWISE = [
    "scipy.stats.zscore(x)",
    "pd.qcut(x, 3)",
    "pd.qcut(x, 3, labels=False)",
    "x.rank()",
    "x.groupby(a).transform('mean')",
    "np.arange(len(x))",
    "a.astype('category').cat.codes",
]


@pytest.mark.parametrize("term", REMEMBERED + NOT_ROWWISE)
def test_whole_column_transforms_are_right_in_blocks_of_a_tall_frame(term, monkeypatch):
    monkeypatch.setattr("aicext.design.columns.encoder._CELLS_PER_BLOCK", 1)
    monkeypatch.setattr("aicext.design.frames.snapshot.CELLS_WORTH_SHARING", 1)
    design = learn(f"y ~ {term} + np.log(z):b + standardize(z)", GAPPY)
    assert design.reduce(lambda rows: 1, int.__add__) > 1
    expected = patsy.dmatrix(f"{term} + np.log(z):b + standardize(z)", GAPPY.dropna())
    np.testing.assert_allclose(stacked(design), expected, atol=1e-12)
    np.testing.assert_allclose(design.exog(), expected, atol=1e-12)


@pytest.mark.parametrize(
    "term", [*REMEMBERED, "scipy.special.expit(x)", "pd.cut(x, [-9, 0, 9])", "a.str.upper()"]
)
@pytest.mark.parametrize("rows", [slice(4, 5), slice(10, 30)])
def test_new_rows_get_the_values_that_they_had_when_fitted(term, rows):
    design = learn(f"y ~ {term}", DATA)
    np.testing.assert_allclose(design.transform(DATA[rows]), design.exog()[rows])


@pytest.mark.parametrize(
    "term", [*NOT_ROWWISE, "np.cumsum(x)", "x.shift().fillna(0)", "x.ewm(span=3).mean()"]
)
@pytest.mark.parametrize("nobs", [30, 80])
@pytest.mark.parametrize("count", [1, 3])
def test_new_rows_are_refused_where_a_value_depends_on_other_rows(term, nobs, count):
    design = learn(f"y ~ {term}", DATA[:nobs])
    with pytest.raises(AicextError, match=r"center\(x\) or standardize\(x\)"):
        design.transform(DATA[DATA.a == "r"][2 : 2 + count])


def test_a_design_pickles_with_only_what_its_formulas_name():
    unrelated, contrast = np.zeros(10**6), patsy.Treatment("q")  # noqa: F841
    halve = lambda values: scipy.special.expit(values) / 2  # noqa: E731, F841
    design = learn("np.log(y) ~ halve(x) + C(a, contrast) + bs(z, df=4) + center(x) + cr(z, df=3)", DATA)
    for payload in (pickle.dumps(design), cloudpickle.dumps(design)):
        assert len(payload) < 50_000
        np.testing.assert_array_equal(pickle.loads(payload).transform(DATA), design.exog())
