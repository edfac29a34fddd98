import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import aicext
from aicext.design import Design

DATA = pd.DataFrame({"x": [1, 2, 4, 7, 11, 16], "y": [2.0, 1, 5, 4, 9, 7]})


def test_the_columns_are_those_of_r():
    # p <- poly(c(1, 2, 4, 7, 11, 16), 3); p[c(1, 6), ]; predict(p, c(0, 20))
    design = Design.learn(["y ~ 0 + poly(x, 3)"], DATA, environment=())
    fitted = [[-0.4516223023, 0.4424976789, -0.4222003309], [0.7096921894, 0.5215151215, 0.232210182]]
    new = [[-0.5290432684, 0.7322283019, -1.160112687], [1.019376054, 1.943829089, 4.952409882]]
    np.testing.assert_allclose(design.exog()[[0, 5]], fitted, atol=1e-9)
    np.testing.assert_allclose(design.transform(pd.DataFrame({"x": [0, 20]})), new, atol=1e-9)


def test_new_rows_and_other_models_use_the_fitted_basis():
    new = pd.DataFrame({"x": [0.5, np.nan, 20]})
    expected = np.polyval(np.polyfit(DATA.x, DATA.y, 2), new.x)
    for model in (None, sm.OLS):
        selection = pickle.loads(pickle.dumps(aicext.compare(["y ~ poly(x, 2)"], DATA, model=model)))
        np.testing.assert_allclose(selection.best.predict(new), expected)
        np.testing.assert_allclose(selection.average().predict(new), expected)


def test_years_keep_their_digits_and_missing_rows_are_not_learnt_from():
    years = pd.concat([DATA.assign(x=DATA.x + 1e9), pd.DataFrame({"x": [np.nan, 3e9], "y": [1, np.nan]})])
    near, far = (Design.learn(["y ~ poly(x, 4)"], data, environment=()).exog() for data in (DATA, years))
    np.testing.assert_allclose(far, near, atol=1e-9)


def test_raw_gives_the_powers():
    exog = Design.learn(["y ~ poly(x, 3, raw=True)"], DATA, environment=()).exog()
    np.testing.assert_array_equal(exog, np.vander(DATA.x, 4, increasing=True))


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("poly(x, 6)", "less than the 6 distinct"),
        ("poly(x, 0)", "whole number"),
        ("poly(x, 1.5)", "whole number"),
        ("poly(x, 10**9, raw=True)", "limit"),
        ("poly(10.0**x, 5)", "spread so unevenly"),
        ("poly(np.column_stack([x, x]), 2)", "one column"),
    ],
)
def test_refusals(term, message):
    with pytest.raises(aicext.AicextError, match=message):
        aicext.compare([f"y ~ {term}"], DATA)
