"""The rule that a model which scores below its own submodel has not converged, for fits in batches."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status, failed

_MARGIN = 1e-5
_MOST_KEPT = 4096
_CELLS = 1 << 21


class Peaks:
    """The highest fits so far of a likelihood that may have local maxima."""

    def __init__(self, width: int, size: int) -> None:
        self._columns = np.zeros((0, width), dtype=bool)
        self._params, self._llf = np.zeros((0, size)), np.zeros(0)

    def lift(
        self, columns: BoolArray, found: Maxima, climb: Callable[[BoolArray, FloatArray], Maxima]
    ) -> None:
        """Start each fit that lies below a submodel again from there, until none does. Changes `found`."""
        self._keep(columns, found.params, found.llf)
        fits = np.flatnonzero(found.status < Status.PERFECT_FIT)
        while self._llf.size:
            submodels = self._best_within(columns[fits])
            floors = np.where(submodels >= 0, self._llf[submodels] - _MARGIN, -np.inf)
            low = np.nan_to_num(found.llf[fits], nan=-np.inf, neginf=-np.inf) < floors
            if not low.any():
                return
            # One by one, since only then is a start carried over from columns that are dropped as aliased.
            for fit, start, floor in zip(
                fits[low, None], self._params[submodels[low]], floors[low], strict=True
            ):
                again = climb(columns[fit], start)
                if again.llf[0] >= floor:
                    again.status[0] |= Status.OK if failed(found.status[fit])[0] else Status.RIVALLED
                else:
                    again.llf[0], again.status[0] = np.nan, Status.NO_MAXIMUM
                    fits = np.setdiff1d(fits, fit)
                found.overwrite(fit, again)
                self._keep(columns[fit], again.params, again.llf)

    def _keep(self, columns: BoolArray, params: FloatArray, llf: FloatArray) -> None:
        llf = np.concatenate([self._llf, llf])
        order = np.argsort(-llf, kind="stable")[: min(np.isfinite(llf).sum(), _MOST_KEPT)]
        self._columns, self._llf = np.vstack([self._columns, columns])[order], llf[order]
        self._params = np.vstack([self._params, params])[order]

    def _best_within(self, columns: BoolArray) -> IntArray:
        """Return the place of the highest fit that has no column outside each mask; −1 if there is none."""
        places, held = np.empty(len(columns), dtype=np.intp), self._columns.T.astype(np.float32)
        for fits in blocks(len(columns), _CELLS // self._llf.size):
            within = (~columns[fits]).astype(np.float32) @ held == 0
            places[fits] = np.where(within.any(axis=1), within.argmax(axis=1), -1)
        return places
