"""Where statsmodels' own llf, k or n would give a wrong AIC."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import special, stats
from statsmodels.gam.api import BSplines, GLMGam
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import aicext
from aicext import AicextError, FitError, likelihood
from aicext.families.adapter import adapter_for
from tests.reference import CASES, data_of

pytestmark = pytest.mark.filterwarnings(
    "ignore::statsmodels.tools.sm_exceptions.ModelWarning", "ignore::RuntimeWarning"
)
X = ["one", "x"]
Binomial, Poisson = sm.families.Binomial, sm.families.Poisson


def test_rows_of_zero_weight_do_not_count(data):
    weights = data.w - 1.0
    result, kept = sm.WLS(data.y, data[X], weights).fit(), weights > 0
    assert result.llf == -np.inf
    found = likelihood(result)
    assert found.llf == pytest.approx(sm.WLS(data.y[kept], data[X][kept], weights[kept]).fit().llf)
    assert (found.k, found.nobs) == (3, kept.sum())


def test_gls_with_correlated_rows(data):
    sigma = 0.5 ** np.abs(np.subtract.outer(data.index.values, data.index.values))
    result = sm.GLS(data.y, data[X], sigma).fit()
    expected = stats.multivariate_normal.logpdf(result.resid, cov=sigma * result.ssr / len(data))
    assert (likelihood(result).llf, likelihood(result).k) == pytest.approx((expected, 3))
    with pytest.raises(AicextError, match="independent"):
        aicext.tic(result)
    adapter = adapter_for(sm.GLS)
    np.testing.assert_allclose(adapter.fit(sm.GLS(data.y, data[X], sigma), None, {}).bse, result.bse)


@pytest.mark.parametrize("shape", [np.asarray, np.diag])
def test_gls_with_independent_rows_is_wls(shape, data):
    weighted = sm.WLS(data.y, data[X], 1 / data.w).fit()
    assert aicext.tic(sm.GLS(data.y, data[X], shape(data.w)).fit()) == pytest.approx(aicext.tic(weighted))


def test_a_regressor_never_lowers_the_gamma_llf():
    rng, family, fell = np.random.default_rng(0), sm.families.Gamma(sm.families.links.Log()), 0
    for _ in range(10):
        endog, exog = rng.gamma(0.7, size=20), sm.add_constant(rng.normal(size=20))
        small, large = (sm.GLM(endog, exog[:, :width], family).fit() for width in (1, 2))
        fell += large.llf < small.llf
        assert likelihood(large).llf >= likelihood(small).llf
    assert fell


def test_shares_and_rates_are_scored_as_counts(data):
    shares = sm.GLM(data.wins / data.w, data[X], Binomial(), var_weights=data.w).fit()
    assert likelihood(shares).llf == pytest.approx(stats.binom.logpmf(data.wins, data.w, shares.mu).sum())
    rates = sm.GLM(data.hits / data.w, data[X], Poisson(), var_weights=data.w).fit()
    assert likelihood(rates).llf == pytest.approx(stats.poisson.logpmf(data.hits, rates.mu * data.w).sum())
    for rivals in (
        [shares, sm.GLM(data[["wins", "losses"]], data[X], Binomial()).fit()],
        [rates, sm.Poisson(data.hits, data[X], exposure=data.w).fit(disp=False)],
    ):
        assert aicext.compare(dict(zip("ab", rivals, strict=True))).table.delta.max() < 1e-6


@pytest.mark.parametrize(("response", "family"), [("hits", Poisson()), ("y", sm.families.Gaussian())])
def test_frequency_weights_equal_repeated_rows(response, family, data):
    weighted = sm.GLM(data[response], data[X], family, freq_weights=data.w - 1, offset=data.z / 9).fit()
    rows = data.loc[data.index.repeat(data.w - 1)]
    found = likelihood(weighted)
    assert found.llf == pytest.approx(
        sm.GLM(rows[response], rows[X], family, offset=rows.z / 9).fit().llf, abs=0.01
    )
    assert found.nobs == len(rows)


def test_probit_is_not_clipped():
    rng = np.random.default_rng(0)
    x, offset = rng.normal(size=100), np.r_[-12.0, np.zeros(99)]
    y = np.r_[1, x[1:] + rng.normal(size=99) > 0]
    adapter = adapter_for(sm.Probit)
    result = adapter.fit(sm.Probit(y, sm.add_constant(x), offset=offset), None, {})
    exact = special.log_ndtr((2 * y - 1) * (result.model.exog @ result.params + offset)).sum()
    assert result.model.loglike(result.params) > exact + 10
    assert likelihood(result).llf == pytest.approx(exact)


@pytest.mark.parametrize(("model", "response"), [(sm.NegativeBinomial, "hits"), (BetaModel, "share")])
def test_k_without_an_intercept(model, response, data):
    result = model(data[response], data[["w", "x"]]).fit(disp=False)
    assert aicext.aic(result) == pytest.approx(-2 * result.llf + 2 * 3, abs=1e-4)


@pytest.mark.parametrize(
    ("build", "extra"),
    [
        (lambda d, x, **k: sm.GLM(d.hits, x, Poisson(), exposure=d.w, **k), 0),
        (lambda d, x, **k: sm.GLM(d[["wins", "losses"]], x, Binomial(), **k), 0),
        (lambda d, x, **k: sm.GLM(d.y, x, **k), 1),
        (lambda d, x, **k: sm.Poisson(d.hits, x, **k), 0),
        (lambda d, x, **k: sm.Logit(d.yes, x, **k), 0),
    ],
)
def test_constrained_fits(build, extra, data):
    constrained = build(data, data[[*X, "z"]]).fit_constrained("z = 0.25")
    free = build(data, data[X], offset=data.z / 4).fit()
    assert likelihood(constrained).k == 2 + extra
    assert aicext.compare({"constrained": constrained, "free": free}).table.delta.max() < 1e-6
    assert aicext.tic(constrained) == pytest.approx(aicext.tic(free))


NO_LIKELIHOOD = {
    "estimating equations": lambda d: sm.GEE(d.y, d[X], d.g).fit(),
    "ARIMA with exog": lambda d: sm.GLSAR(d.y, d[X], rho=1).iterative_fit(),
    "its fit is penalised": lambda d: GLMGam(
        d.y, d[X], smoother=BSplines(d[["z"]], [5], [3]), alpha=1.0
    ).fit(),
    "robust loss": lambda d: sm.RLM(d.y, d[X]).fit(),
    "check loss": lambda d: sm.QuantReg(d.y, d[X]).fit(),
    "qaic": lambda d: sm.GLM(d.hits, d[X], Poisson()).fit(scale="X2"),
    "exposure=": lambda d: sm.GLM(d.amount, d[X], Poisson()).fit(),
    "whole numbers of at least 0": lambda d: sm.Poisson(d.amount, d[X]).fit(disp=False),
    "successes": lambda d: sm.GLM(d.share, d[X], Binomial()).fit(),
    "0 and 1": lambda d: sm.Logit(d.share, d[X]).fit(disp=False),
    "whole numbers of trials": lambda d: sm.GLM(d.yes, d[X], Binomial(), var_weights=d.share).fit(),
    "var_power": lambda d: sm.GLM(d.amount, d[X], sm.families.Tweedie(var_power=2.5)).fit(),
    "positive values": lambda d: sm.GLM(d.claim, d[X], sm.families.Gamma(sm.families.links.Log())).fit(),
    "fits perfectly": lambda d: sm.OLS(2 * d.x, d[X]).fit(),
    "missing or infinite": lambda d: sm.OLS(d.y.where(d.index > 0), d[X]).fit(),
    "exposure twice": lambda d: sm.TruncatedLFPoisson(d.seen, d[X], exposure=d.w + 2).fit(disp=False),
    "remove_unused": lambda d: sm.MNLogit(d.grade.astype(pd.CategoricalDtype(range(5))), d[X]).fit(
        method="bfgs", disp=False
    ),
    "is not known": lambda d: sm.RecursiveLS(d.y, d[X]).fit(),
    r"fit\(\) first": lambda d: sm.OLS(d.y, d[X]),
}


@pytest.mark.parametrize("reason", NO_LIKELIHOOD)
def test_what_is_no_maximised_likelihood_is_refused(reason, data):
    result = NO_LIKELIHOOD[reason](data)
    with pytest.raises(AicextError, match=reason):
        likelihood(result)


@pytest.mark.parametrize(
    "fit",
    [
        lambda d: sm.OLS(d.y, d[X]).fit_regularized(alpha=1e-6),
        lambda d: sm.OLS(d.y, d[X]).fit_regularized(alpha=1e-6, L1_wt=0),
        lambda d: sm.OLS(d.y, d[X]).fit_regularized(alpha=1e-6, refit=True),
        lambda d: sm.GLM(d.hits, d[X], Poisson()).fit_regularized(alpha=1e-6, refit=True),
        lambda d: sm.Logit(d.yes, d[X]).fit_regularized(alpha=1e-6, disp=False),
        lambda d: sm.NegativeBinomial(d.hits, d[X]).fit_regularized(alpha=1e-6, disp=False),
    ],
)
def test_regularised_fits_are_refused(fit, data):
    with pytest.raises(AicextError, match="fit_regularized"):
        likelihood(fit(data))


def test_a_reused_binomial_family(data):
    family = Binomial()
    first = sm.GLM(data[["wins", "losses"]], data[X], family).fit()
    sm.GLM(data[["wins", "losses"]] + 1, data[X], family)
    expected = stats.binom.logpmf(data.wins, data.w, first.mu).sum()
    assert first.llf != pytest.approx(expected)
    assert likelihood(first).llf == pytest.approx(expected)
    trials = family.n
    best = aicext.compare(["yes ~ x"], data, family=family).best
    assert best.llf == pytest.approx(sm.Logit(data.yes, data[X]).fit(disp=False).llf)
    assert family.n is trials


@pytest.mark.parametrize("model", [sm.OLS, sm.GLM, sm.Poisson])
def test_removed_data(model, data):
    result = model(data.hits, data[X]).fit()
    result.remove_data()
    with pytest.raises(AicextError, match="remove_data"):
        likelihood(result)


@pytest.mark.parametrize(
    ("model", "keywords"),
    [
        (sm.OLS, {}),
        (sm.GLM, {}),
        (sm.GLM, {"family": Poisson()}),
        (sm.Poisson, {}),
        (sm.NegativeBinomial, {}),
    ],
)
def test_a_later_change_to_the_callers_array(model, keywords, data):
    endog = np.array(data.hits, dtype=float)
    result = model(endog, data[X].to_numpy(), **keywords).fit()
    endog[np.argmax(endog > 2)] += 1
    with pytest.raises(AicextError, match="have changed since"):
        likelihood(result)


def test_separation_is_scored_with_a_note(data):
    data = data.assign(rare=1.0 * (data.index < 20) * data.yes)
    result = sm.GLM(data.yes, data[[*X, "rare"]], Binomial()).fit()
    rest = data[data.rare == 0]
    assert result.converged
    assert "separation" in likelihood(result).notes[0]
    assert likelihood(result).llf == pytest.approx(sm.Logit(rest.yes, rest[X]).fit(disp=False).llf, abs=1e-6)


def test_a_cubic_in_calendar_years():
    rng = np.random.default_rng(1)
    year = np.arange(1950.0, 2021)
    endog = ((year - 1985) / 20) ** 3 + rng.normal(size=year.size)
    with pytest.raises(FitError, match="not at its maximum"):
        likelihood(sm.OLS(endog, np.vander(year, 4)).fit())
    result = sm.OLS(endog, np.vander(year, 4)).fit(method="qr")
    assert result.df_resid > year.size - 4
    found = likelihood(result)
    assert (found.llf, found.k) == pytest.approx((sm.OLS(endog, np.vander(year - 1985, 4)).fit().llf, 5))


def test_a_fit_spoiled_by_the_pseudo_inverse_is_refused():
    x = np.linspace(-9, -3, 80)
    endog = np.sin(2 * x) + np.random.default_rng(0).normal(0, 0.003, 80)
    with pytest.raises(FitError, match=r"not at its maximum.*lost digits"):
        likelihood(sm.OLS(endog, np.vander(x, 12)).fit())


def test_grouse_ticks():
    case = CASES["grouse ticks"]
    ticks, winner = data_of(case), case["expect"]["top"][0]
    with pytest.raises(FitError, match=r"not at its maximum.* below -949\.29.*finished fit"):
        likelihood(smf.negativebinomial(case["formula"], ticks).fit(disp=False))
    best = aicext.compare([case["formula"], "TICKS ~ YEAR"], ticks, model=sm.NegativeBinomial).best
    assert (best.llf, best.params.size) == pytest.approx((winner["llf"], winner["k"]), abs=1e-5)


def test_a_fixed_alpha_is_noted(data):
    result = sm.GLM(data.hits, data[X], sm.families.NegativeBinomial()).fit()
    assert "alpha is fixed at 1" in likelihood(result).notes[0]


def test_underdispersed_counts_score_the_poisson_limit(data):
    found = likelihood(aicext.compare(["wins ~ w"], data, model=sm.NegativeBinomial).best)
    assert (found.llf, found.k) == pytest.approx(
        (smf.poisson("wins ~ w", data).fit(disp=False).llf, 3), abs=1e-6
    )
    assert "boundary" in found.notes[0]


def test_inflation_regressors_and_exposure_follow_the_rows(data):
    data.loc[:4, "x"] = np.nan
    with pytest.warns(aicext.AicextWarning, match="rows"):
        table = aicext.compare(
            ["sparse ~ x"],
            data,
            model=sm.ZeroInflatedPoisson,
            exposure="w",
            model_kwargs={"exog_infl": data[["one", "z"]]},
        ).table
    rows = data.dropna()
    plain = sm.ZeroInflatedPoisson(rows["sparse"], rows[X], rows[["one", "z"]], exposure=rows.w).fit(
        disp=False
    )
    assert (table.llf[0], table.k[0]) == pytest.approx((plain.llf, 4), abs=1e-5)


def test_a_truncated_model_counts_only_its_own_rows(data):
    result = sm.TruncatedLFPoisson(data.hits, data[X], truncation=2).fit(disp=False)
    assert (likelihood(result).llf, likelihood(result).nobs) == pytest.approx(
        (result.llf, (data.hits > 2).sum())
    )
    with pytest.raises(aicext.IncomparableError, match="different rows"):
        aicext.compare({"cut": result, "all": sm.Poisson(data.hits, data[X]).fit(disp=False)})


def test_ordered_labels_need_their_order(data):
    names = np.array(["low", "middle", "high", "top"])
    with pytest.raises(AicextError, match="no order"):
        aicext.compare(["grade ~ x"], data.assign(grade=names[data.grade]), model=OrderedModel)
    labelled = data.assign(grade=pd.Categorical.from_codes(data.grade, names, ordered=True))
    plain = OrderedModel(data.grade, data[["x"]]).fit(method="bfgs", disp=False)
    assert aicext.compare(["grade ~ x"], labelled, model=OrderedModel).table.llf[0] == pytest.approx(
        plain.llf
    )


def test_pearson_is_only_for_counts_and_grouped_binomials(data):
    def pearson(result):
        return adapter_for(type(result.model)).pearson(result)

    counts, grouped = (
        sm.GLM(y, data[X], f).fit()
        for y, f in [(data.hits, Poisson()), (data[["wins", "losses"]], Binomial())]
    )
    assert pearson(counts) == (pytest.approx(counts.pearson_chi2), 238, "Poisson")
    assert pearson(sm.Poisson(data.hits, data[X]).fit(disp=False))[0] == pytest.approx(counts.pearson_chi2)
    assert pearson(grouped) == (pytest.approx(grouped.pearson_chi2), 238, "Binomial")
    assert pearson(sm.GLM(data.yes, data[X], Binomial()).fit()) is None


@pytest.mark.parametrize(
    ("response", "keywords", "reason"),
    [
        ("y", {"model": sm.OLS, "weights": "w"}, "no keyword 'weights'"),
        ("y", {"model": sm.OLS, "offset": "w"}, "no keyword 'offset'"),
        ("yes", {"model": sm.Logit, "freq_weights": "w"}, "no keyword 'freq_weights'"),
        ("hits", {"model": sm.Poisson, "fit_kwargs": {"cov_typ": "HC0"}}, "Did you mean 'cov_type'"),
        ("hits", {"model": sm.Poisson, "exposure": "x"}, "positive"),
        ("hits", {"family": Poisson(), "fit_kwargs": {"scale": "X2"}}, "qaic"),
        ("yes", {"family": Binomial(), "exposure": "w"}, "log link"),
        ("hits", {"model": sm.Logit}, "0 and 1"),
        ("hits", {"model": BetaModel}, "between 0 and 1"),
        ("hits", {"model": sm.TruncatedLFPoisson}, "truncation"),
        ("hits", {"model": sm.HurdleCountModel, "offset": "z"}, "no offset"),
        ("y", {"model": sm.MNLogit}, "labels"),
        ("y", {"model": OrderedModel}, "labels"),
        ("wins + losses", {"model": sm.Logit}, "one column"),
        ("C(grade)", {"model": sm.Logit}, "CategoricalModel"),
        ("y", {"model": sm.GEE}, "estimating equations"),
        ("y", {"model": sm.tsa.ARIMA}, "pass the results"),
    ],
)
def test_formulas_refuse_what_the_class_cannot_do(response, keywords, reason, data):
    with pytest.raises(AicextError, match=reason):
        aicext.compare([f"{response} ~ x"], data, **keywords)
