"""Resamples and subsamples of the units, as how often each row occurs in them.

Counts take the place of the frequency weights, so no data are copied and many refits can share one batch.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from aicext._utils.random import resample_counts
from aicext._utils.types import FloatArray, IntArray, Seed
from aicext.mell.units import Units


def drawn_rows(units: Units) -> int:
    """Return the number of rows to draw from.

    Where frequency weights stand for few enough rows, each copy is drawn on its own, so that a seed gives
    the same resamples as it does on the expanded data. Otherwise only the distinct rows are drawn.
    """
    copies = round(units.freq.sum())
    return copies if copies <= max(10 * units.freq.size, 10_000) else units.freq.size


def draw_counts(units: Units, rng: Seed, reps: int) -> FloatArray:
    """Return the row counts of `reps` resamples of the units, drawn with replacement."""
    if units.clusters is not None or drawn_rows(units) == units.freq.size:
        return resample_counts(rng, reps, units.freq, units.clusters)
    return _sum_copies(resample_counts(rng, reps, np.ones(drawn_rows(units))), units)


def subsamples(
    units: Units, share: float, rng: np.random.Generator, reps: int
) -> tuple[FloatArray, FloatArray]:
    """Leave out a `share` of the units at random, `reps` times.

    Return the row counts of each subsample, and the ratio of the units in it to those left out.
    """
    freq, total = units.freq, units.count_among()
    if units.clusters is None and drawn_rows(units) != total:
        # The copies are too many to list, so each is left out independently.
        out = rng.binomial(freq.astype(np.int64), share, (reps, freq.size))
        return freq - out, total / out.sum(axis=1) - 1
    left_out = max(round(total * share), 1)
    kept = rng.permuted(np.tile(np.arange(total) >= left_out, (reps, 1)), axis=1).astype(np.float64)
    counts = _sum_copies(kept, units) if units.clusters is None else kept[:, units.clusters] * freq
    return counts, np.full(reps, total / left_out - 1)


def _sum_copies(by_copy: FloatArray, units: Units) -> FloatArray:
    """Turn counts of the expanded data's rows into counts of the distinct rows."""
    if by_copy.shape[1] == units.freq.size:
        return by_copy
    return np.add.reduceat(by_copy, (np.cumsum(units.freq) - units.freq).astype(np.intp), axis=1)


def as_data(units: Units, counts: FloatArray) -> tuple[IntArray, Units]:
    """Return the rows and the units of one resample, so that it can be resampled in its turn.

    A cluster that was drawn twice becomes two clusters.
    """
    if units.clusters is None:
        rows = np.flatnonzero(counts)
        return rows, Units(counts[rows])
    times = np.rint(counts / units.freq).astype(np.intp)
    rows = np.repeat(np.arange(times.size), times)
    copy = np.arange(rows.size) - (np.cumsum(times) - times)[rows]
    clusters, groups = (
        None if codes is None else pd.factorize(codes[rows] * times.max() + copy)[0]
        for codes in (units.clusters, units.groups)
    )
    return rows, replace(units, freq=units.freq[rows], clusters=clusters, unscored=None, groups=groups)
