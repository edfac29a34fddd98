"""Notice at once that a model's effects are nested in the clusters that a bias estimate leaves out.

With a dummy for each person and the persons as clusters, the other clusters know nothing of the one that is
left out. No estimator that compares clusters has a value then, but each would take many fits to find it out.
"""

import numpy as np

from aicext._utils.dummies import in_one_unit
from aicext._utils.matrices import unique_rows
from aicext._utils.types import BoolArray, IntArray
from aicext.display.labels import term_of
from aicext.engines.regressors import Regressors
from aicext.errors import listing
from aicext.mell.candidates import Candidates
from aicext.mell.units import BiasEstimate, Units

_WAY_OUT = (
    "To measure predictions for further rows of the same levels, take units that cut across the levels: give "
    "periods or single rows as cluster=. For new levels, make the term a random one, or leave it out."
)


def nested_effects(candidates: Candidates, masks: BoolArray, units: Units) -> dict[int, BiasEstimate]:
    """Say, by position, why there is no estimate for candidates in which most units have their own effect."""
    if units.by_row or len(masks) == 0:
        return {}
    regressors = candidates.candidate_set.regressors(candidates.rows)
    nested = nested_columns(regressors, masks, units)
    # Many candidates share their nested columns, which are slow to name.
    distinct = {id(columns): columns for columns in nested.values()}
    reasons = {
        key: _missing(terms_of(regressors, columns, units), units) for key, columns in distinct.items()
    }
    return {place: reasons[id(columns)] for place, columns in nested.items()}


def nested_columns(regressors: Regressors, masks: BoolArray, units: Units) -> dict[int, IntArray]:
    """Return, by position, the columns that give most units their own effect; none for absorbed effects."""
    if nested_factors(regressors, units):
        return dict.fromkeys(range(len(masks)), np.zeros(0, dtype=np.intp))
    columns = regressors.used(masks)
    present = regressors.exog(columns) != 0
    # Most columns have more rows than any unit has, and need no closer look.
    rare = np.flatnonzero(present.sum(axis=0) <= np.bincount(units.codes).max())
    rows, places = present[:, rare].nonzero()
    own = rare[in_one_unit(places, units.codes[rows], rare.size)]
    patterns, pattern_of_mask = unique_rows(regressors.held(masks)[:, columns[own]])
    found: dict[int, IntArray] = {}
    for place, held in enumerate(patterns):
        if _is_most(present[:, own[held]].any(axis=1), units):
            found |= dict.fromkeys(np.flatnonzero(pattern_of_mask == place).tolist(), columns[own[held]])
    return found


def nested_factors(regressors: Regressors, units: Units) -> dict[str, IntArray]:
    """Return the absorbed factors that give most units their own effect, each with its levels' places."""
    if regressors.absorbed is None:
        return {}
    levels = regressors.absorbed.levels()
    nested = levels.nested_in(units.codes)
    return {
        factor.name: np.unique(places)
        for factor, places in zip(regressors.absorbed.factors, levels.places, strict=True)
        if _is_most(nested[places], units)
    }


def terms_of(regressors: Regressors, columns: IntArray, units: Units) -> list[str]:
    """Name the terms of one candidate's `nested_columns`."""
    if not columns.size:
        return list(nested_factors(regressors, units))
    return list(dict.fromkeys(term_of(regressors.names[column]) for column in columns))


def _is_most(rows: BoolArray, units: Units) -> bool:
    return bool(units.freq @ rows > units.freq.sum() / 2 and units.count_among(rows) > units.count / 2)


def _missing(terms: list[str], units: Units) -> BiasEstimate:
    reason = (
        f"the effects of {listing(terms, 3)} are nested in the {units.word}s, so the other "
        f"{units.word}s say nothing of one that is left out"
    )
    return BiasEstimate(np.nan, np.nan, reason=reason, way_out=_WAY_OUT)
