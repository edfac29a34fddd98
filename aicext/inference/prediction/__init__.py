"""Predictions averaged over the candidates of a ranking."""

from typing import TYPE_CHECKING

from aicext._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from aicext.inference.prediction.averaged import AveragedPrediction
else:
    __getattr__ = lazy_exports(__name__, AveragedPrediction="averaged")

__all__ = ["AveragedPrediction"]
