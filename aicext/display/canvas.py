"""What all plots share: the axes, the colours, and names that stay text."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from aicext.errors import AicextError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which all kinds of colour vision tell apart. Each series also has its own marker.
BLUE, VERMILION, GREEN, PURPLE, ORANGE = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00"
DARK, GREY, PALE = "#333333", "#888888", "#E8E8E8"

LONGEST_NAME = 36
ROW_HEIGHT = 0.24


def axes(ax: Axes | None, width: float, height: float) -> tuple[Figure, Axes]:
    """Return the figure of `ax`, or a new one of this size in inches."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib. Install it with: pip install 'aicext[plot]'") from error
    if ax is None:
        figure, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
        ax.spines[["top", "right"]].set_visible(False)
        return figure, ax
    if not hasattr(ax, "figure") or not hasattr(ax, "xaxis"):
        raise AicextError(
            f"ax must be one matplotlib Axes, or None for a new figure, not {type(ax).__name__}."
        )
    return ax.figure.figure, ax


def literal(text: object) -> str:
    """Keep matplotlib from reading what stands between dollar signs as mathematics."""
    return " ".join(str(text).split()).replace("$", r"\$")


def shortened(names: Iterable[object], most: int = LONGEST_NAME) -> list[str]:
    """Cut the middle out of long names, whose ends tend to differ, and number any that become alike."""
    whole = [str(name) for name in names]
    half = most // 2
    cut = [name if len(name) <= most else f"{name[: half - 1]}…{name[-half:]}" for name in whole]
    return [
        literal(f"{short} ({place + 1})" if short != name and cut.count(short) > 1 else short)
        for place, (short, name) in enumerate(zip(cut, whole, strict=True))
    ]


def label_width(labels: Iterable[str]) -> float:
    """Estimate the width of the longest label, in inches."""
    return 0.075 * max(map(len, labels), default=0)


def name_rows(ax: Axes, labels: list[str]) -> None:
    """Label rows 0, 1, ... from the top."""
    ax.set_yticks(range(len(labels)), labels, fontsize="small")
    ax.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def write_above(ax: Axes, *sentences: str) -> None:
    """Say above the axes what was left out."""
    if text := "\n".join(filter(None, sentences)):
        ax.set_title(text, loc="left", fontsize="small", color=DARK)


def label_ratios(axis: Axis) -> None:
    """Label a logarithmic axis in plain numbers."""
    from matplotlib import ticker

    def minor_label(value: float, _: int) -> str:
        """Label as many ticks as the range has room for, in plain numbers."""
        decades = np.ptp(np.log10(axis.get_view_interval()))
        leading = f"{value:e}"[0]
        return f"{value:g}" if decades < 0.8 or (decades < 3.5 and leading in "25") else ""

    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_formatter(ticker.FuncFormatter(minor_label))
