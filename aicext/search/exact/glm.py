"""The exact search for GLMs: the least squares search, run on an `Envelope` of the likelihood.

The envelope turns the llf that a subset needs into the most RSS that it may have. The linear search lists
the subsets within those limits, and only they are fitted. Where there is no envelope, or it is too loose,
the general search takes over.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from aicext._utils.linalg import QRFactor
from aicext._utils.types import BoolArray, FloatArray
from aicext.engines.glm.envelope import Envelope
from aicext.mle.regression import Regression
from aicext.mle.status import Status
from aicext.search.exact.general import branch_and_bound
from aicext.search.exact.linear.frontier import Frontier
from aicext.search.exact.linear.space import LinearSpace, reduce_to_space
from aicext.search.exact.nesting import has_clear_rank, term_spans
from aicext.search.exact.shortlist import Shortlist
from aicext.search.exact.threshold import EntryThreshold
from aicext.search.protocol import Clock, OutOfTime
from aicext.search.rules import Rules, reached
from aicext.search.scoring import Scored, Scorer
from aicext.search.stepwise import neighbours

_TERMS_WORTH_THE_KERNEL = 15  # With fewer, loading it would take longer than the general search does.
_LEAST_SHARE = 0.65  # With less of the curvature, it lets through more subsets than the general search fits.
_FITS_AT_ONCE = 32
_FITS_WORTH_CEILINGS = 4
_SPARE_PARAMETERS = 2  # The envelope is tight down to models with so many fewer than any on the shortlist.
_MOST_SPLITS = 6


def glm_branch_and_bound(scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> float:
    """Offer `shortlist` every subset that can enter it, and return the floor of those left undecided."""
    regression = scorer.engine.full_regression(scorer.counts)
    if regression is None or rules.free.sum() < _TERMS_WORTH_THE_KERNEL or not Envelope.serves(regression):
        return branch_and_bound(scorer, rules, shortlist, clock)
    spans = term_spans(scorer.design, rules, regression.factors[0])
    if spans is None or not has_clear_rank(regression.factors[0]):
        return branch_and_bound(scorer, rules, shortlist, clock)
    with suppress(OutOfTime):
        _fill_with_neighbours(scorer, rules, shortlist, clock)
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
    """Search the subsets that `rules` allow, or split them, at most `splits` deep, and search each part.

    An envelope leaves out separated rows and those of high leverage. A column that only they determine then
    seems to cost no parameter, which weakens the bound. So its term is decided first.
    """
    envelope = None if clock.expired() else _envelope(scorer, rules, shortlist, regression, spans)
    if envelope is None:
        return branch_and_bound(scorer, rules, shortlist, clock)
    free, factor = np.flatnonzero(rules.free), regression.factors[0]
    columns = reached(np.vstack([rules.keep, rules.keep | rules.closure[free]]), spans)
    rank = factor.independent(columns).sum(axis=1)
    lost_rank = rank - envelope.squares.exog.independent(columns).sum(axis=1)
    if splits and (separating := free[lost_rank[1:] > lost_rank[0]]).size:
        parts = rules.split(separating[0])
        return min(_search(scorer, part, shortlist, clock, regression, spans, splits - 1) for part in parts)
    space = reduce_to_space(envelope.squares, scorer.design, spans, rules)
    # A GLM's fit does not fail where its terms cancel, so only the absolute margin covers every model.
    if space.margin.absolute == np.inf:
        return branch_and_bound(scorer, rules, shortlist, clock)
    entry = EntryThreshold(scorer, shortlist, 2 * regression.size + int(spans.sum()))
    search = _EnvelopeSearch(scorer, rules, shortlist, clock, envelope, factor, entry)
    return search.run(space, max(int(lost_rank[0]), 0))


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


def _fill_with_neighbours(scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> None:
    """Offer the neighbours of the best subsets until the list is full, so that it shows what llf matters."""
    place = 0
    while shortlist.held is not None and place < len(shortlist.held) and not clock.expired():
        good = scorer.engine.term_masks(shortlist.held.masks[place : place + 1])[0]
        near = neighbours(rules, good, "both")
        if rules.size(good) == rules.max_terms:
            swaps = [neighbours(rules, less, "forward") for less in neighbours(rules, good, "backward")[-1:]]
            near = np.concatenate([near, *swaps])
        shortlist.offer(scorer.score(scorer.code(near[rules.allows(near)]), clock.check))
        if shortlist.threshold < np.inf:
            return
        place += 1


@dataclass
class _EnvelopeSearch:
    """Fits what the linear search lets through.

    `factor` is that of all rows, and gives k. The envelope's rank may be lower, as it leaves some rows out.
    """

    scorer: Scorer
    rules: Rules
    shortlist: Shortlist
    clock: Clock
    envelope: Envelope
    factor: QRFactor
    entry: EntryThreshold
    _parent: Scored | None = None
    _seen: set[bytes] = field(default_factory=set)

    def run(self, space: LinearSpace, lost_rank: int) -> float:
        """Search. Every subset's rank is at least `lost_rank` more than it is in the envelope."""
        space = replace(space, ranks=space.ranks + lost_rank)
        space.load_kernel(self.clock)
        self._update_parent(self.shortlist.held)
        bands = [(band, Frontier(space)) for band in _rank_bands(self._limits(space))]
        floor = np.inf
        while floor == np.inf and any(frontier.open for _, frontier in bands) and not self.clock.expired():
            limits = self._limits(space)
            found = [frontier.step(np.where(band, limits, -1.0)) for band, frontier in bands if frontier.open]
            models, rss = map(np.concatenate, zip(*found, strict=True))
            floor = self._fit(space.term_masks(models), self.envelope.llf(space.margin.lowered(rss)))
        for band, frontier in bands:
            least = frontier.least_rss()
            live = band & np.isfinite(least)
            floor = min(floor, self.entry.floor(self.envelope.llf(least[live]), space.ranks[live]))
        return floor

    def _limits(self, space: LinearSpace) -> FloatArray:
        return space.limits(self.envelope.rss(self.entry.required[space.ranks]))

    def _fit(self, subsets: BoolArray, ceiling: FloatArray) -> float:
        """Fit the new subsets that may enter, the best bounds first. Return the floor of any left waiting."""
        keys = {bytes(key): row for row, key in enumerate(np.packbits(subsets, axis=1))}
        allowed = self.rules.allows(subsets)
        fresh = [row for key, row in keys.items() if allowed[row] and key not in self._seen]
        self._seen.update(keys)
        if not fresh:
            return np.inf
        masks, ceiling = self.scorer.code(subsets[fresh]), ceiling[fresh]
        rank = self.factor.independent(self.scorer.design.column_masks(masks)).sum(axis=1)
        waiting = np.argsort(self.entry.required[rank] - ceiling, kind="stable")
        step = min(_FITS_AT_ONCE, self.scorer.engine.batch)
        while (waiting := waiting[self.entry.within_reach(ceiling[waiting], rank[waiting])]).size:
            if self.clock.expired():
                return self.entry.floor(ceiling[waiting], rank[waiting])
            self._offer(masks[waiting[:step]])
            waiting, step = waiting[step:], min(2 * step, self.scorer.engine.batch)
        return np.inf

    def _offer(self, masks: BoolArray) -> None:
        """Fit the candidates that also pass the engine's ceilings, which are tighter near the best."""
        scorer, parent = self.scorer, self._parent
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
