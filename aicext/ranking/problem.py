"""A selection as a value that can be solved again, and the ranking that solving it gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aicext._utils.linalg import unique_rows
from aicext._utils.types import BoolArray, FloatArray, IntArray, Seed
from aicext.criteria import akaike_weights
from aicext.design import Design, Portable, Term
from aicext.engines.protocol import CandidateSet
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError, abridged
from aicext.mle.status import StatusArray, describe, failed
from aicext.search.enumerate import GivenCandidates
from aicext.search.protocol import Search, SearchResult
from aicext.search.scoring import Criterion, Scorer, best_first

if TYPE_CHECKING:
    from aicext.ranking.measuring import MeasuredBias


@dataclass(frozen=True)
class Resample:
    """Counts that replace the frequency weights, or a simulated response, in the first part's row order."""

    counts: FloatArray | None = None
    endog: FloatArray | None = None


@dataclass(frozen=True, eq=False)
class CandidateGroup:
    """The candidates of a problem that share a response and a model.

    Attributes
    ----------
    places : int or ndarray of int
        Where the part, or each listed candidate, stood in the user's input. It breaks ties.
    names : sequence of str or None
        The labels of listed candidates; without them, formulas are the labels.
    prefix, suffix : str
        Put around each label, to tell apart the parts of a merged selection.
    transformed : bool
        Whether the Jacobian of the left side is added, because rivals have other left sides.
    order : ndarray of int or None
        This part's rows in the first part's order, if that differs.
    """

    fits: CandidateSet
    search: Search
    places: int | IntArray = 0
    names: Sequence[str] | None = None
    prefix: str = ""
    suffix: str = ""
    transformed: bool = False
    order: IntArray | None = None

    @property
    def regressors(self) -> Regressors:
        """The columns and the other values per row, in the first group's order."""
        return self.fits.regressors(self.order)

    def own_order(self, values: np.ndarray) -> np.ndarray:
        """Rearrange one value per row, along the last axis, from the first part's order to this one's."""
        return values if self.order is None else values[..., np.argsort(self.order)]

    def common_order(self, values: np.ndarray) -> np.ndarray:
        """Undo `own_order`."""
        return values if self.order is None else values[..., self.order]

    @cached_property
    def jacobian(self) -> float:
        """What brings this part's log likelihoods to the scale of the untransformed response."""
        return self.fits.jacobian_sum() if self.transformed else 0.0

    @cached_property
    def row_jacobian(self) -> FloatArray:
        """Each row's share of `jacobian`, not times its frequency."""
        return self.fits.jacobian() if self.transformed else np.zeros(len(self.fits.observations.response))

    def scorer(self, criterion: Criterion, resample: Resample | None = None) -> Scorer:
        """Return the scorer of this part's candidates."""
        counts, endog = (None, None) if resample is None else (resample.counts, resample.endog)
        counts = None if counts is None else self.own_order(counts)
        endog = None if endog is None else self.own_order(endog)
        resampled = counts is not None and self.transformed
        jacobian = float(self.row_jacobian @ counts) if resampled and counts is not None else self.jacobian
        return Scorer(self.fits, criterion, counts, endog, jacobian)

    def labels(self, found: SearchResult, items: IntArray) -> Sequence[str]:
        """Name some of the candidates that this part's search found."""
        if self.names is None:
            labels = self.fits.describe(found.scored.masks[items])
        else:
            labels = [self.names[item] for item in items]
        return (
            [self.prefix + label + self.suffix for label in labels] if self.prefix or self.suffix else labels
        )


def clusters_implied_by(parts: Sequence[CandidateGroup]) -> IntArray | None:
    """Return the units that the parts' ``cov_type`` names, in the first part's order, or raise if unclear."""
    found = [(part, part.fits.implied_clusters()) for part in parts]
    named = [pd.factorize(part.common_order(codes))[0] for part, codes in found if codes is not None]
    if any(not np.array_equal(codes, named[0]) for codes in named):
        raise AicextError(
            "The candidates' standard errors are clustered by different groups. Say which are the "
            "independent units, with cluster=."
        )
    return named[0] if named else None


@dataclass(frozen=True, eq=False)
class Problem:
    """Candidates, a criterion and the way to search.

    Attributes
    ----------
    clusters : ndarray of int or None
        The independent unit of each row of the first part, as codes from 0.
    merged : bool
        Whether the parts come from several selections, so that a model found twice counts once.
    narrowed_from : Problem or None
        For the leaders of a selection, the whole selection that a bootstrap must repeat.
    partial : bool
        Whether the listed candidates are only some of those that were considered.
    unscored : tuple of (str, str)
        The label of each fitted result that has no valid score, and so is in no part, with the reason.
    """

    parts: tuple[CandidateGroup, ...]
    criterion: Criterion
    clusters: IntArray | None = None
    rng: Seed = None
    n_jobs: int | None = None
    progress: bool | None = None
    merged: bool = False
    narrowed_from: Problem | None = None
    partial: bool = False
    unscored: tuple[tuple[str, str], ...] = ()
    measured_bias: MeasuredBias | None = None

    def scorer(self, part: CandidateGroup, resample: Resample | None = None) -> Scorer:
        """Return the scorer of one group's candidates, on the data or on a resample."""
        return replace(part.scorer(self.criterion, resample), bias_of=self.measured_bias)

    @property
    def sampled(self) -> bool:
        """Whether the rows have sampling weights."""
        return self.parts[0].fits.sampled

    @property
    def bias_notes(self) -> tuple[str, ...]:
        """What a summary should say of a measured criterion."""
        return () if self.measured_bias is None else self.measured_bias.notes

    def check_units(self) -> None:
        """Refuse to take rows for independent where a ``cov_type`` says that they are not."""
        if self.clusters is None:
            clusters_implied_by(self.parts)

    def solve(
        self, resample: Resample | None = None, known: Sequence[SearchResult | None] | None = None
    ) -> Ranking:
        """Search and rank, on the data or on a resample.

        `known` holds, by part, what an earlier search of the same rows found and need not be fitted again.
        """
        progress = self.progress if resample is None else False
        found, jacobians = [], []
        for part, earlier in zip(self.parts, known or [None] * len(self.parts), strict=True):
            scorer = self.scorer(part, resample)
            jacobians.append(scorer.jacobian)
            if earlier is None:
                found.append(part.search.run(scorer, progress))
            else:
                found.append(replace(earlier, scored=scorer.rescore(earlier.scored)))
        return Ranking.of(self, found, np.array(jacobians))


@dataclass(frozen=True, eq=False)
class Ranking(Portable):
    """The candidates with a valid score, best first. A *row* is a place in this order.

    Attributes
    ----------
    found : tuple of Found
        What each part's search found, failures included.
    part, item : ndarray of int
        Each row's part, and its position in what that part found.
    llf : ndarray
        Including the Jacobian.
    """

    problem: Problem
    found: tuple[SearchResult, ...]
    part: IntArray
    item: IntArray
    llf: FloatArray
    k: IntArray
    status: StatusArray
    value: FloatArray

    @classmethod
    def of(cls, problem: Problem, found: Sequence[SearchResult], jacobians: FloatArray) -> Ranking:
        """Rank what the searches found, or raise if no candidate has a valid score."""
        scored = [one.scored for one in found]
        part = np.repeat(np.arange(len(scored)), [len(one) for one in scored])
        item = np.concatenate([np.arange(len(one)) for one in scored])
        places = np.concatenate(
            [np.broadcast_to(each.places, len(one)) for each, one in zip(problem.parts, scored, strict=True)]
        )
        k = np.concatenate([one.k for one in scored])
        margin = np.concatenate([one.margin for one in scored])
        order, value = best_first(np.concatenate([one.value for one in scored]), k, places, margin=margin)
        llf = (np.concatenate([one.llf for one in scored]) + jacobians[part])[order]
        status = np.concatenate([one.status for one in scored])[order]
        ranking = cls(problem, tuple(found), part[order], item[order], llf, k[order], status, value)
        if len(ranking) == 0:
            raise AicextError(f"No candidate has a valid score. {ranking.failure_examples(3)}")
        if problem.merged:
            return ranking._take(np.flatnonzero(ranking.first_twin == np.arange(len(ranking))))
        return ranking

    def __len__(self) -> int:
        return len(self.value)

    @property
    def nobs(self) -> float:
        """The n of the criterion."""
        return self.problem.parts[0].fits.nobs

    @property
    def design(self) -> Design | None:
        """The design that left out the most rows; None if all candidates were fitted elsewhere."""
        designs = (part.fits.design for part in self.problem.parts if part.fits.design is not None)
        return max(designs, key=lambda design: design.n_dropped, default=None)

    @property
    def exact(self) -> bool:
        """Whether every search proved its answer."""
        return all(one.exact for one in self.found)

    @property
    def partial(self) -> bool:
        """Whether the rows are only some of the candidates, so that weights are relative to them."""
        return self.problem.partial or not all(part.search.keeps_all for part in self.problem.parts)

    @property
    def delta(self) -> FloatArray:
        """Each row's criterion less the best."""
        return np.asarray(self.value - self.value[0])

    def within(self, delta: float) -> BoolArray:
        """Tell which rows are at most `delta` behind the best, or tie with that."""
        return np.asarray(self.delta <= delta + self.found[self.part[0]].scored.margin[self.item[0]])

    @cached_property
    def weights(self) -> FloatArray:
        """Each row's share of the evidence."""
        return akaike_weights(self.value)

    def reusable(self, criterion: Criterion) -> list[SearchResult | None]:
        """Return, by part, what was found if a search by `criterion` would find the same."""
        own = self.problem.criterion
        same = (
            criterion.penalised is not None and criterion.penalised is own.penalised and not criterion.quasi
        )
        parts = zip(self.problem.parts, self.found, strict=True)
        return [found if same or part.search.keeps_all else None for part, found in parts]

    def mask(self, row: int) -> BoolArray:
        """Return the mask that picks one row's candidate from its part's fits."""
        return np.asarray(self.found[self.part[row]].scored.masks[self.item[row]])

    def groups(self, rows: IntArray | None = None) -> Iterator[tuple[CandidateGroup, BoolArray, IntArray]]:
        """Yield each part among `rows` (default all), its masks, and their positions in `rows`."""
        for part, found, items, positions in self._by_part(rows):
            yield part, found.scored.masks[items], positions

    def _by_part(
        self, rows: IntArray | None
    ) -> Iterator[tuple[CandidateGroup, SearchResult, IntArray, IntArray]]:
        parts, items = (self.part, self.item) if rows is None else (self.part[rows], self.item[rows])
        for index in np.flatnonzero(np.bincount(parts)):
            positions = np.flatnonzero(parts == index)
            yield self.problem.parts[index], self.found[index], items[positions], positions

    def labels(self, rows: IntArray | None = None) -> Sequence[str]:
        """Return the label or formula of `rows` (default all)."""
        labels = np.empty(len(self if rows is None else rows), dtype=object)
        for part, found, items, positions in self._by_part(rows):
            labels[positions] = part.labels(found, items)
        return list(labels.tolist())

    def notes(self, rows: IntArray | None = None) -> Sequence[str]:
        """Return what is doubtful about each of `rows` (default all)."""
        chosen = np.arange(len(self)) if rows is None else rows
        notes = np.empty(len(chosen), dtype=object)
        for part, found, items, positions in self._by_part(rows):
            status = self.status[chosen[positions]]
            words = [(describe(flags), *part.fits.notes) for flags in range(status.max() + 1)]
            notes[positions] = np.array(["; ".join(filter(None, each)) for each in words], dtype=object)[
                status
            ]
            for place in np.flatnonzero(np.isin(items, list(found.scored.reasons))):
                own = (notes[positions[place]], found.scored.reasons[items[place]])
                notes[positions[place]] = "; ".join(filter(None, own))
        for position in np.flatnonzero(self.first_twin[chosen] != chosen):
            (twin,) = self.labels(self.first_twin[chosen[[position]]])
            notes[position] = "; ".join(filter(None, [notes[position], f"the same model as {twin!r}"]))
        return list(notes.tolist())

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms of all parts, the intercept among them."""
        return tuple(dict.fromkeys(term for part in self.problem.parts for term in part.fits.written))

    def term_masks(self, rows: IntArray | None = None) -> BoolArray:
        """Return which `terms` each of `rows` (default all) holds."""
        masks = np.zeros((len(self if rows is None else rows), len(self.terms)), dtype=bool)
        place = {term: column for column, term in enumerate(self.terms)}
        for part, own, positions in self.groups(rows):
            if len(self.problem.parts) == 1 and part.fits.terms == self.terms:
                return part.fits.term_masks(own)
            columns = np.array([place[term] for term in part.fits.terms], dtype=np.intp)
            masks[np.ix_(positions, columns)] = part.fits.term_masks(own)
        return masks

    @cached_property
    def first_twin(self) -> IntArray:
        """For each row, the first row that is the same model with the same score; mostly itself."""
        first = np.arange(len(self))
        parts = self.problem.parts
        if len(parts) == 1 and not isinstance(parts[0].search, GivenCandidates):
            return first
        tied = np.diff(self.value) == 0
        rows = np.flatnonzero(np.append(tied, False) | np.append(False, tied))
        if rows.size:
            kinds = [(part.fits.model_name, part.fits.left and part.fits.left.code) for part in parts]
            seen: dict[object, int] = {}
            for row, terms in zip(rows.tolist(), unique_rows(self.term_masks(rows))[1], strict=True):
                first[row] = seen.setdefault(
                    (self.value[row], self.k[row], kinds[self.part[row]], terms), row
                )
        return first

    def failures(self, most: int | None = None) -> list[tuple[str, str]]:
        """Return the label and the reason of candidates without a valid score, up to `most` a part."""
        failures = list(self.problem.unscored)
        for part, found in zip(self.problem.parts, self.found, strict=True):
            items = np.flatnonzero(failed(found.scored.status))[:most]
            if items.size:
                reasons = (found.scored.reason(item, self.nobs) for item in items)
                failures += zip(part.labels(found, items), reasons, strict=True)
        return failures

    def failure_examples(self, most: int) -> str:
        """Name the first few `failures` with their reasons, for a message."""
        examples = self.failures(most)[:most]
        return " ".join(f"{abridged(label)!r}: {reason.rstrip('.')}." for label, reason in examples)

    @property
    def n_failed(self) -> int:
        """How many candidates have no valid score."""
        return len(self.problem.unscored) + sum(int(failed(one.scored.status).sum()) for one in self.found)

    def subset(self, rows: IntArray, keeps_leaders: bool) -> Ranking:
        """Return the ranking of some rows alone, as the solution of a problem that lists them."""
        whole = self.problem
        parts, found = [], []
        for index, (part, earlier) in enumerate(zip(whole.parts, self.found, strict=True)):
            # Even an emptied part stays, since the first one fixes the order of the data's rows.
            items = np.sort(self.item[rows][self.part[rows] == index])
            scored = earlier.scored.take(items)
            places = part.places if isinstance(part.places, int) else part.places[items]
            names = None if part.names is None else [part.names[item] for item in items]
            parts.append(replace(part, search=GivenCandidates(scored.masks), places=places, names=names))
            found.append(replace(earlier, scored=scored, path=None))
        narrowed_from = (whole.narrowed_from or whole) if keeps_leaders else None
        partial = self.partial or len(rows) < len(self)
        problem = replace(
            whole, parts=tuple(parts), narrowed_from=narrowed_from, partial=partial, unscored=()
        )
        return Ranking.of(problem, found, np.array([part.jacobian for part in whole.parts]))

    def _take(self, rows: IntArray) -> Ranking:
        columns = ("part", "item", "llf", "k", "status", "value")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})
