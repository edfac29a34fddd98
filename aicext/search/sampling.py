"""Draw models in proportion to their Akaike weights, from a space that is too large to list.

In a *sweep* each term in turn is drawn given the others (Gibbs sampling), and then moved together with terms
that could stand in for it. Without such swaps a chain keeps whichever of two near copies it met first.
A term's importance is the mean of its conditional probabilities, which is less noisy than the share of draws
that hold it. The chains are independent, so the spread of their means gives the Monte Carlo error.

`SweptChains` score a linear model without a fit. `CorrectedChains` do the same on a surrogate of another
likelihood, and fit once a sweep. `FittedChains` serve where there is no surrogate, with a fit for each step.

References
----------
George and McCulloch (1993). Variable selection via Gibbs sampling. JASA 88, 881-889.
Gelfand and Smith (1990). Sampling-based approaches to calculating marginal densities. JASA 85, 398-409.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array

from aicext._utils.matrices import unique_rows
from aicext._utils.parallel import one_blas_thread
from aicext._utils.progress import progress_bar
from aicext._utils.types import BoolArray, FloatArray, Seed
from aicext.errors import AicextError
from aicext.search.chains import Chains, FittedChains
from aicext.search.corrected_chains import CorrectedChains, wald_surrogate
from aicext.search.counting import count_models
from aicext.search.enumerate import RuledSearch
from aicext.search.protocol import Clock, ModelSample, OutOfTime, SearchResult
from aicext.search.rules import Rules
from aicext.search.scoring import Scorer
from aicext.search.swept_chains import SweptChains

TARGET_ERROR = 0.005
"""Sampling ends once no importance has a larger standard error, so that each is good to 0.01."""

MOST_SECONDS = 120.0
"""Sampling stops then, if it has made enough sweeps for a rough answer."""

MOST_SECONDS_PER_SWEEP = 75.0
"""Slower models are refused as soon as the pace of their fits shows it, so 8 sweeps fit in 10 minutes."""

MOST_SWEEPS = 4096
_FEWEST_SWEEPS = 16
_ROUGH_SWEEPS = 8
_SWEEPS_PER_CHECK = 8
_MOST_SWEPT_COLUMNS = 1500  # Each chain holds a square matrix of this size.


@dataclass(frozen=True, eq=False)
class SampledSubsets(RuledSearch):
    """A sample of the subsets that the rules allow. Half of the chains begin at `starts`, masks of terms.

    The value of each model found is not its criterion but −2 log of how often it was drawn. Akaike weights
    made from these values are therefore the shares of the draws, which is what an average needs.
    `most_listed` is the size of the spaces that need no sample, which a refusal names.
    """

    starts: BoolArray
    rng: Seed
    most_listed: int

    keeps_all = True
    description = "a sample of all subsets"

    @one_blas_thread()
    def run(self, scorer: Scorer, progress: bool | None) -> SearchResult:
        conditionals: list[FloatArray] = []
        draws: list[BoolArray] = []
        with progress_bar("sampling models, seconds", None, progress) as advance, suppress(OutOfTime):
            # Slow sweeps are refused long before this limit, which is for the work between them.
            clock = Clock(2 * _ROUGH_SWEEPS * MOST_SECONDS_PER_SWEEP, advance)
            generator = np.random.default_rng(self.rng)
            chains = _chains_for(scorer, self.rules, self.starts[:1], clock, generator)
            chains.most_seconds_per_sweep = MOST_SECONDS_PER_SWEEP
            for conditional in self._sweeps(scorer, chains, generator):
                conditionals.append(conditional.astype(np.float32))
                draws.append(chains.masks.copy())
                if len(draws) == _ROUGH_SWEEPS:
                    clock.limit = MOST_SECONDS
                if len(draws) >= _FEWEST_SWEEPS and len(draws) % _SWEEPS_PER_CHECK == 0:
                    _, error, disagree = _estimate(conditionals)
                    if error.max() <= TARGET_ERROR and not disagree.any():
                        break
        if len(draws) < _ROUGH_SWEEPS:
            raise AicextError(
                "These models take too long to fit for a sample of them to be drawn. Narrow the search with "
                f"keep= or max_terms= to {self.most_listed:,} models or fewer, which are then listed. "
                "To use only the models held, which makes standard errors too small, call this on "
                ".confidence_set(1)."
            )
        kept = np.concatenate(draws[len(draws) // 4 :])
        # An average needs each model's covariance, so it gets fewer draws the more columns there are.
        most = int(np.clip((1 << 26) // len(scorer.design.column_names) ** 2, 1 << 12, 1 << 16))
        chosen = np.linspace(0, len(kept) - 1, min(most, len(kept))).astype(np.intp)
        masks, place = unique_rows(kept := kept[chosen])
        counts, extra = np.bincount(place), self._holding_undrawn_terms(masks)
        scored = scorer(np.concatenate([masks, extra]))
        value = -2 * np.log(counts)
        if len(extra):
            # Each weighs what its criterion says beside the most drawn model, but no more than one draw.
            behind = scored.value[len(masks) :] - scored.value[counts.argmax()]
            value = np.append(value, np.maximum(value.min() + behind, 0))
        value = np.where(np.isfinite(scored.value), value, np.inf)
        by_chain = csr_array((1 / counts[place], (place, chosen % chains.count)), (len(value), chains.count))
        weight, error, disagree = _estimate(conditionals)
        sample = ModelSample(
            weight,
            error,
            disagree,
            self._shares(),
            len(kept),
            kept.sum(axis=0),
            chains.met_failures,
            by_chain,
        )
        return SearchResult(replace(scored, value=value, margin=np.zeros_like(value)), sample=sample)

    def _holding_undrawn_terms(self, drawn: BoolArray) -> BoolArray:
        """Return the best model with each term that no draw holds, where the rules allow that.

        They weigh next to nothing. But an average then has those terms' coefficients and effects, near 0, as
        that of a list has.
        """
        masks = self.starts[0] | self.rules.closure[self.rules.free & ~drawn.any(axis=0)]
        return unique_rows(masks[self.rules.allows(masks)])[0]

    def _sweeps(self, scorer: Scorer, chains: Chains, generator: np.random.Generator) -> Iterator[FloatArray]:
        """Yield, after each sweep, every term's conditional probability in every chain."""
        rules = self.rules
        moves = _Moves(scorer, rules, generator)
        leaders = self.starts[np.arange(chains.count) % len(self.starts)]
        chains.place(_scattered(leaders, rules, moves, generator))
        # All models this far behind any one have less than e⁻¹⁰ of the weight together. A chain that stands
        # on one, or on a model without a score, is only stuck near its start, and begins again at a leader.
        hopeless = scorer(self.starts[:1]).value[0] + 2 * math.log(2) * rules.free.sum() + 20
        for sweep in range(MOST_SWEEPS):
            stuck = np.isinf(chains.value) | ((chains.value > hopeless) & (sweep >= 2))
            # Placing the chains afresh also clears the rounding error that their updates have gathered.
            if stuck.any() or sweep % 32 == 31:
                chains.place(np.where(stuck[:, None], leaders, chains.masks))
            yield chains.sweep(list(moves.sweep()))

    def _shares(self) -> FloatArray:
        """Return the share of all allowed models that hold each term; NaN if they cannot be counted."""
        rules, (total, exact) = self.rules, self.count
        shares = np.where(rules.free, np.nan, rules.keep)
        linked = np.asarray((rules.needs | rules.needs.T | rules.excludes)[:, rules.free].any(axis=1))
        for term in np.flatnonzero(rules.free & exact).tolist():
            if np.isnan(shares[term]):
                *holding, _ = rules.split(term)
                count, counted = count_models(holding[0]) if holding else (0, True)
                # The terms that no rule links to another all have the same share.
                alike = term if linked[term] else rules.free & ~linked
                shares[alike] = count / total if counted else np.nan
        return shares


def _chains_for(
    scorer: Scorer, rules: Rules, leader: BoolArray, clock: Clock, generator: np.random.Generator
) -> Chains:
    """Return the quickest kind of chains that can score these models."""
    scored, too_wide = scorer(leader), rules.free[scorer.term_of_column].sum() > _MOST_SWEPT_COLUMNS
    surrogate = (
        None if too_wide else scorer.engine.surrogate(scored.masks[0]) or wald_surrogate(scorer, rules)
    )
    if surrogate is None:
        return FittedChains(scorer, rules, clock, generator)
    guessing = SweptChains(scorer, rules, clock, generator, scored, surrogate)
    if guessing.exact:
        return guessing
    if guessing.value[0] == np.inf:
        return FittedChains(scorer, rules, clock, generator)
    return CorrectedChains(scorer, rules, clock, generator, guessing)


class _Moves:
    """Draws moves without looking at the chains. Each move undoes itself, so proposals are symmetric."""

    def __init__(self, scorer: Scorer, rules: Rules, generator: np.random.Generator) -> None:
        self._generator, self._free = generator, np.flatnonzero(rules.free)
        # Terms that need each other move together.
        self._together, self._closure = rules.closure & rules.closure.T, rules.closure & rules.free
        likeness = np.maximum(_likeness(scorer), rules.excludes)[np.ix_(self._free, self._free)]
        odds = likeness**2 / (1.05 - likeness) + 1e-12
        np.fill_diagonal(odds, 0)
        # One partner in five is any term at all, which is what a limit on the number of terms calls for.
        self._partners = 0.8 * odds / odds.sum(axis=1, keepdims=True) + 0.2 / self._free.size

    def sweep(self) -> Iterator[tuple[BoolArray, BoolArray]]:
        """Yield for each free term its own move, and a move with one or two partners."""
        for term, chances in zip(self._free, self._partners, strict=True):
            partner, third = self._generator.choice(self._free, 2, p=chances)
            kind = self._generator.random()
            joint = self._together[term] | self._together[partner]
            if kind < 0.2:
                joint |= self._together[third]
            elif kind < 0.5:
                # An interaction comes or goes with its margins, alone or in exchange for another.
                joint = self._closure[term] ^ (self._closure[partner] & (partner != term))
            yield self._together[term], joint


def _likeness(scorer: Scorer) -> FloatArray:
    """Return for each pair of terms the largest squared correlation, plain or partial, of their columns."""
    term_of = scorer.term_of_column
    centred = scorer.engine.factor(np.arange(term_of.size)).centred
    lengths = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(lengths > 0, lengths, 1.0)
    plain = unit.T @ unit
    precision = np.linalg.inv(plain + 1e-6 * np.eye(term_of.size))
    partial = precision**2 / np.outer(precision.diagonal(), precision.diagonal())
    likeness = np.zeros((len(scorer.design.terms),) * 2)
    np.maximum.at(likeness, (term_of[:, None], term_of), np.maximum(plain**2, partial))
    return likeness


def _scattered(leaders: BoolArray, rules: Rules, moves: _Moves, generator: np.random.Generator) -> BoolArray:
    """Return `leaders` with every other one replaced by an allowed model that owes nothing to the data."""
    masks = leaders.copy()
    wandering = masks[1::2]
    for move in (move for _ in range(4) for pair in moves.sweep() for move in pair):
        wandering[rules.allows(wandering ^ move) & (generator.random(len(wandering)) < 0.5)] ^= move
    return masks


def _estimate(conditionals: list[FloatArray]) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return each term's importance, its standard error, and whether the chains disagree about it.

    The first quarter of the sweeps is left out. Chains disagree if those that began at the leaders still
    differ from those that began at random, or if each keeps to a value of its own.
    """
    kept = conditionals[len(conditionals) // 4 :]
    means = sum(kept, np.zeros(kept[0].shape)) / len(kept)
    spread = means.std(axis=0, ddof=1)
    error = spread / np.sqrt(len(means))
    # The difference between two halves has twice the standard error of their mean.
    apart = np.abs(means[::2].mean(axis=0) - means[1::2].mean(axis=0))
    return (
        means.mean(axis=0).clip(0, 1),
        error,
        (apart > np.maximum(4 * 2 * error, 2 * TARGET_ERROR)) | (spread > 0.25),
    )
