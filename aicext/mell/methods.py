"""The estimators by name, and their remarks in words. A new estimator is one file and one line here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from aicext._types import BoolArray, FloatArray, IntArray, Result
from aicext.errors import AicextError, check_choice, listing
from aicext.mell import leave_out, parametric, resampled, takeuchi
from aicext.mell.levels import rare_levels
from aicext.mell.linear import Residuals
from aicext.mell.units import Case, Draws, Estimate, Units


@dataclass(frozen=True)
class Method:
    """An estimator of the bias.

    Attributes
    ----------
    way_out : str
        What to use where it has no estimate.
    of_linear : callable or None
        A shortcut for many linear models by row, given how often each row counts. NaN means "ask `run`".
    predicts : bool
        Whether it scores each unit from the others, and so needs rows that they can predict.
    draws, copies, clusters : bool
        Whether it is random, takes single copies of rows, and allows for clusters.
    """

    name: str
    run: Callable[[Case, Draws], Estimate]
    way_out: str
    of_linear: Callable[[Residuals, FloatArray], FloatArray] | None = None
    predicts: bool = False
    draws: bool = False
    copies: bool = True
    clusters: bool = True

    def check(self, units: Units) -> None:
        """Refuse frequency weights that stand for no whole number of rows, if it needs them to."""
        whole_clusters = self.clusters and units.clusters is not None
        if self.copies and not whole_clusters and (units.freq % 1).any():
            raise AicextError(
                f'"{self.name}" works on single rows, so the frequency weights must be whole numbers. '
                'Use "tic", or give precision weights as var_weights= or weights=.'
            )

    def estimate(self, case: Case, draws: Draws) -> Estimate:
        """Run it. What is not finite is the estimator's to judge, so NumPy keeps quiet."""
        with np.errstate(all="ignore"):
            return self.run(case, draws)

    def remarks(
        self, estimate: Estimate, result: Callable[[], Result], units: Units, labels: pd.Index[Any] | None
    ) -> list[str]:
        """Put into sentences why an estimate is missing, or what is doubtful about it."""
        if estimate.reason:
            rare = rare_levels(result(), units)
            but = (
                ' But "parametric" ignores clusters.' if self.clusters and units.clusters is not None else ""
            )
            return [f"No estimate, because {estimate.reason}.{rare} {self.way_out}{but}"]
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
_PARAMETRIC = 'Use "parametric", which keeps the rows as they are, or a smaller model.'

METHODS = {
    method.name: method
    for method in (
        Method("loo", leave_out.estimate, _PARAMETRIC, leave_out.of_linear, predicts=True),
        Method("tic", takeuchi.estimate, 'Use "loo" or "parametric".', takeuchi.of_linear, copies=False),
        Method("eic", resampled.estimate, _PARAMETRIC, draws=True),
        Method(
            "parametric", parametric.estimate, 'Use "loo", or a smaller model.', draws=True, clusters=False
        ),
    )
}


def method_named(name: str) -> Method:
    """Return an estimator, whatever the case of its name."""
    known = name.lower() if isinstance(name, str) else name
    check_choice("method", known, METHODS)
    return METHODS[known]


def independence(methods: list[Method], units: Units) -> str:
    """Say what the estimates take to be independent."""
    ignoring = [f'"{method.name}"' for method in methods if not method.clusters]
    if units.clusters is None:
        return ROWS_INDEPENDENT
    if len(ignoring) == len(methods):
        return (
            f"Rows are assumed independent: {ignoring[0]} draws them from the model, whatever cluster= says."
        )
    but = f" {ignoring[0]} draws independent rows from the model all the same." if ignoring else ""
    return f"The {units.count:,} clusters are assumed independent, not the rows within them.{but}"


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
