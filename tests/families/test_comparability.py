import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import aicext
from aicext import IncomparableError, Observations
from aicext.families.adapter import adapter_for
from aicext.ranking.comparability import check_comparable, row_order

X = ["one", "x"]
Binomial, Poisson = sm.families.Binomial, sm.families.Poisson


def check(*models):
    check_comparable(
        {f"m{i}": adapter_for(type(model)).observations(model) for i, model in enumerate(models)}
    )


def tweedie(endog, exog, power=1.5):
    return sm.GLM(endog, exog, sm.families.Tweedie(var_power=power))


INCOMPARABLE = {
    r"different rows \(240 and 239\)": lambda d: (sm.OLS(d.y, d[X]), sm.OLS(d.y[1:], d[X][1:])),
    "only the first has '0', and only the second '240'": lambda d: (
        sm.OLS(d.y, d[X]),
        sm.OLS(d.y.rename({0: 240}), d[X].rename({0: 240})),
    ),
    "response values": lambda d: (sm.OLS(d.amount, d[X]), sm.OLS(np.log(d.amount), d[X])),
    "different variables": lambda d: (sm.Logit(d.yes, d[X]), sm.Logit(d.z > 0, d[X])),
    "frequency weights": lambda d: (sm.GLM(d.y, d[X]), sm.GLM(d.y, d[X], freq_weights=d.w)),
    "grouped": lambda d: (
        sm.Logit(d.yes, d.one),
        sm.GLM(pd.crosstab(d.g, d.yes).to_numpy(), np.ones(20), Binomial()),
    ),
    "trials": lambda d: (
        sm.GLM(d[["wins", "losses"]], d[X], Binomial()),
        sm.GLM(d[["wins", "w"]], d[X], Binomial()),
    ),
    "discrete response.*continuous": lambda d: (sm.Poisson(d.hits, d[X]), sm.OLS(d.hits, d[X])),
    "Tweedie": lambda d: (tweedie(d.claim, d[X]), sm.OLS(d.claim, d[X])),
    "partial": lambda d: (sm.PHReg(d.amount, d[["x"]]), sm.OLS(d.amount, d[X])),
}


@pytest.mark.parametrize("reason", INCOMPARABLE)
def test_incomparable(reason, data):
    with pytest.raises(IncomparableError, match=f"'m0' and 'm1' cannot be compared: .*{reason}"):
        check(*INCOMPARABLE[reason](data))


def test_legitimate_rivals(data):
    check(sm.OLS(data.y, data[X]), sm.WLS(data.y, data[X], data.w), aicext.CauchyModel(data.y.to_numpy()))
    check(sm.Poisson(data.hits, data[X]), sm.GLM(data.hits, data[X], Poisson(), offset=data.z))
    check(tweedie(data.claim, data[X]), tweedie(data.claim, data[X], 1.2))
    check(tweedie(data.amount, data[X]), sm.OLS(data.amount, data[X]))
    grouped = [sm.GLM(data[pair], data[X], Binomial()) for pair in (["wins", "losses"], ["losses", "wins"])]
    check(*grouped)
    check(grouped[0], sm.Poisson(data.wins, data[X], exposure=data.w))


def test_two_levels_compare_whatever_the_class_and_the_level_modelled(data, formula_engine):
    data = data.assign(word=np.where(data.yes, "yes", "no"), flag=data.yes == 1)
    fits = {
        "logit": smf.logit("yes ~ x", data).fit(disp=False),
        "first level": smf.glm("word ~ x", data, family=Binomial()).fit(),
        "boolean": smf.glm("flag ~ x", data, family=Binomial()).fit(),
        "multinomial": sm.MNLogit(data.word, data[X]).fit(disp=False),
        "categorical": aicext.CategoricalModel(data.word, data[X]).fit(),
    }
    assert fits["first level"].params["x"] == pytest.approx(-fits["logit"].params["x"])
    assert aicext.compare(fits).table.delta.max() < 1e-6
    best = aicext.compare(["word ~ x"], data, family=Binomial()).best
    assert best.params["x"] == pytest.approx(fits["logit"].params["x"])


def test_equal_responses_can_hide_different_rows(data, formula_engine):
    data = data.sort_values("yes", ignore_index=True)
    data.loc[0, "x"] = data.loc[1, "z"] = np.nan
    with pytest.raises(IncomparableError, match="different rows"):
        check(smf.logit("yes ~ x", data), smf.logit("yes ~ z", data))
    with pytest.raises(IncomparableError, match="positions '0', '1'"):
        check(*(sm.Logit(data.yes.to_numpy(), data[[name]].to_numpy(), missing="drop") for name in "xz"))


def test_a_noise_column_with_missing_values_does_not_win(data, formula_engine):
    data.loc[:9, "z"] = np.nan
    fits = {right: smf.ols(f"y ~ {right}", data).fit() for right in ("x", "x + z")}
    assert fits["x + z"].aic < fits["x"].aic
    with pytest.raises(IncomparableError, match="different rows"):
        aicext.compare(fits)
    with pytest.warns(aicext.AicextWarning):
        assert aicext.compare(["y ~ x", "y ~ x + z"], data).table.model[0] == "y ~ x"


def test_a_rival_without_labels_does_not_hide_two_that_differ(data):
    renamed = data.rename({0: 240})
    with pytest.raises(IncomparableError, match="'m1' and 'm2'"):
        check(
            sm.OLS(data.y.to_numpy(), data[X].to_numpy()),
            sm.OLS(data.y, data[X]),
            sm.OLS(renamed.y, renamed[X]),
        )


@pytest.mark.parametrize(
    "labels",
    [
        None,
        pd.RangeIndex(30),
        pd.Index(list("abc") * 10),
        pd.MultiIndex.from_product([range(3), list("abcdefghij")]),
    ],
)
def test_the_same_rows_in_another_order(labels):
    rng = np.random.default_rng(0)
    response, shuffle = rng.normal(size=30), rng.permutation(30)
    first = Observations(response, "density", labels)
    second = Observations(response[shuffle], "density", None if labels is None else labels[shuffle])
    check_comparable({"a": first, "b": second})
    np.testing.assert_array_equal(second.response[row_order(first, second)], response)
    assert row_order(first, first) is None


def test_tied_values_without_labels_cannot_show_that_rows_are_the_same():
    counts = np.array([0.0, 1, 1, 2])
    with pytest.raises(IncomparableError):
        check_comparable({"a": Observations(counts, "mass"), "b": Observations(counts[::-1], "mass")})
