"""Notice text that was probably not meant as the levels of a factor.

Numbers or dates that were read as text, identifiers, and labels with a stray space would each get a dummy
column per value, and the ranking would give no sign of it.
"""

import datetime
import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd

from aicext.design.frames.levels import Levels
from aicext.errors import AicextError, listing, warn

# A number as a spreadsheet may write it, with a currency, a percent sign or separators.
_NUMBER = re.compile(r"[-+−(\"'$€£¥\s]*[.,]?\d[\d.,'’\s]*([eE][-+]?\d+)?[-)%\"$€£¥\s]*")
_MONTH = (
    r"(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?|oct(ober)?"
    r"|(nov|dec)(ember)?)\.?"
)
_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d|(19|20)\d\d-(0\d|1[012])$"
    rf"|\d\d?[-. ]+{_MONTH}[-, ]+\d\d|{_MONTH}[- ]+\d\d)",
    re.IGNORECASE,
)
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, pd.Period, np.datetime64, np.timedelta64)
_ZERO_WIDTH = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
# Any space but one between digits, which tells "1 12" from "11 2".
_IGNORED_SPACE = re.compile(r"(?<!\d) | (?!\d)")
_LEVELS_EXAMINED = 1_000
_IDENTIFIER_SHARE = 0.8
_FEW_LEVELS = 5


def check_text(levels: Levels, name: str) -> None:
    """Refuse values that are more likely numbers or dates than labels."""
    sample = levels[:_LEVELS_EXAMINED]
    texts = [str(level) for level in sample]
    as_factor = f"or write C({name}) if each value really is a level."
    dates = [
        v for v, text in zip(sample, texts, strict=True) if isinstance(v, _TIME_TYPES) or _DATE.match(text)
    ]
    if 2 * len(dates) > len(sample):
        raise AicextError(
            f"{name!r} holds dates or times, such as {str(dates[0])!r}. Turn it into "
            f"a number (days since a start, say), leave it out, {as_factor}"
        )
    numerals = [text for text in texts if _NUMBER.fullmatch(text)]
    if len(numerals) >= max(len(sample) / 2, min(len(sample), 2)):
        raise AicextError(f"{name!r} holds numbers as text{_numeral_advice(texts, numerals)}, {as_factor}")
    check_spacing(levels, name, f", {as_factor}")
    # Short codes are exempt, since the genotypes AA, Aa and aa are meant to differ by case.
    words = Counter(text.casefold() for text in texts if len(text) > 2)
    if similar := sorted(text for text in texts if words[text.casefold()] > 1):
        warn(
            f"{name!r} has separate levels that differ only by case: {listing(similar)}. "
            f"Unify them with .str.lower(), {as_factor}"
        )


def _without_spacing(text: str) -> str:
    if text.isascii() and text.isalnum():
        return text
    return _IGNORED_SPACE.sub("", " ".join(_ZERO_WIDTH.sub("", unicodedata.normalize("NFC", text)).split()))


def lookalikes(levels: Levels) -> list[str]:
    """List the labels that differ from another only by spaces, or by how an accent is encoded."""
    bare = {level: _without_spacing(level) for level in levels if isinstance(level, str)}
    counts = Counter(bare.values())
    return sorted(
        (level for level in bare if counts[bare[level]] > 1), key=lambda level: (bare[level], level)
    )


def check_spacing(levels: Levels, name: str, ending: str = ".") -> None:
    """Refuse labels that are blank, or that a reader would take for one label."""
    if blanks := [level for level in levels if isinstance(level, str) and not _without_spacing(level)]:
        raise AicextError(
            f"{name!r} has levels that are blank: {listing(blanks)}. "
            f"Mark them as missing with .mask(lambda column: column.isin({blanks!r})){ending}"
        )
    if not (similar := lookalikes(levels)):
        return
    if len({unicodedata.normalize("NFC", text) for text in similar}) < len(similar):
        raise AicextError(
            f"{name!r} has levels that look alike but are encoded differently: {listing(similar)}. "
            f"Unify them with .str.normalize('NFC'){ending}"
        )
    remedy = "Trim them with .str.strip()"
    if lookalikes(tuple({text.strip() for text in similar})):
        spaces = sorted({mark for text in similar for mark in text if not _without_spacing(mark)})
        pattern = f"[{''.join(spaces)}]"
        remedy = f"Take the spaces out with .str.replace({pattern!r}, '', regex=True)"
    raise AicextError(f"{name!r} has levels that differ only by spaces: {listing(similar)}. {remedy}{ending}")


def _numeral_advice(texts: list[str], numerals: list[str]) -> str:
    """Say why numbers were read as text, and how to convert them."""
    if commas := [text for text in numerals if "," in text]:
        return f" with commas, such as {commas[0]!r}. Read the file with decimal=',' or thousands=','"
    if others := [text for text in texts if not _NUMBER.fullmatch(text)]:
        return (
            f", and also {listing(others, 3)}. Name missing values with na_values= when reading the file, "
            "convert the column with pd.to_numeric(..., errors='coerce')"
        )
    unread = np.isnan(pd.to_numeric(numerals, errors="coerce"))
    first = "Remove or replace its signs and spaces, then convert" if unread.any() else "Convert"
    return f", such as {numerals[unread.argmax()]!r}. {first} it with pd.to_numeric(..., errors='coerce')"


def check_not_identifier(count: int, nobs: int, name: str) -> None:
    """Refuse a factor with a level for nearly every row."""
    if count > _FEW_LEVELS and count >= _IDENTIFIER_SHARE * nobs:
        raise AicextError(
            f"{name!r} has {count:,} levels in {nobs:,} rows, so it looks like an identifier. Leave it out "
            f"(as in 'y ~ . - {name}'), or write C({name}) if each value really is a level."
        )
