"""Make a model that was built from arrays act as if it came from ``from_formula``.

statsmodels looks for patsy's DesignInfo on ``model.data``, and on unpickling makes a new one by running
the formula again. Here it is a property, built from learnt factors that pickle, so nothing is run again.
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
import statsmodels.formula
from statsmodels.base.data import ModelData, PandasData

from aicext._utils.types import Model
from aicext.design.columns.coding import subterm_width
from aicext.design.factors.factor import Factor
from aicext.design.factors.lags import Lag
from aicext.design.frames.table import Table, as_frame
from aicext.design.rows.block import Encoder, spread, usable_rows
from aicext.design.values import INTERCEPT, Response, Term


@dataclass(frozen=True)
class Attachment:
    """One formula's terms, response and encoder."""

    encoder: Encoder
    terms: tuple[Term, ...]
    response: Response

    def __reduce__(self) -> tuple[Any, ...]:
        return Attachment, (self.encoder, self.terms, self.response)

    @cached_property
    def right(self) -> Encoder:
        """The encoder of the right side alone."""
        return self.encoder.select(range(len(self.terms)))

    @cached_property
    def design_info(self) -> Any:
        """patsy's description of the columns, whose factors encode new frames as the design does."""
        factors = self.right.factors
        stand_ins = {key: _PatsyFactor(factor, self.encoder.lags) for key, factor in factors.items()}
        codings = OrderedDict(
            (
                patsy.Term([stand_ins[key] for key in coding.product]),
                [
                    patsy.SubtermInfo(
                        [stand_ins[key] for key, _ in subterm],
                        {
                            stand_ins[key]: factors[key].contrast(full)
                            for key, full in subterm
                            if full is not None
                        },
                        subterm_width(subterm, factors),
                    )
                    for subterm in coding.subterms
                ],
            )
            for coding in self.right.codings
        )
        names = [name for coding in self.right.codings for name in coding.names(factors)]
        return patsy.DesignInfo(
            names, {stand_in: stand_in.info() for stand_in in stand_ins.values()}, codings
        )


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
            return spread(values.reshape(len(table), factor.width), keep, np.nan)
        levels = pd.Index(factor.levels, dtype=object, tupleize_cols=False)
        return pd.Categorical.from_codes(spread(values, keep, -1), levels)


class _WithFormula:
    attachment: Attachment

    @property
    def design_info(self) -> Any:
        """Where statsmodels 0.14 looks."""
        return self.attachment.design_info

    @property
    def model_spec(self) -> Any:
        """Where statsmodels 0.15 looks, for an object of the formula engine that is in use."""
        options = getattr(statsmodels.formula, "options", None)
        if options is None or options.formula_engine == "patsy":
            return self.design_info
        from aicext.design.fitted.formulaic_spec import formulaic_spec

        return formulaic_spec(self.attachment.right, self.design_info)


class _FormulaPandasData(_WithFormula, PandasData):  # type: ignore[misc]
    pass


class _FormulaArrayData(_WithFormula, ModelData):  # type: ignore[misc]
    pass


def attach(model: Model, text: str, attachment: Attachment, raw: Table | None) -> None:
    """Give `model` a formula, and the raw columns behind it if they are in memory."""
    if not isinstance(getattr(model, "data", None), ModelData):
        return  # Only statsmodels' models have a place for one.
    width = 0 if model.exog is None else model.exog.shape[1]
    if attachment.terms[:1] == (INTERCEPT,) and width == sum(attachment.encoder.widths) - 1:
        # An ordered model has thresholds in place of the intercept.
        encoder = attachment.encoder.select(range(1, len(attachment.terms)), attachment.encoder.responses)
        attachment = replace(attachment, encoder=encoder, terms=attachment.terms[1:])
    data = model.data
    for name in ("design_info", "model_spec"):
        vars(data).pop(name, None)
    data.__class__ = _FormulaPandasData if isinstance(data, PandasData) else _FormulaArrayData
    data.attachment = attachment
    model.formula = data.formula = text
    if raw is not None:
        columns = {name: values for name, values in raw.columns.items() if values.ndim == 1}
        data.frame = pd.DataFrame(columns, index=raw.index, copy=True)
