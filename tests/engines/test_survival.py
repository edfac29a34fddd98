"""The quick fits of survival models against plain refitting, and against the definition."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import aicext
from aicext.engines.refit import RefitEngine
from tests.engines.masks import engine_and_masks
from tests.families.survival.by_hand import lifetimes, partial_llf, peak

SIDES = ["Surv(stop, event) ~ ", "Surv(start, stop, event) ~ ", "Surv(start, stop, event) ~ strata(s) + "]


@settings(max_examples=16, deadline=None, derandomize=True)
@given(
    st.integers(0, 1000),
    st.sampled_from(SIDES),
    st.sampled_from([None, None, "weibull", "lognormal", "loglogistic"]),
    st.sampled_from(["year", "I(a - 2 * b)", "I(a * 1e-9 + 1)"]),
    st.sampled_from([None, "shift"]),
    st.booleans(),
)
def test_scores_and_estimates_are_those_of_refits(seed, side, family, term, offset, resampled):
    data = lifetimes(seed, 90)
    engine, masks = engine_and_masks(f"{side}a + b + g + {term}", data, family=family, offset=offset)
    counts = np.random.default_rng(seed).poisson(size=90).astype(float) if resampled else None
    plain = RefitEngine.like(engine)
    quick, slow = engine.score(masks, counts), plain.score(masks, counts)
    assert_allclose(quick.llf, slow.llf, atol=1e-6, rtol=0)
    assert (quick.k.tolist(), quick.status.tolist()) == (slow.k.tolist(), slow.status.tolist())
    if "1e-9" not in term:
        quick, slow = engine.estimates(masks[::2], counts), plain.estimates(masks[::2], counts)
        assert_allclose(quick.params, slow.params, atol=1e-5, rtol=1e-5)
        assert_allclose(quick.cov, slow.cov, atol=1e-6, rtol=1e-3)
        assert (quick.aliased == slow.aliased).all()


@pytest.mark.parametrize("family", ["exponential", "weibull"])
def test_lifetimes_without_late_entry_take_the_quick_path_to_the_same_peaks(family):
    engine, masks = engine_and_masks(SIDES[0] + "a + b + g + year", lifetimes(0, 200), family=family)
    assert_allclose(engine.score(masks).llf, RefitEngine.like(engine).score(masks).llf, atol=1e-7, rtol=0)


def test_cox_scores_are_the_maxima_of_the_definition():
    data = lifetimes(9)
    selection = aicext.all_subsets(SIDES[2] + "a + b + year", data)
    for row, llf in enumerate(selection.table.llf):
        columns = [name for name in ("a", "b", "year") if selection.terms[name][row]]
        assert llf == pytest.approx(
            partial_llf(data, columns, peak(data, columns) if columns else []), abs=1e-6
        )


@pytest.mark.parametrize("side", SIDES)
def test_cox_ceilings_hold_and_are_close(side):
    engine, masks = engine_and_masks(side + "a + b + g + year", lifetimes(10, 1500))
    llf, slack = engine.score(masks).llf, []
    for parent in masks:
        ceilings, k = engine.ceilings(parent, masks)
        assert (ceilings >= llf).all()
        assert (k == engine.score(masks).k).all()
        slack.append(np.sort(ceilings - llf)[1])
    assert np.median(slack) < 0.1


@pytest.mark.parametrize(("side", "family"), [(SIDES[0], None), (SIDES[0], "weibull"), (SIDES[2], None)])
def test_the_three_searches_agree(side, family):
    data, formula = lifetimes(11, 300), side + "a * b + g + year + start + s + unit"
    every = aicext.all_subsets(formula, data, family=family).table
    best = aicext.best_subsets(formula, data, family=family, top=5)
    assert best.exact
    assert_allclose(best.table.aic, every.aic[:5], atol=1e-6, rtol=0)
    assert aicext.stepwise(formula, data, family=family).table.aic[0] == pytest.approx(every.aic[0])
