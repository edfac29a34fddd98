"""Which rows share which random effects.

The effects of a level are Λu, where u is standard normal and Λ is a lower triangular root of their
covariance. The free entries of Λ, the *roots*, are the parameters. They may have either sign, so a variance
of 0 or a correlation of ±1 is an ordinary point, at which the likelihood is smooth.

References
----------
Bates, D., Mächler, M., Bolker, B. and Walker, S. (2015). Fitting linear mixed-effects models using lme4.
Journal of Statistical Software 67(1).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from aicext._utils.linalg import QRFactor
from aicext._utils.matrices import block_diagonal, triangle
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.errors import AicextError

MOST_CROSSED_EFFECTS = 5000
"""How many effects outside the largest factor may be linked to each other. They form a dense matrix."""


@dataclass(frozen=True, eq=False)
class RandomTerm:
    """Correlated effects that vary from level to level of one grouping factor.

    Attributes
    ----------
    codes : ndarray of int, shape (n,)
        Each row's level, from 0.
    columns : ndarray, shape (n, q)
        What each effect multiplies: ones for an intercept.
    """

    codes: IntArray
    columns: FloatArray


class Partition:
    """Items in classes, with sums by class along the last axis of an array."""

    def __init__(self, codes: IntArray, size: int) -> None:
        self.codes, self.size, self.lengths = codes, size, np.bincount(codes, minlength=size)
        # Long runs of neighbours are summed and filled several times faster than scattered items.
        runs = codes.size >= 4 * size and self.lengths.all() and (codes[1:] >= codes[:-1]).all()
        self._starts = self.lengths.cumsum() - self.lengths if runs else None

    def sums(self, values: FloatArray) -> FloatArray:
        """Return the sum of each class."""
        if self._starts is not None:
            return np.asarray(np.add.reduceat(values, self._starts, axis=-1))
        rows = values.reshape(-1, self.codes.size)
        totals = np.empty((len(rows), self.size))
        for place, row in enumerate(rows):
            totals[place] = np.bincount(self.codes, row, self.size)
        return totals.reshape(*values.shape[:-1], self.size)

    def spread(self, values: FloatArray) -> FloatArray:
        """Give each item the value of its class."""
        if self._starts is not None:
            return np.repeat(values, self.lengths, axis=-1)
        return np.take(values, self.codes, axis=-1, mode="clip")  # The default mode checks every index.


@dataclass(frozen=True, eq=False)
class GroupingFactor:
    """All the effects of one grouping factor, on rows in the structure's `order`.

    Attributes
    ----------
    levels : Partition
        Of the rows.
    columns : list of ndarray or None
        What each effect multiplies, conditioned; None for ones.
    entries : (ndarray, ndarray)
        The rows and columns of Λ that are free.
    roots : ndarray of int
        The places of those entries among all roots.
    groups : Partition
        Of the levels, by top-level group.
    """

    levels: Partition
    columns: list[FloatArray | None]
    entries: tuple[IntArray, IntArray]
    roots: IntArray
    groups: Partition

    @property
    def width(self) -> int:
        """The number of effects of one level."""
        return len(self.columns)

    def root_matrix(self, roots: FloatArray) -> FloatArray:
        """Return Λ for each fit, shape (fits, q, q)."""
        matrix = np.zeros((len(roots), self.width, self.width))
        matrix[:, *self.entries] = roots[:, self.roots]
        return matrix

    def to_rows(self, effects: FloatArray) -> FloatArray:
        """Return Zb, shape (..., n), given b of shape (..., q, levels)."""
        parts = [times(self.levels.spread(effects[..., j, :]), z) for j, z in enumerate(self.columns)]
        return sum(parts[1:], parts[0])

    def to_levels(self, values: FloatArray) -> FloatArray:
        """Return Z'v, shape (..., q, levels), given v of shape (..., n)."""
        return np.stack([self.levels.sums(times(values, z)) for z in self.columns], axis=-2)


def times(values: FloatArray, column: FloatArray | None) -> FloatArray:
    """Multiply by a column, for which None stands for ones."""
    return values if column is None else values * column


class RandomStructure:
    """Random terms, arranged for computation.

    Terms that divide the rows in the same way share a `GroupingFactor`, with uncorrelated blocks. Each term's
    columns are made orthogonal, so its roots are meaningful only through `covariances`.

    Attributes
    ----------
    terms : tuple of RandomTerm
    size : int
        The number of roots.
    factors : list of GroupingFactor
        The one with the most effects comes first.
    order : ndarray of int, shape (n,)
        The rows, sorted by their level of the first factor.
    row_groups : ndarray of int, shape (n,)
        Each row's top-level group. Rows of different groups share no effect, and so are independent.
    """

    def __init__(self, terms: Sequence[RandomTerm], changes: Sequence[FloatArray] | None = None) -> None:
        self.terms = tuple(terms)
        self.changes = [_conditioning(term.columns) for term in terms] if changes is None else list(changes)
        widths = [term.columns.shape[1] for term in terms]
        ends = np.cumsum([0, *(width * (width + 1) // 2 for width in widths)])
        self.size, self._roots = int(ends[-1]), np.split(np.arange(ends[-1]), ends[1:-1])
        codes = [_without_gaps(term.codes) for term in terms]
        sharing: dict[int, list[int]] = {}
        for place, own in enumerate(codes):
            first = next((other for other in sharing if _same_partition(codes[other], own)), place)
            sharing.setdefault(first, []).append(place)
        self._members = sorted(
            sharing.values(),
            key=lambda places: -(codes[places[0]].max() + 1) * sum(widths[j] for j in places),
        )
        factor_codes = [codes[places[0]] for places in self._members]
        # NumPy sorts 16-bit integers in linear time.
        self.order = np.argsort(
            factor_codes[0].astype(np.min_scalar_type(factor_codes[0].max())), kind="stable"
        )
        level_groups = _linked_levels(factor_codes)
        self.row_groups = level_groups[0][factor_codes[0]]
        self.n_groups = int(level_groups[0].max()) + 1
        self.factors = [
            self._factor(*parts) for parts in zip(self._members, factor_codes, level_groups, strict=True)
        ]
        if (linked := self.linked_effects.max()) > MOST_CROSSED_EFFECTS:
            raise AicextError(
                f"Besides the grouping factor with the most levels, this model has {linked:,} random effects "
                f"that are linked to each other, and the limit is {MOST_CROSSED_EFFECTS:,}. Merge levels of "
                "the smaller factors, or drop one of their terms."
            )

    def _factor(self, places: list[int], codes: IntArray, groups: IntArray) -> GroupingFactor:
        columns = [(self.terms[j].columns[self.order] @ self.changes[j]).T for j in places]
        rows, entries = np.nonzero(block_diagonal([np.tri(len(each)) for each in columns]))
        return GroupingFactor(
            Partition(codes[self.order], groups.size),
            [None if np.abs(z - 1).max() < 1e-14 else z.copy() for each in columns for z in each],
            (rows, entries),
            np.concatenate([self._roots[j] for j in places]),
            Partition(groups, self.n_groups),
        )

    @cached_property
    def linked_effects(self) -> IntArray:
        """How many effects each top-level group has outside the first factor."""
        counts = (factor.groups.lengths * factor.width for factor in self.factors[1:])
        return sum(counts, np.zeros(self.n_groups, dtype=np.intp))

    @property
    def groups(self) -> IntArray | None:
        """Each row's top-level group, or None if the factors are crossed: none of them holds the others."""
        nested = any(factor.levels.size == self.n_groups for factor in self.factors)
        return self.row_groups if nested else None

    @property
    def allows_quadrature(self) -> bool:
        """Whether the integral splits into integrals of one or two dimensions."""
        return len(self.factors) == 1 and self.factors[0].width <= 2

    @cached_property
    def diagonal(self) -> BoolArray:
        """Which roots are on the diagonal of their Λ."""
        return np.concatenate([np.equal(*np.tril_indices(len(change))) for change in self.changes])

    @cached_property
    def term_of_root(self) -> IntArray:
        """The term that each root belongs to."""
        return np.repeat(np.arange(len(self.terms)), [places.size for places in self._roots])

    def term_roots(self, roots: FloatArray) -> list[FloatArray]:
        """Return a root of each term's covariance, in the units of its columns."""
        matrices = []
        for change, places in zip(self.changes, self._roots, strict=True):
            lower = np.zeros((*roots.shape[:-1], *change.shape))
            lower[..., *np.tril_indices(len(change))] = roots[..., places]
            matrices.append(change @ lower)
        return matrices

    def covariances(self, roots: FloatArray) -> list[FloatArray]:
        """Return the covariance of each term's effects."""
        return [root @ root.mT for root in self.term_roots(roots)]

    def roots_of(self, covariances: Sequence[FloatArray]) -> FloatArray:
        """Return the roots that give these covariances, which may be singular."""
        roots = []
        for change, covariance in zip(self.changes, covariances, strict=True):
            values, vectors = np.linalg.eigh(np.linalg.solve(change, np.linalg.solve(change, covariance).T))
            lower = triangle((vectors * np.sqrt(np.maximum(values, 0))).T).T
            roots.append((lower * np.where(lower.diagonal() < 0, -1, 1))[np.tril_indices(len(lower))])
        return np.concatenate(roots)

    def by_term(self) -> list[tuple[int, slice, IntArray]]:
        """Return each term's factor, its span among that factor's effects, and the factor's level by code.

        A code that no row has gets the level −1.
        """
        found = {}
        for number, places in enumerate(self._members):
            start = 0
            for j in places:
                levels = np.full(self.terms[j].codes.max() + 1, -1)
                levels[self.terms[j].codes[self.order]] = self.factors[number].levels.codes
                found[j] = (number, slice(start, start := start + len(self.changes[j])), levels)
        return [found[j] for j in range(len(self.terms))]

    def by_group(self, level_values: Sequence[FloatArray]) -> FloatArray:
        """Add up, by top-level group, a value for each level of each factor."""
        if len(self.factors) == 1:
            return level_values[0]
        pairs = zip(self.factors, level_values, strict=True)
        return np.asarray(sum(factor.groups.sums(values) for factor, values in pairs))

    def take(self, groups: IntArray) -> tuple[RandomStructure, IntArray]:
        """Return the structure of these top-level groups, with the same roots, and the rows that it has.

        A group that is named twice becomes two groups, with effects of their own.
        """
        lengths = np.bincount(self.row_groups)
        copy = np.repeat(np.arange(len(groups)), lengths[groups])
        within = np.arange(copy.size) - (lengths[groups].cumsum() - lengths[groups])[copy]
        rows = np.argsort(self.row_groups, kind="stable")[(lengths.cumsum() - lengths)[groups][copy] + within]
        terms = [
            RandomTerm(
                np.unique(copy * (term.codes.max() + 1) + term.codes[rows], return_inverse=True)[1],
                term.columns[rows],
            )
            for term in self.terms
        ]
        return RandomStructure(terms, self.changes), rows


def _conditioning(columns: FloatArray) -> FloatArray:
    """Return the matrix that makes a term's columns orthogonal, each of mean square 1."""
    if columns.shape[1] == 1 and (columns == 1).all():
        return np.ones((1, 1))
    factor = QRFactor.of(columns)
    if not factor.independent().all():
        raise AicextError(
            "The columns of a random term are aliased, so their variances have no estimate. Drop some."
        )
    return factor.basis.to_original


def _without_gaps(codes: IntArray) -> IntArray:
    used = np.bincount(codes) > 0
    return np.asarray(codes if used.all() else (used.cumsum() - 1)[codes], dtype=np.intp)


def _same_partition(codes: IntArray, other: IntArray) -> bool:
    if codes.max() != other.max():
        return False
    translation = np.empty(codes.max() + 1, dtype=np.intp)
    translation[codes] = other
    return bool((translation[codes] == other).all())


def _linked_levels(codes: Sequence[IntArray]) -> list[IntArray]:
    """Return the top-level group of each level of each factor: rows link the levels that they have.

    Groups are numbered as the levels of the factor that holds all the others, if there is one.
    """
    sizes = [int(each.max()) + 1 for each in codes]
    if len(codes) == 1:
        return [np.arange(sizes[0])]
    starts = np.cumsum([0, *sizes])
    others = np.concatenate([each + start for each, start in zip(codes[1:], starts[1:], strict=False)])
    links = sparse.coo_array(
        (np.ones(others.size, dtype=bool), (np.tile(codes[0], len(codes) - 1), others)), (starts[-1],) * 2
    )
    count, labels = connected_components(links, directed=False)
    groups = np.split(labels.astype(np.intp), starts[1:-1])
    top = next((each for each in groups if each.size == count), np.arange(count))
    return [np.argsort(top)[each] for each in groups]
