"""The winners' coefficients over resamples, and percentile intervals from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from aicext._types import FloatArray
from aicext.inference.pooling import Pool, split_equation
from aicext.inference.regressors import Regressors
from aicext.inference.reselection import Coefficients, Winner
from aicext.problem import Problem

_RUNAWAY = 50
_FEWEST = 20


@dataclass(frozen=True)
class Draws:
    """One row of coefficients for each resample that had a winner.

    Attributes
    ----------
    table : DataFrame
        0 where the winner lacks a coefficient, NaN where the resample cannot identify it, and infinite
        where separation sends it there.
    refusal : str or None
        Why there are no coefficients at all.
    doubts : dict
        Why the winners' values of a coefficient estimate different things.
    """

    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    refusal: str | None = None
    doubts: dict[str, str] = field(default_factory=dict)


def pooled(problem: Problem, winners: Sequence[Winner], found: Sequence[Coefficients | None]) -> Draws:
    """Line up the coefficients of the resamples' winners."""
    parts = problem.parts
    pool = Pool.of(
        (part, np.array([winner.mask for winner in winners if winner.part == place]))
        for place, part in enumerate(parts)
    )
    if pool.refusal:
        return Draws(refusal=pool.refusal.replace("averaged", "pooled"))
    columns = _candidate_columns(problem, pool)
    held = [
        pool.rename(parts[winner.part], each.names) if each else []
        for winner, each in zip(winners, found, strict=True)
    ]
    seen = dict.fromkeys(name for names in held for name in names)
    # Where each label has its own equation, a column's name alone is no coefficient.
    labelled = any(split_equation(name, columns)[0] for name in seen)
    names = pd.Index(list(seen if labelled else columns | seen), dtype=object)
    column_of = pd.Index([split_equation(name, columns)[1] for name in names], dtype=object)
    params, se = np.zeros((len(winners), len(names))), np.full((len(winners), len(names)), np.nan)
    place_of = {name: place for place, name in enumerate(names)}
    for row, (winner, each, own) in enumerate(zip(winners, found, held, strict=True)):
        if each is None:
            params[row] = np.nan
            continue
        places = [place_of[name] for name in own]
        params[row, places], se[row, places] = each.params, each.se
        if each.unidentified:
            params[row, column_of.isin(pool.rename(parts[winner.part], each.unidentified))] = np.nan
    _send_to_infinity(params, se, np.array([winner.separated for winner in winners]))
    doubts = pool.doubts(names)
    params[:, names.isin(doubts)] = np.nan
    return Draws(pd.DataFrame(params, columns=list(names)), None, doubts)


def _candidate_columns(problem: Problem, pool: Pool) -> dict[str, None]:
    """Name the columns that any candidate holds, chosen or not."""
    names: dict[str, None] = {}
    for part in problem.parts:
        regressors = Regressors(part)
        used = regressors.used(part.search.widest(part.scorer(problem.criterion)))
        names |= dict.fromkeys(pool.rename(part, [regressors.names[column] for column in used]))
    return names | dict.fromkeys(pool.names)


def _send_to_infinity(params: FloatArray, se: FloatArray, separated: np.ndarray) -> None:
    """Under separation an optimiser stops at an arbitrary value, and only a vast standard error shows which."""
    if separated.any():
        usual = pd.DataFrame(se[~separated]).median().to_numpy()
        bounded = np.isfinite(usual) & (se <= _RUNAWAY * usual) | np.isnan(usual) & (
            se <= _RUNAWAY * np.abs(params)
        )
        runaway = separated[:, None] & ~bounded & (np.nan_to_num(params) != 0)
        params[runaway] *= np.inf


def percentiles(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Return the central interval of each column's values, or NaN where it has too few."""
    bounds = np.full((table.shape[1], 2), np.nan)
    for place, column in enumerate(table.to_numpy().T):
        values = column[~np.isnan(column)]
        if values.size >= min(_FEWEST, len(table)):
            outer = (
                np.quantile(values, alpha / 2, method="lower"),
                np.quantile(values, 1 - alpha / 2, method="higher"),
            )
            with np.errstate(invalid="ignore"):
                between = np.quantile(values, [alpha / 2, 1 - alpha / 2])
            bounds[place] = np.where(np.isfinite(between), between, outer)
    return pd.DataFrame(bounds, index=table.columns)
