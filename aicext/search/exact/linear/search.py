"""The exact search for linear models."""

from dataclasses import replace
from functools import partial

import numpy as np

from aicext._utils.types import BoolArray, FloatArray
from aicext.design import Design
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.linear.squares import LeastSquares
from aicext.mle.least_squares import fits_perfectly
from aicext.search.exact.general import branch_and_bound
from aicext.search.exact.linear.frontier import Frontier
from aicext.search.exact.linear.local import LocalSearch
from aicext.search.exact.linear.shortlist import LinearList
from aicext.search.exact.linear.space import Space, reduce_to_space, term_spans
from aicext.search.exact.shortlist import Shortlist
from aicext.search.protocol import Clock
from aicext.search.rules import Rules, reached
from aicext.search.scoring import Scorer


def linear_branch_and_bound(scorer: Scorer, rules: Rules, shortlist: Shortlist, clock: Clock) -> float:
    """Offer `shortlist` every subset that can enter it.

    Returns a lower bound on the criterion of all that `clock` left no time for; inf if there is none.
    """
    engine = scorer.engine
    assert isinstance(engine, LinearEngine)
    squares = engine.squares_of(scorer.counts, scorer.endog)
    spans = term_spans(engine.subject.design, rules, squares.exog)
    if spans is None or not rules.free.any():
        return branch_and_bound(scorer, rules, shortlist, clock)
    space = _space(squares, engine.design, spans, rules)
    space.load_kernel(clock)
    entrants = LinearList(scorer, shortlist, squares, space)
    local, frontier = LocalSearch(entrants, clock), Frontier(space)
    local.start()
    while frontier.open and not clock.expired():
        # Until the list is full nothing is pruned, and only the leaves can fill it.
        entrants.offer(frontier.step(entrants.limits, depth_first=shortlist.threshold == np.inf))
        local.keep_pace(frontier.work)
    return entrants.floor(frontier.least())


def _space(squares: LeastSquares, design: Design, spans: BoolArray, rules: Rules) -> Space:
    """Reduce the search, knowing the engine's rules for failing a fit."""
    space, exog = (
        reduce_to_space(squares, design, spans, rules, squares.rounding.most_cancellation),
        squares.exog,
    )
    kept = np.asarray(spans[rules.keep].any(axis=0))
    centred = exog.intercept is not None and bool(kept[exog.intercept])
    entangled = np.asarray((spans[rules.free] & exog.entangled(centred)).any(axis=1))
    return replace(
        space,
        hopeless=partial(_hopeless, squares, kept, spans[rules.free], entangled),
    )


def _hopeless(
    squares: LeastSquares,
    kept: BoolArray,
    spans: BoolArray,
    entangled: BoolArray,
    taken: BoolArray,
    free: BoolArray,
    rss: FloatArray,
) -> BoolArray:
    """Tell in which nodes the response is aliased with the taken columns, as a duration with its timestamps.

    It then stays aliased whatever is added, unless an added column can take the place of a taken one. The
    test is four times as strict as the engine's, to allow for coefficients that change. Only close fits
    are tried, as others seldom pass.
    """
    rounding = squares.rounding
    hopeless = (rss <= (1e-3 * rounding.response_spread) ** 2) & ~(free & entangled).any(axis=1)
    if hopeless.any():
        exact, params, _ = squares.solve(squares.exog.independent(reached(taken[hopeless], spans) | kept))
        hopeless[hopeless] = fits_perfectly(exact, rounding.terms(params) / 4)
    return np.asarray(hopeless)
