"""Fitting every ARMA order up to a limit to one differenced series."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from aicext._utils.types import FloatArray
from aicext.families.arima.likelihood import ArimaLikelihood
from aicext.families.arima.maximize import ArimaFit, maximize
from aicext.families.arima.order import ArmaOrder
from aicext.families.arima.series import DifferencedSeries
from aicext.mle.status import Status

Orders: TypeAlias = tuple[int, ...]
"""p, q, P and Q."""


@dataclass(frozen=True, eq=False)
class OrderFit:
    """One order at its highest peak, with its number of parameters."""

    order: ArmaOrder
    fit: ArimaFit
    k: int


def orders_within(limits: Sequence[int], most: int) -> Iterator[Orders]:
    """Yield the orders up to `limits` whose sum is at most `most`, each after those that it contains."""
    if not limits:
        yield ()
        return
    for last in range(min(limits[-1], most) + 1):
        for others in orders_within(limits[:-1], most - last):
            yield (*others, last)


def fit_order(
    series: DifferencedSeries, orders: Orders, period: int, lower: Mapping[Orders, OrderFit]
) -> OrderFit:
    """Maximise one order's likelihood, given the fits of those that come before it in `orders_within`."""
    p, q, seasonal_p, seasonal_q = orders
    order = ArmaOrder.of(p, q, seasonal_p, seasonal_q, period)
    likelihood = ArimaLikelihood(series, order)
    if likelihood.k >= series.nobs or max(order.degrees) >= series.columns.shape[1]:
        return OrderFit(order, ArimaFit(np.zeros(order.size), np.nan, Status.NO_MAXIMUM), likelihood.k)
    return OrderFit(order, maximize(likelihood, _starts(order, orders, lower)), likelihood.k)


def _starts(order: ArmaOrder, orders: Orders, lower: Mapping[Orders, OrderFit]) -> list[FloatArray]:
    """Return the best of the orders just below, which keeps a model above its submodels, and white noise."""
    below = [(*orders[:place], size - 1, *orders[place + 1 :]) for place, size in enumerate(orders) if size]
    fits = sorted((lower[each] for each in below), key=lambda each: -np.nan_to_num(each.fit.llf, nan=-np.inf))
    starts = [order.embed(each.order, each.fit.point) for each in fits[:1]]
    return [*starts, np.zeros(order.size)] if order.size != 1 else starts
