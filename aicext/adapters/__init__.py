"""From any fitted result to llf, k, n and pointwise terms; and whether two can be compared."""

from aicext.adapters.comparability import check_comparable, row_order
from aicext.adapters.protocol import Adapter, Likelihood, Observations
from aicext.adapters.registry import adapter_for, likelihood, register

__all__ = [
    "Adapter",
    "Likelihood",
    "Observations",
    "adapter_for",
    "check_comparable",
    "likelihood",
    "register",
    "row_order",
]
