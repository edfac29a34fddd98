"""Find the parts of a factor's code that learn from the rows, and guard its arithmetic.

``center(x)`` and ``x.mean()`` must keep for new rows what they found on the fitted ones. Each such part is
split off as a step, and the code is rewritten to read what the step has learnt from a variable.
"""

import ast
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np
import pandas as pd
import patsy.builtins

from aicext.design._compat import stateful_class
from aicext.design.factors.binding import Binder, names_in
from aicext.design.values import check_width
from aicext.errors import AicextError

_SUMMARIES = {"mean", "median", "std", "var", "min", "max", "sum", "quantile", "percentile", "average", "ptp"}
_MOST_BITS = 1024  # Of a float's exponent: any larger whole number overflows.
_ROWWISE = (patsy.builtins.I, patsy.builtins.C, np.where, np.clip)


@dataclass(frozen=True)
class LearningStep:
    """A part of an expression that learns from the rows.

    It is a call of the stateful `transform`, and then `code` gives that call's arguments. Or else it is a
    summary such as ``x.mean()``, and `code` gives its value. What it learns is stored under `variable`.
    `depth` counts the steps nested inside it, which must learn first.
    """

    variable: str
    code: CodeType
    transform: type | None
    depth: int


class StepFinder(ast.NodeTransformer):
    """Splits off the steps of bound code.

    `may_mix_rows` is set on meeting anything that is not known to treat each row on its own.
    """

    def __init__(self, binder: Binder) -> None:
        self.steps: list[LearningStep] = []
        self.may_mix_rows = False
        self._binder = binder
        self._keeps_integers = False

    def visit_Name(self, node: ast.Name) -> ast.Name:
        self.may_mix_rows |= not np.isscalar(self._binder.constants.get(node.id, 0))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.may_mix_rows = True
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.may_mix_rows = True
        return self._keeping_integers(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        self.may_mix_rows |= isinstance(node.op, ast.MatMult)
        if isinstance(node.op, ast.Pow | ast.Mult) and not self._keeps_integers:
            node.left, node.right = (self._call(_as_float, [side], []) for side in (node.left, node.right))
        return self._call(_power, [node.left, node.right], []) if isinstance(node.op, ast.Pow) else node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        callee, first = node.func, len(self.steps)
        function = self._binder.constants.get(callee.id) if isinstance(callee, ast.Name) else None
        if function is not None:
            # The function is hidden from visit_Name, which would take it for an array.
            node.func = ast.Constant(None)
        visit = self._keeping_integers if function is patsy.builtins.C else self.generic_visit
        visit(node)
        node.func = node.func if function is None else callee
        transform = stateful_class(function)
        if transform is not None:
            self.may_mix_rows |= not transform.__module__.startswith("patsy.")
            step = self._step(self._call(_arguments, node.args, node.keywords), transform, first)
            return ast.Call(step, node.args, node.keywords)
        is_ufunc = isinstance(function, np.ufunc) and function.signature is None
        self.may_mix_rows |= not (is_ufunc or any(function is known for known in _ROWWISE))
        name = callee.attr if isinstance(callee, ast.Attribute) else getattr(function, "__name__", "")
        if name.endswith("vander") and function is not None:
            return self._call(_polynomial_basis, [callee, *node.args], node.keywords)
        names = names_in(node)
        reads_rows = not names.isdisjoint(self._binder.columns.values())
        if name.removeprefix("nan") in _SUMMARIES and reads_rows and not names & self._binder.local:
            # "node if step is None else step": a summary that is not one number, such as one taken by
            # groups, is stored as None and so is computed afresh.
            step = self._step(node, None, first)
            return ast.IfExp(ast.Compare(step, [ast.Is()], [ast.Constant(None)]), node, step)
        return node

    def _keeping_integers(self, node: ast.expr) -> ast.AST:
        """Visit code whose integers are levels or positions, and so must not become floats."""
        before, self._keeps_integers = self._keeps_integers, True
        self.generic_visit(node)
        self._keeps_integers = before
        return node

    def _call(self, function: Any, args: list[ast.expr], keywords: list[ast.keyword]) -> ast.Call:
        return ast.Call(self._binder.constant(function), args, keywords)

    def _step(self, node: ast.expr, transform: type | None, first: int) -> ast.Name:
        """Add a step and return its variable. The steps from `first` on are nested inside it."""
        depth = max((step.depth + 1 for step in self.steps[first:]), default=0)
        self.steps.append(LearningStep(f"_step_{len(self.steps)}", compile_tree(node), transform, depth))
        return ast.Name(self.steps[-1].variable, ast.Load())


def compile_tree(node: ast.expr) -> CodeType:
    """Compile rewritten code."""
    return compile(ast.unparse(node), "<formula>", "eval")


def _arguments(*args: Any, **keywords: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return args, keywords


def _power(base: Any, exponent: Any) -> Any:
    """Raise to a power, unless it is a huge whole number, which Python would work out to its last digit."""
    is_whole = isinstance(base, int) and isinstance(exponent, int)
    if is_whole and (abs(base).bit_length() - 1) * exponent > _MOST_BITS:
        raise AicextError(f"a power in it is past the limit of 2**{_MOST_BITS}. Use a smaller one")
    return base**exponent


def _polynomial_basis(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call ``np.vander`` or one of its kin, unless its degree asks for too many columns."""
    for degree in (*args, *keywords.values()):
        check_width(degree if isinstance(degree, int) else 0, "the polynomial")
    return function(*args, **keywords)


def _as_float(operand: Any) -> Any:
    """Make an operand of * or ** a float, since integers overflow and text repeats without a word."""
    if not isinstance(operand, pd.Series | np.ndarray):
        return operand
    if operand.dtype.kind in "OU":
        raise TypeError("text and categories cannot be multiplied")
    return operand.astype(np.float64) if operand.dtype.kind in "iu" else operand
