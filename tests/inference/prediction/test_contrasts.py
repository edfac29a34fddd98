"""Contrasts and effects, against the same sums done by hand from each candidate's own result."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tools.numdiff import approx_fprime

import aicext
from aicext import Candidate
from aicext.errors import AicextError, AicextWarning
from aicext.inference import members
from aicext.inference.prediction import predictors, quantity
from tests.inference.by_hand import frame, mix

families, links = sm.families, sm.families.links
DATA = frame(nobs=150).assign(
    grade=lambda d: pd.qcut(d.y, 3, labels=["low", "mid", "high"]),
    visits=lambda d: d.n.where(d.z + d.y < 2, 0),
    treated=lambda d: (d.site < 4) * 1,
)
NEW = DATA.head(4)
SCALES = {"difference": lambda mean: mean, "ratio": np.log, "odds_ratio": special.logit}
Z = stats.norm.ppf(0.975)


def by_hand(selection, function, kind="difference", df=None):
    """Average `function` of each result's own ``predict``, differentiating it by moving the parameters."""
    values, errors, ratios = [], [], []
    for row in range(len(selection)):
        result = selection.result(row)
        params, cov = np.array(result.params), np.asarray(result.cov_params())
        inner = getattr(result, "_results", result)

        def at(flat, result=result, inner=inner, shape=params.shape):
            inner.params = flat.reshape(shape, order="F")
            return np.ravel(function(lambda rows: np.asarray(result.predict(rows))))

        values.append(at(params.ravel("F")))
        gradient = approx_fprime(params.ravel("F"), at, centered=True).reshape(values[-1].size, -1)
        errors.append(np.sqrt(np.diag(gradient @ cov @ gradient.T)))
        ratios.append(stats.t.ppf(0.975, df or result.df_resid) / Z)
    mean, se, adjusted = mix(np.array(values), np.array(errors), selection.table["weight"], np.array(ratios))
    back = (lambda value: value) if kind == "difference" else np.exp
    return np.column_stack([back(mean), se, back(mean - Z * adjusted), back(mean + Z * adjusted)])


def margins(column, values, reference=None, kind="difference", data=DATA, weights=None):
    def function(predict):
        def mean(value):
            return SCALES[kind](np.average(predict(data.assign(**{column: value})), 0, weights))

        return [mean(value) - (0 if reference is None else mean(reference)) for value in values]

    return function


def assert_close(found, expected, rtol=2e-5):
    np.testing.assert_allclose(found, expected, rtol=rtol, atol=1e-7)


@pytest.fixture(scope="module")
def unlike():
    """A line and a spline, two codings and two links: no coefficient is common to them."""
    logit, probit = families.Binomial(), families.Binomial(links.Probit())
    candidates = [
        Candidate("hit ~ x + g", family=logit),
        Candidate("hit ~ cr(x, df=3, constraints='center') + C(g, Sum)", family=logit),
        Candidate("hit ~ x * g + z", family=probit),
        Candidate("hit ~ x", family=probit),
    ]
    return aicext.compare(candidates, DATA)


@pytest.mark.parametrize("kind", SCALES)
def test_a_contrast_is_taken_within_each_model(unlike, kind):
    reference, scale = NEW.assign(x=0.2, g="b"), SCALES[kind]
    expected = by_hand(unlike, lambda predict: scale(predict(NEW)) - scale(predict(reference)), kind)
    table = unlike.average().contrast(NEW, reference, kind)
    assert_close(table, expected)
    assert list(table) == ["estimate", "se", "ci_lower", "ci_upper"]
    assert table.index.equals(NEW.index)


@pytest.mark.parametrize("kind", SCALES)
def test_an_effect_compares_means_over_the_rows(unlike, kind):
    table = unlike.average("conditional").effects("x", [-1, 0, 1.5], reference=0, kind=kind)
    assert_close(table, by_hand(unlike, margins("x", [-1, 0, 1.5], 0, kind), kind))
    assert table.loc[0, "se"] == 0


def test_marginal_means_have_intervals_within_the_range(unlike):
    table, expected = unlike.average().effects("g"), by_hand(unlike, margins("g", "abc"))
    assert list(table.index) == ["a", "b", "c"]
    assert_close(table[["estimate", "se"]], expected[:, :2])
    mean, half = expected[:, 0], expected[:, 3] - expected[:, 0]
    assert_close(table["ci_upper"], special.expit(special.logit(mean) + half / (mean * (1 - mean))))


def test_the_refusal_to_average_coefficients_points_to_effects(unlike):
    with pytest.raises(AicextError, match=r"\.effects\(column\)"):
        unlike.average().params  # noqa: B018


@pytest.mark.parametrize(
    ("formula", "keywords", "df"),
    [
        ("y ~ x * g + I(x**2)", {"model": sm.OLS}, None),
        ("y ~ x + z", {"model": sm.OLS, "fit_kwargs": {"cov_type": "HC3"}}, None),
        ("y ~ x + z", {"model": sm.OLS, "cluster": "site"}, 9),
        ("hit ~ x + z", {"family": families.Binomial(), "cluster": "site"}, 9),
        ("size ~ x + z", {"family": families.Gamma(links.Log())}, None),
        ("n ~ x + z", {"family": families.Poisson(), "exposure": "hours"}, None),
        ("grade ~ x + z", {"model": sm.MNLogit}, None),
        ("grade ~ x + z", {"model": OrderedModel}, None),
        ("visits ~ z", {"model": sm.ZeroInflatedPoisson, "zero": "~ x"}, None),
    ],
)
@pytest.mark.parametrize("kind", ["difference", "ratio"])
def test_every_kind_of_model_and_of_error(formula, keywords, df, kind):
    selection = aicext.all_subsets(formula, DATA, **keywords).subset(delta=30)
    table = selection.average().effects("x", [0.5, 1], reference=0, kind=kind)
    expected = by_hand(selection, margins("x", [0.5, 1], 0, kind), kind, df)
    # Classes with further parameters count them in df_resid, where the average counts coefficients.
    assert_close(table, expected, 2e-5 if keywords.get("model", sm.OLS) is sm.OLS else 2e-3)


@pytest.mark.parametrize("response", ["hit", "n"])
def test_one_model_has_the_marginal_effects_of_statsmodels(response):
    fit = (smf.logit if response == "hit" else smf.poisson)(f"{response} ~ x + z + treated", DATA).fit(disp=0)
    margeff, average = fit.get_margeff(dummy=True), aicext.compare([fit]).average()
    slopes = [average.effects(name, kind="slope") for name in ("x", "z")]
    found = pd.concat([*slopes, average.effects("treated", 1, reference=0)])
    assert_close(found["estimate"], margeff.margeff)
    assert_close(found["se"], margeff.margeff_se)
    at_one = fit.get_margeff(atexog={1: 1.0})
    assert_close(average.effects("x", 1, kind="slope").iloc[0, :2], [at_one.margeff[0], at_one.margeff_se[0]])


def test_a_slope_passes_through_every_term_up_to_the_ends_of_a_spline():
    selection = aicext.compare(["y ~ bs(x, df=3) + np.log(size)"], DATA)
    fit = smf.ols("y ~ x + I(x**2) + I(x**3) + np.log(size)", DATA).fit()
    for name, gradient in (
        ("x", [0, 1, 2 * DATA.x.mean(), 3 * (DATA.x**2).mean(), 0]),
        ("size", [0, 0, 0, 0, (1 / DATA["size"]).mean()]),
    ):
        expected = fit.t_test(gradient).summary_frame().iloc[:, [0, 1, 4, 5]]
        assert_close(selection.average().effects(name, kind="slope"), expected)


def test_groups_and_fixed_columns_make_the_index():
    data = DATA.assign(half=pd.Categorical(np.where(DATA.site < 5, "west", "east"), ["west", "east", "none"]))
    data.loc[100, "half"] = np.nan
    selection = aicext.compare(["hit ~ x * z + g", "hit ~ x"], data, family=families.Binomial())
    table = selection.average().effects("x", [1, 2], by="half", at={"z": [0, 1], "g": "c"}, reference=0)
    assert table.index.names == ["half", "z", "g", "x"]
    assert list(table.index[[0, 1, 2, 4]]) == [
        ("west", 0, "c", 1),
        ("west", 0, "c", 2),
        ("west", 1, "c", 1),
        ("east", 0, "c", 1),
    ]
    assert_close(table[6:], by_hand(selection, margins("x", [1, 2], 0, data=data.assign(z=1, g="c"))))
    east = selection.average().effects("x", [1, 2], by="half", reference=0).loc["east"]
    assert_close(east, by_hand(selection, margins("x", [1, 2], 0, data=data[data.half == "east"])))


def test_rows_count_by_their_weights():
    data, keywords = DATA.assign(times=1 + DATA.site % 3), {"family": families.Binomial()}
    weighted = aicext.all_subsets("hit ~ x + g", data, freq_weights="times", **keywords)
    expanded = aicext.all_subsets("hit ~ x + g", data.loc[data.index.repeat(data.times)], **keywords)
    assert_close(weighted.average().effects("g"), expanded.average().effects("g"))
    survey = aicext.all_subsets("hit ~ x + g", data, sampling_weights="hours", **keywords)
    expected = by_hand(survey, margins("g", "bc", "a", weights=data.hours))
    assert_close(survey.average().effects("g", ["b", "c"], reference="a"), expected)


def test_an_exposure_stays_with_its_row_unless_it_is_set():
    named, given = (
        aicext.compare(["n ~ x"], DATA, family=families.Poisson(), exposure=hours)
        for hours in ("hours", DATA.hours.to_numpy())
    )
    rate = np.exp(named.best.params["Intercept"])
    for average in (named.average(), given.average()):
        assert_close(average.effects("x", 0)["estimate"], rate * DATA.hours.mean())
        assert_close(average.effects("x", 0, exposure=1)["estimate"], rate)
    assert_close(named.average().effects("x", 0, at={"hours": 2})["estimate"], 2 * rate)


def test_a_second_part_given_as_a_frame_changes_with_its_column():
    keywords = {"model": sm.ZeroInflatedPoisson}
    as_formula = aicext.compare(["visits ~ z"], DATA, zero="~ z", **keywords)
    columns = {"exog_infl": sm.add_constant(DATA[["z"]])}
    as_frame = aicext.compare(["visits ~ z"], DATA, model_kwargs=columns, **keywords)
    for other in (as_frame, aicext.compare([as_formula.best])):
        assert_close(other.average().effects("z", [0, 1]), as_formula.average().effects("z", [0, 1]), 1e-4)


def test_a_logged_response_has_ratios_on_the_original_scale():
    average, fit = (
        aicext.compare(["np.log(size) ~ x + z"], DATA).average(),
        smf.ols("np.log(size) ~ x + z", DATA).fit(),
    )
    table = average.effects("x", 1, reference=0, kind="ratio", scale="original")
    assert_close(table.iloc[0], [np.exp(fit.params.x), fit.bse.x, *np.exp(fit.conf_int().loc["x"])])
    smeared = np.exp(fit.predict(DATA.assign(x=1))).mean() * np.exp(fit.resid).mean()
    assert_close(average.effects("x", 1, scale="original")["estimate"], smeared)
    with pytest.raises(AicextError, match="scale='original'"):
        average.effects("x", kind="ratio")


def test_the_link_scale_is_that_of_the_coefficients(unlike):
    average = aicext.all_subsets("hit ~ x + z", DATA, family=families.Binomial()).average()
    columns = sm.add_constant(NEW[["x", "z"]]).to_numpy()
    table, test = average.get_prediction(NEW, scale="link").summary_frame(), average.t_test(columns)
    assert_close(table["mean"], columns @ average.params)
    assert_close(table[["mean_ci_lower", "mean_ci_upper"]], test.conf_int())
    assert_close(average.effects("z", 1, reference=0, scale="link").iloc[0, 2:], average.conf_int().loc["z"])
    with pytest.raises(AicextError, match="one link"):
        unlike.average().predict(scale="link")


def test_a_reference_comes_in_any_form(unlike):
    average = unlike.average()
    expected = average.contrast(NEW, NEW.assign(x=0.0))
    for reference in (
        {"x": 0},
        {"x": [0] * 4},
        NEW.assign(x=0)[::-1],
        pl.from_pandas(NEW[["x", "z", "g"]].assign(x=0)),
    ):
        pd.testing.assert_frame_equal(average.contrast(NEW, reference), expected)
    for row in (NEW.iloc[[2]], NEW.iloc[2]):
        assert_close(average.contrast(NEW, row), average.contrast(NEW, NEW.iloc[[2] * 4]))
    gappy = average.contrast(NEW.assign(x=[np.nan, *NEW.x[1:]]), {"x": 0})
    assert gappy.iloc[0].isna().all()
    assert_close(gappy[1:], expected[1:])
    assert average.contrast(NEW.head(0), {"x": 0}).empty


def test_data_as_people_hold_it_give_the_same_effects():
    gappy = DATA.assign(z=DATA.z.where(DATA.site > 0))
    odd = gappy.astype({"x": object, "z": "Float64", "g": "string"}).rename(columns={"x": "dose (mg)"})
    odd = odd.sample(frac=1, random_state=0).set_axis([7] * len(odd))
    with pytest.warns(AicextWarning):
        selection = aicext.compare(["hit ~ Q('dose (mg)') * g + z"], odd, family=families.Binomial())
    fits = [
        smf.glm("hit ~ x * g + z", rows, family=families.Binomial()).fit(tol=1e-13)
        for rows in (gappy, gappy[::-1])
    ]
    expected = aicext.compare(dict(zip("ab", fits, strict=True))).average().effects("x", by="g")
    assert_close(pickle.loads(pickle.dumps(selection.average())).effects("dose (mg)", by="g"), expected)
    assert len(expected) == 75


def test_a_frame_that_changed_since_the_fit_is_refused():
    data = DATA.copy()
    average = aicext.compare([smf.ols("y ~ x * z", data).fit()]).average()
    data["z"] *= 2
    with pytest.raises(AicextError, match="changed"):
        average.effects("x")


def test_numbered_levels_are_all_shown():
    data = DATA.assign(plot=np.arange(len(DATA)) % 30 * 3)
    assert list(aicext.compare(["y ~ C(plot)"], data).average().effects("plot").index) == list(
        range(0, 90, 3)
    )


def test_an_empty_cell_leaves_its_marginal_mean_unknown():
    data = DATA.query("not (g == 'a' and treated == 1)")
    with pytest.warns(AicextWarning, match="1 of 3 rows"):
        table = aicext.compare(["y ~ g * treated"], data).average().effects("g")
    assert list(table["estimate"].isna()) == [True, False, False]


def test_a_ratio_to_a_negative_mean_is_unknown():
    with pytest.warns(AicextWarning, match="1 of 2 ratios"):
        table = aicext.compare(["y ~ x"], DATA).average().effects("x", [-9, 1], reference=0, kind="ratio")
    assert list(table.isna().all(axis=1)) == [True, False]


def test_a_light_separated_fit_does_not_move_a_ratio():
    data = frame(nobs=300).assign(w=lambda d: (d.index < 102) * 1.0, n=lambda d: d.n * (d.index >= 102))
    selection = aicext.compare(["n ~ x", "n ~ w"], data, family=families.Poisson(), criterion="qaic", c_hat=4)
    assert 1e-8 < selection.table.weight[1] < 1e-2
    assert_close(selection.average().effects("w", 1, reference=0, kind="ratio"), [[1, 0, 1, 1]])
    with pytest.warns(AicextWarning, match="mean nothing"):
        selection.subset([False, True]).average().effects("w", 1, reference=0, kind="ratio")


def test_a_cubic_in_calendar_years_keeps_its_effects():
    data = DATA.assign(t=np.arange(len(DATA)) % 20 - 10.0).assign(year=lambda d: d.t + 2010)
    raw, centred = (
        aicext.compare(
            [f"n ~ {t} + x", f"n ~ {t} + I({t}**2) + I({t}**3) + x"], data, family=families.Poisson()
        )
        .average()
        .effects(t, kind="ratio")
        for t in ("year", "t")
    )
    assert_close(raw, centred)


def test_small_batches_change_nothing(unlike, monkeypatch):
    expected = unlike.average().effects("x", [0, 1, 2], by="g", kind="ratio")
    monkeypatch.setattr(members, "CELLS", 1500)
    monkeypatch.setattr(quantity, "CELLS_KEPT", 0)
    pd.testing.assert_frame_equal(unlike.average().effects("x", [0, 1, 2], by="g", kind="ratio"), expected)


@pytest.mark.parametrize(
    "family", [families.Binomial(), families.Binomial(links.CLogLog()), families.Poisson()]
)
def test_the_series_for_large_jobs_is_within_a_hundredth_of_an_error(family, monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.standard_t(5, size=(4000, 5))).add_prefix("x").assign(rare=np.arange(4000) < 12)
    data["y"] = (rng.random(4000) < special.expit(0.6 * data.x0 + 0.04 * data.x1 - 1)) * 1
    average = aicext.all_subsets("y ~ .", data, family=family).average()
    calls = [{"values": [-3, 0, 4]}, {"values": [-3, 4], "kind": "ratio", "reference": 0}, {"kind": "slope"}]
    exact = pd.concat([average.effects("x1", **call) for call in calls])
    monkeypatch.setattr(predictors, "_MOST_PREDICTIONS", 0)
    series = pd.concat([average.effects("x1", **call) for call in calls])
    assert 0 < (series - exact).abs().div(exact["se"], axis=0).max(axis=None) < 0.01


def test_dask_selections_have_contrasts():
    lazy = aicext.all_subsets("y ~ x * g", dd.from_pandas(DATA, npartitions=2)).average()
    expected = aicext.all_subsets("y ~ x * g", DATA).average().contrast(NEW, {"x": 0})
    assert_close(lazy.contrast(NEW, {"x": 0}), expected)
    with pytest.raises(AicextError, match="Dask"):
        lazy.effects("x")


@pytest.mark.parametrize(
    ("call", "match"),
    [
        (lambda found: found.effects("sizes"), "Did you mean 'size'"),
        (lambda found: found.effects("np.log(size)"), "not a term"),
        (lambda found: found.effects("g", ["d"]), "level 'd'"),
        (lambda found: found.effects("g", []), "flat list"),
        (lambda found: found.effects("g", at={"g": "a"}), "only once"),
        (lambda found: found.effects("g", at={"z": 0}), "named 'z'"),
        (lambda found: found.effects("g", by="nothing"), "no column"),
        (lambda found: found.effects("g", reference=["a"]), "one value"),
        (lambda found: found.effects("g", kind="slope"), "is a factor"),
        (lambda found: found.effects("site", kind="slope"), "jumps"),
        (lambda found: found.effects("g", kind="odds_ratio"), "probability"),
        (lambda found: found.effects("g", kind="ratio", scale="link"), "compares means"),
        (lambda found: found.effects("g", alpha=95), "alpha"),
        (lambda found: found.effects("size", np.arange(1, 3000)), "limit"),
        (lambda found: found.contrast(NEW, {"G": "a"}), "new rows lack"),
        (lambda found: found.contrast(NEW, NEW.head(2)), "one row"),
        (lambda found: found.contrast(NEW, NEW, "odds ratio"), "odds_ratio"),
    ],
)
def test_bad_questions_are_refused(call, match):
    with pytest.raises(AicextError, match=match):
        call(aicext.compare(["y ~ np.log(size) + g + I(1.0 * (site > 4))"], DATA).average())
