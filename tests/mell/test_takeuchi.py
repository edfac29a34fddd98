import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess

import aicext
from aicext import AicextError, AicextWarning
from aicext.mell.curvature import Curvature
from tests.mell.oracles import matrix, sample
from tests.reference import dataset


def trace(terms, params, clusters):
    scores = approx_fprime(params, terms, centered=True)
    sums = np.array([scores[clusters == cluster].sum(axis=0) for cluster in np.unique(clusters)])
    return np.trace(np.linalg.solve(-approx_hess(params, lambda at: terms(at).sum()), sums.T @ sums))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e12])
def test_a_gaussian_has_half_its_kurtosis_plus_a_half(unit):
    values = sample(0, 50).y.to_numpy()
    result = aicext.GaussianModel(unit * values).fit()
    expected = (1 + stats.kurtosis(values, fisher=False)) / 2
    assert aicext.bias(result, "tic").estimate == pytest.approx(expected)
    assert aicext.tic(result) == pytest.approx(-2 * result.llf + 2 * expected)


@pytest.mark.parametrize("clustered", [False, True])
def test_the_trace_covers_the_scale_of_a_weighted_regression(clustered):
    data = sample(1, 60)
    exog = matrix(data, "x0", "x1")
    result = sm.WLS(data.y.to_numpy(), exog, data.w).fit()

    def terms(params):
        return stats.norm.logpdf(data.y, exog @ params[:-1], params[-1] / np.sqrt(data.w))

    params = np.append(result.params, np.sqrt(result.ssr / 60))
    expected = trace(terms, params, data.c.to_numpy() if clustered else np.arange(60))
    found = aicext.bias(result, "tic", cluster=data.c if clustered else None)
    assert found.estimate == pytest.approx(expected, rel=1e-5)


def test_a_probit_uses_the_observed_information():
    data = sample(2, 80)
    result = sm.Probit(data.hit.to_numpy(), matrix(data, "x0", "x1")).fit(disp=0)
    expected = trace(result.model.loglikeobs, result.params, np.arange(80))
    assert aicext.bias(result, "tic").estimate == pytest.approx(expected, rel=1e-5)


def test_grouse_ticks_by_row_and_by_brood():
    data = dataset("lme4/grouseticks", ["YEAR"])
    selection = aicext.all_subsets("TICKS ~ YEAR * HEIGHT", data, model=sm.NegativeBinomial)
    by_row, by_brood = selection.bias("tic", top=1), selection.bias("tic", top=1, cluster="BROOD")
    assert (by_row.k[0], round(by_row.tic[0], 1), round(by_brood.tic[0], 1)) == (7, 8.3, 22.9)
    assert "Rows are assumed independent" in repr(by_row)
    assert "118 clusters are assumed independent" in repr(by_brood)


def test_an_infinite_coefficient_counts_one():
    data = sample(3, 90)
    data.loc[data.g == "c", "count"] = 0
    result, rest = (
        smf.glm("count ~ x0 + g", rows, family=sm.families.Poisson()).fit()
        for rows in (data, data[data.g != "c"])
    )
    with pytest.warns(AicextWarning, match="1 of the 4 parameters are infinite"):
        assert aicext.bias(result, "tic").estimate == pytest.approx(
            aicext.bias(rest, "tic").estimate + 1, rel=1e-5
        )


def test_a_dispersion_at_zero_counts_one():
    data = sample(4, 80).assign(count=np.resize([2, 3, 4, 3], 80))
    poisson = aicext.compare(["count ~ x0"], data, family=sm.families.Poisson()).bias("tic")
    with pytest.warns(AicextWarning, match="at a boundary"):
        wider = aicext.compare(["count ~ x0"], data, model=sm.NegativeBinomial).bias("tic")
    assert wider.tic[0] == pytest.approx(poisson.tic[0] + 1, rel=1e-4)


@pytest.mark.filterwarnings("ignore:The .* link function does not respect")
def test_a_mean_at_the_end_of_its_range_has_no_trace():
    data = {"x": np.arange(12.0), "count": [0, 0, 0, 0, 1, 0, 3, 5, 4, 9, 8, 12]}
    family = sm.families.Poisson(sm.families.links.Identity())
    selection = aicext.compare(["count ~ x"], data, family=family)
    with pytest.warns(AicextWarning, match="boundary"):
        assert np.isnan(selection.bias("tic").tic[0])
    with pytest.raises(AicextError, match="boundary"):
        aicext.tic(selection.best)


def test_fewer_clusters_than_parameters_give_no_trace():
    with pytest.warns(AicextWarning, match="3 clusters cannot show the covariance of 4 parameters"):
        assert np.isnan(aicext.bias(smf.ols("y ~ x0 + x1", sample(5, 40)).fit(), "tic", cluster="g").estimate)


def test_a_level_of_one_row_is_charged_as_in_aic():
    data = sample(6, 40)
    data.loc[3, "g"] = "z"
    fit = smf.ols("y ~ g", data).fit()
    # The trace of a normal linear model, in which the row that is fitted exactly adds nothing for its level.
    squares, leverage = fit.resid**2 / np.mean(fit.resid**2), fit.get_influence().hat_matrix_diag
    trace = np.sum(squares * leverage + (squares - 1) ** 2 / (2 * 40))
    with pytest.warns(AicextWarning, match="'y ~ g': 1 of the 5 parameters rest on a single row"):
        table = aicext.all_subsets("y ~ g", data, criterion="tic").table.set_index("model")
    assert table.tic["y ~ g"] == pytest.approx(-2 * fit.llf + 2 * (trace + 1))
    with pytest.warns(AicextWarning, match="each counts 1"):
        assert aicext.bias(fit, "tic").estimate == pytest.approx(trace + 1)


def test_tied_responses_are_not_taken_for_a_parameter_of_one_row():
    # With two values, the scale's score is a multiple of the mean's, so their covariance is singular.
    data = sample(7, 40)
    trace = 1 + (np.mean((data.hit - data.hit.mean()) ** 4) / data.hit.var(ddof=0) ** 2 - 1) / 2
    assert aicext.bias(smf.ols("hit ~ 1", data).fit(), "tic").estimate == pytest.approx(trace)
    assert aicext.compare(["hit ~ 1"], data, model=sm.OLS).bias("tic").tic[0] == pytest.approx(trace)


def test_each_effect_of_a_cluster_is_charged_as_in_aic():
    data = sample(8, 60).assign(c=np.arange(60) // 3, pair=lambda data: np.minimum(data.c, 2))
    with pytest.warns(AicextWarning, match="2 of the 4 parameters rest on a single cluster"):
        aicext.bias(smf.ols("y ~ C(pair)", data).fit(), "tic", cluster="c")


def test_a_shape_at_infinity_is_told_from_uncorrelated_parameters():
    rng = np.random.default_rng(0)
    sizes = np.array([1, 1, 1e-17])
    hessian = -(np.eye(3) + 1e-15 * np.ones((3, 3))) * np.outer(sizes, sizes) * 50
    score_obs = rng.normal(size=(50, 3)) * sizes**2
    curvature = Curvature.of(hessian, score_obs - score_obs.mean(axis=0), np.ones(50))
    assert abs(curvature.flat.T).round(9).tolist() == [[0, 0, 1]]
