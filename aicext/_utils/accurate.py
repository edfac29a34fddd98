"""Products whose terms cancel, computed as if in twice the precision.

The method is Dot2 of Ogita, Rump and Oishi (2005), "Accurate sum and dot product": the rounding error of
each product and of each sum is itself a float, so it can be found exactly and added at the end.
`_linalg.accurate_product` is quicker for whole matrices but gains six digits, where columns that agree to
1e-12 need twelve.
"""

import numpy as np

from aicext._utils.types import FloatArray


def compensated_product(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    """Return ``matrix @ vector``, with all its digits unless the terms are 1e16 times larger than it."""
    total, error = np.zeros(len(matrix)), np.zeros(len(matrix))
    for place in np.flatnonzero(vector):
        column, factor = np.ascontiguousarray(matrix[:, place]), vector[place]
        (high, low), (factor_high, factor_low) = _halves(column), _halves(factor)
        term = column * factor
        error += high * factor_high - term + high * factor_low + low * factor_high + low * factor_low
        before, total = total, total + term
        added = total - before
        error += (before - (total - added)) + (term - added)
    return total + error


def _halves(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Split each value into two parts of 26 bits, whose products need no rounding."""
    spread = values * (2.0**27 + 1)
    high = spread - (spread - values)
    return high, values - high
