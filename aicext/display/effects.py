"""The effect of one column on the response: curves with bands, or points with intervals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray
from aicext.display.canvas import (
    BLUE,
    DARK,
    GREEN,
    GREY,
    ORANGE,
    PALE,
    PURPLE,
    VERMILION,
    axes,
    label_ratios,
    label_width,
    literal,
    shortened,
    write_above,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# The colour, line and marker of each series. More series than these cannot be told apart with their bands.
_STYLES = [
    (BLUE, "-", "o"),
    (VERMILION, "--", "s"),
    (GREEN, "-.", "^"),
    (PURPLE, ":", "D"),
    (ORANGE, (0, (6, 1.5, 1, 1.5, 1, 1.5)), "v"),
    (DARK, (0, (9, 3)), "P"),
]
_MOST_NAMED = 16
_MOST_LEVELS_NAMED = 60
_MOST_TICKS = 200


def plot_effect(
    table: pd.DataFrame,
    column: str,
    ax: Axes | None = None,
    *,
    label: str,
    labels: Mapping[str, str],
    comparison: str | None = None,
    observed: FloatArray | None = None,
) -> Figure:
    """Draw ``estimate`` between ``ci_lower`` and ``ci_upper``, against the level `column` of the index.

    Each combination of the other levels is a series of its own.

    Parameters
    ----------
    comparison : str, optional
        "difference" draws a line at 0, and any ratio draws one at 1 on a logarithmic axis.
    observed : ndarray, optional
        The column's values in the data. With them it is drawn as a curve, and without as a factor.
    """
    series, title = _series(table, column, labels)
    places, levels = pd.factorize(table.index.get_level_values(column))
    is_curve, crowded = observed is not None and len(levels) > 1, len(series) > len(_STYLES)
    names, level_names = shortened(series, 28), shortened(map(_text, levels), 24)
    width = 5.5 if is_curve else np.clip(1.6 + len(levels) * (0.1 + 0.1 * min(len(series), 6)), 4.2, 13)
    figure, ax = axes(ax, width + (0.7 + label_width([*names, title])) * (len(series) > 1), 3.8)
    along = np.asarray(levels, dtype=np.float64)[places] if is_curve else places.astype(np.float64)
    values = table[["estimate", "ci_lower", "ci_upper"]].to_numpy(dtype=np.float64)
    if comparison is not None:
        ax.axhline(0 if comparison == "difference" else 1, color=GREY, linewidth=1)
    handles = []
    for number, rows in enumerate(series.values()):
        rows = rows[np.argsort(along[rows], kind="stable")]
        shift = 0 if is_curve else (number - (len(series) - 1) / 2) * min(0.18, 0.7 / len(series))
        style = _shade(number, len(series)) if crowded else _STYLES[number]
        handles.append(_draw(ax, along[rows] + shift, values[rows], style, is_curve, bands=not crowded))
    if observed is not None and is_curve:
        _mark_data(ax, observed, along)
    else:
        _name_levels(ax, level_names, width)
    remarks = [_fit_axis(ax, values, is_ratio=comparison not in (None, "difference"))]
    if crowded and is_curve:
        remarks.append(f"With more than {len(_STYLES)} curves, bands are left out.")
    if len(series) > 1:
        named = np.unique(np.linspace(0, len(series) - 1, _MOST_NAMED).round().astype(np.intp))
        some = "" if named.size == len(series) else f"\n({named.size} of {len(series)})"
        legend = ax.legend(
            [handles[at] for at in named],
            [""] * named.size,
            title=literal(title) + some,
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
            fontsize="x-small" if crowded else "small",
        )
        # Set afterwards, since matplotlib hides a label that starts with an underscore.
        for text, at in zip(legend.get_texts(), named, strict=True):
            text.set_text(names[at])
    ax.set_xlabel(shortened([labels.get(column, column)], 60)[0])
    ax.set_ylabel("\n".join(shortened(label.split("\n"), 56)), fontsize="small")
    ax.grid(axis="y", color=PALE)
    ax.set_axisbelow(True)
    write_above(ax, *remarks)
    return figure


def _text(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _series(table: pd.DataFrame, column: str, shown: Mapping[str, str]) -> tuple[dict[str, Any], str]:
    """Return the rows of each series by its name, and what those names are values of."""
    if table.index.nlevels == 1:
        return {"": np.arange(len(table))}, ""
    others = table.index.to_frame(index=False).drop(columns=column)
    varying = others.loc[:, (others.nunique() > 1).to_numpy()]
    codes, labels = pd.factorize(pd.Series(list(map(tuple, varying.to_numpy(dtype=object)))))
    names = [", ".join(map(_text, label)) for label in labels]
    # Two numbers can be alike in their first six digits.
    names = names if len(set(names)) == len(names) else [", ".join(map(str, label)) for label in labels]
    title = ", ".join(
        shown.get(name, name) if isinstance(name, str) else "outcome" for name in varying.columns
    )
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(names)}, title


def _shade(number: int, count: int) -> tuple[Any, str, str]:
    from matplotlib import colormaps

    return colormaps["viridis"](0.9 * number / (count - 1)), "-", "."


def _draw(ax: Axes, along: FloatArray, values: FloatArray, style: Any, is_curve: bool, bands: bool) -> Any:
    """Draw one series, and return what stands for it in a legend."""
    (colour, line, marker), (estimate, lower, upper) = style, values.T
    # An infinite limit would not be drawn at all.
    lower, upper = np.clip([lower, upper], -1e100, 1e100)
    if not is_curve:
        ax.vlines(along, lower, upper, color=colour, linewidth=1.3)
        return ax.plot(along, estimate, linestyle="none", marker=marker, markersize=5, color=colour)[0]
    if bands:
        ax.fill_between(along, lower, upper, color=colour, alpha=0.16, linewidth=0)
    return ax.plot(along, estimate, linestyle=line, color=colour, linewidth=1.8 if bands else 1.1)[0]


def _mark_data(ax: Axes, observed: FloatArray, along: FloatArray) -> None:
    """Put a tick at each value of the data, or at evenly spaced quantiles of many."""
    ticks = np.sort(observed)[np.linspace(0, observed.size - 1, _MOST_TICKS).astype(np.intp)]
    ticks = np.unique(ticks[(ticks >= along.min()) & (ticks <= along.max())])
    ax.vlines(ticks, 0, 0.025, transform=ax.get_xaxis_transform(), color=GREY, linewidth=0.6)
    ax.margins(x=0.02)


def _name_levels(ax: Axes, names: list[str], width: float) -> None:
    named = np.arange(0, len(names), -(-len(names) // _MOST_LEVELS_NAMED))
    fits = (label_width(names) + 0.1) * named.size < width - 1
    slant: dict[str, Any] = {} if fits else {"rotation": 55, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(named, [names[at] for at in named], fontsize="small", **slant)
    ax.set_xlim(-0.6, len(names) - 0.4)


def _fit_axis(ax: Axes, values: FloatArray, is_ratio: bool) -> str:
    """Scale the vertical axis so that no vast interval flattens the rest, and say if one is cut."""
    if not is_ratio:
        return ""
    ax.set_yscale("log")
    label_ratios(ax.yaxis)
    estimates = values[:, 0][np.isfinite(values[:, 0])]
    low, high = np.clip([estimates.min(initial=1) / 100, estimates.max(initial=1) * 100], 1e-6, 1e6)
    shown = np.append(values[~np.isnan(values)], 1).clip(low, high)
    margin = max(shown.max() / shown.min(), 1.1) ** 0.06
    ax.set_ylim(shown.min() / margin, shown.max() * margin)
    return "An interval that reaches the edge is cut." if ((values < low) | (values > high)).any() else ""
