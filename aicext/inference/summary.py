"""A ranking as text, HTML and LaTeX."""

from __future__ import annotations

from typing import Any

import numpy as np

from aicext.display.report import Advice, Report
from aicext.errors import check_count
from aicext.inference import tables
from aicext.inference.diagnosis import quick_checks
from aicext.inference.facts import caveats, counted, facts
from aicext.ranking.ranking import Ranking

_TITLE = "Model selection"
_PRINTED_ROWS = 10
_LONG_FORMULA = 80
_FAILURES_SHOWN = 3
_DECIMALS = dict.fromkeys(["k", "p", "q", "P", "Q"], 0) | {"weight": 3, "cum_weight": 3}


def summarize(ranking: Ranking, top: int | None) -> Report:
    """Return the facts, the `top` rows, and every remark and failing quick check."""
    if top is not None:
        check_count("top", top)
    columns = tables.ranking_columns(ranking, top)
    table, notes = _leading_rows(ranking, columns)
    design = ranking.design
    if design is not None:
        notes += [*design.notes, design.loss()] if design.n_dropped else design.notes
    elif (dropped := ranking.problem.dropped) is not None and len(dropped):
        notes.append(f"Left out: {counted(len(dropped), 'missing value')}; see .dropped.")
    notes += [*_failures(ranking, _FAILURES_SHOWN), *ranking.problem.bias_notes, *caveats(ranking)]
    notes += [
        Advice(f"Check, {name}: {check.message}")
        for name, check in quick_checks(ranking).items()
        if check.failed
    ]
    criterion = ranking.problem.criterion
    return Report(
        _TITLE,
        facts(ranking),
        table,
        notes,
        ["model"],
        frame=columns,
        ranked=True,
        headings={criterion.name: criterion.label, "delta": f"Δ{criterion.label}"},
    )


def glance(ranking: Ranking) -> Report:
    """Return what a selection prints as: its first rows, with nothing that needs a fit."""
    table, notes = _leading_rows(ranking, tables.ranking_columns(ranking, _PRINTED_ROWS))
    size = f"{counted(len(ranking), 'model')}, n = {ranking.nobs:,.12g}"
    title = f"{_TITLE} by {ranking.problem.criterion.label}: {size}"
    return Report(title, {}, table, [*notes, *_failures(ranking, 0), *caveats(ranking)], ["model"])


def _leading_rows(ranking: Ranking, columns: dict[str, Any]) -> tuple[dict[str, list[str]], list[str]]:
    """Return the first rows as columns of text, and their notes as numbered footnotes."""
    columns = dict(columns)
    labels, notes = _short_labels(ranking, columns.pop("model"))
    row_notes, shown = columns.pop("notes"), len(labels)
    marks = {note: f"[{number}]" for number, note in enumerate(filter(None, dict.fromkeys(row_notes)), 1)}
    text = {
        "": [str(row) for row in range(shown)],
        "model": [
            f"{label} {marks.get(note, '')}".rstrip() for label, note in zip(labels, row_notes, strict=True)
        ],
    }
    for name, values in columns.items():
        text[name] = [f"{value:z.{_DECIMALS.get(name, 2)}f}" for value in values]
    if rest := len(ranking) - shown:
        weight = ranking.weights[shown:].sum()
        more = f"{counted(rest, 'more model')}, with {weight:.3f} of the weight"
        notes.insert(0, Advice(f"{more}; see .table.", f"{more}."))
    if "jacobian" in columns:
        notes.append("llf includes the Jacobian, which brings every left side to the scale of the response.")
    return text, notes + [f"{mark} {note}" for note, mark in marks.items()]


def _short_labels(ranking: Ranking, labels: list[str]) -> tuple[list[str], list[str]]:
    """Write long formulas by how they differ from the best, which is otherwise hard to see."""
    if len(labels[0]) <= _LONG_FORMULA:
        return labels, []
    rows, parts = np.arange(len(labels)), ranking.problem.groups
    # A label that the user chose stays as it is.
    is_formula = {
        int(row): labels[row] == formula
        for part, masks, positions in ranking.by_group(rows)
        for row, formula in zip(positions, part.candidates.describe(masks), strict=True)
    }
    if not is_formula[0] or parts[ranking.group[0]].candidates.left is None:
        return labels, []
    held, short = ranking.term_masks(rows), labels.copy()
    for row in rows[1:][ranking.group[rows[1:]] == ranking.group[0]]:
        changes = [
            f"{'+' if held[row, term] else '-'} {ranking.terms[term].name}"
            for term in np.flatnonzero(held[row] != held[0])
        ]
        if changes and is_formula[row]:
            short[row] = min(labels[row], " ".join(["(best)", *changes]), key=len)
    if short == labels:
        return labels, []
    return ["(best)", *short[1:]], [f"(best) is {labels[0]}"]


def _failures(ranking: Ranking, examples: int) -> list[str]:
    if not ranking.n_failed:
        return []
    count = f"{counted(ranking.n_failed, 'candidate')} had no valid score"
    return [Advice(f"{count}; see .failures. {ranking.failure_examples(examples)}".rstrip(), f"{count}.")]
