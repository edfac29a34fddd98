"""The time-series models of statsmodels, as fitted results. Importing this registers them all."""

from aicext.families.series import (  # noqa: F401
    arima,
    autoregression,
    ets,
    markov,
    structural,
    var,
    varmax,
)
