"""The package's own likelihood models. Importing one registers its adapter."""

from aicext.models.categorical import CategoricalModel
from aicext.models.cauchy import CauchyModel
from aicext.models.gaussian import GaussianModel
from aicext.models.linear import LinearRegressionModel
from aicext.models.student_t import StudentTModel
from aicext.models.survival import SurvivalModel

__all__ = [
    "CategoricalModel",
    "CauchyModel",
    "GaussianModel",
    "LinearRegressionModel",
    "StudentTModel",
    "SurvivalModel",
]
