"""Fitted distributions over their sample, and against its quantiles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from aicext._utils.types import FloatArray
from aicext.display.canvas import (
    BLUE,
    DARK,
    GREEN,
    GREY,
    PALE,
    PURPLE,
    VERMILION,
    axes,
    shortened,
    write_above,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_STYLES = ((BLUE, "-", "o"), (VERMILION, "--", "s"), (GREEN, "-.", "^"), (PURPLE, ":", "D"))
MOST_FITS = len(_STYLES)
_MOST_BINS = 60
_MOST_POINTS = 300
_FENCE = 6  # In interquartile ranges. Values farther out would squeeze the histogram into one bar.


class Drawable(Protocol):
    """A distribution that was fitted to a sample."""

    @property
    def sample(self) -> Any:
        """It has ``freq``, ``censored``, ``discrete``, ``quartiles``, ``spread`` and ``empirical()``."""

    def cdf(self, points: FloatArray) -> FloatArray:
        """Return the chance of a value up to each point."""

    def quantiles(self, probabilities: FloatArray) -> FloatArray:
        """Return the inverse of `cdf`."""


def plot_distributions(
    fits: Sequence[Drawable],
    names: Sequence[str],
    deltas: Sequence[float],
    ax: Axes | None = None,
    *,
    criterion: str,
    variable: str,
    panels: Sequence[str] = ("fits", "qq"),
) -> Figure:
    """Draw the best few fits over the sample and in a Q–Q plot. A given `ax` gets the first of `panels`."""
    figure, first = axes(ax, 4.8 * len(panels) + 0.4, 4.0)
    every_ax = [first]
    if ax is None and len(panels) == 2:
        grid = figure.add_gridspec(1, 2)
        first.set_subplotspec(grid[0])
        every_ax.append(figure.add_subplot(grid[1]))
        every_ax[1].spines[["top", "right"]].set_visible(False)
    labels = [
        f"{name}, Δ{criterion} = {delta:.1f}" for name, delta in zip(shortened(names), deltas, strict=True)
    ]
    (variable,), (points, mass) = shortened([variable]), fits[0].sample.empirical()
    over_sample = _draw_cdfs if fits[0].sample.censored else _draw_densities
    for panel, each in zip(panels, every_ax, strict=False):
        (over_sample if panel == "fits" else _draw_quantiles)(each, fits, labels, points, mass, variable)
    first.legend(frameon=False, fontsize="small")
    return figure


def _draw_densities(
    ax: Axes, fits: Sequence[Drawable], labels: list[str], points: FloatArray, mass: FloatArray, variable: str
) -> None:
    sample = fits[0].sample
    low, _, high = sample.quartiles
    shown = (points >= low - _FENCE * sample.spread) & (points <= high + _FENCE * sample.spread)
    start, end, nobs = points[shown][0], points[shown][-1], sample.freq.sum()
    # The width of Freedman and Diaconis.
    width = max(2 * sample.spread / nobs ** (1 / 3), (end - start) / _MOST_BINS)
    if sample.whole:
        # Bins of whole numbers must each hold as many of them.
        width = 1.0 if end - start < _MOST_BINS / 2 else float(np.ceil(width))
        edges = np.arange(start - 0.5, end + width, width)
    else:
        edges = np.linspace(start, max(end, start + width), max(int((end - start) / width), 4) + 2)
    heights = np.histogram(points, edges, weights=mass)[0] / np.diff(edges)
    ax.bar(edges[:-1], heights, np.diff(edges), align="edge", color=PALE, edgecolor=GREY, linewidth=0.4)
    grid = np.linspace(edges[0] - width / 2, edges[-1] + width / 2, 400)
    if sample.discrete:
        grid = np.unique(np.floor(np.linspace(edges[0], edges[-1], 400))) + 0.5
    marked = sample.discrete and width == 1
    for fit, label, (colour, line, marker) in zip(fits, labels, _STYLES, strict=False):
        middles, density = (grid[:-1] + grid[1:]) / 2, np.diff(fit.cdf(grid)) / np.diff(grid)
        ax.plot(
            middles, density, line, color=colour, marker=marker if marked else "", markersize=4, label=label
        )
    # A density may be infinite at an end of its support.
    ax.set_ylim(0, min(ax.get_ylim()[1], 1.6 * heights.max()))
    ax.set(xlabel=variable, ylabel="probability" if marked else "density")
    if marked:
        ax.locator_params(axis="x", integer=True)
    hidden = round(nobs * mass[~shown].sum())
    write_above(ax, f"Beyond the axis: {hidden:,} of {nobs:,.0f} values." if hidden else "")


def _draw_cdfs(
    ax: Axes, fits: Sequence[Drawable], labels: list[str], points: FloatArray, mass: FloatArray, variable: str
) -> None:
    """Censored values have no place in a histogram."""
    finite, values = np.isfinite(points), fits[0].sample.values
    grid = np.linspace(values.min(), max(values.max(), points[finite].max()), 400)
    below = np.append(0.0, mass[finite].cumsum())
    steps = np.r_[grid[0], points[finite], grid[-1]]
    ax.step(
        steps, np.append(below, below[-1]), where="post", color=GREY, label="sample, allowing for censoring"
    )
    for fit, label, (colour, line, _) in zip(fits, labels, _STYLES, strict=False):
        ax.plot(grid, fit.cdf(grid), line, color=colour, label=label)
    ax.set(xlabel=variable, ylabel="cumulative probability")


def _draw_quantiles(
    ax: Axes, fits: Sequence[Drawable], labels: list[str], points: FloatArray, mass: FloatArray, variable: str
) -> None:
    probabilities = mass.cumsum() - mass / 2
    places = np.flatnonzero(np.isfinite(points) & (mass > 0.01 / fits[0].sample.freq.sum()))
    if places.size > _MOST_POINTS:
        # Thin out the middle, where points overlap anyway, and keep the tails.
        from_end = np.geomspace(1, places.size / 2, _MOST_POINTS // 2).astype(np.intp)
        places = np.union1d(places[from_end - 1], places[-from_end])
    observed, expected = points[places], [fit.quantiles(probabilities[places]) for fit in fits]
    for rank, (own, label, (colour, _, marker)) in enumerate(zip(expected, labels, _STYLES, strict=False)):
        ax.plot(own, observed, marker, color=colour, mfc="none", markersize=4, label=label, zorder=9 - rank)
    both = np.concatenate([observed, expected[0]])
    if both.min() > 0 and both.max() > 30 * np.median(both):
        ax.set(xscale="log", yscale="log")
    ax.plot(*[[both.min(), both.max()]] * 2, color=DARK, linewidth=0.8)
    # A rival with heavy tails must not squeeze the rest, so both axes get the range of the winner.
    ax.set_xlim(ax.get_ylim())
    ax.set(xlabel="fitted quantile", ylabel=f"quantile of {variable}")
    low, high = ax.get_xlim()
    hidden = sum(np.count_nonzero((own < low) | (own > high)) for own in expected)
    write_above(ax, f"Beyond the axis: {hidden:,} of the rivals' points." if hidden else "")
