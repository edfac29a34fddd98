import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.miscmodels.ordinal_model import OrderedModel

from aicext.design import fitted_exog, fitted_response, fitted_terms
from aicext.errors import AicextError, IncomparableError
from tests.conftest import OPTIONS
from tests.design.helpers import columns_of, learn, sample

DATA = sample()
TEXT = "np.log(y) ~ a * center(x) + C(k, Sum) + t + bs(z, df=3)"
NEW = DATA[10:16].assign(x=lambda rows: rows.x.mask(rows.index == 12))


@pytest.fixture
def expected():
    """What statsmodels' own formula gives, in patsy's order of terms."""
    with pytest.MonkeyPatch.context() as patch:
        if OPTIONS:
            patch.setattr(OPTIONS, "formula_engine", "patsy")
        plain = smf.ols(TEXT, DATA).fit()
        return {
            "predict": plain.predict(NEW),
            "intervals": plain.get_prediction(DATA[:4]).summary_frame(),
            "wald": plain.wald_test_terms(scalar=True).table,
            **{kind: sm.stats.anova_lm(plain, typ=kind) for kind in (1, 2, 3)},
        }


def attached(design, model_class=sm.OLS, columns=slice(None)):
    model = model_class(pd.Series(design.endog(0)), columns_of(design).iloc[:, columns])
    design.attach(model, design.formulas[0])
    return model


def test_an_attached_model_acts_as_if_made_from_its_formula(formula_engine, expected):
    data = DATA.copy()
    result = attached(learn(TEXT, data)).fit()
    data["x"] = 0.0
    for each in (result, pickle.loads(pickle.dumps(result))):
        assert each.model.formula == TEXT
        for new in (NEW, NEW.convert_dtypes(), NEW.astype({"a": "category", "k": float})):
            pd.testing.assert_series_equal(each.predict(new), expected["predict"])
        assert each.predict(DATA.iloc[10]).item() == pytest.approx(expected["predict"][10])
        np.testing.assert_allclose(
            each.get_prediction(DATA[:4].convert_dtypes()).summary_frame(), expected["intervals"]
        )
        np.testing.assert_allclose(
            each.wald_test_terms(scalar=True).table.statistic, expected["wald"].statistic
        )
        for kind in (1, 2, 3):
            table = sm.stats.anova_lm(each, typ=kind)
            np.testing.assert_allclose(table, expected[kind], atol=1e-10)
            assert list(table.index[1:]) == list(expected[kind].index[1:])
        with pytest.raises(AicextError, match="level 's'"):
            each.predict(DATA.assign(a="s"))


def test_pairwise_tests_of_an_attached_model(formula_engine):
    result = attached(learn("y ~ a + x", DATA)).fit()
    expected = [
        result.params["a[T.q]"],
        result.params["a[T.r]"],
        result.params["a[T.r]"] - result.params["a[T.q]"],
    ]
    np.testing.assert_allclose(result.t_test_pairwise("a").result_frame.coef, expected)


def test_an_attached_model_pickles_with_a_local_function():
    def cube(values):
        return values**3

    result = pickle.loads(pickle.dumps(attached(learn("y ~ cube(x)", DATA)).fit()))
    np.testing.assert_allclose(result.predict(DATA), result.fittedvalues)


def test_an_attached_intercept_alone_predicts(formula_engine):
    np.testing.assert_allclose(attached(learn("y ~ 1", DATA)).fit().predict(NEW), np.full(6, DATA.y.mean()))


def test_an_ordered_model_is_attached_without_the_intercept():
    model = attached(learn("C(k) ~ a + x", DATA), OrderedModel, slice(1, None))
    result = model.fit(method="bfgs", disp=False)
    np.testing.assert_allclose(result.predict(DATA), result.predict())
    assert [term.name for term in fitted_terms(model)] == ["a", "x"]


def test_terms_are_equal_whoever_built_the_model(formula_engine):
    design = learn("y ~ a * x + I(z**2)", DATA)
    assert set(fitted_terms(smf.ols("y ~ I(z ** 2) + x * a", DATA))) == set(design.terms)
    assert fitted_terms(attached(design)) == design.terms


def test_a_model_of_arrays_has_no_terms_or_left_side():
    model = sm.OLS(DATA.y, DATA.x)
    assert fitted_terms(model) is fitted_response(model) is None


@pytest.mark.parametrize("index", [np.arange(80)[::-1], np.arange(80) % 7], ids=["unique", "repeated"])
def test_the_left_side_is_read_on_the_rows_that_were_fitted(formula_engine, index):
    if formula_engine == "formulaic" and len(set(index)) < 80:
        pytest.skip("formulaic cannot drop rows whose labels are repeated")
    data = DATA.assign(x=DATA.x.mask(DATA.index < 3)).set_axis(index)
    for model in (smf.ols("np.sqrt(y) ~ x", data), attached(learn("np.sqrt(y) ~ x", data))):
        left = fitted_response(model)
        assert (left.code, left.column, left.transformed) == ("np.sqrt(y)", "y", True)
        np.testing.assert_array_equal(left.original(), DATA.y[3:])
        np.testing.assert_allclose(left.jacobian(), -np.log(2 * np.sqrt(DATA.y[3:])), atol=1e-10)
        np.testing.assert_allclose(left.invert([2.0]), 4)


def test_the_left_side_may_call_the_users_function(formula_engine):
    def boxcox(y):
        return (y**0.3 - 1) / 0.3

    model = sm.OLS.from_formula("boxcox(y) ~ x", DATA.assign(x=DATA.x.mask(DATA.index < 3)))
    with pytest.raises(IncomparableError, match="no longer gives"):
        fitted_response(model, [{"boxcox": np.log}]).jacobian()
    left = fitted_response(model, [{"boxcox": boxcox}])
    np.testing.assert_allclose(left.jacobian(), -0.7 * np.log(DATA.y[3:]), atol=1e-10)


@pytest.mark.parametrize("formula_engine", ["patsy"], indirect=True)
def test_patsy_remembers_the_function_of_a_left_side_where_no_row_was_dropped(formula_engine):
    halve = lambda y: y / 2  # noqa: E731, F841
    np.testing.assert_allclose(fitted_response(smf.ols("halve(y) ~ x", DATA)).jacobian(), -np.log(2))


def test_a_frame_that_has_changed_is_not_trusted(formula_engine):
    data = DATA.copy()
    plain, logged = smf.ols("y ~ x", data), smf.ols("np.log(y) ~ x", data)
    data.index = data.index[::-1]
    data["y"] = DATA.y
    np.testing.assert_array_equal(fitted_response(logged).original(), DATA.y)
    for change in (lambda: data.update(pd.DataFrame({"y": [9.0]})), lambda: data.pop("y")):
        change()
        np.testing.assert_array_equal(fitted_response(plain).original(), DATA.y)
        with pytest.raises(IncomparableError, match=r"np.log\(y\)"):
            fitted_response(logged).jacobian()


@pytest.mark.parametrize("left", ["I(y / z)", "I(y - y.mean())", "center(y)", "y.rank()"])
def test_a_fitted_left_side_that_is_not_elementwise_is_refused(left):
    with pytest.raises(IncomparableError):
        fitted_response(smf.ols(f"{left} ~ x", DATA)).jacobian()


def test_columns_for_new_rows_keep_their_places(formula_engine):
    text = "y ~ a * center(x) + t + np.log(z)"
    data = DATA.astype({"a": "category"})
    for model in (smf.ols(text, data), attached(learn(text, data))):
        exog = fitted_exog(model, NEW.drop(columns="y").convert_dtypes().set_axis([0] * 6))
        np.testing.assert_allclose(np.delete(exog, 2, axis=0), model.exog[[10, 11, 13, 14, 15]])
        assert np.isnan(exog[2]).any()


@pytest.mark.parametrize(
    ("right", "new", "message"),
    [
        ("a", {"a": ["s"]}, "'s'"),
        ("x", {"z": [1.0]}, "no column 'x'"),
        ("x", {"x": ["one"]}, "'x' held numbers"),
        ("np.log(z)", {"z": [0.0]}, "not finite"),
        ("I(x - x.mean())", {"x": [0.0, 1.0]}, r"center\(x\)"),
    ],
)
def test_bad_new_rows_are_refused_for_a_model_of_statsmodels(formula_engine, right, new, message):
    with pytest.raises(AicextError, match=message):
        fitted_exog(smf.ols(f"y ~ {right}", DATA), new)
