"""Type aliases shared by the whole package."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.float64]
BoolArray: TypeAlias = NDArray[np.bool_]
IntArray: TypeAlias = NDArray[np.intp]
Seed: TypeAlias = int | Sequence[int] | np.random.SeedSequence | np.random.Generator | None

# A two-dimensional array of scipy.sparse, whose type hints do not tell which products are dense.
Sparse: TypeAlias = Any

# statsmodels ships no types; these names say what is meant.
Model: TypeAlias = Any
Result: TypeAlias = Any
