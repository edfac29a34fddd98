import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import unique_rows

seeds = st.integers(0, 10**6)


@given(seeds, st.booleans())
def test_merged_blocks_hold_the_weighted_cross_product(seed, collinear):
    rng = np.random.default_rng(seed)
    matrix, weights = rng.normal(3, 1, (60, 5)), rng.uniform(0, 2, 60)
    if collinear:
        matrix[:, 4] = matrix[:, 0] + 1e-5 * matrix[:, 4]
    cut = rng.integers(0, 61)
    factor = QRFactor.of(matrix[:cut], weights[:cut]).merge(QRFactor.of(matrix[cut:], weights[cut:]))
    assert_allclose(factor.uncentred.T @ factor.uncentred, matrix.T @ (matrix * weights[:, None]))


@given(seeds)
def test_rank_of_subsets_matches_integer_matrices(seed):
    rng = np.random.default_rng(seed)
    matrix = rng.integers(-3, 4, (20, 4)) @ rng.integers(-1, 2, (4, 8)).astype(float)
    matrix[:, 0] = 1
    masks = rng.random((30, 8)) < 0.6
    kept = QRFactor.of(matrix * 10.0 ** rng.integers(-8, 9, 8)).independent(masks)
    for mask, own in zip(masks, kept, strict=True):
        ranks = [np.linalg.matrix_rank(matrix * mask * (np.arange(8) < stop)) for stop in range(9)]
        assert_array_equal(own, np.diff(ranks) > 0)


def test_a_cubic_in_years_is_kept_and_a_sum_of_timestamps_is_not():
    years = np.arange(1990.0, 2021)
    assert QRFactor.of(np.vander(years, 4, increasing=True)).independent().all()
    start, wait = 1.7e9 + np.random.default_rng(0).uniform(0, 1e3, (2, 50))
    matrix = np.column_stack([np.ones(50), start, wait, start + wait, np.full(50, 0.1)])
    assert QRFactor.of(matrix).independent().tolist() == [True, True, True, False, False]


@given(seeds, st.booleans())
def test_basis_is_orthogonal_and_maps_back(seed, intercept):
    matrix = np.random.default_rng(seed).normal(50, 1, (30, 4))
    matrix[:, 3] = 2 * matrix[:, 0]
    if intercept:
        matrix[:, 1] = 7
    basis = QRFactor.of(matrix).basis
    conditioned = basis.apply(matrix)
    assert_allclose(conditioned.T @ conditioned / 30, np.eye(3), atol=1e-10)
    assert_allclose(matrix @ basis.to_original, conditioned, atol=1e-10)


@given(seeds, st.sampled_from([0, 3, 64, 130]))
def test_unique_rows_rebuild_the_matrix(seed, width):
    rng = np.random.default_rng(seed)
    masks = (rng.random((6, width)) < 0.5)[rng.integers(6, size=20)]
    distinct, place = unique_rows(masks)
    assert_array_equal(distinct[place], masks)
    assert len(distinct) == len({row.tobytes() for row in masks})
