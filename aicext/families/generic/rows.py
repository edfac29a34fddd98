"""A user's own ``loglikeobs`` as a sum over rows, with numerical derivatives."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray, IntArray, Model
from aicext.errors import AicextError
from aicext.mle.differences import gradient_and_hessian, jacobian
from aicext.mle.numerical import STEP, Optimum, maximize_numerically
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status


@dataclass(frozen=True, eq=False)
class NumericalRows:
    """The `RowModel` of a model's ``loglikeobs``. Its parameters are standard errors from the maximum."""

    model: Model
    optimum: Optimum
    columns: FloatArray
    rows: IntArray
    freq: FloatArray

    @property
    def endog(self) -> FloatArray:
        """The response."""
        return np.asarray(self.model.endog[self.rows])

    @property
    def exogs(self) -> tuple[FloatArray, ...]:
        """The design, conditioned."""
        return (self.columns[self.rows],)

    def loglikeobs(self, params: FloatArray, endog: FloatArray | None = None) -> FloatArray:
        """Return each row's term, for one vector of parameters or a batch."""
        if endog is not None:
            raise self._cannot_simulate()
        if params.ndim == 2:
            return np.array([self.loglikeobs(one) for one in params]).reshape(len(params), self.rows.size)
        with np.errstate(all="ignore"):
            terms = self.model.loglikeobs(self.optimum.params + self.optimum.basis @ params)
        return np.asarray(terms, dtype=np.float64)[self.rows]

    def score_obs(self, params: FloatArray) -> FloatArray:
        """Return the gradients of the rows' terms."""
        return jacobian(self.loglikeobs, params, np.eye(params.size), STEP)

    def hessian(self, params: FloatArray) -> FloatArray:
        """Return the observed Hessian."""
        return gradient_and_hessian(partial(self._loglike, self.freq), params, np.eye(params.size), STEP)[1]

    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
    ) -> Maxima:
        """Refit once per row of `counts`."""
        if endog is not None:
            raise self._cannot_simulate()
        every_count, (exog,) = np.atleast_2d(self.freq if counts is None else counts), self.exogs
        size = self.optimum.basis.shape[1]
        starts = np.broadcast_to(0.0 if start is None else start, (len(every_count), size))
        optima = [
            maximize_numerically(partial(self._loglike, count), first, np.eye(size))
            for count, first in zip(every_count, starts, strict=True)
        ]
        n_aliased = np.array([(~QRFactor.of(exog, count).independent()).sum() for count in every_count])
        converged = np.array([optimum.converged for optimum in optima])
        return Maxima(
            np.array([optimum.params for optimum in optima]),
            np.where(converged, [optimum.llf for optimum in optima], np.nan),
            size - n_aliased,
            np.where(converged, np.where(n_aliased > 0, Status.ALIASED, Status.OK), Status.NO_MAXIMUM),
        )

    def sample(self, params: FloatArray, rng: np.random.Generator, reps: int) -> FloatArray:
        """Refuse: a log likelihood does not say how to draw from it."""
        raise self._cannot_simulate()

    def take(self, rows: IntArray, freq: FloatArray | None = None) -> Self:
        """Return the model of these rows."""
        return replace(self, rows=self.rows[rows], freq=np.ones(len(rows)) if freq is None else freq)

    def _loglike(self, counts: FloatArray, params: FloatArray) -> float:
        return float(np.where(counts > 0, self.loglikeobs(params), 0.0) @ counts)

    def _cannot_simulate(self) -> AicextError:
        return AicextError(
            f"Responses cannot be drawn from a {type(self.model).__name__}. Use 'loo', 'tic' or 'eic'."
        )
