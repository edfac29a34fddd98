"""Old names, until their importers have moved on."""

from aicext.engines.engine import Engine as Subject
from aicext.engines.spec import ModelSpec

__all__ = ["ModelSpec", "Subject"]
