"""Whatever a selection offers is the same with several absorbed factors as with their dummies."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import aicext
from tests.engines.absorbed.panels import absorbing, panel
from tests.engines.absorbed.test_selection import SETTINGS, no_warnings, same  # noqa: F401
from tests.reference import dataset

FORMULA = "y ~ a + b + C(t) + g + h"


def linked(seed, groups=1, moves=0.5, fewest=3, levels=14):
    """Return a `panel` whose persons g move among the firms h of their own group, and have jobs j."""
    data, rng = panel(seed, levels, fewest), np.random.default_rng([seed, 1])
    person, each = pd.factorize(data.g)[0], 8 // groups
    within = np.where(
        rng.random(len(data)) < moves, rng.integers(each, size=len(data)), person // groups % each
    )
    firm = person % groups * each + within
    return data.assign(
        h=[f"f{code}" for code in firm],
        j=[f"j{code}" for code in rng.integers(6, size=len(data))],
        of_firm=rng.normal(size=8)[firm],
        y=data.y + rng.normal(size=8)[firm],
    )


def both(data, formula=FORMULA, keep=("g", "h"), search=aicext.all_subsets, **keywords):
    with absorbing():
        found = search(formula, data, keep=list(keep), **keywords)
    assert all(f"{name}, {data[name].nunique()} levels" in found.summary().as_text() for name in keep)
    return found, search(formula, data, keep=list(keep), **keywords)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 10_000),
    st.sampled_from([1, 2, 4]),
    st.sampled_from([0.0, 0.1, 0.6]),
    st.sampled_from(["g + h", "h + g + j", "g + h + j + pair"]),
    st.sampled_from([0, 4]),
    st.sampled_from([1, 500]),
)
def test_every_subset_has_the_likelihood_and_the_rank_of_its_dummies(seed, groups, moves, kept, power, most):
    data = linked(seed, groups, moves, fewest=1, levels=30)
    data = data.assign(
        both=1e6 + data.fixed + 100 * data.of_firm,
        w=data.w**power,
        pair=data.h + data.j.str[1].gt("2").astype(str),
    )
    with absorbing(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("aicext.engines.absorbed.equations._MOST_ITERATIONS", most)
        found = aicext.all_subsets(
            f"y ~ a + both + of_firm + {kept}", data, keep=kept.split(" + "), weights="w"
        )
    assert len(found) == 8
    for row, terms in zip(found.table.itertuples(), found.terms.itertuples(), strict=True):
        exog = patsy.dmatrix(kept + " + a" * terms.a, data)
        basis, singular, _ = np.linalg.svd(exog, full_matrices=False)
        fit = sm.WLS(data.y, basis[:, singular > 1e-8], weights=data.w).fit()
        assert row.k == fit.params.size + 1
        assert_allclose(row.llf, fit.llf, atol=1e-7)
        assert ("aliased" in row.notes) == (terms.both or terms.of_firm or fit.params.size < exog.shape[1])


@pytest.mark.parametrize("setting", SETTINGS)
def test_averages_predictions_and_effects(setting):
    data = linked(1)
    pair = both(data, **SETTINGS[setting])
    same(pair, lambda each: each.table)
    slopes = ["C(t)[T.1]", "C(t)[T.2]", "a", "b"]
    assert list(pair[0].coefficients) == slopes
    same(pair, lambda each: each.regression_table().frame.loc[[*slopes, "model"]].sort_index())
    same(pair, lambda each: each.statistics(["r2", "adj_r2", "rmse"]))
    averages, new = [each.average() for each in pair], data.iloc[:8].assign(a=1.5, h="f1")
    new.iloc[2, new.columns.get_loc("h")] = None
    same(averages, lambda each: each.summary_frame().loc[slopes])
    same(averages, lambda each: each.get_prediction(new).summary_frame())
    same(averages, lambda each: each.get_prediction().summary_frame())
    same(averages, lambda each: each.contrast(new, {"g": "p3"}, "ratio"))
    same(averages, lambda each: each.effects("a", kind="slope"))
    same(averages, lambda each: each.effects("h", reference="f1"))


@pytest.mark.parametrize("formula", [FORMULA, "y ~ h + a + j + g", "y ~ 0 + h + C(t) + g + a"])
@pytest.mark.parametrize("setting", ["default", "crossed clusters", "HC2", "frequencies"])
def test_a_result(formula, setting):
    data = linked(2, fewest=5)
    expected = aicext.compare([formula], data, **SETTINGS[setting]).best
    with absorbing():
        found = pickle.loads(pickle.dumps(aicext.compare([formula], data, **SETTINGS[setting]).best))
    pd.testing.assert_series_equal(found.params, expected.params)
    slopes = found.cov_params().index
    assert list(found.bse.dropna().index.drop("scale", errors="ignore")) == list(slopes)
    assert_allclose(found.cov_params(), expected.cov_params().loc[slopes, slopes])
    assert_allclose(found.fittedvalues, expected.fittedvalues)
    new = data.iloc[:5].assign(h="f0")
    assert_allclose(*(each.get_prediction(new).se_mean for each in (found, expected)))


def test_a_search_without_an_intercept():
    data = linked(2)
    same(both(data, "y ~ 0 + h + a + g + C(t)"), lambda each: each.table)
    for keep in "gh":
        with absorbing():
            found = aicext.all_subsets("y ~ 0 + h + a + g", data, keep=keep)
        same([found, aicext.all_subsets("y ~ 0 + h + a + g", data, keep=keep)], lambda each: each.table)


def test_a_person_at_a_firm_of_another_group_has_no_prediction():
    data = linked(0, groups=2)
    pair = both(data, "y ~ a + b + g + h")
    same(pair, lambda each: each.table)
    new = data.iloc[:12].assign(h="f0")
    unlinked = list(new.g.map(data.groupby("g").h.min()) >= "f4")
    same(pair, lambda each: each.average().get_prediction(new).summary_frame())
    same(pair, lambda each: each.average().summary_frame().loc[["a", "b"]])
    same(pair, lambda each: each.bootstrap(10, rng=0).contrast(new, {"h": "f1"}))
    with absorbing():
        best = pair[0].best
    assert "groups that no row links" in " ".join(best.summary().as_text().split())
    for each in (best, pair[0].average()):
        with pytest.warns(aicext.AicextWarning, match=f"{sum(unlinked)} of 12 rows are predicted as NaN"):
            assert list(each.predict(new).isna()) == unlinked
    assert_allclose(
        patsy.dmatrix(best.formula[3:], data) @ best.params.to_numpy()[:-1], pair[1].best.fittedvalues
    )


@pytest.mark.parametrize(("groups", "moves", "fewest"), [(1, 0.8, 8), (2, 0.1, 1)])
@pytest.mark.parametrize("setting", ["default", "weights", "crossed clusters", "sampled", "frequencies"])
def test_measured_biases(setting, groups, moves, fewest):
    data = linked(4, groups, moves, fewest)
    data["spike"] = 1.0 * (data.index == data.index[data.duplicated(["g", "h"])][0])
    pair = both(data, "y ~ a + g + h" + " + spike" * (fewest == 1), **SETTINGS[setting])
    methods = ["loo", "tic", "eic", *["parametric"] * (setting not in ("crossed clusters", "sampled"))]
    same(pair, lambda each: each.bias(methods, top=1, reps=10, rng=0))
    assert pair[0].bias("loo", top=1).loo.notna().all()


@pytest.mark.parametrize("setting", [{}, {"cluster": "firm"}, {"cluster": "region"}])
def test_the_bootstrap(setting):
    data = linked(5, fewest=5)
    pair = [each.bootstrap(10, rng=1) for each in both(data, "np.log(y) ~ a + b + g + h", **setting)]
    same(pair, lambda each: each.model_frequency)
    same(pair, lambda each: each.coefficients[["a", "b"]])
    assert_allclose(pair[0].bias, pair[1].bias)
    same(pair, lambda each: each.effects("a", [0, 1], kind="ratio", reference=0, scale="original"))
    same(pair, lambda each: each.contrast(data.iloc[:4], {"h": "f3"}))


@pytest.mark.parametrize("setting", ["default", "weights", "crossed clusters"])
def test_the_diagnosis(setting):
    pair = both(linked(6, fewest=2).sort_values("g"), "y ~ a + b + g + h", **SETTINGS[setting])
    same(pair, lambda each: each.diagnose(reps=100, rng=0).checks.drop(columns="message"))


@pytest.mark.parametrize("search", [aicext.best_subsets, aicext.stepwise])
def test_searches(search, monkeypatch):
    monkeypatch.setattr("aicext.search.exact.best._worth_listing", lambda _: 0)
    pair = both(linked(3, groups=2), "y ~ a + b + c + o + C(t) + g + h", search=search, criterion="aicc")
    same(pair, lambda each: each.table)


def test_only_the_kept_factors_are_absorbed():
    same(both(linked(0), "y ~ a + g + h", keep="h"), lambda each: each.table)


def test_rivals_hold_different_factors():
    data, formulas = (
        linked(0, fewest=5),
        ["y ~ a + g", "y ~ a + b + h", "y ~ a + of_firm + g", "y ~ a + g + h"],
    )
    with absorbing():
        found = aicext.compare(formulas, data)
    pair = found, aicext.compare(formulas, data)
    same(pair, lambda each: each.table)
    same(pair, lambda each: each.bias())
    same(pair, lambda each: each.average().summary_frame().loc[["a", "b", "of_firm"]])
    same(pair, lambda each: each.average().get_prediction(data.iloc[:5]).summary_frame())
    same(pair, lambda each: each.result(3).params)
    lines = [line.split() for line in found.regression_table().as_text().splitlines()]
    assert ["g", *["yes"] * 3] in lines
    assert ["h", *["yes"] * 2] in lines


def test_firms_in_a_long_chain_beyond_the_limit_on_columns():
    """Each person works twice at each of two firms, so the slope is that within those pairs of rows."""
    rng, rows = np.random.default_rng(0), np.arange(28_000)
    data = pd.DataFrame({"g": rows // 4, "h": (rows + 2) // 4, "x": rng.normal(size=rows.size)})
    data = data.assign(y=data.x + rng.normal(size=rows.size), of_both=np.sin(data.g) + np.cos(data.h))
    tracemalloc.start()
    found = aicext.all_subsets("y ~ x + of_both + C(g) + C(h)", data, keep=["C(g)", "C(h)"])
    best, se = found.best, found.average().get_prediction(data.iloc[:2]).se_mean
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    assert list(found.table.k) == [14_002, 14_002, 14_001, 14_001]
    steps = data.diff()[1::2]
    assert_allclose(best.params["x"], steps.x @ steps.y / (steps.x @ steps.x))
    assert_allclose(se, np.sqrt(best.scale / 2), rtol=1e-3)
    with pytest.raises(aicext.AicextError, match='use "parametric"'):
        found.bias("loo")
    assert found.bias("parametric", reps=10).parametric.notna().all()
    with pytest.raises(aicext.AicextError, match="two such factors"):
        aicext.compare(["y ~ x + C(g) + C(h) + C(j)"], data.assign(j=rows % 6_000))


@pytest.mark.parametrize(("persons", "power"), [(7_000, 0), (7_000, 3), (225, 6)])
def test_a_column_of_the_matches_in_a_chain_is_aliased(persons, power):
    """A chain has a free effect for each match of a person and a firm, though the effects grow along it."""
    rng, rows = np.random.default_rng(1), np.arange(4 * persons)
    data = pd.DataFrame({"g": rows // 4, "h": (rows + 2) // 4, "second": 0.3 * (rows // 2 % 2)})
    data[["x", "y"]], data["w"] = rng.normal(size=(rows.size, 2)), 10 ** rng.uniform(-power, power, rows.size)
    data["rest"] = data.second * rng.uniform(size=2 * persons)[rows // 2] - data.x
    keywords = {"keep": ["C(g)", "C(h)"], "weights": "w"}
    found = aicext.all_subsets("y ~ second + x + rest + C(g) + C(h)", data, **keywords)
    assert list(found.table.k) == list(2 * persons + 1 + (found.terms.x | found.terms.rest))
    with pytest.warns(aicext.AicextWarning, match="no valid score"):
        assert len(aicext.compare(["rest ~ x + C(g) + C(h)", "rest ~ x"], data, weights="w")) == 1


def test_a_rank_that_rounding_hides_is_refused():
    """These factors have a free effect for each pair of rows, but long chains leave pivots near 1e-10."""

    def k(length, factors):
        first, step = np.divmod(np.arange(8 * length) // 2, 4)
        data = pd.DataFrame({name: first + at * step for at, name in enumerate("ghij")})
        data["y"] = np.random.default_rng(0).normal(size=len(data))
        with absorbing():
            return aicext.compare(["y ~ " + " + ".join(f"C({name})" for name in factors)], data).table.k[0]

    assert k(100, "ghij") == 401
    with pytest.raises(aicext.AicextError, match="leave it out"):
        k(300, "ghij")
    assert k(300, "gh") == 300 + 303


def test_variances_that_unequal_weights_leave_no_digits_of_are_refused():
    data = linked(0, groups=2).assign(w=1.0)
    data = pd.concat([data, data[data.h < "f4"][:1].assign(h="f7", w=1e-13)], ignore_index=True)
    data = pd.concat([data] * 2, ignore_index=True)
    with absorbing(), pytest.raises(aicext.AicextError, match="weights are so unequal"):
        aicext.compare(["y ~ a + g + h"], data, weights="w").best.get_prediction()


def test_students_and_lecturers_have_the_figures_of_fixest():
    # feols(y ~ service + lectage | s + d, vcov = ~s + d) in fixest 0.14.2, with fixef.rm = "none" and
    # ssc(K.fixef = "full", G.df = "conventional").
    ratings = dataset("lme4/InstEval")
    two_ways = {"cov_type": "cluster", "cov_kwds": {"groups": ratings[["s", "d"]].to_numpy()}}
    found = aicext.compare(["y ~ service + lectage + C(s) + C(d)"], ratings, fit_kwargs=two_ways)
    assert found.table.k[0] == 4102
    assert_allclose(found.table.llf[0], -113968.556877, atol=1e-6, rtol=0)
    assert_allclose(found.best.params[["service", "lectage"]], [-0.0547975410677, -0.0513870913433])
    assert_allclose(found.best.bse[["service", "lectage"]], [0.02592368622595, 0.00776610360822])
