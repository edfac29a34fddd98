"""Zero-inflated and hurdle models: their highest peak in small samples, and their predictions' errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.genmod.families import links
from statsmodels.tools.numdiff import approx_fprime

import aicext
from aicext.families.counts import NegativeBinomialP
from aicext.families.inflated import Inflated
from aicext.mle.regression import Regression

ZIP, ZINB = sm.ZeroInflatedPoisson, sm.ZeroInflatedNegativeBinomialP


def sample(seed, nobs):
    rng = np.random.default_rng(seed)
    exog = rng.normal(size=(nobs, 3))
    mean = np.exp(rng.normal(0.6, 0.5) + exog @ rng.normal(0, 0.6, 3)) * rng.gamma(2, 0.5, nobs)
    counts = rng.poisson(mean) * (rng.random(nobs) > expit(rng.normal() * exog[:, 0] - 1))
    return pd.DataFrame(exog, columns=list("abc")).assign(y=counts)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("model", "zero"), [(ZINB, None), (ZIP, "~ a"), (HurdleCountModel, "~ a")])
def test_one_model_has_one_number_in_a_small_sample(seed, model, zero):
    data = sample(seed, 25)
    selection = aicext.all_subsets("y ~ a + b" + " + c" * (zero is None), data, model=model, zero=zero)
    table = selection.table
    assert len(table) == 8
    alone = [aicext.compare([label], data, model=model).table.llf[0] for label in table.model]
    assert_allclose(alone, table.llf, atol=1e-4, rtol=0)
    assert_allclose(selection.best.model.loglike(selection.best.params.to_numpy()), table.llf[0], atol=1e-3)


def test_a_zero_part_that_takes_some_zeros_outright_is_found():
    # The three rows with the largest a are zeros. In the limit they cost nothing, and the rest are Poisson.
    data = pd.DataFrame({"a": np.arange(30.0), "y": [0, 1, 2, 1, 0, 3, 1, 2, 1] * 3 + [0] * 3})
    limit = sm.Poisson(data.y[:27], np.ones(27)).fit(disp=0).llf
    table = aicext.compare(["y ~ 1"], data, model=ZIP, zero="~ a").table
    assert_allclose(table.llf[0], limit, atol=1e-5)
    assert "separation" in table.notes[0]


@pytest.mark.parametrize("zero", [None, "~ b"])
@pytest.mark.parametrize("model", [ZINB, HurdleCountModel])
def test_errors_of_predictions_allow_for_both_parts(model, zero):
    data = sample(1, 300)
    best = aicext.compare(["y ~ a"], data, model=model, zero=zero).best
    params = best.params.to_numpy()
    gradient = approx_fprime(params, lambda at: best.model.predict(at)[:4], centered=True)
    expected = np.diag(gradient @ best.cov_params().to_numpy() @ gradient.T) ** 0.5
    assert_allclose(best.get_prediction(data[:4]).se, expected, rtol=1e-4)
    # Predicting must leave the model as it was.
    assert_allclose(best.model.loglike(params), best.llf)


@pytest.mark.parametrize("link", [links.Logit(), links.Probit()], ids=["logit", "probit"])
@pytest.mark.parametrize("digits", [0, 9], ids=["repeated rows", "distinct rows"])
def test_a_large_batch_that_takes_its_zeros_apart_agrees_with_each_fit_alone(link, digits):
    data, rng = sample(0, 300).round(digits), np.random.default_rng(0)
    exog = sm.add_constant(data[["a", "b"]].to_numpy())
    density, designs = Inflated(NegativeBinomialP(), link), (exog, exog[:, ::2], exog[:, :1])
    model = Regression(density, data.y, designs, offset=data.c / 4, freq=rng.integers(3, size=300))
    points = rng.normal(size=(60, 6))
    together = model.batch(points).expand(points)
    assert_allclose(together.llf, model.loglikeobs(points) @ model.freq)
    assert_allclose(together.gradient, [model.freq @ model.score_obs(each) for each in points], atol=1e-9)
    assert_allclose(together.curvature, [-model.hessian(each) for each in points], atol=1e-9)
