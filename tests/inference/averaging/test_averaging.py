"""Averaged coefficients and importance, against R and against plain statsmodels fits."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import aicext
from aicext.errors import AicextError, AicextWarning
from aicext.inference import members
from tests.inference.by_hand import average, frame
from tests.reference import CASES, data_of, keywords_of


def cases_with(key):
    return [name for name, case in CASES.items() if key in case["expect"]]


def search(case):
    return aicext.all_subsets(
        case["formula"], data_of(case), criterion=case["criterion"], **keywords_of(case)
    )


def as_in_r(name):
    return frozenset(name.replace("[T.", "").replace("]", "").strip("()").split(":"))


@pytest.mark.filterwarnings("ignore:.* rows were left out")
@pytest.mark.parametrize("name", cases_with("importance"))
def test_importance_matches_r(name):
    found = search(CASES[name]).importance()["weight"]
    expected = {as_in_r(term): weight for term, weight in CASES[name]["expect"]["importance"].items()}
    expected.pop(as_in_r("strata(surgery)"), None)  # R counts strata as a term.
    assert {as_in_r(term): weight for term, weight in found.items()} == pytest.approx(expected, rel=1e-5)
    assert (np.diff(found) < 1e-12).all()


@pytest.mark.parametrize("name", cases_with("average"))
def test_average_matches_r(name):
    case = CASES[name]
    selection, expected = search(case), case["expect"]["average"]
    tolerance = 1e-5 if case["model"] == "linear" else 1e-3
    for kind in ("full", "conditional"):
        found = selection.average(kind)
        in_r = {as_in_r(column): values for column, values in expected[kind].items()}
        assert set(map(as_in_r, found.params.index)) == in_r.keys()
        table = pd.DataFrame([in_r[as_in_r(column)] for column in found.params.index])
        np.testing.assert_allclose(found.params, table["estimate"], rtol=1e-5)
        np.testing.assert_allclose(found.bse, table["se"], rtol=tolerance)
        np.testing.assert_allclose(found.bse_adjusted, table["adjusted_se"], rtol=tolerance)
        predicted = found.get_prediction(data_of(case).head(3)).summary_frame()
        np.testing.assert_allclose(predicted["mean"], expected["first_three_predictions"]["mean"], rtol=1e-5)
        np.testing.assert_allclose(
            predicted["mean_se"], expected["first_three_predictions"]["se"], rtol=tolerance
        )


def test_share_counts_the_candidates_that_hold_a_term():
    share = aicext.all_subsets("y ~ x * z", frame()).importance()["share"]
    assert share.to_dict() == pytest.approx({"x": 3 / 5, "z": 3 / 5, "x:z": 1 / 5})


def test_importance_lists_the_intercept_only_if_some_lack_it():
    selection = aicext.compare(["y ~ x", "y ~ 0 + x"], frame())
    assert selection.importance().loc["Intercept", "share"] == 0.5


@settings(max_examples=12)
@given(st.integers(0, 1000), st.sampled_from(["full", "conditional"]), st.booleans())
def test_average_equals_that_of_plain_fits(seed, kind, counts):
    data = frame(seed)
    keywords = {"family": sm.families.Poisson(), "exposure": "hours"} if counts else {}
    selection = aicext.all_subsets(f"{'n' if counts else 'y'} ~ x + g", data, **keywords)
    fits = [
        smf.glm(formula, data, family=sm.families.Poisson(), exposure=data["hours"]).fit(tol=1e-12)
        if counts
        else smf.ols(formula, data).fit()
        for formula in selection.table["model"]
    ]
    assert_averages(selection.average(kind), average(fits, selection.table["weight"], kind))


def assert_averages(found, expected, rtol=1e-5):
    assert set(found.params.index) == set(expected.index)
    expected = expected.loc[found.params.index]
    for column in expected:
        np.testing.assert_allclose(getattr(found, column), expected[column], rtol=rtol, atol=1e-12)


def test_small_batches_and_no_memory_change_nothing(monkeypatch):
    selection = aicext.all_subsets("y ~ x * g + z", frame())
    expected = [selection.average(kind).cov_params() for kind in ("full", "conditional")]
    monkeypatch.setattr(members, "CELLS", 100)
    monkeypatch.setattr(members, "CELLS_KEPT", 0)
    for kind, cov in zip(("full", "conditional"), expected, strict=True):
        pd.testing.assert_frame_equal(selection.average(kind).cov_params(), cov)
        assert np.linalg.eigvalsh(cov).min() > 0


def test_covariance_and_intervals():
    data = frame()
    selection = aicext.compare(["y ~ x", "y ~ x + z"], data)
    found, expected = selection.average(), 0
    for formula, weight in zip(selection.table["model"], selection.table["weight"], strict=True):
        fit, names = smf.ols(formula, data).fit(), found.params.index
        gap = fit.params.reindex(names, fill_value=0) - found.params
        expected += weight * (
            fit.cov_params().reindex(index=names, columns=names, fill_value=0) + np.outer(gap, gap)
        )
    pd.testing.assert_frame_equal(found.cov_params(), expected)
    np.testing.assert_allclose(
        found.conf_int(0.1)[1], found.params + stats.norm.isf(0.05) * found.bse_adjusted
    )
    np.testing.assert_allclose(found.pvalues, 2 * stats.norm.sf(abs(found.params / found.bse_adjusted)))


def test_one_model_has_its_own_t_intervals():
    data = frame()
    found = aicext.compare(["y ~ x + z"], data).average()
    pd.testing.assert_frame_equal(found.conf_int(), smf.ols("y ~ x + z", data).fit().conf_int())


def test_conditional_average_keeps_holders_whose_weight_underflows():
    data = frame(nobs=2000).assign(y=lambda d: d.y + 100 * d.x)
    selection = aicext.compare(["y ~ x", "y ~ z", "y ~ z + g"], data)
    assert selection.table["weight"].tolist() == [1, 0, 0]
    holders = selection.table.iloc[1:]
    fits = [smf.ols(formula, data).fit() for formula in holders["model"]]
    expected = average(fits, np.exp((holders["delta"].min() - holders["delta"]) / 2), "conditional")
    found = selection.average("conditional")
    assert found.params["z"] == pytest.approx(expected.loc["z", "params"])
    assert found.bse["z"] == pytest.approx(expected.loc["z", "bse"])
    assert selection.average().params["z"] == 0


def test_models_without_weight_are_not_estimated():
    data = frame(nobs=2000).assign(y=lambda d: d.y + 100 * d.x)
    selection = aicext.all_subsets("y ~ x + z + g", data)
    (kept,) = members.members_of(selection._ranking)
    assert kept.rows.tolist() == np.flatnonzero(selection.terms["x"]).tolist()


@pytest.mark.parametrize(("c_hat", "factor"), [(2.5, 2.5), (0.5, 1)])
def test_qaic_inflates_standard_errors(c_hat, factor):
    data, family = frame(), sm.families.Poisson()
    selection = aicext.all_subsets("n ~ x + z", data, family=family, criterion="qaic", c_hat=c_hat)
    fits = [
        smf.glm(f, data, family=family).fit(scale=float(factor), tol=1e-12) for f in selection.table["model"]
    ]
    assert_averages(selection.average(), average(fits, selection.table["weight"]))


@pytest.mark.parametrize("cov_type", ["HC3", "cluster"])
def test_cov_type_is_honoured(cov_type):
    data = frame()
    keywords = {"cov_type": cov_type} | (
        {"cov_kwds": {"groups": data["site"]}} if cov_type == "cluster" else {}
    )
    selection = aicext.all_subsets("y ~ x + z", data, fit_kwargs=keywords)
    fits = [smf.ols(formula, data).fit(**keywords) for formula in selection.table["model"]]
    assert_averages(selection.average(), average(fits, selection.table["weight"])[["params", "bse"]])


def test_a_robust_covariance_is_not_inflated_again():
    data, keywords = frame(), {"family": sm.families.Poisson()}
    selection = aicext.compare(
        ["n ~ x"], data, criterion="qaic", c_hat=3, fit_kwargs={"cov_type": "HC0"}, **keywords
    )
    expected = smf.glm("n ~ x", data, **keywords).fit(cov_type="HC0").bse
    np.testing.assert_allclose(selection.average().bse, expected, rtol=1e-5)


def test_fitted_results_formulas_and_selections_average_together():
    data = frame()
    shuffled = smf.ols("y ~ x * z", data.sample(frac=1, random_state=0)).fit()
    selection = aicext.compare([aicext.all_subsets("y ~ x + g", data), shuffled, "y ~ x + z"], data)
    fits = [smf.ols(label.partition(" [")[0], data).fit() for label in selection.table["model"]]
    for kind in ("full", "conditional"):
        assert_averages(selection.average(kind), average(fits, selection.table["weight"], kind))


@pytest.mark.parametrize(
    ("response", "keywords"),
    [
        ("n", {"model": sm.NegativeBinomial}),
        ("n", {"model": sm.ZeroInflatedPoisson}),
        ("g", {"model": aicext.CategoricalModel}),
        ("y", {"model": aicext.CauchyModel}),
        ("y", {"model": sm.MixedLM, "groups": "site"}),
    ],
)
def test_other_classes_average_their_coefficients(response, keywords):
    data = frame(nobs=150)
    data.loc[::4, "n"] = 0
    selection = aicext.compare([f"{response} ~ x", f"{response} ~ x + z"], data, **keywords)
    found = selection.average()
    expected = average([selection.result(0), selection.result(1)], selection.table["weight"])
    assert found.params.index.str.endswith("z").any()
    assert not {"alpha", "scale", "Group Var"} & set(found.params.index)
    assert_averages(found, expected.loc[found.params.index, ["params", "bse"]], rtol=1e-3)


def test_coefficients_are_those_of_each_row():
    data = frame()
    selection = aicext.all_subsets("y ~ x * g", data)
    expected = pd.DataFrame([smf.ols(formula, data).fit().params for formula in selection.table["model"]])
    pd.testing.assert_frame_equal(selection.coefficients, expected, check_like=True)


def test_margins_of_interactions_are_noted():
    (note,) = aicext.all_subsets("y ~ x * g + z", frame()).average().notes
    assert all(words in note for words in ("'x'", "'g'", "reference level"))
    assert "'z'" not in note
    assert aicext.all_subsets("y ~ x + g", frame()).average().notes == ()


def test_separation_is_noted():
    data = frame().assign(hit=lambda d: ((d.g == "a") | (d.y > 1)).astype(int))
    selection = aicext.all_subsets("hit ~ g + z", data, family=sm.families.Binomial())
    assert "separated" in " ".join(selection.average().notes)
    with pytest.warns(AicextWarning, match="separated"):
        _ = selection.average().params


def test_summary_shows_ratios():
    found = aicext.all_subsets("n ~ x + z", frame(), family=sm.families.Poisson()).average()
    (line,) = (
        line for line in found.summary(0.1, exponentiate=True).as_text().splitlines() if line[:2] == "x "
    )
    _, ratio, _, _, lower, upper, _ = line.split()
    expected = np.exp([found.params["x"], *found.conf_int(0.1).loc["x"]])
    np.testing.assert_allclose([float(ratio), float(lower), float(upper)], expected, rtol=1e-3)


def test_bad_arguments_are_refused():
    selection = aicext.all_subsets("y ~ x", frame())
    with pytest.raises(AicextError, match="Did you mean 'conditional'"):
        selection.average("condition")
    with pytest.raises(AicextError, match="alpha"):
        selection.average().conf_int(95)
    with pytest.raises(AicextError, match="log or logit"):
        selection.average().summary(exponentiate=True)


def test_an_average_pickles_and_is_not_changed_by_its_user():
    data = frame()

    def double(values):
        return 2 * values

    found = aicext.all_subsets("y ~ double(x) + z", data).average("conditional")
    params = found.params
    params.iloc[:] = 0
    copy = pickle.loads(pickle.dumps(found))
    pd.testing.assert_series_equal(copy.params, found.params)
    pd.testing.assert_series_equal(copy.predict(data), found.predict(data))
