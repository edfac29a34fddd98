"""Factors: what the common rows say of an expression, and its values as numbers or level codes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from patsy import ContrastMatrix, PatsyError, Treatment
from patsy.contrasts import code_contrast_matrix

from aicext._utils.types import BoolArray, FloatArray
from aicext.design._compat import Portable
from aicext.design.factors.expressions import Evaluated, Expression, State
from aicext.design.frames.levels import (
    Levels,
    check_not_identifier,
    check_spacing,
    check_text,
    factorize,
    in_order,
    recode,
    spacing_twins,
)
from aicext.design.frames.table import Table, Values, clean, is_numeric, missing
from aicext.design.values import MAX_COLUMNS, check_width
from aicext.errors import AicextError, listing, warn

_WITNESSES = 64


@dataclass(frozen=True)
class CheckRows:
    """A few of the fitted rows with their values, by which an opaque expression is tried on other rows."""

    table: Table
    values: Values

    def merge(self, other: CheckRows) -> CheckRows:
        values = np.concatenate([self.values, other.values])
        return CheckRows.among(self.table.stack(other.table), values)

    @classmethod
    def among(cls, table: Table, values: Values) -> CheckRows:
        rows = np.linspace(0, len(table) - 1, min(len(table), _WITNESSES)).astype(np.intp)
        return cls(table.take(rows), np.asarray(values[rows]))


@dataclass(frozen=True, eq=False)
class FactorSummary(Portable):
    """What some rows show of a factor. The surveys of two sets of rows merge.

    Numbers have a `width`, and `found` holds enough of their distinct values to tell one or two from more.
    Anything else has no width: `found` holds its levels, and `order` their declared order if there is one.
    `declared` says that ``C()`` made it a factor, and `categorical` that its dtype did. `ranked` says
    that `order` is meant as a ranking.
    """

    name: str
    width: int | None
    found: Levels
    order: Levels | None = None
    declared: bool = False
    categorical: bool = False
    contrast: Any = None
    witnesses: CheckRows | None = None
    ranked: bool = False

    def merge(self, other: FactorSummary) -> FactorSummary:
        if self.width != other.width:
            raise AicextError(
                f"{self.name!r} is not of one type in all partitions. Convert it with .astype()."
            )
        merged = replace(
            self,
            found=tuple(dict.fromkeys(self.found + other.found))[: None if self.width is None else 3],
            order=self.order if self.order == other.order else None,
            witnesses=self.witnesses and other.witnesses and self.witnesses.merge(other.witnesses),
        )
        merged.check_count(None)
        return merged

    def check_count(self, nobs: int | None) -> None:
        """Refuse too many levels at once, with the likelier cause if there is one."""
        if len(self.found) > MAX_COLUMNS:
            self.check_meaning(nobs)
            check_width(len(self.found), f"{self.name!r}, with a level for each distinct value,")

    def check_meaning(self, nobs: int | None) -> None:
        """Refuse levels that were probably not meant as levels, unless ``C()`` says that they were."""
        if not (self.declared or self.categorical):
            check_text(self.found, self.name)
        elif not self.declared:
            check_spacing(self.found, self.name)
        elif self.order is None and (twins := spacing_twins(self.found)):
            warn(
                f"{self.name!r} has separate levels that differ only by spaces: {listing(twins)}. "
                "Unify them, or if they really differ, list the levels with levels=."
            )
        if not self.declared and nobs is not None:
            check_not_identifier(len(self.found), nobs, self.name)


def survey(expression: Expression, table: Table, state: State) -> tuple[FactorSummary, Values]:
    """Return the survey of an expression, and its numbers or its places among the levels found."""
    result, name = checked(expression, table, state), expression.code
    values = result.values
    witnesses = CheckRows.among(table, values) if expression.opaque else None
    if is_numeric(values) and not result.declared:
        values = values.astype(np.float64, copy=False)
        return FactorSummary(
            name, values[0].size, _up_to_three(values.reshape(-1)), witnesses=witnesses
        ), values
    codes, found = factorize(values, name)
    categorical = isinstance(values.dtype, pd.CategoricalDtype)
    order = tuple(values.categories) if categorical else None
    if result.levels is not None:
        order = tuple(result.levels)
        if unlisted := set(found).difference(order):
            raise AicextError(f"{name!r} has the value {listing(unlisted)}, which its levels= do not list.")
    ranked = result.levels is not None or (categorical and bool(values.ordered))
    seen = FactorSummary(
        name, None, found, order, result.declared, categorical, result.contrast, witnesses, ranked
    )
    seen.check_count(len(table))
    return seen, codes


def _up_to_three(values: FloatArray) -> Levels:
    found = list(set(values[:8].tolist()))
    while len(found) < 3 and (others := ~np.isin(values, found)).any():
        found.append(float(values[others.argmax()]))
    return tuple(found[:3])


def checked(expression: Expression, table: Table, state: State) -> Evaluated:
    """Evaluate an expression to clean values, refusing any that are missing, infinite or unusable."""
    result, name = expression.evaluate(table, state), expression.code
    values = result.values
    if not expression.is_column:
        _refuse_rows(missing(values), expression, table)
        values = clean(values)
    if values.dtype.kind == "c":
        raise AicextError(f"{name!r} holds complex numbers. Use its real part, or its modulus.")
    if values.ndim > 1 and (result.declared or not is_numeric(values)):
        if values.shape[1] > 1 and (result.declared or values.dtype.kind != "b"):
            raise AicextError(
                f"{name!r} has several columns, so it must hold numbers and cannot be a factor."
            )
        values = values[:, 0] if values.shape[1] == 1 else values.astype(np.float64)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        _refuse_rows(~np.isfinite(values).reshape(len(values), -1).all(axis=1), expression, table)
    return result if values is result.values else replace(result, values=values)


def _refuse_rows(bad: Any, expression: Expression, table: Table) -> None:
    if not bad.any():
        return
    where = f"in {bad.sum():,} of {len(bad):,} rows (labelled {listing(table.index[bad][:3])})"
    for name in expression.columns:
        values = table.columns[name]
        if values.dtype.kind == "f" and np.isinf(values[bad]).any():
            raise AicextError(
                f"The column {name!r} is infinite {where}. Correct those values, or set them to NaN "
                "to leave the rows out."
            )
    raise AicextError(
        f"{expression.code!r} is not finite or has no value {where}, although the data are present there. "
        "Change the transform, or leave those rows out of the data."
    )


def alike(first: Values, second: Values, rtol: float = 1e-11) -> bool:
    """Say whether two evaluations agree, up to rounding."""
    first, second = np.asarray(first), np.asarray(second)
    if first.shape != second.shape or not (is_numeric(first) and is_numeric(second)):
        return np.array_equal(first.astype(object), second.astype(object))
    return bool(np.allclose(first, second, rtol=rtol, atol=1e-3 * rtol * np.abs(first).max(initial=0)))


def agrees(expression: Expression, state: State, table: Table, expected: Values) -> bool:
    """Say whether an expression gives the expected values on these rows."""
    try:
        return alike(checked(expression, table, state).values, expected)
    except AicextError:
        return False


def not_rowwise(code: str, where: str) -> AicextError:
    """The error for an expression whose value in one row depends on the other rows."""
    return AicextError(
        f"{code!r} cannot be computed {where}: its value in a row depends on the other rows, or on something "
        "that has changed. Use center(x) or standardize(x), which remember what they learnt, "
        "or compute it as a column of the data first."
    )


class Factor(Portable):
    """An expression with all that it has learnt from the common rows.

    Attributes
    ----------
    name : str
    expression : Expression
    state : State
    width : int
        The number of columns of a numeric factor, or of levels.
    levels : tuple or None
        None for numbers.
    distinct : int
        The number of distinct values, counted up to three.
    ranked : bool
        Whether the user has said that the levels run from low to high.
    """

    def __init__(
        self, expression: Expression, state: State, seen: FactorSummary, types: dict[str, Any], nobs: int
    ) -> None:
        self.name, self.expression, self.state = expression.code, expression, state
        self._types = {name: types[name] for name in expression.columns}
        self._witnesses, self._contrast, self._order = seen.witnesses, seen.contrast, seen.order
        self._contrasts: dict[bool, Any] = {}
        self.levels: Levels | None = None
        self.distinct, self.ranked = min(len(seen.found), 3), seen.ranked
        if seen.width is not None:
            self.width = seen.width
            return
        seen.check_meaning(nobs)
        is_boolean = seen.order is None and all(isinstance(level, bool) for level in seen.found)
        self.levels = (False, True) if is_boolean else in_order(seen.found, seen.order)
        self.width = len(self.levels)

    def contrast(self, full: bool) -> Any:
        """Return patsy's ContrastMatrix for the levels, with or without a column for the baseline."""
        if full not in self._contrasts:
            assert self.levels is not None
            try:
                coded = code_contrast_matrix(full, self.levels, self._contrast, default=Treatment)
            except (PatsyError, ValueError, TypeError, AttributeError, IndexError) as error:
                raise AicextError(
                    f"The contrast of {self.name!r} does not fit the levels in the rows used, "
                    f"{listing(self.levels, 10)}: {error}"
                ) from error
            if len(coded.matrix) != len(self.levels):
                if self._order is None or len(coded.matrix) != len(self._order):
                    raise AicextError(
                        f"The contrast of {self.name!r} needs a row for each of {self.width} levels."
                    )
                rows = [self._order.index(level) for level in self.levels]
                coded = ContrastMatrix(coded.matrix[rows], coded.column_suffixes)
            self._contrasts[full] = coded
        return self._contrasts[full]

    def encode(self, table: Table) -> Values:
        """Return floats, or each row's place among the levels, for some of the rows that were learnt from."""
        return self._coded(checked(self.expression, table, self.state).values)

    def encode_new(self, table: Table) -> Values:
        """Do the same for other rows, making sure that they are treated as the fitted ones were."""
        table = self._conformed(table)
        if self._witnesses is None:
            return self.encode(table)
        known = self._witnesses
        if not agrees(self.expression, self.state, known.table, known.values):
            raise not_rowwise(self.name, "for new rows")
        try:
            both = checked(self.expression, known.table.stack(table), self.state).values
        except AicextError:
            # The message should count the new rows alone.
            self.encode(table)
            raise not_rowwise(self.name, "for new rows") from None
        old, new = both[: len(known.table)], both[len(known.table) :]
        if not (alike(old, known.values) and agrees(self.expression, self.state, table, new)):
            raise not_rowwise(self.name, "for new rows")
        return self._coded(new)

    def covers(self, table: Table) -> BoolArray:
        """Mark the new rows that lie within the range of its splines."""
        if not (self.expression.steps and len(table)):
            return np.ones(len(table), dtype=bool)
        return self.expression.within_splines(self._conformed(table), self.state)

    def _conformed(self, table: Table) -> Table:
        return Table(table.index, {name: self._conform(name, table.columns[name]) for name in self._types})

    def _conform(self, name: str, values: Values) -> Values:
        """Give a new column the type that it had in the fitted rows."""
        dtype = self._types[name]
        if isinstance(dtype, pd.CategoricalDtype):
            if self.expression.is_column:
                return values
            codes = recode(*factorize(values, name), tuple(dtype.categories), name)
            return pd.Categorical.from_codes(codes, dtype=dtype)
        if isinstance(values.dtype, pd.CategoricalDtype):
            values = clean(np.asarray(values))
        if dtype.kind in "fiu" and values.dtype.kind not in "fiub":
            raise AicextError(f"The column {name!r} held numbers when fitted, but now holds {values[0]!r}.")
        if dtype.kind == "b" and is_numeric(values) and np.isin(values, (0, 1)).all():
            return values.astype(np.bool_)
        return (
            values.astype(np.float64)
            if dtype.kind == "f" or dtype.kind + values.dtype.kind == "ib"
            else values
        )

    def _coded(self, values: Values) -> Values:
        if self.levels is not None:
            return recode(*factorize(values, self.name), self.levels, self.name)
        if not is_numeric(values) or values.size != len(values) * self.width:
            raise AicextError(
                f"{self.name!r} gave {self.width} column(s) of numbers when fitted, but does not now."
            )
        return values.astype(np.float64, copy=False)
