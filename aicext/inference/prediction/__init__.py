"""Predictions averaged over the candidates of a ranking."""

from aicext.inference.prediction.nested import result_of
from aicext.inference.prediction.results import AveragedPrediction

__all__ = ["AveragedPrediction", "result_of"]
