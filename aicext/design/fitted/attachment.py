"""Make a model that was built from arrays act as if it came from ``from_formula``.

statsmodels needs patsy's DesignInfo for ``predict``, ``anova_lm`` and tests by term. Here one is built from
the design's learnt factors. Unlike patsy's own they can be pickled, so the formula is never run again.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy
from statsmodels.base.data import ModelData

from aicext._utils.types import Model
from aicext.design._compat import set_attachment
from aicext.design.columns.coding import Subterm, subterm_width
from aicext.design.columns.encoder import Encoder, usable_rows
from aicext.design.factors.factor import Factor
from aicext.design.factors.lags import Lag
from aicext.design.frames.conversion import as_frame
from aicext.design.frames.row_keywords import RowKeyword
from aicext.design.frames.table import Table, with_gaps
from aicext.design.text.second_parts import PART_KEYWORDS
from aicext.design.values import INTERCEPT, Response, Term


@dataclass(frozen=True)
class SecondPart:
    """The terms of a formula's second part, with their encoder."""

    encoder: Encoder
    terms: tuple[Term, ...]

    @property
    def row_keyword(self) -> RowKeyword:
        """How to find its columns for new rows."""
        factors = self.encoder.factors
        names = tuple(name for coding in self.encoder.codings for name in coding.names(factors))
        intercepts = (True,) + (False,) * (len(names) - 1)
        return RowKeyword(PART_KEYWORDS[self.terms[0].part], None, names, intercepts, self.encoder.transform)


@dataclass(frozen=True)
class Attachment:
    """One formula's terms, response and encoder. The terms of a second part stand apart from them."""

    encoder: Encoder
    terms: tuple[Term, ...]
    response: Response
    second_part: SecondPart | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the cached DesignInfo, which cannot be pickled.
        return Attachment, (self.encoder, self.terms, self.response, self.second_part)

    @cached_property
    def right(self) -> Encoder:
        """The encoder of the right side alone."""
        return self.encoder.select(range(len(self.terms)))

    @cached_property
    def design_info(self) -> Any:
        """patsy's description of the columns, whose factors encode new frames as the design does."""
        factors = self.right.factors
        stand_ins = {key: _PatsyFactor(factor, self.encoder.lags) for key, factor in factors.items()}

        def describe(subterm: Subterm) -> Any:
            contrasts = {
                stand_ins[key]: factors[key].contrast(full) for key, full in subterm if full is not None
            }
            members = [stand_ins[key] for key, _ in subterm]
            return patsy.SubtermInfo(members, contrasts, subterm_width(subterm, factors))

        terms = OrderedDict(
            (patsy.Term([stand_ins[key] for key in coding.product]), list(map(describe, coding.subterms)))
            for coding in self.right.codings
        )
        names = [name for coding in self.right.codings for name in coding.names(factors)]
        return patsy.DesignInfo(names, {each: each.info() for each in stand_ins.values()}, terms)

    def formulaic_spec(self) -> Any:
        """Return the same description in formulaic's form, for users who have chosen that engine."""
        from aicext.design.fitted.formulaic_spec import formulaic_spec

        return formulaic_spec(self.right, self.design_info)


@dataclass(frozen=True)
class _PatsyFactor:
    """A learnt factor in patsy's factor protocol."""

    factor: Factor
    lags: Mapping[str, Lag] = field(compare=False)
    origin: None = field(default=None, init=False)

    @property
    def code(self) -> str:
        return self.factor.name

    def name(self) -> str:
        return self.factor.name

    def info(self) -> Any:
        if self.factor.levels is None:
            return patsy.FactorInfo(self, "numerical", {}, num_columns=self.factor.width)
        return patsy.FactorInfo(self, "categorical", {}, categories=self.factor.levels)

    def eval(self, state: object, data: Any) -> Any:
        factor = self.factor
        table, keep = usable_rows(as_frame(data), [factor], self.lags)
        values = factor.encode_new(table) if len(table) else np.empty(0, dtype=np.intp)
        if factor.levels is None:
            return with_gaps(values.reshape(len(table), factor.width).astype(np.float64), keep)
        levels = pd.Index(factor.levels, dtype=object, tupleize_cols=False)
        return with_gaps(pd.Categorical.from_codes(values, levels), keep)


def attachment_of(model: Model) -> Attachment | None:
    """Return what `attach` gave a model, or None if its formula is statsmodels' own or it has none."""
    return getattr(getattr(model, "data", None), "attachment", None)


def fitted_second_part(model: Model) -> RowKeyword | None:
    """Say how to read a model's second part for new rows, if that was given as a formula."""
    attachment = attachment_of(model)
    return attachment.second_part.row_keyword if attachment and attachment.second_part else None


def attach(model: Model, text: str, attachment: Attachment, raw: Table | None) -> None:
    """Give `model` a formula, and the raw columns behind it if they are in memory."""
    if not isinstance(getattr(model, "data", None), ModelData):
        return  # Only statsmodels' models have a place for one.
    width = 0 if model.exog is None else model.exog.shape[1]
    if attachment.terms[:1] == (INTERCEPT,) and width == sum(attachment.encoder.widths) - 1:
        # The model has dropped the intercept, as one with thresholds does.
        encoder = attachment.encoder.select(range(1, len(attachment.terms)), attachment.encoder.responses)
        attachment = replace(attachment, encoder=encoder, terms=attachment.terms[1:])
    set_attachment(model.data, attachment)
    model.formula = model.data.formula = text
    if raw is not None:
        columns = {name: values for name, values in raw.columns.items() if values.ndim == 1}
        model.data.frame = pd.DataFrame(columns, index=raw.index, copy=True)
