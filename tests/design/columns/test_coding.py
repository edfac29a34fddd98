import itertools

import numpy as np
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aicext.design import INTERCEPT, MAX_COLUMNS, Term
from aicext.errors import AicextError
from tests.design.helpers import assert_same, columns_of, learn, patsy_columns, sample

DATA = sample()
FACTORS = ["a", "b", "t", "C(k, Sum)", "x", "center(z)", "bs(z, df=3)"]
PRODUCTS = st.sets(st.sampled_from(FACTORS), min_size=1, max_size=3).map(
    lambda factors: ":".join(sorted(factors, key=FACTORS.index))
)
FORMULAS = st.builds(
    lambda start, terms: " + ".join([start, *terms]),
    st.sampled_from(["y ~ 1", "y ~ 0"]),
    st.lists(PRODUCTS, min_size=1, max_size=4),
)


def marginal_subsets(design):
    for mask in itertools.product([False, True], repeat=len(design.terms)):
        held = [term for term, present in zip(design.terms, mask, strict=True) if present]
        needed = [t for t in design.terms if not t.factors or any(t.factors < h.factors for h in held)]
        if held and set(needed) <= set(held):
            yield mask


def check_every_subset(text):
    design = learn(text, DATA, search=True)
    terms = np.array(list(marginal_subsets(design)))
    blocks = design.code(terms)
    np.testing.assert_array_equal(design.term_masks(blocks), terms)
    assert blocks.any(axis=0).all()
    for mask, columns, written in zip(
        blocks, design.column_masks(blocks), design.describe(0, blocks), strict=True
    ):
        formula = design.formula(0, mask)
        assert sorted(design.columns(formula)) == list(np.flatnonzero(columns))
        assert_same(columns_of(design, formula), patsy_columns(written, DATA))


@settings(max_examples=40)
@given(st.lists(FORMULAS, min_size=1, max_size=3))
def test_each_formula_gets_the_columns_of_patsy(texts):
    design = learn(texts, DATA)
    for text, formula in zip(texts, design.formulas, strict=True):
        assert_same(columns_of(design, formula), patsy_columns(text, DATA))


@settings(max_examples=20)
@given(FORMULAS)
def test_each_subset_gets_the_columns_of_patsy(text):
    check_every_subset(text)


@pytest.mark.parametrize(
    "text",
    ["y ~ 0 + a + b + t", "y ~ x:a + x:b", "y ~ a:b + a:t + b:t", "y ~ 0 + a*b + x:t", "y ~ x:a + z + x"],
)
def test_codings_that_depend_on_other_terms(text):
    check_every_subset(text)


@pytest.mark.parametrize(
    "right",
    [
        "C(a, Treatment('q')) * x",
        "0 + C(a, Poly) + C(b, Helmert)",
        "C(a, Diff):C(b, Sum)",
        "C(a, levels=['r', 'p', 'q'])",
        "C(a, [[1, 0], [0, 2], [3, 3]])",
        "cr(x, df=4) + cc(z, df=3, constraints='center')",
        "te(cr(x, df=3), cr(z, df=3), constraints='center')",
        "standardize(x, ddof=1) + scale(z, center=False) + center(np.log(center(z) + 5))",
        "a/x + I(x > 0) + C(k * 2)",
        "center(np.column_stack([x, z])):b",
        "I(x > 100)",
    ],
)
def test_contrasts_splines_and_transforms(right):
    design = learn(f"y ~ {right}", DATA)
    assert_same(columns_of(design), patsy_columns(f"y ~ {right}", DATA))
    np.testing.assert_allclose(design.transform(DATA.iloc[3:6]), design.exog()[3:6], atol=1e-13)


def test_masks_come_back_as_they_are_where_coding_never_varies():
    design = learn("y ~ x * a * b", DATA, search=True)
    masks = np.ones((2, len(design.terms)), dtype=bool)
    assert design.code(masks) is masks
    assert [block.term for block in design.blocks] == list(range(8))
    assert design.terms[0] == INTERCEPT
    assert [design.terms[term].name for term in design.written[:4]] == ["Intercept", "x", "a", "x:a"]


def test_an_interaction_written_both_ways_is_one_term_and_one_block():
    design = learn(["y ~ a * b", "y ~ b * a"], DATA)
    assert design.terms[3] == Term("b:a", frozenset("ab"))
    assert len(design.terms) == len(design.blocks) == 4


def test_an_interaction_coded_differently_by_its_order_keeps_both_codings():
    texts = ["y ~ a:b", "y ~ b:a", "y ~ x:a + x:b", "y ~ x:b + x:a"]
    design = learn(texts, DATA)
    for text, formula in zip(texts, design.formulas, strict=True):
        assert_same(columns_of(design, formula), patsy_columns(text, DATA))
    assert list(design.describe(0, np.array([design.mask(f) for f in design.formulas]))) == texts


def test_the_intercept_comes_first_even_if_the_first_formula_has_none():
    design = learn(["y ~ 0 + x", "y ~ z"], DATA)
    assert design.column_names == ("Intercept", "x", "z")


def test_describe_many_subsets():
    rng = np.random.default_rng(0)
    data = {f"x{at}": rng.normal(size=30) for at in range(23)} | {"y": rng.normal(size=30)}
    design = learn("y ~ .", data, search=True)
    masks = rng.random((3000, 24)) < rng.random((3000, 1))
    for mask, text in zip(masks, design.describe(0, masks), strict=True):
        names = ["0"] * (not mask[0]) + [f"x{at}" for at in np.flatnonzero(mask[1:])]
        assert text == "y ~ " + (" + ".join(names) or "1")


def test_unused_levels_and_levels_of_dropped_rows_get_no_column():
    data = DATA.assign(
        x=DATA.x.mask(DATA.a == "p"), b=DATA.b.astype("category").cat.set_categories(list("wvu"))
    )
    assert learn("y ~ a + b + x", data).column_names == ("Intercept", "a[T.r]", "b[T.u]", "x")
    assert learn("y ~ C(a, levels=list('srqp')) + x", data).column_names[1].endswith("[T.q]")


def test_a_contrast_matrix_for_the_declared_levels_loses_the_rows_of_unused_ones():
    data = DATA.assign(b=DATA.b.astype("category").cat.set_categories(list("uwv")))
    np.testing.assert_array_equal(
        learn("y ~ C(b, [[1], [5], [9]])", data).exog()[:, 1], 1 + 8 * (DATA.b == "v")
    )


def test_empty_cells_and_natural_splines_keep_the_redundant_columns_of_patsy():
    data = DATA[(DATA.a != "r") | (DATA.b != "v")]
    for text, columns, rank in [("y ~ a * b", 6, 5), ("y ~ cr(x, df=4)", 5, 4)]:
        exog = learn(text, data).exog()
        assert (exog.shape[1], np.linalg.matrix_rank(exog)) == (columns, rank)


def test_a_factor_with_one_level_has_no_columns():
    design = learn("y ~ b * x", DATA[DATA.b == "u"])
    assert design.column_names == tuple(patsy.dmatrix("b * x", DATA[DATA.b == "u"]).design_info.column_names)
    assert design.transform(DATA[DATA.b == "u"]).shape == design.exog().shape == (design.nobs, 2)


def test_too_many_columns_are_refused():
    count = 2 * MAX_COLUMNS + 2
    data = sample(count).assign(
        many=np.arange(count) // 2, some=np.arange(count) % 100, more=np.arange(count) % 101
    )
    for text in ["y ~ C(many)", "y ~ C(some):C(more)", "y ~ C(some):(a*b*t*C(k) + x:a:b:t:C(k))"]:
        with pytest.raises(AicextError, match="5,000 columns"):
            learn(text, data)
    wide = {f"x{at}": np.arange(3.0) for at in range(200)} | {"y": np.arange(3.0)}
    with pytest.raises(AicextError, match="5,000 columns"):
        learn("y ~ (.)**5", wide)
