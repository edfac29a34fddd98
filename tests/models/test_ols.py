"""The best linear model takes the steps that follow ``sm.OLS`` and ``sm.WLS``, with the same answers."""

import pickle

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from matplotlib import pyplot
from numpy.testing import assert_allclose
from statsmodels.iolib.summary2 import summary_col
from statsmodels.stats import diagnostic

import aicext
from aicext.families._compat import unwrapped
from tests.inference.by_hand import frame

matplotlib.use("Agg")

FULL, SMALL = "y ~ g * x + z", "y ~ x"
DATA = frame().assign(w=np.linspace(0.2, 3, 60), unit=np.arange(60) // 4).set_axis(range(160, 100, -1))


def ours(formula=FULL, data=DATA, **keywords):
    return aicext.compare([formula], data, **keywords).best


def theirs(formula=FULL, weights=None):
    return (smf.wls(formula, DATA, weights=DATA[weights]) if weights else smf.ols(formula, DATA)).fit()


weighted_or_not = pytest.mark.parametrize("weights", [None, "w"])


@weighted_or_not
def test_influence_is_that_of_refitting_without_each_row(weights):
    plain = theirs(weights=weights).model
    expected = sm.OLS(plain.wendog, plain.wexog).fit()
    fit = ours(weights=weights)
    found, refitted = fit.get_influence(), expected.get_influence()
    assert_allclose(found.summary_frame(), refitted.summary_frame(), atol=1e-10)
    assert_allclose(found.cov_ratio, refitted.cov_ratio)
    assert_allclose(found.det_cov_params_not_obsi, refitted.det_cov_params_not_obsi)
    assert_allclose(fit.outlier_test(), expected.outlier_test())
    assert fit.outlier_test().index.equals(DATA.index)
    assert found.summary_frame().index.equals(DATA.index)


@weighted_or_not
def test_every_attribute_of_statsmodels_is_there_or_names_the_way_to_it(weights):
    found, expected = ours(weights=weights), theirs(weights=weights)
    for name in ("condition_number", "eigenvals", "mse_model", "mse_total", "resid_pearson"):
        assert_allclose(getattr(found, name), getattr(expected, name))
    for name in ("HC0_se", "HC1_se", "HC2_se", "HC3_se"):
        assert_allclose(getattr(found, name).drop("scale"), getattr(expected, name))
    for name in (
        name for name in dir(theirs(weights=weights)) if not hasattr(found, name) and name[0] != "_"
    ):
        with pytest.raises(AttributeError, match="as_ols"):
            getattr(found, name)
        assert hasattr(found.as_ols(), name)


def test_an_aliased_column_changes_no_influence():
    found = ours(FULL + " + I(2 * z)").get_influence()
    assert_allclose(found.cooks_distance[0], theirs().get_influence().cooks_distance[0])


@weighted_or_not
@pytest.mark.parametrize("test", ["compare_f_test", "compare_lr_test", "compare_lm_test"])
def test_nested_models_are_compared(test, weights):
    expected = getattr(theirs(FULL, weights), test)(unwrapped(theirs(SMALL, weights)))
    for smaller in (ours(SMALL, weights=weights), theirs(SMALL, weights)):
        assert_allclose(getattr(ours(weights=weights), test)(smaller), expected)


def test_models_that_are_not_nested_are_refused():
    for larger, other, words in [
        (ours(), ours(SMALL, DATA.head(50)), "differ in their rows"),
        (ours("y ~ z + g"), ours(SMALL), "all in this one"),
        (ours(SMALL), ours(), "all in this one"),
    ]:
        with pytest.raises(aicext.AicextError, match=words):
            larger.compare_f_test(other)


@weighted_or_not
@pytest.mark.parametrize(
    "options", [{}, {"cov_type": "HC3"}, {"cov_type": "cluster", "groups": DATA["unit"].to_numpy()}]
)
def test_robust_covariances(options, weights):
    found = ours(weights=weights).get_robustcov_results(**options)
    expected = theirs(weights=weights).get_robustcov_results(**options)
    assert_allclose(found.conf_int()[:-1], expected.conf_int())
    assert_allclose(found.as_ols().conf_int(), expected.conf_int())


@weighted_or_not
@pytest.mark.parametrize("options", [{"typ": 2}, {"typ": 3}, {"typ": 2, "robust": "hc3"}])
def test_anova(options, weights):
    found, expected = (sm.stats.anova_lm(fit(weights=weights), **options) for fit in (ours, theirs))
    pd.testing.assert_frame_equal(found, expected)


def test_sequential_anova_and_that_of_two_models():
    pd.testing.assert_frame_equal(sm.stats.anova_lm(ours()), sm.stats.anova_lm(theirs()))
    found, expected = (sm.stats.anova_lm(fit(SMALL), fit()) for fit in (ours, theirs))
    pd.testing.assert_frame_equal(found, expected)


def test_the_covariance_is_otherwise_an_ordinary_frame():
    cov = ours().cov_params()
    assert_allclose(np.dot(np.eye(8), cov), cov.to_numpy())
    assert np.concatenate([cov, cov]).shape == (16, 8)
    assert type(cov * 2) is pd.DataFrame


def test_summary_col():
    found, expected = (summary_col([fit(SMALL), fit()], stars=True).tables[0] for fit in (ours, theirs))
    assert found.loc["z"].tolist() == expected.loc["z"].tolist()
    assert found.loc["R-squared"].tolist() == expected.loc["R-squared"].tolist()


@pytest.mark.parametrize("options", [{}, {"use_f": True, "power": 2}, {"cov_type": "HC0"}])
def test_reset(options):
    found, expected = (diagnostic.linear_reset(fit(), **options) for fit in (ours, theirs))
    assert_allclose([found.statistic, found.pvalue], [expected.statistic, expected.pvalue], rtol=1e-6)


@pytest.mark.parametrize(
    ("plot", "args"),
    [
        ("plot_fit", ["x"]),
        ("plot_regress_exog", ["x"]),
        ("plot_ccpr", ["z"]),
        ("plot_ccpr_grid", [["x", "z"]]),
        ("plot_partregress_grid", [["x", "z"]]),
        ("influence_plot", []),
        ("plot_leverage_resid2", []),
    ],
)
def test_regression_plots_draw_the_same_points(plot, args):
    def points(fit):
        figure = getattr(sm.graphics, plot)(fit(), *args)
        pyplot.close(figure)
        lines = [line.get_xydata() for ax in figure.axes for line in ax.lines]
        return np.concatenate(lines + [each.get_offsets() for ax in figure.axes for each in ax.collections])

    assert_allclose(points(ours), points(theirs), atol=1e-9)


@pytest.mark.parametrize("keywords", [{}, {"cluster": "unit"}, {"sampling_weights": "w", "weights": "w"}])
def test_as_ols_keeps_estimates_errors_and_formula(keywords):
    fit = pickle.loads(pickle.dumps(ours(**keywords)))
    twin = fit.as_ols()
    pd.testing.assert_frame_equal(twin.conf_int(), fit.conf_int()[:-1])
    assert_allclose(twin.predict(DATA.head()), fit.predict(DATA.head()))
    assert fit.params.index[-1] == "scale"
    assert "as_ols" in dir(fit)
