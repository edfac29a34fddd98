"""Which coefficients of different candidates estimate the same thing, and under which names.

Candidates with one link, response and offset are all the same large model with some coefficients set to 0,
provided that their distinct columns, taken together, are independent. Another reference level, a dropped
intercept, a centred variable and aliasing all show as a dependence among those columns. The coefficients
that take part in one change their meaning from model to model; the others do not.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from statsmodels.discrete.truncated_model import HurdleCountModel
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.genmod.families import links
from statsmodels.miscmodels.ordinal_model import OrderedModel

from aicext._utils.linalg import QRFactor, unique_rows
from aicext._utils.types import BoolArray, FloatArray
from aicext.design import Design
from aicext.families.adapter.traits import in_words
from aicext.inference.regressors import Regressors, alike, dependent
from aicext.ranking.problem import CandidateGroup

ALIASED = "their columns are aliased, or are coded differently from one candidate to another"
_HOMONYMS = "candidates use the same name for different columns, as with knots learnt from other data"
_OTHER_INFLATION = "the candidates have different inflation columns"

_Group = tuple[Regressors, BoolArray]


@dataclass(frozen=True)
class CoefficientAlignment:
    """How the coefficients of some candidates line up.

    Attributes
    ----------
    refusal : str or None
        Why no coefficient at all may be pooled.
    names : tuple of str
        The pooled names of the columns that some candidate holds.
    """

    refusal: str | None = None
    names: tuple[str, ...] = ()
    _renamed: Mapping[int, Mapping[str, str]] = field(default_factory=dict)
    _reasons: Mapping[str, str] = field(default_factory=dict)
    _mixed_inflation: bool = False

    @classmethod
    def of(cls, candidates: Iterable[tuple[CandidateGroup, BoolArray]]) -> CoefficientAlignment:
        """Line up the candidates of each part that its masks pick."""
        groups = [(Regressors(part), masks) for part, masks in candidates if len(masks)]
        first = groups[0][0]
        if refusal := next(filter(None, (_difference(first, other) for other, _ in groups[1:])), None):
            return cls(f"Coefficients cannot be averaged: {refusal}. Use .subset() to keep one kind.")
        if all(other.source is first.source for other, _ in groups) and not _has_hidden_intercept(first):
            names, reasons = _within_one_source(groups)
            renamed: dict[int, dict[str, str]] = {}
        else:
            names, renamed, reasons = _across_sources(groups)
        mixed_inflation = not all(first.same_aligned(other, "exog_infl") for other, _ in groups[1:])
        return cls(None, tuple(names), renamed, reasons, mixed_inflation)

    def rename(self, part: CandidateGroup, names: Sequence[str]) -> list[str]:
        """Return the pooled names of a part's coefficients."""
        renamed = self._renamed.get(id(part.fits), {})
        pieces = (split_equation(name, renamed) for name in names)
        return [label + renamed.get(column, column) for label, column in pieces]

    def doubts(self, names: Iterable[str]) -> dict[str, str]:
        """Return, for those of these pooled names that must not be pooled, the reason."""
        columns = dict.fromkeys(self.names)
        doubts = {}
        for name in names:
            if reason := self._reasons.get(split_equation(name, columns)[1]):
                doubts[name] = reason
            elif self._mixed_inflation and name.startswith("inflate_"):
                doubts[name] = _OTHER_INFLATION
        return doubts


def split_equation(name: str, columns: Mapping[str, object]) -> tuple[str, str]:
    """Separate the equation's prefix, a "label:" or a hurdle's "zm_", from the column's name."""
    starts = (0, *(match.end() for match in re.finditer("^zm_|:", name)))
    start = next((start for start in starts if name[start:] in columns), 0)
    return name[:start], name[start:]


def _difference(first: Regressors, other: Regressors) -> str | None:
    if not first.same_response(other):
        sides = dict.fromkeys(each.part.fits.left.code for each in (first, other) if each.part.fits.left)
        which = f" ({' and '.join(sides)})" if len(sides) == 2 else ", or opposite levels of one"
        return f"the candidates model different response scales{which}"
    if (own := scale_name(first)) != (theirs := scale_name(other)):
        return f"the candidates have different links ({own} and {theirs})"
    if first.outcomes != other.outcomes:
        return "the candidates name the labels of the response differently"
    for keyword in ("offset", "exposure"):
        if not first.same_aligned(other, keyword):
            return f"the candidates differ in their {keyword}"
    return None


def scale_name(regressors: Regressors) -> str:
    """Name the scale that coefficients are on: the link, or the class where there is no single one."""
    link = regressors.link
    if link is None:
        model = regressors.model
        variants = getattr(getattr(model, "distr", None), "name", None), getattr(model, "inflation", None)
        fixed = getattr(model, "probs", None) or getattr(model, "loc", None)
        at = None if fixed is None else f"fixed at {fixed}"
        return " ".join(filter(None, (type(model).__name__, *variants, at)))
    if isinstance(link, links.Power):
        return "identity" if link.power == 1 else f"power {link.power:g}"
    if isinstance(link, links.CDFLink):
        name = in_words(link.dbn)
        return "probit" if name == "norm" else name
    name = type(link).__name__.lower()
    return f"{name} {link.alpha:g}" if isinstance(link, links.NegativeBinomial) else name


def _has_hidden_intercept(regressors: Regressors) -> bool:
    """Thresholds and a baseline hazard absorb a constant, though no column shows it."""
    return regressors.link is None and isinstance(regressors.model, OrderedModel | PHReg)


def _within_one_source(groups: Sequence[_Group]) -> tuple[list[str], dict[str, str]]:
    regressors = groups[0][0]
    masks = np.concatenate([own for _, own in groups])
    used = regressors.used(masks)
    names = [regressors.names[column] for column in used]
    if not names:
        return [], {}
    factor, design = regressors.factor(used), regressors.source
    if isinstance(design, Design) and len(design.formulas) == 1 and used.size > design.nobs:
        # With more columns than rows all are dependent together, which says nothing of their coding.
        recoded = regressors.held(_recoded(design, masks)[None])[0]
        doubtful = recoded[used] | _aliased_in_any(factor, regressors.held(masks)[:, used])
    else:
        doubtful = dependent(factor)
    return names, {name: ALIASED for name, doubt in zip(names, doubtful, strict=True) if doubt}


def _recoded(design: Design, masks: BoolArray) -> BoolArray:
    """Mark the blocks of the terms that appear in more than one coding."""
    terms = np.array([block.term for block in design.blocks])
    codings = np.bincount(terms, masks.any(axis=0))
    return np.asarray(codings[terms] > 1)


def _aliased_in_any(factor: QRFactor, held: BoolArray) -> BoolArray:
    involved = np.zeros(held.shape[1], dtype=bool)
    for pattern in unique_rows(held[(factor.independent(held) != held).any(axis=1)])[0]:
        involved[pattern] |= dependent(factor.take(pattern))
    return involved


def _across_sources(
    groups: Sequence[_Group],
) -> tuple[list[str], dict[int, dict[str, str]], dict[str, str]]:
    """Match columns by their values, since names can differ for one column and agree for two."""
    columns = _Columns()
    renamed: dict[int, dict[str, str]] = {}
    for regressors, masks in groups:
        own = renamed.setdefault(id(regressors.part.fits), {})
        used = regressors.used(masks)
        for column, values in zip(used, regressors.exog(used).T, strict=True):
            name = regressors.names[column]
            own[name] = own.get(name) or columns.add(name, values, taken=set(own.values()))
        if regressors.subject is None and isinstance(regressors.model, HurdleCountModel):
            # Its coefficients are numbered, x1, x2, ..., whatever its columns are called.
            numbered = regressors.part.fits.estimates(masks[:1]).names[-used.size :]
            renamed[id(regressors.part.fits)] = dict(zip(numbered, own.values(), strict=True))
    names, matrix = list(columns.values), list(columns.values.values())
    if not names:
        return names, renamed, {}
    if _has_hidden_intercept(groups[0][0]) and all(np.ptp(values) for values in matrix):
        matrix.append(np.ones(matrix[0].size))
    doubtful = dependent(QRFactor.of(np.column_stack(matrix)))
    reasons = {name: ALIASED for name, doubt in zip(names, doubtful, strict=False) if doubt}
    return names, renamed, reasons | dict.fromkeys(columns.homonyms, _HOMONYMS)


@dataclass
class _Columns:
    """The distinct columns seen so far, under their pooled names."""

    values: dict[str, FloatArray] = field(default_factory=dict)
    homonyms: set[str] = field(default_factory=set)

    def add(self, name: str, values: FloatArray, taken: set[str]) -> str:
        for known in sorted(self.values.keys() - taken, key=lambda known: (known != name, known)):
            if alike(self.values[known], values):
                return known
        pooled, number = name, 1
        while pooled in self.values:
            pooled = f"{name} #{(number := number + 1)}"
            self.homonyms |= {name, pooled}
        self.values[pooled] = values.copy()
        return pooled
