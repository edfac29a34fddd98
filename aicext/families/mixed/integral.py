"""The likelihood with the random effects integrated out, and its gradient, for any `Density`.

Let f(u) be the log density of the responses and the standardised effects, û its mode, and H its negated
Hessian there. Laplace's approximation is f(û) − ½ log det H. Adaptive quadrature adds the log of the mean
ratio of exp f to that normal approximation, on Gauss–Hermite nodes centred at û and scaled by a root of H⁻¹.

The gradient is that of the approximation itself, so it allows for the way in which û and H move with the
parameters. One further solve with H gives that for all parameters at once.

References
----------
Liu, Q. and Pierce, D. A. (1994). A note on Gauss–Hermite quadrature. Biometrika 81, 624–629.

Kristensen, K., Nielsen, A., Berg, C. W., Skaug, H. and Bell, B. M. (2016). TMB: automatic differentiation
and Laplace approximation. Journal of Statistical Software 70(5).
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from aicext._utils.blocks import blocks
from aicext._utils.types import FloatArray
from aicext.families.mixed.precision import (
    CellValues,
    Effects,
    Precision,
    PrecisionLayout,
    multiply,
    transform,
    transposed,
)
from aicext.mle.batch import CrossProducts, spans_of
from aicext.mle.density import Predictors
from aicext.mle.regression import Regression

TILE_CELLS = 1 << 15
"""How many fits times rows are worked on at once, so that they stay in the processor's cache."""

_MOST_STEPS = 120
_SHORT = 1e-4  # The length of a step in the effects, in the `unit` of the predictor.
_NODES_FOR_ERRORS = 9
_MOST_HERMITE_NODES = 50
# How far the trapezoid rule reaches from the mode, and within what distance its nodes stop crowding.
_FARTHEST_NODE, _EVENLY_SPACED = 60.0, 0.05
_STEP = 1e-6  # Of the difference that gives third derivatives, in the `unit` of the predictor.


@dataclass(frozen=True)
class Modes:
    """A batch of fits at the modes of their effects, or within one short Newton `step` of them.

    `eta` are the predictors there. `first` are the derivatives of the rows' terms by each of them, and
    `second` those of ``first[0]``. `values` is f by top-level group, `scores` is Z' ``first[0]``, and `slope`
    is the gradient of f.
    """

    effects: Effects
    eta: list[FloatArray]
    first: list[FloatArray]
    second: list[FloatArray]
    values: FloatArray
    scores: Effects
    slope: Effects
    step: Effects
    precision: Precision

    @property
    def products(self) -> list[FloatArray]:
        """Each level's derivative of f by its Λ."""
        return [score[:, :, None] * u[:, None] for score, u in zip(self.scores, self.effects, strict=True)]


@dataclass(frozen=True)
class _NodeMeans:
    """What quadrature changes: it adds `log_ratio` by group, and puts means over the nodes for values at û.

    The means are of the rows' first derivatives, of the gradient of f, and of each level's derivative by Λ.
    `inverse` takes the place of H⁻¹ in the derivative by H.
    """

    log_ratio: FloatArray
    first: list[FloatArray]
    slope: Effects
    products: list[FloatArray]
    inverse: CellValues


@dataclass(frozen=True, eq=False)
class Integral:
    """The marginal likelihood of a `Regression` whose rows are in the order of the `layout`'s structure.

    Its parameters are the regression's and then the roots, which are measured in the `unit` of the first
    predictor. Every method takes a batch of them, and must be called with NumPy's warnings off.
    """

    regression: Regression
    layout: PrecisionLayout
    unit: float

    @cached_property
    def spans(self) -> list[slice]:
        """Where each predictor's coefficients lie, and last the roots."""
        size = self.regression.size
        return [*spans_of(self.regression.exogs), slice(size, size + self.layout.structure.size)]

    @cached_property
    def _exogs(self) -> list[FloatArray]:
        """The designs, with a single row for a scale or a shape that all rows share."""
        first, *others = self.regression.exogs
        return [first, *(exog[:1] if (exog == exog[:1]).all() else exog for exog in others)]

    @cached_property
    def _freq(self) -> FloatArray | None:
        return None if (self.regression.freq == 1).all() else self.regression.freq

    @property
    def cells_per_fit(self) -> int:
        """The size of the largest array that one fit needs."""
        return max(self.regression.endog.size, self.layout.block_cells)

    def no_effects(self, fits: int) -> Effects:
        """Return effects of 0, from which the search for the modes can always start."""
        return [
            np.zeros((fits, factor.width, factor.levels.size)) for factor in self.layout.structure.factors
        ]

    def root_matrices(self, params: FloatArray) -> list[FloatArray]:
        """Return each factor's Λ, shape (fits, q, q, 1)."""
        roots = params[:, self.spans[-1]] * self.unit
        return [factor.root_matrix(roots)[..., None] for factor in self.layout.structure.factors]

    def _to_rows(self, roots: list[FloatArray], effects: Effects) -> FloatArray:
        """Return ZΛu."""
        triples = zip(self.layout.structure.factors, roots, effects, strict=True)
        parts = [factor.to_rows(transform(root, part)) for factor, root, part in triples]
        return sum(parts[1:], parts[0])

    def _to_levels(self, values: FloatArray) -> Effects:
        return [factor.to_levels(values) for factor in self.layout.structure.factors]

    def _expand(
        self, endog: FloatArray, eta: Predictors
    ) -> tuple[FloatArray, list[FloatArray], list[FloatArray]]:
        """Return the rows' terms, their derivatives, and those of the derivative by the first predictor."""
        terms, (first, second) = self.regression.density.expand(endog, eta, self.regression.weights)

        def full(values: FloatArray) -> FloatArray:
            values = values if self._freq is None else values * self._freq
            return values if np.shape(values) == eta[0].shape else np.broadcast_to(values, eta[0].shape)

        return full(terms), [full(each) for each in first], [full(each) for each in second[0]]

    def modes(self, params: FloatArray, endog: FloatArray, effects: Effects, tolerance: float) -> Modes:
        """Find the modes by Newton's method, until the step in the effects is no longer than `tolerance`."""
        structure, roots = self.layout.structure, self.root_matrices(params)
        fixed = [params[:, span] @ exog.T for span, exog in zip(self.spans, self._exogs, strict=False)]
        if self.regression.offset is not None:
            fixed[0] += self.regression.offset
        # A fit that has no value at the effects it was given goes back to effects of 0.
        before, least = self.no_effects(len(params)), np.full((1, 1), -np.inf)
        precision, halvings, linear = None, 0, self.regression.density.linear
        for steps_left in reversed(range(_MOST_STEPS)):
            eta = [self._to_rows(roots, effects), *fixed[1:]]
            eta[0] += fixed[0]
            terms, first, second = self._expand(endog, eta)
            by_level = [-0.5 * (part * part).sum(axis=1) for part in effects]
            by_level[0] += structure.factors[0].levels.sums(terms)
            values = structure.by_group(by_level)
            worse = ~(values > least) & ~np.isnan(least)
            if worse.any() and steps_left and (precision is not None or not halvings) and halvings < 40:
                share, halvings = np.where(worse, 0.0 if precision is None else 0.25, 1.0), halvings + 1
                effects = [
                    old + (new - old) * factor.groups.spread(share)[:, None]
                    for old, new, factor in zip(before, effects, structure.factors, strict=True)
                ]
                continue
            if precision is None or not linear:
                precision = Precision(self.layout, self.layout.cross_products(-second[0]), roots)
            scores = self._to_levels(first[0])
            slope = [
                transform(transposed(root), score) - part
                for root, score, part in zip(roots, scores, effects, strict=True)
            ]
            step = self._safe_precision(precision, second[0]).solve(slope)
            moves = [transform(root, part) for root, part in zip(roots, step, strict=True)]
            lengths = sum((part * part).sum(axis=(1, 2)) for part in moves) / self.unit**2
            unfinished = (lengths > tolerance**2) & np.isfinite(values).all(axis=1) & ~worse.any(axis=1)
            if not (unfinished.any() and steps_left):
                break
            # Rounding may keep the steps from ever becoming as short as was asked.
            before, halvings, tolerance = effects, 0, min(1.2 * tolerance, max(tolerance, _SHORT))
            # A short step, or any step of a linear model, can lose only by rounding, and is not checked.
            checked = np.isfinite(values) & (np.reshape(lengths, (-1, 1)) > _SHORT**2) & (not linear)
            least = np.where(checked, values - 1e-9 * (1 + np.abs(values)), np.nan)
            tolerance = np.inf if linear else tolerance
            effects = [
                part + np.where(np.isfinite(move), move, 0.0)
                for part, move in zip(effects, step, strict=True)
            ]
        assert precision is not None
        values = np.where(unfinished[:, None] | worse, np.nan, values)
        return Modes(effects, eta, first, second, values, scores, slope, step, precision)

    def _safe_precision(self, precision: Precision, second: FloatArray) -> Precision:
        """Return H or, if a density that is not concave has made it indefinite, one that leads uphill."""
        if self.regression.density.concave:
            return precision
        indefinite = np.isnan(sum(part.sum(axis=1) for part in precision.log_determinants))
        if not np.any(indefinite):
            return precision
        weights = np.where(np.reshape(indefinite, (-1, 1)), np.abs(second), -second)
        return Precision(self.layout, self.layout.cross_products(weights), precision.roots)

    def _laplace(self, modes: Modes) -> FloatArray:
        return modes.values - 0.5 * self.layout.structure.by_group(modes.precision.log_determinants)

    def by_group(self, modes: Modes, endog: FloatArray, nodes: int) -> FloatArray:
        """Return the log likelihood of each top-level group, shape (fits, groups)."""
        laplace = self._laplace(modes)
        return laplace if nodes == 1 else laplace + self._node_means(modes, endog, nodes, False).log_ratio

    def llf_and_gradient(
        self, modes: Modes, endog: FloatArray, nodes: int, counts: FloatArray | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the log likelihood and its gradient. `counts`, shape (fits, groups), weight the groups."""
        layout, precision, roots = self.layout, modes.precision, list(modes.precision.roots)
        second = modes.second
        if nodes == 1:
            means = _NodeMeans(np.zeros(1), modes.first, modes.slope, modes.products, precision.inverse())
        else:
            means = self._node_means(modes, endog, nodes, True)
        # The derivative of −½ log det H by a predictor is half the row's variance times a third derivative.
        step = _STEP * self.unit
        halves = layout.quadratic_forms(
            [part / (2 * step) for part in layout.sandwiched(means.inverse, roots)]
        )
        shifted = self._expand(endog, [modes.eta[0] + step, *modes.eta[1:]])[2]
        by_row = [(there - here) * halves for there, here in zip(shifted, second, strict=True)]
        by_effects = [
            transform(transposed(root), part)
            for root, part in zip(roots, self._to_levels(by_row[0]), strict=True)
        ]
        adjoint = precision.solve([a + b for a, b in zip(by_effects, means.slope, strict=True)])
        moved = self._to_rows(roots, adjoint)
        for values, mixed in zip(by_row, second, strict=True):
            values += moved * mixed
        products = [
            known + part[:, :, None] * u[:, None] + score[:, :, None] * v[:, None]
            for known, part, u, score, v in zip(
                means.products, self._to_levels(by_row[0]), modes.effects, modes.scores, adjoint, strict=True
            )
        ]
        llf = self._laplace(modes) + means.log_ratio
        if nodes == 1:
            # What the last step to the mode would change, so that it need not be taken.
            triples = zip(modes.slope, by_effects, modes.step, strict=True)
            llf += layout.structure.by_group([((a / 2 + b) * move).sum(axis=1) for a, b, move in triples])
        row_counts = None if counts is None else self._by_row(counts)
        gradient = []
        for values, mean, exog in zip(by_row, means.first, self._exogs, strict=True):
            values += mean
            if row_counts is not None:
                values *= row_counts
            gradient.append((values if len(exog) > 1 else values.sum(axis=1, keepdims=True)) @ exog)
        gradient.append(precision.by_roots(means.inverse, products, counts) * self.unit)
        return total(llf, counts), np.hstack(gradient)

    def _node_means(self, modes: Modes, endog: FloatArray, nodes: int, gradient: bool) -> _NodeMeans:
        (factor,), (root,), (centre,) = self.layout.structure.factors, modes.precision.roots, modes.effects
        (fits, rows), width = modes.eta[0].shape, factor.width
        scale = _cholesky(modes.precision.inverse()[0])
        points, weights = _rule(nodes, width)
        mass, first = np.zeros_like(modes.values), [np.zeros((fits, rows)) for _ in modes.eta]
        slope, by_scale, products = np.zeros_like(centre), np.zeros_like(scale), np.zeros_like(scale)
        for chunk in blocks(len(points), TILE_CELLS // (fits * rows)):
            z = points[chunk, None, :, None]
            shift, count = transform(scale, z), len(z)
            effects = centre + shift
            eta = factor.to_rows(transform(root, shift))
            eta += modes.eta[0]
            # Densities take two axes, so the nodes are laid out as further fits.
            response, *others = (
                np.tile(each, (count, 1)) if each.ndim == 2 and count > 1 else each
                for each in (endog, *modes.eta[1:])
            )
            terms, derivatives, _ = self._expand(response, [eta.reshape(-1, rows), *others])
            values = factor.levels.sums(terms).reshape(count, fits, -1) - 0.5 * (effects**2).sum(axis=2)
            # A node outside the range of the link has no mass, and derivatives that mean nothing.
            shares = np.fmax(weights[chunk, None, None] * np.exp(values - modes.values), 0)
            mass += shares.sum(axis=0)
            if not gradient:
                continue
            row_shares = factor.levels.spread(shares)
            weighted = [each.reshape(eta.shape) * row_shares for each in derivatives]
            if not shares.all():
                weighted = [np.where(row_shares > 0, each, 0.0) for each in weighted]
            for running, each in zip(first, weighted, strict=True):
                running += each[0] if count == 1 else each.sum(axis=0)
            scores = factor.to_levels(weighted[0])
            slopes = transform(transposed(root), scores) - effects * shares[:, :, None]
            slope += slopes.sum(axis=0)
            by_scale += (slopes[:, :, :, None] * z[:, :, None]).sum(axis=0)
            products += (scores[:, :, :, None] * effects[:, :, None]).sum(axis=0)
        if not gradient:
            return _NodeMeans(np.log(mass), [], [], [], [])
        # The derivative by the Cholesky factor of H⁻¹, turned into one by H. With one node it gives H⁻¹.
        inner = multiply(transposed(scale), by_scale / mass[:, None, None]) + np.eye(width)[:, :, None]
        inner = np.where(np.tri(width, dtype=bool)[:, :, None], inner, transposed(inner))
        row_shares = factor.levels.spread(1 / mass)
        return _NodeMeans(
            np.log(mass),
            [each * row_shares for each in first],
            [slope / mass[:, None]],
            [products / mass[:, None, None]],
            [multiply(multiply(scale, inner), transposed(scale))],
        )

    def laplace_errors(self, modes: Modes, endog: FloatArray) -> FloatArray:
        """Return, by top-level group, what quadrature adds to llf for each effect with all others at û."""
        points, weights = _rule(_NODES_FOR_ERRORS, 1)
        (terms, _, (second, *_)), errors = self._expand(endog, modes.eta), []
        for factor, root, centre in zip(
            self.layout.structure.factors, modes.precision.roots, modes.effects, strict=True
        ):
            errors.append(np.zeros_like(centre[:, 0]))
            for j in range(factor.width):
                column = factor.to_rows(np.broadcast_to(root[:, :, j], centre.shape))
                scale, mass = (1 - factor.levels.sums(second * column**2)) ** -0.5, 0.0
                for (z,), weight in zip(points, weights, strict=True):
                    eta = modes.eta[0] + column * factor.levels.spread(z * scale)
                    change = factor.levels.sums(self._expand(endog, [eta, *modes.eta[1:]])[0] - terms)
                    mass += np.fmax(weight * np.exp(change - z * scale * (centre[:, j] + z * scale / 2)), 0)
                errors[-1] += np.log(mass)
        return self.layout.structure.by_group(errors)

    def curvature(self, modes: Modes, counts: FloatArray | None) -> FloatArray:
        """Return the negated Hessian of f(û) by the first predictor's coefficients.

        It is that of a linear model's likelihood. Otherwise it leaves out the small part that is due to H.
        """
        width = self.regression.exogs[0].shape[1]
        if not width:
            return np.zeros((len(modes.values), 0, 0))
        curvature, cross = self._weighted_products(modes, counts)
        cross = [
            transform(transposed(root), part) for root, part in zip(modes.precision.roots, cross, strict=True)
        ]
        solved = modes.precision.solve(cross)
        for factor, left, right in zip(self.layout.structure.factors, cross, solved, strict=True):
            counted = left if counts is None else left * factor.groups.spread(counts)[:, None]
            shape = width, len(curvature), -1
            curvature -= counted.reshape(shape).swapaxes(0, 1) @ right.reshape(shape).transpose(1, 2, 0)
        return curvature

    def _weighted_products(self, modes: Modes, counts: FloatArray | None) -> tuple[FloatArray, Effects]:
        """Return X'WX with each group counted as often as it occurs, and Z'WX with the columns first."""
        weights, columns = -modes.second[0], self._columns
        parts = [self._to_levels(weights * column) for column in columns]
        if counts is not None:
            weights = weights * self._by_row(counts)
        products = np.zeros((len(weights), len(columns), len(columns)))
        for rows in blocks(weights.shape[1], TILE_CELLS // len(columns)):
            piece = columns[:, rows].T
            products += CrossProducts(piece, piece, len(weights))(weights[:, rows])
        return products, [np.stack(each) for each in zip(*parts, strict=True)]

    @cached_property
    def _columns(self) -> FloatArray:
        """The first predictor's columns, each contiguous."""
        return np.ascontiguousarray(self.regression.exogs[0].T)

    def _by_row(self, counts: FloatArray) -> FloatArray:
        largest = self.layout.structure.factors[0]
        return largest.levels.spread(largest.groups.spread(counts))


def total(by_group: FloatArray, counts: FloatArray | None) -> FloatArray:
    """Return the sum over groups, or −inf where it has no value."""
    llf = (by_group if counts is None else np.where(counts > 0, by_group * counts, 0.0)).sum(axis=1)
    return np.where(np.isfinite(llf), llf, -np.inf)


def _cholesky(matrices: FloatArray) -> FloatArray:
    """Return the lower Cholesky factors of (fits, q, q, levels) matrices, for q up to 2."""
    lower = np.zeros_like(matrices)
    lower[:, :, 0] = matrices[:, :, 0] / np.sqrt(matrices[:, :1, 0])
    if matrices.shape[1] == 2:
        lower[:, 1, 1] = np.sqrt(matrices[:, 1, 1] - lower[:, 1, 0] ** 2)
    return lower


@lru_cache(maxsize=32)
def _rule(nodes: int, width: int) -> tuple[FloatArray, FloatArray]:
    """Return the points of a product rule, and their weights over the standard normal kernel.

    An integrand that needs very many Gauss–Hermite nodes is nothing like a normal density. That of a group of
    only successes has a cliff beside its mode and a long tail behind. The trapezoid rule in asinh z suits it,
    since its nodes crowd near the mode and still reach far out.
    """
    if nodes <= _MOST_HERMITE_NODES:
        points, weights = hermegauss(nodes)
        weights = weights * np.exp(points**2 / 2)
    else:
        end = np.arcsinh(_FARTHEST_NODE / _EVENLY_SPACED)
        grid, step = np.linspace(-end, end, nodes, retstep=True)
        points, weights = _EVENLY_SPACED * np.sinh(grid), _EVENLY_SPACED * np.cosh(grid) * step
    weights = weights / np.sqrt(2 * np.pi)
    places = np.array(list(product(range(nodes), repeat=width)))
    return points[places], weights[places].prod(axis=1)
