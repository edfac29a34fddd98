"""A ranking as DataFrames."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from aicext.errors import AicextError
from aicext.inference.members import spans
from aicext.ranking.ranking import Ranking


def ranking_table(ranking: Ranking, top: int | None = None) -> pd.DataFrame:
    """Return the table of a selection, or its first `top` rows."""
    return pd.DataFrame(ranking_columns(ranking, top))


def ranking_columns(ranking: Ranking, top: int | None) -> dict[str, Any]:
    """Return the columns of `ranking_table`. A summary needs no DataFrame, which takes longer to build."""
    head = slice(top)
    rows = None if top is None else np.arange(len(ranking))[head]
    parts = ranking.problem.groups
    columns: dict[str, Any] = {"model": ranking.labels(rows)}
    for group, masks, positions in ranking.by_group(rows):
        for name, values in group.candidates.table_columns(masks).items():
            # Where some rivals have no such column, theirs is NaN, which only floats can hold.
            column = columns.get(name, np.full(len(columns["model"]), np.nan))
            column[positions] = values
            columns[name] = column if np.isnan(column).any() else column.astype(values.dtype)
    columns |= {"k": ranking.k[head], "llf": ranking.llf[head]}
    if any(part.transformed for part in parts):
        columns["jacobian"] = np.array([part.jacobian for part in parts])[ranking.group[head]]
    weights = ranking.weights[head]
    return columns | {
        ranking.problem.criterion.name: ranking.value[head],
        "delta": ranking.delta[head],
        "weight": weights,
        "cum_weight": np.minimum(weights.cumsum(), 1.0),
        "notes": ranking.notes(rows),
    }


def terms_table(ranking: Ranking, top: int | None = None) -> pd.DataFrame:
    """Return which terms each candidate holds. The intercept has a column only if some lack it."""
    masks = ranking.term_masks(None if top is None else np.arange(len(ranking))[:top])
    shown = [bool(term.factors) or not masks[:, column].all() for column, term in enumerate(ranking.terms)]
    names = [term.name for term, show in zip(ranking.terms, shown, strict=True) if show]
    return pd.DataFrame(masks[:, np.array(shown, dtype=bool)], columns=names, copy=False)


def failures_table(ranking: Ranking) -> pd.DataFrame:
    """Return the candidates without a valid score, each with its reason."""
    return pd.DataFrame(ranking.failures(), columns=["model", "reason"])


def path_table(ranking: Ranking) -> pd.DataFrame:
    """Return the steps of a stepwise search."""
    path, fits = ranking.search_results[0].path, ranking.problem.groups[0].candidates
    if path is None or len(ranking.search_results) > 1:
        raise AicextError("Only the Selection that stepwise returns has a path.")
    terms = fits.term_masks(path.masks)
    actions = ["start"] + [
        " ".join(
            f"{'+' if after[term] else '-'} {fits.terms[term].name}"
            for term in np.flatnonzero(before != after)
        )
        for before, after in pairwise(terms)
    ]
    columns = {"action": actions, "model": list(fits.describe(path.masks)), "k": path.k, "llf": path.llf}
    value = np.where(np.isfinite(path.value), path.value, np.nan)
    return pd.DataFrame(columns | {ranking.problem.criterion.name: value}).rename_axis("step")


def importance(ranking: Ranking) -> pd.DataFrame:
    """Return each term's summed weight and its share of the candidates, the heaviest first."""
    if (sample := ranking.search_results[0].sample) is None:
        sums = np.zeros((2, len(ranking.terms)))
        for span in spans(len(ranking), len(ranking.terms)):
            rows = np.arange(span.start, span.stop)
            sums += np.array([ranking.weights[span], np.ones(rows.size)]) @ ranking.term_masks(rows)
        columns = {"weight": np.minimum(sums[0], 1.0), "share": sums[1] / len(ranking)}
    else:
        order = list(map(ranking.problem.groups[0].candidates.terms.index, ranking.terms))
        columns = {
            "weight": sample.weight[order],
            "share": sample.share[order],
            "mc_error": sample.error[order],
        }
    table = pd.DataFrame(columns, index=pd.Index([term.name for term in ranking.terms], name="term"))
    # The intercept is shown only if some candidates lack it.
    is_term = np.array([bool(term.factors) for term in ranking.terms], dtype=bool)
    shown: pd.DataFrame = table[is_term | (table["share"] < 1)]
    # Weights that differ by rounding alone keep the order of the formula.
    return shown.take(np.argsort(-shown["weight"].round(12).to_numpy(), kind="stable"))
