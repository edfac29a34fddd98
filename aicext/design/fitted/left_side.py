"""The left side of a fitted model's formula, by which its likelihood is brought to the scale of the data.

A model holds only g(y). The values of y are read from the frame that it refers to, which the user may have
changed since, so they are trusted only if they give g(y) again.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from aicext._utils.types import FloatArray, Model
from aicext.design._compat import formula_spec
from aicext.design.factors.scope import Environment
from aicext.design.fitted.attachment import attachment_of
from aicext.design.fitted.terms import expression_in, without_backticks
from aicext.design.frames.conversion import Values, as_frame, unwrap
from aicext.design.frames.table import Header, clean, is_numeric, missing
from aicext.design.scales.scale import ResponseScale
from aicext.design.text.parsing import parse_left, split_formula
from aicext.errors import AicextError, IncomparableError


@dataclass(frozen=True)
class LeftSide:
    """The left side of a model's formula, on the model's rows.

    Attributes
    ----------
    transformed : bool
        Whether it is one column of numbers, other than a raw column as it stands.
    """

    _model: Model
    _scale: ResponseScale
    transformed: bool
    _why_unreadable: str | None = None

    @property
    def code(self) -> str:
        """The left side as text."""
        return self._scale.code

    @property
    def column(self) -> str | None:
        """The raw column that it is a function of, if there is just one."""
        return self._scale.column

    def _fitted(self) -> Values:
        if self._model.data.endog is None:
            raise self._scale.refusal("the model's data have been removed")
        return np.squeeze(np.asarray(self._model.data.endog))

    def original(self) -> Values:
        """Return the raw column on the model's rows, having checked that it gives what was fitted.

        Labels come as the model holds them: as codes or as indicator columns.
        """
        if self._why_unreadable is not None:
            raise self._scale.refusal(self._why_unreadable)
        column, fitted = self._scale.require_column(), self._fitted()
        if self._scale.is_identity:
            return fitted.copy()
        self._scale(np.ones(1))  # Raises if the left side cannot be applied to single values.
        for values in possible_values(self._model, column):
            if len(values) == len(fitted) and not missing(values).any() and is_numeric(y := clean(values)):
                y = y.astype(np.float64)
                # The formula may have been evaluated in single precision.
                tolerance = 1e-6 if values.dtype.itemsize < 8 else 1e-11
                again, margin = self._scale(y), tolerance * np.ptp(fitted)
                if again.shape == fitted.shape and np.allclose(again, fitted, tolerance, margin):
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


def possible_values(model: Model, column: str) -> Iterable[Values]:
    """Yield the column on the model's rows, found by label and then by position."""
    if getattr(model.data, "frame", None) is None:
        return
    frame = as_frame(model.data.frame)
    header, labels = Header(frame.columns), model.data.row_labels
    if column not in header:
        return
    values = unwrap(frame[header.label(column)])
    if labels is not None and frame.index.is_unique and labels.isin(frame.index).all():
        yield values[frame.index.get_indexer(labels)]
    yield values[~np.isin(np.arange(len(values)), getattr(model.data, "missing_row_idx", []))]


def fitted_response(model: Model, environment: Environment = ()) -> LeftSide | None:
    """Return the left side of a model made from a formula, or else None.

    statsmodels does not always keep the functions that a left side calls, and then they are looked for in
    `environment`. Whatever is found must reproduce the values that were fitted.
    """
    if attachment := attachment_of(model):
        factor = attachment.encoder.factors[attachment.encoder.responses[0][0]]
        return LeftSide(model, ResponseScale.of(attachment.response, factor), attachment.response.transformed)
    text = getattr(model, "formula", None)
    if not isinstance(text, str) or formula_spec(model) is None:
        return None
    code = split_formula(text)[0]
    # Labels and successes + failures both reach the model as several columns.
    single = np.shape(model.data.orig_endog)[1:] in ((), (1,))
    try:
        # formulaic writes {y / 2} for I(y / 2).
        codes = list(parse_left(without_backticks(re.sub(r"^\{(.*)\}$", r"I(\1)", code))).values())
        code = " + ".join(codes)
        expression = expression_in(model, codes[0], environment)
    except AicextError as error:
        return LeftSide(model, ResponseScale(code, None, None, False), single, str(error).rstrip("."))
    column = expression.columns[0] if len(codes) == len(expression.columns) == 1 else None
    is_identity = column is not None and expression.is_column
    return LeftSide(model, ResponseScale(code, column, expression, is_identity), single and not is_identity)
