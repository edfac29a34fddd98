from hypothesis import given
from hypothesis import strategies as st

from aicext._utils.blocks import blocks


@given(st.integers(0, 200), st.integers(0, 50))
def test_blocks_cover_every_item_once_in_the_fewest_even_slices(count, most):
    pieces = [range(count)[block] for block in blocks(count, most)]
    lengths = [len(piece) for piece in pieces]
    assert [item for piece in pieces for item in piece] == list(range(count))
    assert len(pieces) == len(range(0, count, max(most, 1)))
    assert all(0 < length <= max(most, 1) and length >= max(lengths) - 1 for length in lengths)
