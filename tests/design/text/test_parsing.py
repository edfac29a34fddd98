import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aicext.design.text.parsing import parse_right
from aicext.errors import AicextError
from tests.design.helpers import assert_same, columns_of, learn, patsy_columns, sample

DATA = sample()
ATOMS = st.sampled_from(["a", "b", "c", "0", "1", "-1", "f(a + 1e-3, '-)~')", "d[-1]", "(a + b + c)**2"])
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.tuples(inner, st.sampled_from([" + ", "+", " - ", "-", " + ", "*", ":", "/"]), inner).map("".join)
        | inner.map("({})".format)
    ),
    max_leaves=6,
)


@settings(max_examples=400)
@given(EXPRESSIONS)
def test_right_sides_mean_what_they_mean_to_patsy(text):
    try:
        expected = [term.name() for term in patsy.ModelDesc.from_formula(text).rhs_termlist]
    except patsy.PatsyError:
        expected = None
    try:
        side = parse_right(text, tuple)
        names = [":".join(side.spellings[key] for key in product) for product in side.terms]
        found = ["Intercept"] * (side.intercept is not False) + names
    except AicextError as error:
        found = expected if "crossed with itself" in str(error) else None
    assert found == expected


@pytest.mark.parametrize(
    ("dotted", "written"),
    [
        ("y ~ .", "y ~ x + z + a"),
        ("y~.-z-1", "y ~ 0 + x + a"),
        ("y ~ (.)**2", "y ~ (x + z + a)**2"),
        ("y ~ .:x", "y ~ x + z:x + a:x"),
        ("y ~ a * (. - a) + I(x**2.)", "y ~ a * (x + z) + I(x**2.)"),
        ("np.log(y / z) ~ .", "np.log(y / z) ~ x + a"),
        ('y ~ . - Q("z")', "y ~ x + a"),
    ],
)
def test_dot_stands_for_every_other_column(dotted, written):
    design = learn(dotted, DATA[["x", "y", "z", "a"]])
    assert_same(columns_of(design), patsy_columns(written, DATA))
    assert_same(columns_of(design), patsy_columns(design.formulas[0].text, DATA))


def test_dot_leaves_out_row_aligned_columns():
    design = learn("y ~ .", DATA[["y", "x", "z"]], aligned={"offset": "z"})
    assert design.column_names == ("Intercept", "x")


def test_dot_over_more_columns_than_patsy_can_parse():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 1200))).add_prefix("x")
    design = learn("x0 ~ .", data)
    np.testing.assert_array_equal(learn(design.formulas[0].text, data).exog()[:, 1:], data.iloc[:, 1:])


ODD_NAMES = [
    *[
        "my col",
        "a.b",
        "it's",
        'say "hi"',
        "é",
        "1st",
        "class",
        "C",
        "I",
        "Q",
        "np",
        "Intercept",
        "None",
        "x:z",
    ],
    *["a\nb", "back\\slash", "", " x", "µg", "x²", "~", ".", "#", "'), 1/0, Q('", 0, 2.5, ("top", 1)],
    pd.Timestamp("2020-01-01"),
]


@pytest.mark.parametrize("name", ODD_NAMES, ids=repr)
def test_any_column_name_works_through_dot_and_survives_being_written_out(name):
    data = pd.DataFrame({"y": DATA.y, name: DATA.x, "z": DATA.z, "k": DATA.k})
    design = learn("y ~ . - k - z + np.log(z) + I(z**2) + C(k) + Q('z')", data)
    np.testing.assert_array_equal(design.exog()[:, 4], DATA.x)
    np.testing.assert_array_equal(learn(design.formulas[0].text, data).exog(), design.exog())
    np.testing.assert_array_equal(design.transform(data), design.exog())
    assert len(set(design.column_names)) == len(design.column_names) == 8


def test_spellings_of_one_factor_are_one_term():
    data = DATA.rename(columns={"x": "my x"})
    design = learn(["y ~ Q('my x') + I(z**2)", 'y ~ Q("my x") + I( z ** 2 )'], data)
    assert design.formulas[0].blocks == design.formulas[1].blocks


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", r"I\(x\*\*2\)"),
        ("y ~ (x + z)^2", r"\(a \+ b\)\*\*2"),
        ("y ~ .^2", r"\(a \+ b\)\*\*2"),
        ("y ~ x + z**3", r"I\(z\*\*3\)"),
        ("y ~ x*x", r"I\(x\*\*2\)"),
        ("y ~ x + offset(np.log(z))", "pass offset="),
        ("y ~ log(z)", r"np\.log"),
        ("log(y) ~ z", r"np\.log"),
        ("y ~ x * (1|a)", "on its own"),
        ("y ~ x - (1 + x | a)", "on its own"),
        ("cbind(k, z) ~ x", r"successes \+ failures"),
        ("y ~ factor(k)", r"C\(x\)"),
        ("y ~ as.factor(k)", r"C\(x\)"),
        ("y ~ a %in% b", "nested"),
        ("y ~ `my x`", r"Q\('my"),
        ("y ~ my x", r"Q\('my x'\)"),
        ("y ~ Sepal.Length", r"Q\('Sepal.Length'\)"),
        ("y ~ X", "no column 'X'. Did you mean 'x'"),
        ("y ~ . - sepal_length", "no column 'sepal_length'"),
        ("y ~ np.log(weight)", "no column 'weight'"),
        ("y ~ Q('my y')", "Did you mean 'my x'"),
        ("y ~ type", "no column 'type'"),
        ("y ~ np.lgo(z)", "lgo"),
        ("y ~ x +", "no term after"),
        ("y ~ (x + z", "does not parse"),
        ("y ~ x + z)", "does not parse"),
        ("y ~ x + 'z", "does not parse"),
        ("y ~ x # z", "does not parse"),
        ("y ~ 2 * x", "does not parse"),
        ("y ~ x, z", "shape"),
        ("x + z", "no left side"),
        ("~ x", "no left side"),
        ("y ~", "no right side"),
        ("y ~ x ~ z", "more than one"),
        ("y - z ~ x", r"I\(y - z\)"),
        ("1/y ~ x", r"I\(1/y\)"),
        ("y + z + k ~ x", "left side"),
        ("y + y ~ x", "left side"),
        ("y + a ~ x", "successes"),
        (". ~ x", "does not parse"),
        ("y ~ x + y", "also on the right"),
        ("np.log(y) ~ x:I(y > 1)", "also on the right"),
        ("k + z ~ k", "also on the right"),
        (None, "must be text"),
    ],
)
def test_a_bad_formula_gets_a_message(text, message):
    with pytest.raises(AicextError, match=message):
        learn([text], DATA.assign(**{"my x": DATA.x, "Sepal.Length": DATA.z}))


@pytest.mark.parametrize(
    "text", ["I(y - x) ~ x", "k + I(9 - k) ~ x", "y ~ y.shift().fillna(0)", "y ~ x +\n  z"]
)
def test_formulas_that_only_look_wrong(text):
    assert_same(columns_of(learn(text, DATA)), patsy_columns(text, DATA))


def test_parse_term():
    design = learn("y ~ a * x + I(z**2) + Q('my k')", DATA.rename(columns={"k": "my k"}))
    for text, name in [
        (" x : a", "a:x"),
        ("I(z** 2)", "I(z ** 2)"),
        ("my k", "Q('my k')"),
        ("1", "Intercept"),
    ]:
        assert design.terms[design.parse_term(text)].name == name
    for text in ["z", "a * x", "a +", 3]:
        with pytest.raises(AicextError):
            design.parse_term(text)


def test_parse_terms():
    design = learn("y ~ a * x + z", DATA)
    for text, count in [("y ~ 1", 1), ("~ x*a", 4), ("z + a", 3), ("y ~ .", 5), ("y ~ . - z", 4)]:
        assert design.parse_terms(text).sum() == count
    for text in ["y ~ b", "z ~ x"]:
        with pytest.raises(AicextError):
            design.parse_terms(text)
