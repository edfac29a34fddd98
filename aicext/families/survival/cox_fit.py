"""One Cox model at its maximum: its covariance, and the survival curves that it gives to new rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aicext._utils.types import FloatArray, IntArray
from aicext.families.adapter.covariance import inverse
from aicext.families.survival.partial import PartialLikelihood
from aicext.mle.conditioning import Coordinates
from aicext.mle.prediction import linear_variance, total_offset
from aicext.mle.rowwise import RowFit
from aicext.mle.sandwich import sandwich

_MOST_LOG_HAZARD = 300.0  # Survival is 0 long before this, and the hazard's square is still finite.


@dataclass(frozen=True, eq=False)
class CoxFit:
    """A maximum of the partial likelihood, held in centred and orthogonal columns.

    Attributes
    ----------
    model : PartialLikelihood
        That of the orthogonal columns, which are (columns − `centre`) @ `to_original`.
    conditioned : ndarray, shape (k,)
        Their coefficients.
    """

    model: PartialLikelihood
    conditioned: FloatArray
    centre: FloatArray
    to_original: FloatArray
    llf: float
    status: np.uint8

    @classmethod
    def of(cls, model: PartialLikelihood, start: FloatArray | None = None) -> CoxFit:
        """Maximise a likelihood. A failure is flagged, not raised."""
        maxima = model.maximize(start)
        (kept,) = model.independent(np.ones(maxima.params.shape, dtype=bool))
        basis, centre = Coordinates.orthogonal(model.within, model.factor, kept), model.exog.mean(axis=0)
        orthogonal = replace(model, exog=(model.exog - centre) @ basis.to_original)
        conditioned = basis.from_original @ maxima.params[0]
        return cls(orthogonal, conditioned, centre, basis.to_original, float(maxima.llf[0]), maxima.status[0])

    @property
    def params(self) -> FloatArray:
        """The coefficients of the original columns, with 0 for an aliased one."""
        return self.to_original @ self.conditioned

    @property
    def rowwise(self) -> RowFit:
        """The fit as the bias estimators take it."""
        return RowFit(self.model, self.conditioned)

    def conditioned_cov(self, clusters: IntArray | None) -> FloatArray:
        """Return the covariance of `conditioned`.

        By `clusters` it is the sandwich of Lin and Wei (1989), which statsmodels and R leave uncorrected.
        """
        bread = inverse(-self.model.hessian(self.conditioned))
        if clusters is None:
            return bread
        return sandwich(bread, self.model.score_obs(self.conditioned), self.model.freq, clusters)

    def covariance(self, clusters: IntArray | None = None) -> FloatArray:
        """Return the covariance of `params`."""
        return self.to_original @ self.conditioned_cov(clusters) @ self.to_original.T


@dataclass(frozen=True, eq=False)
class CoxCurves:
    """The `SurvivalCurves` of a Cox model, from Breslow's baseline hazard with its rule for ties.

    The variance is that of Tsiatis (1981): the baseline's own, plus what the coefficients add.
    """

    fit: CoxFit
    columns: tuple[str, ...]
    clusters: IntArray | None

    def cumulative_hazard(
        self, exog: FloatArray, times: FloatArray, row_values: Mapping[str, Any]
    ) -> tuple[FloatArray, FloatArray]:
        """Return the cumulative hazards and their variances. Both are NaN beyond a stratum's last time."""
        fit, model = self.fit, self.fit.model
        risk_sets, lifetimes = model.risk_sets, model.risk_sets.lifetimes
        here = model.hazards(fit.conditioned, model.exog)
        steps = here.increments
        means = here.means(model.exog)[:, 0] if fit.conditioned.size else steps[:, :0]
        # The sets may differ in scale beyond floating point, so they are summed on the log scale. For that
        # the means are counted from their lowest.
        lowest = means.min(axis=0)
        with np.errstate(divide="ignore"):
            by_set = np.log(here.denominators.by_set @ np.hstack([steps, steps**2, steps * (means - lowest)]))
        powers = np.r_[1, 2, np.ones(lowest.size)]
        by_set -= here.shift * powers

        new, cov = (exog - fit.centre) @ fit.to_original, fit.conditioned_cov(self.clusters)
        eta = (new @ fit.conditioned + total_offset(row_values))[:, None]
        strata = lifetimes.strata_of(row_values.get("strata"), len(exog))
        hazard, relative_variance = np.empty((2, len(exog), times.size))
        for stratum in np.unique(strata):
            rows, sets = strata == stratum, risk_sets.strata == stratum
            totals = np.logaddexp.accumulate(np.pad(by_set[sets], ((1, 0), (0, 0)), constant_values=-np.inf))
            totals = totals[np.searchsorted(risk_sets.times[sets], times, "right")]
            totals[times > lifetimes.time[lifetimes.strata == stratum].max()] = np.nan
            log_baseline = totals[:, :1]
            shares = np.exp(totals - np.where(log_baseline == -np.inf, 0.0, log_baseline) * powers)
            own_variance, drift = shares[:, 1], shares[:, 2:] + lowest
            # The gradient of the log hazard is new − drift, and this its variance.
            spread = linear_variance(new[rows], cov)[:, None] + linear_variance(drift, cov)
            spread -= 2 * new[rows] @ cov @ drift.T
            hazard[rows] = np.exp(np.minimum(eta[rows] + log_baseline.T, _MOST_LOG_HAZARD))
            relative_variance[rows] = own_variance + spread
        return hazard, relative_variance * hazard**2
