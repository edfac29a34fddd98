"""Counts whose lowest values have a model of their own: inflated, truncated or behind a hurdle."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np

from aicext._utils.types import FloatArray
from aicext.families.counts import sample_by_inversion
from aicext.families.glm.links import Link, invert
from aicext.mle.density import Density, Predictors
from aicext.mle.jet import Jet, JetDensity

_Predictor = TypeVar("_Predictor")
_ZERO = np.zeros(1)
_TAIL_TERMS = 30


@dataclass(frozen=True)
class Inflated(JetDensity):
    """Predictors: the first of `base`, the chance of an extra zero through `link`, and the rest of `base`."""

    base: Density
    link: Link
    measure = "mass"

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        inverse = invert(self.link)
        ordinary = eta[1].apply(inverse.log_complement) + Jet.of(self.base, endog, [eta[0], *eta[2:]])
        return ordinary.log_add(eta[1].apply(inverse.log_mean)).where(endog == 0, ordinary)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return self.rough(endog, 0.5)

    def rough(self, endog: FloatArray, share: float) -> list[FloatArray]:
        """Return starting predictors on the guess that this share of the zeros are extra."""
        zero = endog == 0
        typical = endog[~zero].mean() if endog.any() else 0.0
        first, *others = self.base.start(np.where(zero, share * typical, endog), None)
        chance = share * (zero + zero.mean() + 0.02) / 2.1
        return [first, invert(self.link).predictor(chance), *others]

    def mean(self, eta: Predictors) -> FloatArray:
        return np.exp(invert(self.link).log_complement(eta[1])[0]) * self.base.mean([eta[0], *eta[2:]])

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        counts = self.base.sample([eta[0], *eta[2:]], None, rng)
        return np.where(np.log(rng.random(counts.shape)) < invert(self.link).log_mean(eta[1])[0], 0.0, counts)


@dataclass(frozen=True)
class Truncated(JetDensity):
    """`base`, given that the count is above `cut`."""

    base: Density
    cut: int = 0
    measure = "mass"
    fits_in_batches = True

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        return Jet.of(self.base, endog, eta) - self._log_tail(eta)

    def _log_masses(self, eta: Sequence[Jet], start: int, stop: int) -> list[Jet]:
        return [Jet.of(self.base, _ZERO + count, eta) for count in range(start, stop)]

    def _log_tail(self, eta: Sequence[Jet]) -> Jet:
        zero, *others = self._log_masses(eta, 0, self.cut + 1)
        positive = zero.log_complement()
        if not others:
            return positive
        above = (reduce(Jet.log_add, others) - positive).log_complement()
        if (above.value > -7).all():
            return positive + above
        # Subtraction leaves no digits of a thin tail, but a thin tail is soon summed.
        masses = self._log_masses(eta, self.cut + 1, self.cut + 1 + _TAIL_TERMS)
        summed = reduce(Jet.log_add, masses)
        return summed.where(masses[-1].value < summed.value - 25, positive + above)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return self.base.start(endog, None)

    def mean(self, eta: Predictors) -> FloatArray:
        jets = [Jet(values) for values in eta]
        masses = self._log_masses(jets, 0, self.cut + 1)
        below = sum(count * np.exp(mass.value) for count, mass in enumerate(masses))
        return np.asarray((self.base.mean(eta) - below) * np.exp(-self._log_tail(jets).value))

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        counts = self.base.sample(eta, None, rng)
        low = counts <= self.cut
        predictors = [np.broadcast_to(values, low.shape)[low] for values in eta]
        counts[low] = sample_by_inversion(self, predictors, self.cut + 1, rng)
        return counts


@dataclass(frozen=True)
class Hurdle(JetDensity):
    """One count decides whether the response is 0, and `positive` its value otherwise.

    Predictors: the first of `positive`, the first of `gate`, and then any dispersion of each in turn.
    """

    positive: Truncated
    gate: Density
    positive_shapes: int
    measure = "mass"

    @property
    def n_equations(self) -> int:
        return 2

    def _split(self, eta: Sequence[_Predictor]) -> tuple[list[_Predictor], list[_Predictor]]:
        end: int = 2 + self.positive_shapes
        return [eta[0], *eta[2:end]], [eta[1], *eta[end:]]

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        positive, gate = self._split(eta)
        zero = Jet.of(self.gate, _ZERO, gate)
        return zero.where(
            endog == 0, zero.log_complement() + self.positive.terms(np.maximum(endog, 1), positive)
        )

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        positive = self.positive.start(
            np.where(endog > 0, endog, endog.sum() / max(np.count_nonzero(endog), 1)), None
        )
        gate = self.gate.start(np.minimum(endog, 1) * 1.5, None)
        return [positive[0], gate[0], *positive[1:], *gate[1:]]

    def mean(self, eta: Predictors) -> FloatArray:
        positive, gate = self._split(eta)
        return -np.expm1(self.gate.logpdf(_ZERO, gate, None)) * self.positive.mean(positive)

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        positive, gate = self._split(eta)
        counts = self.positive.sample(positive, None, rng)
        return np.where(np.log(rng.random(counts.shape)) < self.gate.logpdf(_ZERO, gate, None), 0.0, counts)
