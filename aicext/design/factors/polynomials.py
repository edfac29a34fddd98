"""``poly(x, degree)``: orthogonal polynomials, with the values that R gives.

Powers of x are nearly collinear. Polynomials that are orthonormal over the fitted rows span the same models
without that fault. Each follows from the two before it, so new rows need only two numbers for each degree.

References
----------
Forsythe (1957), Generation and use of orthogonal polynomials for data-fitting with a digital computer.
"""

from typing import Any

import numpy as np
import patsy

from aicext._utils.types import FloatArray
from aicext.design.values import check_width
from aicext.errors import AicextError, check_count

_LEAST_ORTHOGONALITY = 1e-6


class OrthogonalPolynomials:
    """A stateful transform of patsy. With ``raw=True`` it gives the plain powers, as in R."""

    def __init__(self) -> None:
        self._chunks: list[FloatArray] = []

    def memorize_chunk(self, x: Any, degree: int = 1, *, raw: bool = False) -> None:
        """Take note of some of the fitted rows."""
        check_count("its degree", degree)
        check_width(degree, "the polynomial")
        self._chunks.append(_one_column(x))
        self._degree = 0 if raw else degree

    def memorize_finish(self) -> None:
        """Find the terms of the recurrence."""
        x, self._chunks = np.concatenate(self._chunks), []
        if self._degree >= (distinct := np.unique(x).size):
            raise AicextError(f"its degree must be less than the {distinct:,} distinct values. Lower it")
        # Centring first keeps the digits of values far from 0, such as years.
        self._centre, self._constant = x.mean(), x.size**-0.5
        x, columns = x - self._centre, [np.zeros(x.size), np.full(x.size, self._constant)]
        self._shifts: list[float] = []
        self._norms = [0.0]
        for _ in range(self._degree):
            self._shifts.append(float(x @ columns[-1] ** 2))
            column = (x - self._shifts[-1]) * columns[-1] - self._norms[-1] * columns[-2]
            self._norms.append(float(np.linalg.norm(column)))
            columns.append(column / self._norms[-1])
        basis = np.array(columns[1:])
        if np.abs(basis @ basis.T - np.eye(len(basis))).max() > _LEAST_ORTHOGONALITY:
            raise AicextError(
                "its degree is too high for values that are spread so unevenly. Lower it, or use a spline "
                "such as cr(x, df=5, constraints='center')"
            )

    def transform(self, x: Any, degree: int = 1, *, raw: bool = False) -> FloatArray:
        """Return one column for each degree from 1."""
        x = _one_column(x)
        if raw:
            return np.asarray(x[:, None] ** np.arange(1, degree + 1))
        x, columns = x - self._centre, [np.zeros(x.size), np.full(x.size, self._constant)]
        for shift, before, norm in zip(self._shifts, self._norms, self._norms[1:], strict=False):
            columns.append(((x - shift) * columns[-1] - before * columns[-2]) / norm)
        return np.column_stack(columns[2:])


def _one_column(x: Any) -> FloatArray:
    values = np.atleast_1d(np.asarray(x, dtype=np.float64))
    if values.size != len(values):
        raise AicextError("it takes one column. For a surface, write poly(a, 2) * poly(b, 2)")
    return values.ravel()


poly = patsy.stateful_transform(OrthogonalPolynomials)
