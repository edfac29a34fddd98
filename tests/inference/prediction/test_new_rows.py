"""One model and an average read new rows alike. Expected values are worked out from the coefficients."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFPoisson
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import aicext
from aicext import AicextError, AicextWarning

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(200, 2)), columns=["x", "z"]).assign(t=RNG.uniform(0.5, 2, 200))
DATA["n"] = RNG.poisson(DATA.t * np.exp(1 + DATA.x / 2) * RNG.gamma(4, 0.25, 200))
DATA["n"] *= RNG.random(200) > expit(DATA.z - 1)
DATA = DATA.assign(
    yes=(DATA.n > 1) * 1, y=np.exp(DATA.x + RNG.normal(size=200)), g=RNG.choice(["a", "b"], 200)
)
NEW = pd.DataFrame({"x": [0.5, -1, 0], "z": [1.0, 0, -2], "t": [10, 0.1, 3]}, index=[7, 7, 2])
POISSON = {"family": sm.families.Poisson()}


def linear(result):
    return result.params["Intercept"] + result.params["x"] * NEW.x


def mean_of(prediction):
    return prediction.summary_frame().iloc[:, 0]


@pytest.mark.parametrize("keyword", ["exposure", "offset"])
@pytest.mark.parametrize(
    "model",
    [
        POISSON,
        *(
            {"model": each}
            for each in (sm.Poisson, sm.NegativeBinomial, sm.NegativeBinomialP, sm.GeneralizedPoisson)
        ),
        *({"model": each} for each in (sm.ZeroInflatedPoisson, sm.ZeroInflatedNegativeBinomialP)),
    ],
)
def test_a_named_exposure_is_read_from_the_new_rows(model, keyword):
    selection = aicext.compare(["n ~ x"], DATA, **model, **{keyword: "t"})
    best = pickle.loads(pickle.dumps(selection.best))
    rate = np.exp(linear(best)) * expit(-best.params.get("inflate_const", -np.inf))
    expected = rate * (NEW.t if keyword == "exposure" else np.exp(NEW.t))
    for source in (best, selection.average()):
        assert_allclose(source.predict(NEW), expected)
        assert_allclose(mean_of(source.get_prediction(NEW)), expected)
        assert_allclose(source.predict(NEW[["x"]], **{keyword: int(keyword == "exposure")}), rate)
        assert source.predict(NEW.assign(t=[1, np.nan, 1])).isna().tolist() == [False, True, False]
        with pytest.raises(AicextError, match=f"add it, or pass {keyword}="):
            source.predict(NEW[["x"]])


def test_an_exposure_given_as_values_must_be_passed_again():
    best = aicext.compare(["n ~ x"], DATA, **POISSON, exposure=DATA.t.to_numpy()).best
    columns, expected = sm.add_constant(NEW.x).to_numpy(), np.exp(linear(best)) * NEW.t
    for call in (best.predict, best.get_prediction, lambda _: best.predict(columns, transform=False)):
        with pytest.raises(AicextError, match="Pass exposure="):
            call(NEW)
    assert_allclose(best.predict(NEW, exposure="t"), expected)
    assert_allclose(best.predict(NEW, True, NEW.t), expected)
    assert_allclose(mean_of(best.get_prediction(NEW, NEW.t)), expected)
    assert_allclose(best.predict(columns, transform=False, exposure=NEW.t.to_numpy()), expected)
    assert_allclose(best.predict(), best.mu)


def test_the_distribution_of_new_counts_has_their_exposure():
    best = aicext.compare(["n ~ x"], DATA, model=sm.Poisson, exposure="t").best
    assert_allclose(best.get_distribution(NEW).mean(), np.exp(linear(best)) * NEW.t)


def test_the_offset_of_other_classes():
    logit = aicext.compare(["yes ~ x"], DATA, model=sm.Logit, offset="z").best
    assert_allclose(logit.predict(NEW), expit(linear(logit) + NEW.z))
    ordered = aicext.compare(["np.minimum(n, 2) ~ x"], DATA, model=OrderedModel, offset="z").best
    lowest = ordered.model.cdf(ordered.params.iloc[1] - ordered.params["x"] * NEW.x - NEW.z)
    assert_allclose(ordered.predict(NEW)[0], lowest)
    lazy = aicext.compare(["y ~ x"], dd.from_pandas(DATA, 2), model=sm.GLM, offset="z").best
    assert_allclose(lazy.predict(NEW), linear(lazy) + NEW.z)


@pytest.mark.parametrize("model", [None, sm.WLS])
def test_named_weights_set_the_spread_of_a_new_observation(model):
    best = aicext.compare(["y ~ x"], DATA, model=model, weights="t").best
    assert_allclose(best.get_prediction(NEW).var_resid, best.scale / NEW.t)
    assert_allclose(best.predict(NEW[["x"]]), linear(best))
    assert_allclose(mean_of(best.get_prediction(NEW.assign(t=0))), linear(best))


def inflated_mean(result):
    params = result.params
    return np.exp(linear(result)) * expit(-params.iloc[0] - params["inflate_z"] * NEW.z)


def test_inflation_columns_are_matched_by_name():
    columns, given = sm.add_constant(DATA[["z"]]), sm.add_constant(NEW[["z"]])
    selection = aicext.compare(
        ["n ~ x"], DATA, model=sm.ZeroInflatedPoisson, model_kwargs={"exog_infl": columns}
    )
    fitted = sm.ZeroInflatedPoisson(DATA.n, DATA[["x"]].assign(Intercept=1), columns).fit(disp=0, gtol=1e-8)
    for source in (selection.best, selection.average(), aicext.compare([fitted]).average()):
        for form in (given[["z", "const"]], given.to_numpy(), NEW, NEW.z, {"z": NEW.z.tolist()}):
            assert_allclose(source.predict(NEW, exog_infl=form), inflated_mean(selection.best), rtol=1e-5)
        for form, message in ((None, "'const', 'z'"), (NEW[["x", "t"]], "lacks"), (np.ones(3), "1 columns")):
            with pytest.raises(AicextError, match=message):
                source.predict(NEW, exog_infl=form)


def test_a_named_second_part_has_an_intercept():
    selection = aicext.compare(["n ~ x"], DATA, model=sm.ZeroInflatedPoisson, model_kwargs={"exog_infl": "z"})
    plain = sm.ZeroInflatedPoisson(DATA.n, sm.add_constant(DATA.x), sm.add_constant(DATA.z)).fit(disp=0)
    assert_allclose(selection.table.loc[0, ["k", "llf"]].astype(float), [4, plain.llf])
    for source in (selection.best, selection.average()):
        assert_allclose(source.predict(NEW), inflated_mean(selection.best))
    beta = aicext.compare(
        ["I(y / (1 + y)) ~ x"], DATA, model=BetaModel, model_kwargs={"exog_precision": "z"}
    ).best
    assert_allclose(beta.predict(NEW[["x"]]), expit(linear(beta)))
    assert_allclose(
        beta.predict(NEW, which="precision"), np.exp(beta.params.iloc[2] + beta.params.iloc[3] * NEW.z)
    )


@pytest.mark.parametrize("term", ["bs(x, df=4)", "bs(np.exp(x), df=4):g", "bs(x, df=4, upper_bound=8)"])
def test_a_row_beyond_a_spline_is_nan_and_the_others_are_predicted(term, formula_engine):
    new = pd.DataFrame({"x": [0.5, 9.0, np.nan, -1], "g": "a"}, index=list("pqrs"))
    selection, fitted = aicext.compare([f"y ~ {term}"], DATA), smf.ols(f"y ~ {term}", DATA).fit()
    glm = aicext.compare([f"y ~ {term}"], DATA, model=sm.GLM).best
    for source in (selection.best, selection.average(), glm, aicext.compare([fitted]).average()):
        with pytest.warns(AicextWarning, match=r"1 of the new rows \(labelled 'q'\)"):
            predicted = source.predict(new)
        assert_allclose(predicted, fitted.predict(new.loc[["p", "s"]]).reindex(new.index))


@pytest.mark.parametrize("term", ["bs(x, df=4, upper_bound=10)", "cr(x, df=4)"])
def test_the_ways_to_reach_beyond_a_spline(term):
    assert np.isfinite(aicext.compare([f"y ~ 0 + {term}"], DATA).best.predict({"x": [9.0]})).all()


@pytest.mark.parametrize("term", ["g", "C(g)", "C(g.str.upper())"])
def test_a_fitted_result_refuses_an_unseen_level_every_time(term, formula_engine):
    average = aicext.compare([smf.ols(f"y ~ x + {term}", DATA).fit()]).average()
    for _ in range(2):
        with pytest.raises(AicextError, match="level"):
            average.predict(NEW.assign(g="c"))


def test_advice_for_coefficients_that_cannot_be_averaged_works():
    gamma = aicext.Candidate("y ~ x", family=sm.families.Gamma(sm.families.links.Log()))
    for rival, call in ((gamma, ".predict()"), ("np.log(y) ~ x", ".predict(scale='original')")):
        average = aicext.compare(["y ~ x", rival], DATA).average()
        with pytest.raises(AicextError) as caught:
            _ = average.params
        assert f"with {call}," in str(caught.value)
        assert np.isfinite(eval(f"average{call}")).all()


def test_where_nothing_can_be_averaged_the_advice_is_to_keep_one_kind():
    ordered = DATA.assign(g=pd.Categorical(DATA.g, ["b", "a"]))
    opposite = [
        aicext.compare([text], data, model=sm.Logit).best
        for text, data in (("g ~ x", DATA), ("g ~ z", ordered))
    ]
    weighted = aicext.compare(["y ~ x", "np.log(y) ~ x"], DATA, weights="t")
    for selection in (aicext.compare(opposite), weighted):
        average = selection.average()
        with pytest.raises(AicextError, match=r"\.subset\(\) to keep one kind\.$"):
            _ = average.params
        for scale in ("response", "original"):
            with pytest.raises(AicextError, match=r"\.subset\(\)"):
                average.predict(NEW, scale=scale)
        kept = selection.subset([True, False]).average()
        assert_allclose(kept.predict(NEW), selection.best.predict(NEW))
        assert kept.params.notna().all()


def test_probits_of_different_distributions_are_not_pooled():
    links = (sm.families.links.Probit(), sm.families.links.Probit(dbn=stats.t(3)))
    fits = [smf.glm("yes ~ x", DATA, family=sm.families.Binomial(link)).fit() for link in links]
    with pytest.raises(AicextError, match=r"different links .*t\(3\)"):
        _ = aicext.compare(fits).average().params


def test_the_error_of_a_truncated_mean_follows_its_own_slope():
    best = aicext.compare(["n ~ x"], DATA[DATA.n > 0], model=TruncatedLFPoisson).best
    rate, columns = np.exp(linear(best)).to_numpy(), sm.add_constant(NEW.x).to_numpy()
    positive = -np.expm1(-rate)
    slope = rate * (positive - rate * np.exp(-rate)) / positive**2
    errors = slope * np.sqrt((columns @ best.cov_params().to_numpy() * columns).sum(axis=1))
    assert_allclose(pickle.loads(pickle.dumps(best)).get_prediction(NEW).se, errors, rtol=1e-5)


@pytest.mark.parametrize("model", [sm.ZeroInflatedPoisson, HurdleCountModel])
def test_terms_are_not_tested_by_the_parameters_of_a_zero_part(model):
    best = aicext.compare(["n ~ x"], DATA, model=model).best
    with pytest.raises(AicextError, match="wald_test\\('x = 0'\\)"):
        best.wald_test_terms()
    assert_allclose(best.wald_test("x = 0", scalar=True).statistic, best.tvalues["x"] ** 2)
