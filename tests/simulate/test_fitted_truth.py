import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import aicext
from aicext import AicextError, Candidate, CategoricalModel, CauchyModel, GaussianModel, simulate_mell

N = 30


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=N), "z": rng.normal(size=N), "w": rng.uniform(1, 9, N)})
    successes = rng.binomial(12, stats.logistic.cdf(frame.x))
    return frame.assign(
        y=np.exp(1 + 0.3 * frame.x + 0.2 * rng.normal(size=N)),
        count=rng.poisson(frame.w * np.exp(0.3 * frame.x)),
        s=successes,
        f=12 - successes,
        answer=np.where(np.arange(N) % 3, "no", "yes"),
    ).set_axis(rng.permutation(N) + 100)


def simulated(*args, **keywords):
    return simulate_mell(*args, **{"reps": 600, "rng": 0, **keywords}).table


def assert_aicc_penalty(table, n):
    assert (np.abs(table.bias - n * table.k / (n - table.k - 1)) < 3.5 * table.bias_se).all()


def test_fixed_regressors_give_aiccs_penalty(data):
    fit = smf.ols("y ~ x", data).fit()
    table = simulated(["y ~ x", "y ~ x + z", "y ~ bs(x, df=4)"], fit)
    assert list(table.k) == [3, 4, 6]
    assert_aicc_penalty(table, N)
    assert list(table.mell + table.shortfall) == pytest.approx([fit.llf] * 3)


def test_a_wrong_models_best_parameters_are_the_projection(data):
    fit = smf.ols("y ~ x", data).fit()
    row = simulated("y ~ z", fit, reps=20).iloc[0]
    variance = (fit.ssr + smf.ols("y ~ z", data.assign(y=fit.fittedvalues)).fit().ssr) / N
    assert row.mell + row.shortfall == pytest.approx(-N * stats.norm(0, np.sqrt(variance)).entropy())


def test_weights_arrays_and_missing_rows(data):
    weights = data.w.mask(data.index == 100, 0)
    assert_aicc_penalty(simulated("y ~ x + z", smf.wls("y ~ x", data, weights=weights).fit()), N - 1)
    assert_aicc_penalty(simulated("y ~ x1", sm.OLS(data.y.values, sm.add_constant(data.x.values)).fit()), N)
    gappy = data.assign(x=data.x.mask(data.index < 105))
    assert_aicc_penalty(simulated("y ~ x + z", smf.ols("y ~ x", gappy).fit()), N - 5)


def test_nobs_repeats_the_regressors(data):
    assert_aicc_penalty(simulated("y ~ x", smf.ols("y ~ x", data).fit(), nobs=2 * N), 2 * N)
    assert_aicc_penalty(simulated("y ~ 1", GaussianModel(data.y).fit(), nobs=11), 11)
    with pytest.raises(AicextError, match="30 rows or a multiple"):
        simulated("y ~ x", smf.ols("y ~ x", data).fit(), nobs=31)


def test_frequency_weights_equal_the_expanded_data(data):
    freq = np.arange(N) % 3 + 1
    poisson = sm.families.Poisson()
    weighted = smf.glm("count ~ x", data, family=poisson, freq_weights=freq).fit()
    expanded = smf.glm("count ~ x", data.iloc[np.repeat(np.arange(N), freq)], family=poisson).fit()
    tables = [simulated("count ~ x + z", fit, reps=40) for fit in (weighted, expanded)]
    pd.testing.assert_frame_equal(*tables, rtol=1e-4)


def test_the_truths_family_and_exposure_are_the_default(data):
    fit = smf.glm("count ~ x", data, family=sm.families.Poisson(), exposure=data.w).fit()
    table = simulated(["count ~ x", "count ~ x + z"], fit)
    assert list(table.bias) == pytest.approx([2, 3], abs=0.12)
    assert table.mell[0] + table.shortfall[0] == pytest.approx(-stats.poisson(fit.mu).entropy().sum())


def test_binomial_trials(data):
    fit = smf.glm("s + f ~ x", data, family=sm.families.Binomial()).fit()
    row = simulated("s + f ~ x + z", fit).iloc[0]
    assert row.bias == pytest.approx(3, abs=0.12)
    assert row.mell + row.shortfall == pytest.approx(-sum(stats.binom(12, p).entropy() for p in fit.mu))


def test_labels_that_the_truth_numbers_differently(data):
    fit = smf.glm("answer ~ 1", data, family=sm.families.Binomial()).fit()
    probs = {"probs": {"yes": 1 / 3, "no": 2 / 3}}
    table = simulated(
        ["answer ~ 1", Candidate("answer ~ 1", model=CategoricalModel, model_kwargs=probs)], fit
    )
    assert list(table.mell + table.shortfall) == pytest.approx([-N * stats.bernoulli(1 / 3).entropy()] * 2)


def test_draws_on_the_log_scale_serve_other_left_sides(data):
    fit = smf.ols("np.log(y) ~ x", data).fit()

    def same(rng, nobs):
        return data.assign(y=np.exp(rng.normal(fit.fittedvalues, np.sqrt(fit.ssr / N))))

    candidates = ["np.log(y) ~ x", "y ~ x"]
    table, other = simulated(candidates, fit), simulated(candidates, same, nobs=N)
    assert table.mell[0] + table.shortfall[0] == pytest.approx(fit.llf - fit.fittedvalues.sum(), abs=0.15)
    assert (np.abs(table.bias - other.bias) < 3.5 * np.hypot(table.bias_se, other.bias_se)).all()
    assert list(table.llf) == pytest.approx(list(other.llf), abs=0.8)


def test_a_cauchy_fit_as_the_truth(data):
    fit = CauchyModel.from_formula("y ~ 1", data).fit()
    table = simulated(["y ~ 1", Candidate("y ~ 1", model=GaussianModel)], fit, nobs=25, reps=300)
    assert table.bias[0] == pytest.approx(2.15, abs=3 * table.bias_se[0] + 0.02)
    assert table.mell[0] + table.shortfall[0] == pytest.approx(-25 * np.log(4 * np.pi * fit.params.iloc[-1]))
    assert table.mell[1] == -np.inf


def test_a_model_that_rules_out_what_the_truth_draws_has_no_finite_mell(data):
    fit = smf.ols("y ~ 1", data.assign(y=data.y - 0.6)).fit()
    table = simulated("y ~ 1", fit, family=sm.families.Gamma(), reps=200)
    assert table.mell[0] == -np.inf
    assert "no probability" in table.notes[0]


def test_data_supplies_columns_that_the_fit_did_not_keep(data):
    best = aicext.compare(["y ~ x"], data).best
    with pytest.raises(AicextError, match="give data="):
        simulated("y ~ x + z", best)
    assert_aicc_penalty(simulated("y ~ x + z", best, data=data.sort_index()), N)


def test_refusals(data):
    with pytest.raises(AicextError, match="cannot be computed from the response"):
        simulated("z ~ x", smf.ols("y ~ x", data).fit())
    with pytest.raises(AicextError, match="counts or labels"):
        simulated("count ~ x", smf.ols("count ~ x", data).fit(), family=sm.families.Poisson())
    with pytest.raises(AicextError, match="lack values on 5"):
        simulated("y ~ z", smf.ols("y ~ x", data.assign(z=data.z.mask(data.index < 105))).fit())


def test_a_truth_with_nothing_estimated():
    truth = GaussianModel(np.linspace(-1, 1, 20), loc=0, scale=1).fit()
    candidates = {"free": "y ~ 1", "true": Candidate("y ~ 1", model_kwargs={"loc": 0, "scale": 1})}
    table = simulate_mell(candidates, truth, reps=4000, rng=0).table.set_index("model")
    assert table.bias["free"] == pytest.approx(2 * 20 / 17, abs=0.1)
    assert table.bias["true"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        CauchyModel(np.linspace(-1, 1, 40), loc=0, scale=1),
        CategoricalModel([0, 1, 2] * 20, probs={0: 0.3, 1: 0.3, 2: 0.4}),
    ],
)
def test_other_truths_with_nothing_estimated(model):
    assert simulate_mell("y ~ 1", model.fit(), reps=200, rng=0).table.bias[0] == pytest.approx(2, abs=0.6)
