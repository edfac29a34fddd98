"""What every engine offers, and the arrays it answers with."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from aicext._status import StatusArray
from aicext._types import BoolArray, FloatArray, IntArray, Result
from aicext.engines.subject import Subject
from aicext.families.rowwise import RowFit


@dataclass(frozen=True)
class Scores:
    """The maximised likelihoods of many candidates, on the scale of their own left side.

    Attributes
    ----------
    llf, k, status : ndarray, shape (models,)
        `llf` is NaN where `status` says that the fit failed.
    reasons : mapping of int to str
        By position, why a fit failed, where there is more to say than `status` does.
    """

    llf: FloatArray
    k: IntArray
    status: StatusArray
    reasons: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Estimates:
    """The coefficients of many candidates, side by side.

    Attributes
    ----------
    names : tuple of str
        The q coefficients, named as in a fitted result. A model with one linear predictor has
        exactly the columns of the design. Scales, shapes and variances are not among them.
    params : ndarray, shape (models, q)
        0 where a coefficient is absent or dropped as aliased; NaN throughout for a failed fit.
    held, aliased : ndarray of bool, shape (models, q)
        Whether the candidate has the coefficient, and whether it was dropped as aliased.
    cov : ndarray, shape (models, q, q)
        As the fitted result's ``cov_params()``, and 0 where `params` is.
    df_resid, dispersion : ndarray, shape (models,)
        Residual degrees of freedom, and the dispersion behind `cov` (1 if the family has none).
    """

    names: tuple[str, ...]
    params: FloatArray
    held: BoolArray
    aliased: BoolArray
    cov: FloatArray
    df_resid: FloatArray
    dispersion: FloatArray


class Engine(ABC):
    """Fits of one response under one model, each chosen by a Boolean mask over the design's blocks.

    `counts`, shape (n,), replace the frequency weights and stand for a resample. `endog`, shape (n,),
    replaces the response, in the form that `RowModel.sample` draws it.
    """

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    @abstractmethod
    def score(
        self, masks: BoolArray, counts: FloatArray | None = None, endog: FloatArray | None = None
    ) -> Scores:
        """Maximise the likelihood of each row of `masks`. A failure is flagged, never raised."""

    @abstractmethod
    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        """Return the coefficients of each row of `masks`. The caller keeps the batch small enough."""

    def result(self, mask: BoolArray) -> Result:
        """Return one candidate as a fitted result of the class asked for."""
        return self.subject.result(mask)

    def rowwise(self, mask: BoolArray) -> RowFit:
        """Return one candidate as a sum over independent rows."""
        return self.subject.adapter.rowwise(self.result(mask))
