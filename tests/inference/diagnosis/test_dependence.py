"""The check for serial correlation: it sees a series, and is not fooled by sorting or by fitting."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import signal, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.stats.stattools import durbin_watson

import aicext
from aicext.inference.diagnosis.context import CheckContext
from aicext.inference.diagnosis.dependence import dependence

MODELS = {
    "y": {},
    "event": {"family": sm.families.Binomial()},
    "count": {"model": sm.NegativeBinomial},
    "amount": {"family": sm.families.Gamma(sm.families.links.Log())},
    "grade": {"model": OrderedModel},
    "label": {"model": aicext.CategoricalModel},
}


def rows(seed, memory=0.0, n=300):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    noise = signal.lfilter([np.sqrt(1 - memory**2)], [1, -memory], rng.normal(size=n))
    level, grade = stats.norm.cdf(noise), np.digitize(x / 2 + noise, [-0.5, 0.5])
    return pd.DataFrame(
        {
            "x": x,
            "g": rng.integers(3, size=n),
            "block": np.arange(n) // 10,
            "y": x + noise,
            "event": (level < stats.logistic.cdf(x - 1)) * 1,
            "count": stats.nbinom.ppf(level, 3, 3 / (3 + np.exp(1 + x / 2))),
            "amount": stats.gamma.ppf(level, 3) * np.exp(x / 2),
            "grade": pd.Categorical(grade, ordered=True),
            "label": np.array(["b", "c", "a"])[grade],
        }
    )


def verdict(*arguments, **options):
    return dependence(CheckContext(aicext.compare(*arguments, **options)._ranking))


def test_the_value_is_what_durbin_and_watson_measure():
    data = sm.datasets.macrodata.load_pandas().data
    fit = smf.ols("unemp ~ infl + tbilrate", data).fit()
    for found in (verdict([fit]), verdict(["unemp ~ infl + tbilrate"], data)):
        assert found.ok is False
        assert found.value == pytest.approx(1 - durbin_watson(fit.resid) / 2, abs=0.03)


@pytest.mark.parametrize("left", MODELS)
def test_a_series_is_seen_and_a_sorted_sample_is_not(left):
    formulas, data = [f"{left} ~ x + C(g)"], rows(0)
    for memory in (0.8, -0.8):
        assert verdict(formulas, rows(0, memory), **MODELS[left]).ok is False
    assert verdict(formulas, data, **MODELS[left]).ok
    assert verdict(formulas, data.sort_values("x"), **MODELS[left]).ok
    for by_response in (data.sort_values(left, ascending=False), data.sort_values(["g", left])):
        found = verdict(formulas, by_response, **MODELS[left])
        assert found.ok is None
        assert "sorted by the response" in found.message


def test_a_series_that_only_grows_is_still_a_series():
    data = pd.DataFrame({"year": np.arange(60), "y": np.exp(np.arange(60) / 20)})
    assert verdict(["y ~ year"], data).ok is False
    assert verdict(["y ~ 1"], data.set_axis(pd.date_range("2000", periods=60))).ok is False


def test_rare_events_raise_few_alarms():
    rng = np.random.default_rng(0)
    samples = ({"y": (rng.random(150) < 0.12) * 1} for _ in range(60))
    assert sum(verdict(["y ~ 1"], data, **MODELS["event"]).ok is False for data in samples) <= 2


def test_the_effects_of_pairs_are_no_negative_correlation():
    data = rows(1, n=200).assign(pair=np.arange(200) // 2)
    data["y"] += 3 * np.random.default_rng(5).normal(size=100)[data.pair]
    assert verdict(["y ~ x"], data).ok is False
    assert verdict(["y ~ x + C(pair)"], data).ok
    assert verdict(["y ~ x"], data, model=sm.MixedLM, groups="pair").ok


def test_clusters_are_told_from_what_crosses_them():
    data = rows(2)
    data["y"] += np.random.default_rng(5).normal(size=30)[data.block]
    for arranged in (data, data.sample(frac=1, random_state=0)):
        found = verdict(["y ~ x"], arranged, cluster="block")
        assert found.ok is False
        assert "Within a cluster" in found.message
        assert verdict(["y ~ x"], arranged, cluster="block", criterion="loo").ok
    assert "different clusters" in verdict(["y ~ x"], rows(2, 0.8), cluster="g").message


def test_series_and_survival_models_use_their_own_residuals():
    data = rows(3, 0.8)
    for order, ok in [(0, False), (1, True)]:
        series = (data.y - data.x).to_numpy()
        assert verdict([sm.tsa.ARIMA(100 + series.cumsum(), order=(order, 1, 0)).fit()]).ok is ok
        assert verdict([sm.tsa.AutoReg(series, order).fit()]).ok is ok
    for frame, ok in [(data, False), (rows(3), True), (rows(3).sort_values("amount"), None)]:
        assert verdict([smf.phreg("amount ~ x", frame).fit()]).ok is ok


def test_there_may_be_nothing_to_correlate():
    table = {"n": np.arange(10, 130, 10), "cell": list("abcdefghijkl")}
    assert verdict(["n ~ C(cell)"], table, family=sm.families.Poisson()).ok is None
    assert verdict(["y ~ x"], rows(0, n=6)).ok is None
    assert verdict(["event ~ x"], rows(0).assign(f=2), freq_weights="f", **MODELS["event"]).ok is None
