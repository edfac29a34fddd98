"""The engine for models that are a `Regression`: many subsets in one batch of Newton steps."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from aicext._status import Status
from aicext._types import BoolArray, FloatArray
from aicext.engines.protocol import Engine, Estimates, Scores
from aicext.engines.refit import RefitEngine
from aicext.engines.subject import Subject
from aicext.families.glm import GlmDensity
from aicext.families.regression import Regression


class GlmEngine(Engine):
    """Fits subsets of a design's columns on arrays, and refits through statsmodels those that fail."""

    batch = 1024

    @staticmethod
    def serves(subject: Subject) -> bool:
        """Tell whether the subject's likelihood is one that this engine maximises."""
        return subject.regression is not None and isinstance(subject.regression.density, GlmDensity)

    @cached_property
    def regression(self) -> Regression:
        """The likelihood with every column of the design."""
        assert self.subject.regression is not None
        return self.subject.regression.with_exog(self.subject.design.exog())

    def score(
        self, masks: BoolArray, counts: FloatArray | None = None, endog: FloatArray | None = None
    ) -> Scores:
        columns = self.subject.design.column_masks(masks)
        free = np.ones((len(masks), self.regression.size), dtype=bool)
        free[:, : columns.shape[1]] = columns
        found = self.regression.maximize(counts=counts, endog=endog, masks=free)
        scores = Scores(found.llf, found.k, found.status)
        stuck = np.flatnonzero(found.status & Status.NO_MAXIMUM)
        if stuck.size == 0:
            return scores
        again = RefitEngine(self.subject).score(masks[stuck], counts, endog)
        scores.llf[stuck], scores.k[stuck], scores.status[stuck] = again.llf, again.k, again.status
        return replace(scores, reasons={int(stuck[place]): why for place, why in again.reasons.items()})

    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        return RefitEngine(self.subject).estimates(masks, counts)
