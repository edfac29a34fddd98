"""Maxima of many subsets of a concave likelihood, from gradients alone.

Each subset starts at its maximum of a quadratic approximation, and takes that curvature for its own, with
the BFGS update (Nocedal and Wright 2006, Numerical Optimization, section 6.1). Two or three gradients are
usually enough, and each costs a fraction of a Hessian. The caller must know that the full model has a finite
maximum, so that every subset has one. A fit that does not plainly converge is left to Newton's method.
"""

from collections.abc import Callable

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.matrices import exceeds, restrict
from aicext._utils.parallel import thread_map
from aicext._utils.types import BoolArray, FloatArray
from aicext.mle.quadratic import Quadratic

Slopes = Callable[[FloatArray], tuple[FloatArray, FloatArray]]
"""Gives the log likelihood and its gradient at each row of its argument."""

_MOST_STEPS = 25
_FITS_PER_TASK = 256
_CELLS_PER_TASK = 1 << 19
_LEAST_EIGENVALUE = 1e-7  # Of a correlation matrix whose inverse keeps enough digits.


def is_regular(curvature: FloatArray, free: BoolArray) -> BoolArray:
    """Tell for which masks a negated Hessian is far from singular."""
    root = np.where(curvature.diagonal() > 0, curvature.diagonal(), np.inf) ** -0.5
    return exceeds(restrict((curvature * np.outer(root, root))[None], free), _LEAST_EIGENVALUE)


def quasi_newton(
    slopes: Slopes, quadratic: Quadratic, free: BoolArray, tolerance: float
) -> tuple[FloatArray, FloatArray]:
    """Return llf and the parameters for each mask; llf is NaN if it is unsure.

    A fit ends once its gain, twice the rise that its next step promises, is below `tolerance` and a tenth of
    the last. That fall shows the curvature to be about right, so the promised rise is added to llf.
    """
    llf, params = np.full(len(free), np.nan), np.zeros(free.shape)
    all_regular = is_regular(quadratic.curvature, np.atleast_2d(free.any(axis=0)))[0]

    def fit(task: slice) -> None:
        fits = np.arange(task.start, task.stop)
        fits = fits if all_regular else fits[is_regular(quadratic.curvature, free[task])]
        inverse = np.linalg.inv(restrict(quadratic.curvature[None], free[fits])) * free[fits, None]
        point = inverse @ (quadratic.curvature @ quadratic.params + quadratic.gradient)
        (step, last_gradient), last_gain = np.zeros((2, *point.shape)), np.zeros(fits.size)
        for count in range(_MOST_STEPS):
            if fits.size == 0:
                return
            value, gradient = slopes(point)
            gradient *= free[fits]
            if count:
                _update(inverse, step, last_gradient - gradient)
            step = (inverse @ gradient[:, :, None])[:, :, 0]
            gain, point = np.vecdot(step, gradient), point + step
            done = (gain >= 0) & (gain < np.clip(last_gain / 10, tolerance * 1e-4, tolerance))
            llf[fits[done]], params[fits[done]] = value[done] + gain[done] / 2, point[done]
            going = ~done & np.isfinite(value + gain)
            fits, inverse, point, step = fits[going], inverse[going], point[going], step[going]
            last_gradient, last_gain = gradient[going], gain[going]

    thread_map(fit, blocks(len(free), min(_FITS_PER_TASK, _CELLS_PER_TASK // quadratic.curvature.size + 1)))
    return np.where(np.isfinite(llf), llf, np.nan), params


def _update(inverse: FloatArray, step: FloatArray, fall: FloatArray) -> None:
    """Change each inverse curvature, in place, so that it turns the `fall` of the gradient into the step."""
    along = np.vecdot(step, fall)[:, None]
    mapped = (inverse @ fall[:, :, None])[:, :, 0]
    half = (step * (1 + np.vecdot(mapped, fall)[:, None] / along) / 2 - mapped) / along
    change = half[:, :, None] * step[:, None]
    inverse += change + change.mT
