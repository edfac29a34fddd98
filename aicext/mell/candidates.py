"""Many candidates as sums over rows, without a statsmodels result for each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.glm.engine import GlmEngine
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.protocol import CandidateSet, Engine
from aicext.errors import AicextError, FitError
from aicext.mle.conditioning import Coordinates
from aicext.mle.regression import Regression
from aicext.mle.rowwise import RowFit, RowModel
from aicext.mle.status import Status, failed


@dataclass(frozen=True, eq=False)
class Candidates:
    """The candidates of one `CandidateSet`, on its own rows, on a rearrangement of them or on a resample.

    Attributes
    ----------
    rows, freq : ndarray or None
        The rows to take, and how often each occurs.
    endog : ndarray or None
        A simulated response for those rows.
    resampled : bool
        Whether these are other data than those of the fits, so that the maxima differ.
    """

    fits: CandidateSet
    rows: IntArray | None = None
    freq: FloatArray | None = None
    endog: FloatArray | None = None
    resampled: bool = False

    def regression(self, masks: BoolArray) -> tuple[Regression, BoolArray] | None:
        """Return the likelihood of every column in use and each candidate's columns, if it is that simple."""
        if not isinstance(self.fits, LinearEngine | GlmEngine) or self.fits.subject.regression is None:
            return None
        subject = self.fits.subject
        columns = subject.design.column_masks(masks)
        used = columns.any(axis=0)
        assert subject.regression is not None
        model = self._arranged(subject.regression.with_exog(subject.design.exog_of(np.flatnonzero(used))))
        assert isinstance(model, Regression)
        return (model, columns[:, used]) if used.any() else None

    def fitted(self, masks: BoolArray) -> Iterator[RowFit]:
        """Yield each candidate at its maximum."""
        simple = self.regression(masks)
        if simple is None:
            yield from map(self._through_adapter, masks)
            return
        model, columns = simple
        equations = model.density.n_equations
        width = equations * columns.shape[1]
        free = np.ones((len(masks), model.size), dtype=bool)
        free[:, :width] = np.tile(columns, equations)
        maxima = model.maximize(masks=free)
        for mask, held, params, status in zip(masks, columns, maxima.params, maxima.status, strict=True):
            if status & Status.NO_MAXIMUM:
                yield self._through_adapter(mask)
                continue
            basis = Coordinates.orthogonal(model.exogs[0], model.factors[0], held)
            coefficients = params[:width].reshape(equations, -1) @ basis.from_original.T
            yield RowFit(model.with_exog(basis.exog), np.append(coefficients, params[width:]))

    def designs(self, mask: BoolArray) -> list[FloatArray]:
        """Return the design matrices behind a mask, which need not be one that could be fitted."""
        if isinstance(self.fits, Engine):
            subject = self.fits.subject
            further = (
                () if (model := subject.regression) is None else model.exogs[model.density.n_equations :]
            )
            exogs = [subject.design.exog_of(subject.columns(mask)), *further]
        else:
            exogs = list(self.fits.rowwise(mask).model.exogs)
        return exogs if self.rows is None else [exog[self.rows] for exog in exogs]

    def _through_adapter(self, mask: BoolArray) -> RowFit:
        fit = self.fits.rowwise(mask)
        model = self._arranged(fit.model)
        if not self.resampled:
            return RowFit(model, fit.params)
        return refitted(model, fit.params)

    def _arranged(self, model: RowModel) -> RowModel:
        model = model if self.rows is None else model.take(self.rows, self.freq)
        if self.endog is None:
            return model
        if not isinstance(model, Regression):
            raise AicextError(
                f"The bias of a {self.fits.model_name} cannot be measured on a simulated response."
            )
        return replace(model, endog=self.endog)


def refitted(model: RowModel, start: FloatArray) -> RowFit:
    """Return the maximum on other rows than those that gave `start`, which may have lost a column."""
    if isinstance(model, Regression):
        fit, maxima = model.fit(start)
    else:
        maxima = model.maximize(start)
        fit = RowFit(model, maxima.params[0])
    if failed(maxima.status)[0]:
        raise FitError("The likelihood has no maximum on these rows.")
    return fit


def check_measurable(fits: CandidateSet) -> None:
    """Refuse fits whose rows are not independent, or not in memory."""
    if isinstance(fits, Engine):
        if not fits.subject.design.in_memory:
            raise AicextError(
                "A measured bias or a bootstrap needs the rows in memory, but the data are a Dask frame. "
                "Pass data.compute(), or a sample that fits."
            )
        if fits.subject.regression is not None:
            return
    fits.adapter.rowwise(fits.containing(None))
