import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from statsmodels.tools import eval_measures

from aicext import criteria
from aicext.criteria import Criterion


@pytest.mark.parametrize("name", ["aic", "aicc", "bic", "hqic"])
def test_criteria_match_statsmodels(name):
    assert_allclose(
        Criterion.parse(name).penalised(-123.4, 40, 5), getattr(eval_measures, name)(-123.4, 40, 5)
    )


def test_aicc_has_no_value_instead_of_turning_negative():
    assert_allclose(criteria.aicc(-1.0, 6, [4, 5, 6]), [2 + 2 * 4 * 6, np.inf, np.inf])


def test_quasi_criteria_count_the_overdispersion():
    assert_allclose(Criterion.parse("qaic", 2.0).penalised(-100.0, 20, 3), 100 + 2 * 4)
    assert_allclose(Criterion.parse("qaicc", 2.0).penalised(-100.0, 20, 3), 100 + 2 * 4 * 20 / 15)
    assert_allclose(Criterion.parse("qaic", 0.8).penalised(-100.0, 20, 3), 206)


@given(st.floats(-1e9, 1e9))
def test_required_llf_inverts_from_below(value):
    k = np.arange(5)
    exact = (2 * k - value) / 2
    required = criteria.required_llf(criteria.aic, value, 50, k)
    assert_allclose(required, exact, rtol=1e-12, atol=1e-12)
    assert (criteria.aic(required, 50, k) >= value).all()


def test_no_llf_is_enough_where_the_criterion_is_invalid():
    assert criteria.required_llf(criteria.aicc, np.inf, 5, [3, 4]).tolist() == [-np.inf, np.inf]


def test_weights_survive_large_values():
    assert_allclose(criteria.akaike_weights(np.array([1e6, 1e6 + 2 * np.log(3), 2e6])), [0.75, 0.25, 0])
