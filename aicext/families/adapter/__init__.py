"""From any fitted result to llf, k, n and pointwise terms; and whether two can be compared."""

from aicext.families.adapter.protocol import Adapter, ArrayForm, LeastSquaresRules, Likelihood, Observations
from aicext.families.adapter.registry import adapter_for, likelihood, register
from aicext.families.adapter.specification import ROW_ROLES, Role, Specification

# isort: split
# Importing a family registers its classes.
import aicext.families.arima.adapter
import aicext.families.cox
import aicext.families.glm.adapter
import aicext.families.inflated
import aicext.families.least_squares
import aicext.families.mixed  # noqa: F401

__all__ = [
    "ROW_ROLES",
    "Adapter",
    "ArrayForm",
    "LeastSquaresRules",
    "Likelihood",
    "Observations",
    "Role",
    "Specification",
    "adapter_for",
    "likelihood",
    "register",
]
