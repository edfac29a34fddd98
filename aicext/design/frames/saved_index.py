"""Recognise columns that only hold the row labels of a frame that was saved to a file.

``.`` leaves them out: in data that are sorted by the response, a row number would be the best predictor.
The less a column's name gives away, the more its values must look like row numbers.
"""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from aicext.design.frames.conversion import Values
from aicext.design.frames.table import clean, is_numeric, missing

# What pandas, Arrow, Polars, Spark and R call a column of row labels or one without a heading.
_ONLY_LABELS = re.compile(r"|Unnamed(: 0|\.\.0)(\.\d+)*|(?i:row[._ ]?names?)|__index_level_\d+__|\.\.\.1|_c0")
# reset_index() and its kin use these names, but so may a variable.
_OFTEN_LABELS = re.compile(r"index|level_0|row_?(nr|num|number|id)|Unnamed: \d+|\.\.\.\d+")
# R's read.csv and fread give these to the row names that write.csv has saved.
_R_LABELS = re.compile(r"X(\.\d+)?|V1")


def saved_indexes(names: Iterable[str], read: Callable[[str], Values]) -> list[str]:
    """List the columns, of all those in `names`, that plainly hold row labels."""
    found: list[str] = []
    for place, name in enumerate(names):
        # An index is saved first, so only other levels of it can come before it.
        is_first = place == len(found)
        if _ONLY_LABELS.fullmatch(name):
            if not _are_measurements(read(name)):
                found.append(name)
        elif _OFTEN_LABELS.fullmatch(name):
            values = read(name)
            # A comma at the end of each line makes an empty column without a heading.
            is_padding = name.startswith("Unnamed") and missing(values).all()
            if is_padding or _counts_rows(values) or (is_first and _identifies_rows(values)):
                found.append(name)
        elif (
            is_first and _R_LABELS.fullmatch(name) and _counts_rows(values := read(name)) and values.min() > 0
        ):
            found.append(name)
    return found


def _whole_numbers(values: Values) -> Values | None:
    if missing(values).any() or not is_numeric(values := clean(values)):
        return None
    return values.astype(np.float64) if np.all((values >= 0) & (values == np.floor(values))) else None


def _counts_rows(values: Values) -> bool:
    """Say whether whole numbers mostly go up by one: as they stand, or once sorted if none repeats."""
    numbers = _whole_numbers(values)
    if numbers is None or len(numbers) < 3:
        return False
    steps = np.diff(np.sort(numbers))
    if steps.all():
        return bool(np.mean(steps == 1) > 0.5)
    # Frames that were stacked each count from 0 again. A wave or an item number does so every few rows.
    return bool(numbers.min() == 0 and np.mean(np.diff(numbers) == 1) > 0.9)


def _are_measurements(values: Values) -> bool:
    """Say whether there are fractions or negative numbers, which row labels do not hold."""
    present = clean(values[~missing(values)])
    return is_numeric(present) and _whole_numbers(present) is None


def _identifies_rows(values: Values) -> bool:
    return not (_are_measurements(values) or missing(values).any()) and pd.Index(values).is_unique
