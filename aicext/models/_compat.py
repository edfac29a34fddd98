"""All that the models import from the private parts of statsmodels. Each has a test that guards it.

Beyond these, the classes set the attributes that statsmodels expects of any subclass: ``_init_keys``,
``_data_attr``, ``_cache`` and ``_wrap_attrs``.
"""

from statsmodels.base._prediction_inference import PredictionResultsBase, PredictionResultsMonotonic
from statsmodels.base.optimizer import Optimizer
from statsmodels.regression._prediction import PredictionResults

__all__ = ["PredictionResults", "PredictionResultsBase", "PredictionResultsMonotonic", "run_optimizer"]

# The public route is a model's own ``fit``, which would run on the parameters that are badly scaled.
run_optimizer = Optimizer()._fit
