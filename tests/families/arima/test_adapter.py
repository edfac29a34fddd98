import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import linalg, signal, stats
from statsmodels.tsa.api import ARIMA, SARIMAX, AutoReg

import aicext
from aicext import AicextError, FitError, IncomparableError, likelihood

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:statsmodels", "ignore::RuntimeWarning")


@pytest.fixture
def series():
    return signal.lfilter([1, 0.3], [1, -0.6], np.random.default_rng(0).normal(size=120))


def ar1_density(values, phi, variance):
    return stats.multivariate_normal.logpdf(
        values, cov=linalg.toeplitz(phi ** np.arange(len(values))) * variance / (1 - phi**2)
    )


@pytest.mark.parametrize(("trend", "k"), [("c", 3), ("n", 2)])
def test_arima(trend, k, series):
    result = ARIMA(series, order=(1, 0, 0), trend=trend).fit()
    found, mean = likelihood(result), result.params[0] * (trend == "c")
    assert (found.llf, found.k, found.nobs) == pytest.approx(
        (ar1_density(series - mean, *result.params[-2:]), k, 120), abs=1e-4
    )
    concentrated = likelihood(ARIMA(series, order=(1, 0, 0), trend=trend, concentrate_scale=True).fit())
    assert (concentrated.llf, concentrated.k) == pytest.approx((found.llf, k))


@pytest.mark.parametrize("keywords", [{}, {"simple_differencing": True}])
def test_differenced_rows_do_not_count(keywords, series):
    result = SARIMAX(series.cumsum(), order=(1, 1, 0), **keywords).fit(disp=False)
    found = likelihood(result)
    assert (found.llf, found.k, found.nobs) == pytest.approx(
        (ar1_density(series[1:], *result.params), 2, 119), abs=1e-3
    )


def test_fixed_parameters_and_missing_values_do_not_count(series):
    series[5] = np.nan
    result = ARIMA(series, order=(1, 0, 1)).fit_constrained({"const": 0})
    found = likelihood(result)
    assert (found.llf, found.k, found.nobs) == pytest.approx((result.llf, 3, 119), abs=1e-4)


def test_white_noise_compares_with_least_squares(series):
    fits = {
        "arima": ARIMA(series).fit(),
        "ols": sm.OLS(series, np.ones(120)).fit(),
        "ar": AutoReg(series, 0).fit(),
    }
    assert aicext.compare(fits).table.delta.max() < 1e-6


@pytest.mark.parametrize("carry", [lambda result: result, lambda result: pickle.loads(pickle.dumps(result))])
def test_a_short_fit_is_refused_with_a_way_out_that_works(carry, series):
    model = SARIMAX(series, order=(2, 0, 1))
    short = carry(model.smooth([0.1, 0.1, 0.1, 2.0]))
    with pytest.raises(FitError, match=r"not at its maximum.*compare"):
        likelihood(short)
    assert likelihood(aicext.compare([short]).best).llf == pytest.approx(model.fit(disp=False).llf, abs=1e-4)


def test_an_autoreg_applied_to_other_data_is_fitted_to_them(series):
    applied = AutoReg(series[:20], 2).fit().apply(series)
    assert aicext.compare([applied]).best.params == pytest.approx(AutoReg(series, 2).fit().params)


def test_an_autoreg_that_closes_up_gaps_is_refused(series):
    series[0] = np.nan
    assert not likelihood(AutoReg(series, 1, missing="drop").fit()).notes
    series[50] = np.nan
    for lags, trend in [(1, "c"), (0, "ct")]:
        with pytest.raises(AicextError, match=r"row 50 .*ARIMA"):
            likelihood(AutoReg(series, lags, trend, missing="drop").fit())
    assert likelihood(AutoReg(series, 0, missing="drop").fit()).nobs == 118
    assert likelihood(ARIMA(series, order=(1, 0, 0)).fit()).nobs == 118


@pytest.mark.parametrize(("trend", "k"), [("c", 4), ("n", 3)])
def test_autoreg(trend, k, series):
    result = AutoReg(series, 2, trend=trend, hold_back=5).fit()
    found = likelihood(result)
    assert (found.llf, found.k, found.nobs) == pytest.approx(
        (stats.norm.logpdf(result.resid, 0, result.sigma2**0.5).sum(), k, 115)
    )
    assert len(aicext.compare({"two": result, "one": AutoReg(series, 1, hold_back=5).fit()}).table) == 2
    with pytest.raises(AicextError, match="independent"):
        aicext.tic(result)


@pytest.mark.parametrize(
    ("rival", "reason"),
    [
        (lambda y: ARIMA(y, order=(1, 1, 0)).fit(), "differencing"),
        (lambda y: SARIMAX(y, enforce_stationarity=False).fit(disp=False), "burn-in"),
        (lambda y: AutoReg(y, 2).fit(), "hold_back"),
    ],
)
def test_different_conditioning_is_refused(rival, reason, series):
    with pytest.raises(IncomparableError, match=reason):
        aicext.compare({"plain": ARIMA(series, order=(1, 0, 0)).fit(), "rival": rival(series)})


@pytest.mark.parametrize("unit", [1e-4, 1, 1e4])
def test_the_likelihood_of_differences_holds_in_any_units(unit, series):
    params = ARIMA(series[1:], order=(1, 0, 0), trend="n").fit().params * [1, unit**2]
    result = ARIMA(unit * (100 + series.cumsum()), order=(1, 1, 0)).smooth(params)
    assert likelihood(result).llf == pytest.approx(ar1_density(unit * series[1:], *params), abs=1e-3)


def test_a_fit_that_is_a_little_short_is_scored_at_its_maximum_with_a_note(series):
    best = ARIMA(series, order=(1, 0, 0)).fit()
    found = likelihood(ARIMA(series, order=(1, 0, 0)).smooth(best.params * [1, 1, 1.08]))
    assert found.llf == pytest.approx(best.llf, abs=1e-5)
    assert "stopped 0.17 below" in found.notes[0]
