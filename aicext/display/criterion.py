"""Plots of the criterion itself, for candidates that differ in something other than their terms."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray
from aicext.display.canvas import (
    BLUE,
    DARK,
    GREY,
    PALE,
    ROW_HEIGHT,
    axes,
    label_width,
    literal,
    name_rows,
    shortened,
    write_above,
)
from aicext.display.terms import MOST_LINES, write_deltas_and_weights

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# A model this far behind has next to no weight, so beyond it an axis may be squeezed and a colour may fade.
_FAR_BEHIND = 10
_MOST_NUMBERED_CELLS = 15


def plot_candidates(
    table: pd.DataFrame, ax: Axes | None = None, *, criterion: str = "AIC", note: str = ""
) -> Figure:
    """Draw the ``delta`` of each ``model``, best first, and write it beside the ``weight``."""
    shown = table.iloc[:MOST_LINES]
    # Where all share a formula it is written once, and each line shows only what stands in brackets after it.
    pieces = shown["model"].str.extract(r"^(.*) \[(.*)\]$")
    shared = pieces.notna().all(axis=None) and pieces[0].nunique() == 1
    names, rows = shortened(pieces[1] if shared else shown["model"], 56), np.arange(len(shown))
    figure, ax = axes(ax, 5 + label_width(names), ROW_HEIGHT * max(len(shown), 4) + 1.3)
    ax.hlines(rows, 0, shown["delta"], color=GREY, linewidth=1)
    ax.plot(shown["delta"], rows, "o", color=BLUE, clip_on=False)
    name_rows(ax, names)
    ax.tick_params(axis="y", pad=7)  # Room for the best model's point.
    _delta_axis(ax, "x", shown["delta"].to_numpy(), criterion)
    write_deltas_and_weights(ax, rows, shown, criterion)
    write_above(ax, *shortened(pieces[0][:1] if shared else (), 50), note)
    return figure


def plot_orders(
    order: pd.Series[int],
    delta: FloatArray,
    ax: Axes | None = None,
    *,
    criterion: str = "AIC",
    note: str = "",
) -> Figure:
    """Draw the models' deltas against an order or a degree. A line joins the best model of each."""
    from matplotlib.ticker import MaxNLocator

    figure, ax = axes(ax, 6, 4)
    best = pd.Series(delta).groupby(order.to_numpy()).min()
    ax.plot(best.index, best, "o-", color=BLUE, markersize=5 if len(best) <= 40 else 2)
    if len(best) < len(order):
        # Of very many models, most would be drawn on top of each other.
        others = pd.DataFrame(
            {"order": order.to_numpy(), "delta": np.log1p(delta).round(2)}
        ).drop_duplicates()
        ax.plot(others["order"], np.expm1(others["delta"]), ".", color=GREY, alpha=0.5, zorder=1)
    winner = f"The best has {literal(order.name)} = {best.idxmin()}."
    ax.plot(best.index[int(best.argmin())], 0, "o", color=DARK, markerfacecolor="none", markersize=13)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.set_xlabel(literal(order.name))
    _delta_axis(ax, "y", delta, criterion)
    write_above(ax, *shortened([note], 80), winner)
    return figure


def plot_order_grid(
    orders: pd.DataFrame, delta: FloatArray, ax: Axes | None = None, *, criterion: str = "AIC", note: str = ""
) -> Figure:
    """Draw the least delta at each pair of two orders, the first down the rows and the second across."""
    from matplotlib.colors import LinearSegmentedColormap
    from matplotlib.patches import Rectangle

    grid = pd.Series(delta).groupby([column.to_numpy() for _, column in orders.items()]).min().unstack()
    cells, (height, width) = grid.to_numpy(dtype=float), grid.shape
    numbered = max(grid.shape) <= _MOST_NUMBERED_CELLS
    figure, ax = axes(ax, np.clip(0.6 * width + 2, 4.5, 11), np.clip(0.45 * height + 1.4, 3, 9))
    colours = LinearSegmentedColormap.from_list("delta", [BLUE, PALE])
    mesh = ax.pcolormesh(cells, cmap=colours, vmin=0, vmax=_FAR_BEHIND, edgecolors="white", linewidth=1)
    figure.colorbar(mesh, ax=ax, label=literal(f"Δ{criterion}"), extend="max")
    for row, column in np.argwhere(np.isfinite(cells) & numbered):
        value = cells[row, column]
        text, colour = f"{value:.1f}" if value < 100 else f"{value:,.0f}", "white" if value < 4.5 else DARK
        ax.text(column + 0.5, row + 0.5, text, color=colour, ha="center", va="center", size="small")
    row, column = np.unravel_index(np.nanargmin(cells), cells.shape)
    ax.add_patch(Rectangle((int(column), int(row)), 1, 1, fill=False, color=DARK, linewidth=2, clip_on=False))
    for axis, values, name in (
        (ax.yaxis, grid.index, orders.columns[0]),
        (ax.xaxis, grid.columns, orders.columns[1]),
    ):
        step = -(-len(values) // 25)
        axis.set_ticks(np.arange(len(values))[::step] + 0.5, map(str, values[::step]))
        axis.set_label_text(literal(name))
    ax.set_ylim(height, 0)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    write_above(
        ax, *shortened([note], 80), "A blank cell has no ranked model." if np.isnan(cells).any() else ""
    )
    return figure


def _delta_axis(ax: Axes, which: str, delta: FloatArray, criterion: str) -> None:
    """Label the axis of the deltas. If some are huge it turns logarithmic, so the close ones stay apart."""
    from matplotlib import ticker

    axis, set_scale = (ax.xaxis, ax.set_xscale) if which == "x" else (ax.yaxis, ax.set_yscale)
    label, largest = literal(f"Δ{criterion}"), max(delta.max(), 2)
    squeezed = largest > 5 * _FAR_BEHIND
    if squeezed:
        set_scale("symlog", linthresh=_FAR_BEHIND, linscale=1.5)
        powers = 10.0 ** np.arange(1, np.log10(largest) + 1, np.ceil(np.log10(largest) / 4))
        axis.set_ticks([0, 2, 5, *powers])
        axis.set_major_formatter(ticker.StrMethodFormatter("{x:,.0f}"))
        label += f" (logarithmic above {_FAR_BEHIND})"
    top, margin = (1.4 * largest, 0.8) if squeezed else (1.05 * largest, 0.05 * largest)
    ax.set(**{f"{which}lim": (0 if which == "x" else -margin, top), f"{which}label": label})
    axis.grid(color=PALE)
    ax.set_axisbelow(True)
