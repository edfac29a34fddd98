"""All that the models import from the private parts of statsmodels. Each has a test that guards it.

Beyond these, the classes set the attributes that statsmodels expects of any subclass: ``_init_keys``,
``_data_attr``, ``_cache`` and ``_wrap_attrs``.
"""

from collections.abc import Sequence
from typing import Any

from statsmodels.base._prediction_inference import PredictionResultsBase, PredictionResultsMonotonic
from statsmodels.base.optimizer import Optimizer
from statsmodels.regression._prediction import PredictionResults

__all__ = ["PredictionResults", "PredictionResultsBase", "PredictionResultsMonotonic", "run_optimizer"]

# The public route is a model's own ``fit``, which would run on the parameters that are badly scaled.
run_optimizer = Optimizer()._fit


class UnwrapsToOls:
    """For a results wrapper: statsmodels' functions that take the wrapper off get the result of ``sm.OLS``.

    The regression plots and ``OLSInfluence`` do so by reading ``_results``, and then expect one parameter
    for each column. The wrapper itself reads that attribute by another route, and so keeps its own result.
    """

    def __getattribute__(self, name: str) -> Any:
        return self.as_ols()._results if name == "_results" else super().__getattribute__(name)

    def __dir__(self) -> list[str]:
        return dir(vars(self)["_results"])


def rename_parameters(data: Any, names: Sequence[str]) -> Any:
    """Give a shallow copy of a model's data other names for its parameters, and leave the original's."""
    data._cache = dict(data._cache)
    data.xnames = list(names)
    return data
