"""Predictions averaged over the candidates of a ranking."""

from aicext.inference.prediction.averaged import AveragedPrediction, AveragedPredictor

__all__ = ["AveragedPrediction", "AveragedPredictor"]
