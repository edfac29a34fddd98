"""Frequency weights count rows. Sampling weights only say how much each row stands for."""

import numpy as np
from numpy.typing import ArrayLike

from aicext._utils.types import FloatArray, Model
from aicext.errors import AicextError

_ATTRIBUTE = "_aicext_sampling_weights"


def check_frequencies(freq: ArrayLike) -> None:
    """Refuse frequency weights that are not whole numbers, apart from rounding error."""
    values = np.asarray(freq, dtype=np.float64)
    whole = np.rint(values)
    fractions = values[np.abs(values - whole) > 1e-12 * np.abs(whole)]
    if fractions.size:
        raise AicextError(
            f"freq_weights count how often each row occurs, so they must be whole numbers, not "
            f"{fractions[0]:.13g}: their sum is n, and an arbitrary scale would pick the winner. Give "
            "survey or inverse-probability weights as sampling_weights= to aicext.compare or a search, with "
            "formulas and the data."
        )


def sampling_weights(model: Model) -> FloatArray | None:
    """Return what each row's log likelihood is multiplied by, if the model has sampling weights."""
    return getattr(model, _ATTRIBUTE, None)


def record_sampling_weights(model: Model, weights: FloatArray) -> None:
    """Keep sampling weights on a model, so that they stay with its results wherever those are passed."""
    setattr(model, _ATTRIBUTE, weights)
