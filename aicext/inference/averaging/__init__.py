"""Coefficients averaged over the candidates of a ranking."""

from typing import TYPE_CHECKING

from aicext._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from aicext.inference.averaging.coefficients import coefficients_table
    from aicext.inference.averaging.results import AveragedResults, importance
else:
    __getattr__ = lazy_exports(
        __name__, coefficients_table="coefficients", AveragedResults="results", importance="results"
    )

__all__ = ["AveragedResults", "coefficients_table", "importance"]
