"""Survival curves averaged over candidates.

Each model gives its own curve, from its own baseline hazard or family, and only then are they averaged.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from statsmodels.genmod.families import links

from aicext._utils.types import FloatArray
from aicext.design import Header, numbers
from aicext.engines.regressors import Regressors
from aicext.errors import AicextError
from aicext.families.adapter.protocol import UNIT
from aicext.inference.members import AveragedModels
from aicext.inference.prediction.averaged import warn_of_aliasing
from aicext.inference.prediction.mixture import Mixture
from aicext.inference.prediction.new_rows import NewRows, RowValues
from aicext.inference.prediction.predictors import ResultPredictor
from aicext.inference.prediction.quantity import GroupQuantity, Quantity
from aicext.inference.prediction.results import AveragedPrediction

_NEGLIGIBLE_WEIGHT = 1e-10  # Of all the members that are left out, together.


def averaged_survival(
    members: Sequence[AveragedModels], new: Any, times: ArrayLike, given: Mapping[str, RowValues]
) -> AveragedPrediction:
    """Return the chance that each new row survives each time. `given` has its offset and strata."""
    at = numbers(np.atleast_1d(times), "times")
    if at.ndim != 1 or not (np.isfinite(at) & (at >= 0)).all():
        raise AicextError("times must be a list of finite numbers, none of them negative.")
    if new is None:
        raise AicextError("Give the rows whose curves you want, as a DataFrame.")
    rows = NewRows.of(new, {"offset": given["offset"]}, [each.regressors for each in members])
    mixture, known = Mixture.empty(len(rows), at.size), np.ones(len(rows), dtype=bool)
    estimable = known.copy()
    for each in members if len(rows) else ():
        regressors, candidates = each.regressors, each.group.candidates
        quantity = GroupQuantity(Quantity.of_rows(rows), regressors, each.columns)
        columns, strata = quantity.read(rows), _strata(regressors, rows, given["strata"])
        complete = quantity.complete & (True if strata is None else pd.notna(strata))
        known &= complete
        estimable &= ResultPredictor(each).estimable(quantity) | ~complete
        used = np.flatnonzero(complete)
        columns = columns.take(used)
        row_values = columns.row_values | ({} if strata is None else {"strata": strata[used]})
        names = pd.Index([regressors.names[column] for column in each.columns])
        for place in np.flatnonzero(each.weights > _NEGLIGIBLE_WEIGHT / len(each.ranking)):
            curves = candidates.survival_curves(each.masks[place])
            exog = columns.exog[:, names.get_indexer(pd.Index(curves.columns))]
            hazard, variance = np.full((2, 1, len(rows), at.size), np.nan)
            with np.errstate(all="ignore"):
                hazard[0, used], variance[0, used] = curves.cumulative_hazard(exog, at, row_values)
                survival = np.exp(-hazard)
                variance = np.where(survival == 0, 0, variance * survival**2) * each.overdispersion
            mixture.add(slice(None), Mixture.of(each.weights[[place]], np.ones(1), survival, variance))
    warn_of_aliasing(estimable)
    mean: FloatArray = np.where((known & estimable)[:, None], mixture.mean, np.nan).ravel()
    se = np.where(np.isnan(mean), np.nan, np.sqrt(mixture.between + mixture.within).ravel())
    labels = pd.MultiIndex.from_product([rows.index.to_flat_index(), at], names=[rows.index.name, "time"])
    return AveragedPrediction(mean, se, se, None, labels, UNIT, links.LogLog())


def _strata(regressors: Regressors, rows: NewRows, given: RowValues) -> np.ndarray | None:
    """Return each new row's stratum: as given, or else as the formula has it. None if there are no strata."""
    candidates, frame = regressors.candidates, rows.frame
    assert frame is not None
    if given is None:
        strata = candidates.new_strata(frame)
        if (
            strata is None
            and candidates.design is None
            and getattr(candidates.model, "strata", None) is not None
        ):
            raise AicextError(
                "A model was fitted with strata. Pass strata=, as a column's name or as labels."
            )
        return strata
    if isinstance(given, str):
        given = frame[Header(frame.columns).label(given)]
    elif isinstance(given, pd.Series):
        given = given.reindex(frame.index)
    if np.shape(given) not in ((), (len(frame),)):
        raise AicextError(f"strata= needs a label for each of the {len(frame):,} new rows.")
    return np.broadcast_to(np.asarray(given, dtype=object), len(frame))
