"""Whether a ranking can be trusted."""

from typing import TYPE_CHECKING

from aicext._utils.lazy import lazy_exports

if TYPE_CHECKING:
    from aicext.inference.diagnosis.report import Diagnosis, diagnose
else:
    __getattr__ = lazy_exports(__name__, Diagnosis="report", diagnose="report")

__all__ = ["Diagnosis", "diagnose"]
