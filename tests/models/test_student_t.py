"""`StudentTModel` alone, and through every part of the package, none of which names it."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import aicext
from aicext import AicextError, Candidate, CauchyModel, FitError, GaussianModel, StudentTModel
from aicext.families.student_t import StudentT

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:aicext")
BOUNDARY = "an estimate is at the boundary of its range"


def frame(noise, n=60):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"])
    return data.assign(
        y=1 + data.a + noise.rvs(n, random_state=rng), g=np.arange(n) // 3, w=np.arange(n) % 3 + 1
    )


HEAVY, LIGHT = frame(stats.t(2)), frame(stats.uniform(-1, 2))
both_tails = pytest.mark.parametrize("rows", [HEAVY, LIGHT], ids=["finite df", "infinite df"])


def fit(rows, formula="y ~ a", **keywords):
    return StudentTModel.from_formula(formula, rows, **keywords).fit()


def terms(params, rows):
    """SciPy's log density of each row under "y ~ a"."""
    intercept, slope, df, scale = params
    return stats.t.logpdf(rows.y, df, intercept + slope * rows.a, scale)


@pytest.mark.parametrize(("df", "n"), [(0.3, 100), (1, 40), (3, 3000), (10, 2000)])
def test_a_sample_has_the_estimates_of_scipy(df, n):
    sample = stats.t.rvs(df, 5, 2, n, random_state=n)
    result, (df, loc, scale) = StudentTModel(sample).fit(), stats.t.fit(sample)
    assert_allclose(result.params, [loc, df, scale], rtol=1e-3)
    assert result.llf == pytest.approx(stats.t.logpdf(sample, *result.params[[1, 0, 2]]).sum(), abs=1e-8)
    assert result.llf >= stats.t.logpdf(sample, df, loc, scale).sum() - 1e-9
    assert (result.model.exog_names, result.k, result.notes) == (["const", "df", "scale"], 3, ())


@pytest.mark.parametrize(
    "fixed", [{"df": 4}, {"df": 0.5}, {"loc": 5}, {"scale": 2}, {"df": 3, "scale": 2}, {"loc": 5, "df": 0.5}]
)
def test_fixed_parameters_are_those_of_scipy_and_do_not_count(fixed):
    sample = stats.t.rvs(3, 5, 2, 200, random_state=1)
    peer = dict(
        zip(
            ["df", "loc", "scale"], stats.t.fit(sample, **{f"f{k}": v for k, v in fixed.items()}), strict=True
        )
    )
    result = StudentTModel(sample, **fixed).fit()
    assert_allclose(result.params, [peer[name] for name in ("loc", "df", "scale") if name not in fixed], 1e-3)
    assert result.k == 3 - len(fixed)
    assert result.get_distribution().logpdf(sample).sum() == pytest.approx(result.llf)


@pytest.mark.parametrize("keywords", [{}, {"scale": 0.1}, {"loc": 1}])
@pytest.mark.parametrize(("df", "peer"), [(1, CauchyModel), (np.inf, GaussianModel)])
def test_one_degree_of_freedom_is_the_cauchy_and_infinitely_many_the_normal(df, peer, keywords):
    formula = "y ~ 1" if "loc" in keywords else "y ~ a + b"
    result, expected = (
        fit(HEAVY, formula, df=df, **keywords),
        peer.from_formula(formula, HEAVY, **keywords).fit(),
    )
    assert (result.llf, result.k, result.notes) == (pytest.approx(expected.llf), expected.k, expected.notes)
    assert_allclose([result.params, result.bse], [expected.params, expected.bse], rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_normal_data_reach_the_normal_model_exactly(cov_type):
    rows = frame(stats.norm())
    normal = GaussianModel.from_formula("y ~ a", rows).fit(cov_type=cov_type)
    assert stats.kurtosis(normal.resid) < 0
    result = StudentTModel.from_formula("y ~ a", rows).fit(cov_type=cov_type)
    assert (result.params["df"], result.k, result.notes) == (np.inf, normal.k + 1, (BOUNDARY,))
    assert np.isnan(result.bse["df"])
    assert "df is infinite" in str(result.summary())
    assert_allclose([result.llf, result.model.loglike(result.params)], normal.llf, rtol=1e-13)
    assert_allclose(
        [result.params.drop("df"), result.bse.drop("df")], [normal.params, normal.bse], rtol=1e-10
    )
    assert_allclose(result.t_test("a = 1").pvalue, normal.t_test("a = 1").pvalue)
    assert_allclose(result.wald_test([[0, 1]]).statistic, normal.wald_test([[0, 1]]).statistic)
    assert_allclose(result.get_distribution().interval(0.9), normal.get_distribution().interval(0.9))
    with pytest.raises(AicextError, match="'df' has no estimate to test, since it is infinite"):
        result.t_test("df = 5")


def test_normal_data_with_a_little_excess_kurtosis_gain_little():
    rows = frame(stats.norm(), n=80)
    result, normal = fit(rows), GaussianModel.from_formula("y ~ a", rows).fit()
    assert stats.kurtosis(normal.resid) > 0
    assert 8 < result.params["df"] < np.inf
    assert normal.llf < result.llf < normal.llf + 1


def test_derivatives_keep_their_digits_as_df_grows():
    # To first order the log density exceeds the normal's by (z⁴ − 2z² − 1) / (4 df).
    z, df = np.array([0.0, 0.7, 3.0]), np.array([[1e8], [1e15], [1e30]])
    first, second = StudentT().derivatives(z, [np.zeros(1), np.zeros(1), np.log(df)], None)
    excess = (z**4 - 2 * z**2 - 1) / (4 * df)
    assert_allclose([-first[2], second[2][2]], [excess, excess], rtol=1e-6)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([0.7, 2, 8, 1000]), st.sampled_from([None, 0.5]))
def test_no_fit_is_below_a_submodel(seed, df, scale):
    rng = np.random.default_rng(seed)
    exog = np.column_stack([np.ones(40), rng.normal(size=40)])
    endog = exog[:, 1] + rng.standard_t(df, 40)
    smaller = [StudentTModel(endog, exog, df=each, scale=scale) for each in (1, 4, np.inf)]
    highest = max(model.fit().llf for model in [*smaller, StudentTModel(endog, scale=scale)])
    assert StudentTModel(endog, exog, scale=scale).fit().llf >= highest - 1e-6


@pytest.mark.parametrize("df", [None, 2])
def test_outliers_of_high_leverage_do_not_hide_the_highest_peak(df):
    rng = np.random.default_rng(0)
    a = np.where(np.arange(24) < 4, 10, 0) + rng.normal(size=24)
    rows = pd.DataFrame({"a": a, "y": np.where(a > 5, -20, 2 * a) + 0.2 * rng.normal(size=24)})

    def loss(free):
        return -terms([*free[:2], df or np.exp(free[2]), np.exp(free[3])], rows).sum()

    lines = [np.polyfit(a[list(pair)], rows.y[list(pair)], 1)[::-1] for pair in combinations(range(8), 2)]
    starts = sorted(([*line, 0, -1] for line in lines), key=loss)[:2]
    assert fit(rows, df=df).llf >= -min(optimize.minimize(loss, start).fun for start in starts) - 1e-6
    assert fit(rows, df=df).params["a"] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("ties", [45, 60])
def test_an_unbounded_likelihood_is_a_failure_and_the_advice_works(ties):
    sample = np.append(np.zeros(ties), np.random.default_rng(0).normal(size=100 - ties))
    with pytest.raises(FitError, match=r"without bound.*fixed df= such as 4 or a fixed scale="):
        StudentTModel(sample).fit()
    assert np.isfinite(
        [StudentTModel(sample, df=4).fit().llf, StudentTModel(sample, scale=1).fit().llf]
    ).all()
    candidates = {"t": Candidate("y ~ 1", model=StudentTModel), "normal": "y ~ 1"}
    with pytest.warns(aicext.AicextWarning):
        selection = aicext.compare(candidates, {"y": sample})
    assert list(selection.failures.model) == ["t"]


@pytest.mark.parametrize("slope", [None, 0.5])
@pytest.mark.parametrize(("df", "share"), [(0.5, 1 / 3), (3, 3 / 4)])
def test_a_known_df_allows_ties_up_to_its_share(df, share, slope):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 60))
    exog = None if slope is None else np.column_stack([np.ones(60), x])

    def model(ties):
        return StudentTModel((slope or 0) * x + noise * (np.arange(60) >= ties), exog, df=df)

    assert np.isfinite(model(round(60 * share) - 3).fit().llf)
    with pytest.raises(FitError, match="a larger df="):
        model(round(60 * share) + 1).fit()


@pytest.mark.parametrize("df", [0, -1, np.nan, "4", [4]])
def test_a_df_that_is_no_positive_number_is_refused(df):
    with pytest.raises(AicextError, match="df must be one positive number"):
        StudentTModel(HEAVY.y, df=df)


@both_tails
@pytest.mark.parametrize(("origin", "unit"), [(1e9, 1), (0, 1e-100), (0, 1e100)])
def test_the_origin_and_unit_of_the_response_change_nothing(rows, origin, unit):
    plain, moved = fit(rows), fit(rows.assign(y=origin + unit * rows.y))
    assert moved.llf + len(rows) * np.log(unit) == pytest.approx(plain.llf, abs=1e-4)
    units = [unit, 1, unit]
    assert_allclose(
        [moved.params[1:] / units, moved.bse[1:] / units], [plain.params[1:], plain.bse[1:]], 1e-5
    )


@both_tails
def test_an_optimiser_a_start_and_a_pickle_give_the_same_fit(rows):
    result = fit(rows)
    others = [
        result.model.fit(method="bfgs"),
        result.model.fit([0, 0, 5, 1], "bfgs"),
        result.model.fit(result.params),
    ]
    for other in [*others, pickle.loads(pickle.dumps(result))]:
        assert_allclose(other.params, result.params, rtol=1e-6)


def test_columns_named_as_the_shapes_keep_their_names():
    result = fit(HEAVY.rename(columns={"a": "df", "b": "scale"}), "y ~ df + scale")
    assert list(result.params.index) == ["Intercept", "df", "scale", "df_", "scale_"]


@both_tails
def test_every_search_and_fitted_results_agree_with_single_fits(rows):
    alone = {formula: fit(rows, formula) for formula in ["y ~ 1", "y ~ a", "y ~ b", "y ~ a + b"]}
    winner = min(alone, key=lambda formula: alone[formula].aic)
    searches = [aicext.all_subsets, aicext.best_subsets, aicext.stepwise]
    for selection in [
        *(search("y ~ a + b", rows, model=StudentTModel) for search in searches),
        aicext.compare(alone),
    ]:
        assert_allclose(selection.best.params, alone[winner].params, rtol=1e-6)
        for row in selection.table.itertuples():
            single = alone[row.model]
            assert (row.llf, row.k, row.notes) == (
                pytest.approx(single.llf),
                single.k,
                "; ".join(single.notes),
            )


@both_tails
def test_averages_and_their_predictions_follow_the_formulas(rows):
    selection = aicext.compare(["y ~ a", "y ~ a + b"], rows, model=StudentTModel)
    weights, results = selection.table.weight.to_numpy(), [fit(rows, each) for each in selection.table.model]

    def pooled(estimates, errors):
        mean = weights @ estimates
        return mean, np.sqrt(weights @ (np.square(errors) + (estimates - mean) ** 2))

    average = selection.average()
    assert list(average.params.index) == ["Intercept", "a", "b"]
    expected = pooled(np.array([each.params["a"] for each in results]), [each.bse["a"] for each in results])
    assert_allclose([average.params["a"], average.bse["a"]], expected, rtol=1e-6)
    single = [each.get_prediction(rows[:3]) for each in results]
    expected = pooled(np.array([each.predicted for each in single]), [each.se for each in single])
    assert_allclose(
        average.get_prediction(rows[:3]).summary_frame()[["mean", "mean_se"]].T, expected, rtol=1e-6
    )


def test_tic_and_clustered_errors_equal_sandwiches_of_scipys_density():
    result = fit(HEAVY)
    params = result.params.to_numpy()
    gradients = approx_fprime(params, terms, args=(HEAVY,), centered=True)
    bread = np.linalg.inv(-approx_hess(params, lambda each: terms(each, HEAVY).sum()))
    assert_allclose(result.cov_params(), bread, rtol=1e-3, atol=1e-6)
    assert aicext.bias(result, "tic").estimate == pytest.approx(
        np.trace(bread @ gradients.T @ gradients), rel=1e-4
    )
    totals = pd.DataFrame(gradients).groupby(HEAVY.g).sum().to_numpy()
    expected = np.sqrt((bread @ totals.T @ totals @ bread).diagonal() * 20 / 19 * 59 / 58)
    assert_allclose(
        aicext.compare(["y ~ a"], HEAVY, model=StudentTModel, cluster="g").best.bse, expected, 1e-4
    )
    assert_allclose(result.model.fit(cov_type="cluster", cov_kwds={"groups": HEAVY.g}).bse, expected, 1e-4)


def test_an_infinite_df_adds_one_to_the_normal_models_tic():
    normal = GaussianModel.from_formula("y ~ a", LIGHT).fit()
    with pytest.warns(aicext.AicextWarning, match="1 of the 4 parameters are infinite"):
        found = aicext.bias(fit(LIGHT), "tic")
    assert found.estimate == pytest.approx(aicext.bias(normal, "tic").estimate + 1)


@both_tails
def test_leaving_one_out_equals_plain_refitting(rows):
    rows = rows[:24]
    held_out = sum(fit(rows.drop(i)).get_distribution(rows.loc[[i]]).logpdf(rows.y[i])[0] for i in rows.index)
    table = aicext.compare(["y ~ a"], rows, model=StudentTModel, criterion="loo").table
    assert table.loo[0] == pytest.approx(-2 * held_out)


@both_tails
@pytest.mark.parametrize("method", ["eic", "parametric"])
def test_bootstrapped_biases_are_near_k(rows, method):
    found = aicext.bias(fit(rows, "y ~ 1"), method, reps=40, rng=0)
    assert 1.5 < found.estimate < 5


@both_tails
@pytest.mark.filterwarnings("ignore:.*1 of the 4 parameters are infinite")
def test_whole_sampling_weights_are_repeated_rows(rows):
    selection = aicext.compare(["y ~ a"], rows, model=StudentTModel, sampling_weights="w")
    repeated = fit(rows.loc[rows.index.repeat(rows.w)])
    assert_allclose(selection.best.params, repeated.params, rtol=1e-6)
    assert selection.table.llf[0] == pytest.approx(repeated.llf / rows.w.mean())
    assert selection.table.aic[0] == pytest.approx(selection.best.aic)


@both_tails
def test_bootstraps_and_the_diagnosis(rows):
    selection = aicext.all_subsets("y ~ a", rows, model=StudentTModel)
    _, spread, estimates = selection.best.bootstrap(20, rng=0)
    assert estimates.shape == (20, 4)
    assert_allclose(spread[:2], selection.best.bse[:2], rtol=0.5)
    assert selection.bootstrap(reps=4, rng=0).model_frequency["y ~ a"] == 1
    checks = selection.diagnose(reps=20, rng=0).checks.set_index("check")
    assert checks.value["small sample"] == 60 / 4


def test_simulation_finds_the_bias_of_k_with_a_t_as_candidate():
    table = aicext.simulate_mell("y ~ 1", stats.t(3), model=StudentTModel, nobs=400, reps=200, rng=0).table
    assert table.bias[0] == pytest.approx(3, abs=3 * table.bias_se[0] + 0.1)
    assert table.bias_se[0] < 0.4


@pytest.mark.parametrize(("df", "infinite"), [(1.5, True), (6, False)])
def test_simulation_with_a_t_as_truth_equals_that_from_scipys_distribution(df, infinite):
    truth = StudentTModel(HEAVY.y, df=df).fit()
    candidates = {
        "t": Candidate("y ~ 1", model=StudentTModel),
        "normal": Candidate("y ~ 1", model=GaussianModel),
    }
    own, peer = (
        aicext.simulate_mell(candidates, each, nobs=60, reps=100, rng=0).table.set_index("model")
        for each in (truth, stats.t(df, *truth.params))
    )
    assert own.mell["t"] == pytest.approx(peer.mell["t"], abs=1)
    assert np.isinf(own.mell["normal"]) == infinite


@both_tails
def test_a_fit_with_an_estimated_df_is_a_truth_that_favours_its_own_terms(rows):
    truth = fit(rows)
    table = aicext.simulate_mell(["y ~ 1", "y ~ a"], truth, reps=20, rng=0).table.set_index("model")
    # No fit does better on new data than the truth, whose expected log likelihood is minus its entropy.
    best = -truth.get_distribution().entropy().sum()
    assert table.mell["y ~ 1"] < table.mell["y ~ a"] < best < table.mell["y ~ a"] + 5


def test_a_shape_is_not_taken_for_the_column_of_a_fixed_location():
    results = [StudentTModel(HEAVY.y.to_numpy(), loc=loc).fit() for loc in (1, None)]
    labels = aicext.compare(results).table.model
    assert labels.str.contains("loc=1").sum() == 1
    assert not labels.str.contains("df").any()


@pytest.mark.parametrize("model", [aicext.CauchyModel, aicext.StudentTModel])
def test_a_perfect_fit_between_timestamps_is_a_failure(model):
    rng = np.random.default_rng(5)
    start, lasted = 1.7e12 + rng.integers(10**10, size=200), rng.integers(1, 10**5, 200)
    data = {"start": start, "end": start + lasted, "y": lasted}
    with pytest.warns(aicext.AicextWarning, match="fits perfectly"):
        selection = aicext.all_subsets("y ~ start + end", data, model=model)
    assert selection.failures.model.tolist() == ["y ~ start + end"]
    noisy = aicext.all_subsets(
        "y ~ start + end", data | {"y": lasted + 50 * rng.normal(size=200)}, model=model
    )
    assert noisy.table.model[0] == "y ~ start + end"
