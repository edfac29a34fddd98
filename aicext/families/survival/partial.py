"""Cox's partial likelihood on arrays.

It is a Poisson likelihood of the events with the baseline hazard profiled out. So it takes the Newton steps
and the conditioning of any regression, and only its value and derivatives are its own.

References
----------
Therneau, T. M. and Grambsch, P. M. (2000). Modeling Survival Data, chapters 3, 4 and 7.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from statsmodels.genmod.families import links

from aicext._utils.blocks import blocks
from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import sum_of_logs
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.errors import AicextError
from aicext.families.glm.counts import Poisson
from aicext.families.survival.risk_sets import Denominators, RiskSets, ScaledDenominators, indicator
from aicext.mle import conditioning
from aicext.mle.batch import Batch, CrossProducts, Expansion, of_fits
from aicext.mle.far_rows import fail_dwarfed
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status

_TILE_CELLS = 1 << 15
_CELLS_OF_HESSIANS = 1 << 18
_WIDEST_SPAN = 340.0  # Of a predictor whose risks, and their squares, fit on one scale in floating point.


@dataclass(frozen=True)
class Hazards:
    """Some fits at their coefficients, with the fits along the second axis.

    Attributes
    ----------
    log_risk : ndarray, shape (n, fits)
        The predictor less `shift`, which is its largest value in all rows, or in the set of the row's event.
    unit_risk, risk : ndarray, shape (n, fits)
        What one copy of a row, and all its copies, give to `denominators`.
    increments : ndarray, shape (events, fits)
        One over each denominator: what its event adds to the cumulative hazard of a risk of 1.
    log_sums : ndarray, shape (events, fits)
        The log of each denominator. Both are 0 for an event that the fit lacks.
    """

    denominators: Denominators | ScaledDenominators
    shift: FloatArray
    log_risk: FloatArray
    unit_risk: FloatArray
    risk: FloatArray
    increments: FloatArray
    log_sums: FloatArray

    @classmethod
    def at(cls, eta: FloatArray, denominators: Denominators, counts: FloatArray | None) -> Hazards:
        """Evaluate the predictors `eta`, which are overwritten."""
        shift = eta.max(axis=0)
        eta -= shift
        unit_risk = np.exp(eta)
        risk = unit_risk if counts is None else unit_risk * counts
        sums, present = denominators.of(risk), denominators.present
        if present is None:
            return cls(denominators, shift, eta, unit_risk, risk, 1 / sums, np.log(sums))
        sums = np.where(present, sums, 1.0)
        return cls(denominators, shift, eta, unit_risk, risk, present / sums, np.log(sums))

    @classmethod
    def scaled(cls, eta: FloatArray, denominators: Denominators, counts: FloatArray | None) -> Hazards:
        """Evaluate one fit, however far apart its risks are."""
        ones = np.ones(eta.shape)
        risk = ones if counts is None else counts
        scaled = ScaledDenominators(denominators, eta[:, 0], risk[:, 0] > 0)
        shift, sums = scaled.shift[:, None], scaled.of(risk)
        log_risk = eta - shift[denominators.risk_sets.stop - 1]
        return cls(scaled, shift, log_risk, ones, risk, 1 / sums, np.log(sums))

    def expected(self) -> FloatArray:
        """Return each row's expected number of events."""
        expected = self.denominators.spread(self.increments)
        expected *= self.risk
        return expected

    def means(self, exog: FloatArray) -> FloatArray:
        """Return the mean of the columns in each denominator, by risk: shape (events, fits, columns)."""
        return self.denominators.of(self.risk[:, :, None] * exog[:, None]) * self.increments[:, :, None]


@dataclass(frozen=True)
class PartialBatch(Batch):
    """Partial likelihoods that differ in their free coefficients or row counts. `endog` is the status."""

    risk_sets: RiskSets

    ignores_level = True

    def select(self, fits: slice | IntArray | BoolArray) -> PartialBatch:
        return replace(self, counts=of_fits(self.counts, fits), free=self.free[fits])

    def hazards(self, params: FloatArray, cells: int) -> Iterator[tuple[slice, FloatArray, Hazards]]:
        """Yield runs of fits that fill so many `cells`, each with its rows' numbers of events."""
        for fits in blocks(len(params), max(cells // self.endog.size, 1)):
            eta = self.exogs[0] @ params[fits].T
            if self.offset is not None:
                eta += self.offset[:, None]
            counts = np.ascontiguousarray(of_fits(self.counts, fits).T) if self._has_counts else None
            if not (np.ptp(eta, axis=0) > _WIDEST_SPAN).any():
                yield fits, *self._evaluated(Hazards.at, eta, counts)
                continue
            for place, own in enumerate(eta.T):
                evaluate = Hazards.scaled if _WIDEST_SPAN < np.ptp(own) < np.inf else Hazards.at
                fit = slice(fits.start + place, fits.start + place + 1)
                counts = of_fits(self.counts, fit).T if self._has_counts else None
                yield fit, *self._evaluated(evaluate, own[:, None].copy(), counts)

    def _evaluated(
        self, evaluate: Callable[..., Hazards], eta: FloatArray, counts: FloatArray | None
    ) -> tuple[FloatArray, Hazards]:
        if counts is None:
            return self.endog.T, evaluate(eta, self.risk_sets.denominators, None)
        return counts * self.endog.T, evaluate(eta, Denominators(self.risk_sets, counts), counts)

    def llf(self, params: FloatArray) -> FloatArray:
        llf = np.concatenate([_llf(events, here) for _, events, here in self.hazards(params, _TILE_CELLS)])
        return np.where(np.isfinite(llf), llf, -np.inf)

    def slopes(self, params: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the log likelihoods and their gradients, for rows that each occur once.

        It takes no care against overflow, which gives NaN or an infinite value.
        """
        (exog,), denominators, status = self.exogs, self.risk_sets.denominators, self.endog[0]
        totals, offset = status @ exog, None if self.offset is None else self.offset - self.offset.mean()
        llf = params @ totals + (0 if offset is None else status @ offset)
        gradient = np.empty(params.shape)
        for fits in blocks(len(params), max(_TILE_CELLS // status.size, 1)):
            risk = exog @ params[fits].T
            if offset is not None:
                risk += offset[:, None]
            sums = denominators.of(np.exp(risk, out=risk))
            llf[fits] -= sum_of_logs(sums.T)
            risk *= denominators.spread(np.reciprocal(sums, out=sums))
            gradient[fits] = totals - risk.T @ exog
        return llf, gradient

    def expand(self, params: FloatArray) -> Expansion:
        exog, (count, size) = self.exogs[0], params.shape
        llf, gradient, curvature = np.empty(count), np.empty((count, size)), np.empty((count, size, size))
        products = CrossProducts(exog, exog, count)
        for fits, events, here in self.hazards(params, _CELLS_OF_HESSIANS // max(size, 1)):
            expected = here.expected()
            llf[fits], gradient[fits] = _llf(events, here), (events - expected).T @ exog
            if isinstance(here.denominators, ScaledDenominators):
                curvature[fits] = here.denominators.covariance(exog, here.risk[:, 0])
            else:
                means = np.ascontiguousarray(here.means(exog).transpose(1, 0, 2))
                curvature[fits] = products(expected.T) - means.mT @ means
        llf[~np.isfinite(llf + gradient.sum(axis=1) + curvature.sum(axis=(1, 2)))] = -np.inf
        return Expansion(llf, gradient, curvature)


def _llf(events: FloatArray, here: Hazards) -> FloatArray:
    own = events[:, 0] @ here.log_risk if events.shape[1] == 1 else (events * here.log_risk).sum(axis=0)
    return np.asarray(own - np.ones(len(here.log_sums)) @ here.log_sums)


@dataclass(frozen=True, eq=False)
class PartialLikelihood:
    """The partial likelihood of some columns. It is a `RowModel` whose rows share their terms.

    A row's term is its Poisson log likelihood at the fitted baseline hazard. The terms add up to the
    partial likelihood, and their gradients are the score residuals.

    Attributes
    ----------
    freq : ndarray, shape (n,)
        How often each row occurs. The copies of an event are tied events.
    """

    risk_sets: RiskSets
    exog: FloatArray
    offset: FloatArray | None
    freq: FloatArray

    @property
    def endog(self) -> FloatArray:
        """The times of exit."""
        return self.risk_sets.lifetimes.time

    @property
    def exogs(self) -> tuple[FloatArray, ...]:
        """The columns, with a constant for the baseline hazard."""
        return (np.column_stack([np.ones(len(self.exog)), self.exog]),)

    @property
    def n_events(self) -> float:
        """The number of events, which is the n of the criteria."""
        return float(self.freq @ self.risk_sets.lifetimes.status)

    @cached_property
    def within(self) -> FloatArray:
        """The columns less their means in each group of linked risk sets, which changes no likelihood."""
        codes = self.risk_sets.components
        members = indicator(codes, np.arange(codes.size), (codes.max() + 1, codes.size))
        # Subtracting a row first makes a column that is constant in each group exactly zero.
        deviations = self.exog - self.exog[members.indices[members.indptr[:-1]][codes]]
        return np.asarray(deviations - (members @ deviations / np.bincount(codes)[:, None])[codes])

    @cached_property
    def factor(self) -> QRFactor:
        """The triangular factor of `within`."""
        return QRFactor.of(self.within)

    @cached_property
    def _rank_factor(self) -> QRFactor:
        """The same behind an intercept and with the columns' own means, which tell what digits they hold."""
        means = np.append(1.0, self.exog.mean(axis=0))
        return QRFactor(self.factor.total_weight, means, np.pad(self.factor.centred, (1, 0)))

    def independent(self, masks: BoolArray) -> BoolArray:
        """Drop from each mask the columns that are aliased with earlier ones or with the baseline hazard."""
        return self._rank_factor.independent(np.column_stack([np.ones(len(masks), dtype=bool), masks]))[:, 1:]

    def batch(self, columns: FloatArray, free: BoolArray, counts: FloatArray | None = None) -> PartialBatch:
        """Return the likelihoods of subsets of some columns on these rows."""
        every_count = np.atleast_2d(self.freq if counts is None else counts)
        status, density = self.risk_sets.lifetimes.status[None], Poisson(links.Log())
        return PartialBatch(density, (columns,), self.offset, None, status, every_count, free, self.risk_sets)

    def _batch_of(self, params: FloatArray, counts: FloatArray | None = None) -> PartialBatch:
        return self.batch(self.within, np.ones(params.shape, dtype=bool), counts)

    @np.errstate(all="ignore")
    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
        masks: BoolArray | None = None,
    ) -> Maxima:
        """Fit once per row of `counts` or of `masks`. A fit that fails is flagged, never raised."""
        assert endog is None
        masks = np.ones((1, self.exog.shape[1]), dtype=bool) if masks is None else masks
        shape = max(len(masks), 1 if counts is None else len(counts)), masks.shape[1]
        kept = np.broadcast_to(self.independent(masks), shape)
        batch, empty = self.batch(self.within, kept, counts), np.asarray(~kept.any(axis=1))
        maxima = Maxima(np.zeros(shape), np.zeros(len(kept)), kept.sum(axis=1), np.zeros(len(kept), np.uint8))
        if empty.any():
            maxima.llf[empty] = batch.select(empty).llf(maxima.params[empty])
        if (rest := np.flatnonzero(~empty)).size:
            starts = None if start is None else np.broadcast_to(start, shape)[rest]
            maxima.overwrite(rest, conditioning.maximize(batch.select(rest), starts, [self.factor]))
        fail_dwarfed(maxima, [self.exog])
        maxima.status[(kept != masks).any(axis=1)] |= Status.ALIASED
        return maxima

    @np.errstate(all="ignore")
    def loglike_on(self, params: FloatArray, counts: FloatArray | None = None) -> FloatArray:
        """Return the partial likelihood at each row of `params`, on the rows that `counts` give."""
        return self._batch_of(params, counts).llf(params)

    def hazards(self, params: FloatArray, columns: FloatArray | None = None) -> Hazards:
        """Return the hazards of one fit, from the `within` columns unless others are given."""
        batch = self.batch(self.within if columns is None else columns, np.ones((1, params.size), dtype=bool))
        return next(batch.hazards(params[None], 1))[2]

    def _at_own_event(self, here: Hazards, values: FloatArray) -> FloatArray:
        """Give each event the mean of the values of the denominators at its time, and other rows 0."""
        tied = np.maximum(self.risk_sets.events @ self.freq, 1)[:, None]
        return np.asarray(self.risk_sets.events.T @ (here.denominators.by_set @ values / tied))

    @np.errstate(all="ignore")
    def loglikeobs(self, params: FloatArray, endog: FloatArray | None = None) -> FloatArray:
        """Return each row's term, not times `freq`: shape (n,), or (batch, n) for batched parameters."""
        points, status = np.atleast_2d(params), self.risk_sets.lifetimes.status[:, None]
        terms = [
            status * (here.log_risk + 1)
            - self._at_own_event(here, here.log_sums)
            - here.unit_risk * here.denominators.spread(here.increments)
            for _, _, here in self._batch_of(points).hazards(points, _TILE_CELLS)
        ]
        return np.hstack(terms).T.reshape(*params.shape[:-1], len(status))

    @np.errstate(all="ignore")
    def score_obs(self, params: FloatArray) -> FloatArray:
        """Return the score residuals, shape (n, columns)."""
        if not params.size:
            return self.within
        here, status = self.hazards(params), self.risk_sets.lifetimes.status[:, None]
        means, spread = here.means(self.within)[:, 0], here.denominators.spread
        expected = self.within * spread(here.increments) - spread(means * here.increments)
        observed = status * self.within - self._at_own_event(here, means)
        return np.asarray(observed - here.unit_risk * expected)

    def residuals(self, params: FloatArray) -> FloatArray:
        """Return the martingale residuals: each row's events less their expected number."""
        return np.asarray(self.risk_sets.lifetimes.status - self.hazards(params).expected()[:, 0] / self.freq)

    @np.errstate(all="ignore")
    def hessian(self, params: FloatArray) -> FloatArray:
        """Return the Hessian of the partial likelihood."""
        if not params.size:
            return np.zeros((0, 0))
        return np.asarray(-self._batch_of(params[None]).expand(params[None]).curvature[0])

    def sample(self, params: FloatArray, rng: np.random.Generator, reps: int) -> FloatArray:
        """Refuse to draw."""
        raise AicextError(
            "A Cox model says nothing of the distribution of the times, so none can be drawn from it. "
            'To measure its bias, use "loo", "tic" or "eic".'
        )

    def take(self, rows: IntArray, freq: FloatArray | None = None) -> Self:
        """Return the likelihood of these rows alone, repeats allowed, with new `freq` (or 1)."""
        return replace(
            self,
            risk_sets=RiskSets(self.risk_sets.lifetimes.take(rows), self.risk_sets.efron),
            exog=self.exog[rows],
            offset=None if self.offset is None else self.offset[rows],
            freq=np.ones(len(rows)) if freq is None else freq,
        )
