"""statsmodels' Logit and Probit: a binomial GLM of one trial."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from statsmodels.discrete import discrete_model
from statsmodels.genmod.families import links

from aicext.families.adapter import checks
from aicext.families.adapter.parameter_map import MappedPredictor, ParameterMap, ParameterMapAdapter
from aicext.families.adapter.records import Observations
from aicext.families.adapter.registry import register
from aicext.families.adapter.specification import Specification
from aicext.families.glm import densities as glm
from aicext.families.glm.links import Link
from aicext.mle.regression import Regression


@dataclass(frozen=True)
class BinaryAdapter(ParameterMapAdapter):
    """A response of 0 and 1, whose probability has this link."""

    probability_link: Link

    def check_support(self, spec: Specification) -> None:
        way_out = (
            "Write a condition on the left, as in 'I(y > 1) ~ x'. For shares, use a Binomial GLM with their "
            "trials as var_weights, or BetaModel."
        )
        checks.check_response(spec, np.isin(spec.response, (0, 1)), "0 and 1", way_out)

    def parameter_map(self, spec: Specification) -> ParameterMap:
        return ParameterMap(
            glm.Binomial(self.probability_link), spec.response, [MappedPredictor.at(0, spec.design)]
        )

    def observations_of(self, spec: Specification, regression: Regression) -> Observations:
        return replace(super().observations_of(spec, regression), nominal=True)

    def link_of(self, spec: Specification) -> Link:
        return self.probability_link


register(discrete_model.Logit, BinaryAdapter(links.Logit()))
register(discrete_model.Probit, BinaryAdapter(links.Probit()))
