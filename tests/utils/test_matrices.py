from fractions import Fraction

import numpy as np
from numpy.testing import assert_allclose

from aicext._utils.matrices import accurate_product


def test_terms_that_cancel_to_thirteen_digits_leave_the_rest():
    rng = np.random.default_rng(0)
    first = 1e6 + rng.normal(size=50)
    matrix = np.column_stack([first, 3.1 * first + 1e-7 * rng.normal(size=50), np.ones(50)])
    vector = np.array([-3.1e7, 1e7, 5.0])
    exact = [
        float(sum(Fraction(a) * Fraction(b) for a, b in zip(row, vector, strict=True))) for row in matrix
    ]
    assert_allclose(accurate_product(matrix, vector[:, None])[:, 0], exact, rtol=1e-15)
