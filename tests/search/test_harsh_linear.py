"""On harsh linear designs, every search, each result and exact arithmetic agree, or the model has failed.

``python -m tests.search.test_harsh_linear 2000`` runs that many problems, and counts what happened.
"""

import math
import sys
import warnings
from collections import Counter
from fractions import Fraction
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import aicext
from aicext.search.exact import best

approx = pytest.approx
pytestmark = pytest.mark.filterwarnings("ignore::aicext.AicextWarning")


def harsh(seed):
    """Return a formula, its data and keywords."""
    rng = np.random.default_rng(seed)
    width = rng.integers(3, 7)
    nobs = rng.choice([width + rng.integers(0, 5), 20, 60, 200])
    base = rng.normal(size=(nobs, width))
    if rng.random() < 0.3:
        base = np.round(base * 1000)
    exog = base.copy()
    for j in range(1, width):
        if rng.random() < 0.5:
            gap = rng.choice([0, 10 ** -rng.uniform(3, 10), 10 ** -rng.uniform(10, 14)])
            exog[:, j] = exog[:, :j] @ rng.integers(-1, 2, j) + gap * base[:, j]
    source = base if rng.random() < 0.4 else exog
    signal = source @ (rng.integers(-2, 3, width) * (rng.random(width) < 0.6))
    noise = rng.choice([1, 1, 1, 10 ** -rng.uniform(2, 14), 0]) * base.std()
    endog = signal + noise * rng.normal(size=nobs) + (rng.random() < 0.2) * 10 ** rng.uniform(3, 12)
    exog += (rng.random(width) < 0.3) * np.round(10 ** rng.uniform(3, 12, width))
    exog *= 10.0 ** (rng.integers(-6, 7, width) * (rng.random() < 0.5))
    data = pd.DataFrame(exog[:, rng.permutation(width)]).add_prefix("x").assign(y=endog)
    if rng.random() < 0.3:
        data["g"] = rng.permutation(np.resize(list("abc"), nobs))
    keywords = {"criterion": rng.choice(["aic", "bic"]).item()}
    model = rng.choice([aicext.LinearRegressionModel, aicext.LinearRegressionModel, sm.WLS, sm.GLM])
    if rng.random() < 0.3:
        keywords["var_weights" if model is sm.GLM else "weights"] = 10 ** rng.uniform(-3, 3, nobs)
    return "y ~ ." if rng.random() < 0.85 else "y ~ 0 + .", data, keywords | {"model": model}


def exact_llf(exog, endog, weights):
    rows = np.vectorize(Fraction, otypes=[object])(np.column_stack([exog, endog]))
    cross = rows.T @ (rows * np.array([Fraction(weight) for weight in weights])[:, None])
    while len(cross) > 1:
        cross = cross[1:, 1:] - np.outer(cross[0, 1:], cross[0, 1:]) / cross[0, 0]
    nobs = len(endog)
    return (np.log(weights).sum() - nobs * (math.log(2 * math.pi * cross[0, 0] / nobs) + 1)) / 2


def check(seed):
    """Check one problem, and count its models by what became of them."""
    formula, data, keywords = harsh(seed)
    try:
        listed = aicext.all_subsets(formula, data, **keywords)
    except aicext.AicextError as error:
        if "No candidate has a valid score" not in str(error) and "constant" not in str(error):
            raise
        return Counter(["problems refused"])
    table, criterion = listed.table.set_index("model"), keywords["criterion"]
    counts = Counter({"problems": 1, "models scored": len(table)})
    counts.update("failed: " + reason.split("; ")[-1].split(",")[0] for reason in listed.failures.reason)

    with mock.patch.object(best, "_worth_listing", return_value=0):
        searched = aicext.best_subsets(formula, data, top=5, **keywords)
    assert searched.exact
    assert searched.table[criterion].to_numpy() == approx(table[criterion].to_numpy()[:5], abs=1e-5)
    counts["lists in another order"] += list(searched.table.model) != list(table.index[:5])
    for found in (searched, aicext.stepwise(formula, data, direction="both", **keywords)):
        same = table.loc[found.table.model]
        assert list(found.table.k) == list(same.k)
        assert found.table.llf.to_numpy() == approx(same.llf.to_numpy(), abs=1e-5)

    weights = keywords.get("weights", keywords.get("var_weights", np.ones(len(data))))
    for row in {0, 1, 2, len(table) // 2, len(table) - 1} & set(range(len(table))):
        result, (k, llf) = listed.result(row), table[["k", "llf"]].iloc[row]
        refitted = aicext.likelihood(result)
        assert (refitted.k, refitted.llf) == approx((k, llf), abs=1e-3)
        width = len(result.params) - (keywords["model"] is aicext.LinearRegressionModel)
        exog = result.model.exog[:, :width]
        kept = np.asarray(result.params)[:width] != 0 if k <= width else np.ones(width, dtype=bool)
        assert llf == approx(exact_llf(exog[:, kept], data.y, weights), abs=1e-3)
        assert result.llf == approx(llf, abs=1e-3) or keywords["model"] is sm.GLM
        counts["results checked"] += 1
    return counts


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 2**32))
def test_searches_results_and_exact_arithmetic_agree(seed):
    check(seed)


if __name__ == "__main__":
    warnings.simplefilter("ignore", aicext.AicextWarning)
    print(sum(map(check, range(int(sys.argv[1]))), Counter()))
