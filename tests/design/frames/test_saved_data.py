"""What saving and typing add to data: columns of row labels, and stray spaces."""

import io
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from aicext import AicextError, AicextWarning, compare
from tests.design.helpers import learn, sample

DATA = sample()[["y", "x", "z"]]
SOME = DATA.sample(30, random_state=0)


def saved(frame):
    return pd.read_csv(io.StringIO(frame.to_csv()))


def led_by(name, values):
    return pd.concat([pd.Series(values, name=name), DATA], axis=1)


@pytest.mark.parametrize(
    "data",
    [
        saved(DATA),
        saved(saved(SOME)),
        saved(pd.concat([DATA[:9], DATA[:9]])),
        saved(DATA.rename(index="row {}".format)),
        pd.read_csv(io.StringIO(DATA.to_csv(index=False).replace("\n", ",\n"))),
        SOME.reset_index().reset_index(),
        pd.concat([DATA, DATA]).reset_index(),
        DATA.assign(index=np.arange(80.0)),
        DATA.assign(rownames=np.arange(80) * 3),
        led_by("X", np.arange(1, 81)),
        led_by("...1", np.arange(1, 81)),
        led_by("", np.arange(80)),
        dd.from_pandas(DATA.reset_index(), 2),
    ],
)
def test_a_saved_index_is_left_out_aloud(data):
    with pytest.warns(AicextWarning, match="saved index") as caught:
        design = learn("y ~ .", data)
    assert design.formulas[0].text == "y ~ x + z"
    assert design.notes == (str(caught[0].message),)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("index", np.linspace(90, 120, 80)),
        ("index", np.arange(80) % 5),
        ("Unnamed: 0", np.linspace(0, 1, 80)),
        ("X", np.arange(80) * 10),
        ("X", np.arange(80) % 20 + 1),
    ],
)
def test_a_variable_with_such_a_name_stays(name, values):
    assert len(learn("y ~ .", led_by(name, values)).terms) == 4


def test_a_lone_x_is_the_regressor():
    assert learn("y ~ .", led_by("X", np.arange(1, 81))[["X", "y"]]).formulas[0].text == "y ~ X"


@pytest.mark.parametrize("data", [saved(DATA), DATA.reset_index()])
def test_naming_the_index_settles_it(data):
    with pytest.warns(AicextWarning) as caught:
        learn("y ~ .", data)
    taking, leaving = re.search(
        r"with (.*) to take a column in, or with (.*) to say", str(caught[0].message)
    ).groups()
    assert (len(learn(f"y ~ . {taking}", data).terms), len(learn(f"y ~ . {leaving}", data).terms)) == (4, 3)


def follow(advice, column):
    return eval("column" + re.search(r" with (\.(str|mask).*?\))(, or write|\.$)", advice)[1])


TWINS = [
    "West End ",
    "West  End",
    "West\u00a0End",
    "West\u202fEnd",
    "West End\u200b",
    "\ufeffWest End",
    "WestEnd",
]


@pytest.mark.parametrize("dtype", ["object", "string", "category"])
@pytest.mark.parametrize("twin", [*TWINS, " ", "", "\u200b", "Cafe\u0301"])
def test_labels_that_differ_by_spacing_are_refused_with_a_way_out(twin, dtype):
    data = DATA.assign(g=pd.Series([twin, "West End", *["Caf\u00e9", "West End"] * 39], dtype=dtype))
    for formula, aligned in (("y ~ g", {}), ("y ~ x", {"groups": "g"})):
        with pytest.raises(AicextError, match="has levels that") as caught:
            learn(formula, data, aligned=aligned)
        assert len(learn("y ~ g", data.assign(g=follow(str(caught.value), data.g))).column_names) == 2


def test_c_keeps_such_labels_apart_and_says_so_unless_they_are_listed():
    data = DATA.assign(g=["a b", "a  b"] * 40)
    with pytest.warns(AicextWarning, match="levels="):
        assert len(learn("y ~ C(g)", data).column_names) == 2
    assert len(learn("y ~ C(g, levels=['a b', 'a  b'])", data).column_names) == 2


def test_a_space_between_digits_tells_labels_apart():
    assert len(learn("y ~ g", DATA.assign(g=["plot 1 12", "plot 11 2"] * 40)).column_names) == 2


def test_words_that_differ_by_case_are_pointed_out():
    data = DATA.assign(g=["North", "north", "South", "South"] * 20, gene=["AA", "Aa", "aa", "aa"] * 20)
    with pytest.warns(AicextWarning, match="only by case: 'North', 'north'") as caught:
        learn("y ~ g", data)
    assert len(learn("y ~ g", data.assign(g=follow(str(caught[0].message), data.g))).column_names) == 2
    assert len(learn("y ~ C(g) + gene", data).column_names) == 5


def test_the_summary_says_what_the_dot_left_out():
    with pytest.warns(AicextWarning, match="saved index"):
        selection = compare(["y ~ ."], saved(DATA))
    assert "leaves out 'Unnamed: 0'" in selection.summary().as_text()
