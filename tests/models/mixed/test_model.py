"""`MixedModel` against integration by SciPy, and against R's glmmTMB."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import integrate, stats
from scipy.special import expit, logsumexp
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import aicext
from aicext import AicextError, MixedModel
from tests.reference import dataset

F, L = sm.families, sm.families.links
POISSON = {"family": F.Poisson(), "exposure": "t"}
HERDS = "incidence + I(size - incidence) ~ C(period) + (1 | herd)"


def inflated(d, p, eta):
    extra = expit(p["zero(Intercept)"] + p["zero(z)"] * d.z.to_numpy())
    return np.log(
        extra * (d.gappy.to_numpy() == 0) + (1 - extra) * stats.poisson.pmf(d.gappy, np.exp(eta)) + 1e-300
    )


def ordered(d, p, eta):
    cuts = np.array([-np.inf, p["low/mid"], p["low/mid"] + np.exp(p["mid/high"]), np.inf])
    code = d.grade.cat.codes.to_numpy()
    return np.log(stats.norm.cdf(cuts[code + 1] - eta) - stats.norm.cdf(cuts[code] - eta) + 1e-300)


def beta(d, p, eta):
    precision = np.exp(p.iloc[2])
    return stats.beta.logpdf(d.share, precision * expit(eta), precision * expit(-eta))


FAMILIES = {
    "y": ({"weights": "t"}, lambda d, p, eta: stats.norm.logpdf(d.y, eta, p["scale"] / np.sqrt(d.t))),
    "n": (POISSON, lambda d, p, eta: stats.poisson.logpmf(d.n, d.t.to_numpy() * np.exp(eta))),
    "event": ({"model": sm.Probit}, lambda d, p, eta: stats.bernoulli.logpmf(d.event, stats.norm.cdf(eta))),
    "hits + I(6 - hits)": (
        {"family": F.Binomial(L.CLogLog())},
        lambda d, p, eta: stats.binom.logpmf(d.hits, 6, -np.expm1(-np.exp(eta))),
    ),
    "wide": (
        {"model": sm.NegativeBinomial},
        lambda d, p, eta: stats.nbinom.logpmf(d.wide, 1 / p["alpha"], 1 / (1 + p["alpha"] * np.exp(eta))),
    ),
    "amount": (
        {"family": F.Gamma(L.Log())},
        lambda d, p, eta: stats.gamma.logpdf(d.amount, p["scale"] ** -2, scale=np.exp(eta) * p["scale"] ** 2),
    ),
    "share": ({"model": BetaModel}, beta),
    "grade": ({"model": OrderedModel}, ordered),
    "gappy": ({"model": sm.ZeroInflatedPoisson, "zero": "~ z"}, inflated),
}


def integrated(sites, params, logpdf):
    """Sum over a fine grid of each group's intercept."""
    grid = np.linspace(-7, 7, 281)
    eta = params.get("Intercept", 0) + params["x"] * sites.x.to_numpy()
    rows = logpdf(sites, params, eta + params["sd(Intercept | g)"] * grid[:, None])
    by_group = rows.reshape(grid.size, 15, 8).sum(axis=2)
    return logsumexp(by_group + stats.norm.logpdf(grid)[:, None] + np.log(0.05), axis=0).sum()


@pytest.mark.parametrize("left", FAMILIES)
def test_the_labelled_estimates_maximise_the_integral(left, sites):
    keywords, logpdf = FAMILIES[left]
    selection = aicext.compare([f"{left} ~ x + (1 | g)"], sites, **keywords)
    best = selection.best

    def llf(values):
        return integrated(sites, pd.Series(values, best.params.index), logpdf)

    params = best.params.to_numpy()
    assert isinstance(best.model, MixedModel)
    assert [selection.table.llf[0], best.llf, best.model.loglike(params)] == pytest.approx(
        [llf(params)] * 3, abs=2e-3
    )
    assert selection.table.k[0] == best.k == params.size
    assert np.abs(approx_fprime(params, llf, centered=True) * best.bse).max() < 0.02
    assert_allclose(best.bse, np.sqrt(np.diag(np.linalg.inv(-approx_hess(params, llf)))), rtol=0.01)


def test_random_slopes_match_glmmtmb():
    fit = MixedModel.from_formula("Reaction ~ Days + (Days | Subject)", dataset("lme4/sleepstudy")).fit()
    assert isinstance(fit.model, GenericLikelihoodModel)
    assert_allclose(fit.bse[:2], [6.63228, 1.50224], rtol=1e-4)
    components = fit.variance_components
    assert components.index.tolist() == [("Subject", "Intercept"), ("Subject", "Days"), ("Residual", "")]
    assert_allclose(components.sd, [23.7806, 5.7168, 25.5918], rtol=1e-4)
    assert components["cor(Intercept)"].iloc[1] == pytest.approx(0.081, abs=1e-3)
    assert_allclose(fit.random_effects["Subject"].loc[308], [2.8157, 9.0755], atol=1e-3)
    assert_allclose(np.linalg.inv(-fit.model.hessian(fit.params)), fit.cov_params(), rtol=1e-3, atol=1e-4)
    assert "18, by Subject" in fit.summary().as_text()


@pytest.mark.parametrize(
    ("random", "mean", "se"),
    [
        ("known", [0.308208, 0.063580], [0.080666, 0.026201]),
        ("zero", [0.198049, 0.083872], [0.036923, 0.023836]),
    ],
)
def test_predictions_match_glmmtmb(random, mean, se):
    herds = dataset("lme4/cbpp")
    fit = MixedModel.from_formula(HERDS, herds, family=F.Binomial(), quadrature=1).fit()
    found = fit.get_prediction(herds.iloc[[0, 5]], random=random).summary_frame()
    assert_allclose(found["mean"], mean, rtol=1e-3)
    assert_allclose(found["mean_se"], se, rtol=2e-3)


def test_the_doubt_about_nested_effects_is_joint():
    pastes = dataset("lme4/Pastes")
    fit = MixedModel.from_formula("strength ~ (1 | batch / cask)", pastes).fit()
    assert_allclose(
        fit.get_prediction(pastes.iloc[[0, 59]], random="known").se_mean, [0.573274, 0.572938], rtol=1e-3
    )


def test_the_mean_over_groups(sites):
    new = pd.DataFrame({"x": [-1.0, 2.0], "t": [1, 2]})
    fit = MixedModel.from_formula("n ~ x + (1 | g)", sites, **POISSON).fit()
    a, b, sd = fit.params
    assert_allclose(fit.predict(new, random="mean"), new.t * np.exp(a + b * new.x + sd**2 / 2))
    assert fit.predict(new).name != fit.predict(new, random="mean").name

    fit = MixedModel.from_formula("hits + I(6 - hits) ~ x + (x || g)", sites, family=F.Binomial()).fit()
    a, b, sd, slope = fit.params
    wanted = integrate.quad(
        lambda u: expit(a + 2 * b + u * np.hypot(sd, 2 * slope)) * stats.norm.pdf(u), -9, 9
    )
    assert fit.predict(new, random="mean")[1] == pytest.approx(wanted[0])


def test_new_groups_and_missing_labels(sites):
    fit = pickle.loads(pickle.dumps(MixedModel.from_formula("n ~ x + (1 | g)", sites, **POISSON).fit()))
    new = pd.DataFrame({"x": 0.0, "t": 2.0, "g": [3, 99, None]})
    with pytest.warns(aicext.AicextWarning, match="1 of the new rows"):
        found = fit.predict(new, random="known")
    effect = fit.random_effects["g"].Intercept[3]
    assert_allclose(found, 2 * np.exp(fit.params.Intercept + np.array([effect, 0, np.nan])))
    assert_allclose(fit.fittedvalues, fit.predict(sites, random="known"))


def test_arrays_and_untidy_frames_give_the_same_fit(sites):
    wanted = MixedModel.from_formula("n ~ x + (1 | g)", sites, **POISSON).fit()
    arrays = sites.n.to_numpy(), sm.add_constant(sites.x.to_numpy()), sites.g.to_numpy()
    from_arrays = MixedModel(*arrays, family=F.Poisson(), exposure=sites.t.to_numpy()).fit()
    untidy = sites.assign(**{"my site": pd.Categorical("s" + sites.g.astype(str)), "x": sites.x + 2000})
    untidy = untidy.sample(frac=1, random_state=0).set_axis([0] * 120)
    shifted = MixedModel.from_formula("n ~ x + (1 | Q('my site'))", untidy, **POISSON).fit()
    for other in (from_arrays, shifted):
        assert other.llf == pytest.approx(wanted.llf, abs=1e-6)
        assert_allclose(np.asarray(other.bse)[1:], wanted.bse[1:], rtol=1e-4)
    assert_allclose(from_arrays.fittedvalues, wanted.fittedvalues, rtol=1e-5)


def test_boundaries_are_reached_exactly_and_named(sites):
    flat = MixedModel.from_formula("Yield ~ (1 | Batch)", dataset("lme4/Dyestuff2")).fit()
    assert flat.params.iloc[-1] == 0
    assert np.isnan(flat.bse.iloc[-1])
    assert "sd(Intercept | Batch) is 0" in flat.summary().as_text()
    noise = sites.z - sites.z.groupby(sites.g).transform("mean")
    fan = sites.assign(x=np.tile([-1, 1], 60), y=lambda d: np.sin(d.g) * (2 + d.x) + 0.3 * noise)
    tied = MixedModel.from_formula("y ~ x + (x | g)", fan).fit()
    assert tied.params.iloc[-1] == 1
    assert "boundary" in tied.notes[0]


def test_the_sandwich_is_by_group(sites):
    model = MixedModel.from_formula("y ~ x + (1 | g)", sites)
    fit = model.fit(cov_type="HC0")
    scores = model.score_obs(fit.params) @ np.linalg.inv(model.hessian(fit.params))
    assert_allclose(fit.bse, np.linalg.norm(scores, axis=0), rtol=1e-3)
    with pytest.raises(AicextError, match="several clusters"):
        model.fit(cov_type="cluster", cov_kwds={"groups": sites.h})


@pytest.mark.parametrize(
    ("formula", "keywords", "reason"),
    [
        ("y ~ x + (1 | g)", {"model": aicext.StudentTModel}, "StudentTModel takes no random terms"),
        ("grade ~ x + (1 | g)", {"model": sm.MNLogit}, "MNLogit takes no random terms"),
        ("Surv(amount, event) ~ x + (1 | g)", {}, "Survival models take no random terms"),
        ("y ~ x", {"model": MixedModel}, "needs a random term"),
        ("event ~ x + (1 | g)", {}, "only two values"),
        ("y ~ x + (1 | g)", {"groups": "g"}, "Leave groups= out"),
        ("n ~ x + (1 | g)", {"family": F.Poisson(), "freq_weights": "h"}, "no freq_weights"),
        ("y ~ x + (1 | g)", {"sampling_weights": "t"}, "one term per row"),
        ("y ~ x + (1 | g)", {"model_kwargs": {"quadratur": 1}}, "no keyword 'quadratur'"),
        ("n ~ (1 | g) + (1 | h)", POISSON | {"model_kwargs": {"quadrature": 7}}, "one grouping factor"),
        ("y ~ x + (1 | g)", {"fit_kwargs": {"cov_type": "HC3"}}, "cov_type of a mixed model"),
        ("n ~ x + (1 | g)", POISSON | {"criterion": "qaic"}, "has random effects"),
        ("y ~ x + (1 | plot)", {}, "no column 'plot'"),
    ],
)
def test_refusals(formula, keywords, reason, sites):
    with pytest.raises(AicextError, match=reason):
        aicext.compare([formula], sites, **keywords)


def test_a_crossed_design_past_the_limit_is_refused():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(6000, size=(30_000, 3)), columns=["y", "a", "b"])
    with pytest.raises(AicextError, match="limit is 5,000"):
        aicext.compare(["y ~ (1 | a) + (1 | b)"], frame)
