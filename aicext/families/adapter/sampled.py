"""Replaced by Adapter.with_sampling_weights."""

from aicext._utils.types import FloatArray, Model
from aicext.families.adapter.protocol import Adapter


def sampled(adapter: Adapter, model: Model, weights: FloatArray) -> Model:
    """Call the adapter's method."""
    return adapter.with_sampling_weights(model, weights)
