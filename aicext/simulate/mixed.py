"""Samples for a candidate with random effects, whose likelihood is a sum over groups and not over rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from aicext._utils.types import FloatArray, IntArray
from aicext.families.mixed.structure import RandomStructure, RandomTerm
from aicext.mle.density import Density
from aicext.mle.grouped import GroupedRows
from aicext.simulate.samples import FixedSamples, SampleFits

if TYPE_CHECKING:
    from aicext.families.mixed.likelihood import MixedLikelihood


def repeated(likelihood: MixedLikelihood, times: int, endog: FloatArray | None = None) -> MixedLikelihood:
    """Return the likelihood of the rows several times over, each time in groups of their own."""
    structure, size = likelihood.structure, likelihood.regression.endog.size
    copy, rows = np.divmod(np.arange(times * size), size)
    terms = [
        RandomTerm(term.codes[rows] + copy * (term.codes.max() + 1), term.columns[rows])
        for term in structure.terms
    ]
    regression = likelihood.regression.take(rows)
    return replace(
        likelihood,
        regression=regression if endog is None else replace(regression, endog=endog),
        structure=RandomStructure(terms, structure.changes),
    )


class _PooledGroups(GroupedRows):
    """A mixed likelihood by row, with all that is asked of the pooled samples."""

    by_group: MixedLikelihood

    @property
    def density(self) -> Density:
        """The density given the effects."""
        return self.by_group.regression.density


@dataclass(frozen=True, eq=False)
class MixedSamples(FixedSamples):
    """`FixedSamples` of a mixed `likelihood`, whose regression is `model`."""

    likelihood: MixedLikelihood

    @cached_property
    def pooled(self) -> Any:
        whole = repeated(self.likelihood, len(self.endog), self.endog.ravel())
        return _PooledGroups.of(
            whole, whole.structure.row_groups, whole.regression.endog, whole.regression.exogs
        )

    def refit(self, start: FloatArray | None) -> SampleFits:
        return SampleFits.of([self.likelihood.maximize(endog=self.endog)])

    def across(self, fits: SampleFits, which: IntArray) -> FloatArray:
        return np.array([self.totals(self.pooled.loglikeobs(fits.params[one])) for one in which])
