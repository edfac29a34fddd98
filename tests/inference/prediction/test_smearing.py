"""Predictions on the original scale of a transformed left side."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import special

import aicext
from aicext.errors import AicextError
from tests.inference.by_hand import frame

DATA = frame().assign(share=lambda d: special.expit(d.y - 1))
INVERSES = {
    "size": lambda values: values,
    "np.log(size)": np.exp,
    "np.log(size + 3)": lambda values: np.exp(values) - 3,
    "I(size / 1000)": lambda values: 1000 * values,
    "np.sqrt(size)": np.square,
    "I(size ** -0.5)": lambda values: values**-2.0,
}


def smeared(formula, new):
    fit = smf.ols(formula, DATA).fit()
    inverse = INVERSES[formula.partition(" ~")[0]]
    return inverse(fit.predict(new).to_numpy()[:, None] + fit.resid.to_numpy()).mean(axis=1)


@pytest.mark.parametrize("rows", [5, 400])
@pytest.mark.parametrize("left", INVERSES)
def test_smearing_averages_the_inverse_over_the_residuals(left, rows):
    new, selection = frame(1, rows), aicext.all_subsets(f"{left} ~ x + z", DATA)
    new.loc[101, "x"] = np.nan
    expected = selection.table["weight"] @ np.array([smeared(f, new) for f in selection.table["model"]])
    np.testing.assert_allclose(selection.average().predict(new, scale="original"), expected, rtol=1e-7)


def test_different_left_sides_meet_on_the_original_scale():
    fitted = smf.ols("np.sqrt(size) ~ x", DATA.sample(frac=1, random_state=0)).fit()
    selection = aicext.compare(["size ~ x", "np.log(size) ~ x", fitted], DATA)
    expected = selection.table["weight"] @ np.array([smeared(f, DATA) for f in selection.table["model"]])
    np.testing.assert_allclose(selection.average().predict(scale="original"), expected)
    with pytest.raises(AicextError, match="scale='original'"):
        selection.average().predict(DATA)


def test_the_left_side_is_predicted_by_default():
    found = aicext.compare(["np.log(size) ~ x"], DATA).average()
    np.testing.assert_allclose(found.predict(), smf.ols("np.log(size) ~ x", DATA).fit().fittedvalues)


@pytest.mark.parametrize("left", ["np.log(size)", "np.sqrt(size)"])
def test_without_regressors_the_error_is_that_of_a_sample_mean(left):
    table = aicext.compare([f"{left} ~ 1"], DATA).average().get_prediction(scale="original").summary_frame()
    np.testing.assert_allclose(table["mean"], DATA["size"].mean())
    np.testing.assert_allclose(table["mean_se"], DATA["size"].sem(), rtol=1e-2)
    assert "obs_ci_lower" not in table


def test_intervals_stay_within_the_range_of_the_inverse():
    found = aicext.all_subsets("special.logit(share) ~ x + z", DATA).average()
    table = found.get_prediction({"x": [12.0, -12.0], "z": [-20.0, 20.0]}, scale="original").summary_frame()
    assert (table["mean"] + 2 * table["mean_se"]).max() > 1
    assert table[["mean_ci_lower", "mean_ci_upper"]].stack().between(0, 1, inclusive="neither").all()


@pytest.mark.parametrize("keywords", [{"weights": "hours"}, {"model": aicext.CauchyModel}])
def test_errors_that_differ_or_have_no_mean_are_refused(keywords):
    with pytest.raises(AicextError, match="unweighted linear"):
        aicext.compare(["np.log(size) ~ x"], DATA, **keywords).average().predict(scale="original")


def test_a_mean_beyond_the_inverse_is_refused():
    with pytest.raises(AicextError, match="does not exist"):
        aicext.compare(["I(1 / size) ~ x"], DATA).average().predict(
            pd.DataFrame({"x": [50]}), scale="original"
        )
