"""Choose among statsmodels models by AIC, and measure whether its assumption holds."""
