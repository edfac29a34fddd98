"""What it takes to evaluate or fit a user's model again, and leave the original as it was."""

from types import MethodType
from typing import Any, TypeVar

from statsmodels.base.data import ModelData
from statsmodels.base.model import Model as StatsmodelsModel
from statsmodels.genmod.families import Family

from aicext._utils.types import Model, Result
from aicext.families import _compat

_Owner = TypeVar("_Owner")


def private_copy(model: Model) -> Model:
    """Return a model that shares the arrays of `model`, but none of the state that a fit changes."""
    other = _clone(model)
    for name, value in vars(model).items():
        if isinstance(value, MethodType) and value.__self__ is model:
            vars(other)[name] = MethodType(value.__func__, other)
        elif isinstance(value, ModelData | Family):
            vars(other)[name] = _clone(value)
        elif isinstance(value, StatsmodelsModel):
            vars(other)[name] = private_copy(value)
    _compat.read_alpha_unlogged(other)
    return other


def covariance_options_of(result: Result) -> dict[str, Any]:
    """Return the keywords of ``fit`` that give another result the same kind of covariance as `result`."""
    options = {"cov_type": getattr(result, "cov_type", "nonrobust"), "use_t": result.use_t}
    if options["cov_type"] == "nonrobust":
        return options
    recorded = result.cov_kwds
    settings = {name: recorded[name] for name in recorded.keys() - {"use_t", "description", "adjust_df"}}
    if options["cov_type"].lower() in ("cluster", "hac-panel", "hac-groupsum"):
        settings["df_correction"] = recorded.get("adjust_df", True)
    return options | {"cov_kwds": settings}


def _clone(owner: _Owner) -> _Owner:
    """Copy an object and its lists and dicts. ``copy.copy`` would evaluate a model's formula again."""
    other = object.__new__(type(owner))
    vars(other).update(
        {name: value.copy() if type(value) in (list, dict) else value for name, value in vars(owner).items()}
    )
    return other
