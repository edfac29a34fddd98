"""Linear hypotheses about named coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import patsy

from aicext._utils.types import FloatArray
from aicext.errors import AicextError, listing


def linear_constraints(hypotheses: Any, names: Sequence[str]) -> tuple[FloatArray, FloatArray]:
    """Return R and q of ``R @ params = q``, from text such as 'x = z', a matrix, or a pair (R, q)."""
    try:
        found = patsy.DesignInfo(list(names)).linear_constraint(hypotheses)
    except (patsy.PatsyError, ValueError, TypeError) as error:
        raise AicextError(
            f"The hypothesis {hypotheses!r} cannot be read: {getattr(error, 'message', error)}. "
            f"The coefficients are {listing(names, 12)}."
        ) from error
    return np.asarray(found.coefs, dtype=np.float64), np.asarray(found.constants, dtype=np.float64).ravel()
