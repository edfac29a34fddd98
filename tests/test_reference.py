"""Whole calls against R's answers."""

import warnings

import pytest
from numpy.testing import assert_allclose

import aicext
from tests.reference import CASES, data_of, keywords_of, term_set


def cases(call):
    return pytest.mark.parametrize(
        "case", [c for c in CASES.values() if c["call"] == call], ids=lambda c: c["name"]
    )


def quietly(call, *args, **keywords):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* rows were left out", aicext.AicextWarning)
        return call(*args, **keywords)


def tolerance(case):
    """R's fits of mixed models are themselves good to about three decimals."""
    return 2e-3 if case.get("topic") == "mixed" else 1e-5


def terms_in(selection, row):
    return term_set(selection.terms.columns[selection.terms.loc[row]])


@cases("compare")
def test_compare(case):
    candidates = {
        i: aicext.Candidate(c["formula"], **keywords_of(c)) for i, c in enumerate(case["candidates"])
    }
    selection = quietly(aicext.compare, candidates, data_of(case))
    table = selection.table.sort_values("model")
    assert selection.nobs == case["expect"]["nobs"]
    assert table.k.tolist() == [row["k"] for row in case["expect"]["rows"]]
    assert_allclose(table.llf, [row["llf"] for row in case["expect"]["rows"]], atol=tolerance(case), rtol=0)
    refitted = aicext.compare([selection.result(row) for row in range(len(selection))])
    assert_allclose(refitted.table.llf, selection.table.llf, atol=1e-5, rtol=0)


@cases("all_subsets")
@pytest.mark.parametrize("search", [aicext.all_subsets, aicext.best_subsets])
def test_subsets(case, search):
    criterion, expect = case["criterion"], case["expect"]
    selection = quietly(search, case["formula"], data_of(case), criterion=criterion, **keywords_of(case))
    assert selection.nobs == expect["nobs"]
    assert selection.exact
    for row, top in enumerate(expect["top"]):
        assert terms_in(selection, row) == term_set(top["terms"])
        assert selection.table.k[row] == top["k"]
        assert_allclose(
            selection.table.loc[row, ["llf", criterion]].tolist(),
            [top["llf"], top["criterion"]],
            atol=tolerance(case),
            rtol=0,
        )
    if search is aicext.all_subsets:
        assert len(selection.table) == expect["count"]
        assert_allclose(
            selection.table.weight[:5], [top["weight"] for top in expect["top"]], rtol=tolerance(case)
        )
    assert_allclose(
        aicext.likelihood(selection.best).llf, expect["top"][0]["llf"], atol=tolerance(case), rtol=0
    )


@cases("stepwise")
def test_stepwise(case):
    selection, expect = quietly(aicext.stepwise, case["formula"], data_of(case)), case["expect"]
    assert selection.nobs == expect["nobs"]
    assert terms_in(selection, 0) == term_set(expect["terms"])
    assert_allclose(
        selection.table.loc[0, ["k", "llf", "aic"]].tolist(),
        [expect["k"], expect["llf"], expect["criterion"]],
    )
