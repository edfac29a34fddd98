import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import aicext
from tests.reference import dataset

BIRTHS = "low ~ age*smoke + lwt*ui + C(race)*smoke + ht + ptl + ftv"
BINOMIAL, POISSON = {"family": sm.families.Binomial()}, {"family": sm.families.Poisson()}

# The steps of R 4.5's step(), and the AIC of the model it ends at.
R_STEPS = [
    ("MASS/birthwt", BIRTHS, BINOMIAL, "- ftv, - age:smoke, - age, - C(race):smoke, - lwt:ui", 217.9856),
    (
        "MASS/birthwt",
        BIRTHS,
        BINOMIAL | {"direction": "forward"},
        "+ ptl, + lwt, + ht, + C(race), + smoke, + ui",
        217.9856,
    ),
    ("MASS/cement", "y ~ .", {"start": "y ~ 1"}, "+ x4, + x1, + x2", 63.86629),
    ("MASS/UScrime", "y ~ .", {}, "- So, - Time, - LF, - NW, - Po2, - Pop, - GDP", 639.3151),
    (
        "MASS/UScrime",
        "y ~ .",
        {"direction": "backward", "criterion": "bic"},
        "- So, - Time, - LF, - NW, - Po2, - Pop, - GDP, - M_F, - U1",
        640.1661,
    ),
    (
        "datasets/mtcars",
        "mpg ~ .",
        {"start": ["cyl", "disp", "gear"]},
        "+ wt, - disp, - gear, + hp",
        155.4766,
    ),
    ("datasets/mtcars", "carb ~ .", POISSON, "- cyl, - mpg, - drat, - vs, - am, - hp, - gear", 102.9203),
]


@pytest.mark.parametrize(("name", "formula", "keywords", "steps", "aic"), R_STEPS)
def test_it_takes_the_steps_of_r(name, formula, keywords, steps, aic):
    selection = aicext.stepwise(formula, dataset(name), **keywords)
    assert selection.path.action.tolist() == ["start", *steps.split(", ")]
    assert_allclose(aicext.aic(selection.best), aic, atol=1e-4)
    assert selection.path.model.iloc[-1] == selection.table.model[0]
    assert not selection.exact


def frame(seed, nobs=80, width=5):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(nobs, width)), columns=[f"x{i}" for i in range(width)])
    return data.assign(y=data.x0 + 0.5 * data.x1 + 0.4 * data.x2 + rng.normal(size=nobs))


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_bounds_do_not_change_the_path_of_a_glm(seed):
    data = frame(seed, width=4).assign(y=lambda d: (d.y > 0).astype(int))

    def aic(terms):
        return smf.logit("y ~ " + " + ".join(["1", *sorted(terms)]), data).fit(disp=0).aic

    terms = here = frozenset(data.columns[:-1])
    values = [aic(here)]
    while (step := min((aic(here ^ {term}), term) for term in terms))[0] < values[-1]:
        values.append(step[0])
        here ^= {step[1]}
    assert_allclose(aicext.stepwise("y ~ .", data, model=sm.Logit).path.aic, values, atol=1e-6)


def test_a_start_that_breaks_the_rules_is_mended_and_left_out_of_the_table():
    selection = aicext.stepwise("y ~ .", frame(0, 500), max_terms=2, exclusive=[("x0", "x1")])
    assert selection.table.model.tolist() == ["y ~ x0 + x2"]
    assert len(selection.path) == 4


def test_forward_steps_reach_min_terms():
    assert aicext.stepwise("y ~ .", frame(0), direction="forward", min_terms=5).terms.to_numpy().all()


def test_two_copies_of_a_useless_term_do_not_shield_each_other():
    data = frame(2, 500)
    expected = aicext.stepwise("y ~ .", data).table.model[0]
    assert "x4" not in expected
    assert aicext.stepwise("y ~ .", data.assign(copy=data.x4)).table.model[0] == expected


def test_more_terms_than_rows_starts_from_the_smallest_model():
    data = frame(0, nobs=30, width=50)
    assert aicext.stepwise("y ~ .", data, max_terms=3).path.action[:2].tolist() == ["start", "+ x0"]
    with pytest.raises(aicext.AicextError, match=r"fits perfectly.*forward"):
        aicext.stepwise("y ~ .", data, direction="backward")


def test_rerank_searches_again():
    data = dataset("MASS/UScrime")
    again = aicext.stepwise("y ~ .", data).rerank("bic")
    pd.testing.assert_frame_equal(again.path, aicext.stepwise("y ~ .", data, criterion="bic").path)


@pytest.mark.parametrize(("keywords", "named"), [({"direction": "up"}, "up"), ({"start": "y ~ z"}, "z")])
def test_bad_keywords_are_named(keywords, named):
    with pytest.raises(aicext.AicextError, match=named):
        aicext.stepwise("y ~ x0 + x1", frame(0).assign(z=1.0), **keywords)
