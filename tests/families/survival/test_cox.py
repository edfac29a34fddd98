"""Cox models from formulas. Figures from R are those of survival 3.8 on its own data sets."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHRegResults

import aicext
from aicext import AicextError, IncomparableError
from tests.families.survival.by_hand import lifetimes, partial_llf, peak
from tests.reference import dataset

HEART = "Surv(start, stop, event) ~ age + year + strata(surgery)"
LATE = "Surv(start, stop, event) ~ a + b + strata(s)"


@pytest.fixture(scope="module")
def heart():
    return dataset("survival/heart")


def test_the_best_model_is_statsmodels_result_with_rs_estimates(heart):
    selection = aicext.compare([HEART], heart)
    best = selection.best
    assert isinstance(best, PHRegResults)
    assert_allclose(best.params, [0.026603601359, -0.149098319043], rtol=1e-6)
    assert_allclose(best.bse, [0.013321665262, 0.070084530559], rtol=1e-6)
    assert best.model.loglike(best.params) == pytest.approx(selection.table.llf[0])
    assert "75 events in 172 rows" in str(selection.summary())
    new = pd.DataFrame({"age": [1, np.nan, 3], "year": [2, 2, 2]})
    assert_allclose(best.predict(exog=new).predicted_values, new @ best.params)
    assert_allclose(pickle.loads(pickle.dumps(selection)).best.params, best.params)


def test_clusters_give_rs_sandwich_and_its_trace(heart):
    selection = aicext.compare([HEART], heart, cluster="id")
    for fit in (selection.best, selection.average(), aicext.compare([selection.best]).average()):
        assert_allclose(fit.bse, [0.013240677511, 0.072143285146], rtol=1e-6)
    assert selection.bias("tic")["tic"][0] == pytest.approx(2.0250868317, rel=1e-6)


def test_breslows_ties_an_offset_and_no_terms_at_all():
    data = dataset("survival/veteran").assign(shift=lambda d: d.age / 50)
    formulas = ["Surv(time, status) ~ karno + age", "Surv(time, status) ~ 1"]
    selection = aicext.compare(formulas, data, model_kwargs={"ties": "breslow"})
    assert_allclose(selection.table.llf, [-485.03833052, -505.88395628])
    empty = selection.result(1)
    assert (empty.params.size, aicext.likelihood(empty).llf) == (0, pytest.approx(-505.88395628))
    assert "Num. events" in str(empty.summary())
    shifted = aicext.compare(["Surv(time, status) ~ karno"], data, offset="shift")
    assert shifted.table.llf[0] == pytest.approx(-487.28238474)


def test_survival_curves_are_rs(heart):
    new = pd.DataFrame({"age": [-5, 10, 0], "year": [2, 4, 1], "surgery": [0, 1, None]})
    selection = aicext.compare([HEART], heart)
    curves = selection.average().survival_curves(new, [30, 300, 900])
    estimates = [0.745257928683, 0.271053022647, 0.170578187045, 0.83842183189, 0.59688675539, 0.4356893421]
    errors = [0.051532296475, 0.059234944792, 0.051675841213, 0.10728929978, 0.14681439595, 0.15249977343]
    assert_allclose(curves.estimate, [*estimates, *[np.nan] * 3], rtol=1e-6)
    assert_allclose(curves.se[:6], errors, rtol=1e-6)
    assert ((curves.ci_lower < curves.estimate) & (curves.estimate < curves.ci_upper))[:6].all()
    assert_allclose(selection.average().survival_curves(new[:1], [0, 1e5]).estimate, [1, np.nan])
    of_result = aicext.compare([selection.best]).average()
    with pytest.raises(AicextError, match="Pass strata="):
        of_result.survival_curves(new, [30])
    assert_allclose(of_result.survival_curves(new, [30, 300, 900], strata="surgery"), curves, rtol=1e-6)


def test_averages_weigh_each_models_own_ratios_and_curves(heart):
    selection = aicext.all_subsets(HEART, heart)
    average, new = selection.average(), pd.DataFrame({"age": [8.0], "year": [2.0], "surgery": [0]})
    alone = [aicext.compare([formula], heart) for formula in selection.table.model]
    weights = selection.table.weight.to_numpy()
    curves = pd.concat([each.average().survival_curves(new, [200]) for each in alone])
    mean = weights @ curves.estimate
    se = np.sqrt(weights @ (curves.se**2 + (curves.estimate - mean) ** 2))
    assert_allclose(average.survival_curves(new, [200]).iloc[0, :2], [mean, se])
    age = [
        dict(zip(each.best.model.exog_names, each.best.params, strict=True)).get("age", 0) for each in alone
    ]
    assert average.params.index.tolist() == ["age", "year"]
    assert average.params["age"] == pytest.approx(weights @ age)
    assert "hazard ratio" in str(average.summary(exponentiate=True))
    with pytest.raises(AicextError, match="survival_curves"):
        average.predict(new)


@pytest.mark.parametrize("cluster", [None, "unit"])
def test_leaving_out_is_the_cross_validated_partial_likelihood(cluster):
    data, columns = lifetimes(1, 36), ["a", "b"]
    units, full, expected = data.index if cluster is None else data.unit, peak(data, columns), 0
    for unit in set(units):
        rest = data[units != unit]
        for sign, params in ((1, full), (-1, peak(rest, columns))):
            expected += sign * (partial_llf(data, columns, params) - partial_llf(rest, columns, params))
    selection = aicext.compare([LATE], data, cluster=cluster)
    assert selection.bias("loo")["loo"][0] == pytest.approx(expected, rel=1e-4)
    assert aicext.bias(
        selection.best, cluster=None if cluster is None else data.unit
    ).estimate == pytest.approx(expected, rel=1e-4)


def test_many_rows_are_left_out_without_refitting_all(monkeypatch):
    selection = aicext.compare([LATE], lifetimes(2, 400))
    quick = selection.bias("loo")["loo"][0]
    monkeypatch.setattr("aicext.mell.leave_out._CHEAP_CELLS", 1 << 30)
    assert quick == pytest.approx(aicext.compare([LATE], lifetimes(2, 400)).bias("loo")["loo"][0], rel=5e-3)


def test_the_rest_of_a_selection_works_or_says_why_not():
    data = lifetimes(3, 200)
    selection = aicext.all_subsets(LATE, data)
    assert selection.bias("eic", reps=200, rng=0)["eic"][0] == pytest.approx(
        selection.bias("loo")["loo"][0], rel=0.25
    )
    with pytest.raises(AicextError, match="none can be drawn"):
        selection.bias("parametric")
    for criterion in ("tic", "loo"):
        ranked = aicext.all_subsets(LATE, data, criterion=criterion)
        assert ranked.terms.a[0]
    resampled = selection.bootstrap(30, rng=0)
    assert resampled.coefficients["a"].std() == pytest.approx(selection.average().bse["a"], rel=0.4)
    assert "events" in str(selection.diagnose(rng=0))


def test_what_the_baseline_absorbs_is_aliased_and_a_level_without_events_is_separated():
    data = lifetimes(4).assign(idle=lambda d: ~d.event & (d.index % 2 == 0), north=lambda d: d.s == "north")
    table = aicext.compare([LATE, LATE + " + north", LATE + " + idle"], data).table.set_index("model")
    assert table.k[LATE + " + north"] == 2
    assert "aliased" in table.notes[LATE + " + north"]
    assert "separation" in table.notes[LATE + " + idle"]
    rest = data[~data.idle]
    assert table.llf[LATE + " + idle"] == pytest.approx(partial_llf(rest, ["a", "b"], peak(rest, ["a", "b"])))


def test_rivals_share_strata_risk_sets_and_kind():
    data = lifetimes(5)
    plain = "Surv(start, stop, event) ~ a"
    # PHReg's own rows are at risk at their very start.
    own = sm.PHReg(data.stop, data[["a"]], data.event, data.start, ties="efron").fit()
    for rival, reason in (
        (LATE, "same strata"),
        (own, "response values differ"),
        (aicext.Candidate(plain, family="weibull"), "partial likelihood"),
    ):
        with pytest.raises(IncomparableError, match=reason):
            aicext.compare([plain, rival], data)


@pytest.mark.parametrize("family", [None, "weibull"])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"event": d.event + 1}, r"values 1, 2.*Surv\(stop, status == 2\)"),
        (lambda d: {"event": np.where(d.event, "dead", "alive")}, "status == 'dead'"),
        (lambda d: {"event": False}, "no events"),
        (lambda d: {"stop": d.stop.mask(d.index < 2, -1)}, "'stop' is negative in 2 of 60 rows"),
        (lambda d: {"start": d.start.mask(d.index < 1, 99)}, "before its start in 1 of 60 rows"),
        (lambda d: {"start": d.start.mask(d.index < 1, d.stop)}, "equals its start"),
    ],
)
def test_bad_lifetimes_are_named(change, message, family):
    data = lifetimes(6)
    with pytest.raises(AicextError, match=message):
        aicext.all_subsets("Surv(start, stop, event) ~ a", data.assign(**change(data)), family=family)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sampling_weights": "b"}, "no sampling_weights"),
        ({"freq_weights": "year"}, "freq_weights"),
        ({"fit_kwargs": {"cov_type": "HC0"}}, "cluster="),
        ({"family": sm.families.Poisson()}, "does not take Surv"),
        ({"family": "gompertz"}, "'weibull'"),
    ],
)
def test_settings_that_a_cox_model_lacks_are_refused(keywords, message):
    with pytest.raises(AicextError, match=message):
        aicext.compare([LATE], lifetimes(7), **keywords)


def test_the_dtypes_and_the_order_of_the_rows_do_not_matter():
    data = lifetimes(8)
    odd = data.sample(frac=1, random_state=0).astype({"event": "Int64", "s": "category", "stop": "float32"})
    assert_allclose(*(aicext.all_subsets(LATE, each).table.llf for each in (data, odd)))
