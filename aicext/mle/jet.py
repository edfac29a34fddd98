"""Values that carry their first two derivatives, so that a density is written once, as its formula.

This is forward automatic differentiation: every operation applies the chain rule, in `Jet.chain`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement, product
from typing import TypeAlias

import numpy as np

from aicext._utils.types import BoolArray, FloatArray
from aicext.mle.density import Density, Derivatives, Predictors
from aicext.mle.stirling import log_near_one

Values: TypeAlias = FloatArray | float
Curve: TypeAlias = tuple[FloatArray, FloatArray, FloatArray]
"""The values of a function, with its first and second derivative."""
Partials: TypeAlias = tuple[Sequence[Values], Sequence[Sequence[Values]] | None]


@dataclass(frozen=True, eq=False)
class Jet:
    """An array with its exact derivatives by the predictors, elementwise.

    Attributes
    ----------
    value : ndarray
    first, second : dict
        By predictor i, and by pair (i, j) with i ≤ j. What is absent is 0.
    """

    value: FloatArray
    first: dict[int, Values] = field(default_factory=dict)
    second: dict[tuple[int, int], Values] = field(default_factory=dict)

    __array_ufunc__ = None  # Keeps NumPy from making an array of jets out of ``array + jet``.

    @classmethod
    def chain(cls, inputs: Sequence[Jet], value: FloatArray, partials: Callable[[], Partials]) -> Jet:
        """Return a function of `inputs`. `partials` gives its gradient, and its Hessian or None for 0."""
        if not any(each.first for each in inputs):
            return cls(value)
        gradient, hessian = partials()
        firsts: dict[int, list[Values]] = defaultdict(list)
        seconds: dict[tuple[int, int], list[Values]] = defaultdict(list)
        for outer, each in zip(gradient, inputs, strict=True):
            for i, inner in each.first.items():
                firsts[i].append(_times(outer, inner))
            for pair, inner in each.second.items():
                seconds[pair].append(_times(outer, inner))
        for a, b in product(range(len(inputs)), repeat=2) if hessian is not None else ():
            assert hessian is not None
            for (i, left), (j, right) in product(inputs[a].first.items(), inputs[b].first.items()):
                if i <= j and not _is(hessian[a][b], 0):
                    seconds[i, j].append(_times(hessian[a][b], _times(left, right)))
        return cls(
            value,
            {i: sum(parts[1:], parts[0]) for i, parts in firsts.items()},
            {pair: sum(parts[1:], parts[0]) for pair, parts in seconds.items()},
        )

    @classmethod
    def of(cls, density: Density, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        """Return another density's terms."""
        if isinstance(density, JetDensity):
            return density.terms(endog, eta)
        values = [each.value for each in eta]
        if not any(each.first for each in eta):
            return cls(density.logpdf(endog, values, None))
        terms, derivatives = density.expand(endog, values, None)
        return cls.chain(eta, terms, lambda: derivatives)

    def apply(self, curve: Callable[[FloatArray], Curve]) -> Jet:
        """Apply a function that returns its value and first two derivatives."""
        value, d1, d2 = curve(self.value)
        return Jet.chain([self], value, lambda: ([d1], [[d2]]))

    def __add__(self, other: Jet | Values) -> Jet:
        if not isinstance(other, Jet):
            return Jet(self.value + other, self.first, self.second)
        return Jet.chain([self, other], self.value + other.value, lambda: ([1.0, 1.0], None))

    def __sub__(self, other: Jet | Values) -> Jet:
        return self + other * -1.0

    def __mul__(self, other: Jet | Values) -> Jet:
        if not isinstance(other, Jet):
            return Jet.chain([self], self.value * other, lambda: ([other], None))
        partials: Partials = [other.value, self.value], [[0.0, 1.0], [1.0, 0.0]]
        return Jet.chain([self, other], self.value * other.value, lambda: partials)

    def exp(self) -> Jet:
        """Return e to this power."""
        value = np.exp(self.value)
        return Jet.chain([self], value, lambda: ([value], [[value]]))

    def log(self) -> Jet:
        """Return the natural log."""
        return Jet.chain([self], np.log(self.value), lambda: ([1 / self.value], [[-(self.value**-2.0)]]))

    def log_add(self, other: Jet) -> Jet:
        """Return the log of the sum of the two exponentials."""
        if not (self.first or other.first):
            return Jet(np.logaddexp(self.value, other.value))
        # One exponential, of the smaller over the larger, gives the sum and the share of each in it.
        lead = self.value - other.value
        ratio = np.exp(-np.abs(lead))
        total = 1 + ratio
        value = np.maximum(self.value, other.value) + log_near_one(total, ratio)
        share, rest = np.maximum(ratio, lead > 0) / total, np.maximum(ratio, lead < 0) / total
        # Its derivatives are the two jets' averaged by their shares, plus the spread between their slopes.
        mean = Jet.chain([self, other], value, lambda: ([share, rest], None))
        gaps = {i: self.first.get(i, 0.0) - other.first.get(i, 0.0) for i in sorted(mean.first)}
        variance = share * rest
        for i, gap in gaps.items():
            scaled = variance * gap
            mean.second.update(
                {(i, j): mean.second.get((i, j), 0.0) + scaled * gaps[j] for j in gaps if j >= i}
            )
        return mean

    def log_complement(self) -> Jet:
        """Turn log p into log(1 − p)."""
        return self.apply(log_one_minus_exp)

    def where(self, condition: BoolArray, other: Jet) -> Jet:
        """Return this where `condition` holds and `other` elsewhere, whatever the unused one holds."""
        return Jet(
            np.where(condition, self.value, other.value),
            {
                i: np.where(condition, self.first.get(i, 0.0), other.first.get(i, 0.0))
                for i in self.first | other.first
            },
            {
                pair: np.where(condition, self.second.get(pair, 0.0), other.second.get(pair, 0.0))
                for pair in self.second | other.second
            },
        )


def log_one_minus_exp(x: FloatArray) -> Curve:
    """Return log(1 − eˣ) for x < 0, by whichever of two formulas keeps its digits."""
    d1 = -1 / np.expm1(-x)
    return np.where(x < -1, np.log1p(-np.exp(x)), np.log(-np.expm1(x))), d1, d1 * (1 - d1)


def _is(values: Values, number: float) -> bool:
    return isinstance(values, float) and values == number


def _times(left: Values, right: Values) -> Values:
    return right if _is(left, 1) else left if _is(right, 1) else left * right


class JetDensity(Density):
    """A density without weights, whose derivatives follow from its formula."""

    @property
    def tile_cells(self) -> int:
        # A formula in jets makes hundreds of calls to NumPy, whose fixed cost outweighs that of the cache.
        return 1 << 16

    @abstractmethod
    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        """Return each row's log likelihood."""

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return self.terms(endog, [Jet(values) for values in eta]).value

    def derivatives(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> Derivatives:
        return self.expand(endog, eta, weights)[1]

    def expand(
        self, endog: FloatArray, eta: Predictors, weights: FloatArray | None
    ) -> tuple[FloatArray, Derivatives]:
        return expanded(self.terms(endog, variables(eta)), len(eta))


def variables(eta: Predictors) -> list[Jet]:
    """Return the predictors as the variables to differentiate by."""
    return [Jet(values, {i: 1.0}) for i, values in enumerate(eta)]


def expanded(terms: Jet, count: int) -> tuple[FloatArray, Derivatives]:
    """Return a jet in `count` predictors as `Density.expand` does."""
    shape, places = terms.value.shape, range(count)

    def full(values: Values) -> FloatArray:
        is_full = isinstance(values, np.ndarray) and values.shape == shape
        return np.asarray(values) if is_full else np.broadcast_to(values, shape)

    upper = {pair: full(terms.second.get(pair, 0.0)) for pair in combinations_with_replacement(places, 2)}
    second = [[upper[min(i, j), max(i, j)] for j in places] for i in places]
    return terms.value, ([full(terms.first.get(i, 0.0)) for i in places], second)
