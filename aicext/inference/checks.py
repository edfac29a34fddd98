"""What a check is given and what it answers, and the checks that read only the ranking."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from aicext._types import Seed
from aicext.engines.protocol import Engine
from aicext.errors import listing
from aicext.measuring import Bench
from aicext.mell.units import Case
from aicext.problem import Part, Ranking
from aicext.search.enumerate import RuledSearch
from aicext.search.stepwise import neighbours

LONGEST_LABEL = 80

_LARGE_SEARCH = 100
_MANY_ROWS = 0.1
_QUICK_CELLS = 1 << 21


@dataclass(frozen=True)
class Verdict:
    """The answer of one check. `ok` is None if it could not tell."""

    ok: bool | None
    value: float
    message: str


@dataclass(frozen=True, eq=False)
class Inquiry:
    """A ranking under examination.

    Attributes
    ----------
    thorough : bool
        Whether the checks may simulate, search, and read any number of rows.
    """

    ranking: Ranking
    thorough: bool = False
    reps: int = 0
    rng: Seed = None

    @property
    def part(self) -> Part:
        """The winner's part."""
        return self.ranking.problem.parts[int(self.ranking.part[0])]

    @property
    def criterion(self) -> str:
        """The criterion's name as it is printed."""
        name = self.ranking.problem.criterion.name
        return name.upper().replace("ICC", "ICc") if name.endswith(("ic", "icc", "loo")) else name

    @property
    def may_read_rows(self) -> bool:
        """Whether a pass over the rows is affordable."""
        fits = self.part.fits
        if isinstance(fits, Engine) and not fits.subject.design.in_memory:
            return False
        rows = fits.subject.design.nobs if isinstance(fits, Engine) else len(fits.observations.response)
        return self.thorough or rows * max(self.ranking.k[0], 10) <= _QUICK_CELLS

    def label(self, row: int) -> str:
        """Return a row's label in quotes, or its place if that is long."""
        (label,) = self.ranking.labels(np.array([row]))
        return repr(label) if len(label) <= LONGEST_LABEL else f"the model in row {row}"

    @cached_property
    def winner(self) -> Case:
        """The best model as a sum over rows."""
        return self.case(0)

    def case(self, row: int) -> Case:
        """Return a row's model as a sum over rows in the common order, or raise if it is none."""
        problem = self.ranking.problem
        part = problem.parts[self.ranking.part[row]]
        bench = Bench.of(problem, [part])
        (fit,) = bench.candidates(part).fitted(self.ranking.mask(row)[None])
        return Case(fit, bench.units)


def many_parameters(inquiry: Inquiry) -> Verdict:
    """AIC's correction weakens once k exceeds 2√n."""
    ranking = inquiry.ranking
    largest, best, limit = int(ranking.k.max()), int(ranking.k[0]), 2 * np.sqrt(ranking.nobs)
    bound = f"2 sqrt(n) = {limit:.1f}"
    if largest <= limit:
        return Verdict(True, largest, f"The largest model in the table has k = {largest}, within {bound}.")
    who = (
        f"The best model has k = {best}"
        if best > limit
        else f"Some candidates, though not the best, have up to k = {largest}"
    )
    return Verdict(
        False,
        largest,
        f"{who}, more than {bound}, beyond which k understates the bias. Drop the largest candidates, or "
        "limit the search with max_terms=.",
    )


def still_falling(inquiry: Inquiry) -> Verdict:
    """If the largest candidate wins, the minimum of the criterion may lie beyond the candidates."""
    ranking, search = inquiry.ranking, inquiry.part.search
    smaller = np.flatnonzero(ranking.k < ranking.k[0])
    drop = float(ranking.delta[smaller[0]]) if smaller.size else np.nan
    larger = ranking.k.max() > ranking.k[0]
    if not larger and isinstance(search, RuledSearch) and not search.keeps_all:
        terms = inquiry.part.fits.term_masks(ranking.mask(0)[None])[0]
        larger = bool(search.rules.allows(neighbours(search.rules, terms, "forward")).any())
    elif not larger and ranking.problem.partial:
        return Verdict(
            None, drop, "Larger candidates may have been dropped from this table. Ask the whole selection."
        )
    elif not larger and smaller.size == 0:
        return Verdict(True, drop, "All candidates have the same k.")
    if larger:
        return Verdict(True, drop, f"{inquiry.criterion} has its minimum before the largest candidate.")
    by = f", by {drop:.1f} over the best smaller one in the table" if smaller.size else ""
    return Verdict(
        False,
        drop,
        f"The largest candidate is the best{by}, so {inquiry.criterion} may still be falling. Try larger "
        "models. If it keeps falling, suspect the class of models: try another family, link or "
        "transformation.",
    )


def large_search(inquiry: Inquiry) -> Verdict:
    """The winner of many candidates is partly the luckiest, and k does not pay for that."""
    problem = inquiry.ranking.problem
    space = sum(part.search.space for part in (problem.narrowed_from or problem).parts)
    count = f"{space:,.0f}" if space < 1e12 else f"about {space:.0e}"
    if space <= _LARGE_SEARCH:
        return Verdict(True, space, f"The number of candidates, {count}, is small.")
    return Verdict(
        False,
        space,
        f"The best model was chosen from {count} candidates, so it owes some of its lead to luck: its bias "
        "exceeds k, and its p-values and intervals are too confident. Use .bootstrap(), which repeats the "
        "search, or .average().",
    )


def lost_rows(inquiry: Inquiry) -> Verdict:
    """Rows that lack a column of some other candidate are lost to the winner too."""
    fits = inquiry.part.fits
    if not isinstance(fits, Engine) or fits.subject.design.n_dropped == 0:
        return Verdict(True, 0, "No rows were left out for the sake of other candidates.")
    subject = fits.subject
    design, total = subject.design, subject.design.nobs + subject.design.n_dropped
    if design.n_dropped < _MANY_ROWS * total and not (inquiry.thorough and inquiry.may_read_rows):
        return Verdict(True, np.nan, f"Only {design.n_dropped:,} of {total:,} rows were left out.")
    if not inquiry.may_read_rows:
        return Verdict(
            None,
            np.nan,
            f"{design.n_dropped:,} of {total:,} rows were left out; those that the best model could use "
            "were not counted.",
        )
    keys = [*subject.spec.aligned.values(), *subject.spec.cov_aligned.values()]
    own = design.available(design.formula(subject.response, inquiry.ranking.mask(0)), keys)
    gain = own.nobs - design.nobs
    if gain < _MANY_ROWS * own.nobs:
        return Verdict(
            True,
            gain,
            f"The best model could use only {gain:,} more rows than the {design.nobs:,} ranked on.",
        )
    unused = sorted(design.lost.keys() - own.lost.keys(), key=lambda column: (-design.lost[column], column))
    return Verdict(
        False,
        gain,
        f"{gain:,} of the {own.nobs:,} rows that the best model could use were lost to columns that it "
        f"does not use ({listing(unused)}). Select again without those columns, or refit it with "
        '.result(0, rows="available").',
    )
