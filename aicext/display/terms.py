"""Plots with one line for each model or term."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray, IntArray
from aicext.display.canvas import (
    BLUE,
    DARK,
    PALE,
    ROW_HEIGHT,
    axes,
    label_width,
    literal,
    name_rows,
    shortened,
    write_above,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_LINES = 60
"""How many models, terms or coefficients a figure can name legibly."""

_MOST_BANDS = 240


def plot_ranking(
    table: pd.DataFrame,
    terms: pd.DataFrame,
    ax: Axes | None = None,
    *,
    criterion: str = "AIC",
    named: bool = True,
    note: str = "",
) -> Figure:
    """Draw models as a grid of the terms that they hold, with their deltas and weights.

    Parameters
    ----------
    table : DataFrame
        ``model``, ``delta`` and ``weight``, best first.
    terms : DataFrame of bool
        One row for each row of `table`, and the terms that matter most first.
    named : bool
        Whether rows show their ``model``; otherwise their index.
    note : str
        Shown above the grid.
    """
    held, left_out = _terms_that_fit(terms)
    # With very many rows, only some can carry a label.
    marked = np.arange(0, len(table), -(-len(table) // MOST_LINES))
    shown = table.iloc[marked]
    rows, columns = shortened(shown["model"] if named else shown.index), shortened(held.columns, 28)
    width = max(0.26 * len(columns), 3) + label_width(rows) + 2
    figure, ax = axes(ax, max(width, 5.5), ROW_HEIGHT * max(marked.size, 4) + 0.8 * label_width(columns) + 1)
    _fill_grid(ax, held.to_numpy(dtype=float) if columns else np.zeros((len(table), 1)))
    ax.set_xticks(
        range(len(columns)), columns, rotation=55, ha="right", rotation_mode="anchor", fontsize="small"
    )
    ax.set_yticks(marked, rows, fontsize="small")
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.set_ylabel("" if named else "row of the table")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    write_deltas_and_weights(ax, marked, shown, criterion)
    write_above(ax, note, left_out)
    return figure


def _terms_that_fit(terms: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """Return the terms that there is room for, and say which were left out."""
    held, remarks = terms.loc[:, terms.any()], []
    common = held.all()
    if held.shape[1] > MOST_LINES // 2 and common.any() and not common.all():
        held = held.loc[:, ~common]
        remarks.append(f"Not shown: {common.sum()} of the terms, which all these hold.")
    if held.shape[1] > MOST_LINES:
        remarks.append(f"The first {MOST_LINES} of {held.shape[1]} terms are shown.")
    return held.iloc[:, :MOST_LINES], " ".join(remarks)


def _fill_grid(ax: Axes, cells: FloatArray) -> None:
    """Shade the cells; with more rows than can be seen, bands of them by the share that holds the term."""
    from matplotlib.colors import LinearSegmentedColormap

    edges = np.unique(np.linspace(0, len(cells), _MOST_BANDS + 1).round().astype(np.intp))
    ax.pcolormesh(
        np.arange(cells.shape[1] + 1) - 0.5,
        edges - 0.5,
        np.add.reduceat(cells, edges[:-1]) / np.diff(edges)[:, None],
        cmap=LinearSegmentedColormap.from_list("held", [PALE, BLUE]),
        vmin=0,
        vmax=1,
        edgecolors="white" if len(cells) <= MOST_LINES else "none",
        linewidth=1,
    )


def write_deltas_and_weights(ax: Axes, rows: IntArray, table: pd.DataFrame, criterion: str) -> None:
    """Write two columns of numbers to the right of the grid. Offsets are in points, 72 to the inch."""
    deltas = [f"{delta:.2f}" if delta < 1e3 else f"{delta:,.0f}" for delta in table["delta"]]
    weights = [f"{weight:.3f}" if weight >= 5e-4 else "<0.001" for weight in table["weight"]]
    edge = 0.0
    for heading, cells in ((literal(f"Δ{criterion}"), deltas), ("weight", weights)):
        edge += 10 + 72 * label_width([heading, *cells])
        places = [(row, 0, "center") for row in rows] + [(-0.5, 6, "bottom")]
        for text, (row, offset, align) in zip([*cells, heading], places, strict=True):
            ax.annotate(
                text,
                (1, row),
                (edge, offset),
                xycoords=("axes fraction", "data"),
                textcoords="offset points",
                ha="right",
                va=align,
                fontsize="small",
                annotation_clip=False,
            )


def plot_importance(table: pd.DataFrame, ax: Axes | None = None, *, note: str = "") -> Figure:
    """Draw each term's summed ``weight`` as a bar, and its ``share`` of the candidates as a mark."""
    shown = table.iloc[:MOST_LINES]
    names, rows = shortened(shown.index), np.arange(len(shown))
    figure, ax = axes(ax, 5 + label_width(names), ROW_HEIGHT * max(len(shown), 4) + 1.3)
    bars = ax.barh(rows, shown["weight"], height=0.7, color=BLUE, label="summed weight")
    (marks,) = ax.plot(
        shown["share"],
        rows,
        "D",
        color="white",
        markeredgecolor=DARK,
        clip_on=False,
        label="share of candidates",
    )
    name_rows(ax, names)
    ax.set_xlim(0, 1)
    ax.grid(axis="x", color=PALE)
    ax.set_axisbelow(True)
    ax.legend(
        handles=[bars, marks],
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=2,
        frameon=False,
        fontsize="small",
    )
    left_out = (
        f"The heaviest {MOST_LINES} of {len(table)} terms are shown." if len(table) > MOST_LINES else ""
    )
    ax.set_xlabel("\n".join(filter(None, ["importance", note, left_out])), fontsize="small")
    return figure
