"""The exact search for linear models."""

import numpy as np

from aicext.engines.linear import LinearEngine
from aicext.scoring import Scorer
from aicext.search.branch import branch_and_bound
from aicext.search.linear_frontier import Frontier
from aicext.search.linear_list import LinearList
from aicext.search.linear_local import LocalSearch
from aicext.search.linear_space import reduce_to_space, term_spans
from aicext.search.protocol import Clock
from aicext.search.rules import Rules
from aicext.search.shortlist import Shortlist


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
    space = reduce_to_space(squares, spans, rules)
    space.load_kernel(clock)
    entrants = LinearList(scorer, shortlist, squares, space)
    local, frontier = LocalSearch(entrants, clock), Frontier(space)
    local.start()
    while frontier.open and not clock.expired():
        # Until the list is full nothing is pruned, and only the leaves can fill it.
        entrants.offer(frontier.step(entrants.limits, depth_first=shortlist.threshold == np.inf))
        local.keep_pace(frontier.work)
    return entrants.floor(frontier.least())
