"""A bound on a canonical likelihood from the third and fourth moments of its rows.

Where many rows share the leverage, their departures from a parabola mostly cancel, which the row by row bound
of `envelope` cannot see. Take coordinates where the negated Hessian at the full fit is the identity. By
Taylor's theorem, a step u of length q lowers llf by at least

    q²/2 + T(u, u, u)/6 − Σ b (z·u)⁴ − γq,

with T the negated third derivatives, z a row, b a bound on its fourth derivative over 24, and γ the norm of
the gradient.

1. Split T(u, u, u) into 3(v·u)q² and a part without trace, which is at most τq³. Let the sum be at most λq⁴.
2. A submodel's u is its Wald step, of squared length Q, plus some e within the submodel, so q² = Q + |e|².
3. The Wald step is orthogonal to the intercept, and its product with the coefficients is −Q. So the parts of
   v along the intercept and along minus the coefficients cannot lessen the loss. Call the rest v'.
4. For q ≤ ρ the loss is then at least (s q − |v| ρ |e|) q/2, where s = 1 − |v'|ρ − τρ/3 − 2λρ². Whatever e
   is, that is at least √(s² − |v|²ρ²) Q/2.

The loss is convex, which carries the bound beyond ρ as a straight line.
"""

import numpy as np
from scipy.linalg import lapack
from scipy.sparse.linalg import eigsh

from aicext._utils.blocks import blocks
from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray
from aicext.mle.batch import CrossProducts

_WIDTHS = range(4, 121)  # With more columns, the third derivatives cost more than they save.
_NEGLIGIBLE_SHARE = 0.03
_MOST_PAIRS = 4096  # With the next, this keeps the fourth moments to 130 MB and a few seconds.
_MOST_PRODUCTS = 1e11
_ROWS_AT_ONCE = 512


def curvature_share(
    exog: FloatArray,
    kept: BoolArray,
    linear: FloatArray,
    d1: FloatArray,
    curvature: FloatArray,
    mean: FloatArray,
    radius: float,
) -> tuple[float, float]:
    """Return a share s of the Hessian, and a margin, with loss ≥ s √Q min(√Q, radius)/2 − margin.

    Parameters
    ----------
    exog : ndarray, shape (n, p)
    kept : ndarray of bool, shape (p,)
        The columns that every submodel holds.
    linear, d1, curvature : ndarray, shape (n,)
        Each row's predictor less its offset, and the first and negated second derivative of its term.
    mean : ndarray, shape (n,)
        The probabilities of a logit; all 0 for a Poisson, which is a logit in that limit.
    """
    factor = QRFactor.of(exog, curvature)
    rows = factor.basis.apply(exog) / np.sqrt(factor.total_weight)
    if rows.shape[1] not in _WIDTHS:
        return 0.0, 0.0
    trace, rest = _split_trace(rows, curvature * (1 - 2 * mean))
    first = int(factor.intercept is not None and kept[factor.intercept])
    coefficients, harmful = ((curvature * linear) @ rows)[first:], trace[first:]
    # A negative multiple of the coefficients only adds to the loss.
    harmful = harmful - min(harmful @ coefficients, 0) / (coefficients @ coefficients or 1.0) * coefficients
    fourth = _fourth_derivative_bounds(curvature, mean, radius * np.linalg.norm(rows, axis=1))
    quartic = _quartic_norm(rows, fourth, _NEGLIGIBLE_SHARE / (2 * radius**2))
    gradient = float(np.linalg.norm(d1 @ rows))
    share = (
        1 - (np.linalg.norm(harmful) + rest / 3) * radius - 2 * quartic * radius**2 - 2 * gradient / radius
    )
    skew = np.linalg.norm(trace) * radius
    return float(np.sqrt(share**2 - skew**2)) if share > skew else 0.0, gradient * radius


def _split_trace(rows: FloatArray, third: FloatArray) -> tuple[FloatArray, float]:
    """Return v, and a bound on the norm of the rest of the tensor: that of its unfolding into a matrix."""
    nobs, width = rows.shape
    tensor = np.zeros((width,) * 3)
    for block in blocks(nobs, CrossProducts.rows_for(width, width)):
        piece = rows[block]
        tensor += CrossProducts(piece, piece, width)(piece.T * third[block])
    trace = np.einsum("ijj->i", tensor) / (width + 2)
    spread = trace[:, None, None] * np.eye(width)
    unfolded = (tensor - spread - spread.transpose(1, 0, 2) - spread.transpose(1, 2, 0)).reshape(width, -1)
    return trace, float(np.sqrt(np.linalg.eigvalsh(unfolded @ unfolded.T)[-1]))


def _fourth_derivative_bounds(curvature: FloatArray, mean: FloatArray, radii: FloatArray) -> FloatArray:
    """Return b. One trial's curvature w has second derivative w(1 − 6w), and w' is at most w."""
    own = mean * (1 - mean)
    most = np.minimum(own * np.exp(np.minimum(radii, 700)), 0.25)
    return np.where(most > 1 / 6, curvature / own * most * (6 * most - 1) / 24, 0.0)


def _quartic_norm(rows: FloatArray, fourth: FloatArray, negligible: float) -> float:
    """Bound Σ b (z·u)⁴ over unit u. A costly bound is tried only if a cheap one exceeds `negligible`."""
    nobs, width = rows.shape
    squares, pairs = np.vecdot(rows, rows), width * (width + 1) // 2
    # The cheap one uses (z·u)⁴ ≤ |z|² (z·u)².
    cheap = float(np.linalg.eigvalsh(rows.T * (fourth * squares) @ rows)[-1])
    if cheap <= negligible or pairs > _MOST_PAIRS or nobs * pairs**2 > _MOST_PRODUCTS:
        return cheap
    # Split uu' into its trace and the rest, which has a norm below 1, and bound each part's sum of squares.
    level = fourth @ (squares / width) ** 2
    # Scaled by the level, the moments lie well within the range of single precision.
    scaled = rows[fourth > 0] * (fourth[fourth > 0, None] / level) ** 0.25
    largest = level * _eigenvalue_ceiling(_traceless_moments(scaled))
    return min(cheap, float((np.sqrt(largest) + np.sqrt(level)) ** 2))


def _traceless_moments(rows: FloatArray) -> FloatArray:
    """Bound the cross product of the rows' matrices zz' less their traces, each written as a vector."""
    width = rows.shape[1]
    first, second = np.triu_indices(width, 1)
    moments = np.zeros((width + first.size,) * 2)
    for block in blocks(len(rows), _ROWS_AT_ONCE):
        columns = np.ascontiguousarray(rows[block].T)
        squares = columns**2
        # An entry off the diagonal stands in the matrix twice.
        entries = np.vstack([squares - squares.mean(axis=0), (np.sqrt(2) * columns)[first] * columns[second]])
        single = entries.astype(np.float32)
        moments += single @ single.T
    # No eigenvalue of the rounding error exceeds this, so adding it keeps the result an upper bound.
    moments[np.diag_indices_from(moments)] += (_ROWS_AT_ONCE + 8) * 2.0**-24 * moments.trace()
    return moments


def _eigenvalue_ceiling(matrix: FloatArray) -> float:
    """Return a number that no eigenvalue of a positive semidefinite matrix exceeds.

    The Lanczos method gives a guess, from below. A guess g is proven once gI − matrix has a Cholesky factor.
    """
    trace = float(matrix.trace())
    guess = 1.02 * float(eigsh(matrix, k=1, v0=matrix.diagonal(), tol=1e-2, return_eigenvectors=False)[0])
    while 0 < guess < trace:
        shifted = -matrix
        shifted[np.diag_indices_from(shifted)] += guess
        if lapack.dpotrf(shifted.T, overwrite_a=True, clean=False)[1] == 0:
            # The factorisation proves it for a matrix that is within this rounding error of ours.
            return float(guess * (1 + len(matrix) ** 2 * np.finfo(float).eps))
        guess *= 1.25
    return trace
