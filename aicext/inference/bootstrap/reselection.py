"""The winners of a selection on other row counts, such as those of resamples.

An engine fits many candidates to one resample at once. Where there are only a few candidates, and few
rows, it is quicker to fit each candidate to many resamples at once. That shortcut decides only the plain
cases. Any fit that is doubtful, and any tie, is left to the problem's own engine and ranking, so the
winners are the same either way.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray
from aicext.engines.protocol import Scores
from aicext.errors import AicextError
from aicext.mell.linear import is_linear
from aicext.mle.least_squares import HARMLESS_CANCELLATION, Rounding
from aicext.mle.rowwise import Maxima, RowModel
from aicext.mle.status import Status
from aicext.ranking.group import CandidateGroup
from aicext.ranking.problem import Problem
from aicext.ranking.ranking import Ranking
from aicext.search.enumerate import AllSubsets, GivenCandidates
from aicext.search.exact.best import BestSubsets
from aicext.search.protocol import Search, SearchResult
from aicext.search.scoring import Scored, criterion_margin

_FEW = 8
_MOST_ROWS_BATCHED = 2000

_Names: TypeAlias = dict[tuple[int, int, bytes], tuple[str, BoolArray]]


@dataclass(frozen=True)
class Winner:
    """The best candidate of a ranking.

    Attributes
    ----------
    group, item : int
        A place in the problem's groups, and in what that group's search found.
    mask, terms : ndarray of bool
        What picks it from its group, and which of the ranking's terms it holds.
    separated, timed_out : bool
        Whether it has infinite estimates, and whether a search stopped before it had proved its answer.
    intact : bool
        Whether every candidate is known to have kept all its columns.
    params : ndarray or None
        Its parameters, if a regular fit has them at hand: first those of its columns, in the design's order.
    """

    group: int
    item: int
    mask: BoolArray
    label: str
    terms: BoolArray
    k: int
    separated: bool
    timed_out: bool
    intact: bool
    params: FloatArray | None = None

    @classmethod
    def of(cls, ranking: Ranking, names: _Names | None = None) -> Winner:
        """Take the first row. `names` remembers labels and terms, which are slow to work out each time."""
        group, item, mask = int(ranking.group[0]), int(ranking.item[0]), ranking.mask(0).copy()
        names, key = {} if names is None else names, (group, item, mask.tobytes())
        if key not in names:
            first = np.zeros(1, dtype=np.intp)
            names[key] = ranking.labels(first)[0], ranking.term_masks(first)[0]
        return cls(
            group=group,
            item=item,
            mask=mask,
            label=names[key][0],
            terms=names[key][1],
            k=int(ranking.k[0]),
            separated=bool(ranking.status[0] & Status.SEPARATED),
            timed_out=any(found.gap > 0 for found in ranking.search_results),
            intact=not (
                ranking.partial or any(found.scored.status.any() for found in ranking.search_results)
            ),
        )


def whole_problem(ranking: Ranking) -> Problem:
    """Return the selection that led to a ranking, with searches that look for the winner alone."""
    problem = ranking.problem.narrowed_from or ranking.problem
    return replace(problem, groups=tuple(replace(group, search=_quickest(group)) for group in problem.groups))


def _quickest(group: CandidateGroup) -> Search:
    search = group.search
    # `count` is a number of subsets, and whether that number is exact.
    if isinstance(search, AllSubsets | BestSubsets) and search.count[1] and search.space <= _FEW:
        return GivenCandidates(group.candidates.code(search.subsets))
    return replace(search, top=1, delta=None) if isinstance(search, BestSubsets) else search


@dataclass(frozen=True, eq=False)
class _BatchedModel:
    """One candidate's likelihood, to be fitted to many row counts at once."""

    model: RowModel
    start: FloatArray | None = None

    def maximize(self, counts: FloatArray) -> Maxima:
        """Fit each row of `counts`. A fit that is flagged as having no maximum is left to the engine."""
        maxima = self.model.maximize(self.start, counts=counts)
        if self._rounding is not None:
            # Where the terms of a linear fit nearly cancel, only the engine can tell whether the residuals
            # are real. The limit is so cautious that the sizes of the terms on the data serve for a resample.
            with np.errstate(all="ignore"):
                scale = np.exp(maxima.params[:, -1] * self.model.exogs[1][0, 0])
                terms = self._rounding.terms(maxima.params[:, :-1])
            residual_norm = scale * np.sqrt(counts.sum(axis=1))
            maxima.status[terms > HARMLESS_CANCELLATION * residual_norm] |= Status.NO_MAXIMUM
        return maxima

    @cached_property
    def _rounding(self) -> Rounding | None:
        model = self.model
        if not is_linear(model):
            return None
        offset, weights = (
            np.zeros(model.endog.size) if model.offset is None else model.offset,
            model.combined_weights,
        )
        joint = QRFactor.of(np.column_stack([model.exogs[0], model.endog - offset]), weights)
        return Rounding.of(joint, model.freq.sum(), model.freq.size, float(weights @ offset**2))


@dataclass(frozen=True, eq=False)
class Reselector:
    """Solves a problem on many row counts."""

    problem: Problem
    _names: _Names = field(default_factory=dict)
    # By group and item, the candidates that have plainly won before. Only their estimates differ next time.
    _plain_winners: dict[tuple[int, int], Winner] = field(default_factory=dict)

    def __call__(self, counts: FloatArray) -> list[Winner | str]:
        """Return the winner for each row of `counts`, or the reason that there is none."""
        fitted = [
            [model.maximize(group.own_order(counts)) for model in models]
            for group, models in zip(self.problem.groups, self._few_models, strict=True)
        ]
        winners: list[Winner | str] = []
        for rep, (own, leader) in enumerate(zip(counts, self._leaders(counts, fitted), strict=True)):
            if leader in self._plain_winners:
                group, item = leader
                winners.append(replace(self._plain_winners[leader], params=fitted[group][item].params[rep]))
                continue
            winners.append(winner := self._winner(own, fitted, rep))
            if leader is not None and isinstance(winner, Winner):
                self._plain_winners[leader] = winner
        return winners

    def loglikeobs(self, winners: Sequence[Winner]) -> FloatArray:
        """Return each row's log likelihood, in its group's order, under several `params` of one candidate."""
        model = self._few_models[winners[0].group][winners[0].item].model
        return model.loglikeobs(np.array([winner.params for winner in winners]))

    def _leaders(self, counts: FloatArray, fitted: list[list[Maxima]]) -> list[tuple[int, int] | None]:
        """Return the group and item that win, where every fit is regular and there is no tie to break."""
        problem, penalised = self.problem, self.problem.criterion.penalised
        if penalised is None or not all(fitted):
            return [None] * len(counts)
        places = [(group, item) for group, own in enumerate(fitted) for item in range(len(own))]
        llf, k, status = (
            np.column_stack([getattr(each, name) for own in fitted for each in own])
            for name in ("llf", "k", "status")
        )
        jacobians = np.column_stack(
            [group.own_order(counts) @ group.row_jacobian for group in problem.groups]
        )
        llf += jacobians[:, [group for group, _ in places]]

        def criterion(llf: FloatArray) -> FloatArray:
            return np.array(list(map(penalised, llf, counts.sum(axis=1), k)))

        values = criterion(llf)
        least = values.min(axis=1, keepdims=True)
        alone = (values <= least + 2 * criterion_margin(criterion, llf, values)).sum(axis=1) == 1
        plain = alone & np.isfinite(values).all(axis=1) & ~status.any(axis=1)
        return [places[best] if ok else None for best, ok in zip(values.argmin(axis=1), plain, strict=True)]

    @cached_property
    def _few_models(self) -> list[list[_BatchedModel]]:
        return list(map(_few_models, self.problem.groups))

    def _winner(self, counts: FloatArray, fitted: list[list[Maxima]], rep: int) -> Winner | str:
        """Rank in full on one resample, without fitting again what `fitted` holds."""
        known = [
            _found(group, maxima, rep) for group, maxima in zip(self.problem.groups, fitted, strict=True)
        ]
        try:
            ranking = self.problem.solve(counts, known)
        except AicextError as error:
            return str(error)
        winner = Winner.of(ranking, self._names)
        if known[winner.group] is None or ranking.status[0] != Status.OK:
            return winner
        return replace(winner, params=fitted[winner.group][ranking.item[0]].params[rep])


def _few_models(group: CandidateGroup) -> list[_BatchedModel]:
    """Return the likelihood of each candidate, or nothing if its engine should fit them."""
    if not isinstance(group.search, GivenCandidates) or not 0 < len(group.search.masks) <= _FEW:
        return []
    fits, masks = group.candidates, group.search.masks
    if fits.design is None:
        # A result that was fitted elsewhere has no engine that could do better.
        return [_BatchedModel(fit.model, fit.params) for fit in map(fits.rowwise, masks)]
    found = fits.regression_of(masks) if fits.n_rows <= _MOST_ROWS_BATCHED else None
    if found is None:
        return []
    model, columns = found
    return [_BatchedModel(model.with_exog(model.exogs[0][:, held])) for held in columns]


def _found(group: CandidateGroup, maxima: list[Maxima], rep: int) -> SearchResult | None:
    """Return one resample's scores, or None to leave them to the engine, which tries harder."""
    if not maxima or any(each.status[rep] & Status.NO_MAXIMUM for each in maxima):
        return None
    assert isinstance(group.search, GivenCandidates)
    llf, k, status = (
        np.array([getattr(each, name)[rep] for each in maxima]) for name in ("llf", "k", "status")
    )
    return SearchResult(Scored.unranked(group.search.masks, Scores(llf, k, status)))
