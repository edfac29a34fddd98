"""Building a model from a formula, through the same `Design` as every selection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import Model
from aicext.design import Design, Environment, UsedRows, as_frame
from aicext.errors import AicextError, warn
from aicext.families.adapter.arguments import check_keywords, check_parts, named_keywords


def build(
    cls: type[Model],
    formula: str,
    data: Any,
    subset: Any,
    environment: Environment,
    keywords: Mapping[str, Any],
) -> Model:
    """Return the model of `formula`. The arguments are those of ``from_formula``."""
    if keywords:
        known = [*named_keywords(cls, inherited=True), "subset", "eval_env"]
        check_keywords(f"{cls.__name__}.from_formula", keywords, known)
    frame = as_frame(data)
    total = len(frame)
    weights = {
        key: value for key, value in keywords.items() if key == cls._weights_keyword and value is not None
    }
    positions = np.arange(total)
    if subset is not None:
        positions = pd.Series(positions, frame.index).loc[subset].to_numpy()
        frame = frame.iloc[positions]
        chosen = UsedRows(total, positions, frame.index)
        weights = {
            key: each if isinstance(each, str) else chosen.match(each, key) for key, each in weights.items()
        }
    # The positions go through the design with the rows, so that groups given to `fit` can be matched later.
    aligned = {**weights, "row": positions}
    design = Design.learn([formula], frame, environment=environment, aligned=aligned, weights=list(weights))
    if design.lost:
        warn(design.loss())
    parsed = design.formulas[0]
    if part := design.second_part(parsed):
        raise AicextError(
            f"{cls.__name__}.from_formula takes no {part} part. Use aicext.compare([formula], ...).best."
        )
    columns = design.columns(parsed)
    exog = pd.DataFrame(design.exog_of(columns), design.labels, [design.column_names[j] for j in columns])
    check_parts(cls, design.responses[0], named_keywords(cls, inherited=True), keywords)
    by_row = {key: design.aligned(key) for key in weights} | design.part_values(0)
    model = cls(_response(design, cls), exog, **{**keywords, **by_row})
    model._rows = UsedRows(total, design.aligned("row").astype(np.intp), design.labels)
    design.attach(model, parsed)
    return model


def _response(design: Design, cls: type) -> pd.Series[Any]:
    response, values = design.responses[0], design.endog(0)
    if values.ndim != 1:
        raise AicextError(f"The left side {response.code!r} has two columns, but a {cls.__name__} takes one.")
    if response.levels is None:
        return pd.Series(values, design.labels, name=response.code)
    labels = pd.Categorical.from_codes(values.astype(np.intp), pd.Index(response.levels))
    return pd.Series(labels, design.labels, name=response.code)
