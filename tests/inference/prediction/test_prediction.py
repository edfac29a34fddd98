"""Averaged predictions, against the predictions of plain statsmodels fits."""

import tracemalloc

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime

import aicext
from aicext import Candidate
from aicext.errors import AicextError, AicextWarning
from aicext.inference import members
from tests.inference.by_hand import frame, mix, predicted

families, links = sm.families, sm.families.links
DATA = frame()
NEW = frame(1).head(7)

GLMS = {
    "y": families.Gaussian,
    "n": families.Poisson,
    "hit": lambda: families.Binomial(links.CLogLog()),
    "size": lambda: families.Gamma(links.Log()),
}


def assert_predicts(found, expected, rtol=1e-5):
    for values, wanted in zip(
        (found.predicted_mean, found.se_mean, found.se_adjusted), expected, strict=False
    ):
        np.testing.assert_allclose(values, wanted, rtol=rtol)


@settings(max_examples=12)
@given(st.integers(0, 1000), st.sampled_from(list(GLMS)))
def test_predictions_equal_those_of_plain_fits(seed, response):
    data, new = frame(seed, 100), NEW.assign(x=NEW.x / 2)
    selection = aicext.all_subsets(f"{response} ~ bs(x, 3) + g", data, family=GLMS[response]())
    fits = [smf.glm(f, data, family=GLMS[response]()).fit(tol=1e-13) for f in selection.table["model"]]
    found, expected = selection.average("conditional"), predicted(fits, selection.table["weight"], new)
    assert_predicts(found.get_prediction(new), expected, rtol=1e-4)
    pd.testing.assert_series_equal(found.predict(new), pd.Series(expected[0], new.index), rtol=1e-5)
    pd.testing.assert_series_equal(found.predict(), found.predict(data))


@pytest.mark.parametrize("response", ["y", "n"])
def test_small_batches_change_nothing(response, monkeypatch):
    selection = aicext.all_subsets(f"{response} ~ x * g + z", DATA, family=GLMS[response]())
    expected = selection.average().get_prediction().summary_frame()
    monkeypatch.setattr(members, "CELLS", 150)
    pd.testing.assert_frame_equal(selection.average().get_prediction().summary_frame(), expected)


def test_memory_does_not_grow_with_rows_times_models():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(100, 8))).add_prefix("x").assign(n=rng.poisson(3, 100))
    found = aicext.all_subsets("n ~ .", data, family=families.Poisson()).average()
    new = data.sample(100_000, replace=True, random_state=0)
    tracemalloc.start()
    found.predict(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 256 * len(new) * 8 / 3


@pytest.mark.parametrize("fitted", [False, True])
def test_one_weighted_model_has_the_intervals_of_least_squares(fitted):
    fit = smf.wls("y ~ x + g", DATA, weights=DATA.hours).fit()
    found = (
        aicext.compare([fit]) if fitted else aicext.compare(["y ~ x + g"], DATA, weights="hours")
    ).average()
    expected = fit.get_prediction(NEW, weights=NEW.hours).summary_frame()
    table = found.get_prediction(NEW, weights=NEW.hours if fitted else None).summary_frame()
    np.testing.assert_allclose(table, expected)
    assert list(table) == list(expected)
    unweighted = found.get_prediction(NEW.drop(columns="hours"))
    assert "obs_ci_lower" not in unweighted.summary_frame()
    with pytest.raises(AicextError, match="weights="):
        unweighted.conf_int(obs=True)


def test_intervals_for_a_mean_stay_in_its_range():
    far = pd.DataFrame({"x": [-6.0, 6.0], "z": [9.0, -9.0]})
    for response, family, top in (
        ("hit", families.Binomial(), 1),
        ("n", families.Poisson(links.Sqrt()), np.inf),
    ):
        table = (
            aicext.all_subsets(f"{response} ~ x + z", DATA, family=family)
            .average()
            .get_prediction(far)
            .summary_frame()
        )
        assert (table["mean"] - 2 * table["mean_se"]).min() < 0
        assert (table["mean_ci_lower"] > 0).all()
        assert (table["mean_ci_lower"] < table["mean"]).all()
        assert table["mean_ci_upper"].between(table["mean"], top).all()
        assert "obs_ci_lower" not in table


def test_one_glm_has_the_intervals_of_its_link():
    family = families.Binomial(links.Probit())
    fit = smf.glm("hit ~ x", DATA, family=family).fit(tol=1e-13, use_t=True)
    linear = fit.t_test(sm.add_constant(NEW.x))
    found = aicext.compare(["hit ~ x"], DATA, family=family).average().get_prediction(NEW)
    np.testing.assert_allclose(found.conf_int(), special.ndtr(linear.conf_int()), rtol=1e-5)


def test_different_links_average_after_the_inverse_link():
    fits = {
        link.__name__: smf.glm("hit ~ x", DATA, family=families.Binomial(link())).fit()
        for link in (links.Logit, links.Probit)
    }
    selection = aicext.compare(fits)
    expected = predicted([fits[name] for name in selection.table["model"]], selection.table["weight"], NEW)
    assert_predicts(selection.average().get_prediction(NEW), expected)


@pytest.mark.parametrize("keyword", ["offset", "exposure"])
@pytest.mark.parametrize("origin", ["column", "array", "fitted"])
def test_offsets_are_never_dropped(keyword, origin):
    fits = {
        f: smf.glm(f, DATA, family=families.Poisson(), **{keyword: DATA.hours}).fit(tol=1e-13)
        for f in ("n ~ x", "n ~ x + z")
    }
    given = {keyword: "hours" if origin == "column" else DATA.hours.to_numpy()}
    selection = (
        aicext.compare(fits)
        if origin == "fitted"
        else aicext.compare(list(fits), DATA, family=families.Poisson(), **given)
    )
    ordered, weights = [fits[formula] for formula in selection.table["model"]], selection.table["weight"]
    found, expected = selection.average(), predicted(ordered, weights, NEW, **{keyword: NEW.hours})
    for values in ("hours", NEW.hours[::-1], NEW.hours.tolist()):
        assert_predicts(found.get_prediction(NEW, **{keyword: values}), expected)
    np.testing.assert_allclose(
        found.predict(), weights @ np.array([fit.fittedvalues for fit in ordered]), rtol=1e-6
    )
    np.testing.assert_allclose(
        found.predict(NEW, **{keyword: 2}), found.predict(NEW.assign(hours=2), **{keyword: "hours"})
    )
    if origin == "column":
        assert_predicts(found.get_prediction(NEW), expected)
    with pytest.raises(AicextError, match=f"{keyword}="):
        found.predict(NEW.drop(columns="hours"))


def test_bad_row_values_are_refused():
    found = aicext.all_subsets("n ~ x", DATA, family=families.Poisson(), exposure="hours").average()
    for keywords, match in (
        ({"offset": 1}, "no effect"),
        ({"exposure": [1, 2]}, "one value for each"),
        ({"exposure": -1}, "positive"),
        ({"exposure": "g"}, "numbers"),
        ({"weights": 2}, "linear models"),
        ({"scale": "logit"}, "not known"),
    ):
        with pytest.raises(AicextError, match=match):
            found.get_prediction(NEW, **keywords)


def test_candidates_read_their_own_offsets():
    candidates = {name: Candidate("n ~ x", family=families.Poisson(), offset=name) for name in ("z", "hours")}
    selection = aicext.compare(candidates, DATA)
    expected = [
        selection.result(i).predict(NEW, offset=NEW[name]) for i, name in enumerate(selection.table["model"])
    ]
    np.testing.assert_allclose(
        selection.average().predict(NEW), selection.table["weight"] @ np.array(expected)
    )
    with pytest.raises(AicextError, match="differ in their offset"):
        selection.average().predict(NEW, offset=0)


@pytest.mark.parametrize("keywords", [{}, {"family": families.Poisson()}, {"model": sm.ZeroInflatedPoisson}])
def test_missing_values_keep_their_place(keywords):
    data = DATA.assign(n=DATA.n.where(DATA.site > 1, 0))
    found = aicext.all_subsets("n ~ x + g", data, **keywords).average()
    new = NEW.astype({"x": "Float64", "g": "string"})
    new.loc[101, "x"] = new.loc[104, "g"] = pd.NA
    expected = found.get_prediction(NEW).summary_frame()
    expected.loc[[101, 104]] = np.nan
    pd.testing.assert_frame_equal(found.get_prediction(new).summary_frame(), expected)
    assert found.get_prediction(NEW.head(0)).summary_frame().empty
    with pytest.raises(AicextError, match="unheard"):
        found.predict(NEW.assign(g="unheard"))


def test_new_rows_come_in_any_form():
    found = aicext.all_subsets("y ~ x + g", DATA).average()
    expected, new = found.predict(NEW).to_numpy(), NEW[["x", "g"]]
    np.testing.assert_allclose(found.predict(pl.from_pandas(new)), expected)
    np.testing.assert_allclose(found.predict(new.to_dict("list")), expected)
    for row in (new.iloc[0], new.iloc[0].to_dict()):
        np.testing.assert_allclose(found.predict(row), expected[:1])


def test_fitted_rows_line_up_whatever_their_order_and_weights():
    data = DATA.assign(w=np.where(DATA.site == 0, 0, DATA.hours))
    shuffled = data.sample(frac=1, random_state=0)
    fits = {
        "a": smf.wls("y ~ x", data, weights=data.w).fit(),
        "b": smf.wls("y ~ x + z", shuffled, weights=shuffled.w).fit(),
    }
    found = aicext.compare(fits).average()
    pd.testing.assert_series_equal(found.predict(), found.predict(data[data.w > 0]))
    assert found.params.notna().all()


def test_fits_to_frames_find_their_columns_by_name():
    fits = [sm.OLS(DATA.y, sm.add_constant(DATA[names])).fit() for names in (["x"], ["z", "x"])]
    expected = aicext.compare(["y ~ x", "y ~ x + z"], DATA).average().predict(NEW)
    pd.testing.assert_series_equal(aicext.compare(fits).average().predict(NEW), expected)


@pytest.mark.filterwarnings("ignore:.*(rank|singular)")
@pytest.mark.parametrize("fitted", [False, True])
def test_an_empty_cell_is_not_predicted(fitted):
    data = DATA.assign(h=np.where(DATA.z > 0, "p", "q")).query("not (g == 'a' and h == 'q')")
    fits = {formula: smf.ols(formula, data).fit() for formula in ("y ~ g + h", "y ~ g * h")}
    selection = aicext.compare(fits) if fitted else aicext.compare(list(fits), data)
    new = pd.DataFrame({"g": ["a", "a", "b"], "h": ["p", "q", "q"]})
    with pytest.warns(AicextWarning, match="1 of 3 rows"):
        found = selection.average().get_prediction(new)
    expected = np.array(
        predicted([fits[f] for f in selection.table["model"]], selection.table["weight"], new)
    )
    expected[:, 1] = np.nan
    assert_predicts(found, expected[:2])
    assert selection.average().predict().notna().all()


@pytest.mark.parametrize("response", ["y", "n"])
def test_a_cubic_in_calendar_years_keeps_its_standard_errors(response):
    data = DATA.assign(t=np.arange(len(DATA)) % 20 - 10.0).assign(year=lambda d: d.t + 2010)
    raw, centred = (
        aicext.compare(
            [f"{response} ~ {t}", f"{response} ~ {t} + I({t}**2) + I({t}**3)"], data, family=GLMS[response]()
        )
        for t in ("year", "t")
    )
    tables = [each.average().get_prediction(data).summary_frame() for each in (raw, centred)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-5)


def test_a_fitted_result_that_lost_its_digits_is_refused():
    data = DATA.assign(year=np.arange(len(DATA)) % 20 + 2000.0)
    found = aicext.compare([aicext.compare(["y ~ year + I(year**2) + I(year**3)"], data).best]).average()
    assert found.predict(data).notna().all()
    with pytest.raises(AicextError, match="Centre"):
        found.get_prediction(data)


def delta_method(result, exog, **keywords):
    params = np.asarray(result.params)

    def mean(flat):
        return np.ravel(result.model.predict(flat.reshape(params.shape, order="F"), exog, **keywords))

    gradient = approx_fprime(params.ravel("F"), mean, centered=True)
    return mean(params.ravel("F")), np.sqrt(np.diag(gradient @ np.asarray(result.cov_params()) @ gradient.T))


@pytest.mark.parametrize("model", [aicext.CategoricalModel, sm.MNLogit, OrderedModel])
def test_labels_get_probabilities(model):
    data = frame(nobs=150).assign(grade=lambda d: pd.qcut(d.y, 3, labels=["low", "mid", "high"]))
    selection = aicext.compare(["grade ~ x", "grade ~ x + z"], data, model=model)
    own = []
    for row in range(2):
        result = selection.result(row)
        own.append(
            delta_method(result, NEW.assign(Intercept=1.0)[list(result.model.data.orig_exog)].to_numpy())
        )
    expected = mix(*np.swapaxes(own, 0, 1), selection.table["weight"], np.ones(2))[:2]
    found = selection.average()
    assert_predicts(found.get_prediction(NEW), expected, rtol=1e-4)
    assert list(found.predict(NEW)) == ["low", "mid", "high"]
    table = found.get_prediction(NEW).summary_frame()
    assert table.loc[(102, "mid"), "mean"] == pytest.approx(found.predict(NEW).loc[102, "mid"])
    assert table["mean_ci_lower"].min() > 0


def test_two_labels_average_with_a_binomial_model():
    data = DATA.assign(answer=np.where(DATA.hit, "yes", "no"))
    candidates = [
        Candidate("answer ~ x", model=aicext.CategoricalModel),
        Candidate("answer ~ x", family=families.Binomial()),
    ]
    fit = smf.glm("hit ~ x", data, family=families.Binomial()).fit(tol=1e-13)
    assert_predicts(
        aicext.compare(candidates, data).average().get_prediction(NEW), predicted([fit], [1.0], NEW)[:2]
    )


def test_zero_inflated_models_predict_their_mean():
    data = frame(nobs=200).assign(n=lambda d: d.n.where(d.z + d.y < 2, 0))
    keywords = {"exposure": "hours", "model_kwargs": {"exog_infl": sm.add_constant(data[["z"]])}}
    selection = aicext.compare(["n ~ x"], data, model=sm.ZeroInflatedPoisson, **keywords)
    inflation = sm.add_constant(NEW[["z"]])
    expected = delta_method(
        selection.best,
        sm.add_constant(NEW[["x"]]).to_numpy(),
        exog_infl=inflation.to_numpy(),
        exposure=NEW.hours.to_numpy(),
    )
    assert_predicts(selection.average().get_prediction(NEW, exog_infl=inflation), expected, rtol=1e-4)
    np.testing.assert_allclose(selection.average().predict(), selection.best.predict())
    with pytest.raises(AicextError, match="exog_infl="):
        selection.average().predict(NEW)


@pytest.mark.parametrize(
    ("response", "keywords"),
    [
        ("y", {"model": sm.MixedLM, "groups": "site"}),
        ("n", {"model": sm.NegativeBinomial}),
        ("y", {"model": aicext.CauchyModel}),
    ],
)
def test_other_classes_predict_as_their_results_do(response, keywords):
    selection = aicext.all_subsets(f"{response} ~ x + z", DATA, **keywords)
    expected = selection.table["weight"] @ np.array([selection.result(row).predict(NEW) for row in range(4)])
    table = selection.average().get_prediction(NEW).summary_frame()
    np.testing.assert_allclose(table["mean"], expected, rtol=1e-4)
    assert "obs_ci_lower" not in table


def test_a_fixed_location_is_predicted():
    fixed = Candidate("y ~ 1", model=aicext.GaussianModel, model_kwargs={"loc": 1.0})
    selection = aicext.compare({"fixed": fixed, "free": Candidate("y ~ 1", model=aicext.GaussianModel)}, DATA)
    weight = selection.table.set_index("model")["weight"]
    np.testing.assert_allclose(
        selection.average().predict(NEW), weight["fixed"] + weight["free"] * DATA.y.mean()
    )


def test_time_series_are_refused():
    fits = [sm.tsa.ARIMA(DATA.y.to_numpy(), order=(p, 0, 0)).fit() for p in (1, 2)]
    with pytest.raises(AicextError, match="cannot be averaged"):
        aicext.compare(fits).average().predict()


def test_dask_selections_average_and_predict():
    lazy = aicext.all_subsets("y ~ x * g + z", dd.from_pandas(DATA, npartitions=3), weights="hours")
    eager = aicext.all_subsets("y ~ x * g + z", DATA, weights="hours")
    pd.testing.assert_frame_equal(lazy.coefficients, eager.coefficients)
    pd.testing.assert_series_equal(lazy.average().bse, eager.average().bse)
    pd.testing.assert_frame_equal(
        *(each.average().get_prediction(NEW).summary_frame() for each in (lazy, eager))
    )
    assert "y ~ x" in lazy.summary().as_text()
    with pytest.raises(AicextError, match="Dask"):
        lazy.average().predict()


class Counts(GenericLikelihoodModel):
    def loglikeobs(self, params):
        return stats.poisson.logpmf(self.endog, self.predict(params))

    def predict(self, params, exog=None):
        return np.exp((self.exog if exog is None else exog) @ params)


def test_a_third_party_model_predicts_by_its_own_method():
    expected = aicext.all_subsets("n ~ x + z", DATA, family=families.Poisson()).average().get_prediction(NEW)
    found = aicext.all_subsets("n ~ x + z", DATA, model=Counts).average().get_prediction(NEW)
    assert_predicts(found, (expected.predicted_mean, expected.se_mean), rtol=1e-3)
