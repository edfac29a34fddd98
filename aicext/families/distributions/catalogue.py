"""The families that have exact derivatives. Most are densities that the regressions use too."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from scipy import special, stats
from statsmodels.genmod.families import links

from aicext._utils.types import BoolArray, FloatArray
from aicext.families.beta import Beta
from aicext.families.cauchy import Cauchy
from aicext.families.counts import NegativeBinomialP
from aicext.families.distributions import location_scale as noise
from aicext.families.distributions.family import DistributionFamily, without_regressors
from aicext.families.distributions.location_scale import LaplaceFamily, LocationScaleFamily
from aicext.families.gaussian import Gaussian
from aicext.families.glm.amounts import Gamma, InverseGaussian
from aicext.families.glm.counts import Poisson
from aicext.families.heavy_tails import HeavyTailedRegression
from aicext.families.student_t import INFINITE_LOG_DF, StudentT, StudentTRegression
from aicext.mle.density import Density, Derivatives, Predictors
from aicext.mle.regression import Regression

# Beyond these a t is the normal, and a negative binomial the Poisson, to seven digits.
_HIGHEST_LOG_DF = 18.0
_LEAST_OVERDISPERSION = 1e-8


class _OfRegression(DistributionFamily):
    """A family that has the predictors of a regression's `density`."""

    density: ClassVar[Density]
    regression_class: ClassVar[type[Regression]] = Regression

    def regression(self, endog: FloatArray, freq: FloatArray) -> Regression:
        return without_regressors(self.regression_class, self.density, len(self.names), endog, freq)

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return self.density.logpdf(endog, eta, None)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return self.density.start(endog, None)


class _NormalFamily(_OfRegression):
    distribution: Any = stats.norm
    names: tuple[str, ...] = ("loc", "scale")
    density: ClassVar[Density] = Gaussian()

    def keywords(self, eta: Predictors) -> dict[str, Any]:
        return {"loc": eta[0], "scale": np.exp(eta[1])}

    def units(self, eta: Predictors) -> list[Any]:
        return [np.exp(eta[1]), *[1.0] * (len(eta) - 1)]


class _CauchyFamily(_NormalFamily):
    distribution, density, regression_class = stats.cauchy, Cauchy(), HeavyTailedRegression


class _StudentFamily(_NormalFamily):
    distribution, density, regression_class = stats.t, StudentT(), StudentTRegression
    names = ("df", "loc", "scale")

    def keywords(self, eta: Predictors) -> dict[str, Any]:
        return {"df": np.where(eta[2] < _HIGHEST_LOG_DF, np.exp(eta[2]), np.inf), **super().keywords(eta)}

    def at_limit(self, params: FloatArray) -> BoolArray:
        return params[:, 2] >= _HIGHEST_LOG_DF

    def further_starts(self, params: FloatArray) -> list[FloatArray]:
        return [np.append(params[:2], log_df) for log_df in (0.0, INFINITE_LOG_DF)]


class _GammaFamily(_OfRegression):
    distribution, names, density = stats.gamma, ("a", "scale"), Gamma(links.Log())

    def keywords(self, eta: Predictors) -> dict[str, Any]:
        return {"a": np.exp(-2 * eta[1]), "scale": np.exp(eta[0] + 2 * eta[1])}

    def units(self, eta: Predictors) -> list[Any]:
        return [np.exp(np.minimum(eta[1], 0)), 1.0]


class _InverseGaussianFamily(_OfRegression):
    distribution, names, density = stats.invgauss, ("mu", "scale"), InverseGaussian(links.Log())

    def keywords(self, eta: Predictors) -> dict[str, Any]:
        return {"mu": np.exp(eta[0] + 2 * eta[1]), "scale": np.exp(-2 * eta[1])}

    def units(self, eta: Predictors) -> list[Any]:
        return [np.exp(np.minimum(eta[0] / 2 + eta[1], 0)), 1.0]


class _BetaFamily(_OfRegression):
    distribution, names, density = stats.beta, ("a", "b"), Beta(links.Logit(), links.Log())

    def keywords(self, eta: Predictors) -> dict[str, Any]:
        return {"a": special.expit(eta[0]) * np.exp(eta[1]), "b": special.expit(-eta[0]) * np.exp(eta[1])}

    def units(self, eta: Predictors) -> list[Any]:
        return [(1 + np.exp(eta[1]) * special.expit(eta[0]) * special.expit(-eta[0])) ** -0.5, 1.0]


class _PoissonFamily(_OfRegression):
    distribution, names, density = stats.poisson, ("mu",), Poisson()

    def keywords(self, eta: Predictors) -> dict[str, Any]:
        return {"mu": np.exp(eta[0])}

    def units(self, eta: Predictors) -> list[Any]:
        return [(1 + np.exp(eta[0])) ** -0.5]


class _NegativeBinomialFamily(_OfRegression):
    distribution, names, density = stats.nbinom, ("n", "p"), NegativeBinomialP()

    def keywords(self, eta: Predictors) -> dict[str, Any]:
        excess = np.maximum(
            np.exp(eta[0] + eta[1]), _LEAST_OVERDISPERSION
        )  # The variance over the mean, − 1.
        return {"n": np.exp(eta[0]) / excess, "p": 1 / (1 + excess)}

    def frozen(self, params: FloatArray) -> Any:
        # SciPy's formula has lost its digits long before n is infinite.
        at_limit = np.exp(params.sum()) < 100 * _LEAST_OVERDISPERSION
        return stats.poisson(float(np.exp(params[0]))) if at_limit else super().frozen(params)

    def units(self, eta: Predictors) -> list[Any]:
        return [np.sqrt(np.minimum(1 / (1 + np.exp(eta[0])) + np.exp(eta[1]), 1)), 1.0]


class _ExponentialFamily(DistributionFamily):
    """The predictor is the log of the mean."""

    distribution, names = stats.expon, ("scale",)

    def keywords(self, eta: Predictors) -> dict[str, Any]:
        return {"scale": np.exp(eta[0])}

    def units(self, eta: Predictors) -> list[Any]:
        return [1.0]

    def regression(self, endog: FloatArray, freq: FloatArray) -> Regression:
        return without_regressors(Regression, self, 1, endog, freq)

    def logpdf(self, endog: FloatArray, eta: Predictors, weights: FloatArray | None) -> FloatArray:
        return -eta[0] - endog * np.exp(-eta[0])

    def derivatives(
        self, endog: FloatArray, eta: Predictors, weights: FloatArray | None, step: float = 0.0
    ) -> Derivatives:
        ratio = endog * np.exp(-eta[0])
        return [ratio - 1], [[-ratio]]

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return [np.full(endog.shape, np.log(endog.mean() or 1.0))]


_FAMILIES = (
    _NormalFamily(),
    _CauchyFamily(),
    _StudentFamily(),
    LaplaceFamily(stats.laplace),
    LocationScaleFamily(stats.logistic, noise.logistic),
    LocationScaleFamily(stats.gumbel_r, noise.largest_extreme),
    LocationScaleFamily(stats.gumbel_l, noise.smallest_extreme),
    LocationScaleFamily(stats.lognorm, noise.normal, "log"),
    LocationScaleFamily(stats.fisk, noise.logistic, "log"),
    LocationScaleFamily(stats.weibull_min, noise.smallest_extreme, "log"),
    LocationScaleFamily(stats.invweibull, noise.largest_extreme, "log"),
    LocationScaleFamily(stats.johnsonsb, noise.normal, "logit"),
    _ExponentialFamily(),
    _GammaFamily(),
    _InverseGaussianFamily(),
    _BetaFamily(),
    _PoissonFamily(),
    _NegativeBinomialFamily(),
)
CATALOGUE: dict[type, DistributionFamily] = {type(family.distribution): family for family in _FAMILIES}
"""By the class of the SciPy family. A location or scale that is not in `names` stays at 0 or 1."""
