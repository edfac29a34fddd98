"""One rule for a perfect fit, where the response is the small difference of two large columns."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import aicext

F, L = sm.families, sm.families.links
MODELS = {
    "linear": {},
    "log link": {"family": F.Gaussian(L.Log())},
    "gamma": {"family": F.Gamma(L.Log())},
    "mixed": {"model": sm.MixedLM, "model_kwargs": {"groups": "g"}},
}


def trips(keywords, noise):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 1e4, 60), rng.uniform(1, 3, 60)
    y = duration + noise * rng.normal(size=60)
    y = np.exp(y) if "family" in keywords else y
    return pd.DataFrame({"y": y, "start": start, "end": start + duration, "g": np.arange(60) % 6})


@pytest.mark.parametrize("keywords", MODELS.values(), ids=MODELS)
def test_residuals_at_the_rounding_of_the_columns_are_a_perfect_fit(keywords):
    data = trips(keywords, noise=0)
    with pytest.warns(aicext.AicextWarning, match="perfectly"):
        selection = aicext.all_subsets("y ~ start + end", data, **keywords)
    assert "y ~ start + end" not in selection.table.model.tolist()
    with pytest.raises(aicext.AicextError, match="perfectly"):
        aicext.compare(["y ~ start + end"], data, **keywords)


@pytest.mark.parametrize("keywords", MODELS.values(), ids=MODELS)
def test_true_residuals_beside_such_columns_are_scored(keywords):
    data = trips(keywords, noise=0.05)
    table = aicext.compare(
        ["y ~ start + end", "y ~ I(start - 1.7e9) + I(end - start)"], data, **keywords
    ).table
    assert table.llf[0] == pytest.approx(table.llf[1], abs=1e-3)


def test_a_fitted_glm_is_held_to_the_same_rule():
    data, family = trips({"family": None}, noise=0), F.Gaussian(L.Log())
    result = sm.GLM(data.y, sm.add_constant(data[["start", "end"]]), family=family).fit()
    with pytest.raises(aicext.FitError, match="perfectly"):
        aicext.likelihood(result)
