"""What a result lacks of statsmodels' methods names the way out."""

import numpy as np
import pytest

import aicext

TIMES = np.random.default_rng(0).gamma(2, size=40)


def test_a_distribution_predicts_nothing():
    best = aicext.all_distributions(TIMES, ["gamma"]).best
    with pytest.raises(aicext.AicextError, match="get_distribution"):
        best.get_prediction()
    for name in ("fittedvalues", "resid"):
        with pytest.raises(AttributeError, match="get_distribution"):
            getattr(best, name)
    assert best.get_distribution().mean() == pytest.approx(TIMES.mean())


def test_labels_have_no_residuals():
    fit = aicext.CategoricalModel(TIMES > 2).fit()
    assert not hasattr(fit, "resid")
    with pytest.raises(AttributeError, match="fittedvalues"):
        _ = fit.resid
    with pytest.raises(AttributeError, match=r"summary\(\)"):
        fit.summary2()


def test_the_median_time_reads_a_named_offset():
    data = {"time": TIMES, "event": np.arange(40) % 4 > 0, "shift": np.linspace(0, 1, 40)}
    best = aicext.compare(["Surv(time, event) ~ 1"], data, family="weibull", offset="shift").best
    frame = best.get_prediction({"shift": [0.0, 1.0]}).summary_frame()
    np.testing.assert_allclose(frame.iloc[1], np.e * frame.iloc[0])
