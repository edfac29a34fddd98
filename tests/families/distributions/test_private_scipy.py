"""These fail if SciPy changes a private part that the distributions rely on."""

import numpy as np
from scipy import stats

from aicext.families.distributions import _compat


def test_censored_bounds():
    lower, upper = _compat.censored_bounds(stats.CensoredData([1], left=[2], right=[3], interval=[[4, 5]]))
    assert (lower.tolist(), upper.tolist()) == ([1, -np.inf, 3, 4], [1, 2, np.inf, 5])


def test_shape_ranges():
    assert _compat.shape_ranges(stats.binom) == {"n": (0, np.inf, True), "p": (0, 1, False)}
