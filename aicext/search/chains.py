"""The current models of many Markov chains, and the Gibbs steps that move them.

A *move* is a set of terms: each is dropped from the models that hold it and added to the others.
"""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from scipy.special import expit

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.search.protocol import Clock, OutOfTime
from aicext.search.rules import Rules
from aicext.search.scoring import Scorer

TermMoves: TypeAlias = Sequence[tuple[BoolArray, BoolArray]]
"""For each of some terms its own move, and a move with partners."""

Step = TypeVar("Step")

FEWEST_CHAINS, MOST_CHAINS = 16, 256
_MOST_REMEMBERED = 1 << 20


class Chains(ABC):
    """The `masks` of terms at which `count` chains stand, and the criterion `value` of each."""

    count: int
    masks: BoolArray
    value: FloatArray
    met_failures = False
    most_seconds_per_sweep = math.inf

    def __init__(self, rules: Rules, clock: Clock, generator: np.random.Generator) -> None:
        self._rules, self._clock, self._generator = rules, clock, generator
        # Only a move of one of these terms can break a rule.
        self._sized = rules.min_terms > 0 or rules.max_terms < rules.counted.sum()
        self.ruled = (rules.needs | rules.needs.T | rules.excludes).any(axis=1) | self._sized

    @abstractmethod
    def place(self, masks: BoolArray) -> None:
        """Put the chains at these models."""

    @abstractmethod
    def after(self, move: BoolArray, chains: IntArray) -> FloatArray:
        """Return the criterion that some chains would have after a move; inf where it has no value."""

    def take(self, move: BoolArray, chains: IntArray, value: FloatArray) -> None:
        """Make the move in some chains, given what `after` said of it."""
        self.masks[chains] ^= move
        self.value[chains] = value

    def step(self, move: BoolArray) -> FloatArray:
        """Let each chain choose between its model and the moved one by their weights. Return the chances."""
        self._clock.check()
        value, allowed = np.full(self.count, np.inf), np.arange(self.count)
        if (move & self.ruled).any():
            allowed = allowed[self._rules.allows(self.masks ^ move)]
        if allowed.size:
            value[allowed] = self.after(move, allowed)
        chance = chance_to_move(self.value, value)
        moving = np.flatnonzero(self._generator.random(self.count) < chance)
        self.take(move, moving, value[moving])
        return chance

    def draw(self, terms: BoolArray) -> FloatArray:
        """Draw some terms that move together, given the others. Return each chain's chance to hold them."""
        held = self.masks[:, terms]
        chance = self.step(terms)[:, None]
        return np.where(held, 1 - chance, chance)

    def sweep(self, moves: TermMoves) -> FloatArray:
        """Try each move once, and return an estimate of every term's importance from every chain."""
        conditional = self.masks.astype(np.float64)
        for move, is_single in self._in_time([(pair[at], at == 0) for pair in moves for at in (0, 1)]):
            if is_single:
                conditional[:, move] = self.draw(move)
            else:
                self.step(move)
        return conditional

    def _in_time(self, steps: Sequence[Step]) -> Iterator[Step]:
        """Yield a sweep's steps. Raise `OutOfTime` as soon as their pace shows that it will take too long."""
        total = slowest = 0.0
        for earlier, step in enumerate(steps):
            began = time.monotonic()
            yield step
            seconds = time.monotonic() - began
            total, slowest = total + seconds, max(slowest, seconds)
            # The slowest step is left out, since it may have waited for a compiler.
            if earlier and (total - slowest) / earlier * len(steps) > self.most_seconds_per_sweep:
                raise OutOfTime


def chance_to_move(value: FloatArray, moved: FloatArray) -> FloatArray:
    """Return the weight of the moved model among the two, given their criteria."""
    with np.errstate(invalid="ignore"):
        return np.where(moved < np.inf, expit((value - moved) / 2), 0.0)


class FittedChains(Chains):
    """Chains for any model and criterion. Each model is fitted when first met, and its score remembered."""

    def __init__(self, scorer: Scorer, rules: Rules, clock: Clock, generator: np.random.Generator) -> None:
        super().__init__(rules, clock, generator)
        self.count = int(np.clip(2048 // rules.free.sum(), FEWEST_CHAINS, MOST_CHAINS))
        self._scorer = scorer
        self._known: dict[bytes, float] = {}

    def place(self, masks: BoolArray) -> None:
        self.masks, self.value = masks.copy(), self.values_of(masks)

    def after(self, move: BoolArray, chains: IntArray) -> FloatArray:
        return self.values_of(self.masks[chains] ^ move)

    def values_of(self, masks: BoolArray) -> FloatArray:
        """Return the criterion of any masks of terms."""
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        keys = list(map(bytes, np.packbits(masks, axis=1)))
        if new := {key: row for row, key in enumerate(keys) if key not in self._known}:
            scored = self._scorer.score(self._scorer.code(masks[list(new.values())]), self._clock.check)
            self._known.update(zip(new, scored.value.tolist(), strict=True))
            self.met_failures |= bool(np.isinf(scored.value).any())
        return np.array([self._known[key] for key in keys])
