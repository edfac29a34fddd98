"""Name the rare levels that keep a model from being refitted on part of its rows."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aicext._utils.types import Model, Result
from aicext.design import as_frame, fitted_terms
from aicext.errors import AicextError
from aicext.families.adapter import Observations, adapter_for
from aicext.mell.clusters import on_rows
from aicext.mell.units import Units

_RARE = 4  # A resample lacks a level of this many units once in 50 times.
_MOST_NAMED = 5
_RESPONSE = "the response"


def rare_levels(result: Result, units: Units) -> str:
    """Return a sentence, after a space, on the levels that rest on a few units; "" if there are none."""
    seen = adapter_for(type(result.model)).observations(result.model)
    own = replace(units, freq=np.ones(len(seen.response)) if seen.freq is None else seen.freq)
    if units.clusters is not None and units.clusters.size != own.freq.size:
        return ""
    found = [
        entry for name, values in _groupings(result.model, seen) for entry in _rare(name, values, seen, own)
    ]
    found.sort(key=lambda entry: entry[0])
    more = f"; and {len(found) - _MOST_NAMED:,} more" if len(found) > _MOST_NAMED else ""
    return f" Rare levels: {'; '.join(words for _, words in found[:_MOST_NAMED])}{more}." if found else ""


def _rare(name: str, values: NDArray[Any], seen: Observations, units: Units) -> Iterator[tuple[float, str]]:
    """Yield the levels with few units, and those whose counts or labels differ in only a few."""
    for level, places in pd.Series(values).groupby(values).indices.items():
        rows = np.asarray(places)
        size = _size(rows, units)
        if size <= _RARE:
            yield size, f"{name} = {str(level)!r} has {size:g} {units.word}{'s' * (size != 1)}"
        elif seen.measure == "mass" and name != _RESPONSE:
            outcomes = pd.factorize(seen.response[rows])[0]
            odd = _size(rows[outcomes != np.bincount(outcomes, units.freq[rows]).argmax()], units)
            if 0 < odd <= _RARE and odd < size / 2:
                yield (
                    odd,
                    f"{name} = {str(level)!r} has one outcome in all but {odd:g} of {size:g} {units.word}s",
                )


def _size(rows: NDArray[Any], units: Units) -> float:
    return float(units.freq[rows].sum() if units.clusters is None else np.unique(units.clusters[rows]).size)


def _groupings(model: Model, seen: Observations) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the response if it is labels, and the factors; for a fit to arrays, the indicator columns."""
    if seen.nominal:
        levels = getattr(model, "levels", None)
        yield (
            _RESPONSE,
            seen.response if levels is None else np.asarray(levels)[seen.response.astype(np.intp)],
        )
    terms, frame = fitted_terms(model), getattr(model.data, "frame", None)
    if terms is None or frame is None:
        if model.exog is not None and len(model.exog) == len(seen.response):
            columns = zip(model.exog_names, np.asarray(model.exog).T, strict=False)
            yield from (
                (name, column.astype(int)) for name, column in columns if set(np.unique(column)) == {0, 1}
            )
        return
    frame, codes = as_frame(frame), " ".join(code for term in terms for code in term.factors)
    for label, column in frame.items():
        name = re.escape(str(label))
        coded = re.search(rf"\bC\((Q\(.)?{name}(?!\w)", codes) or column.dtype.kind not in "fiu"
        if re.search(rf"(?<!\w){name}(?!\w)", codes) and (coded or column.nunique() == 2):
            try:
                yield str(label), on_rows(column, model, seen)
            except AicextError:
                continue
