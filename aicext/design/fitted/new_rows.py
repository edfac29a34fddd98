"""The columns of a fitted model for new rows.

If statsmodels read the formula, then patsy or formulaic holds the knots and levels, and must build the
columns. The new rows are first cleaned and checked as a design's are, so both give the same answers.
"""

from __future__ import annotations

import ast
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import patsy

from aicext._utils.types import BoolArray, FloatArray, Model
from aicext.design._compat import formula_spec
from aicext.design.columns.encoder import within_range
from aicext.design.factors.expressions import not_rowwise
from aicext.design.factors.lags import complete_rows
from aicext.design.factors.summary import N_CHECK_ROWS
from aicext.design.fitted.attachment import attachment_of
from aicext.design.fitted.left_side import possible_values
from aicext.design.fitted.terms import expression_in, factor_codes, formulaic_code
from aicext.design.frames.conversion import Values, as_frame
from aicext.design.frames.levels import conform, level_codes
from aicext.design.frames.table import Header, Table, alike, clean, missing
from aicext.design.text.spelling import quoted_argument
from aicext.errors import AicextError


def fitted_exog(model: Model, new: Any) -> FloatArray:
    """Return the columns of a model made from a formula for new rows, with NaN where a value is missing."""
    if attachment := attachment_of(model):
        return attachment.right.transform(new)
    if (spec := formula_spec(model)) is None:
        raise AicextError("The model has no formula, so its columns cannot be built from a frame.")
    frame, fitted = as_frame(new), as_frame(model.data.frame)
    codes = list(dict.fromkeys(code for term in factor_codes(spec) for code in term))
    known = Header(fitted.columns)
    names = [name for code in codes for name in _names_read(code) if name in known]
    table, keep = complete_rows(frame, names, {})
    out = np.full((len(frame), len(spec.column_names)), np.nan)
    if not keep.any():
        return out
    rows = _as_fitted(table, fitted)
    keep[keep] = within = _within_splines(model, codes, rows, table.index)
    if keep.any():
        rows = rows[within]
        _check_levels(model, spec, rows)
        out[keep] = _build(spec, rows)
        # A factor that mixes rows gives the new ones other values in the company of some fitted ones.
        others = _as_fitted(complete_rows(fitted, names, {})[0].take(slice(N_CHECK_ROWS)), fitted)
        if not alike(_build(spec, pd.concat([others, rows], ignore_index=True))[len(others) :], out[keep]):
            raise not_rowwise(str(model.formula), "for new rows")
    return out


def fitted_variables(model: Model) -> dict[str, Values]:
    """Return the columns of the data that the right side of a model's formula reads, on the model's rows."""
    if attachment := attachment_of(model):
        second = attachment.second_part.encoder.raw_columns if attachment.second_part else ()
        names = [*attachment.right.raw_columns, *second]
    else:
        names = [
            name for term in factor_codes(formula_spec(model)) for code in term for name in _names_read(code)
        ]
    columns = {name: fitted_column(model, name) for name in names}
    return {
        name: clean(values)
        for name, values in columns.items()
        if values is not None and not missing(values).any()
    }


def fitted_column(model: Model, name: str) -> Values | None:
    """Return any column of the frame that a model refers to, on the model's rows; None if there is none."""
    return next((values for values in possible_values(model, name) if len(values) == len(model.endog)), None)


def _names_read(code: str) -> list[str]:
    """List the names and quoted names that are not called: those that may be columns."""
    nodes = list(ast.walk(ast.parse(code, mode="eval")))
    called = [node.func for node in nodes if isinstance(node, ast.Call)]
    quoted = [str(name.value) for name in map(quoted_argument, nodes) if isinstance(name, ast.Constant)]
    return [node.id for node in nodes if isinstance(node, ast.Name) and node not in called] + quoted


def _as_fitted(table: Table, fitted: pd.DataFrame) -> pd.DataFrame:
    """Return rows with the column labels and types of the fitted frame, in arrays that patsy can read."""
    labels, rows = Header(fitted.columns).labels, pd.DataFrame(index=pd.RangeIndex(len(table)))
    for name, values in table.columns.items():
        values = values if values.dtype.kind in "mM" else clean(np.asarray(values))
        values = conform(values, fitted[labels[name]].dtype, name)
        rows[labels[name]] = pd.Series(values, dtype=values.dtype)
    return rows


def _within_splines(model: Model, codes: list[str], rows: pd.DataFrame, labels: pd.Index[Any]) -> BoolArray:
    """Mark the complete new rows that the model's B-splines cover, and warn of the others."""
    covered = {}
    for code in (code for code in codes if "bs(" in code):
        # If the spline cannot be learnt again, as with formulaic's own keywords, it is left to its engine.
        with suppress(AicextError):
            expression = expression_in(model, code)
            state = expression.learn(complete_rows(as_frame(model.data.frame), expression.columns, {})[0])
            covered[code] = expression.within_splines(complete_rows(rows, expression.columns, {})[0], state)
    return within_range(covered, labels)


def _check_levels(model: Model, spec: Any, rows: pd.DataFrame) -> None:
    """Refuse a level that formulaic has not seen: it would only warn, and code it as the baseline."""
    factors = () if isinstance(spec, patsy.DesignInfo) else {f for term in spec.terms for f in term.factors}
    for factor in factors:
        if (levels := spec.encoder_state.get(factor.expr, (None, {}))[1].get("categories")) is None:
            continue
        code = formulaic_code(factor)
        match ast.parse(code, mode="eval").body:
            case ast.Call(func=ast.Name(id="C"), args=[labels, *_]):
                code = ast.unparse(labels)
        expression = expression_in(model, code)
        values = expression.evaluate(complete_rows(rows, expression.columns, {})[0], {}).values
        level_codes(values, tuple(levels), code)


def _build(spec: Any, rows: pd.DataFrame) -> FloatArray:
    """Have the model's own formula engine build the columns."""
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
