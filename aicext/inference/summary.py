"""A ranking as text, HTML and LaTeX."""

from __future__ import annotations

import numpy as np
import pandas as pd

from aicext.criteria import PLAIN, QUASI
from aicext.design import Response
from aicext.engines.fitted import Fitted
from aicext.engines.protocol import Fits
from aicext.errors import check_count
from aicext.graphics.report import Report
from aicext.inference import diagnosis, tables
from aicext.problem import Ranking
from aicext.scoring import MEASURED

_TITLE = "Model selection"
_PRINTED_ROWS = 10
_LONG_FORMULA = 80
_MOST_NAMED = 4
_FAILURES_SHOWN = 3


def summarize(ranking: Ranking, top: int | None) -> Report:
    """Return the facts, the `top` rows, and every remark and failing quick check."""
    if top is not None:
        check_count("top", top)
    table, notes = _leaders(ranking, top)
    design = ranking.design
    if design is not None and design.n_dropped:
        notes.append(design.loss())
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
        f"{_TITLE} by {criterion_label(ranking)}: {_count(len(ranking), 'model')}, n = {ranking.nobs:,.12g}"
    )
    if ranking.n_failed:
        notes.append(f"{_count(ranking.n_failed, 'candidate')} had no valid score; see .failures.")
    return Report(title, {}, table, notes + caveats(ranking), ["model"])


def facts(ranking: Ranking) -> dict[str, str]:
    """Say what was modelled, how, and on how many rows."""
    parts = [ranking.problem.parts[index] for index in np.flatnonzero(np.bincount(ranking.part))]
    whole = ranking.problem.narrowed_from or ranking.problem
    searches = _some([part.search.description for part in whole.parts])
    lines = {
        "Response": _some([_response(part.fits) for part in parts]),
        "Model": _some([part.fits.model_name for part in parts]),
        "Search": f"{searches}; {_count(len(ranking), 'model')} held",
        "Criterion": criterion_label(ranking),
        "Observations": f"{ranking.nobs:,.12g}",
    }
    c_hat = ranking.problem.criterion.c_hat
    if c_hat is not None:
        lines["c_hat"] = f"{c_hat:.4g}" + ("" if c_hat > 1 else " (not above 1, so nothing is adjusted)")
    return lines


def caveats(ranking: Ranking) -> list[str]:
    """Say where the models held are not all the candidates, or not proven to be the best."""
    notes = []
    if ranking.partial:
        notes.append(
            f"Weights are relative to the {_count(len(ranking), 'model')} held, not to all candidates."
        )
    if not ranking.exact:
        gap = max(found.gap for found in ranking.found)
        stopped = f" It stopped at its time limit, with a gap of {gap:.3g}." if gap > 0 else ""
        notes.append(f"The search is not exact: a better model may exist.{stopped}")
    return notes


def criterion_label(ranking: Ranking) -> str:
    """Spell the criterion as it is usually printed."""
    name = ranking.problem.criterion.name
    return name.upper().replace("ICC", "ICc") if name in (*PLAIN, *QUASI, *MEASURED) else name


def _response(fits: Fits) -> str:
    left = fits.left
    if isinstance(left, Response):
        if len(left.names) == 2:
            return f"{left.names[0]} successes, {left.names[1]} failures"
        if left.levels is None:
            return left.code
        if len(left.levels) == 2:
            return f"{left.code} (the probability of {left.levels[1]!r}, against {left.levels[0]!r})"
        return f"{left.code} ({len(left.levels)} levels, the first being {left.levels[0]!r})"
    names = getattr(fits.result(Fitted.MASKS[0]).model, "endog_names", "y")
    if isinstance(names, str):
        return names
    # A binomial GLM that statsmodels built from labels or two columns models the first of them.
    return f"{names[0]}, against {', '.join(map(str, names[1:]))}"


def _some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _MOST_NAMED
    return "; ".join(distinct[:_MOST_NAMED]) + (f"; and {rest:,} more" if rest > 0 else "")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _failures(ranking: Ranking) -> list[str]:
    if not ranking.n_failed:
        return []
    reasons = ranking.failure_examples(_FAILURES_SHOWN)
    return [f"{_count(ranking.n_failed, 'candidate')} had no valid score; see .failures. {reasons}"]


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
        notes.insert(0, f"{_count(rest, 'more model')}, with {weight:.3f} of the weight; see .table.")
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
