"""Clusters of rows, as codes."""

from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import IntArray
from aicext.errors import AicextError


def cluster_codes(values: Any) -> IntArray:
    """Number the clusters from 0, in order of appearance."""
    if np.ndim(values) != 1:
        raise AicextError("cluster= takes one label per row. Combine several columns into one first.")
    codes, labels = pd.factorize(np.asarray(values))
    if (codes < 0).any():
        raise AicextError(f"cluster= is missing on {(codes < 0).sum():,} rows. Give every row its cluster.")
    if len(labels) < 2:
        raise AicextError("cluster= has a single value, so there are no independent units to compare.")
    return codes
