import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools import eval_measures

import aicext
from aicext import AicextError, AicextWarning, Candidate, IncomparableError
from tests.reference import dataset

POISSON = sm.families.Poisson


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=120), "z": rng.normal(size=120), "g": rng.choice(list("abc"), 120)}
    )
    frame["w"], frame["times"] = rng.uniform(0.5, 2, 120), rng.integers(1, 4, 120)
    frame["y"] = np.exp(1 + 0.4 * frame.x + 0.3 * (frame.g == "b") + 0.3 * rng.normal(size=120))
    frame["count"] = rng.poisson(frame.w * np.exp(0.5 + 0.5 * frame.x))
    return frame


def by_label(selection, column):
    return selection.table.set_index("model")[column]


@pytest.mark.parametrize("formula_engine", ["patsy"], indirect=True)
def test_each_formula_scores_as_its_own_fit(data, formula_engine):
    formulas = ["y ~ 1", "y ~ x", "y ~ 0 + g + x", "y ~ x:g", "y ~ x * g", "y ~ bs(x, df=4) + z"]
    selection = aicext.compare(formulas, data)
    assert list(selection.table) == ["model", "k", "llf", "aic", "delta", "weight", "cum_weight", "notes"]
    assert_allclose(by_label(selection, "aic")[formulas], [smf.ols(f, data).fit().aic + 2 for f in formulas])
    assert selection.table.aic.is_monotonic_increasing
    assert_allclose(selection.table.cum_weight.iloc[-1], 1)
    for formula in formulas:
        expected = smf.ols(formula, data).fit()
        pd.testing.assert_series_equal(
            selection.result(formula).params.iloc[:-1], expected.params, check_index_type=False
        )
        assert_allclose(selection.result(formula).predict(data.head()), expected.predict(data.head()))


@pytest.mark.parametrize("criterion", ["aicc", "bic", "hqic"])
def test_named_criteria_equal_their_functions(data, criterion):
    named = aicext.all_subsets("y ~ x + z + g", data, criterion=criterion)
    function = aicext.all_subsets("y ~ x + z + g", data).rerank(getattr(eval_measures, criterion))
    pd.testing.assert_frame_equal(named.table, function.table)


def test_a_function_that_rises_with_llf_is_refused(data):
    with pytest.raises(AicextError, match="fall as llf rises"):
        aicext.compare(["y ~ x"], data, criterion=lambda llf, nobs, k: llf - k)


def test_the_callers_names_work_in_every_call(data):
    power = 2

    def bent(values):
        return np.abs(values) ** power

    expected = smf.ols("y ~ I(x**2)", data).fit().llf
    assert_allclose(aicext.compare(["y ~ bent(x)"], data).table.llf, expected)
    assert_allclose(aicext.all_subsets("y ~ bent(x)", data, min_terms=1).table.llf, expected)
    assert_allclose(aicext.best_subsets("y ~ bent(x)", data, min_terms=1).table.llf, expected)
    selection = pickle.loads(pickle.dumps(aicext.stepwise("y ~ bent(x)", data, keep="bent(x)")))
    assert_allclose(selection.best.llf, expected)


def test_a_noise_column_with_missing_values_does_not_win(data):
    data["z"] = np.random.default_rng(5).normal(size=120)
    data.loc[data.y.nlargest(10).index, "z"] = np.nan
    assert smf.ols("y ~ x + z", data).fit().aic < smf.ols("y ~ x", data).fit().aic
    assert smf.ols("y ~ x + z", data).fit().aic > smf.ols("y ~ x", data.dropna()).fit().aic
    with pytest.warns(AicextWarning, match=r"10 of 120 rows.*z: 10") as caught:
        selection = aicext.compare(["y ~ x", "y ~ x + z"], data)
    assert [warning.filename for warning in caught] == [__file__]
    assert selection.table.model[0] == "y ~ x"
    assert selection.nobs == selection.best.nobs == 110
    assert selection.dropped.equals(data.index[data.z.isna()])
    assert_allclose(selection.result(0, rows="available").llf, smf.ols("y ~ x", data).fit().llf)
    with pytest.raises(IncomparableError, match="rows"):
        aicext.compare([smf.ols("y ~ x", data).fit(), smf.ols("y ~ x + z", data).fit()])


def test_weights_offsets_and_exposure(data):
    weighted = aicext.compare(["y ~ x"], data, weights="w")
    assert_allclose(weighted.table.llf, smf.wls("y ~ x", data, weights=data.w).fit().llf)
    shuffled = aicext.compare(["y ~ x"], data, weights=data.w.sample(frac=1, random_state=0))
    assert_allclose(shuffled.table.llf, weighted.table.llf)
    rivals = {
        "rate": Candidate("count ~ x", exposure="w"),
        "offset": Candidate("count ~ x", offset=np.log(data.w)),
        "plain": "count ~ x",
    }
    expected = [
        smf.glm("count ~ x", data, family=POISSON(), exposure=e).fit().llf for e in (data.w, data.w, None)
    ]
    assert_allclose(by_label(aicext.compare(rivals, data, family=POISSON()), "llf")[list(rivals)], expected)


def test_frequency_weights_equal_repeated_rows(data):
    repeated = data.loc[data.index.repeat(data.times)]
    keywords = {"family": POISSON(), "criterion": "bic"}
    weighted = aicext.all_subsets("count ~ x + g", data, freq_weights="times", **keywords)
    pd.testing.assert_frame_equal(
        weighted.table, aicext.all_subsets("count ~ x + g", repeated, **keywords).table
    )
    assert weighted.nobs == len(repeated)


@pytest.mark.parametrize(
    "keywords",
    [
        {"exposure": "w"},
        {"groups": "g"},
        {"model": sm.OLS, "weights": "w"},
        {"family": POISSON(), "weights": "w"},
        {"model": sm.Poisson, "freq_weights": "times"},
        {"model_kwargs": {"wieghts": 1}},
    ],
)
def test_a_keyword_that_the_model_lacks_is_an_error(data, keywords):
    name = list(keywords.get("model_kwargs", keywords))[-1]
    with pytest.raises(AicextError, match=name):
        aicext.compare(["count ~ x"], data, **keywords)


def test_an_unknown_keyword_is_not_swallowed(data):
    with pytest.raises(TypeError, match="critrion"):
        aicext.all_subsets("y ~ x", data, critrion="bic")
    with pytest.raises(AicextError, match="Did you mean 'aicc'"):
        aicext.all_subsets("y ~ x", data, criterion="aiccc")


@pytest.mark.parametrize(
    "values", [lambda d: d.x > 0, lambda d: (d.x > 0) * 1, lambda d: np.where(d.x > 0, "yes", "no")]
)
def test_a_two_valued_response_has_no_default_and_models_its_second_level(data, values):
    data = data.assign(event=values, x=data.x + data.z)
    with pytest.raises(AicextError, match="family="):
        aicext.compare(["event ~ x"], data)
    for keywords in ({"family": sm.families.Binomial()}, {"model": sm.Logit}):
        assert aicext.compare(["event ~ x"], data, **keywords).best.params["x"] > 0


def test_left_sides_compare_on_the_scale_of_the_response(data):
    formulas = ["y ~ x", "np.log(y) ~ x", "I(y / 1000) ~ x"]
    logged = smf.ols("np.log(y) ~ x", data).fit()
    lognormal = stats.lognorm.logpdf(
        data.y, np.sqrt(logged.ssr / 120), scale=np.exp(logged.fittedvalues)
    ).sum()
    plain = smf.ols("y ~ x", data).fit().llf
    for candidates in (
        formulas,
        [smf.ols(f, data).fit() for f in formulas],
        [formulas[0], logged, formulas[2]],
    ):
        selection = aicext.compare(candidates, data)
        assert_allclose(by_label(selection, "llf")[formulas], [plain, lognormal, plain])
        assert_allclose(by_label(selection, "jacobian")[formulas[1]], -np.log(data.y).sum())
    same = aicext.compare(["np.log(y) ~ x", "np.log( y ) ~ 1"], data)
    assert "jacobian" not in same.table
    assert_allclose(same.table.llf[0], logged.llf)


@pytest.mark.parametrize(
    "candidates",
    [
        ["y ~ x", "w ~ x"],
        ["y ~ x", "I(y / w) ~ x"],
        ["y ~ x", "np.round(y) ~ x"],
        ["y ~ x", Candidate("I(y > 3) ~ x", model=sm.OLS)],
        [Candidate("I(y > 2) ~ x", model=sm.OLS), Candidate("I(y > 3) ~ x", model=sm.OLS)],
        ["count ~ x", "np.log1p(count) ~ x"],
        ["count ~ x", Candidate("count ~ x", family=POISSON())],
        [Candidate("count ~ x", family=POISSON()), Candidate("I(2 * count) ~ x", family=POISSON())],
        [
            Candidate("count ~ x", family=POISSON()),
            Candidate("count ~ x", family=POISSON(), freq_weights="times"),
        ],
    ],
)
def test_invalid_comparisons_are_refused(data, candidates):
    with pytest.raises(IncomparableError):
        aicext.compare(candidates, data)


def test_fits_to_the_same_rows_in_another_order_compare(data):
    shuffled = data.sample(frac=1, random_state=1)
    mixed = aicext.compare([smf.ols("y ~ x", data).fit(), smf.ols("y ~ x + g", shuffled).fit()])
    pd.testing.assert_frame_equal(mixed.table, aicext.compare(["y ~ x", "y ~ x + g"], data).table)


def test_qaic_matches_mumin():
    quine = dataset("MASS/quine")
    selection = aicext.compare(
        ["Days ~ Eth + Age", "Days ~ Sex + Lrn"], quine, family=POISSON(), criterion="qaic"
    )
    assert_allclose(selection.c_hat, 13.1668426272, rtol=1e-6)
    assert_allclose(by_label(selection, "qaic")["Days ~ Eth + Age"], 189.517670645, rtol=1e-6)
    assert_allclose(
        by_label(selection.rerank("qaicc"), "qaicc")["Days ~ Eth + Age"], 190.121987191, rtol=1e-6
    )
    assert_allclose(selection.rerank("qaic", c_hat=0.9).table.qaic, selection.rerank("aic").table.aic)


def test_qaic_of_fitted_results_needs_one_that_holds_every_term():
    quine = dataset("MASS/quine")
    fits = [
        smf.poisson(f"Days ~ {right}", quine).fit(disp=0)
        for right in ("Eth + Age", "Sex + Lrn", "Eth + Age + Sex + Lrn")
    ]
    assert_allclose(aicext.compare(fits, criterion="qaic").c_hat, 13.1668426272, rtol=1e-6)
    with pytest.raises(AicextError, match="give c_hat="):
        aicext.compare(fits[:2], criterion="qaic")


@pytest.mark.parametrize("c_hat", [None, 2.0])
def test_qaic_is_for_counts_only(data, c_hat):
    with pytest.raises(AicextError, match="only for Poisson"):
        aicext.compare(["y ~ x"], data, criterion="qaic", c_hat=c_hat)
    with pytest.raises(AicextError, match="only for Poisson"):
        aicext.compare(["I(z > 0) ~ x"], data, family=sm.families.Binomial(), criterion="qaic", c_hat=c_hat)


def test_candidates_without_a_score_get_no_weight(data):
    few = data.head(5).assign(exact=lambda d: 2 * d.y)
    with pytest.warns(AicextWarning, match="2 candidates have no valid score"):
        selection = aicext.compare(["y ~ x", "y ~ x + z", "y ~ exact"], few, criterion="aicc")
    assert selection.table.weight.tolist() == [1]
    reasons = selection.failures.set_index("model").reason
    assert "k = 4 and n = 5" in reasons["y ~ x + z"]
    assert "perfectly" in reasons["y ~ exact"]
    with pytest.warns(AicextWarning, match="1 candidate has"):
        assert len(selection.rerank("aic")) == 2
    with pytest.raises(AicextError, match=r"No candidate.*perfectly"):
        aicext.compare(["y ~ exact"], few)


def test_ties_go_to_the_smaller_k_and_then_to_formula_order(data):
    data["twice"] = 2 * data.x + 1
    table = aicext.all_subsets("y ~ twice + x", data).table
    assert table.model.tolist() == ["y ~ twice", "y ~ x", "y ~ twice + x", "y ~ 1"]
    assert table.notes.tolist() == ["", "", "aliased columns", ""]
    # A criterion in tiny units still tells apart the models that differ.
    models = ["y ~ x", "y ~ twice + x", "y ~ x + z"]
    tiny = aicext.compare(models, data, criterion=lambda llf, nobs, k: -1e-13 * llf)
    assert tiny.table.model.tolist() == ["y ~ x + z", "y ~ x", "y ~ twice + x"]


def test_a_model_given_twice_is_pointed_out(data):
    table = aicext.compare(["y ~ x + g", "y ~ g + x"], data).table
    assert table.notes.tolist() == ["", "the same model as 'y ~ x + g'"]


def test_labels_tell_models_apart(data):
    table = aicext.compare(
        [Candidate("y ~ x"), Candidate("y ~ x", model=aicext.CauchyModel), "y ~ 1"], data
    ).table
    assert set(table.model) == {"y ~ x [LinearRegressionModel]", "y ~ x [CauchyModel]", "y ~ 1"}


def test_selections_merge_and_count_each_model_once(data):
    merged = aicext.compare(
        [aicext.all_subsets("y ~ x + z", data), aicext.all_subsets("np.log(y) ~ x", data), "y ~ x", "y ~ g"],
        data,
    )
    listed = aicext.compare(
        ["y ~ 1", "y ~ x", "y ~ z", "y ~ x + z", "np.log(y) ~ 1", "np.log(y) ~ x", "y ~ g"], data
    )
    pd.testing.assert_frame_equal(merged.table, listed.table)
    pd.testing.assert_frame_equal(merged.terms, listed.terms, check_like=True)
    with pytest.raises(IncomparableError):
        aicext.compare([merged, aicext.all_subsets("y ~ x", data.iloc[1:])])


def test_a_selection_and_the_data_leave_each_other_alone(data):
    before, weights, family = (
        data.copy(),
        data.w.to_numpy(copy=True),
        sm.families.Gamma(sm.families.links.Log()),
    )
    selection = aicext.all_subsets("y ~ x + g", data, family=family, var_weights=weights)
    pd.testing.assert_frame_equal(data, before)
    data.loc[:, "x"], weights[:], family.link = 0.0, 1.0, sm.families.links.Identity()
    assert_allclose(aicext.likelihood(selection.best).llf, selection.table.llf[0])


def test_row_aligned_keywords_follow_the_common_rows(data):
    data.loc[:9, "z"] = np.nan
    keywords = {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(120) // 4}}
    with pytest.warns(AicextWarning, match="rows"):
        best = aicext.compare(["y ~ x + z"], data, model=sm.OLS, fit_kwargs=keywords).best
    expected = smf.ols("y ~ x + z", data[10:]).fit(
        cov_type="cluster", cov_kwds={"groups": np.arange(10, 120) // 4}
    )
    assert_allclose(best.bse, expected.bse)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: aicext.compare([], d), "no candidates"),
        (lambda d: aicext.compare(["y ~ x"]), "need data"),
        (lambda d: aicext.compare(d, ["y ~ x"]), "candidates first"),
        (lambda d: aicext.compare([smf.ols("y ~ x", d)]), r"\.fit\(\)"),
        (lambda d: aicext.compare([smf.ols("y ~ x", d).fit()], weights="w"), "formulas only"),
        (lambda d: aicext.compare(["count ~ x"], d, family=POISSON), "instance"),
        (lambda d: aicext.compare(["y ~ x"], d, model="ols"), "class"),
        (lambda d: aicext.compare(["y ~ x"], d, c_hat=2), "qaic"),
        (lambda d: aicext.compare(["g ~ x"], d), "CategoricalModel"),
        (lambda d: aicext.compare(["g ~ x"], d, model=sm.OLS), "labels|levels"),
        (lambda d: aicext.compare(["count + times ~ x"], d), "Binomial"),
        (lambda d: aicext.compare(["y ~ x"], d, family=POISSON()), "whole|integer"),
        (lambda d: aicext.all_subsets(["y ~ x"], d), "string"),
        (lambda d: aicext.best_subsets("y ~ x", d, top=0), "top"),
        (lambda d: aicext.best_subsets("y ~ x", d, delta=-1), "delta"),
        (lambda d: aicext.best_subsets("y ~ x", d, criterion="loo"), "bound"),
    ],
)
def test_bad_calls_say_what_is_wrong(data, call, message):
    with pytest.raises(AicextError, match=message):
        call(data)


def test_an_ordered_model_takes_its_order_from_the_user(data):
    data["grade"] = pd.qcut(data.y, 3, labels=["low", "middle", "high"])
    expected = OrderedModel(data.grade, data[["x"]], distr="logit").fit(method="bfgs", disp=0).llf
    keywords = {"model": OrderedModel, "model_kwargs": {"distr": "logit"}}
    assert_allclose(aicext.compare(["grade ~ x"], data, **keywords).table.llf, expected)
    with pytest.raises(AicextError, match="order"):
        aicext.compare(["grade ~ x"], data.astype({"grade": str}), **keywords)


@pytest.mark.filterwarnings("ignore:The Power link")
def test_candidates_with_equal_settings_share_an_engine_and_others_do_not(data):
    def family(alpha, power):
        return sm.families.NegativeBinomial(sm.families.links.Power(power), alpha, check_link=False)

    settings = [(1.0, 0.5), (1.0, 0.5), (0.5, 0.5), (1.0, 0.25)]
    candidates = {
        str(place): Candidate("count ~ w", family=family(*each), fit_kwargs={"cov_type": "HC0"})
        for place, each in enumerate(settings)
    }
    selection = aicext.compare(candidates, data)
    assert len(selection._ranking.problem.groups) == 3
    expected = [smf.glm("count ~ w", data, family=family(*each)).fit().llf for each in settings]
    assert_allclose(by_label(selection, "llf")[list(candidates)], expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: aicext.compare(["y ~ x"], d, model_kwargs="x"), "model_kwargs= takes a dict"),
        (lambda d: aicext.compare(["y ~ x"], d, criterion=aicext.aicc), "a name, such as 'aicc'"),
        (lambda d: aicext.compare(["count ~ x"], d, family=POISSON(), offset="np.log(w)"), "exposure="),
        (
            lambda d: aicext.compare(["count ~ x"], d, family=POISSON(), offset="g"),
            "offset must be one number",
        ),
        (lambda d: aicext.compare(["count ~ x"], d, family=POISSON(), exposure=d[["w"]]), "one number"),
        (lambda d: aicext.compare(["y ~ t"], d.assign(t=["0", "1", "?", "."] * 30)), "numbers as text"),
        (lambda d: aicext.compare(["y ~ t"], d.assign(t=["1", "2", "(3)"] * 40)), r"such as '\(3\)'"),
        (lambda d: aicext.compare(["y ~ t"], d.assign(t=["\xe9", "e\u0301"] * 60)), "look alike"),
        (lambda d: aicext.compare(["y ~ bs(x, df=10**6)"], d), "more than 5,000 columns"),
        (lambda d: aicext.best_subsets("y ~ x", d, delta=[1]), "delta must be a number"),
        (lambda d: aicext.compare(["y ~ x"], d).subset(delta="2"), "delta must be a number"),
        (lambda d: aicext.compare(["y ~ x"], d).confidence_set("95%"), "level must be a number"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(data, call, message):
    with pytest.raises(AicextError, match=message):
        call(data)


def test_a_very_long_sum_in_brackets_is_read_and_a_message_does_not_repeat_it(data):
    summands = " + ".join(["x", "z"] * 600)
    selection = aicext.compare([f"y ~ ({summands} - z) * g"], data)
    assert_allclose(selection.table.llf, smf.ols("y ~ x * g", data).fit().llf)
    with pytest.raises(AicextError, match="no column 'absent'") as caught:
        aicext.compare([f"y ~ {summands} + absent"], data)
    assert len(str(caught.value)) < 400


def test_labels_say_in_what_otherwise_equal_candidates_differ(data):
    candidates = [Candidate("count ~ x", exposure="w"), "count ~ x"]
    listed = aicext.compare(candidates, data, family=POISSON())
    searches = [aicext.all_subsets("count ~ 1", data, family=POISSON(), exposure=t) for t in ("w", None)]
    assert list(listed.table.model) == ["count ~ x [exposure=w]", "count ~ x"]
    assert set(aicext.compare(searches).table.model) == {"count ~ 1 [exposure=w]", "count ~ 1"}


def test_selections_with_different_clusters_merge_only_if_one_is_chosen(data):
    first, second = (aicext.all_subsets("y ~ x", data, cluster=name) for name in ("g", "times"))
    with pytest.raises(AicextError, match="different clusters"):
        aicext.compare([first, second])
    assert len(aicext.compare([first, second], cluster="g")) == 2
    assert len(aicext.compare([first, aicext.all_subsets("y ~ z", data[::-1], cluster="g")])) == 3
