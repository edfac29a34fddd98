"""Workers, and what they leave of the caller's process."""

import threading

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from threadpoolctl import threadpool_info, threadpool_limits

import aicext
from aicext._utils import parallel
from aicext._utils.random import fixed_seed


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_threads_leave_the_blas_limit_as_it_was():
    entered, may_leave = threading.Event(), threading.Event()

    def later():
        with parallel.one_blas_thread():
            entered.set()
            may_leave.wait()

    parallel._thread_pools.cache_clear()
    with threadpool_limits(2, "blas"):
        before, thread = blas_threads(), threading.Thread(target=later)
        with parallel.one_blas_thread():
            thread.start()
            entered.wait()
            within = blas_threads()
        may_leave.set()
        thread.join()
        assert (within, blas_threads()) == ({1}, before)


@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_each_backend_gives_the_serial_answer_and_keeps_no_data(backend):
    def simulate(n_jobs):
        return aicext.simulate_mell("y ~ 1", stats.norm(), nobs=10, reps=1000, rng=0, n_jobs=n_jobs).table

    with joblib.parallel_config(backend=backend):
        pd.testing.assert_frame_equal(simulate(2), simulate(1))
    assert not parallel._unpacked


@pytest.mark.parametrize(
    "keywords", [{"rng": "a"}, {"rng": -1}, {"rng": 1.5}, {"n_jobs": 0}, {"n_jobs": "2"}]
)
def test_a_bad_seed_or_number_of_workers_is_named(keywords):
    with pytest.raises(aicext.AicextError, match=f"{next(iter(keywords))}= takes"):
        aicext.simulate_mell("y ~ 1", stats.norm(), nobs=10, reps=20, **keywords)


def test_a_seed_stays_and_a_generator_is_drawn_from_once():
    assert fixed_seed(3) == 3
    seed = fixed_seed(np.random.default_rng(0))
    assert np.random.default_rng(seed).random() == np.random.default_rng(seed).random()
