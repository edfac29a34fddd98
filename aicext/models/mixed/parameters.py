"""A mixed model's `params`, and the maps between them and the parameters of its likelihood.

`params` holds those of the conditional model, and then each random term's standard deviations and
correlations. The likelihood takes the parameters of its regression, and then the roots of the covariances.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from aicext._utils.linalg import Basis
from aicext._utils.matrices import block_diagonal
from aicext._utils.types import FloatArray
from aicext.design import RandomEffects
from aicext.errors import AicextError
from aicext.families.mixed.likelihood import MixedLikelihood
from aicext.mle.differences import jacobian
from aicext.models.mixed.conditional import ConditionalModel
from aicext.models.parameters import Parameters, Shape

_STEP = 1e-6
_PERFECT_CORRELATION = 1 - 1e-12


def variance_names(random: RandomEffects) -> list[str]:
    """Name the standard deviations and correlations, such as "sd(x | g)" and "cor(Intercept, x | g)"."""
    names = []
    for term in random.terms:
        names += [f"sd({name} | {term.grouping})" for name in term.names]
        names += [f"cor({a}, {b} | {term.grouping})" for a, b in combinations(term.names, 2)]
    return names


class MixedParameters(Parameters):
    """The layout of one mixed model's parameters. All but the columns' coefficients count as its shapes."""

    def __init__(
        self,
        basis: Basis,
        shapes: tuple[Shape, ...],
        conditional: ConditionalModel,
        likelihood: MixedLikelihood,
    ) -> None:
        super().__init__(basis, 1, shapes)
        self._places, self._logged = conditional.places, conditional.logged
        self._structure, self.to_original = likelihood.structure, likelihood.to_original
        self.k = self.to_original.shape[1]

    def for_regression(self, params: FloatArray) -> FloatArray:
        """Return `params` as the likelihood of the model's own columns takes them."""
        own, variances = np.split(params, [self._places.size])
        if not (own[self._logged] > 0).all():
            raise AicextError("A scale or a dispersion among the parameters must be positive.")
        first = np.empty(own.size)
        first[self._places] = np.log(own, out=own.copy(), where=self._logged)
        return np.append(first, self._structure.roots_of(self.covariances(variances)))

    def covariances(self, variances: FloatArray) -> list[FloatArray]:
        """Return each term's covariance matrix, given the standard deviations and correlations."""
        matrices = []
        for term in self._structure.terms:
            width = term.columns.shape[1]
            deviations, correlations, variances = np.split(variances, [width, width * (width + 1) // 2])
            upper = np.zeros((width, width))
            upper[np.triu_indices(width, 1)] = correlations
            matrices.append((np.eye(width) + upper + upper.T) * np.outer(deviations, deviations))
        return matrices

    def from_conditioned(self, conditioned: FloatArray) -> FloatArray:
        """Return `params`, with 0 for an aliased column and for the correlation of a constant effect."""
        first, roots = np.split(self.to_original @ conditioned, [self._places.size])
        own = first[self._places]
        return np.append(np.exp(own, out=own.copy(), where=self._logged), self._variances(roots))

    def _variances(self, roots: FloatArray) -> FloatArray:
        values = []
        for root in self._structure.term_roots(roots):
            deviations = np.linalg.norm(root, axis=1)
            directions = root / np.where(deviations > 0, deviations, 1.0)[:, None]
            correlations = (directions @ directions.T)[np.triu_indices(len(root), 1)]
            perfect = np.abs(correlations) > _PERFECT_CORRELATION
            values += [deviations, np.where(perfect, np.sign(correlations), correlations)]
        return np.concatenate(values)

    def jacobian(self, conditioned: FloatArray) -> FloatArray:
        """Return the derivatives of `from_conditioned`: 0 for an estimate on its boundary."""
        count = self._places.size
        own, roots = self.from_conditioned(conditioned)[:count], conditioned[-self._structure.size :]
        # A root of exactly 0 is held there, so it gets no step.
        by_roots = jacobian(self._variances, roots, np.diag(roots), _STEP) / np.where(roots == 0, 1.0, roots)
        by_first = np.where(self._logged, own, 1.0)[:, None] * self.to_original[self._places, : -roots.size]
        return block_diagonal([by_first, by_roots])
