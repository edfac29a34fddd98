"""The forest plot: coefficients with their intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray
from aicext.display.canvas import (
    BLUE,
    GREY,
    PALE,
    ROW_HEIGHT,
    axes,
    label_ratios,
    label_width,
    literal,
    name_rows,
    shortened,
    write_above,
)
from aicext.display.labels import Labels, checked, relabelled
from aicext.display.terms import MOST_LINES
from aicext.errors import AicextError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# An interval of ratios that spans more than a factor of a million would squeeze all others to points.
_WIDEST_LOG_RATIO = np.log(1e6)
_LARGEST_LOG_RATIO = 300


def plot_coefficients(
    table: pd.DataFrame,
    ax: Axes | None = None,
    *,
    label: str = "coefficient",
    ratios: bool = False,
    labels: Labels = None,
    limits: Sequence[float] | None = None,
) -> Figure:
    """Draw each ``estimate`` between ``lower`` and ``upper``, filled where that interval excludes 0.

    With `ratios` their exponentials are drawn, on a logarithmic axis. If there are too many to name,
    those with the greatest ``weight`` are kept. An interval that passes the `limits` of the axis ends in an
    arrow. By default the axis holds all intervals but those of the rows that are marked ``infinite``.
    """
    shown = table.iloc[np.sort(np.argsort(-table["weight"].to_numpy(), kind="stable")[:MOST_LINES])]
    labels = checked(labels)
    names, rows = shortened((relabelled(name, labels) for name in shown.index), 48), np.arange(len(shown))
    lower, estimate, upper = values = shown[["lower", "estimate", "upper"]].to_numpy(dtype=float).T
    left, right = _own_limits(shown, values, ratios) if limits is None else _given_limits(limits, ratios)
    figure, ax = axes(ax, 5 + label_width(names), ROW_HEIGHT * max(len(shown), 4) + 1.2)
    position = np.exp if ratios else np.asarray
    if ratios:
        ax.set_xscale("log")
        label_ratios(ax.xaxis)
    ax.axvline(float(ratios), color=GREY, linewidth=1)
    ax.hlines(rows, position(lower.clip(left, right)), position(upper.clip(left, right)), color=BLUE)
    clear, inside = (lower > 0) | (upper < 0), (left <= estimate) & (estimate <= right)
    for chosen, face in ((inside & clear, BLUE), (inside & ~clear, "white")):
        ax.plot(position(estimate[chosen]), rows[chosen], "o", color=BLUE, markerfacecolor=face)
    cuts = ((lower < left, left, "<"), (upper > right, right, ">"))
    for cut, edge, arrow in cuts:
        if cut.any():
            ax.plot(position(np.full(cut.sum(), edge)), rows[cut], arrow, color=BLUE, clip_on=False)
    for row in rows[np.isnan(estimate)]:
        ax.text(
            0.01,
            row,
            "not averaged",
            transform=ax.get_yaxis_transform(),
            va="center",
            size="small",
            color=GREY,
        )
    ax.set_xlim(*position([left, right]))
    name_rows(ax, names)
    ax.tick_params(axis="y", pad=7)  # Room for an arrow.
    ax.grid(axis="y", color=PALE)
    ax.set_axisbelow(True)
    arrows = "; an arrow where it is cut" if any(cut.any() for cut, _, _ in cuts) else ""
    ax.set_xlabel(f"{literal(label)}\n(filled where the interval excludes {int(ratios)}{arrows})")
    if len(table) > MOST_LINES:
        write_above(ax, f"The {MOST_LINES} of {len(table)} coefficients with most weight are shown.")
    return figure


def _own_limits(table: pd.DataFrame, values: FloatArray, ratios: bool) -> tuple[float, float]:
    """Return limits, on the scale of the coefficients, that hold 0 and every interval worth seeing whole."""
    lower, _, upper = values
    seen = np.isfinite(values).all(axis=0) & ~np.asarray(table.get("infinite", False))
    if ratios:
        seen &= (upper - lower < _WIDEST_LOG_RATIO) & (np.abs(values).max(axis=0) < _LARGEST_LOG_RATIO)
    left, right = values[:, seen].min(initial=0), values[:, seen].max(initial=0)
    margin = 0.06 * (right - left) or 1.0
    return left - margin, right + margin


def _given_limits(limits: Sequence[float], ratios: bool) -> tuple[float, float]:
    least = 0 if ratios else -np.inf
    if np.shape(limits) != (2,) or not least < limits[0] < limits[1] < np.inf:
        example = "both above 0, as in (0.25, 4)" if ratios else "as in (-1, 2)"
        raise AicextError(f"limits= takes the two ends of the axis in order, {example}, not {limits!r}.")
    left, right = np.log(limits) if ratios else limits
    return left, right
