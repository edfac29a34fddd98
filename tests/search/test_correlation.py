"""``max_correlation`` keeps exactly the models that brute force keeps, in every search."""

from itertools import combinations

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from statsmodels.multivariate.cancorr import CanCorr

import aicext

FORMULA = "y ~ a + b + c + d + g"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    a, e1, e2, d, noise = rng.normal(size=(5, 120))
    frame = pd.DataFrame({"a": a + 1e3, "b": -a + 0.5 * e1, "c": 1e-8 * (e1 + 0.6 * e2), "d": d})
    frame["g"] = np.where(a > 0, "high", "low")
    frame["y"] = a + e1 + d + noise
    return frame.assign(count=rng.poisson(np.exp(frame["y"] / 3)), freq=np.where(abs(a) < 0.5, 30, 1))


def allowed(selection, data, limit):
    """Mark the rows of an unrestricted selection that hold no pair past the limit."""
    correlation, terms = data[list("abcd")].corr().abs(), selection.terms
    pairs = [list(pair) for pair in combinations("abcd", 2) if correlation.loc[pair] > limit]
    return ~np.any([terms[pair].all(axis=1) for pair in pairs], axis=0)


@pytest.mark.parametrize("limit", [0.1, 0.3, 0.7])
@pytest.mark.parametrize("glm", [False, True])
def test_the_searches_match_brute_force(data, limit, glm):
    formula, keywords = (
        (FORMULA.replace("y", "count"), {"family": sm.families.Poisson()}) if glm else (FORMULA, {})
    )
    whole = aicext.all_subsets(formula, data, **keywords)
    expected = list(whole.table["model"][allowed(whole, data, limit)])
    keywords["max_correlation"] = limit
    assert list(aicext.all_subsets(formula, data, **keywords).table["model"]) == expected
    assert list(aicext.best_subsets(formula, data, top=4, **keywords).table["model"]) == expected[:4]
    for direction in ("both", "forward", "backward"):
        assert set(aicext.stepwise(formula, data, direction=direction, **keywords).table["model"]) <= set(
            expected
        )


def test_frequencies_count_as_rows_and_partitions_change_nothing(data):
    repeated = data.loc[data.index.repeat(data["freq"])].reset_index(drop=True)
    assert abs(repeated["a"].corr(repeated["b"])) < 0.7 < abs(data["a"].corr(data["b"]))
    options = {"max_correlation": 0.7, "family": sm.families.Poisson()}
    assert len(aicext.all_subsets("count ~ a + b", data, freq_weights="freq", **options)) == 4
    assert len(aicext.all_subsets("y ~ a + b", data, sampling_weights="freq", max_correlation=0.7)) == 4
    assert len(aicext.all_subsets("y ~ a + b", dd.from_pandas(data, npartitions=3), max_correlation=0.7)) == 3


def test_splines_are_judged_by_their_canonical_correlation(data):
    first, second = (np.asarray(patsy.dmatrix(f"0 + bs({name}, df=4)", data)) for name in "bc")
    largest = CanCorr(first, second).cancorr[0]
    for limit, count in ((largest - 1e-6, 3), (largest + 1e-6, 4)):
        assert len(aicext.all_subsets("y ~ bs(b, df=4) + bs(c, df=4)", data, max_correlation=limit)) == count


def test_a_term_may_be_correlated_with_what_it_needs(data):
    assert len(aicext.all_subsets("y ~ a * d", data, max_correlation=0.7)) == 5
    options = {"requires": {"np.exp(d / 9)": "d"}, "max_correlation": 0.7}
    assert len(aicext.all_subsets("y ~ d + np.exp(d / 9)", data, **options)) == 3


def test_the_two_parts_of_a_model_may_share_a_term(data):
    options = {"model": sm.ZeroInflatedPoisson, "zero": "~ d", "max_correlation": 0.7}
    assert len(aicext.all_subsets("count ~ d", data, **options)) == 4


def test_refusals(data):
    with pytest.raises(aicext.AicextError, match="'a', 'b', which max_correlation= forbids"):
        aicext.all_subsets(FORMULA, data, keep=["a", "b"], max_correlation=0.7)
    for limit in (70, -0.1, "high", np.nan):
        with pytest.raises(aicext.AicextError, match="between 0 and 1"):
            aicext.all_subsets(FORMULA, data, max_correlation=limit)
