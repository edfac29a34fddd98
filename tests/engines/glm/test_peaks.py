"""Links under which a GLM's likelihood has local maxima."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize

import aicext
from aicext.families.glm.densities import density_of
from aicext.mle import maximize

F, L = sm.families, sm.families.links


def skewed(seed, nobs=30, width=4):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.standard_t(3, size=(nobs, width))).add_prefix("x")
    return data.assign(y=rng.exponential(np.exp(np.tanh(data.x0))))


def least_deviance(family, data):
    """By a grid over the means at both ends of a single regressor."""
    share = ((data.x0 - data.x0.min()) / np.ptp(data.x0)).to_numpy()

    def deviance(log_ends):
        low, high = family.link(np.exp(log_ends))
        return family.deviance(data.y.to_numpy(), family.link.inverse(low + share * (high - low)))

    return optimize.brute(deviance, [(-10, 50)] * 2, Ns=121, full_output=True)[1]


def test_a_single_fit_passes_a_local_maximum():
    family, data = F.InverseGaussian(L.Log()), skewed(21)
    selection = aicext.compare(["y ~ x0", "y ~ 1"], data, family=family)
    assert_allclose(selection.best.deviance, least_deviance(family, data), rtol=1e-5)
    assert selection.table.notes.str.contains("several peaks").tolist() == [True, False]


@pytest.mark.parametrize("seed", [1, 3, 4])
def test_no_model_scores_below_its_submodel_and_results_are_those_scored(seed, monkeypatch):
    monkeypatch.setattr(maximize, "try_other_starts", lambda *_: np.arange(0))
    data, family = skewed(seed), F.InverseGaussian(L.Identity())
    selection = aicext.all_subsets("y ~ .", data, family=family)
    terms, llf = selection.terms.to_numpy(), selection.table.llf.to_numpy()
    within = (terms[None] <= terms[:, None]).all(axis=2)
    assert len(llf) == 16
    assert (llf[:, None] > llf - 1e-5)[within].all()
    results = [selection.result(row) for row in range(16)]
    at_best_scale = [family.loglike(data.y, each.mu, scale=each.deviance / len(data)) for each in results]
    assert_allclose(at_best_scale, llf, atol=1e-6)


@pytest.mark.parametrize("family", [F.Binomial, F.Poisson, F.Gamma, F.InverseGaussian, F.Gaussian])
@pytest.mark.parametrize("link", [L.Log, L.Identity, L.Sqrt, L.InversePower, L.InverseSquared])
def test_several_peaks_are_expected_just_where_a_term_is_convex(family, link):
    density = density_of(family(link(), check_link=False))
    endog = np.array([0.0, 1.0]) if family is F.Binomial else np.array([1e-3, 1.0, 1e3])
    means = np.geomspace(1e-3, 0.99 if family is F.Binomial else 1e3, 50)[:, None]
    endog = np.append(endog, 0.0) if family is F.Poisson else endog
    _, second = density.derivatives(endog, [link()(means), np.zeros(1)], None)
    assert density.several_peaks == (second[0][0] * link()(means) ** 2 > 1e-6).any()


def test_a_user_s_fit_on_a_higher_peak_is_scored_on_that_peak(monkeypatch):
    # Without further starts the package's own climb ends on the lower peak, 8.7 below.
    monkeypatch.setattr(maximize, "try_other_starts", lambda *_: np.arange(0))
    family, data = F.InverseGaussian(L.Log()), skewed(21)
    fit = sm.GLM(data.y, sm.add_constant(data.x0), family=family).fit([13.457, 3.5226], method="newton")
    assert_allclose(fit.deviance, least_deviance(family, data), rtol=1e-5)
    highest = family.loglike(data.y, fit.mu, scale=fit.deviance / len(data))
    assert aicext.compare(["y ~ x0"], data, family=family).table.llf[0] < highest - 8
    assert_allclose([aicext.likelihood(fit).llf, aicext.compare([fit]).table.llf[0]], highest, atol=1e-6)


def test_a_search_that_meets_several_peaks_is_not_exact_and_agrees_with_the_full_list():
    # Rows of high leverage leave the wider models on low peaks, which would rule out the best subset.
    rng = np.random.default_rng(13)
    data = pd.DataFrame(rng.standard_t(1.5, size=(40, 6))).add_prefix("x")
    data["y"] = rng.exponential(np.exp(np.tanh(data.x0)))
    family = F.InverseGaussian(L.Log())
    every = aicext.all_subsets("y ~ .", data, family=family)
    leaders = aicext.best_subsets("y ~ .", data, family=family, top=3)
    pd.testing.assert_frame_equal(leaders.table.iloc[:, :4], every.table.iloc[:3, :4])
    assert (every.exact, leaders.exact, leaders.gap) == (False, False, 0)
    assert "It met a likelihood with several peaks" in " ".join(leaders.summary().as_text().split())
    assert aicext.best_subsets("y ~ .", data, family=F.Gamma(L.Log()), top=3).exact
