"""Fits with an absorbed factor, against statsmodels' regression on dummies and against R's fixest."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import aicext
from aicext.errors import quiet
from tests.engines.absorbed.panels import absorbing, panel
from tests.reference import dataset

seeded = settings(max_examples=12, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 10_000)
labels = st.sampled_from(["text", "int", "categorical"])


def used(data):
    data = data.dropna()
    return data.assign(g=data.g.cat.remove_unused_categories()) if data.g.dtype == "category" else data


@seeded
@given(seeds, labels, st.booleans(), st.sampled_from([0.0, 1e9]), st.booleans())
def test_every_subset_has_the_likelihood_and_the_rank_of_its_dummies(seed, labels, gaps, centre, weighted):
    data = panel(seed, labels=labels, gaps=gaps, centre=centre)
    # Within a level this is a copy of a, but for the rounding of its larger values.
    data["shifted"] = data.a + 1e5 * (data.fixed - data.fixed.mean())
    with absorbing(), quiet(aicext.AicextWarning):
        found = aicext.all_subsets(
            "y ~ a + b + fixed + shifted + C(g)", data, keep="C(g)", weights="w" if weighted else None
        )
    assert "Absorbed" in found.summary().as_text()
    plain = used(data).assign(b=lambda d: d.b - centre, y=lambda d: d.y - centre)
    for row, terms in zip(found.table.itertuples(), found.terms.itertuples(), strict=True):
        right = ["C(g)", *["a"] * (terms.a or terms.shifted), *["b"] * terms.b]
        fit = smf.wls(f"y ~ {' + '.join(right)}", plain, weights=plain.w if weighted else 1.0).fit()
        assert row.k == fit.params.size + 1
        assert_allclose(row.llf, fit.llf, atol=1e-6)
        assert ("aliased" in row.notes) == (terms.fixed or (terms.a and terms.shifted))


COVARIANCES = {
    "plain": {},
    **{name: {"cov_type": name} for name in ("HC0", "HC1", "HC2", "HC3")},
    **{name: {"cov_type": "cluster", "groups": name} for name in ("firm", "region")},
    "two ways across": {"cov_type": "cluster", "groups": ["firm", "year"]},
    "two ways": {"cov_type": "cluster", "groups": ["firm", "region"], "use_t": True},
}


# A two-way variance can be negative, and statsmodels warns of its root.
@pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt")
@pytest.mark.parametrize("kind", COVARIANCES)
@pytest.mark.parametrize("formula", ["y ~ a + C(t) + C(g) + b", "y ~ 0 + a + g + C(t)"])
def test_a_result_has_the_estimates_errors_and_predictions_of_statsmodels(kind, formula):
    data, keywords = panel(len(kind), fewest=3), dict(COVARIANCES[kind])
    data["year"] = data.index % 25
    if "groups" in keywords:
        keywords["cov_kwds"] = {"groups": data[keywords.pop("groups")].to_numpy()}
    with absorbing():
        found = aicext.compare([formula], data, model=sm.WLS, weights="w", fit_kwargs=keywords).best
    endog, exog = patsy.dmatrices(formula, data, return_type="dataframe")
    expected = sm.WLS(endog.y, exog, weights=data.w).fit(**keywords)
    assert list(found.params.index) == list(exog.columns)
    pd.testing.assert_series_equal(found.params, expected.params)
    # The levels are nested in the regions, which so say nothing of their errors.
    nested = kind in ("region", "two ways")
    known = found.bse.dropna().index if nested else exog.columns
    assert known.str.contains("g").any() != nested
    for name in ("bse", "pvalues"):
        assert_allclose(getattr(found, name)[known], getattr(expected, name)[known], atol=1e-12)
    assert_allclose(found.conf_int().loc[known], expected.conf_int().loc[known])
    slopes = found.cov_params().index
    assert_allclose(found.cov_params(), expected.cov_params().loc[slopes, slopes])
    assert_allclose(found.resid, expected.resid, atol=1e-10)
    assert (found.df_resid, found.k) == (expected.df_resid, expected.params.size + 1)
    new, columns = data.iloc[:9].assign(a=3.0), exog.iloc[:9].assign(a=3.0)
    wanted = expected.get_prediction(columns, weights=new.w).summary_frame()
    if nested:
        wanted.iloc[:, 1:] = np.nan
    with quiet(aicext.AicextWarning):
        assert_allclose(found.get_prediction(new).summary_frame(), wanted)
    assert_allclose([found.rsquared, found.rsquared_adj], [expected.rsquared, expected.rsquared_adj])
    tests = [(each.t_test("a = 1"), each.f_test("a = 1, C(t)[T.1] = 0")) for each in (found, expected)]
    assert_allclose(*(single.summary_frame() for single, _ in tests))
    assert_allclose(*([joint.fvalue, joint.pvalue, joint.df_denom] for _, joint in tests))
    assert "Absorbed" in found.summary().as_text()


SETTINGS = {
    "default": {},
    "clusters": {"cluster": "firm"},
    "nested clusters": {"cluster": "region", "weights": "w"},
    "sampled": {"sampling_weights": "w"},
    "sampled in clusters": {"sampling_weights": "w", "cluster": "firm", "model": sm.OLS},
    "HC3": {"fit_kwargs": {"cov_type": "HC3"}},
    "maximum likelihood": {"model": aicext.GaussianModel, "cluster": "firm"},
    "GLM": {"family": sm.families.Gaussian(), "offset": "o", "freq_weights": "f", "var_weights": "w"},
    "GLM in clusters": {"family": sm.families.Gaussian(), "freq_weights": "f", "cluster": "firm"},
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_result_is_the_same_with_its_dummies_and_without(setting):
    data, formula = panel(3, fewest=3, labels="int"), "y ~ a + b + C(g)"
    expected = aicext.compare([formula], data, **SETTINGS[setting])
    with absorbing():
        found = aicext.compare([formula], data, **SETTINGS[setting])
        best = pickle.loads(pickle.dumps(found.best))
    pd.testing.assert_frame_equal(found.table, expected.table)
    for name in ("params", "bse", "pvalues"):
        pd.testing.assert_series_equal(getattr(best, name), getattr(expected.best, name), atol=1e-9)
    assert_allclose(best.predict(data.iloc[:5]), expected.best.predict(data.iloc[:5]))
    assert_allclose(best.fittedvalues, expected.best.fittedvalues)
    assert_allclose(best.scale, expected.best.scale)
    assert_allclose(*(each.wald_test("a = 1, b = 0", scalar=True).pvalue for each in (best, expected.best)))


def test_a_column_that_is_constant_within_levels_is_named_and_cannot_be_tested():
    with absorbing():
        result = aicext.compare(["y ~ a + fixed + g"], panel(0, fewest=3)).best
    assert result.aliased == ("fixed",)
    assert "not counted in k: 'fixed'" in result.summary().as_text()
    with pytest.raises(aicext.AicextError, match="'fixed' has no estimate"):
        result.f_test("a = 0, fixed = 0")
    with pytest.raises(aicext.AicextError, match="alpha"):
        result.conf_int(95)


@pytest.fixture(scope="module")
def wages():
    return dataset("wooldridge/wagepan")


WAGES = "lwage ~ expersq + union + married + C(nr) + C(year)"
# feols(lwage ~ expersq + union + married | nr + year) in fixest 0.14.2, clustered with K.fixef = "full".
FIXEST_ERRORS = {
    "iid": ({}, [0.000704436874686, 0.019310306834204, 0.018310435201354]),
    "hetero": (
        {"fit_kwargs": {"cov_type": "HC1"}},
        [0.000664706446996, 0.019505314695229, 0.018117196127043],
    ),
    "cluster": ({"cluster": "nr"}, [0.000866224475814, 0.024314594672627, 0.022455137765773]),
}


@pytest.mark.parametrize("kind", FIXEST_ERRORS)
def test_the_wage_panel_has_the_figures_of_fixest(wages, kind):
    keywords, errors = FIXEST_ERRORS[kind]
    found = aicext.compare([WAGES], wages, **keywords)
    assert found.table.k[0] == 556
    assert_allclose(found.table.llf[0], -1324.8426155)
    assert_allclose(found.statistics(["r2", "adj_r2"]).iloc[0], [0.620912344178, 0.565717978521])
    average, slopes = found.average(), ["expersq", "union", "married"]
    assert_allclose(average.params[slopes], [-0.0051854976889, 0.0800018553492, 0.0466803597969])
    assert_allclose(average.bse[slopes], errors)


def test_few_enough_levels_give_a_statsmodels_result_with_every_dummy():
    data = panel(0, levels=250, gaps=True)
    data["c"] = data.c.mask(data.t == 0)
    with pytest.warns(aicext.AicextWarning, match="rows were left out"):
        found = aicext.compare(["y ~ a + g", "y ~ c + g"], data)
    assert "Absorbed" in found.summary().as_text()
    assert found.best.model.exog.shape[1] + 1 == found.best.k == found.table.k[0]
    assert_allclose(found.best.llf, found.table.llf[0])
    expected = smf.ols("y ~ a + g", data.dropna(subset=["y", "a", "g"])).fit()
    assert_allclose(found.result(0, rows="available").llf, expected.llf)
    with absorbing():
        assert_allclose(found.result(0, rows="available").llf, expected.llf)


def test_terms_that_cancel_keep_their_digits():
    rng = np.random.default_rng(0)
    codes = rng.integers(10, size=200)
    start, duration = rng.integers(10**9, size=200), rng.integers(1000, size=200)
    noise = rng.integers(-64, 64, size=200) / 64
    data = pd.DataFrame({"g": codes, "start": start, "end": start + duration, "duration": duration})
    data["y"] = duration + codes + noise
    with absorbing():
        found = aicext.compare(["y ~ start + end + C(g)"], data)
    assert_allclose(found.table.llf[0], smf.ols("y ~ start + duration + C(g)", data).fit().llf, atol=1e-6)


def test_rows_in_several_blocks(monkeypatch):
    monkeypatch.setattr("aicext.design.columns.encoder._CELLS_PER_BLOCK", 1)
    data = panel(7)
    with absorbing():
        found = aicext.compare(["y ~ a + fixed + g"], data, weights="w")
    expected = smf.wls("y ~ a + g", data, weights=data.w).fit()
    assert_allclose(
        found.table[["llf", "k"]].iloc[0].to_numpy(float), [expected.llf, expected.params.size + 1]
    )


def test_a_model_with_a_parameter_for_every_row_fails():
    data = panel(0).groupby("g").head(1)
    data = pd.concat([data, data.iloc[:2].assign(a=[1.0, 2.0], b=[5.0, -1.0], y=[3.0, 8.0])])
    with absorbing(), pytest.warns(aicext.AicextWarning, match="1 candidate has no valid score"):
        found = aicext.all_subsets("y ~ a + b + C(g)", data, keep="C(g)")
    assert list(found.failures.model) == ["y ~ a + b + C(g)"]


def test_new_rows_with_a_missing_or_unseen_level():
    data = panel(0, fewest=2)
    with absorbing():
        found = aicext.compare(["y ~ a + g"], data)
        best = found.best
    for each in (best, found.average()):
        assert list(each.predict({"a": [0.0, 0.0], "g": ["p1", None]}).isna()) == [False, True]
        with pytest.raises(aicext.AicextError, match="has the level 'new'"):
            each.predict({"a": [0.0], "g": ["new"]})


@pytest.mark.parametrize("keywords", [{}, {"cluster": "firm"}, {"sampling_weights": "w"}])
def test_a_result_can_be_ranked_and_measured_again(keywords):
    data = panel(0, fewest=4)
    dummies = aicext.compare(["y ~ a + g"], data, **keywords).best
    rival = aicext.compare(["y ~ a + b"], data, **keywords).best
    with absorbing():
        best = aicext.compare(["y ~ a + g"], data, **keywords).best
    assert_allclose(aicext.aic(best), aicext.aic(dummies))
    assert_allclose(aicext.bias(best).criterion, aicext.bias(dummies).criterion)
    found, expected = (aicext.compare([rival, each]) for each in (best, dummies))
    pd.testing.assert_frame_equal(found.table, expected.table)
    pd.testing.assert_frame_equal(found.bias(), expected.bias())
    with pytest.raises(AttributeError, match=r"C\(g, Treatment\)"):
        _ = best.get_influence
    with absorbing():
        assert aicext.compare(["y ~ a + C(g, Treatment)"], data, model=sm.OLS).best.get_influence()
