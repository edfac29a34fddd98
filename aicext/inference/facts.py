"""The lines at the head of every summary: what was modelled, how, and on which rows."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext.criteria import PLAIN, QUASI
from aicext.design import Response
from aicext.engines.fitted import FittedCandidate
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.protocol import CandidateSet
from aicext.engines.subject import Subject
from aicext.inference.regressors import Regressors
from aicext.inference.sample_size import trials_of
from aicext.mell.clusters import is_sampled, standard_errors
from aicext.ranking.problem import CandidateGroup, Ranking
from aicext.search.scoring import MEASURED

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
    parts = [problem.parts[index] for index in np.flatnonzero(np.bincount(ranking.part))]
    searches = _some([part.search.description for part in (problem.narrowed_from or problem).parts])
    lines = {
        "Response": _some([_response(part.fits) for part in parts]),
        "Model": _some([part.fits.model_name for part in parts]),
    }
    settings = list(map(_settings, parts))
    for name in dict.fromkeys(name for own in settings for name in own):
        lines[name] = _some([own.get(name, "none in some models") for own in settings])
    lines |= {
        "Search": f"{searches}; {counted(len(ranking), 'model')} held",
        "Criterion": criterion_label(ranking),
        "Observations": _observations(ranking, parts[0].fits),
    }
    if problem.clusters is not None:
        subject = Regressors(parts[0]).subject
        lines["Clusters"] = _groups(problem.clusters, _column(subject, subject and subject.spec.cluster))
    c_hat = problem.criterion.c_hat
    if c_hat is not None:
        lines["c_hat"] = f"{c_hat:.4g}" + ("" if c_hat > 1 else " (not above 1, so nothing is adjusted)")
    if errors:
        lines["Standard errors"] = _some([standard_errors(part.fits) or "model-based" for part in parts])
    return lines


def _settings(part: CandidateGroup) -> dict[str, str]:
    """Name the values per row that the fits were given beside their formula."""
    regressors, lines = Regressors(part), {}
    subject = regressors.subject
    keys = subject.spec.aligned if subject else {}
    for keyword, name in _ROW_KEYWORDS.items():
        if regressors.has(keyword):
            lines[name] = _column(subject, keys.get(keyword)) or _UNNAMED
    if is_sampled(part.fits):
        lines["Sampling weights"] = _column(subject, subject and subject.spec.sampling) or _UNNAMED
    if subject is None or regressors.has("groups"):
        groups = getattr(regressors.model, "groups", None)
        if groups is not None and np.ndim(groups) == 1:
            lines["Groups"] = _groups(groups, _column(subject, keys.get("groups")))
    return lines


def _column(subject: Subject | None, key: object) -> str | None:
    return subject.design.aligned_column(key) if subject and isinstance(key, str) else None


def _groups(labels: ArrayLike, column: str | None) -> str:
    return f"{pd.unique(np.asarray(labels)).size:,}" + (f", by {column}" if column else "")


def _observations(ranking: Ranking, fits: CandidateSet) -> str:
    nobs = f"{ranking.nobs:,.12g}"
    if isinstance(fits, LinearEngine):
        return nobs
    seen = fits.observations
    if seen.measure == "partial":
        return f"{nobs} events in {len(seen.response):,} rows"
    if seen.conditioning:
        return f"{nobs}, after {seen.conditioning}"
    return (
        nobs
        if seen.trials is None or ranking.problem.sampled
        else f"{nobs}, with {trials_of(seen):,.0f} trials"
    )


def criterion_label(ranking: Ranking) -> str:
    """Spell the criterion as it is usually printed."""
    name = ranking.problem.criterion.name
    if name == "aic" and ranking.problem.sampled:
        return "AIC (design-based)"
    return name.upper().replace("ICC", "ICc") if name in (*PLAIN, *QUASI, *MEASURED) else name


def _response(fits: CandidateSet) -> str:
    left = fits.left
    if isinstance(left, Response):
        if len(left.names) == 2:
            return f"{left.names[0]} successes, {left.names[1]} failures"
        if left.levels is None:
            return left.code
        if len(left.levels) == 2:
            return f"{left.code} (the probability of {left.levels[1]!r}, against {left.levels[0]!r})"
        return f"{left.code} ({len(left.levels)} levels, the first being {left.levels[0]!r})"
    names = getattr(fits.result(FittedCandidate.MASKS[0]).model, "endog_names", "y")
    if isinstance(names, str):
        return names
    # A binomial GLM that statsmodels built from labels or two columns models the first of them.
    return f"{names[0]}, against {', '.join(map(str, names[1:]))}"


def _some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _MOST_NAMED
    return "; ".join(distinct[:_MOST_NAMED]) + (f"; and {rest:,} more" if rest > 0 else "")


def counted(number: int, noun: str) -> str:
    """Write a number with its noun, in the plural unless it is 1."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def caveats(ranking: Ranking) -> list[str]:
    """Say where the models held are not all the candidates, or not proven to be the best."""
    notes = []
    if ranking.partial:
        notes.append(
            f"Weights are relative to the {counted(len(ranking), 'model')} held, not to all candidates."
        )
    if not ranking.exact:
        gap = max(found.gap for found in ranking.found)
        stopped = f" It stopped at its time limit, with a gap of {gap:.3g}." if gap > 0 else ""
        if any(found.several_peaks for found in ranking.found):
            stopped += " It met a likelihood with several peaks, and a fit may have missed the highest."
        notes.append(f"The search is not exact: a better model may exist.{stopped}")
    return notes
