import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

import aicext
from aicext import kl_divergence

HALF_LOG = np.log(2 * np.pi) / 2
GAP = stats.rv_histogram(([1, 0, 1], [0, 1, 2, 3]))


def under_standard_normal(truth):
    return HALF_LOG + truth.moment(2) / 2 - truth.entropy()


@pytest.mark.parametrize(
    ("truth", "model", "expected"),
    [
        (stats.norm(1e6, 2e-3), stats.norm(1e6 + 1e-3, 1e-3), (4 + 1 - 1) / 2 - np.log(2)),
        (stats.norm(), stats.norm(), 0),
        (stats.cauchy(1, 2), stats.cauchy(0, 5), np.log((49 + 1) / 40)),
        (stats.norm(1000), stats.laplace(), 1000 + np.log(2) - HALF_LOG - 0.5),
        (stats.t(2.1), stats.norm(), under_standard_normal(stats.t(2.1))),
        (stats.lognorm(3), stats.norm(), under_standard_normal(stats.lognorm(3))),
        (stats.beta(0.3, 0.3), stats.uniform(), -stats.beta(0.3, 0.3).entropy()),
        (stats.gamma(0.2), stats.expon(), 0.2 - stats.gamma(0.2).entropy()),
        (stats.uniform(), stats.uniform(0, 3), np.log(3)),
        (stats.poisson(3), stats.poisson(5), 3 * np.log(3 / 5) + 2),
        (stats.poisson(1e6), stats.poisson(1.001e6), 1e3 - 1e6 * np.log(1.001)),
        (stats.bernoulli(0.2), {1: 0.5, 0: 0.5}, special.rel_entr([0.2, 0.8], 0.5).sum()),
        (stats.bernoulli(1), {1: 1.0}, 0),
        ({0: 0.5, 2: 0.5, 7.5: 0}, stats.poisson(1), 1 - np.log(2) / 2),
        (pd.Series({"a": 0.2, "b": 0.8}), {"b": 0.6, "a": 0.4}, stats.entropy([0.2, 0.8], [0.4, 0.6])),
        (stats.rv_discrete(values=([1, 5], [0.5, 0.5])), {1: 0.25, 5: 0.25, 9: 0.5}, np.log(2)),
    ],
)
def test_closed_forms(truth, model, expected):
    assert kl_divergence(truth, model) == pytest.approx(expected, rel=2e-5, abs=1e-9)


@pytest.mark.parametrize(
    ("truth", "model"),
    [
        (stats.cauchy(), stats.norm()),
        (stats.t(2), stats.norm(5, 100)),
        (stats.cauchy(), stats.laplace()),
        (stats.laplace(), stats.gumbel_r()),
        (stats.norm(100), stats.expon()),
        (stats.uniform(0, 3), GAP),
        (stats.yulesimon(1), stats.geom(0.5)),
        (stats.poisson(1), stats.binom(500, 0.002)),
        (stats.poisson(1), {0: 0.5, 1: 0.5}),
        ({"a": 0.5, "b": 0.5}, {"a": 1.0}),
        (stats.poisson(3), stats.norm()),
        (stats.norm(), stats.poisson(3)),
    ],
)
def test_infinite(truth, model):
    assert kl_divergence(truth, model) == np.inf


def test_fitted_results_stand_for_their_distributions():
    data = pd.DataFrame({"y": [1, 2, 2, 4, 6, 9], "label": list("aaabbc")})
    shape, _, scale = stats.gamma.fit(data.y, floc=0)
    pairs = [
        (aicext.compare("y ~ 1", data).best, stats.norm(4, data.y.std(ddof=0))),
        (sm.OLS(data.y, np.ones(6)).fit(), stats.norm(4, data.y.std(ddof=0))),
        (aicext.CauchyModel(data.y, loc=1, scale=3).fit(), stats.cauchy(1, 3)),
        (aicext.compare("y ~ 1", data, family=sm.families.Poisson()).best, stats.poisson(4)),
        (aicext.compare("y ~ 1", data, family=sm.families.Gamma()).best, stats.gamma(shape, scale=scale)),
        (aicext.all_distributions(data.y, "expon").best, stats.expon(scale=4)),
        (aicext.CategoricalModel(data.label).fit(), {"a": 1 / 2, "b": 1 / 3, "c": 1 / 6}),
        (sm.Logit(1.0 * (data.y > 4), np.ones(6)).fit(disp=0), stats.bernoulli(1 / 3)),
    ]
    for result, distribution in pairs:
        assert kl_divergence(result, distribution) < 1e-8
        assert kl_divergence(distribution, result) < 1e-8


@pytest.mark.parametrize(
    ("truth", "message"),
    [
        (stats.t, "frozen"),
        (stats.norm([0, 1]), "one number each"),
        ({"a": 65, "b": 35}, "Divide counts"),
        (sm.OLS([1.0, 3, 2, 5], sm.add_constant([1, 2, 3, 4])).fit(), "has regressors"),
    ],
)
def test_refusals(truth, message):
    with pytest.raises(aicext.AicextError, match=message):
        kl_divergence(truth, stats.norm())
