"""A factor's Python code, bound once to the columns and the caller's values that it names."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from aicext._utils.types import BoolArray
from aicext.design._compat import CategoricalBox
from aicext.design.factors.binding import Binder
from aicext.design.factors.scope import Scope
from aicext.design.factors.stateful import BoundedSpline, TransformState, transform_state
from aicext.design.factors.steps import LearningStep, StepFinder, compile_tree
from aicext.design.frames.conversion import Values, unwrap
from aicext.design.frames.level_checks import check_text
from aicext.design.frames.levels import factorize
from aicext.design.frames.table import Table, alike, clean, is_numeric, missing
from aicext.design.pickling import Portable
from aicext.design.text.spelling import quote
from aicext.errors import AicextError, MissingColumnError, listing

State = Mapping[str, Any]
"""What an expression's steps have learnt, by their variables."""


@dataclass(frozen=True)
class Evaluated:
    """An expression's values, with what ``C()`` said of them if it was used."""

    values: Values
    declared: bool = False
    contrast: Any = None
    levels: Any = None


class Expression(Portable):
    """Code that turns columns into the values of one factor.

    Attributes
    ----------
    code : str
    columns : tuple of str
        The raw columns, the caller's vectors and the lags that it reads.
    lags : dict of str to Expression
        The parts of it that are computed on the frame as given, inner ones first.
    is_lag : bool
        Whether it is itself such a part, and reads neighbouring rows.
    is_column : bool
        Whether it is just one of `columns`, as it stands.
    may_mix_rows : bool
        Whether it calls something that may look at other rows. If not, any block of rows can be done alone.
    function : numpy.ufunc or None
        The function, if it is just one NumPy function of one column.
    steps : tuple of LearningStep
        The parts of it that learn from the rows, inner ones first.
    only_groups_rows : bool
        Whether no term uses it, so that its levels get no columns and may be any number.
    """

    only_groups_rows = False

    def __init__(self, code: str, scope: Scope, as_column: bool = False) -> None:
        self.code = code
        self.lags: dict[str, Expression] = {}
        self.steps: tuple[LearningStep, ...] = ()
        self.columns: tuple[str, ...] = (code,)
        self.is_column, self.may_mix_rows, self.is_lag = True, False, False
        self.function: np.ufunc | None = None
        if not (code.isidentifier() and code in scope.header):
            self._bind(ast.parse(code, mode="eval").body, scope, as_column)

    @cached_property
    def sources(self) -> set[str]:
        """The columns and vectors that it reads, whether directly or through a lag."""
        return {name for each in (self, *self.lags.values()) for name in each.columns} - self.lags.keys()

    def _bind(self, tree: ast.expr, scope: Scope, as_column: bool) -> None:
        binder = Binder(scope, tree, as_column)
        bound, self.is_lag = binder.visit(tree), binder.is_lag
        for code in binder.lags:
            lag = Expression(code, scope, as_column=True)
            self.lags |= lag.lags | {code: lag}
        match bound:
            case ast.Call(func=ast.Name(id=name), args=[ast.Name(id=inner)], keywords=[]):
                function = binder.constants.get(name)
                if isinstance(function, np.ufunc):
                    self.function = function
                elif function is patsy.builtins.I and inner in binder.columns.values():
                    bound = bound.args[0]
        self.columns, self._variables = tuple(binder.columns), binder.columns
        self.is_column = isinstance(bound, ast.Name)
        if self.is_column and not self.columns:
            raise MissingColumnError(
                f"{scope.header.absent(self.code)} Nor is it a variable with one value for each row"
                + (", which a Dask frame cannot use." if scope.index is None else ".")
            )
        finder = StepFinder(binder)
        self._compiled = compile_tree(finder.visit(bound))
        self._constants, self.steps, self.may_mix_rows = (
            binder.constants,
            tuple(finder.steps),
            finder.may_mix_rows,
        )

    def learn(self, table: Table) -> State:
        """Return what the steps learn from all the common rows."""
        state: dict[str, Any] = {}
        for step in self.steps:
            with self.explaining(table):
                if step.transform is None:
                    value = self._run(step.code, table, state)
                    state[step.variable] = value if np.ndim(value) == 0 else None
                else:
                    state[step.variable] = self.learn_transform(step, table, state, whole=True).finish()
        return state

    def summarises(self, table: Table, state: State) -> bool:
        """Say whether some part of it, such as ``x.mean()``, reduces the rows to one number."""
        with self.explaining(table):
            summaries = (step for step in self.steps if step.transform is None)
            return any(np.ndim(self._run(step.code, table, state)) == 0 for step in summaries)

    def learn_transform(
        self, step: LearningStep, table: Table, state: State, *, whole: bool
    ) -> TransformState:
        """Return what a stateful transform learns from some rows; `whole` says that they are all the rows."""
        assert step.transform is not None
        return transform_state(step.transform, *self._run(step.code, table, state), whole=whole)

    def within_splines(self, table: Table, state: State) -> BoolArray:
        """Mark the rows that lie within the range of each of its B-splines."""
        within = np.ones(len(table), dtype=bool)
        for step in self.steps:
            if isinstance(spline := state.get(step.variable), BoundedSpline):
                with self.explaining(table):
                    args, keywords = self._run(step.code, table, state)
                    within &= spline.covers(*args, **keywords)
        return within

    def evaluate(self, table: Table, state: State) -> Evaluated:
        """Return one value, or one row of values, for each row of `table`."""
        if self.is_column:
            return Evaluated(table.columns[self.columns[0]])
        with self.explaining(table):
            result = self._run(self._compiled, table, state)
            box = result if isinstance(result, CategoricalBox) else None
            result = result if box is None else box.data
            if self.is_lag and _is_relabelled(result, table.index):
                result = result.reindex(table.index)
            values = unwrap(result)
        if values.ndim not in (1, 2) or len(values) != len(table):
            raise AicextError(
                f"{self.code!r} must give one value for each of the {len(table):,} rows, "
                f"but it gives shape {values.shape}."
            )
        if isinstance(result, pd.Series | pd.DataFrame) and not result.index.equals(table.index):
            raise AicextError(
                f"{self.code!r} changes the index of the rows. Keep the index, as groupby(g).transform(...) "
                "does, or return an array in the order of the rows."
            )
        return Evaluated(values) if box is None else Evaluated(values, True, box.contrast, box.levels)

    def evaluate_clean(self, table: Table, state: State) -> Evaluated:
        """Evaluate to clean values, refusing any that are missing, infinite or unusable."""
        result = self.evaluate(table, state)
        values = result.values
        if not self.is_column:
            self._refuse_rows(missing(values), table)
            values = clean(values)
        if values.dtype.kind == "c":
            raise AicextError(f"{self.code!r} holds complex numbers. Use its real part, or its modulus.")
        if values.ndim > 1 and (result.declared or not is_numeric(values)):
            if values.shape[1] > 1 and (result.declared or values.dtype.kind != "b"):
                raise AicextError(
                    f"{self.code!r} has several columns, so it must hold numbers and cannot be a factor."
                )
            values = values[:, 0] if values.shape[1] == 1 else values.astype(np.float64)
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            self._refuse_rows(~np.isfinite(values).reshape(len(values), -1).all(axis=1), table)
        return result if values is result.values else replace(result, values=values)

    def _refuse_rows(self, bad: Any, table: Table) -> None:
        """Refuse the marked rows, if any, blaming a column that is infinite there or else the code."""
        if not bad.any():
            return
        where = f"in {bad.sum():,} of {len(bad):,} rows (labelled {listing(table.index[bad][:3])})"
        for name in self.columns:
            values = table.columns[name]
            if values.dtype.kind == "f" and np.isinf(values[bad]).any():
                raise AicextError(
                    f"The column {name!r} is infinite {where}. Correct those values, or set them to NaN "
                    "to leave the rows out."
                )
        raise AicextError(
            f"{self.code!r} is not finite or has no value {where}, although the data are present there. "
            "Change the transform, or leave those rows out of the data."
        )

    def reproduces(self, table: Table, state: State, expected: Values) -> bool:
        """Say whether it gives the expected values on these rows."""
        try:
            return alike(self.evaluate_clean(table, state).values, expected)
        except AicextError:
            return False

    def _run(self, code: CodeType, table: Table, state: State) -> Any:
        columns = {variable: table.series(name) for name, variable in self._variables.items()}
        summaries = {step.variable: None for step in self.steps}
        return eval(code, {**self._constants, **columns, **summaries, **state})

    @contextmanager
    def explaining(self, table: Table | None = None) -> Iterator[None]:
        """Turn a failure of the user's code into an error that names it, and any column that is to blame."""
        try:
            with np.errstate(all="ignore"):
                yield
        except MemoryError:
            raise
        except Exception as error:
            if table is not None and isinstance(error, TypeError | ValueError):
                self._blame_text(table)
            kind = "" if isinstance(error, AicextError) else f"{type(error).__name__}: "
            raise AicextError(
                f"{self.code!r} cannot be evaluated: {kind}{str(error).rstrip('.')}."
            ) from error

    def _blame_text(self, table: Table) -> None:
        for name in self.columns:
            values = table.columns[name]
            if values.ndim == 1 and values.dtype.kind in "OU" and not isinstance(values, pd.Categorical):
                check_text(factorize(values, name)[1], quote(name))


def _is_relabelled(result: Any, index: pd.Index[Any]) -> bool:
    """Say whether values carry the rows' own labels in another order, as those of a grouped window do."""
    if not isinstance(result, pd.Series) or isinstance(own := result.index, pd.RangeIndex):
        return False
    return own.dtype == index.dtype and own.nlevels == index.nlevels and own.is_unique and index.is_unique


def not_rowwise(code: str, where: str) -> AicextError:
    """The error for an expression whose value in one row depends on the other rows."""
    return AicextError(
        f"{code!r} cannot be computed {where}: its value in a row depends on the other rows, or on something "
        "that has changed. Use center(x) or standardize(x), which remember what they learnt, "
        "or compute it as a column of the data first."
    )
