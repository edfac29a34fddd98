"""Building a model from a formula, through the same `Design` as every selection."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pandas as pd

from aicext.design import Design, UsedRows, as_frame, capture
from aicext.errors import AicextError, listing, suggestion, warn

if TYPE_CHECKING:
    from aicext.models.base import RowwiseModel

Built = TypeVar("Built", bound="RowwiseModel")


def build(
    cls: type[Built], formula: str, data: Any, subset: Any, eval_env: Any, keywords: Mapping[str, Any]
) -> Built:
    """Return the model of `formula`; `eval_env` counts from the caller of ``from_formula``."""
    _check_keywords(cls, keywords)
    frame = as_frame(data)
    # Row numbers travel with the rows, so that clusters given later can follow them.
    aligned = {
        key: value for key, value in keywords.items() if key == cls._weights_keyword and value is not None
    }
    weights, given = list(aligned), len(frame)
    aligned["row"] = np.arange(given)
    if subset is not None:
        chosen = pd.Series(aligned["row"], frame.index).loc[subset].to_numpy()
        rows, frame = UsedRows(given, chosen, frame.index[chosen]), frame.iloc[chosen]
        arrays = [key for key in weights if not isinstance(aligned[key], str)]
        aligned |= {key: rows.match(aligned[key], key) for key in arrays} | {"row": chosen}
    design = Design.learn(
        [formula], frame, environment=capture(eval_env, 2), aligned=aligned, weights=weights
    )
    if design.lost:
        warn(design.loss())
    parsed = design.formulas[0]
    columns = design.columns(parsed)
    exog = pd.DataFrame(design.exog_of(columns), design.labels, [design.column_names[j] for j in columns])
    construct: Callable[..., Built] = cls
    held = {key: design.aligned(key) for key in weights}
    model = construct(_response(design, cls), exog, **{**keywords, **held})
    model._rows = UsedRows(given, design.aligned("row").astype(np.intp), design.labels)
    design.attach(model, parsed)
    return model


def _check_keywords(cls: type, keywords: Mapping[str, Any]) -> None:
    allowed = [name for name in inspect.signature(cls).parameters if name not in ("endog", "exog")]
    for keyword in keywords:
        if keyword not in allowed:
            raise AicextError(
                f"{cls.__name__}.from_formula has no keyword {keyword!r}; the model takes {listing(allowed)}."
                + suggestion(keyword, [*allowed, "subset", "eval_env"])
            )


def _response(design: Design, cls: type[RowwiseModel]) -> pd.Series[Any]:
    response, values = design.responses[0], design.endog(0)
    if values.ndim != 1:
        raise AicextError(f"The left side {response.code!r} has two columns, but a {cls.__name__} takes one.")
    if response.levels is None:
        return pd.Series(values, design.labels, name=response.code)
    labels = pd.Categorical.from_codes(values.astype(np.intp), pd.Index(response.levels))
    return pd.Series(labels, design.labels, name=response.code)
