"""Predictions averaged over the candidates of a ranking."""

from aicext.inference.prediction.results import AveragedPrediction

__all__ = ["AveragedPrediction"]
