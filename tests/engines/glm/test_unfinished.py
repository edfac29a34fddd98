"""Ceilings from unfinished fits, and the stepwise paths that rest on them, against finished fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import aicext
from tests.engines.masks import engine_and_masks

MEANS_AND_SIZES = {"counts": (2, 2), "huge counts": (1e6, 0.3), "Poisson counts": (2, 1e6)}
MODELS = dict.fromkeys(MEANS_AND_SIZES, sm.NegativeBinomial)
MODELS |= {"ordered": OrderedModel, "multinomial": sm.MNLogit, "beta": BetaModel}
seeds, distances = st.integers(0, 10**6), st.sampled_from([1e-1, 1e-4])


def frame(kind, seed, distance, nobs=80):
    """Four columns, a near copy of the first, and a level so rare that it often separates."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(nobs, 4))).add_prefix("x")
    data = data.assign(near=data.x0 + distance * rng.normal(size=nobs), rare=np.arange(nobs) < 3)
    eta = (data.x0 + 0.5 * data.x1).to_numpy()
    if kind in MEANS_AND_SIZES:
        mean, size = MEANS_AND_SIZES[kind]
        return data.assign(y=rng.poisson(mean * np.exp(eta / 2) * rng.gamma(size, 1 / size, nobs)))
    if kind == "beta":
        return data.assign(y=rng.beta(1 + 8 * expit(eta), 1 + 8 * expit(-eta)))
    return data.assign(y=np.digitize(eta + rng.logistic(size=nobs), [-1, 1]))


@pytest.mark.parametrize("kind", MODELS)
@settings(max_examples=5)
@given(seeds, distances)
def test_ceilings_lie_just_above_the_finished_fits(kind, seed, distance):
    engine, masks = engine_and_masks("y ~ .", frame(kind, seed, distance), model=MODELS[kind])
    ceilings, k = engine.ceilings(masks[seed % len(masks)], masks)
    finished = engine.score(masks)
    assert (ceilings >= finished.llf).all()
    assert np.median(ceilings - finished.llf) < 0.01
    assert_array_equal(k, finished.k)


@pytest.mark.parametrize("kind", MODELS)
@settings(max_examples=5)
@given(seeds, distances, st.sampled_from(["both", "forward"]))
def test_stepwise_walks_as_it_would_on_the_table_of_all_subsets(kind, seed, distance, direction):
    data = frame(kind, seed, distance)
    every = aicext.all_subsets("y ~ .", data, model=MODELS[kind])
    held, aic = every.terms.to_numpy(), every.table.aic.to_numpy()
    rows = [(held == (direction == "both")).all(axis=1).argmax()]
    while True:
        here = held[rows[-1]]
        moves = ((held != here).sum(axis=1) == 1) & ((held >= here).all(axis=1) | (direction == "both"))
        # The table is sorted, so the first move is the best.
        if not moves[: rows[-1]].any():
            break
        rows.append(moves.argmax())
    found = aicext.stepwise("y ~ .", data, model=MODELS[kind], direction=direction)
    assert_allclose(found.path.aic, aic[rows], atol=1e-5, rtol=0)
