import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import aicext
from aicext import AicextError
from tests.mell.oracles import losses, matrix, sample

METHODS = ["loo", "tic", "eic", "parametric"]


def estimate(result, method, **options):
    return aicext.bias(result, method, reps=100, rng=0, **options).estimate


def test_the_fields_and_the_printed_form():
    result = smf.ols("y ~ x0", sample(0, 40)).fit()
    found = aicext.bias(result)
    assert (found.method, found.k, found.reason, len(found.left_out)) == ("loo", 3, "", 0)
    assert found.mell == pytest.approx(result.llf - found.estimate)
    assert found.criterion == -2 * found.mell
    assert "Rows are assumed independent" in repr(found)
    assert pickle.loads(pickle.dumps(found)) == found


@pytest.mark.parametrize(
    ("method", "cluster"), [*((name, None) for name in METHODS), ("loo", "c"), ("tic", "c"), ("eic", "c")]
)
@pytest.mark.parametrize(
    ("response", "family"), [("y", sm.families.Gaussian), ("count", sm.families.Poisson)]
)
def test_frequency_weights_equal_the_expanded_data(response, family, method, cluster):
    data = sample(1, 60)
    data.loc[[4, 9], "f"] = 0
    expanded = data.loc[data.index.repeat(data.f)].reset_index(drop=True)
    weighted = smf.glm(f"{response} ~ x0", data, family=family(), freq_weights=data.f).fit()
    plain = smf.glm(f"{response} ~ x0", expanded, family=family()).fit()
    assert estimate(weighted, method, cluster=cluster) == pytest.approx(
        estimate(plain, method, cluster=cluster), rel=1e-6
    )


def test_fractional_frequencies_are_refused():
    data = sample(1, 40)
    result = smf.glm("count ~ x0", data, family=sm.families.Poisson(), freq_weights=data.w).fit()
    with pytest.raises(AicextError, match="whole numbers"):
        aicext.bias(result, "tic")


def test_trials_travel_with_their_row():
    data, trials = sample(2, 30), np.resize([3, 8, 20], 30)
    hits = np.random.default_rng(0).binomial(trials, 0.4)
    exog, endog = matrix(data, "x0"), np.column_stack([hits, trials - hits])

    def fit(rows):
        return sm.GLM(endog[rows], exog[rows], family=sm.families.Binomial()).fit()

    expected = losses(lambda rows: stats.binom.logpmf(hits, trials, fit(rows).predict(exog)), np.arange(30))
    assert estimate(fit(np.arange(30)), "loo") == pytest.approx(expected.sum(), rel=1e-5)


@pytest.mark.parametrize("method", METHODS)
def test_a_model_that_estimates_nothing_has_no_bias(method):
    values = sample(3, 20).y
    for model in (aicext.GaussianModel(values, loc=0, scale=1), aicext.CauchyModel(values, loc=0, scale=1)):
        assert estimate(model.fit(), method) == 0
    assert estimate(aicext.CategoricalModel(list("aab"), probs={"a": 0.5, "b": 0.5}).fit(), method) == 0


def test_a_fixed_parameter_is_not_estimated_again():
    values = sample(4, 30).y.to_numpy()
    fixed_scale, fixed_loc = (
        aicext.GaussianModel(values, scale=2).fit(),
        aicext.GaussianModel(values, loc=1).fit(),
    )
    by_mean = losses(lambda rows: stats.norm.logpdf(values, values[rows].mean(), 2), np.arange(30))
    by_scale = losses(
        lambda rows: stats.norm.logpdf(values, 1, np.mean((values[rows] - 1) ** 2) ** 0.5), np.arange(30)
    )
    assert estimate(fixed_scale, "loo") == pytest.approx(by_mean.sum())
    assert estimate(fixed_loc, "loo") == pytest.approx(by_scale.sum())
    assert estimate(fixed_scale, "tic") == pytest.approx(values.var() / 4)
    assert estimate(fixed_scale, "eic") == pytest.approx(values.var() / 4)
    assert 0 < estimate(fixed_loc, "eic", cluster=np.arange(30) // 2) < 10


@pytest.mark.parametrize("method", METHODS)
def test_aliased_and_badly_scaled_columns_change_nothing(method):
    data = sample(5, 50).assign(year=lambda frame: 2000 + frame.x0, copy=lambda frame: 2 * frame.x1)
    plain = aicext.LinearRegressionModel.from_formula("y ~ x0 + I(x0**2) + x1", data).fit()
    odd = aicext.LinearRegressionModel.from_formula("y ~ year + I(year**2) + x1 + copy", data).fit()
    assert estimate(odd, method) == pytest.approx(estimate(plain, method), rel=1e-6)


def other_models():
    rng, data = np.random.default_rng(6), sample(6, 400)
    exog, spread = matrix(data, "x0"), rng.negative_binomial(2, 0.4, 400)
    return {
        "negative binomial": lambda: sm.NegativeBinomial(spread, exog).fit(disp=0),
        "inflated": lambda: sm.ZeroInflatedPoisson(rng.poisson(4, 400) * (rng.random(400) < 0.7), exog).fit(
            disp=0
        ),
        "multinomial": lambda: sm.MNLogit(rng.integers(3, size=400), exog).fit(disp=0),
        "ordered": lambda: OrderedModel(rng.integers(4, size=400), exog[:, 1:]).fit(method="bfgs", disp=0),
        "beta": lambda: BetaModel(rng.beta(2, 3, 400), exog).fit(disp=0),
        "cauchy": lambda: aicext.CauchyModel(rng.standard_cauchy(400)).fit(),
    }


@pytest.mark.parametrize("name", other_models())
def test_the_bias_of_a_right_model_is_near_k(name):
    result = other_models()[name]()
    for method in METHODS:
        found = aicext.bias(result, method, reps=60, rng=0)
        assert found.estimate == pytest.approx(found.k, abs=0.2 * found.k + 3 * found.se)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_models_without_independent_rows_are_refused():
    data = sample(7, 60)
    for result in (
        sm.tsa.ARIMA(data.y, order=(1, 0, 0)).fit(),
        sm.GLS(data.y, matrix(data, "x0"), sigma=0.5 + np.eye(60)).fit(),
    ):
        with pytest.raises(AicextError, match="independent"):
            aicext.bias(result)


def test_clusters_follow_the_rows_that_were_fitted():
    data = sample(8, 60).set_axis(np.random.default_rng(0).permutation(60) + 100)
    data.iloc[[3, 20], 0] = np.nan
    complete = data.dropna()
    expected = estimate(smf.ols("y ~ x0", complete).fit(), "loo", cluster=complete.c.to_numpy())
    result = smf.ols("y ~ x0", data).fit()
    for cluster in ("c", data.c, data.c.sort_index(), data.c.to_numpy(), list(complete.c.astype(str))):
        assert estimate(result, "loo", cluster=cluster) == pytest.approx(expected)
    repeated = smf.ols("y ~ x0", complete.set_axis([0] * 58)).fit()
    assert estimate(repeated, "loo", cluster="c") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lo"}, "Did you mean 'loo'"),
        ({"method": "eic", "reps": 1}, "reps must be"),
        ({"cluster": "cc"}, "cluster='cc' is not"),
        ({"cluster": [1, 2, 3]}, "each of the 20 rows, not 3"),
        ({"cluster": np.ones(20)}, "single value"),
        ({"cluster": [None, *"ab" * 9, "a"]}, "missing on 1 rows"),
        ({"cluster": np.ones((20, 2))}, "one label per row"),
        ({"cluster": pd.Series(range(20), index=range(5, 25))}, "index"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(AicextError, match=message):
        aicext.bias(smf.ols("y ~ x0", sample(9, 20)).fit(), **options)


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
def test_a_result_far_from_its_maximum_is_measured_at_the_maximum():
    rng = np.random.default_rng(3)
    exog = sm.add_constant(rng.normal(size=80))
    counts = rng.poisson(np.exp(exog @ [0.5, 0.4]))
    best = sm.Poisson(counts, exog).fit(disp=0)
    far = sm.Poisson(counts, exog).fit([3.0, -1.0], method="nm", maxiter=1, disp=0)
    assert far.llf < best.llf - 100
    given, gradients = far.params.copy(), best.model.score_obs(best.params)
    trace = np.trace(np.linalg.solve(-best.model.hessian(best.params), gradients.T @ gradients))
    assert aicext.tic(far) == pytest.approx(-2 * best.llf + 2 * trace)
    for method in METHODS:
        assert estimate(far, method) == pytest.approx(estimate(best, method))
    assert aicext.bias(far).llf == pytest.approx(best.llf)
    np.testing.assert_array_equal(far.params, given)
