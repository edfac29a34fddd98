"""The bounds on which the GLM search's proof rests."""

import numpy as np
import pytest

from aicext.engines.glm import moments as glm_moments


def test_an_eigenvalue_that_the_iteration_cannot_see_is_still_bounded():
    # The iteration starts from the diagonal, which is orthogonal to the leading eigenvector (1, -1, 0, ...).
    matrix = np.eye(50)
    matrix[:2, :2] = [[2, -1], [-1, 2]]
    assert 3 <= glm_moments._eigenvalue_ceiling(matrix) < 4


@pytest.mark.parametrize("negligible", [0, np.inf])
@pytest.mark.parametrize("df", [2, 30])
def test_no_direction_exceeds_the_bound_on_the_quartic(df, negligible):
    rng = np.random.default_rng(df)
    rows, fourth = rng.standard_t(df, (700, 12)), rng.random(700) * (rng.random(700) < 0.8)
    directions = rows[np.argsort(-fourth * (rows**2).sum(axis=1) ** 2)[:40]]
    for _ in range(50):
        directions = (fourth * (directions @ rows.T) ** 3) @ rows
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    highest = ((directions @ rows.T) ** 4 @ fourth).max()
    assert highest <= glm_moments._quartic_norm(rows, fourth, negligible) < 5 * highest
