"""Models side by side: their coefficients with standard errors, and below them how well each fits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from aicext._utils.types import FloatArray, IntArray, Result
from aicext.display.labels import chosen, term_of
from aicext.display.report import Report
from aicext.display.tables import significant
from aicext.engines.statistics import NoSuchStatistic
from aicext.errors import AicextError, check_alpha, check_count
from aicext.inference.aliasing import dependent
from aicext.inference.facts import caveats, facts
from aicext.inference.members import AveragedModels
from aicext.inference.prediction.nested import NestedEffects
from aicext.inference.statistics import statistics_by_group
from aicext.ranking.ranking import Ranking

MOST_MODELS = 100
_LONGEST_HEADING = 20
_STARS = (0.05, 0.01, 0.001)
_DECIMALS = {"llf": 2, "delta": 2}
_HEADINGS = {
    "r2": "R²",
    "mcfadden_r2": "McFadden's R²",
    "cox_snell_r2": "Cox–Snell R²",
    "marginal_r2": "Marginal R²",
    "conditional_r2": "Conditional R²",
}


@dataclass(frozen=True)
class Style:
    """How a regression table shows its coefficients. See `Selection.regression_table`."""

    terms: str | Sequence[str] | None
    fold: int | str | Sequence[str] | None
    exponentiate: bool
    intervals: bool
    stars: bool
    alpha: float
    digits: int


def regression_table(ranking: Ranking, rows: IntArray, style: Style) -> Report:
    """Return some rows of a ranking as the columns of a table."""
    check_alpha(style.alpha)
    check_count("digits", style.digits, most=17)
    if not 0 < len(rows) <= MOST_MODELS or len(set(rows)) < len(rows):
        raise AicextError(
            f"A regression table holds 1 to {MOST_MODELS} models, each once. Choose them with top= or rows=."
        )
    headings, notes = _column_headings(ranking, rows)
    # Telling may take a fit, and the answer is the same for all candidates of a group.
    uses_t = {group: group.candidates.uses_t(masks[0]) for group, masks, _ in ranking.by_group(rows)}
    models = [_coefficients(ranking, row, style, uses_t[ranking.candidate(row)[0]]) for row in rows]
    for row, model in zip(rows, models, strict=True):
        if nested := NestedEffects.of_row(ranking, row):
            model.loc[nested.without_errors(model.index), model.columns.drop("estimate")] = np.nan
            notes += [note for note in nested.notes if note not in notes]
    # An absorbed factor has no coefficients. It goes by the name of its term, which is always folded.
    by_row = (ranking.candidate(row)[0].regressors.absorbed for row in rows)
    factors = [[factor.name for factor in each.factors] if each else [] for each in by_row]
    holds = [[*model.index, *own] for model, own in zip(models, factors, strict=True)]
    absorbed, names = {name for own in factors for name in own}, _in_order(ranking, holds)
    names = names if style.terms is None else chosen(names, style.terms)
    folded = _folded(names, style.fold) | {name: name for name in names if name in absorbed}
    shown = [name for name in names if name not in folded]
    models = [_identified(ranking, row, model, shown) for row, model in zip(rows, models, strict=True)]
    lines = [line for name in shown for line in _lines_of(name, models, style)]
    for term in dict.fromkeys(folded.values()):
        own = {name for name in folded if folded[name] == term}
        lines.append([term, *("" if own.isdisjoint(held) else "yes" for held in holds)])
    mixed = _mixed_results(ranking, rows)
    spreads = _random_effects(mixed, rows)
    for name, values in spreads.items():
        lines.append([name, *("" if np.isnan(each) else significant(each, style.digits) for each in values)])
    shared, differing = _descriptions(ranking, rows, style)
    numbers = _statistics(ranking, rows, mixed)
    footer = [[name, *cells] for name, cells in differing.items()]
    footer += [
        [name, *(_statistic(name, each, ranking) for each in values)] for name, values in numbers.items()
    ]
    criterion = ranking.problem.criterion
    return Report(
        "Regression table",
        shared,
        dict(zip(["", *headings], zip(*lines, *footer, strict=True), strict=True)),
        [_legend(ranking, rows, style), *notes, *caveats(ranking)],
        [""],
        frame=_frame([name for name in names if name not in absorbed], models, spreads | numbers, headings),
        footer=len(footer),
        headings=_HEADINGS
        | {criterion.name: criterion.label, "delta": f"Δ{criterion.label}"}
        | {each: each for each in headings},
    )


def _column_headings(ranking: Ranking, rows: IntArray) -> tuple[list[str], list[str]]:
    """Head each model by its label if the user gave short ones, or else by its rank. Return its notes too."""
    labels, ranks = ranking.labels(rows), [f"({row + 1})" for row in rows]
    are_formulas = any("~" in label for label in labels)
    use_labels = not are_formulas and all(0 < len(label) <= _LONGEST_HEADING for label in labels)
    headings = list(labels) if use_labels and len(set(labels)) == len(labels) else ranks
    # The lines of the table show the terms, but not what else tells models with the same terms apart.
    held = ranking.term_masks(rows)
    unclear = headings is ranks and (not are_formulas or len(np.unique(held, axis=0)) < len(rows))
    notes = [f"{rank} is {label}" for rank, label in zip(ranks, labels, strict=True) if unclear]
    by_note = defaultdict(list)
    for heading, note in zip(headings, ranking.notes(rows), strict=True):
        by_note[note].append(heading)
    return headings, notes + [f"{', '.join(own)}: {note}." for note, own in by_note.items() if note]


def _coefficients(ranking: Ranking, row: int, style: Style, uses_t: bool) -> pd.DataFrame:
    """Return one model's estimates, tests and intervals, with NaN for a coefficient that is aliased."""
    group, mask = ranking.candidate(row)
    # As in an average, the covariance is the one asked for, and allows for overdispersion under QAIC.
    (batch,) = AveragedModels(
        ranking, group, np.array([row]), mask[None], np.empty(0, dtype=np.intp)
    ).batches()
    found = batch.estimates
    estimate, error = np.where(found.aliased[0], np.nan, [found.params[0], np.sqrt(found.cov[0].diagonal())])
    distribution = stats.t(found.df_resid[0]) if uses_t else stats.norm()
    half = distribution.isf(style.alpha / 2) * error
    with np.errstate(all="ignore"):
        pvalue, limits = (
            2 * distribution.sf(np.abs(estimate / error)),
            np.array([estimate - half, estimate + half]),
        )
        if style.exponentiate:
            estimate, limits = np.exp(estimate), np.exp(limits)
    columns = {
        "estimate": estimate,
        "se": error,
        "pvalue": pvalue,
        "ci_lower": limits[0],
        "ci_upper": limits[1],
    }
    return pd.DataFrame(columns, index=list(found.names), dtype=float).iloc[np.flatnonzero(found.held[0])]


def _identified(ranking: Ranking, row: int, model: pd.DataFrame, shown: Sequence[str]) -> pd.DataFrame:
    """Blank all coefficients of dependent columns, if the reader cannot see which of them the fit dropped.

    Beside a dummy for each person, schooling has an estimate only because one dummy was dropped, and another
    choice would give another estimate. With the dummies folded away, it would pass for a finding.
    """
    if model["estimate"].drop(index=list(shown), errors="ignore").notna().all():
        return model
    group, mask = ranking.candidate(row)
    regressors = group.regressors
    columns = regressors.used(mask[None])
    names = [regressors.names[column] for column in columns[dependent(regressors.factor(columns))]]
    blanked = model.copy()
    blanked.loc[model.index.isin(names)] = np.nan
    return blanked


def _in_order(ranking: Ranking, holds: Sequence[Sequence[str]]) -> list[str]:
    """List the coefficients in the order in which the formulas name their terms."""
    names = list(dict.fromkeys(name for held in holds for name in held))
    place = {term.name: number for number, term in enumerate(ranking.terms)}
    if all(term_of(name) in place for name in names):
        names.sort(key=lambda name: place[term_of(name)])
    return names


def _folded(names: Sequence[str], fold: int | str | Sequence[str] | None) -> dict[str, str]:
    """Return the term of each coefficient that is not to have a line of its own."""
    if fold is None:
        return {}
    if isinstance(fold, str) or np.iterable(fold):
        return {name: term_of(name) for name in chosen(names, fold)}
    check_count("fold", fold, least=0)
    terms = pd.Series(list(map(term_of, names)), index=list(names), dtype=object)
    large = (terms.map(terms.value_counts()) > fold) & (terms != terms.index)
    return dict(zip(terms.index[large], terms[large], strict=True))


def _lines_of(name: str, models: Sequence[pd.DataFrame], style: Style) -> list[list[str]]:
    """Return a coefficient's line of estimates, and its line of standard errors or intervals."""
    above, below = [name], [""]
    for model in models:
        estimate, error, pvalue, lower, upper = (
            model.to_numpy()[model.index.get_loc(name)] if name in model.index else [np.nan] * 5
        )
        if np.isnan(estimate):
            above.append("aliased" if name in model.index else "")
            below.append("")
            continue
        stars = "*" * sum(pvalue < level for level in _STARS) if style.stars else ""
        above.append(significant(estimate, style.digits) + stars)
        interval = f"[{significant(lower, style.digits)}, {significant(upper, style.digits)}]"
        spread = interval if style.intervals else f"({significant(error, style.digits)})"
        below.append("" if np.isnan(error) else spread)
    return [above, below]


def _mixed_results(ranking: Ranking, rows: IntArray) -> dict[int, Result]:
    """Fit the models that have random effects, and return the results by their places in `rows`."""
    return {
        place: group.candidates.result(mask)
        for place, (group, mask) in enumerate(map(ranking.candidate, rows))
        if not group.candidates.least_squares and group.candidates.mixed is not None
    }


def _random_effects(mixed: Mapping[int, Result], rows: IntArray) -> dict[str, FloatArray]:
    """Return the standard deviations and correlations of random effects, with NaN where a model lacks one."""
    lines: dict[str, FloatArray] = defaultdict(lambda: np.full(len(rows), np.nan))
    for place, result in mixed.items():
        components = getattr(result, "variance_components", None)
        if components is None:
            continue
        for (grouping, effect), own in components.drop(columns="variance").iterrows():
            where = f"{effect} | {grouping}" if effect else grouping
            for name, value in own.dropna().items():
                line = f"sd({where})" if name == "sd" else f"{name.removesuffix(')')}, {where})"
                lines[line][place] = value
    return dict(lines)


def _descriptions(
    ranking: Ranking, rows: IntArray, style: Style
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return the facts that the models share, and for each fact in which they differ one cell per model."""
    each = [facts(ranking.subset(np.array([row]), keeps_leaders=False)) for row in rows]
    for own, row in zip(each, rows, strict=True):
        group, _ = ranking.candidate(row)
        # Strata and random terms have no coefficients to show them.
        if ending := getattr(group.candidates.left, "ending", ""):
            own["Other terms"] = ending.removeprefix(" + ")
        if style.exponentiate:
            own["Estimates"] = group.regressors.checked_ratio_name()
    # The search is that of the whole ranking, and the others have lines of their own in the table.
    names = dict.fromkeys(
        name for own in each for name in own if name not in ("Search", "Criterion", "Absorbed")
    )
    cells = {name: [own.get(name, "") for own in each] for name in names}
    shared = {name: values[0] for name, values in cells.items() if len(set(values)) == 1}
    return shared, {name: values for name, values in cells.items() if name not in shared}


def _statistics(ranking: Ranking, rows: IntArray, mixed: Mapping[int, Result]) -> dict[str, FloatArray]:
    numbers = {
        "n": np.full(len(rows), ranking.nobs),
        "k": ranking.k[rows].astype(float),
        "llf": ranking.llf[rows],
        ranking.problem.criterion.name: ranking.value[rows],
        "delta": ranking.delta[rows],
        "weight": ranking.weights[rows],
    }
    for statistics, positions in statistics_by_group(ranking, rows):
        with suppress(NoSuchStatistic):
            for name, values in statistics.r2([mixed[at] for at in positions if at in mixed]).items():
                numbers.setdefault(name, np.full(len(rows), np.nan))[positions] = values
    return numbers


def _statistic(name: str, value: float, ranking: Ranking) -> str:
    if name in ("n", "k"):
        return f"{value:,.12g}"
    decimals = 2 if name == ranking.problem.criterion.name else _DECIMALS.get(name, 3)
    return "" if np.isnan(value) else f"{value:z.{decimals}f}"


def _legend(ranking: Ranking, rows: IntArray, style: Style) -> str:
    """Say how to read the cells. It must be enough when the facts are left out."""
    groups = [ranking.candidate(row)[0] for row in rows]
    kinds = {group.candidates.standard_errors for group in groups}
    kind = kinds.pop() if len(kinds) == 1 else ""
    errors = f"standard errors ({kind})" if kind else "standard errors"
    if style.intervals:
        sentence = f"{100 * (1 - style.alpha):g}% intervals in brackets"
        sentence += f", from {errors}" if kind else ""
    else:
        sentence = f"{errors}{' of their logs' * style.exponentiate} in parentheses"
    if style.exponentiate:
        ratios = {group.regressors.checked_ratio_name() for group in groups}
        sentence = f"each estimate is the {ratios.pop() if len(ratios) == 1 else 'ratio'}; {sentence}"
    sentences = [f"{sentence[0].upper()}{sentence[1:]}."]
    if (c_hat := ranking.problem.criterion.dispersion) > 1 and not all(g.candidates.robust for g in groups):
        sentences.append(f"Model-based standard errors are multiplied by the root of c_hat = {c_hat:.4g}.")
    if style.stars:
        sentences.append(
            ", ".join(f"{'*' * count} p < {level}" for count, level in enumerate(_STARS, 1)) + "."
        )
    if not groups[0].candidates.least_squares and groups[0].candidates.observations.measure == "partial":
        sentences.append(f"n counts the events in {len(groups[0].candidates.observations.response):,} rows.")
    if len(rows) < len(ranking):
        sentences.append(f"Weights are among {len(ranking):,} models.")
    if any(group.transformed for group in groups):
        sentences.append("The log likelihoods include Jacobians, but each R² is of its own left side.")
    return " ".join(sentences)


def _frame(
    names: Sequence[str], models: Sequence[pd.DataFrame], numbers: dict[str, FloatArray], headings: list[str]
) -> pd.DataFrame:
    """Return every number, with a column for each model and rows by coefficient and statistic."""
    index: list[Any] = [(name, statistic) for name in names for statistic in models[0].columns]
    body = np.column_stack([model.reindex(list(names)).to_numpy().ravel() for model in models])
    index += [("model", name) for name in numbers]
    rows = pd.MultiIndex.from_tuples(index, names=["name", "statistic"])
    return pd.DataFrame(np.vstack([body, *numbers.values()]), rows, headings)
