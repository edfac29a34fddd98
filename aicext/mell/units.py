"""A fit with its independent units, and what an estimator makes of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from aicext._utils.types import BoolArray, FloatArray, IntArray, Seed
from aicext.mell.curvature import Curvature
from aicext.mle.rowwise import RowFit, RowModel

CELLS_PER_TASK = 1 << 17
"""How many row counts or responses are held at once, which bounds memory at any n and reps."""


@dataclass(frozen=True, eq=False)
class Units:
    """The rows of one likelihood, and how they form independent units.

    Attributes
    ----------
    freq : ndarray, shape (n,)
        How often each row occurs. Without clusters, each copy is a unit.
    clusters : ndarray of int or None
        Each row's cluster, as codes from 0.
    unscored : ndarray of bool or None
        The rows whose leave-one-out predictions do not count.
    sampled : bool
        Whether `freq` holds sampling weights. A row is then left out or drawn with all of its weight,
        as a cluster is, so `clusters` is never None: without real ones, each row is its own.
    """

    freq: FloatArray
    clusters: IntArray | None = None
    unscored: BoolArray | None = None
    sampled: bool = False

    @classmethod
    def of(cls, freq: FloatArray, clusters: IntArray | None, sampled: bool) -> Units:
        """Return the units of rows with frequency weights, or with sampling weights if `sampled`."""
        return cls(freq, np.arange(freq.size) if sampled and clusters is None else clusters, None, sampled)

    @property
    def by_row(self) -> bool:
        """Whether the rows are the independent units."""
        return self.clusters is None or (self.sampled and self.count == self.freq.size)

    @cached_property
    def codes(self) -> IntArray:
        """Each row's cluster; without clusters, its own position."""
        return np.arange(self.freq.size) if self.clusters is None else self.clusters

    @property
    def count(self) -> int:
        """The number of clusters, or of rows."""
        return int(self.codes.max()) + 1

    @cached_property
    def removed(self) -> FloatArray:
        """How many copies of each row go when its unit is left out."""
        return np.ones_like(self.freq) if self.clusters is None else self.freq

    @cached_property
    def scored(self) -> FloatArray:
        """How often each row's leave-one-out prediction counts."""
        return self.freq if self.unscored is None else np.where(self.unscored, 0.0, self.freq)

    @property
    def word(self) -> str:
        """What a unit is called."""
        return "row" if self.by_row else "cluster"

    @cached_property
    def _membership(self) -> sparse.csr_array[np.float64, tuple[int, int]]:
        return sparse.csr_array((self.freq, (self.codes, np.arange(self.freq.size))))

    def total(self, values: FloatArray) -> FloatArray:
        """Sum one value, or one vector, per row within each unit."""
        return values if self.clusters is None else np.asarray(self._membership @ values)

    def spread(self, values: np.ndarray) -> np.ndarray:
        """Give each row its unit's value, or vector."""
        return values if self.clusters is None else values[self.clusters]


@dataclass(frozen=True, eq=False)
class FitWithUnits:
    """One fit whose bias is wanted."""

    fit: RowFit
    units: Units

    @property
    def model(self) -> RowModel:
        """The likelihood."""
        return self.fit.model

    @cached_property
    def terms(self) -> FloatArray:
        """Each row's log likelihood at the maximum."""
        return self.model.loglikeobs(self.fit.params)

    @cached_property
    def scores(self) -> FloatArray:
        """Each row's gradient at the maximum."""
        return self.model.score_obs(self.fit.params)

    @cached_property
    def curvature(self) -> Curvature:
        """The curvature at the maximum."""
        return Curvature.of(self.model.hessian(self.fit.params), self.scores, self.units.freq)


@dataclass(frozen=True)
class ResamplingOptions:
    """The settings of an estimator that draws. `rng` gives the same draws each time it is used."""

    reps: int = 1000
    rng: Seed = 0
    n_jobs: int | None = None


@dataclass(frozen=True)
class BiasEstimate:
    """One estimate of the bias.

    Attributes
    ----------
    reason : str
        Why `value` is NaN, if it is.
    doubts : tuple of str
        What the user should be warned of, though there is a value.
    approximated : ndarray of int or None
        The rows to which their refit gave no finite prediction.
    """

    value: float
    se: float = 0.0
    n_failed: int = 0
    reason: str = ""
    doubts: tuple[str, ...] = ()
    approximated: IntArray | None = None

    @classmethod
    def missing(cls, reason: str, n_failed: int = 0) -> BiasEstimate:
        """Return no estimate."""
        return cls(np.nan, np.nan, n_failed, reason)
