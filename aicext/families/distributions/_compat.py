"""All that the distributions take from the private parts of SciPy. Each function has a test."""

from typing import Any

import numpy as np

from aicext._utils.types import FloatArray


def censored_bounds(data: Any) -> tuple[FloatArray, FloatArray]:
    """Return the lower and the upper bound of each value of a `CensoredData`; equal for an exact one."""
    left, right, (starts, ends) = data._left, data._right, data._interval.T
    return (
        np.concatenate([data._uncensored, np.full(left.size, -np.inf), right, starts]),
        np.concatenate([data._uncensored, left, np.full(right.size, np.inf), ends]),
    )


def shape_ranges(distribution: Any) -> dict[str, tuple[float, float, bool]]:
    """Return each shape's lowest and highest value, and whether it must be a whole number.

    A user's own subclass of ``rv_continuous`` states none of this.
    """
    names = (distribution.shapes or "").replace(",", " ").split()
    stated = distribution._shape_info() if hasattr(distribution, "_shape_info") else []
    known = {shape.name: (shape.endpoints[0], shape.endpoints[1], shape.integrality) for shape in stated}
    return {name: known.get(name, (-np.inf, np.inf, False)) for name in names}
