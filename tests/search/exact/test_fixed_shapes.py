"""Searches of negative binomial and Gamma models at fixed shapes, against every subset."""

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import aicext
from aicext.search.exact import best
from aicext.search.exact.glm import search as glm
from aicext.search.exact.glm import shapes
from aicext.search.protocol import Clock
from tests.search.exact.harsh import MODELS, RIGHT_SIDES, frame
from tests.search.exact.test_glm_relaxation import CRITERIA, RULES
from tests.search.exact.test_local import set_up

pytestmark = pytest.mark.filterwarnings("ignore::aicext.AicextWarning")
GAMMA = sm.families.Gamma(sm.families.links.Log())
WITH_SHAPES = [
    *map(MODELS.get, ["negative binomial", "no overdispersion", "a few huge counts", "gamma"]),
    ("count", {"model": sm.NegativeBinomialP, "offset": "shift"}),
    ("I(huge * count * 10**6)", {"model": sm.NegativeBinomial}),
    ("I(amount ** 6)", {"family": GAMMA, "freq_weights": "times", "offset": "shift"}),
]
problems = [
    st.integers(0, 10**6),
    st.sampled_from([30, 80, 400]),
    st.sampled_from([*RIGHT_SIDES, "0 + a + b + c + d + is_p + is_q"]),
    st.sampled_from(WITH_SHAPES),
]


@settings(max_examples=10)
@given(*problems, st.sampled_from([0.2, 1.0, 20.0]))
def test_every_model_has_a_ceiling_at_some_fixed_shape(seed, nobs, right, model, height):
    scorer, rules = set_up(f"{model[0]} ~ {right}", frame(np.random.default_rng(seed), nobs), **model[1])
    scored = scorer(best.BestSubsets(rules, 1, None, None).subsets)
    columns = scorer.design.column_masks(scored.masks)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shapes, "_HEIGHT", height)
        # The grid may be made around any model.
        grid = shapes.fixed_shapes(
            scorer.engine.full_regression(), columns[seed % len(columns)], scored.llf.min()
        )
    fixed = [shape.regression.maximize(masks=columns).llf for shape in grid]
    assert (
        np.max([shape.to_llf(llf) for shape, llf in zip(grid, fixed, strict=True)], axis=0) >= scored.llf
    ).all()
    assert np.any(
        [llf >= shape.from_llf(scored.llf) for shape, llf in zip(grid, fixed, strict=True)], axis=0
    ).all()


@pytest.fixture
def _always_fix(monkeypatch):
    monkeypatch.setattr(best, "_worth_listing", lambda scorer: 0)
    monkeypatch.setattr(glm, "_TERMS_WORTH_FIXED_SHAPES", 1)


@pytest.mark.usefixtures("_always_fix")
@settings(max_examples=14)
@given(
    *problems,
    *map(st.sampled_from, (RULES, CRITERIA, [{"top": 1}, {"top": 7}, {"delta": 2.5}], [10, np.inf])),
)
def test_the_search_equals_enumeration(seed, nobs, right, model, rules, criterion, head, rows_for_envelope):
    formula, data = f"{model[0]} ~ {right}", frame(np.random.default_rng(seed), nobs)
    keywords = {"criterion": criterion, **model[1], **rules}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(glm, "_ROWS_PER_COLUMN_FOR_AN_ENVELOPE", rows_for_envelope)
        # The search begins from the smallest models, so that its bounds must let the best ones through.
        patch.setattr(best.LocalSearch, "start", start_from_small_models)
        patch.setattr(best.LocalSearch, "keep_pace", lambda self: None)
        found = aicext.best_subsets(formula, data, **head, **keywords)
    every = aicext.all_subsets(formula, data, **keywords)
    expected = every._ranking.value[: head["top"]] if "top" in head else every.subset(**head)._ranking.value
    assert found.exact
    assert_allclose(found._ranking.value, expected, atol=1e-4)


def start_from_small_models(local):
    subsets = best.BestSubsets(local._rules, 1, None, None).subsets
    local._fit(subsets[np.argsort(subsets.sum(axis=1))[:7]])


@pytest.mark.usefixtures("_always_fix")
@pytest.mark.parametrize("name", ["negative binomial", "gamma"])
@pytest.mark.parametrize("rounds", [1, 3])
def test_the_gap_at_a_time_limit_covers_what_was_missed(name, rounds, monkeypatch):
    left, keywords = MODELS[name]
    formula, data = f"{left} ~ {RIGHT_SIDES[2]}", frame(np.random.default_rng(3), 400)
    begun = []
    monkeypatch.setattr(best.LocalSearch, "start", start_from_small_models)
    monkeypatch.setattr(best.LocalSearch, "keep_pace", lambda self: begun.append(1))
    monkeypatch.setattr(best.LocalSearch, "match_stepwise", lambda self: None)
    monkeypatch.setattr(Clock, "expired", lambda self: len(begun) >= rounds)
    found = aicext.best_subsets(formula, data, top=1, **keywords)
    assert 0 < found.gap < np.inf
    assert found.table.aic[0] - found.gap <= aicext.all_subsets(formula, data, **keywords).table.aic[0]
