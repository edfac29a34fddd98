"""The four likelihood models and their results."""

from aicext.models import adapter  # noqa: F401
from aicext.models.base import RowwiseModel
from aicext.models.categorical import CategoricalModel, CategoricalResults
from aicext.models.cauchy import CauchyModel, CauchyResults
from aicext.models.gaussian import GaussianModel, GaussianResults
from aicext.models.linear import LinearRegressionModel, LinearRegressionResults
from aicext.models.results import RowwiseResults

__all__ = [
    "CategoricalModel",
    "CategoricalResults",
    "CauchyModel",
    "CauchyResults",
    "GaussianModel",
    "GaussianResults",
    "LinearRegressionModel",
    "LinearRegressionResults",
    "RowwiseModel",
    "RowwiseResults",
]
