"""The same data, however it is held, give the same answers from the first table to a pickle."""

import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import aicext

pytestmark = pytest.mark.filterwarnings("ignore:using default log-link")

ROWS = 60
MODELS = {
    "linear": ({}, smf.ols),
    "glm": ({"family": sm.families.Poisson()}, smf.poisson),
    "refitted": ({"model": sm.NegativeBinomial}, smf.negativebinomial),
}


def plain_frame():
    rng = np.random.default_rng(3)
    x, level, flag = rng.normal(size=ROWS).round(3), np.arange(ROWS) % 3, rng.random(ROWS) < 0.5
    y = rng.poisson(np.exp(2 + 0.7 * x + 0.6 * level - flag) * rng.gamma(5, 1 / 5, ROWS))
    frame = pd.DataFrame({"y": y, "x": x, "g": np.array(["a", "b", "c"])[level], "flag": flag})
    frame.loc[7, "x"] = frame.loc[11, "g"] = np.nan
    return frame


def named(*names):
    return lambda frame: frame.rename(columns=dict(zip(["x", "g", "flag"], names, strict=True)))


def from_csv(frame):
    return pd.read_csv(io.StringIO(frame.to_csv(sep=";", decimal=",")), sep=";", decimal=",", index_col=0)


FORMS = {
    "nullable": lambda f: f.convert_dtypes(),
    "arrow": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "dict": lambda f: {name: f[name].to_numpy() for name in f},
    "objects": lambda f: f.astype(object).assign(x=[Decimal(str(v)) for v in f.x]),
    "categories": lambda f: f.astype(
        {"g": pd.CategoricalDtype(["unused", "a", "b", "c"], ordered=True), "flag": "category", "y": "uint16"}
    ),
    "csv": from_csv,
    "shuffled index": lambda f: f.set_axis(np.random.default_rng(0).permutation(len(f))),
    "duplicated index": lambda f: f.set_axis(np.arange(len(f)) % 4),
    "multi-level index": lambda f: f.set_index([np.arange(len(f)) % 2, np.arange(len(f)) % 5]),
    "punctuation": named("body mass.kg", 'it\'s "g"', "größe"),
    "not identifiers": named("2nd", "class", 7),
    "reserved": named("np", "C", "Q"),
}


def answers(form, keywords):
    frame = plain_frame()
    with pytest.warns(aicext.AicextWarning, match="2 of 60 rows"):
        selection = aicext.all_subsets("y ~ .", form(frame), **keywords)
    new = form(frame.iloc[5:13].assign(y=0))
    restored = pickle.loads(pickle.dumps(selection))
    assert "2 of 60 rows" in restored.summary().as_text()
    return {
        "table": selection.table[["k", "llf", "weight"]],
        "params": selection.best.params,
        "predict": selection.best.predict(new),
        "intervals": selection.best.get_prediction(new).summary_frame(),
        "pickled result": pickle.loads(pickle.dumps(selection.best)).predict(new),
        "average": restored.average().predict(new),
        "bias": selection.bias("tic", top=2)["tic"],
        "bootstrap": selection.bootstrap(2, bias=False, rng=0).term_frequency.sort_values(),
    }


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    keywords, plain_model = MODELS[request.param]
    return keywords, plain_model, answers(lambda frame: frame, keywords)


def test_the_plain_frame_agrees_with_statsmodels(case):
    _, plain_model, found = case
    frame = plain_frame()
    model = plain_model("y ~ x + g + flag", frame.dropna())
    expected = model.fit() if plain_model is smf.ols else model.fit(method="newton", disp=False)
    assert found["table"].llf[0] == pytest.approx(expected.llf)
    new = frame.iloc[5:13]
    assert_allclose(found["predict"], expected.predict(new.dropna()).reindex(new.index), rtol=1e-5)
    assert_allclose(found["intervals"].iloc[:, 0], found["predict"])
    assert found["intervals"].index.equals(new.index)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_answers_of_the_plain_frame(case, form):
    keywords, _, expected = case
    for name, values in answers(FORMS[form], keywords).items():
        assert_allclose(np.asarray(values, dtype=float), expected[name], rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("model", [aicext.LinearRegressionModel, sm.OLS, sm.ZeroInflatedPoisson])
def test_rows_that_were_left_out_predict_nan_whatever_else_they_hold(model):
    frame = plain_frame().assign(y=lambda f: f.y.where(f.index % 4 > 0, 0))
    frame.loc[7, "g"], frame.loc[11, "x"] = "unseen", 100.0
    with pytest.warns(aicext.AicextWarning, match="2 of 60 rows"):
        selection = aicext.compare(["y ~ bs(x, df=3) + g"], frame, model=model)
    best = selection.best
    for predicted in (best.predict(frame), selection.average().predict(frame)):
        assert list(predicted.index[predicted.isna()]) == [7, 11]
        assert_allclose(predicted.dropna(), best.predict())
    assert len(best.get_prediction(frame).summary_frame()) == ROWS
