"""Regressions with Student's t errors of known degrees of freedom, whose likelihoods may have many peaks.

The Cauchy is the case of one degree of freedom.
"""

from aicext.families.heavy_tails.peaks import HeavyTailed
from aicext.families.heavy_tails.regression import HeavyTailedRegression

__all__ = ["HeavyTailed", "HeavyTailedRegression"]
