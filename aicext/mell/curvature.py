"""The curvature of a likelihood at a maximum that may lie at infinity or on a boundary.

Under separation an estimate runs off to infinity, and a fit stops somewhere along the way. The observed
information J is then nearly singular, and its inverse is meaningless in that direction. The estimators
therefore work in the directions that the data determine, and count the others on their own.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from aicext._utils.types import FloatArray

_ROUNDING = 1e-11
_VANISHING = 1e-4
_LARGEST_NEWTON_DECREMENT = 1e-2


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
    def of(cls, hessian: FloatArray, score_obs: FloatArray, freq: FloatArray) -> Curvature:
        """Split the curvature, given each row's gradient and how often the row occurs."""
        if not (np.isfinite(hessian).all() and np.isfinite(score_obs).all()):
            return cls(hessian[:, :0], hessian[:, :0], stationary=False)
        # With a unit diagonal, the eigenvalues do not depend on the parameters' units.
        diagonal = np.abs(hessian.diagonal())
        # A parameter that is at infinity on its own stays unscaled. It would otherwise get the eigenvalue 1,
        # as uncorrelated others do, and the eigenvectors of equal eigenvalues are arbitrary mixtures.
        infinite = (diagonal < _VANISHING) & (freq @ score_obs**2 < _VANISHING * diagonal)
        scale = np.where((diagonal > 1e-290) & ~infinite, diagonal, 1.0) ** -0.5
        eigenvalues, eigenvectors = np.linalg.eigh(-hessian * scale[:, None] * scale)
        directions = eigenvectors * scale[:, None]
        lengths, sizes = np.linalg.norm(directions, axis=0), np.abs(eigenvalues)
        gradients = score_obs @ directions
        # Little curvature alone proves nothing, since a response in large units has little too. But there the
        # gradients' variance is about equal to the curvature, and on the way to infinity it is its square.
        vanishing = (sizes < _VANISHING * lengths**2) & (freq @ gradients**2 < _VANISHING * sizes)
        flat = vanishing | (sizes < _ROUNDING)
        roots = np.sqrt(sizes[~flat])
        gradient = (freq @ gradients)[~flat] / roots
        stationary = bool((eigenvalues[~flat] > 0).all() and gradient @ gradient < _LARGEST_NEWTON_DECREMENT)
        return cls(directions[:, ~flat] / roots, directions[:, flat] / lengths[flat], stationary)

    @property
    def n_flat(self) -> int:
        """The number of parameters that are infinite or at a limit."""
        return int(self.flat.shape[1])
