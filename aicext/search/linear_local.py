"""Local search, which fills a shortlist with good models so that bounds have something to beat."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from aicext._types import BoolArray, FloatArray
from aicext.search.linear_list import LinearList
from aicext.search.linear_space import with_term
from aicext.search.protocol import Clock

_LEADERS = 3
_WORK_PER_STEP = 1e9
_LEAST_WORK = 5e6


@dataclass
class LocalSearch:
    """Adds, drops and swaps terms. It counts its `work`, so that the exact search can ration it."""

    entrants: LinearList
    clock: Clock
    work: float = 0.0
    _visited: set[bytes] = field(default_factory=set)
    _rng: np.random.Generator = field(default_factory=partial(np.random.default_rng, 0))

    def polish(self) -> None:
        """Climb from each of the best models, and from more of them while the list has room."""
        while not self.clock.expired():
            count = _LEADERS if self.entrants.shortlist.threshold < np.inf else len(self._visited) + 1
            fresh = [mask for mask in self.entrants.leaders(count) if mask.tobytes() not in self._visited]
            if not fresh:
                return
            self._climb(fresh[0], np.zeros_like(fresh[0]))

    def kick(self) -> None:
        """Leave a local optimum: climb from a good model without some of its terms, which are barred."""
        leaders = self.entrants.leaders(10)
        self.work += _LEAST_WORK
        if len(leaders):
            mask = self._rng.choice(leaders)
            held = np.flatnonzero(mask)
            barred = self.entrants.space.closure[
                :, self._rng.permutation(held)[: self._rng.integers(2, 7)]
            ].any(1)
            self._climb(self._climb(mask & ~barred, barred), np.zeros_like(barred))

    def _climb(self, mask: BoolArray, barred: BoolArray) -> BoolArray:
        """Move to the best neighbour until none is better, and return the model reached."""
        while not self.clock.expired():
            if not barred.any():
                if mask.tobytes() in self._visited:
                    break
                self._visited.add(mask.tobytes())
            bases, shares = self._neighbourhood(mask, barred)
            best = np.argsort(shares, axis=None)[: 10 + (self.entrants.shortlist.top or 0)]
            models = with_term(bases, *np.divmod(best, shares.shape[1]))
            self.entrants.offer(models[shares.flat[best] <= 1])
            if not shares.flat[best[0]] < shares[0, -1] * (1 - 1e-9):
                break
            mask = models[0]
        return mask

    def _neighbourhood(self, mask: BoolArray, barred: BoolArray) -> tuple[BoolArray, FloatArray]:
        """Screen `mask` and the models with one term less, each with any one term added."""
        space = self.entrants.space
        each = max(float(space.work(mask, ~mask, False)), 1.0)
        droppable = self._rng.permutation(np.flatnonzero(mask & (mask @ space.closure == 1)))
        bases = np.tile(mask, (min(droppable.size, int(_WORK_PER_STEP / each)) + 1, 1))
        bases[np.arange(1, len(bases)), droppable[: len(bases) - 1]] = False
        self.work += _LEAST_WORK + each * len(bases)
        return bases, space.last_steps(bases, np.tile(~mask & ~barred, (len(bases), 1)), self.entrants.limits)
