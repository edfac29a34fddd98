"""statsmodels' truncated models: a count that is seen only if it is above a limit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from statsmodels.discrete import truncated_model

from aicext._utils.types import FloatArray, Model, Result
from aicext.errors import AicextError
from aicext.families import _compat, counts
from aicext.families.adapter import checks
from aicext.families.adapter.parameter_map import ParameterMap
from aicext.families.adapter.records import Observations
from aicext.families.adapter.registry import register
from aicext.families.adapter.specification import Specification
from aicext.families.counts import CountAdapter, sample_by_inversion
from aicext.mle.density import Density, Predictors
from aicext.mle.jet import Jet, JetDensity
from aicext.mle.regression import Regression

_TAIL_TERMS = 30
_LOG_OF_A_TINY_MEAN = -6.0
_POISSON_ALPHA = 1e-6


@dataclass(frozen=True)
class Truncated(JetDensity):
    """`base`, given that the count is above `cut`."""

    base: Density
    cut: int = 0
    measure = "mass"
    fits_in_batches = True

    @property
    def rival_limit(self) -> Density | None:
        limit = self.base.rival_limit
        return None if limit is None else replace(self, base=limit)

    @property
    def several_peaks(self) -> bool:
        # If the size grows with the mean, a row whose mean falls to 0 keeps a finite likelihood, that of the
        # logarithmic series. So the fit can give up on some rows, and peaks differ in which.
        return isinstance(self.base, counts.NegativeBinomialP) and self.base.power < 2

    def terms(self, endog: FloatArray, eta: Sequence[Jet]) -> Jet:
        return Jet.of(self.base, endog, eta) - self._log_tail(eta)

    def _log_masses(self, eta: Sequence[Jet], start: int, stop: int) -> list[Jet]:
        return [Jet.of(self.base, np.full(1, float(count)), eta) for count in range(start, stop)]

    def _log_tail(self, eta: Sequence[Jet]) -> Jet:
        """Return log P(Y > cut), as log P(Y > 0) + log P(Y > cut | Y > 0)."""
        zero, *others = self._log_masses(eta, 0, self.cut + 1)
        positive = zero.log_complement()
        if not others:
            return positive
        above = (reduce(Jet.log_add, others) - positive).log_complement()
        if (above.value > -7).all():
            return positive + above
        # One minus a probability near 1 has lost its digits. The masses of so thin a tail fall quickly, so
        # they are added up instead, wherever the last of them is negligible.
        masses = self._log_masses(eta, self.cut + 1, self.cut + 1 + _TAIL_TERMS)
        summed = reduce(Jet.log_add, masses)
        return summed.where(masses[-1].value < summed.value - 25, positive + above)

    def start(self, endog: FloatArray, weights: FloatArray | None) -> list[FloatArray]:
        return self.base.start(endog, None)

    def own_predictor(self, endog: FloatArray, weights: FloatArray | None) -> FloatArray:
        # The least count that can be seen grows ever more likely as the mean falls.
        return np.where(endog > self.cut + 1, super().own_predictor(endog, weights), _LOG_OF_A_TINY_MEAN)

    def mean(self, eta: Predictors) -> FloatArray:
        jets = [Jet(values) for values in eta]
        masses = self._log_masses(jets, 0, self.cut + 1)
        below = sum(count * np.exp(mass.value) for count, mass in enumerate(masses))
        return np.asarray((self.base.mean(eta) - below) * np.exp(-self._log_tail(jets).value))

    def sample(self, eta: Predictors, weights: FloatArray | None, rng: np.random.Generator) -> FloatArray:
        counts = self.base.sample(eta, None, rng)
        low = counts <= self.cut
        predictors = [np.broadcast_to(values, low.shape)[low] for values in eta]
        counts[low] = sample_by_inversion(self, predictors, self.cut + 1, rng)
        return counts


class TruncatedPoissonResults(counts.DeltaPrediction, truncated_model.TruncatedLFPoissonResults):  # type: ignore[misc]
    """The results of a truncated Poisson model."""


class TruncatedDispersedResults(counts.DeltaPrediction, truncated_model.TruncatedNegativeBinomialResults):  # type: ignore[misc]
    """The results of a truncated model that has a dispersion."""

    def _check_differentiable(self, which: str) -> None:
        # Near the Poisson limit, SciPy's negative binomial probabilities keep too few digits.
        model = self.model
        is_negative_binomial = isinstance(model, truncated_model.TruncatedLFNegativeBinomialP)
        needs_chances = which in ("prob", "prob-base", "var") or (which == "mean" and model.trunc > 0)
        if is_negative_binomial and needs_chances and self.params[-1] < _POISSON_ALPHA:
            raise AicextError(
                "alpha is 0 to within rounding, which hides the errors of these predictions. The fit is "
                "that of TruncatedLFPoisson: use that class."
            )


class TruncatedAdapter(CountAdapter):
    """A truncation of −1 leaves the counts as they are."""

    def specification(self, model: Model) -> Specification:
        keywords = {"truncation": model.trunc, "exposure": getattr(model, "exposure", None)}
        return Specification.of(model, **keywords, **counts.count_keywords(model))

    def check_support(self, spec: Specification) -> None:
        if spec.keywords.get("exposure") is not None:
            raise AicextError(
                f"statsmodels' {spec.model_class.__name__} takes the log of exposure twice. "
                "Give its log as offset= instead."
            )
        cut, way_out = spec.setting("truncation"), "Drop those rows, or use a hurdle model."
        checks.check_response(spec, spec.response > cut, f"counts above the truncation at {cut}", way_out)

    def parameter_map(self, spec: Specification) -> ParameterMap:
        base, cut = super().parameter_map(spec), spec.setting("truncation")
        return replace(base, density=Truncated(base.density, cut)) if cut >= 0 else base

    def predict(
        self, result: Result, params: FloatArray, exog: FloatArray, row_values: Mapping[str, FloatArray]
    ) -> FloatArray:
        # statsmodels' own means are wrong for p = 1, and too rough to differentiate where alpha is near 0.
        return self.map_of(result.model).means(params, exog, row_values)

    def result_without_fit(self, model: Model, params: FloatArray) -> Result:
        _compat.mend_chance_of_a_positive_count(model)
        model.result_class = TruncatedDispersedResults if model.k_extra else TruncatedPoissonResults
        return super().result_without_fit(model, params)

    def observations_of(self, spec: Specification, regression: Regression) -> Observations:
        if spec.model is None:
            return super().observations_of(spec, regression)
        # statsmodels has dropped the rows that it truncates, but not their labels.
        given = spec.model.data.endog
        return checks.observed(spec, given, "mass", used=given > spec.model.trunc)


register(truncated_model.TruncatedLFPoisson, TruncatedAdapter(counts.poisson))
register(truncated_model.TruncatedLFNegativeBinomialP, TruncatedAdapter(counts.negative_binomial_p))
register(truncated_model.TruncatedLFGeneralizedPoisson, TruncatedAdapter(counts.generalized_poisson))
