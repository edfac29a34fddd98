from dataclasses import dataclass
from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess
from threadpoolctl import threadpool_limits

from aicext._utils.random import resample_counts
from aicext.families.categorical import Categorical
from aicext.families.gaussian import Gaussian
from aicext.families.glm.densities import Binomial, Gamma, InverseGaussian, LinkedGaussian, Poisson
from aicext.mle.regression import Regression
from aicext.mle.status import Status, failed

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

L = sm.families.links
seeds = st.integers(0, 10**6)
DENSITIES = [Binomial(), Binomial(L.Probit()), Poisson(), Gamma(L.Log()), Gaussian(), LinkedGaussian(L.Log())]


def model(density, endog, exog, **keywords):
    exogs = (exog,) * density.n_equations + (np.ones((len(exog), 1)),) * density.has_dispersion
    return Regression(density, endog, exogs, **keywords)


def simulated(density, seed=0, nobs=80, width=4, extras=False):
    rng = np.random.default_rng(seed)
    exog = np.column_stack([np.ones(nobs), rng.normal(size=(nobs, width - 1))])
    keywords = {}
    if extras:
        weights, freq = rng.integers(1, 4, (2, nobs))
        keywords = {"offset": rng.normal(0, 0.2, nobs), "weights": weights, "freq": freq}
    blank = model(density, np.zeros(nobs), exog, **keywords)
    params = np.append(rng.normal(0, 0.3, width), [-1.0] * density.has_dispersion)
    return model(density, blank.sample(params, rng, 1)[0], exog, **keywords)


def cells(size, count=3):
    """An intercept and the dummies of all cells but the first."""
    return np.column_stack([np.ones(size * count), np.repeat(np.eye(count), size, axis=0)[:, 1:]])


@pytest.mark.parametrize("density", DENSITIES)
def test_the_maximum_is_scipys_and_derivatives_are_numerical_ones(density):
    regression = simulated(density, extras=True)

    def llf(params):
        return regression.loglikeobs(params) @ regression.freq

    fit, maxima = regression.fit()
    assert maxima.llf[0] == pytest.approx(
        -optimize.minimize(lambda p: -llf(p), np.zeros(regression.size)).fun, abs=1e-7
    )
    assert maxima.llf[0] == pytest.approx(llf(maxima.params[0]), abs=1e-10)
    assert_allclose(fit.model.loglikeobs(fit.params), regression.loglikeobs(maxima.params[0]), atol=1e-10)
    at = maxima.params[0] + 0.1
    assert_allclose(
        regression.score_obs(at), approx_fprime(at, regression.loglikeobs, centered=True), atol=1e-6
    )
    assert_allclose(regression.hessian(at), approx_hess(at, llf), rtol=1e-3, atol=1e-2)


@settings(max_examples=15)
@given(seeds, st.sampled_from(DENSITIES), st.booleans())
def test_a_batch_equals_its_fits_one_by_one(seed, density, warm):
    regression, rng = simulated(density, seed, extras=True), np.random.default_rng(seed)
    params = regression.maximize().params[0]
    counts, endog = resample_counts(rng, 14, regression.freq), regression.sample(params, rng, 14)
    masks = rng.random((14, regression.size)) < [0.9, 0.5, 0.5, 0.5, 1][: regression.size]
    batch = regression.maximize(params if warm else None, counts=counts, endog=endog, masks=masks)
    for i in range(0, 14, 4):
        rows = np.repeat(np.arange(80), counts[i].astype(int))
        exog, keywords = (
            regression.exogs[0][rows],
            {"offset": regression.offset[rows], "weights": regression.weights[rows]},
        )
        alone = model(density, endog[i, rows], exog[:, masks[i, :4]], **keywords).maximize()
        assert batch.llf[i] == pytest.approx(alone.llf[0], abs=1e-8)
        assert_allclose(batch.params[i, masks[i]], alone.params[0], atol=1e-6)
        assert not batch.params[i, ~masks[i]].any()
        assert batch.k[i] == masks[i].sum()


@pytest.mark.parametrize("scale", [1e-8, 1e9])
@pytest.mark.parametrize(
    "density",
    [
        Gaussian(),
        *(
            family(link())
            for family in (Gamma, InverseGaussian)
            for link in (L.Log, L.Identity, L.InversePower)
        ),
        InverseGaussian(),
        LinkedGaussian(L.Log()),
        LinkedGaussian(L.InversePower()),
    ],
)
def test_units_change_only_the_jacobian(density, scale):
    rng = np.random.default_rng(3)
    exog = np.column_stack([np.ones(100), rng.uniform(size=(100, 2))])
    endog = rng.gamma(8, (1 + exog[:, 1]) / 8)
    plain = model(density, endog, exog).maximize()
    scaled = model(density, endog * scale, exog * [1, 1 / scale, 1e4] + [0, 0, 1e7]).maximize()
    assert plain.status[0] == scaled.status[0] == Status.OK
    assert scaled.llf[0] == pytest.approx(plain.llf[0] - 100 * np.log(scale), abs=1e-8)


@pytest.mark.parametrize("link", [L.Log, L.Identity, L.Sqrt])
def test_poisson_cells_from_one_to_a_billion(link):
    endog = np.random.default_rng(0).poisson(np.repeat([2, 1e4, 1e9], 10)).astype(float)
    regression = model(Poisson(link()), endog, cells(10))
    found = regression.maximize()
    means = endog.reshape(3, 10).mean(axis=1).repeat(10)
    assert found.status[0] == Status.OK
    assert_allclose(regression.density.mean(regression.predictors(found.params[0])), means, rtol=1e-6)


def test_powers_of_calendar_years_keep_their_rank():
    rng = np.random.default_rng(0)
    year = rng.uniform(1990, 2020, 200)
    endog = rng.poisson(np.exp(np.sin(year / 5))).astype(float)
    masks = np.tri(4, dtype=bool)
    found = model(Poisson(), endog, np.vander(year, 4, increasing=True)).maximize(masks=masks)
    tame = np.vander((year - 2005) / 10, 4, increasing=True)
    expected = [sm.GLM(endog, tame[:, mask], sm.families.Poisson()).fit().llf for mask in masks]
    assert_allclose(found.llf, expected, atol=1e-6)
    assert_array_equal(found.k, [1, 2, 3, 4])


@pytest.mark.parametrize("density", [Binomial(), Gaussian()])
def test_aliased_columns_get_zero_and_do_not_count(density):
    plain = simulated(density)
    exog = plain.exogs[0]
    wide = plain.with_exog(np.column_stack([exog, exog[:, 1] - exog[:, 2], np.full(80, 7.0), np.zeros(80)]))
    for found in (wide.maximize(), wide.fit()[1]):
        assert (found.status[0], found.k[0]) == (Status.ALIASED, plain.size)
        assert_allclose(np.delete(found.params[0], [4, 5, 6]), plain.maximize().params[0], atol=1e-8)
        assert not found.params[0, 4:7].any()


@pytest.mark.parametrize("density", [Poisson(), Gaussian()])
def test_a_resample_that_loses_a_level_loses_rank(density):
    endog = np.arange(1.0, 13.0)
    counts = np.ones((3, 12))
    counts[1, 8:] = counts[2, :4] = 0
    found = model(density, endog, cells(4)).maximize(counts=counts)
    assert_array_equal(found.k - density.has_dispersion, [3, 2, 2])
    assert_array_equal(found.status, [Status.OK, Status.ALIASED, Status.ALIASED])
    for fit in (1, 2):
        alone = model(density, endog[counts[fit] > 0], cells(4, 2)).maximize()
        assert found.llf[fit] == pytest.approx(alone.llf[0], abs=1e-9)


def test_a_resample_without_the_outlier_keeps_its_digits():
    regression = simulated(Gaussian())
    exog = regression.exogs[0].copy()
    exog[0, 1] = 1e11
    counts = np.ones((2, 80))
    counts[1, 0] = 0
    found = regression.with_exog(exog).maximize(counts=counts)
    assert found.llf[1] == pytest.approx(sm.OLS(regression.endog[1:], exog[1:]).fit().llf, abs=1e-9)


def test_rows_left_out_need_not_be_in_range():
    exog = np.column_stack([np.ones(7), [0, 0, 0, 1, 1, 1, -50]])
    counts = np.array([[1.0] * 6 + [0.0], [1.0] * 7])
    found = model(Poisson(L.Identity()), np.array([1.0, 2, 3, 7, 8, 9, 1]), exog).maximize(counts=counts)
    assert_allclose(found.params[0], [2, 6])


def test_rows_without_trials_are_gone():
    trials = np.array([4.0, 5, 0, 0])
    fit, found = model(Binomial(), np.array([1.0, 3, 0, 0]), cells(2, 2), weights=trials).fit()
    assert (found.k[0], fit.model.endog.size) == (1, 2)
    assert found.llf[0] == pytest.approx(stats.binom.logpmf([1, 3], [4, 5], 4 / 9).sum())


@pytest.mark.parametrize(
    ("link", "gap"), [*product([L.Logit, L.Probit, L.CLogLog, L.LogLog], [1.0, 1e-6]), (L.Cauchy, 1.0)]
)
class TestSeparation:
    def test_complete(self, link, gap):
        x = np.concatenate([-np.linspace(gap, 3, 20), np.linspace(gap, 3, 20)])
        found = model(Binomial(link()), 1.0 * (x > 0), np.column_stack([np.ones(40), x + 5])).maximize()
        assert found.status[0] == Status.SEPARATED
        assert found.llf[0] == pytest.approx(0, abs=1e-7)

    def test_quasi_complete(self, link, gap):
        x = np.concatenate([-np.linspace(gap, 3, 20), np.linspace(gap, 2, 10), np.zeros(10)])
        endog = np.append(1.0 * (x[:30] > 0), [1] * 3 + [0] * 7)
        found = model(Binomial(link()), endog, np.column_stack([np.ones(40), x])).maximize()
        assert found.status[0] == Status.SEPARATED
        assert found.llf[0] == pytest.approx(3 * np.log(0.3) + 7 * np.log(0.7), abs=3e-7)


@pytest.mark.parametrize("size", [5, 10_000])
@pytest.mark.parametrize("empty", [0, 2])
def test_a_poisson_cell_of_zeros(size, empty):
    means = np.where(np.arange(3) == empty, 0, 40.0)
    endog = np.random.default_rng(0).poisson(means.repeat(size)).astype(float)
    regression = model(Poisson(), endog, cells(size))
    expected = stats.poisson.logpmf(endog, endog.reshape(3, -1).mean(axis=1).repeat(size)).sum()
    found = regression.maximize()
    for maxima in (found, regression.maximize(found.params[0]), regression.maximize(30 * found.params[0])):
        assert maxima.status[0] == Status.SEPARATED
        assert maxima.llf[0] == pytest.approx(expected, abs=1e-7)


def test_a_separated_start_does_not_trap_a_fit_that_has_a_peak():
    endog = np.array([0.0, 0, 0, 2, 3, 4, 5, 6, 7])
    regression = model(Poisson(), endog, cells(3))
    found = regression.maximize(regression.maximize().params[0], endog=endog + 1)
    assert found.status[0] == Status.OK
    assert_allclose(found.params[0], np.log([1, 4, 7]), atol=1e-8)


@pytest.mark.parametrize("absent", [0, 1])
def test_a_label_absent_from_a_cell(absent):
    table = np.array([[5, 3, 4], [2, 6, 4], [4, 4, 4]])
    table[1] = np.where(np.arange(3) == absent, 0, 6)
    endog = np.concatenate([np.repeat([0.0, 1, 2], row) for row in table])
    found = model(Categorical((0.0,) * 3), endog, cells(12)).maximize()
    assert (found.status[0], found.k[0]) == (Status.SEPARATED, 6)
    assert found.llf[0] == pytest.approx(special.xlogy(table, table / 12).sum(), abs=1e-7)


def test_a_far_outlier_is_not_separation():
    regression = simulated(Binomial(), nobs=200, width=2)
    inner = regression.maximize()
    exog = np.vstack([regression.exogs[0], [1, 1e7 * np.sign(inner.params[0, 1])]])
    found = model(Binomial(), np.append(regression.endog, 1), exog).maximize()
    assert found.status[0] == Status.OK
    assert found.llf[0] == pytest.approx(inner.llf[0], abs=1e-7)


@pytest.mark.parametrize(
    ("density", "first"),
    [(Poisson(L.Identity()), 0), (Poisson(L.Sqrt()), 0), (Binomial(L.Log()), 1), (Binomial(L.Identity()), 1)],
)
def test_a_cell_mean_on_the_limit_of_its_range(density, first):
    endog = np.array([first] * 4 + [0, 1, 1, 1] + [0, 0, 1, 0], dtype=float)
    found = model(density, endog, cells(4)).maximize()
    distribution = stats.poisson if isinstance(density, Poisson) else stats.bernoulli
    assert found.status[0] == Status.BOUNDARY
    assert found.llf[0] == pytest.approx(
        distribution.logpmf(endog, np.repeat([first, 0.75, 0.25], 4)).sum(), abs=1e-7
    )


@settings(max_examples=15)
@given(seeds, st.booleans())
def test_restricted_ranges_match_a_constrained_optimiser(seed, binomial):
    rng = np.random.default_rng(seed)
    exog = np.column_stack([np.ones(30), rng.uniform(size=(30, 2))])
    if binomial:
        density, endog, sign = Binomial(L.Log()), 1.0 * (rng.random(30) < 0.2 + exog[:, 1]), -1
    else:
        density, endog, sign = Poisson(L.Identity()), 1.0 * rng.poisson(5 * exog[:, 1] ** 3), 1
    regression = model(density, endog, exog)
    found = regression.maximize()
    with np.errstate(all="ignore"):
        other = optimize.minimize(
            lambda params: min(-regression.loglikeobs(params).sum(), 1e6),
            [sign, 0, 0],
            method="SLSQP",
            constraints=optimize.LinearConstraint(sign * exog, 1e-9),
            tol=1e-12,
        )
    assert found.llf[0] >= -other.fun - 1e-7
    assert found.llf[0] == pytest.approx(regression.loglikeobs(found.params[0]).sum(), abs=1e-9)


def test_a_start_in_range_is_found_without_an_intercept():
    exog = np.array([[1.0, 0], [0, 1], [-9, 1], [1, 1], [30, 1], [2, 0.1]])
    regression = model(Poisson(L.Identity()), np.array([9.0, 1, 1, 8, 50, 20]), exog)
    found = regression.maximize()
    assert found.status[0] == Status.OK
    assert_allclose(regression.score_obs(found.params[0]).sum(axis=0), 0, atol=1e-6)


def test_no_coefficients_in_range_is_a_failure():
    found = model(Poisson(L.Identity()), np.array([1.0, 2.0]), np.array([[1.0], [-1.0]])).maximize()
    assert failed(found.status)[0]
    assert np.isnan(found.llf[0])


CONTINUOUS = [Gaussian(), Gamma(L.Log()), Gamma(), InverseGaussian(L.Log()), LinkedGaussian(L.Log())]


@pytest.mark.parametrize("density", CONTINUOUS)
def test_a_perfect_fit_has_no_maximum(density):
    found = model(density, np.repeat([1.3, 2.1, 7.7], 4), cells(4)).maximize()
    assert found.status[0] == Status.PERFECT_FIT
    assert np.isnan(found.llf[0])


@pytest.mark.parametrize("density", CONTINUOUS)
@pytest.mark.parametrize("noise", [1e-7, 1e-10])
def test_a_nearly_perfect_fit_is_a_narrow_gaussian(density, noise):
    means = np.repeat([1.3, 2.1, 7.7], 10)
    endog = means + noise * np.random.default_rng(0).normal(size=30)
    power = {Gamma: 2, InverseGaussian: 3}.get(type(density), 0)
    found = model(density, endog, cells(10)).maximize()
    expected = sm.WLS(endog - means, cells(10), weights=means**-power).fit().llf
    assert found.status[0] == Status.OK
    assert found.llf[0] == pytest.approx(expected, abs=1e-14 / noise)


def test_a_gamma_with_a_tiny_shape():
    endog = np.random.default_rng(0).gamma(0.03, size=200)
    shape, _, scale = stats.gamma.fit(endog, floc=0)
    found = model(Gamma(L.Log()), endog, np.ones((200, 1))).maximize()
    assert found.llf[0] == pytest.approx(stats.gamma.logpdf(endog, shape, scale=scale).sum(), abs=1e-7)


@dataclass(frozen=True)
class Overdispersed(Gaussian):
    """A normal of variance 1 + exp(2 eta[1]), whose extra variance may run to 0."""

    measure, has_dispersion, linear = "mass", False, False

    def logpdf(self, endog, eta, weights):
        return stats.norm.logpdf(endog, eta[0], np.sqrt(1 + np.exp(2 * eta[1])))

    def derivatives(self, endog, eta, weights):
        share = special.expit(2 * eta[1])
        first, second = Gaussian().derivatives(endog, [eta[0], np.log1p(np.exp(2 * eta[1])) / 2], None)
        cross, bend = second[0][1] * share, second[1][1] * share**2 + 2 * first[1] * share * (1 - share)
        return [first[0], first[1] * share], [[second[0][0], cross], [cross, bend]]


def test_a_shape_at_its_limit_and_the_way_back():
    endog, ones = np.linspace(-1, 1, 30), np.ones((30, 1))
    regression = Regression(Overdispersed(), endog, (ones, ones))
    limit = regression.maximize()
    assert limit.status[0] == Status.BOUNDARY
    assert limit.llf[0] == pytest.approx(stats.norm.logpdf(endog).sum(), abs=1e-7)
    wider = regression.maximize(limit.params[0], endog=3 * endog)
    assert wider.status[0] == Status.OK
    assert wider.llf[0] == pytest.approx(stats.norm.logpdf(3 * endog, 0, 3 * endog.std()).sum(), abs=1e-9)


def test_a_scale_with_regressors_of_its_own():
    endog = np.random.default_rng(0).normal(np.repeat([0, 5, 9], 20), np.repeat([0.01, 1, 50], 20))
    groups = endog.reshape(3, 20)
    expected = stats.norm.logpdf(groups.T, groups.mean(axis=1), groups.std(axis=1)).sum()
    assert Regression(Gaussian(), endog, (cells(20),) * 2).maximize().llf[0] == pytest.approx(
        expected, abs=1e-8
    )


def test_nothing_to_estimate():
    endog, none = np.array([0.5, -1.0]), np.zeros((2, 0))
    found = Regression(Gaussian(), endog, (none, none), offset=np.ones(2)).fit()[1]
    assert (found.k[0], found.status[0]) == (0, Status.OK)
    assert found.llf[0] == pytest.approx(stats.norm.logpdf(endog, 1).sum())


def test_small_masks_among_more_columns_than_rows():
    regression = simulated(Poisson(), nobs=40, width=3)
    exog = np.column_stack([regression.exogs[0], np.random.default_rng(1).normal(size=(40, 97))])
    masks = np.eye(100, dtype=bool) | (np.arange(100) == 0)
    found = regression.with_exog(exog).maximize(masks=masks)
    for fit in (0, 1, 57, 99):
        plain = sm.GLM(regression.endog, exog[:, masks[fit]], sm.families.Poisson()).fit()
        assert found.llf[fit] == pytest.approx(plain.llf, abs=1e-8)


def test_threads_change_no_digit():
    regression = simulated(Binomial(), nobs=1000)
    counts, answers = resample_counts(0, 600, regression.freq), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            answers.append(regression.maximize(counts=counts).params)
    assert_array_equal(*answers)
