"""Measure the bias of a problem's candidates, for the criteria that rank by llf less a measured bias."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from aicext._utils.random import fixed_seed
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.criteria import Criterion
from aicext.engines.protocol import CandidateSet
from aicext.errors import abridged, warn
from aicext.mell.candidates import Candidates
from aicext.mell.evaluation import EvaluationRows
from aicext.mell.methods import METHODS, BiasMethod
from aicext.mell.units import BiasEstimate, ResamplingOptions
from aicext.ranking.group import CandidateGroup
from aicext.ranking.problem import Problem
from aicext.search.enumerate import RuledSearch

_EXPLAINED_IN_FULL = 20


def candidates_of(group: CandidateGroup) -> Candidates:
    """Return a group's candidates in the order, and on the response scale, that the whole problem shares."""
    return Candidates(group.candidates, group.order, group.row_jacobian if group.transformed else None)


def evaluation_rows(
    problem: Problem, groups: Sequence[CandidateGroup], clusters: IntArray | None = None
) -> EvaluationRows:
    """Return a problem's rows and units, or refuse if the bias of `groups` cannot be measured.

    `clusters` take the place of the problem's own.
    """
    clusters = problem.clusters if clusters is None else clusters
    return EvaluationRows.of(problem.groups[0].candidates, clusters, list(map(candidates_of, groups)))


@dataclass(frozen=True, eq=False)
class MeasuredBias:
    """The penalty of a measured criterion, tied to a problem's rows, units and seed.

    Attributes
    ----------
    name : str
        The criterion's, which is not the method's for the design-based AIC.
    widest : sequence of (Candidates, ndarray of bool)
        The candidates that decide which rows "loo" can score, on the data and again on each resample.
    """

    name: str
    method: BiasMethod
    groups: tuple[CandidateGroup, ...]
    widest: Sequence[tuple[Candidates, BoolArray]]
    rows: EvaluationRows
    options: ResamplingOptions
    _warned: set[CandidateGroup] = field(default_factory=set)

    @property
    def notes(self) -> tuple[str, ...]:
        """What is assumed independent, and which rows are left out."""
        return self.rows.independence, *self.rows.left_out()

    def __call__(
        self, fits: CandidateSet, masks: BoolArray, counts: FloatArray | None
    ) -> tuple[FloatArray, dict[int, str]]:
        """Return what to take off each candidate's llf, and by position why some have no estimate."""
        group = next(group for group in self.groups if group.candidates is fits)
        rows, options, on_data = self.rows, self.options, counts is None
        if counts is not None:
            rows = rows.resampled(group.common_order(counts)).predictable_by(self.widest)
            # The resamples are shared out among the workers already.
            options = replace(options, n_jobs=1)
        measured = rows.measure(candidates_of(group), masks, self.method, options)
        plain = "" if rows.units.sampled else ' To rank them all, use "aicc".'
        missing: dict[int, str] = {}
        for place, estimate in measured.doubtful.items():
            if estimate.reason:
                # A full explanation takes a refit, which thousands of failures should not wait for.
                in_full = on_data and len(missing) < _EXPLAINED_IN_FULL
                brief = f"No estimate, because {estimate.reason}. Try a smaller model."
                remarks = self._remarks(group, masks[place], estimate) if in_full else brief
                missing[place] = f'criterion="{self.name}": {remarks}{plain}'
            elif on_data and not self._warned:
                self._warn(group, masks[place], estimate)
        return measured.value + measured.unscored_llf, missing

    def _remarks(self, group: CandidateGroup, mask: BoolArray, estimate: BiasEstimate) -> str:
        return " ".join(self.rows.remarks(candidates_of(group), mask, self.method, estimate))

    def _warn(self, group: CandidateGroup, mask: BoolArray, estimate: BiasEstimate) -> None:
        """Warn of the first doubtful estimate, since a search may meet thousands like it."""
        self._warned.add(group)
        # Only a group of one candidate has a name that a mask alone can be traced to.
        name = (
            group.names[0]
            if group.names and len(group.names) == 1
            else group.candidates.describe(mask[None])[0]
        )
        warn(
            f'criterion="{self.name}" for {abridged(group.prefix + name + group.suffix)!r}: '
            f"{self._remarks(group, mask, estimate)} Other candidates may share this; see .bias()."
        )


def measured_bias(problem: Problem) -> MeasuredBias:
    """Return what measures the bias for a problem's criterion, or refuse if that cannot be done."""
    criterion, groups = problem.criterion, problem.groups
    assert criterion.bias_method is not None
    method, rows = METHODS[criterion.bias_method], evaluation_rows(problem, groups)
    problem.check_units()
    method.check(rows.units)
    widest = [(candidates_of(group), _widest(group, criterion)) for group in groups if method.predicts]
    rows = rows.predictable_by(widest)
    for remark in rows.left_out():
        warn(remark)
    options = ResamplingOptions(rng=fixed_seed(problem.rng), n_jobs=problem.n_jobs)
    return MeasuredBias(criterion.name, method, groups, widest, rows, options)


def _widest(group: CandidateGroup, criterion: Criterion) -> BoolArray:
    """Return the candidates that decide which rows can be predicted, before a search has chosen any."""
    widest = group.search.widest(group.scorer(criterion))
    if not isinstance(group.search, RuledSearch):
        return widest
    # Where the widest has too many columns to predict anything, each term alone still shows its rare levels.
    rules = group.search.rules
    return np.concatenate([widest, group.candidates.code(rules.closure[rules.free] | rules.keep)])
