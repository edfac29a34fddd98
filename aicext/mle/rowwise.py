"""A log likelihood that is a sum of independent terms: all that the bias estimators ask of a model.

The terms are usually the rows. Where they are groups of rows, `grouped.GroupedRows` presents them by row.
"""

from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import numpy as np

from aicext._utils.types import FloatArray, IntArray
from aicext.mle.status import StatusArray


@dataclass(frozen=True)
class Maxima:
    """A batch of maximised likelihoods.

    Attributes
    ----------
    params : ndarray, shape (batch, size)
        Estimates, with 0 for a column that is absent or aliased.
    llf, k, status : ndarray, shape (batch,)
        The maximum (NaN for a failed fit), the number of parameters identified, and `Status` flags.
    """

    params: FloatArray
    llf: FloatArray
    k: IntArray
    status: StatusArray

    def overwrite(self, fits: IntArray, other: "Maxima") -> None:
        """Put the fits of `other` in these places."""
        self.params[fits], self.llf[fits] = other.params, other.llf
        self.k[fits], self.status[fits] = other.k, other.status


class SumOfTerms(Protocol):
    """A log likelihood that is a sum of n independent terms, as a smooth function of its free parameters."""

    @property
    def freq(self) -> FloatArray:
        """How often each term occurs; all 1 without frequency weights."""

    def loglikeobs(self, params: FloatArray, endog: FloatArray | None = None) -> FloatArray:
        """Return each term, not times `freq`: shape (n,), or (batch, n) for batched arguments."""

    def score_obs(self, params: FloatArray) -> FloatArray:
        """Return the (n, size) gradients of the terms, not times `freq`."""

    def hessian(self, params: FloatArray) -> FloatArray:
        """Return the observed Hessian of the whole log likelihood."""

    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
    ) -> Maxima:
        """Refit once per row of `counts` (which replace `freq`) or of `endog`; with neither, once.

        A fit that fails is flagged, never raised.
        """

    def sample(self, params: FloatArray, rng: np.random.Generator, reps: int) -> FloatArray:
        """Draw `reps` responses, one to a row of the answer, or raise `AicextError` if the model cannot."""

    def take(self, rows: IntArray, freq: FloatArray | None = None, /) -> Self:
        """Return the model of these terms, repeats allowed, with the same parameters and `freq` (or 1)."""


class RowModel(SumOfTerms, Protocol):
    """A `SumOfTerms` with one term for each row of the data."""

    @property
    def endog(self) -> FloatArray:
        """The response: successes for a binomial, codes from 0 for labels."""

    @property
    def exogs(self) -> tuple[FloatArray, ...]:
        """The design matrix of each linear predictor."""


@runtime_checkable
class SharedTerms(Protocol):
    """A `RowModel` in which a row's term depends on which other rows are there, as in a partial likelihood.

    Its terms still add up to the likelihood, and their gradients are the rows' influences. But the
    likelihood of other counts of the rows is not the terms times those counts.
    """

    def loglike_on(self, params: FloatArray, counts: FloatArray | None = None) -> FloatArray:
        """Return the log likelihood at each row of `params`, on that row of `counts` or else on `freq`."""

    def residuals(self, params: FloatArray) -> FloatArray:
        """Return what each row's outcome exceeds its expectation by."""


@dataclass(frozen=True)
class RowFit:
    """A `RowModel` at its maximum, in well-conditioned coordinates with no aliased column.

    Attributes
    ----------
    model : RowModel
        Its rows are those of the fit's `Observations`: rows of zero weight are gone.
    params : ndarray, shape (k,)
        All estimated parameters.
    """

    model: RowModel
    params: FloatArray
