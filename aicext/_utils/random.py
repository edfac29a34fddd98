"""Seeds that make a result independent of the number of workers, and bootstrap samples as row counts."""

import numpy as np

from aicext._utils.types import FloatArray, IntArray, Seed
from aicext.errors import AicextError

MOST_REPS = 1_000_000
"""The most replicates that a bootstrap or a simulation may ask for."""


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
