"""The local search: its moves, its guesses, and what a search that runs out of time returns."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import aicext
from aicext.engines.glm.engine import GlmEngine
from aicext.engines.linear.engine import LinearEngine
from aicext.search import protocol
from aicext.search.exact import best, local
from aicext.search.exact.general import branch_and_bound
from aicext.search.exact.local import LocalSearch
from aicext.search.exact.shortlist import Shortlist
from aicext.search.protocol import Clock
from aicext.search.swaps import Groups, GuessedPosition

pytestmark = pytest.mark.filterwarnings("ignore::aicext.AicextWarning")


def frame(seed, nobs=150):
    """a and b matter only together, so a forward search misses them, and c stands in for d + e."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(nobs, 7)), columns=list("abcdefh"))
    data = data.assign(
        b=data.a + 0.1 * data.b, c=data.d + data.e + data.c / 2, g=rng.choice(list("uvw"), nobs)
    )
    signal = 8 * (data.a - data.b) + (data.d + data.e) / 2
    return data.assign(
        y=signal + rng.normal(size=nobs),
        event=1 * (signal > rng.logistic(size=nobs)),
        count=rng.poisson(np.exp(signal / 2) * rng.gamma(4, 0.25, nobs)),
        time=rng.exponential(np.exp(signal)),
        w=rng.uniform(0.5, 2, nobs),
    )


def set_up(formula, data, **keywords):
    (group,) = aicext.stepwise(formula, data, direction="forward", **keywords)._ranking.problem.groups
    return group.scorer(aicext.criteria.CRITERIA["aic"]), group.search.rules


TERMS = "a + b + c + d + e + f + h + g"
RULES = [
    {},
    {"exclusive": [("a", "c"), ("d", "g")], "keep": "f"},
    {"requires": {"a": "b", "b": "a", "c": "d"}, "max_terms": 5},
    {"min_terms": 4, "max_terms": 4},
]


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from(RULES))
def test_the_table_holds_the_allowed_moves_and_their_least_squares_fits(seed, keywords):
    scorer, rules = set_up(f"y ~ {TERMS} + d:g", frame(seed), **keywords)
    subsets, groups = best.BestSubsets(rules, 1, None, None).subsets, Groups(scorer, rules)
    here = GuessedPosition(
        scorer,
        groups,
        start := scorer(subsets[[seed % len(subsets)]]),
        scorer.engine.surrogate(start.masks[0]),
    )
    for _ in range(3):
        going, coming, allowed = groups.moves(here.held)
        masks = here.after(going[:, None], coming)
        assert_array_equal(allowed, rules.allows(masks) & (masks != here.mask).any(axis=2))
        values = here.values(going, coming, allowed)
        exact = allowed & np.array([*(len(own) == 1 for own in groups.columns), True])[coming]
        exact[-1] = allowed[-1]
        assert_allclose(values[exact], scorer(masks[exact]).value, atol=0.01)
        row, column = np.argwhere(allowed)[seed % allowed.sum()]
        here.move(going[row], coming[column], values[row, column])
        assert_allclose(here.value, scorer(here.mask[None]).value, atol=0.01)


def test_it_swaps_its_way_past_a_decoy():
    rng = np.random.default_rng(2)
    data = pd.DataFrame(rng.normal(size=(60, 300))).add_prefix("x")
    signal = data.x10 + data.x100 + data.x200
    data = data.assign(x0=signal + 0.7 * rng.normal(size=60), y=signal + 0.05 * rng.normal(size=60))
    scorer, rules = set_up("y ~ .", data, max_terms=3)
    assert "x0 " in aicext.stepwise("y ~ .", data, max_terms=3, direction="forward").table.model[0]
    shortlist = Shortlist(5, None, scorer.engine.term_masks)
    LocalSearch(scorer, rules, shortlist, Clock()).start()
    assert np.flatnonzero(shortlist.held.masks[0]).tolist() == [0, 11, 101, 201]
    assert len(shortlist.held) == 5


@pytest.fixture
def hopeless(monkeypatch):
    """Every proof only passes the time, on a clock that ticks whenever it is read."""
    ticks = iter(range(10**9))
    monkeypatch.setattr(protocol, "time", type("Timer", (), {"monotonic": staticmethod(lambda: next(ticks))}))
    monkeypatch.setattr(best, "Clock", lambda limit, advance: Clock(limit, advance, next(ticks)))

    def proof(scorer, rules, shortlist, clock):
        while not clock.expired():
            clock.meanwhile()
        return -np.inf

    monkeypatch.setattr(best, "_worth_listing", lambda scorer: 0)
    monkeypatch.setattr(best, "glm_branch_and_bound", proof)
    monkeypatch.setattr(best, "linear_branch_and_bound", proof)


@pytest.mark.usefixtures("hopeless")
@pytest.mark.parametrize(
    ("left", "keywords"),
    [
        *(("y", rules) for rules in RULES),
        ("event", {"model": sm.Logit, "criterion": "bic"}),
        ("event", {"model": sm.Probit, **RULES[2]}),
        ("count", {"model": sm.NegativeBinomial}),
        ("Surv(time, event)", {}),
        ("y", {"model": sm.GLS, "max_terms": 4}),
    ],
)
def test_out_of_time_it_is_no_worse_than_stepwise(left, keywords):
    formula, data = f"{left} ~ {TERMS}", frame(1)
    found = aicext.best_subsets(formula, data, top=1, time_limit=300, **keywords)
    assert not found.exact
    criterion = keywords.get("criterion", "aic")
    for direction in ("both", "forward", "backward"):
        stepped = aicext.stepwise(formula, data, direction=direction, **keywords)
        assert found.table[criterion][0] <= stepped.table[criterion][0] + 1e-6


@pytest.mark.usefixtures("hopeless")
@pytest.mark.parametrize(("left", "keywords"), [("y", {}), ("event", {"model": sm.Logit})])
def test_the_tabu_search_finds_a_pair_that_no_single_step_leads_to(left, keywords, monkeypatch):
    monkeypatch.setattr(LocalSearch, "match_stepwise", lambda self: None)
    formula, data = f"{left} ~ {TERMS}", frame(1)
    expected = aicext.all_subsets(formula, data, criterion="bic", **keywords).table.bic[0]
    forward = aicext.stepwise(formula, data, criterion="bic", start=f"{left} ~ 1", **keywords)
    assert forward.table.bic[0] > expected + 1
    found = aicext.best_subsets(formula, data, top=1, criterion="bic", time_limit=2000, **keywords)
    assert_allclose(found.table.bic[0], expected)


@pytest.mark.usefixtures("hopeless")
@pytest.mark.parametrize("keywords", [{}, {"sampling_weights": "w"}])
def test_a_listing_that_cannot_finish_is_no_worse_than_stepwise(keywords, monkeypatch):
    monkeypatch.setattr(best, "_worth_listing", lambda scorer: 1 << 20)
    monkeypatch.setattr("aicext.engines.linear.engine.LinearEngine.batch", 1)
    formula, data = "y ~ f + h + g + f:h + f:g + h:g + c + d + e + a + b", frame(1)
    found = aicext.best_subsets(formula, data, top=1, time_limit=500, **keywords)
    assert not found.exact
    assert found.table.aic[0] <= aicext.stepwise(formula, data, **keywords).table.aic[0] + 1e-6


@pytest.fixture
def seconds(monkeypatch):
    """Time passes only in the fits of a GLM, a second each, and in searches that get nowhere."""
    seconds, score = [0.0], GlmEngine.score

    def timed(engine, masks, counts):
        seconds[0] += len(masks)
        return score(engine, masks, counts)

    def tabu_search(search, start):
        seconds[0] += 1

    def proof(scorer, rules, shortlist, clock):
        while not clock.expired():
            seconds[0] += 1
            clock.meanwhile()
        return -np.inf

    monkeypatch.setattr(protocol, "time", type("Timer", (), {"monotonic": staticmethod(lambda: seconds[0])}))
    monkeypatch.setattr(best, "Clock", lambda limit, advance: Clock(limit, advance, seconds[0]))
    monkeypatch.setattr(best, "glm_branch_and_bound", proof)
    monkeypatch.setattr(GlmEngine, "score", timed)
    monkeypatch.setattr(LocalSearch, "_escape", tabu_search)
    monkeypatch.setattr(GlmEngine, "batch", 4)
    monkeypatch.setattr(GlmEngine, "ceilings", lambda *_: None)
    return seconds


@pytest.mark.parametrize("can_guess", [True, False])
def test_the_walks_get_seven_tenths_of_the_limit_and_the_warning_names_the_rest(
    can_guess, seconds, monkeypatch
):
    if not can_guess:
        monkeypatch.setattr(GlmEngine, "surrogate", lambda *_: None)
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(150, 10))).add_prefix("x")
    data, stepped, cost = frame(1)[[*"abcdef", "event"]].join(noise), {}, {}
    for direction in ("both", "backward", "forward"):
        began = seconds[0]
        stepped[direction] = aicext.stepwise("event ~ .", data, model=sm.Logit, direction=direction)
        cost[direction] = seconds[0] - began

    def search(limit):
        began = seconds[0]
        with pytest.warns(aicext.AicextWarning, match="time limit") as caught:
            found = aicext.best_subsets("event ~ .", data, model=sm.Logit, top=1, time_limit=limit)
        assert seconds[0] - began <= 1.2 * limit + 4
        return found.table.aic[0], str(caught[0].message)

    aic, message = search((cost["both"] + 2) / 0.7)
    assert aic <= stepped["both"].table.aic[0] + 1e-6
    # Without guesses, the search begins with a walk from the smallest model.
    assert ("'forward'" in message) == can_guess
    assert "'both'" not in message
    aic, message = search(sum(cost.values()) / 0.7)
    assert aic <= min(each.table.aic[0] for each in stepped.values()) + 1e-6
    assert "stepwise" not in message
    assert "'both'" in search(cost["both"] / 2)[1]


def test_a_proof_within_half_the_limit_does_not_wait_for_the_walks(seconds, monkeypatch):
    def proof(scorer, rules, shortlist, clock):
        while seconds[0] < 490:
            seconds[0] += 1
            clock.meanwhile()
        return np.inf

    monkeypatch.setattr(best, "glm_branch_and_bound", proof)
    monkeypatch.setattr(local, "steps", lambda *_: pytest.fail("A walk began."))
    assert aicext.best_subsets(f"event ~ {TERMS}", frame(1), model=sm.Logit, top=1, time_limit=1000).exact


def test_slow_ceilings_do_not_carry_a_walk_past_the_limit(seconds, monkeypatch):
    def slow(engine, parent, masks, counts):
        seconds[0] += 100 * len(masks)
        return np.full(len(masks), np.inf), masks.sum(axis=1)

    monkeypatch.setattr(GlmEngine, "ceilings", slow)
    aicext.best_subsets(f"event ~ {TERMS}", frame(1), model=sm.Logit, top=1, time_limit=200)
    assert 200 <= seconds[0] <= 1.2 * 200 + 100


def test_a_search_whose_first_round_outlasts_the_limit_still_takes_the_walks(monkeypatch):
    # Time passes only in fits, and those of the search's own first round are slow.
    seconds, score, walked = [0.0], GlmEngine.score, []

    def timed(engine, masks, counts):
        seconds[0] += 0.01 * len(masks) if walked or masks.sum(axis=1).max() < 8 else 10 * len(masks)
        return score(engine, masks, counts)

    monkeypatch.setattr(protocol, "time", type("Timer", (), {"monotonic": staticmethod(lambda: seconds[0])}))
    monkeypatch.setattr(best, "Clock", lambda limit, advance: Clock(limit, advance, 0.0))
    monkeypatch.setattr(GlmEngine, "score", timed)
    monkeypatch.setattr(local, "_SHARE_OF_TIME", 0)
    monkeypatch.setattr(GlmEngine, "suprema", lambda *_: None)
    monkeypatch.setattr(best, "glm_branch_and_bound", branch_and_bound)
    monkeypatch.setattr(LocalSearch, "match_stepwise", lambda self: walked.append(seconds[0]))
    aicext.best_subsets(f"event ~ {TERMS}", frame(1), model=sm.Logit, top=1, time_limit=80)
    assert 40 <= walked[0] <= 60


def test_no_walk_sets_out_from_more_columns_than_rows(monkeypatch):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 60))).add_prefix("x")
    scorer, rules = set_up("x0 ~ .", data, max_terms=2)
    wide, score = [], LinearEngine.score

    def counting(engine, masks, counts):
        wide.extend(masks[masks.sum(axis=1) > 20])
        return score(engine, masks, counts)

    monkeypatch.setattr(LinearEngine, "score", counting)
    LocalSearch(scorer, rules, Shortlist(1, None, scorer.engine.term_masks), Clock()).match_stepwise()
    assert len(wide) == 1
