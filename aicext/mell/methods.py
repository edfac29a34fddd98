"""The estimators by name, and their remarks in words. A new estimator is one file and one line here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.types import BoolArray, FloatArray, IntArray, Result
from aicext.errors import AicextError, check_choice, listing
from aicext.mell import eic, leave_out, parametric, takeuchi
from aicext.mell.levels import rare_levels
from aicext.mell.linear import Residuals
from aicext.mell.units import BiasEstimate, FitWithUnits, ResamplingOptions, Units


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
    is_criterion : bool
        Whether ``criterion=`` accepts its name, and then ranks by −2 (llf − bias).
    small_samples : bool
        Whether it allows for the extra bias of a small sample, as AICc does.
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
    is_criterion: bool = True
    small_samples: bool = True
    nonnegative: bool = False
    predicts: bool = False
    draws: bool = False
    clusters: bool = True

    def check(self, units: Units) -> None:
        """Refuse units that it would ignore."""
        if units.clusters is not None and not self.clusters:
            ignored = "sampling weights" if units.sampled else "clusters"
            raise AicextError(
                f'"{self.name}" draws independent rows from the model, so it cannot allow for the {ignored}. '
                'Use "loo", "tic" or "eic".'
            )

    def way_out(self, result: Result, units: Units) -> str:
        """Say what to try where it has no estimate."""
        usable = (name for name in self.instead if name != "parametric" or parametric.serves(result, units))
        others = " or ".join(f'"{name}"' for name in usable)
        return f"Try {others}, or a smaller model." if others else "Try a smaller model."

    def estimate(self, case: FitWithUnits, draws: ResamplingOptions) -> BiasEstimate:
        """Run it. What is not finite is the estimator's to judge, so NumPy keeps quiet."""
        with np.errstate(all="ignore"):
            return self.run(case, draws)

    def remarks(
        self, estimate: BiasEstimate, result: Callable[[], Result], units: Units, labels: pd.Index[Any] | None
    ) -> list[str]:
        """Put into sentences why an estimate is missing, or what is doubtful about it."""
        if estimate.reason:
            fitted = result()
            rare = rare_levels(fitted, units)
            return [f"No estimate, because {estimate.reason}.{rare} {self.way_out(fitted, units)}"]
        remarks = list(estimate.doubts)
        if estimate.approximated is not None:
            remarks.append(
                f"For {named_rows(estimate.approximated, labels)} the other {units.word}s give no finite "
                "prediction, as when they are separated, so a finite approximation stands in."
            )
        if remarks and estimate.n_failed:
            remarks[-1] += rare_levels(result(), units)
        return remarks


ROWS_INDEPENDENT = "Rows are assumed independent. If they come in groups, give cluster=."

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
            small_samples=False,
            nonnegative=True,
        ),
        BiasMethod("eic", "EIC (bootstrap)", eic.estimate, instead=("loo", "parametric"), draws=True),
        BiasMethod(
            "parametric",
            "parametric bootstrap",
            parametric.estimate,
            instead=("loo",),
            is_criterion=False,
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


def independence(units: Units) -> str:
    """Say what the estimates take to be independent."""
    if units.by_row:
        return ROWS_INDEPENDENT
    return f"The {units.count:,} clusters are assumed independent, not the rows within them."


def left_out(unscored: BoolArray, units: Units, labels: pd.Index[Any] | None, of_rivals: bool) -> str:
    """Count and name the rows that "loo" does not score."""
    return (
        f'"loo" leaves out {named_rows(np.flatnonzero(unscored), labels)}'
        f"{' for every candidate' if of_rivals else ''}, which no other {units.word} can predict, as with "
        "the only one of a factor's level. To keep them, merge rare levels."
    )


def named_rows(rows: IntArray, labels: pd.Index[Any] | None) -> str:
    """Count some rows and name the first few, by label or else by position."""
    names = listing(rows if labels is None else labels[rows], most=10)
    return f"{rows.size:,} {'row' if rows.size == 1 else 'rows'} ({names})"
