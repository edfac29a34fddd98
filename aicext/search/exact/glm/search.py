"""Choose a GLM's bound, run the linear search on it, and fit the subsets that it lets through.

Either bound turns the llf that a subset needs into the most RSS that it may have. An `Envelope` is one least
squares problem for the whole search, so its nodes cost nothing for each row, but it is tight only where each
column has many rows. A `GlmSpace` passes over the rows at every node. A model that estimates a shape is
searched at `fixed_shapes`. Where none of this serves, the general search takes over.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray
from aicext.engines.glm.envelope import Envelope
from aicext.engines.linear.squares import LeastSquares
from aicext.families.glm.density import GlmDensity
from aicext.mle.newton import llf_shortfall
from aicext.mle.regression import Regression
from aicext.mle.status import Status, failed
from aicext.search.exact.general import branch_and_bound
from aicext.search.exact.glm.columns import SearchColumns
from aicext.search.exact.glm.shapes import FixedShape, fixed_shapes, has_a_shape_to_fix
from aicext.search.exact.glm.space import GlmSpace
from aicext.search.exact.linear.frontier import Frontier
from aicext.search.exact.linear.space import LinearSpace, reduce_to_space
from aicext.search.exact.nesting import flags_without_a_bound, has_clear_rank, term_spans
from aicext.search.exact.shortlist import Shortlist
from aicext.search.exact.threshold import EntryThreshold
from aicext.search.protocol import Clock
from aicext.search.rules import Rules
from aicext.search.scoring import Scored, Scorer

_TERMS_WORTH_THE_KERNEL = 20  # With fewer the general search is as quick, and needs no compiler.
_TERMS_WORTH_FIXED_SHAPES = 24  # The same where a shape is estimated, which may take several searches.
_ROWS_PER_COLUMN_FOR_AN_ENVELOPE = 100
# An envelope lets too many subsets through if it keeps less of the curvature than this, or if it lies further
# above the llf of the best subset.
_LEAST_SHARE = 0.8
_MOST_EXCESS = 2.0
_FITS_AT_ONCE = 32
_FITS_WORTH_CEILINGS = 4
_SPARE_PARAMETERS = 2  # The envelope is tight down to models with so many fewer than any on the shortlist.


def glm_branch_and_bound(scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> float:
    """Offer `shortlist` every subset that can enter it, and return the floor of those left undecided."""
    regression = scorer.engine.full_regression(scorer.counts)
    shapes = [] if regression is None else _fixed_shapes(scorer, rules, shortlist, regression)
    if regression is None or not shapes or clock.expired():
        return branch_and_bound(scorer, rules, shortlist, clock)
    factor, floor = regression.factors[0], np.inf
    if (spans := term_spans(scorer.design, rules, factor)) is None:
        return branch_and_bound(scorer, rules, shortlist, clock)
    entry = EntryThreshold(scorer, shortlist, regression.size)
    n_shapes = regression.size - factor.mean.size
    least_k = np.full(1, factor.independent((rules.keep @ spans)[None]).sum() + n_shapes)
    offered: set[bytes] = set()
    for shape in shapes:
        # The widest model alone closes the shapes that are far from the best.
        undecided = entry.floor(shape.to_llf(_widest_llf(shape.regression)), least_k) if n_shapes else -np.inf
        if undecided < np.inf and not clock.expired():
            if (bounds := _bounds(scorer, rules, shortlist, shape, spans)) is None:
                return branch_and_bound(scorer, rules, shortlist, clock)
            search = _GlmSearch(
                scorer, rules, shortlist, clock, *bounds, factor, entry, shape, n_shapes, offered
            )
            undecided = max(undecided, search.run())
        floor = min(floor, undecided)
    return floor


def _fixed_shapes(
    scorer: Scorer, rules: Rules, shortlist: Shortlist, regression: Regression
) -> list[FixedShape]:
    """Return the GLMs to search in the place of `regression`; none if the general search should."""
    terms, held = rules.free.sum(), shortlist.held
    if _lies_under_parabolas(regression):
        return [FixedShape(regression)] if terms >= _TERMS_WORTH_THE_KERNEL else []
    if terms < _TERMS_WORTH_FIXED_SHAPES or held is None or not has_a_shape_to_fix(regression):
        return []
    least_llf = EntryThreshold(scorer, shortlist, regression.size).required[0]
    shapes = fixed_shapes(regression, scorer.design.column_masks(held.masks[0]), least_llf)
    return shapes if shapes and _lies_under_parabolas(shapes[0].regression) else []


def _lies_under_parabolas(regression: Regression) -> bool:
    """Tell whether each row's term lies under a parabola that is easy to find, as both bounds need."""
    density, exog = regression.density, regression.exogs[0]
    return isinstance(density, GlmDensity) and density.unimodal_curvature and exog.shape[1] < len(exog)


def _widest_llf(regression: Regression) -> FloatArray:
    """Return a ceiling on the llf of every submodel, from the fit of all the columns."""
    fit = regression.maximize()
    bounds_nothing = failed(fit.status) | (fit.status & flags_without_a_bound(regression.factors[0]) > 0)
    return np.where(bounds_nothing, np.inf, fit.llf + llf_shortfall(fit.llf))


def _bounds(
    scorer: Scorer, rules: Rules, shortlist: Shortlist, shape: FixedShape, spans: BoolArray
) -> tuple[LinearSpace, Envelope | GlmSpace] | None:
    """Return the space to search, and what turns its RSS into a ceiling on llf."""
    regression = shape.regression
    squares = LeastSquares.of(regression.exogs[0], regression.endog, freq=regression.combined_weights)
    # Only the rules, the ranks and the equivalent models are taken from this, so any response would do.
    terms = reduce_to_space(squares, scorer.design, spans, rules).with_equivalences()
    if (envelope := _tight_envelope(scorer, rules, shortlist, shape, spans)) is not None:
        space = reduce_to_space(envelope.squares, scorer.design, spans, rules)
        # A GLM's fit does not fail where its terms cancel, so only the absolute margin covers every model.
        if space.margin.absolute < np.inf:
            return replace(space, equivalences=terms.equivalences), envelope
    if (columns := SearchColumns.of(regression, spans, rules)) is None:
        return None
    space = GlmSpace.like(terms, columns)
    return space, space


def _tight_envelope(
    scorer: Scorer, rules: Rules, shortlist: Shortlist, shape: FixedShape, spans: BoolArray
) -> Envelope | None:
    """Return an envelope of the columns that the rules allow, if it is tight where models would enter."""
    regression = shape.regression
    factor, held = regression.factors[0], shortlist.held
    many_rows = regression.endog.size >= _ROWS_PER_COLUMN_FOR_AN_ENVELOPE * regression.size
    if held is None or shortlist.threshold == np.inf or not many_rows or not has_clear_rank(factor):
        return None
    llf = float(
        shape.from_llf(scorer.required_llf(shortlist.threshold, max(held.k.min() - _SPARE_PARAMETERS, 0)))
    )
    used = (rules.keep | rules.free) @ spans
    widest = regression if used.all() else regression.with_exog(regression.exogs[0] * used)
    if (envelope := Envelope.of(widest, rules.keep @ spans, llf, _LEAST_SHARE)) is None:
        return None
    squares = envelope.squares
    # It leaves out rows that are fitted all but exactly. A column that only they determine would seem free.
    if squares.exog.independent(used[None]).sum() != factor.independent(used[None]).sum():
        return None
    ceilings = envelope.llf(squares.rss(squares.exog.independent(scorer.design.column_masks(held.masks[:1]))))
    return envelope if shape.to_llf(ceilings)[0] - held.llf[0] < _MOST_EXCESS else None


@dataclass
class _GlmSearch:
    """Fits what the linear search lets through. A subset's k is its rank in `factor`, plus `n_shapes`.

    `offered` holds the masks that need no further fit. The searches at other shapes share it.
    """

    scorer: Scorer
    rules: Rules
    shortlist: Shortlist
    clock: Clock
    space: LinearSpace
    scale: Envelope | GlmSpace
    factor: QRFactor
    entry: EntryThreshold
    shape: FixedShape
    n_shapes: int
    offered: set[bytes]
    _parent: Scored | None = None
    _seen: set[bytes] = field(default_factory=set)

    def run(self) -> float:
        space, clock = self.space, self.clock
        space.load_kernel(clock)
        bands = [(band, Frontier(space)) for band in _rank_bands(self._limits())]
        all_fitted, floor = True, np.inf
        while all_fitted and any(frontier.open for _, frontier in bands) and not clock.expired():
            clock.meanwhile()
            self._update_parent(self.shortlist.held)
            limits = self._limits()
            found = [frontier.step(np.where(band, limits, -1.0)) for band, frontier in bands if frontier.open]
            models, rss = map(np.concatenate, zip(*found, strict=True))
            all_fitted = self._fit(space.term_masks(models), self._ceiling(space.margin.lowered(rss)))
            if space.equivalences is not None:
                floor = space.equivalences.offer_later(self.scorer, self.shortlist, clock)
        for band, frontier in bands:
            least = frontier.least_rss(with_last_round=not all_fitted)
            live = band & np.isfinite(least)
            floor = min(
                floor, self.entry.floor(self._ceiling(least[live]), space.ranks[live] + self.n_shapes)
            )
        return floor

    def _ceiling(self, rss: FloatArray) -> FloatArray:
        return self.shape.to_llf(self.scale.llf(rss))

    def _limits(self) -> FloatArray:
        required = self.entry.required[self.space.ranks + self.n_shapes]
        return self.space.limits(self.scale.rss(self.shape.from_llf(required)))

    def _fit(self, subsets: BoolArray, ceiling: FloatArray) -> bool:
        """Fit the new subsets that may enter, the best bounds first. Tell whether there was time for all."""
        keys = {bytes(key): row for row, key in enumerate(np.packbits(subsets, axis=1))}
        allowed = self.rules.allows(subsets)
        fresh = [row for key, row in keys.items() if allowed[row] and key not in self._seen]
        self._seen.update(keys)
        if not fresh:
            return True
        masks, ceiling = self.scorer.code(subsets[fresh]), ceiling[fresh]
        k = self.factor.independent(self.scorer.design.column_masks(masks)).sum(axis=1) + self.n_shapes
        waiting = np.argsort(self.entry.required[k] - ceiling, kind="stable")
        step = min(_FITS_AT_ONCE, self.scorer.engine.batch)
        while (waiting := waiting[self.entry.within_reach(ceiling[waiting], k[waiting])]).size:
            if self.clock.expired():
                return False
            self._offer(masks[waiting[:step]])
            waiting, step = waiting[step:], min(2 * step, self.scorer.engine.batch)
        return True

    def _offer(self, masks: BoolArray) -> None:
        """Fit the candidates that also pass the engine's ceilings, which are tighter near the best."""
        scorer, parent = self.scorer, self._parent
        masks = masks[[bytes(mask) not in self.offered for mask in masks]]
        self.offered.update(map(bytes, masks))
        if parent is not None and len(masks) > _FITS_WORTH_CEILINGS:
            ceilings = scorer.engine.ceilings(parent.masks[0], masks, scorer.counts)
            masks = masks if ceilings is None else masks[self.entry.within_reach(*ceilings)]
        if len(masks):
            scored = scorer.score(masks)
            self.shortlist.offer(scored)
            self._update_parent(scored)

    def _update_parent(self, scored: Scored | None) -> None:
        """Keep the best fit with finite estimates, since only such a one gives ceilings."""
        if scored is not None:
            values = np.where(scored.status <= Status.ALIASED, scored.value, np.inf)
            if values.min() < (np.inf if self._parent is None else self._parent.value[0]):
                self._parent = scored.take(np.array([values.argmin()]))


def _rank_bands(limits: FloatArray) -> list[BoolArray]:
    """Split the ranks into runs whose limits are nearly in line, to be searched apart.

    The linear search bounds the RSS by straight lines in the rank, but the envelope's limits curve upwards
    as the rank falls. Low ranks are far from the best models, so their runs may depart further from a line.
    """
    ranks, bands, tolerance = np.arange(limits.size), [], 0.5
    live = np.flatnonzero(limits >= 0)
    stop = int(live[-1]) + 1 if live.size else 0
    while stop > 0:
        start = stop - 1
        while start > 0 and _depth_below_chord(limits[start - 1 : stop]) <= tolerance:
            start -= 1
        bands.append((start <= ranks) & (ranks < stop))
        stop, tolerance = start, 4 * tolerance
    return bands


def _depth_below_chord(values: FloatArray) -> float:
    """Return how far values fall below the chord between their ends."""
    return float((np.linspace(values[0], values[-1], values.size) - values).max())
