"""What happened to a fit, as flags that fit in one byte per candidate."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from aicext._utils.types import BoolArray

StatusArray: TypeAlias = NDArray[np.uint8]


class Status:
    """Flags of a fit. Those below `NO_MAXIMUM` leave it in the ranking, with a note; the others fail it."""

    OK = np.uint8(0)
    ALIASED = np.uint8(1)
    SEPARATED = np.uint8(2)
    BOUNDARY = np.uint8(4)
    RIVALLED = np.uint8(8)
    NO_MAXIMUM = np.uint8(16)
    PERFECT_FIT = np.uint8(32)
    NO_SCORE = np.uint8(64)
    ROUNDING = np.uint8(128)


_WORDS = {
    Status.ALIASED: "aliased columns",
    Status.SEPARATED: "separation: some estimates are infinite",
    Status.BOUNDARY: "an estimate is at the boundary of its range",
    Status.RIVALLED: "the likelihood has several peaks, so a higher one may exist",
    Status.NO_MAXIMUM: "no maximum of the likelihood was found",
    Status.PERFECT_FIT: "it fits perfectly, so its likelihood is unbounded",
    Status.NO_SCORE: "the criterion has no finite value",
    Status.ROUNDING: (
        "rounding error hides its likelihood, because its columns nearly cancel each other or the response, "
        "or a few values dwarf the rest: centre columns that are far from zero, replace one of two near "
        "copies by their difference, and turn codes such as 1e30 into missing values"
    ),
}


def failed(status: StatusArray) -> BoolArray:
    """Tell which fits have no valid log likelihood or criterion."""
    return status >= Status.NO_MAXIMUM


def any_rivalled(status: StatusArray) -> bool:
    """Tell whether any of the fits met several peaks."""
    return bool((status & Status.RIVALLED).any())


def describe(status: int | np.uint8) -> str:
    """Put one fit's flags into words."""
    return "; ".join(words for flag, words in _WORDS.items() if status & flag)
