"""The GLM engine's batches against maxima that are found without any of the package's code."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

from aicext.design import Design
from aicext.engines.choose import engine_for
from aicext.engines.glm.engine import GlmEngine
from aicext.engines.spec import ModelSpec
from tests.engines.glm import oracle

F = sm.families
FAMILIES = {
    "binomial": (F.Binomial(), lambda rng, eta: rng.binomial(1, expit(eta))),
    "poisson": (F.Poisson(), lambda rng, eta: rng.poisson(np.exp(eta))),
    "negative binomial": (F.NegativeBinomial(alpha=1.0), lambda rng, eta: rng.geometric(expit(-eta)) - 1),
    "gamma": (F.Gamma(F.links.Log()), lambda rng, eta: rng.gamma(2, np.exp(eta))),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_every_subset_has_the_maximum_of_the_oracle_and_a_ceiling_above_it(name):
    rng, (family, draw) = np.random.default_rng(0), FAMILIES[name]
    exog, offset = rng.normal(size=(120, 3)) + rng.normal(size=(120, 1)), rng.normal(0, 0.3, 120)
    endog = draw(rng, exog @ [0.4, -0.2, 0] + offset).astype(float)
    data = pd.DataFrame(exog, columns=list("abc")).assign(y=endog, o=offset)
    design = Design.learn(["y ~ a + b + c"], data, environment=(), aligned={"offset": "o"}, search=True)
    engine = engine_for(design, 0, ModelSpec(sm.GLM, family, {"offset": "offset"}))
    assert isinstance(engine, GlmEngine)
    masks = np.array([(True, *held) for held in product([False, True], repeat=3)])
    expected = [oracle.maximum(name, endog, sm.add_constant(exog)[:, mask], offset) for mask in masks]
    assert_allclose(engine.score(masks).llf, expected, rtol=0, atol=1e-6)
    if name in ("binomial", "poisson"):
        ceilings, _ = engine.ceilings(masks[-1], masks)
        assert np.isfinite(ceilings).all()
        assert (ceilings >= expected).all()
