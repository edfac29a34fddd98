"""Progress bars."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Advance: TypeAlias = Callable[[float], object]

_SECONDS_BEFORE_A_BAR = 2.0


def ignore(_: float) -> None:
    """Advance no progress bar."""


@contextmanager
def progress_bar(description: str, total: float | None, progress: bool | None) -> Iterator[Advance]:
    """Yield a function that advances a bar.

    With ``progress=None`` the bar appears only for long work, and only in a terminal or a notebook.
    """
    if progress is False or (progress is None and not (sys.stderr.isatty() or "ipykernel" in sys.modules)):
        yield ignore
        return
    from tqdm import tqdm

    delay = 0 if progress else _SECONDS_BEFORE_A_BAR
    with tqdm(desc=description, total=total, delay=delay, leave=False, unit_scale=True, unit="") as bar:
        yield bar.update
