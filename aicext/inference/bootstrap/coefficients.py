"""The winners' coefficients over resamples, and percentile intervals from them.

A winner that lacks a term estimates its coefficient as 0, so the intervals allow for the selection itself
(Buckland, Burnham and Augustin, 1997, Model selection: an integral part of inference).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import cast

import numpy as np
import pandas as pd

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.design import Design
from aicext.engines.engine import Engine
from aicext.families.adapter.coefficient_names import split_equation
from aicext.inference.aliasing import dependent
from aicext.inference.alignment import CoefficientAlignment
from aicext.inference.bootstrap.reselection import Winner
from aicext.ranking.group import CandidateGroup
from aicext.ranking.problem import Problem

_INFINITE_SE = 50
_FEWEST = 20  # resamples for an interval
FITTED_ELSEWHERE = (
    "The coefficients of a result that was fitted elsewhere cannot be resampled. "
    "Give compare the formulas and the data instead."
)


@dataclass(frozen=True)
class WinnerCoefficients:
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
class CoefficientEstimator:
    """Estimates the coefficients of one group's winners."""

    group: CandidateGroup
    _names: dict[bytes, list[str]] = field(default_factory=dict)

    def __call__(self, winner: Winner, common_counts: FloatArray) -> WinnerCoefficients | None:
        """Return None if no coefficient has its usual meaning, as when the resample lacks an outcome."""
        counts = self.group.own_order(common_counts)
        if self._outcome_codes is not None and not np.bincount(self._outcome_codes, counts).all():
            return None
        unidentified = [] if winner.intact else self._unidentified(winner, counts)
        if winner.params is not None and self._equations:
            names = [start + name for start in self._equations for name in self._column_names(winner.mask)]
            return WinnerCoefficients(names, winner.params[: len(names)], unidentified)
        estimates = self.group.candidates.estimates(winner.mask[None], counts).distinct()
        if np.isnan(estimates.df_resid[0]):
            return None
        held = np.flatnonzero(estimates.held[0])
        names, params = [estimates.names[place] for place in held], estimates.params[0, held]
        if winner.separated:
            infinite = self._infinite(names, estimates.cov[0, held, held]) & (params != 0)
            params = np.where(infinite, np.copysign(np.inf, params), params)
        return WinnerCoefficients(names, params, unidentified)

    @cached_property
    def _design(self) -> Design:
        assert self.group.candidates.design is not None
        return self.group.candidates.design

    @cached_property
    def _equations(self) -> list[str]:
        """What stands before a column's name in each equation of `Winner.params`.

        It is empty if the model has other coefficients too, as a zero part has, which only a result names.
        """
        fits = self.group.candidates
        if fits.link is not None:
            return [""]
        names = fits.estimates(fits.code(np.ones((1, len(fits.terms)), dtype=bool))).names
        columns = dict.fromkeys(self._design.column_names)
        pieces = [split_equation(name, columns) for name in names]
        starts, outcomes = list(dict.fromkeys(start for start, _ in pieces)), fits.regressors().outcomes
        expected = all(starts) and len(starts) == len(outcomes) - 1 if outcomes else starts == [""]
        return starts if expected and all(column in columns for _, column in pieces) else []

    def _column_names(self, mask: BoolArray) -> list[str]:
        if (key := mask.tobytes()) not in self._names:
            columns = np.flatnonzero(self._design.column_masks(mask))
            self._names[key] = [self._design.column_names[column] for column in columns]
        return self._names[key]

    def _infinite(self, names: Sequence[str], variances: FloatArray) -> BoolArray:
        """Tell which coefficients of a separated fit are really infinite.

        The fit stops at an arbitrary value, and only a vast standard error shows it. Such models have a
        predictor without units, so the error times its column's spread has none, and one limit serves.
        """
        spread = self._design.exog().std(axis=0)
        spreads = dict(zip(self._design.column_names, np.where(spread > 0, spread, 1.0), strict=True))
        scales = np.array([spreads.get(split_equation(name, spreads)[1], 1.0) for name in names])
        return np.asarray(~(np.abs(variances) * scales**2 < _INFINITE_SE**2))

    @cached_property
    def _outcome_codes(self) -> IntArray | None:
        """Each row's label, if the coefficients compare each label of the response with another."""
        fits = self.group.candidates
        if not fits.regressors().outcomes:
            return None
        return np.unique(fits.observations.response, return_inverse=True)[1]

    @cached_property
    def _dependent_in_data(self) -> BoolArray:
        return dependent(self._factor(None))

    def _factor(self, counts: FloatArray | None) -> QRFactor:
        return cast(Engine, self.group.candidates).factor(np.arange(len(self._design.column_names)), counts)

    def _unidentified(self, winner: Winner, counts: FloatArray) -> list[str]:
        """Name the columns that have become dependent on others in a resample, held by the winner or not.

        A term that has lost its rows cannot win, so its absence says nothing of its coefficient.
        """
        design = self._design
        enough_rows = np.count_nonzero(counts) > len(design.column_names)
        if enough_rows and winner.dependent is not None and winner.dependent.size == len(design.column_names):
            return [design.column_names[column] for column in np.flatnonzero(winner.dependent)]
        factor = self._factor(counts)
        if factor.independent().all():
            return []
        held = design.column_masks(winner.mask)
        if enough_rows:
            lost = dependent(factor) & ~self._dependent_in_data
        else:
            # With so few rows all columns depend on each other, so only those left constant are named.
            lost = ~factor.centred.any(axis=0) & (np.ptp(design.exog(), axis=0) > 0)
        lost[held] |= dependent(factor.take(held))
        return [design.column_names[column] for column in np.flatnonzero(lost)]


@dataclass(frozen=True)
class PooledCoefficients:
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


def pooled(
    problem: Problem, winners: Sequence[Winner], found: Sequence[WinnerCoefficients | None]
) -> PooledCoefficients:
    """Line up the coefficients of the resamples' winners."""
    groups = problem.groups
    alignment = CoefficientAlignment.of(
        (group, np.array([winner.mask for winner in winners if winner.group == place]))
        for place, group in enumerate(groups)
    )
    if alignment.refusal:
        return PooledCoefficients(refusal=alignment.refusal.replace("averaged", "pooled"))
    columns = _candidate_columns(problem, alignment)
    # The same few models win again and again.
    rename = cache(lambda group, names: alignment.rename(groups[group], names))
    held = [
        rename(winner.group, tuple(each.names)) if each else []
        for winner, each in zip(winners, found, strict=True)
    ]
    seen = dict.fromkeys(name for names in held for name in names)
    # Where each label has its own equation, a column's name alone is no coefficient.
    labelled = any(split_equation(name, columns)[0] for name in seen)
    # A column that winners hold without a coefficient is the intercept of an ordered model.
    plain = {name: None for name in columns if name in seen or name not in alignment.names}
    names = pd.Index(list(seen if labelled else plain | seen), dtype=object)
    column_of = pd.Index([split_equation(name, columns)[1] for name in names], dtype=object)
    params = np.zeros((len(winners), len(names)))
    place_of = {name: place for place, name in enumerate(names)}
    named = cache(lambda group, names: column_of.isin(rename(group, names)))
    for row, (winner, each, own) in enumerate(zip(winners, found, held, strict=True)):
        if each is None:
            params[row] = np.nan
            continue
        params[row, [place_of[name] for name in own]] = each.params
        if each.unidentified:
            params[row, named(winner.group, tuple(each.unidentified))] = np.nan
    doubts = alignment.doubts(names)
    params[:, names.isin(doubts)] = np.nan
    return PooledCoefficients(pd.DataFrame(params, columns=list(names)), None, doubts)


def _candidate_columns(problem: Problem, alignment: CoefficientAlignment) -> dict[str, None]:
    """Name the columns that any candidate holds, chosen or not."""
    names: dict[str, None] = {}
    for group in problem.groups:
        regressors = group.regressors
        used = regressors.used(group.search.widest(group.scorer(problem.criterion)))
        names |= dict.fromkeys(alignment.rename(group, [regressors.names[column] for column in used]))
    return names | dict.fromkeys(alignment.names)


def percentiles(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Return the central interval of each column's values, or NaN where it has too few."""
    bounds = np.full((table.shape[1], 2), np.nan)
    for place, column in enumerate(table.to_numpy().T):
        values = column[~np.isnan(column)]
        if values.size and values.size >= min(_FEWEST, len(table)):
            # Interpolating beside an infinite value gives NaN, so the outer neighbour is taken there.
            outer = (
                np.quantile(values, alpha / 2, method="lower"),
                np.quantile(values, 1 - alpha / 2, method="higher"),
            )
            with np.errstate(invalid="ignore"):
                between = np.quantile(values, [alpha / 2, 1 - alpha / 2])
            bounds[place] = np.where(np.isfinite(between), between, outer)
    return pd.DataFrame(bounds, index=table.columns)
