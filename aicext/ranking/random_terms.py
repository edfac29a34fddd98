"""The model of a formula with random terms: a `MixedModel` around the one that the keywords name."""

from dataclasses import replace

from aicext.design import Response
from aicext.engines.spec import ModelSpec
from aicext.errors import AicextError
from aicext.families.adapter import adapter_for
from aicext.families.mixed.adapter import RandomEffectsAdapter


def has_random_terms(response: Response) -> bool:
    """Tell whether the formulas of a response have random terms."""
    return any(part.random for part in response.parts)


def with_random_terms(spec: ModelSpec, response: Response) -> ModelSpec:
    """Return the model of a formula in a table where some formulas have random terms."""
    if not has_random_terms(response):
        # The rivals' approximation is given to the whole call, and this model needs none.
        keywords = {name: value for name, value in spec.model_kwargs.items() if name != "quadrature"}
        return replace(spec, model_kwargs=keywords)
    if len(response.parts) > 1:
        raise AicextError(
            "Survival models take no random terms. For rows in groups use strata(g), or give cluster=."
        )
    from aicext.models.mixed import MixedModel

    if issubclass(spec.model, MixedModel):
        return spec
    if "groups" in spec.aligned:
        raise AicextError("The groups are given both by a random term and by groups=. Leave groups= out.")
    # A class that has random effects of its own is the linear model, given those of the formula.
    conditional = {} if isinstance(adapter_for(spec.model), RandomEffectsAdapter) else {"model": spec.model}
    return replace(spec, model=MixedModel, model_kwargs={**conditional, **spec.model_kwargs})
