"""The columns of a frame in memory, safe from the user's later changes to it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from aicext.design.frames.conversion import Values, unwrap
from aicext.design.frames.table import Header
from aicext.errors import AicextError

CELLS_WORTH_SHARING = 1 << 22
"""Larger data are not copied where that can be helped, and transforms of them are not kept."""


class Snapshot:
    """The raw columns that a design uses, on all the rows of the data.

    They are copies, except for the numbers of a large frame under pandas' copy-on-write. That guards
    against every change made through pandas, but not against writing to an array that the frame was
    built on with ``copy=False``, so shared columns are checked before they are read.

    The frame's other columns can be named later, as in ``bias(cluster="g")``. They are referred to, not
    copied, and are left out of a pickle.
    """

    def __init__(self, frame: pd.DataFrame, names: Iterable[str], vectors: Mapping[str, Values]) -> None:
        header = Header(frame.columns)
        columns = {name: frame[header.label(name)] for name in names if name not in vectors}
        self.index = frame.index.copy()
        self._frame = frame.copy(deep=False)
        self.large = len(frame) * len(columns) > CELLS_WORTH_SHARING
        share = self.large and (
            int(pd.__version__.partition(".")[0]) >= 3 or pd.options.mode.copy_on_write is True
        )
        self._held, self._fingerprints = dict(vectors), {}
        for name, series in columns.items():
            if share and isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiu":
                # pandas copies on writing only while a Series refers to the values.
                self._held[name] = series.reset_index(drop=True)
                self._fingerprints[name] = _fingerprint(series.to_numpy())
            else:
                self._held[name] = unwrap(series).copy()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_frame": pd.DataFrame()}

    def find(self, name: str) -> Values | None:
        """Return any column of the data, whether or not the design uses it; None if there is none."""
        if name in self._held:
            self.check_unchanged([name])
            return self[name]
        header = Header(self._frame.columns)
        return unwrap(self._frame[header.label(name)]) if name in header else None

    def __getitem__(self, name: str) -> Values:
        held = self._held[name]
        return held.to_numpy() if name in self._fingerprints else held

    def check_unchanged(self, names: Iterable[str]) -> None:
        """Refuse to read shared columns whose memory has been written to."""
        for name in names:
            if name in self._fingerprints and _fingerprint(self[name]) != self._fingerprints[name]:
                raise AicextError(
                    f"The array behind the column {name!r} has been overwritten since the ranking. "
                    "A large frame is not copied: rank the models again, on data.copy()."
                )


def _fingerprint(values: Values) -> tuple[int, int]:
    """Return a cheap checksum. Its sum notices a changed value, and its sample of rows a changed order."""
    return int(values.view(f"u{values.itemsize}").sum(dtype=np.uint64)), zlib.crc32(values[::251].tobytes())
