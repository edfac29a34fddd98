"""Whatever a selection offers is the same with an absorbed factor as with its dummies."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import aicext
from aicext.errors import quiet
from tests.engines.absorbed.panels import absorbing, panel

FORMULA = "y ~ a + b + C(t) + g"
SETTINGS = {
    "default": {},
    "weights": {"weights": "w"},
    "crossed clusters": {"cluster": "firm", "weights": "w"},
    "nested clusters": {"cluster": "region"},
    "sampled": {"sampling_weights": "w"},
    "HC2": {"fit_kwargs": {"cov_type": "HC2"}},
    "frequencies": {"family": sm.families.Gaussian(), "offset": "o", "freq_weights": "f"},
}


@pytest.fixture(autouse=True)
def no_warnings():
    with quiet(aicext.AicextWarning):
        yield


def both(data, formula=FORMULA, search=aicext.all_subsets, **keywords):
    """Return the selection with g absorbed, and that with its dummies."""
    with absorbing():
        found = search(formula, data, keep="g", **keywords)
    assert "Absorbed" in found.summary().as_text()
    return found, search(formula, data, keep="g", **keywords)


def same(pair, function, **tolerances):
    found, expected = (pd.DataFrame(function(each)) for each in pair)
    assert_frame_equal(found, expected, **{"rtol": 1e-6, "atol": 1e-9} | tolerances)


@pytest.mark.parametrize("setting", SETTINGS)
def test_averages_predictions_and_effects(setting):
    data = panel(1, fewest=3)
    pair = both(data, **SETTINGS[setting])
    same(pair, lambda each: each.table)
    slopes = ["C(t)[T.1]", "C(t)[T.2]", "a", "b"]
    assert list(pair[0].coefficients) == slopes
    same(pair, lambda each: each.coefficients[slopes])
    same(pair, lambda each: each.regression_table().frame.loc[[*slopes, "model"]].sort_index())
    same(pair, lambda each: each.statistics(["r2", "adj_r2", "rmse"]))
    averages, new = [each.average() for each in pair], data.iloc[:8].assign(a=1.5)
    new.iloc[2, new.columns.get_loc("g")] = None
    assert list(averages[0].params.index) == slopes
    assert ["not listed" in " ".join(each.notes) for each in averages] == [True, False]
    same(averages, lambda each: each.summary_frame().loc[slopes])
    same(averages, lambda each: each.predict())
    same(averages, lambda each: each.get_prediction(new).summary_frame())
    same(averages, lambda each: each.contrast(new, {"g": "p3", "b": 0}))
    same(averages, lambda each: each.contrast(new, {"g": "p3"}, "ratio"))
    same(averages, lambda each: each.effects("a", [0, 1], by="t"))
    same(averages, lambda each: each.effects("a", kind="slope"))
    same(averages, lambda each: each.effects("g", reference="p1"))
    same(pair, lambda each: each.average(standardize=True).params[slopes])


@pytest.mark.parametrize("keywords", [{}, {"cluster": "firm"}])
def test_the_original_scale(keywords):
    data = panel(2, fewest=3)
    pair = both(data, "np.log(y) ~ a + b + g", **keywords)
    averages = [each.average() for each in pair]
    same(averages, lambda each: each.get_prediction(data.iloc[:6], scale="original").summary_frame())
    same(averages, lambda each: each.effects("a", [0, 1], kind="ratio", scale="original"))
    resampled = [each.bootstrap(20, rng=0, bias=False) for each in pair]
    same(resampled, lambda each: each.effects("a", [0, 1], kind="ratio", scale="original"))


@pytest.mark.parametrize("fewest", [1, 6])
@pytest.mark.parametrize("setting", ["default", "weights", "crossed clusters", "sampled", "frequencies"])
def test_measured_biases(setting, fewest):
    data = panel(4, fewest=fewest)
    # One row has a parameter to itself, and is not alone in its level.
    data["spike"] = 1.0 * (data.index == data.index[data.duplicated("g")][0]) * (fewest == 1)
    pair = both(data, "y ~ a + b + g" + " + spike" * (fewest == 1), **SETTINGS[setting])
    methods = ["loo", "tic", "eic", *["parametric"] * (setting not in ("crossed clusters", "sampled"))]
    same(pair, lambda each: each.bias(methods, reps=30, rng=0))
    if setting != "sampled":
        for criterion in ("loo", "tic"):
            same(pair, lambda each: each.rerank(criterion).table)  # noqa: B023


@pytest.mark.parametrize("setting", SETTINGS)
def test_the_bootstrap(setting):
    data = panel(5, fewest=5)
    pair = [each.bootstrap(20, rng=1) for each in both(data, **SETTINGS[setting])]
    same(pair, lambda each: each.model_frequency)
    same(pair, lambda each: each.coefficients[["a", "b"]])
    assert_allclose(pair[0].bias, pair[1].bias)
    assert pair[0].mean_k == pair[1].mean_k
    same(pair, lambda each: each.effects("a", [0, 1], reference=0))
    same(pair, lambda each: each.contrast(data.iloc[:4], {"g": "p3"}))


@pytest.mark.parametrize("setting", ["default", "weights", "crossed clusters"])
def test_the_diagnosis(setting):
    data = panel(6, fewest=2).sort_values("g")
    found, expected = (each.diagnose(reps=400, rng=0).checks for each in both(data, **SETTINGS[setting]))
    assert_frame_equal(found.drop(columns="message"), expected.drop(columns="message"))
    limits = [each.message[5].split("between ")[1].split()[:3:2] for each in (found, expected)]
    assert_allclose(*([float(limit.rstrip(".")) for limit in own] for own in limits), rtol=0.2)


@pytest.mark.parametrize("criterion", ["aicc", "bic"])
@pytest.mark.parametrize("seed", range(2))
def test_searches(seed, criterion):
    data = panel(seed, levels=20)
    noise = pd.DataFrame(np.random.default_rng(seed).normal(size=(len(data), 8)), data.index).add_prefix("z")
    formula = f"y ~ g + a*C(t) + b + c + fixed + {' + '.join(noise)}"
    data = data.join(noise)
    listed = aicext.all_subsets(formula, data, keep="g", criterion=criterion)
    with absorbing(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("aicext.search.exact.best._worth_listing", lambda _: 0)
        found = aicext.best_subsets(formula, data, keep="g", criterion=criterion, top=6)
    assert found.exact
    assert_allclose(found.table[criterion], listed.table[criterion][:6])
    same(both(data, formula, aicext.stepwise, criterion=criterion), lambda each: each.path)


def test_sampled_importances():
    data = panel(0, levels=20)
    listed = aicext.all_subsets("y ~ g + a + b + c + t + o + w", data, keep="g", criterion="aicc")
    with absorbing(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("aicext.ranking.whole_space.MOST_LISTED_LINEAR", 0)
        sampled = aicext.stepwise(
            "y ~ g + a + b + c + t + o + w", data, keep="g", criterion="aicc", rng=0
        ).importance()
    assert_allclose(sampled.weight, listed.importance().weight[sampled.index], atol=0.015)


def test_a_selection_survives_pickling():
    found, expected = both(panel(0, fewest=4), cluster="firm")
    same([pickle.loads(pickle.dumps(found)), expected], lambda each: each.average().effects("a", [0]))


def test_columns_that_the_levels_explain_have_no_average():
    data = panel(0, fewest=3)
    pair = both(data, "y ~ a + fixed + C(region) + g")
    same(pair, lambda each: each.table)
    averages, new = [each.average() for each in pair], data.iloc[:4].copy()
    assert list(averages[0].params.dropna().index) == ["a"]
    assert "are constant within the levels of 'g'" in averages[0].notes[0]
    same(averages, lambda each: each.summary_frame().loc[["a"]])
    new["fixed"] += [0, 1, 0, 0]
    assert list(averages[0].predict(new).isna()) == [False, True, False, False]
    same(averages, lambda each: each.get_prediction(new).summary_frame())


def test_the_variance_inflation_allows_for_the_levels():
    data = panel(0, fewest=3)
    found = both(data, "y ~ a + g")[0].statistics("max_vif", top=1)
    assert_allclose(found.max_vif, 1 / (1 - sm.OLS.from_formula("a ~ g", data).fit().rsquared))


def test_rivals_need_not_hold_the_factor_or_be_linear():
    data = panel(0, fewest=5).assign(y=lambda d: d.y - 1.9 * d.groupby("g").y.transform("mean") / 2 + 5)
    formulas = ["y ~ a + g", "y ~ a + b + g", "y ~ a + fixed", "y ~ a"]
    gamma = aicext.Candidate("y ~ a + b", family=sm.families.Gamma(sm.families.links.Log()))
    with absorbing():
        found = aicext.compare(formulas, data), aicext.compare([*formulas, gamma], data)
    assert all("Absorbed" in each.summary().as_text() for each in found)
    same([found[1], aicext.compare([*formulas, gamma], data)], lambda each: each.table)
    pair = found[0], aicext.compare(formulas, data)
    same(pair, lambda each: each.bias())
    averages = [each.average() for each in pair]
    assert list(averages[0].params.dropna().index) == ["a", "b"]
    assert "'Intercept', 'fixed': their columns are constant within" in averages[0].notes[0]
    same(averages, lambda each: each.summary_frame().loc[["a", "b"]])
    same(averages, lambda each: each.get_prediction(data.iloc[:5]).summary_frame())
    same(pair, lambda each: each.bootstrap(10, rng=0).coefficients[["a", "b"]])


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": np.arange(12_000) // 2, "x": rng.normal(size=12_000), "t": np.arange(12_000) % 2}
    )
    return data.assign(
        y=data.x + rng.poisson(2, 12_000), count=rng.poisson(2, 12_000), h=(data.g + data.t) % 6_000
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda d: aicext.all_subsets("y ~ x + C(g)", d),
        lambda d: aicext.all_subsets("y ~ x + C(g) + C(h)", d, keep="C(h)"),
        lambda d: aicext.compare(["y ~ x * C(g)"], d),
        lambda d: aicext.compare(["y ~ x + C(g, Sum)"], d),
        lambda d: aicext.compare(["y ~ 0 + C(t) + C(g)"], d),
        lambda d: aicext.compare(["count ~ x + C(g)"], d, family=sm.families.Poisson()),
        lambda d: aicext.compare(["y ~ C(g)"], d, fit_kwargs={"cov_type": "HAC", "cov_kwds": {"maxlags": 1}}),
    ],
)
def test_a_factor_that_cannot_be_absorbed_meets_the_limit_on_columns(wide, call):
    with pytest.raises(aicext.AicextError, match=r"6,000 levels.*name it in keep="):
        call(wide)


def test_thousands_of_levels_take_little_memory(wide):
    tracemalloc.start()
    found = aicext.all_subsets("y ~ x + t + C(g)", wide, keep="C(g)", cluster="h")
    (
        found.best.get_prediction(wide),
        found.average().get_prediction(),
        found.bias("loo"),
        found.diagnose(reps=20),
    )
    (
        found.regression_table(fold="C(g)"),
        found.statistics(),
        found.bootstrap(2).effects("x", [0, 1], reference=0),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The dummies would take 576 MB, and their covariance half as much.
    assert peak < 40e6
    assert found.best.params.size == found.table.k[0]


def test_the_ways_to_a_statsmodels_result_work(wide):
    with pytest.raises(AttributeError, match="at most 1,000 of the levels"):
        aicext.compare(["y ~ x + C(g)"], wide).best.get_influence()
    few = wide[wide.g < 210]
    assert aicext.compare(["y ~ x + C(g)"], few).best.get_influence()
    with absorbing():
        with pytest.raises(AttributeError, match="Treatment"):
            aicext.compare(["y ~ x + C(g)"], few).best.get_influence()
        assert aicext.compare(["y ~ x + C(g, Treatment)"], few).best.get_influence()


def test_rivals_that_each_have_another_large_factor(wide):
    formulas = ["y ~ x + C(g)", "y ~ x + C(h)"]
    assert list(aicext.compare(formulas, wide).table.k) == [6002, 6002]
    assert list(aicext.compare([aicext.compare([each], wide) for each in formulas]).table.k) == [6002, 6002]


def test_a_rival_that_adds_only_a_column_which_the_levels_explain_is_no_close_call():
    for selection in both(panel(0, fewest=3), "y ~ a + fixed + g"):
        assert selection.table.delta[1] < 1e-9
        check = selection.diagnose(reps=20).checks.set_index("check").loc["close call"]
        assert check.value == selection.table.delta[2]


def test_a_second_factor_of_too_many_levels_is_refused(wide, monkeypatch):
    monkeypatch.setattr("aicext.engines.absorbed.engine._MOST_MEANS", 1_000_000)
    with pytest.raises(aicext.AicextError, match="only the factors named in keep= are absorbed"):
        aicext.all_subsets("y ~ C(g) + C(h % 300)", wide, keep="C(g)")
    assert len(aicext.all_subsets("y ~ C(g) + C(h % 300)", wide, keep=["C(g)", "C(h % 300)"])) == 1


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ 0 + g", "y ~ 0 + g + a + C(t)"])
def test_the_factor_alone_or_in_place_of_the_intercept(formula):
    data = panel(0, fewest=6)
    pair = both(data, formula, model=sm.OLS, cluster="firm")
    same(pair, lambda each: each.table)
    same(pair, lambda each: each.bias(["loo", "eic"], reps=20, rng=0))
    same(pair, lambda each: each.average().get_prediction(data.iloc[:3]).summary_frame())
    same(pair, lambda each: each.bootstrap(5, rng=0).effects("g", ["p1"]))
    same(pair, lambda each: each.statistics(["r2", "adj_r2"]))
    with absorbing():
        same(pair, lambda each: each.result(0).conf_int())
        found = pair[0]
        for report in (found.result(0).summary(), found.average().summary()):
            assert "Absorbed" in report.as_text()
        lines = found.regression_table(top=1, terms="g").as_text().splitlines()
        assert ["g", "yes"] in map(str.split, lines)


def test_a_selection_merges_with_a_rival_whose_rows_are_in_another_order():
    data = panel(0, fewest=6)
    rival = aicext.compare(["y ~ a + c + g"], data.sort_values("a"))
    pair = [aicext.compare([rival, each]) for each in both(data, "y ~ a + b + g")]
    same(pair, lambda each: each.table)
    same(pair, lambda each: each.bias(cluster="firm"))
    same(pair, lambda each: each.average().params[["a", "b", "c"]])
    same(pair, lambda each: each.average().get_prediction().summary_frame())
    same(pair, lambda each: each.bootstrap(10, rng=0).effects("a", [0, 1]))
    assert pair[0].average().params.drop(["a", "b", "c"]).isna().all()
