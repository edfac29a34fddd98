"""The densities of statsmodels' GLM families, with any link."""

from statsmodels.genmod import families

from aicext.errors import AicextError
from aicext.families.adapter.stock import check_family
from aicext.families.glm.amounts import Gamma, InverseGaussian, LinkedGaussian
from aicext.families.glm.counts import Binomial, NegativeBinomial, Poisson
from aicext.families.glm.density import GlmDensity
from aicext.families.glm.tweedie import Tweedie

__all__ = [
    "Binomial",
    "Gamma",
    "GlmDensity",
    "InverseGaussian",
    "LinkedGaussian",
    "NegativeBinomial",
    "Poisson",
    "density_of",
]

_DENSITIES: dict[type, type[GlmDensity]] = {
    families.Binomial: Binomial,
    families.Poisson: Poisson,
    families.Gamma: Gamma,
    families.InverseGaussian: InverseGaussian,
    families.Gaussian: LinkedGaussian,
}


def density_of(family: families.Family) -> GlmDensity:
    """Return the density of a statsmodels family, with its link, or refuse a family that has none."""
    check_family(family)
    if isinstance(family, families.NegativeBinomial):
        return NegativeBinomial(family.link, float(family.alpha))
    if not isinstance(family, families.Tweedie):
        return _DENSITIES[type(family)](family.link)
    if not 1 < family.var_power < 2:
        raise AicextError(
            f"The Tweedie likelihood is known for 1 < var_power < 2, not {family.var_power:g}. "
            "The powers 0, 1, 2 and 3 are the Gaussian, Poisson, Gamma and InverseGaussian families."
        )
    return Tweedie(family.link, float(family.var_power))
