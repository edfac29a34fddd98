"""The means of truncated and hurdle counts, against sums over SciPy's probabilities."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.discrete.truncated_model import (
    HurdleCountModel,
    TruncatedLFNegativeBinomialP,
    TruncatedLFPoisson,
)

import aicext


def counts(overdispersed):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 400))
    mean = np.exp(0.7 + 0.3 * x)
    y = rng.negative_binomial(mean, 0.5) if overdispersed else rng.binomial(6, mean / 6.5)
    return pd.DataFrame({"x": x, "z": z, "o": z / 10, "y": y})


def fitted(model, data, keywords=None, **model_kwargs):
    return aicext.compare(["y ~ x"], data, model=model, model_kwargs=model_kwargs, **(keywords or {}))


def mean_above(cut, mean, alpha, p):
    size, values = mean ** (2 - p) / alpha, np.arange(cut + 1, 300)[:, None]
    chances = stats.nbinom.pmf(values, size, size / (size + mean))
    return (values * chances).sum(axis=0) / chances.sum(axis=0)


@pytest.mark.parametrize("cut", [0, 1])
@pytest.mark.parametrize("p", [1, 2])
def test_a_truncated_negative_binomial(p, cut):
    data = counts(True).query("y > @cut")
    selection = fitted(TruncatedLFNegativeBinomialP, data, {"offset": "o"}, p=p, truncation=cut)
    best = pickle.loads(pickle.dumps(selection.best))
    intercept, slope, alpha = best.params
    expected = mean_above(cut, np.exp(intercept + slope * data.x + data.o).to_numpy(), alpha, p)
    assert_allclose(best.predict(data), expected)
    assert_allclose(selection.average().predict(data), expected)


@pytest.mark.parametrize("zero", [None, "~ z"])
def test_a_hurdle_whose_variance_is_proportional_to_its_mean(zero):
    data = counts(True)
    selection = fitted(HurdleCountModel, data, {"zero": zero}, dist="negbin", p=1)
    first, second, intercept, slope, alpha = selection.best.params
    expected = mean_above(0, np.exp(intercept + slope * data.x).to_numpy(), alpha, 1)
    expected *= stats.poisson.sf(0, np.exp(first + second * (data.z if zero else data.x)))
    assert_allclose(selection.best.predict(data), expected)
    assert_allclose(selection.average().predict(data), expected)


@pytest.mark.parametrize("cut", [None, 0, 1])
def test_at_the_poisson_limit_errors_are_those_of_the_poisson(cut):
    data = counts(False)
    if cut is None:
        pair = [fitted(HurdleCountModel, data, dist=dist) for dist in ("negbin", "poisson")]
    else:
        models = TruncatedLFNegativeBinomialP, TruncatedLFPoisson
        pair = [fitted(model, data[data.y > cut], truncation=cut) for model in models]
    assert "boundary" in pair[0].table.notes[0]
    assert_allclose(*(each.average().effects("x", kind="slope") for each in pair), rtol=1e-3)
    assert_allclose(*(each.average().get_prediction(data[:3]).se_mean for each in pair), rtol=1e-3)
    if cut:
        with pytest.raises(aicext.AicextError, match="TruncatedLFPoisson"):
            pair[0].best.get_prediction(data[:3])
    else:
        assert_allclose(*(each.best.get_prediction(data[:3]).se for each in pair), rtol=1e-3)


@pytest.mark.parametrize("model", [TruncatedLFPoisson, HurdleCountModel])
def test_marginal_effects_and_distributions_name_the_way_out(model):
    data = counts(False)
    data = data if model is HurdleCountModel else data[data.y > 0]
    best = fitted(model, data).best
    with pytest.raises(AttributeError, match='kind="slope"'):
        best.get_margeff()
    slope = (best.predict(data.assign(x=data.x + 1e-6)) - best.predict(data)).mean() / 1e-6
    assert_allclose(aicext.compare([best]).average().effects("x", kind="slope").estimate, slope, rtol=1e-4)
    with pytest.raises(AttributeError, match='which="prob"'):
        best.get_distribution()
    assert_allclose(best.predict(which="prob", y_values=np.arange(40)).sum(axis=1), 1)
