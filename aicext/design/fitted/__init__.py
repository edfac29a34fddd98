"""The formula of a statsmodels model: how a design gives it one, and how to read the one that it has."""
