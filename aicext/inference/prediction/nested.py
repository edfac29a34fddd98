"""Withhold the intervals that clusters cannot give, where each cluster has an effect of its own.

Such an effect fits its cluster's mean exactly, so a clustered covariance, or a resample of clusters, shows
no error in it at all. An interval that depends on one would be far too narrow: that of the effect itself,
of the intercept, or of a prediction. A comparison that leaves each row in its own level owes them little or
nothing, and keeps its interval.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, IntArray, Result
from aicext.display.labels import term_of
from aicext.engines.absorbed.results import AbsorbedResults
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError, listing, warn
from aicext.families.adapter.clustered import SURVEY, withhold_errors
from aicext.inference.aliasing import dependent
from aicext.inference.prediction.new_rows import NewRows
from aicext.inference.prediction.quantity import Quantity
from aicext.mell.nested import nested_columns, nested_factors, terms_of
from aicext.mell.units import Units
from aicext.ranking.group import CandidateGroup
from aicext.ranking.measuring import evaluation_rows
from aicext.ranking.ranking import Ranking


@dataclass(frozen=True, eq=False)
class NestedEffects:
    """The effects of one model that rest on one cluster each: `columns`, and any absorbed levels."""

    regressors: Regressors
    mask: BoolArray
    columns: IntArray
    units: Units

    @classmethod
    def of(cls, group: CandidateGroup, mask: BoolArray, units: Units) -> NestedEffects | None:
        """Return None unless most of the units are clusters with an effect of their own in this model."""
        columns = None if units.by_row else nested_columns(group.regressors, mask[None], units).get(0)
        return None if columns is None else cls(group.regressors, mask, columns, units)

    @classmethod
    def of_row(cls, ranking: Ranking, row: int) -> NestedEffects | None:
        """Do the same for the clusters of the standard errors in one row of a ranking, if they have any."""
        problem, (group, mask) = ranking.problem, ranking.candidate(row)
        fits = group.candidates
        if not fits.robust or fits.cov_type.lower() not in ("nonrobust", "cluster", SURVEY):
            return None
        # Errors may be clustered in two ways, of which either can hide an effect's error.
        named = [] if (groups := fits.cov_groups()) is None else [way for _, way in groups.items()]
        ways = [group.common_order(pd.factorize(way)[0]) for way in named]
        for clusters in ways or ([] if problem.clusters is None else [problem.clusters]):
            # A model without independent rows has no clustered errors either.
            with suppress(AicextError):
                if found := cls.of(group, mask, evaluation_rows(problem, [group], clusters).units):
                    return found
        return None

    @cached_property
    def _terms(self) -> list[str]:
        return terms_of(self.regressors, self.columns, self.units)

    @property
    def note(self) -> str:
        """What to say under a table of coefficients."""
        return (
            f"The effects of {listing(self._terms, 3)} are nested in the clusters, which say nothing of "
            "their errors or of the intercept's, so these are not given. The other errors hold."
        )

    @property
    def notes(self) -> list[str]:
        """The `note`, for a table that lists no absorbed effects."""
        return [self.note] if self.columns.size else []

    @property
    def _warning(self) -> str:
        return (
            "These estimates have no standard errors or intervals. They depend on the effects of "
            f"{listing(self._terms, 3)}, which are nested in the clusters, so the clusters say nothing of "
            'their errors. Ask an average for a comparison within levels, as with reference= or kind="slope" '
            "for another column, or select without clusters."
        )

    def without_errors(self, coefficients: Iterable[str]) -> BoolArray:
        """Mark the coefficients whose errors the clusters cannot show."""
        labels, nested = [f"{label}:" for label in self.regressors.outcomes], list(map(_factors, self._terms))
        # A multinomial model's coefficient has the label of its equation before the name of its column.
        columns = (reduce(str.removeprefix, labels, name) for name in coefficients)
        # Beside a slope for each level, as in x:g, the coefficient of x is the slope of the first level.
        marked = [
            name in self._of_whole_clusters or any(map(_factors(name).issubset, nested)) for name in columns
        ]
        return np.array(marked, dtype=bool)

    @cached_property
    def _of_whole_clusters(self) -> set[str]:
        """Name the columns that move whole clusters, as the effects do: the intercept, and the like."""
        regressors, columns = self.regressors, self.regressors.used(self.mask[None])
        second = regressors.in_second_part(columns)
        in_a_part_with_effects = np.isin(second, regressors.in_second_part(self.columns).tolist() or [False])
        columns = np.setdiff1d(columns[in_a_part_with_effects], self.columns)
        exog, some_row = regressors.exog(columns), np.unique(self.units.codes, return_index=True)[1]
        marked = (exog == exog[some_row[self.units.codes]]).all(axis=0)
        if np.ptp(exog, axis=0).all():
            # Without an intercept, the dummies of another factor may add up to one.
            marked |= dependent(QRFactor.of(np.column_stack([exog, np.ones(len(exog))])))[:-1]
        return {regressors.names[column] for column in columns[marked]}

    def withhold(self, quantity: Quantity | None = None) -> bool:
        """Tell, with a warning if so, whether a quantity has no interval. None stands for predictions."""
        if quantity is not None and all(self._cancel(*setting) for setting in quantity.settings):
            return False
        warn(self._warning)
        return True

    def withhold_from(self, result: Result) -> None:
        """Make a result that was fitted just now give NaN for these errors, and for those of predictions."""
        if isinstance(result, AbsorbedResults):
            result.withhold_errors(self.without_errors(result.params.index), self.note, self._warning)
            return
        names, marked = result.model.exog_names, np.zeros(np.shape(result.params), dtype=bool)
        unknown = self.without_errors(names)
        if self.regressors.candidates.adapter.absorbs_intercept:
            unknown |= ~np.isin(names, self.regressors.names)  # Thresholds take the intercept's place.
        # A model of several equations has a column of parameters for each.
        marked[np.flatnonzero(unknown)] = True
        withhold_errors(result, marked, self.note, self._warning)

    def _cancel(self, new: NewRows, reference: NewRows | None) -> bool:
        """Tell whether each row has the same effects as its reference row."""
        if reference is None:
            return False
        if new.changes is not None and reference.changes is not None:
            # Both are the fitted rows, which need not be read unless they change what the effects depend on.
            changed = {*new.changes, *reference.changes}
            if changed.isdisjoint(self.regressors.variables(self.columns)):
                return True
        first, second = (rows.columns(self.regressors, self.columns) for rows in (new, reference))
        if first.levels is not None:
            changed_levels = (first.levels != second.levels).sum(axis=0)
            if any(changed_levels[own].any() for own in nested_factors(self.regressors, self.units).values()):
                return False
        # A row with a missing value has no estimate, and does not count as different.
        return not (np.abs(first.exog - second.exog) > 0).any()


def _factors(name: str) -> set[str]:
    return set(term_of(name).split(":"))


def withhold_nested_errors(ranking: Ranking, row: int, result: Result) -> None:
    """Take from the result of one row of a ranking the errors that its clusters cannot show."""
    # A result that the user fitted is theirs, and stays as it is.
    was_fitted_here = ranking.candidate(row)[0].candidates.design is not None
    if was_fitted_here and (nested := NestedEffects.of_row(ranking, row)):
        nested.withhold_from(result)
