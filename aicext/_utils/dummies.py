"""Work with the dummies of a factor, given the code of each row's level."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from aicext._utils.types import BoolArray, FloatArray, IntArray, Sparse


def indicators(codes: IntArray, count: int, values: FloatArray | None = None) -> Sparse:
    """Return the dummies of `count` levels as a sparse matrix, with each row's value in place of its 1."""
    values = np.ones(codes.size) if values is None else values
    return sparse.csr_array((values, codes, np.arange(codes.size + 1)), (codes.size, count))


def in_one_unit(effects: IntArray, units: IntArray, count: int) -> BoolArray:
    """Tell which of `count` effects occur in a single unit, given the effect and the unit of some rows."""
    some_unit = np.zeros(count, dtype=np.intp)
    some_unit[effects] = units
    return np.asarray(np.bincount(effects, units != some_unit[effects], count) == 0)
