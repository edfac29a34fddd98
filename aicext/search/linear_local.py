"""Local search, which fills a shortlist with good models so that bounds have something to beat."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from aicext._types import BoolArray, FloatArray
from aicext.search.linear_list import LinearList
from aicext.search.linear_space import with_term
from aicext.search.protocol import Clock

_LEADERS = 3
_WORK_PER_STEP = 1e9
_LEAST_WORK = 1e6


@dataclass
class LocalSearch:
    """Adds, drops and swaps terms. It counts its `work`, so that the exact search can ration it."""

    entrants: LinearList
    clock: Clock
    work: float = 0.0
    _visited: set[bytes] = field(default_factory=set)
    _rng: np.random.Generator = field(default_factory=partial(np.random.default_rng, 0))

    def start(self) -> None:
        """Find a first good model by adding terms, and improve it."""
        empty = np.zeros(self.entrants.space.widths.size, dtype=bool)
        self.entrants.offer(empty[None])
        self.entrants.offer(self._grow(empty, empty)[None])
        self.polish()

    def polish(self) -> None:
        """Climb from each of the best models, and from more of them while the list has room."""
        while not self.clock.expired():
            count = _LEADERS if self.entrants.shortlist.threshold < np.inf else len(self._visited) + 1
            fresh = [mask for mask in self.entrants.leaders(count) if mask.tobytes() not in self._visited]
            if not fresh:
                return
            self._climb(fresh[0])

    def kick(self) -> None:
        """Leave a local optimum: replace some terms of a good model by others, and climb from there."""
        leaders = self.entrants.leaders(10)
        self.work += _LEAST_WORK
        if len(leaders):
            mask = self._rng.choice(leaders)
            shunned = self._rng.permutation(np.flatnonzero(mask))[: self._rng.integers(2, 7)]
            barred = self.entrants.space.closure[:, shunned].sum(axis=1) > 0
            self._climb(self._grow(mask & ~barred, barred))

    def _grow(self, mask: BoolArray, barred: BoolArray) -> BoolArray:
        """Add the best term until none helps, or for as long as the model is too small."""
        space, guide = self.entrants.space, self.entrants.guide
        any_size = replace(space, min_terms=0)
        while not self.clock.expired():
            shares = any_size.last_steps(mask[None], ~(mask | barred)[None], guide)[0]
            self.work += _LEAST_WORK + float(space.work(mask, ~mask))
            term = shares[:-1].argmin()
            if not shares[term] < (np.inf if mask.sum() < space.min_terms else shares[-1]):
                break
            mask = mask | (np.arange(mask.size) == term)
        return mask

    def _climb(self, mask: BoolArray) -> None:
        """Move to the best neighbour until none is better, and offer the good ones along the way."""
        shortlist = self.entrants.shortlist
        while mask.tobytes() not in self._visited and not self.clock.expired():
            self._visited.add(mask.tobytes())
            bases, shares = self._neighbourhood(mask)
            best = np.argsort(shares, axis=None)[: 10 + (shortlist.top or 0)]
            models, best_shares = with_term(bases, *np.divmod(best, shares.shape[1])), shares.flat[best]
            self.entrants.offer(models[best_shares < (1 if shortlist.threshold < np.inf else np.inf)])
            if best_shares[0] < shares[0, -1]:
                mask = models[0]

    def _neighbourhood(self, mask: BoolArray) -> tuple[BoolArray, FloatArray]:
        """Screen `mask` and the models with one term less, each with any one term added."""
        space = self.entrants.space
        each = float(space.work(mask, ~mask))
        droppable = self._rng.permutation(np.flatnonzero(mask & (mask @ space.closure == 1)))
        dropped = droppable[: int(_WORK_PER_STEP / each)]
        bases = np.vstack([mask, mask & (dropped[:, None] != np.arange(mask.size))])
        self.work += 5 * _LEAST_WORK + each * len(bases)
        return bases, space.last_steps(bases, np.tile(~mask, (len(bases), 1)), self.entrants.guide)
