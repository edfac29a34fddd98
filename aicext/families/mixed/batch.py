"""Many marginal likelihoods on the same rows, as Newton's method needs them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.families.mixed.integral import TILE_CELLS, Integral, Modes, total
from aicext.families.mixed.precision import Effects
from aicext.mle.batch import Batch, Expansion, of_fits
from aicext.mle.density import Density

# How close to the modes the effects must come. The error in llf is about its square.
FOR_VALUES = 1e-3
FOR_DIFFERENCES = 1e-6
_STEP = 1e-4  # Of a difference of gradients, relative to the parameter.
_SMALL_ROOT = 0.02


@dataclass(frozen=True, eq=False)
class MixedBatch:
    """Marginal likelihoods that differ in their free coefficients, group counts or responses.

    Attributes
    ----------
    integral : Integral
    rows : Batch
        The same fits without random effects.
    counts : ndarray, shape (fits, groups) or (1, groups), or None
        How often each fit counts each top-level group.
    nodes : int
        Of the quadrature in each dimension; 1 is Laplace's approximation.
    effects, places
        The last modes that were found, where the next search for them starts, and each fit's place among
        them. Selections from a batch share these.
    exact : bool
        Whether the whole Hessian is taken by differences, and not only what `Integral.curvature` lacks.
    dropped : int or None
        A random term whose roots are held at 0.
    """

    integral: Integral
    rows: Batch
    counts: FloatArray | None
    nodes: int
    effects: Effects
    places: IntArray
    exact: bool = False
    dropped: int | None = None
    decoupled = False

    @classmethod
    def of(
        cls,
        integral: Integral,
        nodes: int,
        free: BoolArray,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
    ) -> Self:
        """Return one fit for each row of `free`, which marks coefficients."""
        model, row_counts = integral.regression, integral.regression.freq[None]
        if counts is not None:
            structure = integral.layout.structure
            row_counts = row_counts * counts[:, structure.row_groups[structure.order]]
        endog = model.endog[None] if endog is None else endog
        rows = Batch(model.density, model.exogs, model.offset, model.weights, endog, row_counts, free)
        return cls(integral, rows, counts, nodes, integral.no_effects(len(free)), np.arange(len(free)))

    def __len__(self) -> int:
        return len(self.places)

    @property
    def density(self) -> Density:
        """That of a row, given the effects."""
        return self.rows.density

    @property
    def spans(self) -> list[slice]:
        """Where each predictor's coefficients lie, and last the roots."""
        return self.integral.spans

    @property
    def free(self) -> BoolArray:
        """The parameters that each fit estimates."""
        roots = self.integral.layout.structure.term_of_root != self.dropped
        return np.hstack([self.rows.free, np.tile(roots, (len(self), 1))])

    def select(self, fits: slice | IntArray | BoolArray) -> Self:
        """Return some of the fits."""
        counts = None if self.counts is None else of_fits(self.counts, fits)
        return replace(self, rows=self.rows.select(fits), counts=counts, places=self.places[fits])

    def extent(self, params: FloatArray) -> FloatArray:
        """Return the largest absolute value of each predictor, and of the roots."""
        return np.column_stack([self.rows.extent(params), np.abs(params[:, self.spans[-1]]).max(axis=1)])

    def share_to_limit(self, params: FloatArray, step: FloatArray) -> FloatArray:
        """Return 0: the effects move the predictor too, so only a trial tells whether a step is in range."""
        return np.zeros(len(self))

    @property
    def _endog(self) -> FloatArray:
        return self.rows.endog[0] if len(self.rows.endog) == 1 else self.rows.endog

    def modes(self, params: FloatArray, tolerance: float = FOR_DIFFERENCES, *, keep: bool = True) -> Modes:
        """Find each fit's modes, and `keep` them as the next start."""
        found = self.integral.modes(
            params, self._endog, [part[self.places] for part in self.effects], tolerance
        )
        if keep:
            sound = np.isfinite(found.values).all(axis=1)
            for kept, part, step in zip(self.effects, found.effects, found.step, strict=True):
                kept[self.places[sound]] = (part + step)[sound]
        return found

    def by_group(self, params: FloatArray, tolerance: float = FOR_DIFFERENCES) -> FloatArray:
        """Return the log likelihood of each top-level group."""
        return self.integral.by_group(self.modes(params, tolerance, keep=False), self._endog, self.nodes)

    def llf(self, params: FloatArray) -> FloatArray:
        """Return each fit's log likelihood, or −inf."""
        if self.nodes == 1:
            return self.llf_and_gradient(params, keep=False)[0]
        return total(self.by_group(params, FOR_VALUES), self.counts)

    def llf_and_gradient(
        self, params: FloatArray, tolerance: float = FOR_VALUES, *, keep: bool = True
    ) -> tuple[FloatArray, FloatArray]:
        """Return each fit's log likelihood, or −inf, and its gradient by all parameters, free or not."""
        modes = self.modes(params, tolerance, keep=keep)
        return self.integral.llf_and_gradient(modes, self._endog, self.nodes, self.counts)

    def expand(self, params: FloatArray) -> Expansion:
        """Return each fit's quadratic expansion, with a Hessian that is good enough for Newton's steps."""
        (fits, size), first = params.shape, self.spans[0]
        modes = self.modes(params)
        llf, gradient = self.integral.llf_and_gradient(modes, self._endog, self.nodes, self.counts)
        curvature = np.zeros((fits, size, size))
        if np.isinf(llf).all():
            return Expansion(llf, gradient, curvature)
        curvature[:, first, first] = self.integral.curvature(modes, self.counts)
        moved = np.arange(0 if self.exact else first.stop, size)
        columns = self.differences(params, moved, gradient=gradient)
        curvature[:, moved], curvature[:, :, moved] = -columns, -columns.mT
        curvature = (curvature + curvature.mT) / 2
        llf[~np.isfinite(gradient.sum(axis=1) + curvature.sum(axis=(1, 2)))] = -np.inf
        return Expansion(llf, gradient, curvature)

    def steps(self, params: FloatArray) -> FloatArray:
        """Return a step for differences in each parameter. The columns must have a mean square of 1."""
        steps = np.full(params.shape, _STEP)
        steps[:, self.spans[0]] *= self.integral.unit
        steps[:, self.spans[-1]] *= np.abs(params[:, self.spans[-1]]) + _SMALL_ROOT
        return steps

    def differences(
        self, params: FloatArray, moved: IntArray, *, gradient: FloatArray | None = None
    ) -> FloatArray:
        """Return rows `moved` of each Hessian: by forward differences from a `gradient`, or central ones."""
        fits, size = params.shape
        steps = self.steps(params)[:, moved, None]
        moves = steps * np.eye(size)[moved]
        owners = np.repeat(np.arange(fits), moved.size)
        tolerance = FOR_DIFFERENCES / (1000 if gradient is None else 1)

        def gradients(points: FloatArray) -> FloatArray:
            flat = points.reshape(-1, size)
            tiles = blocks(len(flat), TILE_CELLS // self.integral.cells_per_fit)
            found = [
                self.select(owners[t]).llf_and_gradient(flat[t], tolerance, keep=False)[1] for t in tiles
            ]
            return np.vstack(found).reshape(points.shape)

        above = gradients(params[:, None] + moves)
        if gradient is None:
            return (above - gradients(params[:, None] - moves)) / (2 * steps)
        return (above - gradient[:, None]) / steps
