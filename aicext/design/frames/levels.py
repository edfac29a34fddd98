"""The levels of a factor: finding them, ordering them, and coding new values by them."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import IntArray
from aicext.design._compat import SortAnythingKey
from aicext.design.frames.conversion import Values
from aicext.design.frames.table import clean, is_numeric
from aicext.errors import AicextError, listing

Levels = tuple[Hashable, ...]


def factorize(values: Values, name: str) -> tuple[IntArray, Levels]:
    """Return each row's place among the distinct values, and those values in no special order."""
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise AicextError(
            f"{name!r} holds lists or other objects that cannot be levels. Leave it out."
        ) from error
    return codes, tuple(pd.Index(distinct, tupleize_cols=False))


def in_order(levels: Sequence[Any], declared: Levels | None) -> Levels:
    """Put levels in their declared order, or else sort them as patsy does."""
    if declared is not None:
        used = set(levels)
        return tuple(level for level in declared if level in used)
    return tuple(sorted(levels, key=None if all(type(v) is str for v in levels) else SortAnythingKey))


def recode(codes: IntArray, found: Levels, levels: Levels, name: str) -> Values:
    """Turn places among the values `found` into places among `levels`, in the smallest type that fits."""
    place = {level: index for index, level in enumerate(levels)}
    if unseen := [value for value in found if value not in place]:
        raise AicextError(
            f"{name!r} has the level {listing(unseen)}, which the rows that were fitted do not have. "
            f"Its levels are {listing(levels, most=10)}. Leave those rows out, or recode them."
        )
    return np.array([place[value] for value in found], dtype=np.min_scalar_type(-len(levels) - 1))[codes]


def conform(values: Values, dtype: Any, name: str) -> Values:
    """Give a clean column of new rows the type that it had in the fitted rows."""
    if isinstance(dtype, pd.CategoricalDtype):
        return pd.Categorical.from_codes(level_codes(values, tuple(dtype.categories), name), dtype=dtype)
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = clean(np.asarray(values))
    was, now = dtype.kind, values.dtype.kind
    if was in "fiu" and now not in "fiub":
        raise AicextError(f"The column {name!r} held numbers when fitted, but now holds {values[0]!r}.")
    if was == "b" and is_numeric(values) and np.isin(values, (0, 1)).all():
        return values.astype(np.bool_)
    return values.astype(np.float64) if was == "f" or (was, now) == ("i", "b") else values


def level_codes(values: Values, levels: Levels, name: str) -> Values:
    """Return each row's place among `levels`, refusing a value that is none of them."""
    return recode(*factorize(values, name), levels, name)
