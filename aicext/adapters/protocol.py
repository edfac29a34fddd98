"""What the package needs to know of a class of models."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
from numpy.typing import NDArray

from aicext._types import FloatArray, Model, Result
from aicext.errors import AicextError
from aicext.families.density import Measure
from aicext.families.rowwise import RowFit

if TYPE_CHECKING:
    from aicext.families.regression import Regression


@dataclass(frozen=True)
class Likelihood:
    """A maximised log likelihood, counted the same way for every model.

    Attributes
    ----------
    llf : float
        The maximum of the full log likelihood, constants and scale included.
    k : int
        The number of estimated parameters.
    nobs : float
        The rows used, or the sum of their frequency weights; events for a Cox model.
    notes : tuple of str
        What makes the estimates doubtful, though the score is valid.
    """

    llf: float
    k: int
    nobs: float
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Observations:
    """What a likelihood is the likelihood of. Rivals must agree on it. Rows of zero weight are left out.

    Attributes
    ----------
    response : ndarray
        The values modelled: numbers, labels, or counts of successes.
    measure : {"mass", "density", "mixed", "partial"} or None
        None if it is not known.
    labels : Index or None
        Row labels, if the data had any.
    freq, trials : ndarray or None
        Frequency weights and binomial trials; None if all are 1.
    conditioning : str
        Whatever else must match, in words: differencing, burn-in, the handling of ties.
    """

    response: NDArray[Any]
    measure: Measure | None
    labels: pd.Index[Any] | None = None
    freq: FloatArray | None = None
    trials: FloatArray | None = None
    conditioning: str = ""


class Adapter(ABC):
    """Teaches the package one class of models. Only `likelihood` and `observations` are required.

    This protocol is provisional: it may change between minor releases.
    """

    @abstractmethod
    def likelihood(self, result: Result) -> Likelihood:
        """Return llf, k and n, or raise `AicextError` if `result` is no maximised likelihood."""

    @abstractmethod
    def observations(self, result: Result) -> Observations:
        """Return what `result` is a likelihood of."""

    def rowwise(self, result: Result) -> RowFit:
        """Return the fit as a sum over independent rows, for the bias estimators."""
        raise AicextError(f"The rows of a {type(result.model).__name__} are not known to be independent.")

    def regression(self, model: Model) -> Regression | None:
        """Return an unfitted model's likelihood on arrays, if it is a `Density` of linear predictors."""
        return None

    def fit(self, model: Model, start: FloatArray | None, fit_kwargs: Mapping[str, Any]) -> Result:
        """Fit `model` to its maximum or raise `FitError`. `start` is only a hint."""
        return model.fit(**fit_kwargs)
