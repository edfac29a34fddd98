"""The terms of a model's second part, which a formula holds as ``zero(a + b)`` or ``precision(a)``.

A second part is a regression for another parameter, such as the share of extra zeros. Its terms are read,
coded and searched beside those of the mean. To keep the two apart, the product of each begins with a *tag*,
which counts as a numeric factor that is always 1. So the tag alone is the part's intercept, and since patsy's
rules never let terms with other numeric factors affect each other's coding, each part is coded on its own.
"""

from collections.abc import Sequence
from functools import lru_cache

PART_KEYWORDS = {"zero": "exog_infl", "precision": "exog_precision"}
"""Each kind of second part, with the keyword by which a model takes its columns."""

TAGS = {f"<{part}>": part for part in PART_KEYWORDS}


def part_of(product: Sequence[str]) -> str:
    """Name the second part that a product belongs to; "" for a term of the mean."""
    return TAGS.get(product[0], "") if product else ""


def untagged(product: Sequence[str]) -> tuple[str, ...]:
    """Return the factors of a product."""
    return tuple(product[1:] if product and product[0] in TAGS else product)


def tagged(part: str, product: Sequence[str]) -> tuple[str, ...]:
    """Return a product as a term of a second part."""
    return (f"<{part}>", *untagged(product))


@lru_cache(maxsize=4096)
def term_order(product: tuple[str, ...]) -> tuple[str, bool]:
    """Order terms by their part, with the mean's first, and within each put the intercept first."""
    return part_of(product), bool(untagged(product))


def in_part(part: str, name: str) -> str:
    """Write the name of a term or a column with the part that it belongs to, if any."""
    return f"{part}({name or 1})" if part else name
