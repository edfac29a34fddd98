"""Local search, which fills a shortlist with good models.

It proves nothing. It gives the bounds of an exact search something to beat, and makes the shortlist good when
time runs out. A search that ends quickly pays only for a first descent. A longer one shares its time with a
tabu search, and with the walks of `stepwise`, so that its answer is no worse than theirs.

References
----------
Glover (1989). Tabu search, part I. ORSA Journal on Computing 1, 190-206.
"""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from operator import itemgetter

import numpy as np

from aicext._utils.parallel import one_blas_thread
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.search.exact.shortlist import Shortlist
from aicext.search.protocol import Clock
from aicext.search.rules import Rules
from aicext.search.scoring import Scored, Scorer
from aicext.search.stepwise import Direction, Stepwise, steps
from aicext.search.swaps import FittedPosition, Groups, GuessedPosition, Position

_LEADERS = 3  # So many of the best models have their neighbours tried.
_GUESSES_FITTED = 4
_LONGEST_TABU = 15
_SHARE_OF_TIME = 0.05
# A walk down from the full model often takes many times as long as the proof, so the proof goes first.
_SHARE_OF_LIMIT_BEFORE_WALKS = 0.5
_OVERTIME = 0.2  # The share of the limit by which the walks may overrun it.
_PERSISTENCE = 3  # After a gain, the tabu search may go on until it has had this many times as long.


class LocalSearch:
    """Adds, drops and swaps terms. Call `start` before an exact search, and `keep_pace` during it.

    Attributes
    ----------
    unmatched : list of str
        The directions of `stepwise` whose walks have not been taken to their end.
    """

    def __init__(self, scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> None:
        self._scorer, self._rules, self._shortlist, self._clock = scorer, rules, shortlist, clock
        self._generator = np.random.default_rng(0)
        self._offered: set[bytes] = set()
        self._explored: set[bytes] = set()
        self.unmatched: list[Direction] = ["both", "backward", "forward"]
        # By its start, the terms along each walk in both directions, and its last model if it has ended.
        self._two_way_walks: dict[bytes, tuple[BoolArray, Scored | None]] = {}
        self._ends: list[Scored] = []
        self._can_guess = self._has_walked = self._has_gone_beyond = False
        self._seconds = self._seconds_to_last_gain = 0.0

    @cached_property
    def _groups(self) -> Groups:
        return Groups(self._scorer, self._rules)

    def start(self) -> None:
        """Find a first good model. If the engine can guess, also swap its terms and fill the list."""
        scorer, rules, began = self._scorer, self._rules, self._now()
        smallest = self._offer(scorer(rules.keep[None]))
        self._can_guess = scorer.engine.surrogate(smallest.masks[0], scorer.counts) is not None
        if not self._can_guess:
            with self._clock.interlude():
                self._walk(rules.keep, "both", until_late=True)
        elif rules.free.any():
            with self._clock.interlude(), self._blas_limit():
                self._descend(smallest)
                while leader := self._unexplored_leader():
                    self._descend(leader)
        # The tabu search waits until the exact search has had some four times as long as this took.
        self._seconds = _SHARE_OF_TIME * (self._now() + 4 * (self._now() - began))
        self.keep_pace()

    def keep_pace(self) -> None:
        """Search for a small share of the time so far, and for longer while that finds better models."""
        clock, shortlist = self._clock, self._shortlist
        if self.is_late():
            self.match_stepwise()
            self.go_beyond_stepwise()
        if not (self._can_guess or self._has_walked) or shortlist.held is None or not self._rules.free.any():
            return
        with self._clock.interlude(), self._blas_limit():
            while self._seconds < self._allowance() and (self._has_walked or not self.is_late()):
                clock.check()
                before, began = (shortlist.best, shortlist.threshold), clock.elapsed
                leaders = shortlist.held
                if leader := self._unexplored_leader():
                    self._descend(leader)
                else:
                    self._escape(leaders.take(self._generator.integers(min(len(leaders), _LEADERS), size=1)))
                self._seconds += self._now() - began
                # A model with the same span as one on the list scores the same but for rounding.
                if not np.allclose((shortlist.best, shortlist.threshold), before, rtol=1e-10, atol=0):
                    self._seconds_to_last_gain = self._seconds

    def _blas_limit(self) -> AbstractContextManager[None]:
        """BLAS's threads wait busily after a product, which would take cores from the exact search's own.

        Other engines need the threads for their fits.
        """
        return one_blas_thread() if self._scorer.engine.least_squares else nullcontext()

    def _allowance(self) -> float:
        """Return the seconds that the tabu search may have had by now: never more than the exact search."""
        now = self._now()
        return min(_SHARE_OF_TIME * now + _PERSISTENCE * self._seconds_to_last_gain, now / 2)

    def is_late(self) -> bool:
        """Tell whether enough of the time limit has gone to prepare for reaching it."""
        limit = self._clock.limit
        return limit is not None and self._now() >= _SHARE_OF_LIMIT_BEFORE_WALKS * limit

    def match_stepwise(self) -> None:
        """Offer the paths that `stepwise` takes in each of its directions, the default first."""
        if self._has_walked:
            return
        self._has_walked, rules, clock = True, self._rules, self._clock
        with clock.overtime(_OVERTIME * (clock.limit or 0)), clock.interlude():
            for direction in tuple(self.unmatched):
                for start in Stepwise(rules, direction).starts:
                    end = self._walk(start, direction)
                    if end is None or self._is_valid(end):
                        break
                if end is not None:
                    self._ends.append(end)
                    self.unmatched.remove(direction)

    def go_beyond_stepwise(self) -> None:
        """Walk both ways from the smallest model, as many users do, and try swaps where each walk ended."""
        if self._has_gone_beyond:
            return
        self._has_gone_beyond, rules = True, self._rules
        with self._clock.interlude():
            for end in [*self._ends, self._walk(rules.keep, "both")]:
                if self._can_guess and rules.free.any() and end is not None and self._is_valid(end):
                    self._descend(end)

    def _now(self) -> float:
        self._clock.expired()
        return self._clock.elapsed

    def _is_valid(self, model: Scored) -> bool:
        return bool(
            model.value[0] < np.inf and self._rules.allows(self._scorer.engine.term_masks(model.masks))
        )

    def _walk(self, start: BoolArray, direction: Direction, until_late: bool = False) -> Scored | None:
        """Offer a stepwise path, and return its last model. None if it was given up for lack of time."""
        self._clock.check()
        # A walk in one direction takes the same steps as one in both, until that first turns back.
        known, end = self._two_way_walks.get(bytes(start), (start[None], None))
        dropped, added = known[:-1] & ~known[1:], known[1:] & ~known[:-1]
        turns = (dropped & (direction == "forward") | added & (direction == "backward")).any(axis=1)
        if turns.any():
            known, end = known[: turns.argmax() + 1], None
        if end is not None:
            return end
        path, began, given_up = [], self._now(), False
        downwards = (start != self._rules.keep).any()
        for here in steps(self._scorer, self._rules, known[-1], direction, self._clock):
            path.append(here)
            if self._has_no_way_down(here):
                break
            hopeless = downwards and self._is_hopeless(here, (self._now() - began) / len(path))
            if given_up := hopeless or (until_late and self.is_late()):
                break
        masks = self._scorer.engine.term_masks(self._offer(Scored.join(path)).masks)
        end = None if given_up or self._clock.expired() else path[-1]
        if direction == "both":
            self._two_way_walks[bytes(start)] = np.vstack([known[:-1], masks]), end
        return end

    def _has_no_way_down(self, here: Scored) -> bool:
        """Tell whether a model without a score has a column for every row, even without its widest term."""
        if here.value[0] < np.inf:
            return False
        scorer = self._scorer
        widths = np.bincount(scorer.term_of_column[scorer.design.column_masks(here.masks[0])], minlength=1)
        return bool(widths.sum() - widths.max() >= scorer.design.nobs)

    def _is_hopeless(self, here: Scored, seconds_per_step: float) -> bool:
        """Tell whether it is plain that the rest of a walk down would take longer than the whole limit."""
        scorer, clock, held = self._scorer, self._clock, self._shortlist.held
        if clock.limit is None or held is None:
            return False
        # It ends near the size of the best model. Its steps get cheaper, to a quarter on average.
        size, best_size = self._rules.size(scorer.engine.term_masks(np.vstack([here.masks, held.masks[:1]])))
        return bool((size - best_size) * seconds_per_step / 4 > clock.limit)

    def _unexplored_leader(self) -> Scored | None:
        """Return a leader whose neighbours were not tried. While the list has room, all on it are leaders."""
        if (held := self._shortlist.held) is not None:
            count = _LEADERS if self._shortlist.threshold < np.inf else len(held)
            for row, mask in enumerate(held.masks[:count]):
                if bytes(mask) not in self._explored:
                    return held.take(np.array([row]))
        return None

    def _descend(self, start: Scored) -> None:
        """Offer the best neighbours of `start`, and follow the best moves for as long as they gain."""
        while bytes(start.masks[0]) not in self._explored:
            self._clock.check()
            self._explored.add(bytes(start.masks[0]))
            here = self._position(start)
            going, coming, allowed = self._groups.moves(here.held)
            values = here.values(going, coming, allowed)
            best = np.argsort(values, axis=None)[: _GUESSES_FITTED + (self._shortlist.top or 10)]
            # A guess may be off, so the first few are fitted even if they seem too poor for the list.
            hopeful = (values.flat[best] <= self._shortlist.threshold) | (
                np.arange(best.size) < _GUESSES_FITTED
            )
            rows, columns = np.unravel_index(best[hopeful & np.isfinite(values.flat[best])], values.shape)
            masks = [*here.after(going[rows], coming[columns])]
            if isinstance(here, GuessedPosition):
                masks.append(self._follow_guesses(here, going, coming, values))
            fitted = self._fit_new(masks)
            if fitted is not None and fitted.value.min() < start.value[0]:
                start = fitted.take(np.argsort(fitted.value)[:1])
            if self.is_late():
                self.match_stepwise()

    def _follow_guesses(
        self, here: GuessedPosition, going: IntArray, coming: IntArray, values: FloatArray
    ) -> BoolArray:
        """Make the best move, from this table on, until none gains or is needed. Return the terms reached."""
        rules, nothing = self._rules, going[-1]
        while not self._clock.expired():
            row, column = np.unravel_index(values.argmin(), values.shape)
            mask, value, too_small = here.mask, here.value, rules.size(here.mask) < rules.min_terms
            if not values[row, column] < (np.inf if too_small else value):
                break
            here.move(going[row], coming[column], values[row, column])
            if not (too_small or here.value < value):
                return mask
            # A table costs far more than a move, so a growing model also tries the next best additions. Each
            # stays if it gains at least half of what the table said.
            more = going.size // 2 + 1 if going[row] == nothing else 0
            for place in np.argsort(values[-1])[:more]:
                before, expected = here.value, value - float(values[-1, place])
                if place != column and expected > 0 and rules.allows(here.after(nothing, coming[place])):
                    here.move(nothing, coming[place], np.inf)
                    if not before - here.value > expected / 2:
                        here.move(coming[place], nothing, before)
            going, coming, allowed = self._groups.moves(here.held)
            values = here.values(going, coming, allowed)
        return here.mask

    def _escape(self, start: Scored) -> None:
        """Drop some terms at random, and then always make the best move, be it uphill.

        A term that has moved is *tabu*: it may not move again for some steps, unless that gives the best
        model yet. So the search climbs out of a local optimum, and does not fall straight back.
        """
        here, generator = self._position(start), self._generator
        longest = min(3 + here.held.size // 4, _LONGEST_TABU)
        tabu_until = np.zeros(here.held.size, dtype=np.intp)
        dropped = int(generator.integers(2, 4 + here.held.sum() // 3))
        for _ in range(dropped):
            going, coming, allowed = self._groups.moves(here.held)
            allowed[:, :-1] &= not allowed[:, -1].any()
            if allowed.any():
                row, column = generator.choice(np.argwhere(allowed))
                here.move(going[row], coming[column], np.inf)
                tabu_until[going[row]] = generator.integers(1, dropped + longest)
        patience = min(here.held.size, 100) if isinstance(here, GuessedPosition) else 1
        met: dict[bytes, tuple[float, BoolArray]] = {}
        best, step, last_gain = np.inf, 0, 0
        while step <= last_gain + patience and not self._clock.expired():
            going, coming, allowed = self._groups.moves(here.held)
            values, tabu_until[-1] = here.values(going, coming, allowed), 0
            tabu = (tabu_until[going, None] > step) | (tabu_until[coming] > step)
            values[tabu & (values >= min(best, start.value[0]))] = np.inf
            row, column = np.unravel_index(values.argmin(), values.shape)
            if values[row, column] == np.inf:
                break
            here.move(going[row], coming[column], values[row, column])
            step += 1
            tabu_until[[going[row], coming[column]]] = step + generator.integers(1, longest, 2)
            if (key := bytes(here.mask)) not in met and here.value < best:
                best, last_gain = here.value, step
            met[key] = here.value, here.mask
        fitted = self._fit_new(
            [mask for _, mask in sorted(met.values(), key=itemgetter(0))[:_GUESSES_FITTED]]
        )
        # Guesses are poor far from where they were made, so the best of these gets guesses of its own.
        if fitted is not None and isinstance(here, GuessedPosition) and np.isfinite(fitted.value.min()):
            self._descend(fitted.take(np.argsort(fitted.value)[:1]))

    def _position(self, start: Scored) -> Position:
        scorer = self._scorer
        if (surrogate := scorer.engine.surrogate(start.masks[0], scorer.counts)) is not None:
            return GuessedPosition(scorer, self._groups, start, surrogate)
        return FittedPosition(scorer, self._groups, start, self._fit, self._generator)

    def _fit_new(self, masks: list[BoolArray]) -> Scored | None:
        """Fit and offer the allowed masks of terms that were not offered before; None if there are none."""
        new = np.array(
            list({bytes(mask): mask for mask in masks if bytes(mask) not in self._offered}.values())
        )
        if len(new) == 0 or not (allowed := self._rules.allows(new)).any():
            return None
        return self._fit(new[allowed])

    def _fit(self, masks: BoolArray) -> Scored:
        pieces = self._clock.portions(self._scorer, self._scorer.code(masks))
        return Scored.join([self._offer(piece) for piece in pieces])

    def _offer(self, scored: Scored) -> Scored:
        """Offer what the rules allow. Failures are left to the exact search, lest they depend on timing."""
        masks = self._scorer.engine.term_masks(scored.masks)
        self._offered.update(map(bytes, masks))
        self._shortlist.offer(
            scored.take(np.flatnonzero(self._rules.allows(masks) & (scored.value < np.inf)))
        )
        return scored
