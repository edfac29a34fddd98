"""Fitted results that are short of their maximum, copied, or fitted more than once."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete.truncated_model import HurdleCountModel, TruncatedLFNegativeBinomialP
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel

import aicext
from aicext import AicextError, FitError, IncomparableError, compare, likelihood
from aicext.mle import maximize

pytestmark = pytest.mark.filterwarnings("ignore")
F = sm.families


class LogisticErrors(GenericLikelihoodModel):
    def __init__(self, endog, exog, **keywords):
        super().__init__(endog, exog, extra_params_names=["log_scale"], **keywords)

    def loglikeobs(self, params):
        return stats.logistic.logpdf(self.endog, self.exog @ params[:-1], np.exp(params[-1]))


class TwoPeaks(GenericLikelihoodModel):
    """Its first coefficient has a low peak at 4, and a high one at -4."""

    def loglike(self, params):
        return np.logaddexp(-((params[0] - 4) ** 2) - 5, -((params[0] + 4) ** 2)) - np.sum(params[1:] ** 2)


CLASSES = [
    (sm.Logit, "yes ~ x + z"),
    (sm.MNLogit, "grade ~ x + z"),
    (sm.Poisson, "hits ~ x + z"),
    (sm.NegativeBinomial, "hits ~ x + z"),
    (sm.NegativeBinomialP, "hits ~ x + z"),
    (sm.GeneralizedPoisson, "hits ~ x + z"),
    (sm.ZeroInflatedPoisson, "sparse ~ x + z"),
    (sm.ZeroInflatedNegativeBinomialP, "sparse ~ x + z"),
    (TruncatedLFNegativeBinomialP, "seen ~ x + z"),
    (HurdleCountModel, "sparse ~ x + z"),
    (OrderedModel, "grade ~ 0 + x + z"),
    (BetaModel, "share ~ x + z"),
    (LogisticErrors, "y ~ x + z"),
]
NAMES = [model.__name__ for model, _ in CLASSES]


def stopped(model):
    start = np.full(np.size(model.fit(disp=0, maxiter=0).params), 0.2)
    if isinstance(model, HurdleCountModel):
        return type(model).from_formula(model.formula, model.data.frame).fit(method="nm", maxiter=1, disp=0)
    return model.fit(start, method="nm", maxiter=2, disp=0)


@pytest.mark.parametrize(("model", "formula"), CLASSES, ids=NAMES)
def test_an_unconverged_fit_is_finished(data, model, formula):
    fit = stopped(model.from_formula(formula, data))
    params, names = np.array(fit.params), list(fit.model.exog_names)
    with pytest.raises(FitError, match=r"compare\(\[result\]\)\.best"):
        likelihood(fit)
    selection, afresh = compare([fit]), compare([formula], data, model=model)
    best = selection.best
    assert [selection.table.llf[0], best.llf, likelihood(best).llf] == pytest.approx(
        [afresh.table.llf[0]] * 3
    )
    assert best.model.loglike(np.ravel(best.params, order="F")) == pytest.approx(best.llf)
    assert np.ravel(best.bse) == pytest.approx(np.ravel(afresh.best.bse), rel=1e-3)
    assert sorted(selection.average().params) == pytest.approx(sorted(afresh.average().params), abs=1e-4)
    assert "was finished" in selection.table.notes[0]
    assert best.model.exog_names == names == fit.model.exog_names
    assert np.array_equal(fit.params, params)


@pytest.mark.parametrize(("model", "formula"), CLASSES, ids=NAMES)
def test_copies_and_second_fits_score_alike(data, model, formula):
    # statsmodels cannot pickle all of these once they have a formula.
    built = model.from_formula(formula, data)
    unfitted = model(built.endog, built.exog)
    fit = unfitted.fit(method="bfgs", maxiter=500, disp=0)
    want = aicext.aic(fit)
    again = unfitted.fit(method="bfgs", maxiter=500, disp=0)
    for each in (pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit), fit, again):
        assert aicext.aic(each) == pytest.approx(want) == compare([each]).table.aic[0]


def test_a_finished_fit_keeps_its_covariance_and_formula(data):
    model = smf.glm("hits ~ x", data, family=F.Poisson())
    options = {"cov_type": "cluster", "cov_kwds": {"groups": data.g}}
    best, want = compare([model.fit([0, 0], maxiter=1, **options)]).best, model.fit(**options)
    assert best.bse.to_numpy() == pytest.approx(want.bse.to_numpy(), rel=1e-5)
    assert best.predict(data.head()).to_numpy() == pytest.approx(want.predict(data.head()).to_numpy())


def test_mixed_and_cox_fits_are_finished(data):
    mixed = smf.mixedlm("y ~ x", data, groups="g", re_formula="~ x")
    best = compare([mixed.fit(np.array([9.0, 0, 9]), reml=False, method="nm", maxiter=1)]).best
    assert best.llf == pytest.approx(mixed.fit(reml=False, method="powell").llf, abs=1e-2)
    cox = smf.phreg("amount ~ x + z", data, status=data.yes.to_numpy())
    best, want = compare([cox.fit(start_params=[3, 3], method="nm", maxiter=1)]).best, cox.fit()
    assert [best.llf, *best.params, *best.bse] == pytest.approx([want.llf, *want.params, *want.bse], abs=1e-5)


def test_a_fit_without_a_maximum_fails_alone(data):
    data = data.assign(twin=data.y * 2)
    fits = {"perfect": smf.ols("y ~ twin", data).fit(), "plain": smf.ols("y ~ x", data).fit()}
    with pytest.warns(aicext.AicextWarning, match="'perfect'"):
        selection = compare(fits)
    assert list(selection.failures.model) == ["perfect"]
    assert list(selection.table.model) == ["plain"]
    assert list(compare({"all": selection}).failures.model) == ["all: perfect"]
    with pytest.raises(FitError, match=r"'y ~ twin'.*perfectly"):
        compare([fits["perfect"]])


def test_a_refusal_names_its_candidate(data):
    with pytest.raises(AicextError, match=r"'robust'.*RLM"):
        compare({"plain": smf.ols("y ~ x", data).fit(), "robust": smf.rlm("y ~ x", data).fit()})


def test_no_fit_scores_below_its_submodel(data):
    small = TwoPeaks(data.y, data[["x"]]).fit([-4.0], disp=0)
    large = TwoPeaks(data.y, data[["x", "z"]]).fit([4.0, 0.0], disp=0)
    assert likelihood(large).llf == pytest.approx(-5)
    selection = compare([large, small])
    assert list(selection.table.llf) == pytest.approx([0, 0], abs=1e-6)
    assert selection.result(1).params == pytest.approx([-4, 0], abs=1e-3)


def test_a_formula_may_be_the_submodel(data):
    large = TwoPeaks(data.y, data[["x", "z"]]).fit([4.0, 0.0], disp=0)
    selection = compare([large, "y ~ 0 + x"], data, model=TwoPeaks, fit_kwargs={"start_params": [-4.0]})
    assert list(selection.table.llf) == pytest.approx([0, 0], abs=1e-6)


class FarPeak(GenericLikelihoodModel):
    """Its first coefficient has a low peak at 0, and a high one at -40 that no search from there finds."""

    def loglike(self, params):
        return np.logaddexp(-(params[0] ** 2) - 5, -((params[0] + 40) ** 2)) - np.sum(params[1:] ** 2)


@pytest.mark.parametrize("formulas", [["y ~ 0 + x + z"], ["y ~ 0 + x + z + w", "y ~ 0 + x + z"]])
def test_a_formula_is_restarted_from_a_fitted_submodel(data, formulas):
    small = FarPeak(data.y, data[["x"]]).fit([-40.0], disp=0)
    assert compare(formulas, data, model=FarPeak).table.llf.tolist() == pytest.approx([-5] * len(formulas))
    selection = compare([*formulas, small], data, model=FarPeak)
    assert selection.table.model.tolist() == ["FarPeak", *sorted(formulas)]
    assert selection.table.llf.tolist() == pytest.approx([0] * len(selection), abs=1e-6)
    for rows in ("common", "available"):
        assert selection.result(1, rows).params.tolist() == pytest.approx([-40, 0], abs=1e-3)


def test_a_restarted_formula_keeps_its_rows_and_reads_its_offset_from_new_data(monkeypatch):
    # Without further starts the package's own fit ends on the lower of two peaks.
    monkeypatch.setattr(maximize, "try_other_starts", lambda *_: np.arange(0))
    rng, family = np.random.default_rng(21), F.InverseGaussian(F.links.Log())
    data = pd.DataFrame(rng.standard_t(3, size=(30, 4))).add_prefix("x")
    data = data.assign(y=rng.exponential(np.exp(np.tanh(data.x0))), shift=np.linspace(0, 0.01, 30))
    small = smf.glm("y ~ x0", data, family=family, offset=data["shift"]).fit(
        [13.457, 3.5226], method="newton"
    )
    data.loc[30] = np.nan
    alone = compare(["y ~ x0 + x1"], data, family=family, offset="shift")
    assert alone.table.llf[0] < likelihood(small).llf - 1
    selection = compare(["y ~ x0 + x1", small], data, family=family, offset="shift")
    large, new = selection.result("y ~ x0 + x1"), data.head(3).assign(shift=1.0)
    assert likelihood(large).llf >= likelihood(small).llf
    assert selection.table.llf.max() == pytest.approx(likelihood(large).llf)
    assert selection.dropped.tolist() == [30]
    by_hand = np.exp(1 + large.params["Intercept"] + new[["x0", "x1"]] @ large.params[["x0", "x1"]])
    assert large.predict(new).tolist() == pytest.approx(by_hand.tolist())
    assert "y ~ x0 + x1" in selection.summary().as_text()
    assert selection.rerank("bic").table.llf.max() == selection.table.llf.max()


def test_an_optimiser_that_could_have_had_bounds_is_finished(data):
    model = smf.logit("yes ~ x", data)
    assert compare([model.fit(method="lbfgs", maxiter=1, disp=0)]).best.llf == pytest.approx(model.fit().llf)


def test_bounds_are_part_of_the_model(data):
    model, bounds = LogisticErrors(data.y, data[["one", "x"]]), [(None, None), (None, 0.5), (None, None)]
    fit = model.fit(method="lbfgs", bounds=bounds, disp=0)
    found = likelihood(fit)
    assert found.llf == pytest.approx(fit.llf, abs=1e-3)
    bounded = sm.Logit(data.yes, data[["one", "x"]]).fit(method="lbfgs", bounds=[(-1, 1), (0, 0.1)], disp=0)
    with pytest.raises(FitError, match="bounds"):
        compare([bounded])


def test_separation_is_noted_once(data):
    data = data.assign(rare=(data.index < 8) * 1, yes=data.yes * (data.index >= 8))
    selection = compare([smf.glm("yes ~ x + rare", data, family=F.Binomial()).fit()])
    assert selection.table.notes[0] == "separation: some estimates are infinite"


def test_one_binomial_family_serves_two_fits(data):
    family = F.Binomial()
    first = smf.glm("wins + losses ~ x", data, family=family).fit()
    second = smf.glm("I(wins / w) ~ x", data, family=family, var_weights=data.w).fit()
    smf.glm("wins + w ~ x", data, family=family)
    want = 4 - 2 * stats.binom.logpmf(data.wins, data.w, first.mu).sum()
    assert aicext.aic(first) == pytest.approx(want) == aicext.aic(second)


def test_strata_are_known_by_their_rows(data):
    def fit(strata, rows=data):
        return sm.PHReg(rows.amount, rows[["x"]], rows.yes, strata=strata[rows.index]).fit()

    strata = data.g % 3
    renamed = strata.map({0: "c", 1: "a", 2: "b"})
    table = compare([fit(strata), fit(renamed), fit(renamed, data[::-1])]).table
    assert table.llf.to_numpy() == pytest.approx(fit(strata).llf)
    with pytest.raises(IncomparableError):
        compare([fit(strata), fit(pd.Series(np.roll(strata, 1)))])


@pytest.mark.parametrize("component", ["1", "0 + C(row)"])
def test_a_variance_that_repeats_another_is_not_counted(data, component):
    data = data.assign(row=data.index // 20)
    plain = likelihood(smf.mixedlm("y ~ x", data, groups="g").fit(reml=False))
    model = smf.mixedlm("y ~ x", data, groups="g", re_formula="1", vc_formula={"again": component})
    # statsmodels' own Hessian is singular at the maximum.
    selection = compare([model.fit(np.array([1.0, 2.0]), reml=False, method="nm", maxiter=3)])
    assert (selection.table.llf[0], selection.table.k[0]) == pytest.approx((plain.llf, 4))
    assert "aliased" in selection.table.notes[0]
    assert np.isfinite(selection.average().params).all()


def test_labels_name_what_differs(data):
    def labels(*candidates):
        return set(compare(candidates, data).table.model)

    def glm(formula, family, **options):
        return smf.glm(formula, data, family=family).fit(**options)

    assert labels(*(glm("claim ~ x", F.Tweedie(var_power=power)) for power in (1.2, 1.5))) == {
        "claim ~ x [var_power=1.2]",
        "claim ~ x [var_power=1.5]",
    }
    gamma = F.Gamma(F.links.Log())
    assert labels(glm("amount ~ x", gamma), glm("amount ~ x", gamma, scale=1)) == {
        "amount ~ x",
        "amount ~ x [scale=1]",
    }
    assert labels(*(sm.OLS(data.y, data[columns]).fit() for columns in (["one"], ["one", "x"]))) == {
        "OLS [one]",
        "OLS [one + x]",
    }
    counts = [aicext.Candidate("hits ~ x", model=sm.NegativeBinomialP, model_kwargs={"p": p}) for p in (1, 2)]
    assert labels(*counts, aicext.Candidate("hits ~ x", model=sm.Poisson)) == {
        "hits ~ x [NegativeBinomialP, p=1]",
        "hits ~ x [NegativeBinomialP, p=2]",
        "hits ~ x [Poisson]",
    }
    mixed = [smf.mixedlm("y ~ x", data, groups="g", re_formula=each).fit(reml=False) for each in ("1", "x")]
    assert labels(*mixed) == {"y ~ x [random=g]", "y ~ x [random=g + x]"}


@pytest.mark.parametrize("options", [{}, {"bounds": [(-np.inf, np.inf), (None, None)]}])
def test_a_fit_by_lbfgs_is_finished_unless_a_bound_is_finite(data, options):
    # statsmodels records (None, None) as the bounds of every fit by L-BFGS.
    model = sm.Poisson(data.hits, data[["one", "x"]])
    short = model.fit([0, 0], method="lbfgs", maxiter=1, disp=0, **options)
    want = model.fit(disp=0).llf
    assert short.llf < want - 1
    assert aicext.compare([short]).best.llf == pytest.approx(want)
    with pytest.raises(aicext.FitError, match="under bounds"):
        aicext.compare([model.fit([0, 0], method="lbfgs", disp=0, bounds=[(None, None), (0, 0.1)])])
