"""The normal likelihood at its best scale, and the one rule for a fit whose residuals are rounding error."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import accurate_product, triangle
from aicext._utils.rank import RANK_TOLERANCE
from aicext._utils.types import BoolArray, FloatArray
from aicext.mle.status import Status, StatusArray

_LOG_TWO_PI = float(np.log(2 * np.pi))
_EPSILON = float(np.finfo(np.float64).eps)
_LLF_TOLERANCE = 1e-3

HARMLESS_CANCELLATION = 1e6
"""Where the terms of a fit are at most this many times its residuals, llf is right to the margin for ties."""


def profile_llf(rss: ArrayLike, nobs: ArrayLike, log_weights: ArrayLike = 0.0) -> FloatArray:
    """Return the log likelihood at the best scale, from the weighted RSS and the summed log weights."""
    count = np.asarray(nobs, dtype=np.float64)
    with np.errstate(divide="ignore"):
        return np.asarray(
            0.5 * (np.asarray(log_weights) - count * (_LOG_TWO_PI + 1 + np.log(np.divide(rss, count))))
        )


def profile_rss(llf: ArrayLike, nobs: float, log_weights: float = 0.0) -> FloatArray:
    """Invert `profile_llf`."""
    with np.errstate(over="ignore"):
        return np.asarray(np.exp(2 * (profile_llf(1.0, nobs, log_weights) - np.asarray(llf)) / nobs))


def fits_perfectly(rss: ArrayLike, response_norm: ArrayLike) -> BoolArray:
    """Tell whether residuals are rounding error, by the rank rule on the uncentred weighted response."""
    return np.asarray(np.sqrt(rss) <= RANK_TOLERANCE * np.asarray(response_norm))


@dataclass(frozen=True)
class Rounding:
    """How many digits least squares fits to some rows have, and the one rule for failing them.

    Residuals are the response less each column times its coefficient, so they carry the rounding error of
    those terms. Where timestamps explain a duration, the terms are far larger than the response.

    Attributes
    ----------
    exog : QRFactor
    response_norm, response_spread : float
        The weighted norm of the response and its offset, and that of their difference about its mean.
    nobs, rows : float
        The sum of the frequency weights, and the number of rows in use.
    """

    exog: QRFactor
    response_norm: float
    response_spread: float
    nobs: float
    rows: float

    @classmethod
    def of(cls, joint: QRFactor, nobs: float, rows: float, offset_squares: float = 0.0) -> "Rounding":
        """Read the factor of the columns and then the response less its offset."""
        exog, response = (
            QRFactor(joint.total_weight, joint.mean[:-1], joint.centred[:-1, :-1]),
            joint.uncentred[:, -1],
        )
        norm = np.sqrt(response @ response + offset_squares)
        return cls(exog, float(norm), float(np.linalg.norm(response[1:])), nobs, rows)

    @property
    def most_cancellation(self) -> float:
        """The most by which the terms may exceed the residuals, if llf is to keep three decimals.

        A relative error e in the residuals moves llf by nobs × e if it lies along them. Rounding errors point
        anywhere, so only one part in √rows does.
        """
        return float(_LLF_TOLERANCE / _EPSILON * np.sqrt(self.rows) / self.nobs)

    def terms(self, params: FloatArray, centred: BoolArray | bool = False) -> FloatArray:
        """Return the joint norm of each fit's terms, taken about their means where `centred`."""
        about_zero = np.hypot(np.linalg.norm(params * self.exog.norms, axis=-1), self.response_norm)
        spreads = np.linalg.norm(self.exog.centred, axis=0)
        about_means = np.hypot(np.linalg.norm(params * spreads, axis=-1), self.response_spread)
        return np.asarray(np.where(centred, about_means, about_zero))

    def status(self, rss: ArrayLike, params: FloatArray, centred: BoolArray | bool) -> StatusArray:
        """Flag the fits that have no llf. `centred` tells which have the intercept.

        The data's own rounding is that of the terms as given. A fit with an intercept is computed about the
        means, so the arithmetic adds only that of the centred terms.
        """
        residual = np.sqrt(rss)
        aliased = fits_perfectly(rss, self.terms(params))
        imprecise = self.terms(params, centred) > self.most_cancellation * residual
        # Near copies can have such large coefficients that even a loose fit is within their rounding.
        close = residual <= 1e-3 * self.response_spread
        perfect = fits_perfectly(rss, self.response_norm) | (aliased & close)
        return np.where(perfect, Status.PERFECT_FIT, Status.ROUNDING * (aliased | imprecise))

    def check(
        self, exog: FloatArray, endog: FloatArray, weights: FloatArray | None, params: FloatArray, rss: float
    ) -> tuple[FloatArray, float, np.uint8]:
        """Return the coefficients, the RSS and the status of one fit on all columns, which are in memory.

        Where terms cancel, the fit is corrected by its accurate residuals.
        """
        centred = self.exog.intercept is not None
        terms, residual = math.hypot(*params * self.exog.norms, self.response_norm), math.sqrt(rss)
        if terms < min(HARMLESS_CANCELLATION, self.most_cancellation) * residual:
            # The usual case, which is far from every limit of `status`.
            return params, rss, Status.OK
        if terms > HARMLESS_CANCELLATION * residual:
            residuals = accurate_product(np.column_stack([exog, endog]), np.append(-params, 1.0)[:, None])
            # The coefficients are rounded too, so the residuals are regressed on the columns once more.
            slopes = self.exog.basis.kept[int(centred) :]
            joint = QRFactor.of(np.column_stack([exog[:, slopes], residuals]), weights)
            root = triangle(joint.centred if centred else joint.uncentred)
            step, params = np.linalg.solve(root[:-1, :-1], root[:-1, -1]), params.copy()
            params[slopes] += step
            if (intercept := self.exog.intercept) is not None:
                params[intercept] += (joint.mean[-1] - joint.mean[:-1] @ step) / self.exog.mean[intercept]
            rss = float(root[-1, -1] ** 2)
        return params, rss, np.uint8(self.status(rss, params, centred))
