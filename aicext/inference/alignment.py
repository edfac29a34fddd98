"""Which coefficients of different candidates estimate the same thing, and under which names.

Candidates with one link, response and offset are all the same large model with some coefficients set to 0,
provided that their distinct columns, taken together, are independent. Another reference level, a dropped
intercept, a centred variable and aliasing all show as a dependence among those columns. The coefficients
that take part in one change their meaning from model to model; the others do not.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import TypeAlias

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import unique_rows
from aicext._utils.types import BoolArray, FloatArray
from aicext.design import PART_KEYWORDS, SHIFTS, Design
from aicext.engines.absorbed.within import factor_within
from aicext.engines.regressors import Regressors, alike
from aicext.families.adapter.coefficient_names import ZERO_PART_PREFIXES, as_zero_part, split_equation
from aicext.inference.aliasing import dependent
from aicext.ranking.group import CandidateGroup
from aicext.ranking.ranking import Ranking

ALIASED = "their columns are aliased, or are coded differently from one candidate to another"
_SAME_NAME = "candidates use the same name for different columns, as with knots learnt from other data"
_OTHER_INFLATION = "the candidates have different inflation columns"
_OTHER_PRECISION = "the candidates were not all given their precision by precision="

_Candidates: TypeAlias = Sequence[tuple[Regressors, BoolArray]]


@dataclass(frozen=True)
class CoefficientAlignment:
    """How the coefficients of some candidates line up. Those that share a *common name* may be averaged.

    Attributes
    ----------
    refusal : str or None
        Why no coefficient at all may be averaged.
    names : tuple of str
        The common names of the columns that some candidate holds.
    """

    refusal: str | None = None
    names: tuple[str, ...] = ()
    _common_names: Mapping[int, Mapping[str, str]] = field(default_factory=dict)  # By id of the fits.
    _reasons: Mapping[str, str] = field(default_factory=dict)
    _unlike_parts: Mapping[str, str] = field(default_factory=dict)  # Reasons, by the start of a name.
    _has_zero_part: bool = False

    @classmethod
    def of(cls, groups: Iterable[tuple[CandidateGroup, BoolArray]]) -> CoefficientAlignment:
        """Line up the candidates of each group that its masks pick."""
        candidates = [(group.regressors, masks) for group, masks in groups if len(masks)]
        first, *others = (regressors for regressors, _ in candidates)
        for other in others:
            if difference := _difference(first, other):
                return cls(f"Coefficients cannot be averaged: {difference}. Use .subset() to keep one kind.")
        absorbed = {each.absorbed and each.absorbed.term for each, _ in candidates}
        one_source = len(absorbed) == 1 and all(
            other.source is first.source and type(other) is type(first) for other in others
        )
        by_name = one_source and not first.candidates.adapter.absorbs_intercept
        alignment = _matched_by_name(candidates) if by_name else _matched_by_value(candidates)
        parts = [_second_part(*each) for each in candidates]
        zero, precision = (
            all(first.same_aligned(other, word) for other in others) for word in PART_KEYWORDS.values()
        )
        unlike = {} if zero else dict.fromkeys(ZERO_PART_PREFIXES, _OTHER_INFLATION)
        if not precision or len(set(parts)) > 1:
            # A constant precision is no coefficient, but the terms that it lacks are 0 in it.
            unlike["precision(Intercept)" if precision else "precision("] = _OTHER_PRECISION
        return replace(alignment, _unlike_parts=unlike, _has_zero_part="zero" in parts)

    def rename(self, group: CandidateGroup, names: Sequence[str]) -> list[str]:
        """Return the common names of some of a group's coefficients."""
        common = self._common_names.get(id(group.candidates), {})
        pieces = (split_equation(name, common) for name in names)
        renamed = [prefix + common.get(column, column) for prefix, column in pieces]
        return [as_zero_part(name, self.names) for name in renamed] if self._has_zero_part else renamed

    def doubts(self, names: Iterable[str]) -> dict[str, str]:
        """Return, for those of these common names that must not be averaged, the reason."""
        columns = dict.fromkeys(self.names)
        doubts = {}
        for name in names:
            unlike = (why for start, why in self._unlike_parts.items() if name.startswith(start))
            if reason := self._reasons.get(split_equation(name, columns)[1]) or next(unlike, None):
                doubts[name] = reason
        return doubts


def alignment_of(ranking: Ranking) -> CoefficientAlignment:
    """Line up the coefficients of all the rows of a ranking."""
    return CoefficientAlignment.of((group, masks) for group, masks, _ in ranking.by_group())


def _second_part(regressors: Regressors, masks: BoolArray) -> str:
    """Name the second part that a group's candidates have as a formula, if any."""
    fits = regressors.candidates
    return max((term.part for term in compress(fits.terms, fits.term_masks(masks[:1])[0])), default="")


def _difference(first: Regressors, other: Regressors) -> str | None:
    """Say what keeps two groups of candidates from being special cases of one model, if anything does."""
    if not first.same_response(other):
        sides = dict.fromkeys(each.candidates.left.code for each in (first, other) if each.candidates.left)
        which = f" ({' and '.join(sides)})" if len(sides) == 2 else ", or opposite levels of one"
        return f"the candidates model different response scales{which}"
    if first.scale_name != other.scale_name:
        kinds = "have different links" if first.names or other.names else "are different distributions"
        return f"the candidates {kinds} ({first.scale_name} and {other.scale_name})"
    if first.outcomes != other.outcomes:
        return "the candidates name the labels of the response differently"
    for keyword in SHIFTS:
        if not first.same_aligned(other, keyword):
            return f"the candidates differ in their {keyword}"
    return None


def _matched_by_name(candidates: _Candidates) -> CoefficientAlignment:
    """Line up candidates that take their columns from one matrix, which need not be in memory."""
    regressors = candidates[0][0]
    masks = np.concatenate([own for _, own in candidates])
    used = regressors.used(masks)
    if not used.size:
        return CoefficientAlignment()
    factor, design = regressors.factor(used), regressors.candidates.design
    width = used.size + (0 if regressors.absorbed is None else regressors.absorbed.n_levels - 1)
    if design is not None and len(design.formulas) == 1 and width > design.nobs:
        # With more columns than rows all are dependent together, which says nothing of their coding.
        recoded = regressors.held(_recoded(design, masks)[None])[0]
        doubtful = recoded[used] | _aliased_in_any(factor, regressors.held(masks)[:, used])
    else:
        doubtful = dependent(factor)
    names = tuple(regressors.names[column] for column in used)
    reasons = dict.fromkeys(compress(names, doubtful), ALIASED)
    if regressors.absorbed is not None:
        reasons |= _constant_within(regressors.absorbed.term, names, doubtful & ~factor.centred.any(axis=0))
    return CoefficientAlignment(names=names, _reasons=reasons)


def _constant_within(term: str, names: Sequence[str], constant: BoolArray) -> dict[str, str]:
    reason = f"their columns are constant within the levels of {term!r}, whose effects take their place"
    return dict.fromkeys(compress(names, constant), reason)


def _recoded(design: Design, masks: BoolArray) -> BoolArray:
    """Mark the blocks of the terms that appear in more than one coding."""
    terms = np.array([block.term for block in design.blocks])
    codings = np.bincount(terms, masks.any(axis=0))
    return np.asarray(codings[terms] > 1)


def _aliased_in_any(factor: QRFactor, held: BoolArray) -> BoolArray:
    """Mark the columns that take part in a dependence within some candidate."""
    involved = np.zeros(held.shape[1], dtype=bool)
    for columns in unique_rows(held[(factor.independent(held) != held).any(axis=1)])[0]:
        involved[columns] |= dependent(factor.take(columns))
    return involved


def _matched_by_value(candidates: _Candidates) -> CoefficientAlignment:
    """Match columns by their values, since names can differ for one column and agree for two."""
    columns = _DistinctColumns()
    common_names: dict[int, dict[str, str]] = {}
    has_parts = any(each.in_second_part(each.used(masks)).any() for each, masks in candidates)
    for regressors, masks in candidates:
        common = common_names.setdefault(id(regressors.candidates), {})
        used = regressors.used(masks)
        exog = regressors.exog(used)
        if has_parts:
            # Each part gets rows of its own, so that no column of one can be taken for a column of the other.
            second = regressors.in_second_part(used)
            exog = np.vstack([exog * ~second, exog * second])
        for column, values in zip(used, exog.T, strict=True):
            name = regressors.names[column]
            common[name] = common.get(name) or columns.add(name, values, taken=set(common.values()))
    names, matrix = tuple(columns.values), list(columns.values.values())
    if not names:
        return CoefficientAlignment()
    # Thresholds and a baseline hazard act as a constant column, which can complete a dependence.
    if candidates[0][0].candidates.adapter.absorbs_intercept and all(np.ptp(values) for values in matrix):
        matrix.append(np.ones(matrix[0].size))
    together = np.column_stack(matrix)
    aliased = dependent(QRFactor.of(together))
    explained: dict[str, str] = {}
    for absorbed in filter(None, (regressors.absorbed for regressors, _ in candidates)):
        # Its dummies are columns too. They span the intercept, and whatever is constant within its levels.
        within = factor_within(absorbed.levels(), together)
        aliased |= dependent(within)[1:]
        explained |= _constant_within(absorbed.term, names, np.asarray(~within.centred[:, 1:].any(axis=0)))
    reasons = dict.fromkeys(compress(names, aliased), ALIASED) | explained
    reasons |= dict.fromkeys(columns.ambiguous, _SAME_NAME)
    return CoefficientAlignment(None, names, common_names, reasons)


@dataclass
class _DistinctColumns:
    """The distinct columns seen so far by their common names, and the names that stood for several."""

    values: dict[str, FloatArray] = field(default_factory=dict)
    ambiguous: set[str] = field(default_factory=set)

    def add(self, name: str, values: FloatArray, taken: set[str]) -> str:
        """Return a column's common name, which is none of those `taken` by its model's other columns."""
        for known in sorted(self.values.keys() - taken, key=lambda known: (known != name, known)):
            if alike(self.values[known], values):
                return known
        common, number = name, 1
        while common in self.values:
            number += 1
            common = f"{name} #{number}"
            self.ambiguous |= {name, common}
        self.values[common] = values.copy()
        return common
