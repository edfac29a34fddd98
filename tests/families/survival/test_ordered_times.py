"""Cox models in which a term orders the times, or nearly, so that the risks span more than floating point."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special

import aicext
from aicext.engines.cox import CoxEngine
from aicext.families.survival.lifetimes import Lifetimes
from aicext.families.survival.partial import PartialLikelihood
from aicext.families.survival.risk_sets import RiskSets
from aicext.search.exact import best
from tests.families.survival.by_hand import lifetimes


def by_definition(data, exog, params):
    """Return Efron's partial likelihood, its gradient and its Hessian, one denominator at a time."""
    start, stop, event, strata = (data[name].to_numpy() for name in ("start", "stop", "event", "s"))
    eta = exog @ params
    llf, gradient, hessian = eta[event].sum(), exog[event].sum(axis=0), 0
    for stratum, time in set(zip(strata[event], stop[event], strict=True)):
        rows = (strata == stratum) & (start < time) & (time <= stop)
        tied = (event & (stop == time))[rows]
        for rank in range(tied.sum()):
            log_risks = eta[rows] + np.log1p(-rank / tied.sum() * tied)
            shares = special.softmax(log_risks)
            deviations = exog[rows] - shares @ exog[rows]
            llf, gradient = llf - special.logsumexp(log_risks), gradient - shares @ exog[rows]
            hessian -= deviations.T * shares @ deviations
    return llf, gradient, hessian


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([1, 100, 3000]), st.booleans())
def test_the_likelihood_and_its_derivatives_follow_their_definition(seed, size, resampled):
    data, rng = lifetimes(seed), np.random.default_rng(seed)
    exog, counts = data[["a", "b", "stop"]].to_numpy(), rng.poisson(1, 60) if resampled else np.ones(60, int)
    risk_sets = RiskSets(Lifetimes.of("stop", data.stop, data.event, data.start + 0.5, data.s), efron=True)
    model = PartialLikelihood(risk_sets, exog, None, np.ones(60))
    # A fit with an ordinary span shares the batch.
    params = np.array([[0.1, 0.2, 0], [*rng.normal(size=2), -size], size * rng.normal(size=3)])
    here = model.batch(exog, np.ones((3, 3), bool), counts.astype(float)).expand(params)
    rows = np.arange(60).repeat(counts)
    for fit, point in enumerate(params):
        llf, gradient, hessian = by_definition(data.iloc[rows], exog[rows], point)
        assert_allclose(here.llf[fit], llf, rtol=1e-10)
        assert_allclose(here.gradient[fit], gradient, atol=1e-7)
        assert_allclose(here.curvature[fit], -hessian, atol=1e-7)
        llf, gradient, _ = by_definition(data, exog, point)
        assert_allclose(model.loglikeobs(point).sum(), llf, rtol=1e-10)
        assert_allclose(model.score_obs(point).sum(axis=0), gradient, atol=1e-7)


def leaking(nobs, noise=0.0):
    rng = np.random.default_rng(nobs)
    data = pd.DataFrame(rng.normal(size=(nobs, 4)), columns=list("abcd"))
    data = data.assign(start=0, s=0, stop=rng.exponential(np.exp(data.a)), event=rng.random(nobs) < 0.8)
    return data.assign(leak=np.log(data.stop) + noise * (data.b + rng.normal(size=nobs)))


@pytest.mark.parametrize("tied", [False, True])
def test_a_term_that_orders_the_times_reaches_its_supremum(tied):
    data = leaking(600)
    data["stop"] = np.ceil(100 * data.stop) if tied else data.stop
    data.loc[data.stop.duplicated(keep=False), "event"] = True
    table = aicext.compare(
        ["Surv(stop, event) ~ stop_", "Surv(stop, event) ~ np.log(stop_)"], data.assign(stop_=data.stop)
    ).table
    # Only the tied events are left in each risk set, and by Efron's rule d of them have the chance 1 / d!.
    assert_allclose(table.llf, -special.gammaln(data.stop.value_counts() + 1).sum(), atol=1e-4)
    assert table.notes.str.contains("separation").all()


def test_a_term_that_nearly_orders_them_has_a_peak_and_survival_curves():
    data = leaking(300, 0.003)
    exog, selection = data[["leak"]].to_numpy(), aicext.compare(["Surv(stop, event) ~ leak"], data)
    slope = optimize.brentq(lambda slope: by_definition(data, exog, [slope])[1][0], -1e4, -1)
    llf, _, hessian = by_definition(data, exog, [slope])
    assert -slope * np.ptp(exog) > 1500
    assert_allclose(selection.table.llf, llf)
    assert_allclose(
        [selection.best.params[0], selection.best.bse[0]], [slope, (-hessian[0, 0]) ** -0.5], 1e-5
    )
    ended = data[data.event].sort_values("stop")
    for _, row in ended.iloc[[5, 120, -5]].iterrows():
        with np.errstate(over="ignore"):
            risks = np.exp(slope * (data.leak - row.leak))
        hazard = sum(1 / risks[data.stop >= time].sum() for time in ended.stop[ended.stop <= row.stop])
        curve = selection.average().survival_curves(pd.DataFrame({"leak": [row.leak]}), [row.stop])
        assert_allclose(curve.estimate, np.exp(-hazard), rtol=1e-4)
        assert 0 < curve.se.iloc[0] < 1


@pytest.mark.parametrize("noise", [0, 0.003])
def test_the_searches_agree_with_fitting_every_model(noise, monkeypatch):
    monkeypatch.setattr(best, "_worth_listing", lambda scorer: 0)
    formula, data = "Surv(stop, event) ~ a + b + c + leak", leaking(80, noise)
    every, found = aicext.all_subsets(formula, data), aicext.best_subsets(formula, data, top=3)
    assert found.exact
    assert len(every) == 16
    assert_allclose(found.table.aic, every.table.aic[:3], atol=1e-4)
    path = aicext.stepwise(formula, data).path
    monkeypatch.setattr(CoxEngine, "ceilings", lambda *_: None)
    assert_allclose(path.aic, aicext.stepwise(formula, data).path.aic, atol=1e-4)
