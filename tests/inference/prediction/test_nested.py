"""Clusters show no error in an effect that rests on one of them, so such intervals are withheld."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.miscmodels.ordinal_model import OrderedModel

import aicext
from tests.engines.absorbed.panels import absorbing, panel

DATA = panel(0, levels=8, fewest=10).assign(count=lambda d: np.round(d.y - 10))
WITHHELD = "no standard errors or intervals.*effects of 'g'"
ROWS = DATA[DATA.g != "p1"].iloc[:3]


def select(kind, **keywords):
    if kind == "Poisson":
        return aicext.compare(["count ~ a + g"], DATA, family=sm.families.Poisson(), **keywords)
    if kind == "fitted":
        return aicext.compare([sm.OLS.from_formula("y ~ a + g", DATA).fit()], **keywords)
    with absorbing(5 if kind == "absorbed" else 200):
        return aicext.compare(["y ~ a + g"], DATA, **keywords)


@pytest.mark.parametrize("kind", ["absorbed", "dummies", "Poisson", "fitted"])
def test_only_comparisons_within_levels_have_intervals(kind):
    selection, by_row = select(kind, cluster=DATA.region), select(kind).average()
    sources = [
        selection.average(),
        *([] if kind == "fitted" else [selection.bootstrap(5, rng=0, bias=False)]),
    ]
    for source in sources:
        assert ("are not given" in " ".join(source.notes)) == (kind != "absorbed")
        for ask in (
            lambda each: each.effects("a", [0, 1]),
            lambda each: each.effects("g", ["p2"], reference="p1"),
            lambda each: each.contrast(ROWS, {"g": "p1"}),
        ):
            with pytest.warns(aicext.AicextWarning, match=WITHHELD):
                found = ask(source)
            assert found[["se", "ci_lower", "ci_upper"]].isna().all(axis=None)
            assert_allclose(found.estimate, ask(by_row).estimate)
            assert (ask(by_row).se > 0).all()
    average = sources[0]
    with pytest.warns(aicext.AicextWarning, match=WITHHELD):
        assert average.get_prediction(ROWS).summary_frame().drop(columns="mean").isna().all(axis=None)
    for found in (
        average.effects("a", [1], reference=0),
        average.effects("a", [1], reference=0, at={"g": "p1"}),
        average.effects("a", kind="slope"),
        average.contrast(ROWS, {"a": 0}),
    ):
        assert (found.se > 0).all()


@pytest.mark.parametrize(
    "keywords",
    [
        {"cluster": "firm"},
        *({"cluster": "g", "fit_kwargs": {"cov_type": each}} for each in ("nonrobust", "HC1")),
    ],
)
def test_errors_that_see_the_effects_are_kept(keywords):
    selection = select("absorbed", **keywords)
    assert_allclose(
        selection.average().get_prediction(ROWS).se_mean, selection.best.get_prediction(ROWS).se_mean
    )


MODELS = {
    "default": ("y", {}),
    "OLS": ("y", {"model": sm.OLS}),
    "Poisson": ("count", {"family": sm.families.Poisson()}),
    "discrete": ("count", {"model": sm.Poisson}),
    "mixed": ("y", {}),
    "Student": ("y", {"model": aicext.StudentTModel}),
    "multinomial": ("C(t)", {"model": sm.MNLogit}),
}


# A summary of least squares tests all the coefficients together, which so few clusters cannot.
@pytest.mark.filterwarnings("ignore:covariance of constraints")
@pytest.mark.parametrize(("kind", "most_levels"), [("default", 5), *((kind, 200) for kind in MODELS)])
def test_a_result_has_errors_only_for_comparisons_within_levels(kind, most_levels):
    left, keywords = MODELS[kind]
    with absorbing(most_levels):
        best = aicext.compare(
            [f"{left} ~ a + g" + " + (1 | g:t)" * (kind == "mixed")], DATA, cluster="g", **keywords
        ).best
    best = pickle.loads(pickle.dumps(best))
    withheld = best.params.index.str.startswith(("Intercept", "g["))
    for values in (best.bse, best.pvalues):
        assert values[withheld].isna().all(axis=None)
        assert np.isfinite(values.loc["a"]).all()
    if kind == "default":
        assert "nested in the clusters" in " ".join(best.summary().as_text().split())
    if kind == "multinomial":
        return
    assert best.conf_int()[withheld].isna().all(axis=None)
    assert_allclose(best.t_test("a = 0").sd, best.bse["a"])
    with pytest.warns(aicext.AicextWarning, match=WITHHELD):
        frame = best.get_prediction(ROWS).summary_frame()
    assert_allclose(frame.iloc[:, 0], best.predict(ROWS))
    assert frame.iloc[:, 1:].isna().all(axis=None)
    assert_allclose(aicext.compare([best]).table.llf, best.llf)


@pytest.mark.parametrize(
    ("formula", "known"), [("y ~ a + C(t) + g", 3), ("y ~ 0 + C(t) + g + a", 1), ("y ~ a * g + b", 1)]
)
def test_tables_of_coefficients_have_the_same_errors_missing(formula, known):
    selection = aicext.compare([formula], DATA, cluster="g", model=sm.OLS)
    fitted = sm.OLS.from_formula(formula, DATA).fit(
        cov_type="cluster", cov_kwds={"groups": DATA.g.factorize()[0]}
    )
    errors = selection.best.bse.dropna()
    assert len(errors) == known
    assert_allclose(errors, fitted.bse[errors.index])
    assert_allclose(selection.average().bse.dropna(), errors)
    assert list(selection.bootstrap(25, rng=0, bias=False).conf_int().dropna().index) == list(errors.index)
    assert selection.regression_table(fold=None).as_text().count("(0.") == known
    assert aicext.compare([fitted]).best.bse.notna().all()


def test_thresholds_have_no_errors_either():
    best = aicext.compare(["t ~ a + g"], DATA, model=OrderedModel, cluster="g").best
    assert list(best.bse.dropna().index) == ["a"]
