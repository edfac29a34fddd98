"""The likelihood of a mixed model, on arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aicext._utils.blocks import blocks
from aicext._utils.matrices import block_diagonal
from aicext._utils.parallel import one_blas_thread
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.errors import AicextError
from aicext.families.adapter.covariance import inverse
from aicext.families.mixed.batch import MixedBatch
from aicext.families.mixed.fitting import SingleFit
from aicext.families.mixed.integral import TILE_CELLS, Modes
from aicext.families.mixed.maximize import node_counts
from aicext.families.mixed.precision import PrecisionLayout, transform
from aicext.families.mixed.structure import RandomStructure
from aicext.mle.batch import of_fits, spans_of
from aicext.mle.far_rows import fail_dwarfed
from aicext.mle.newton import Solutions
from aicext.mle.regression import Regression
from aicext.mle.rowwise import Maxima
from aicext.mle.status import Status, failed

MOST_NODES = 200

_TOLERANCE = 1e-9  # For the modes, where values are to be differenced or reported.


@dataclass(frozen=True, eq=False)
class MixedLikelihood:
    """A `Regression` with normal random effects in its first predictor, which are integrated out.

    It is a `SumOfTerms` with one term for each top-level group. Its parameters are the regression's, and then
    the structure's roots.

    Attributes
    ----------
    regression : Regression
        No row may have a weight of 0. A row's `freq` repeats it within its groups.
    structure : RandomStructure
    quadrature : int, optional
        The number of nodes in each dimension; 1 is Laplace's approximation. By default nodes are added until
        llf is steady where the structure allows quadrature, and Laplace's approximation serves elsewhere.
    counts : ndarray, shape (groups,), optional
        How often each top-level group occurs.
    """

    regression: Regression
    structure: RandomStructure
    quadrature: int | None = None
    counts: FloatArray | None = None

    def __post_init__(self) -> None:
        nodes = self.quadrature
        if nodes is None:
            return
        if isinstance(nodes, bool) or not isinstance(nodes, int | np.integer) or not 1 <= nodes <= MOST_NODES:
            raise AicextError(
                f"quadrature={nodes!r} is not a number of nodes from 1 to {MOST_NODES}. Give 1 for Laplace's "
                "approximation, or leave it out to have the number chosen."
            )
        if nodes > 1 and not (self.exact or self.structure.allows_quadrature):
            raise AicextError(
                f"quadrature={nodes} needs one grouping factor with at most two random effects. Leave it "
                "out, and Laplace's approximation serves this model."
            )

    @property
    def size(self) -> int:
        """The number of parameters, aliased ones included."""
        return self.regression.size + self.structure.size

    @property
    def freq(self) -> FloatArray:
        """How often each top-level group occurs."""
        return np.ones(self.structure.n_groups) if self.counts is None else self.counts

    @property
    def exact(self) -> bool:
        """Whether the integral has a closed form, which is then what Laplace's approximation gives."""
        return self.regression.density.linear

    @property
    def _given_nodes(self) -> int | None:
        return 1 if self.exact or not self.structure.allows_quadrature else self.quadrature

    @cached_property
    def nodes(self) -> int:
        """The number of nodes of `loglike`. If it was not given, it is what the maximum needs."""
        return self.nodes_for(np.ones(self.regression.size, dtype=bool))

    @cached_property
    def n_variances(self) -> int:
        """How many of the variances and covariances the data can tell apart."""
        if self.structure.size == 1 and not self.exact:
            return 1
        weights = self._sorted.combined_weights
        return self._layout.n_variances(weights, residual=self.exact and self.regression.exogs[1].size > 0)

    # The maximum

    def maximize(
        self,
        start: FloatArray | None = None,
        *,
        counts: FloatArray | None = None,
        endog: FloatArray | None = None,
        masks: BoolArray | None = None,
    ) -> Maxima:
        """Fit once per row of the arguments. One with a single row serves every fit.

        Parameters
        ----------
        start : ndarray, shape (size,), optional
            A further start for a single fit of the model's own data, whose highest peak so far is kept. A
            batch starts from that peak.
        counts : ndarray, shape (groups,) or (batch, groups), optional
            These replace `freq`.
        endog : ndarray, shape (n,) or (batch, n), optional
            These replace the response.
        masks : ndarray of bool, shape (batch, regression.size), optional
            The free coefficients; the others are 0.

        Returns
        -------
        Maxima
            A fit that fails is flagged, never raised. `Status.BOUNDARY` marks a singular covariance.
        """
        wanted = np.ones((1, self.regression.size), dtype=bool) if masks is None else np.atleast_2d(masks)
        counts, endog = (
            None if each is None else np.atleast_2d(np.asarray(each, float)) for each in (counts, endog)
        )
        (fits,) = np.broadcast_shapes(
            *(each.shape[:1] for each in (wanted, counts, endog) if each is not None)
        )
        wanted = np.broadcast_to(wanted, (fits, self.regression.size))
        with np.errstate(all="ignore"):
            if fits == 1 and counts is None and endog is None:
                return self._alone(wanted[0], start)
            return self._together(wanted, counts, endog)

    def _alone(self, mask: BoolArray, start: FloatArray | None = None) -> Maxima:
        fit = self._fit_of(mask)
        if start is not None:
            fit.try_from(np.ravel(start))
        return self._maxima(
            fit.solution, fit.working.to_original, mask[None], fit.working.integral.regression.size
        )

    def _together(self, wanted: BoolArray, counts: FloatArray | None, endog: FloatArray | None) -> Maxima:
        free = wanted.copy()
        for span, factor in zip(spans_of(self.regression.exogs), self._sorted.factors, strict=True):
            if factor.mean.size:
                free[:, span] = factor.independent(wanted[:, span])
        fits, used = len(free), np.asarray(free.any(axis=0))
        maxima = Maxima(
            np.zeros((fits, self.size)), np.zeros(fits), np.zeros(fits, np.intp), np.zeros(fits, np.uint8)
        )
        if not fits:
            return maxima
        if used.sum() > 2 * free.sum(axis=1).max() + 24:
            # Each fit would pay for many columns that only others use.
            for half in np.array_split(np.arange(fits), 2):
                arguments = (None if each is None else of_fits(each, half) for each in (counts, endog))
                maxima.overwrite(half, self._together(wanted[half], *arguments))
            return maxima
        with one_blas_thread():
            centre = self._fit_of(used)
            _ = centre.solution
        responses = None if endog is None else endog[:, self.structure.order]
        found, to_original = centre.neighbours(free, centre.counts if counts is None else counts, responses)
        maxima = self._maxima(found, to_original, wanted, free.sum(axis=1))
        # A fit that started from a perfect one may have stayed near it, so those too are made afresh.
        for fit in np.flatnonzero(failed(maxima.status)):
            model = self
            if endog is not None:
                model = replace(model, regression=replace(model.regression, endog=endog[fit % len(endog)]))
            if counts is not None:
                present = np.flatnonzero(count := counts[fit % len(counts)])
                model = model.take(present, count[present])
            maxima.overwrite(np.array([fit]), model._alone(wanted[fit]))
        return maxima

    def _maxima(
        self, found: Solutions, to_original: FloatArray, wanted: BoolArray, rank: IntArray | int
    ) -> Maxima:
        k = np.full(len(wanted), self.n_variances) + rank
        status = found.status | np.where(
            k < wanted.sum(axis=1) + self.structure.size, Status.ALIASED, Status.OK
        )
        params = np.clip(found.params, -1e300, 1e300) @ to_original.T
        if (model := self._sorted).density.has_dispersion:
            rounding = model.rounding_status(params, model.freq[None], model.factors[0])
            status[rounding == Status.PERFECT_FIT] = Status.PERFECT_FIT
        maxima = Maxima(params, np.where(failed(status), np.nan, found.llf), k, status)
        fail_dwarfed(maxima, model.exogs)
        return maxima

    def fit(self, start: FloatArray | None = None) -> tuple[MixedLikelihood, FloatArray, Maxima]:
        """Return the likelihood on conditioned columns, its maximum, and that in the original parameters.

        The conditioned likelihood has no aliased column and a fixed number of nodes. A failure is flagged in
        the `Maxima`, not raised.
        """
        found, working = self.maximize(start), self._full.working
        back = np.empty_like(self.structure.order)
        back[self.structure.order] = np.arange(back.size)
        exogs = tuple(part.exog.take(back, axis=0) for part in working.coordinates)
        model = replace(self, regression=replace(self.regression, exogs=exogs), quadrature=self.nodes)
        params = self._full.solution.params[0].copy()
        params[-self.structure.size :] = found.params[0, -self.structure.size :]
        return model, params, found

    @property
    def to_original(self) -> FloatArray:
        """The (size, k) matrix that turns the conditioned parameters of `fit` into the original ones."""
        parts = [part.to_original for part in self._full.coordinates]
        return block_diagonal([*parts, np.eye(self.structure.size)])

    # The likelihood and its derivatives

    @np.errstate(all="ignore")
    def loglikeobs(self, params: FloatArray, endog: FloatArray | None = None) -> FloatArray:
        """Return each group's term, not times `freq`: shape (groups,), or (batch, groups)."""
        responses = np.atleast_2d(self.regression.endog if endog is None else endog)[:, self.structure.order]
        points = np.atleast_2d(self._to_working(params))
        points = np.broadcast_to(points, (max(len(points), len(responses)), points.shape[1]))
        terms = self._by_group(points, responses, self.nodes)
        return terms[0] if params.ndim == 1 and (endog is None or endog.ndim == 1) else terms

    def loglike(self, params: FloatArray) -> float:
        """Return the log likelihood."""
        return float(self.loglikeobs(params) @ self.freq)

    @np.errstate(all="ignore")
    def score(self, params: FloatArray) -> FloatArray:
        """Return the gradient of `loglike`."""
        _, gradient = self._batch().llf_and_gradient(self._to_working(params)[None], _TOLERANCE)
        return np.asarray(gradient[0] @ self._full.working.from_original)

    @np.errstate(all="ignore")
    def score_obs(self, params: FloatArray) -> FloatArray:
        """Return the (groups, size) gradients of the terms, by central differences."""
        point = self._to_working(params)
        steps = self._batch().steps(point[None])[0]
        terms = self._by_group(
            point + np.vstack([np.diag(steps), -np.diag(steps)]), self._sorted.endog[None], self.nodes
        )
        return np.asarray(
            (terms[: steps.size] - terms[steps.size :]).T / (2 * steps) @ self._full.working.from_original
        )

    def hessian(self, params: FloatArray) -> FloatArray:
        """Return the observed Hessian of `loglike`."""
        change = self._full.working.from_original
        return np.asarray(change.T @ self._working_hessian(params) @ change)

    def covariance(self, params: FloatArray) -> FloatArray:
        """Return the inverse of the observed information, with 0 for aliased columns and for roots at 0.

        Where the variances are aliased they are taken as known.
        """
        information, count = -self._working_hessian(params), self.structure.size
        free = np.ones(len(information), dtype=bool)
        free[-count:] = self._determined(params[-count:]) & (self.n_variances == count)
        to_original = self._full.working.to_original[:, free]
        return np.asarray(to_original @ inverse(information[np.ix_(free, free)]) @ to_original.T)

    def _determined(self, roots: FloatArray) -> BoolArray:
        """Mark the roots outside the columns of Λ that have a 0 on the diagonal."""
        determined = np.ones(roots.size, dtype=bool)
        for factor in self.structure.factors:
            diagonal = factor.root_matrix(roots[None])[0].diagonal()
            determined[factor.roots] = diagonal[factor.entries[1]] != 0
        return determined

    @np.errstate(all="ignore")
    def _working_hessian(self, params: FloatArray) -> FloatArray:
        batch, point = self._batch(), self._to_working(params)[None]
        modes, first = batch.modes(point), batch.spans[0]
        moved = np.arange(first.stop if self.exact else 0, point.size)
        hessian = np.zeros((point.size, point.size))
        if self.exact:
            hessian[first, first] = -batch.integral.curvature(modes, batch.counts)[0]
        (rows,) = batch.differences(point, moved)
        hessian[moved], hessian[:, moved] = rows, rows.T
        return (hessian + hessian.T) / 2

    @np.errstate(all="ignore")
    def approximation_error(self, params: FloatArray) -> float:
        """Estimate by how much `loglike` differs from the true log likelihood.

        Where the structure allows quadrature this is the change that more nodes make. Elsewhere it adds up
        what quadrature changes for each effect on its own, with the others held at their modes.
        """
        if self.exact:
            return 0.0
        batch, point = self._batch(), self._to_working(params)[None]
        if self.structure.allows_quadrature:
            finer = next(
                (count for count in node_counts(batch) if count > max(self.nodes, 9)), self.nodes + 20
            )
            return float(np.abs(replace(batch, nodes=finer).llf(point) - batch.llf(point))[0])
        errors = batch.integral.laplace_errors(batch.modes(point), self._sorted.endog)
        return float(np.abs(errors[0] @ self.freq))

    # The random effects

    def covariances(self, params: FloatArray) -> list[FloatArray]:
        """Return the covariance of each term's effects."""
        return self.structure.covariances(params[..., self.regression.size :])

    def modes(self, params: FloatArray) -> list[FloatArray]:
        """Return each term's most likely effects given the data, shape (levels, q); 0 for an unseen level."""
        found = self._modes(params)
        effects = [
            transform(root, part)[0].T
            for root, part in zip(found.precision.roots, found.effects, strict=True)
        ]
        return [
            np.where(levels[:, None] >= 0, effects[factor][levels, span] @ change.T, 0.0)
            for (factor, span, levels), change in zip(
                self.structure.by_term(), self.structure.changes, strict=True
            )
        ]

    def sample(self, params: FloatArray, rng: np.random.Generator, reps: int) -> FloatArray:
        """Draw (reps, n) responses, each with new effects."""
        model, draws = self.regression, np.empty((reps, self.regression.endog.size))
        roots = self.structure.term_roots(params[model.size :])
        for draw in draws:
            offset = np.zeros(draw.size) if model.offset is None else model.offset.copy()
            for term, root in zip(self.structure.terms, roots, strict=True):
                effects = rng.standard_normal((term.codes.max() + 1, len(root))) @ root.T
                offset += np.vecdot(effects[term.codes], term.columns)
            draw[:] = replace(model, offset=offset).sample(params[: model.size], rng, 1)[0]
        return draws

    def take(self, groups: IntArray, freq: FloatArray | None = None, /) -> MixedLikelihood:
        """Return the model of these top-level groups, repeats allowed, with the same parameters."""
        structure, rows = self.structure.take(np.asarray(groups))
        regression = self.regression.take(rows, self.regression.freq[rows])
        if freq is not None:
            # A group may fall apart or be numbered anew, so its count goes by way of its rows.
            lengths, given = np.bincount(self.structure.row_groups)[groups], freq
            freq = np.empty(structure.n_groups)
            freq[structure.row_groups] = np.repeat(given, lengths)
        return MixedLikelihood(regression, structure, self.quadrature, freq)

    def of_columns(self, mask: BoolArray, nodes: int) -> MixedLikelihood:
        """Return the model of the marked coefficients with this many nodes, whose derivatives need no fit."""
        exogs = self.regression.exogs
        own = tuple(exog[:, mask[span]] for exog, span in zip(exogs, spans_of(exogs), strict=True))
        model = replace(self, regression=replace(self.regression, exogs=own), quadrature=nodes)
        vars(model).update(_layout=self._layout, n_variances=self.n_variances)
        return model

    def nodes_for(self, mask: BoolArray) -> int:
        """Return the number of nodes that the maximum with the marked coefficients needs."""
        with one_blas_thread(), np.errstate(all="ignore"):
            return self._given_nodes or self._fit_of(mask).nodes

    # The arrays that the work is done on

    @cached_property
    def _layout(self) -> PrecisionLayout:
        return PrecisionLayout(self.structure)

    @cached_property
    def _sorted(self) -> Regression:
        return self.regression.take(self.structure.order, self.regression.freq[self.structure.order])

    @cached_property
    def _fits(self) -> dict[bytes, SingleFit]:
        return {}

    @cached_property
    def _full(self) -> SingleFit:
        return self._new_fit(np.ones(self.regression.size, dtype=bool))

    def _fit_of(self, used: BoolArray) -> SingleFit:
        """Return the fit of these columns. A search asks for one many times, so the last is kept."""
        if used.all():
            return self._full
        fit = self._fits.get(used.tobytes()) or self._new_fit(used)
        self._fits.clear()
        self._fits[used.tobytes()] = fit
        return fit

    @np.errstate(all="ignore")
    def _new_fit(self, used: BoolArray) -> SingleFit:
        counts = None if self.counts is None else self.counts[None]
        ridge = self.n_variances < self.structure.size
        return SingleFit(self._sorted, self._layout, used, self._given_nodes, counts, ridge)

    def _to_working(self, params: FloatArray) -> FloatArray:
        return np.asarray(params @ self._full.working.from_original.T)

    def _batch(self) -> MixedBatch:
        return self._full.working.single(self.nodes, self._full.counts)

    @np.errstate(all="ignore")
    def _modes(self, params: FloatArray) -> Modes:
        return self._full.working.single(1).modes(self._to_working(params)[None], _TOLERANCE)

    def _by_group(self, points: FloatArray, endog: FloatArray, nodes: int) -> FloatArray:
        integral, terms = self._full.working.integral, np.empty((len(points), self.structure.n_groups))
        for tile in blocks(len(points), TILE_CELLS // integral.cells_per_fit):
            free = np.ones((len(points[tile]), integral.regression.size), dtype=bool)
            batch = MixedBatch.of(integral, nodes, free, None, of_fits(endog, tile))
            terms[tile] = batch.by_group(points[tile], _TOLERANCE)
        return np.where(np.isnan(terms), -np.inf, terms)
