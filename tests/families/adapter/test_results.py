"""The result behind a row of a table, and the covariances that averaging reads."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from statsmodels.base.model import GenericLikelihoodModel
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import aicext
from tests.families.generic.test_adapter import Normal

families, LOG = sm.families, sm.families.links.Log()

MODELS = {
    "OLS": ("y", {"model": sm.OLS}),
    "Gamma": ("amount", {"family": families.Gamma(LOG)}),
    "inverse Gaussian": ("amount", {"family": families.InverseGaussian(LOG), "freq_weights": "w"}),
    "Tweedie": ("claim", {"family": families.Tweedie(var_power=1.5)}),
    "shares": ("I(wins / w)", {"family": families.Binomial(), "var_weights": "w"}),
    "Probit": ("yes", {"model": sm.Probit}),
    "negative binomial": ("hits", {"model": sm.NegativeBinomial}),
    "generalised Poisson": ("hits", {"model": sm.GeneralizedPoisson}),
    "inflated": ("sparse", {"model": sm.ZeroInflatedNegativeBinomialP}),
    "hurdle": ("sparse", {"model": HurdleCountModel}),
    "MNLogit": ("grade", {"model": sm.MNLogit}),
    "ordered": ("grade", {"model": OrderedModel}),
    "beta": ("share", {"model": BetaModel}),
    "mixed": ("y", {"model": sm.MixedLM, "groups": "g"}),
    "Cauchy": ("y", {"model": aicext.CauchyModel}),
    "generic": ("y", {"model": Normal}),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", MODELS)
def test_the_best_result_has_the_llf_of_its_row(name, data):
    left, keywords = MODELS[name]
    selection = aicext.compare([f"{left} ~ x", f"{left} ~ 1"], data, **keywords)
    assert selection.best.llf == pytest.approx(selection.table.llf[0], abs=1e-6)
    assert selection.best.summary().as_text()
    if "family" in keywords or name == "inflated":
        assert selection.best.llnull == pytest.approx(selection.table.llf[1], abs=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_a_regressor_never_lowers_llf(name, data):
    left, keywords = MODELS[name]

    @settings(max_examples=3, deadline=None, derandomize=True, database=None)
    @given(seed=st.integers(0, 1000), power=st.integers(-8, 8), shift=st.sampled_from([0, 2000]))
    def check(seed, power, shift):
        rows = data.sample(80, random_state=seed)
        rows["z"] = 10.0**power * (shift + rows.z)
        # Apart, so that the larger model cannot start from the smaller one.
        small, large = (aicext.compare([f"{left} ~ {right}"], rows, **keywords) for right in ("x", "x + z"))
        assert large.table.llf[0] >= small.table.llf[0] - 1e-6
        assert large.table.k[0] > small.table.k[0]

    check()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("cov_type", ["HC0", "cluster"])
def test_robust_errors_with_frequency_weights_are_those_of_the_repeated_rows(cov_type, data):
    repeated, family = data.loc[data.index.repeat(data.w)], families.Poisson()

    def options(groups):
        clusters = {"groups": groups, "use_correction": False} if cov_type == "cluster" else {}
        return {"cov_type": cov_type, "cov_kwds": clusters}

    best = aicext.compare(["hits ~ x"], data, family=family, freq_weights="w", fit_kwargs=options("g")).best
    plain = smf.glm("hits ~ x", repeated, family=family).fit(**options(repeated.g))
    np.testing.assert_allclose(best.bse, plain.bse, rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
def test_a_fitted_zero_inflated_result_is_averaged_with_its_whole_hessian(cov_type, data):
    model = sm.ZeroInflatedPoisson.from_formula("sparse ~ x", data)
    clusters = {"groups": data.g, "use_correction": False} if cov_type == "cluster" else None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = model.fit(disp=False, gtol=1e-9, maxiter=200, cov_type=cov_type, cov_kwds=clusters)
    params = result.params.to_numpy()
    cov = np.linalg.inv(-approx_hess3(params, model.loglike))
    if cov_type != "nonrobust":
        scores = pd.DataFrame(approx_fprime(params, model.loglikeobs, centered=True))
        scores = scores.groupby(data.g if clusters else data.index).sum().to_numpy()
        cov = cov @ scores.T @ scores @ cov
    average = aicext.compare([result]).average()
    np.testing.assert_allclose(average.bse[result.params.index], np.sqrt(cov.diagonal()), rtol=1e-4)
    slopes = approx_fprime(params, lambda at: model.predict(at)[:2], centered=True)
    errors = average.get_prediction(data.head(2)).se_mean
    np.testing.assert_allclose(errors, np.sqrt(np.diag(slopes @ cov @ slopes.T)), rtol=1e-4)


class TwoPeaks(GenericLikelihoodModel):
    """With a regressor, its own start lies under the lower of two peaks."""

    def __init__(self, endog, exog):
        super().__init__(endog, exog, extra_params_names=["place"])
        self.start_params = np.append(np.zeros(self.exog.shape[1]), -50.0 if self.exog.shape[1] == 1 else 1.0)

    def loglike(self, params):
        peaks = np.logaddexp(-((params[-1] - 1) ** 2) - 30, -((params[-1] + 50) ** 2))
        return peaks + stats.norm.logpdf(self.endog, self.exog @ params[:-1]).sum()


def test_a_result_is_on_the_peak_that_its_submodel_led_to(data):
    selection = aicext.all_subsets("y ~ x", data, model=TwoPeaks)
    expected = stats.norm.logpdf(smf.ols("y ~ x", data).fit().resid).sum()
    assert (selection.table.llf[0], selection.best.llf) == pytest.approx((expected, expected))
