"""Further statistics of a ranking's models: R² and its kin, or the user's own functions of a result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from aicext._utils.progress import progress_bar
from aicext._utils.types import IntArray, Result
from aicext.engines.statistics import FitStatistics, NoSuchStatistic
from aicext.errors import AicextError, check_choice, check_count
from aicext.ranking.ranking import Ranking

Function: TypeAlias = Callable[[Result], Any]
Wanted: TypeAlias = str | Iterable[str] | Mapping[str, str | Function]

NAMES = ("r2", "adj_r2", "rmse", "max_vif")
_MOST_RESULTS = 100_000


def statistics_table(ranking: Ranking, wanted: Wanted | None, top: int | None) -> pd.DataFrame:
    """Return statistics of the first `top` rows. See `Selection.statistics`."""
    if top is not None:
        check_count("top", top)
    rows, entries = np.arange(len(ranking))[:top], _entries(NAMES if wanted is None else wanted)
    own = _of_results(ranking, rows, {name: each for name, each in entries.items() if callable(each)})
    groups = list(statistics_by_group(ranking, rows))
    columns: dict[str, Any] = {}
    for heading, entry in entries.items():
        if callable(entry):
            columns[heading] = own[heading]
            continue
        for statistics, positions in groups:
            found = {}
            # Without a list from the user, whatever has no meaning for these models is passed over.
            with suppress(NoSuchStatistic) if wanted is None else nullcontext():
                found = getattr(statistics, entry)()
            for name, values in found.items():
                # Under a heading of the user's, a stand-in for R² still says which it is.
                name = name if heading == entry else heading if name == entry else f"{heading} ({name})"
                columns.setdefault(name, np.full(len(rows), np.nan))[positions] = values
    return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)), copy=False)


def statistics_by_group(ranking: Ranking, rows: IntArray) -> Iterator[tuple[FitStatistics, IntArray]]:
    """Yield the statistics of each group that has any of `rows`, and their positions in `rows`."""
    for group, masks, positions in ranking.by_group(rows):
        own = rows[positions]
        yield (
            FitStatistics(group.candidates, masks, ranking.llf[own] - group.jacobian, ranking.k[own]),
            positions,
        )


def _entries(wanted: Wanted) -> dict[str, str | Function]:
    """Return a name or a function for each heading."""
    if isinstance(wanted, Mapping):
        entries = dict(wanted)
    else:
        names: list[Any] = list(wanted) if np.iterable(wanted) and not isinstance(wanted, str) else [wanted]
        if any(map(callable, names)):
            raise AicextError(
                "Give each function a heading, as in statistics({'F': lambda fit: fit.fvalue})."
            )
        entries = {str(name): name for name in names}
    for entry in entries.values():
        if not callable(entry):
            check_choice("statistics", entry, NAMES)
    return entries


def _of_results(ranking: Ranking, rows: IntArray, functions: Mapping[str, Function]) -> dict[str, list[Any]]:
    """Fit each row once, and apply all the functions to its result."""
    columns: dict[str, list[Any]] = {heading: [] for heading in functions}
    if not functions:
        return columns
    if len(rows) > _MOST_RESULTS:
        raise AicextError(
            f"A function needs each model fitted in full, and {len(rows):,} models are past the limit of "
            f"{_MOST_RESULTS:,}. Ask for the best ones with top=, or for statistics by name."
        )
    with progress_bar("statistics", len(rows), ranking.problem.progress) as advance:
        for row in rows:
            group, mask = ranking.candidate(row)
            result = group.candidates.result(mask)
            for heading, function in functions.items():
                columns[heading].append(function(result))
            advance(1)
    return columns
