"""The figures show the numbers of their tables, and survive awkward input."""

import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from matplotlib.figure import Figure

import aicext
from aicext import display
from aicext.display.canvas import shortened
from aicext.errors import AicextError
from tests.inference.by_hand import frame

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")

MELL = pd.DataFrame(
    {
        "model": list("abcde"),
        "k": [1, 2, 3, 4, 5],
        "llf": [-30, -21, -20.5, -20, -19.5],
        "mell": [-31, -23, -24, -np.inf, np.nan],
    }
)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def selection():
    return aicext.all_subsets("n ~ x + z + g", frame(), family=sm.families.Poisson())


def texts(labels):
    return [label.get_text() for label in labels]


def test_plots_draw_on_the_axes_given(selection):
    figure, before = Figure(), pyplot.get_fignums()
    plots = (selection.plot, selection.plot_importance, selection.plot_bias, selection.average().plot)
    for plot, ax in zip(plots, figure.subfigures(1, 2)[0].subplots(4), strict=True):
        assert plot(ax=ax) is figure
        assert ax.has_data()
    assert pyplot.get_fignums() == before
    with pytest.raises(AicextError, match="one matplotlib Axes"):
        selection.plot(5)


def test_the_grid_shows_terms_and_deltas(selection):
    (ax,) = selection.plot(top=5).axes
    expected = selection.terms.head(5)[texts(ax.get_xticklabels())]
    np.testing.assert_array_equal(ax.collections[0].get_array(), expected)
    assert texts(ax.texts)[:5] == [f"{delta:.2f}" for delta in selection.table["delta"].head(5)]
    assert "5 of 8" in ax.get_title("left")


def test_importance_shows_weights_and_shares(selection):
    (ax,), expected = selection.plot_importance().axes, selection.importance()
    assert texts(ax.get_yticklabels()) == list(expected.index)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected["weight"])
    np.testing.assert_allclose(ax.lines[0].get_xdata(), expected["share"])


def test_coefficients_show_their_intervals(selection):
    found = selection.average()
    (ax,) = found.plot(alpha=0.1, exponentiate=True).axes
    expected = np.exp(found.conf_int(0.1).drop("Intercept"))
    np.testing.assert_allclose(np.array(ax.collections[0].get_segments())[:, :, 0], expected)
    assert ax.get_xscale() == "log"
    assert "Intercept" in texts(found.plot(intercept=True).axes[0].get_yticklabels())


def test_bias_is_drawn_against_k(selection):
    (ax,), expected = selection.plot_bias(methods="tic").axes, selection.bias("tic")
    np.testing.assert_allclose(ax.containers[0][0].get_xydata(), expected[["k", "tic"]])


def test_mell_marks_its_peak_and_what_cannot_be_drawn():
    figure = display.plot_mell(MELL)
    figure.draw_without_rendering()
    lines = {line.get_label(): line for line in figure.axes[0].lines}
    assert lines["best: b"].get_xydata().tolist() == [[2, -23]]
    assert lines["minus infinity"].get_xdata().tolist() == [4]
    assert display.plot_mell(MELL.assign(mell=[-31, -23, -24, -1e9, -25])).axes[0].get_ylim()[0] > -100
    display.plot_mell(MELL.assign(mell=-np.inf)).draw_without_rendering()


def test_dollars_and_long_names_are_drawn_as_text():
    name = r"$\oops_$ " + "very long " * 12
    data = frame().rename(columns={"x": name})
    selection = aicext.compare({name: f"y ~ Q({name!r})", "$_$": "y ~ z", "none": "y ~ 1"}, data)
    for figure in (
        selection.plot(),
        selection.plot_importance(),
        selection.average().plot(),
        display.plot_mell(MELL.assign(model=name)),
    ):
        figure.draw_without_rendering()
        assert figure.axes[0].get_position().width > 0.3


def test_shortened_names_stay_distinct():
    assert len(set(shortened(["a" * 40 + middle + "b" * 40 for middle in "xyz"]))) == 3


def test_a_model_without_terms_is_drawn():
    selection = aicext.compare(["y ~ 1"], frame())
    for figure in (selection.plot(), selection.plot_importance(), selection.average().plot()):
        figure.draw_without_rendering()


def test_many_models_and_terms_keep_the_figure_small():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 81))).add_prefix("v")
    selection = aicext.all_subsets("v0 ~ .", data, max_terms=2)
    for figure in (selection.plot(top=3000), selection.plot_importance(), selection.average().plot()):
        assert len(figure.axes[0].get_yticks()) <= 60
        assert figure.get_size_inches().max() < 20


def test_the_missing_extra_is_named(selection, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"aicext\[plot\]"):
        selection.plot()


def test_a_wide_grid_shows_the_terms_that_vary():
    terms = pd.DataFrame(True, range(2), range(70)).add_prefix("t").assign(last=[True, False])
    table = pd.DataFrame({"model": ["a", "b"], "delta": [0, 1], "weight": [0.6, 0.4]})
    (ax,) = display.plot_ranking(table, terms).axes
    assert texts(ax.get_xticklabels()) == ["last"]
    assert "70" in ax.get_title("left")


def test_candidates_with_the_same_terms_are_drawn_by_their_deltas():
    selection = aicext.compare(
        {
            "normal": "y ~ x",
            "heavy": aicext.Candidate("y ~ x", model=aicext.CauchyModel),
        },
        frame(),
    )
    (ax,) = selection.plot(labels={"heavy": "Cauchy"}).axes
    assert texts(ax.get_yticklabels()) == list(selection.table["model"].replace("heavy", "Cauchy"))
    np.testing.assert_allclose(ax.lines[0].get_xdata(), selection.table["delta"])


def test_degrees_are_read_from_the_formulas():
    formulas = {df: f"y ~ z + bs(x, df={df})" for df in (3, 4, 6, 9)}
    selection = aicext.compare(list(formulas.values()), frame())
    (ax,), delta = selection.plot().axes, selection.table.set_index("model")["delta"]
    assert ax.lines[0].get_xydata().tolist() == [[df, delta[formula]] for df, formula in formulas.items()]
    assert ax.get_title("left").startswith("y ~ z + bs(x, df=d)\n")


def test_two_orders_make_a_grid_with_blanks():
    pairs = [(3, 3), (3, 4), (5, 3)]
    formulas = [f"y ~ bs(x, df={p}) + bs(z, df={q})" for p, q in pairs]
    selection = aicext.compare(formulas, frame())
    cells = selection.plot().axes[0].collections[0].get_array()
    np.testing.assert_allclose(cells.compressed(), selection.table.set_index("model")["delta"][formulas])
    assert cells.mask.tolist() == [[False, False], [False, True]]


def test_numbers_in_names_are_no_orders():
    data = frame().rename(columns={"x": "x1", "z": "x2", "n": "x3"})
    (ax,) = aicext.compare(["y ~ x1", "y ~ x2", "y ~ x3"], data).plot().axes
    assert sorted(texts(ax.get_xticklabels())) == ["x1", "x2", "x3"]


def test_any_ranking_can_be_drawn_against_k_but_not_on_a_grid(selection):
    (ax,), best = selection.plot(kind="order").axes, selection.table.groupby("k")["delta"].min()
    np.testing.assert_allclose(ax.lines[0].get_xydata(), best.reset_index())
    with pytest.raises(AicextError, match="two orders"):
        selection.plot(kind="grid")


def test_a_forest_chooses_orders_and_relabels(selection):
    found = selection.average()
    (ax,) = found.plot(terms=["z", "g"], labels={"g": "Site", "z": "Depth"}).axes
    assert texts(ax.get_yticklabels()) == ["Depth", "Site: b", "Site: c"]
    expected = found.params.drop("Intercept").sort_values(ascending=False).index
    assert texts(found.plot(sort=True).axes[0].get_yticklabels()) == list(expected)
    with pytest.raises(AicextError, match="'w' is no term"):
        found.plot(terms="w")


def test_a_cut_interval_ends_in_an_arrow():
    table = pd.DataFrame(
        {"lower": [-1, 0.5, -900], "estimate": [0, 1, 25], "upper": [0.5, 3, 950], "weight": 1.0}, list("abc")
    )

    def arrows(**options):
        (ax,) = display.plot_coefficients(table, ratios=True, **options).axes
        cut = {line.get_marker(): list(line.get_ydata()) for line in ax.lines if line.get_marker() in "<>"}
        return cut, ax.get_xlim()

    cut, (left, right) = arrows()
    assert cut == {"<": [2], ">": [2]}
    assert 0.1 < left < np.exp(-1) < np.exp(3) < right < 100
    assert arrows(limits=(0.2, 5)) == ({"<": [2], ">": [1, 2]}, pytest.approx((0.2, 5)))
    with pytest.raises(AicextError, match="above 0"):
        arrows(limits=(0, 5))


def test_arima_orders_make_a_grid_or_a_line():
    selection = aicext.all_orders("y ~ 1", frame(), order=(1, 0, 2))
    (ax, _), expected = selection.plot().axes, selection.table.pivot(index="p", columns="q", values="delta")
    np.testing.assert_allclose(ax.collections[0].get_array(), expected)
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("p", "q")
    np.testing.assert_allclose(
        selection.plot(kind="order").axes[0].lines[0].get_ydata(), expected.min(axis=1)
    )
