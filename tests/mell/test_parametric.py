import numpy as np
import pytest
import statsmodels.api as sm

import aicext
from aicext import AicextError, AicextWarning
from tests.mell.oracles import matrix, sample
from tests.reference import dataset


@pytest.mark.parametrize(("n", "p"), [(13, 2), (40, 6)])
def test_parametric_gives_the_penalty_of_aicc_for_a_regression(n, p):
    data = sample(3, n, p)
    found = aicext.bias(sm.OLS(data.y, matrix(data, *data.columns[:p])).fit(), "parametric", reps=8000, rng=0)
    assert found.estimate == pytest.approx(n * (p + 2) / (n - p - 3), abs=3.5 * found.se)
    assert found.se < 0.02 * found.estimate


def test_parametric_gives_one_less_than_the_number_of_labels():
    result = aicext.CategoricalModel(list("abcd"), freq_weights=[120, 80, 60, 40]).fit()
    assert aicext.bias(result, "parametric", reps=2000, rng=0).estimate == pytest.approx(3, abs=0.25)


def test_parametric_has_no_value_where_the_bias_is_infinite():
    with pytest.warns(AicextWarning, match="infinite"):
        assert np.isnan(aicext.bias(aicext.GaussianModel([1.0, 2, 4]).fit(), "parametric").estimate)


def test_parametric_refuses_to_expand_a_huge_table():
    with pytest.raises(AicextError, match="at most 2,000,000"):
        aicext.bias(aicext.CategoricalModel(list("ab"), freq_weights=[10**9, 10**8]).fit(), "parametric")


def test_complete_separation_is_not_free_of_bias():
    data = dataset("datasets/mtcars")
    best = aicext.compare(["am ~ wt + qsec"], data, family=sm.families.Binomial()).best
    with pytest.warns(AicextWarning, match="3 of the 3 parameters are infinite"):
        assert aicext.bias(best, "parametric", reps=50, rng=0).estimate == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("p", [1, 4])
def test_the_parametric_bias_of_a_linear_model_has_an_honest_error(p):
    data, k = sample(0, 25, 4), p + 1
    result = sm.OLS(data.y, data.filter(like="x").iloc[:, :p]).fit()
    found = [aicext.bias(result, "parametric", reps=500, rng=seed) for seed in range(60)]
    estimates, error = [each.estimate for each in found], np.mean([each.se for each in found])
    assert np.mean(estimates) == pytest.approx(25 * k / (25 - k - 1), abs=3 * error / np.sqrt(60))
    assert np.std(estimates) == pytest.approx(error, rel=0.25)


def test_draws_from_a_separated_fit_are_doubted():
    data = dataset("datasets/mtcars")
    selection = aicext.compare(["am ~ wt + qsec"], data, family=sm.families.Binomial())
    with pytest.warns(AicextWarning, match="3 of the 3 parameters are infinite"):
        selection.bias("parametric", reps=20, rng=0)
