"""zero= and precision=, against R, against statsmodels' own fits, and against each formula alone."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.othermod.betareg import BetaModel

import aicext
from aicext import AicextError, Candidate
from tests.reference import dataset

ZIP, ZINB = sm.ZeroInflatedPoisson, sm.ZeroInflatedNegativeBinomialP
KINDS = {
    "inflated": ("y", ZIP, "zero"),
    "hurdle": ("y", HurdleCountModel, "zero"),
    "beta": ("share", BetaModel, "precision"),
}
kinds = pytest.mark.parametrize(("left", "model", "part"), KINDS.values(), ids=KINDS)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(300, 2)), columns=["x", "a"], index=rng.permutation(300))
    frame["g"] = rng.choice(list("pqr"), 300)
    frame["y"] = rng.poisson(np.exp(1.2 + 0.4 * frame.x)) * (rng.random(300) > expit(0.5 * frame.a - 0.5))
    mean, precision = expit(0.4 * frame.x), np.exp(2.5 + 0.3 * frame.a)
    return frame.assign(share=rng.beta(mean * precision, (1 - mean) * precision))


def by_statsmodels(model, data, left, main, second):
    """Fit columns that patsy built, with statsmodels alone. Return llf, and the means of the rows."""
    exog, other = (patsy.dmatrix(side, data, return_type="dataframe") for side in (main, second))
    options = {"disp": 0, "method": "bfgs", "maxiter": 500, "gtol": 1e-8}
    if model is HurdleCountModel:
        cloglog = sm.families.Binomial(sm.families.links.CLogLog())
        zero, positive = sm.GLM(data[left] > 0, other, cloglog).fit(), data[left] > 0
        count = sm.TruncatedLFPoisson(data[left][positive], exog[positive]).fit(**options)
        rate = np.exp(exog @ count.params)
        return zero.llf + count.llf, zero.predict(other) * rate / -np.expm1(-rate)
    fit = model(data[left], exog, other).fit(**options)
    return fit.llf, fit.predict()


@kinds
def test_a_second_part_is_coded_as_a_formula_of_its_own(data, left, model, part):
    selection = aicext.compare([f"{left} ~ x + g"], data, model=model, **{part: "~ a * g + x"})
    llf, means = by_statsmodels(model, data, left, "x + g", "a * g + x")
    assert selection.table.k[0] == 11
    assert_allclose([selection.table.llf[0], aicext.likelihood(selection.best).llf], llf, atol=1e-5)
    assert {f"{part}(Intercept)", f"{part}(a:g[T.q])", "x"} < set(selection.best.params.index)
    assert f"{part}(a:g[T.q])" in str(selection.best.summary())
    best = pickle.loads(pickle.dumps(selection.best))
    assert_allclose(best.predict(data[:9]), np.asarray(means)[:9], rtol=1e-4)
    assert_allclose(best.get_prediction(data[:9]).predicted, np.asarray(means)[:9], rtol=1e-4)
    again = aicext.compare([best])
    assert set(again.terms) == set(selection.terms)
    assert_allclose(again.average().predict(data[:9]), np.asarray(means)[:9], rtol=1e-4)


@kinds
def test_searches_agree_with_each_label_fitted_alone(data, left, model, part):
    keywords = {"model": model, part: "~ a * g"}
    selection = aicext.all_subsets(f"{left} ~ x + a", data, **keywords)
    table, terms = selection.table, selection.terms
    assert list(terms) == ["x", "a", f"{part}(a)", f"{part}(g)", f"{part}(a:g)"]
    assert len(table) == 4 * 5
    assert f"{left} ~ 1 + {part}(1)" in set(table.model)
    assert (terms[f"{part}(a:g)"] <= terms[f"{part}(a)"] & terms[f"{part}(g)"]).all()
    assert_allclose(selection.importance().weight[list(terms)], table.weight @ terms.astype(float))
    for row in range(0, 20, 4):
        alone = aicext.compare([table.model[row]], data, model=model).table
        assert_allclose(alone.loc[0, ["llf", "k"]].tolist(), table.loc[row, ["llf", "k"]].tolist())
    assert aicext.stepwise(f"{left} ~ x + a", data, **keywords).table.model[0] == table.model[0]


@kinds
def test_branch_and_bound_finds_what_listing_does(data, left, model, part):
    keywords = {"model": model, part: "~ x + a + g"}
    listed = aicext.all_subsets(f"{left} ~ x + a + g", data, **keywords)
    best = aicext.best_subsets(f"{left} ~ x + a + g", data, top=4, **keywords)
    assert best.exact
    assert list(best.table.model) == list(listed.table.model[:4])


def test_rules_name_the_terms_of_a_part(data):
    keywords = {"model": ZIP, "zero": "~ a * x"}
    rules = {"keep": "zero(x : a)", "exclusive": [("a", "x")], "max_terms": 4}
    terms = aicext.all_subsets("y ~ x + a", data, **keywords, **rules).terms
    assert len(terms) == 3
    assert terms[["zero(a)", "zero(x)", "zero(a:x)"]].all(axis=None)
    path = aicext.stepwise("y ~ x + a", data, start="y ~ x + zero(x)", **keywords).path
    assert path.model[0] == "y ~ x + zero(x)"
    with pytest.raises(AicextError, match="'a' is not a term"):
        aicext.all_subsets("y ~ x", data, keep="a", **keywords)


@kinds
@pytest.mark.parametrize("cluster", [None, "unit"])
def test_averages_weigh_each_result(data, left, model, part, cluster):
    data = data.assign(unit=np.arange(300) // 5)
    selection = aicext.all_subsets(f"{left} ~ x", data, model=model, cluster=cluster, **{part: "~ a + x"})
    results, weights = [selection.result(row) for row in range(8)], selection.table.weight
    params = pd.DataFrame([each.params for each in results]).fillna(0)
    errors = pd.DataFrame([each.bse for each in results]).fillna(0)
    average = selection.average()
    assert set(average.params.index) == set(params)
    assert_allclose(average.params[list(params)], weights @ params, atol=1e-6)
    variance = weights @ (errors**2 + (params - weights @ params) ** 2)
    assert_allclose(np.diag(average.cov_params().loc[list(params), list(params)]), variance, rtol=1e-4)
    new = data[:6].assign(x=[0, 1, 2, np.nan, 1, 0])
    expected = sum(weight * each.predict(new) for weight, each in zip(weights, results, strict=True))
    assert_allclose(average.predict(new), expected, rtol=1e-6)
    assert_allclose(average.predict()[:6], average.predict(data[:6]))


@pytest.mark.parametrize(("model", "default"), [(ZIP, "~ 1"), (HurdleCountModel, "~ x")])
@pytest.mark.parametrize("merged", [False, True])
def test_a_default_zero_part_is_averaged_with_a_written_one(data, model, default, merged):
    def average(first):
        candidates = [Candidate("y ~ x", zero=first), Candidate("y ~ x", zero="~ x + a")]
        if merged:
            return aicext.compare(
                [aicext.compare([each], data, model=model) for each in candidates]
            ).average()
        return aicext.compare(candidates, data, model=model).average()

    expected = average(default).params
    assert expected.notna().all()
    pd.testing.assert_series_equal(average(None).params.sort_index(), expected.sort_index(), atol=1e-6)


@kinds
def test_a_resample_is_searched_as_its_rows_would_be(data, left, model, part):
    keywords = {"model": model, part: "~ a"}
    selection = aicext.all_subsets(f"{left} ~ x", data, **keywords)
    counts = np.random.default_rng(0).multinomial(300, np.full(300, 1 / 300))
    engine = selection._ranking.problem.groups[0].candidates
    every = np.ones((1, len(engine.terms)), dtype=bool)
    repeated = data.iloc[np.repeat(np.arange(300), counts)]
    expected = aicext.compare([f"{left} ~ x"], repeated, **keywords).best
    estimates = engine.estimates(every, counts.astype(float))
    assert_allclose(estimates.params[0], expected.params[list(estimates.names)], atol=1e-5)
    bootstrap = selection.bootstrap(20, rng=0)
    assert bootstrap.term_frequency[f"{part}(a)"] > 0.5
    low, high = bootstrap.conf_int().loc[f"{part}(a)"]
    assert low < selection.best.params[f"{part}(a)"] < high


@kinds
def test_bias_and_diagnosis_see_both_parts(data, left, model, part):
    selection = aicext.all_subsets(f"{left} ~ x", data, model=model, criterion="tic", **{part: "~ a"})
    assert_allclose(selection.table.tic[0], aicext.compare([selection.best], criterion="tic").table.tic[0])
    assert len(selection.bias("loo")) == 4
    assert f"{part}(a)" in str(selection.summary()) + str(selection.diagnose())


def test_all_candidates_lose_the_rows_that_a_part_lacks(data):
    gappy = data.assign(a=data.a.mask(np.arange(300) < 10))
    candidates = [Candidate("y ~ x", model=sm.Poisson), Candidate("y ~ x", model=ZIP, zero="~ center(a)")]
    with pytest.warns(aicext.AicextWarning, match="10 of 300 rows"):
        selection = aicext.compare(candidates, gappy)
    assert_allclose(selection.table.llf, aicext.compare(candidates, data[10:]).table.llf)
    assert selection.best.predict(gappy[8:12]).isna().tolist() == [True, True, False, False]
    assert selection.average().predict(gappy[8:12]).isna().tolist() == [True, True, False, False]


@pytest.mark.parametrize(("kind", "llf"), [("inflated", -468.581939858), ("beta", 183.949597613)])
def test_random_terms_combine_with_a_second_part(data, kind, llf):
    # The expected values are glmmTMB's, with ziformula = ~a and dispformula = ~a.
    (left, model, part), rng, site = KINDS[kind], np.random.default_rng(0), np.arange(300) // 10
    counts = rng.poisson(np.exp(1 + 0.4 * data.x + rng.normal(0, 0.5, 30)[site])) * (data.y > 0)
    data, keywords = data.assign(y=counts, s=site), {"model_kwargs": {"quadrature": 1}, part: "~ a"}
    selection = aicext.all_subsets(f"{left} ~ x + (1 | s)", data, model=model, **keywords)
    assert selection.table.loc[0, ["model", "k"]].tolist() == [f"{left} ~ x + {part}(a) + (1 | s)", 5]
    assert_allclose(selection.table.llf[0], llf, atol=1e-4, rtol=0)
    assert_allclose(selection.best.predict(data[:5]), selection.best.predict()[:5])


@kinds
def test_a_part_is_standardized_by_its_own_columns(data, left, model, part):
    selection, name = aicext.all_subsets(f"{left} ~ x", data, model=model, **{part: "~ a"}), f"{part}(a)"
    expected = selection.average().params[name] * data.a.std()
    assert_allclose(selection.average(standardize=True).params[name], expected)


def test_the_precision_of_new_rows_is_read_from_them(data):
    best = aicext.compare(["share ~ x"], data, model=BetaModel, precision="~ a").best
    precision = np.exp(best.params["precision(Intercept)"] + best.params["precision(a)"] * data.a[:5])
    mean = best.predict(data[["x"]][:5])
    assert_allclose(best.predict(data[:5], which="precision"), precision)
    assert_allclose(best.get_distribution(data[:5]).var(), mean * (1 - mean) / (1 + precision))


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ x | a + g", {"model": ZIP}, r"zero='~ a \+ g'"),
        ("y ~ x", {"model": sm.Poisson, "zero": "~ a"}, "Poisson has no zero part"),
        ("y ~ x", {"zero": "~ a"}, "has no zero part"),
        ("y ~ x", {"model": ZIP, "precision": "~ a"}, "has no precision part"),
        ("y ~ x", {"model": ZIP, "zero": "~ a", "precision": "~ a"}, "Give just one"),
        ("y ~ x", {"model": ZIP, "zero": "y ~ a"}, "no left side"),
        ("y ~ x", {"model": ZIP, "zero": ["a"]}, "takes a formula"),
        ("y ~ x", {"model": ZIP, "zero": "~ 0 + a"}, "always has an intercept"),
        ("y ~ x", {"model": ZIP, "zero": "~ a) + (g"}, "does not parse"),
        ("y ~ x", {"model": ZIP, "zero": "~ aa"}, "aa"),
        ("y ~ x", {"model": ZIP, "zero": "~ I(y > 0)"}, "response is also on the right"),
        ("y ~ x + zero(g)", {"model": ZIP, "zero": "~ a"}, "Give it once"),
        ("y ~ zero(a):zero(g)", {"model": ZIP}, r"zero\(a:b\)"),
        ("y ~ x", {"model": ZIP, "zero": "~ a", "model_kwargs": {"exog_infl": "a"}}, "not both"),
    ],
)
def test_refusals(data, formula, keywords, message):
    with pytest.raises(AicextError, match=message):
        aicext.all_subsets(formula, data, **keywords)


# From R: MuMIn's dredge, sw, model.avg and predict, on pscl's zeroinfl and on its hurdle with
# dist="negbin" and zero.dist="poisson". The two coefficients are zero(ment) and kid5.
@pytest.mark.parametrize(
    ("keywords", "k", "llf", "weight", "params", "errors", "means"),
    [
        (
            {"model": ZIP},
            [7, 6, 5],
            (-1606.77139009, -52471.8947644),
            0.520106184,
            [-0.130506291, -0.130600125],
            [0.041854716, 0.042415565],
            [1.906042172, 1.223330860, 4.257578222],
        ),
        (
            {"model": HurdleCountModel, "model_kwargs": {"dist": "negbin"}},
            [7, 8, 6],
            (-1559.47496137, -50685.0476702),
            0.397685670,
            [0.037920288, -0.080311280],
            [0.005400020, 0.079431987],
            [1.684341678, 1.331473769, 4.419205044],
        ),
    ],
)
def test_a_search_of_both_parts_matches_r(keywords, k, llf, weight, params, errors, means):
    articles = dataset("pscl/bioChemists")
    selection = aicext.all_subsets("art ~ fem + kid5 + ment", articles, zero="~ ment + mar", **keywords)
    table, average, names = selection.table, selection.average(), ["zero(ment)", "kid5"]
    assert (len(table), list(table.k[:3])) == (32, k)
    assert_allclose([table.llf[0], table.llf.sum()], llf, atol=1e-4, rtol=0)
    assert_allclose(selection.importance().weight["zero(mar)"], weight, rtol=1e-5)
    assert_allclose(average.params[names], params, rtol=1e-4)
    assert_allclose(np.diag(average.cov_params().loc[names, names]) ** 0.5, errors, rtol=1e-3)
    assert_allclose(average.predict(articles.iloc[[0, 499, 914]]), means, rtol=1e-5)
