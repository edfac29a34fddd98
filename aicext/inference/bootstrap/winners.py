"""Contrasts and effects under the winner of each resample, and percentile intervals from them.

A bootstrap keeps only the seeds of its resamples and which candidate won each. A winner is fitted to its
resample again when a quantity is asked for, which costs far less than the selection did.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray
from aicext.design import Portable
from aicext.engines.coefficients import estimates_of
from aicext.errors import AicextError, FitError, quiet, warn
from aicext.inference.aliasing import estimable
from aicext.inference.bootstrap.coefficients import FITTED_ELSEWHERE, percentiles
from aicext.inference.bootstrap.reselection import Winner
from aicext.inference.prediction.contrasts import COLUMNS
from aicext.inference.prediction.fits import Fits, LinkFits, ResultFits
from aicext.inference.prediction.linearized import Linearized
from aicext.inference.prediction.new_rows import RowColumns
from aicext.inference.prediction.quantity import GroupQuantity, Quantity
from aicext.inference.prediction.scale import CommonScale, GroupColumns, Scale
from aicext.mell.replicates import Task
from aicext.mell.resampling import draw_counts
from aicext.mell.units import Units
from aicext.ranking.problem import Problem

_MOST_VALUES = 1 << 26


@dataclass(frozen=True, eq=False)
class ResampledWinners(Portable):
    """The winner on the data, and those of the resamples.

    Attributes
    ----------
    winners : sequence of Winner or str
        For each resample its winner, or the reason that it has none.
    tasks : sequence of (SeedSequence, int)
        The seed and the size of each batch of resamples.
    """

    problem: Problem
    units: Units
    best: Winner
    winners: Sequence[Winner | str]
    tasks: Sequence[Task]

    @cached_property
    def _places(self) -> dict[int, int]:
        """For each group that ever won, its place in `group_columns`."""
        won = {each.group for each in (self.best, *self.winners) if isinstance(each, Winner)}
        return {group: place for place, group in enumerate(sorted(won))}

    @cached_property
    def group_columns(self) -> list[GroupColumns]:
        """The groups that ever won, each with the columns that any of its candidates may hold."""
        groups = [self.problem.groups[group] for group in self._places]
        if not all(group.candidates.can_resample_estimates for group in groups):
            raise AicextError(FITTED_ELSEWHERE)
        found = []
        for number, group in zip(self._places, groups, strict=True):
            # A winner may code a term otherwise than the widest candidate does.
            won = [
                each.mask
                for each in (self.best, *self.winners)
                if isinstance(each, Winner) and each.group == number
            ]
            masks = np.vstack([group.search.widest(group.scorer(self.problem.criterion)), *won])
            found.append((group.regressors, group.regressors.used(masks)))
        return found

    def table(self, quantity: Quantity, scale: Scale, alpha: float) -> pd.DataFrame:
        """Return the best model's estimates, with the spread and the percentiles of the winners'."""
        common = CommonScale(self.group_columns, scale)
        common.check(quantity)
        index = common.labelled(quantity.index)
        if len(index) * len(self.winners) > _MOST_VALUES:
            raise AicextError(
                f"{len(index):,} estimates on each of {len(self.winners):,} resamples are past the limit of "
                f"{_MOST_VALUES:,} in all. Ask for fewer rows at a time."
            )
        with np.errstate(all="ignore"):
            values = self._values(quantity, common).reshape(len(self.winners) + 1, len(index))
            estimate, draws = values[0], pd.DataFrame(values[1:])
            se, limits = draws.std().to_numpy(), percentiles(draws, alpha).to_numpy()
            if quantity.kind != "difference":
                estimate, limits = np.exp(estimate), np.exp(limits)
        gaps = draws.isna().sum().to_numpy()[~np.isnan(estimate)]
        if gaps.any():
            warn(
                f"Up to {gaps.max():,} of {len(draws):,} resamples give no value, as when one loses a level "
                "or a mean in a ratio is not positive. Those intervals use the other resamples."
            )
        return pd.DataFrame(np.column_stack([estimate, se, limits]), index, COLUMNS)

    def _values(self, quantity: Quantity, scale: CommonScale) -> FloatArray:
        """Return the quantity under the best model and each winner, shape (1 + reps, entries, outcomes)."""
        values = np.full((len(self.winners) + 1, len(quantity.index), max(len(scale.outcomes), 1)), np.nan)
        if not values.size:
            return values
        own = [GroupQuantity(quantity, *group) for group in self.group_columns]
        # Most winners need only their coefficients, and then all those of a group predict together.
        batches: list[dict[int, FloatArray]] = [{} for _ in own]
        for row, winner, counts in self._with_counts():
            place = self._places[winner.group]
            fit = self._refit(winner, counts, place)
            if fit is None:
                continue
            params, factor, held = fit
            regressors, columns = self.group_columns[place]
            absorbed = regressors.absorbed
            if isinstance(params, np.ndarray) and not (factor or absorbed or scale.is_smeared(place)):
                batches[place][row] = params
                continue
            if isinstance(params, np.ndarray):
                fits: Fits = LinkFits(params[None], scale.inverse(place, params[None], counts), True)
            else:
                fits = params
            if absorbed is not None and counts is not None:
                fits = _WithResampledLevels(fits, absorbed.means(columns, counts) - absorbed.means(columns))
            redundancy = None if absorbed is None else absorbed.redundancy(counts)
            for span, found in own[place].evaluate(fits):
                value = found.value[0, :, -values.shape[2] :].copy()
                if factor is not None and found.directions is not None:
                    # A difference within levels is known even where the resample has lost some of them.
                    value[~estimable(factor, found.gradient()[0, :, 0][:, held])] = np.nan
                if redundancy is not None and found.by_level is not None:
                    # The limit is for what rounding leaves of a gradient that cancels, as in a ratio.
                    value[~redundancy.estimable(found.by_level, np.minimum(np.abs(value[:, 0]), 1))] = np.nan
                values[row, span] = value
            if factor is not None and isinstance(fits, ResultFits):
                values[row, ~_estimable_rows(own[place], factor, held)] = np.nan
        for place, batch in enumerate(batches):
            if batch:
                params = np.array(list(batch.values()))
                for span, found in own[place].evaluate(LinkFits(params, scale.inverse(place, params), False)):
                    values[list(batch), span] = found.value
        values[:, ~np.logical_and.reduce([each.complete for each in own])] = np.nan
        return values

    def _with_counts(self) -> Iterator[tuple[int, Winner, FloatArray | None]]:
        """Yield each winner with its row in `_values` and the counts of its rows, in its group's order."""
        yield 0, self.best, None
        batches = (draw_counts(self.units, np.random.default_rng(seed), reps) for seed, reps in self.tasks)
        resamples = (counts for batch in batches for counts in batch)
        for row, (winner, counts) in enumerate(zip(self.winners, resamples, strict=True), start=1):
            if isinstance(winner, Winner):
                yield row, winner, self.problem.groups[winner.group].own_order(counts)

    def _refit(
        self, winner: Winner, counts: FloatArray | None, place: int
    ) -> tuple[FloatArray | ResultFits, QRFactor | None, BoolArray] | None:
        """Fit a winner to its resample; None if that fails, or if the resample lacks one of the outcomes.

        Return its coefficients if it has a link and else its result, the factor of its columns on the
        resample if some are aliased, and which columns those are.
        """
        regressors, columns = self.group_columns[place]
        candidates, fit = regressors.candidates, None
        try:
            with quiet():
                if regressors.link is not None:
                    estimates = candidates.estimates(winner.mask[None], counts).distinct()
                else:
                    result = candidates.resampled_result(winner.mask, counts)
                    if candidates.adapter.outcomes(result.model) != regressors.outcomes:
                        return None
                    estimates = estimates_of(result, candidates.adapter)
                    fit = ResultFits(result, regressors, columns, None)
        except (FitError, np.linalg.LinAlgError):
            return None
        held = regressors.held(winner.mask[None])[0, columns]
        factor = regressors.factor(columns[held], counts) if estimates.aliased.any() else None
        return fit or estimates.params[0, columns], factor, held


@dataclass(frozen=True)
class _WithResampledLevels(Fits):
    """A fit to a resample, in which the means of an absorbed factor's levels have changed by `moved`."""

    fit: Fits
    moved: FloatArray

    @property
    def shape(self) -> tuple[int, int]:
        return self.fit.shape

    def predict(self, rows: RowColumns) -> Linearized:
        return self.fit.predict(rows.relative_to(self.moved))

    def mean(self, rows: RowColumns) -> Linearized:
        return self.fit.mean(rows.relative_to(self.moved))


def _estimable_rows(quantity: GroupQuantity, factor: QRFactor, held: BoolArray) -> BoolArray:
    return quantity.where_all(lambda rows: estimable(factor, rows.exog[:, held]))
