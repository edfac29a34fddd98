"""Count the subsets that rules allow, without listing them."""

from collections.abc import Iterator
from functools import cache
from math import comb

import numpy as np

from aicext._utils.types import BoolArray
from aicext.search.rules import Rules

_MOST_STEPS = 100_000
_DEEPEST = 200


def count_models(rules: Rules) -> tuple[int, bool]:
    """Return the number of allowed subsets, and whether it is exact and not just a lower bound.

    Sets of terms are integers with a bit per term. Groups of terms that no rule links are counted
    apart, by size, and multiplied as polynomials; a linked group is split on its most linked term.
    """
    needs, needed_by = _as_bits(rules.closure), _as_bits(rules.closure.T)
    excludes = _as_bits(rules.excludes)
    links = [a | b | c for a, b, c in zip(needs, needed_by, excludes, strict=True)]
    steps, depth, exact = 0, 0, True

    @cache
    def by_size(terms: int, room: int) -> tuple[int, ...]:
        """Count the allowed subsets of `terms` of each size up to `room`."""
        nonlocal steps, depth, exact
        if room == 0:
            return (1,)
        steps += terms.bit_count()
        groups = list(_linked_groups(terms, links))
        unlinked = sum(group.bit_count() == 1 for group in groups)
        counts = [comb(unlinked, size) for size in range(min(unlinked, room) + 1)]
        for group in (group for group in groups if group.bit_count() > 1):
            if steps > _MOST_STEPS or depth > _DEEPEST:
                # Counting only the subsets that lack the whole group leaves a lower bound.
                exact = False
                continue
            depth += 1
            counts = _multiply(counts, split(group, room))[: room + 1]
            depth -= 1
        return tuple(counts)

    def split(group: int, room: int) -> list[int]:
        """Add the counts of the subsets with one term to the counts of those without it."""
        term = max(_members(group), key=lambda member: (links[member] & group).bit_count())
        brought = (needs[term] & group).bit_count()
        with_term: tuple[int, ...] = ()
        if brought <= room:
            with_term = (0,) * brought + by_size(group & ~needs[term] & ~excludes[term], room - brought)
        counts = [0] * (min(room, group.bit_count()) + 1)
        for side in (with_term, by_size(group & ~needed_by[term], room)):
            for size, count in enumerate(side):
                counts[size] += count
        return counts

    kept = int(rules.size(rules.keep))
    counts = by_size(_as_bits(rules.free[None])[0], rules.max_terms - kept)
    return sum(counts[max(rules.min_terms - kept, 0) :]), exact


def _as_bits(masks: BoolArray) -> list[int]:
    return [int.from_bytes(row.tobytes(), "little") for row in np.packbits(masks, axis=1, bitorder="little")]


def _members(terms: int) -> Iterator[int]:
    while terms:
        lowest = terms & -terms
        yield lowest.bit_length() - 1
        terms ^= lowest


def _linked_groups(terms: int, links: list[int]) -> Iterator[int]:
    while terms:
        group = frontier = terms & -terms
        while frontier:
            reached = 0
            for term in _members(frontier):
                reached |= links[term]
            frontier = reached & terms & ~group
            group |= frontier
        yield group
        terms &= ~group


def _multiply(first: list[int], second: list[int]) -> list[int]:
    return list(np.convolve(np.array(first, dtype=object), np.array(second, dtype=object)))
