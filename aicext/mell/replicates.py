"""What the two bootstraps share: batches of replicates, their failures, and when a mean can be trusted."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.parallel import Advance, ignore, parallel_map, spawn_seeds
from aicext._utils.types import BoolArray, FloatArray
from aicext.mell.units import CELLS_PER_TASK, BiasEstimate, FitWithUnits, ResamplingOptions
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status, failed

Shared = TypeVar("Shared")
Answer = TypeVar("Answer")
Task: TypeAlias = tuple[np.random.SeedSequence, int]


def replicate(
    function: Callable[[Shared, Task], FloatArray], shared: Shared, rows: int, draws: ResamplingOptions
) -> FloatArray:
    """Join the answers for batches of replicates, along the last axis.

    The batches depend on the number of rows alone, so candidates and workers see the same draws.
    """
    answers = in_batches(function, shared, CELLS_PER_TASK // rows, draws)
    return np.concatenate(answers, axis=-1)


def in_batches(
    function: Callable[[Shared, Task], Answer],
    shared: Shared,
    step: int,
    draws: ResamplingOptions,
    advance: Advance = ignore,
) -> list[Answer]:
    """Give each batch of up to `step` replicates its own seed, so that any worker may run it."""
    sizes = [batch.stop - batch.start for batch in blocks(draws.reps, step)]
    tasks = list(zip(spawn_seeds(draws.rng, len(sizes)), sizes, strict=True))
    answers = []
    for answer, size in zip(parallel_map(function, shared, tasks, draws.n_jobs), sizes, strict=True):
        answers.append(answer)
        advance(size)
    return answers


def unusable(case: FitWithUnits, maxima: Maxima, rules_out_a_row: Callable[[int], bool]) -> BoolArray:
    """Mark the refits that failed, lost rank, or call a possible outcome impossible."""
    lost = failed(maxima.status) | (maxima.k < case.fit.params.size)
    for fit in np.flatnonzero((maxima.status & Status.SEPARATED > 0) & ~lost):
        # A separation that the fit itself has is harmless: the data never contradict it.
        lost[fit] = not case.curvature.n_flat or rules_out_a_row(int(fit))
    return lost


def mean_of(values: FloatArray, noise: FloatArray | float = 0.0) -> BiasEstimate:
    """Average the replicates that are finite. `noise` has mean 0 over all of them, and is taken off."""
    valid = np.isfinite(values)
    reps, n_failed = values.size, int((~valid).sum())
    failures = f"{n_failed:,} of {reps:,} replicates lost rank, fitted perfectly or had no finite value"
    if n_failed > reps / 10:
        return BiasEstimate.missing(failures, n_failed)
    if dominance := _dominance(values[valid]):
        return BiasEstimate.missing(dominance, n_failed)
    kept = values[valid] if n_failed else values - noise
    doubts = (f"{failures}, and were left out.",) if n_failed else ()
    return BiasEstimate(
        float(kept.mean()), float(kept.std(ddof=1) / np.sqrt(kept.size)), n_failed, doubts=doubts
    )


def _dominance(values: FloatArray) -> str:
    """Say so if one replicate, or the top hundredth, makes up too much of the sum for a mean to settle.

    The largest of n chi-squared values is about 2 log n times their mean, and their top hundredth 8%.
    """
    reps, sums = values.size, np.cumsum(np.sort(np.abs(values))[::-1])
    chance, few = 4 * np.log(reps) / reps, max(reps // 100, 1)
    for count, share in ((1, 0.1), (few, 0.25)):
        if sums[count - 1] > (share + chance) * sums[-1] + 1e-6:
            who = "one replicate dominates" if count == 1 else f"{count:,} replicates dominate"
            return f"{who} the sum of all {reps:,}, with {sums[count - 1] / sums[-1]:.0%} of it"
    return ""
