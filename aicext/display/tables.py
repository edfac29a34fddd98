"""Tables of numbers as tables of text, for a `Report`."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from aicext._utils.types import Result
from aicext.display.report import Report

COEFFICIENT_COLUMNS = ("estimate", "se", "statistic", "pvalue", "ci_lower", "ci_upper")


def coefficient_report(
    title: str,
    facts: Mapping[str, str],
    fit: Result,
    names: Sequence[str],
    alpha: float,
    notes: Sequence[str] = (),
) -> Report:
    """Return a result's estimates, tests and intervals of level 1 − `alpha`, under statsmodels' headings."""
    letter, (lower, upper) = "t" if fit.use_t else "z", np.asarray(fit.conf_int(alpha)).T
    columns = {
        "coef": (fit.params, "#.5g"),
        "std err": (fit.bse, "#.4g"),
        letter: (fit.tvalues, ".3f"),
        f"P>|{letter}|": (fit.pvalues, ".3f"),
        f"[{alpha / 2:g}": (lower, "#.5g"),
        f"{1 - alpha / 2:g}]": (upper, "#.5g"),
    }
    cells = {head: [format(value, style) for value in values] for head, (values, style) in columns.items()}
    numbers = np.column_stack([values for values, _ in columns.values()])
    frame = pd.DataFrame(numbers, list(names), list(COEFFICIENT_COLUMNS))
    return Report(title, facts, {"parameter": names, **cells}, notes, ["parameter"], frame=frame)


def significant(value: float, digits: int) -> str:
    """Write a number to some significant digits, but with all of its whole part unless that is huge."""
    if 10 ** (digits - 1) <= abs(value) < 1e9:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}".removesuffix(".")
