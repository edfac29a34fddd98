"""The engine for linear models that all hold the same absorbed factors."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from aicext._utils.matrices import accurate_product
from aicext._utils.parallel import one_blas_thread
from aicext._utils.types import BoolArray, FloatArray, IntArray, Model, Result
from aicext.design import Factor
from aicext.engines.absorbed.covariance import AbsorbedCovariances, LevelCovariance
from aicext.engines.absorbed.equations import Redundancy
from aicext.engines.absorbed.levels import Levels
from aicext.engines.absorbed.results import AbsorbedResults
from aicext.engines.absorbed.rowwise import AbsorbedRegression
from aicext.engines.absorbed.within import ALL_ROWS, LevelMeans, centred_within, reduced_within
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.linear.squares import AccurateRss, LeastSquares
from aicext.engines.protocol import Estimates, Scores
from aicext.engines.regressors import DesignRegressors, merge_repeats
from aicext.errors import AicextError
from aicext.mle.rowwise import RowFit
from aicext.mle.status import Status

# Up to these sizes a result is statsmodels' own, with its dummies, which then takes seconds at most.
_MOST_LEVELS_IN_A_MODEL = 1_000
_MOST_CELLS_IN_A_MODEL = 20_000_000
# Columns of the data take more memory than their means. The dummies of another large factor do not.
_MANY_COLUMNS = 200
_MOST_MEANS = 100_000_000


class AbsorbedEngine(LinearEngine):
    """Least squares on columns that are centred within the levels of the factors that `spec` absorbs.

    The design's first column is a constant. It stands for the dummies, so it has no coefficient of its own.
    """

    @property
    def absorbed_factors(self) -> list[Factor]:
        """The factors, in the order of their `levels`."""
        return list(map(self.design.absorbed_factor, self.spec.absorbed))

    @cached_property
    def levels(self) -> Levels:
        """Those of the fitted rows."""
        return self.levels_of(None)

    def levels_of(self, new: pd.DataFrame | None) -> Levels:
        """Return the levels of `new` rows, or of the fitted ones."""
        codes = [self.design.absorbed_codes(key, new) for key in self.spec.absorbed]
        return Levels(np.array(codes), tuple(factor.width for factor in self.absorbed_factors))

    @cached_property
    def _on_data(self) -> tuple[LevelMeans, LeastSquares]:
        return self._within(None)

    @one_blas_thread()
    def _within(self, counts: FloatArray | None) -> tuple[LevelMeans, LeastSquares]:
        design = self.design
        count, width = sum(self.levels.counts), len(design.column_names)
        if width > _MANY_COLUMNS and count * width > _MOST_MEANS:
            raise AicextError(
                f"Absorbing {self.regressors().term!r} takes a mean of each of {width:,} columns in "
                f"each of {count:,} levels, which is past the limit of {_MOST_MEANS:,} means. Merge the "
                "rare levels of any factor that is not absorbed, or leave it out. In a search, only the "
                "factors named in keep= are absorbed."
            )
        # Resamples read the columns again and again, so they keep them.
        exog = design.exog_by_blocks if counts is None else lambda: [(ALL_ROWS, design.exog())]
        return reduced_within(self.levels, width, exog, **self._row_values(counts))

    @cached_property
    def squares(self) -> LeastSquares:
        return self._on_data[1]

    def squares_of(self, counts: FloatArray | None) -> LeastSquares:
        return self.squares if counts is None else self._within(counts)[1]

    def level_means(self, counts: FloatArray | None = None) -> LevelMeans:
        """Return those of the design's columns and of the response less its offset."""
        return (self._on_data if counts is None else self._within(counts))[0]

    def rows(self, counts: FloatArray | None = None) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return [X y] with the offset taken from y, and each row's precision and frequency."""
        own, ones = self._row_values(counts), np.ones(self.n_rows)
        target = own["endog"] - own.get("offset", 0.0)
        return np.vstack([self.design.exog().T, target]).T, own.get("precision", ones), own.get("freq", ones)

    def _refinement(self, squares: LeastSquares, counts: FloatArray | None) -> AccurateRss:
        def rss(params: FloatArray, centred: bool) -> FloatArray:
            # The residuals are centred last, since centring the columns would round away what they leave.
            (matrix, precision, freq), levels = self.rows(counts), self.levels
            residuals = (accurate_product(matrix, np.append(-own, 1.0)[:, None]) for own in params)
            weights = precision * freq
            return np.concatenate(
                [weights @ centred_within(levels, weights, each) ** 2 for each in residuals]
            )

        return rss

    def score(self, masks: BoolArray, counts: FloatArray | None = None) -> Scores:
        scores = super().score(masks, counts)
        if counts is None and self.has_aliased_dummies:
            scores.status[...] |= np.uint8(Status.ALIASED)
        return scores

    @property
    def has_aliased_dummies(self) -> bool:
        """Whether the dummies are dependent even without each factor's first, as if groups are not linked."""
        return self.squares.absorbed < sum(count - 1 for count in self.levels.counts)

    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        found = super().estimates(masks, counts)
        found.params[:, 0] *= 0
        found.held[:, 0] = found.cov[:, 0] = found.cov[:, :, 0] = 0
        return found

    def with_robust_estimates(self) -> AbsorbedEngine:
        """Return the same fits, whose `estimates` on the data have the covariance that was asked for."""
        robust = _RobustEstimates.like(self)
        robust._model_based = self
        return robust

    def estimates_on(self, exog: FloatArray) -> None:
        return None

    def regressors(self, order: IntArray | None = None) -> AbsorbedRegressors:
        return AbsorbedRegressors(self, order)

    def implied_clusters(self) -> IntArray | None:
        # A result that is ranked again keeps its clusters, as one of statsmodels does by its ``cov_type``.
        has_own = self.spec.sandwich and self.spec.cluster is not None
        return self.clusters if has_own else super().implied_clusters()

    def regression_of(self, masks: BoolArray) -> None:
        return None

    def absorbed_regression(self, masks: BoolArray) -> tuple[AbsorbedRegression, BoolArray]:
        columns = self.design.column_masks(masks)
        used = np.flatnonzero(columns.any(axis=0))[1:]
        model = AbsorbedRegression(
            self.regression_on(used), self.levels, self.level_means().equations.redundancy
        )
        return model, columns[:, used]

    def rowwise(self, mask: BoolArray) -> RowFit:
        return self.absorbed_regression(mask[None])[0].fit()

    def fit(self, model: Model, start: FloatArray | None = None, counts: FloatArray | None = None) -> Result:
        raise AssertionError("A model that is built from the design's columns lacks the absorbed effects.")

    def result(self, mask: BoolArray, start: FloatArray | None = None) -> Result:
        levels = sum(self.levels.counts)
        if levels <= _MOST_LEVELS_IN_A_MODEL and levels * self.n_rows <= _MOST_CELLS_IN_A_MODEL:
            design = self.design.with_dummies(self.spec.absorbed)
            return LinearEngine(design, self.response, replace(self.spec, absorbed=())).result(mask)
        return AbsorbedResults(self, mask)

    def _first_fit(self, mask: BoolArray) -> Result:
        return self.result(mask)


class _RobustEstimates(AbsorbedEngine):
    _model_based: AbsorbedEngine

    @one_blas_thread()
    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        found = self._model_based.estimates(masks, counts)
        return AbsorbedCovariances(self._model_based).robust(found) if counts is None else found


class AbsorbedRegressors(DesignRegressors):
    """Regressors with what a prediction needs of the absorbed levels. The columns are not centred."""

    candidates: AbsorbedEngine

    @property
    def absorbed(self) -> AbsorbedRegressors:
        return self

    @property
    def factors(self) -> list[Factor]:
        """The absorbed factors, in the order of their `levels`."""
        return self.candidates.absorbed_factors

    @property
    def term(self) -> str:
        """Their terms, as a formula has them."""
        return " + ".join(factor.name for factor in self.factors)

    @property
    def n_levels(self) -> int:
        """The number of all their levels."""
        return sum(factor.width for factor in self.factors)

    @property
    def description(self) -> str:
        """What a summary says of them."""
        return "; ".join(f"{factor.name}, {factor.width:,} levels" for factor in self.factors)

    def levels(self, new: pd.DataFrame | None = None) -> Levels:
        """Return the levels of the fitted rows, or of `new` ones."""
        if new is not None:
            return self.candidates.levels_of(new)
        return self.candidates.levels if self.order is None else self.candidates.levels.take(self.order)

    def redundancy(self, counts: FloatArray | None = None) -> Redundancy:
        """Return the effects that the data, or a resample, leave undetermined."""
        own = self.candidates
        return (own.level_means().equations if counts is None else own.levels.equations(counts)).redundancy

    def means(self, columns: IntArray, counts: FloatArray | None = None) -> FloatArray:
        """Return each level's means of some columns, and last that of the response less its offset."""
        return self.candidates.level_means(counts).values[:, np.append(self._in_design(columns), -1)]

    def level_covariance(self, masks: BoolArray, weights: FloatArray, columns: IntArray) -> LevelCovariance:
        """Return the weighted sum of some candidates' covariances of their levels' means."""
        total = AbsorbedCovariances(self.candidates).of_levels(masks, weights)
        # No candidate holds more than one of the design's columns of the same name.
        return replace(
            total, with_slopes=merge_repeats(total.with_slopes, self.source.column_names)[:, columns]
        )

    def variables(self, columns: IntArray) -> dict[str, Any]:
        own = self.source.raw_columns([name for each in self.factors for name in each.expression.columns])
        return super().variables(columns) | {name: self._in_order(values) for name, values in own.items()}
