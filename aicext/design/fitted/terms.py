"""The terms of a model that has a formula, whether a design, patsy or formulaic read it."""

import re
from typing import Any

import numpy as np
import patsy

from aicext._utils.types import Model
from aicext.design._compat import formula_spec, left_side_namespaces
from aicext.design.factors.expressions import Expression
from aicext.design.factors.scope import Environment, Scope
from aicext.design.fitted.attachment import attachment_of
from aicext.design.frames.conversion import as_frame
from aicext.design.frames.table import Header
from aicext.design.text.spelling import canonical
from aicext.design.values import INTERCEPT, Term

_BACKTICKS = re.compile(r"`([^`]*)`")
# formulaic knows these without "np.".
_FORMULAIC_FUNCTIONS = {name: getattr(np, name) for name in ("log", "log2", "log10", "exp", "exp2")}


def fitted_terms(model: Model) -> tuple[Term, ...] | None:
    """Return the terms of a model made from a formula, or else None."""
    if attachment := attachment_of(model):
        return attachment.terms + (attachment.second_part.terms if attachment.second_part else ())
    if (spec := formula_spec(model)) is None:
        return None
    return tuple(
        Term(":".join(codes), frozenset(map(canonical, codes))) if codes else INTERCEPT
        for codes in factor_codes(spec)
    )


def factor_codes(spec: Any) -> list[list[str]]:
    """List the code of each term's factors in patsy's spelling, given a DesignInfo or a ModelSpec."""
    if isinstance(spec, patsy.DesignInfo):
        return [[factor.name() for factor in term.factors] for term in spec.terms]
    return [[formulaic_code(factor) for factor in term.factors if factor.expr != "1"] for term in spec.terms]


def formulaic_code(factor: Any) -> str:
    """Write one of formulaic's factors in patsy's spelling."""
    if factor.eval_method.value == "lookup" and not factor.expr.isidentifier():
        return f"Q({factor.expr!r})"
    return without_backticks(factor.expr)


def without_backticks(code: str) -> str:
    """Replace formulaic's way of quoting a column by patsy's."""
    return _BACKTICKS.sub(lambda match: f"Q({match[1]!r})", code)


def expression_in(model: Model, code: str, environment: Environment = ()) -> Expression:
    """Bind code from a model's formula to the names that it could see when the model was built."""
    frame = getattr(model.data, "frame", None)
    columns = [] if frame is None else list(as_frame(frame).columns)
    if code.isidentifier() and code not in columns:
        columns.append(code)
    namespaces = (*left_side_namespaces(model), *environment, _FORMULAIC_FUNCTIONS)
    return Expression(code, Scope(Header(columns), namespaces, None))
