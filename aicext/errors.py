"""The package's errors and warnings."""

import difflib
import inspect
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from typing import Any, SupportsIndex


class AicextError(ValueError):
    """Input that the package cannot give a right answer for."""


class IncomparableError(AicextError):
    """Candidates whose likelihoods are not of the same observations."""


class MissingColumnError(AicextError):
    """A name that is not among the columns of the data."""


class FitError(AicextError):
    """A likelihood that has no maximum, or a fit that did not reach it."""


class AicextWarning(UserWarning):
    """Something that the user should know about a result."""


def warn(message: str) -> None:
    """Issue an `AicextWarning` from the user's line, however deep the call is."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, AicextWarning, stacklevel=level)


_NOT_THE_USER = {"aicext", "contextlib", "functools"}


class _OneThread:
    """Stands where a warning filter has a pattern for the message, and matches by thread instead."""

    def __init__(self) -> None:
        self.thread: int | None = threading.get_ident()

    def match(self, _: str) -> bool:
        return self.thread == threading.get_ident()


@contextmanager
def quiet(category: type[Warning] = Warning) -> Iterator[None]:
    """Ignore warnings of a category in this thread alone.

    ``warnings.catch_warnings`` swaps the whole process's filters, so threads that overlap restore each
    other's and leave warnings off for good. This adds one filter and later takes out that same one.
    """
    pattern = _OneThread()
    entry = ("ignore", pattern, category, None, 0)
    filters: Any = warnings.filters
    filters.insert(0, entry)
    try:
        yield
    finally:
        # Another thread's catch_warnings may have copied the list, and the copy must stop matching too.
        pattern.thread = None
        current: Any = warnings.filters
        for held in (filters, current):
            with suppress(ValueError):
                held.remove(entry)


def listing(items: Iterable[object], most: int = 5) -> str:
    """Quote the first few items for a message."""
    quoted = [repr(str(item)) for item in items]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def abridged(text: str, most: int = 160) -> str:
    """Leave out the middle of a long formula, so that it does not bury a message."""
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 4 :]}"


def suggestion(word: str, choices: Iterable[object]) -> str:
    """Return " Did you mean ...?" with the choice closest to `word`, or "" if none is close."""
    by_lower_case = {str(choice).lower(): str(choice) for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[close[0]]!r}?" if close else ""


def check_choice(keyword: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a keyword's value unless it is one of `choices`."""
    allowed = list(choices)
    if not isinstance(value, str) or value not in allowed:
        raise AicextError(
            f"{keyword}={value!r} is not known. Choose from {listing(allowed, most=len(allowed))}."
            + suggestion(str(value), allowed)
        )


def check_count(keyword: str, value: object, least: int = 1, most: int | None = None) -> None:
    """Refuse a keyword's value unless it is a whole number from `least` to `most`."""
    if isinstance(value, bool) or not isinstance(value, SupportsIndex) or value.__index__() < least:
        raise AicextError(f"{keyword} must be a whole number of at least {least}, not {value!r}.")
    if most is not None and value.__index__() > most:
        raise AicextError(f"{keyword}={value.__index__():,} is past the limit of {most:,}. Ask for fewer.")


def check_amount(keyword: str, value: object) -> None:
    """Refuse a keyword's value unless it is a number of at least 0."""
    if not isinstance(value, Real) or not float(value) >= 0:
        raise AicextError(f"{keyword} must be a number of at least 0, not {value!r}.")


def check_alpha(alpha: object) -> None:
    """Refuse an `alpha` unless 1 − `alpha` is the level of an interval."""
    if not isinstance(alpha, Real) or not 0 < float(alpha) < 1:
        raise AicextError(f"alpha must lie between 0 and 1, such as 0.05 for 95% intervals, not {alpha!r}.")


def lacking(way_out: str) -> Any:
    """Return a property for an attribute that users expect but a class lacks. ``hasattr`` is still false."""

    def refuse(_: object) -> None:
        raise AttributeError(way_out)

    return property(refuse)
