"""Withhold the intervals that clusters cannot give, where each cluster has an effect of its own.

Such an effect fits its cluster's mean exactly, so a clustered covariance, or a resample of clusters, shows
no error in it at all. An interval that depends on one would be far too narrow. A comparison that leaves
each row in its own level owes them little or nothing, and keeps its interval.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from aicext._utils.types import BoolArray, IntArray
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError, listing, warn
from aicext.inference.prediction.new_rows import NewRows
from aicext.inference.prediction.quantity import Quantity
from aicext.mell.nested import nested_columns, nested_factors, terms_of
from aicext.mell.units import Units
from aicext.ranking.group import CandidateGroup
from aicext.ranking.measuring import evaluation_rows
from aicext.ranking.problem import Problem


@dataclass(frozen=True, eq=False)
class NestedEffects:
    """The effects of one model that rest on one cluster each: `columns`, and any absorbed levels."""

    regressors: Regressors
    columns: IntArray
    units: Units

    @classmethod
    def of(cls, problem: Problem, group: CandidateGroup, mask: BoolArray) -> NestedEffects | None:
        """Return None unless most of the problem's clusters have an effect of their own in this model."""
        if problem.clusters is None:
            return None
        try:
            units = evaluation_rows(problem, [group]).units
        except AicextError:
            return None  # The model has no independent rows, and so no clustered errors either.
        columns = nested_columns(group.regressors, mask[None], units).get(0)
        return None if columns is None else cls(group.regressors, columns, units)

    @property
    def terms(self) -> str:
        """The names of their terms, for a message."""
        return listing(terms_of(self.regressors, self.columns, self.units), 3)

    @property
    def notes(self) -> list[str]:
        """What to say under a table of coefficients, which lists no absorbed effects."""
        doubt = (
            f"The effects of {self.terms} are nested in the clusters, so their errors and intervals, and "
            "those of an intercept, are too small. Those of the other coefficients hold."
        )
        return [doubt] if self.columns.size else []

    def withhold(self, quantity: Quantity | None = None) -> bool:
        """Tell, with a warning if so, whether a quantity has no interval. None stands for predictions."""
        if quantity is not None and all(self._cancel(*setting) for setting in quantity.settings):
            return False
        warn(
            "These estimates have no standard errors or intervals. They depend on the effects of "
            f"{self.terms}, which are nested in the clusters, so the clusters say nothing of their errors. "
            'Ask for a comparison within levels, as with reference= or kind="slope" for another column, or '
            "select without clusters."
        )
        return True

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
