"""Local search, which fills a shortlist with good models so that bounds have something to beat.

It proves nothing. It only makes the proof quicker, and the shortlist better when time runs out.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from aicext._utils.types import BoolArray, FloatArray
from aicext.search.exact.linear.shortlist import LinearShortlist
from aicext.search.exact.linear.space import with_term
from aicext.search.protocol import Clock

_LEADERS = 3
# Work is counted in multiplications, as in `LinearSpace.work`.
_LEAST_WORK = 1e6
_WORK_PER_STEP = 1e9
_INITIAL_WORK = 2e9
_SHARE_FOR_LEADERS = 0.5
_SHARE_FOR_RESTARTS = 0.1


@dataclass
class LocalSearch:
    """Adds, drops and swaps terms. It counts its `work`, so that it leaves most time to the proof."""

    by_rss: LinearShortlist
    clock: Clock
    work: float = 0.0
    _visited: set[bytes] = field(default_factory=set)
    _rng: np.random.Generator = field(default_factory=partial(np.random.default_rng, 0))

    def start(self) -> None:
        """Find a first good model by adding terms, offer its neighbours even if time is up, and go on."""
        empty = np.zeros(self.by_rss.space.widths.size, dtype=bool)
        self.by_rss.offer(empty[None])
        self._step(self._grow(empty, empty))
        self.keep_pace(0.0)

    def keep_pace(self, other_work: float) -> None:
        """Search around the best models, then from random changes of them, for a share of `other_work`."""
        while self.work < _INITIAL_WORK + _SHARE_FOR_LEADERS * other_work and not self.clock.expired():
            # While the list has room, the neighbours of every model on it are tried.
            count = _LEADERS if self.by_rss.shortlist.threshold < np.inf else len(self._visited) + 1
            fresh = [mask for mask in self.by_rss.leaders(count) if mask.tobytes() not in self._visited]
            if fresh:
                self._step(fresh[0])
            elif self.work < _SHARE_FOR_RESTARTS * other_work:
                self._restart()
            else:
                return

    def _restart(self) -> None:
        """Leave a local optimum: replace some terms of a good model by others, and improve it from there."""
        leaders = self.by_rss.leaders(10)
        self.work += _LEAST_WORK
        if len(leaders):
            mask = self._rng.choice(leaders)
            removed = self._rng.permutation(np.flatnonzero(mask))[: self._rng.integers(2, 7)]
            barred = np.isin(np.arange(mask.size), removed)
            barred |= self.by_rss.space.needed_by(barred)
            mask = self._grow(mask & ~barred, barred)
            while mask.tobytes() not in self._visited and not self.clock.expired():
                mask = self._step(mask)

    def _grow(self, mask: BoolArray, barred: BoolArray) -> BoolArray:
        """Add the best terms until none helps, or for as long as the model is too small."""
        space, comparison_limits = self.by_rss.space, self.by_rss.comparison_limits
        any_size, mask = replace(space, min_terms=0), mask.copy()
        while not self.clock.expired():
            shares = any_size.screen(mask[None], ~(mask | barred)[None], comparison_limits)[0][0]
            self.work += _LEAST_WORK + float(space.work(mask, ~mask))
            size = int(mask.sum())
            helpful = np.count_nonzero(shares[:-1] < (np.inf if size < space.min_terms else shares[-1]))
            if helpful == 0:
                break
            # A large model takes several terms at a time, since each step costs more the larger it is.
            for term in np.argsort(shares[:-1])[: min(helpful, 1 + size // 12, space.max_terms - size)]:
                mask[term] = not space.excludes(mask)[term]
        return mask

    def _step(self, mask: BoolArray) -> BoolArray:
        """Offer the good neighbours of `mask`, and return the best of them all."""
        self._visited.add(mask.tobytes())
        shortlist, (bases, shares) = self.by_rss.shortlist, self._neighbourhood(mask)
        best = np.argsort(shares, axis=None)[: 10 + (shortlist.top or 0)]
        models, best_shares = with_term(bases, *np.divmod(best, shares.shape[1])), shares.flat[best]
        self.by_rss.offer(models[best_shares < (1 if shortlist.threshold < np.inf else np.inf)])
        return np.asarray(models[0]) if best_shares[0] < shares[0, -1] else mask

    def _neighbourhood(self, mask: BoolArray) -> tuple[BoolArray, FloatArray]:
        """Screen `mask` and the models with one term less, each with any one term added."""
        space = self.by_rss.space
        each = float(space.work(mask, ~mask))
        droppable = self._rng.permutation(np.flatnonzero(mask & ~space.needs(mask)))
        dropped = droppable[: int(_WORK_PER_STEP / each)]
        bases = np.vstack([mask, mask & (dropped[:, None] != np.arange(mask.size))])
        self.work += 5 * _LEAST_WORK + each * len(bases)
        return bases, space.screen(bases, np.tile(~mask, (len(bases), 1)), self.by_rss.comparison_limits)[0]
