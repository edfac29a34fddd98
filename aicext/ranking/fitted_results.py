"""From results that the user fitted to groups of one candidate each."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from aicext._utils.types import BoolArray, IntArray, Result
from aicext.design import Environment
from aicext.engines.engine import Engine
from aicext.engines.fitted import FittedCandidate
from aicext.engines.restarts import restart_table
from aicext.errors import AicextError, FitError
from aicext.ranking.group import CandidateGroup
from aicext.search.enumerate import GivenCandidates


def with_fitted_results(
    formula_groups: Sequence[CandidateGroup],
    results: Mapping[int, Result],
    labels: Sequence[str],
    environment: Environment,
) -> tuple[list[CandidateGroup], list[tuple[str, str]]]:
    """Add to the groups of a table's formulas one for each result that can be taken to its maximum.

    `results` are keyed by their place among `labels`. The label of each candidate that has no maximum comes
    second, with the reason. A formula that a fitted submodel leads to a higher peak leaves its engine's
    group, and goes on as a fitted result.
    """
    fits, reasons = {}, {}
    for place, result in results.items():
        try:
            fits[place] = FittedCandidate(result, environment)
        except FitError as error:
            reasons[place] = str(error)
        except AicextError as error:
            raise type(error)(f"{labels[place]!r}: {error}") from None

    formulas = [_given_formulas(group) for group in formula_groups]
    restarted, failures = restart_table(fits, formulas)
    fits, reasons = fits | restarted, reasons | failures
    # Even an emptied group stays, since it knows which rows of the data were left out.
    groups = [
        group.only(masks, np.flatnonzero(~np.isin(places, [*restarted, *failures])))
        for group, (_, masks, places) in zip(formula_groups, formulas, strict=True)
    ]
    groups += [
        CandidateGroup(fit, GivenCandidates(fit.masks), np.array([place]), [labels[place]])
        for place, fit in fits.items()
        if place not in reasons
    ]
    return groups, [(labels[place], reasons[place]) for place in sorted(reasons)]


def _given_formulas(group: CandidateGroup) -> tuple[Engine, BoolArray, IntArray]:
    assert isinstance(group.search, GivenCandidates)
    return cast(Engine, group.candidates), group.search.masks, np.ravel(group.places)
