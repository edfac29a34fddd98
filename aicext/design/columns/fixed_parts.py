"""The values of a formula's fixed parts, on fitted rows or on new ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from aicext.design.columns.encoder import Encoder
from aicext.design.columns.random_effects import RandomEffects
from aicext.design.factors.factor import Factor
from aicext.design.frames.conversion import Values
from aicext.design.values import FixedPart


def part_values(
    parts: Sequence[FixedPart], encoder: Encoder, encoded: Callable[[str], Values]
) -> dict[str, Any]:
    """Return each part's numbers or labels by its keyword, given a function that encodes a factor."""
    values: dict[str, Any] = {}
    factors = encoder.factors
    for part in parts:
        if part.random:
            values[part.keyword] = RandomEffects.of(part.random, factors, encoded, encoder.lags)
            continue
        columns = [_decoded(factors[key], encoded(key)) for key in part.factors]
        # Several factors make one label for each combination of their levels.
        combined = map(repr, zip(*map(np.ndarray.tolist, columns), strict=True))
        values[part.keyword] = columns[0] if len(columns) == 1 else np.array(list(combined))
    return values


def _decoded(factor: Factor, encoded: Values) -> np.ndarray:
    if factor.levels is None:
        return np.array(encoded, dtype=np.float64)
    # Labels of mixed types could not be sorted, as statsmodels sorts its strata.
    plain = {type(level) for level in factor.levels} in ({bool}, {int}, {float}, {str})
    return np.take([level if plain else repr(level) for level in factor.levels], np.asarray(encoded))
