"""Work on several threads or processes, and the limit on BLAS's own threads that goes with it."""

import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from aicext._utils.blocks import blocks
from aicext.errors import AicextError, quiet

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Answer = TypeVar("Answer")

_ITEMS_PER_WORKER_AND_ROUND = 4
_MOST_THREADS = 4  # More would only queue for the interpreter's lock.


def check_jobs(n_jobs: object) -> None:
    """Refuse what joblib cannot take for a number of workers."""
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise AicextError(f"n_jobs= takes a number of workers, or -1 for every core, not {n_jobs!r}.")


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


_LIMITING = threading.Lock()
if sys.platform != "win32":
    # A forked worker lacks the thread that might hold the lock, so it is forked while no other does.
    os.register_at_fork(
        before=_LIMITING.acquire, after_in_parent=_LIMITING.release, after_in_child=_LIMITING.release
    )


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread: small products are slower on several, and workers share the cores.

    The limit may belong to the whole process. A library that is at one thread already is left alone:
    another thread may have set that limit for a moment, and restoring it on exit would make it permanent.
    """
    with ExitStack() as limit:
        with _LIMITING:
            blas = _thread_pools().select(user_api="blas")
            if wider := [pool.filepath for pool in blas.lib_controllers if pool.num_threads != 1]:
                limit.enter_context(blas.select(filepath=wider).limit(limits=1))
        yield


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
        threads = ThreadPoolExecutor(min(allowed, _MOST_THREADS))
        try:
            return list(threads.map(quietly, items))
        finally:
            # After Ctrl-C, do not wait for the items that are running.
            threads.shutdown(wait=False, cancel_futures=True)


def parallel_map(
    function: Callable[[Shared, Item], Answer],
    shared: Shared,
    items: Sequence[Item],
    n_jobs: int | None = None,
) -> Iterator[Answer]:
    """Yield ``function(shared, item)`` for each item, in order, from joblib's workers.

    `shared` travels as one array of bytes, which joblib hands to each worker once: by memory map
    to processes, and by scattering to a Dask cluster.
    """
    import joblib

    check_jobs(n_jobs)
    if len(items) < 2 or joblib.effective_n_jobs(n_jobs) == 1:
        for item in items:
            with one_blas_thread():
                answer = function(shared, item)
            yield answer
        return
    import cloudpickle

    payload, token = np.frombuffer(cloudpickle.dumps((function, shared)), dtype=np.uint8), uuid.uuid4()
    tasks = [joblib.delayed(_run)(token, payload, item) for item in items]
    streams = joblib.parallel.get_active_backend()[0].supports_return_generator
    try:
        yield from (_streamed if streams else _in_rounds)(tasks, n_jobs)
    finally:
        # Workers that are threads have unpacked the job in this process.
        _unpacked.pop(token, None)


def _streamed(tasks: Sequence[Any], n_jobs: int | None) -> Iterator[Any]:
    import joblib

    answers = joblib.Parallel(n_jobs=n_jobs, return_as="generator")(tasks)
    try:
        for _ in tasks:
            yield next(answers)
        next(answers, None)
    finally:
        with quiet(UserWarning):
            # A caller may stop early, as a search does at its time limit; joblib would warn of that.
            answers.close()


def _in_rounds(tasks: Sequence[Any], n_jobs: int | None) -> Iterator[Any]:
    """Run a few tasks at a time on a backend that answers only in whole lists, so that a caller can stop."""
    import joblib

    step = _ITEMS_PER_WORKER_AND_ROUND * joblib.effective_n_jobs(n_jobs)
    with joblib.Parallel(n_jobs=n_jobs) as workers:
        for block in blocks(len(tasks), step):
            yield from workers(tasks[block])


_unpacked: dict[uuid.UUID, tuple[Callable[[Any, Any], Any], Any]] = {}


def _run(token: uuid.UUID, payload: NDArray[np.uint8], item: object) -> Any:
    """Run one item in a worker, which unpickles the shared part only for its first item of each call."""
    import cloudpickle

    job = _unpacked.get(token)
    if job is None:
        _unpacked.clear()
        job = _unpacked[token] = cloudpickle.loads(payload.data)
    function, shared = job
    with one_blas_thread():
        return function(shared, item)
