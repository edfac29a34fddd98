"""Fits of subsets of one regression's columns, each by the quickest method that is sure of its answer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.linalg import block_diagonal
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.glm.canonical import Canonical
from aicext.engines.glm.peaks import Peaks
from aicext.families.glm.densities import GlmDensity
from aicext.mle.batch import Batch, CrossProducts, exceeds, restrict, solve
from aicext.mle.conditioning import Coordinates, once_each
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status

_FITS_WORTH_AN_ANCHOR = 6
_MOST_ANCHORED = 150
_SOUND_EIGENVALUE = 1e-7
_CELLS = 1 << 18


@dataclass(frozen=True, eq=False)
class Subsets:
    """The submodels of a regression, picked by masks over the columns of its first design."""

    regression: Regression

    def independent(self, columns: BoolArray) -> BoolArray:
        """Drop the aliased columns from each mask."""
        return self.regression.factors[0].independent(columns)

    def free(self, columns: BoolArray) -> BoolArray:
        """Return masks of parameters: these columns in each equation, and every scale or shape."""
        carried = np.tile(columns, self.regression.density.n_equations)
        return np.hstack(
            [carried, np.ones((len(columns), self.regression.size - carried.shape[1]), dtype=bool)]
        )

    def maximize(self, columns: BoolArray) -> Maxima:
        """Fit each mask."""
        if self._canonical is None or len(columns) == 0:
            return self._by_newton(columns)
        kept = self.independent(columns)
        llf, params = self._canonical.fit(kept)
        status = np.where((kept != columns).any(axis=1), Status.ALIASED, Status.OK)
        maxima = Maxima(params @ self._canonical.coordinates.to_original.T, llf, kept.sum(axis=1), status)
        rest = np.flatnonzero(np.isnan(llf))
        if rest.size:
            maxima.overwrite(rest, self._by_newton(columns[rest]))
        return maxima

    def ceilings(self, parent: BoolArray, columns: BoolArray) -> tuple[FloatArray, IntArray] | None:
        """Return upper bounds on llf near `parent`, and each mask's k; None if fitting is the only way."""
        if self._canonical is None:
            return None
        kept = self.independent(np.vstack([parent, columns]))
        llf = self._canonical.ceilings(kept[0], kept[1:])
        return None if llf is None else (llf, kept[1:].sum(axis=1))

    @cached_property
    def _canonical(self) -> Canonical | None:
        return Canonical(self.regression) if Canonical.serves(self.regression) else None

    def _by_newton(self, columns: BoolArray) -> Maxima:
        if not self.several_peaks:
            return self._climb(
                columns, self._starts(columns) if len(columns) >= _FITS_WORTH_AN_ANCHOR else None
            )
        found = self._climb(columns, None)
        self._peaks.lift(columns, found, self._climb)
        return found

    def _climb(self, columns: BoolArray, start: FloatArray | None) -> Maxima:
        return self.regression.maximize(start, masks=self.free(columns))

    @property
    def several_peaks(self) -> bool:
        """Whether the peak that a fit reaches may depend on its start."""
        density = self.regression.density
        return isinstance(density, GlmDensity) and density.several_peaks

    @cached_property
    def _peaks(self) -> Peaks:
        return Peaks(self.regression.exogs[0].shape[1], self.regression.size)

    def _starts(self, columns: BoolArray) -> FloatArray | None:
        """Return the maxima of the quadratic that fits the full model's peak, if it has one."""
        if self._anchor is None or not self._centrable(columns).all():
            return None
        params, curvature = self._anchor
        free = self.free(self.independent(columns))
        starts = np.empty(free.shape)
        for fits in blocks(len(free), _CELLS // curvature.size):
            starts[fits] = solve(restrict(curvature[None], free[fits]), curvature @ params * free[fits])
        # The quadratic says little of a scale or shape, which a worse fit changes by factors.
        carried = columns.shape[1] * self.regression.density.n_equations
        starts[:, carried:] = params[carried:]
        return np.asarray(starts @ self._to_original.T)

    @cached_property
    def _anchor(self) -> tuple[FloatArray, FloatArray] | None:
        """The full model's peak, or a point near its supremum, and the negated Hessian; both standardised."""
        regression = self.regression
        if regression.size > min(_MOST_ANCHORED, np.count_nonzero(regression.mass) / 3):
            return None
        full = regression.maximize()
        if full.status[0] >= Status.BOUNDARY:
            return None
        params = full.params @ block_diagonal([part.from_original for part in self._coordinates]).T
        curvature = self._observed_information(params)[0]
        # The ridge only keeps the solves regular where columns are aliased.
        return params[0], curvature + 1e-9 * np.diag(curvature.diagonal() + (curvature.diagonal() == 0))

    def covariances(self, columns: BoolArray, params: FloatArray, *, expected: bool) -> FloatArray:
        """Return the inverse information of independent columns' coefficients; NaN where it needs more care.

        The expected information is that of a GLM at dispersion 1.
        """
        width = columns.shape[1]
        cov = np.full((len(columns), width, width), np.nan)
        standardised = params @ block_diagonal([part.from_original for part in self._coordinates]).T
        centrable = np.flatnonzero(self._centrable(columns))
        for task in blocks(centrable.size, 8 * _CELLS // max(self.regression.mass.size, width**2)):
            fits = centrable[task]
            if expected:
                information = restrict(self._expected_information(params[fits]), columns[fits])
            else:
                information = restrict(
                    self._observed_information(standardised[fits]), self.free(columns[fits])
                )
            root = information.diagonal(axis1=1, axis2=2) ** -0.5
            units = root[:, :, None] * root[:, None, :]
            sound = exceeds(information * units, _SOUND_EIGENVALUE)
            inverse = (np.linalg.inv((information * units)[sound]) * units[sound])[:, :width, :width]
            change = self._coordinates[0].to_original * columns[fits[sound], None, :]
            cov[fits[sound]] = change @ inverse @ change.mT
        return cov

    def pearson(self, params: FloatArray) -> FloatArray:
        """Return Pearson's χ² of each fit of a GLM."""
        model, density = self.regression, self.regression.density
        assert isinstance(density, GlmDensity)
        totals = np.empty(len(params))
        for fits in blocks(len(params), _CELLS // model.mass.size):
            squares = density.pearson(model.endog, model.predictors(params[fits]), model.weights)
            totals[fits] = np.where(model.mass > 0, squares, 0.0) @ model.freq
        return totals

    def _expected_information(self, params: FloatArray) -> FloatArray:
        model, density, exog = self.regression, self.regression.density, self._coordinates[0].exog
        assert isinstance(density, GlmDensity)
        rows = density.information(model.predictors(params), model.weights) * model.freq
        return CrossProducts(exog, exog, len(params))(np.where(model.mass > 0, rows, 0.0))

    def _observed_information(self, standardised: FloatArray) -> FloatArray:
        model, exogs = self.regression, tuple(part.exog for part in self._coordinates)
        free = np.ones(standardised.shape, dtype=bool)
        counts = model.freq * (model.mass > 0)
        batch = Batch(
            model.density, exogs, model.offset, model.weights, model.endog[None], counts[None], free
        )
        with np.errstate(all="ignore"):
            return batch.expand(standardised).curvature

    def _centrable(self, columns: BoolArray) -> BoolArray:
        intercept = self.regression.factors[0].intercept
        return np.ones(len(columns), dtype=bool) if intercept is None else columns[:, intercept]

    @cached_property
    def _coordinates(self) -> list[Coordinates]:
        exogs, factors = self.regression.exogs, self.regression.factors
        return once_each(
            [id(exog) for exog in exogs],
            lambda j: Coordinates.standardised(
                exogs[j], factors[j], np.ones((1, exogs[j].shape[1]), dtype=bool)
            ),
        )

    @cached_property
    def _to_original(self) -> FloatArray:
        return block_diagonal([part.to_original for part in self._coordinates])
