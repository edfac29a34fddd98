from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import aicext

TERMS = ["a", "b", "c", "d", "a:b", "b:c", "a:c", "a:b:c"]
terms = st.sampled_from(TERMS)
pairs = st.lists(terms, min_size=2, max_size=2, unique=True)


def noise(columns, nobs=40):
    return pd.DataFrame(
        np.random.default_rng(0).normal(size=(nobs, len(columns) + 1)), columns=["y", *columns]
    )


def held(selection):
    return [frozenset(selection.terms.columns[row]) for row in selection.terms.to_numpy()]


def brute_force(formula_terms, keep, exclusive, requires, min_terms, max_terms):
    for size in range(min_terms, max_terms + 1):
        for subset in map(frozenset, combinations(formula_terms, size)):
            margins = {
                low for low in formula_terms for t in subset if set(low.split(":")) < set(t.split(":"))
            }
            needed = margins | set(keep) | {requires[term] for term in subset & requires.keys()}
            if needed <= subset and not any(set(pair) <= subset for pair in exclusive):
                yield subset


@given(
    st.lists(terms, max_size=1),
    st.lists(pairs, max_size=2),
    st.lists(pairs, max_size=3).map(dict),
    st.integers(0, 3),
    st.integers(2, 8),
    st.sets(terms, max_size=2),
)
def test_the_allowed_subsets_are_those_of_brute_force(keep, exclusive, requires, least, most, absent):
    assume(not absent & {*keep, *np.ravel(exclusive), *requires, *requires.values()})
    formula_terms = [term for term in TERMS if term not in absent]
    rules = {
        "keep": keep,
        "exclusive": exclusive,
        "requires": requires,
        "min_terms": least,
        "max_terms": most,
    }
    expected = set(brute_force(formula_terms, **rules))
    formula = "y ~ " + " + ".join(formula_terms)
    if not expected:
        with pytest.raises(aicext.AicextError, match=r"keep=|min_terms"):
            aicext.all_subsets(formula, noise("abcd"), **rules)
        return
    selection = aicext.all_subsets(formula, noise("abcd"), **rules)
    assert sorted(held(selection), key=sorted) == sorted(expected, key=sorted)
    assert selection._ranking.problem.groups[0].search.count == (len(expected), True)


def test_terms_that_require_each_other_move_together():
    selection = aicext.all_subsets("y ~ a + b + c", noise("abc"), requires={"a": "b", "b": "a"})
    assert set(held(selection)) == set(map(frozenset, ["", "c", "ab", "abc"]))


@pytest.mark.parametrize(
    ("right", "width", "count"),
    [(".", 40, "1,099,511,627,776 models"), ("(.)**2", 7, "2,350,602"), ("(.)**2", 25, "at least")],
)
def test_a_large_space_is_counted_and_refused(right, width, count, monkeypatch):
    monkeypatch.setattr("aicext.search.enumerate.MOST_MODELS", 2**21)
    with pytest.raises(aicext.AicextError, match=f"{count}.*best_subsets"):
        aicext.all_subsets(f"y ~ {right}", noise([f"x{i}" for i in range(width)]))


def test_a_wide_formula_is_listed_when_max_terms_is_small():
    assert (
        len(aicext.all_subsets("y ~ .", noise([f"x{i}" for i in range(100)]), max_terms=2)) == 1 + 100 + 4950
    )


@pytest.mark.parametrize(
    "rule", [{"keep": ["z"]}, {"exclusive": [("a", "z")]}, {"requires": {"z": "a"}}, {"requires": {"a": "z"}}]
)
def test_a_rule_must_name_terms_of_the_formula(rule):
    with pytest.raises(aicext.AicextError, match="z"):
        aicext.all_subsets("y ~ a + b", noise("abz"), **rule)


@pytest.mark.parametrize(
    "rule", [{"exclusive": ("a", "b")}, {"requires": ["a"]}, {"max_terms": -1}, {"min_terms": 1.5}]
)
def test_a_malformed_rule_is_named(rule):
    with pytest.raises(aicext.AicextError, match=next(iter(rule))):
        aicext.all_subsets("y ~ a + b", noise("ab"), **rule)


def test_a_term_must_be_text():
    with pytest.raises(aicext.AicextError, match="must be text"):
        aicext.all_subsets("y ~ a + b", noise("ab"), keep=3)


def test_a_term_may_be_spelt_in_any_order():
    selection = aicext.all_subsets("y ~ a * b + c", noise("abc"), keep="b : a")
    assert set(held(selection)) == {frozenset({"a", "b", "a:b"}), frozenset({"a", "b", "a:b", "c"})}
