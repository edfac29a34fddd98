"""Distributions as weighted points, so that an expectation is a sum.

Counts are listed with their probabilities. A continuous distribution is integrated over its quantiles,
E g(Y) = ∫ g(F⁻¹(p)) dp, by Gauss-Legendre rules on panels of log p. So the points reach far into both tails,
whatever their shape, and show whether an expectation converges there.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from aicext._utils.types import FloatArray
from aicext.mle.regression import Regression

_UNCOVERED = 1e-11  # The probability that a list of counts may leave out.
_MOST_COUNTS = 1 << 13
# Panels in -log(2p), for a tail probability p from 1/2 down to 1e-15.
_EDGES = np.concatenate([np.arange(0, 4, 0.25), np.arange(4, 34.1, 2)])


@dataclass(frozen=True)
class QuadratureRule:
    """Values with their probabilities, both of shape (points, rows), or (points, 1) for all rows alike.

    `tail`, shape (points,), is the probability beyond each point, where the points cut a tail short.
    """

    values: FloatArray
    weights: FloatArray
    tail: FloatArray | None = None

    def far_tail_ratio(self, losses: FloatArray) -> float:
        """Compare what the outermost five decades of probability add to a mean with what the next five add.

        The ratio is near 0 if the mean exists, and at least 1 if it does not.
        """
        if self.tail is None:
            return 0.0
        added = ((losses - losses.min()).reshape(self.weights.shape) * self.weights).sum(axis=1)
        far, near = added[self.tail < 1e-10].sum(), added[(self.tail >= 1e-10) & (self.tail < 1e-5)].sum()
        return float(far / near) if near else 0.0


def two_points(mean: FloatArray, sd: FloatArray) -> QuadratureRule:
    """Return the points that give any quadratic, such as a normal log density, its exact expectation."""
    values = np.stack([mean - sd, mean + sd])
    return QuadratureRule(values, np.full(values.shape, 0.5))


def of_distribution(distribution: Any) -> QuadratureRule | None:
    """Return the points of a SciPy distribution, or None if no small set is accurate enough."""
    with np.errstate(all="ignore"):
        return _of_masses(distribution) if hasattr(distribution, "pmf") else _of_density(distribution)


def _of_masses(distribution: Any) -> QuadratureRule | None:
    """List the values around the median, and any others that a large sample shows."""
    seen = np.sort(distribution.rvs(size=_MOST_COUNTS, random_state=0)).astype(np.float64)
    values = np.union1d(seen, seen[seen.size // 2] + np.arange(-_MOST_COUNTS // 2, _MOST_COUNTS // 2))
    mass = distribution.pmf(values)
    possible = mass > _UNCOVERED / _MOST_COUNTS
    if not abs(mass[possible].sum() - 1) < 10 * _UNCOVERED:
        return None
    return QuadratureRule(values[possible, None], mass[possible, None] / mass[possible].sum())


def _of_density(distribution: Any) -> QuadratureRule | None:
    """Return the rule only if two orders of it agree on the means of a few smooth, bounded functions.

    They do not where the distribution has a gap in its support or a spike.
    """
    coarse, fine = (_gauss_legendre(distribution, order) for order in (5, 8))
    low, median, high = distribution.ppf([0.25, 0.5, 0.75])
    means = [
        (rule.weights * np.arctan((rule.values - median) / (high - low) - [-1, 0, 1])).sum(axis=0)
        for rule in (coarse, fine)
    ]
    return fine if np.abs(means[0] - means[1]).max() < 1e-6 else None


def _gauss_legendre(distribution: Any, order: int) -> QuadratureRule:
    """Integrate each half of the distribution over the log of its tail probability."""
    points, weights = np.polynomial.legendre.leggauss(order)
    halves = np.diff(_EDGES)[:, None] / 2
    tail = np.exp(-(_EDGES[:-1, None] + halves * (points + 1))).ravel() / 2
    values = np.concatenate([distribution.ppf(tail), distribution.isf(tail)])
    mass, tail = np.tile(tail * (halves * weights).ravel(), 2), np.tile(tail, 2)
    # Near the end of a support, quantiles round to the end itself or to each other.
    lowest, highest = distribution.support()
    inside = (values > lowest) & (values < highest)
    values, first, place = np.unique(values[inside], return_index=True, return_inverse=True)
    mass = np.bincount(place, mass[inside]).astype(np.float64)
    return QuadratureRule(values[:, None], mass[:, None] / mass.sum(), tail[inside][first])


def of_counts(model: Regression, params: FloatArray, most: int) -> QuadratureRule | None:
    """List each row's counts or labels from 0, or return None if `most` of them do not hold all the mass."""
    values, masses, covered = [], [], np.zeros(model.endog.size)
    for count in range(most):
        # A row that is complete repeats a value that it is known to allow, with the weight 0.
        unfinished = covered < 1 - _UNCOVERED
        values.append(np.where(unfinished, float(count), model.endog))
        masses.append(np.exp(model.loglikeobs(params, values[-1])) * unfinished)
        covered += masses[-1]
        if (np.abs(covered - 1) <= _UNCOVERED).all():
            return QuadratureRule(np.array(values), np.array(masses) / covered)
    return None
