"""Coefficients averaged over the candidates of a ranking."""


class AveragedResults:
    """Coefficients and predictions averaged over candidates by their weights."""
