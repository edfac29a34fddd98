"""Fitted ETS, structural, vector, distributed-lag and Markov switching models."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tsa import api as tsa
from statsmodels.tsa.ardl import ardl_select_order

import aicext
from aicext import AicextError, FitError, IncomparableError
from aicext.families.adapter import adapter_for
from tests.reference import dataset

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")


@pytest.fixture(scope="module")
def nile():
    return pd.Series(dataset("datasets/Nile").value.to_numpy(float), name="flow")


@pytest.fixture(scope="module")
def growth():
    levels = sm.datasets.macrodata.load_pandas().data[["realgdp", "realcons", "realinv"]]
    return 100 * np.log(levels).diff().dropna().reset_index(drop=True)


def counts(result):
    found = aicext.likelihood(result)
    return found.k, found.nobs


@pytest.mark.parametrize("criterion", ["aic", "bic", "hqic"])
def test_var_ranks_as_select_order_does(growth, criterion):
    fits = {p: tsa.VAR(growth[6 - p :]).fit(p) for p in range(7)}
    selection = aicext.compare(fits, criterion=criterion)
    expected = np.array(tsa.VAR(growth).select_order(6).ics[criterion])
    assert_allclose(selection.table.sort_values("model").delta, 196 * (expected - expected.min()), atol=1e-8)
    assert counts(fits[2]) == (3 * 7 + 6, 196)
    assert_allclose(aicext.likelihood(fits[2]).llf, fits[2].llf)


def test_var_reads_each_fit_of_a_shared_model(growth):
    model = tsa.VAR(growth)
    first, second = model.fit(1), model.fit(2)
    with pytest.raises(IncomparableError, match=r"lags=1.*201 and 200.*data\[longest - p :\]"):
        aicext.compare([first, second])
    average, alone = aicext.compare([first]).average(), tsa.VAR(growth).fit(1)
    assert_allclose(average.params["realinv:L1.realcons"], alone.params.realinv["L1.realcons"])
    assert_allclose(average.bse, alone.bse.to_numpy().ravel(order="F"))


def test_var_of_dependent_series_fails(growth):
    with pytest.raises(FitError, match="perfectly"):
        aicext.likelihood(tsa.VAR(growth.assign(total=growth.sum(axis=1))).fit(0))


def test_varmax(growth):
    two = growth.iloc[:100, :2]
    fit = tsa.VARMAX(two, order=(1, 0)).fit(disp=False)
    short = tsa.VARMAX(two.iloc[:, ::-1], order=(1, 0)).fit(disp=False, maxiter=1)
    assert_allclose(aicext.compare([fit, short]).table.llf, fit.llf, atol=1e-3)
    assert counts(fit) == (2 + 4 + 3, 100)
    with pytest.raises(IncomparableError, match="only with other VARs"):
        aicext.compare([tsa.VAR(two).fit(1), fit])


def test_ardl_ranks_as_ardl_select_order_does(growth):
    y, x = growth.realgdp, growth[["realcons"]]
    fits = [tsa.ARDL(y, p, x, q, hold_back=3).fit() for p in (1, 2, 3) for q in (0, 1, 2, 3)]
    best = aicext.compare(fits).best.model
    assert best.ardl_order == ardl_select_order(y, 3, x, 3, ic="aic").model.ardl_order
    table = aicext.compare([fits[5], tsa.UECM(y, 2, x, 1, hold_back=3).fit()]).table
    assert_allclose(table[["k", "llf"]], [[6, fits[5].llf]] * 2)
    with pytest.raises(IncomparableError, match="hold_back"):
        aicext.compare([tsa.ARDL(y, p, x, 1).fit() for p in (1, 2)])


@pytest.mark.parametrize("unit", [1, 1e-9, 1e6])
def test_a_local_level_is_an_arima_in_any_unit(nile, unit):
    selection = aicext.compare([tsa.UnobservedComponents(nile * unit, "llevel").fit(disp=False)])
    expected = tsa.ARIMA(nile.diff().dropna(), order=(0, 0, 1), trend="n").fit().llf - 99 * np.log(unit)
    assert_allclose(selection.table.llf[0], expected, atol=1e-3, rtol=0)
    assert (selection.table.k[0], selection.nobs) == (2, 99)


def test_structural_models_need_one_burn_in(nile):
    def fits(**keywords):
        levels = "llevel", "lltrend", "dconstant"
        return [tsa.UnobservedComponents(nile, level, **keywords).fit(disp=False) for level in levels]

    with pytest.raises(IncomparableError, match="loglikelihood_burn"):
        aicext.compare(fits())
    table = aicext.compare(fits(loglikelihood_burn=2)).table
    assert table.k.tolist() == [2, 3, 1]
    assert ["boundary" in note for note in table.notes] == [False, True, False]
    exact = aicext.compare(fits(loglikelihood_burn=2, use_exact_diffuse=True)).table
    assert_allclose(exact.llf, table.llf, atol=1e-5)


def test_a_structural_model_with_gaps_regressors_and_a_fixed_parameter(nile):
    gappy, dam = nile.mask(nile.index.isin([0, 40])), pd.DataFrame({"dam": nile.index >= 28}, dtype=float)
    model = tsa.UnobservedComponents(gappy, "llevel", exog=dam)
    selection = aicext.compare([model.fit_constrained({"sigma2.level": 100}, disp=False, maxiter=2)])
    assert (selection.table.k[0], selection.nobs) == (2, 97)
    assert selection.best.params["sigma2.level"] == 100
    assert_allclose(selection.best.llf, selection.table.llf[0])
    forecast = selection.best.get_forecast(2, exog=[1, 1]).summary_frame()
    assert_allclose(selection.average().forecast(2, {"dam": [1, 1]}), forecast)


def test_ets_counts_as_r_does_and_is_finished(nile):
    selection = aicext.compare([tsa.ETSModel(nile, trend=each).fit(disp=False) for each in (None, "add")])
    # R's ets(Nile, "ANN") has this error sum of squares.
    assert_allclose(selection.table.llf[0], -50 * (np.log(2 * np.pi * 20386.75) + 1), atol=1e-3)
    assert selection.table.k.tolist() == [3, 5]
    assert_allclose(selection.best.llf, selection.table.llf[0])
    own = selection.best.get_prediction(100, 102).summary_frame()
    assert_allclose(selection.subset(delta=0).average().forecast(3).drop(columns="mean_se"), own)


def test_ets_with_seasons_and_multiplicative_errors():
    gas = pd.Series(dataset("datasets/UKgas").value.to_numpy()[:48])
    fit = tsa.ETSModel(gas, error="mul", seasonal="mul", seasonal_periods=4).fit(disp=False)
    selection = aicext.compare([fit])
    best, mean = selection.best, selection.best.fittedvalues
    assert selection.table.k[0] == 2 + 1 + 3 + 1
    assert_allclose(selection.table.llf[0], stats.norm.logpdf(gas, mean, mean * np.sqrt(best.mse)).sum())
    with pytest.raises(AicextError, match="forecasts are normal"):
        selection.average().forecast()


def test_ets_with_fixed_values_and_refusals(nile):
    known = tsa.ETSModel(nile, initialization_method="known", initial_level=1100)
    assert counts(known.fit(disp=False)) == (2, 100)
    fixed = aicext.compare([tsa.ETSModel(nile).fit_constrained({"smoothing_level": 0.5}, disp=False)])
    assert (fixed.table.k[0], fixed.best.smoothing_level) == (2, 0.5)
    with pytest.raises(AicextError, match="estimated"):
        aicext.likelihood(tsa.ETSModel(nile, initialization_method="heuristic").fit(disp=False))
    with pytest.raises(IncomparableError, match="only with other ETS"):
        aicext.compare([known.fit(disp=False), tsa.ARIMA(nile, order=(1, 0, 0)).fit()])


def test_closed_up_gaps_are_refused(nile):
    fit = tsa.ETSModel(nile.mask(nile.index == 50).to_numpy(), missing="drop").fit(disp=False)
    with pytest.raises(AicextError, match="row 50 out of the middle"):
        aicext.likelihood(fit)


def test_markov_switching_compares_on_the_same_rows(growth):
    y = growth.realgdp
    plain = tsa.MarkovRegression(y[1:], 2, switching_variance=True).fit()
    lagged = tsa.MarkovAutoregression(y, 2, 1, switching_ar=False, switching_variance=True).fit()
    selection = aicext.compare({"plain": plain, "lagged": lagged, "one": sm.OLS(y[1:], np.ones(201)).fit()})
    table = selection.table.set_index("model").loc[["plain", "lagged"]]
    assert_allclose(table[["k", "llf"]], [[6, plain.llf], [7, lagged.llf]], atol=1e-3)
    assert selection.nobs == 201
    assert aicext.compare([plain]).diagnose().checks.set_index("check").value.notna()["dependence"]
    with pytest.raises(IncomparableError, match=r"y\[longest - p :\]"):
        aicext.compare([lagged, tsa.MarkovRegression(y, 2, switching_variance=True).fit()])


@pytest.mark.parametrize(
    ("model", "smaller", "larger"),
    [
        (tsa.ETSModel, {}, {"trend": "mul"}),
        (tsa.UnobservedComponents, {"level": "llevel"}, {"level": "llevel", "autoregressive": 1}),
        (tsa.MarkovRegression, {"k_regimes": 2}, {"k_regimes": 2, "switching_variance": True}),
    ],
)
def test_a_submodel_is_a_start_that_ends_no_lower(nile, model, smaller, larger):
    y = nile / 100 - 9 * (model is tsa.MarkovRegression)
    submodel, result = (model(y, **keywords).fit(disp=False) for keywords in (smaller, larger))
    adapter = adapter_for(model)
    assert adapter.nests(result, submodel)
    assert adapter.finish(result, submodel).llf > aicext.likelihood(submodel).llf - 1e-6


def test_a_regime_that_shrinks_onto_tied_values_fails():
    y = np.r_[np.zeros(20), np.random.default_rng(0).normal(3, 1, 40)]
    start = tsa.MarkovRegression(y, 2, switching_variance=True).smooth(np.array([0.9, 0.1, 0, 3, 1e-3, 1]))
    with pytest.raises(FitError, match="no score"):
        aicext.likelihood(start)


def test_autoreg_forecasts_with_its_regressors(growth):
    fit = tsa.AutoReg(growth.realgdp, 2, exog=growth[["realinv"]]).fit()
    new = pd.DataFrame({"realinv": [1.0, 2.0]})
    expected = fit.get_prediction(202, 203, exog_oos=new).summary_frame()
    assert_allclose(aicext.compare([fit]).average().forecast(2, new), expected)
