"""The groups and columns of a formula's random terms, on the fitted rows and on new ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray, IntArray
from aicext.design.columns.coding import TermCoder
from aicext.design.columns.encoder import Encoder
from aicext.design.factors.factor import Factor
from aicext.design.factors.lags import Lag, complete_rows
from aicext.design.frames.conversion import Values
from aicext.design.frames.level_checks import check_spacing
from aicext.design.frames.table import with_gaps
from aicext.design.values import RandomFormula
from aicext.errors import AicextError, listing

MOST_EFFECTS_PER_GROUP = 20


@dataclass(frozen=True, eq=False)
class GroupEffects:
    """Correlated effects that vary from group to group.

    Attributes
    ----------
    grouping : str
        Such as "site" or "site:plot".
    levels : Index
        The groups' labels; a MultiIndex for a combination of columns.
    codes : ndarray of int, shape (n,)
        Each row's place among `levels`.
    names : tuple of str
        The effects, such as "Intercept" and "x".
    columns : ndarray, shape (n, effects)
        What each effect multiplies.
    encoder : Encoder or None
        What builds the columns for new rows, among others of its term. None if there is no formula.
    raw : tuple of str
        The columns of the data that hold the labels.
    """

    grouping: str
    levels: pd.Index[Any]
    codes: IntArray
    names: tuple[str, ...]
    columns: FloatArray
    encoder: Encoder | None = None
    raw: tuple[str, ...] = ()

    def new_columns(self, frame: pd.DataFrame) -> FloatArray:
        """Return what the effects multiply on new rows, with NaN where a value is missing."""
        if self.encoder is None:
            return np.ones((len(frame), 1))
        every = [name for coding in self.encoder.codings for name in coding.names(self.encoder.factors)]
        return self.encoder.transform(frame)[:, list(map(every.index, self.names))]

    def new_codes(self, frame: pd.DataFrame) -> FloatArray:
        """Return each new row's place among `levels`: −1 for a new group, and NaN for a missing label."""
        table, keep = complete_rows(frame, self.raw or [self.grouping], {})
        labels = [np.asarray(values, dtype=object) for values in table.columns.values()]
        index = pd.MultiIndex.from_arrays(labels) if len(labels) > 1 else pd.Index(labels[0], dtype=object)
        return np.asarray(with_gaps(self.levels.get_indexer(index).astype(np.float64), keep))


@dataclass(frozen=True, eq=False)
class RandomEffects:
    """All the random effects of a model. Those of different `terms` are independent."""

    terms: tuple[GroupEffects, ...]

    def __post_init__(self) -> None:
        seen: set[tuple[frozenset[str], str]] = set()
        for term in self.terms:
            own = {(frozenset(term.raw or [term.grouping]), name) for name in term.names}
            if twice := sorted(name for _, name in own & seen):
                raise AicextError(
                    f"The random effect {listing(twice)} of {term.grouping!r} is in two terms. Keep it in "
                    "one: (x | g) has an intercept already, and (0 + x | g) has none."
                )
            seen |= own

    @classmethod
    def of(
        cls,
        formulas: Sequence[RandomFormula],
        factors: Mapping[str, Factor],
        encoded: Callable[[str], Values],
        lags: Mapping[str, Lag],
    ) -> RandomEffects:
        """Evaluate a formula's random terms, given a function that encodes a factor on the rows."""
        return cls(tuple(term for each in formulas for term in _evaluated(each, factors, encoded, lags)))

    @classmethod
    def intercepts(cls, labels: Any) -> RandomEffects:
        """Return an intercept for each group, given one label per row."""
        name = str(getattr(labels, "name", None) or "group")
        if np.ndim(labels) != 1 or pd.isna(labels).any():
            raise AicextError("random must be one label for each row, and none may be missing.")
        codes, levels = pd.factorize(np.asarray(labels), sort=True)
        _check_size(name, len(levels), 1, len(codes))
        return cls((GroupEffects(name, pd.Index(levels), codes, ("Intercept",), np.ones((len(codes), 1))),))

    def take(self, rows: IntArray, axis: int = 0) -> RandomEffects:
        """Return the effects of a resample of whole groups. A group drawn twice becomes two groups."""
        copy = pd.Series(rows).groupby(rows).cumcount().to_numpy()
        terms = []
        for term in self.terms:
            drawn, codes = np.unique(copy * len(term.levels) + term.codes[rows], return_inverse=True)
            terms.append(replace(term, levels=pd.Index(drawn), codes=codes, columns=term.columns[rows]))
        return RandomEffects(tuple(terms))


def _evaluated(
    formula: RandomFormula,
    factors: Mapping[str, Factor],
    encoded: Callable[[str], Values],
    lags: Mapping[str, Lag],
) -> Iterator[GroupEffects]:
    """Yield a term's effects: together if they are correlated, and otherwise one by one."""
    by, name = [factors[key] for key in formula.grouping], formula.name
    raw = tuple(factor.expression.columns[0] for factor in by)
    if "C(" not in name:
        for factor, column in zip(by, raw, strict=True):
            check_spacing(factor.levels or (), column)
    levels, codes = _combinations(by, raw, [np.asarray(encoded(key), np.intp) for key in formula.grouping])

    own = {key: factors[key] for product in formula.effects for key in product}
    encoder = Encoder(own, list(TermCoder(own).formula(formula.effects)), (), lags)
    names = tuple(each for coding in encoder.codings for each in coding.names(own))
    _check_size(name, len(levels), len(names), codes.size)
    columns = encoder.fill(np.empty((codes.size, len(names)), order="F"), encoded)
    for span in [slice(None)] if formula.correlated else [slice(at, at + 1) for at in range(len(names))]:
        yield GroupEffects(name, levels, codes, names[span], columns[:, span], encoder, raw)


def _combinations(
    factors: Sequence[Factor], names: Sequence[str], codes: Sequence[IntArray]
) -> tuple[pd.Index[Any], IntArray]:
    """Return the combinations of levels that occur, in order, and each row's place among them."""
    combined = np.zeros_like(codes[0])
    for factor, own in zip(factors, codes, strict=True):
        combined = pd.factorize(combined * factor.width + own, sort=True)[0]
    row_of = np.empty(combined.max() + 1, dtype=np.intp)
    row_of[combined] = np.arange(combined.size)
    labels = [
        pd.Index(list(factor.levels or ()), name=name, tupleize_cols=False)[own[row_of]]
        for factor, name, own in zip(factors, names, codes, strict=True)
    ]
    return labels[0] if len(labels) == 1 else pd.MultiIndex.from_arrays(labels), combined


def _check_size(grouping: str, levels: int, width: int, nobs: int) -> None:
    if levels < 2:
        raise AicextError(
            f"The grouping {grouping!r} has only one level in the rows used, so it cannot show a variance "
            "among groups. Leave its random term out."
        )
    if width > MOST_EFFECTS_PER_GROUP:
        raise AicextError(
            f"A random term has {width:,} effects for each level of {grouping!r}, and the limit is "
            f"{MOST_EFFECTS_PER_GROUP}. For a factor f with many levels, write (1 | g:f), not (f | g)."
        )
    if levels * width > nobs:
        raise AicextError(
            f"The random term of {grouping!r} has {levels * width:,} effects ({width} for each of {levels:,} "
            f"groups), which is more than the {nobs:,} rows can tell apart. Use fewer random slopes."
        )
