import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from joblib import parallel_config

import aicext
from aicext import AicextError, AicextWarning
from aicext.mell import eic
from aicext.mell.replicates import mean_of
from tests.mell import oracles
from tests.mell.oracles import matrix, sample
from tests.reference import dataset


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("response", ["y", "count"])
def test_each_replicate_equals_a_plain_refit(response, clustered, monkeypatch):
    data = sample(0, 60)
    exog, endog, weights = matrix(data, "x0", "x1"), data[response].to_numpy(), data.w.to_numpy()
    if response == "y":
        result, terms = sm.WLS(endog, exog, weights).fit(), oracles.linear(exog, endog, weights)
    else:
        result, terms = sm.Poisson(endog, exog).fit(disp=0), oracles.poisson(exog, endog)
    drawn, seen, draw = [], [], eic.draw_counts
    monkeypatch.setattr(eic, "draw_counts", lambda *task: drawn.append(draw(*task)) or drawn[-1])
    monkeypatch.setattr(eic, "mean_of", lambda values, noise: seen.append(values) or mean_of(values))
    aicext.bias(result, "eic", reps=10, rng=0, cluster=data.c if clustered else None)
    rows = np.arange(60)
    expected = [
        (counts - 1) @ (terms(np.repeat(rows, counts.astype(int))) - terms(rows)) for counts in drawn[0]
    ]
    np.testing.assert_allclose(seen[0], expected, atol=1e-5)
    assert (data.assign(counts=drawn[0][0]).groupby("c").counts.nunique() == 1).all() == clustered


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("response", ["y", "count"])
def test_the_noise_that_is_taken_off_has_mean_zero(response, clustered, monkeypatch):
    data = sample(1, 100)
    family = sm.families.Gaussian() if response == "y" else sm.families.Poisson()
    result = smf.glm(
        f"{response} ~ x0", data, family=family, var_weights=data.w if response == "y" else None
    ).fit()
    options = {"reps": 6000, "rng": 0, "cluster": "c" if clustered else None}
    reduced = aicext.bias(result, "eic", **options)
    monkeypatch.setattr(eic, "mean_of", lambda values, noise: mean_of(values))
    plain = aicext.bias(result, "eic", **options)
    assert reduced.estimate == pytest.approx(plain.estimate, abs=3.5 * plain.se)
    assert reduced.se < plain.se


@pytest.mark.parametrize("method", ["eic", "parametric"])
def test_the_standard_error_is_the_spread_over_seeds(method):
    result = smf.ols("y ~ x0", sample(2, 80)).fit()
    found = [aicext.bias(result, method, reps=200, rng=seed) for seed in range(40)]
    assert np.std([each.estimate for each in found]) == pytest.approx(
        np.mean([each.se for each in found]), rel=0.35
    )


@pytest.mark.parametrize(("n", "p"), [(13, 2), (40, 6)])
def test_parametric_gives_the_penalty_of_aicc_for_a_regression(n, p):
    data = sample(3, n, p)
    found = aicext.bias(sm.OLS(data.y, matrix(data, *data.columns[:p])).fit(), "parametric", reps=8000, rng=0)
    assert found.estimate == pytest.approx(n * (p + 2) / (n - p - 3), abs=3.5 * found.se)
    assert found.se < 0.02 * found.estimate


def test_parametric_gives_one_less_than_the_number_of_labels():
    result = aicext.CategoricalModel(list("abcd"), freq_weights=[120, 80, 60, 40]).fit()
    assert aicext.bias(result, "parametric", reps=2000, rng=0).estimate == pytest.approx(3, abs=0.25)


def test_parametric_has_no_value_where_the_bias_is_infinite():
    with pytest.warns(AicextWarning, match="infinite"):
        assert np.isnan(aicext.bias(aicext.GaussianModel([1.0, 2, 4]).fit(), "parametric").estimate)


def test_parametric_refuses_to_expand_a_huge_table():
    with pytest.raises(AicextError, match="at most 2,000,000"):
        aicext.bias(aicext.CategoricalModel(list("ab"), freq_weights=[10**9, 10**8]).fit(), "parametric")


def test_a_huge_table_is_resampled_by_its_counts():
    result = aicext.CategoricalModel(list("abc"), freq_weights=[10**7, 10**6, 10**5]).fit()
    assert aicext.bias(result, "eic", rng=0).estimate == pytest.approx(2, abs=0.01)


def test_the_means_on_laplace_data():
    rng = np.random.default_rng(0)
    fits = [aicext.GaussianModel(rng.laplace(size=100)).fit() for _ in range(150)]
    for method, expected in {"tic": 3.16, "eic": 3.32, "loo": 3.59}.items():
        found = [aicext.bias(fit, method, reps=100, rng=rng).estimate for fit in fits]
        assert np.mean(found) == pytest.approx(expected, abs=3 * np.std(found) / np.sqrt(150))


@pytest.mark.parametrize("seed", range(3))
def test_the_cement_rows_are_too_few_to_resample(seed):
    result = smf.ols("y ~ x1 + x2 + x3 + x4", dataset("MASS/cement")).fit()
    with pytest.warns(AicextWarning, match='one replicate dominates.*"parametric"'):
        found = aicext.bias(result, "eic", rng=seed)
    assert np.isnan([found.estimate, found.mell, found.criterion]).all()
    assert "dominates" in found.reason
    assert np.isfinite(aicext.bias(result, "parametric", rng=seed).estimate)


@pytest.mark.parametrize("family", [sm.families.Gaussian, sm.families.Poisson])
@pytest.mark.parametrize(("level", "rows"), [("A", 2), ("z", 1), ("z", 3)])
def test_a_rare_level_fails_replicates_and_is_named(family, level, rows):
    data = sample(4, 80)
    data.loc[: rows - 1, ["g", "count"]] = level, 3
    with pytest.warns(AicextWarning, match=f"g = '{level}' has {rows} row"):
        found = aicext.bias(smf.glm("count ~ x0 + g", data, family=family()).fit(), "eic", rng=0)
    assert found.n_failed == pytest.approx(1000 * (1 - rows / 80) ** 80, rel=0.4)
    assert np.isnan(found.estimate) == (rows < 3)


def test_a_rare_indicator_is_named_in_a_fit_to_arrays():
    data = sample(4, 40).assign(flag=np.arange(40) == 3)
    with pytest.warns(AicextWarning, match="x2 = '1' has 1 row"):
        aicext.bias(sm.OLS(data.y.to_numpy(), matrix(data, "x0", "flag")).fit(), "eic", rng=0)


@pytest.mark.parametrize("method", ["eic", "parametric"])
def test_a_replicate_that_rules_out_a_rare_label_fails(method):
    result = aicext.CategoricalModel(["a"] * 30 + ["b"] * 20 + ["c"]).fit()
    with pytest.warns(AicextWarning, match="the response = 'c' has 1 row"):
        found = aicext.bias(result, method, reps=300, rng=0)
    assert found.n_failed == pytest.approx(300 / np.e, rel=0.25)


@pytest.mark.filterwarnings("ignore:.*no draw moves them")
@pytest.mark.parametrize("method", ["eic", "parametric"])
def test_a_separation_that_the_fit_has_already_fails_no_replicate(method):
    data = sample(5, 120)
    data.loc[data.g == "c", "count"] = 0
    found = aicext.bias(
        smf.glm("count ~ x0 + g", data, family=sm.families.Poisson()).fit(), method, reps=200, rng=0
    )
    assert found.n_failed == 0
    assert found.estimate == pytest.approx({"eic": 3, "parametric": 4}[method], abs=1)


def test_complete_separation_is_not_free_of_bias():
    data = dataset("datasets/mtcars")
    best = aicext.compare(["am ~ wt + qsec"], data, family=sm.families.Binomial()).best
    with pytest.warns(AicextWarning, match="3 of the 3 parameters are infinite"):
        assert aicext.bias(best, "parametric", reps=50, rng=0).estimate == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("p", [1, 4])
def test_the_parametric_bias_of_a_linear_model_has_an_honest_error(p):
    data, k = sample(0, 25, 4), p + 1
    result = sm.OLS(data.y, data.filter(like="x").iloc[:, :p]).fit()
    found = [aicext.bias(result, "parametric", reps=500, rng=seed) for seed in range(60)]
    estimates, error = [each.estimate for each in found], np.mean([each.se for each in found])
    assert np.mean(estimates) == pytest.approx(25 * k / (25 - k - 1), abs=3 * error / np.sqrt(60))
    assert np.std(estimates) == pytest.approx(error, rel=0.25)


def test_a_tenth_of_the_replicates_may_fail():
    values = np.ones(100)
    values[:10] = np.nan
    assert (mean_of(values).value, mean_of(values).n_failed) == (1, 10)
    values[10] = np.inf
    assert np.isnan(mean_of(values).value)


@pytest.mark.parametrize("method", ["eic", "parametric"])
def test_the_result_depends_on_the_seed_and_not_on_the_workers(method):
    result = smf.logit("hit ~ x0", sample(6, 1000)).fit(disp=0)
    with parallel_config(backend="threading"):
        one, two, other = (
            aicext.bias(result, method, reps=300, rng=rng, n_jobs=jobs)
            for rng, jobs in [(1, 1), (1, 2), (2, 1)]
        )
    assert one == two
    assert one.estimate != other.estimate


def test_memory_does_not_grow_with_the_replicates():
    result = aicext.GaussianModel(np.random.default_rng(0).normal(size=10_000)).fit()
    tracemalloc.start()
    aicext.bias(result, "eic", reps=1000, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 1000 * 8 / 5


def test_draws_from_a_separated_fit_are_doubted():
    data = dataset("datasets/mtcars")
    selection = aicext.compare(["am ~ wt + qsec"], data, family=sm.families.Binomial())
    with pytest.warns(AicextWarning, match="3 of the 3 parameters are infinite"):
        selection.bias("parametric", reps=20, rng=0)


def test_a_probability_of_one_for_a_row_without_the_event_fails_the_replicate():
    data = {"x": [0] * 40 + [1] * 20, "hit": [0, 0, 0, 1] * 10 + [1] * 17 + [0] * 3}
    selection = aicext.compare(["hit ~ x"], data, family=sm.families.Binomial(sm.families.links.Log()))
    logit = aicext.compare(["hit ~ x"], data, family=sm.families.Binomial())
    with pytest.warns(AicextWarning, match="no finite value"):
        tables = [each.bias("eic", reps=100, rng=0) for each in (selection, logit)]
    assert tables[0].eic[0] == pytest.approx(tables[1].eic[0], rel=1e-4)
