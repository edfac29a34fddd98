"""Fits of subsets of one regression's columns, each by the quickest method that is sure of its answer."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.glm.canonical import CanonicalFits
from aicext.engines.glm.duality import DualBounds
from aicext.engines.glm.failure_times import FailureTimeFits
from aicext.engines.glm.information import Information
from aicext.engines.glm.peaks import HighestFits
from aicext.engines.glm.unfinished import UnfinishedFits
from aicext.engines.surrogate import Surrogate
from aicext.mle.conditioning import Coordinates
from aicext.mle.quadratic import Quadratic
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status
from aicext.mle.suprema import Suprema

_FITS_WORTH_A_FULL_FIT = 6
_WIDEST_FULL_FIT = 150
_ROWS_WORTH_REMEMBERING = 5000
_MOST_REMEMBERED = 1 << 16
_CELLS = 1 << 18
_SLIGHT_RIDGE = 0.01


@dataclass(eq=False)
class Subsets:
    """The submodels of a regression, picked by masks over the columns of its first design.

    Masks that are wider than that design go on over the columns of the second.
    """

    regression: Regression
    # The latest fits, among which the next parent usually is, and the bounds around the last parent.
    _latest: list[tuple[BoolArray, Maxima]] = field(default_factory=list)
    _bounds: tuple[BoolArray, DualBounds] | None = None
    _separated_parent: tuple[BoolArray, Quadratic] | None = None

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
        maxima = self._maximize(columns)
        self._latest = [*self._latest[-1:], (columns, maxima)]
        return maxima

    def _maximize(self, columns: BoolArray) -> Maxima:
        failure_times = self._failure_times if len(columns) >= _FITS_WORTH_A_FULL_FIT else None
        canonical = self._canonical_for(columns)
        if (canonical or failure_times) is None or len(columns) == 0:
            return self._by_newton(columns)
        kept = self.independent(columns)
        if canonical is None:
            assert failure_times is not None
            llf, params = failure_times.fit(kept)
        else:
            llf, params = self._fit_or_recall(canonical, kept)
            params = params @ canonical.coordinates.to_original.T
        status = np.where((kept != columns).any(axis=1), Status.ALIASED, Status.OK)
        maxima = Maxima(params, llf, self.free(kept).sum(axis=1), status)
        rest = np.flatnonzero(np.isnan(llf))
        if rest.size:
            maxima.overwrite(rest, self._by_newton(columns[rest]))
        return maxima

    def _canonical_for(self, columns: BoolArray) -> CanonicalFits | None:
        """In a wide design the shortcut pays only near a parent, where the masks share most columns.

        Near a separated parent most fits are separated too, and it would give up on them.
        """
        if self._at_separated_parent(columns) is not None:
            return None
        near = self._bounds is not None and columns.any(axis=0).sum() <= 2 * self._bounds[0].sum() + 24
        return self._canonical if near or columns.shape[1] <= _WIDEST_FULL_FIT else None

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
        canonical = self._canonical if kept.shape[1] <= _WIDEST_FULL_FIT else None
        width = kept.shape[1] * self.regression.density.n_equations
        return self.information.covariances(
            self.free(kept), params, width, expected=expected, canonical=canonical
        )

    def ceilings(self, parent: BoolArray, columns: BoolArray) -> tuple[FloatArray, IntArray] | None:
        """Return upper bounds on llf near `parent`, and each mask's k; None if fitting is the only way."""
        if not DualBounds.serves(self.regression):
            # The shortcut for failure times finishes a fit in less time than an unfinished one takes.
            if self._failure_times is not None or self._unfinished is None:
                return None
            bounds = self._unfinished.bounds(parent, columns)
            return bounds.ceiling, bounds.k
        if self._bounds is None or not np.array_equal(self._bounds[0], parent):
            params, status = self._fit_of(parent)
            if status >= Status.NO_MAXIMUM:
                return None
            self._bounds = parent, DualBounds(self.regression, self._coordinates, parent, params)
            # The parent's neighbours are fitted next, and start better from here.
            if self._canonical is not None and status <= Status.ALIASED:
                self._canonical.start_from(self._bounds[1].quadratic)
            separated = self.regression.density.canonical and status & Status.SEPARATED
            self._separated_parent = (parent, self._bounds[1].quadratic.held_back()) if separated else None
        kept = self.independent(columns)
        return self._bounds[1].ceilings(kept), self.free(kept).sum(axis=1)

    @cached_property
    def _unfinished(self) -> UnfinishedFits | None:
        return None if self.suprema is None else UnfinishedFits(self.suprema)

    @cached_property
    def suprema(self) -> Suprema | None:
        """What bounds masks of columns by fits that are left unfinished."""
        model = self.regression
        pairs = zip(model.exogs, model.factors, strict=True)
        free = [factor.independent() if exog.size else np.zeros(0, dtype=bool) for exog, factor in pairs]
        batch = model.batch(masks=np.concatenate(free))
        return Suprema(batch, model.factors, self.free, self._estimable) if Suprema.serves(batch) else None

    def _estimable(self, columns: BoolArray) -> BoolArray:
        return self.free(self.independent(columns))

    def surrogate(self, parent: BoolArray) -> Surrogate | None:
        """Return the quadratic approximation at `parent`, with any scale or shape held at its value there."""
        regression = self.regression
        if regression.density.n_equations > 1 or parent.size != regression.exogs[0].shape[1]:
            return None
        params, status = self._fit_of(parent)
        if status >= Status.NO_MAXIMUM:
            return None
        eta = regression.predictors(params)
        llf, quadratic = self._expanded(self._coordinates.from_original @ params[: parent.size], eta[1:])
        if status & Status.SEPARATED:
            # An infinite estimate has no curvature, so its term would seem to do nothing. A slight ridge
            # takes such estimates to 0 and leaves the others.
            point, ridge = quadratic.params, _SLIGHT_RIDGE * np.eye(parent.size)
            shrunk = Quadratic(point, quadratic.gradient - ridge @ point, quadratic.curvature + ridge)
            llf, quadratic = self._expanded(shrunk.maxima(parent[None])[0], eta[1:])
        return Surrogate.of_quadratic(quadratic, llf)

    def _expanded(self, point: FloatArray, other_predictors: list[FloatArray]) -> tuple[float, Quadratic]:
        """Return llf and its approximation at standardised coefficients. Convex terms count as straight."""
        model, exog = self.regression, self._coordinates.exog
        eta = [exog @ point + (0 if model.offset is None else model.offset), *other_predictors]
        terms, (first, second) = model.density.expand(model.endog, eta, model.weights)
        terms, slopes, curvatures = (
            np.where(model.combined_weights > 0, model.freq * values, 0.0)
            for values in (terms, first[0], np.maximum(-second[0][0], 0))
        )
        scaled = exog * np.sqrt(curvatures)[:, None]
        return float(terms.sum()), Quadratic(point, slopes @ exog, scaled.T @ scaled)

    def _fit_of(self, parent: BoolArray) -> tuple[FloatArray, np.uint8]:
        """Return the parameters and the status of one mask's fit."""
        for columns, maxima in self._latest:
            for row in np.flatnonzero((columns == parent).all(axis=1)):
                return maxima.params[row], maxima.status[row]
        maxima = self.maximize(parent[None])
        return maxima.params[0], maxima.status[0]

    @cached_property
    def _coordinates(self) -> Coordinates:
        if self._canonical is not None:
            return self._canonical.coordinates
        exog = self.regression.exogs[0]
        return Coordinates.standardised(exog, self.regression.factors[0], np.ones((1, exog.shape[1]), bool))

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
        return self._maximize_from(columns, self._starts(columns))

    def _maximize_from(self, columns: BoolArray, start: FloatArray | None) -> Maxima:
        return self.regression.maximize(start, masks=self.free(columns))

    @cached_property
    def _highest(self) -> HighestFits:
        return HighestFits(self.regression.size)

    def _starts(self, columns: BoolArray) -> FloatArray | None:
        """Return each mask's maximum of the quadratic approximation at a nearby fit, if there is one."""
        quadratic, separated = self._approximation_near(columns)
        if quadratic is None or not self.information.covers(columns).all():
            return None
        free = self.free(self.independent(columns))
        starts = np.empty(free.shape)
        for fits in blocks(len(free), _CELLS // quadratic.curvature.size):
            starts[fits] = quadratic.maxima(free[fits])
        # The quadratic says little of a scale or shape, which a worse fit changes by factors.
        n_coefficients = columns.shape[1] * self.regression.density.n_equations
        starts[:, n_coefficients:] = quadratic.params[n_coefficients:]
        starts = starts @ self.information.to_original.T
        if separated:
            # The quadratic knows nothing of the separated rows, and may send them far to the wrong side.
            # Newton's method replaces a start of NaN by its own.
            with np.errstate(all="ignore"):
                starts[self.regression.batch(masks=free).llf(starts) < self._constant_llf] = np.nan
        return np.asarray(starts)

    def _approximation_near(self, columns: BoolArray) -> tuple[Quadratic | None, bool]:
        """Return that at a separated parent or at the full fit, and whether it has infinite estimates."""
        if (at_parent := self._at_separated_parent(columns)) is not None:
            return at_parent, True
        if len(columns) < _FITS_WORTH_A_FULL_FIT or self._at_full_fit is None:
            return None, False
        assert self._full_fit is not None
        if self.regression.density.canonical and self._full_fit.status[0] & Status.SEPARATED:
            return self._at_full_fit.held_back(), True
        return self._at_full_fit, False

    def _at_separated_parent(self, columns: BoolArray) -> Quadratic | None:
        """Return the approximation at the last parent, if it is separated and the masks are much like it."""
        if self._separated_parent is None:
            return None
        parent, quadratic = self._separated_parent
        return quadratic if np.count_nonzero(columns != parent) < columns.sum() / 2 else None

    @cached_property
    def _constant_llf(self) -> float:
        factor = self.regression.factors[0]
        return float(self._maximize_from(np.arange(factor.mean.size)[None] == factor.intercept, None).llf[0])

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
