"""Seeds, resampled row counts, workers, BLAS threads and progress bars."""

import os
import sys
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from numbers import Integral
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from aicext._utils.types import FloatArray, IntArray, Seed
from aicext.errors import AicextError, quiet

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Answer = TypeVar("Answer")

Advance: TypeAlias = Callable[[float], object]

MOST_REPS = 1_000_000
"""The most replicates that a bootstrap or a simulation may ask for."""

_SECONDS_BEFORE_A_BAR = 2.0
_ITEMS_PER_WORKER_AND_ROUND = 4
_MOST_THREADS = 4  # More would only queue for the interpreter's lock.


def fixed_seed(rng: Seed) -> Seed:
    """Return a seed that gives the same draws each time it is used."""
    return spawn_seeds(rng, 1)[0] if rng is None or _generator(rng) is rng else rng


def _generator(rng: Seed) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise AicextError(
            f"rng= takes a whole number of at least 0 or a numpy Generator, not {rng!r}."
        ) from None


def spawn_seeds(rng: Seed, count: int) -> list[np.random.SeedSequence]:
    """Return one independent seed per task, so that results do not depend on who runs which."""
    return np.random.SeedSequence(_generator(rng).integers(2**63, size=2).tolist()).spawn(count)


def check_jobs(n_jobs: object) -> None:
    """Refuse what joblib cannot take for a number of workers."""
    if n_jobs is not None and (isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise AicextError(f"n_jobs= takes a number of workers, or -1 for every core, not {n_jobs!r}.")


def resample_counts(rng: Seed, reps: int, freq: FloatArray, clusters: IntArray | None = None) -> FloatArray:
    """Return how often each row occurs in each of `reps` bootstrap samples, shape (reps, n).

    The counts replace the frequency weights `freq`. With `clusters`, codes from 0, whole clusters are drawn.
    """
    generator = np.random.default_rng(rng)
    if clusters is not None:
        return _uniform_counts(generator, reps, int(clusters.max()) + 1)[:, clusters] * freq
    if (freq == 1).all():
        return _uniform_counts(generator, reps, freq.size)
    return generator.multinomial(round(freq.sum()), freq / freq.sum(), size=reps).astype(np.float64)


def _uniform_counts(generator: np.random.Generator, reps: int, units: int) -> FloatArray:
    draws = generator.integers(units, size=(reps, units)) + units * np.arange(reps)[:, None]
    return np.bincount(draws.ravel(), minlength=reps * units).reshape(reps, units).astype(np.float64)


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
    that may be another thread's passing limit, and putting it back afterwards would make it last.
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
            # After Ctrl-C, the items in hand finish unheeded.
            threads.shutdown(wait=False, cancel_futures=True)


def ignore(_: float) -> None:
    """Advance no progress bar."""


@contextmanager
def progress_bar(description: str, total: float | None, progress: bool | None) -> Iterator[Advance]:
    """Yield a function that advances a bar.

    With ``progress=None`` the bar appears only for long work, and only in a terminal or a notebook.
    """
    if progress is False or (progress is None and not (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield ignore
        return
    from tqdm import tqdm

    delay = 0 if progress else _SECONDS_BEFORE_A_BAR
    with tqdm(desc=description, total=total, delay=delay, leave=False, unit_scale=True, unit="") as bar:
        yield bar.update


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
        for start in range(0, len(tasks), step):
            yield from workers(tasks[start : start + step])


_unpacked: dict[uuid.UUID, tuple[Callable[[Any, Any], Any], Any]] = {}


def _run(token: uuid.UUID, payload: NDArray[np.uint8], item: object) -> Any:
    import cloudpickle

    job = _unpacked.get(token)
    if job is None:
        _unpacked.clear()
        job = _unpacked[token] = cloudpickle.loads(payload.data)
    function, shared = job
    with one_blas_thread():
        return function(shared, item)
