"""The data's own rows as a frame, in which effects change one column at a time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import IntArray
from aicext.errors import AicextError, listing, suggestion
from aicext.families.mixed.adapter import RandomEffectsAdapter
from aicext.inference.prediction.new_rows import MEAN_KEYWORDS, NewRows, RowValues
from aicext.inference.prediction.scale import GroupColumns

_POINTS_OF_A_CURVE = 25


class FittedRows:
    """The rows that some groups of candidates were fitted to, in their common order.

    Attributes
    ----------
    frame : DataFrame
        The columns of the data that some candidate's mean depends on.
    """

    def __init__(self, groups: Sequence[GroupColumns], given: Mapping[str, RowValues]) -> None:
        self._groups = groups
        variables: dict[str, Any] = {}
        for regressors, columns in groups:
            variables = regressors.variables(columns) | variables
            for source in map(regressors.row_keyword, filter(regressors.has, MEAN_KEYWORDS)):
                for name in filter(None, (source.column, *(source.headings or ()))):
                    if name not in variables and (values := regressors.variable(name)) is not None:
                        variables[name] = values
            if isinstance(adapter := regressors.candidates.adapter, RandomEffectsAdapter):
                slopes = adapter.slope_columns(regressors.model)
                variables = {name: regressors.variable(name) for name in slopes} | variables
        self.frame = pd.DataFrame(variables, index=groups[0][0].labels)
        self._rows = NewRows.of(self.frame, given, [regressors for regressors, _ in groups])
        if len(groups) > 1 or groups[0][0].candidates.design is None:
            self._check_unchanged()

    def _check_unchanged(self) -> None:
        """Refuse a frame that does not give the fitted columns. A fitted result holds no copy of its own."""
        for regressors, columns in self._groups:
            fitted, again = regressors.exog(columns), regressors.transform(self.frame, columns)
            # The formula may have been evaluated in single precision.
            if not (np.abs(again - fitted) <= 1e-6 * np.abs(fitted).max(axis=0)).all():
                raise AicextError(
                    "The data no longer give the columns that a candidate was fitted to: they have changed "
                    "since, or candidates have different values under one name. Fit all to one frame again."
                )

    def check_in_use(self, name: str) -> None:
        """Refuse a name unless setting that column can change a prediction."""
        if not isinstance(name, str) or name not in self.frame:
            names = self.frame.columns
            raise AicextError(
                f"No candidate's mean depends on a column named {name!r}.{suggestion(str(name), names)} Name "
                f"a column of the data, not a term. Those in use are {listing(names, 12) or 'none'}."
            )

    def variable(self, name: str) -> Any:
        """Return any column of the data."""
        if name in self.frame:
            return self.frame[name].array
        for regressors, _ in self._groups:
            if (values := regressors.variable(name)) is not None:
                return values
        raise AicextError(
            f"The data that were kept with the fits have no column {name!r}.{suggestion(name, self.frame)}"
        )

    def is_continuous(self, name: str) -> bool:
        """Tell whether the candidates take values between a column's own, as those of a factor do not."""
        values = self.frame[name]
        if values.dtype.kind not in "fiu":
            return False
        between = self.frame.head(1).copy()
        between[name] = np.unique(values)[:2] @ [0.618, 0.382] if values.nunique() > 1 else values.iloc[0]
        try:
            for regressors, columns in self._groups:
                regressors.transform(between, columns)
                if regressors.absorbed is not None:
                    regressors.absorbed.levels(between)
        except AicextError:
            return False
        return True

    def typical_values(self, name: str, reference: Any) -> list[Any]:
        """Return a column's distinct values, or if they are many numbers, a grid with the reference in it."""
        distinct = pd.factorize(self.frame[name], sort=True)[1]
        if len(distinct) <= _POINTS_OF_A_CURVE or not self.is_continuous(name):
            return list(distinct)
        grid = np.linspace(distinct[0], distinct[-1], _POINTS_OF_A_CURVE)
        return list(np.union1d(grid, [reference]) if np.isreal(reference) and reference is not None else grid)

    def averaged_within(self, groups: Sequence[slice | IntArray]) -> NewRows:
        """Return the rows, each with its share of its group: by frequency or sampling weight, if any."""
        weights = self._groups[0][0].frequencies()
        shares = np.zeros(weights.size)
        for group in groups:
            shares[group] = weights[group] / weights[group].sum()
        return replace(self._rows, changes={}, shares=shares)

    def same_change(self, first: Sequence[NewRows], second: Sequence[NewRows], step: float) -> bool:
        """Tell whether two estimates of the columns' mean slope agree, on the scale of a `step` of note."""
        for regressors, columns in self._groups:
            slopes = []
            for pair in (first, second):
                upper, lower = (rows.columns(regressors, columns) for rows in pair)
                slopes.append(upper.shares @ (upper.exog - lower.exog))
            margin = 1e-2 * (np.abs(slopes[0]) + regressors.exog(columns).std(axis=0) / step)
            if (np.abs(slopes[0] - slopes[1]) > margin).any():
                return False
        return True
