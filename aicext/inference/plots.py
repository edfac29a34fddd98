"""A ranking as figures."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aicext import display
from aicext.errors import check_count
from aicext.inference import tables
from aicext.mell.methods import METHODS
from aicext.ranking.ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def plot_ranking(ranking: Ranking, top: int, ax: Axes | None) -> Figure:
    """Draw the `top` rows as a grid of their terms, with the most important terms first."""
    check_count("top", top)
    table, terms = tables.ranking_table(ranking, top), tables.terms_table(ranking, top)
    order = np.argsort(tables.importance(ranking).index.get_indexer_for(terms.columns), kind="stable")
    parts, note = ranking.problem.groups, ""
    if len(table) < len(ranking):
        note = f"Best {len(table):,} of {len(ranking):,} models: {table['weight'].sum():.0%} of the weight."
    return display.plot_ranking(
        table,
        terms.iloc[:, order],
        ax,
        criterion=ranking.problem.criterion.label,
        # A search's formulas would only repeat the grid.
        named=len(parts) > 1 or parts[0].names is not None,
        note="\n".join(filter(None, [note, _partial_note(ranking)])),
    )


def plot_importance(ranking: Ranking, ax: Axes | None) -> Figure:
    """Draw each term's summed weight beside its share of the candidates."""
    return display.plot_importance(tables.importance(ranking), ax, note=_partial_note(ranking))


def _partial_note(ranking: Ranking) -> str:
    return f"Weights are relative to the {len(ranking):,} held." if ranking.partial else ""


def plot_bias(table: pd.DataFrame, ax: Axes | None) -> Figure:
    """Draw a table of measured biases against k."""
    return display.plot_bias(table, {name: method.label for name, method in METHODS.items()}, ax)
