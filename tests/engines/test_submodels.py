import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aicext.engines.submodels import restart_below_submodels, smallest_first, submodels_by_mask


@given(st.integers(0, 10_000))
def test_one_pass_leaves_no_model_below_a_submodel(seed):
    rng = np.random.default_rng(seed)
    masks = np.unique(rng.random((30, 9)) < 0.3, axis=0)
    given = np.where(rng.random(len(masks)) < 0.1, np.nan, rng.normal(size=len(masks)))
    within = (masks[None] <= masks[:, None]).all(axis=2)
    llf, restarted = given.copy(), []

    def restart(model, submodel):
        assert within[model, submodel]
        restarted.append(model)
        return llf[submodel]

    models = smallest_first(masks, np.arange(len(masks)))
    restart_below_submodels(llf, models, submodels_by_mask(masks), restart, margin=0)
    np.testing.assert_array_equal(llf, np.fmax.reduce(np.where(within, given, np.nan), axis=1))
    assert len(restarted) == len(set(restarted))


def test_a_model_that_fails_from_its_best_submodel_does_not_settle_for_a_worse_one():
    masks, llf = np.array([[1, 0], [0, 1], [1, 1]], dtype=bool), np.array([-1.0, -2.0, -3.0])
    restart_below_submodels(llf, [2], submodels_by_mask(masks), lambda _, start: [np.nan, -2.0][start])
    assert np.isnan(llf[2])
