"""The winner of a selection on other row counts, and its coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aicext._linalg import Factor
from aicext._status import Status
from aicext._types import BoolArray, FloatArray
from aicext.engines.protocol import Engine
from aicext.errors import AicextError
from aicext.inference.regressors import Regressors, dependent, distinct
from aicext.problem import Part, Problem, Ranking, Resample
from aicext.search.best import BestSubsets


@dataclass(frozen=True)
class Winner:
    """The best candidate of a ranking. `part` is a place in the problem's parts."""

    part: int
    mask: BoolArray
    label: str
    terms: BoolArray
    k: int
    separated: bool
    timed_out: bool

    @classmethod
    def of(cls, ranking: Ranking) -> Winner:
        """Take the first row."""
        first = np.zeros(1, dtype=np.intp)
        return cls(
            int(ranking.part[0]),
            ranking.mask(0).copy(),
            ranking.labels(first)[0],
            ranking.term_masks(first)[0],
            int(ranking.k[0]),
            bool(ranking.status[0] & Status.SEPARATED),
            any(found.gap > 0 for found in ranking.found),
        )


def whole_problem(ranking: Ranking) -> Problem:
    """Return the selection that led to a ranking, with searches that look for the winner alone."""
    problem = ranking.problem.narrowed_from or ranking.problem
    parts = (
        replace(part, search=replace(part.search, top=1, delta=None))
        if isinstance(part.search, BestSubsets)
        else part
        for part in problem.parts
    )
    return replace(problem, parts=tuple(parts))


def reselect(problem: Problem, counts: FloatArray) -> Ranking | str:
    """Repeat the selection, or say why it has no winner on these counts."""
    try:
        return problem.solve(Resample(counts))
    except AicextError as error:
        return str(error)


@dataclass(frozen=True)
class Coefficients:
    """A winner's coefficients on one resample.

    Attributes
    ----------
    names, params, se
        Of the coefficients that the winner holds.
    unidentified : sequence of str
        The columns, held or not, whose coefficients the resample cannot tell, or which mean something
        else in it, as all of a factor's do once its reference level is gone.
    """

    names: Sequence[str]
    params: FloatArray
    se: FloatArray
    unidentified: Sequence[str]


@dataclass(frozen=True, eq=False)
class Estimator:
    """Estimates the coefficients of one part's winners."""

    part: Part
    engine: Engine

    def __call__(self, mask: BoolArray, common_counts: FloatArray) -> Coefficients | None:
        """Return None if no coefficient has its usual meaning."""
        counts = self.part.own_order(common_counts)
        if self._outcome_codes is not None and not np.bincount(self._outcome_codes, counts).all():
            return None
        estimates = distinct(self.engine.estimates(mask[None], counts))
        if np.isnan(estimates.df_resid[0]):
            return None
        held = np.flatnonzero(estimates.held[0])
        return Coefficients(
            [estimates.names[place] for place in held],
            estimates.params[0, held],
            np.sqrt(np.abs(estimates.cov[0, held, held])),
            self._unidentified(mask, counts),
        )

    @cached_property
    def _outcome_codes(self) -> np.ndarray | None:
        """The labels of a response whose coefficients compare each label with another."""
        subject = self.engine.subject
        if not Regressors(self.part).outcomes:
            return None
        return np.unique(subject.design.endog(subject.response), return_inverse=True)[1]

    @cached_property
    def _dependent_in_data(self) -> BoolArray:
        return dependent(Factor.of(self.engine.subject.design.exog()))

    def _unidentified(self, mask: BoolArray, counts: FloatArray) -> list[str]:
        """A term that has lost its rows cannot win, and its absence says nothing of its coefficient."""
        design = self.engine.subject.design
        factor = Factor.of(design.exog(), counts)
        if factor.independent().all():
            return []
        held = design.column_masks(mask)
        if np.count_nonzero(counts) > held.size:
            lost = dependent(factor) & ~self._dependent_in_data
        else:
            # With so few rows all columns depend on each other, so only those left constant are blamed.
            lost = ~factor.centred.any(axis=0) & (np.ptp(design.exog(), axis=0) > 0)
        lost[held] |= dependent(factor.take(held))
        return [design.column_names[column] for column in np.flatnonzero(lost)]
