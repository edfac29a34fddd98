"""What the roots of a fitted ARMA model say against its order."""

import numpy as np

from aicext._utils.types import FloatArray
from aicext.families.arima.order import ArmaOrder

# Two inverse roots this close leave almost no trace in the autocorrelations, wherever the pair lies.
_CANCELLING = 0.1
_ON_THE_CIRCLE = (
    "an autoregressive root is on the unit circle, as when a series needs differencing",
    "a moving-average root is on the unit circle, as when a series is differenced too often",
)
_REDUNDANT = "an autoregressive and a moving-average root nearly cancel, so a lower order may do"


def root_notes(order: ArmaOrder, point: FloatArray, nobs: int) -> tuple[str, ...]:
    """Say which side has a root on the unit circle, and whether the two sides nearly share one."""
    roots = order.inverse_roots(point)
    on_circle = order.on_unit_circle(roots, nobs)
    notes = [words for side, words in enumerate(_ON_THE_CIRCLE) if any(on_circle[side::2])]
    if any((np.abs(np.subtract.outer(*pair)) < _CANCELLING).any() for pair in (roots[:2], roots[2:])):
        notes.append(_REDUNDANT)
    return tuple(notes)
