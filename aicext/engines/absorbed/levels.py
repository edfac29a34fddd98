"""Each row's levels of the absorbed factors."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from aicext._utils.dummies import in_one_unit
from aicext._utils.types import BoolArray, FloatArray, IntArray, Sparse
from aicext.engines.absorbed.equations import EffectEquations


@dataclass(frozen=True, eq=False)
class Levels:
    """Each row's level of each absorbed factor. The factor with the most levels comes first.

    Attributes
    ----------
    codes : ndarray of int, shape (factors, n)
        From 0 for each factor, and -1 where a new row lacks the value.
    counts : tuple of int
        Each factor's number of levels. Vectors of effects hold one factor's after another's.
    """

    codes: IntArray
    counts: tuple[int, ...]
    _last: list[EffectEquations] = field(default_factory=list, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (self.codes, self.counts)

    @property
    def several(self) -> bool:
        """Whether there is more than one factor."""
        return len(self.counts) > 1

    @cached_property
    def places(self) -> IntArray:
        """The `codes` as places in a vector of effects."""
        return np.asarray(self.codes.clip(0) + np.cumsum([0, *self.counts[:-1]])[:, None])

    @property
    def missing(self) -> BoolArray:
        """The rows that lack a level."""
        return np.asarray((self.codes < 0).any(axis=0))

    def take(self, rows: IntArray | BoolArray) -> Levels:
        """Return the same levels on some rows."""
        return Levels(self.codes[:, rows], self.counts)

    def dummies(self, values: FloatArray | None = None) -> Sparse:
        """Return the `indicators` of all the factors side by side."""
        factors, rows = self.codes.shape
        entries = np.ones(factors * rows) if values is None else np.repeat(values, factors)
        starts = factors * np.arange(rows + 1)
        return sparse.csr_array((entries, self.places.T.ravel(), starts), (rows, sum(self.counts)))

    def nested_in(self, units: IntArray) -> BoolArray:
        """Mark the levels whose rows all lie in one unit, given the unit of each row."""
        return in_one_unit(self.places.ravel(), np.tile(units, len(self.counts)), sum(self.counts))

    def equations(self, weights: FloatArray) -> EffectEquations:
        """Return those of the rows with these weights. The last two are kept, since candidates share them."""
        for known in self._last:
            if np.array_equal(known.weights, weights):
                return known
        # They get a copy of these levels, since a cycle would keep large arrays until the next collection.
        found = EffectEquations(Levels(self.codes, self.counts), weights)
        self._last[:] = [found, *self._last[:1]]
        return found
