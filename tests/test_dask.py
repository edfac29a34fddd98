"""Whole calls on a cluster of two worker processes."""

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import aicext

FORMULA = "y ~ center(x) * g + z + I(z**2)"


@pytest.fixture(scope="module", autouse=True)
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=400), "z": rng.normal(size=400), "w": rng.uniform(1, 2, 400)})
    frame["g"] = np.sort(rng.choice(list("cab"), 400))[::-1]  # so that each partition lacks a level
    return frame.assign(y=np.exp(0.2 * frame.x + 0.2 * (frame.g == "b") + 0.3 * rng.normal(size=400)))


@pytest.fixture(scope="module")
def lazy(data):
    return dd.from_pandas(data, npartitions=4)


@pytest.mark.parametrize("search", [aicext.all_subsets, aicext.best_subsets, aicext.stepwise])
def test_searches_give_the_table_of_the_frame_in_memory(data, lazy, search):
    assert_frame_equal(search(FORMULA, lazy, weights="w").table, search(FORMULA, data, weights="w").table)


def test_compare_fixes_rows_and_scales_across_partitions(data):
    holed, formulas = data.assign(z=data.z.mask(data.index % 9 == 0)), ["y ~ x", "np.log(y) ~ x + z", "y ~ g"]
    with pytest.warns(aicext.AicextWarning, match="45 of 400"):
        spread, local = (aicext.compare(formulas, frame) for frame in (dd.from_pandas(holed, 4), holed))
    assert_frame_equal(spread.table, local.table)
    assert "45 of 400" in str(spread.summary())


@pytest.mark.parametrize("model", [aicext.LinearRegressionModel, aicext.GaussianModel, sm.OLS, sm.GLM])
def test_the_best_model_is_that_of_the_frame_in_memory(data, lazy, model):
    spread, local = (aicext.compare([FORMULA], frame, model=model).best for frame in (lazy, data))
    for name in ("params", "bse", "pvalues"):
        assert_series_equal(getattr(spread, name), getattr(local, name), check_index_type=False)
    assert_allclose(spread.conf_int(), local.conf_int())
    assert_series_equal(spread.predict(data[5::50]), local.predict(data[5::50]))
    assert "center(x):g[T.b]" in str(spread.summary())


def test_averaging_needs_no_rows(data, lazy):
    spread, local = (aicext.all_subsets(FORMULA, frame).average() for frame in (lazy, data))
    assert_series_equal(spread.bse, local.bse)
    assert_frame_equal(*(each.get_prediction(data[::50]).summary_frame() for each in (spread, local)))


@pytest.mark.parametrize(
    "call",
    [
        lambda lazy: aicext.compare(["y ~ x"], lazy, model=aicext.CauchyModel),
        lambda lazy: aicext.compare(["y ~ x"], lazy, criterion="loo"),
        lambda lazy: aicext.compare(["y ~ x"], lazy, fit_kwargs={"cov_type": "HC1"}),
        lambda lazy: aicext.compare(["y ~ x"], lazy, cluster="g"),
        lambda lazy: aicext.compare(["y ~ x"], lazy).bias(),
        lambda lazy: aicext.compare(["y ~ x"], lazy).bootstrap(),
        lambda lazy: aicext.compare(["y ~ x"], lazy).best.resid,
        lambda lazy: aicext.compare(["y ~ x"], lazy).best.predict(),
        lambda lazy: aicext.compare(["y ~ x"], lazy).result(0, rows="available"),
        lambda lazy: aicext.bias(aicext.compare(["y ~ x"], lazy).best),
    ],
)
def test_what_needs_the_rows_is_refused(lazy, call):
    with pytest.raises(aicext.AicextError, match="Dask"):
        call(lazy)


def test_refits_and_bootstraps_spread_over_the_cluster(data):
    def work():
        selection = aicext.all_subsets(FORMULA, data)
        refits = aicext.all_subsets(FORMULA, data, model=aicext.CauchyModel)
        return refits.table, selection.bootstrap(60, rng=3).conf_int(), selection.bias("eic", top=2, rng=3)

    local = work()
    with joblib.parallel_config(backend="dask"):
        for spread, expected in zip(work(), local, strict=True):
            assert_frame_equal(spread, expected)


def test_selections_of_separate_calls_are_not_merged_unchecked(data):
    selections = [aicext.compare([formula], dd.from_pandas(data, 2)) for formula in ("y ~ x", "y ~ z")]
    with pytest.raises(aicext.IncomparableError, match="in one call"):
        aicext.compare(selections)
