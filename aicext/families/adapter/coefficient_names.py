"""How results name the coefficients of a model with several equations.

A multinomial model puts "label:" before each column's name. Where no ``zero=`` formula gave the zero part,
statsmodels puts "zm_" before it in a hurdle model, and "inflate_" in a zero-inflated one.
"""

import re
from collections.abc import Container

ZERO_PART_PREFIXES = ("zero(", "zm_", "inflate_")


def split_equation(name: str, columns: Container[str]) -> tuple[str, str]:
    """Separate the equation's prefix, a "label:" or a hurdle's "zm_", from the column's name."""
    starts = (0, *(match.end() for match in re.finditer("^zm_|:", name)))
    start = next((start for start in starts if name[start:] in columns), 0)
    return name[:start], name[start:]


def as_zero_part(name: str, columns: Container[str]) -> str:
    """Name a coefficient of a model's default zero part as ``zero=`` would have."""
    if name in columns:
        return name  # A column of the user's may happen to begin with a prefix.
    if name.startswith("zm_"):
        return f"zero({name.removeprefix('zm_')})"
    return "zero(Intercept)" if name == "inflate_const" else name
