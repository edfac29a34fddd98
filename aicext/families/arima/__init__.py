"""The exact likelihood of a regression with seasonal ARIMA errors, and its maximum, on plain arrays."""

from aicext.families.arima.likelihood import ArimaLikelihood
from aicext.families.arima.maximize import ArimaFit, maximize
from aicext.families.arima.order import ArmaOrder, LagPolynomial
from aicext.families.arima.series import DifferencedSeries, differencing_polynomial

__all__ = [
    "ArimaFit",
    "ArimaLikelihood",
    "ArmaOrder",
    "DifferencedSeries",
    "LagPolynomial",
    "differencing_polynomial",
    "maximize",
]
