"""The winners' coefficients over resamples, and percentile intervals from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.protocol import Engine
from aicext.inference.alignment import CoefficientAlignment, split_equation
from aicext.inference.bootstrap.reselection import Winner
from aicext.inference.regressors import Regressors, dependent, distinct
from aicext.ranking.problem import CandidateGroup, Problem

_RUNAWAY = 50
_FEWEST = 20


@dataclass(frozen=True)
class Coefficients:
    """A winner's coefficients on one resample.

    Attributes
    ----------
    names, params
        Of the coefficients that the winner holds.
    unidentified : sequence of str
        The columns, held or not, whose coefficients the resample cannot tell, or which mean something
        else in it, as all of a factor's do once its reference level is gone.
    """

    names: Sequence[str]
    params: FloatArray
    unidentified: Sequence[str]


@dataclass(frozen=True, eq=False)
class Estimator:
    """Estimates the coefficients of one part's winners."""

    part: CandidateGroup
    engine: Engine

    def __call__(self, winner: Winner, common_counts: FloatArray) -> Coefficients | None:
        """Return None if no coefficient has its usual meaning."""
        mask, counts = winner.mask, self.part.own_order(common_counts)
        if self._outcome_codes is not None and not np.bincount(self._outcome_codes, counts).all():
            return None
        unidentified = [] if winner.intact else self._unidentified(mask, counts)
        if winner.params is not None and self._outcome_codes is None:
            subject = self.engine.subject
            names = [subject.design.column_names[column] for column in subject.columns(mask)]
            return Coefficients(names, winner.params[: len(names)], unidentified)
        estimates = distinct(self.engine.estimates(mask[None], counts))
        if np.isnan(estimates.df_resid[0]):
            return None
        held = np.flatnonzero(estimates.held[0])
        names, params = [estimates.names[place] for place in held], estimates.params[0, held]
        if winner.separated:
            runaway = self._runaway(names, estimates.cov[0, held, held]) & (params != 0)
            params = np.where(runaway, np.copysign(np.inf, params), params)
        return Coefficients(names, params, unidentified)

    def _runaway(self, names: Sequence[str], variances: FloatArray) -> BoolArray:
        """Under separation a fit stops at an arbitrary value, and only a vast variance shows where.

        Such models have a predictor without units, so the error of a coefficient times its column's
        spread has none either.
        """
        design = self.engine.subject.design
        spread = design.exog().std(axis=0)
        spreads = dict(zip(design.column_names, np.where(spread > 0, spread, 1.0), strict=True))
        scales = np.array([spreads.get(split_equation(name, spreads)[1], 1.0) for name in names])
        return np.asarray(~(np.abs(variances) * scales**2 < _RUNAWAY**2))

    @cached_property
    def _outcome_codes(self) -> IntArray | None:
        """The labels of a response whose coefficients compare each label with another."""
        subject = self.engine.subject
        if not Regressors(self.part).outcomes:
            return None
        return np.unique(subject.design.endog(subject.response), return_inverse=True)[1]

    @cached_property
    def _dependent_in_data(self) -> BoolArray:
        return dependent(QRFactor.of(self.engine.subject.design.exog()))

    def _unidentified(self, mask: BoolArray, counts: FloatArray) -> list[str]:
        """A term that has lost its rows cannot win, and its absence says nothing of its coefficient."""
        design = self.engine.subject.design
        factor = QRFactor.of(design.exog(), counts)
        if factor.independent().all():
            return []
        held = design.column_masks(mask)
        if np.count_nonzero(counts) > held.size:
            lost = dependent(factor) & ~self._dependent_in_data
        else:
            # With so few rows all columns depend on each other, so only those left constant are blamed.
            lost = ~factor.centred.any(axis=0) & (np.ptp(design.exog(), axis=0) > 0)
        lost[held] |= dependent(factor.take(held))
        return [design.column_names[column] for column in np.flatnonzero(lost)]


@dataclass(frozen=True)
class Pooled:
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


def pooled(problem: Problem, winners: Sequence[Winner], found: Sequence[Coefficients | None]) -> Pooled:
    """Line up the coefficients of the resamples' winners."""
    parts = problem.parts
    pool = CoefficientAlignment.of(
        (part, np.array([winner.mask for winner in winners if winner.part == place]))
        for place, part in enumerate(parts)
    )
    if pool.refusal:
        return Pooled(refusal=pool.refusal.replace("averaged", "pooled"))
    columns = _candidate_columns(problem, pool)
    held = [
        pool.rename(parts[winner.part], each.names) if each else []
        for winner, each in zip(winners, found, strict=True)
    ]
    seen = dict.fromkeys(name for names in held for name in names)
    # Where each label has its own equation, a column's name alone is no coefficient.
    labelled = any(split_equation(name, columns)[0] for name in seen)
    # A column that winners hold without a coefficient is the intercept of an ordered model.
    plain = {name: None for name in columns if name in seen or name not in pool.names}
    names = pd.Index(list(seen if labelled else plain | seen), dtype=object)
    column_of = pd.Index([split_equation(name, columns)[1] for name in names], dtype=object)
    params = np.zeros((len(winners), len(names)))
    place_of = {name: place for place, name in enumerate(names)}
    for row, (winner, each, own) in enumerate(zip(winners, found, held, strict=True)):
        if each is None:
            params[row] = np.nan
            continue
        params[row, [place_of[name] for name in own]] = each.params
        if each.unidentified:
            params[row, column_of.isin(pool.rename(parts[winner.part], each.unidentified))] = np.nan
    doubts = pool.doubts(names)
    params[:, names.isin(doubts)] = np.nan
    return Pooled(pd.DataFrame(params, columns=list(names)), None, doubts)


def _candidate_columns(problem: Problem, pool: CoefficientAlignment) -> dict[str, None]:
    """Name the columns that any candidate holds, chosen or not."""
    names: dict[str, None] = {}
    for part in problem.parts:
        regressors = Regressors(part)
        used = regressors.used(part.search.widest(part.scorer(problem.criterion)))
        names |= dict.fromkeys(pool.rename(part, [regressors.names[column] for column in used]))
    return names | dict.fromkeys(pool.names)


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
