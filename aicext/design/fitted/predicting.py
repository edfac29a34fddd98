"""Make a statsmodels result predict new rows as an average of results does.

statsmodels has patsy drop the rows that lack a value. ``predict`` puts them back only for a pandas frame
with a unique index, and ``get_prediction`` never does, so later predictions would land on the wrong rows.
Both also take an offset or exposure that is not passed again to be absent.
"""

import copy
import inspect
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base.model import Results
from statsmodels.duration.hazard_regression import PHRegResults

from aicext._utils.types import Model, Result
from aicext.design._compat import replace_formula_transform, replace_method, unwrapped
from aicext.design.fitted.attachment import attachment_of, fitted_second_part
from aicext.design.fitted.new_rows import fitted_exog
from aicext.design.frames.conversion import new_frame
from aicext.design.frames.row_keywords import PRECISIONS, RowKeyword
from aicext.errors import AicextError


def keep_rows_in_place(result: Result, fitted_with: Collection[RowKeyword]) -> None:
    """Have the result of a model with an attached formula read new rows as the design does."""
    results = unwrapped(result)
    if not isinstance(results, Results):
        return
    if second_part := fitted_second_part(results.model):
        fitted_with = [*fitted_with, second_part]
    cls, model = type(results), results.model
    columns = list(getattr(model.data.orig_exog, "columns", ())) if attachment_of(model) else []
    if columns and list(model.exog_names)[: len(columns)] != columns:
        replace_method(results, "wald_test_terms", _refuse_tests_of_terms)
    methods = {name: getattr(cls, name) for name in ("predict", "get_prediction") if hasattr(cls, name)}
    # Some classes' get_distribution has no transform=, and cannot take a new frame at all.
    if callable(getattr(cls, "get_distribution", None)) and "transform" in _parameters(cls.get_distribution):
        methods["get_distribution"] = cls.get_distribution
    # A class with a predict of its own is trusted to read new rows itself.
    if cls.predict in (Results.predict, PHRegResults.predict):
        replace_formula_transform(results, _columns)
        if "get_prediction" in methods:
            methods["get_prediction"] = _get_prediction
    for name, method in methods.items():
        if fitted_with or method is _get_prediction:
            replace_method(results, name, _with_row_keywords, name, method, tuple(fitted_with))


def _refuse_tests_of_terms(results: Result, *_: Any, **__: Any) -> NoReturn:
    raise AicextError(
        "wald_test_terms would test the wrong parameters: it takes the formula's columns to come first, and "
        f"in a {type(results.model).__name__} they do not. Name them instead, as in wald_test('x = 0')."
    )


def _parameters(function: Callable[..., Any]) -> list[str]:
    """Name the parameters after ``self`` that can be given by position."""
    parameters = list(inspect.signature(function).parameters.values())[1:]
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]


def _with_row_keywords(
    results: Result,
    name: str,
    method: Callable[..., Any],
    fitted_with: Sequence[RowKeyword],
    /,
    *args: Any,
    **keywords: Any,
) -> Any:
    """Call ``predict`` or one of its kin with the offset and the like of the new rows."""
    # A result hands the arguments that it does not know on to its model.
    names = _parameters(getattr(type(results), name))
    names += [each for each in _parameters(type(results.model).predict)[1:] if each not in names]
    if len(args) > len(names) or not keywords.keys().isdisjoint(names[: len(args)]):
        return method(results, *args, **keywords)  # Python says what is wrong with the call.
    keywords |= dict(zip(names, args, strict=False))
    if (exog := keywords.get("exog")) is None:
        return method(results, **keywords)
    is_matrix = isinstance(exog, np.ndarray) and exog.dtype.names is None
    frame = new_frame(exog) if keywords.get("transform", True) and not is_matrix else None
    for fitted in fitted_with:
        given = keywords.get(fitted.keyword)
        if fitted.keyword not in names or (given is None and _can_do_without(fitted, frame, name, keywords)):
            continue
        if frame is not None:
            keywords[fitted.keyword] = fitted.read(given, frame, frame.index)
        else:
            index = exog.index if isinstance(exog, pd.DataFrame) else pd.RangeIndex(len(np.atleast_2d(exog)))
            by_position = given is not None and not fitted.intercepts
            keywords[fitted.keyword] = given if by_position else fitted.read(given, None, index)
    if keywords.get("exposure") is not None and np.ndim(keywords["exposure"]) and "offset" in names:
        # Some count models of statsmodels raise on an array of exposures, but all take its log as an offset.
        offset = 0.0 if keywords.get("offset") is None else np.asarray(keywords["offset"])
        keywords |= {"offset": offset + np.log(np.asarray(keywords["exposure"])), "exposure": 1.0}
    return method(results, **keywords)


def _can_do_without(
    fitted: RowKeyword, frame: pd.DataFrame | None, method: str, keywords: dict[str, Any]
) -> bool:
    """Say whether values that were not passed, and are not at hand, have no part in the predicted mean."""
    if fitted.keyword == "exog_precision":
        return method != "get_distribution" and keywords.get("which", "mean") in ("mean", "linear")
    return fitted.keyword in PRECISIONS and (frame is None or not fitted.is_in(frame))


def _columns(model: Model, new: Any) -> pd.DataFrame:
    frame = new_frame(new)
    return pd.DataFrame(fitted_exog(model, frame), frame.index, copy=False)


def _get_prediction(results: Result, exog: Any = None, *args: Any, **keywords: Any) -> Any:
    """Call the class's ``get_prediction`` on columns that have a row for every new row."""
    precisions = getattr(results.model, "_aicext_precisions", None)
    if exog is None and precisions is not None and keywords.get("weights") is None:
        # The weights of this model include sampling weights, which say nothing of a row's precision.
        keywords["weights"] = precisions
    if hasattr(results.model, "model_main"):
        # To predict, a zero-inflated model lends its count part the new rows. It fails to take them back when
        # the complex numbers of the delta method raise an error, so it is given a copy to spoil.
        results = copy.copy(results)
        results.model = copy.copy(results.model)
        results.model.model_main = copy.copy(results.model.model_main)
    if exog is not None and not isinstance(exog, np.ndarray) and keywords.get("transform", True):
        exog = _columns(results.model, exog)
        # Some classes ignore transform=False, but none transforms for a model without a formula.
        results = copy.copy(results)
        results.model = copy.copy(results.model)
        del results.model.formula
    return type(results).get_prediction(results, exog, *args, **keywords)
