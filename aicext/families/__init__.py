"""One module or folder for each kind of model, with its density, its adapter and its registration.

`adapter` holds what they share. Importing a family registers its classes, so a new one is added below.
"""

from aicext.families import (  # noqa: F401
    beta,
    binary,
    counts,
    hurdle,
    inflated,
    least_squares,
    multinomial,
    ordered,
    truncated,
)
from aicext.families.adapter.registry import register_on_first_use
from aicext.families.generic import adapter as _generic  # noqa: F401
from aicext.families.glm import adapter as _glm  # noqa: F401
from aicext.families.survival import conditional, cox  # noqa: F401

register_on_first_use("statsmodels.tsa.", "aicext.families.series")
register_on_first_use("statsmodels.regression.mixed_linear_model", "aicext.families.mixedlm")
