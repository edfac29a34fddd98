"""The measured bias of the candidates of a selection, as a table."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.parallel import check_jobs
from aicext._utils.random import MOST_REPS, fixed_seed
from aicext._utils.types import FloatArray, IntArray, Seed
from aicext.criteria import aicc_penalty
from aicext.errors import AicextError, abridged, check_count, listing, warn
from aicext.mell.evaluation import EvaluationRows
from aicext.mell.methods import BiasMethod, method_named
from aicext.mell.units import ResamplingOptions
from aicext.ranking.measuring import candidates_of, evaluation_rows
from aicext.ranking.ranking import Ranking
from aicext.search.scoring import best_first

_MOST_REMARKS = 10


class BiasTable(pd.DataFrame):
    """A DataFrame that prints ``attrs["notes"]`` below itself. Tables derived from it are plain."""

    def __repr__(self) -> str:
        notes = (textwrap.fill(note, 100, subsequent_indent="  ") for note in self.attrs.get("notes", ()))
        table = self.to_string(max_rows=60, min_rows=10, float_format="{:.3f}".format)
        return "\n".join([table, *notes])

    def _repr_html_(self) -> str | None:
        table: str | None = pd.DataFrame(self)._repr_html_()  # type: ignore[operator]
        return table and table + "".join(
            f"<p>{html.escape(note)}</p>" for note in self.attrs.get("notes", ())
        )


def bias_table(
    ranking: Ranking,
    methods: str | Sequence[str],
    top: int | None,
    cluster: Any,
    reps: int,
    rng: Seed,
    n_jobs: int | None,
) -> pd.DataFrame:
    """Measure the `top` rows by each method. See `Selection.bias`."""
    names = [methods] if isinstance(methods, str) else list(methods)
    chosen = list(dict.fromkeys(map(method_named, names)))
    if not chosen:
        raise AicextError('Name at least one method, such as "loo".')
    check_count("reps", reps, least=2, most=MOST_REPS)
    check_jobs(n_jobs)
    if top is not None:
        check_count("top", top)
    problem, rows = ranking.problem, np.arange(len(ranking))[:top]
    evaluation = _evaluation_rows(ranking, rows, cluster, any(method.predicts for method in chosen))
    for method in chosen:
        method.check(evaluation.units)
    options = ResamplingOptions(
        reps, fixed_seed(problem.rng if rng is None else rng), problem.n_jobs if n_jobs is None else n_jobs
    )
    labels, k = ranking.labels(rows), ranking.k[rows]
    columns: dict[str, Any] = {"model": labels, "k": k, "aicc_penalty": aicc_penalty(ranking.nobs, k)}
    doubts = evaluation.left_out()
    for method in chosen:
        estimates, remarks = _columns(ranking, rows, evaluation, method, options)
        columns |= estimates
        doubts += remarks
    if doubts:
        warn(" ".join(doubts))
    notes = [evaluation.independence, *doubts]
    if len(rows) < len(ranking) or ranking.partial:
        notes.append(f"Ranks are among these {len(rows):,} models only.")
    table = BiasTable(columns)
    table.attrs["notes"] = notes
    return table


def _evaluation_rows(ranking: Ranking, rows: IntArray, cluster: Any, predicts: bool) -> EvaluationRows:
    """Return the data on which the models in `rows` of the table are measured."""
    problem, groups = ranking.problem, list(ranking.by_group(rows))
    ranked_by = problem.measured_bias
    if predicts and cluster is None and ranked_by is not None and ranked_by.method.predicts:
        # The estimates must be those of the ranking, which may have left out rows for other candidates.
        return ranked_by.rows
    clusters = None if cluster is None else problem.groups[0].candidates.clusters_of(cluster)
    evaluation = evaluation_rows(problem, [group for group, _, _ in groups], clusters)
    if cluster is None:
        problem.check_units()
    return evaluation.predictable_by(
        [(candidates_of(group), masks) for group, masks, _ in groups if predicts]
    )


def _columns(
    ranking: Ranking,
    rows: IntArray,
    evaluation: EvaluationRows,
    method: BiasMethod,
    options: ResamplingOptions,
) -> tuple[dict[str, Any], list[str]]:
    """Return one method's three columns, and its remarks."""
    value, se, unscored_llf = np.empty((3, rows.size))
    doubtful = []
    for group, masks, places in ranking.by_group(rows):
        candidates = candidates_of(group)
        measured = evaluation.measure(candidates, masks, method, options)
        value[places], se[places], unscored_llf[places] = measured.value, measured.se, measured.unscored_llf
        doubtful += [(places[at], candidates, masks[at], each) for at, each in measured.doubtful.items()]
    # Missing estimates are explained first, and models that share a remark are named together.
    doubtful.sort(key=lambda entry: (not entry[3].reason, entry[0]))
    by_words: dict[str, list[int]] = {}
    for place, candidates, mask, estimate in doubtful[:_MOST_REMARKS]:
        by_words.setdefault(" ".join(evaluation.remarks(candidates, mask, method, estimate)), []).append(
            place
        )
    remarks = [
        f'"{method.name}" for {listing(map(abridged, ranking.labels(rows[places])), most=10)}: {words}'
        for words, places in by_words.items()
    ]
    if more := len(doubtful[_MOST_REMARKS:]):
        remarks.append(
            f'"{method.name}" has remarks on {more:,} more models; aicext.bias gives those of each.'
        )
    ranks = _ranks(-2 * (ranking.llf[rows] - unscored_llf - value), ranking.k[rows])
    return {method.name: value, f"{method.name}_se": se, f"{method.name}_rank": ranks}, remarks


def _ranks(values: FloatArray, k: IntArray) -> Any:
    """Rank from 1. A model without an estimate has none, and then the ranks are floats.

    The values are −2 (llf − bias) whatever the selection's own criterion is. So they tie by the margin of
    that scale, just as they do when the same method is the criterion.
    """
    order = best_first(np.where(np.isnan(values), np.inf, values), k)[0]
    ranks = np.full(values.size, np.nan)
    ranks[order] = np.arange(1, order.size + 1)
    return ranks.astype(np.intp) if order.size == values.size else ranks
