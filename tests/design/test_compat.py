"""What the design package assumes of patsy and statsmodels, although they do not promise it."""

import pickle

import numpy as np
import patsy
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.base.model import Results

from aicext.design import _compat
from tests.design.helpers import sample

DATA = sample()


def test_c_returns_a_box_with_its_arguments():
    box = patsy.builtins.C(DATA.a, patsy.Sum, levels=["r", "q", "p"])
    assert isinstance(box, _compat.CategoricalBox)
    assert (box.data.tolist(), box.contrast, box.levels) == (DATA.a.tolist(), patsy.Sum, ["r", "q", "p"])


def test_a_contrast_is_coded_with_or_without_the_baseline():
    for full, suffixes in [(True, ["[p]", "[q]"]), (False, ["[T.q]"])]:
        coded = _compat.code_contrast_matrix(full, ("p", "q"), None, default=patsy.Treatment)
        assert coded.column_suffixes == suffixes


def test_levels_of_mixed_types_are_sorted_as_in_a_formula():
    levels = ["b", 2, "a", 1]
    info = patsy.dmatrix("C(g)", {"g": np.array(levels, dtype=object)}).design_info
    (factor,) = info.factor_infos.values()
    assert tuple(sorted(levels, key=_compat.SortAnythingKey)) == factor.categories


def test_an_operator_takes_its_operands_from_our_function():
    tree = _compat.parse_tree("a * b")
    assert [node.type for node in (tree, *tree.args)] == ["*", "PYTHON_EXPR", "PYTHON_EXPR"]
    value = _compat.apply_operator(tree, lambda node: _compat.term_sum([(node.token.extra.upper(),)]))
    assert [term.factors for term in value.terms] == [("A",), ("B",), ("A", "B")]
    assert not value.intercept
    assert not value.intercept_removed


def test_a_term_is_coded_for_what_earlier_terms_have_not_spanned():
    assert _compat.pick_contrasts(["a"], set(), []) == [{"a": True}]
    assert _compat.pick_contrasts(["a"], set(), [[]]) == [{"a": False}]
    assert _compat.pick_contrasts(["a", "b"], set(), [[], ["a"]]) == [{"a": True, "b": False}]


def test_a_stateful_transform_names_its_class():
    assert hasattr(_compat.stateful_class(patsy.bs), "memorize_chunk")
    assert _compat.stateful_class(np.log) is None


def test_objects_that_refuse_pickling_are_recognised():
    with pytest.raises(NotImplementedError):
        pickle.dumps(patsy.Treatment())
    assert _compat.refuses_pickling(patsy.Treatment())
    assert not _compat.refuses_pickling(DATA)


@pytest.mark.parametrize("formula_engine", ["patsy"], indirect=True)
def test_patsy_keeps_the_namespace_of_a_left_side(formula_engine):
    halve = lambda y: y / 2  # noqa: E731
    (namespace,) = _compat.left_side_namespaces(smf.ols("halve(y) ~ x", DATA))
    assert namespace["halve"] is halve


def test_a_formulas_description_is_found(formula_engine):
    assert list(_compat.formula_spec(smf.ols("y ~ x", DATA)).column_names) == ["Intercept", "x"]
    assert _compat.formula_spec(sm.OLS(DATA.y, DATA.x)) is None


@pytest.mark.parametrize("formula_engine", ["patsy"], indirect=True)
def test_statsmodels_reads_a_formulas_description_from_the_attachment(formula_engine):
    class Doubling:
        design_info = patsy.dmatrix("I(2 * x)", DATA).design_info

    model = smf.ols("y ~ x", DATA)
    _compat.set_attachment(model.data, Doubling())
    result = model.fit()
    np.testing.assert_allclose(
        result.predict(DATA), result.params.iloc[0] + result.params.iloc[1] * 2 * DATA.x
    )


def test_predict_builds_its_columns_by_the_replaced_transform():
    result = sm.OLS(DATA.y, DATA.x).fit()
    assert isinstance(_compat.unwrapped(result), Results)
    _compat.replace_formula_transform(_compat.unwrapped(result), lambda model, new: new[["z"]])
    np.testing.assert_allclose(result.predict(DATA), result.params.item() * DATA.z)


def test_a_replaced_method_is_reached_through_the_wrapper_and_a_pickle():
    result = sm.OLS(DATA.y, DATA.x).fit()
    _compat.replace_method(_compat.unwrapped(result), "predict", getattr)
    assert pickle.loads(pickle.dumps(result)).predict("nobs") == 80
