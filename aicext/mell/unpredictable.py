"""The rows that no other unit can predict, such as the only one of a factor's level."""

from collections.abc import Sequence

import numpy as np

from aicext._utils.types import BoolArray, FloatArray
from aicext.mell.linear import orthonormal
from aicext.mell.units import Units

_ROUNDING = 1e-8


def unpredictable(exogs: Sequence[FloatArray], units: Units) -> BoolArray:
    """Mark the rows that reach into a direction of a design which only their own unit has."""
    marked = np.zeros(units.freq.size, dtype=bool)
    for exog in {id(exog): exog for exog in exogs}.values():
        basis = orthonormal(exog, units.freq)
        # Leverages sum to the rank, so few units can reach 1.
        for unit in np.flatnonzero(units.total(np.vecdot(basis, basis)) > 1 - 1e-6):
            own = units.codes == unit
            marked[own] |= _alone(basis, own, units)
    return marked


def _alone(basis: FloatArray, own: BoolArray, units: Units) -> BoolArray:
    """What the other rows have of a direction is summed, since 1 less a leverage has half the digits."""
    rows = basis[own]
    _, shares, directions = np.linalg.svd(rows * np.sqrt(units.removed[own])[:, None], full_matrices=False)
    directions = directions[shares > 1 - 1e-6]
    elsewhere = (units.freq - own * units.removed) @ (basis @ directions.T) ** 2
    lost = directions[np.sqrt(elsewhere) < _ROUNDING]
    return np.asarray(np.linalg.norm(rows @ lost.T, axis=1) > 100 * _ROUNDING * np.linalg.norm(rows, axis=1))


def too_many(marked: BoolArray, units: Units) -> bool:
    """Tell whether the rows that are left would no longer stand for the data."""
    return bool(units.freq @ marked > units.freq.sum() / 2)
