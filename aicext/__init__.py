"""Choose among statsmodels models by AIC, and measure whether its assumption holds."""

from typing import TYPE_CHECKING

from aicext._utils.lazy import load_on_first_use
from aicext.api import all_orders, all_subsets, best_subsets, compare, stepwise
from aicext.errors import AicextError, AicextWarning, FitError, IncomparableError
from aicext.families.adapter import Adapter, Likelihood, Observations, likelihood, register
from aicext.mell import Bias, bias, tic
from aicext.mell.single_result import aic, aicc, bic, hqic
from aicext.models import (
    CategoricalModel,
    CauchyModel,
    GaussianModel,
    LinearRegressionModel,
    StudentTModel,
    SurvivalModel,
)
from aicext.ranking.candidates import Candidate
from aicext.selection import Selection

__version__ = "0.1.0"

__all__ = [
    "Adapter",
    "AicextError",
    "AicextWarning",
    "Bias",
    "Candidate",
    "CategoricalModel",
    "CauchyModel",
    "FitError",
    "GaussianModel",
    "IncomparableError",
    "Likelihood",
    "LinearRegressionModel",
    "MixedModel",
    "Observations",
    "Selection",
    "StudentTModel",
    "SurvivalModel",
    "aic",
    "aicc",
    "all_distributions",
    "all_orders",
    "all_subsets",
    "best_subsets",
    "bias",
    "bic",
    "compare",
    "hqic",
    "kl_divergence",
    "likelihood",
    "register",
    "simulate_mell",
    "stepwise",
    "tic",
]

if TYPE_CHECKING:
    from aicext.distributions import all_distributions
    from aicext.models.mixed import MixedModel
    from aicext.simulate import kl_divergence, simulate_mell
else:
    __getattr__ = load_on_first_use(
        __name__,
        {
            "MixedModel": "aicext.models.mixed:MixedModel",
            "all_distributions": "aicext.distributions:all_distributions",
            "kl_divergence": "aicext.simulate:kl_divergence",
            "simulate_mell": "aicext.simulate:simulate_mell",
        },
    )

    def __dir__():
        return [*__all__, "__version__"]
