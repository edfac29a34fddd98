"""Chains that score a move without a fit, from cross products swept on the model's columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from aicext._utils.matrices import exceeds
from aicext._utils.sweeps import sweep, sweep_several, swept
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.criteria import CRITERIA
from aicext.engines.surrogate import Surrogate
from aicext.mle.status import Status
from aicext.search.chains import FEWEST_CHAINS, MOST_CHAINS, Chains, TermMoves, chance_to_move
from aicext.search.protocol import Clock
from aicext.search.rules import Rules, reached
from aicext.search.scoring import Scored, Scorer

_MOST_CELLS = 1 << 23
# With unit columns, cross products lose a relative 1e-16 / (least eigenvalue) of any RSS.
_SAFE_EIGENVALUE = 1e-9
# An aliased column's entries become 1 / ridge, and their rounding must stay far below the ridge.
_RIDGE = 1e-6


class SweptChains(Chains):
    """Chains on a `Surrogate`, each with its cross products swept on the columns that the chain holds.

    The last entry of such a matrix is the RSS. A move is scored from the few rows of its own columns, and
    made by one update of rank one for each of them.

    Where columns are aliased, a slight ridge λ keeps the matrices regular. A model's rank is then its
    number of columns less λ times the trace of their inverse, to which each dependence adds 1 / λ.

    Attributes
    ----------
    exact : bool
        Whether the values are the criterion itself, as for independent columns under least squares.
    surcharges : ndarray, shape (terms,)
        What holding each term adds to a value. It serves to bring inexact values closer to the truth.
    exchanges : int
        How often a sweep calls `exchange`.
    """

    def __init__(
        self,
        scorer: Scorer,
        rules: Rules,
        clock: Clock,
        generator: np.random.Generator,
        leader: Scored,
        surrogate: Surrogate,
    ) -> None:
        super().__init__(rules, clock, generator)
        # A model with several equations has all the design's columns in each.
        term_of = np.resize(scorer.term_of_column, len(surrogate.cross) - 1)
        # The columns of all a term's codings span no more than any one of them does beside its margins.
        kept = np.flatnonzero(rules.keep[term_of] & (surrogate.cross.diagonal()[:-1] > 0))
        free = np.flatnonzero(rules.free[term_of])
        columns = np.concatenate([kept, free, [-1]])
        cross = surrogate.cross[np.ix_(columns, columns)]
        regular = exceeds(cross[None, :-1, :-1], _SAFE_EIGENVALUE)[0]
        self.exact = bool(regular) and _is_exact(scorer, rules, cross)
        self._ridge, self._term_of, self._llf = 0.0 if regular else _RIDGE, term_of[free], surrogate.llf
        # The kept columns get far less of a ridge, so that a dependence on them counts among the free ones.
        cross += np.diag(np.repeat([self._ridge**2, self._ridge, 0], [kept.size, free.size, 1]))
        self._cross = swept(cross, np.arange(columns.size) < kept.size)[kept.size :, kept.size :].copy()
        self._columns = [np.flatnonzero(self._term_of == term) for term in range(rules.keep.size)]
        self._scorer = scorer if scorer.criterion.penalised else replace(scorer, criterion=CRITERIA["aic"])
        self.count = int(np.clip(_MOST_CELLS // self._cross.size, FEWEST_CHAINS, MOST_CHAINS))
        self.surcharges = np.zeros(rules.keep.size)
        # The leader's k tells how many parameters there are beside those of the free columns.
        self._other_k = 0
        self.place(scorer.engine.term_masks(leader.masks))
        self._other_k = int(leader.k[0]) - int(np.nan_to_num(np.rint(self._ranks_of(np.arange(1))[0])))
        self.place(self.masks)
        self.met_failures = False
        # Only terms of one column that need no other, and that none needs, are exchanged.
        linked = (rules.needs | rules.needs.T).any(axis=1)
        alone = (np.bincount(self._term_of, minlength=rules.keep.size) == 1) & ~linked
        self._exchangeable = alone[self._term_of]
        self.exchanges = int(min(2 * (self.masks[0] & alone).sum() + 2, alone.sum())) if self._sized else 0

    def place(self, masks: BoolArray) -> None:
        self.masks, self._swept = np.zeros_like(masks), np.tile(self._cross, (len(masks), 1, 1))
        self.move_to(masks)

    def move_to(self, masks: BoolArray) -> None:
        """Do as `place` from where the chains stand, which is quicker but keeps their rounding error."""
        differing = masks != self.masks
        for term in np.flatnonzero(differing.any(axis=0)):
            sweep_several(self._swept, np.flatnonzero(differing[:, term]), self._columns[term])
        self.masks = masks.copy()
        ranks = self._ranks_of(np.arange(len(masks)))
        self.value = self._values(self._swept[:, -1, -1], ranks, masks @ self.surcharges)

    def after(self, move: BoolArray, chains: IntArray) -> FloatArray:
        columns, moved = np.flatnonzero(move[self._term_of]), self.masks[chains] ^ move
        held, rows = moved[:, self._term_of], self._swept[chains[:, None], columns]
        block, ranks = rows.take(columns, axis=2), held.sum(axis=1, dtype=np.float64)
        # A sweep lowers each diagonal entry by r' block⁻¹ r, where r is its column of `rows`. The move's own
        # entries become those of −block⁻¹, which is the same formula from 0 with unit vectors for r. Only
        # the last entry, the RSS, is needed, unless there is a ridge: then the rank needs them all.
        rows[:, :, columns] = np.eye(columns.size)
        sides = rows if self._ridge else rows[:, :, -1:]
        solved = sides / block if columns.size == 1 else np.linalg.solve(block, sides)
        falls = np.einsum("ijk,ijk->ik", sides, solved)
        if self._ridge:
            diagonal = self._swept.diagonal(axis1=1, axis2=2)[chains, :-1] * ~move[self._term_of]
            ranks += self._ridge * np.vecdot(held, diagonal - falls[:, :-1])
        return self._values(self._swept[chains, -1, -1] - falls[:, -1], ranks, moved @ self.surcharges)

    def take(self, move: BoolArray, chains: IntArray, value: FloatArray) -> None:
        if chains.size:
            for term in np.flatnonzero(move):
                sweep_several(self._swept, chains, self._columns[term])
            super().take(move, chains, value)

    def sweep(self, moves: TermMoves) -> FloatArray:
        for _ in range(self.exchanges):
            self.exchange()
        return super().sweep(self.thinned(moves))

    def thinned(self, moves: TermMoves) -> TermMoves:
        """Leave out most moves of terms that `exchange` serves, if these are far more than a model holds."""
        if not self.exchanges:
            return moves
        chances = np.ones(self.surcharges.size)
        chances[self._term_of[self._exchangeable]] = 2 * self.exchanges / self._exchangeable.sum()
        kept = self._generator.random(chances.size) < chances
        return [pair for pair in moves if kept[pair[0]].any()]

    @np.errstate(all="ignore")
    def exchange(self) -> None:
        """In each chain drop a term at random, and draw its replacement, itself included, by the weights.

        At a limit on the number of terms no single term can be added, and a swap chosen blindly seldom
        names both a term that is held and a good successor. This step weighs all successors at once.
        """
        self._clock.check()
        term_of, generator = self._term_of, self._generator
        choices = self.masks[:, term_of] & self._exchangeable
        chains = np.flatnonzero(choices.any(axis=1))
        going = (choices[chains] * (1 + generator.random((chains.size, term_of.size)))).argmax(axis=1)
        sweep(self._swept, chains, going)
        self.masks[chains, term_of[going]] = False
        masks, each = self.masks[chains], np.arange(chains.size)
        held, diagonal = masks[:, term_of], self._swept.diagonal(axis1=1, axis2=2)[chains]
        pivots, ranks = diagonal[:, :-1], self._ranks_of(chains)[:, None] + np.ones(term_of.size)
        if self._ridge:
            own = np.argsort(~held, axis=1)[:, : held.sum(axis=1).max(initial=0)]
            coefficients = self._swept[chains[:, None], own, :-1] * held[each[:, None], own, None]
            ranks -= self._ridge * (np.einsum("ijk,ijk->ik", coefficients, coefficients) + 1) / pivots
        rss = diagonal[:, -1:] - self._swept[chains, -1, :-1] ** 2 / pivots
        possible = self._exchangeable & ~held & ~reached(masks, self._rules.excludes)[:, term_of]
        surcharges = (masks @ self.surcharges)[:, None] + self.surcharges[term_of]
        values = np.full(possible.shape, np.inf)
        values[possible] = self._values(rss[possible], ranks[possible], surcharges[possible])
        # The largest of the log weights plus Gumbel noise is a draw in proportion to the weights.
        coming = (generator.gumbel(size=values.shape) - values / 2).argmax(axis=1)
        coming = np.where(values[each, coming] < np.inf, coming, going)
        sweep(self._swept, chains, coming)
        self.masks[chains, term_of[coming]] = True
        self.value[chains] = values[each, coming]

    @np.errstate(all="ignore")
    def redraw(self, terms: IntArray) -> None:
        """Propose new choices for some terms: take them all, and then draw each in turn given the others.

        Of a full set of one-hot columns, those that a model lacks share one baseline. Models with different
        baselines may fit equally well, but single steps lead from one to another only by way of the model
        with every column, which is seldom drawn. This is a Metropolis-Hastings step across that gap.
        No rule may bear on the terms.
        """
        everyone, old, old_value = np.arange(self.count), self.masks.copy(), self.value.copy()
        singles = self._generator.permutation(terms)[:, None] == np.arange(old.shape[1])
        # Adding the terms in reverse order retraces the draws that would have proposed the old model.
        log_ratio = np.zeros(self.count)
        for single in singles[::-1]:
            held, moved = self.masks[:, single][:, 0], self.after(single, everyone)
            log_ratio += np.log(
                np.where(held, 1 - chance_to_move(self.value, moved), chance_to_move(moved, self.value))
            )
            self.take(single, np.flatnonzero(~held), moved[~held])
        for single in singles:
            chance = self.step(single)
            log_ratio -= np.log(np.where(self.masks[:, single][:, 0], 1 - chance, chance))
        log_ratio += (old_value - self.value) / 2
        accepted = log_ratio > -self._generator.exponential(size=self.count)
        self.move_to(np.where(accepted[:, None], self.masks, old))

    def _ranks_of(self, chains: IntArray) -> FloatArray:
        negated_inverse = self._swept.diagonal(axis1=1, axis2=2)[chains, :-1]
        return np.asarray(np.vecdot(self.masks[chains][:, self._term_of], 1 + self._ridge * negated_inverse))

    @np.errstate(all="ignore")
    def _values(self, rss: FloatArray, ranks: FloatArray, surcharges: FloatArray) -> FloatArray:
        k = self._other_k + np.rint(ranks).astype(np.intp)
        value = self._scorer.values(self._llf(rss), k) + surcharges
        valid = np.isfinite(value)
        self.met_failures |= not valid.all()
        return np.where(valid, value, np.inf)


def _is_exact(scorer: Scorer, rules: Rules, cross: FloatArray) -> bool:
    """Tell whether every model is least squares on its terms' own columns, and none fits too closely."""
    engine, design = scorer.engine, scorer.design
    if not engine.least_squares or engine.sampled or scorer.criterion.penalised is None:
        return False
    if len(design.blocks) != len(design.terms):
        return False  # Some term is coded in more than one way.
    if scorer((rules.keep | rules.free)[None]).status[0] & ~Status.NO_SCORE:
        return False
    least_rss = swept(cross, np.arange(len(cross)) < len(cross) - 1)[-1, -1]
    return bool(least_rss > _SAFE_EIGENVALUE * cross[-1, -1])
