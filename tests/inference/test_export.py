"""Every summary exports its numbers, and a form that is fit for a paper."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import aicext
from tests.inference.by_hand import frame


@pytest.fixture(scope="module")
def selection():
    data = frame()
    return aicext.all_subsets("y ~ x + z + g", data.assign(y=data["y"] + 3 * data["x"]), criterion="aicc")


def cells(html):
    return [[cell.text or "" for cell in row] for row in ElementTree.fromstring(html).iter("tr")]


def test_a_ranking_for_a_paper_counts_from_1_and_has_no_zero_weight(selection):
    header, *rows = cells(selection.summary().as_html(facts=False, headings={"weight": "w"}))
    assert header == ["Rank", "Model", "k", "log L", "AICc", "ΔAICc", "w", "Cum. weight"]
    assert [row[0] for row in rows] == list("12345678")
    assert selection.table["weight"].iloc[-1] < 5e-4
    assert rows[-1][6] == "<0.001"
    assert cells(selection.summary()._repr_html_())[-1][0] == "7"


def test_a_label_is_for_a_variable_and_not_for_a_heading_of_the_same_name():
    selection = aicext.all_subsets("y ~ weight", frame().rename(columns={"x": "weight"}))
    header, first, _ = cells(selection.summary().as_html(facts=False, labels={"weight": "Body mass"}))
    assert (header[6], first[1]) == ("Weight", "y ~ Body mass")


def test_advice_is_left_out_and_the_facts_in_it_stay():
    summary = aicext.all_subsets("y ~ x + z + g", frame().head(14)).summary(top=2)
    assert "Check, " in summary.as_latex()
    plain = summary.as_latex(advice=False)
    assert "Check, " not in plain
    assert ".table" not in plain
    assert "6 more models" in plain


def test_frames_hold_the_unrounded_numbers(selection):
    pd.testing.assert_frame_equal(selection.summary(top=3).frame, selection.table.head(3))
    for fit in (selection.best, selection.average()):
        found = fit.summary(alpha=0.1).frame
        pd.testing.assert_series_equal(found["estimate"], fit.params, check_names=False)
        np.testing.assert_allclose(found["pvalue"], fit.pvalues)
        np.testing.assert_allclose(found[["ci_lower", "ci_upper"]], fit.conf_int(0.1))
    boot = selection.bootstrap(7, bias=False, rng=0)
    shares = boot.summary().frame.query("kind == 'term'").set_index("name")["frequency"]
    assert shares.to_dict() == boot.term_frequency.to_dict()


def test_a_small_p_value_is_not_written_as_0(selection):
    header, *rows = cells(selection.best.summary().as_html(facts=False))
    assert header == ["Parameter", "Estimate", "SE", "t", "p", "2.5%", "97.5%"]
    assert rows[-1][4] == "<0.001"
