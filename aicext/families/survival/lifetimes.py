"""The response of a survival model, and the reasons to refuse one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.errors import AicextError, listing


@dataclass(frozen=True, eq=False)
class Lifetimes:
    """When each row was at risk, and whether it ended in an event.

    Attributes
    ----------
    time, status, entry : ndarray, shape (n,)
        The time of exit, 1 for an event or 0 for censoring, and the time of entry.
    strata : ndarray of int, shape (n,)
        Each row's place among `stratum_labels`.
    stratum_labels : Index or None
        None if there are no strata.
    """

    time: FloatArray
    status: FloatArray
    entry: FloatArray
    strata: IntArray
    stratum_labels: pd.Index[Any] | None

    @classmethod
    def of(cls, name: str, time: Any, status: Any = None, entry: Any = None, strata: Any = None) -> Lifetimes:
        """Read and check the values. `name` is the time's, for a message."""
        time = np.asarray(time, dtype=np.float64)
        entry = np.zeros(time.size) if entry is None else np.asarray(entry, dtype=np.float64)
        advice = "Correct them, or leave those rows out."
        refuse_rows(
            ~np.isfinite(time + entry), f"The time {name!r} or its start is missing or infinite", advice
        )
        refuse_rows(time < 0, f"The time {name!r} is negative", advice)
        refuse_rows(entry < 0, f"The start of {name!r} is negative", "Count time from an earlier origin.")
        refuse_rows(time < entry, f"The stop {name!r} is before its start", advice)
        codes, labels = np.zeros(time.size, dtype=np.intp), None
        if strata is not None:
            codes, labels = pd.factorize(pd.Index(np.asarray(strata)), sort=True)
            refuse_rows(codes < 0, "The stratum is missing", advice)
        return cls(
            time, _events(name, np.ones(time.size) if status is None else status), entry, codes, labels
        )

    def take(self, rows: IntArray) -> Lifetimes:
        """Return some rows, repeats allowed."""
        time, status, entry = (values[rows] for values in (self.time, self.status, self.entry))
        return Lifetimes(time, status, entry, self.strata[rows], self.stratum_labels)

    def strata_of(self, labels: Any, count: int) -> IntArray:
        """Return the strata of `count` new rows, given their labels."""
        if self.stratum_labels is None:
            return np.zeros(count, dtype=np.intp)
        codes = self.stratum_labels.get_indexer(pd.Index(labels))
        if (codes < 0).any():
            raise AicextError(
                f"The stratum {listing(pd.unique(np.asarray(labels)[codes < 0]))} is not among "
                f"those that were fitted, {listing(self.stratum_labels, 10)}. Leave those rows out."
            )
        return codes


def refuse_rows(bad: BoolArray, problem: str, advice: str) -> None:
    """Refuse data in which any row is marked."""
    if bad.any():
        raise AicextError(f"{problem} in {np.count_nonzero(bad):,} of {bad.size:,} rows. {advice}")


def _events(name: str, status: Any) -> FloatArray:
    """Return a status as 0 and 1. R guesses that 1 and 2 mean censored and dead; a wrong guess is silent."""
    status = np.asarray(status)
    if status.ndim != 1:
        raise AicextError(f"The status needs one value for each row. Write Surv({name}, status) on the left.")
    values = pd.unique(status).tolist()
    if not all(value in (0, 1) for value in values):
        shown = sorted(f"{value:g}" if isinstance(value, float) else repr(value) for value in values)
        raise AicextError(
            f"The time {name!r} needs a status of 0 or 1, but its status has the values "
            f"{', '.join(shown[:10])}. Say which is the event, as in Surv({name}, status == {shown[-1]}); "
            "the others count as censored."
        )
    if not any(values):
        raise AicextError(
            f"There are no events: all {status.size:,} values of {name!r} are censored. Check that the "
            "status is 1 or True for an event."
        )
    return np.array(status, dtype=np.float64)
