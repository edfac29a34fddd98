import os
import pickle
import subprocess
import sys

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.stats  # noqa: F401
from distributed import Client, LocalCluster

from aicext._utils.linalg import QRFactor
from aicext.errors import AicextError
from tests.design.helpers import learn, sample, stacked

DATA = sample(120).sort_values("a", ascending=False, ignore_index=True)
DATA = DATA.assign(x=DATA.x.mask((DATA.index < 20) | (DATA.index == 70)), w=np.arange(120) % 9)
CUTS = [(0, 20), (20, 21), (21, 21), (21, 60), (60, 90), (90, 120)]
TEXTS = [
    "y ~ a * center(x) + C(k, Sum) + t",
    "np.log(y) ~ 0 + standardize(np.exp(center(z))):b + bs(z, knots=[1.5]) + cr(x, knots=[0])",
    "y ~ scipy.special.expit(x) + a.str.upper() + pd.cut(z, [0, 1.5, 3])",
]
WEIGHTS = {"aligned": {"weights": "w"}, "weights": ["weights"]}


def partitioned(data=DATA, read=lambda part: part):
    """A frame with an empty partition, one without a complete row, and levels that most lack."""
    return dd.from_map(
        lambda cut: read(data.iloc[slice(*cut)]), CUTS, meta=data.iloc[:0], enforce_metadata=False
    )


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def test_partitions_give_the_design_of_the_whole_frame():
    whole, design = learn(TEXTS, DATA, **WEIGHTS), learn(TEXTS, partitioned(), **WEIGHTS)
    assert not design.in_memory
    for name in ("column_names", "formulas", "responses", "nobs", "n_dropped", "lost"):
        assert getattr(design, name) == getattr(whole, name)
    np.testing.assert_allclose(stacked(design), whole.exog(), atol=1e-12)
    np.testing.assert_allclose(design.transform(DATA.loc[whole.labels]), whole.exog(), atol=1e-12)
    used = DATA.loc[whole.labels]
    assert design.jacobian_sum(1, "weights") == pytest.approx(-used.w @ np.log(used.y), abs=1e-8)
    assert design.available(design.formulas[0], []).nobs == 99


def test_categories_that_differ_between_partitions():
    design = learn("y ~ a", partitioned().astype({"a": "category"}))
    np.testing.assert_array_equal(stacked(design), learn("y ~ a", DATA).exog())
    codes = partitioned(DATA.assign(k=DATA.index // 50)).astype({"k": "category"})
    assert learn("y ~ k", codes).column_names == ("Intercept", "k[T.1]", "k[T.2]")
    ordered = DATA.astype({"a": pd.CategoricalDtype(list("rsqp"))})
    assert learn("y ~ a", partitioned(ordered)).column_names == ("Intercept", "a[T.q]", "a[T.p]")


@pytest.mark.parametrize(
    ("right", "passes"), [("a * np.log(z)", 1), ("center(x) + scale(z) + a", 2), ("center(center(x)**2)", 3)]
)
def test_learning_reads_each_partition_as_seldom_as_it_can(right, passes):
    reads = []
    learn(f"y ~ {right}", partitioned(read=lambda part: reads.append(1) or part))
    assert len(reads) == passes * len(CUTS)


@pytest.mark.parametrize(
    "term",
    [
        "I(z - z.mean())",
        "I(z > z.min() - 1)",
        "np.cumsum(z)",
        "z.shift().fillna(0)",
        "scipy.stats.zscore(z)",
        "pd.qcut(z, 2, labels=False)",
        "pd.factorize(a)[0]",
        "bs(z, df=4)",
    ],
)
def test_a_transform_that_needs_other_rows_is_refused(term):
    for frame in (dd.from_pandas(DATA, npartitions=3), partitioned()):
        with pytest.raises(AicextError, match=r"center.*standardize"):
            learn(f"y ~ {term}", frame)


def test_nothing_is_collected_by_accident():
    design = learn("np.log(y) ~ x", partitioned(), **WEIGHTS)
    asks = [design.exog, lambda: design.labels, lambda: design.dropped, lambda: design.aligned("weights")]
    asks += [lambda: design.endog(0), lambda: design.jacobian(0), lambda: design.transform(partitioned())]
    for ask in asks:
        with pytest.raises(AicextError, match="rows in memory"):
            ask()
    with pytest.raises(AicextError, match="name of a column"):
        learn("y ~ x", partitioned(), aligned={"weights": np.ones(120)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.nan}, "No rows are left of 120"),
        ({"y": 1.0}, "constant"),
        ({"x": np.where(DATA.index == 100, np.inf, 1.0)}, "infinite"),
        ({"x": [f"id{row}" for row in DATA.index]}, "identifier"),
    ],
)
def test_bad_data_get_the_same_messages(change, message):
    with pytest.raises(AicextError, match=message):
        learn("y ~ x", partitioned(DATA.assign(**change)))


def test_a_response_constant_within_each_partition_is_not_constant():
    assert learn("y ~ z", partitioned(DATA.assign(y=1.0 * (DATA.index < 60)))).responses[0].two_valued


def test_later_changes_to_the_dask_frame_do_not_reach_the_design():
    frame = partitioned()
    design = learn("y ~ z", frame)
    frame["z"] = 0.0
    np.testing.assert_array_equal(stacked(design)[:, 1], DATA.z)


def test_a_source_that_changes_is_noticed():
    skipped = [0]
    design = learn("y ~ z", partitioned(read=lambda part: part.iloc[skipped[0] :]))
    skipped[0] = 1
    with pytest.raises(AicextError, match="must not change"):
        stacked(design)


def test_on_a_cluster_of_two_processes():
    def double(values):
        return 2 * values

    texts = [*TEXTS, "y ~ double(z)"]
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(processes=True, **options) as cluster,
        Client(cluster) as client,
        dask.config.set(scheduler=client),
    ):
        design = learn(texts, dd.from_pandas(DATA, npartitions=11))
        factor = design.reduce(lambda rows: QRFactor.of(rows.exog), QRFactor.merge)
        assert design.reduce(lambda rows: {os.getpid()}, set.union).isdisjoint({os.getpid()})
        with pytest.raises(AicextError, match="not finite"):
            learn("y ~ np.log(x)", dd.from_pandas(DATA, npartitions=3))
    exog = learn(texts, DATA).exog()
    np.testing.assert_allclose(factor.uncentred.T @ factor.uncentred, exog.T @ exog, atol=1e-9)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(design)).transform(DATA.dropna()), exog, atol=1e-12)


def test_dask_is_not_imported_for_a_frame_in_memory():
    code = (
        "import sys; from aicext.design import Design;"
        "Design.learn(['y ~ x'], {'y': [1, 2], 'x': [1, 3]}, environment=()).exog();"
        "sys.exit('dask' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
