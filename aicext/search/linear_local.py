"""Local search, which fills a shortlist with good models so that bounds have something to beat."""

from dataclasses import dataclass, field

import numpy as np

from aicext._linalg import unique_rows
from aicext._types import BoolArray
from aicext.scoring import Scorer
from aicext.search.protocol import Clock
from aicext.search.rules import Rules
from aicext.search.shortlist import Shortlist
from aicext.search.stepwise import neighbours

_LEADERS = 10
_MOST_SWAPS = 20_000


@dataclass
class LocalSearch:
    """Offers a shortlist the neighbours of its leaders."""

    scorer: Scorer
    rules: Rules
    shortlist: Shortlist
    clock: Clock
    _visited: set[bytes] = field(default_factory=set)

    def polish(self) -> None:
        """Try one step from each leader, until the leaders stay."""
        while (fresh := self._fresh_leaders()) and not self.clock.expired():
            self._offer(np.concatenate([neighbours(self.rules, mask, "both") for mask in fresh]))

    def follow(self, work: float) -> None:
        self.polish()

    def _fresh_leaders(self) -> list[BoolArray]:
        held = self.shortlist.held
        leaders = [] if held is None else self.scorer.engine.term_masks(held.masks[:_LEADERS])
        fresh = [mask for mask in leaders if mask.tobytes() not in self._visited]
        self._visited.update(mask.tobytes() for mask in fresh)
        return fresh

    def _offer(self, masks: BoolArray) -> None:
        masks = unique_rows(masks[self.rules.allows(masks)])[0]
        if len(masks):
            self.shortlist.offer(self.scorer(masks))
