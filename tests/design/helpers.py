"""A small frame, and checks against patsy, shared by the tests of the design package."""

import numpy as np
import pandas as pd
import patsy

from aicext.design import Design, capture


def sample(nobs=80, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.gamma(3.0, size=nobs),
            "x": rng.normal(size=nobs),
            "z": rng.uniform(1, 2, size=nobs),
            "k": rng.integers(1, 5, size=nobs),
            "a": rng.choice(["p", "q", "r"], size=nobs).astype(object),
            "b": rng.choice(["u", "v"], size=nobs).astype(object),
            "t": rng.random(nobs) < 0.5,
        }
    )


def learn(formulas, data, **keywords):
    formulas = [formulas] if isinstance(formulas, str) else formulas
    return Design.learn(formulas, data, environment=capture(0, 1), **keywords)


def columns_of(design, formula=None):
    columns = design.columns(formula or design.formulas[0])
    return pd.DataFrame(design.exog_of(columns), columns=[design.column_names[at] for at in columns])


def patsy_columns(text, data):
    return patsy.dmatrices(text, data, eval_env=1, return_type="dataframe")[1].reset_index(drop=True)


def assert_same(ours, theirs):
    assert list(ours.columns) == list(theirs.columns)
    np.testing.assert_allclose(ours, theirs, rtol=1e-11, atol=1e-12)


def stacked(design):
    """The whole matrix, as `reduce` sees it."""
    return design.reduce(lambda rows: rows.exog, lambda first, second: np.vstack([first, second]))
