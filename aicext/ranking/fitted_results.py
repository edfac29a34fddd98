"""From results that the user fitted to groups of one candidate each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from aicext._utils.types import Result
from aicext.design import Environment
from aicext.engines.fitted import FittedCandidate, restart_from_submodels
from aicext.errors import AicextError, FitError
from aicext.ranking.group import CandidateGroup
from aicext.search.enumerate import GivenCandidates


def fitted_groups(
    results: Mapping[int, Result],
    labels: Sequence[str],
    environment: Environment,
    formula_groups: Sequence[CandidateGroup],
) -> tuple[list[CandidateGroup], list[tuple[str, str]]]:
    """Return a group for each result that is at its maximum or can be taken there.

    `results` are keyed by their place among `labels`. The label of each other result comes second, with
    the reason.
    """
    fits, reasons = {}, {}
    for place, result in results.items():
        try:
            fits[place] = FittedCandidate(result, environment)
        except FitError as error:
            reasons[place] = str(error)
        except AicextError as error:
            raise type(error)(f"{labels[place]!r}: {error}") from None
    given = list(fits.values())
    rivals = [rival for group in formula_groups for rival in _higher_formulas(group, given)]
    failures = restart_from_submodels(given, rivals)
    reasons |= {place: failures[fit] for place, fit in fits.items() if fit in failures}
    groups = [
        CandidateGroup(fit, GivenCandidates(fit.masks), np.array([place]), [labels[place]])
        for place, fit in fits.items()
        if place not in reasons
    ]
    return groups, [(labels[place], reasons[place]) for place in sorted(reasons)]


def _higher_formulas(group: CandidateGroup, fits: Sequence[FittedCandidate]) -> Iterator[FittedCandidate]:
    """Yield the fits of those formulas that may be submodels of a fitted result, and yet score above it."""
    engine, adapter = group.fits, group.fits.adapter
    if any(type(fit.adapter) is type(adapter) for fit in fits) and not engine.has_one_peak:
        assert isinstance(group.search, GivenCandidates)
        scores = engine.score(group.search.masks)
        for mask, llf, k in zip(group.search.masks, scores.llf, scores.k, strict=True):
            if any(fit.lies_below(adapter, llf, k) for fit in fits):
                yield FittedCandidate(engine.result(mask))
