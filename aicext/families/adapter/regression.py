"""All that adapters share when their model is a `Density` of linear predictors."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.errors import AicextError
from aicext.families.adapter import checks
from aicext.families.adapter.arguments import (
    COVARIANCE_KEYWORDS,
    OPTIMIZER_KEYWORDS,
    check_covariance_keywords,
    check_keywords,
    named_keywords,
)
from aicext.families.adapter.clustered import clustered_covariance, with_covariance
from aicext.families.adapter.copies import covariance_options_of, private_copy
from aicext.families.adapter.protocol import LLF_TOLERANCE, Adapter, Likelihood
from aicext.families.adapter.weights import record_sampling_weights
from aicext.families.gaussian import Rounding
from aicext.families.glm.densities import GlmDensity
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima, RowFit
from aicext.mle.status import failed


@dataclass(frozen=True, eq=False)
class Peak:
    """The maximum of a `Regression`.

    Attributes
    ----------
    original, conditioned : Regression
        The likelihood of the model's own columns, and of well-conditioned ones with none aliased.
    params : ndarray
        The maximum of `conditioned`.
    llf : float
        The log likelihood there.
    reached : float or None
        The log likelihood at the estimates of the user's fit that it stands for.
    corrected : ndarray or None
        For least squares, `original_params` without the error that the change of columns leaves in them.
    """

    original: Regression
    conditioned: Regression
    params: FloatArray
    llf: float
    status: np.uint8
    reached: float | None = None
    corrected: FloatArray | None = None

    @property
    def original_params(self) -> FloatArray:
        """The maximum of `original`, with 0 for aliased columns."""
        return self.original.to_original @ self.params if self.corrected is None else self.corrected

    @property
    def columns(self) -> FloatArray:
        """The first conditioned design, on all rows: those of zero weight too."""
        exog, conditioned = self.original.exogs[0], self.conditioned.exogs[0]
        if len(exog) == len(conditioned):
            return conditioned
        return exog @ self.original.to_original[: exog.shape[1], : conditioned.shape[1]]


class RegressionAdapter(Adapter):
    """Finds every maximum on arrays, so that no score rests on a statsmodels optimiser or cache.

    A subclass gives the likelihood on arrays, the map from statsmodels' parameters, and a result.
    """

    fit_keywords: tuple[str, ...] = (*COVARIANCE_KEYWORDS, *OPTIMIZER_KEYWORDS)

    @abstractmethod
    def on_arrays(self, model: Model) -> Regression:
        """Return the model's likelihood, or refuse a response that has none."""

    @abstractmethod
    def result_at(self, model: Model, peak: Peak, fit_kwargs: Mapping[str, Any]) -> Result:
        """Return the statsmodels result of `model` at its maximum."""

    @abstractmethod
    def check_result(self, result: Result) -> None:
        """Refuse a user's fit that maximised something other than the likelihood of its present data."""

    def imported(self, model: Model, params: FloatArray) -> FloatArray:
        """Turn statsmodels' parameters into those of `on_arrays`, less any dispersion that it omits."""
        return params

    def constant(self, model: Model) -> float:
        """Return what the log likelihood of the model exceeds that of `on_arrays` by."""
        return 0.0

    def starts(self, regression: Regression) -> list[FloatArray]:
        """Return starts, if the likelihood may have several peaks. A hint takes the place of the first."""
        return []

    def regression(self, model: Model) -> Regression | None:
        return self.on_arrays(model)

    def keywords(self, model_class: type) -> list[str]:
        # statsmodels' own constructors pass up keywords that they then ignore.
        return named_keywords(model_class, inherited=not model_class.__module__.startswith("statsmodels."))

    def check_fit(self, model: Model, fit_kwargs: Mapping[str, Any]) -> None:
        check_keywords(f"{type(model).__name__}.fit", fit_kwargs, self.fit_keywords)
        check_covariance_keywords(fit_kwargs)

    def fit(self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]) -> Result:
        self.check_fit(model, fit_kwargs)
        self.configure(model, fit_kwargs)
        peak = self._climb(self.on_arrays(model), start)
        checks.check_status(model, peak.status)
        return self.result_at(model, peak, fit_kwargs)

    def maximum(
        self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]
    ) -> tuple[Likelihood, np.uint8, FloatArray]:
        self.configure(model, fit_kwargs)
        regression = self.on_arrays(model)
        found = self._survey(regression, start) or _checked(regression, regression.maximize(start))
        best = _highest(found)
        status = found.status[best]
        return (
            self._counted(model, regression, found.llf[best], found.k[best], status),
            status,
            found.params[best],
        )

    def widen(self, model: Model, params: FloatArray, held: BoolArray) -> FloatArray | None:
        return widened(params, held, self.on_arrays(model).density.n_equations)

    def likelihood(self, result: Result) -> Likelihood:
        peak = self.peak_of(result)
        return self._counted(
            result.model, peak.original, peak.llf, peak.params.size, peak.status, peak.reached
        )

    def finish(self, result: Result, submodel: Result | None = None) -> Result | None:
        if hasattr(result, "results_constrained") or checks.is_bounded(result):
            return None
        peaks = [self.peak_of(result)]
        if submodel is not None:
            regression = peaks[0].original
            peaks.append(self._climb(regression, _projected(self.peak_of(submodel), regression)))
        peak = max(peaks, key=lambda each: np.nan_to_num(each.llf, nan=-np.inf))
        return self.result_at(self.model_of(result), peak, covariance_options_of(result))

    def model_of(self, result: Result) -> Model:
        """Return a private copy of a result's model, as it was for that fit: it may have had others since."""
        return private_copy(result.model)

    def rowwise(self, result: Result) -> RowFit:
        peak = self.peak_of(result)
        return RowFit(peak.conditioned, peak.params)

    def with_sampling_weights(self, model: Model, weights: FloatArray) -> Model:
        record_sampling_weights(model, weights)
        return model

    def with_clusters(self, result: Result, clusters: IntArray) -> Result:
        if hasattr(result, "results_constrained"):
            raise AicextError(
                "cluster= cannot change the standard errors of a result of fit_constrained. Give that call "
                "cov_type='cluster' and cov_kwds={'groups': ...}."
            )
        if self.regression(result.model) is None:
            self._rowwise_for_clusters(result)
        peak = self.peak_of(result)
        jacobian = self.jacobian(result, peak)
        counted = int(jacobian.any(axis=0).sum())
        covariance = clustered_covariance(RowFit(peak.conditioned, peak.params), result, clusters, counted)
        return with_covariance(result, jacobian, covariance, clusters)

    def jacobian(self, result: Result, peak: Peak) -> FloatArray:
        """Return the derivatives of a result's parameters by the conditioned ones."""
        # statsmodels leaves the dispersion, which comes last, out of the parameters.
        return peak.original.to_original[: np.size(result.params)]

    def peak_of(self, result: Result) -> Peak:
        """Return the maximum that a user's fit stands for, or refuse the fit."""
        checks.check_data(result.model)
        checks.check_unpenalised(result)
        if hasattr(result, "results_constrained"):
            # statsmodels keeps the fit of the free combinations of the coefficients.
            return self.peak_of(result.results_constrained)
        model = self.model_of(result)
        regression = self.on_arrays(model)
        checks.check_finite(model, design=model.exog, offset=regression.offset)
        self.check_result(result)
        with np.errstate(all="ignore"):
            given = self.imported(model, checks.params_of(result))
        usable = given.size == regression.size and np.isfinite(given).all()
        peak = self._climb(regression, given if usable else None)
        reached = llf_at(peak, given)
        if not usable and np.isfinite(reached) and not reached <= peak.llf + 1e-6:
            # The user's fit is on a higher peak, and lacked only a dispersion to start from.
            peak = self._climb(regression, _completed(peak, given))
            reached = llf_at(peak, given)
        checks.check_status(model, peak.status)
        return replace(peak, reached=reached)

    def _counted(
        self,
        model: Model,
        regression: Regression,
        llf: float,
        k: int,
        status: np.uint8,
        reached: float | None = None,
    ) -> Likelihood:
        constant = self.constant(model)
        return Likelihood.flagged(
            llf + constant,
            k,
            round(float(regression.freq @ (regression.mass > 0))),
            status,
            reached=None if reached is None else reached + constant,
            notes=self.family_notes(getattr(model, "family", None)),
        )

    def _survey(self, regression: Regression, hint: FloatArray | None) -> Maxima | None:
        """Return the peak above each of the `starts`, if there are any."""
        starts = self.starts(regression)
        return (
            regression.maximize(np.array(starts if hint is None else [hint, *starts[1:]])) if starts else None
        )

    def _climb(self, regression: Regression, start: FloatArray | None) -> Peak:
        if peaks := self._survey(regression, start):
            start = peaks.params[_highest(peaks)]
        fit, found = regression.fit(start)
        found = _checked(regression, found)
        assert isinstance(fit.model, Regression)
        corrected = found.params[0] if regression.density.linear else None
        return Peak(regression, fit.model, fit.params, float(found.llf[0]), found.status[0], None, corrected)


def _checked(regression: Regression, found: Maxima) -> Maxima:
    """Hold a least squares fit to the rule for rounding, which needs the columns as they were given."""
    if not regression.density.linear or regression.exogs[1].shape[1] != 1 or failed(found.status[0]):
        return found
    mass, offset = regression.mass, 0.0 if regression.offset is None else regression.offset
    nobs, endog = float(regression.freq @ (mass > 0)), np.where(mass > 0, regression.endog - offset, 0.0)
    response = QRFactor.of(endog[:, None], mass).uncentred[:, 0]
    norm = float(np.sqrt(response @ response + np.sum(mass * offset**2)))
    rounding = Rounding(regression.factors[0], norm, abs(response[1]), nobs, int(np.count_nonzero(mass)))
    rough = nobs * np.exp(2 * found.params[0, -1])
    params, rss, status = rounding.check(regression.exogs[0], endog, mass, found.params[0, :-1], rough)
    llf = np.nan if status else found.llf[0] - nobs / 2 * np.log(rss / rough)
    params = np.append(params, np.log(rss / nobs) / 2 if rss else -np.inf)
    return replace(found, params=params[None], llf=np.array([llf]), status=found.status | status)


def _highest(peaks: Maxima) -> int:
    """Return the place of the first peak that none is clearly above."""
    llf = np.nan_to_num(peaks.llf, nan=-np.inf)
    return int((llf >= llf.max() - 1e-6).argmax())


def _projected(submodel: Peak, regression: Regression) -> FloatArray:
    """Return the parameters of `regression` whose predictors are nearest to those of a submodel."""
    predictors = submodel.original.predictors(submodel.original_params)
    if regression.offset is not None:
        predictors[0] = predictors[0] - regression.offset
    fits = zip(regression.exogs, predictors, strict=True)
    return np.concatenate([np.linalg.lstsq(exog, predictor)[0] for exog, predictor in fits])


def _completed(peak: Peak, given: FloatArray) -> FloatArray:
    return np.concatenate([given, peak.original_params[given.size :]])


def llf_at(peak: Peak, given: FloatArray) -> float:
    """Return the log likelihood at a user's parameters, with the best dispersion if they lack one."""
    regression = peak.original
    params = _completed(peak, given)
    used = regression.mass > 0
    with np.errstate(invalid="ignore"):
        # Rounded coefficients can come no closer than this, though llf may be far lower at them: next to
        # a limit of the link, or where huge coefficients cancel.
        (eta, *rest), (best, *best_rest) = map(regression.predictors, (params, peak.original_params))
        rounding = 20 * regression.predictor_rounding(peak.original_params)
        if (np.abs(eta - best)[used] <= rounding).all() and np.allclose(rest, best_rest):
            return peak.llf
        llf = float(regression.loglikeobs(params)[used] @ regression.freq[used])
    if given.size == params.size or not LLF_TOLERANCE < peak.llf - llf < np.inf:
        return llf
    first, *others = regression.exogs
    dispersion_only = replace(
        regression, exogs=(first[:, :0], *others), offset=regression.predictors(params)[0]
    )
    return float(dispersion_only.maximize().llf[0])


def null_llf(regression: Regression) -> float:
    """Return the maximum with an intercept alone in every predictor."""
    ones = np.ones((regression.endog.size, 1))
    # A predictor without columns is a dispersion that is fixed.
    exogs = (ones, *(ones if exog.size else exog for exog in regression.exogs[1:]))
    return float(replace(regression, exogs=exogs).maximize().llf[0])


def widened(params: FloatArray, held: BoolArray, equations: int = 1) -> FloatArray:
    """Give each of the leading equations a coefficient of 0 for the columns that are not `held`."""
    size = equations * int(held.sum())
    coefficients = np.zeros((equations, held.size))
    coefficients[:, held] = params[:size].reshape(equations, -1)
    return np.concatenate([coefficients.ravel(), params[size:]])


def total_offset(model: Model) -> FloatArray | None:
    """Return the offset plus the exposure, which statsmodels holds as its log."""
    parts = [getattr(model, name, None) for name in ("offset", "exposure")]
    given = [np.asarray(part, dtype=np.float64) for part in parts if part is not None]
    return np.sum(given, axis=0) if given else None


def pearson_of(peak: Peak, family: str) -> tuple[float, float, str]:
    """Return Pearson's χ² of a GLM density at its maximum, the residual degrees of freedom and `family`."""
    fit = peak.conditioned
    assert isinstance(fit.density, GlmDensity)
    with np.errstate(all="ignore"):
        squares = fit.density.pearson(fit.endog, fit.predictors(peak.params), fit.weights)
    return float(np.nansum(squares * fit.freq)), float(fit.freq.sum() - peak.params.size), family
