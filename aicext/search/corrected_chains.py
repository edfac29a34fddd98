"""Chains that move on a surrogate of the likelihood, and are corrected by one fit after many moves.

A run of Gibbs steps on the surrogate, in an order that is as likely as its reverse, is a reversible proposal.
Accepting it with probability min(1, r' / r), where r is a model's true weight over its weight under the
surrogate, leaves the true weights exactly invariant. So the surrogate decides only how fast the chains mix.

References
----------
Liu (2001). Monte Carlo Strategies in Scientific Computing, section 9.4: the surrogate transition method.
Christen and Fox (2005). Markov chain Monte Carlo using an approximation. Journal of Computational and
Graphical Statistics 14, 795-810.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.matrices import exceeds
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.surrogate import Surrogate
from aicext.mle.quadratic import Quadratic
from aicext.search.chains import FittedChains, TermMoves, chance_to_move
from aicext.search.protocol import Clock
from aicext.search.rules import Rules
from aicext.search.scoring import Scorer
from aicext.search.swept_chains import SweptChains

_CHAINS = 128
_UNCORRECTED_SWEEPS = 2
_SCOUTS = 6
_TUNING_SWEEPS = 8
_LEAST_ACCEPTANCE, _MOST_ACCEPTANCE = 0.4, 0.8
_SWEEPS_PER_AUDIT = 8
_CHAINS_AUDITED = 2
_REDRAWS = 3
_WIDEST_FIT = 300
_LEAST_EIGENVALUE = 1e-9  # Of a correlation matrix that is to be inverted.


class CorrectedChains(FittedChains):
    """Their masks and values are those of true fits. The `guessing` chains propose where they go next."""

    def __init__(
        self,
        scorer: Scorer,
        rules: Rules,
        clock: Clock,
        generator: np.random.Generator,
        guessing: SweptChains,
    ) -> None:
        super().__init__(scorer, rules, clock, generator)
        self.count = guessing.count = min(max(self.count, _CHAINS), guessing.count)
        self._guessing, self._sweeps, self._runs = guessing, 0, 1
        self._distrusted = np.zeros(rules.keep.size, dtype=bool)
        self._dependent_sets = _dependent_sets(scorer, rules.free & ~self.ruled)
        self._totals = np.zeros((self.count, rules.keep.size))
        # For the regression of the surrogate's errors on the terms that a proposal changes.
        self._changes: list[FloatArray] = []
        self._errors: list[FloatArray] = []

    def sweep(self, moves: TermMoves) -> FloatArray:
        tuning = self._sweeps < _TUNING_SWEEPS
        if self._sweeps == 0:
            self._warm_up(moves)
        if tuning or self._sweeps % _SWEEPS_PER_AUDIT == 0:
            self._audit(self._guessing.thinned(moves))
        self._sweeps += 1
        estimates = super().sweep([pair for pair in moves if self._distrusted[pair[0]].any()])
        moves = self._guessing.thinned(moves)
        trusted = self._shuffled([pair for pair in moves if not self._distrusted[pair[0]].any()])
        runs = blocks(len(trusted), -(-len(trusted) // self._runs))
        acceptance = [self._run(trusted[run], estimates, tuning) for run in self._in_time(list(runs))]
        if tuning and acceptance:
            self._tune(float(np.mean(acceptance)))
        self._totals += estimates
        return estimates

    def _warm_up(self, moves: TermMoves) -> None:
        """Begin without corrections, which far from the good models would refuse nearly every proposal.

        That takes the chains to where the surrogate is best. So a few go by fits instead: if they find good
        models that the surrogate misses, the chains will be seen to disagree.
        """
        scouts = FittedChains(self._scorer, self._rules, self._clock, self._generator)
        # The odd chains are those that start at random.
        guessing, scouting = self._guessing, np.arange(1, self.count, 2)[:_SCOUTS]
        scouts.count, scouts.most_seconds_per_sweep = scouting.size, self.most_seconds_per_sweep
        guessing.place(self.masks)
        scouts.place(self.masks[scouting])
        for _ in range(_UNCORRECTED_SWEEPS):
            guessing.sweep(moves)
            scouts.sweep(guessing.thinned(moves))
        masks = guessing.masks.copy()
        masks[scouting] = scouts.masks
        self.place(np.where(np.isfinite(self.values_of(masks))[:, None], masks, self.masks))

    def _shuffled(self, moves: TermMoves) -> TermMoves:
        return [moves[place] for place in self._generator.permutation(len(moves))]

    def _run(self, moves: TermMoves, estimates: FloatArray, tuning: bool) -> float:
        """Propose by these moves, accept or refuse, and write their terms' `estimates`. Return the rate.

        The estimate is whether a chain now holds the term, less the luck of the term's last draw: what was
        drawn minus its chance. That has mean 0 whatever the surrogate, and it cancels most of the noise.
        """
        guessing = self._guessing
        guessing.move_to(self.masks)
        first_guess, terms = guessing.value.copy(), np.any([single for single, _ in moves], axis=0)
        for single, _ in moves:
            guessing.step(single)
        steps: list[Callable[[], object]] = [partial(guessing.step, joint) for _, joint in moves]
        steps += [guessing.exchange] * -(-guessing.exchanges // self._runs)
        # A redraw is costly, so it is kept for the term on which the chains have differed most.
        slowest = self._totals.std(axis=0).argmax()
        sets = [each for each in self._dependent_sets if slowest in each]
        steps += [partial(guessing.redraw, each) for each in sets[:1]] * -(-_REDRAWS // self._runs)
        for place in self._generator.permutation(len(steps)):
            steps[place]()
        for single, _ in self._shuffled(moves):
            estimates[:, single] = guessing.draw(single) - guessing.masks[:, single]
        value = self.values_of(guessing.masks)
        with np.errstate(invalid="ignore"):
            error = (value - guessing.value) - (self.value - first_guess)
        accepted = (value < np.inf) & (error < 2 * self._generator.exponential(size=self.count))
        if tuning:
            known = np.isfinite(error)
            self._changes.append(guessing.masks[known].astype(np.float64) - self.masks[known])
            self._errors.append(error[known] + self._changes[-1] @ guessing.surcharges)
        self.masks[accepted], self.value[accepted] = guessing.masks[accepted], value[accepted]
        estimates[:, terms] += self.masks[:, terms]
        return float(accepted.mean())

    def _tune(self, acceptance: float) -> None:
        """Shorten the runs if few are accepted, and charge each term for the error that goes with it."""
        if acceptance < _LEAST_ACCEPTANCE:
            self._runs = min(2 * self._runs, self._distrusted.size)
        elif acceptance > _MOST_ACCEPTANCE:
            self._runs = max(self._runs // 2, 1)
        changes, errors = np.concatenate(self._changes), np.concatenate(self._errors)
        # The weights keep a few gross errors from deciding, and the ridge keeps rare changes from it.
        weighted = changes.T / (1 + np.abs(errors - changes @ self._guessing.surcharges) / 4)
        ridge = 2 * np.eye(changes.shape[1])
        self._guessing.surcharges[:] = np.linalg.solve(weighted @ changes + ridge, weighted @ errors)

    def _audit(self, moves: TermMoves) -> None:
        """Fit some moves that the surrogate all but forbids, and distrust the terms of which it is wrong.

        The correction cannot mend what is never proposed, such as the swap of a strong term for its log.
        The moves of a distrusted term are decided by fits from then on.
        """
        guessing, trials = self._guessing, []
        guessing.place(self.masks)
        for single, joint in moves:
            for move in () if self._distrusted[single].any() else (single, joint):
                chains = self._generator.choice(self.count, _CHAINS_AUDITED, replace=False)
                chains = chains[self._rules.allows(self.masks[chains] ^ move)]
                guessed = chance_to_move(guessing.value[chains], guessing.after(move, chains))
                trials += [
                    (single, chain, self.masks[chain] ^ move, chance)
                    for chain, chance in zip(chains, guessed, strict=True)
                    if chance < 0.01
                ]
        if trials:
            terms, chains, masks, guessed = map(np.array, zip(*trials, strict=True))
            true = chance_to_move(self.value[chains], self.values_of(masks))
            wrong: BoolArray = true > np.maximum(20 * guessed, 0.01)
            self._distrusted |= terms[wrong].any(axis=0)


def _dependent_sets(scorer: Scorer, free: BoolArray) -> list[IntArray]:
    """Return the free terms of each linear dependence among the columns, such as a set of one-hot columns.

    The moves with partners serve a dependence of three terms or fewer. A long one may only show that there
    are more columns than rows.
    """
    term_of = scorer.term_of_column
    vectors = scorer.engine.factor(np.arange(term_of.size)).null_vectors().T
    sets = (np.unique(term_of[(vector != 0) & free[term_of]]) for vector in vectors)
    return [terms for terms in sets if 3 < terms.size < scorer.engine.n_rows / 2]


def wald_surrogate(scorer: Scorer, rules: Rules) -> Surrogate | None:
    """Return the quadratic that the widest model's estimates and their covariance describe, if any.

    It needs no derivatives from the engine, so it serves mixed models and those with several predictors.
    """
    engine, widest = scorer.engine, scorer.code(np.ones((1, rules.keep.size), dtype=bool))
    if not 0 < len(engine.coefficient_names) <= min(engine.n_rows / 3, _WIDEST_FIT):
        return None
    estimates = engine.estimates(widest)
    (cov,), (params,) = estimates.cov, estimates.params
    if estimates.names != engine.coefficient_names or not (cov.diagonal() > 0).all():
        return None
    units = np.outer(*[cov.diagonal() ** -0.5] * 2)
    if not exceeds((cov * units)[None], _LEAST_EIGENVALUE)[0]:
        return None
    quadratic = Quadratic(params, np.zeros_like(params), np.linalg.inv(cov * units) * units)
    return Surrogate.of_quadratic(quadratic, scorer.score(widest).llf[0])
