"""A linear model with absorbed factors, as a sum over rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.engines.absorbed.equations import EffectEquations, Redundancy
from aicext.engines.absorbed.levels import Levels
from aicext.engines.absorbed.within import ALL_ROWS, LevelMeans, reduced_within
from aicext.engines.linear.squares import LeastSquares
from aicext.errors import FitError
from aicext.mle.least_squares import profile_llf
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima, RowFit
from aicext.mle.status import Status, failed


@dataclass(frozen=True, eq=False)
class AbsorbedRegression:
    """A normal `regression` without an intercept, plus an effect for each level. It is a `RowModel`.

    Its parameters are the slopes, the log of the scale, and then the effects of the levels that
    `redundancy` leaves free. `score_obs` and `hessian` leave out the effects, which are too many. At a `fit`
    the information has no entries between the effects and the other parameters, so the effects' share of a
    bias can be added afterwards.
    """

    regression: Regression
    levels: Levels
    redundancy: Redundancy

    @property
    def freq(self) -> FloatArray:
        return self.regression.freq

    @property
    def endog(self) -> FloatArray:
        return self.regression.endog

    @property
    def exogs(self) -> tuple[FloatArray, ...]:
        return self.regression.exogs

    @property
    def precision(self) -> FloatArray:
        """Each row's precision weight."""
        return np.ones(self.endog.size) if self.regression.weights is None else self.regression.weights

    @property
    def equations(self) -> EffectEquations:
        """The normal equations of the effects."""
        return self.levels.equations(self.precision * self.freq)

    @cached_property
    def leverage(self) -> FloatArray:
        """What the effects add to the leverage of one copy of each row."""
        return np.asarray(self.precision * self.equations.variances)

    def standardised_residuals(self, params: FloatArray) -> FloatArray:
        """Return the residuals over their standard deviations."""
        own, effects = self._split(params)
        mean, log_scale = self.regression.predictors(own)
        return np.asarray((self.endog - effects - mean) * np.sqrt(self.precision) / np.exp(log_scale))

    def loglikeobs(self, params: FloatArray, endog: FloatArray | None = None) -> FloatArray:
        own, effects = self._split(params)
        return self.regression.loglikeobs(own, (self.endog if endog is None else endog) - effects)

    def score_obs(self, params: FloatArray) -> FloatArray:
        own, effects = self._split(params)
        return replace(self.regression, endog=self.endog - effects).score_obs(own)

    def hessian(self, params: FloatArray) -> FloatArray:
        own, effects = self._split(params)
        return replace(self.regression, endog=self.endog - effects).hessian(own)

    def sample(self, params: FloatArray, rng: np.random.Generator, reps: int) -> FloatArray:
        own, effects = self._split(params)
        return self.regression.sample(own, rng, reps) + effects

    def take(self, rows: IntArray, freq: FloatArray | None = None) -> AbsorbedRegression:
        return AbsorbedRegression(self.regression.take(rows, freq), self.levels.take(rows), self.redundancy)

    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
    ) -> Maxima:
        cases = product([self.freq] if counts is None else counts, [self.endog] if endog is None else endog)
        return Maxima(*map(np.array, zip(*(self._maximum(*case) for case in cases), strict=True)))

    def centred(self) -> tuple[Regression, Callable[[BoolArray | None], BoolArray]]:
        """Return the regression less its means in each level, and its `QRFactor.independent`.

        The centred columns cannot decide their own rank, since they no longer show how far they were from 0.
        """
        means, squares = self._reduced(self.freq, self.endog)
        model = self.regression
        target = model.endog if model.offset is None else model.endog - model.offset
        both = means.centre(np.column_stack([self._with_constant(), target]))

        def independent(masks: BoolArray | None) -> BoolArray:
            with_constant = None if masks is None else np.insert(masks, 0, True, axis=1)
            return squares.exog.independent(with_constant)[..., 1:]

        return replace(model.with_exog(both[:, 1:-1]), endog=both[:, -1], offset=None), independent

    def fit(self) -> RowFit:
        """Return the maximum on centred, orthogonal columns, without aliased ones or empty levels.

        The response is centred too, so all the effects are 0.
        """
        model, independent = self.centred()
        exog = model.exogs[0][:, independent(None)]
        if exog.size:
            exog = QRFactor.of(exog, model.combined_weights).basis.apply(exog)
        fitted = AbsorbedRegression(model.with_exog(exog), self.levels, self.equations.redundancy)
        maxima = fitted.maximize()
        if failed(maxima.status)[0]:
            raise FitError("The likelihood has no maximum on these rows.")
        return RowFit(fitted, maxima.params[0])

    def _split(self, params: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the parameters of `regression`, and each row's effect."""
        free, effects = self.redundancy.free, np.zeros((*params.shape[:-1], sum(self.levels.counts)))
        effects[..., free] = params[..., -free.size :]
        return params[..., : -free.size], effects[..., self.levels.places].sum(axis=-2)

    def _with_constant(self) -> FloatArray:
        return np.vstack([np.ones(self.endog.size), self.exogs[0].T]).T

    def _reduced(self, freq: FloatArray, endog: FloatArray) -> tuple[LevelMeans, LeastSquares]:
        model, exog = self.regression, self._with_constant()
        rows = endog, model.offset, model.weights, freq
        return reduced_within(self.levels, exog.shape[1], lambda: [(ALL_ROWS, exog)], *rows)

    def _maximum(self, freq: FloatArray, endog: FloatArray) -> tuple[FloatArray, float, int, np.uint8]:
        """Return the parameters, llf, k and status of one fit."""
        means, squares = self._reduced(freq, endog)
        kept = squares.exog.independent()[None]
        rss, params, _ = squares.solve(kept)
        slopes, k = params[0, 1:], int(kept.sum()) + squares.absorbed + 1
        status = squares.status(kept, rss, params)[0]
        rss = np.where(failed(status), np.nan, rss)
        effects = self.redundancy.of_free_levels(means.values[:, 1:] @ np.append(-slopes, 1.0))
        every = np.concatenate([slopes, np.log(rss / squares.nobs) / 2, effects])
        llf = float(profile_llf(rss[0], squares.nobs, squares.log_weights))
        return every, llf, k, np.uint8(status | Status.ALIASED * (k < every.size))
