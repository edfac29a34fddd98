"""One record for each estimator of the bias. A new estimator is one file and one entry in `METHODS`.

One that can rank a table also has an entry in `criteria.CRITERIA`, which names it.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aicext._utils.types import FloatArray
from aicext.errors import AicextError, check_choice
from aicext.mell import eic, leave_out, parametric, takeuchi
from aicext.mell.linear import Residuals
from aicext.mell.units import BiasEstimate, FitWithUnits, ResamplingOptions, Units


def _always(fit: FitWithUnits) -> bool:
    return True


@dataclass(frozen=True)
class BiasMethod:
    """All that the package knows of one estimator of the bias.

    Attributes
    ----------
    name, label : str
        What the user types, and what a figure's legend says.
    run : callable
        The estimator itself. Call it through `estimate`.
    instead : tuple of str
        The estimators to recommend where it has no estimate.
    of_linear : callable or None
        A closed form for many linear models whose units are rows. Where that gives NaN, `run` decides.
    applies : callable
        Whether it is worth recommending for a fit.
    nonnegative : bool
        Whether its estimate is never below 0, so that −2 llf bounds the criterion from below.
    predicts : bool
        Whether it predicts each unit from the others, and so needs rows that they can predict.
    draws : bool
        Whether it is random.
    clusters : bool
        Whether it allows for clusters and sampling weights.
    """

    name: str
    label: str
    run: Callable[[FitWithUnits, ResamplingOptions], BiasEstimate]
    instead: tuple[str, ...]
    of_linear: Callable[[Residuals, Units], FloatArray] | None = None
    applies: Callable[[FitWithUnits], bool] = _always
    nonnegative: bool = False
    predicts: bool = False
    draws: bool = False
    clusters: bool = True

    def check(self, units: Units) -> None:
        """Refuse units that it would ignore, or that are too few for it."""
        if self.clusters:
            units.check_several()
        if not (self.clusters or units.as_modelled):
            ignored = "sampling weights" if units.sampled else "clusters"
            raise AicextError(
                f'"{self.name}" draws independent rows from the model, so it cannot allow for the {ignored}. '
                'Use "loo", "tic" or "eic".'
            )

    def estimate(self, fit: FitWithUnits, options: ResamplingOptions) -> BiasEstimate:
        """Run the estimator. It judges for itself what is not finite, so NumPy's warnings are off."""
        if fit.k == 0:
            return BiasEstimate(0.0)
        with np.errstate(all="ignore"):
            return self.run(fit, options)

    def way_out(self, fit: FitWithUnits) -> str:
        """Say what to try where it has no estimate."""
        others = " or ".join(f'"{name}"' for name in self.instead if METHODS[name].applies(fit))
        return f"Try {others}, or a smaller model." if others else "Try a smaller model."


METHODS = {
    method.name: method
    for method in (
        BiasMethod(
            "loo",
            "leave-one-out",
            leave_out.estimate,
            instead=("parametric",),
            of_linear=leave_out.of_linear,
            predicts=True,
        ),
        BiasMethod(
            "tic",
            "TIC",
            takeuchi.estimate,
            instead=("loo", "parametric"),
            of_linear=takeuchi.of_linear,
            nonnegative=True,
        ),
        BiasMethod("eic", "EIC (bootstrap)", eic.estimate, instead=("loo", "parametric"), draws=True),
        BiasMethod(
            "parametric",
            "parametric bootstrap",
            parametric.estimate,
            instead=("loo",),
            applies=parametric.applies,
            draws=True,
            clusters=False,
        ),
    )
}


def method_named(name: str) -> BiasMethod:
    """Return an estimator, whatever the case of its name."""
    known = name.lower() if isinstance(name, str) else name
    check_choice("method", known, METHODS)
    return METHODS[known]
