"""Coefficients are averaged only where they mean the same."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel

import aicext
from aicext import Candidate
from aicext.errors import AicextError, AicextWarning
from tests.inference.by_hand import frame

families = sm.families


def not_averaged(selection, match="No average is given"):
    found = selection.average()
    with pytest.warns(AicextWarning, match=match):
        params = found.params
    assert found.bse.isna().equals(params.isna())
    assert match in found.summary().as_text().replace("\n  ", " ")
    return set(params.index[params.isna()])


@pytest.mark.parametrize(
    ("candidates", "reason"),
    [
        (["size ~ x", "np.log(size) ~ x"], "different response scales"),
        (
            ["size ~ x", Candidate("size ~ x", family=families.Gamma(families.links.Log()))],
            "identity and log|log and identity",
        ),
        ([Candidate("hit ~ x", model=sm.Logit), Candidate("hit ~ x", model=sm.Probit)], "different links"),
        (
            [Candidate("n ~ x", model=sm.Poisson), Candidate("n ~ x", model=sm.Poisson, exposure="hours")],
            "exposure",
        ),
    ],
)
def test_other_scales_are_refused(candidates, reason):
    selection = aicext.compare(candidates, frame())
    found = selection.average()
    with pytest.raises(AicextError, match=reason):
        _ = found.params
    assert "cannot be averaged" in repr(found)
    assert "cannot be averaged" in found._repr_html_()
    assert found.predict(scale="original").notna().all()
    assert selection.coefficients["x"].notna().all()
    assert selection.subset([True, False]).average().params.notna().all()


def test_classes_with_one_link_are_pooled():
    data = frame()
    candidates = [Candidate("hit ~ x", model=sm.Logit), Candidate("hit ~ x", family=families.Binomial())]
    found = aicext.compare(candidates, data).average()
    np.testing.assert_allclose(found.params, smf.logit("hit ~ x", data).fit(disp=0).params, rtol=1e-6)


def test_opposite_levels_are_not_pooled():
    data = frame().assign(answer=lambda d: np.where(d.hit, "yes", "no"))
    first_level = smf.glm("answer ~ x", data, family=families.Binomial()).fit()
    with pytest.raises(AicextError):
        _ = aicext.compare([first_level, "answer ~ x + z"], data, family=families.Binomial()).average().params


@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize(
    ("formulas", "kept"),
    [
        (["y ~ z + g", "y ~ 0 + z + g"], {"z"}),
        (["y ~ z + g", "y ~ z + C(g, Treatment('b'))"], {"z"}),
        (["y ~ z + x", "y ~ z + center(x)"], {"z"}),
        (["y ~ z + x + x:g", "y ~ z + x:g"], {"Intercept", "z"}),
    ],
)
def test_other_codings_lose_only_the_coefficients_they_change(formulas, kept, fitted):
    data = frame()
    fits = [smf.ols(formula, data).fit() for formula in formulas]
    selection = aicext.compare(fits) if fitted else aicext.compare(formulas, data)
    assert set(selection.coefficients.columns) - not_averaged(selection) == kept
    np.testing.assert_allclose(selection.average().predict(data), fits[0].fittedvalues)


def test_a_model_through_the_origin_is_no_other_coding():
    assert aicext.compare(["y ~ x", "y ~ 0 + x"], frame()).average().params.notna().all()


def test_one_name_for_two_columns_is_not_one_coefficient():
    data = frame()
    fits = [smf.ols("y ~ z + x", each).fit() for each in (data, data.assign(x=data.x**3))]
    assert not_averaged(aicext.compare(fits), "the same name") == {"x", "x #2"}


def test_knots_learnt_from_other_rows_are_another_coding():
    data = frame()
    holed = data.assign(y=data.y.where(data.z < 1))
    fits = [
        smf.ols("y ~ z + cr(x, df=3, constraints='center')", each).fit() for each in (holed, holed.dropna())
    ]
    lost = not_averaged(aicext.compare(fits), "the same name")
    assert len(lost) >= 6
    assert "z" not in lost


@pytest.mark.parametrize("fitted", [False, True])
def test_the_order_of_an_interaction_does_not_matter(fitted):
    data, formulas = frame(), ["y ~ x + g + x:g", "y ~ g + x + g:x + z"]
    fits = {formula: smf.ols(formula, data).fit() for formula in formulas}
    selection = aicext.compare(fits) if fitted else aicext.compare(formulas, data)
    weights = selection.table.set_index("model")["weight"][formulas]
    expected = weights @ [fits[formulas[0]].params["x:g[T.b]"], fits[formulas[1]].params["g[T.b]:x"]]
    params = selection.average().params
    assert len(params) == len(selection.coefficients.columns) == 7
    assert params.filter(regex=r"x:g\[T.b|T.b\]:x").item() == pytest.approx(expected)


def test_fits_to_arrays_are_matched_by_their_values():
    data = frame()
    small, large = (
        sm.OLS(data.y.to_numpy(), sm.add_constant(data[each].to_numpy())).fit()
        for each in (["x"], ["x", "z"])
    )
    expected = aicext.compare(["y ~ x", "y ~ x + z"], data).average()
    found = aicext.compare([small, large]).average()
    np.testing.assert_allclose(found.params, expected.params)
    np.testing.assert_allclose(found.predict(), expected.predict())
    with pytest.raises(AicextError, match="fitted to arrays"):
        found.predict(data)


def test_aliased_coefficients_are_not_averaged():
    data = frame().assign(total=lambda d: d.x + d.z)
    selection = aicext.all_subsets("y ~ x + z + total + hours", data)
    assert not_averaged(selection) == {"x", "z", "total"}
    aliased = selection.table["notes"].str.contains("aliased")
    assert selection.coefficients.loc[aliased, "total"].isna().all()
    assert selection.subset(~selection.terms["total"]).average().params.notna().all()


def test_a_short_duration_between_timestamps_is_seen_to_be_aliased():
    data = frame().assign(start=lambda d: 1.7e9 + np.round(1e6 * d.x), span=lambda d: np.round(50 * d.hours))
    selection = aicext.compare(["y ~ z + start + span + end"], data.assign(end=data.start + data.span))
    assert not_averaged(selection) == {"start", "span", "end"}


def test_more_terms_than_rows_is_no_aliasing():
    values = np.random.default_rng(0).normal(size=(12, 16))
    selection = aicext.all_subsets("v0 ~ .", pd.DataFrame(values).add_prefix("v"), max_terms=2)
    expected = selection.table["weight"] @ selection.coefficients.fillna(0)
    np.testing.assert_allclose(selection.average().params, expected)


def test_thresholds_hide_an_intercept():
    data = frame(nobs=120).assign(grade=lambda d: pd.qcut(d.y, 3, labels=["low", "mid", "high"]))
    recoded = data.assign(g=pd.Categorical(data.g, ["b", "a", "c"]))
    fits = [
        OrderedModel.from_formula("grade ~ x + g", each).fit(method="newton", disp=0)
        for each in (data, recoded)
    ]
    assert not_averaged(aicext.compare(fits)) == {"g[T.a]", "g[T.b]", "g[T.c]"}


def test_a_column_in_two_codings_of_a_term_counts_once():
    data = frame(nobs=120).assign(h=lambda d: np.where(d.z > 0, "p", "q"))
    formulas = ["y ~ x + g:h", "y ~ x + h + g:h", "y ~ x + g * h"]
    selection = aicext.compare(formulas, data)
    assert selection.coefficients.columns.is_unique
    for row, formula in enumerate(selection.table["model"]):
        expected = smf.ols(formula, data).fit()
        np.testing.assert_allclose(
            np.sort(selection.coefficients.loc[row].dropna()), np.sort(expected.params)
        )
    np.testing.assert_allclose(selection.average().predict(data), expected.fittedvalues)


def test_fixed_probabilities_are_not_coefficients_of_zero():
    labels = frame()["g"]
    fits = [
        aicext.CategoricalModel(labels, probs=probs).fit() for probs in (None, {"a": 0.3, "b": 0.3, "c": 0.4})
    ]
    with pytest.raises(AicextError, match="fixed at"):
        _ = aicext.compare(fits).average().params


@pytest.mark.filterwarnings("ignore:::statsmodels")
def test_the_numbered_coefficients_of_hurdle_models_are_told_apart():
    data, formulas = frame(nobs=200), ["n ~ x + z", "n ~ g + x"]
    fits = [HurdleCountModel.from_formula(formula, data).fit(method="newton", disp=0) for formula in formulas]
    expected = aicext.compare(formulas, data, model=HurdleCountModel).average("conditional").params
    found = aicext.compare(fits).average("conditional").params
    pd.testing.assert_series_equal(found, expected, check_like=True, rtol=1e-4)


def test_a_model_without_coefficients_has_an_empty_average():
    found = aicext.compare(["y ~ 0"], frame()).average()
    assert found.params.empty
    assert "coef" in repr(found)
    assert (found.predict() == 0).all()


def test_autoregressions_pool_their_lags_and_regressors():
    data = frame()
    y, x = data.y.to_numpy(), data[["x"]].to_numpy()
    fits = {
        "x": sm.tsa.AutoReg(y, 1, exog=x, hold_back=2).fit(),
        "z": sm.tsa.AutoReg(y, 2, exog=x**3, hold_back=2).fit(),
    }
    assert not_averaged(aicext.compare(fits), "the same name") == {"x1", "x1 #2"}


@pytest.mark.parametrize("name", ["zm_a", "inflate_const"])
def test_a_column_named_like_a_zero_part_keeps_its_coefficient(name):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 2)), columns=["a", "b"])
    data["y"] = rng.poisson(np.exp(1 + 0.3 * data.b)) * (rng.logistic(size=200) < 1 + data.a)
    keywords = {"model": sm.ZeroInflatedPoisson, "zero": "~ a"}
    plain = aicext.all_subsets("y ~ b", data, **keywords).average().params
    found = aicext.all_subsets(f"y ~ {name}", data.rename(columns={"b": name}), **keywords).average().params
    pd.testing.assert_series_equal(found, plain.rename({"b": name}))
