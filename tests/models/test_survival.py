"""Accelerated failure time models. Figures from R are those of survreg, in survival 3.8."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime

import aicext
from aicext import AicextError, FitError, IncomparableError, SurvivalModel
from tests.families.survival.by_hand import lifetimes
from tests.reference import dataset

LAWS = {
    "weibull": lambda mu, scale: stats.weibull_min(1 / scale, scale=np.exp(mu)),
    "exponential": lambda mu, scale: stats.expon(scale=np.exp(mu)),
    "lognormal": lambda mu, scale: stats.lognorm(scale, scale=np.exp(mu)),
    "loglogistic": lambda mu, scale: stats.fisk(1 / scale, scale=np.exp(mu)),
}


@pytest.fixture(scope="module")
def veteran():
    return dataset("survival/veteran")


@pytest.mark.parametrize("family", LAWS)
def test_the_likelihood_and_the_curves_are_scipys(family):
    data = lifetimes(0)
    fit = SurvivalModel.from_formula("Surv(start, stop, event) ~ a", data, family=family).fit()
    model, params = fit.model, fit.params.to_numpy()

    def law(params, a=data.a):
        return LAWS[family](params[0] + params[1] * a, params[-1])

    def llf(params):
        own = np.where(data.event, law(params).logpdf(data.stop), law(params).logsf(data.stop))
        return (own - law(params).logsf(data.start)).sum()

    assert fit.llf == pytest.approx(llf(params))
    assert_allclose(approx_fprime(params, llf, centered=True), 0, atol=1e-4)
    away = params * 1.1
    assert_allclose(model.hessian(away), approx_fprime(away, model.score, centered=True), rtol=1e-5)
    assert_allclose(fit.predict(data), law(params).median())
    assert_allclose(fit.fittedvalues, law(params).median())
    frame, median = fit.get_prediction(data).summary_frame(), law(params).median()
    gradient = approx_fprime(params, lambda at: np.log(law(at).median()), centered=True)
    log_se = np.sqrt(np.diag(gradient @ fit.cov_params() @ gradient.T))
    limits = [median * np.exp(side * stats.norm.ppf(0.975) * log_se) for side in (-1, 1)]
    assert_allclose(frame, np.transpose([median, median * log_se, *limits]), rtol=1e-5)
    assert frame.index.equals(data.index)
    with pytest.raises(AttributeError, match="Cox and Snell"):
        _ = fit.resid
    times = np.array([0.0, 2, 9])
    curves = aicext.compare([fit]).average().survival_curves(pd.DataFrame({"a": [0.7]}), times)
    gradient = approx_fprime(params, lambda at: law(at, 0.7).sf(times), centered=True)
    assert_allclose(curves.estimate, law(params, 0.7).sf(times))
    assert_allclose(curves.se**2, np.diag(gradient @ fit.cov_params() @ gradient.T), rtol=1e-5)


def test_strata_have_their_own_scales_as_in_r(veteran):
    selection = aicext.compare(["Surv(time, status) ~ karno + strata(trt)"], veteran, family="weibull")
    best = selection.best
    assert best.llf == pytest.approx(-726.00407576)
    assert_allclose(best.params, [2.6232478749, 0.035320236863, 1.0392106204, 1.0058122487], rtol=1e-6)
    assert_allclose(best.bse[:2], [0.30533597765, 0.0049627480393], rtol=1e-5)
    # These are from predict(type = "quantile", p = 0.5, se.fit = TRUE).
    found = best.get_prediction(veteran.iloc[[0, 136]], strata=[1, 2]).summary_frame()
    assert_allclose(found.iloc[:, :2], [[78.3807191, 8.50233122], [27.5007093, 4.74345233]], rtol=1e-5)
    assert "137 rows with 128 events" in str(selection.summary())
    new = pd.DataFrame({"karno": [60, 60], "trt": [1, 2]})
    expected = LAWS["weibull"](2.6232478749 + 60 * 0.035320236863, np.array([1.0392106204, 1.0058122487])).sf(
        300
    )
    assert_allclose(selection.average().survival_curves(new, [300]).estimate, expected, rtol=1e-5)
    assert_allclose(best.get_distribution(new, strata=new.trt).sf(300), expected, rtol=1e-5)


def test_an_offset_and_takeuchis_trace_are_rs(veteran):
    formula = "Surv(time, status) ~ karno"
    shifted = aicext.compare([formula], veteran, family="weibull", offset=veteran.age / 50)
    assert shifted.table.llf[0] == pytest.approx(-728.43186694)
    assert aicext.compare([formula], veteran, family="weibull").bias("tic")["tic"][0] == pytest.approx(
        3.1724035838
    )


@pytest.mark.parametrize("left", ["Surv(stop, event)", "Surv(start, stop, event)"])
def test_every_bias_method_finds_about_k_when_the_model_is_right(left):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"a": rng.normal(size=900), "start": rng.random(900) * 0.3 * ("start" in left)})
    time, end = rng.weibull(1.5, 900) * np.exp(data.a / 2), data.start + rng.exponential(2, 900)
    data = data.assign(stop=np.minimum(time, end), event=time <= end)[time > data.start]
    selection = aicext.compare([f"{left} ~ a"], data, family="weibull")
    for method in ("tic", "loo", "eic", "parametric"):
        assert selection.bias(method, reps=400, rng=0)[method][0] == pytest.approx(3, abs=0.5)
    fit = selection.best.rowwise()
    drawn = fit.model.sample(fit.params, rng, 50)
    assert (drawn > 0).mean() == pytest.approx(data.event.mean(), abs=0.02)
    assert (np.abs(drawn) > data.start.to_numpy()).all()


def test_families_average_with_each_other_and_resample(veteran):
    candidates = [aicext.Candidate("Surv(time, status) ~ karno", family=family) for family in LAWS]
    selection = aicext.compare(candidates, veteran)
    assert selection.table.model.is_unique
    slopes = [selection.result(row).params["karno"] for row in range(4)]
    assert selection.average().params["karno"] == pytest.approx(selection.table.weight @ slopes)
    assert "time ratio" in str(selection.average().summary(exponentiate=True))
    assert selection.bootstrap(20, rng=0).coefficients["karno"].std() == pytest.approx(
        selection.average().bse["karno"], rel=0.5
    )
    assert "tic" in str(selection.diagnose(rng=0))


def test_uncensored_times_compare_with_other_densities(veteran):
    gamma = aicext.Candidate("time ~ karno", family=sm.families.Gamma(sm.families.links.Log()))
    same = [aicext.Candidate("time ~ karno", family="lognormal"), "np.log(time) ~ karno"]
    assert np.ptp(aicext.compare(same, veteran).table.aic) < 1e-6
    with pytest.raises(IncomparableError, match="censored times"):
        aicext.compare([gamma, aicext.Candidate("Surv(time, status) ~ karno", family="weibull")], veteran)


def test_events_that_are_fitted_exactly_leave_no_maximum():
    data = pd.DataFrame({"time": [5.0, 5, 5, 1, 2, 3, 4, 2, 1, 3, 4, 2], "event": [1] * 3 + [0] * 9})
    with pytest.raises(FitError):
        SurvivalModel.from_formula("Surv(time, event) ~ 1", data).fit()
    with pytest.raises(AicextError, match="is 0 in 2 of 12 rows"):
        SurvivalModel(data.time - 1, status=data.event)
