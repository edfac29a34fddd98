"""Threads for work that NumPy does without the interpreter's lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from aicext._parallel import _thread_pools, one_blas_thread

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MOST_THREADS = 4  # More would only queue for the lock.


def thread_map(function: Callable[[Item], Answer], items: Sequence[Item]) -> list[Answer]:
    """Apply `function`, with NumPy's warnings off, on as many threads as BLAS may use at this moment.

    So the usual limits hold: ``OMP_NUM_THREADS``, threadpoolctl, and the one thread of a worker.
    """

    def quietly(item: Item) -> Answer:
        with np.errstate(all="ignore"):
            return function(item)

    allowed = min((pool["num_threads"] for pool in _thread_pools().select(user_api="blas").info()), default=1)
    if allowed == 1:
        return [quietly(item) for item in items]
    with one_blas_thread():
        if len(items) < 2:
            return [quietly(item) for item in items]
        with ThreadPoolExecutor(min(allowed, _MOST_THREADS)) as threads:
            return list(threads.map(quietly, items))
