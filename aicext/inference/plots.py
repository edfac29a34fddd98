"""A ranking as figures."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd

from aicext import display
from aicext.display.distributions import MOST_FITS
from aicext.display.labels import Labels, checked, relabelled
from aicext.display.terms import MOST_LINES
from aicext.errors import AicextError, check_choice, check_count
from aicext.inference import tables
from aicext.mell.methods import METHODS
from aicext.ranking.ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from aicext.families.distributions.sample import FittedDistribution

Kind: TypeAlias = Literal["terms", "candidates", "order", "grid", "distributions", "qq"]

_ORDER_COLUMNS = ("p", "q", "P", "Q")
# A whole number that is no part of a name, of a decimal, or of the "#2" that tells namesakes apart.
_WHOLE_NUMBER = re.compile(r"(?<![\w.#])(\d{1,9})(?![\w.])")


def plot_ranking(ranking: Ranking, top: int, ax: Axes | None, kind: Kind | None, labels: Labels) -> Figure:
    """Draw the ranking as the `kind` of figure, by default that which shows how the candidates differ."""
    check_count("top", top)
    orders, labels = _orders(ranking), checked(labels)
    kind = _fitting_kind(ranking, orders) if kind is None else kind
    check_choice("kind", kind, get_args(Kind))
    if kind in ("distributions", "qq"):
        return _plot_distributions(ranking, min(top, MOST_FITS), kind, labels, ax)
    if kind in ("order", "grid"):
        return _plot_by_orders(ranking, orders.rename(columns=labels), kind, ax)
    table = tables.ranking_table(ranking, top if kind == "terms" else min(top, MOST_LINES))
    table["model"] = [relabelled(label, labels) for label in table["model"]]
    note = ""
    if len(table) < len(ranking):
        note = f"Best {len(table):,} of {len(ranking):,} models: {table['weight'].sum():.0%} of the weight."
    note, criterion = "\n".join(filter(None, [note, _partial_note(ranking)])), ranking.problem.criterion.label
    if kind == "candidates":
        return display.plot_candidates(table, ax, criterion=criterion, note=note)
    terms = tables.terms_table(ranking, top)
    order = np.argsort(tables.importance(ranking).index.get_indexer_for(terms.columns), kind="stable")
    terms = terms.iloc[:, order].rename(columns=lambda name: relabelled(name, labels))
    # A search's formulas would only repeat the grid.
    return display.plot_ranking(table, terms, ax, criterion=criterion, named=_named(ranking), note=note)


def _named(ranking: Ranking) -> bool:
    """Tell whether the candidates were given one by one, and are not just the subsets of one search."""
    groups = ranking.problem.groups
    return len(groups) > 1 or groups[0].names is not None


def _fitting_kind(ranking: Ranking, orders: pd.DataFrame) -> Kind:
    if _fitted_distributions(ranking, MOST_FITS):
        return "distributions"
    if orders.shape[1]:
        return "order" if orders.shape[1] == 1 else "grid"
    held = ranking.term_masks(np.arange(min(len(ranking), 1000)))
    return "candidates" if (held == held[0]).all() and (len(ranking) > 1 or _named(ranking)) else "terms"


def _fitted_distributions(ranking: Ranking, top: int) -> list[FittedDistribution]:
    """Return the `top` rows if each is one distribution of the whole sample, and otherwise none."""
    fits = []
    for group, mask in map(ranking.candidate, range(min(top, len(ranking)))):
        candidates = group.candidates
        if candidates.terms or not (fit := candidates.adapter.fitted_distribution(candidates.result(mask))):
            return []
        fits.append(fit)
    return fits


def _plot_distributions(ranking: Ranking, top: int, kind: Kind, labels: Labels, ax: Axes | None) -> Figure:
    if not (fits := _fitted_distributions(ranking, top)):
        raise AicextError(f"kind={kind!r} draws the fits of all_distributions. Use kind='candidates'.")
    names = checked(labels)
    return display.plot_distributions(
        fits,
        [relabelled(label, names) for label in ranking.labels(np.arange(len(fits)))],
        ranking.delta[: len(fits)].tolist(),
        ax,
        criterion=ranking.problem.criterion.label,
        variable=relabelled(ranking.candidate(0)[0].candidates.response_label, names),
        panels=["qq"] if kind == "qq" else ["fits", "qq"],
    )


def _orders(ranking: Ranking) -> pd.DataFrame:
    """Return the orders or degrees in which the candidates differ, one row for each; often there are none."""
    if any(name in tables.ranking_columns(ranking, 1) for name in _ORDER_COLUMNS):
        orders = tables.ranking_table(ranking).filter(_ORDER_COLUMNS)
        return orders.loc[:, orders.nunique() > 1] if orders.notna().all(axis=None) else pd.DataFrame()
    return _numbers_in(ranking.labels()) if _named(ranking) else pd.DataFrame()


def _numbers_in(labels: Sequence[str]) -> pd.DataFrame:
    """Return the one or two whole numbers in which labels differ, if they are otherwise the same.

    So ``y ~ poly(x, 2)`` and ``y ~ poly(x, 3)`` differ in a degree, and "ARIMA(1, 0, 1)" from its rivals in
    two orders. A column is named by the label with a letter in the place of its number.
    """
    pieces = [_WHOLE_NUMBER.split(label) for label in labels]
    if len(pieces) < 3 or len({tuple(each[::2]) for each in pieces}) > 1:
        return pd.DataFrame()
    numbers = np.array([each[1::2] for each in pieces], dtype=int)
    varying = np.flatnonzero(np.ptp(numbers, axis=0))
    # Bare numbers, such as the keys of a dict, may be mere names.
    if varying.size not in (1, 2) or not "".join(pieces[0][::2]):
        return pd.DataFrame()
    letters, pattern = "d" if varying.size == 1 else "pq", pieces[0].copy()
    for place, letter in zip(varying, letters, strict=True):
        pattern[2 * place + 1] = letter
    orders = pd.DataFrame(numbers[:, varying], columns=list(letters))
    orders.attrs["pattern"] = "".join(pattern)
    return orders


def _plot_by_orders(ranking: Ranking, orders: pd.DataFrame, kind: Kind, ax: Axes | None) -> Figure:
    """Draw every row's delta against one order, or on a grid of two. Without an order, k serves as one."""
    shown, criterion = 1 if kind == "order" else 2, ranking.problem.criterion.label
    note = orders.attrs.get("pattern", "")
    if kind == "grid" and orders.shape[1] < 2:
        raise AicextError(
            "kind='grid' needs candidates that differ in two orders, as those of all_orders do. "
            "Use kind='order' or kind='candidates'."
        )
    if orders.shape[1] > shown:
        note = f"The best over {' and '.join(orders.columns[shown:])}."
    if kind == "grid":
        return display.plot_order_grid(orders.iloc[:, :2], ranking.delta, ax, criterion=criterion, note=note)
    order = orders.iloc[:, 0] if orders.shape[1] else pd.Series(ranking.k, name="k")
    return display.plot_orders(order, ranking.delta, ax, criterion=criterion, note=note)


def plot_importance(ranking: Ranking, ax: Axes | None, labels: Labels = None) -> Figure:
    """Draw each term's summed weight beside its share of the candidates."""
    table = tables.importance(ranking).rename(index=lambda name: relabelled(name, checked(labels)))
    note = _partial_note(ranking)
    if "mc_error" in table:
        note = f"From a sample of the models, with standard errors up to {table['mc_error'].max():.2g}."
    return display.plot_importance(table, ax, note=note)


def _partial_note(ranking: Ranking) -> str:
    return f"Weights are relative to the {len(ranking):,} held." if ranking.partial else ""


def plot_bias(table: pd.DataFrame, ax: Axes | None) -> Figure:
    """Draw a table of measured biases against k."""
    return display.plot_bias(table, {name: method.label for name, method in METHODS.items()}, ax)
