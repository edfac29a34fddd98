"""The user's labels in the place of column names, in formulas and in the names of coefficients."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from aicext.errors import AicextError, listing, suggestion

Labels: TypeAlias = Mapping[str, str] | None

# What follows a factor's name in that of a coefficient: "[T.b]", "[0]", or an interval as in "[T.(1, 5]]".
_LEVEL = r"\[(?:T\.)?(?P<level>.*?\]?)\](?=[:)]|$)"
# The argument of C() that only chooses the reference level.
_BASELINE = r", ?Treatment(?:\([^()]*\))?"
_POWER = r"(?<![\w.])I\((?P<base>[^()]+?) ?\*\* ?(?P<power>[23])\)"


def term_of(coefficient: str) -> str:
    """Return a coefficient's name without its levels, so that "g[T.b]:x" becomes "g:x"."""
    return re.sub(_LEVEL, "", coefficient)


def chosen(coefficients: Sequence[str], terms: str | Sequence[str]) -> list[str]:
    """Return the coefficients that are named, or belong to the terms that are, in the order of `terms`."""
    found: list[str] = []
    for term in [terms] if isinstance(terms, str) else terms:
        own = [name for name in coefficients if _same(term, name) or _same(term, term_of(name))]
        if not own:
            known = list(dict.fromkeys(map(term_of, coefficients)))
            raise AicextError(
                f"{term!r} is no term or coefficient of these models.{suggestion(str(term), known)} "
                f"The terms are {listing(known, 12)}."
            )
        found += own
    return list(dict.fromkeys(found))


def _same(given: str, name: str) -> bool:
    """Compare two names of a term, whatever their spacing and the order of their factors."""
    return sorted(str(given).replace(" ", "").split(":")) == sorted(name.replace(" ", "").split(":"))


def checked(labels: Labels, keyword: str = "labels") -> dict[str, str]:
    """Return labels as text, or refuse what is not a mapping."""
    if labels is not None and not hasattr(labels, "items"):
        raise AicextError(f"{keyword}= maps each name to what is shown for it, as in {{'x1': 'Age'}}.")
    return {} if labels is None else {str(name): str(label) for name, label in labels.items()}


def relabelled(text: str, labels: Mapping[str, str]) -> str:
    """Put labels into a name or a formula.

    A label for the whole text wins. Otherwise each name in it is replaced, so that with labels for g and x,
    "C(g)[T.b]:x" becomes "Group: b × Age", and "I(x ** 2)" becomes "Age²". A word that stands next to another
    is prose, and is left alone.
    """
    if "(" in text:
        # The formula library respaces a term, so the user's "I(x**2)" is "I(x ** 2)" in a table.
        respaced = [label for name, label in labels.items() if name.replace(" ", "") == text.replace(" ", "")]
        if respaced:
            return labels.get(text, respaced[0])
    if text in labels or not any(name in text for name in labels):
        return labels.get(text, text)
    powers = {
        match[0]: labels[match["base"]] + {"2": "²", "3": "³"}[match["power"]]
        for match in re.finditer(_POWER, text)
        if match["base"] in labels
    }
    labels = {**powers, **labels}
    names = "|".join(map(re.escape, sorted(filter(None, labels), key=len, reverse=True)))
    wrapped = rf"""C\((?P<factor>{names})(?:{_BASELINE})?\)|Q\(['"](?P<quoted>{names})['"]\)"""
    bare = rf"(?P<name>{names})(?= ~)|(?<!\w )(?P<word>{names})(?![\w(]| \w)"
    # The last choice passes over the level of a factor that has no label, which may be spelt like a name.
    pattern = rf"(?P<before>:?)(?<![\w.])(?:{wrapped}|{bare})(?:{_LEVEL})?(?P<after>:(?! ))?|\[[^\]]*\]"

    def replace(match: re.Match[str]) -> str:
        name = match["factor"] or match["quoted"] or match["name"] or match["word"]
        if name is None:
            return match[0]
        level = "" if match["level"] is None else f": {match['level']}"
        return " × " * bool(match["before"]) + labels[name] + level + " × " * bool(match["after"])

    return re.sub(pattern, replace, text)
