"""What every engine offers, and the arrays it answers with."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from aicext._utils.parallel import Advance
from aicext._utils.types import BoolArray, FloatArray, IntArray, Result
from aicext.design import LeftSide, Response, Term
from aicext.engines.subject import Subject
from aicext.families.adapter import Adapter, Observations
from aicext.families.adapter.traits import in_words
from aicext.mle.rowwise import RowFit
from aicext.mle.status import StatusArray


@dataclass(frozen=True)
class Scores:
    """The maximised likelihoods of many candidates, on the scale of their own left side.

    Attributes
    ----------
    llf, k, status : ndarray, shape (models,)
        `llf` is NaN where `status` says that the fit failed.
    reasons : mapping of int to str
        By position, why a fit failed or is doubtful, where there is more to say than `status` does.
    """

    llf: FloatArray
    k: IntArray
    status: StatusArray
    reasons: Mapping[int, str] = field(default_factory=dict)

    @classmethod
    def join(cls, pieces: Sequence[Scores]) -> Scores:
        """Put batches end to end."""
        starts = np.cumsum([0, *(len(piece.llf) for piece in pieces)]).tolist()
        return cls(
            np.concatenate([piece.llf for piece in pieces]),
            np.concatenate([piece.k for piece in pieces]),
            np.concatenate([piece.status for piece in pieces]),
            {
                start + place: reason
                for start, piece in zip(starts, pieces, strict=False)
                for place, reason in piece.reasons.items()
            },
        )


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

    @classmethod
    def missing(cls) -> Estimates:
        """The estimates of one failed fit."""
        nothing, unknown = np.zeros((1, 0), dtype=bool), np.full(1, np.nan)
        return cls((), np.zeros((1, 0)), nothing, nothing, np.zeros((1, 0, 0)), unknown, unknown)

    @classmethod
    def join(cls, pieces: Sequence[Estimates], names: Sequence[str] = ()) -> Estimates:
        """Put batches end to end, matching coefficients by name. `names` come first, held or not."""
        found = (name for piece in pieces for name in piece.names)
        all_names = (*names, *(name for name in dict.fromkeys(found) if name not in names))
        place = {name: position for position, name in enumerate(all_names)}
        df_resid = np.concatenate([piece.df_resid for piece in pieces])
        shape = (df_resid.size, len(all_names))
        params, cov = np.zeros(shape), np.zeros((*shape, len(all_names)))
        held, aliased = np.zeros(shape, dtype=bool), np.zeros(shape, dtype=bool)
        start = 0
        for piece in pieces:
            rows = slice(start, start := start + piece.df_resid.size)
            columns = np.array([place[name] for name in piece.names], dtype=np.intp)
            params[rows, columns], cov[rows, columns[:, None], columns] = piece.params, piece.cov
            held[rows, columns], aliased[rows, columns] = piece.held, piece.aliased
        params[np.isnan(df_resid)] = np.nan
        dispersion = np.concatenate([piece.dispersion for piece in pieces])
        return cls(all_names, params, held, aliased, cov, df_resid, dispersion)


class CandidateSet(ABC):
    """Candidates of one response under one model, each picked by a Boolean mask.

    `counts`, shape (n,), replace the frequency weights and stand for a resample. `endog`, shape (n,),
    replaces the response, in the form that `RowModel.sample` draws it.
    """

    batch = 64
    """How many candidates can usually be scored at once without a noticeable wait."""

    @abstractmethod
    def score(
        self, masks: BoolArray, counts: FloatArray | None = None, endog: FloatArray | None = None
    ) -> Scores:
        """Maximise the likelihood of each row of `masks`. A failure is flagged, never raised."""

    def score_many(
        self, masks: BoolArray, counts: FloatArray | None, endog: FloatArray | None, advance: Advance
    ) -> Scores:
        """Score any number of candidates, and call `advance` with the number done along the way."""
        pieces = []
        for start in range(0, max(len(masks), 1), self.batch):
            pieces.append(self.score(masks[start : start + self.batch], counts, endog))
            advance(len(pieces[-1].llf))
        return pieces[0] if len(pieces) == 1 else Scores.join(pieces)

    @abstractmethod
    def estimates(self, masks: BoolArray, counts: FloatArray | None = None) -> Estimates:
        """Return the coefficients of each row of `masks`. The caller keeps the batch small enough."""

    @abstractmethod
    def result(self, mask: BoolArray) -> Result:
        """Return one candidate as a fitted result of the class asked for."""

    def rowwise(self, mask: BoolArray) -> RowFit:
        """Return one candidate as a sum over independent rows."""
        return self.adapter.rowwise(self.result(mask))

    @property
    @abstractmethod
    def adapter(self) -> Adapter:
        """The adapter of the model class."""

    @property
    @abstractmethod
    def model_name(self) -> str:
        """The class, with its family and link if it has them."""

    @property
    @abstractmethod
    def traits(self) -> tuple[str, ...]:
        """What may tell these candidates from others of the same formula: the model, then its settings."""

    @property
    @abstractmethod
    def nobs(self) -> float:
        """The n of the criteria."""

    def resampled_nobs(self, counts: FloatArray) -> float:
        """Return the n of the criteria on a resample."""
        return float(counts.sum())

    @property
    @abstractmethod
    def observations(self) -> Observations:
        """What the candidates are likelihoods of."""

    @property
    @abstractmethod
    def notes(self) -> tuple[str, ...]:
        """What should be said of every candidate."""

    @property
    @abstractmethod
    def left(self) -> Response | LeftSide | None:
        """The left side of the formulas, if there are formulas."""

    @property
    def left_is_transformed(self) -> bool:
        """Whether the left side is a numeric function of a column, and not the column as it stands."""
        return self.left is not None and self.left.transformed

    @abstractmethod
    def original(self) -> FloatArray:
        """Return the column that the left side is a function of."""

    @abstractmethod
    def jacobian(self) -> FloatArray:
        """Return log |g'(y)| of the left side g on each row, or raise `IncomparableError`."""

    @property
    @abstractmethod
    def terms(self) -> tuple[Term, ...]:
        """Every term that a candidate may hold."""

    @property
    def written(self) -> tuple[Term, ...]:
        """The terms in the order in which the formulas name them."""
        return self.terms

    @abstractmethod
    def term_masks(self, masks: BoolArray) -> BoolArray:
        """Return which `terms` each candidate holds."""

    @abstractmethod
    def describe(self, masks: BoolArray) -> Sequence[str]:
        """Return each candidate's formula."""

    @abstractmethod
    def containing(self, masks: BoolArray | None) -> Result:
        """Return a fit that holds every term of these candidates; for None, the cheapest fit there is."""


class Engine(CandidateSet):
    """The fits of a `Subject`, with masks over the blocks of its design."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    def result(self, mask: BoolArray) -> Result:
        return self.subject.result(mask)

    def ceilings(
        self,
        parent: BoolArray,
        masks: BoolArray,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
    ) -> tuple[FloatArray, IntArray] | None:
        """Bound candidates close to `parent` without fitting them: llf from above, and k from below.

        None means that this engine has no bound cheaper than `score`.
        """
        return None

    @property
    def adapter(self) -> Adapter:
        return self.subject.adapter

    @property
    def model_name(self) -> str:
        return self.subject.spec.name

    @property
    def traits(self) -> tuple[str, ...]:
        subject, traits = self.subject, [self.model_name]
        # Only linear models, which have no settings, are fitted to rows that are not in memory.
        if subject.design.in_memory:
            traits += self.adapter.traits(subject.prototype)
        for keyword, value in {**subject.spec.model_kwargs, **subject.spec.fit_kwargs}.items():
            named = any(trait.startswith(f"{keyword}=") for trait in traits)
            if not named and (words := in_words(value)):
                traits.append(f"{keyword}={words}")
        for keyword, key in subject.spec.aligned.items():
            column = subject.design.aligned_column(key)
            if column is None and subject.design.in_memory:
                column = " + ".join(map(str, getattr(subject.design.aligned(key), "columns", ())))
            traits.append(f"{keyword}={column}" if column else keyword)
        return tuple(traits)

    @property
    def nobs(self) -> float:
        return self.subject.nobs

    @property
    def observations(self) -> Observations:
        return self.subject.observations

    @property
    def notes(self) -> tuple[str, ...]:
        return self.adapter.family_notes(self.subject.spec.family)

    @property
    def left(self) -> Response:
        return self.subject.design.responses[self.subject.response]

    def original(self) -> FloatArray:
        return np.asarray(self.subject.design.original(self.subject.response))

    def jacobian(self) -> FloatArray:
        return self.subject.design.jacobian(self.subject.response)

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.subject.design.terms

    @property
    def written(self) -> tuple[Term, ...]:
        return tuple(self.terms[term] for term in self.subject.design.written)

    def term_masks(self, masks: BoolArray) -> BoolArray:
        return self.subject.design.term_masks(masks)

    def describe(self, masks: BoolArray) -> Sequence[str]:
        return self.subject.design.describe(self.subject.response, masks)

    def containing(self, masks: BoolArray | None) -> Result:
        subject = self.subject
        if masks is None:
            return self.adapter.fit(subject.prototype, None, {})
        columns = subject.columns(np.logical_or.reduce(masks))
        return self.adapter.fit(subject.build(subject.design.exog_of(columns)), None, {})
