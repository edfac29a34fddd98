"""Coefficients averaged over the candidates of a ranking."""

from aicext.inference.averaging.coefficients import coefficients_table
from aicext.inference.averaging.results import AveragedResults

__all__ = ["AveragedResults", "coefficients_table"]
