"""The highest peak of a Cauchy likelihood with a known scale, which may have a peak near every value."""

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.types import FloatArray

_CELLS_PER_BLOCK = 1 << 16


def highest_location(values: FloatArray, freq: FloatArray) -> float:
    """Return the m that maximises the sum of −log(1 + (value − m)²), to within 1e-9 per row.

    The maximum lies between the extreme values. Branch and bound halves that interval again and again, and
    drops each part whose upper bound is below the best point so far. A row is *near* an interval if it is
    within 1 of it. The term of any other row is convex there, so their sum is highest at an end. For the
    near rows there are two bounds, and the lower is used: each term is at most 0; and as its second
    derivative is at least −2, it exceeds its chord by at most a quarter of the squared width.
    """
    values, place = np.unique(values, return_inverse=True)
    freq = np.bincount(place, freq).astype(np.float64)
    best, location, tolerance = -np.inf, float(values[0]), 1e-9 * freq.sum()
    intervals = values[None, [0, -1]]
    while len(intervals):
        bounds = []
        for block in blocks(len(intervals), _CELLS_PER_BLOCK // values.size):
            ends = intervals[block]
            terms = -np.log1p((values - ends[..., None]) ** 2)
            at_ends = terms @ freq
            if at_ends.max() > best:
                best, location = at_ends.max(), float(ends.flat[at_ends.argmax()])
            near = ((values > ends[:, :1] - 1) & (values < ends[:, 1:] + 1)) * freq
            far_rows = at_ends - (terms @ near[..., None])[..., 0]
            above_chord = near.sum(axis=1) * (ends[:, 1] - ends[:, 0]) ** 2 / 4
            bounds.append(np.minimum(far_rows.max(axis=1), at_ends.max(axis=1) + above_chord))
        low, high = intervals[np.concatenate(bounds) > best + tolerance].T
        middle = (low + high) / 2
        halves = np.column_stack([low, middle, middle, high])[(low < middle) & (middle < high)]
        intervals = halves.reshape(-1, 2)
    return location
