"""Fitting every ARMA order up to a limit to one differenced series.

Each order starts from the best of those just below it, so that none scores below a submodel. Its other peaks
lie mostly beside the ridge on which an autoregressive and a moving-average factor cancel: there the pair
makes a narrow bump or notch in the spectrum. So lower fits are also multiplied by factors that nearly cancel,
at several frequencies, and the most promising of those points are further starts.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from aicext._utils.types import FloatArray
from aicext.families.arima.likelihood import ArimaLikelihood
from aicext.families.arima.maximize import ArimaFit, maximize
from aicext.families.arima.order import ArmaOrder, to_partials
from aicext.families.arima.series import DifferencedSeries
from aicext.mle.status import Status

Orders: TypeAlias = tuple[int, ...]
"""p, q, P and Q."""

_MOST_PARTIAL = 0.9999
# The moduli of an autoregressive inverse root, and of the moving-average one that nearly cancels it.
_MODULI = np.array([(0.9, 0.99), (0.97, 0.92), (0.8, 0.9), (0.9, 0.8), (0.5, 0.7), (0.7, 0.5), (0.97, 0.99)])
_COSINES = np.cos(np.linspace(0, np.pi, 13)[1:-1])
# The coefficients of the two factors, a row for each trial: real roots of either sign, and complex pairs.
_NEARLY_COMMON_FACTORS = [
    (_MODULI[:, :1], _MODULI[:, 1:]),
    (-_MODULI[:, :1], -_MODULI[:, 1:]),
    tuple(
        np.array([(2 * r * cosine, r**2) for r in moduli for cosine in _COSINES]) for moduli in _MODULI[:2].T
    ),
]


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
    return OrderFit(order, maximize(likelihood, _starts(likelihood, orders, lower)), likelihood.k)


def _starts(
    likelihood: ArimaLikelihood, orders: Orders, lower: Mapping[Orders, OrderFit]
) -> list[FloatArray]:
    """Return the best submodel, the best of the other trial points, and any that are above that submodel."""
    order, steps = likelihood.order, np.eye(4, dtype=np.intp)
    below = [lower[key] for key in map(tuple, (orders - steps).tolist()) if key in lower]
    if not below:
        return [np.zeros(0)]
    best = max(below, key=lambda each: each.fit.llf)
    trials = []
    for side in (0, 2):
        for ar, ma in _NEARLY_COMMON_FACTORS:
            key = tuple((orders - ar.shape[1] * (steps[side] + steps[side + 1])).tolist())
            if key in lower:
                points = _with_factors(order, lower[key], side, ar, ma)
                llfs = likelihood.profile(points)
                trials.append((llfs.max(), points[llfs.argmax()]))
    trials.sort(key=lambda trial: -trial[0])
    chosen = [point for place, (llf, point) in enumerate(trials) if place == 0 or llf > best.fit.llf]
    return [order.embed(best.order, best.fit.point), *chosen]


def _with_factors(order: ArmaOrder, lower: OrderFit, side: int, ar: FloatArray, ma: FloatArray) -> FloatArray:
    """Return a point for each row of `ar` and `ma`: a lower fit with two polynomials multiplied by those.

    `side` is 0 for the ordinary polynomials, and 2 for the seasonal ones.
    """
    points = np.tile(order.embed(lower.order, lower.fit.point), (len(ar), 1))
    coefficients = lower.order.coefficients(lower.fit.point[None])
    for place, factors in (side, ar), (side + 1, ma):
        own = np.append(1, coefficients[place])
        products = np.zeros((len(factors), own.size + factors.shape[1]))
        products[:, : own.size] = own
        for lag, column in enumerate(factors.T, 1):
            products[:, lag : lag + own.size] += np.outer(column, own)
        partials = np.clip(np.nan_to_num(to_partials(products[:, 1:])), -_MOST_PARTIAL, _MOST_PARTIAL)
        points[:, order.spans[place]] = np.arctanh(partials) if place == side else partials
    return points
