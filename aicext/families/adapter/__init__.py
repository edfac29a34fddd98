"""From any fitted result to llf, k, n and pointwise terms; and whether two can be compared."""

from aicext.families.adapter.protocol import Adapter, Likelihood, Observations
from aicext.families.adapter.registry import adapter_for, likelihood, register

__all__ = [
    "Adapter",
    "Likelihood",
    "Observations",
    "adapter_for",
    "likelihood",
    "register",
]
