"""The candidates of a problem that share a response and a model, with the way to search among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.criteria import Criterion
from aicext.engines.protocol import CandidateSet
from aicext.engines.regressors import Regressors
from aicext.search.enumerate import GivenCandidates
from aicext.search.protocol import Search, SearchResult
from aicext.search.scoring import Scorer


@dataclass(frozen=True, eq=False)
class CandidateGroup:
    """A set of candidates, the search among them, and how they relate to the other groups of a problem.

    All groups are fitted to the same rows, but a fitted result may hold them in another order. The order
    of the problem's first group is called the *common order*.

    Attributes
    ----------
    places : int or ndarray of int
        Where the group, or each of its given candidates, stood in the user's input. It breaks ties.
    names : sequence of str or None
        The labels of given candidates; without them, formulas are the labels.
    prefix, suffix : str
        Put around each label, to tell apart the groups of a merged selection.
    transformed : bool
        Whether the Jacobian of the left side is added, because rivals have other left sides.
    order : ndarray of int or None
        The positions that put this group's rows in the common order; None if they are in it.
    """

    candidates: CandidateSet
    search: Search
    places: int | IntArray = 0
    names: Sequence[str] | None = None
    prefix: str = ""
    suffix: str = ""
    transformed: bool = False
    order: IntArray | None = None

    def common_order(self, values: NDArray[Any]) -> NDArray[Any]:
        """Rearrange one value per row, along the last axis, from this group's order to the common one."""
        return values if self.order is None else values[..., self.order]

    def own_order(self, values: NDArray[Any]) -> NDArray[Any]:
        """Undo `common_order`."""
        return values if self.order is None else values[..., np.argsort(self.order)]

    @property
    def regressors(self) -> Regressors:
        """The columns and the other values per row, in the common order."""
        return self.candidates.regressors(self.order)

    @cached_property
    def jacobian(self) -> float:
        """What brings this group's log likelihoods to the scale of the untransformed response."""
        return self.candidates.jacobian_sum() if self.transformed else 0.0

    @cached_property
    def row_jacobian(self) -> FloatArray:
        """Each row's share of `jacobian`, before it is multiplied by the row's frequency."""
        return self.candidates.jacobian() if self.transformed else np.zeros(self.candidates.n_rows)

    def scorer(self, criterion: Criterion, counts: FloatArray | None = None) -> Scorer:
        """Return a scorer of these candidates, on the data or on the resample with these `counts`.

        A measured criterion needs `Problem.scorer` instead.
        """
        if counts is None:
            return Scorer(self.candidates, criterion, jacobian=self.jacobian)
        counts = self.own_order(counts)
        return Scorer(
            self.candidates, criterion, counts, float(self.row_jacobian @ counts) if self.transformed else 0.0
        )

    def labels(self, found: SearchResult, items: IntArray) -> Sequence[str]:
        """Name the candidates at some positions in what this group's search found."""
        if self.names is None:
            labels = self.candidates.describe(found.scored.masks[items])
        else:
            labels = [self.names[item] for item in items]
        if self.prefix or self.suffix:
            return [self.prefix + label + self.suffix for label in labels]
        return labels

    @property
    def example(self) -> str:
        """A label that stands for the whole group in a message."""
        if self.names:
            return self.prefix + self.names[0] + self.suffix
        left = self.candidates.left
        return f"{self.prefix}{left.code if left else ''} ~ ... [{self.candidates.model_name}]"

    def only(self, masks: BoolArray, items: IntArray) -> CandidateGroup:
        """Return the group with just the candidates at some positions among `masks`, as given ones."""
        places = self.places if isinstance(self.places, int) else self.places[items]
        names = None if self.names is None else [self.names[item] for item in items]
        return replace(self, search=GivenCandidates(masks[items]), places=places, names=names)
