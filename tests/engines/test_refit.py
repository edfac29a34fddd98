from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import aicext


class Fragile(sm.OLS):
    """Least squares that breaks on five columns, and stops short on three unless it is given a start."""

    heeds_start = True


class Stubborn(Fragile):
    heeds_start = False


class FragileAdapter(aicext.Adapter):
    def likelihood(self, result):
        return aicext.Likelihood(result.llf, result.params.size + 1, result.nobs)

    def observations(self, model):
        return aicext.Observations(model.endog, "density")

    def widen(self, model, params, held):
        return params

    def maximum(self, model, start, fit_kwargs):
        width = model.exog.shape[1]
        if width == 5:
            raise RuntimeError("too wide")
        likelihood, status, params = super().maximum(model, start, fit_kwargs)
        stops_short = width == 3 and not (model.heeds_start and start is not None)
        return replace(likelihood, llf=likelihood.llf - 1000 * stops_short), status, params


aicext.register(Fragile, FragileAdapter())
aicext.register(Stubborn, FragileAdapter())

DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 5)), columns=list("yabcd"))


def test_a_model_below_its_submodel_is_started_again_from_there():
    formulas = ["y ~ a + b", "y ~ a"]
    expected = aicext.compare(formulas, DATA).table
    pd.testing.assert_frame_equal(aicext.compare(formulas, DATA, model=Fragile).table, expected)


def test_a_model_that_stays_below_its_submodel_has_failed():
    with pytest.warns(aicext.AicextWarning, match="below its own submodel"):
        selection = aicext.compare(["y ~ a + b", "y ~ a"], DATA, model=Stubborn)
    assert selection.failures.model.tolist() == ["y ~ a + b"]


def test_one_failure_does_not_lose_the_rest():
    with pytest.warns(aicext.AicextWarning, match="RuntimeError: too wide"):
        selection = aicext.all_subsets("y ~ .", DATA, model=Fragile)
    expected = aicext.all_subsets("y ~ .", DATA, max_terms=3).table
    assert selection.table.model.tolist() == expected.model.tolist()
    assert_allclose(selection.table.llf, expected.llf)


def test_workers_give_the_same_table():
    one, two = (aicext.all_subsets("y ~ .", DATA, model=aicext.CauchyModel, n_jobs=n).table for n in (1, 2))
    pd.testing.assert_frame_equal(one, two)
