"""What every search offers, what it hands back, and the clock that it runs against."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from scipy.sparse import csr_array

from aicext._utils.progress import Advance, ignore
from aicext._utils.types import BoolArray, FloatArray, IntArray
from aicext.search.scoring import Scored, Scorer

Done = TypeVar("Done")

MOST_MODELS = 1 << 22
"""No selection holds more candidates than this."""


@dataclass(frozen=True)
class ModelSample:
    """What a sample of the models says of each term of the design.

    Attributes
    ----------
    weight, error : ndarray
        The summed weight of all allowed models that hold the term, and its Monte Carlo standard error.
    disagree : ndarray of bool
        Whether the chains disagree about that weight.
    share : ndarray
        The share of all allowed models that hold the term; NaN if they cannot be counted.
    draws : int
        How many draws were kept.
    holding : ndarray of int
        How many of them hold the term.
    met_failures : bool
        Whether a chain was offered a model without a valid score.
    by_chain : sparse array, shape (candidates, chains)
        The share of each candidate's draws that each chain made.
    """

    weight: FloatArray
    error: FloatArray
    disagree: BoolArray
    share: FloatArray
    draws: int
    holding: IntArray
    met_failures: bool
    by_chain: csr_array


@dataclass(frozen=True)
class SearchResult:
    """The candidates that a search kept, failures included, in the order that breaks ties.

    Attributes
    ----------
    exact : bool
        Whether these are proven to be the best.
    gap : float
        After a time limit, how far a model that was not reached might score below the worst one kept.
    path : Scored or None
        The models that a stepwise search went through.
    several_peaks : bool
        Whether the search met a likelihood with several peaks. No fit is then known to be on the highest.
    sample : Sample or None
        What else is known, if the candidates were drawn at random.
    unmatched : tuple of str
        After a time limit, the directions in which `stepwise` may find a better model.
    """

    scored: Scored
    exact: bool = True
    gap: float = 0.0
    path: Scored | None = None
    several_peaks: bool = False
    sample: ModelSample | None = None
    unmatched: tuple[str, ...] = ()


class Search(ABC):
    """A way to decide which candidates get scored."""

    keeps_all = False
    """Whether the candidates found are the same under every criterion."""

    @abstractmethod
    def run(self, scorer: Scorer, progress: bool | None) -> SearchResult:
        """Search."""

    @abstractmethod
    def widest(self, scorer: Scorer) -> BoolArray:
        """Return masks of the scorer's fits such that every candidate lies within one of them."""

    @property
    @abstractmethod
    def space(self) -> float:
        """How many candidates there are to choose from; at least so many, where they cannot be counted."""

    @property
    @abstractmethod
    def description(self) -> str:
        """A few words for a summary."""


class OutOfTime(Exception):
    """Interrupts a step of a search. The candidates of that step count as not reached."""


@dataclass
class Clock:
    """A search's time limit, and its progress bar.

    An exact search calls `meanwhile` between its rounds. That gives the local search its share of the time,
    so the shortlist may be better afterwards.
    """

    limit: float | None = None
    advance: Advance = ignore
    _last: float = field(default_factory=time.monotonic)
    elapsed: float = 0.0
    _seconds_per_model: dict[str, float] = field(default_factory=dict)
    meanwhile: Callable[[], None] = lambda: None

    def expired(self) -> bool:
        """Advance the progress bar, and tell whether time is up. Call it several times a second."""
        now = time.monotonic()
        self.advance(now - self._last)
        self.elapsed, self._last = self.elapsed + now - self._last, now
        return self.limit is not None and self.elapsed >= self.limit

    def check(self, _: float = 0) -> None:
        """Raise `OutOfTime` if time is up. Given to a scorer as its `advance`, it stops between fits."""
        if self.expired():
            raise OutOfTime

    @contextmanager
    def interlude(self) -> Iterator[None]:
        """Run other work until it ends or time is up. What its fits cost says nothing of the search's own."""
        seconds_per_model, self._seconds_per_model = self._seconds_per_model, {}
        with suppress(OutOfTime):
            yield
        self._seconds_per_model = seconds_per_model

    @contextmanager
    def overtime(self, seconds: float) -> Iterator[None]:
        """Move the limit, if there is one, for the work inside."""
        limit, self.limit = self.limit, None if self.limit is None else self.limit + seconds
        yield
        self.limit = limit

    def portions(self, scorer: Scorer, masks: BoolArray) -> Iterator[Scored]:
        """Score `masks` in order, in portions that should end in time. Raise `OutOfTime` between them."""
        return self.paced(
            "fits", lambda rows: scorer.score(masks[rows], lambda _: self.expired()), len(masks), scorer
        )

    def paced(
        self, kind: str, work: Callable[[slice], Done], count: int, scorer: Scorer, most: float = math.inf
    ) -> Iterator[Done]:
        """Do one kind of work on `count` models, at `most` so many at once. Raise `OutOfTime` in between.

        The first portion is small, to learn what a model costs. Later ones are planned to take an eighth of
        the time left, as larger models cost more. So a limit that is far off does not divide the work.
        """
        done = 0
        while done < count:
            if self.limit is None:
                size = math.inf
            elif kind not in self._seconds_per_model:
                size = scorer.candidates.batch // 64
            else:
                self.check()
                size = (self.limit - self.elapsed) / 8 / self._seconds_per_model[kind]
            size = int(min(max(size, 1), most, count - done))
            began = time.monotonic()
            result, done = work(slice(done, done + size)), done + size
            self._seconds_per_model[kind] = max(time.monotonic() - began, 1e-6) / size
            yield result
