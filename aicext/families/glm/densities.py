"""The densities of statsmodels' GLM families, with any link."""

from typing import Any, TypeAlias

from statsmodels.genmod import families

from aicext.errors import AicextError
from aicext.families.glm.amounts import Gamma, InverseGaussian, LinkedGaussian
from aicext.families.glm.counts import Binomial, NegativeBinomial, Poisson
from aicext.families.glm.density import Expanded, GlmDensity

__all__ = [
    "Binomial",
    "Expanded",
    "Gamma",
    "GlmDensity",
    "InverseGaussian",
    "LinkedGaussian",
    "NegativeBinomial",
    "Poisson",
    "density_of",
]

Family: TypeAlias = Any

_DENSITIES: dict[type, type[GlmDensity]] = {
    families.Binomial: Binomial,
    families.Poisson: Poisson,
    families.Gamma: Gamma,
    families.InverseGaussian: InverseGaussian,
    families.Gaussian: LinkedGaussian,
}


def density_of(family: Family) -> GlmDensity:
    """Return the density of a statsmodels family, with its link. Tweedie's is elsewhere."""
    if type(family) is families.NegativeBinomial:
        return NegativeBinomial(family.link, float(family.alpha))
    if type(family) not in _DENSITIES:
        raise AicextError(
            f"The likelihood of the family {type(family).__name__} is not known. "
            "Use one of statsmodels' own families."
        )
    return _DENSITIES[type(family)](family.link)
