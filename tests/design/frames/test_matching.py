import numpy as np
import pandas as pd
import pytest

from aicext import GaussianModel
from aicext.design import UsedRows
from aicext.errors import AicextError

KEPT = np.array([True, False, True, True])
VALUES = pd.Series([10, 20, 30, 40], list("abcd"))
LABELLED = UsedRows.marked(KEPT, VALUES.index[KEPT])


@pytest.mark.parametrize(
    "given",
    [VALUES, VALUES[::-1], VALUES[KEPT], VALUES[KEPT][::-1], VALUES.tolist(), [10, 30, 40], VALUES.array],
)
def test_values_for_the_rows_given_or_used_reach_the_rows_used(given):
    assert list(LABELLED.match(given, "w")) == [10, 30, 40]


def test_rows_without_labels_are_paired_by_position():
    assert list(UsedRows.marked(KEPT, None).match(VALUES[::-1], "w")) == [40, 20, 10]


def test_repeated_labels_are_paired_only_in_the_order_of_the_data():
    stacked = VALUES.set_axis([0, 1, 0, 1])
    rows = UsedRows.marked(KEPT, stacked.index[KEPT])
    assert list(rows.match(stacked, "w")) == [10, 30, 40]
    # These labels include 0 and 1, but to look them up would give the first rows' values twice.
    renumbered = stacked.reset_index(drop=True)
    with pytest.raises(AicextError, match="index of w does not match"):
        rows.match(renumbered, "w")
    assert list(rows.match(renumbered.to_numpy(), "w")) == [10, 30, 40]


@pytest.mark.parametrize(
    ("given", "message"),
    [([1, 2], "4 rows, not 2"), (1, "a single value"), (np.ones((4, 1, 1)), "shape"), (VALUES[1:], "index")],
)
def test_other_values_are_refused(given, message):
    with pytest.raises(AicextError, match=message):
        LABELLED.match(given, "w")


def test_a_model_of_stacked_data_does_not_look_its_regressors_up_by_label():
    y, x = pd.Series([1.0, 2, 4, 9], [0, 1, 0, 1]), pd.Series([1.0, 2, 3, 4])
    with pytest.raises(AicextError, match="index of exog does not match"):
        GaussianModel(y, x)
    assert GaussianModel(y, x.to_numpy()).fit().params.iloc[0] == pytest.approx(53 / 30)
