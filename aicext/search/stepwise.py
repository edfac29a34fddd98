"""Stepwise search: add or drop the term that helps most, until none helps."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from aicext._utils.progress import progress_bar
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.errors import AicextError
from aicext.mle.status import Status
from aicext.search.enumerate import RuledSearch
from aicext.search.protocol import Clock, OutOfTime, SearchResult
from aicext.search.rules import Rules
from aicext.search.scoring import Scored, Scorer, best_first

Direction: TypeAlias = Literal["both", "forward", "backward"]


@dataclass(frozen=True, eq=False)
class Stepwise(RuledSearch):
    """Keeps the models along its path. `start` is a mask of terms, or None for the default."""

    direction: Direction = "both"
    start: BoolArray | None = None

    @property
    def description(self) -> str:
        return f"stepwise ({self.direction})"

    @property
    def starts(self) -> list[BoolArray]:
        """The masks of terms to start from, in the order in which they are tried."""
        smallest, full = self.rules.keep, self.rules.keep | self.rules.free
        # The second start serves where the full model and its neighbours have no score, as with p > n.
        defaults = {"forward": [smallest], "backward": [full], "both": [full, smallest]}[self.direction]
        return defaults if self.start is None else [self.start]

    def run(self, scorer: Scorer, progress: bool | None) -> SearchResult:
        with progress_bar("stepwise, seconds", None, progress) as advance:
            for start in self.starts:
                path = walk(scorer, self.rules, start, self.direction, Clock(None, advance))
                allowed = self.rules.allows(scorer.engine.term_masks(path.masks))
                if allowed[-1] and np.isfinite(path.value[-1]):
                    return SearchResult(path.take(np.flatnonzero(allowed)), exact=False, path=path)
        last = len(path) - 1
        cause = "breaks a rule" if np.isfinite(path.value[last]) else f"has no score ({path.reason(last)})"
        (formula,) = scorer.engine.describe(path.masks[last:])
        raise AicextError(
            f"The stepwise search is stuck at {formula!r}, which {cause}, "
            "and no step leads to a valid model. Try direction='forward', or another start=."
        )


def walk(scorer: Scorer, rules: Rules, start: BoolArray, direction: Direction, clock: Clock) -> Scored:
    """Return the models from `start` to a local optimum."""
    return Scored.join(list(steps(scorer, rules, start, direction, clock)))


def steps(
    scorer: Scorer, rules: Rules, start: BoolArray, direction: Direction, clock: Clock
) -> Iterator[Scored]:
    """Yield `start`, and then each model on the way to a local optimum.

    While the model breaks a limit on size or an exclusion, the best step that mends it is taken,
    even if it scores worse.
    """
    yield (here := scorer(start[None]))
    with suppress(OutOfTime):
        while not clock.expired():
            step = _best_step(scorer, rules, here, direction, clock)
            if step is None and direction != "forward" and here.status[0] & Status.ALIASED:
                # Two copies of a useless term shield each other: dropping either changes nothing.
                reduced = _without_redundant_terms(scorer, rules, here, clock)
                step = _best_step(scorer, rules, reduced, direction, clock)
                # A near copy is no exact one, so the reduced model may have lost what this step gains.
                if step is not None and step.value[0] >= here.value[0] - here.margin[0]:
                    return
            if step is None:
                return
            yield (here := step)


def _best_step(
    scorer: Scorer, rules: Rules, here: Scored, direction: Direction, clock: Clock
) -> Scored | None:
    mask = scorer.engine.term_masks(here.masks)[0]
    moves = neighbours(rules, mask, direction)
    clashes, excess = int(rules.clashes(mask)), int(_excess(rules, mask))
    clashes_less = rules.clashes(moves) < max(clashes, 1)
    moves = moves[clashes_less if clashes else clashes_less & (_excess(rules, moves) < max(excess, 1))]
    value = here.value[0]
    # A step must gain clearly more than rounding, or the search could circle among tied models.
    to_beat = np.inf if clashes or excess or value == np.inf else float(value - 10 * here.margin[0])
    if len(moves) == 0:
        return None
    scored = _score_contenders(scorer, here, scorer.code(moves), to_beat, clock)
    order, values = best_first(scored.value, scored.k, margin=scored.margin)
    return scored.take(order[:1]) if order.size and values[0] < to_beat else None


def neighbours(rules: Rules, mask: BoolArray, direction: Direction) -> BoolArray:
    """Return the masks one move away that keep what their terms need: first the drops, then the additions."""
    # Terms that need each other move together.
    together = rules.closure & rules.closure.T
    droppable = mask & rules.free & (direction != "forward")
    addable = ~mask & rules.free & (direction != "backward")
    moves = np.concatenate(
        [mask & ~together[rules.in_order(droppable)], mask | together[rules.in_order(addable)]]
    )
    return moves[rules.closed(moves)]


def _excess(rules: Rules, masks: BoolArray) -> IntArray:
    """Count how many terms too many, or too few, each mask has."""
    size = rules.size(masks)
    return np.asarray(np.abs(size - np.clip(size, rules.min_terms, rules.max_terms)))


def _score_contenders(scorer: Scorer, here: Scored, masks: BoolArray, to_beat: float, clock: Clock) -> Scored:
    """Score the candidates that could be the best.

    Where the engine can bound llf without a fit, it first fits the candidate with the best bound and any that
    have none, and then only those whose bounds beat the best of these.
    """
    ceilings = _ceilings(scorer, here, masks, clock)
    if ceilings is None:
        return Scored.join(list(clock.portions(scorer, masks)))
    lower_bounds = np.nan_to_num(scorer.values(*ceilings), nan=-np.inf, posinf=np.inf, neginf=-np.inf)
    first = lower_bounds == -np.inf
    first[np.where(first, np.inf, lower_bounds).argmin()] = True
    pieces = list(clock.portions(scorer, masks[first]))
    best = min(to_beat, *(piece.value.min() for piece in pieces))
    margin = max(here.margin[0], *(piece.margin.max() for piece in pieces))
    others = np.flatnonzero(~first & (lower_bounds <= best + margin))
    scored = Scored.join([*pieces, *clock.portions(scorer, masks[others])])
    return scored.take(np.argsort(np.concatenate([np.flatnonzero(first), others])))


def _ceilings(
    scorer: Scorer, here: Scored, masks: BoolArray, clock: Clock
) -> tuple[FloatArray, IntArray] | None:
    def bound(rows: slice) -> tuple[FloatArray, IntArray] | None:
        return scorer.engine.ceilings(here.masks[0], masks[rows], scorer.counts)

    if scorer.criterion.penalised is None:
        return None
    pieces = []
    for piece in clock.paced("ceilings", bound, len(masks), scorer):
        if piece is None:
            return None
        pieces.append(piece)
    ceilings, k = zip(*pieces, strict=True)
    return np.concatenate(ceilings), np.concatenate(k)


def _without_redundant_terms(scorer: Scorer, rules: Rules, here: Scored, clock: Clock) -> Scored:
    """Drop terms that add no column, the last first."""
    while here.status[0] & Status.ALIASED:
        drops = neighbours(rules, scorer.engine.term_masks(here.masks)[0], "backward")
        drops = scorer.code(drops[rules.allows(drops)])
        if len(drops) and (ceilings := _ceilings(scorer, here, drops, clock)) is not None:
            drops = drops[ceilings[1] == here.k[0]]
        # Where k is known without a fit, the last of these nearly always serves.
        for some in filter(len, (drops[-1:], drops[:-1])):
            scored = Scored.join(list(clock.portions(scorer, some)))
            if (same_k := np.flatnonzero((scored.k == here.k[0]) & np.isfinite(scored.value))).size:
                here = scored.take(same_k[-1:])
                break
        else:
            break
    return here
