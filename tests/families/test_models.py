"""Every class with independent rows, against sums of scipy.stats log densities."""

import pickle
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats
from statsmodels.discrete import truncated_model
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_hess

import aicext
from aicext.families.adapter import adapter_for

links = sm.families.links
exp, expit = np.exp, special.expit


def nbinom(mean, alpha, power=2):
    size = mean ** (2 - power) / alpha
    return stats.nbinom(size, size / (size + mean))


def genpoisson(y, mean, alpha, power):
    stretch = 1 + alpha * mean ** (power - 1)
    rate = (mean + (stretch - 1) * y) / stretch
    return np.log(mean / stretch / rate) + stats.poisson.logpmf(y, rate)


def inflated(y, chance, log_mass):
    return np.log(chance * (y == 0) + (1 - chance) * exp(log_mass))


def above(y, cut, distribution):
    return distribution.logpmf(y) - distribution.logsf(cut)


def hurdle(y, gate, positive):
    return np.where(y == 0, gate.logpmf(0), gate.logsf(0) + above(y, 0, positive))


def ordered(y, eta, cuts, latent):
    ends = np.r_[-np.inf, np.cumsum([cuts[0], *exp(cuts[1:])]), np.inf]
    return np.log(latent.cdf(ends[y + 1] - eta) - latent.cdf(ends[y] - eta))


def multinomial(y, x, p):
    logits = np.column_stack([0 * y, x @ p.reshape(3, -1).T])
    return stats.multinomial.logpmf(np.eye(4)[y], 1, special.softmax(logits, axis=1))


def tweedie(y, mean, scale, power=1.4):
    number, rate = np.arange(1, 60)[:, None], mean ** (2 - power) / (scale * (2 - power))
    amounts = stats.gamma(number * (2 - power) / (power - 1), scale=scale * (power - 1) * mean ** (power - 1))
    return np.where(
        y == 0, -rate, special.logsumexp(stats.poisson.logpmf(number, rate) + amounts.logpdf(y), axis=0)
    )


# `terms(y, x, p)` takes statsmodels' parameters, and then any scale. k is equations * columns + extra.
Case = namedtuple("Case", "model response extra terms keywords equations", defaults=({}, 1))


def glm(family, response, extra, terms):
    width = slice(-1 if extra else None)
    return Case(
        sm.GLM,
        response,
        extra,
        lambda y, x, p: terms(y, family.link.inverse(x @ p[width]), p[-1]),
        {"family": family},
    )


def normal(y, x, p):
    return stats.norm.logpdf(y, x @ p[:-1], np.sqrt(p[-1]))


CASES = {
    "OLS": Case(sm.OLS, "y", 1, normal),
    "GLS": Case(sm.GLS, "y", 1, normal),
    "Gaussian": glm(sm.families.Gaussian(), "y", 1, lambda y, m, s: stats.norm.logpdf(y, m, s**0.5)),
    "Gaussian log": glm(
        sm.families.Gaussian(links.Log()), "amount", 1, lambda y, m, s: stats.norm.logpdf(y, m, s**0.5)
    ),
    "Gamma": glm(
        sm.families.Gamma(links.Log()), "amount", 1, lambda y, m, s: stats.gamma.logpdf(y, 1 / s, scale=m * s)
    ),
    "InverseGaussian": glm(
        sm.families.InverseGaussian(links.Log()),
        "amount",
        1,
        lambda y, m, s: stats.invgauss.logpdf(y, m * s, scale=1 / s),
    ),
    "Tweedie": glm(sm.families.Tweedie(var_power=1.4), "claim", 1, tweedie),
    "Binomial": glm(
        sm.families.Binomial(links.CLogLog()), "yes", 0, lambda y, m, _: stats.bernoulli.logpmf(y, m)
    ),
    "GLM Poisson": glm(sm.families.Poisson(), "hits", 0, lambda y, m, _: stats.poisson.logpmf(y, m)),
    "fixed alpha": glm(
        sm.families.NegativeBinomial(alpha=0.5), "hits", 0, lambda y, m, _: nbinom(m, 0.5).logpmf(y)
    ),
    "Logit": Case(sm.Logit, "yes", 0, lambda y, x, p: stats.bernoulli.logpmf(y, expit(x @ p))),
    "Probit": Case(sm.Probit, "yes", 0, lambda y, x, p: stats.bernoulli.logpmf(y, special.ndtr(x @ p))),
    "Poisson": Case(sm.Poisson, "hits", 0, lambda y, x, p: stats.poisson.logpmf(y, exp(x @ p))),
    "MNLogit": Case(sm.MNLogit, "grade", 0, multinomial, equations=3),
    "nb2": Case(sm.NegativeBinomial, "hits", 1, lambda y, x, p: nbinom(exp(x @ p[:-1]), p[-1]).logpmf(y)),
    "nb1": Case(
        sm.NegativeBinomial,
        "hits",
        1,
        lambda y, x, p: nbinom(exp(x @ p[:-1]), p[-1], 1).logpmf(y),
        {"loglike_method": "nb1"},
    ),
    "geometric": Case(
        sm.NegativeBinomial,
        "hits",
        0,
        lambda y, x, p: nbinom(exp(x @ p), 1).logpmf(y),
        {"loglike_method": "geometric"},
    ),
    "nbp": Case(
        sm.NegativeBinomialP,
        "hits",
        1,
        lambda y, x, p: nbinom(exp(x @ p[:-1]), p[-1], 1.5).logpmf(y),
        {"p": 1.5},
    ),
    "gp": Case(sm.GeneralizedPoisson, "hits", 1, lambda y, x, p: genpoisson(y, exp(x @ p[:-1]), p[-1], 1)),
    "zip": Case(
        sm.ZeroInflatedPoisson,
        "sparse",
        1,
        lambda y, x, p: inflated(y, special.ndtr(p[0]), stats.poisson.logpmf(y, exp(x @ p[1:]))),
        {"inflation": "probit"},
    ),
    "zinb": Case(
        sm.ZeroInflatedNegativeBinomialP,
        "sparse",
        2,
        lambda y, x, p: inflated(y, expit(p[0]), nbinom(exp(x @ p[1:-1]), p[-1]).logpmf(y)),
    ),
    "zigp": Case(
        sm.ZeroInflatedGeneralizedPoisson,
        "sparse",
        2,
        lambda y, x, p: inflated(y, expit(p[0]), genpoisson(y, exp(x @ p[1:-1]), p[-1], 2)),
    ),
    "truncated": Case(
        sm.TruncatedLFPoisson, "seen", 0, lambda y, x, p: above(y, 0, stats.poisson(exp(x @ p)))
    ),
    "truncated nb": Case(
        sm.TruncatedLFNegativeBinomialP,
        "seen",
        1,
        lambda y, x, p: above(y, 0, nbinom(exp(x @ p[:-1]), p[-1])),
    ),
    "truncated gp": Case(
        truncated_model.TruncatedLFGeneralizedPoisson,
        "seen",
        1,
        lambda y, x, p: (
            genpoisson(y, exp(x @ p[:-1]), p[-1], 2)
            - np.log1p(-exp(genpoisson(0, exp(x @ p[:-1]), p[-1], 2)))
        ),
    ),
    "hurdle": Case(
        sm.HurdleCountModel,
        "sparse",
        1,
        lambda y, x, p: hurdle(
            y, stats.poisson(exp(x @ p[: x.shape[1]])), nbinom(exp(x @ p[x.shape[1] : -1]), p[-1])
        ),
        {"dist": "negbin"},
        2,
    ),
    "beta": Case(
        BetaModel,
        "share",
        1,
        lambda y, x, p: stats.beta.logpdf(y, expit(x @ p[:-1]) * exp(p[-1]), expit(-x @ p[:-1]) * exp(p[-1])),
    ),
    "ordered": Case(
        OrderedModel,
        "grade",
        3,
        lambda y, x, p: ordered(y, x @ p[:-3], p[-3:], stats.logistic),
        {"distr": "logit"},
    ),
}
every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def fit(case, data, columns, **fit_kwargs):
    adapter = adapter_for(case.model)
    return adapter.fit(
        adapter.build(case.model, data[case.response], data[columns], case.keywords), None, fit_kwargs
    )


def terms_and_params(case, result):
    """The independent terms as a function, and the result's parameters with any scale at its best."""
    y, params = result.model.data.orig_endog.to_numpy(), np.ravel(result.params, order="F")

    def terms(p):
        return case.terms(y, result.model.exog, p)

    if case.model in (sm.OLS, sm.GLS, sm.GLM) and case.extra:
        best = optimize.minimize_scalar(lambda s: -terms(np.append(params, exp(s))).sum(), (-1, 0))
        params = np.append(params, exp(best.x))
    return terms, params


@every_case
@pytest.mark.parametrize("columns", [["one", "x"], ["w", "x"]], ids=["intercept", "none"])
def test_llf_is_the_maximum_of_the_summed_densities(case, columns, data):
    result = fit(case, data, columns)
    found, (terms, params) = aicext.likelihood(result), terms_and_params(case, result)
    assert found.llf == pytest.approx(terms(params).sum(), abs=1e-5)
    width = 1 if case.model is OrderedModel and "one" in columns else 2
    assert (found.k, found.nobs) == (case.equations * width + case.extra, len(data))
    nudged = [terms(params + move).sum() for move in np.kron([[1e-3], [-1e-3]], np.eye(params.size))]
    assert np.nanmax(nudged) < found.llf + 1e-7


@every_case
@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning", "ignore::RuntimeWarning")
def test_a_plain_statsmodels_fit_scores_the_same_maximum(case, data):
    ours = fit(case, data, ["one", "x"])
    model = adapter_for(case.model).build(case.model, data[case.response], data[["one", "x"]], case.keywords)
    options = {} if case.model in (sm.OLS, sm.GLS, sm.GLM) else {"disp": False, "maxiter": 2000}
    if case.response == "seen":
        # The gradient methods go astray on truncated models.
        options |= {"start_params": np.asarray(ours.params) * 1.05, "method": "nm"}
    plain = model.fit(**options)
    assert aicext.likelihood(plain).llf == pytest.approx(aicext.likelihood(ours).llf, abs=1e-7)
    assert type(plain) is type(ours)
    np.testing.assert_allclose(ours.predict(), plain.predict(), rtol=2e-3, atol=1e-4)


@every_case
def test_rows_scores_and_errors_cover_all_parameters(case, data):
    result = fit(case, data, ["one", "x"])
    terms, params = terms_and_params(case, result)
    rows = adapter_for(case.model).rowwise(result)
    np.testing.assert_allclose(rows.model.loglikeobs(rows.params), terms(params), atol=1e-5)
    scores = (
        np.column_stack([terms(params + h) - terms(params - h) for h in 1e-6 * np.eye(params.size)]) / 2e-6
    )
    covariance = np.linalg.inv(-approx_hess(params, lambda p: terms(p).sum()))
    trace = np.trace(covariance @ scores.T @ scores)
    assert aicext.bias(result, "tic").estimate == pytest.approx(trace, rel=1e-3)
    if case.model not in (sm.OLS, sm.GLS, sm.GLM):
        robust, sandwich = (
            fit(case, data, ["one", "x"], cov_type="HC0"),
            covariance @ scores.T @ scores @ covariance,
        )
        np.testing.assert_allclose(np.ravel(result.bse, order="F"), covariance.diagonal() ** 0.5, rtol=1e-3)
        np.testing.assert_allclose(np.ravel(robust.bse, order="F"), sandwich.diagonal() ** 0.5, rtol=1e-3)


@every_case
def test_formulas_reach_the_maximum_on_awkward_columns(case, data):
    data = data.assign(year=2000 + data.x, double=2 * data.x)
    formulas = ["x", "x + double", "x + I(x**2) + I(x**3)", "year + I(year**2) + I(year**3)"]
    selection = aicext.compare(
        {right: f"{case.response} ~ {right}" for right in formulas},
        data,
        model=case.model,
        family=case.keywords.get("family"),
        model_kwargs={name: value for name, value in case.keywords.items() if name != "family"},
    )
    line, aliased, cubic, years = selection.table.set_index("model").loc[formulas].itertuples()
    assert (aliased.k, cubic.k, years.k) == (line.k, *[line.k + 2 * case.equations] * 2)
    assert (aliased.llf, years.llf) == pytest.approx((line.llf, cubic.llf), abs=1e-4)
    assert cubic.llf >= line.llf
    assert "aliased" in aliased.notes
    for place, row in selection.table.iterrows():
        assert aicext.likelihood(selection.result(place)).llf == pytest.approx(row.llf, abs=1e-4)
    assert case.response in selection.best.summary().as_text()
    best = pickle.loads(pickle.dumps(selection.best))
    np.testing.assert_allclose(best.predict(data.head(3)), best.predict()[:3], rtol=1e-5)


@pytest.mark.parametrize("name", ["OLS", "Gamma", "Binomial", "Logit"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3", "cluster"])
def test_covariances_are_those_of_statsmodels(name, cov_type, data):
    case = CASES[name]
    options = {"cov_type": cov_type} | ({"cov_kwds": {"groups": data.g}} if cov_type == "cluster" else {})
    ours = fit(case, data, ["one", "x", "z"], **options)
    plain = case.model(data[case.response], data[["one", "x", "z"]], **case.keywords).fit(**options)
    pd.testing.assert_frame_equal(ours.cov_params(), plain.cov_params(), rtol=1e-4, atol=1e-7)
    pd.testing.assert_frame_equal(ours.conf_int(), plain.conf_int(), atol=1e-5)
    assert (ours.cov_type, ours.df_resid) == (plain.cov_type, plain.df_resid)


def test_an_aliased_column_gets_zero_and_no_standard_error(data):
    for name in ("OLS", "GLM Poisson", "nb2"):
        result = fit(CASES[name], data.assign(double=2 * data.x), ["one", "x", "double"])
        assert result.params["double"] == 0
        assert np.isnan(result.bse["double"])
        assert result.bse["x"] == pytest.approx(fit(CASES[name], data, ["one", "x"]).bse["x"])


@pytest.mark.parametrize(
    ("name", "marks"),
    [
        ("OLS", [1, 1]),
        ("nb2", [1, 1, 0]),
        ("zinb", [1, 1, 1, 0]),
        ("beta", [1, 1, 0]),
        ("ordered", [1, 0, 0, 0]),
    ],
)
def test_coefficients_leave_out_shapes(name, marks, data):
    case = CASES[name]
    assert adapter_for(case.model).coefficients(fit(case, data, ["one", "x"])).tolist() == marks


@pytest.mark.parametrize("name", ["zinb", "hurdle", "ordered", "MNLogit", "Tweedie"])
def test_a_search_equals_separate_fits(name, data):
    case = CASES[name]
    keywords = (
        {"family": case.keywords["family"]} if case.model is sm.GLM else {"model_kwargs": case.keywords}
    )
    selection = aicext.all_subsets(f"{case.response} ~ x + z", data, model=case.model, **keywords)
    separate = [
        aicext.likelihood(fit(case, data, ["one", *more])).llf for more in ([], ["x"], ["z"], ["x", "z"])
    ]
    np.testing.assert_allclose(sorted(selection.table.llf), sorted(separate), atol=1e-6)
