"""The exact search for GLMs: the least squares search, run on an envelope of the likelihood.

It only rules subsets out. Whatever it lets through is fitted, so the envelope never decides a rank.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray
from aicext.engines.glm.engine import GlmEngine
from aicext.engines.glm.envelope import Envelope
from aicext.mle.regression import Regression
from aicext.mle.status import Status
from aicext.search.exact.general import branch_and_bound, has_clear_rank
from aicext.search.exact.limits import EntryThreshold
from aicext.search.exact.linear.frontier import Frontier
from aicext.search.exact.linear.space import Space, reduce_to_space, term_spans
from aicext.search.exact.shortlist import Shortlist
from aicext.search.protocol import Clock, OutOfTime
from aicext.search.rules import Rules, reached
from aicext.search.scoring import Scored, Scorer
from aicext.search.stepwise import neighbours

_TERMS_WORTH_THE_KERNEL = 15  # With fewer, loading it would take longer than the general search does.
_LEAST_SHARE = 0.65  # With less of the curvature, it lets through more subsets than the general search fits.
_FITS_AT_ONCE = 32
_FITS_WORTH_CEILINGS = 4
_SPARE_PARAMETERS = 2
_MOST_SPLITS = 6


def glm_branch_and_bound(scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> float:
    """Offer `shortlist` every subset that can enter it.

    Returns a lower bound on the criterion of all that `clock` left no time for; inf if there is nothing.
    """
    engine = scorer.engine
    assert isinstance(engine, GlmEngine)
    regression = engine.full_regression(scorer.counts, scorer.endog)
    spans = term_spans(engine.subject.design, rules, regression.factors[0])
    worthwhile = rules.free.sum() >= _TERMS_WORTH_THE_KERNEL and Envelope.serves(regression)
    if spans is None or not worthwhile or not has_clear_rank(regression.factors[0]):
        return branch_and_bound(scorer, rules, shortlist, clock)
    with suppress(OutOfTime):
        _fill(scorer, rules, shortlist, clock)
    return _search(scorer, rules, shortlist, clock, regression, spans, _MOST_SPLITS)


def _search(
    scorer: Scorer,
    rules: Rules,
    shortlist: Shortlist,
    clock: Clock,
    regression: Regression,
    spans: BoolArray,
    splits: int,
) -> float:
    """An envelope leaves out rare rows, so a term with a column that only they determine is decided first."""
    envelope = None if clock.expired() else _envelope(scorer, rules, shortlist, regression, spans)
    if envelope is None:
        return branch_and_bound(scorer, rules, shortlist, clock)
    free, factor = np.flatnonzero(rules.free), regression.factors[0]
    columns = reached(np.vstack([rules.keep, rules.keep | rules.closure[free]]), spans)
    unseen = factor.independent(columns).sum(axis=1) - envelope.squares.exog.independent(columns).sum(axis=1)
    if splits and (separating := free[unseen[1:] > unseen[0]]).size:
        parts = rules.split(separating[0])
        return min(_search(scorer, part, shortlist, clock, regression, spans, splits - 1) for part in parts)
    space = reduce_to_space(envelope.squares, scorer.design, spans, rules)
    # A GLM's fit does not fail where its terms cancel, so only the absolute margin covers every model.
    if space.margin.absolute == np.inf:
        return branch_and_bound(scorer, rules, shortlist, clock)
    bar = EntryThreshold(scorer, shortlist, 2 * regression.size + int(spans.sum()))
    search = _Search(scorer, rules, shortlist, clock, envelope, factor, bar)
    return search.run(space, max(int(unseen[0]), 0))


def _envelope(
    scorer: Scorer, rules: Rules, shortlist: Shortlist, regression: Regression, spans: BoolArray
) -> Envelope | None:
    """Return an envelope of the columns that the rules allow, tight where models would enter the list."""
    if shortlist.held is None or shortlist.threshold == np.inf or not rules.free.any():
        return None
    llf = float(scorer.required_llf(shortlist.threshold, max(shortlist.held.k.min() - _SPARE_PARAMETERS, 0)))
    used = (rules.keep | rules.free) @ spans
    widest = regression if used.all() else regression.with_exog(regression.exogs[0] * used)
    return Envelope.of(widest, rules.keep @ spans, llf, _LEAST_SHARE)


def _fill(scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> None:
    """Offer the neighbours of the best subsets until the list is full, so that it shows what llf matters."""
    place = 0
    while shortlist.held is not None and place < len(shortlist.held) and not clock.expired():
        leader = scorer.engine.term_masks(shortlist.held.masks[place : place + 1])[0]
        near = neighbours(rules, leader, "both")
        if rules.size(leader) == rules.max_terms:
            swaps = [
                neighbours(rules, less, "forward") for less in neighbours(rules, leader, "backward")[-1:]
            ]
            near = np.concatenate([near, *swaps])
        shortlist.offer(
            scorer.score(scorer.engine.subject.design.code(near[rules.allows(near)]), clock.check)
        )
        if shortlist.threshold < np.inf:
            return
        place += 1


@dataclass
class _Search:
    """`factor` gives k. The envelope's rank may be lower, as it leaves out rare and separated rows."""

    scorer: Scorer
    rules: Rules
    shortlist: Shortlist
    clock: Clock
    envelope: Envelope
    factor: QRFactor
    bar: EntryThreshold
    _parent: Scored | None = None
    _seen: set[bytes] = field(default_factory=set)

    def run(self, space: Space, unseen: int) -> float:
        """Search. Every subset's rank is at least `unseen` more than it is in the envelope."""
        space = replace(space, ranks=space.ranks + unseen)
        space.load_kernel(self.clock)
        self._follow(self.shortlist.held)
        bands = [(band, Frontier(space)) for band in _bands(self._limits(space))]
        floor = np.inf
        while floor == np.inf and any(frontier.open for _, frontier in bands) and not self.clock.expired():
            limits = self._limits(space)
            found = [frontier.step(np.where(band, limits, -1.0)) for band, frontier in bands if frontier.open]
            floor = self._fit(space.term_masks(np.concatenate(found)), space)
        for band, frontier in bands:
            least = frontier.least()
            live = band & np.isfinite(least)
            floor = min(floor, self.bar.floor(self.envelope.llf(least[live]), space.ranks[live]))
        return floor

    def _limits(self, space: Space) -> FloatArray:
        return space.limits(self.envelope.rss(self.bar.required[space.ranks]))

    def _fit(self, subsets: BoolArray, space: Space) -> float:
        """Fit the new subsets that may enter, the likeliest first. Return a floor of any that time leaves."""
        fresh = {
            key: row
            for row, subset in enumerate(np.packbits(subsets, axis=1))
            if (key := subset.tobytes()) not in self._seen
        }
        self._seen.update(fresh)
        if not fresh:
            return np.inf
        design, squares = self.scorer.engine.subject.design, self.envelope.squares
        masks = design.code(subsets[list(fresh.values())])
        columns = design.column_masks(masks)
        ceiling = self.envelope.llf(space.margin.lowered(squares.rss(squares.exog.independent(columns))))
        rank = self.factor.independent(columns).sum(axis=1)
        waiting = np.argsort(self.bar.required[rank] - ceiling, kind="stable")
        step = min(_FITS_AT_ONCE, self.scorer.engine.batch)
        while (waiting := waiting[self.bar.within_reach(ceiling[waiting], rank[waiting])]).size:
            if self.clock.expired():
                return self.bar.floor(ceiling[waiting], rank[waiting])
            self._offer(masks[waiting[:step]])
            waiting, step = waiting[step:], min(2 * step, self.scorer.engine.batch)
        return np.inf

    def _offer(self, masks: BoolArray) -> None:
        """Fit the candidates that also pass the engine's ceilings, which are tighter near the best."""
        scorer, parent = self.scorer, self._parent
        if parent is not None and len(masks) > _FITS_WORTH_CEILINGS:
            ceilings = scorer.engine.ceilings(parent.masks[0], masks, scorer.counts, scorer.endog)
            masks = masks if ceilings is None else masks[self.bar.within_reach(*ceilings)]
        if len(masks):
            scored = scorer.score(masks)
            self.shortlist.offer(scored)
            self._follow(scored)

    def _follow(self, scored: Scored | None) -> None:
        """Keep the best fit with finite estimates, since only such a one gives ceilings."""
        if scored is not None:
            values = np.where(scored.status <= Status.ALIASED, scored.value, np.inf)
            if values.min() < (np.inf if self._parent is None else self._parent.value[0]):
                self._parent = scored.take(np.array([values.argmin()]))


def _bands(limits: FloatArray) -> list[BoolArray]:
    """Split the ranks into runs whose limits are nearly in line, to be searched apart.

    The search charges one price for a column, but the envelope's limits curve upwards as the rank falls.
    Further from the best there is more room to spare.
    """
    ranks, bands, tolerance = np.arange(limits.size), [], 0.5
    live = np.flatnonzero(limits >= 0)
    stop = int(live[-1]) + 1 if live.size else 0
    while stop > 0:
        start = stop - 1
        while start > 0 and _sag(limits[start - 1 : stop]) <= tolerance:
            start -= 1
        bands.append((start <= ranks) & (ranks < stop))
        stop, tolerance = start, 4 * tolerance
    return bands


def _sag(values: FloatArray) -> float:
    """Return how far values fall below the chord between their ends."""
    return float((np.linspace(values[0], values[-1], values.size) - values).max())
