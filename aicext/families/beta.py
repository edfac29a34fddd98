"""statsmodels' BetaModel: shares, by their mean and precision (Ferrari and Cribari-Neto, 2004)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from statsmodels.othermod.betareg import BetaModel

from aicext._utils.types import FloatArray, Model
from aicext.families.adapter import checks
from aicext.families.adapter.parameter_map import MappedPredictor, ParameterMap, ParameterMapAdapter
from aicext.families.adapter.protocol import Adapter
from aicext.families.adapter.registry import register
from aicext.families.adapter.specification import Specification
from aicext.families.generic.adapter import GenericAdapter
from aicext.families.glm.links import Curve, Link, invert
from aicext.mle.density import Predictors
from aicext.mle.jet import Jet, JetDensity
from aicext.mle.stirling import remainder, remainder_derivatives


@dataclass(frozen=True)
class Beta(JetDensity):
    """Predictors: the mean and the precision, each through its link.

    With mean μ and precision φ, the shapes are a = μφ and b = (1 − μ)φ. Stirling's formula for the three
    gamma functions turns the log density into ½ log(φ μ (1 − μ) / 2π) − a log(μ / y)
    − b log((1 − μ) / (1 − y)) − log(y (1 − y)), plus their remainders. That keeps its digits for a large φ.
    """

    link: Link
    precision_link: Link
    measure = "density"
    fits_in_batches = True

    @property
    def unitless(self) -> bool:
        return True

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        inverse, log_precision = invert(self.link), eta[1].apply(invert(self.precision_link).log_mean)
        terms = log_precision.apply(_remainder) + (log_precision - float(np.log(2 * np.pi))) * 0.5
        for curve, log_endog in (
            (inverse.log_mean, np.log(endog)),
            (inverse.log_complement, np.log1p(-endog)),
        ):
            log_share = eta[0].apply(curve)
            log_shape = log_share + log_precision
            terms += log_share * 0.5 - log_shape.apply(_remainder) - log_shape.exp() * (log_share - log_endog)
            terms -= log_endog
        return terms

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        mean = endog.mean()
        precision = max(mean * (1 - mean) / (endog.var() or 1.0) - 1, 0.5)
        rough = invert(self.link).predictor(0.9 * endog + 0.1 * mean)
        return [rough, invert(self.precision_link).predictor(np.full(endog.shape, precision))]

    def mean(self, eta: Predictors) -> FloatArray:
        return np.exp(invert(self.link).log_mean(eta[0])[0])

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        mean, precision = self.mean(eta), np.exp(invert(self.precision_link).log_mean(eta[1])[0])
        draws = rng.beta(mean * precision, (1 - mean) * precision)
        return np.asarray(np.clip(draws, np.finfo(float).tiny, np.nextafter(1, 0)))


def _remainder(log_x: FloatArray) -> Curve:
    """Return the remainder of Stirling's formula for log Γ(x), as a curve in log x."""
    x = np.exp(log_x)
    return remainder(x), *remainder_derivatives(x)


class BetaAdapter(ParameterMapAdapter):
    """The precision has a predictor of its own, whose parameters are not among the coefficients."""

    def specification(self, model: Model) -> Specification:
        return Specification.of(
            model, exog_precision=model.exog_precision, link=model.link, link_precision=model.link_precision
        )

    def check_support(self, spec: Specification) -> None:
        way_out = (
            "Move shares off the ends, as in 'I(0.001 + 0.998 * y) ~ x', or give successes and failures to a "
            "Binomial GLM."
        )
        endog = spec.response
        checks.check_response(spec, (endog > 0) & (endog < 1), "values strictly between 0 and 1", way_out)

    def parameter_map(self, spec: Specification) -> ParameterMap:
        exog = spec.design
        precision = MappedPredictor.at(exog.shape[1], spec.second_design("exog_precision"), shape=True)
        density = Beta(spec.setting("link"), spec.setting("link_precision"))
        return ParameterMap(density, spec.response, [MappedPredictor.at(0, exog), precision])

    def construct(self, spec: Specification) -> Model:
        model = super().construct(spec)
        # The columns of a formula's precision part say in their names which part they are of.
        model.exog_names[:] = [
            name.replace("precision-precision(", "precision(", 1) for name in model.exog_names
        ]
        return model

    def link_of(self, spec: Specification) -> Link:
        return spec.setting("link")

    def for_changed_subclass(self) -> Adapter:
        return GenericAdapter(parent=self)


register(BetaModel, BetaAdapter())
