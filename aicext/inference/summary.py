"""A ranking as text, HTML and LaTeX."""

from __future__ import annotations

import numpy as np
import pandas as pd

from aicext.display.report import Report
from aicext.errors import check_count
from aicext.inference import tables
from aicext.inference.diagnosis import report as diagnosis
from aicext.inference.facts import caveats, counted, criterion_label, facts
from aicext.ranking.problem import Ranking

_TITLE = "Model selection"
_PRINTED_ROWS = 10
_LONG_FORMULA = 80
_FAILURES_SHOWN = 3


def summarize(ranking: Ranking, top: int | None) -> Report:
    """Return the facts, the `top` rows, and every remark and failing quick check."""
    if top is not None:
        check_count("top", top)
    table, notes = _leaders(ranking, top)
    design = ranking.design
    if design is not None:
        notes += [*design.notes, design.loss()] if design.n_dropped else design.notes
    notes += [*_failures(ranking), *ranking.problem.criterion.notes, *caveats(ranking)]
    checks = diagnosis.quick_checks(ranking)
    failing = checks[~checks["ok"].fillna(True).astype(bool)]
    notes += [
        f"Check, {check}: {text}" for check, text in zip(failing["check"], failing["message"], strict=True)
    ]
    return Report(_TITLE, facts(ranking), table, notes, ["model"])


def glance(ranking: Ranking) -> Report:
    """Return what a selection prints as: its first rows, with nothing that needs a fit."""
    table, notes = _leaders(ranking, _PRINTED_ROWS)
    title = (
        f"{_TITLE} by {criterion_label(ranking)}: {counted(len(ranking), 'model')}, n = {ranking.nobs:,.12g}"
    )
    if ranking.n_failed:
        notes.append(f"{counted(ranking.n_failed, 'candidate')} had no valid score; see .failures.")
    return Report(title, {}, table, notes + caveats(ranking), ["model"])


def _failures(ranking: Ranking) -> list[str]:
    if not ranking.n_failed:
        return []
    reasons = ranking.failure_examples(_FAILURES_SHOWN)
    return [f"{counted(ranking.n_failed, 'candidate')} had no valid score; see .failures. {reasons}"]


def _leaders(ranking: Ranking, top: int | None) -> tuple[pd.DataFrame, list[str]]:
    """Return the first rows as text, and their notes as numbered footnotes."""
    table = tables.ranking_table(ranking, top)
    labels, notes = _short_labels(ranking, list(table["model"]))
    footnotes = {note: f"[{number}]" for number, note in enumerate(filter(None, table["notes"].unique()), 1)}
    marked = [
        f"{label} {footnotes.get(note, '')}".rstrip()
        for label, note in zip(labels, table["notes"], strict=True)
    ]
    text = pd.DataFrame({"": table.index.astype(str), "model": marked})
    for name in table.columns.drop(["model", "notes"]):
        places = {"k": 0, "weight": 3, "cum_weight": 3}.get(name, 2)
        text[name] = [f"{value:z.{places}f}" for value in table[name]]
    if rest := len(ranking) - len(table):
        weight = ranking.weights[len(table) :].sum()
        notes.insert(0, f"{counted(rest, 'more model')}, with {weight:.3f} of the weight; see .table.")
    if "jacobian" in table:
        notes.append("llf includes the Jacobian, which brings every left side to the scale of the response.")
    return text, notes + [f"{mark} {note}" for note, mark in footnotes.items()]


def _short_labels(ranking: Ranking, labels: list[str]) -> tuple[list[str], list[str]]:
    """Write long formulas by how they differ from the best, which is otherwise hard to see."""
    rows, parts = np.arange(len(labels)), ranking.problem.parts
    is_formula = {
        int(row): labels[row] == formula
        for part, masks, positions in ranking.groups(rows)
        for row, formula in zip(positions, part.fits.describe(masks), strict=True)
    }
    if len(labels[0]) <= _LONG_FORMULA or not is_formula[0] or parts[ranking.part[0]].fits.left is None:
        return labels, []
    held, short = ranking.term_masks(rows), labels.copy()
    for row in rows[1:][ranking.part[rows[1:]] == ranking.part[0]]:
        changes = [
            f"{'+' if held[row, term] else '-'} {ranking.terms[term].name}"
            for term in np.flatnonzero(held[row] != held[0])
        ]
        if changes and is_formula[row]:
            short[row] = min(labels[row], " ".join(["(best)", *changes]), key=len)
    if short == labels:
        return labels, []
    return ["(best)", *short[1:]], [f"(best) is {labels[0]}"]
