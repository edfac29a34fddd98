"""Cutting a long job into pieces, to bound its memory or to share it among workers."""


def blocks(count: int, most: int) -> list[slice]:
    """Cut ``range(count)`` into the fewest slices of at most `most` items, as even in length as can be.

    A slice holds at least one item, so `most` may be a budget divided by an item's cost, which rounds to 0.
    """
    pieces = -(-count // max(most, 1))
    return [slice(count * piece // pieces, count * (piece + 1) // pieces) for piece in range(pieces)]
