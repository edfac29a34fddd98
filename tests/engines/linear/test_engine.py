from fractions import Fraction
from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import aicext
from aicext.design import Design, capture
from aicext.engines.linear import rss as linear_rss
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.linear.squares import LeastSquares
from aicext.engines.refit import RefitEngine
from aicext.engines.spec import ModelSpec
from aicext.mle.status import Status

SEEDS = st.integers(0, 2**32)
MODELS = [
    (aicext.LinearRegressionModel, {}),
    (aicext.LinearRegressionModel, {"weights": "w"}),
    (aicext.GaussianModel, {}),
    (sm.OLS, {}),
    (sm.WLS, {"weights": "w"}),
    (sm.GLM, {"var_weights": "w", "freq_weights": "f", "offset": "o"}),
]


def frame(seed, nobs=40):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(nobs, 4)), columns=["x", "z", "u", "o"])
    data = data.assign(
        g=np.resize(list("abc"), nobs), w=rng.uniform(0.2, 3, nobs), f=rng.integers(1, 4, nobs)
    )
    return data.assign(total=data.x + data.z, y=data.x + (data.g == "b") + rng.normal(size=nobs))


def engine_of(formula, data, model=aicext.LinearRegressionModel, aligned=None):
    aligned = aligned or {}
    design = Design.learn([formula], data, environment=capture(0, 0), aligned=aligned)
    family = sm.families.Gaussian() if model is sm.GLM else None
    return LinearEngine(design, 0, ModelSpec(model, family, {key: key for key in aligned}))


def every_mask(width):
    return np.array(list(product([False, True], repeat=width)))


def plain_rss(exog, endog, masks):
    return np.array(
        [((endog - exog[:, m] @ np.linalg.lstsq(exog[:, m], endog)[0]) ** 2).sum() for m in masks]
    )


@pytest.mark.parametrize(("model", "aligned"), MODELS)
def test_scores_and_estimates_equal_those_of_refitting(model, aligned):
    engine = engine_of("y ~ g + x + z + total", frame(0), model, aligned)
    masks, oracle = every_mask(5)[1:], RefitEngine.like(engine)
    fast, slow = engine.score(masks), oracle.score(masks)
    assert_allclose(fast.llf, slow.llf, rtol=1e-10)
    assert_array_equal(fast.k, slow.k)
    assert_array_equal(fast.status, slow.status)
    assert engine.nobs == oracle.nobs
    fast, slow = engine.estimates(masks), oracle.estimates(masks)
    assert fast.names == slow.names
    for name in ("params", "cov", "held", "aliased", "df_resid"):
        assert_allclose(getattr(fast, name), getattr(slow, name), atol=1e-9, err_msg=name)


@given(SEEDS)
def test_counts_act_as_repeated_rows(seed):
    data, rng = frame(seed), np.random.default_rng(seed)
    counts = rng.multinomial(55, np.full(40, 1 / 40))
    engine = engine_of("y ~ x + z", data, *MODELS[-1])
    rows, full = data.loc[data.index.repeat(counts)], np.ones((1, 3), dtype=bool)
    exog = sm.add_constant(rows[["x", "z"]])
    fit = sm.WLS(rows.y - rows.o, exog, weights=rows.w).fit()
    density = stats.norm.logpdf(fit.resid, scale=np.sqrt(fit.ssr / 55 / rows.w))
    assert_allclose(engine.score(full, counts.astype(float)).llf, density.sum())
    estimates = engine.estimates(full, counts * 1.0)
    assert_allclose(estimates.params[0], fit.params)
    assert_allclose(estimates.cov[0], fit.cov_params(), atol=1e-12)
    assert_allclose(estimates.dispersion[0], fit.scale)


@given(
    SEEDS, st.sampled_from([1, 8, 60, 3000]), st.sampled_from(["plain", "twins", "copies", "exact", "wide"])
)
def test_every_route_gives_the_rss_of_a_plain_fit(seed, count, kind):
    rng = np.random.default_rng(seed)
    exog = rng.normal(size=(8 if kind == "wide" else 30, 12))
    exog[:, 0] = 1
    if kind in ("twins", "copies"):
        exog[:, 5] = exog[:, 2] - exog[:, 7] + (kind == "twins") * 1e-6 * rng.normal(size=30)
    endog = exog[:, :4].sum(axis=1) + (1e-7 if kind == "exact" else 1) * rng.normal(size=len(exog))
    masks = rng.random((count, 12)) < rng.choice([0.1, 0.5, 0.5, 0.9, 1], 12)
    squares = LeastSquares.of(exog * 10.0 ** rng.integers(-9, 9, 12), endog)
    kept = squares.exog.independent(masks)
    rss = squares.rss(kept)[:40]
    assert_array_equal(kept[:40].sum(axis=1), [np.linalg.matrix_rank(exog[:, m]) for m in masks[:40]])
    assert_allclose(rss, plain_rss(exog, endog, masks[:40]), rtol=1e-6, atol=1e-20)


@pytest.mark.parametrize("gap", [1, 1e-8])
def test_the_neighbours_of_a_wide_model(gap):
    rng = np.random.default_rng(0)
    exog = rng.normal(size=(150, 90))
    exog[:, 1] = exog[:, 2] + gap * exog[:, 1]
    endog = exog[:, :30].sum(axis=1) + rng.normal(size=150)
    masks = (
        (np.arange(90) < 60) ^ np.repeat(np.eye(30, dtype=bool), 3, axis=1) ^ (rng.random((30, 90)) < 0.01)
    )
    assert_allclose(LeastSquares.of(exog, endog).rss(masks), plain_rss(exog, endog, masks), rtol=1e-7)


def test_work_cut_into_small_batches_gives_the_same(monkeypatch):
    rng = np.random.default_rng(0)
    exog, endog, masks = rng.normal(size=(30, 9)), rng.normal(size=30), rng.permutation(every_mask(9))
    monkeypatch.setattr(linear_rss, "_CELLS_PER_BATCH", 200)
    squares, expected = LeastSquares.of(exog, endog), plain_rss(exog, endog, masks)
    assert_allclose(squares.rss(masks), expected)
    assert_allclose(squares.solve(masks)[0], expected)


def test_a_badly_conditioned_polynomial_matches_exact_arithmetic():
    rng = np.random.default_rng(0)
    x = rng.integers(-36, -12, 60) / 4
    endog = np.round(np.sin(x) + 0.01 * rng.normal(size=60), 4)
    exact = np.array([[Fraction(value) ** power for power in range(11)] for value in x])
    exact = np.column_stack([exact, [Fraction(value) for value in endog]])
    cross = exact.T @ exact
    while len(cross) > 1:
        cross = cross[1:, 1:] - np.outer(cross[0, 1:], cross[0, 1:]) / cross[0, 0]
    squares, masks = LeastSquares.of(np.vander(x, 11, increasing=True), endog), every_mask(11)[1024:]
    assert squares.exog.independent().all()
    assert_allclose([squares.rss(masks)[-1], squares.rss(masks[-1:])[0]], float(cross[0, 0]), rtol=1e-6)


def test_perfect_and_saturated_fits_are_flagged():
    data = frame(0).assign(y=lambda data: 1e6 + 2 * data.x)
    engine, masks = engine_of("y ~ x + z", data), np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]], dtype=bool)
    scores = engine.score(masks)
    assert scores.status.tolist() == [Status.PERFECT_FIT, Status.OK, Status.OK]
    assert np.isnan(scores.llf).tolist() == [True, False, False]
    assert np.isnan(engine.estimates(masks).params).all(axis=1).tolist() == [True, False, False]
    few = engine_of("y ~ x + z + u", frame(0, nobs=3)).score(np.ones((1, 4), dtype=bool))
    assert (few.k[0], few.status[0]) == (4, Status.PERFECT_FIT | Status.ALIASED)


def test_the_rows_are_read_once_and_never_gathered(monkeypatch):
    engine, passes, reduce = engine_of("y ~ g + x", frame(0), *MODELS[-1]), [], Design.reduce
    monkeypatch.setattr(Design, "reduce", lambda *arguments: passes.append(1) or reduce(*arguments))
    monkeypatch.delattr(Design, "exog")
    engine.score(every_mask(3))
    engine.estimates(every_mask(3))
    assert (engine.nobs, len(passes)) == (frame(0).f.sum(), 1)


def test_blocks_of_rows_merge():
    data = frame(0)
    columns = [data[name].to_numpy(float) for name in (["x", "z"], "y", "o", "w", "f")]
    whole = LeastSquares.of(*columns)
    merged = LeastSquares.of(*(c[:7] for c in columns)).merge(LeastSquares.of(*(c[7:] for c in columns)))
    for name in ("rows", "nobs", "log_weights", "offset_squares"):
        assert_allclose(getattr(merged, name), getattr(whole, name))
    assert_allclose(merged.rss(every_mask(2)), whole.rss(every_mask(2)))


@pytest.mark.parametrize(
    ("spec", "served"),
    [
        (ModelSpec(sm.GLM), True),
        (ModelSpec(sm.GLM, sm.families.Gaussian(), {"offset": "o"}), True),
        (ModelSpec(sm.GLM, sm.families.Gaussian(sm.families.links.Log())), False),
        (ModelSpec(sm.GLM, sm.families.Poisson(sm.families.links.Identity())), False),
        (ModelSpec(sm.GLM, None, {"exposure": "e"}), False),
        (ModelSpec(sm.OLS, None, {"weights": "w"}), False),
        (ModelSpec(aicext.GaussianModel, model_kwargs={"scale": 1}), False),
        (ModelSpec(sm.GLS), False),
    ],
)
def test_it_serves_only_what_least_squares_solves(spec, served):
    assert LinearEngine.serves(spec) is served


def test_a_family_class_is_refused_and_not_taken_for_least_squares():
    with pytest.raises(aicext.AicextError, match="an instance"):
        aicext.all_subsets("y ~ x", frame(0), family=sm.families.Gaussian)
