"""These fail if statsmodels changes a private part that the families rely on."""

import copy

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from aicext.families import _compat

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def fit(data):
    return sm.Poisson(data.hits, data[["one", "x"]]).fit(disp=0)


def test_the_wrapper_alone_adds_labels(fit):
    inner = _compat.unwrapped(fit)
    assert type(inner.params) is np.ndarray
    assert _compat.unwrapped(inner) is inner
    assert _compat.wrapped_like(inner, inner) is inner
    assert list(_compat.wrapped_like(fit, inner).params.index) == ["one", "x"]


def test_a_result_reports_what_is_recorded_until_it_is_forgotten(fit):
    other = copy.copy(_compat.unwrapped(fit))
    llf = fit.llf
    _compat.record(other, llf=-1.0, llnull=-2.0)
    assert (other.aic, fit.llf) == (6, llf)
    _compat.forget(other, keep=["llnull"])
    assert (other.llf, other.llnull) == (llf, -2)


@pytest.mark.parametrize("model_class", [sm.NegativeBinomial, sm.NegativeBinomialP, sm.GeneralizedPoisson])
def test_a_result_is_made_without_a_step(data, model_class):
    result = _compat.result_without_fit(model_class(data.hits, data[["one"]]), np.array([0.3, 0.7]))
    assert result.params.to_numpy() == pytest.approx([0.3, 0.7])
    assert result.converged
    assert result.mle_retvals["converged"]


def test_a_constructor_stores_keywords_that_it_ignores(data):
    model = sm.Poisson(data.hits, data[["one"]], freq_weights=data.w)
    assert "freq_weights" in _compat.given_keywords(model)


def test_multinomial_labels_follow_their_codes():
    model = sm.MNLogit(np.array(["b", "c", "a"]), np.ones((3, 1)))
    assert [_compat.multinomial_labels(model)[code] for code in model.endog] == ["b", "c", "a"]


def test_a_copied_count_model_reads_alpha_unlogged(data):
    model = copy.deepcopy(sm.NegativeBinomial(data.hits, data[["one"]]).fit(disp=0).model)
    _compat.read_alpha_unlogged(model)
    assert model.loglike(np.array([0, 0.5])) == pytest.approx(stats.nbinom.logpmf(data.hits, 2, 2 / 3).sum())


def test_a_glm_takes_other_columns(data):
    exog = data[["one", "x"]].to_numpy()
    model = _compat.glm_with_columns(sm.GLM(data.hits, data[["one"]], sm.families.Poisson()), exog)
    assert model.hessian(np.zeros(2)) == pytest.approx(-exog.T @ exog)


def test_statsmodels_penalises_through_the_mixin():
    assert issubclass(sm.GLMGam, _compat.PenalizedMixin)


def test_a_copied_state_space_model_sees_new_parameters(data):
    model = sm.tsa.SARIMAX(data.y, order=(1, 0, 0))
    model.loglike([0.1, 1.0])
    expected = sm.tsa.SARIMAX(data.y, order=(1, 0, 0)).loglike([0.5, 2.0])
    assert _compat.state_space_copy(model).loglike([0.5, 2.0]) == pytest.approx(expected)


def test_an_autoregression_holds_its_lags_as_columns(data):
    y = data.y.to_numpy()
    endog, exog = _compat.autoregression_arrays(sm.tsa.AutoReg(y, 1, hold_back=2))
    np.testing.assert_array_equal(endog, y[2:])
    np.testing.assert_array_equal(exog, sm.add_constant(y[1:-1]))
