"""The SWEEP operator, which makes the least squares fits next to a given one cheap.

Sweeping a symmetric matrix C on some columns S leaves −C_SS⁻¹ among them, the coefficients C_SS⁻¹ C_SR
between them and the rest R, and the residual cross products among the rest. To add columns to S or drop them
from it is to sweep on those few, so it needs only their own rows of the swept matrix.

References
----------
Goodnight (1979). A tutorial on the SWEEP operator. The American Statistician 33, 149-158.
"""

import numpy as np
from scipy.linalg import blas, lapack

from aicext._utils.types import BoolArray, FloatArray, IntArray

_COLUMNS_WORTH_A_BLOCK = 12


def swept(cross: FloatArray, held: BoolArray) -> FloatArray:
    """Return `cross` swept on the `held` columns, or NaN throughout if they are not independent."""
    if not held.any():
        return cross.copy()
    inside, outside = np.flatnonzero(held), np.flatnonzero(~held)
    rows = cross[inside]
    root, singular = lapack.dpotrf(rows[:, inside], lower=True)
    if singular:
        return np.full(cross.shape, np.nan)
    inverse_root = lapack.dtrtri(root, lower=True)[0]
    explained = inverse_root @ rows[:, outside]
    coefficients = inverse_root.T @ explained
    residual = cross[outside][:, outside] - explained.T @ explained
    ordered = np.block([[-(inverse_root.T @ inverse_root), coefficients], [coefficients.T, residual]])
    place = np.argsort(np.concatenate([inside, outside]))
    return np.asarray(ordered[place].take(place, axis=1))


def sweep(stack: FloatArray, which: IntArray, column: int | IntArray) -> None:
    """Sweep some matrices of a stack in place: add a column to each, or drop it if its pivot is negative."""
    rows, pivots = stack[which, column], stack[which, column, column]
    for matrix, row, factor in zip(which.tolist(), rows, (-1 / pivots).tolist(), strict=True):
        # The matrix is symmetric, and its transpose has the layout that BLAS updates in place.
        blas.dger(factor, row, row, a=stack[matrix].T, overwrite_a=True)
    updated = rows / np.abs(pivots)[:, None]
    updated[np.arange(which.size), column] = -1 / pivots
    stack[which, column] = stack[which, :, column] = updated


def sweep_several(stack: FloatArray, which: IntArray, columns: IntArray) -> None:
    """Do as `sweep` for several columns, of which each matrix holds all or none."""
    if columns.size < _COLUMNS_WORTH_A_BLOCK:
        for column in columns.tolist():
            sweep(stack, which, column)
        return
    for matrix in (stack[place] for place in which):
        rows = matrix[columns]
        inverse = np.linalg.inv(rows[:, columns])
        updated = inverse @ rows
        matrix -= rows.T @ updated
        updated *= np.sign(rows[0, columns[0]])
        updated[:, columns] = -inverse
        matrix[columns], matrix[:, columns] = updated, updated.T
