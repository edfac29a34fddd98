"""Failures, penalties, intervals and marginal effects under sampling weights and clusters."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from statsmodels.tools.numdiff import approx_fprime

import aicext
from aicext import AicextError, AicextWarning

approx = pytest.approx


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.normal(size=(80, 3)), columns=["x", "z", "y"])
    yes, b = rng.integers(2, size=(2, 80))
    return d.assign(yes=yes, b=b, g=np.arange(80) % 4, w=rng.integers(1, 6, 80))


@pytest.mark.filterwarnings("ignore::aicext.AicextWarning")
@pytest.mark.parametrize("keywords", [{"criterion": "tic"}, {"sampling_weights": "w"}])
def test_a_candidate_without_a_bias_fails_alone(data, keywords):
    selection = aicext.all_subsets("y ~ x + z", data, cluster="g", **keywords)
    assert len(selection.table) == 3
    assert list(selection.failures.model) == ["y ~ x + z"]
    assert "4 clusters cannot show" in selection.failures.reason.iloc[0]


@pytest.mark.parametrize("keywords", [{"model": sm.OLS}, {"model": sm.Probit}])
def test_adjusted_errors_have_the_degrees_of_freedom_of_the_clusters(data, keywords):
    selection = aicext.compare(["yes ~ x"], data, cluster="g", **keywords)
    for each in (selection, aicext.compare([selection.best])):
        width = np.ptp(np.asarray(each.average().conf_int()), axis=1)
        assert width == approx(2 * stats.t.ppf(0.975, 3) * selection.best.bse.to_numpy(), rel=1e-5)


def test_a_parameter_of_one_row_costs_one(data):
    data = data.assign(rare=np.arange(80) == 3)
    with pytest.warns(AicextWarning, match="each counts 1"):
        row = aicext.compare(["y ~ rare"], data, sampling_weights="w").table.iloc[0]
    w = data.w / data.w.mean()
    residuals = smf.wls("y ~ rare", data, weights=w).fit().resid
    squares = residuals**2 / np.average(residuals**2, weights=w)
    trace = w**2 @ (squares / w[~data.rare].sum() + (squares - 1) ** 2 / 160)
    assert row.aic / 2 + row.llf == approx(trace + 1)


def test_intervals_of_the_fitted_rows_take_no_sampling_weight_for_a_precision(data):
    best = aicext.compare(["y ~ x"], data, model=sm.OLS, sampling_weights="w").best
    assert best.get_prediction().conf_int(obs=True) == approx(best.get_prediction(data).conf_int(obs=True))


@pytest.mark.parametrize("keywords", [{"model": sm.Logit}, {"family": sm.families.Binomial()}])
def test_marginal_effects_are_those_of_the_population(data, keywords):
    best = aicext.compare(["yes ~ x + b"], data, sampling_weights="w", **keywords).best
    best = pickle.loads(pickle.dumps(best))
    population = smf.logit("yes ~ x + b", data.loc[data.index.repeat(data.w)]).fit(disp=0)
    for options in ({}, {"at": "mean"}, {"dummy": True}, {"atexog": {1: 2.0}}):
        assert best.get_margeff(**options).margeff == approx(population.get_margeff(**options).margeff, 1e-5)

    def effects(params):
        p = special.expit(population.model.exog @ params)
        return (p * (1 - p)).mean() * params[1:]

    slopes = approx_fprime(best.params.to_numpy(), effects, centered=True)
    assert best.get_margeff().margeff_cov == approx(slopes @ best.cov_params().to_numpy() @ slopes.T, 1e-4)
    with pytest.raises(AicextError, match="atexog"):
        best.get_margeff(at="median")
    point = {"at": "median", "atexog": np.array([[1, 0.5, 1]])}
    assert best.get_margeff(**point).margeff == approx(population.get_margeff(**point).margeff, 1e-5)
