"""Whether a mean exists, judged from the largest of many draws.

If a tail falls as x^(−1/ξ), the mean is infinite for ξ ≥ 1 and the variance for ξ ≥ 1/2. The mean log excess
of the m largest draws over the next estimates ξ, with a relative standard error of 1/√m.

References
----------
Hill (1975), A simple general approach to inference about the tail of a distribution.
"""

from enum import Enum

import numpy as np

from aicext._utils.types import FloatArray

_MOST_KEPT = 100
# Losses are in units of log likelihood, where a jump from 0 to a few units is no sign of a heavy tail.
_ORDINARY_LOSS = 5.0


class Tail(Enum):
    """What the largest draws say. Each value is the note for a candidate."""

    LIGHT = ""
    HEAVY = "a few samples dominate, so bias_se may be too small"
    UNDECIDED = "the truth's tails are so heavy for this model that its MELL may be infinite"
    INFINITE = "the expected log likelihood is minus infinity: the truth's tails are too heavy for this model"


def largest(losses: FloatArray) -> FloatArray:
    """Return the greatest excesses over the median, which are all that `judge` needs."""
    return np.asarray(np.sort(losses - np.median(losses), axis=None)[-_MOST_KEPT - 1 :])


def judge(excesses: FloatArray, reps: int) -> Tail:
    """Classify a tail by Hill's estimate of ξ, with a margin of two standard errors around 1."""
    count = int(np.clip(reps // 10, 10, _MOST_KEPT))
    logs = np.log(np.sort(np.maximum(excesses, _ORDINARY_LOSS))[::-1])
    shape, error = logs[:count].mean() - logs[count], 2 / np.sqrt(count)
    # Outliers of one size look like a heavy tail only until the threshold has passed them.
    farther = logs[: count // 3].mean() - logs[count // 3]
    if shape > 1 + error and farther > 1:
        return Tail.INFINITE
    if shape * (1 + error) > 1 and farther > 0.5:
        return Tail.UNDECIDED
    return Tail.HEAVY if shape > 0.5 else Tail.LIGHT
