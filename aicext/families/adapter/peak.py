"""The maximum of a `Regression`, and how far a user's estimates are from it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import FloatArray
from aicext.families.adapter.records import LLF_TOLERANCE
from aicext.families.glm import densities as glm
from aicext.mle.least_squares import Rounding
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima, RowFit
from aicext.mle.status import failed


@dataclass(frozen=True, eq=False)
class RegressionPeak:
    """The maximum of a `Regression`.

    Attributes
    ----------
    original, conditioned : Regression
        The likelihood of the model's own columns, and of orthogonal ones with none aliased.
    params : ndarray
        The maximum of `conditioned`.
    llf, status
        The log likelihood there, and its `Status` flags.
    corrected : ndarray or None
        For least squares, `original_params` without the error that the change of columns leaves in them.
    """

    original: Regression
    conditioned: Regression
    params: FloatArray
    llf: float
    status: np.uint8
    corrected: FloatArray | None

    @classmethod
    def above(cls, regression: Regression, start: FloatArray | None) -> RegressionPeak:
        """Maximise a likelihood from one start. A failure is flagged in `status`."""
        fit, found = regression.fit(start)
        found = corrected_for_rounding(regression, found)
        assert isinstance(fit.model, Regression)
        corrected = found.params[0] if regression.density.linear else None
        return cls(regression, fit.model, fit.params, float(found.llf[0]), found.status[0], corrected)

    @property
    def original_params(self) -> FloatArray:
        """The maximum of `original`, with 0 for aliased columns."""
        return self.original.to_original @ self.params if self.corrected is None else self.corrected

    @property
    def row_fit(self) -> RowFit:
        """The conditioned likelihood with its maximum."""
        return RowFit(self.conditioned, self.params)

    @property
    def columns(self) -> FloatArray:
        """The first conditioned design, on all rows: those of zero weight too."""
        exog, conditioned = self.original.exogs[0], self.conditioned.exogs[0]
        if len(exog) == len(conditioned):
            return conditioned
        return exog @ self.original.to_original[: exog.shape[1], : conditioned.shape[1]]

    def completed(self, given: FloatArray) -> FloatArray:
        """Add this peak's dispersion to estimates that lack one, as those of OLS and GLM do."""
        return np.concatenate([given, self.original_params[given.size :]])

    def llf_at(self, given: FloatArray) -> float:
        """Return the log likelihood at a user's estimates, with the best dispersion if they lack one."""
        regression, params = self.original, self.completed(given)
        used = regression.combined_weights > 0
        with np.errstate(invalid="ignore"):
            # Estimates whose predictors differ from the peak's by rounding alone are at the peak. Their own
            # llf may be far lower, next to a limit of the link or where huge coefficients cancel.
            (eta, *rest), (best, *best_rest) = map(regression.predictors, (params, self.original_params))
            rounding = 20 * regression.predictor_rounding(self.original_params)
            if (np.abs(eta - best)[used] <= rounding).all() and np.allclose(rest, best_rest):
                return self.llf
            llf = float(regression.loglikeobs(params)[used] @ regression.freq[used])
        if given.size == params.size or not LLF_TOLERANCE < self.llf - llf < np.inf:
            return llf
        # Far from the peak another dispersion is best. It is found with the user's predictor held fixed.
        first, *others = regression.exogs
        return float(replace(regression, exogs=(first[:, :0], *others), offset=eta).maximize().llf[0])

    def start_for(self, larger: Regression) -> FloatArray:
        """Return the parameters of a `larger` model whose predictors are nearest to this peak's."""
        predictors = self.original.predictors(self.original_params)
        if larger.offset is not None:
            predictors[0] = predictors[0] - larger.offset
        fits = zip(larger.exogs, predictors, strict=True)
        return np.concatenate([np.linalg.lstsq(exog, predictor)[0] for exog, predictor in fits])

    def pearson(self) -> tuple[float, float]:
        """Return Pearson's χ² of a GLM's density, and the residual degrees of freedom."""
        fit = self.conditioned
        assert isinstance(fit.density, glm.GlmDensity)
        with np.errstate(all="ignore"):
            squares = fit.density.pearson(fit.endog, fit.predictors(self.params), fit.weights)
        return float(np.nansum(squares * fit.freq)), float(fit.freq.sum() - self.params.size)


def corrected_for_rounding(regression: Regression, found: Maxima) -> Maxima:
    """Recompute the residuals of a least squares fit from the columns as they were given.

    The linear engine does the same by the same `Rounding` rule, so a model has one llf in both. Any other
    fit is returned as it is.
    """
    if not regression.density.linear or regression.exogs[1].shape[1] != 1 or failed(found.status[0]):
        return found
    weights, offset = regression.combined_weights, 0.0 if regression.offset is None else regression.offset
    nobs, endog = (
        float(regression.freq @ (weights > 0)),
        np.where(weights > 0, regression.endog - offset, 0.0),
    )
    response = QRFactor.of(endog[:, None], weights).uncentred[:, 0]
    norm = float(np.sqrt(response @ response + np.sum(weights * offset**2)))
    rounding = Rounding(regression.factors[0], norm, abs(response[1]), nobs, int(np.count_nonzero(weights)))
    first_rss = nobs * np.exp(2 * found.params[0, -1])
    params, rss, status = rounding.check(regression.exogs[0], endog, weights, found.params[0, :-1], first_rss)
    llf = np.nan if status else found.llf[0] - nobs / 2 * np.log(rss / first_rss)
    params = np.append(params, np.log(rss / nobs) / 2 if rss else -np.inf)
    return replace(found, params=params[None], llf=np.array([llf]), status=found.status | status)


def null_llf(regression: Regression) -> float:
    """Return the maximum with an intercept alone in every predictor."""
    ones = np.ones((regression.endog.size, 1))
    # A predictor without columns is a dispersion that is fixed.
    exogs = (ones, *(ones if exog.size else exog for exog in regression.exogs[1:]))
    return float(replace(regression, exogs=exogs).maximize().llf[0])
