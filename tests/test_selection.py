import pandas as pd
import pytest
from numpy.testing import assert_allclose

import aicext
from tests.reference import dataset


@pytest.fixture(scope="module")
def cement():
    return aicext.all_subsets("y ~ .", dataset("MASS/cement"), criterion="aicc")


def test_subset_renormalises_and_keeps_its_results(cement):
    without = cement.subset(~cement.terms.x1)
    expected = cement.table[~cement.terms.x1]
    assert without.table.model.tolist() == expected.model.tolist()
    assert_allclose(without.table.weight, expected.weight / expected.weight.sum())
    assert without.table.delta[0] == 0
    assert_allclose(without.best.llf, expected.llf.iloc[0])
    assert len(cement) == 16


def test_a_mask_is_matched_by_index(cement):
    mask = cement.terms.x3
    pd.testing.assert_frame_equal(cement.subset(mask[::-1]).table, cement.subset(mask).table)


def test_subset_by_delta(cement):
    assert len(cement.subset(delta=3.2)) == 3
    assert len(cement.subset(delta=0)) == 1


def test_the_confidence_set_includes_the_model_that_crosses_the_level(cement):
    # R's weights sum to 0.908 after four models, and to 0.989 after five.
    assert len(cement.confidence_set()) == 5
    assert len(cement.confidence_set(0.5)) == 1
    assert len(cement.confidence_set(1)) == 16


def test_a_subset_reranks_only_what_it_holds(cement):
    leaders = cement.subset(delta=3.2)
    assert set(leaders.rerank("aic").table.model) == set(leaders.table.model)
    assert leaders.rerank("aic").table.model[0] == "y ~ x1 + x2 + x4"


def test_best_subsets_reranks_by_searching_again():
    crime = dataset("MASS/UScrime")
    leader = aicext.best_subsets("y ~ .", crime, top=1)
    expected = aicext.all_subsets("y ~ .", crime, criterion="bic").table.model[0]
    assert leader.table.model[0] != expected
    assert leader.rerank("bic").table.model[0] == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.subset(), "mask or delta"),
        (lambda s: s.subset(2), "delta="),
        (lambda s: s.subset([True, False]), "16 rows"),
        (lambda s: s.subset(s.table.k > 99), "no model"),
        (lambda s: s.confidence_set(95), "0.95"),
        (lambda s: s.result(16), "0 to 15"),
        (lambda s: s.result("y ~ x1+x2"), "Did you mean"),
        (lambda s: s.result(0, rows="all"), "available"),
        (lambda s: s.path, "stepwise"),
    ],
)
def test_bad_requests_say_what_is_wrong(cement, call, message):
    with pytest.raises(aicext.AicextError, match=message):
        call(cement)
