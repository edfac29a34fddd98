"""Linear dependences among columns: which columns take part in one, and which new rows break it."""

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray

_ROUNDING = 1e-10
_ESTIMABLE = 1e-9


def dependent(factor: QRFactor) -> BoolArray:
    """Mark the columns that take part in a dependence."""
    return np.asarray(_null_space(factor).any(axis=1))


def estimable(factor: QRFactor, new: FloatArray) -> BoolArray:
    """Mark the new rows whose prediction is the same whichever of the dependent columns a fit drops.

    Such fits differ by a vector v with Xv = 0, so they agree on a new row x exactly if x'v = 0 too.
    """
    null = _null_space(factor)
    size_of_terms = (np.abs(new) + factor.norms / np.sqrt(factor.total_weight)) @ np.abs(null)
    return np.asarray(~(np.abs(new @ null) > _ESTIMABLE * size_of_terms).any(axis=1))


def _null_space(factor: QRFactor) -> FloatArray:
    """Return for each aliased column a vector v with Xv = 0: the column less its regression on the rest.

    A column that takes no part in a dependence has exact zeros.
    """
    dropped = np.flatnonzero(~factor.independent())
    null = np.zeros((factor.mean.size, dropped.size))
    if 0 < dropped.size < factor.mean.size:
        basis = factor.basis
        null -= basis.to_original @ (basis.apply(factor.uncentred).T @ factor.uncentred[:, dropped])
    null /= factor.total_weight
    null[dropped, np.arange(dropped.size)] = 1
    share = np.abs(null) * factor.norms[:, None]
    return np.where(share > _ROUNDING * share.max(axis=0, initial=0), null, 0)
