"""Decide what each name in a factor's code means.

patsy looks names up whenever it evaluates a factor, so a column named ``C`` hides the function, and a
variable that changes later changes the predictions. Here each name is resolved once, and the code is
rewritten to read ``_column_0``, ``_constant_0`` and so on. A user's variable with one value for each row
becomes a column, so that it loses the same rows as the data. Any other is a constant.
"""

from __future__ import annotations

import ast
import copy
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from aicext.design.factors.scope import PATSY_NAMES, Scope
from aicext.design.frames.matching import match_rows
from aicext.design.text.lag_syntax import is_lag, lag_operand
from aicext.design.text.spelling import function_hint, quote, quoted_argument
from aicext.errors import AicextError, MissingColumnError

_CONTAINERS = (np.ndarray, pd.Series, pd.DataFrame, pd.api.extensions.ExtensionArray, list, tuple, dict, set)
# The arguments of these methods, and these keywords, are settings. They stay constants even if they happen
# to be as long as the data.
_LOOKUP_METHODS = {"isin", "map", "replace"}
_SETTINGS = {"knots", "levels", "contrast", "bins", "labels", "constraints", "categories"}


def _length(value: Any) -> int | None:
    """Return the number of rows of an array of any library, or None for anything else."""
    if isinstance(value, list | tuple | range):
        return len(value)
    shape = getattr(value, "shape", None)
    return shape[0] if isinstance(shape, tuple) and shape else None


def names_in(node: ast.AST) -> set[str]:
    """Return the names that occur in some code."""
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _lambda_parameters(node: ast.AST) -> set[str]:
    return {inner.arg for inner in ast.walk(node) if isinstance(inner, ast.arg)}


class Binder(ast.NodeTransformer):
    """Rewrites code so that every free name is a variable of its own, and cannot shadow another.

    A lag is computed before any row is dropped (see `lags`), so it becomes a column named by its code.
    With `as_column`, the code being bound is such a column itself. If it is a lag, that lag is then left in
    place, and what it is taken of, such as ``np.log(x)`` in ``np.log(x).diff()``, becomes a column instead.

    Attributes
    ----------
    columns : dict
        From each column that the code reads to its variable.
    constants : dict
        From each other variable to its value.
    lags : list of str
        The code of the columns that must be computed first.
    local : set of str
        The names that the code defines itself, in a lambda or a comprehension.
    """

    def __init__(self, scope: Scope, tree: ast.expr, as_column: bool = False) -> None:
        self.is_lag = as_column and is_lag(tree, scope.meanings)
        self.columns: dict[str, str] = {}
        self.constants: dict[str, Any] = {}
        self.lags: list[str] = []
        self.local = _lambda_parameters(tree) | {
            node.id
            for node in ast.walk(tree)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        }
        self._scope, self._in_setting = scope, False
        self._operand = lag_operand(tree, self._is_library) if self.is_lag else None
        # All the calls from a lag down to its operand are computed together, as in x.shift().fillna(0).
        self._left_in_place = set(ast.walk(tree)) if self.is_lag else set()
        if self._operand:
            self._left_in_place -= set(ast.walk(self._operand))

    def visit(self, node: ast.AST) -> Any:
        if not (isinstance(node, ast.expr) and self._is_computed_first(node)):
            return super().visit(node)
        code, names = ast.unparse(node), names_in(node)
        if code not in self._scope.header:
            outside = [value for name in names for value in self._scope.meanings(name)[:1]]
            reads_other_frame = any(isinstance(value, pd.DataFrame) for value in outside)
            if reads_other_frame and names.isdisjoint(self._scope.header.labels):
                # As in frame.groupby("g").x.shift(), which needs nothing from the data.
                return self._outside(node)
            self.lags.append(code)
        return self._column(code)

    def _is_computed_first(self, node: ast.expr) -> bool:
        """Say whether this is a lag or the operand of one, and can be computed apart from the rest."""
        if self._scope.index is None or self._in_setting or node in self._left_in_place:
            return False
        if not (is_lag(node, self._scope.meanings) or (node is self._operand and not quoted_argument(node))):
            return False
        # Inside a lambda, it may need that lambda's argument.
        return names_in(node).isdisjoint(self.local - _lambda_parameters(node))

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
        # The arguments from this place on are settings, as the contrast is in C(x, contrast).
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
        """Bind a name that is called, passing over any column or number that is named I or scale."""
        for value in self._scope.meanings(name):
            if callable(value):
                return self.constant(value)
        raise AicextError(f"There is no function {name!r}.{function_hint(name)}")

    def _setting(self, node: ast.expr) -> ast.expr:
        """Bind knots, levels, a contrast or a look-up table, whose length says nothing about rows."""
        if isinstance(node, ast.Name) and node.id in PATSY_NAMES:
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
        return self._is_library(node) or not (
            any(name in self._scope.header or name in self.local for name in names_in(node))
            or any(isinstance(inner, ast.Call) for inner in ast.walk(node))
        )

    def _outside(self, node: ast.expr) -> ast.Name:
        """Bind a value from outside the data: as a column if it has one value per row, else as a constant."""
        value, name, index = self._evaluate(node), ast.unparse(node), self._scope.index
        if self._in_setting or index is None or _length(value) != len(index):
            return self.constant(value)
        if name in self._scope.header:
            raise AicextError(f"{name!r} is both a column and a variable. Write the column as {quote(name)}.")
        if name not in self._scope.vectors:
            self._scope.vectors[name] = match_rows(repr(name), value, index)
        return self._column(name)

    def _evaluate(self, node: ast.expr) -> Any:
        """Evaluate code that reads no column."""
        code, variables = ast.unparse(node), {}
        for inner in ast.walk(node):
            match inner:
                case ast.Attribute(value=ast.Name(id=name), attr=attr) if module := self._module(name, attr):
                    variables[name] = module
                case ast.Name(id=name) if name not in variables and name not in self.local:
                    if not (meanings := self._scope.meanings(name)):
                        raise MissingColumnError(self._scope.header.absent(name))
                    variables[name] = meanings[0]
        try:
            return eval(code, variables)
        except Exception as error:
            raise AicextError(f"{code!r} cannot be evaluated: {type(error).__name__}: {error}.") from error
