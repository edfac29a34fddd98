"""The candidates of one `CandidateSet` as sums over rows, on the rows that they share with their rivals."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.absorbed.rowwise import AbsorbedRegression
from aicext.engines.protocol import CandidateSet
from aicext.errors import FitError
from aicext.mell.linear import is_linear
from aicext.mle.conditioning import Coordinates
from aicext.mle.maximize import maximize_conditioned
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit, RowModel
from aicext.mle.status import Status, failed


@dataclass(frozen=True, eq=False)
class Candidates:
    """The candidates of one `CandidateSet`, on its own rows, on a rearrangement of them or on a resample.

    Attributes
    ----------
    rows : ndarray of int or None
        The set's rows to take; None for all, in its own order.
    row_jacobian : ndarray or None
        For each of the set's own rows, what brings its log likelihood to the rivals' response scale.
    freq : ndarray or None
        How often each of `rows` occurs.
    resampled : bool
        Whether these are other data than the set was fitted to, so that the maxima differ.
    """

    candidate_set: CandidateSet
    rows: IntArray | None = None
    row_jacobian: FloatArray | None = None
    freq: FloatArray | None = None
    resampled: bool = False

    def regression(self, masks: BoolArray) -> tuple[Regression, BoolArray] | None:
        """Return the likelihood of every column in use, and each candidate's columns, if there is one."""
        found = self.candidate_set.regression_of(masks)
        if found is None:
            return None
        model = self._arranged(found[0])
        assert isinstance(model, Regression)
        return model, found[1]

    def absorbed(self, masks: BoolArray) -> tuple[AbsorbedRegression, BoolArray] | None:
        """Return the same for candidates that absorb a factor."""
        found = self.candidate_set.absorbed_regression(masks)
        if found is None or self.rows is None:
            return found
        return found[0].take(self.rows, self.freq), found[1]

    def fitted(self, masks: BoolArray) -> Iterator[RowFit]:
        """Yield each candidate at its maximum.

        Subsets of one regression are maximised together, with no statsmodels result for each. Any other
        candidate, and any that this fails for, is fitted by its adapter.
        """
        found = self.regression(masks)
        if found is None:
            yield from map(self._through_adapter, masks)
            return
        model, columns = found
        if is_linear(model):
            yield from (_least_squares(model, held) for held in columns)
            return
        equations = model.density.n_equations
        n_coefficients = equations * columns.shape[1]
        free = np.ones((len(masks), model.size), dtype=bool)
        free[:, :n_coefficients] = np.tile(columns, equations)
        maxima = model.maximize(masks=free)
        for mask, held, params, status in zip(masks, columns, maxima.params, maxima.status, strict=True):
            if status & Status.NO_MAXIMUM:
                yield self._through_adapter(mask)
                continue
            basis = Coordinates.orthogonal(model.exogs[0], model.factors[0], held)
            coefficients = params[:n_coefficients].reshape(equations, -1) @ basis.from_original.T
            yield RowFit(model.with_exog(basis.exog), np.append(coefficients, params[n_coefficients:]))

    def on_rows(self, values: FloatArray) -> FloatArray:
        """Return values of the set's own rows on `rows`."""
        return values if self.rows is None else values[self.rows]

    def _through_adapter(self, mask: BoolArray) -> RowFit:
        fit = self.candidate_set.rowwise(mask)
        model = self._arranged(fit.model)
        return refitted(model, fit.params) if self.resampled else RowFit(model, fit.params)

    def _arranged(self, model: RowModel) -> RowModel:
        return model if self.rows is None else model.take(self.rows, self.freq)


@np.errstate(all="ignore")
def _least_squares(model: Regression, held: BoolArray) -> RowFit:
    """Fit some columns in the orthogonal form that is wanted anyway, and needs no further conditioning."""
    own = model.with_exog(Coordinates.orthogonal(model.exogs[0], model.factors[0], held).exog)
    return RowFit(own, maximize_conditioned(own.batch(), None, np.eye(own.size - 1)[None]).params[0])


def refitted(model: RowModel, start: FloatArray) -> RowFit:
    """Return the maximum on other rows than those that gave `start`. A regression drops any lost column."""
    if isinstance(model, AbsorbedRegression):
        return model.fit()
    if isinstance(model, Regression):
        fit, maxima = model.fit(start)
    else:
        maxima = model.maximize(start)
        fit = RowFit(model, maxima.params[0])
    if failed(maxima.status)[0]:
        raise FitError("The likelihood has no maximum on these rows.")
    return fit
