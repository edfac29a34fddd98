"""What the effects of absorbed factors add to the bias of a linear model.

With one factor, the orthonormal columns of such a model are its centred ones, and one for each level, which
holds the root of each row's share of that level's weight. The levels' columns do not overlap, so whatever
`linear` would do with them takes only sums within *cells*: the rows that a level has in one unit.

With several factors, a unit that is a single row is a cell too, and needs only its leverage. A larger unit
has no such shortcut, and is refitted.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from aicext._utils.dummies import indicators
from aicext._utils.matrices import triangle
from aicext._utils.types import BoolArray, FloatArray, IntArray, Sparse
from aicext.engines.absorbed.rowwise import AbsorbedRegression
from aicext.engines.absorbed.within import centred_within
from aicext.errors import AicextError
from aicext.mell import linear
from aicext.mell.units import FitWithUnits, Units
from aicext.mell.unpredictable import NEARLY_ONE, ROUNDING

_MOST_REFITTED_ROWS = 20_000_000


def has_cells(model: AbsorbedRegression, units: Units) -> bool:
    """Tell whether `Cells` serve."""
    return units.by_row or not model.levels.several


class Cells:
    """The levels of a model, as its units divide them."""

    def __init__(self, model: AbsorbedRegression, units: Units) -> None:
        self._model, self._units, self._levels = model, units, model.levels
        pairs = units.codes * model.levels.counts[0] + model.levels.codes[0]
        self._cells = units.codes if units.by_row else pd.factorize(pairs)[0]

    @cached_property
    def alone(self) -> BoolArray:
        """The rows whose effects are lost when their unit is left out."""
        levels, units = self._levels, self._units
        if levels.several:
            # A row that is the only link between two groups of levels is such too. Its leverage is 1 whatever
            # the weights, and equal ones set it furthest from the other rows'.
            lost = levels.equations(np.ones(units.freq.size)).variances > NEARLY_ONE
        else:
            lost = levels.nested_in(units.codes)[levels.codes[0]]
        return np.asarray(lost & (units.removed == units.freq))

    @property
    def n_alone(self) -> int:
        """The number of effects that rest on one unit."""
        return np.unique(self._cells[self.alone]).size

    def whiten(self, values: FloatArray) -> FloatArray:
        """Multiply weighted columns by (I − H)^(−1/2), where H is the levels' hat matrix within each unit.

        In a cell H is uu', for the part u of its level's column, so only the direction u is stretched. Where
        that is the whole level, centred columns have no part along it.
        """
        own = np.sqrt(self._model.leverage * self._units.removed)
        share = np.bincount(self._cells, own**2)[self._cells]
        with np.errstate(all="ignore"):
            stretch = np.where(self.alone, 0.0, ((1 - share) ** -0.5 - 1) / share)
        members = indicators(self._cells, self._cells.max() + 1, own)
        return np.asarray(values + (stretch * (members @ (members.T @ values)).T).T)


def resting_on_one_unit(model: AbsorbedRegression, exog: FloatArray, units: Units) -> tuple[BoolArray, int]:
    """Mark the rows that no other unit can predict, and count the parameters that rest on one unit.

    `exog` holds the model's centred columns, with none aliased.
    """
    weights = model.precision * units.freq
    basis, rank = linear.orthonormal(exog, weights), model.equations.redundancy.free.size
    if by_cells := has_cells(model, units):
        cells = Cells(model, units)
        marked, count = cells.alone.copy(), cells.n_alone
        whitened = cells.whiten(basis * np.sqrt(model.precision * units.removed)[:, None])
        suspects = np.flatnonzero(np.bincount(units.codes, np.vecdot(whitened, whitened)) > NEARLY_ONE)
    else:
        marked, count, suspects = np.zeros(weights.size, dtype=bool), 0, _units_to_refit(units)
    for unit in suspects:
        own = units.codes == unit
        others, doubtful = weights - own * units.removed * model.precision, basis
        if by_cells:
            _, singular, directions = np.linalg.svd(np.nan_to_num(whitened[own]), full_matrices=False)
            doubtful = basis @ directions[singular > NEARLY_ONE].T
        # These are a copy of the levels, so that the equations of all the rows stay at hand.
        levels = model.levels.take(np.arange(weights.size))
        if not by_cells:
            redundancy = levels.equations(others).redundancy
            marked[own] = ~redundancy.estimable(levels.take(own).dummies())
            count += rank - redundancy.free.size
        if doubtful.size:
            # The other rows' share of a direction is summed afresh, to keep all its digits.
            centred = centred_within(levels, others, doubtful)
            _, singular, directions = np.linalg.svd(triangle(centred * np.sqrt(others)[:, None]))
            lost = centred[own] @ directions[singular < ROUNDING].T
            marked[own] |= np.linalg.norm(lost, axis=1) * np.sqrt(weights[own]) > 100 * ROUNDING
            count += lost.shape[1]
    return marked, count


def _units_to_refit(units: Units) -> IntArray:
    if units.count * units.freq.size > _MOST_REFITTED_ROWS:
        raise AicextError(
            f"With several absorbed factors, each of the {units.count:,} clusters is refitted, and the limit "
            f"is {_MOST_REFITTED_ROWS:,} clusters times rows. Take fewer and larger clusters, or single rows."
        )
    return np.arange(units.count)


def unpredictable(model: AbsorbedRegression, units: Units) -> BoolArray:
    """Mark the rows that no other unit can predict, in a model that need not be fitted."""
    centred, independent = model.centred()
    return resting_on_one_unit(model, centred.exogs[0][:, independent(None)], units)[0]


def quadratics(model: AbsorbedRegression, residuals: FloatArray, counts: FloatArray | Sparse) -> FloatArray:
    """Return s'J⁻¹s for the gradient s in the effects, with the rows counted as in each row of `counts`."""
    gradients = model.levels.dummies(residuals * np.sqrt(model.precision))
    return model.equations.products(sparse.csr_array(counts @ gradients))


def trace_of(model: AbsorbedRegression, residuals: FloatArray, units: Units) -> float:
    """Return the effects' share of Takeuchi's trace, given standardised residuals."""
    if units.by_row:
        # A sampling weight multiplies its row's score, and so enters squared.
        return float((residuals**2 * model.leverage) @ (units.freq * units.removed))
    return float(quadratics(model, residuals, indicators(units.codes, units.count, units.freq).T).sum())


def trace(fit: FitWithUnits) -> float:
    """Return the share of any absorbed effects in Takeuchi's trace."""
    if not isinstance(fit.model, AbsorbedRegression):
        return 0.0
    return trace_of(fit.model, fit.model.standardised_residuals(fit.params), fit.units)
