"""The independent units of the rows."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from aicext._types import IntArray, Model
from aicext.adapters import Observations
from aicext.design import Design, as_frame, match_rows
from aicext.engines.protocol import Engine, Fits
from aicext.errors import AicextError, suggestion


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


def clusters_of(fits: Fits, cluster: Any, data: Any = None) -> IntArray:
    """Return the cluster of each row of `fits`, from a column's name or from one value per row.

    The values may be for the rows used, or for all the rows of the data. A Series is matched by label.
    """
    if isinstance(cluster, str):
        cluster = _column(fits, cluster, data)
    if not isinstance(cluster, pd.Series):
        cluster = np.asarray(cluster)
    if cluster.ndim != 1:
        raise AicextError("cluster= takes one label per row. Combine several columns into one first.")
    if isinstance(fits, Engine):
        return cluster_codes(_on_design(cluster, fits.subject.design))
    return cluster_codes(on_rows(cluster, fits.containing(None).model, fits.observations))


def _column(fits: Fits, name: str, data: Any) -> Any:
    if data is None and isinstance(fits, Engine):
        values = fits.subject.design.column(name)
        if values is not None:
            return values
    elif data is None:
        data = getattr(fits.containing(None).model.data, "frame", None)
    frame = pd.DataFrame() if data is None else as_frame(data)
    if name not in frame.columns:
        raise AicextError(
            f"cluster={name!r} is not among the columns that were kept with the fit."
            f"{suggestion(name, frame.columns)} Give the values themselves, as in cluster=data[{name!r}]."
        )
    return frame[name]


def _on_design(values: Any, design: Design) -> Any:
    index = design.source_index
    assert index is not None
    if len(values) == len(index) and (not isinstance(values, pd.Series) or values.index.equals(index)):
        return np.asarray(values)[design.positions]
    return match_rows("cluster=", values, design.labels)


def on_rows(values: Any, model: Model, seen: Observations) -> NDArray[Any]:
    """Return one value for each row of a fitted model, which may have lost rows of its data."""
    count = len(seen.response)
    if isinstance(values, pd.Series) and seen.labels is not None:
        frame = getattr(model.data, "frame", None)
        as_data = isinstance(frame, pd.DataFrame) and values.index.equals(frame.index)
        if values.index.is_unique or not as_data:
            return np.asarray(match_rows("cluster=", values, seen.labels))
    values = np.asarray(values)
    if seen.kept is not None and len(values) == seen.kept.size:
        return np.asarray(values[seen.kept])
    if len(values) != count:
        raise AicextError(f"cluster= has {len(values):,} values, but the fit has {count:,} rows.")
    return np.asarray(values)
