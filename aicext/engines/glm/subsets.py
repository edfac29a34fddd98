"""Fits of subsets of one regression's columns, each by the quickest method that is sure of its answer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.glm.canonical import CanonicalFits
from aicext.engines.glm.failure_times import FailureTimeFits
from aicext.engines.glm.information import Information
from aicext.engines.glm.peaks import HighestFits
from aicext.engines.glm.quadratic import Quadratic
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status

_FITS_WORTH_A_FULL_FIT = 6
_WIDEST_FULL_FIT = 150
_ROWS_WORTH_REMEMBERING = 5000
_MOST_REMEMBERED = 1 << 16
_CELLS = 1 << 18


@dataclass(frozen=True, eq=False)
class Subsets:
    """The submodels of a regression, picked by masks over the columns of its first design.

    Masks that are wider than that design go on over the columns of the second.
    """

    regression: Regression

    def independent(self, columns: BoolArray) -> BoolArray:
        """Drop the aliased columns from each mask."""
        first, *others = self.regression.factors
        main, second = np.hsplit(columns, [first.mean.size])
        if second.shape[1] == 0:
            return first.independent(columns)
        return np.hstack([first.independent(main), others[0].independent(second)])

    def free(self, columns: BoolArray) -> BoolArray:
        """Return masks of parameters: these columns in each equation, and every scale or shape."""
        coefficients = np.tile(columns, self.regression.density.n_equations)
        return np.hstack(
            [coefficients, np.ones((len(columns), self.regression.size - coefficients.shape[1]), dtype=bool)]
        )

    def maximize(self, columns: BoolArray) -> Maxima:
        """Fit each mask."""
        failure_times = self._failure_times if len(columns) >= _FITS_WORTH_A_FULL_FIT else None
        if (self._canonical or failure_times) is None or len(columns) == 0:
            return self._by_newton(columns)
        kept = self.independent(columns)
        if self._canonical is None:
            assert failure_times is not None
            llf, params = failure_times.fit(kept)
        else:
            llf, params = self._fit_or_recall(self._canonical, kept)
            params = params @ self._canonical.coordinates.to_original.T
        status = np.where((kept != columns).any(axis=1), Status.ALIASED, Status.OK)
        maxima = Maxima(params, llf, self.free(kept).sum(axis=1), status)
        rest = np.flatnonzero(np.isnan(llf))
        if rest.size:
            maxima.overwrite(rest, self._by_newton(columns[rest]))
        return maxima

    def _fit_or_recall(self, canonical: CanonicalFits, kept: BoolArray) -> tuple[FloatArray, FloatArray]:
        """On many rows, keep the fits of a search, so that an average need not make them again."""
        if self.regression.endog.size < _ROWS_WORTH_REMEMBERING:
            return canonical.fit(kept)
        keys, known = [mask.tobytes() for mask in kept], self._remembered
        if all(key in known for key in keys):
            return np.array([known[key][0] for key in keys]), np.array([known[key][1] for key in keys])
        llf, params = canonical.fit(kept)
        if len(known) < _MOST_REMEMBERED:
            known.update(zip(keys, zip(llf.tolist(), params, strict=True), strict=True))
        return llf, params

    @cached_property
    def _remembered(self) -> dict[bytes, tuple[float, FloatArray]]:
        return {}

    def covariances(self, kept: BoolArray, params: FloatArray, *, expected: bool) -> FloatArray:
        """Return `Information.covariances` of the fits of these independent columns."""
        return self.information.covariances(
            self.free(kept), params, kept.shape[1], expected=expected, canonical=self._canonical
        )

    def ceilings(self, parent: BoolArray, columns: BoolArray) -> tuple[FloatArray, IntArray] | None:
        """Return upper bounds on llf near `parent`, and each mask's k; None if fitting is the only way."""
        if self._canonical is None:
            return None
        kept = self.independent(np.vstack([parent, columns]))
        llf = self._canonical.ceilings(kept[0], kept[1:])
        return None if llf is None else (llf, kept[1:].sum(axis=1))

    @cached_property
    def _canonical(self) -> CanonicalFits | None:
        return CanonicalFits(self.regression) if CanonicalFits.serves(self.regression) else None

    @cached_property
    def _failure_times(self) -> FailureTimeFits | None:
        full = self._full_fit if FailureTimeFits.serves(self.regression) else None
        return (
            None
            if full is None or full.status[0] > Status.ALIASED
            else FailureTimeFits(self.regression, full)
        )

    @cached_property
    def _full_fit(self) -> Maxima | None:
        """The fit of all the columns, unless they are too many for it to help."""
        regression = self.regression
        most = min(_WIDEST_FULL_FIT, np.count_nonzero(regression.combined_weights) / 3)
        return None if regression.size > most else regression.maximize()

    @cached_property
    def information(self) -> Information:
        """What the fits' covariances come from."""
        return Information(self.regression)

    def _by_newton(self, columns: BoolArray) -> Maxima:
        if self.regression.density.several_peaks:
            maxima = self._maximize_from(columns, None)
            self._highest.restart_below_submodels(columns, maxima, self._maximize_from)
            return maxima
        many = len(columns) >= _FITS_WORTH_A_FULL_FIT
        return self._maximize_from(columns, self._starts(columns) if many else None)

    def _maximize_from(self, columns: BoolArray, start: FloatArray | None) -> Maxima:
        return self.regression.maximize(start, masks=self.free(columns))

    @cached_property
    def _highest(self) -> HighestFits:
        return HighestFits(self.regression.size)

    def _starts(self, columns: BoolArray) -> FloatArray | None:
        """Return each mask's maximum of the quadratic approximation at the full fit, if there is one."""
        quadratic = self._at_full_fit
        if quadratic is None or not self.information.covers(columns).all():
            return None
        free = self.free(self.independent(columns))
        starts = np.empty(free.shape)
        for fits in blocks(len(free), _CELLS // quadratic.curvature.size):
            starts[fits] = quadratic.maxima(free[fits])
        # The quadratic says little of a scale or shape, which a worse fit changes by factors.
        n_coefficients = columns.shape[1] * self.regression.density.n_equations
        starts[:, n_coefficients:] = quadratic.params[n_coefficients:]
        return np.asarray(starts @ self.information.to_original.T)

    @cached_property
    def _at_full_fit(self) -> Quadratic | None:
        """The approximation at the full model's peak, or near its supremum, in standardised columns."""
        full = self._full_fit
        if full is None or full.status[0] >= Status.BOUNDARY:
            return None
        (curvature,) = self.information.observed(full.params)
        # The ridge only keeps the solves regular where columns are aliased.
        curvature += 1e-9 * np.diag(curvature.diagonal() + (curvature.diagonal() == 0))
        params = self.information.from_original @ full.params[0]
        return Quadratic(params, np.zeros_like(params), curvature)
