"""Ceilings on the neighbours of a model, from fits that start at it and are left unfinished.

They take few steps, and share one set of columns. A finished fit takes dozens where estimates head for
infinity, and needs columns of its own where some are nearly dependent.
"""

from dataclasses import dataclass, field

import numpy as np

from aicext._utils.types import BoolArray
from aicext.mle.quadratic import Quadratic
from aicext.mle.suprema import Bounds, Suprema


@dataclass(eq=False)
class UnfinishedFits:
    """Remembers the last parent's neighbours, since the next parent of a stepwise search is among them."""

    suprema: Suprema
    _parent: bytes | None = None
    _bounded: dict[bytes, Quadratic | None] = field(default_factory=dict)

    def bounds(self, parent: BoolArray, columns: BoolArray) -> Bounds:
        """Bound masks of columns that are near `parent`."""
        if bytes(parent) != self._parent:
            start = self._bounded.get(bytes(parent))
            start = start or self.suprema.bounds(parent[None], np.full(1, None)).approximations[0]
            self._parent, self._bounded = bytes(parent), {bytes(parent): start}
        bounds = self.suprema.bounds(columns, np.full(len(columns), self._bounded[self._parent]))
        self._bounded.update(zip(map(bytes, columns), bounds.approximations, strict=True))
        return bounds
