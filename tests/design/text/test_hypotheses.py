import pytest

from aicext.design import linear_constraints
from aicext.errors import AicextError

NAMES = ["Intercept", "a[T.q]", "x"]


def test_hypotheses_become_a_matrix_and_its_right_side():
    matrix, values = linear_constraints("a[T.q] = 2 * x, Intercept = 3", NAMES)
    assert (matrix.tolist(), values.tolist()) == ([[0, 1, -2], [1, 0, 0]], [0, 3])


@pytest.mark.parametrize("hypotheses", ["z = 0", [[1, 0]]])
def test_a_bad_hypothesis_lists_the_coefficients(hypotheses):
    with pytest.raises(AicextError, match="coefficients are 'Intercept'"):
        linear_constraints(hypotheses, NAMES)
