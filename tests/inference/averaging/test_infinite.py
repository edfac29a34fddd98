"""Averages over fits that are separated or at a boundary."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import aicext
from aicext import AicextWarning


def counts(seed, extra_zeros, n=300):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 2)), columns=["x", "z"])
    return data.assign(
        n=rng.poisson(np.exp(0.5 * data.x) * rng.gamma(1, 1, n)) * (rng.random(n) > extra_zeros)
    )


@pytest.fixture(scope="module")
def light():
    """The model without x finds no extra zeros, and has next to no weight."""
    selection = aicext.compare(["n ~ x", "n ~ 1"], counts(0, 0.25), model=sm.ZeroInflatedNegativeBinomialP)
    assert list(selection.table.notes.str.contains("boundary")) == [False, True]
    assert 1e-8 < selection.table.weight[1] < 1e-3
    return selection


@pytest.mark.parametrize("kind", ["full", "conditional"])
def test_a_light_boundary_fit_leaves_the_interval_of_the_mixture(light, kind):
    name, average = "inflate_const", light.average(kind)
    fits = [light.result(row) for row in range(2)]
    centres, errors = np.array([[fit.params[name], fit.bse[name]] for fit in fits]).T
    assert errors[1] > 1000

    def quantile(level):
        return optimize.brentq(
            lambda at: light.table.weight @ stats.norm.cdf(at, centres, errors) - level, -99, 99
        )

    assert list(average.conf_int().loc[name]) == pytest.approx([quantile(0.025), quantile(0.975)], abs=0.03)
    assert "'inflate_const' leave out" in " ".join(average.notes)
    assert np.linalg.eigvalsh(average.cov_params()).min() > 0
    intercepts = [fit.params["Intercept"] for fit in fits]
    assert average.params["Intercept"] == pytest.approx(light.table.weight @ intercepts, abs=1e-7)


def test_a_heavy_boundary_fit_names_what_it_spoils(light):
    with pytest.warns(AicextWarning, match="no finite estimate of 'inflate_const', so"):
        light.subset([False, True]).average().conf_int()


def test_a_boundary_without_an_infinite_coefficient_is_only_noted():
    rng = np.random.default_rng(0)
    data = {"n": rng.binomial(4, 0.5, 100), "x": rng.normal(size=100)}
    average = aicext.all_subsets("n ~ x", data, model=sm.NegativeBinomial).average()
    assert average.bse.max() < 1
    assert "boundary of its range" in " ".join(average.notes)


def test_a_light_separated_fit_does_not_widen_a_prediction():
    # The rival separates the rare level at w = 1, so halfway there its prediction has a vast variance.
    data = counts(0, 0).assign(w=lambda d: (d.index < 2) * 1.0, n=lambda d: d.n * (d.index >= 2))
    selection = aicext.compare(
        ["n ~ x", "n ~ w"], data, family=sm.families.Poisson(), criterion="qaic", c_hat=4
    )
    assert 1e-8 < selection.table.weight[1] < 1e-3
    new = pd.DataFrame({"x": [0.0], "w": [0.02]})
    alone = selection.subset([True, False]).average().get_prediction(new)
    assert selection.average().get_prediction(new).conf_int() == pytest.approx(alone.conf_int(), rel=0.01)
    with pytest.warns(AicextWarning, match="2 of 300 intervals mean nothing"):
        selection.subset([False, True]).average().get_prediction()


@pytest.mark.filterwarnings("ignore:The Identity link")
def test_a_mean_at_zero_under_the_identity_link_has_a_finite_interval():
    rng = np.random.default_rng(1)
    x = rng.normal(size=120)
    data, family = (
        {"x": x, "n": rng.poisson(np.maximum(1 + x, 0))},
        sm.families.Poisson(sm.families.links.Identity()),
    )
    found = aicext.compare(["n ~ x"], data, family=family).average().get_prediction()
    assert found.predicted_mean.min() < 1e-6
    assert found.conf_int()[:, 1] == pytest.approx(found.predicted_mean + 1.96 * found.se_adjusted, rel=1e-4)


def test_a_separated_multinomial_result_predicts_its_own_labels():
    data = pd.DataFrame({"x": np.linspace(-3, 3, 90)})
    data["label"] = np.digitize(data.x, [-1, 1])
    best = aicext.compare(["label ~ x"], data, model=sm.MNLogit).best
    np.testing.assert_allclose(best.predict(data), np.eye(3)[data.label], atol=1e-6)
    assert best.pred_table().trace() == len(data)
