"""The curvature of a likelihood at a maximum that may lie at infinity or on a boundary."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from aicext._utils.types import BoolArray, FloatArray
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowModel
from aicext.mle.status import Status, StatusArray

_ROUNDING = 1e-11
_VANISHING = 1e-4
_SUSPICIOUS_LOSS = 3.0

IMPOSSIBLE_LOSS = 12.0
"""A fit stops with a probability near 1e-9 where its limit has 0, which costs a row more than this."""


@dataclass(frozen=True)
class Curvature:
    """The negated Hessian J, split into the directions that the data determine and those they do not.

    Attributes
    ----------
    whitening : ndarray, shape (k, r)
        W with W'JW = I, so that WW' inverts J on the determined directions.
    flat : ndarray, shape (k, k - r)
        Unit vectors along which the estimates are infinite, or a shape is at its limit.
    stationary : bool
        False where the likelihood would still rise, beyond the end of a parameter's range.
    """

    whitening: FloatArray
    flat: FloatArray
    stationary: bool

    @classmethod
    def of(cls, hessian: FloatArray, scores: FloatArray, freq: FloatArray) -> Curvature:
        """Split the curvature, given each row's gradient."""
        if not (np.isfinite(hessian).all() and np.isfinite(scores).all()):
            return cls(hessian[:, :0], hessian[:, :0], stationary=False)
        diagonal = np.abs(hessian.diagonal())
        scale = np.where(diagonal > 1e-290, diagonal, 1.0) ** -0.5
        values, vectors = np.linalg.eigh(-hessian * scale[:, None] * scale)
        directions = vectors * scale[:, None]
        along = scores @ directions
        lengths = np.linalg.norm(directions, axis=0)
        # A response in large units also has little curvature. On the way to infinity, the spread of the
        # scores vanishes as its square.
        sizes = np.abs(values)
        vanishing = (sizes < _VANISHING * lengths**2) & (freq @ along**2 < _VANISHING * sizes)
        flat = vanishing | (sizes < _ROUNDING)
        roots = np.sqrt(sizes[~flat])
        slope = (freq @ along)[~flat] / roots
        stationary = bool((values[~flat] > 0).all() and slope @ slope < 1e-2)
        return cls(directions[:, ~flat] / roots, directions[:, flat] / lengths[flat], stationary)

    @property
    def n_flat(self) -> int:
        """The number of parameters that are infinite or at a limit."""
        return int(self.flat.shape[1])


def ruled_out(model: RowModel, params: FloatArray, counts: FloatArray, losses: FloatArray) -> BoolArray:
    """Mark the rows that a separated refit would call impossible, had its estimates reached infinity.

    `counts` are the refit's, and `losses` what each row's log likelihood fell by. The gradient of such
    a row points along a direction that the refit leaves flat.
    """
    suspects = np.flatnonzero((counts == 0) & ~(losses < _SUSPICIOUS_LOSS))
    marked = np.zeros(counts.size, dtype=bool)
    if suspects.size:
        kept = np.flatnonzero(counts)
        refitted = model.take(kept, counts[kept])
        flat = Curvature.of(refitted.hessian(params), refitted.score_obs(params), counts[kept]).flat
        scores = model.take(suspects).score_obs(params)
        marked[suspects] = ~(np.linalg.norm(scores @ flat, axis=1) <= 1e-3 * np.linalg.norm(scores, axis=1))
    return marked


def at_end_of_range(model: RowModel, status: StatusArray, losses: FloatArray) -> BoolArray:
    """Mark the losses that come from a refit's mean at the end of its range, and so are really infinite."""
    limited = isinstance(model, Regression) and bool(np.isfinite(model.density.limits).any())
    return limited & (status & Status.BOUNDARY > 0) & (losses > IMPOSSIBLE_LOSS)
