"""Tables of numbers as tables of text, for a `Report`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from aicext._utils.types import Result


def coefficient_table(fit: Result, names: Sequence[str], alpha: float) -> pd.DataFrame:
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
    return pd.DataFrame({"parameter": names, **cells})
