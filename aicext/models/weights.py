"""Moved to families/adapter/weights.py."""

from aicext.families.adapter.weights import check_frequencies, sampling_weights

__all__ = ["check_frequencies", "sampling_weights"]
