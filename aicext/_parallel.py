"""Seeds, resampled row counts, workers, BLAS threads and progress bars."""

import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from aicext._types import FloatArray, IntArray, Seed
from aicext.errors import quiet

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Answer = TypeVar("Answer")

Advance: TypeAlias = Callable[[float], object]

_SECONDS_BEFORE_A_BAR = 2.0
_MOST_THREADS = 4  # More would only queue for the interpreter's lock.


def settled(rng: Seed) -> Seed:
    """Return a seed that gives the same draws each time it is used."""
    return spawn_seeds(rng, 1)[0] if rng is None or isinstance(rng, np.random.Generator) else rng


def spawn_seeds(rng: Seed, count: int) -> list[np.random.SeedSequence]:
    """Return one independent seed per task, so that results do not depend on who runs which."""
    return np.random.SeedSequence(np.random.default_rng(rng).integers(2**63, size=2).tolist()).spawn(count)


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


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread: small products are slower on several, and workers share the cores."""
    with _thread_pools().limit(limits=1, user_api="blas"):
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

    if len(items) < 2 or joblib.effective_n_jobs(n_jobs) == 1:
        for item in items:
            with one_blas_thread():
                answer = function(shared, item)
            yield answer
        return
    import cloudpickle

    payload, token = np.frombuffer(cloudpickle.dumps((function, shared)), dtype=np.uint8), uuid.uuid4()
    workers = joblib.Parallel(n_jobs=n_jobs, return_as="generator")
    answers = workers(joblib.delayed(_run)(token, payload, item) for item in items)
    try:
        for _ in items:
            yield next(answers)
        next(answers, None)
    finally:
        with quiet(UserWarning):
            # A caller may stop early, as a search does at its time limit; joblib would warn of that.
            answers.close()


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
