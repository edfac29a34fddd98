"""The densities of counts, shares, ordered labels and Tweedie amounts."""

import numpy as np
import pytest
from scipy import special, stats
from statsmodels.genmod.families import links

from aicext.families.beta import Beta
from aicext.families.counts import GeneralizedPoisson, NegativeBinomialP
from aicext.families.glm.densities import Poisson
from aicext.families.glm.tweedie import Tweedie
from aicext.families.hurdle import Hurdle
from aicext.families.inflated import Inflated
from aicext.families.ordered import Ordered
from aicext.families.truncated import Truncated

DENSITIES = [
    (NegativeBinomialP(2), [1.0, -0.5]),
    (NegativeBinomialP(1), [3.0, -1.0]),
    (GeneralizedPoisson(1), [1.5, -0.15]),
    (GeneralizedPoisson(2), [1.0, 0.2]),
    (Inflated(NegativeBinomialP(), links.Probit()), [1.0, -0.5, -1.0]),
    (Truncated(NegativeBinomialP(), 2), [0.5, -0.5]),
    (Truncated(Poisson(), 3), [-3.0]),
    (Hurdle(Truncated(NegativeBinomialP()), NegativeBinomialP(), 1), [1.0, 0.2, -0.5, 0.3]),
    (Ordered(stats.logistic, 4), [0.5, -0.3, 0.2]),
    (Ordered(stats.gumbel_l, 2), [0.5]),
    (Beta(links.CLogLog(), links.Log()), [-0.5, 2.0]),
    (Tweedie(links.Log(), 1.3), [0.5, 0.2]),
    (Tweedie(links.Sqrt(), 1.8), [2.0, -2.5]),
]
every_density = pytest.mark.parametrize(
    ("density", "values"), DENSITIES, ids=lambda each: type(each).__name__
)


@every_density
def test_derivatives_match_differences(density, values):
    eta = np.outer(values, np.ones(20))
    endog = density.sample(eta, None, np.random.default_rng(0))
    first, second = density.derivatives(endog, eta, None)
    for i, move in enumerate(1e-5 * np.eye(len(values))[:, :, None]):
        (up, (up_first, _)), (down, (down_first, _)) = (
            density.expand(endog, eta + m, None) for m in (move, -move)
        )
        np.testing.assert_allclose(first[i], (up - down) / 2e-5, rtol=1e-5, atol=1e-6)
        np.testing.assert_allclose(second[i], np.subtract(up_first, down_first) / 2e-5, rtol=1e-4, atol=1e-5)


@every_density
def test_samples_have_the_mean_and_no_score(density, values):
    eta = [np.full((2, 5000), value) for value in values]
    endog = density.sample(eta, None, np.random.default_rng(0))
    for centred in (endog - density.mean(eta), *density.derivatives(endog, eta, None)[0]):
        assert abs(centred.mean()) < 4 * centred.std() / 100


def test_the_negative_binomial_tends_to_the_poisson():
    endog, log_mean = np.array([0.0, 3, 40, 1e6]), np.log([2.0, 2, 50, 1e6])
    terms = NegativeBinomialP().logpdf(endog, [log_mean, np.array([-40.0])], None)
    np.testing.assert_allclose(terms, stats.poisson.logpmf(endog, np.exp(log_mean)), atol=1e-8)


def test_thin_tails_keep_their_digits():
    mean, endog = np.array([1e-8, 0.1, 5]), np.array([4.0, 5, 6])
    expected = stats.poisson.logpmf(endog, mean) - np.log(special.gammainc(4, mean))
    np.testing.assert_allclose(
        Truncated(Poisson(), 3).logpdf(endog, [np.log(mean)], None), expected, atol=1e-10
    )
    terms = Ordered(stats.norm, 2).logpdf(np.array([1.0, 0]), [np.array([-30.0, 30])], None)
    np.testing.assert_allclose(terms, special.log_ndtr(-30))


@pytest.mark.parametrize("power", [1.1, 1.5, 1.9])
@pytest.mark.parametrize("scale", [0.01, 1, 30])
def test_tweedie_matches_the_whole_series(power, scale):
    endog, weights, number = (
        np.array([0.01, 1.8, 2.2, 30]),
        np.array([1, 2, 0.5, 1]),
        np.arange(1, 20_000)[:, None],
    )
    own = scale / weights
    amounts = stats.gamma(number * (2 - power) / (power - 1), scale=own * (power - 1) * 2 ** (power - 1))
    series = stats.poisson.logpmf(number, 2 ** (2 - power) / (own * (2 - power))) + amounts.logpdf(endog)
    terms = Tweedie(links.Log(), power).logpdf(endog, [np.log([2.0]), np.log([scale]) / 2], weights)
    np.testing.assert_allclose(terms, special.logsumexp(series, axis=0), rtol=1e-9, atol=1e-9)
