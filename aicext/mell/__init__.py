"""Estimates of the bias of the maximised log likelihood."""

from aicext.mell.of_result import Bias, bias, tic

__all__ = ["Bias", "bias", "tic"]
