"""Takeuchi's estimate of the bias: the trace of J⁻¹K.

J is the observed information, and K the covariance of the score s, summed from the units' own scores. The
estimates miss their limit by about J⁻¹s. To second order, that raises the sample's log likelihood by
s'J⁻¹s / 2 and lowers the expected one by as much, so the bias is E s'J⁻¹s = tr(J⁻¹K). If the model is
right then K = J, and the trace is k.

References
----------
Takeuchi (1976); in English, Konishi and Kitagawa (2008), Information Criteria and Statistical Modeling.
Lumley and Scott (2015), AIC and BIC for modeling with complex survey data, for sampling weights.
"""

import numpy as np

from aicext._utils.types import FloatArray
from aicext.engines.absorbed.rowwise import AbsorbedRegression
from aicext.mell import absorbed
from aicext.mell.linear import Residuals
from aicext.mell.units import BiasEstimate, FitWithUnits, ResamplingOptions, Units
from aicext.mell.unpredictable import unpredictable

_ROUNDING = 1e-10
_NEGLIGIBLE_SHARE = 1e-4


def estimate(fit: FitWithUnits, options: ResamplingOptions) -> BiasEstimate:
    """Return the trace, plus 1 for each parameter of which it says nothing.

    The trace alone would charge nothing for those, so a separated model or a level with one row would
    always be preferred.
    """
    curvature, units = fit.curvature, fit.units
    if not curvature.stationary:
        return BiasEstimate.missing(
            "the maximum lies on the boundary of the parameters' range, where Takeuchi's trace does not hold"
        )
    if units.clusters is not None and units.count <= fit.k:
        return BiasEstimate.missing(
            f"{units.count} {units.word}s cannot show the covariance of {fit.k} parameters"
        )
    doubts, covariance = [], _score_covariance(fit)
    if curvature.n_flat:
        doubts.append(
            f"{curvature.n_flat} of the {fit.k} parameters are infinite or at a boundary, "
            "where the trace says nothing; each counts 1, as in AIC."
        )
    if n_single := _resting_on_one_unit(fit, covariance):
        doubts.append(
            f"{n_single} of the {fit.k} parameters rest on a single {units.word} each, as for a "
            "rare level, and each counts 1, as in AIC."
        )
    value = float(covariance.trace()) + absorbed.trace(fit)
    return BiasEstimate(value + curvature.n_flat + n_single, doubts=tuple(doubts))


def trace(fit: FitWithUnits) -> float:
    """Return the trace over the parameters that the data determine."""
    return float(_score_covariance(fit).trace()) + absorbed.trace(fit)


def _score_covariance(fit: FitWithUnits) -> FloatArray:
    """Return K in the coordinates where J is the identity."""
    units = fit.units
    by_unit = units.total(fit.score_obs @ fit.curvature.whitening)
    return np.asarray((by_unit.T * units.freq if units.clusters is None else by_unit.T) @ by_unit)


def _resting_on_one_unit(fit: FitWithUnits, covariance: FloatArray) -> int:
    """Count the parameters that a single unit determines.

    At the maximum, that unit's score for such a parameter is 0 whatever its variance, so K is singular.
    K can also be singular because responses are tied, as in a normal model of 0s and 1s, and the trace is
    right there. The two differ in whether the other rows hold any information on the parameter.
    """
    if isinstance(fit.model, AbsorbedRegression):
        return absorbed.resting_on_one_unit(fit.model, fit.model.exogs[0], fit.units)[1]
    variances, directions = np.linalg.eigh(covariance)
    constant = fit.curvature.whitening @ directions[:, variances < _ROUNDING]
    if constant.size == 0:
        return 0
    others = np.flatnonzero(~unpredictable(fit.model.exogs, fit.units))
    if others.size == 0:
        return int(constant.shape[1])
    information = -fit.model.take(others, fit.units.freq[others]).hessian(fit.params)
    shares = np.linalg.eigvalsh(constant.T @ information @ constant)
    return int(np.count_nonzero(np.abs(shares) < _NEGLIGIBLE_SHARE))


def of_linear(residuals: Residuals, units: Units) -> FloatArray:
    """Return the trace of many linear models whose units are rows; NaN for those that fit a row exactly.

    A row with the standardised residual e and the leverage h adds e²h for the coefficients, and
    (e² − 1)² / 2n for the scale.
    """
    squares, leverage = residuals.squares, residuals.leverage
    # A sampling weight multiplies its row's score, and so enters the covariance squared.
    traces = (squares * leverage + (squares - 1) ** 2 / (2 * residuals.nobs)) @ (units.freq * units.removed)
    return np.where((leverage * units.removed).max(axis=1) < 1 - _ROUNDING, traces, np.nan)
