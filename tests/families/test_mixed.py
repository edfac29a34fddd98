import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.regression.mixed_linear_model import MixedLMParams

import aicext
from aicext import AicextError, FitError, IncomparableError, likelihood
from aicext.families.adapter import adapter_for
from tests.reference import CASES, data_of

pytestmark = pytest.mark.filterwarnings(
    "ignore::statsmodels.tools.sm_exceptions.ModelWarning", "ignore::RuntimeWarning"
)


@pytest.fixture
def sleep():
    return data_of(CASES["sleep study"]).assign(one=1.0)


def summed_density(result):
    model, total = result.model, 0.0
    for group, (y, x) in enumerate(zip(model.endog_li, model.exog_li, strict=True)):
        cov = result.scale * np.eye(len(y))
        if model.k_re:
            cov += model.exog_re_li[group] @ np.asarray(result.cov_re) @ model.exog_re_li[group].T
        for variance, matrices in zip(result.vcomp, model.exog_vc.mats, strict=True):
            cov += variance * matrices[group] @ matrices[group].T
        total += stats.multivariate_normal.logpdf(y, x @ np.asarray(result.fe_params), cov)
    return total


def test_the_sleep_study_matches_r(sleep, formula_engine):
    expected = CASES["sleep study"]["expect"]["rows"][1]
    best = aicext.compare(["Reaction ~ Days", "Reaction ~ 1"], sleep, model=sm.MixedLM, groups="Subject").best
    plain = smf.mixedlm("Reaction ~ Days", sleep, groups="Subject").fit(reml=False)
    for result in (best, plain):
        assert (likelihood(result).llf, likelihood(result).k) == pytest.approx((expected["llf"], 4), abs=1e-6)
    np.testing.assert_allclose(best.bse, plain.bse, rtol=1e-3)
    np.testing.assert_allclose(best.fittedvalues, plain.fittedvalues, rtol=1e-4)
    np.testing.assert_allclose(best.predict(sleep.head(3)), plain.predict(sleep.head(3)))
    assert "ML" in best.summary().as_text()


@pytest.mark.parametrize("shift", [0, 2000])
def test_random_slopes_from_formulas(shift, sleep):
    plain = smf.mixedlm("Reaction ~ Days", sleep, groups="Subject", re_formula="~Days").fit(reml=False)
    sleep = sleep.assign(Days=sleep.Days + shift)
    keywords = {"model": sm.MixedLM, "groups": "Subject", "model_kwargs": {"exog_re": sleep[["one", "Days"]]}}
    best = aicext.compare(["Reaction ~ Days"], sleep, **keywords).best
    assert (likelihood(best).llf, likelihood(best).k) == pytest.approx((plain.llf, 6), abs=1e-5)
    assert best.llf == pytest.approx(summed_density(best), abs=1e-5)
    np.testing.assert_allclose(best.bse.iloc[[1, -1]], plain.bse.iloc[[1, -1]], rtol=2e-3)


@pytest.mark.parametrize(("right", "re_formula", "k"), [("x", "1", 5), ("0 + x", "0", 3)])
def test_variance_components_in_unequal_groups(right, re_formula, k, data):
    data = data.iloc[:200].assign(y=lambda d: d.y + np.sin(7 * d.g * d.w), g=lambda d: d.g.clip(upper=15))
    model = smf.mixedlm(f"y ~ {right}", data, groups="g", re_formula=re_formula, vc_formula={"w": "0 + C(w)"})
    plain = model.fit(reml=False)
    assert (likelihood(plain).llf, likelihood(plain).k) == pytest.approx((summed_density(plain), k), abs=1e-4)
    ours = adapter_for(sm.MixedLM).fit(model, None, {})
    assert ours.llf == pytest.approx(summed_density(ours))


def test_independent_random_effects_count_fewer_parameters(sleep):
    free = MixedLMParams.from_components(np.ones(2), np.eye(2))
    result = smf.mixedlm("Reaction ~ Days", sleep, groups="Subject", re_formula="~Days").fit(
        reml=False, free=free
    )
    assert (likelihood(result).llf, likelihood(result).k) == pytest.approx(
        (summed_density(result), 5), abs=1e-4
    )


def test_a_variance_of_zero_scores_least_squares(data):
    data = data.assign(y=data.y - data.y.groupby(data.g).transform("mean"))
    selection = aicext.compare(["y ~ x", "y ~ 1"], data, model=sm.MixedLM, groups="g")
    plain = smf.ols("y ~ x", data).fit()
    assert (selection.table.llf[0], selection.table.k[0]) == pytest.approx((plain.llf, 4), abs=1e-7)
    assert "boundary" in selection.table.notes[0]
    np.testing.assert_allclose(selection.best.bse_fe, plain.bse * np.sqrt(238 / 240), rtol=1e-6)
    np.testing.assert_allclose(selection.best.fittedvalues, plain.fittedvalues, atol=1e-6)


def test_aliased_and_badly_scaled_columns(data):
    data = data.assign(year=2000 + data.x, y=1e6 + 1e-3 * data.y)
    formulas = ["y ~ x + I(x**2)", "y ~ year + I(year**2) + I(2 * year)"]
    selection = aicext.compare(formulas, data, model=sm.MixedLM, groups="g")
    assert selection.table.delta.max() < 1e-4
    assert likelihood(selection.result(1)).k == 5


def test_reml_is_refused_and_a_refit_changes_nothing(sleep):
    model = smf.mixedlm("Reaction ~ Days", sleep, groups="Subject")
    by_ml, by_reml = model.fit(reml=False), model.fit()
    assert likelihood(by_ml).llf == pytest.approx(summed_density(by_ml))
    assert by_ml.llf != pytest.approx(summed_density(by_ml))
    model.fit(reml=False)
    with pytest.raises(IncomparableError, match="reml=False"):
        likelihood(by_reml)


def test_a_fit_that_stopped_early_is_refused(sleep):
    model = smf.mixedlm("Reaction ~ Days", sleep, groups="Subject", re_formula="~Days")
    with pytest.raises(FitError, match="not at its maximum"):
        likelihood(model.fit(reml=False, method="nm", maxiter=2))


@pytest.mark.parametrize(
    ("response", "keywords", "reason"),
    [
        ("y", {}, "needs groups"),
        ("y", {"groups": "g", "model_kwargs": {"vc_formula": {"w": "0 + C(w)"}}}, "vc_formula"),
        ("y", {"groups": "g", "model_kwargs": {"re_formula": "~x", "exog_re": "x"}}, "either"),
        ("y", {"groups": "g", "fit_kwargs": {"reml": True}}, "REML"),
        ("g", {"groups": "g"}, "perfectly|no maximum"),
    ],
)
def test_refusals(response, keywords, reason, data):
    with pytest.raises(AicextError, match=reason):
        aicext.compare([f"{response} ~ x"], data, model=sm.MixedLM, **keywords)


def test_the_columns_of_re_formula_join_the_common_rows(sleep):
    holed = sleep.assign(Days=sleep.Days.mask(sleep.index < 3)).sample(frac=1, random_state=0)
    holed.index = holed.index // 2
    slopes = aicext.Candidate("Reaction ~ 1", model_kwargs={"re_formula": "~ Days"})
    with pytest.warns(aicext.AicextWarning, match="3"):
        selection = aicext.compare(
            {"slopes": slopes, "levels": "Reaction ~ 1"}, holed, model=sm.MixedLM, groups="Subject"
        )
    plain = [
        smf.mixedlm("Reaction ~ 1", sleep[3:], groups="Subject", re_formula=text).fit(reml=False)
        for text in ("~ Days", "1")
    ]
    np.testing.assert_allclose(selection.table.llf, [each.llf for each in plain], atol=1e-4)
    assert selection.table.k.tolist() == [5, 3]
    assert list(selection.best.cov_re) == ["Intercept", "Days"]


def test_a_search_keeps_its_random_slopes(sleep):
    keywords = {"model": sm.MixedLM, "groups": "Subject", "model_kwargs": {"re_formula": "Days"}}
    table = aicext.all_subsets("Reaction ~ Days", sleep, **keywords).table
    assert (table.llf[0], table.k[0]) == pytest.approx((-875.9697, 6), abs=1e-4)  # nlme::lme by ML


def test_columns_of_one_component_share_a_variance(sleep):
    sleep = sleep.assign(a=np.sin(sleep.Days), b=sleep.Days - 4.5)
    model = smf.mixedlm(
        "Reaction ~ Days", sleep, groups="Subject", re_formula="1", vc_formula={"v": "0 + a + b"}
    )
    plain = model.fit(reml=False)
    assert (likelihood(plain).llf, likelihood(plain).k) == pytest.approx((summed_density(plain), 5), abs=1e-4)
    ours = adapter_for(sm.MixedLM).fit(model, None, {})
    np.testing.assert_allclose(ours.bse, plain.bse, rtol=0.01)


def test_random_terms_may_name_mixedlm(sleep):
    table = aicext.compare(["Reaction ~ Days + (Days | Subject)"], sleep, model=sm.MixedLM).table
    assert (table.llf[0], table.k[0]) == pytest.approx((-875.9697, 6), abs=1e-4)
