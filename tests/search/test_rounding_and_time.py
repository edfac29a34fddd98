"""Rounding decides no ranking, and a time limit holds."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import aicext
from aicext._utils.linalg import QRFactor
from aicext.engines import refit
from aicext.search import protocol
from aicext.search.exact import best

pytestmark = pytest.mark.filterwarnings("ignore::aicext.AicextWarning")
MODELS = [aicext.LinearRegressionModel, sm.OLS, sm.GLM]


def visits(others=0):
    rng = np.random.default_rng(0)
    start, lasted = 1_700_000_000 + rng.integers(30_000_000, size=100), rng.integers(1, 3600, 100)
    noise = pd.DataFrame(rng.normal(size=(100, others))).rename(columns="x{}".format)
    return noise.assign(start=start, end=start + lasted, y=lasted)


@pytest.mark.parametrize("model", MODELS)
def test_a_duration_is_fitted_perfectly_by_its_timestamps(model):
    data = visits()
    (reason,) = aicext.all_subsets("y ~ .", data, model=model).failures.reason
    assert "perfectly" in reason
    with pytest.raises(aicext.FitError, match="perfectly"):
        aicext.aic(model.from_formula("y ~ start + end", data).fit())


def test_the_exact_search_does_not_list_the_supersets_of_such_a_fit():
    found = aicext.best_subsets("y ~ .", visits(others=22), top=3, time_limit=30)
    assert found.exact
    assert not (found.terms["start"] & found.terms["end"]).any()


@pytest.mark.parametrize("model", MODELS)
def test_near_copies_fail_and_their_difference_does_not(model):
    a, gap, noise = np.random.default_rng(0).normal(size=(3, 100))
    data = pd.DataFrame({"a": a, "b": a + 1e-12 * gap, "y": gap + noise})
    (reason,) = aicext.all_subsets("y ~ a + b", data, model=model).failures.reason
    assert "by their difference" in reason
    mended = aicext.all_subsets("y ~ a + I(b - a)", data, model=model)
    assert len(mended) == 4
    plain = sm.OLS(data.y, sm.add_constant(np.column_stack([a, 1e12 * (data.b - a)]))).fit()
    assert_allclose(mended.table.llf.max(), plain.llf)


def test_a_column_far_from_zero_is_mended_by_centring():
    x, noise = np.random.default_rng(0).normal(size=(2, 100))
    data = pd.DataFrame({"x": 1e12 + x, "y": x + 0.02 * noise})
    assert "centre" in aicext.all_subsets("y ~ x", data).failures.reason[0]
    assert len(aicext.all_subsets("y ~ center(x)", data)) == 2


def test_blocks_far_from_zero_merge_without_loss():
    rows = 1e12 + np.random.default_rng(0).normal(size=(90, 1))
    merged = QRFactor.of(rows[:30]).merge(QRFactor.of(rows[30:60])).merge(QRFactor.of(rows[60:]))
    assert_allclose(merged.centred**2, 90 * (rows - 1e12).var(), rtol=1e-12)


def test_the_columns_that_are_kept_are_independent():
    ticks, noise = np.random.default_rng(0).normal(size=(2, 20))
    ticks = np.round(2 * ticks)
    columns = np.column_stack([np.ones(20), 1.7e12 + 1e3 * ticks, ticks + 1e-6 * noise, ticks])
    factor = QRFactor.of(columns)
    assert factor.take(factor.independent()).independent().all()


@pytest.mark.parametrize("search", [aicext.all_subsets, aicext.best_subsets, aicext.stepwise])
def test_ties_do_not_depend_on_the_unit_of_a_criterion(search, monkeypatch):
    def gcv(llf, nobs, k):
        return np.exp(-2 * llf / nobs) / (1 - k / nobs) ** 2

    monkeypatch.setattr(best, "_worth_listing", lambda scorer: 0)
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 4)), columns=list("abcy"))
    data = data.assign(y=data.y + data.b, copy=3 * data.b)
    plain, *others = (search("y ~ .", data.assign(y=data.y * unit), criterion=gcv) for unit in (1, 1e-6, 1e6))
    for other in others:
        assert list(other.table.model) == list(plain.table.model)
        assert len(other.subset(delta=0)) == len(plain.subset(delta=0))


@pytest.mark.parametrize("width", [4, 8])
def test_a_time_limit_stops_slow_fits_in_any_space(width, monkeypatch):
    fits, fit = [], refit._fit
    monkeypatch.setattr(refit, "_fit", lambda *job, **options: fits.append(None) or fit(*job, **options))
    # Every fit takes one second on this clock.
    timer = type("Timer", (), {"monotonic": staticmethod(lambda: float(len(fits)))})
    monkeypatch.setattr(protocol, "time", timer)
    monkeypatch.setattr(best, "Clock", lambda limit, advance: protocol.Clock(limit, advance, 0.0))
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(50, width + 1))).add_prefix("x")
    found = aicext.best_subsets("x0 ~ .", data, model=sm.GLS, time_limit=3)
    assert not found.exact
    assert len(fits) <= 4
    assert aicext.best_subsets("x0 ~ x1 + x2", data, model=sm.GLS, time_limit=100).exact
