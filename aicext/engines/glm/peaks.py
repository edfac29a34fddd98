"""Keep fits that are made in batches from scoring below their submodels, in this batch or an earlier one."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from aicext._utils.types import BoolArray, FloatArray
from aicext.engines.submodels import MARGIN, restart_below_submodels, smallest_first, submodels_by_mask
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status, failed

_MOST_KEPT = 4096


class HighestFits:
    """The highest fits so far of a likelihood that may have local maxima."""

    def __init__(self, size: int) -> None:
        self._columns = np.zeros((0, 0), dtype=bool)
        self._params, self._llf = np.zeros((0, size)), np.zeros(0)

    def restart_below_submodels(
        self, columns: BoolArray, maxima: Maxima, maximize: Callable[[BoolArray, FloatArray], Maxima]
    ) -> None:
        """Overwrite each of `maxima` that lies below a submodel with a fit from there, or with a failure."""
        columns = np.vstack([columns, self._columns.reshape(self._llf.size, columns.shape[1])])
        params, llf = np.vstack([maxima.params, self._params]), np.concatenate([maxima.llf, self._llf])

        def restart(model: int, submodel: int) -> float:
            again = maximize(columns[[model]], params[submodel])
            if not again.llf[0] >= llf[submodel] - MARGIN:
                again.llf[0], again.status[0] = np.nan, Status.NO_MAXIMUM
            elif not failed(maxima.status)[model]:
                # The first fit was on a peak too, so there are several.
                again.status[0] |= Status.RIVALLED
            maxima.overwrite(np.array([model]), again)
            params[model] = again.params[0]
            return float(again.llf[0])

        models = smallest_first(columns, np.flatnonzero(maxima.status < Status.PERFECT_FIT))
        restart_below_submodels(llf, models, submodels_by_mask(columns), restart)
        kept = np.argsort(-llf, kind="stable")[: min(np.isfinite(llf).sum(), _MOST_KEPT)]
        self._columns, self._params, self._llf = columns[kept], params[kept], llf[kept]
