"""Make a statsmodels result predict one value for each new row.

statsmodels has patsy drop the rows that lack a value. ``predict`` puts them back only for a pandas frame
with a unique index, and ``get_prediction`` never does, so later predictions would land on the wrong rows.
"""

import copy
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import Results

from aicext._types import Model, Result
from aicext.design.fitted import fitted_exog
from aicext.design.frames import new_frame


def keep_rows_in_place(result: Result) -> None:
    """Have the result of a model with an attached formula read new rows as the design does."""
    results = getattr(result, "_results", result)
    if not isinstance(results, Results) or type(results).predict is not Results.predict:
        return  # It has its own way to predict.
    results._transform_predict_exog = partial(_predict_exog, results)
    if hasattr(results, "get_prediction"):
        results.get_prediction = partial(_get_prediction, results)


def _columns(model: Model, new: Any) -> pd.DataFrame:
    frame = new_frame(new)
    return pd.DataFrame(fitted_exog(model, frame), frame.index, copy=False)


def _predict_exog(results: Result, exog: Any, transform: bool = True) -> Any:
    columns = _columns(results.model, exog) if transform and exog is not None else exog
    return type(results)._transform_predict_exog(results, columns, transform=False)


def _get_prediction(results: Result, exog: Any = None, *args: Any, **keywords: Any) -> Any:
    if exog is not None and not isinstance(exog, np.ndarray) and keywords.get("transform", True):
        exog = _columns(results.model, exog)
        # Some classes ignore transform=False, but none transforms for a model without a formula.
        results = copy.copy(results)
        results.model = copy.copy(results.model)
        del results.model.formula
    return type(results).get_prediction(results, exog, *args, **keywords)
