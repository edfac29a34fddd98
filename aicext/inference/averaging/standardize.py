"""The units that put coefficients on a common footing: the standard deviations of their columns."""

from collections.abc import Sequence

import numpy as np

from aicext._utils.types import FloatArray
from aicext.errors import AicextError, listing
from aicext.families.adapter.coefficient_names import split_equation
from aicext.inference.alignment import CoefficientAlignment
from aicext.inference.members import AveragedModels

STANDARDIZED = (
    "Coefficients are per standard deviation of their column, in the response's own units. The intercept and "
    "columns of 0, 1 and -1, such as a factor's, are left as they are."
)


def units_of(
    names: Sequence[str], members: Sequence[AveragedModels], alignment: CoefficientAlignment
) -> FloatArray:
    """Return what to multiply each coefficient by. Rows count by their frequency or sampling weights."""
    units = {}
    for each in members:
        regressors, weights = each.regressors, each.regressors.frequencies()
        used = regressors.used(each.masks)
        common = alignment.rename(each.group, [regressors.names[column] for column in used])
        for name, values in zip(common, regressors.exog(used).T, strict=True):
            is_indicator = np.isin(values, (-1, 0, 1)).all() or not np.ptp(values)
            squares = weights @ (values - np.average(values, weights=weights)) ** 2
            units[name] = 1.0 if is_indicator else np.sqrt(squares / (weights.sum() - 1))
    columns = [split_equation(name, units)[1] for name in names]
    # Of a second part that was not given as a formula, only the intercept has a known column.
    if unknown := [
        name for name in columns if name not in units and not name.endswith(("const", "Intercept"))
    ]:
        raise AicextError(
            f"standardize=True knows no column for {listing(unknown)}. Give a second part as a formula, as "
            "in zero='~ z', or standardize the columns of the data before you fit."
        )
    return np.array([units.get(name, 1.0) for name in columns])
