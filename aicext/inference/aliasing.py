"""Linear dependences among columns: which columns take part in one, and which new rows break it."""

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray

_ESTIMABLE = 1e-9


def dependent(factor: QRFactor) -> BoolArray:
    """Mark the columns that take part in a dependence."""
    return np.asarray(factor.null_vectors().any(axis=1))


def estimable(factor: QRFactor, new: FloatArray) -> BoolArray:
    """Mark the new rows whose prediction is the same whichever of the dependent columns a fit drops.

    Such fits differ by a vector v with Xv = 0, so they agree on a new row x exactly if x'v = 0 too.
    """
    null = factor.null_vectors()
    size_of_terms = (np.abs(new) + factor.norms / np.sqrt(factor.total_weight)) @ np.abs(null)
    return np.asarray(~(np.abs(new @ null) > _ESTIMABLE * size_of_terms).any(axis=1))
