"""all_orders, against R, statsmodels and closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.tsa.arima.model import ARIMA

import aicext
from aicext import AicextError, AicextWarning, IncomparableError, all_orders
from tests.reference import CASES, data_of, dataset

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")
ORDERS = ["p", "q", "P", "Q"]


@pytest.fixture(scope="module")
def air():
    months = pd.date_range("1949", periods=144, freq="MS")
    return pd.DataFrame({"y": dataset("datasets/AirPassengers").value.to_numpy(float)}, months)


@pytest.fixture(scope="module")
def lake():
    level = dataset("datasets/LakeHuron").value.to_numpy()
    years = pd.period_range("1875", periods=98, freq="Y")
    return pd.DataFrame({"y": level, "t": np.arange(98.0), "g": np.resize(list("abc"), 98)}, years)


def peaks(selection):
    return selection.table.reindex(columns=[*ORDERS, "llf"], fill_value=0).set_index(ORDERS).llf.sort_index()


@pytest.mark.parametrize(
    "case", [case for case in CASES.values() if case["call"] == "all_orders"], ids=lambda case: case["name"]
)
def test_peaks_are_as_high_as_in_r_and_never_below_a_submodel(case):
    keywords = {"order": case["order"], "seasonal_order": case.get("seasonal_order"), "max_terms": 5}
    selection = all_orders("value ~ 1", data_of(case), **keywords)
    ours, theirs = peaks(selection), pd.DataFrame(case["expect"]["at_least"]).set_index(ORDERS).llf
    assert selection.nobs == case["expect"]["nobs"]
    assert set(ours.index) == set(theirs.index)
    assert (ours - theirs > -1e-3).mean() >= 0.98
    for orders, llf in ours.items():
        for smaller in orders - np.eye(4, dtype=int):
            assert llf >= ours.get(tuple(smaller), -np.inf) - 1e-8


def test_a_peak_that_no_submodel_leads_to_is_found():
    spots = dataset("datasets/sunspot.year")
    selection = all_orders("value ~ 1", spots, order=(3, 0, 2))
    assert selection.table.model[0] == "ARIMA(3,0,2)"
    assert ARIMA(spots.value, order=(3, 0, 2)).loglike(selection.best.params) > -1202
    assert not selection.exact


def test_llf_is_that_of_statsmodels_on_the_differenced_series(air):
    selection = all_orders("np.log(y) ~ 1", air, order=(1, 1, 1), seasonal_order=(1, 1, 1, 12), max_terms=2)
    differenced = np.log(air.y).diff().diff(12).dropna()
    assert selection.table.model[0] == "ARIMA(0,1,1)(0,1,1)[12]"
    for row in selection.table.itertuples():
        result = selection.result(row.Index)
        model = ARIMA(differenced, order=(row.p, 0, row.q), seasonal_order=(row.P, 0, row.Q, 12), trend="n")
        assert_allclose([model.loglike(result.params), result.llf], row.llf, atol=1e-3)
        assert row.k == len(result.params)
    assert selection.best.forecast(2).index.equals(pd.date_range("1961", periods=2, freq="MS"))


def test_results_score_as_their_rows_with_notes_on_roots(lake):
    selection = all_orders("y ~ t + g", lake, order=(2, 2, 2))
    table = selection.table
    again = aicext.compare({label: selection.result(label) for label in table.model}).table
    assert_allclose(again.llf, table.llf, atol=1e-4)
    assert again[["model", "k", "notes"]].equals(table[["model", "k", "notes"]])
    assert "moving-average root is on the unit circle" in table.notes[0]
    assert "aliased" in table.notes[0]


def test_cancelling_roots_are_noted():
    noise = pd.DataFrame({"y": np.random.default_rng(1).normal(size=3000)})
    notes = all_orders("y ~ 1", noise, order=(1, 0, 1)).table.set_index("model").notes
    assert notes.str.contains("nearly cancel").to_dict() == {
        name: name == "ARIMA(1,0,1)" for name in notes.index
    }


def test_regressors_are_in_every_order(lake):
    selection = all_orders("y ~ t", lake, order=(2, 0, 0))
    # R: arima(LakeHuron, c(2, 0, 0), xreg = time(LakeHuron) - 1920)
    assert_allclose(selection.table.llf[0], -101.198, atol=1e-3)
    assert_allclose(selection.best.params[["t", "ar.L1", "ar.L2"]], [-0.0216, 1.0048, -0.2913], atol=1e-4)
    assert_allclose(peaks(selection).iloc[0], aicext.compare(["y ~ t"], lake).table.llf[0])
    slopes = [selection.result(row).params["t"] for row in range(3)]
    assert_allclose(selection.average().params["t"], selection.table.weight @ slopes)


def test_absent_and_shuffled_rows_are_missing_values(air):
    gaps = air.index[[1, 30, 31, 100]]
    holed = air.assign(y=air.y.mask(air.index.isin(gaps)))
    keywords = {"order": (1, 1, 1), "seasonal_order": (0, 1, 0, 12)}
    with pytest.warns(AicextWarning, match="no row for 4 of the 144"):
        selection = all_orders("y ~ 1", air.drop(gaps).sample(frac=1, random_state=0), **keywords)
    assert selection.nobs == 144 - 13 - 4
    assert_allclose(peaks(selection), peaks(all_orders("y ~ 1", holed, **keywords)))
    refitted = ARIMA(holed.y, order=(1, 1, 0), seasonal_order=(0, 1, 0, 12)).fit()
    assert_allclose(peaks(selection)[1, 0, 0, 0], aicext.likelihood(refitted).llf, atol=1e-5)
    assert selection.best.fittedvalues.index.equals(air.index)
    with pytest.raises(AicextError, match="goes by rows"):
        all_orders("y ~ t.shift(1)", air.assign(t=np.arange(144)).drop(gaps), **keywords)


def test_a_missing_regressor_makes_a_gap(lake):
    missing = lake.t.isin([20, 50])
    with pytest.warns(AicextWarning, match="missing values of the series"):
        selection = all_orders("y ~ t", lake.assign(t=lake.t.mask(missing)), order=(1, 0, 0))
    expected = ARIMA(lake.y.mask(missing), lake.t, order=(1, 0, 0)).loglike(selection.best.params)
    assert_allclose(selection.table.llf[0], expected)


def test_left_sides_compare_by_the_jacobian_of_the_rows_that_count(air):
    logged, plain = (all_orders(f"{left} ~ 1", air, order=(1, 1, 0)) for left in ("np.log(y)", "y"))
    both = aicext.compare([logged, plain, ARIMA(air.y, order=(0, 1, 1)).fit()])
    assert_allclose(both.table.llf[0], logged.table.llf[0] - np.log(air.y[1:]).sum())
    assert both.table.model.is_unique
    assert both.table.p.isna().sum() == 1
    with pytest.raises(AicextError, match="scale='original'"):
        both.average().forecast(2)
    assert_allclose(
        both.average().forecast(2, scale="original"),
        logged.average().forecast(2, scale="original"),
        rtol=1e-4,
    )


def test_different_differencing_is_refused(lake):
    with pytest.raises(IncomparableError, match="AIC cannot choose the differencing"):
        aicext.compare([all_orders("y ~ 1", lake, order=(1, d, 0)) for d in (0, 1)])
    with pytest.raises(IncomparableError, match="different differencing"):
        all_orders("y ~ 1", lake, order=(1, [0, 1], 0))


def test_the_averaged_forecast_is_the_mixture(lake):
    selection = all_orders("y ~ t + g", lake, order=(2, 0, 1))
    future = pd.DataFrame({"t": [98, 99], "g": ["c", "a"]})
    table, weights = selection.average().forecast(2, future, alpha=0.2), selection.table.weight
    own = [selection.result(row).get_forecast(2, exog=[[0, 1, 98], [0, 0, 99]]) for row in range(6)]
    means, errors = np.array([[each.predicted_mean.iloc[1], each.se_mean.iloc[1]] for each in own]).T
    mean = weights @ means
    limits = [
        optimize.brentq(lambda y, share=share: weights @ stats.norm.cdf(y, means, errors) - share, 570, 590)
        for share in (0.1, 0.9)
    ]
    error = np.sqrt(weights @ (errors**2 + (means - mean) ** 2))
    assert_allclose(table.iloc[1], [mean, error, *limits], atol=1e-4, rtol=0)
    assert table.index.equals(pd.period_range("1973", periods=2, freq="Y"))
    for exog, words in (
        (None, "exog="),
        (future[:1], "one row for each"),
        (future.assign(t=np.nan), "missing"),
    ):
        with pytest.raises(AicextError, match=words):
            selection.average().forecast(2, exog)


def test_a_forecast_of_logs_is_lognormal_on_the_original_scale(air):
    average = all_orders("np.log(y) ~ 1", air, order=(0, 1, 0)).average()
    mean, error = average.forecast(6).iloc[-1, :2]
    expected = stats.lognorm(error, scale=np.exp(mean))
    found = average.forecast(6, scale="original").iloc[-1]
    assert_allclose(found, [expected.mean(), expected.std(), *expected.interval(0.95)], rtol=1e-4)


def test_ordinary_lags_may_reach_the_seasonal_ones(air):
    quarters = air.resample("QS").sum().assign(step=lambda frame: frame.index.year > 1954)
    selection = all_orders("y ~ step", quarters, order=(4, 1, 0), seasonal_order=(1, 1, 0, 4))
    assert np.isfinite(selection.average().forecast(2, {"step": [True, True]})).all(axis=None)
    assert_allclose(selection.result("ARIMA(4,1,0)(1,1,0)[4]").llf, peaks(selection)[4, 0, 1, 0], atol=1e-3)


def test_the_rest_of_a_selection_works_or_says_why_not(lake):
    selection = pickle.loads(pickle.dumps(all_orders("y ~ 1", lake, order=(2, 0, 1), criterion="aicc")))
    assert "all orders" in selection.summary().as_text()
    assert selection.diagnose().checks.set_index("check").ok["dependence"]
    assert_allclose(
        selection.importance().weight["ma.L1"], selection.table.weight[selection.table.q > 0].sum()
    )
    assert selection.subset(selection.table.q == 0).rerank("bic").table.p.tolist() == [2, 1, 0]
    assert selection.coefficients["ar.L2"].notna().equals(selection.table.p == 2)
    for call in selection.bias, selection.bootstrap, lambda: selection.rerank("loo"):
        with pytest.raises(AicextError, match="independent"):
            call()


@pytest.mark.parametrize("unit", [1e-5, 1e9])
def test_units_change_nothing(lake, unit):
    plain, scaled = (all_orders("y ~ 1", lake[["y"]] * each, order=(1, 1, 1)) for each in (1, unit))
    assert_allclose(peaks(scaled) + 97 * np.log(unit), peaks(plain), atol=1e-5)
    assert_allclose(scaled.average().forecast(2) / unit, plain.average().forecast(2), rtol=1e-4)


def test_units_too_small_for_statsmodels_give_no_result(lake):
    with pytest.raises(AicextError, match="smaller units"):
        all_orders("y ~ 1", lake[["y"]] * 1e-9, order=(1, 1, 0)).result(0)


def test_orders_too_large_for_the_series_fail_alone(lake):
    with pytest.warns(AicextWarning, match="too short"):
        selection = all_orders("y ~ 1", lake[:6], order=(5, 0, 0))
    assert selection.table.p.max() == 3


@pytest.mark.parametrize(
    ("formula", "keywords", "words"),
    [
        ("y ~ 1", {"order": (1, 1)}, "takes \\(p, d, q\\)"),
        ("y ~ 1", {"order": (1.5, 0, 1)}, "whole number"),
        ("y ~ 1", {"order": (10**9, 0, 10**9)}, "at most 2,000"),
        ("y ~ 1", {"seasonal_order": (1, 0, 0, 1)}, "at least 2"),
        ("y ~ 1", {"seasonal_order": (2, 0, 0, 365)}, "past the limit"),
        ("y ~ 1", {"criterion": "tic"}, "independent rows"),
        ("y ~ (1 | g)", {}, "plain regressors"),
        ("y ~ strata(g)", {}, "plain regressors"),
        ("y ~ zero(t)", {}, "plain regressors"),
        ("g ~ 1", {}, "one column of numbers"),
        ("y ~ I(0 * t + 2)", {}, "constant"),
        ("t ~ 1", {"order": (1, 2, 1)}, "fits perfectly"),
    ],
)
def test_refusals(lake, formula, keywords, words):
    with pytest.raises(AicextError, match=words):
        all_orders(formula, lake, **{"order": (1, 0, 0)} | keywords)
