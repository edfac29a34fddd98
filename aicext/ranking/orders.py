"""From the arguments of `all_orders` to its ranking."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from aicext._utils.progress import progress_bar
from aicext.criteria import Criterion
from aicext.design import Design, Environment, Periods, as_frame
from aicext.engines.orders import ArimaOrders
from aicext.errors import AicextError, IncomparableError, check_count, listing, warn
from aicext.families.arima.grid import Orders, orders_within
from aicext.ranking.criterion import with_criterion
from aicext.ranking.group import CandidateGroup
from aicext.ranking.problem import Problem
from aicext.ranking.ranking import Ranking
from aicext.search.enumerate import GivenCandidates
from aicext.search.protocol import SearchResult
from aicext.search.scoring import Scorer

_MOST_ORDERS = 2_000
_MOST_TERMS = 60
_MOST_DIFFERENCES = 4
# An evaluation takes time in proportion to the square of the longest lag, and a result's memory does too.
_LONGEST_LAG = 400


@dataclass(frozen=True, eq=False)
class AllOrders(GivenCandidates):
    """Every order within some limits. It is not exact if their fits met several peaks."""

    several_peaks: bool = False

    description = "all orders"

    def run(self, scorer: Scorer, progress: bool | None) -> SearchResult:
        found = super().run(scorer, progress=False)
        return replace(found, exact=not self.several_peaks, several_peaks=self.several_peaks)


def rank_orders(
    formula: str,
    data: Any,
    *,
    order: Sequence[int],
    seasonal_order: Sequence[int] | None,
    max_terms: int | None,
    criterion: Criterion,
    environment: Environment,
    progress: bool | None,
) -> Ranking:
    """Fit and rank the orders, as `all_orders` describes."""
    p, d, q = _read("order", order, "p, d, q")
    given = (0, 0, 0, 0) if seasonal_order is None else seasonal_order
    seasonal_p, seasonal_d, seasonal_q, period = _read("seasonal_order", given, "P, D, Q, period")
    if not (seasonal_p or seasonal_d or seasonal_q):
        period = 0
    elif period < 2:
        raise AicextError(
            f"The period in seasonal_order must be at least 2, as 12 is for months, not {period}."
        )
    orders = _orders((p, q, seasonal_p, seasonal_q), max_terms, seasonal_d, period)
    if criterion.measured or criterion.quasi:
        raise AicextError(
            f"criterion={criterion.name!r} needs independent rows, and the values of a series are not. "
            'Use "aic", "aicc", "bic" or "hqic".'
        )
    if not isinstance(formula, str):
        raise AicextError("all_orders takes a formula, such as 'y ~ 1', first and the data second.")
    frame = as_frame(data)
    design = Design.learn([formula], frame, environment=environment)
    periods = Periods.of(frame)
    _check_series(design, periods)

    candidates = ArimaOrders(design, frame, periods, (d, seasonal_d, period))
    with progress_bar("orders", len(orders), progress) as advance:
        masks = candidates.fit(orders, advance)
    group = CandidateGroup(candidates, AllOrders(masks, candidates.met_several_peaks))
    ranking = with_criterion(Problem((group,), criterion, progress=progress), criterion).solve()
    if design.lost.keys() - {design.responses[0].column}:
        warn(f"{design.loss()} These are missing values of the series.")
    if absent := len(periods.index) - len(frame):
        first = np.delete(periods.index, periods.places)[0]
        warn(
            f"The data have no row for {absent:,} of the {len(periods.index):,} periods that they span, such "
            f"as {first}. These are missing values of the series."
        )
    return ranking


def _read(keyword: str, given: Any, names: str) -> list[int]:
    """Return the whole numbers of an order, whose second is its differencing."""
    parts = names.split(", ")
    if not isinstance(given, Sequence | np.ndarray) or len(given) != len(parts):
        raise AicextError(f"{keyword}= takes ({names}), not {given!r}.")
    if np.ndim(given[1]):
        raise IncomparableError(
            f"{keyword}= takes one {parts[1]}. Series with different differencing are different "
            "observations, so AIC cannot choose among them. Settle the differencing first, from a plot or a "
            "test such as statsmodels' kpss."
        )
    for place, (name, value) in enumerate(zip(parts, given, strict=True)):
        check_count(f"{keyword}'s {name}", value, least=0, most=_MOST_DIFFERENCES if place == 1 else None)
    return [int(value) for value in given]


def _orders(limits: Orders, max_terms: int | None, seasonal_d: int, period: int) -> list[Orders]:
    """List the orders to fit, or refuse too many or too large ones."""
    if max_terms is not None:
        check_count("max_terms", max_terms, least=0)
    most = sum(limits) if max_terms is None else max_terms
    orders = list(islice(orders_within(limits, most), _MOST_ORDERS + 1))
    if len(orders) > _MOST_ORDERS or max(map(sum, orders)) > _MOST_TERMS:
        raise AicextError(
            f"all_orders fits at most {_MOST_ORDERS:,} orders, of at most {_MOST_TERMS} terms. Lower the "
            "limits, or give max_terms=."
        )
    if (longest := period * max(seasonal_d, *(max(each[2:]) for each in orders))) > _LONGEST_LAG:
        raise AicextError(
            f"A seasonal lag of {longest:,} periods is past the limit of {_LONGEST_LAG}. Lower the seasonal "
            f"orders, or give the formula the sine and cosine of 2 * np.pi * t / {period}."
        )
    return orders


def _check_series(design: Design, periods: Periods) -> None:
    response = design.responses[0]
    if response.levels is not None or len(response.names) > 1:
        raise AicextError(f"An ARIMA models one column of numbers, and {response.code!r} is not one.")
    foreign = [part.text or response.code for part in response.parts]
    if foreign := foreign + [term.name for term in design.terms if term.part]:
        raise AicextError(f"An ARIMA takes plain regressors only. Leave out {listing(foreign)}.")
    if design.lags and not periods.are_the_rows:
        raise AicextError(
            f"{design.lags[0]} goes by rows, but the rows are out of order or skip some periods. Give each "
            "period its row, in order, as data.sort_index().asfreq(...) does."
        )
