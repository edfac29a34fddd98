"""The rule that no model scores below its own submodel.

A model can reproduce any fit of a submodel by setting its other coefficients to 0, so its maximum is at
least as high. A fit that is lower has stopped short or stands on a lower peak, and the submodel's estimates
are a start from which it cannot end lower.
"""

from collections.abc import Callable, Iterable

import numpy as np

from aicext._utils.types import BoolArray, FloatArray, IntArray

MARGIN = 1e-5
"""How far apart two fits of the package's own may end that are on the same peak."""


def restart_below_submodels(
    llf: FloatArray,
    models: Iterable[int],
    submodels_among: Callable[[int, IntArray], Iterable[int]],
    restart: Callable[[int, int], float],
    margin: float = MARGIN,
) -> None:
    """Start each model again from the submodels that score above it, highest first, until none does.

    Parameters
    ----------
    llf : ndarray
        The log likelihood of every known fit; NaN for one that found no maximum. It is updated in place.
    models : iterable of int
        The positions of the fits to check, smallest model first, so that one pass hands each gain on to
        every model that contains it.
    submodels_among : callable
        Given a model and some other fits, returns those that are its submodels, in the order given.
    restart : callable
        Fits a model again from a submodel's estimates. It returns the model's llf after that, or NaN if the
        model has failed.
    """
    for model in models:
        higher = np.flatnonzero(llf > (-np.inf if np.isnan(llf[model]) else llf[model] + margin))
        if higher.size == 0:
            continue
        for submodel in submodels_among(model, higher[np.argsort(-llf[higher], kind="stable")]):
            if llf[model] + margin >= llf[submodel]:
                break
            llf[model] = restart(model, submodel)
            if np.isnan(llf[model]):
                break


def submodels_by_mask(masks: BoolArray) -> Callable[[int, IntArray], IntArray]:
    """Return `submodels_among` for fits whose terms or columns are marked by the rows of `masks`."""
    packed = np.packbits(masks, axis=1)
    return lambda model, others: others[~(packed[others] & ~packed[model]).any(axis=1)]


def smallest_first(masks: BoolArray, models: IntArray) -> IntArray:
    """Order some rows of `masks` by how much they hold."""
    return models[np.argsort(masks[models].sum(axis=1), kind="stable")]
