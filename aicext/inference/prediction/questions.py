"""From the arguments of ``contrast`` and ``effects`` to the `Quantity` that they ask for.

An effect is found by standardisation, also called the g-formula: give every row of the data the same value
of one column, predict, and take the mean. These means are the *predictive margins* of Graubard and Korn
(1999), Predictive margins with survey data, Biometrics 55, 652-659.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from aicext._utils.types import IntArray
from aicext.design import UsedRows, new_frame
from aicext.errors import AicextError, MissingColumnError, check_choice, listing
from aicext.inference.prediction.fitted_rows import FittedRows
from aicext.inference.prediction.new_rows import NewRows, RowValues
from aicext.inference.prediction.quantity import Comparison, Quantity
from aicext.inference.prediction.scale import GroupColumns

EffectKind: TypeAlias = Literal["difference", "ratio", "odds_ratio", "slope"]

# Each setting and each group costs a pass over its rows. No table or figure has room for nearly so many.
_MOST_SETTINGS = 2000
_MOST_GROUPS = 250
_STEP = 1e-5  # Of a slope's central difference, in standard deviations of the column.


def contrast_of(
    groups: Sequence[GroupColumns], new: Any, reference: Any, kind: Comparison, given: Mapping[str, RowValues]
) -> Quantity:
    """Return the comparison of each new row with its reference row."""
    check_choice("kind", kind, get_args(Comparison))
    frame = new_frame(new)
    rows = NewRows.of(frame, given, [regressors for regressors, _ in groups])
    references = _reference_rows(frame, reference)
    _check_same_strata(groups, frame, references)
    return Quantity(rows.index, [(rows, replace(rows, frame=references))], kind)


def _check_same_strata(groups: Sequence[GroupColumns], new: pd.DataFrame, reference: pd.DataFrame) -> None:
    """Refuse to compare rows of two strata, as though their baselines cancelled."""
    for regressors, _ in groups:
        try:
            own, other = map(regressors.candidates.new_strata, (new, reference))
        except MissingColumnError:
            # Rows that name no stratum are compared within any one.
            continue
        if own is not None and other is not None and (pd.notna(own) & pd.notna(other) & (own != other)).any():
            raise AicextError(
                "A row and its reference lie in different strata. Each stratum has its own baseline, so no "
                "one ratio holds at all times. Compare rows of one stratum, or use survival_curves."
            )


def _reference_rows(new: pd.DataFrame, reference: Any) -> pd.DataFrame:
    """Return one reference row for each new row, on the same index."""
    rows = new_frame(reference)
    if len(rows) not in (1, len(new)):
        raise AicextError(
            f"reference must have one row, or one for each of the {len(new):,} new rows, not {len(rows):,}."
        )
    has_labels = isinstance(reference, pd.DataFrame) or (
        isinstance(reference, Mapping) and any(isinstance(each, pd.Series) for each in reference.values())
    )
    if len(rows) == 1:
        rows = rows.iloc[np.zeros(len(new), dtype=np.intp)]
    elif has_labels and rows.index.isin(new.index).all() and new.index.isin(rows.index).all():
        rows = UsedRows(len(new), labels=new.index).match(rows, "reference")
    rows = rows.set_axis(new.index)
    if not isinstance(reference, Mapping):
        return rows
    # A misspelt name would otherwise compare each row with itself.
    if unknown := [name for name in rows if name not in new]:
        raise AicextError(
            f"reference sets {listing(unknown)}, which the new rows lack. Their columns are "
            f"{listing(new.columns, 10)}."
        )
    return pd.concat([new.drop(columns=rows.columns), rows], axis=1)


@dataclass(frozen=True)
class Effect:
    """What ``effects`` was asked for.

    Attributes
    ----------
    quantity : Quantity
    order : ndarray of int
        The quantity's entries in the order of the table, where each group's values stand together.
    kind : str or None
        None for the means themselves.
    reference : object
        The value that the others are compared with, if they are.
    rows : FittedRows
    """

    quantity: Quantity
    order: IntArray
    kind: EffectKind | None
    reference: Any
    rows: FittedRows

    @classmethod
    def of(
        cls,
        rows: FittedRows,
        column: str,
        values: Any,
        by: str | Sequence[str] | None,
        at: Mapping[str, Any] | None,
        reference: Any,
        kind: EffectKind | None,
    ) -> Effect:
        """Check the arguments of ``effects``, and lay out the rows that it must predict."""
        if kind is not None:
            check_choice("kind", kind, get_args(EffectKind))
        by = [] if by is None else list(by) if is_list_like(by) else [str(by)]
        fixed = _fixed_values(rows, column, by, at)
        if is_list_like(reference):
            raise AicextError(f"reference must be one value of {column!r}, not {reference!r}.")
        if kind == "slope":
            _check_slope(rows, column, reference)
        if values is not None:
            values = _listed(values, "values")
        elif kind != "slope":
            values = rows.typical_values(column, reference)
        if kind not in (None, "slope") and reference is None:
            reference = values[0]
        kind = "difference" if kind is None and reference is not None else kind
        if (count := prod(map(len, [values or [None], *fixed.values()]))) > _MOST_SETTINGS:
            raise AicextError(
                f"values= and at= make {count:,} settings, past the limit of {_MOST_SETTINGS:,}. Pass fewer, "
                "such as np.linspace(low, high, 50)."
            )
        labels, members = _groups(rows, by)
        base = rows.averaged_within(members)
        settings: list[tuple[NewRows, NewRows | None]] = []
        for combination in product(*fixed.values()):
            held = dict(zip(fixed, combination, strict=True))
            if kind == "slope":
                settings += [_slope(rows, replace(base, changes=held), column, at) for at in values or [None]]
            else:
                baseline = None if kind is None else replace(base, changes=held | {column: reference})
                settings += [(replace(base, changes=held | {column: value}), baseline) for value in values]
        levels = fixed | ({} if values is None else {column: values})
        index = _index(labels, by, levels, column)
        comparison: Comparison = "difference" if kind is None or kind == "slope" else kind
        order = np.arange(len(index)).reshape(count, len(members)).T.ravel()
        return cls(Quantity(index, settings, comparison, members), order, kind, reference, rows)


def _listed(values: Any, what: str) -> list[Any]:
    listed = list(values) if is_list_like(values) else [values]
    if not listed or any(is_list_like(value) or pd.isna(value) for value in listed):
        raise AicextError(f"{what} must be one value or a flat list of values, with none missing.")
    return listed


def _fixed_values(
    rows: FittedRows, column: str, by: Sequence[str], at: Mapping[str, Any] | None
) -> dict[str, list[Any]]:
    """Return the values of each column that ``at`` names, having checked the names."""
    if not isinstance(at, Mapping | None):
        raise AicextError(f"at must map columns to values, as in {{'age': 50}}, not {at!r}.")
    for name in (column, *(at or ())):
        rows.check_in_use(name)
    if len(set(names := [column, *by, *(at or ())])) < len(names):
        raise AicextError(
            f"A column can be varied, named in by= or named in at= only once: {listing(names)}."
        )
    return {name: _listed(values, f"at[{name!r}]") for name, values in (at or {}).items()}


def _groups(rows: FittedRows, by: Sequence[str]) -> tuple[list[tuple[Hashable, ...]], list[slice | IntArray]]:
    """Return the labels and the rows of each group. A row that lacks one of its labels is in no group."""
    if not by:
        return [()], [slice(None)]
    grouped = pd.DataFrame({name: rows.variable(name) for name in by}).groupby(list(by), observed=True)
    if not 0 < grouped.ngroups <= _MOST_GROUPS:
        raise AicextError(
            f"by= makes {grouped.ngroups:,} groups of rows, and must make 1 to {_MOST_GROUPS}. For some "
            f"values of a numeric column, use at={{{by[0]!r}: [...]}}."
        )
    found = list(grouped)
    return [label for label, _ in found], [members.index.to_numpy() for _, members in found]


def _index(
    labels: Sequence[tuple[Hashable, ...]], by: Sequence[str], levels: Mapping[str, list[Any]], column: str
) -> pd.Index[Any]:
    """Label the entries, among which the groups vary fastest."""
    if not (by or levels):
        return pd.Index([column])
    entries = [(*label, *setting) for setting in product(*levels.values()) for label in labels]
    index = pd.MultiIndex.from_tuples(entries, names=[*by, *levels])
    return index if index.nlevels > 1 else index.get_level_values(0)


def _check_slope(rows: FittedRows, column: str, reference: Any) -> None:
    if reference is not None:
        raise AicextError("A slope has no reference. Leave out reference= or kind='slope'.")
    if not rows.is_continuous(column):
        raise AicextError(f"{column!r} is a factor, so it has no slope. Take kind='difference'.")


def _slope(rows: FittedRows, base: NewRows, column: str, value: Any) -> tuple[NewRows, NewRows]:
    """Return two sets of rows whose means differ by the mean slope at `value`, or at each row's own."""
    observed = rows.frame[column].to_numpy(dtype=np.float64)
    centre, spread = observed if value is None else np.float64(value), observed.std() or 1.0
    # A step must be small beside the value too, as under a log.
    step = _STEP * np.clip(np.abs(centre), 1e-3 * spread, spread)

    def around(step: Any) -> tuple[NewRows, NewRows]:
        # A spline ends where the data do, so there the difference is one-sided.
        low, high = observed.min(), observed.max()
        above = np.where(centre <= high, np.minimum(centre + step, high), centre + step)
        below = np.where(centre >= low, np.maximum(centre - step, low), centre - step)
        upper, lower = (
            replace(base, changes={**(base.changes or {}), column: at}, shares=base.shares / (above - below))
            for at in (above[()], below[()])
        )
        return upper, lower

    if not rows.same_change(around(step), around(2 * step), spread):
        raise AicextError(
            f"A term jumps, or is infinitely steep, at some of these values of {column!r}, so there is no "
            "slope. Compare two values with reference=."
        )
    return around(step)
