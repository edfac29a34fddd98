"""Predictions averaged over the candidates of a ranking."""

from aicext.inference.prediction.nested import withhold_nested_errors
from aicext.inference.prediction.results import AveragedPrediction

__all__ = ["AveragedPrediction", "withhold_nested_errors"]
