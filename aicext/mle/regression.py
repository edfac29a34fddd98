"""A density whose predictors are linear in their coefficients."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import block_diagonal
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.errors import AicextError
from aicext.mle.batch import Batch, of_fits, spans_of
from aicext.mle.conditioning import Coordinates, factors_of, maximize, once_each
from aicext.mle.density import Density
from aicext.mle.far_rows import fail_dwarfed
from aicext.mle.least_squares import HARMLESS_CANCELLATION, Rounding
from aicext.mle.rowwise import Maxima, RowFit
from aicext.mle.status import Status, StatusArray, failed


@dataclass(frozen=True, eq=False, init=False)
class Regression:
    """The likelihood of independent rows, each with a `Density` of linear predictors. It is a `RowModel`.

    Its parameters are each predictor's coefficients in turn.

    Attributes
    ----------
    density : Density
    endog : ndarray, shape (n,)
    exogs : tuple of ndarray, shape (n, p_j)
        A design for each predictor. A scale or a shape has one column of ones; with no columns the
        predictor is 0. Predictors that are given the same array share the work on it.
    offset : ndarray, shape (n,), optional
        Added to the first predictor.
    weights : ndarray, shape (n,), optional
        Precision weights or numbers of trials, as the density takes them.
    freq : ndarray, shape (n,)
        How often each row occurs; 1 by default.
    """

    density: Density
    endog: FloatArray
    exogs: tuple[FloatArray, ...]
    offset: FloatArray | None
    weights: FloatArray | None
    freq: FloatArray

    def __init__(
        self,
        density: Density,
        endog: FloatArray,
        exogs: tuple[FloatArray, ...],
        offset: FloatArray | None = None,
        weights: FloatArray | None = None,
        freq: FloatArray | None = None,
    ) -> None:
        rows = {
            "endog": endog,
            "offset": offset,
            "weights": weights,
            "freq": np.ones(len(endog)) if freq is None else freq,
        }
        vars(self).update(
            {
                name: None if values is None else np.asarray(values, dtype=np.float64)
                for name, values in rows.items()
            },
            density=density,
            exogs=tuple(
                once_each([id(exog) for exog in exogs], lambda j: np.asarray(exogs[j], dtype=np.float64))
            ),
        )

    @property
    def size(self) -> int:
        """The number of parameters, aliased ones included."""
        return sum(exog.shape[1] for exog in self.exogs)

    def predictors(self, params: FloatArray) -> list[FloatArray]:
        """Return each predictor: shape (n,), or (batch, n) for batched parameters."""
        eta = [
            params[..., span] @ exog.T for span, exog in zip(spans_of(self.exogs), self.exogs, strict=True)
        ]
        if self.offset is not None:
            eta[0] += self.offset
        return eta

    def predictor_rounding(self, params: FloatArray) -> float:
        """Return the rounding error of a typical row's first predictor.

        It is large where huge coefficients cancel, as those of nearly equal columns do.
        """
        factor = self.factors[0]
        terms = factor.norms @ np.abs(params[: factor.norms.size]) / np.sqrt(factor.total_weight or 1.0)
        return float(np.finfo(float).eps * terms)

    def loglikeobs(self, params: FloatArray, endog: FloatArray | None = None) -> FloatArray:
        """Return each row's term, not times `freq`: shape (n,), or (batch, n) for batched arguments."""
        endog = self.endog if endog is None else endog
        with np.errstate(all="ignore"):
            if params.ndim == endog.ndim == 1:
                return self.density.logpdf(endog, self.predictors(params), self.weights)
            batch, points = self.batch(params, endog=endog), np.atleast_2d(params)
            terms = np.empty((len(batch), self.endog.size))
            for fits, rows in batch.tiles():
                eta = batch.predictors(of_fits(points, fits), rows)
                weights = None if self.weights is None else self.weights[rows]
                terms[fits, rows] = self.density.logpdf(batch.observed(fits, rows)[0], eta, weights)
        return terms

    def score_obs(self, params: FloatArray) -> FloatArray:
        """Return the (n, size) gradients of the rows' terms, not times `freq`."""
        with np.errstate(all="ignore"):
            first, _ = self.density.derivatives(self.endog, self.predictors(params), self.weights)
        return np.hstack([d1[:, None] * exog for d1, exog in zip(first, self.exogs, strict=True)])

    def hessian(self, params: FloatArray) -> FloatArray:
        """Return the observed Hessian of the whole log likelihood."""
        with np.errstate(all="ignore"):
            _, second = self.density.derivatives(self.endog, self.predictors(params), self.weights)
            weighted = [
                [np.where(self.combined_weights > 0, self.freq * part, 0.0) for part in row] for row in second
            ]
        return np.block(
            [
                [(left.T * weighted[i][j]) @ right for j, right in enumerate(self.exogs)]
                for i, left in enumerate(self.exogs)
            ]
        )

    def sample(self, params: FloatArray, rng: np.random.Generator, reps: int) -> FloatArray:
        """Draw (reps, n) responses."""
        first, *others = self.predictors(params)
        # A maximum on a limit of the range may lie beyond it by rounding.
        eta = [np.clip(first, *self.density.limits), *others]
        eta = [np.broadcast_to(values, (reps, self.endog.size)) for values in eta]
        try:
            with np.errstate(all="ignore"):
                return np.asarray(self.density.sample(eta, self.weights, rng), dtype=np.float64)
        except ValueError as error:
            raise AicextError(
                f"No responses can be drawn from this fit, since a mean or a shape is too extreme ({error}). "
                'To measure its bias, use "tic", which draws none.'
            ) from error

    def take(self, rows: IntArray, freq: FloatArray | None = None) -> Self:
        """Return the model of these rows, repeats allowed, with the same parameters and new `freq` (or 1)."""
        return replace(
            self,
            endog=self.endog[rows],
            exogs=tuple(once_each([id(exog) for exog in self.exogs], lambda j: self.exogs[j][rows])),
            offset=None if self.offset is None else self.offset[rows],
            weights=None if self.weights is None else self.weights[rows],
            freq=np.ones(len(rows)) if freq is None else freq,
        )

    def with_exog(self, matrix: FloatArray) -> Self:
        """Replace the design of every predictor that carries the formula's terms."""
        n_equations = self.density.n_equations
        return replace(self, exogs=(matrix,) * n_equations + self.exogs[n_equations:])

    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
        masks: BoolArray | None = None,
    ) -> Maxima:
        """Fit once per row of the arguments. One with a single row serves every fit.

        Parameters
        ----------
        start : ndarray, shape (size,) or (batch, size), optional
            A hint. Fits that do not reach a peak from it start afresh.
        counts, endog : ndarray, shape (n,) or (batch, n), optional
            These replace `freq` and the response.
        masks : ndarray of bool, shape (batch, size), optional
            The free parameters; the others are 0.

        Returns
        -------
        Maxima
            A fit that fails is flagged, never raised. Where the likelihood is not concave, a maximum
            may be a local one.
        """
        batch = self.batch(start, counts=counts, endog=endog, masks=masks)
        starts = None if start is None else np.atleast_2d(np.asarray(start, dtype=np.float64))
        # The factors of the model's own rows serve for a batch of resamples, which hold no other rows.
        covered = counts is None or (len(batch.counts) != 1 and self.freq.all())
        factors = self.factors if covered else factors_of(self.exogs, batch.combined_weights.mean(axis=0))
        return self._checked_for_rounding(maximize(batch, starts, factors), batch.counts, factors[0])

    def batch(
        self,
        params: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
        masks: BoolArray | None = None,
    ) -> Batch:
        """Return one likelihood for each row of the arguments, which are those of `maximize`."""
        every_count = np.atleast_2d(self.freq if counts is None else np.asarray(counts, dtype=np.float64))
        responses = np.atleast_2d(self.endog if endog is None else np.asarray(endog, dtype=np.float64))
        free = np.atleast_2d(np.ones(self.size, dtype=bool) if masks is None else masks)
        given = (every_count, responses, free, None if params is None else np.atleast_2d(params))
        (fits,) = np.broadcast_shapes(*(values.shape[:1] for values in given if values is not None))
        weights = self.weights
        if weights is not None and not weights.all():
            every_count, weights = every_count * (weights > 0), np.where(weights > 0, weights, 1.0)
        free = np.broadcast_to(free, (fits, self.size))
        return Batch(self.density, self.exogs, self.offset, weights, responses, every_count, free)

    def fit(self, start: FloatArray | None = None) -> tuple[RowFit, Maxima]:
        """Return the maximum in conditioned coordinates, and as a batch of one in the original ones.

        A failure is flagged in the second, not raised. `to_original` turns one into the other.
        """
        model = replace(self, exogs=tuple(part.exog for part in self._coordinates))
        if not self.combined_weights.all():
            rows = np.flatnonzero(self.combined_weights)
            model = model.take(rows, self.freq[rows])
        if start is not None:
            start = block_diagonal([part.from_original for part in self._coordinates]) @ start
        found = model.maximize(start)
        status = found.status | np.where(found.k < self.size, Status.ALIASED, Status.OK)
        original = Maxima(found.params @ self.to_original.T, found.llf, found.k, status)
        original = self._checked_for_rounding(original, self.freq[None], self.factors[0])
        return RowFit(model, found.params[0]), original

    def _checked_for_rounding(self, found: Maxima, counts: FloatArray, factor: QRFactor) -> Maxima:
        """Fail the fits whose fault the working columns hide: a dwarfed column, or a GLM's perfect fit."""
        fail_dwarfed(found, self.exogs)
        # Least squares has its own check, which also corrects the fit.
        if self.density.has_dispersion and not self.density.linear:
            perfect = self.rounding_status(found.params, counts, factor) == Status.PERFECT_FIT
            perfect &= ~failed(found.status)
            found.llf[perfect], found.status[perfect] = np.nan, Status.PERFECT_FIT
        return found

    @np.errstate(all="ignore")
    def rounding_status(self, params: FloatArray, counts: FloatArray, factor: QRFactor) -> StatusArray:
        """Flag the fits whose scale is only rounding error, if the second predictor is the log of a scale.

        A maximiser cannot tell, since its working columns hide that large terms have cancelled. Near its
        maximum any such fit is a weighted least squares fit on the scale of its first predictor, with the
        information for weights and the squared scale for the residual variance. So `Rounding`'s rule applies.

        Parameters
        ----------
        params : ndarray, shape (fits, size or more)
        counts : ndarray, shape (fits, n) or (1, n)
        factor : QRFactor
            Of the first design, on rows that cover those counted.
        """
        density, (exog, ones, *_) = self.density, self.exogs
        status, width = np.full(len(params), Status.OK), exog.shape[1]
        if ones.shape[1] != 1:
            return status
        coefficients, log_scale = params[:, :width], params[:, width] * ones[0, 0]
        offset, variance = 0.0 if self.offset is None else self.offset, np.exp(2 * log_scale)
        # A look at the mean row alone clears nearly every fit.
        information = density.information([coefficients @ factor.mean + np.mean(offset), log_scale], None)
        residual = np.sqrt(variance / information * counts.sum(axis=1))
        terms = np.hypot(np.linalg.norm(coefficients * factor.norms, axis=1), np.linalg.norm(offset))
        for fit in np.flatnonzero(terms > HARMLESS_CANCELLATION * residual):
            eta, count = self.predictors(params[fit]), counts[fit % len(counts)]
            weights = np.where(count > 0, count * density.information(eta, self.weights), 0.0)
            columns = np.column_stack([exog, eta[0] - offset])
            if np.isfinite(weights @ columns[:, -1]):
                joint, rows = QRFactor.of(columns, weights), int(np.count_nonzero(count))
                rounding = Rounding.of(joint, count.sum(), rows, np.sum(weights * offset**2))
                centred = rounding.exog.intercept is not None
                status[fit] = rounding.status(count.sum() * variance[fit], coefficients[fit], centred)
        return status

    @cached_property
    def to_original(self) -> FloatArray:
        """The (size, k) matrix that turns the conditioned parameters of `fit` into the original ones."""
        return block_diagonal([part.to_original for part in self._coordinates])

    @cached_property
    def factors(self) -> list[QRFactor]:
        """The factor of each design, weighted by `freq` and `weights`."""
        return factors_of(self.exogs, self.combined_weights)

    @cached_property
    def combined_weights(self) -> FloatArray:
        """Each row's `freq` times its weight."""
        return self.freq if self.weights is None else self.freq * self.weights

    @cached_property
    def _coordinates(self) -> list[Coordinates]:
        def orthogonal(place: int) -> Coordinates:
            exog = self.exogs[place]
            return Coordinates.orthogonal(exog, self.factors[place], np.ones(exog.shape[1], dtype=bool))

        return once_each([id(exog) for exog in self.exogs], orthogonal)
