"""Name the rare levels that keep a model from being refitted on part of its rows, for a message."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aicext._utils.types import Model
from aicext.design import UsedRows, as_frame, fitted_terms
from aicext.errors import AicextError
from aicext.families.adapter import Adapter, Observations
from aicext.mell.units import Units

_RARE = 4  # A resample lacks a level of this many units once in 50 times.
_MOST_NAMED = 5
_RESPONSE = "the response"


def rare_levels(model: Model, adapter: Adapter, units: Units) -> str:
    """Return a sentence, after a space, on the levels that rest on a few units; "" if there are none."""
    seen = adapter.observations(model)
    found = [entry for name, values in _factors(model, seen) for entry in _rare(name, values, seen, units)]
    found.sort(key=lambda entry: entry[0])
    more = f"; and {len(found) - _MOST_NAMED:,} more" if len(found) > _MOST_NAMED else ""
    return f" Rare levels: {'; '.join(words for _, words in found[:_MOST_NAMED])}{more}." if found else ""


def _rare(name: str, values: NDArray[Any], seen: Observations, units: Units) -> Iterator[tuple[int, str]]:
    """Yield how few units each rare level of a factor rests on, with a description.

    A level is rare if it has few units, so that a resample may lose it. It is also rare if all but a few
    have the same count or label, so that a resample may be separated.
    """
    for level, places in pd.Series(values).groupby(values).indices.items():
        rows, which = np.asarray(places), f"{name} = {str(level)!r}"
        size = units.count_among(rows)
        if size <= _RARE:
            yield size, f"{which} has {size} {units.word}{'s' * (size != 1)}"
        elif seen.measure == "mass" and name != _RESPONSE:
            outcomes = pd.factorize(seen.response[rows])[0]
            odd = units.count_among(rows[outcomes != np.bincount(outcomes, units.freq[rows]).argmax()])
            if 0 < odd <= _RARE and odd < size / 2:
                yield odd, f"{which} has one outcome in all but {odd} of {size} {units.word}s"


def _factors(model: Model, seen: Observations) -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield the name and values of all that has levels.

    That is a response of labels, and the formula's columns that are labels, stand in ``C()`` or have two
    values. A fit to arrays has only its indicator columns to go by.
    """
    if seen.nominal:
        levels, codes = getattr(model, "levels", None), seen.response
        yield _RESPONSE, codes if levels is None else np.asarray(levels)[codes.astype(np.intp)]
    terms, frame = fitted_terms(model), getattr(model.data, "frame", None)
    if terms is None or frame is None:
        if model.exog is not None and len(model.exog) == len(seen.response):
            for name, values in zip(model.exog_names, np.asarray(model.exog).T, strict=False):
                if set(np.unique(values)) == {0, 1}:
                    yield name, values.astype(int)
        return
    code = " ".join(factor for term in terms for factor in term.factors)
    used = UsedRows.marked(np.ones(len(seen.response), bool) if seen.kept is None else seen.kept, seen.labels)
    for label, column in as_frame(frame).items():
        name = re.escape(str(label))
        categorical = re.search(rf"\bC\((Q\(.)?{name}(?!\w)", code) or column.dtype.kind not in "fiu"
        if re.search(rf"(?<!\w){name}(?!\w)", code) and (categorical or column.nunique() == 2):
            # A column that cannot be matched to the rows only goes unmentioned.
            with suppress(AicextError):
                yield str(label), np.asarray(used.match(column, str(label)))
