"""lme4's spellings of random terms, and the groups and columns that they give."""

import numpy as np
import pandas as pd
import pytest

from aicext import AicextError
from aicext.design import Design


@pytest.fixture
def plots():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(48, 3)), columns=["y", "x", "z"])
    return frame.assign(a=np.arange(48) // 12, b=list("pq") * 24, f=list("uuvv") * 12)


def learn(right, frame):
    return Design.learn([f"y ~ {right}"], frame, environment=({"np": np},))


def terms_of(right, frame):
    return learn(right, frame).part_values(0)["random"].terms


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("(1|a)", [("a", ("Intercept",), 4)]),
        ("x + (x | a)", [("a", ("Intercept", "x"), 4)]),
        ("(x || a)", [("a", ("Intercept",), 4), ("a", ("x",), 4)]),
        ("(0 + x | a) + z", [("a", ("x",), 4)]),
        ("(x - 1 | a)", [("a", ("x",), 4)]),
        ("(1 | a / b)", [("a", ("Intercept",), 4), ("a:b", ("Intercept",), 8)]),
        ("(1 | a:b) + (1 | f)", [("a:b", ("Intercept",), 8), ("f", ("Intercept",), 2)]),
        ("(0 + f | a)", [("a", ("f[u]", "f[v]"), 4)]),
        ("(I((x > 0) | (z > 0)) | a)", [("a", ("Intercept", "I((x > 0) | (z > 0))[T.True]"), 4)]),
    ],
)
def test_spellings(right, expected, plots):
    assert [(each.grouping, each.names, len(each.levels)) for each in terms_of(right, plots)] == expected


def test_a_dot_leaves_out_the_groups_but_not_the_slopes(plots):
    assert learn(". + (x | a / b)", plots).formulas[0].text == "y ~ x + z + f + (x | a / b)"


def test_rows_that_lack_a_group_or_a_slope_are_lost(plots):
    plots = plots.assign(a=plots.a.mask(plots.index < 2), x=plots.x.mask(plots.index == 47))
    (term,) = terms_of("(x | a)", plots)
    np.testing.assert_array_equal(term.levels[term.codes], plots.a[2:47])
    np.testing.assert_array_equal(term.columns[:, 1], plots.x[2:47])


def test_new_rows_find_their_groups_and_keep_the_fitted_transforms(plots):
    (term,) = terms_of("(center(x) | a:b)", plots)
    new = pd.DataFrame({"a": [1.0, 9, None], "b": pd.Categorical(["q", "q", "p"]), "x": 0})
    np.testing.assert_array_equal(term.new_codes(new), [3, -1, np.nan])
    np.testing.assert_allclose(term.new_columns(new), [[1, -plots.x.mean()]] * 3)


@pytest.mark.parametrize(
    ("right", "reason"),
    [
        ("(1 | one)", "'one' has only one level"),
        ("(x | row)", "96 effects .* more than the 48 rows"),
        ("(C(row) | a)", "limit is 20"),
        ("(1 | site)", "no column 'site'"),
        ("(1 | spaced)", "differ only by spaces"),
        ("(1 | a) + (x | a)", "'Intercept' of 'a' is in two terms"),
        ("(0 | a)", "no effects"),
        ("(1 | )", "not understood"),
        ("(1 | a | b)", "not understood"),
        ("(1 | np.floor(x))", "must be columns"),
        ("(. | a)", "Name its columns"),
        ("(y | a)", "response is also on the right"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*differ only by spaces")
def test_refusals(right, reason, plots):
    with pytest.raises(AicextError, match=reason):
        terms_of(right, plots.assign(one="k", row=range(48), spaced=["s", "s ", "t"] * 16))
