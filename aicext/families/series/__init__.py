"""The time-series models of statsmodels, as fitted results. Importing this registers them all."""

from aicext.families.arima import adapter as _arima  # noqa: F401
