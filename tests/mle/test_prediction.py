import numpy as np
from numpy.testing import assert_allclose

from aicext.mle.prediction import linear_variance, standardised_gradient

RNG = np.random.default_rng(0)
COLUMNS, ROOT = RNG.normal(size=(7, 3)), RNG.normal(size=(3, 3))
COV = ROOT @ ROOT.T / 100


def test_linear_variance_is_the_diagonal_of_the_full_covariance():
    expected = np.diag(COLUMNS @ COV @ COLUMNS.T)
    assert_allclose(linear_variance(COLUMNS, COV), expected)
    assert_allclose(linear_variance(COLUMNS, np.array([COV, 4 * COV])), [expected, 4 * expected])


def test_the_delta_method_matches_the_closed_form_in_any_units():
    params, units = np.array([0.3, -0.2, 0.5]), np.array([1e-9, 1.0, 1e9])
    expected = np.exp(2 * COLUMNS @ params) * np.diag(COLUMNS @ COV @ COLUMNS.T)
    found = standardised_gradient(
        lambda at: np.exp(COLUMNS / units @ at), params * units, COV * np.outer(units, units)
    )
    assert_allclose((found**2).sum(axis=-1), expected, rtol=1e-7)


def test_the_gradient_under_an_unknown_covariance_is_unknown():
    assert np.isnan(standardised_gradient(lambda at: COLUMNS @ at, np.zeros(3), COV * np.nan)).all()
