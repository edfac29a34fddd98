"""The measured bias of a problem's candidates, all on the same rows, units and resamples."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from aicext._utils.parallel import fixed_seed, parallel_map
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.protocol import CandidateSet
from aicext.errors import abridged, warn
from aicext.mell.candidates import Candidates, check_measurable
from aicext.mell.linear import is_linear, subset_residuals
from aicext.mell.methods import BiasMethod, independence, left_out, method_named
from aicext.mell.units import BiasEstimate, FitWithUnits, ResamplingOptions, Units
from aicext.mell.unpredictable import too_many, unpredictable
from aicext.ranking.problem import CandidateGroup, Problem
from aicext.search.enumerate import RuledSearch
from aicext.search.scoring import Criterion

_CANDIDATES_PER_TASK = 128
_EXPLAINED_IN_FULL = 20

WidestModels: TypeAlias = Sequence[tuple[CandidateGroup, BoolArray]]


@dataclass(frozen=True)
class Measured:
    """One method's estimates for many candidates.

    Attributes
    ----------
    value, se : ndarray, shape (models,)
    unscored_llf : ndarray, shape (models,)
        The log likelihood of the rows that "loo" leaves out. A ranking must take it off as well, or a
        model would get the exact fit of a level's only row for nothing.
    remarkable : dict
        By position, the estimates that are missing or doubtful.
    """

    value: FloatArray
    se: FloatArray
    unscored_llf: FloatArray
    remarkable: dict[int, BiasEstimate]


@dataclass(frozen=True, eq=False)
class EvaluationRows:
    """The rows on which candidates are measured: those of the first part, or a resample of them.

    Attributes
    ----------
    rows : ndarray of int or None
        For a resample, the rows that it takes.
    endog : ndarray or None
        A simulated response on those rows.
    """

    units: Units
    labels: pd.Index[Any] | None
    rows: IntArray | None = None
    endog: FloatArray | None = None

    @classmethod
    def of(cls, problem: Problem, parts: Sequence[CandidateGroup]) -> EvaluationRows:
        """Return the bench of a problem's data, or refuse if the bias of `parts` cannot be measured."""
        for part in parts:
            check_measurable(part.fits)
        seen = problem.parts[0].fits.observations
        freq = np.ones(len(seen.response)) if seen.freq is None else seen.freq
        return cls(Units.of(freq, problem.clusters, problem.sampled), seen.labels)

    def resampled(self, counts: FloatArray | None, endog: FloatArray | None) -> EvaluationRows:
        """Return the bench of a resample. A cluster that was drawn twice becomes two."""
        freq, clusters = self.units.freq, self.units.clusters
        if counts is None:
            rows, units = np.arange(freq.size), replace(self.units, unscored=None)
        elif clusters is None:
            rows = np.flatnonzero(counts)
            units = Units(counts[rows])
        else:
            times = np.rint(counts / freq).astype(np.intp)
            rows = np.repeat(np.arange(freq.size), times)
            copy = np.arange(rows.size) - (np.cumsum(times) - times)[rows]
            units = Units.of(
                freq[rows], pd.factorize(clusters[rows] * times.max() + copy)[0], self.units.sampled
            )
        labels = None if self.labels is None else self.labels[rows]
        return EvaluationRows(units, labels, rows, None if endog is None else endog[rows])

    def candidates(self, part: CandidateGroup) -> Candidates:
        """Return a part's candidates on these rows, in this order."""
        if self.rows is None:
            return Candidates(part.fits, part.order, self.units.freq)
        rows = self.rows if part.order is None else part.order[self.rows]
        return Candidates(part.fits, rows, self.units.freq, self.endog, resampled=True)

    def predicting(self, probes: WidestModels) -> EvaluationRows:
        """Stop scoring the rows that any of these candidates cannot predict."""
        marked = np.zeros(self.units.freq.size, dtype=bool)
        for part, masks in probes:
            marked |= self._unpredictable(part, masks)
        if not marked.any() or too_many(marked, self.units):
            return self
        return replace(self, units=replace(self.units, unscored=marked))

    def _unpredictable(self, part: CandidateGroup, masks: BoolArray) -> BoolArray:
        candidates, marked = self.candidates(part), np.zeros(self.units.freq.size, dtype=bool)
        if len(masks) == 0:
            return marked
        all_at_once = unpredictable(candidates.designs(np.asarray(masks.any(axis=0))), self.units)
        for mask in masks:
            if (marked >= all_at_once).all():
                break
            own = all_at_once if len(masks) == 1 else unpredictable(candidates.designs(mask), self.units)
            # Such a candidate gets no estimate, and the others keep their rows.
            if not too_many(own, self.units):
                marked |= own
        return marked

    def notes(self) -> list[str]:
        """Say what is assumed independent, and then which rows are left out."""
        notes, unscored = [independence(self.units)], self.units.unscored
        return (
            notes
            if unscored is None
            else [*notes, left_out(unscored, self.units, self.labels, of_rivals=True)]
        )

    def remarks(
        self, part: CandidateGroup, mask: BoolArray, method: BiasMethod, estimate: BiasEstimate
    ) -> str:
        """Say why one candidate's estimate is missing or doubtful."""
        clusters = self.units.clusters
        own = (
            self.units
            if clusters is None or self.rows is not None
            else Units.of(part.own_order(self.units.freq), part.own_order(clusters), self.units.sampled)
        )
        return " ".join(method.remarks(estimate, lambda: part.fits.result(mask), own, self.labels))

    def measure(
        self, part: CandidateGroup, masks: BoolArray, method: BiasMethod, draws: ResamplingOptions
    ) -> Measured:
        """Estimate the bias of each of a part's candidates."""
        method.check(self.units)
        units = self.units if method.predicts else replace(self.units, unscored=None)
        candidates, count = self.candidates(part), len(masks)
        value, se, unscored_llf = np.full(count, np.nan), np.zeros(count), np.zeros(count)
        for places, values, llf in _shortcut(candidates, masks, method, units):
            value[places], unscored_llf[places] = values, llf
        waiting, remarkable = np.flatnonzero(np.isnan(value)), {}
        step = 1 if method.draws else _CANDIDATES_PER_TASK
        tasks = [masks[waiting[start : start + step]] for start in range(0, waiting.size, step)]
        job = candidates, method, units, draws if len(tasks) == 1 else replace(draws, n_jobs=1)
        answers = (answer for task in parallel_map(_measure, job, tasks, draws.n_jobs) for answer in task)
        for place, (estimate, unscored_llf[place]) in zip(waiting.tolist(), answers, strict=True):
            value[place], se[place] = estimate.value, estimate.se
            if estimate.reason or estimate.doubts or estimate.approximated is not None:
                remarkable[place] = estimate
        if units.unscored is not None and part.transformed:
            rows = slice(None) if candidates.rows is None else candidates.rows
            unscored_llf += part.row_jacobian[rows] @ (units.freq - units.scored)
        return Measured(value, se, unscored_llf, remarkable)


def _shortcut(
    candidates: Candidates, masks: BoolArray, method: BiasMethod, units: Units
) -> Iterator[tuple[slice, FloatArray, FloatArray]]:
    """Yield the estimates that a closed form gives for many linear models at once."""
    if method.of_linear is None or not units.by_row or len(masks) == 0:
        return
    simple = candidates.regression(masks)
    if simple is None or not is_linear(simple[0]):
        return
    model, columns = simple
    start = 0
    for residuals in subset_residuals(model, model.factors[0].independent(columns)):
        places = slice(start, start := start + len(residuals.variance))
        yield (
            places,
            method.of_linear(residuals, units),
            residuals.llf(units.freq - units.scored, model.weights),
        )


def _measure(
    job: tuple[Candidates, BiasMethod, Units, ResamplingOptions], masks: BoolArray
) -> list[tuple[BiasEstimate, float]]:
    candidates, method, units, draws = job
    cases = (FitWithUnits(fit, units) for fit in candidates.fitted(masks))
    return [
        (
            method.estimate(case, draws),
            0.0 if units.unscored is None else float(case.terms @ (units.freq - units.scored)),
        )
        for case in cases
    ]


@dataclass(frozen=True, eq=False)
class MeasuredBias:
    """The `bias_of` of a measured criterion."""

    name: str
    method: BiasMethod
    parts: tuple[CandidateGroup, ...]
    probes: WidestModels
    bench: EvaluationRows
    draws: ResamplingOptions
    notes: tuple[str, ...]
    _warned: set[CandidateGroup] = field(default_factory=set)

    def __call__(
        self, fits: CandidateSet, masks: BoolArray, counts: FloatArray | None, endog: FloatArray | None
    ) -> tuple[FloatArray, dict[int, str]]:
        """Return what to take off each candidate's llf, and by position why some have no estimate."""
        part = next(part for part in self.parts if part.fits is fits)
        bench, draws = self.bench, self.draws
        if counts is not None or endog is not None:
            counts, endog = (None if each is None else part.common_order(each) for each in (counts, endog))
            bench, draws = bench.resampled(counts, endog).predicting(self.probes), replace(draws, n_jobs=1)
        measured = bench.measure(part, masks, self.method, draws)
        missing: dict[int, str] = {}
        doubtful = []
        for place, estimate in measured.remarkable.items():
            if not estimate.reason:
                doubtful.append((place, estimate))
                continue
            # Naming a candidate's rare levels takes a refit, which thousands of failures should not wait for.
            remarks = (
                bench.remarks(part, masks[place], self.method, estimate)
                if bench is self.bench and len(missing) < _EXPLAINED_IN_FULL
                else f"No estimate, because {estimate.reason}. Try a smaller model."
            )
            plain = "" if bench.units.sampled else ' To rank them all, use "aicc".'
            missing[place] = f'criterion="{self.name}": {remarks}{plain}'
        if doubtful and bench is self.bench and not self._warned:
            self._warned.add(part)
            place, estimate = doubtful[0]
            about = self._about(bench, part, masks[place], estimate)
            warn(f"{about} Other candidates may share this; see .bias().")
        return measured.value + measured.unscored_llf, missing

    def _about(
        self, bench: EvaluationRows, part: CandidateGroup, mask: BoolArray, estimate: BiasEstimate
    ) -> str:
        label = (
            part.fits.describe(mask[None])[0]
            if part.fits.design is not None or not part.names
            else part.names[0]
        )
        remarks = bench.remarks(part, mask, self.method, estimate)
        return f'criterion="{self.name}" for {abridged(part.prefix + label + part.suffix)!r}: {remarks}'


def measured_bias(problem: Problem) -> MeasuredBias:
    """Return what measures the bias for a problem's criterion, with its rows, its clusters and its seed."""
    name = problem.criterion.name
    assert problem.criterion.bias_method is not None
    method, bench = method_named(problem.criterion.bias_method), EvaluationRows.of(problem, problem.parts)
    problem.check_units()
    method.check(bench.units)
    probes = [(part, _probes(part, problem.criterion)) for part in problem.parts] if method.predicts else []
    bench = bench.predicting(probes)
    notes = bench.notes()
    for note in notes[1:]:
        warn(note)
    draws = ResamplingOptions(rng=fixed_seed(problem.rng), n_jobs=problem.n_jobs)
    return MeasuredBias(name, method, problem.parts, probes, bench, draws, tuple(notes))


def _probes(part: CandidateGroup, criterion: Criterion) -> BoolArray:
    """Return the candidates that decide which rows can be predicted, before a search has chosen any."""
    scorer = part.scorer(criterion)
    widest = part.search.widest(scorer)
    if not isinstance(part.search, RuledSearch):
        return widest
    # Where the widest has too many columns to predict anything, each term alone still shows its rare levels.
    rules = part.search.rules
    return np.concatenate([widest, scorer.code(rules.closure[rules.free] | rules.keep)])
