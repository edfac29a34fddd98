"""`MixedModel`, its results and its adapter. Importing it registers the adapter."""

from aicext.models.mixed import adapter as _adapter  # noqa: F401
from aicext.models.mixed.model import MixedModel
from aicext.models.mixed.results import MixedResults

__all__ = ["MixedModel", "MixedResults"]
