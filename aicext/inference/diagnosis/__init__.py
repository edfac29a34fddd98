"""Whether a ranking can be trusted."""

from aicext.inference.diagnosis.report import Diagnosis, diagnose, quick_checks

__all__ = ["Diagnosis", "diagnose", "quick_checks"]
