"""Formulas and row-aligned arguments, read against the columns of the data."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from pandas.api.types import is_scalar

from aicext.design.factors.expressions import Expression
from aicext.design.factors.factor import Factor
from aicext.design.factors.names import Scope
from aicext.design.frames.matching import match_rows
from aicext.design.frames.saved_index import saved_indexes
from aicext.design.frames.table import Values
from aicext.design.rows.block import RowRule
from aicext.design.text.parsing import Product, parse_left, parse_right, split_formula
from aicext.design.text.spelling import quote, quoting_hint
from aicext.design.values import Response
from aicext.errors import AicextError, abridged

_NO_EXPRESSIONS = "Compute it as a column first; for an offset of log(t), give exposure='t'."


@dataclass(frozen=True)
class Parsed:
    """A formula's factors and terms. `text` is None where it holds a ``.`` and must be written out."""

    text: str | None
    left: tuple[str, ...]
    right: tuple[Product, ...]


class FormulaReader:
    """Reads formulas, binding each distinct factor once.

    `read` returns a column's values, and `passed_over` collects the saved indexes that ``.`` left out.
    """

    def __init__(self, scope: Scope, reserved: Collection[str], read: Callable[[str], Values]) -> None:
        self._scope, self._reserved, self._read_column = scope, reserved, read
        self.passed_over: dict[str, None] = {}
        self._expressions: dict[str, Expression] = {}
        self._dotted: dict[str, str] = {}

    def read(self, text: str) -> Parsed:
        """Parse a formula and check the names in it."""
        left, right = split_formula(text)
        try:
            return self._read(text, left, right)
        except AicextError as error:
            hint = quoting_hint(text, self._scope.header.labels)
            raise AicextError(f"In the formula {abridged(text)!r}: {error}{hint}") from error.__cause__

    def expressions(self, formulas: Sequence[Parsed]) -> dict[str, Expression]:
        """Return the expressions that the formulas use, and not those that they only take away."""
        products = dict.fromkeys(product for parsed in formulas for product in (parsed.left, *parsed.right))
        return {key: self._expressions[key] for product in products for key in product}

    def _read(self, text: str, left: str, right: str) -> Parsed:
        response = parse_left(left)
        self._bind(response)
        columns = {name for key in response for name in self._expressions[key].sources}
        side = parse_right(right, lambda: self._other_columns(columns))
        self._bind(side.spellings)
        used = dict.fromkeys(key for product in side.terms for key in product)
        if side.dotted:
            self._bind({key: self._dotted[key] for key in used if key in self._dotted})
            unnamed = (name for name in self._indexes(columns) if quote(name) not in side.spellings)
            self.passed_over |= dict.fromkeys(unnamed)
        for key in used:
            expression = self._expressions[key]
            # Earlier values of the response are fair predictors.
            if key in response or (
                len(columns) == 1 and columns <= expression.sources and ".shift(" not in key
            ):
                raise AicextError(
                    f"The response is also on the right side, in {expression.code!r}. Remove that term, "
                    "or use earlier values of the response with .shift(1)."
                )
        terms = side.terms if side.intercept is False else ((), *side.terms)
        return Parsed(None if side.dotted else text, tuple(response), terms)

    def _bind(self, spellings: Mapping[str, str]) -> None:
        for key, code in spellings.items():
            if key not in self._expressions:
                # A column named Intercept must not pass for the intercept.
                self._expressions[key] = Expression(key if code == "Intercept" else code, self._scope)

    @cached_property
    def _saved_indexes(self) -> list[str]:
        return saved_indexes(self._scope.header.labels, self._read_column)

    def _indexes(self, response: Collection[str]) -> list[str]:
        """List the saved indexes that ``.`` leaves out. An X that stands alone is the regressor."""
        taken = {*response, *self._reserved}
        indexes = [name for name in self._saved_indexes if name not in taken]
        return [] if indexes == ["X"] and self._scope.header.labels.keys() - taken == {"X"} else indexes

    def _other_columns(self, response: Collection[str]) -> list[Product]:
        taken = {*response, *self._reserved, *self._indexes(response)}
        others = {
            quote(name): f"Q({label})" if type(label) is int else quote(name)
            for name, label in self._scope.header.labels.items()
            if name not in taken
        }
        self._dotted |= others
        return [(key,) for key in others]


def named_columns(aligned: Mapping[str, Any], scope: Scope) -> dict[str, str]:
    """Return the column of each row-aligned argument that was given by name."""
    named = {key: str(value) for key, value in aligned.items() if is_scalar(value)}
    for key, name in named.items():
        if name not in scope.header:
            # The closest column to "np.log(t)" is t, which would be a wrong offset.
            advice = _NO_EXPRESSIONS if "(" in name else scope.header.absent(name)
            raise AicextError(f"{key} must be a column name or one value per row, not {name!r}. {advice}")
    return named


def row_rule(
    formulas: Sequence[Parsed],
    expressions: Mapping[str, Expression],
    aligned: Mapping[str, Any],
    weights: Collection[str],
    scope: Scope,
) -> RowRule:
    """Return the rule for the common rows. Arguments given as values join the scope's vectors."""
    columns = named_columns(aligned, scope)
    for key, value in aligned.items():
        if key in columns:
            continue
        if scope.index is None:
            raise AicextError(f"With a Dask frame, {key} must be the name of a column.")
        columns[key] = f"{key}=" if key in scope.header or key in scope.vectors else key
        scope.vectors[columns[key]] = match_rows(key, value, scope.index)
    headings = {key: value.columns for key, value in aligned.items() if isinstance(value, pd.DataFrame)}
    weighted = tuple(key for key in weights if key in columns)
    return RowRule(
        columns_of(expressions, columns), columns, weighted, headings, trials_of(formulas, expressions)
    )


def trials_of(formulas: Sequence[Parsed], expressions: Mapping[str, Expression]) -> list[list[Expression]]:
    """List the successes and failures of each response that has both."""
    lefts = dict.fromkeys(parsed.left for parsed in formulas)
    return [[expressions[key] for key in left] for left in lefts if len(left) == 2]


def columns_of(expressions: Mapping[str, Expression], aligned: Mapping[str, str]) -> tuple[str, ...]:
    """List the raw columns behind some expressions and row-aligned arguments."""
    used = [name for expression in expressions.values() for name in expression.columns]
    return tuple(dict.fromkeys([*used, *aligned.values()]))


def write_out(parsed: Parsed, factors: Mapping[str, Factor]) -> str:
    """Write a formula term by term."""
    names = [":".join(factors[key].name for key in product) for product in parsed.right if product]
    right = " + ".join(names if () in parsed.right else ["0", *names]) or "1"
    return f"{' + '.join(factors[key].name for key in parsed.left)} ~ {right}"


def response_of(factors: Sequence[Factor]) -> Response:
    """Describe the left side that has these factors, or refuse it."""
    code = " + ".join(factor.name for factor in factors)
    levels = factors[0].levels
    single = len(factors) == 1
    if not all(factor.width == 1 if factor.levels is None else single for factor in factors):
        raise AicextError(
            f"The response {code!r} must be one column, or two of numbers: successes + failures."
        )
    if all(factor.distinct == 1 for factor in factors):
        raise AicextError(
            f"The response {code!r} is constant in the rows used, so there is nothing to explain."
        )
    expression = factors[0].expression
    return Response(
        code,
        tuple(factor.name for factor in factors),
        levels,
        column=expression.columns[0] if single and len(expression.columns) == 1 else None,
        two_valued=single and factors[0].distinct == 2,
        transformed=single and levels is None and not expression.is_column,
        ordered=single and factors[0].ranked,
    )
