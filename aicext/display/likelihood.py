"""Plots of the bias of the log likelihood, and of its expected value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aicext._utils.types import FloatArray
from aicext.display.canvas import (
    BLUE,
    DARK,
    GREEN,
    GREY,
    PURPLE,
    VERMILION,
    axes,
    label_width,
    shortened,
    write_above,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STYLES = ((BLUE, "o"), (VERMILION, "s"), (GREEN, "^"), (PURPLE, "D"))
_MANY_MODELS = 100
_MOST_NAMED = 12


def plot_bias(table: pd.DataFrame, labels: Mapping[str, str], ax: Axes | None = None) -> Figure:
    """Draw measured biases against k, beside the penalties of AIC and AICc.

    Parameters
    ----------
    table : DataFrame
        As from `Selection.bias`: ``k``, ``aicc_penalty``, and ``m`` and ``m_se`` for each method m.
    labels : mapping of str to str
        What the legend calls each method.
    """
    figure, ax = axes(ax, 6.4, 4.4)
    methods = [name for name in table.columns if f"{name}_se" in table.columns]
    k = table["k"].to_numpy(dtype=float)
    ends = np.array([max(k.min() - 0.5, 0), k.max() + 0.5])
    ax.plot(ends, ends, color=DARK, linewidth=1, label="AIC's penalty, k")
    penalties = table.groupby("k")["aicc_penalty"].first()
    finite = penalties[np.isfinite(penalties)]
    ax.plot(finite.index, finite, "_--", color=GREY, linewidth=1, markersize=14, label="AICc's penalty")
    missing = 0
    for place, (method, (colour, marker)) in enumerate(zip(methods, cycle(_STYLES))):
        values, errors = (table[name].to_numpy(dtype=float) for name in (method, f"{method}_se"))
        known = np.isfinite(values)
        missing += int(np.count_nonzero(~known))
        # The methods stand side by side, so that their bars do not overlap.
        ax.errorbar(
            k[known] + 0.1 * (place - (len(methods) - 1) / 2),
            values[known],
            2 * np.nan_to_num(errors[known], posinf=0) if np.any(errors > 0) else None,
            fmt=marker,
            color=colour,
            markerfacecolor="none",
            markersize=6 if len(table) <= _MANY_MODELS else 3,
            linewidth=1,
            label=labels[method] + (" ± 2 se" if np.any(errors > 0) else ""),
        )
    _label_k_axis(ax, k)
    ax.set_ylabel("bias of the log likelihood")
    ax.legend(frameon=False, fontsize="small")
    write_above(ax, f"Not shown, as they are not finite: {missing:,} estimates." if missing else "")
    return figure


def plot_mell(table: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """Draw the mean log likelihood rising with k, while the mean expected log likelihood turns down.

    Parameters
    ----------
    table : DataFrame
        As from `simulate_mell`: ``model``, ``k``, ``llf`` and ``mell``. Lines join the best model of each k.
        Where a few models share a k, each has a place on the axis under its own name instead.
    """
    by_name = bool(table["k"].duplicated().any()) and len(table) <= _MOST_NAMED
    table = table.sort_values("k", kind="stable")
    figure, ax = axes(ax, 6.4, 4.6)
    k, llf, mell = (table[name].to_numpy(dtype=float) for name in ("k", "llf", "mell"))
    x = np.arange(len(table), dtype=np.float64) if by_name else k
    floor = _lowest_shown(llf - k, mell)
    curves = (
        (llf, BLUE, "o", "-", "log likelihood, llf"),
        (llf - k, GREY, "x", "--", "AIC's estimate, llf − k"),
        (mell, VERMILION, "s", "-", "mean expected log likelihood"),
    )
    for values, colour, marker, line, label in curves:
        shown = np.isfinite(values) & (values >= floor)
        best = pd.Series(values[shown]).groupby(x[shown]).max()
        ax.plot(best.index, best, marker=marker, linestyle="" if by_name else line, color=colour, label=label)
        if best.size < shown.sum():
            size = 4 if len(table) <= _MANY_MODELS else 1.5
            ax.plot(x[shown], values[shown], marker, color=colour, markersize=size, alpha=0.4)
    infinite = np.isneginf(mell)
    for below, fill, label in (
        (infinite, VERMILION, "minus infinity"),
        ((mell < floor) & ~infinite, "none", "below the axis"),
    ):
        if below.any():
            ax.margins(y=0.1)
            edge, heights = ax.get_xaxis_transform(), np.full(below.sum(), 0.025)
            ax.plot(x[below], heights, "v", color=VERMILION, mfc=fill, transform=edge, label=label)
    _mark_best(ax, list(table["model"]), x, mell)
    _label_k_axis(ax, x)
    if by_name:
        names = [f"{name} (k = {own:g})" for name, own in zip(shortened(table["model"]), k, strict=True)]
        slanted = len(names) * label_width(names) > 5
        ax.set_xticks(x, names, fontsize="small", rotation=30 * slanted, ha="right" if slanted else "center")
        ax.set_xlabel("")
    ax.set_ylabel("mean over simulated data sets")
    ax.legend(frameon=False, fontsize="small")
    unknown = np.count_nonzero(np.isnan(mell))
    write_above(ax, f"Models without an expected log likelihood: {unknown:,}." if unknown else "")
    return figure


def plot_bias_by_size(table: pd.DataFrame, ax: Axes | None = None) -> Figure:
    """Draw each model's simulated bias against the sample size, over a dotted line at its k.

    Parameters
    ----------
    table : DataFrame
        As from `simulate_mell` with several sizes: ``model``, ``nobs``, ``k``, ``bias`` and ``bias_se``.
    """
    figure, ax = axes(ax, 6.4, 4.4)
    models = list(table["model"].unique())
    shown = models[:_MOST_NAMED]
    for place, (model, name) in enumerate(zip(shown, shortened(shown), strict=True)):
        own, (colour, marker) = table[table["model"] == model], _STYLES[place % len(_STYLES)]
        known, line = own[np.isfinite(own["bias"])], ("-", "--", "-.")[place // len(_STYLES)]
        if len(known) < len(own):
            name += f" (no finite bias at n = {', '.join(map(str, own['nobs'].drop(known.index)))})"
        ax.plot(own["nobs"], own["k"], ":", color=GREY, linewidth=1)
        ax.errorbar(
            known["nobs"],
            known["bias"],
            2 * known["bias_se"],
            marker=marker,
            ls=line,
            color=colour,
            label=name,
        )
    ax.plot([], [], ":", color=GREY, linewidth=1, label="AIC's penalty, k")
    sizes = table["nobs"].unique()
    ax.set(xscale="log", xlabel="sample size, n", ylabel="bias of the log likelihood ± 2 se")
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.set_xticks([], minor=True)
    ax.legend(frameon=False, fontsize="small")
    write_above(ax, f"The first {len(shown)} of {len(models):,} models." if len(shown) < len(models) else "")
    return figure


def _lowest_shown(estimate: FloatArray, mell: FloatArray) -> float:
    """Return where to cut the axis. Some means are so low that drawing them would flatten all the rest."""
    known = estimate[np.isfinite(estimate)]
    if known.size == 0 or not np.isfinite(mell).any():
        return float(-np.finfo(float).max)
    return float(min(known.min(), mell[np.isfinite(mell)].max()) - max(2 * np.ptp(known), 20))


def _mark_best(ax: Axes, models: Sequence[str], k: FloatArray, mell: FloatArray) -> None:
    if np.isfinite(mell).any():
        peak = int(np.nanargmax(mell))
        (name,) = shortened([models[peak]])
        ax.plot(
            k[peak], mell[peak], "o", color=DARK, markerfacecolor="none", markersize=14, label=f"best: {name}"
        )


def _label_k_axis(ax: Axes, k: FloatArray) -> None:
    from matplotlib.ticker import MaxNLocator

    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_xlim(np.nanmin(k) - 0.5, np.nanmax(k) + 0.5)
    ax.set_xlabel("number of parameters, k")
