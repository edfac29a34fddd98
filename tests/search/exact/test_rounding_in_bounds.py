"""Data on which a wider model's fit, taken at face value, lies below a submodel's."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import aicext
from aicext._utils.linalg import QRFactor
from aicext.search.exact import best
from aicext.search.exact.glm import search as glm
from aicext.search.exact.nesting import has_clear_rank
from tests.mle.test_far_rows import far_rows
from tests.search.exact.test_glm_relaxation import search_of

F = sm.families


@pytest.fixture(params=[1, 99], ids=["relaxation", "general"])
def _bounds_alone(request, monkeypatch):
    monkeypatch.setattr(best, "_worth_listing", lambda scorer: 0)
    monkeypatch.setattr(best.LocalSearch, "start", lambda self: None)
    monkeypatch.setattr(best.LocalSearch, "keep_pace", lambda self: None)
    monkeypatch.setattr(glm, "_TERMS_WORTH_THE_KERNEL", request.param)


def logistic(seed, nobs=200):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(nobs, 5)), columns=list("abcde"))
    return data.assign(y=1 * (rng.random(nobs) < special.expit(data.a / 2 + data.b)))


def assert_equals_enumeration(formula, data, **keywords):
    found = aicext.best_subsets(formula, data, top=3, **keywords)
    assert found.exact
    assert_allclose(found.table.aic, aicext.all_subsets(formula, data, **keywords).table.aic[:3], atol=1e-4)
    return found


@pytest.mark.usefixtures("_bounds_alone")
@pytest.mark.parametrize(
    ("kind", "in_a_sum"), [("logit", True), ("logit", False), ("probit", True), ("negative binomial", True)]
)
def test_a_search_in_which_far_rows_hide_the_best_regressor(kind, in_a_sum):
    response, data, keywords = far_rows(kind, 1e10, in_a_sum=in_a_sum)
    found = assert_equals_enumeration(f"{response} ~ a + b + c + d + rare", data, **keywords)
    assert "c" in found.table.model[0].split()


@pytest.mark.usefixtures("_bounds_alone")
@pytest.mark.parametrize(("in_a_sum", "ratio"), [(True, 1e12), (False, 1e13), (False, 1e30)])
def test_a_search_beside_fits_that_far_rows_make_fail(in_a_sum, ratio):
    response, data, keywords = far_rows("logit", ratio, in_a_sum=in_a_sum)
    with pytest.warns(aicext.AicextWarning, match="dwarf"):
        assert_equals_enumeration(f"{response} ~ a + b + c + d + e + rare", data, **keywords)


@pytest.mark.usefixtures("_bounds_alone")
@pytest.mark.parametrize("size", [3e-13, 4e-13])
def test_a_column_that_is_aliased_in_the_full_model_but_not_in_a_submodel(size):
    data = logistic(1)
    data = data.assign(total=data.a + data.b + size * (data.y - 0.5 + data.e / 2), gap=data.a - data.b)
    assert_equals_enumeration("y ~ gap + total + b + d + c + a", data, family=F.Binomial())


def test_the_rank_is_clear_only_well_within_the_tolerance():
    a, b, noise = np.random.default_rng(0).normal(size=(3, 100))
    for size, clear in (0, True), (1e-15, True), (1.5e-13, False):
        factor = QRFactor.of(np.column_stack([np.ones(100), a, b, a + b + size * noise]))
        assert factor.independent().sum() == 3
        assert has_clear_rank(factor) == clear


def with_a_sum_and_a_near_copy(seed, copied):
    data = logistic(seed)
    return data.assign(
        total=data.a + data.b + 2e-15 * (data.y - 0.5), near=data[copied] + 3e-7 * data.y * data.e
    )


@pytest.mark.parametrize(("copied", "clear"), [("c", True), ("a", False)])
def test_a_near_copy_leaves_the_rank_clear_unless_it_is_of_a_dependent_column(copied, clear):
    exog = sm.add_constant(with_a_sum_and_a_near_copy(0, copied).drop(columns="y"))
    assert has_clear_rank(QRFactor.of(exog.to_numpy())) == clear


@pytest.mark.usefixtures("_bounds_alone")
@pytest.mark.parametrize("copied", ["c", "a"])
@pytest.mark.parametrize("seed", range(3))
def test_a_search_with_a_sum_and_a_near_copy(seed, copied):
    assert_equals_enumeration("y ~ . - e", with_a_sum_and_a_near_copy(seed, copied), family=F.Binomial())


@pytest.mark.parametrize("seed", range(3))
def test_bounds_on_overdispersed_counts_with_near_copies(seed, monkeypatch):
    monkeypatch.setattr(best, "_worth_listing", lambda scorer: 0)
    monkeypatch.setattr(glm, "_TERMS_WORTH_THE_KERNEL", 1)
    data = logistic(seed, nobs=40)
    data = data.assign(y=np.round(1e10 * np.exp(data.a + data.d + data.e)), near=data.c + 1e-9 * data.d)
    search = search_of("y ~ a + b + c + near", data, {"family": F.Poisson()})
    space, scorer = search.space, search.scorer
    models = np.array(list(itertools.product([False, True], repeat=4)))
    scored = scorer(space.term_masks(models))
    suprema = scorer.engine.suprema().bounds(scorer.design.column_masks(scored.masks), np.full(16, None))
    assert not ((scored.llf > suprema.ceiling) | (scored.llf < suprema.llf)).any()
    pricing, start = np.tile([2, 0, 1e19], (16, 1)), space.first_dual_vectors().repeat(16, axis=0)
    with np.errstate(all="ignore"):
        nodes = space.examine(models, models & False, np.zeros(16, bool), pricing, start)
    assert (nodes.bound <= -2 * scored.llf + 2 * (scored.k - 1)).all()
