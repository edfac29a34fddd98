"""The bias of the winner's log likelihood, with the search counted in.

A resample comes from a world in which every estimated effect is real, so its search has more to find
than the user's had: on noise the bootstrap overstates the bias by a quarter. A subsample drawn without
replacement is a sample from the true world, and the rows that it leaves out are new data. So the
winner's log likelihood on its own units, less that on the others scaled to as many units, is exactly
unbiased for the same selection on a sample of that size, whatever the truth is. Leaving out more
keeps the estimate from hanging on a few close calls, and leaving out less keeps that size near n.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aicext._utils.types import FloatArray
from aicext.errors import FitError
from aicext.inference.bootstrap.reselection import Reselector, Winner
from aicext.mell.candidates import Candidates
from aicext.mell.curvature import ruled_out
from aicext.mell.eic import drawn_rows
from aicext.mell.replicates import unusable
from aicext.mell.units import FitWithUnits, Units
from aicext.ranking.problem import CandidateGroup


@dataclass(frozen=True)
class Plan:
    """What the data's winner decides.

    Attributes
    ----------
    baseline : ndarray
        Its log likelihood of each row. Any fixed values cancel on average, and these take most of the
        noise with them.
    share : float
        The share of the units that a subsample leaves out.
    """

    baseline: FloatArray
    share: float

    @classmethod
    def of(cls, part: CandidateGroup, winner: Winner, units: Units) -> Plan:
        """Leave out a third, or as little as a tenth where a smaller sample would have much more bias."""
        (fit,) = Candidates(part.fits).fitted(winner.mask[None])
        # With random regressors the bias grows as 1 / (1 - 2(k + 1)/n). These odds add about a tenth to it.
        size = units.freq.sum() if units.clusters is None else units.count
        odds = np.clip(0.1 * (size / (2 * winner.k + 2) - 1), 1 / 9, 1 / 2)
        return cls(part.common_order(fit.model.loglikeobs(fit.params) + part.row_jacobian), odds / (1 + odds))


def optimisms(
    reselect: Reselector, units: Units, plan: Plan, rng: np.random.Generator, reps: int
) -> FloatArray:
    """Repeat the selection on subsamples, and return each winner's optimism; NaN for a failure."""
    counts, ratios = subsamples(units, plan.share, rng, reps)
    winners = {rep: winner for rep, winner in enumerate(reselect(counts)) if isinstance(winner, Winner)}
    values = np.full(reps, np.nan)
    for place, part in enumerate(reselect.problem.parts):
        own = {rep: winner for rep, winner in winners.items() if winner.part == place}
        if own:
            won = np.array(list(own))
            terms = _row_terms(reselect, part, list(own.values()), part.own_order(counts[won]))
            signs = counts[won] - ratios[won, None] * (units.freq - counts[won])
            with np.errstate(invalid="ignore"):
                values[won] = np.vecdot(signs, part.common_order(terms + part.row_jacobian) - plan.baseline)
    return values


def subsamples(
    units: Units, share: float, rng: np.random.Generator, reps: int
) -> tuple[FloatArray, FloatArray]:
    """Return the row counts of each subsample, and the ratio of the units in it to those left out."""
    freq, copies = units.freq, round(units.freq.sum())
    if units.clusters is None and drawn_rows(units) != copies:
        out = rng.binomial(freq.astype(np.int64), share, (reps, freq.size))
        return freq - out, copies / out.sum(axis=1) - 1
    total = copies if units.clusters is None else units.count
    left_out = max(round(total * share), 1)
    kept = rng.permuted(np.tile(np.arange(total) >= left_out, (reps, 1)), axis=1).astype(np.float64)
    if units.clusters is None:
        counts = np.add.reduceat(kept, (np.cumsum(freq) - freq).astype(np.intp), axis=1)
    else:
        counts = kept[:, units.clusters] * freq
    return counts, np.full(reps, total / left_out - 1)


def _row_terms(
    reselect: Reselector, part: CandidateGroup, winners: Sequence[Winner], counts: FloatArray
) -> FloatArray:
    """Return the log likelihood of every row under each winner's fit to its counts; NaN where it fails."""
    terms, unfitted = np.full(counts.shape, np.nan), defaultdict(list)
    for rep, winner in enumerate(winners):
        if winner.params is None:
            unfitted[winner.mask.tobytes()].append(rep)
        else:
            terms[rep] = reselect.row_terms(winner)
    for reps in unfitted.values():
        try:
            (fit,) = Candidates(part.fits).fitted(winners[reps[0]].mask[None])
        except FitError:
            continue
        terms[reps] = _terms(FitWithUnits(fit, Units(fit.model.freq)), counts[reps])
    return terms


def _terms(case: FitWithUnits, counts: FloatArray) -> FloatArray:
    model = case.model
    with np.errstate(all="ignore"):
        maxima = model.maximize(counts=counts)
        terms = model.loglikeobs(maxima.params)
        lost = unusable(
            case,
            maxima,
            lambda fit: bool(
                ruled_out(model, maxima.params[fit], counts[fit], case.terms - terms[fit]).any()
            ),
        )
    return np.where(lost[:, None], np.nan, terms)
