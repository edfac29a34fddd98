"""A likelihood made from a constructor's arguments is that of the model which they build."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.base.model import Model
from statsmodels.discrete import count_model, truncated_model
from statsmodels.othermod.betareg import BetaModel

from aicext.families.adapter import Specification, adapter_for

pytestmark = pytest.mark.filterwarnings("ignore")
F = sm.families

# A keyword's value is taken from the data if it names a column.
CASES = [
    (sm.OLS, "y", {}),
    (sm.WLS, "y", {"weights": "w"}),
    (sm.GLM, ["wins", "losses"], {"family": F.Binomial(), "freq_weights": "w"}),
    (sm.GLM, "hits", {"family": F.Poisson(), "exposure": "w", "offset": "z", "freq_weights": "wins"}),
    (sm.Logit, "yes", {"offset": "z"}),
    (sm.Probit, "yes", {}),
    (sm.MNLogit, "grade", {}),
    (sm.Poisson, "hits", {"exposure": "w"}),
    (sm.NegativeBinomial, "hits", {"loglike_method": "nb1"}),
    (sm.NegativeBinomialP, "hits", {}),
    (sm.GeneralizedPoisson, "hits", {}),
    (count_model.ZeroInflatedGeneralizedPoisson, "sparse", {"exog_infl": "one", "inflation": "probit"}),
    (truncated_model.TruncatedLFNegativeBinomialP, "seen", {"p": 1}),
    (truncated_model.HurdleCountModel, "sparse", {"dist": "negbin"}),
    (BetaModel, "share", {"exog_precision": "w", "link": F.links.Probit()}),
]


@pytest.mark.parametrize(("model_class", "response", "keywords"), CASES)
def test_arguments_give_the_models_likelihood_without_the_model(
    data, monkeypatch, model_class, response, keywords
):
    data = data.set_axis(data.index[::-1])
    keywords = {word: data.get(value, value) for word, value in keywords.items()}
    arguments = model_class, data[response], data[["one", "x"]], keywords
    adapter = adapter_for(model_class)
    model = adapter.build(*arguments)
    want = adapter.observations(model)
    with monkeypatch.context() as patch:
        patch.setattr(Model, "__init__", lambda *_, **__: pytest.fail("A model was built."))
        form = adapter.from_arrays(Specification(*arguments))

    # statsmodels' own log likelihood, at the estimates that it is handed.
    params = np.asarray(adapter.fit(model, None, {}).params)
    assert form.regression.maximize().llf[0] == pytest.approx(model.loglike(params), abs=1e-3)
    assert type(form.link) is type(adapter.link(model))
    pd.testing.assert_index_equal(form.observations.labels, want.labels)
    for field in ("response", "measure", "freq", "trials", "nominal", "kept", "source"):
        np.testing.assert_array_equal(getattr(form.observations, field), getattr(want, field))


def test_a_subclass_with_its_own_constructor_is_built(data):
    class Doubled(sm.Poisson):
        def __init__(self, endog, exog):
            super().__init__(2 * endog, exog)

    form = adapter_for(Doubled).from_arrays(Specification(Doubled, data.hits, data[["one"]]))
    assert form.regression is None
    np.testing.assert_array_equal(form.observations.response, 2 * data.hits)
