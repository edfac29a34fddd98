"""Recognise the parts of a formula that read neighbouring rows, such as ``x.rolling(3).mean()``.

All of them are called lags here. They are known by the names of pandas' and NumPy's functions.
"""

import ast
from collections.abc import Callable
from types import CodeType
from typing import Any

_LAGS = {"shift", "diff", "pct_change", "roll", "cumsum", "cumprod", "cummax", "cummin", "cumcount"}
_LAGS |= {"ffill", "bfill", "interpolate"}
_WINDOWS = {"rolling", "expanding", "ewm"}
_APPLYING = {"transform", "apply", "pipe"}
# These fill, test or relabel what a lag gives, so they must see the rows that it leaves empty.
_FINISHING = {"fillna", "nan_to_num", "isna", "notna", "isnull", "notnull"}
_FINISHING |= {"droplevel", "reset_index", "sort_index", "to_numpy"}

Meanings = Callable[[str], list[Any]]
"""Lists the values that a name has outside the data."""


def is_lag(node: ast.expr, meanings: Meanings) -> bool:
    """Say whether this is a call whose value in a row comes from the rows before or after it."""
    match node:
        case ast.Call(func=ast.Attribute(value=receiver, attr=name), args=arguments):
            if name in _FINISHING:
                return any(is_lag(part, meanings) for part in (receiver, *arguments[:1]))
            if name in _APPLYING and any(_names_a_lag(argument, meanings) for argument in arguments[:1]):
                return True
            return name in _LAGS or _method(receiver) in _WINDOWS
        case ast.Call(func=ast.Name() as function):
            return _names_a_lag(function, meanings)
    return False


def _method(node: ast.expr) -> str | None:
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


def _names_a_lag(node: ast.expr, meanings: Meanings) -> bool:
    """Say whether a function, given by its name, as text or as a lambda, takes a lag."""
    match node:
        case ast.Constant(value=str(name)):
            return name in _LAGS
        case ast.Name(id=name):
            code = getattr(next(filter(callable, meanings(name)), None), "__code__", None)
            return isinstance(code, CodeType) and not (_LAGS | _WINDOWS).isdisjoint(code.co_names)
    return any(
        isinstance(inner, ast.Attribute) and inner.attr in _LAGS | _WINDOWS for inner in ast.walk(node)
    )


def lag_operand(lag: ast.expr, is_library: Callable[[ast.expr], bool]) -> ast.expr | None:
    """Return what a lag is taken of, if that is computed: ``np.log(x)`` in ``np.log(x).diff()``."""
    inner: ast.expr = lag
    while (
        isinstance(inner, ast.Call) and isinstance(inner.func, ast.Attribute) and not is_library(inner.func)
    ):
        inner = inner.func.value
    return inner if inner is not lag and isinstance(inner, ast.Call | ast.BinOp | ast.Compare) else None
