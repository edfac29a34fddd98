"""The terms, left side and columns of a model that has a formula, whoever built it."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import patsy
from numpy.typing import ArrayLike

from aicext._utils.types import BoolArray, FloatArray, Model
from aicext.design.factors.expressions import Expression
from aicext.design.factors.factor import alike, not_rowwise
from aicext.design.factors.names import Environment, Scope
from aicext.design.fitted.attachment import Attachment
from aicext.design.frames.levels import factorize, recode
from aicext.design.frames.table import Header, Values, as_frame, clean, is_numeric, missing, unwrap
from aicext.design.rows.block import complete_rows, within_range
from aicext.design.scales.scale import Scale
from aicext.design.text.parsing import parse_left, split_formula
from aicext.design.text.spelling import canonical
from aicext.design.values import INTERCEPT, Term
from aicext.errors import AicextError, IncomparableError

_BACKTICKS = re.compile(r"`([^`]*)`")
_FORMULAIC_FUNCTIONS = {name: getattr(np, name) for name in ("log", "log2", "log10", "exp", "exp2")}
_WITNESSES = 64


def _attachment(model: Model) -> Attachment | None:
    return getattr(getattr(model, "data", None), "attachment", None)


def _spec(model: Model) -> Any:
    """Return patsy's DesignInfo or formulaic's ModelSpec, or None."""
    places = (getattr(model, "data", None), model)
    specs = (getattr(place, name, None) for place in places for name in ("model_spec", "design_info"))
    return next((spec for spec in specs if spec is not None), None)


def _factor_codes(spec: Any) -> list[list[str]]:
    if isinstance(spec, patsy.DesignInfo):
        return [[factor.name() for factor in term.factors] for term in spec.terms]
    return [[_formulaic_code(factor) for factor in term.factors if factor.expr != "1"] for term in spec.terms]


def _formulaic_code(factor: Any) -> str:
    if factor.eval_method.value == "lookup" and not factor.expr.isidentifier():
        return f"Q({factor.expr!r})"
    return _without_backticks(factor.expr)


def _without_backticks(code: str) -> str:
    return _BACKTICKS.sub(lambda match: f"Q({match[1]!r})", code)


def fitted_terms(model: Model) -> tuple[Term, ...] | None:
    """Return the terms of a model made from a formula, or else None."""
    if attachment := _attachment(model):
        return attachment.terms
    if (spec := _spec(model)) is None:
        return None
    return tuple(
        Term(":".join(codes), frozenset(map(canonical, codes))) if codes else INTERCEPT
        for codes in _factor_codes(spec)
    )


@dataclass(frozen=True)
class LeftSide:
    """The left side of a model's formula, on the model's rows."""

    _model: Model
    _scale: Scale
    _transformed: bool
    _obstacle: str | None = None

    @property
    def code(self) -> str:
        """The left side as text."""
        return self._scale.code

    @property
    def column(self) -> str | None:
        """The raw column that it is a function of, if there is just one."""
        return self._scale.column

    @property
    def transformed(self) -> bool:
        """Whether it is one column of numbers, other than a raw column as it stands."""
        return self._transformed

    def _fitted(self) -> Values:
        if self._model.data.endog is None:
            raise self._scale.refusal("the model's data have been removed")
        return np.squeeze(np.asarray(self._model.data.endog))

    def original(self) -> Values:
        """Return the raw column on the model's rows, having checked that it gives what was fitted.

        Labels come as the model holds them: as codes or as indicator columns.
        """
        if self._obstacle is not None:
            raise self._scale.refusal(self._obstacle)
        column, fitted = self._scale.require_column(), self._fitted()
        if self._scale.is_identity:
            return fitted.copy()
        self._scale(np.ones(1))
        for values in _readings(self._model, column):
            if len(values) == len(fitted) and not missing(values).any() and is_numeric(y := clean(values)):
                y = y.astype(np.float64)
                # The formula may have been evaluated in single precision.
                slack = 1e-6 if values.dtype.itemsize < 8 else 1e-11
                again = self._scale(y)
                if again.shape == fitted.shape and np.allclose(again, fitted, slack, slack * np.ptp(fitted)):
                    return y
        raise IncomparableError(
            f"The left side {self.code!r} no longer gives the values that were fitted: the column {column!r} "
            "has changed since the fit, or the left side is not an elementwise function of it. Fit the model "
            "again, or pass its formula and the data."
        )

    def jacobian(self) -> FloatArray:
        """Return log|g'(y)| for each of the model's rows, or raise IncomparableError."""
        if self._scale.is_identity:
            return np.zeros(len(self._fitted()))
        y = self.original()
        return self._scale.jacobian(y, self._scale(y))

    def invert(self, values: ArrayLike) -> FloatArray:
        """Return the y at which the left side takes the given values, in their shape."""
        return self._scale.invert(values, self.original)


def _readings(model: Model, column: str) -> Iterable[Values]:
    """Yield the column on the model's rows, found by label and then by position."""
    if getattr(model.data, "frame", None) is None:
        return
    frame = as_frame(model.data.frame)
    header, labels = Header(frame.columns), model.data.row_labels
    if column not in header:
        return
    values = unwrap(frame[header.label(column)])
    if (
        labels is not None
        and frame.index.is_unique
        and (places := frame.index.get_indexer(labels)).min() >= 0
    ):
        yield values[places]
    yield values[~np.isin(np.arange(len(values)), getattr(model.data, "missing_row_idx", []))]


def fitted_response(model: Model, environment: Environment = ()) -> LeftSide | None:
    """Return the left side of a model made from a formula, or else None.

    statsmodels does not always keep the functions that a left side calls, and then they are looked for in
    `environment`. Whatever is found must reproduce the values that were fitted.
    """
    if attachment := _attachment(model):
        factor = attachment.encoder.factors[attachment.encoder.responses[0][0]]
        return LeftSide(model, Scale.of(attachment.response, factor), attachment.response.transformed)
    text = getattr(model, "formula", None)
    if not isinstance(text, str) or _spec(model) is None:
        return None
    code = split_formula(text)[0]
    # Labels and successes + failures both reach the model as several columns.
    single = np.shape(model.data.orig_endog)[1:] in ((), (1,))
    try:
        codes = list(parse_left(_without_backticks(re.sub(r"^\{(.*)\}$", r"I(\1)", code))).values())
        code = " + ".join(codes)
        expression = Expression(codes[0], _scope(model, codes[0], environment))
    except AicextError as error:
        return LeftSide(model, Scale(code, None, None, False), single, str(error).rstrip("."))
    column = expression.columns[0] if len(codes) == len(expression.columns) == 1 else None
    is_identity = column is not None and expression.is_column
    return LeftSide(model, Scale(code, column, expression, is_identity), single and not is_identity)


def _scope(model: Model, code: str, environment: Environment) -> Scope:
    """Return the names that the left side could see when it was fitted."""
    info = getattr(model.data.orig_endog, "design_info", None)
    infos = (getattr(info, "factor_infos", None) or {}).values()
    remembered = [factor.state["eval_env"].namespace for factor in infos if "eval_env" in factor.state]
    frame = getattr(model.data, "frame", None)
    columns = [] if frame is None else list(as_frame(frame).columns)
    if code.isidentifier() and code not in columns:
        columns.append(code)
    return Scope(Header(columns), (*remembered, *environment, _FORMULAIC_FUNCTIONS), None)


def fitted_exog(model: Model, new: Any) -> FloatArray:
    """Return the columns of a model made from a formula for new rows, with NaN where a value is missing."""
    if attachment := _attachment(model):
        return attachment.right.transform(new)
    if (spec := _spec(model)) is None:
        raise AicextError("The model has no formula, so its columns cannot be built from a frame.")
    frame, fitted = as_frame(new), as_frame(model.data.frame)
    header, known = Header(frame.columns), Header(fitted.columns)
    names = [name for name in _names_read(spec) if name in known]
    rows, complete = _plain_rows(frame, header, names, fitted)
    out = np.full((len(frame), len(spec.column_names)), np.nan)
    if complete.any() and not (within := _within_splines(model, rows, frame.index[complete])).all():
        rows = rows[within]
        complete[complete] = within
    if not complete.any():
        return out
    _check_levels(model, rows)
    out[complete] = _build(spec, rows)
    others = _plain_rows(fitted, known, names, fitted)[0].iloc[:_WITNESSES]
    if not alike(_build(spec, pd.concat([others, rows], ignore_index=True))[len(others) :], out[complete]):
        raise not_rowwise(str(model.formula), "for new rows")
    return out


def _within_splines(model: Model, rows: pd.DataFrame, labels: pd.Index[Any]) -> BoolArray:
    """Mark the complete new rows that the model's B-splines cover, and warn of the others."""
    covered = {}
    for code in {code for codes in _factor_codes(_spec(model)) for code in codes if "bs(" in code}:
        # If the spline cannot be learnt again, as with formulaic's own keywords, its engine has the say.
        with suppress(AicextError):
            expression = Expression(code, _scope(model, code, ()))
            state = expression.learn(complete_rows(as_frame(model.data.frame), expression.columns, {})[0])
            covered[code] = expression.within_splines(complete_rows(rows, expression.columns, {})[0], state)
    return within_range(covered, labels)


def _check_levels(model: Model, rows: pd.DataFrame) -> None:
    """Refuse a level that formulaic has not seen: it would only warn, and code it as the baseline."""
    spec = _spec(model)
    factors = () if isinstance(spec, patsy.DesignInfo) else {f for term in spec.terms for f in term.factors}
    for factor in factors:
        if (levels := spec.encoder_state.get(factor.expr, (None, {}))[1].get("categories")) is None:
            continue
        code = _formulaic_code(factor)
        match ast.parse(code, mode="eval").body:
            case ast.Call(func=ast.Name(id="C"), args=[labels, *_]):
                code = ast.unparse(labels)
        expression = Expression(code, _scope(model, code, ()))
        values = expression.evaluate(complete_rows(rows, expression.columns, {})[0], {}).values
        recode(*factorize(values, code), tuple(levels), code)


def _names_read(spec: Any) -> list[str]:
    """List the names and quoted names that are not called: those that may be columns."""
    names: list[str] = []
    for code in dict.fromkeys(code for codes in _factor_codes(spec) for code in codes):
        nodes = list(ast.walk(ast.parse(code, mode="eval")))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        for node in nodes:
            match node:
                case ast.Name(id=name) if node not in called:
                    names.append(name)
                case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=value)]):
                    names.append(str(value))
    return list(dict.fromkeys(names))


def _plain_rows(
    frame: pd.DataFrame, header: Header, names: list[str], fitted: pd.DataFrame
) -> tuple[Any, Any]:
    """Return the complete rows in types that patsy reads, and mark them."""
    labels = Header(fitted.columns).labels
    raw = {labels[name]: unwrap(frame[header.label(name)]) for name in names}
    complete = np.ones(len(frame), dtype=bool)
    for values in raw.values():
        complete &= ~missing(values)
    rows = pd.DataFrame(index=pd.RangeIndex(int(complete.sum())))
    for label, values in raw.items():
        values = values[complete]
        values = values if values.dtype.kind in "mM" else clean(np.asarray(values))
        dtype = fitted[label].dtype
        if len(values) and dtype.kind in "fiu" and values.dtype.kind not in "fiub":
            raise AicextError(f"The column {label!r} held numbers when fitted, but now holds {values[0]!r}.")
        if isinstance(dtype, pd.CategoricalDtype):
            codes = recode(*factorize(values, str(label)), tuple(dtype.categories), str(label))
            values = pd.Categorical.from_codes(codes, dtype=dtype)
        rows[label] = pd.Series(values, dtype=values.dtype)
    return rows, complete


def _build(spec: Any, rows: pd.DataFrame) -> FloatArray:
    try:
        with np.errstate(all="ignore"):
            if isinstance(spec, patsy.DesignInfo):
                matrix = patsy.build_design_matrices([spec], rows, NA_action="raise")[0]
            else:
                matrix = spec.get_model_matrix(rows, context={"np": np}, na_action="raise")
    except Exception as error:
        raise AicextError(
            f"The model's formula cannot be applied to the new rows: {error}\n"
            "If it takes a lag, give compare the formula and the data in place of the fitted result."
        ) from error
    values = np.asarray(matrix, dtype=np.float64)
    if not np.isfinite(values).all():
        name = list(spec.column_names)[int(np.isfinite(values).all(axis=0).argmin())]
        raise AicextError(f"{name!r} is not finite in some of the new rows. Correct them, or leave them out.")
    return values
