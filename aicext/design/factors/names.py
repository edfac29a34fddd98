"""Decide what each name in a factor's code means: a column, a vector of the caller's, or anything else."""

from __future__ import annotations

import ast
import builtins
import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from aicext.design.frames.matching import match_rows
from aicext.design.frames.table import Header, Values
from aicext.design.text.lag_syntax import is_lag, operand
from aicext.design.text.spelling import function_hint, quote, quoted_argument
from aicext.errors import AicextError

Environment = Sequence[Mapping[str, Any]]
"""The caller's namespaces, innermost first."""

_DEFAULTS = (
    {name: getattr(patsy.builtins, name) for name in patsy.builtins.__all__},
    {"np": np},
    vars(builtins),
)
_CONTAINERS = (np.ndarray, pd.Series, pd.DataFrame, pd.api.extensions.ExtensionArray, list, tuple, dict, set)
_LOOKUP_METHODS = {"isin", "map", "replace"}
_SETTINGS = {"knots", "levels", "contrast", "bins", "labels", "constraints", "categories"}


def capture(eval_env: object, depth: int = 0) -> Environment:
    """Return the namespaces in which the user's formulas are evaluated.

    Parameters
    ----------
    eval_env : int, mapping or patsy.EvalEnvironment
        As in patsy, 0 is the user's frame and 1 its caller. As in statsmodels, -1 is an empty namespace.
    depth : int
        How many frames the user's is above the caller of this function: 1 if the user called it.
    """
    if isinstance(eval_env, patsy.EvalEnvironment):
        return (eval_env.namespace,)
    if isinstance(eval_env, Mapping):
        return (eval_env,)
    if not isinstance(eval_env, int | np.integer) or eval_env < -1:
        raise AicextError(
            f"eval_env must be a number of frames, a dict or an EvalEnvironment, not {eval_env!r}."
        )
    if eval_env == -1:
        return ()
    frame = inspect.currentframe()
    for _ in range(int(eval_env) + depth + 1):
        frame = frame and frame.f_back
    if frame is None:
        raise AicextError(f"eval_env={eval_env} is deeper than the call stack.")
    return frame.f_locals, frame.f_globals


@dataclass
class Scope:
    """Everything that names can refer to. It collects the caller's vectors as they are met.

    `index` is None where the rows are not at hand, and then no variable is taken for a vector.
    """

    header: Header
    environment: Environment
    index: pd.Index[Any] | None
    vectors: dict[str, Values] = field(default_factory=dict)

    def meanings(self, name: str) -> list[Any]:
        """Return the values that a name has outside the data, innermost first."""
        return [space[name] for space in (*self.environment, *_DEFAULTS) if name in space]


def _length(value: Any) -> int | None:
    """Return the number of rows of an array of any library, or None for anything else."""
    if isinstance(value, list | tuple | range):
        return len(value)
    shape = getattr(value, "shape", None)
    return shape[0] if isinstance(shape, tuple) and shape else None


class Binder(ast.NodeTransformer):
    """Rewrite code so that every free name is a variable of its own, and cannot shadow another.

    Each lag becomes a column named by its code, and is listed in `lags`. With `apart`, the code is itself
    such a column: then it stays as it is, and if it is a lag, what it is taken of is set apart instead.
    """

    def __init__(self, scope: Scope, tree: ast.expr, apart: bool = False) -> None:
        self.lags: list[str] = []
        self.is_lag = apart and is_lag(tree, scope.meanings)
        self.columns: dict[str, str] = {}
        self.constants: dict[str, Any] = {}
        self._scope = scope
        self._in_setting = False
        self.local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)} | {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        self._operand = (
            operand(tree, self._is_library) if self.is_lag and isinstance(tree, ast.Call) else None
        )
        # The calls from a lag down to its operand are one whole, as in x.shift().fillna(0).
        inside = set(ast.walk(self._operand)) if self._operand else set()
        self._kept = {node for node in ast.walk(tree) if self.is_lag and node not in inside}

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.expr) or self._scope.index is None or node in self._kept:
            return super().visit(node)
        if not (is_lag(node, self._scope.meanings) or (node is self._operand and not quoted_argument(node))):
            return super().visit(node)
        names = {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}
        own = {inner.arg for inner in ast.walk(node) if isinstance(inner, ast.arg)}
        if self._in_setting or names & self.local - own:
            return super().visit(node)
        code = ast.unparse(node)
        if code not in self._scope.header:
            outside = [value for name in names for value in self._scope.meanings(name)[:1]]
            if names.isdisjoint(self._scope.header.labels) and any(
                isinstance(v, pd.DataFrame) for v in outside
            ):
                # As in frame.groupby("g").x.shift(), which the caller's frame works out by itself.
                return self._outside(node)
            self.lags.append(code)
        return self._column(code)

    def constant(self, value: Any) -> ast.Name:
        """Return a variable that holds `value`, out of reach of the caller's later changes."""
        variable = f"_constant_{len(self.constants)}"
        self.constants[variable] = copy.deepcopy(value) if isinstance(value, _CONTAINERS) else value
        return ast.Name(variable, ast.Load())

    def _column(self, name: str) -> ast.Name:
        return ast.Name(self.columns.setdefault(name, f"_column_{len(self.columns)}"), ast.Load())

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.local:
            return node
        return self._column(node.id) if node.id in self._scope.header else self._outside(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        return self._outside(node) if self._is_outside(node) else self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if self._is_outside(node):
            return self._outside(node)
        table = self._setting(node.value) if self._is_outside(node.value) else self.visit(node.value)
        return ast.Subscript(table, self.visit(node.slice), ast.Load())

    def visit_keyword(self, node: ast.keyword) -> ast.keyword:
        return ast.keyword(
            node.arg, self._setting(node.value) if node.arg in _SETTINGS else self.visit(node.value)
        )

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if (argument := quoted_argument(node)) is not None:
            name = str(self._evaluate(argument))
            if name not in self._scope.header and name.isidentifier():
                return self._outside(ast.Name(name, ast.Load()))
            self._scope.header.label(name)
            return self._column(name)
        settings_from = len(node.args)
        if isinstance(node.func, ast.Name) and node.func.id not in self.local:
            function: ast.expr = self._function(node.func.id)
            settings_from = 1 if node.func.id == "C" else settings_from
        elif isinstance(node.func, ast.Attribute) and not self._is_library(node.func):
            function = ast.Attribute(self.visit(node.func.value), node.func.attr, ast.Load())
            settings_from = 0 if node.func.attr in _LOOKUP_METHODS else settings_from
        else:
            function = self.visit(node.func)
        args = [
            self.visit(arg) if at < settings_from else self._setting(arg) for at, arg in enumerate(node.args)
        ]
        return ast.Call(function, args, [self.visit_keyword(keyword) for keyword in node.keywords])

    def _function(self, name: str) -> ast.Name:
        """A name that is called is never a column, nor a number that happens to be called I or scale."""
        for value in self._scope.meanings(name):
            if callable(value):
                return self.constant(value)
        raise AicextError(f"There is no function {name!r}.{function_hint(name)}")

    def _setting(self, node: ast.expr) -> ast.expr:
        """Bind knots, levels, a contrast or a look-up table, whose length says nothing about rows."""
        if isinstance(node, ast.Name) and node.id in _DEFAULTS[0]:
            return self.constant(self._scope.meanings(node.id)[0])
        before, self._in_setting = self._in_setting, True
        bound: ast.expr = self.visit(node)
        self._in_setting = before
        return bound

    def _is_library(self, node: ast.expr) -> bool:
        """Say whether this is a path into a module, such as ``np.log``, even if a column is named np."""
        if not isinstance(node, ast.Attribute):
            return False
        if not isinstance(node.value, ast.Name):
            return self._is_library(node.value)
        return node.value.id not in self.local and self._module(node.value.id, node.attr) is not None

    def _module(self, name: str, attribute: str) -> ModuleType | None:
        modules = (value for value in self._scope.meanings(name) if isinstance(value, ModuleType))
        return next((module for module in modules if hasattr(module, attribute)), None)

    def _is_outside(self, node: ast.expr) -> bool:
        """Say whether this is a path such as ``other.x`` or ``matrix[:, 0]`` that involves no column."""
        names = [inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)]
        return self._is_library(node) or not (
            any(name in self._scope.header or name in self.local for name in names)
            or any(isinstance(inner, ast.Call) for inner in ast.walk(node))
        )

    def _outside(self, node: ast.expr) -> ast.Name:
        value, name, index = self._evaluate(node), ast.unparse(node), self._scope.index
        if self._in_setting or index is None or _length(value) != len(index):
            return self.constant(value)
        if name in self._scope.header:
            raise AicextError(f"{name!r} is both a column and a variable. Write the column as {quote(name)}.")
        if name not in self._scope.vectors:
            self._scope.vectors[name] = match_rows(repr(name), value, index)
        return self._column(name)

    def _evaluate(self, node: ast.expr) -> Any:
        code, variables = ast.unparse(node), {}
        for inner in ast.walk(node):
            match inner:
                case ast.Attribute(value=ast.Name(id=name), attr=attr) if module := self._module(name, attr):
                    variables[name] = module
                case ast.Name(id=name) if name not in variables and name not in self.local:
                    if not (meanings := self._scope.meanings(name)):
                        raise AicextError(self._scope.header.absent(name))
                    variables[name] = meanings[0]
        try:
            return eval(code, variables)
        except Exception as error:
            raise AicextError(f"{code!r} cannot be evaluated: {type(error).__name__}: {error}.") from error
