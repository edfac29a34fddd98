"""Frequency weights count rows. Sampling weights only say how much each row stands for."""

from dataclasses import dataclass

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


def not_a_sum(model: Model) -> AicextError:
    """Return the refusal of sampling weights for a model that has no term for each row."""
    return AicextError(
        f"sampling_weights= multiplies each row's log likelihood, but that of this {type(model).__name__} is "
        "not known to be a sum with one term per row. Use a model of independent rows, and give any groups "
        "as cluster=. A GenericLikelihoodModel needs a loglikeobs that adds up to its loglike."
    )


@dataclass(frozen=True, eq=False)
class WeightedLoglike:
    """Takes the place of a user's ``loglike``. It is a class, and no closure, so that the model pickles."""

    model: Model
    weights: FloatArray

    def __call__(self, params: FloatArray) -> float:
        """Return the weighted sum of the model's ``loglikeobs``, if their plain sum is its ``loglike``."""
        model = self.model
        try:
            terms = np.asarray(model.loglikeobs(params))
        except (AttributeError, NotImplementedError):
            raise not_a_sum(model) from None
        total = type(model).loglike(model, params)
        if terms.shape != self.weights.shape or (np.isfinite(total) and not np.isclose(terms.sum(), total)):
            raise not_a_sum(model)
        return float(self.weights @ terms if np.isfinite(total) else total)
