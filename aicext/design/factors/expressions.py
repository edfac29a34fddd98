"""A factor's Python code, bound once to the columns and the caller's values that it names."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins
from patsy.categorical import _CategoricalBox

from aicext._utils.types import BoolArray
from aicext.design._compat import Portable
from aicext.design.factors.names import Binder, Scope
from aicext.design.factors.stateful import BoundedSpline, TransformState, study
from aicext.design.frames.levels import check_text, factorize
from aicext.design.frames.table import Table, Values, unwrap
from aicext.design.text.spelling import quote
from aicext.design.values import check_width
from aicext.errors import AicextError

State = Mapping[str, Any]
"""What an expression's steps have learnt, by their variables."""

_SUMMARIES = {"mean", "median", "std", "var", "min", "max", "sum", "quantile", "percentile", "average", "ptp"}
_MOST_BITS = 1024  # Of a float's exponent: any larger whole number overflows.
_ROWWISE = (patsy.builtins.I, patsy.builtins.C, np.where, np.clip)


@dataclass(frozen=True)
class Step:
    """A part of an expression that learns from the rows.

    It is a call of the stateful `transform`, or else a summary such as ``x.mean()``, which is kept as
    a constant. `depth` counts the steps nested inside it, which must learn first.
    """

    variable: str
    code: CodeType
    transform: type | None
    depth: int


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
        Whether it is such a part, and reads neighbouring rows.
    is_column : bool
        Whether it is just one of them.
    opaque : bool
        Whether it calls something that may look at other rows. If not, any block of rows can be done alone.
    function : numpy.ufunc or None
        The function, if it is just one NumPy function of one column.
    steps : tuple of Step
        Inner ones first.
    """

    def __init__(self, code: str, scope: Scope, apart: bool = False) -> None:
        self.code = code
        self.lags: dict[str, Expression] = {}
        self.steps: tuple[Step, ...] = ()
        self.columns: tuple[str, ...] = (code,)
        self.is_column, self.opaque, self.is_lag = True, False, False
        self.function: np.ufunc | None = None
        if not (code.isidentifier() and code in scope.header):
            self._bind(ast.parse(code, mode="eval").body, scope, apart)

    @property
    def sources(self) -> set[str]:
        """The columns and vectors that it reads, whether directly or through a lag."""
        return {name for each in (self, *self.lags.values()) for name in each.columns} - self.lags.keys()

    def _bind(self, tree: ast.expr, scope: Scope, apart: bool) -> None:
        binder = Binder(scope, tree, apart)
        bound, self.is_lag = binder.visit(tree), binder.is_lag
        for code in binder.lags:
            lag = Expression(code, scope, apart=True)
            self.lags |= lag.lags | {code: lag}
        match bound:
            case ast.Call(func=ast.Name(id=name), args=[ast.Name(id=inner)], keywords=[]):
                if binder.constants.get(name) is patsy.builtins.I and inner in binder.columns.values():
                    bound = bound.args[0]
        self.columns, self._variables = tuple(binder.columns), binder.columns
        self.is_column = isinstance(bound, ast.Name)
        if self.is_column and not self.columns:
            raise AicextError(
                f"{scope.header.absent(self.code)} Nor is it a variable with one value for each row"
                + (", which a Dask frame cannot use." if scope.index is None else ".")
            )
        match bound:
            case ast.Call(func=ast.Name(id=name), args=[ast.Name()], keywords=[]):
                function = binder.constants.get(name)
                self.function = function if isinstance(function, np.ufunc) else None
        planner = _Planner(binder)
        self._compiled = _compile(planner.visit(bound))
        self._constants, self.steps, self.opaque = binder.constants, tuple(planner.steps), planner.opaque

    def learn(self, table: Table) -> State:
        """Return what the steps learn from all the common rows."""
        state: dict[str, Any] = {}
        for step in self.steps:
            with self.explaining(table):
                if step.transform is None:
                    value = self._run(step.code, table, state)
                    state[step.variable] = value if np.ndim(value) == 0 else None
                else:
                    state[step.variable] = self.study(step, table, state, whole=True).finish()
        return state

    def summarises(self, table: Table, state: State) -> bool:
        """Say whether some part of it, such as ``x.mean()``, reduces the rows to one number."""
        with self.explaining(table):
            summaries = (step for step in self.steps if step.transform is None)
            return any(np.ndim(self._run(step.code, table, state)) == 0 for step in summaries)

    def study(self, step: Step, table: Table, state: State, *, whole: bool) -> TransformState:
        """Return what a stateful transform learns from some rows."""
        assert step.transform is not None
        return study(step.transform, *self._run(step.code, table, state), whole=whole)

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
            box = result if isinstance(result, _CategoricalBox) else None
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


class _Planner(ast.NodeTransformer):
    """Split off the steps of bound code, and notice whether each row's value depends on that row alone."""

    def __init__(self, binder: Binder) -> None:
        self.steps: list[Step] = []
        self.opaque = False
        self._binder = binder
        self._exact = False

    def visit_Name(self, node: ast.Name) -> ast.Name:
        self.opaque |= not np.isscalar(self._binder.constants.get(node.id, 0))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.opaque = True
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.opaque = True
        return self._keeping_integers(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        self.opaque |= isinstance(node.op, ast.MatMult)
        if isinstance(node.op, ast.Pow | ast.Mult) and not self._exact:
            node.left, node.right = (self._call(_widen, [side], []) for side in (node.left, node.right))
        return self._call(_power, [node.left, node.right], []) if isinstance(node.op, ast.Pow) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee, first = node.func, len(self.steps)
        function = self._binder.constants.get(callee.id) if isinstance(callee, ast.Name) else None
        if function is not None:
            # Hidden during the visit, where it would be taken for a value that is not a scalar.
            node.func = ast.Constant(None)
        visit = self._keeping_integers if function is patsy.builtins.C else self.generic_visit
        visit(node)
        node.func = node.func if function is None else callee
        transform = getattr(function, "__patsy_stateful_transform__", None)
        if transform is not None:
            self.opaque |= not transform.__module__.startswith("patsy.")
            step = self._step(self._call(_arguments, node.args, node.keywords), transform, first)
            return ast.Call(step, node.args, node.keywords)
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        self.opaque |= not (is_ufunc or any(function is known for known in _ROWWISE))
        name = callee.attr if isinstance(callee, ast.Attribute) else getattr(function, "__name__", "")
        if name.endswith("vander") and function is not None:
            return self._call(_polynomial_basis, [callee, *node.args], node.keywords)
        names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        reads_rows = not names.isdisjoint(self._binder.columns.values())
        if name.removeprefix("nan") in _SUMMARIES and reads_rows and not names & self._binder.local:
            step = self._step(node, None, first)
            return ast.IfExp(ast.Compare(step, [ast.Is()], [ast.Constant(None)]), node, step)
        return node

    def _keeping_integers(self, node: ast.expr) -> ast.AST:
        """Visit code whose integers are levels or positions."""
        before, self._exact = self._exact, True
        self.generic_visit(node)
        self._exact = before
        return node

    def _call(self, function: Any, args: list[ast.expr], keywords: list[ast.keyword]) -> ast.Call:
        return ast.Call(self._binder.constant(function), args, keywords)

    def _step(self, node: ast.expr, transform: type | None, first: int) -> ast.Name:
        depth = max((step.depth + 1 for step in self.steps[first:]), default=0)
        self.steps.append(Step(f"_step_{len(self.steps)}", _compile(node), transform, depth))
        return ast.Name(self.steps[-1].variable, ast.Load())


def _is_relabelled(result: Any, index: pd.Index[Any]) -> bool:
    """Say whether values carry the rows' own labels in another order, as those of a grouped window do."""
    own = result.index if isinstance(result, pd.Series) else None
    if (
        own is None
        or isinstance(own, pd.RangeIndex)
        or own.dtype != index.dtype
        or own.nlevels != index.nlevels
    ):
        return False
    return own.is_unique and index.is_unique


def _compile(node: ast.expr) -> CodeType:
    return compile(ast.unparse(node), "<formula>", "eval")


def _arguments(*args: Any, **keywords: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return args, keywords


def _power(base: Any, exponent: Any) -> Any:
    """Python would work out a power of whole numbers to its last digit, however many there are."""
    is_whole = isinstance(base, int) and isinstance(exponent, int)
    if is_whole and (abs(base).bit_length() - 1) * exponent > _MOST_BITS:
        raise AicextError(f"a power in it is past the limit of 2**{_MOST_BITS}. Use a smaller one")
    return base**exponent


def _polynomial_basis(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call ``np.vander`` or one of its kin, unless its degree asks for too many columns."""
    for degree in (*args, *keywords.values()):
        check_width(degree if isinstance(degree, int) else 0, "the polynomial")
    return function(*args, **keywords)


def _widen(operand: Any) -> Any:
    """Make an operand of * or ** a float, since integers overflow and text repeats without a word."""
    if not isinstance(operand, pd.Series | np.ndarray):
        return operand
    if operand.dtype.kind in "OU":
        raise TypeError("text and categories cannot be multiplied")
    return operand.astype(np.float64) if operand.dtype.kind in "iu" else operand
