"""What every summary says of a ranking: what was modelled, how, on which rows, and with what caveats."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from aicext.engines.protocol import CandidateSet
from aicext.families.mixed.adapter import RandomEffectsAdapter
from aicext.families.mixed.approximation import likelihood_in_words
from aicext.inference.sample_size import trials_of
from aicext.ranking.group import CandidateGroup
from aicext.ranking.ranking import Ranking
from aicext.ranking.whole_space import sampling_notes

_MOST_NAMED = 4
_ROW_KEYWORDS = {
    "exposure": "Exposure",
    "offset": "Offset",
    "weights": "Precision weights",
    "var_weights": "Precision weights",
    "freq_weights": "Frequency weights",
}
_UNNAMED = "given as values"


def facts(ranking: Ranking, errors: bool = True) -> dict[str, str]:
    """Say what was modelled, how, and on how many rows; with `errors`, the kind of standard error too."""
    problem = ranking.problem
    groups = [problem.groups[index] for index in np.flatnonzero(np.bincount(ranking.group))]
    searches = _some([group.search.description for group in (problem.narrowed_from or problem).groups])
    lines = {
        "Response": _some([group.candidates.response_label for group in groups]),
        "Model": _some([group.candidates.model_name for group in groups]),
    }
    settings = list(map(_settings, groups))
    for name in dict.fromkeys(name for own in settings for name in own):
        lines[name] = _some([own.get(name, "none in some models") for own in settings])
    lines |= {
        "Search": f"{searches}; {counted(len(ranking), 'model')} held",
        "Criterion": ranking.problem.criterion.label,
        "Observations": _observations(ranking, groups[0].candidates),
    }
    if problem.clusters is not None:
        lines["Clusters"] = _count_of(problem.clusters, groups[0].candidates.argument_column("cluster"))
    c_hat = problem.criterion.c_hat
    if c_hat is not None:
        lines["c_hat"] = f"{c_hat:.4g}" + ("" if c_hat > 1 else " (not above 1, so nothing is adjusted)")
    if errors:
        lines["Standard errors"] = _some(
            [group.candidates.standard_errors or "model-based" for group in groups]
        )
    return lines


def _settings(group: CandidateGroup) -> dict[str, str]:
    """Name the values per row that the fits were given beside their formula."""
    fits, has = group.candidates, group.regressors.has
    lines = {
        name: fits.argument_column(word) or _UNNAMED for word, name in _ROW_KEYWORDS.items() if has(word)
    }
    if (absorbed := group.regressors.absorbed) is not None:
        lines["Absorbed"] = absorbed.description
    if fits.sampled:
        lines["Sampling weights"] = fits.argument_column("sampling_weights") or _UNNAMED
    if has("groups") and np.ndim(labels := fits.adapter.row_values(fits.model).get("groups", 0)) == 1:
        lines["Groups"] = _count_of(labels, fits.argument_column("groups"))
    if fits.mixed is not None:
        assert isinstance(fits.adapter, RandomEffectsAdapter)
        sizes = fits.adapter.groupings(fits.model)
        lines |= {f"Groups by {name}": f"{size:,}" for name, size in sizes.items() if name}
        if not fits.mixed.exact:
            lines["Integral over effects"] = likelihood_in_words(fits.mixed)
    return lines


def _count_of(labels: Any, column: str | None) -> str:
    return f"{pd.unique(np.asarray(labels)).size:,}" + (f", by {column}" if column else "")


def _observations(ranking: Ranking, fits: CandidateSet) -> str:
    nobs = f"{ranking.nobs:,.12g}"
    if fits.least_squares:
        return nobs
    observations = fits.observations
    if observations.measure == "partial":
        return f"{nobs} events in {len(observations.response):,} rows"
    if observations.events is not None:
        return f"{nobs} rows with {observations.events:,.12g} events"
    if observations.conditioning:
        return f"{nobs}, after {observations.conditioning}"
    if observations.trials is None or ranking.problem.sampled:
        return nobs
    return f"{nobs}, with {trials_of(observations):,.0f} trials"


def _some(names: list[str]) -> str:
    """List the first few distinct names."""
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _MOST_NAMED
    return "; ".join(distinct[:_MOST_NAMED]) + (f"; and {rest:,} more" if rest > 0 else "")


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, in the plural unless it is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def caveats(ranking: Ranking) -> list[str]:
    """Say where the models held are not all the candidates, or not proven to be the best."""
    notes = sampling_notes(ranking)
    if ranking.partial:
        notes.append(
            f"Weights are relative to the {counted(len(ranking), 'model')} held, not to all candidates."
        )
    if not ranking.exact:
        stopped = (
            f" It stopped at its time limit, with a gap of {ranking.gap:.3g}." if ranking.gap > 0 else ""
        )
        if any(found.several_peaks for found in ranking.search_results):
            stopped += " It met a likelihood with several peaks, and a fit may have missed the highest."
        notes.append(f"The search is not exact: a better model may exist.{stopped}")
    return notes
