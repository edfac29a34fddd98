"""Rank a few models of the murder rate in the US states, and measure whether AIC's penalty holds."""

import statsmodels.api as sm

import aicext

states = sm.datasets.statecrime.load_pandas().data

selection = aicext.compare(
    [
        "murder ~ poverty",
        "murder ~ poverty + single",
        "murder ~ poverty + single + urban + hs_grad",
        "np.log(murder) ~ poverty + single",
        "np.sqrt(murder) ~ poverty + single",
    ],
    states,
)
print(selection.summary())

print("\nAIC assumes that each log likelihood is too high by k. On these data it is too high by:\n")
print(selection.bias()[["model", "k", "loo", "tic"]].round(1).to_string(index=False))
