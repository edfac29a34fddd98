"""One candidate on a block of simulated samples: its fits, and how they do on other data."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.types import FloatArray, IntArray
from aicext.mell.units import CELLS_PER_TASK
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status, failed

_ROWS_PER_BATCH = 2000


@dataclass(frozen=True)
class SampleFits:
    """A candidate fitted to each sample. `llf` is NaN where the fit failed or has infinite estimates."""

    params: FloatArray
    llf: FloatArray
    k: IntArray

    @classmethod
    def of(cls, batches: list[Maxima]) -> SampleFits:
        """Put batches of maxima end to end."""
        status = np.concatenate([batch.status for batch in batches])
        llf = np.concatenate([batch.llf for batch in batches])
        return cls(
            np.concatenate([batch.params for batch in batches]),
            np.where(failed(status) | (status & Status.SEPARATED > 0), np.nan, llf),
            np.concatenate([batch.k for batch in batches]),
        )


@dataclass(frozen=True, eq=False)
class Samples(ABC):
    """A block of samples as one candidate sees them."""

    @property
    @abstractmethod
    def pooled(self) -> Regression:
        """The likelihood of all the samples' rows, end to end."""

    @property
    @abstractmethod
    def starts(self) -> IntArray:
        """The first row of each sample in `pooled`."""

    @abstractmethod
    def refit(self, start: FloatArray | None) -> SampleFits:
        """Fit each sample."""

    def totals(self, terms: FloatArray) -> FloatArray:
        """Sum the pooled rows by sample, along the last axis."""
        return np.add.reduceat(terms * self.pooled.freq, self.starts, axis=-1)

    def losses(self, fits: SampleFits, which: IntArray) -> FloatArray:
        """Return minus the log likelihood of every pooled row under some of the fits."""
        return -self.pooled.loglikeobs(fits.params[which])

    def across(self, fits: SampleFits, which: IntArray) -> FloatArray:
        """Return the log likelihood of every sample (columns) under some of the fits (rows)."""
        batches = blocks(which.size, CELLS_PER_TASK // self.pooled.endog.size)
        return -np.concatenate([self.totals(self.losses(fits, which[batch])) for batch in batches])


@dataclass(frozen=True, eq=False)
class FixedSamples(Samples):
    """Samples with the rows of `model`, which differ only in their response `endog`, shape (samples, n)."""

    model: Regression
    endog: FloatArray

    @cached_property
    def pooled(self) -> Regression:
        return self.stacked(self.endog)

    def stacked(self, endog: FloatArray, freq: FloatArray | None = None) -> Regression:
        """Return the likelihood of several responses, each for as many of the first rows as it has values."""
        rows = np.tile(np.arange(endog.shape[1]), len(endog))
        return replace(self.model.take(rows, None if freq is None else freq.ravel()), endog=endog.ravel())

    @property
    def starts(self) -> IntArray:
        return np.arange(0, self.endog.size, self.endog.shape[1])

    def refit(self, start: FloatArray | None) -> SampleFits:
        return SampleFits.of([self.model.maximize(start, endog=self.endog)])

    def across(self, fits: SampleFits, which: IntArray) -> FloatArray:
        # Each fit's predictors are the same on every sample.
        return np.array([self.model.loglikeobs(fits.params[one], self.endog).sum(axis=1) for one in which])

    def score_obs(self, params: FloatArray) -> FloatArray:
        """Return the gradient of every row's term, shape (samples, n, size)."""
        return self.pooled.score_obs(params).reshape(*self.endog.shape, params.size)


@dataclass(frozen=True, eq=False)
class RandomSamples(Samples):
    """Samples with regressors of their own. Sample i has the rows from ``bounds[i]`` to ``bounds[i + 1]``."""

    model: Regression
    bounds: IntArray

    @property
    def pooled(self) -> Regression:
        return self.model

    @property
    def starts(self) -> IntArray:
        return self.bounds[:-1]

    def refit(self, start: FloatArray | None) -> SampleFits:
        # Small samples share a batch, in which each counts only its own rows.
        batches = blocks(self.starts.size, _ROWS_PER_BATCH * self.starts.size // int(self.bounds[-1]))
        return SampleFits.of(
            [self._refit(self.model, self.bounds[each.start : each.stop + 1], start) for each in batches]
        )

    @staticmethod
    def _refit(model: Regression, bounds: IntArray, start: FloatArray | None) -> Maxima:
        rows = np.arange(bounds[0], bounds[-1])
        own = (rows >= bounds[:-1, None]) & (rows < bounds[1:, None])
        return model.take(rows).maximize(start, counts=own * model.freq[rows])


@dataclass(frozen=True, eq=False)
class RelearntSamples(RandomSamples):
    """Samples from each of which a transform, such as a spline, learns anew.

    `as_learnt` gives `pooled` in the columns learnt from one sample, or None if that sample lacks a level.
    """

    as_learnt: Callable[[int], Regression | None]

    @cached_property
    def _outcomes(self) -> list[tuple[Maxima, FloatArray]]:
        """Each sample's fit, and its losses on the pooled rows."""
        outcomes = []
        for sample in range(self.starts.size):
            if (model := self.as_learnt(sample)) is None:
                unfitted = np.array([Status.NO_MAXIMUM])
                maxima = Maxima(
                    np.zeros((1, self.model.size)), np.full(1, np.nan), np.zeros(1, np.intp), unfitted
                )
                outcomes.append((maxima, np.zeros(0)))
            else:
                maxima = self._refit(model, self.bounds[sample : sample + 2], None)
                outcomes.append((maxima, -model.loglikeobs(maxima.params[0])))
        return outcomes

    def refit(self, start: FloatArray | None) -> SampleFits:
        return SampleFits.of([maxima for maxima, _ in self._outcomes])

    def losses(self, fits: SampleFits, which: IntArray) -> FloatArray:
        return np.array([self._outcomes[one][1] for one in which])
