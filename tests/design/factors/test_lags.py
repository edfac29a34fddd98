"""Lags are taken on the frame as given. pandas on that frame is the oracle."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import aicext
from aicext import AicextError, AicextWarning
from tests.design.helpers import learn, sample

FULL = sample().set_axis(np.random.default_rng(0).permutation(80))
GAPPY = FULL.assign(y=FULL.y.mask(FULL.index < 6), x=FULL.x.mask(FULL.index > 76))


def lag(column, by):
    return column.shift(by)


LAGS = [
    "x.shift(1)",
    "x.shift(-2)",
    "x.shift(0)",
    "y.shift()",
    "x.diff().shift(2)",
    "np.log(z).diff()",
    "np.log(z.shift(1))",
    "z.pct_change()",
    "k.rolling(3).mean()",
    "x.rolling(4).std().shift(1)",
    "(x - x.shift()).rolling(2).sum()",
    "x.groupby(a).shift(1)",
    "x.groupby([a, b]).diff()",
    "x.groupby(a).transform(lambda s: s.rolling(2).mean())",
    "lag(x, 2)",
]
FILLED = ["x.cumsum()", "np.cumsum(z)", "x.shift().fillna(0)", "x.ffill()", "z.expanding().mean()"]


def by_pandas(term, frame):
    return eval(term, {"np": np, "lag": lag, **frame})


@pytest.mark.parametrize("term", LAGS + FILLED)
def test_a_lag_reaches_the_rows_that_are_dropped(term):
    design = learn(f"y ~ I({term})", GAPPY)
    expected = by_pandas(term, GAPPY)[GAPPY.y.notna()].dropna()
    assert design.labels.equals(expected.index)
    assert_allclose(design.exog()[:, 1], expected)


@pytest.mark.parametrize("term", LAGS)
def test_new_rows_look_back_within_their_own_frame(term):
    design, new = pickle.loads(pickle.dumps(learn(f"y ~ I({term})", GAPPY))), FULL[40:]
    assert_allclose(design.transform(new)[:, 1], by_pandas(term, new))


@pytest.mark.parametrize("kind", ["Float64", "object", "Int64"])
def test_the_dtype_of_a_lagged_column_does_not_matter(kind):
    plain = FULL.assign(k=FULL.k.mask(FULL.index == 9))
    expected = learn("y ~ k.diff() + C(k.shift())", plain).exog()
    assert_allclose(learn("y ~ k.diff() + C(k.shift())", plain.astype({"k": kind})).exog(), expected)


def test_other_ways_to_write_a_grouped_window():
    frame = GAPPY
    expected = frame.groupby("a").x.transform(lambda s: s.rolling(2).mean())[frame.y.notna()].dropna()
    for term in (
        "x.groupby(a).rolling(2).mean().reset_index(level=0, drop=True)",
        "frame.groupby('a').x.transform(lambda s: s.rolling(2).mean())",
    ):
        assert_allclose(learn(f"y ~ {term}", frame).exog()[:, 1], expected)


def test_an_empty_lag_is_missing_and_not_false():
    assert learn("y ~ I(x.diff() > 0) + a.shift(2) + t.shift()", FULL).lost["x.diff()"] == 1


def test_transforms_learn_inside_and_outside_a_lag():
    columns = learn("y ~ center(x.shift()) + center(x).shift()", FULL).exog()
    before = FULL.x.to_numpy()[:-1]
    assert_allclose(columns[:, 1:], np.column_stack([before - before.mean(), before - FULL.x.mean()]))


def test_a_selection_with_lags_equals_statsmodels():
    data, formula = GAPPY[["y", "x", "z"]], "y.diff() ~ y.shift(1) + x.shift(2) + z"
    with pytest.warns(AicextWarning, match=r"x.shift\(2\): 4"):
        selection = aicext.compare([formula, "y.diff() ~ ."], data)
    expected = smf.ols(formula, data.reset_index(drop=True)).fit()
    assert selection.result("y.diff() ~ x + z").nobs < len(data)
    available = selection.result(formula, rows="available")
    assert_allclose(available.llf, expected.llf)
    assert_allclose(available.predict(data).loc[available.model.data.row_labels], expected.fittedvalues)
    assert selection.average().predict(FULL).isna().tolist() == [True] * 2 + [False] * 78


def test_a_window_that_holds_the_response_is_refused():
    with pytest.raises(AicextError, match="response is also on the right"):
        learn("y ~ y.rolling(3).mean()", FULL)


def test_simulation_asks_for_a_column_and_then_works():
    def truth(rng, nobs):
        y = pd.Series(rng.normal(size=nobs))
        return pd.DataFrame({"y": y, "before": y.shift()})

    for source in (truth, stats.norm()):
        with pytest.raises(AicextError, match="Make it a column"):
            aicext.simulate_mell("y ~ y.shift()", source, nobs=30, reps=20)
    assert aicext.simulate_mell("y ~ before", truth, nobs=30, reps=20, rng=0).table.k[0] == 3


@pytest.mark.parametrize("term", ["lead(x)", "diff(x)"])
def test_the_spelling_offered_for_a_function_of_r_works(term):
    with pytest.raises(AicextError, match="Write ") as caught:
        learn(f"y ~ {term}", FULL)
    assert learn("y ~ " + str(caught.value).partition("Write ")[2].rstrip("."), FULL).nobs >= 79
