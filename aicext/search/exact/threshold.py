"""The log likelihood that a subset needs to enter a shortlist, with which a ceiling is compared."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.search.exact.shortlist import Shortlist
from aicext.search.scoring import Scorer


@dataclass
class EntryThreshold:
    """What it takes to enter a shortlist, for subsets whose k is known from below and is at most `most_k`."""

    scorer: Scorer
    shortlist: Shortlist
    most_k: int
    _threshold: float = np.nan
    _required: FloatArray = field(default_factory=partial(np.empty, 0))

    @property
    def required(self) -> FloatArray:
        """The least llf with which each k, or any larger one, enters: a criterion need not rise with k."""
        if self._threshold != self.shortlist.threshold:
            self._threshold = self.shortlist.threshold
            required = self.scorer.required_llf(self._threshold, np.arange(self.most_k + 1))
            self._required = np.minimum.accumulate(required[::-1])[::-1]
        return self._required

    def within_reach(self, ceiling: FloatArray, least_k: IntArray) -> BoolArray:
        """Tell which upper bounds on llf leave a chance."""
        required = self.required[least_k]
        return (ceiling >= required) & (required < np.inf)

    def floor(self, ceiling: FloatArray, least_k: IntArray) -> float:
        """Return a lower bound on the criterion of the subsets that have a chance; inf if none has."""
        chance, floor = self.within_reach(ceiling, least_k), np.inf
        for k in np.unique(least_k[chance]):
            llf = ceiling[chance & (least_k == k)].max()
            if llf == np.inf:
                return -np.inf
            values = self.scorer.values(llf, np.arange(k, self.most_k + 1))
            floor = values[np.isfinite(values)].min(initial=floor)
        return float(floor)
