"""Every option of ARIMA and SARIMAX, against statsmodels' own filter where its start is exact."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import signal
from statsmodels.tsa.api import ARIMA, SARIMAX
from statsmodels.tsa.statespace.initialization import Initialization

import aicext
from aicext import AicextError, FitError, IncomparableError, likelihood
from aicext.families.adapter import adapter_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

RNG = np.random.default_rng(0)
ARMA = signal.lfilter([1, 0.3], [1, -0.6], RNG.normal(size=80))
X = RNG.normal(size=(80, 2))
Y = 1 + ARMA + X[:, 0] + 0.7 * RNG.normal(size=80)
GAPS = np.where(np.isin(np.arange(80), [20, 21, 47, 79]), np.nan, 0)


def finished(result):
    return aicext.compare([result]).best


def as_scored(result):
    found = likelihood(result)
    return found.llf, found.k, found.nobs


OPTIONS = {
    "constant": ({"trend": "c", "order": (2, 0, 1)}, {}),
    "trend": ({"trend": "ct", "order": (2, 0, 0), "trend_offset": 7}, {}),
    "slope alone": ({"trend": [0, 1, 1], "order": (2, 1, 1), "exog": X}, {}),
    "drift": ({"trend": "c", "order": (1, 1, 0), "seasonal_order": (1, 1, 1, 4)}, {}),
    "seasonal trend": ({"trend": "ct", "order": (1, 0, 0), "seasonal_order": (1, 1, 0, 4)}, {}),
    "lag lists": ({"order": ([1, 3], 0, [2]), "seasonal_order": ([0, 1], 0, 0, 4)}, {}),
    "hamilton": ({"trend": "ct", "order": (1, 0, 1), "hamilton_representation": True, "exog": X}, {}),
    "simple": ({"trend": "ct", "order": (1, 1, 1), "simple_differencing": True, "exog": X}, {}),
    "noise": ({"order": (2, 0, 0), "measurement_error": True, "exog": X}, {}),
    "local level": ({"order": (0, 1, 0), "measurement_error": True}, {}),
    "concentrated noise": ({"measurement_error": True, "concentrate_scale": True}, {}),
    "not stationary": ({"trend": "ct", "order": (2, 0, 1), "enforce_stationarity": False}, {}),
    "not stationary, differenced": ({"order": (1, 1, 1), "enforce_stationarity": False, "exog": X}, {}),
    "not invertible": ({"order": (1, 0, 2), "enforce_invertibility": False}, {}),
    "burn-in": ({"trend": "c", "order": (1, 1, 1), "loglikelihood_burn": 6}, {}),
    "fixed regressor": ({"trend": "c", "exog": X}, {"x1": 0.5}),
    "fixed intercept": ({"trend": "ct"}, {"intercept": 0.5}),
    "fixed side": ({"order": (1, 0, 1), "trend": "c"}, {"ar.L1": 0.4}),
    "fixed lag": ({"order": (0, 0, 2), "enforce_invertibility": False}, {"ma.L1": 0.4}),
    "fixed variance": ({"order": (1, 0, 1)}, {"sigma2": 2.0}),
    "fixed noise": ({"measurement_error": True}, {"var.measurement_error": 0.5}),
    "fixed signal": ({"measurement_error": True}, {"sigma2": 0.5}),
    "fixed variances": ({"measurement_error": True}, {"sigma2": 0.5, "var.measurement_error": 0.7}),
}


@pytest.mark.parametrize("gaps", [0, GAPS], ids=["complete", "gaps"])
@pytest.mark.parametrize(("keywords", "fixed"), OPTIONS.values(), ids=OPTIONS)
def test_options_are_honoured(keywords, fixed, gaps):
    # Near zero, a prior of this width is all but exact.
    model = SARIMAX(Y + gaps, initial_variance=1e8, **keywords)
    rough = model.fit_constrained(fixed, maxiter=1, disp=False) if fixed else model.fit(maxiter=1, disp=False)
    found = adapter_for(SARIMAX).likelihood(rough)
    assert found.llf - found.shortfall == pytest.approx(rough.llf, abs=1e-4)
    assert found.k == rough.params.size - len(fixed) + model.concentrate_scale
    assert found.nobs == np.isfinite(model.endog[model.loglikelihood_burn :]).sum()

    best = finished(rough)
    assert best.fixed_params == rough.fixed_params
    assert model.loglike(best.params, includes_fixed=True) == pytest.approx(found.llf, abs=1e-4)
    assert as_scored(best) == pytest.approx((found.llf, found.k, found.nobs), abs=1e-4)
    for step in 1e-3 * np.eye(best.params.size)[~np.isin(model.param_names, list(fixed))]:
        for moved in (best.params + step, best.params - step):
            if not (model.measurement_error and moved[-2:].min() < 0):
                assert model.loglike(moved, includes_fixed=True) < found.llf + 1e-4


@pytest.mark.parametrize(
    "keywords",
    [{}, {"use_exact_diffuse": True}, {"simple_differencing": True}, {"concentrate_scale": True}],
    ids=str,
)
@pytest.mark.parametrize(("shift", "lead"), [(0, 3), (1e7, 0)])
def test_every_way_to_difference_scores_the_differences(keywords, shift, lead):
    levels = np.r_[np.full(lead, np.nan), shift + ARMA.cumsum()]
    plain = SARIMAX(ARMA[1:]).fit(disp=False)
    selection = aicext.compare([SARIMAX(levels, order=(1, 1, 0), **keywords).fit(disp=False)])
    row = selection.table.iloc[0]
    assert (row.llf, row.k, selection.nobs) == pytest.approx((plain.llf, 2, 79), abs=1e-4)
    assert selection.best.params[0] == pytest.approx(plain.params[0], abs=5e-3)


def test_a_finished_result_has_the_table_s_likelihood_and_the_user_s_index():
    dated = pd.Series(1e6 + 1e3 * ARMA.cumsum(), pd.period_range("2000-01", periods=80, freq="M"))
    result = ARIMA(dated, order=(1, 1, 1)).fit(cov_type="oim", method_kwargs={"maxiter": 1})
    params, selection = result.params.copy(), aicext.compare([result])
    best = pickle.loads(pickle.dumps(selection.best))
    assert (best.llf, best.cov_type) == (pytest.approx(selection.table.llf[0], abs=1e-4), "oim")
    assert best.forecast(1).index[0] == pd.Period("2006-09", "M")
    assert "ar.L1" in str(best.summary())
    pd.testing.assert_series_equal(result.params, params)
    assert result.model.loglike(params) == pytest.approx(result.llf)


@pytest.mark.parametrize("simple", [False, True])
def test_seasonal_terms_that_differencing_removes_do_not_count(simple):
    time = np.arange(80)
    exog = np.column_stack([np.eye(4)[time % 4], np.sin(np.pi * time / 2 + 1e3), X[:, 0]])
    result = SARIMAX(Y + 50, exog, seasonal_order=(0, 1, 0, 4), simple_differencing=simple).fit(disp=False)
    plain = SARIMAX(Y[4:] - Y[:-4], X[4:, 0] - X[:-4, 0]).fit(disp=False)
    table = aicext.compare([result]).table
    assert (table.llf[0], table.k[0]) == pytest.approx((plain.llf, 3), abs=1e-4)
    assert "aliased" in table.notes[0]


def test_ways_to_difference_compare_with_each_other():
    ways = [{}, {"simple_differencing": True}, {"use_exact_diffuse": True}]
    fits = [SARIMAX(pd.Series(ARMA.cumsum()), order=(1, 1, 0), **way).fit(disp=False) for way in ways]
    assert aicext.compare(fits).table.delta.max() < 1e-5
    fits = [SARIMAX(ARMA.cumsum() + GAPS, order=(1, 1, 0), **way).fit(disp=False) for way in ways]
    with pytest.raises(IncomparableError, match="simple_differencing"):
        aicext.compare(fits)


DIFFUSE = [
    {"initialization": "diffuse"},
    {"initialization": "approximate_diffuse"},
    {"enforce_stationarity": False},
    {"enforce_stationarity": False, "use_exact_diffuse": True},
]


@pytest.mark.parametrize("keywords", DIFFUSE, ids=str)
def test_a_diffuse_start_conditions_on_the_first_rows(keywords):
    def fits(**more):
        return [
            SARIMAX(ARMA + 1e4, order=(p, 0, 0), trend="c", **keywords, **more).fit(disp=False)
            for p in (1, 3)
        ]

    with pytest.raises(IncomparableError, match="loglikelihood_burn"):
        aicext.compare(fits())
    least_squares = [sm.tsa.AutoReg(ARMA + 1e4, p, hold_back=3).fit() for p in (1, 3)]
    table = aicext.compare(fits(loglikelihood_burn=3) + least_squares).table.sort_values("k")
    assert list(table.llf) == pytest.approx([least_squares[i].llf for i in (0, 0, 1, 1)], abs=1e-4)


@pytest.mark.parametrize(
    ("keywords", "fixed", "advice", "mended"),
    [
        ({"exog": X, "mle_regression": False}, {}, "mle_regression=True", {"exog": X}),
        ({"initialization": Initialization(1, "known", constant=[0])}, {}, "default initialization", {}),
        ({"loglikelihood_burn": 21}, {}, "Row 20.*without a burn-in", {}),
        ({"trend": "c", "hamilton_representation": True}, {"intercept": 1}, "ation=False", {"trend": "c"}),
        ({"order": (1, 0, 0)}, {"ar.L1": 1}, "as differencing", {"order": (0, 1, 0)}),
    ],
)
def test_what_has_no_such_likelihood_is_refused_with_a_way_out(keywords, fixed, advice, mended):
    def fit(model):
        held = {name: value for name, value in fixed.items() if name in model.param_names}
        return model.fit_constrained(held, disp=False) if held else model.fit(disp=False)

    with pytest.raises(AicextError, match=advice):
        likelihood(fit(SARIMAX(Y + GAPS, **keywords)))
    result = fit(SARIMAX(Y + GAPS, **mended))
    assert likelihood(result).llf == pytest.approx(result.llf, abs=1e-3)


def test_an_extended_result_is_refused():
    with pytest.raises(AicextError, match="whole series"):
        likelihood(SARIMAX(Y[:50]).fit(disp=False).extend(Y[50:]))


@pytest.mark.parametrize(("lags", "trend"), [(2, "n"), (2, "c"), (3, "c")])
def test_roots_next_to_the_unit_circle_are_climbed_to_the_end(lags, trend):
    explosive = signal.lfilter([1], [1, -1.03], np.random.default_rng(5).normal(size=200))
    model = SARIMAX(explosive, order=(lags, 0, 0), trend=trend)
    ends = [
        finished(model.filter([*[0] * (trend == "c"), first, *[0] * (lags - 1), 1])) for first in (0, 0.99)
    ]
    assert ends[0].llf == pytest.approx(ends[1].llf, abs=2e-3)
    assert likelihood(ends[0]).shortfall < 2e-3


def test_a_finished_result_in_small_units_has_the_table_s_likelihood():
    plain = ARIMA(ARMA[1:], order=(1, 0, 0), trend="n").fit()
    best = finished(ARIMA(5e-6 * ARMA.cumsum(), order=(1, 1, 0)).filter([0, 1]))
    assert best.llf == pytest.approx(plain.llf - 79 * np.log(5e-6), abs=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda model: model(Y).fit(method="burg"),
        lambda model: model(Y).fit(method="hannan_rissanen"),
        lambda model: model(Y).fit(method="innovations_mle"),
        lambda model: model(Y).fit(low_memory=True, method_kwargs={"maxiter": 1}),
        lambda model: model(Y[:20]).fit().append(Y[20:]),
        lambda model: model(ARMA).fit().apply(Y),
        lambda model: model(Y).filter([0, 0.1, 0.1, 1]),
        lambda model: model(Y).filter([0, 1.5, 0.1, 1]),
    ],
)
def test_estimates_from_elsewhere_are_taken_to_the_maximum(make):
    selection = aicext.compare([make(lambda y: ARIMA(y, order=(2, 0, 0)))])
    expected = ARIMA(Y, order=(2, 0, 0)).fit().llf
    assert (selection.table.llf[0], selection.best.llf) == pytest.approx((expected, expected), abs=1e-3)


def test_a_moving_average_that_is_not_invertible_is_its_twin():
    best = ARIMA(ARMA, order=(0, 0, 1), trend="n").fit()
    model = ARIMA(ARMA, order=(0, 0, 1), trend="n", enforce_invertibility=False)
    theta, variance = best.params
    assert likelihood(model.filter([1 / theta, variance * theta**2])).shortfall < 1e-6
    # From here the way to the peak passes through infinity.
    assert finished(model.filter([-3, 1])).llf == pytest.approx(best.llf, abs=1e-5)


def test_a_fit_next_to_a_unit_root_is_finished_and_noted():
    noise = np.random.default_rng(1).normal(size=100)
    short = ARIMA(noise, order=(0, 1, 1)).smooth([-0.5, 1])
    with pytest.raises(FitError, match="compare"):
        likelihood(short)
    best = finished(short)
    assert "boundary" in likelihood(best).notes[0]
    assert best.append([0.0], refit=True).params[0] == pytest.approx(-1, abs=1e-3)


def test_measurement_error_that_a_moving_average_absorbs_does_not_count():
    plain, noisy = (
        SARIMAX(Y, order=(1, 0, 1), measurement_error=error).fit(disp=False) for error in (False, True)
    )
    assert as_scored(noisy) == pytest.approx(as_scored(plain), abs=1e-4)


def test_a_long_factor_holds_a_seasonal_product():
    seasonal = ARIMA(Y, order=(1, 0, 0), seasonal_order=(1, 0, 0, 4)).fit()
    long, short = (ARIMA(Y, order=(p, 0, 0)).fit() for p in ([1, 4, 5], 4))
    adapter = adapter_for(ARIMA)
    assert (adapter.nests(long, seasonal), adapter.nests(short, seasonal)) == (True, False)


def test_a_submodel_is_a_start():
    inflation = sm.datasets.macrodata.load_pandas().data.infl.to_numpy()[1:]
    small, large = ARIMA(inflation, order=(4, 0, 1)).fit(), SARIMAX(inflation, order=(4, 0, 2), trend="c")
    large = large.filter([0.8823, -0.248, 0.6333, 0.2978, 0.0861, 0.6274, -0.2627, 4.9573])
    assert likelihood(large).llf < small.llf - 0.1
    selection = aicext.compare([small, large])
    assert np.diff(selection.table.sort_values("k").llf)[0] > 0
    assert [selection.result(row).llf for row in (0, 1)] == pytest.approx(list(selection.table.llf), abs=1e-3)


def test_labels_name_the_order():
    fits = [ARIMA(Y, order=order).fit() for order in ((1, 0, 0), ([2], 0, 1))]
    assert set(aicext.compare(fits).table.model) == {"ARIMA [order=(1, 0, 0)]", "ARIMA [order=([2], 0, 1)]"}
