"""What a check is given and what it answers, and the checks that read only the ranking."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from aicext._utils.types import Seed
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.protocol import Engine
from aicext.errors import listing
from aicext.inference.diagnosis import advice
from aicext.inference.facts import criterion_label
from aicext.inference.sample_size import trials_of
from aicext.mell.units import FitWithUnits
from aicext.ranking.measuring import candidates_of, evaluation_rows
from aicext.ranking.problem import CandidateGroup, Ranking
from aicext.search.enumerate import RuledSearch
from aicext.search.stepwise import neighbours

LONGEST_LABEL = 80
ALLOWING_FOR_SMALL_SAMPLES = ("aicc", "qaicc", "loo", "eic")

_LARGE_SEARCH = 100
_MANY_ROWS = 0.1
_SIZES_FOR_A_TREND = 3
_QUICK_CELLS = 1 << 21


@dataclass(frozen=True)
class CheckResult:
    """The answer of one check. `ok` is None if it could not tell."""

    ok: bool | None
    value: float
    message: str

    @property
    def failed(self) -> bool:
        """Whether the check found cause for caution."""
        return self.ok is not None and not self.ok


@dataclass(frozen=True, eq=False)
class CheckContext:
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
    def part(self) -> CandidateGroup:
        """The winner's part."""
        return self.ranking.problem.parts[int(self.ranking.part[0])]

    @property
    def criterion(self) -> str:
        """The criterion's name as it is printed."""
        return criterion_label(self.ranking)

    @property
    def sampled(self) -> bool:
        """Whether the rows have sampling weights."""
        return self.ranking.problem.sampled

    @property
    def in_memory(self) -> bool:
        """Whether the rows are at hand."""
        fits = self.part.fits
        return not isinstance(fits, Engine) or fits.subject.design.in_memory

    @property
    def may_read_rows(self) -> bool:
        """Whether a pass over the rows is affordable."""
        if not self.in_memory:
            return False
        fits = self.part.fits
        rows = fits.subject.design.nobs if isinstance(fits, Engine) else len(fits.observations.response)
        return self.thorough or rows * max(self.ranking.k[0], 10) <= _QUICK_CELLS

    @property
    def unread(self) -> CheckResult:
        """The answer of a check that needs the rows and may not read them."""
        if self.in_memory:
            return CheckResult(None, np.nan, "There are too many rows for a quick check. Use .diagnose().")
        return CheckResult(None, np.nan, "Not checked: the rows of a Dask frame are not in memory.")

    @cached_property
    def rows_independent(self) -> bool:
        """Whether the best model's likelihood is a sum over independent rows that are at hand."""
        return advice.works(self.part.fits.check_rowwise)

    @cached_property
    def size(self) -> tuple[float, str]:
        """The size of the sample for large-sample theory, and its symbol in a message."""
        nobs = self.ranking.nobs
        if isinstance(self.part.fits, LinearEngine):
            return nobs, "n"
        seen = self.part.fits.observations
        if seen.measure == "partial":
            return nobs, "events"
        # Overdispersion and sampling act on whole rows, so then the trials within a row count for less.
        by_row = seen.trials is None or self.ranking.problem.criterion.quasi or self.sampled
        return (nobs, "n") if by_row else (trials_of(seen), "trials")

    def label(self, row: int) -> str:
        """Return a row's label in quotes, or its place if that is long."""
        (label,) = self.ranking.labels(np.array([row]))
        return repr(label) if len(label) <= LONGEST_LABEL else f"the model in row {row}"

    @cached_property
    def winner(self) -> FitWithUnits:
        """The best model as a sum over rows."""
        return self.case(0)

    def case(self, row: int) -> FitWithUnits:
        """Return a row's model as a sum over rows in the common order, or raise if it is none."""
        problem = self.ranking.problem
        part = problem.parts[self.ranking.part[row]]
        return evaluation_rows(problem, [part]).fit(candidates_of(part), self.ranking.mask(row))


def many_parameters(inquiry: CheckContext) -> CheckResult:
    """AIC's correction weakens once k exceeds 2√n."""
    ranking, (size, symbol) = inquiry.ranking, inquiry.size
    largest, best, limit = int(ranking.k.max()), int(ranking.k[0]), 2 * np.sqrt(size)
    bound = f"2 sqrt({symbol}) = {limit:.1f}"
    if largest <= limit:
        return CheckResult(
            True, largest, f"The largest model in the table has k = {largest}, within {bound}."
        )
    who = (
        f"The best model has k = {best}"
        if best > limit
        else f"Some candidates, though not the best, have up to k = {largest}"
    )
    if ranking.problem.criterion.name in ALLOWING_FOR_SMALL_SAMPLES:
        return CheckResult(
            True, largest, f"{who}, more than {bound}, but {inquiry.criterion} allows for that."
        )
    searched = isinstance(inquiry.part.search, RuledSearch)
    way_out = "Limit the search with max_terms=." if searched else "Prefer smaller candidates."
    return CheckResult(
        False,
        largest,
        f"{who}, more than {bound}, beyond which {inquiry.criterion} may charge too little. {way_out}",
    )


def still_falling(inquiry: CheckContext) -> CheckResult:
    """If the largest of a range of sizes wins, the minimum of the criterion may lie beyond the candidates."""
    ranking, search = inquiry.ranking, inquiry.part.search
    smaller = np.flatnonzero(ranking.k < ranking.k[0])
    drop = float(ranking.delta[smaller[0]]) if smaller.size else np.nan
    larger, sizes, capped = ranking.k.max() > ranking.k[0], np.count_nonzero(np.bincount(ranking.k)), False
    if isinstance(search, RuledSearch):
        rules, terms = search.rules, inquiry.part.fits.term_masks(ranking.mask(0)[None])[0]
        uncapped = replace(rules, max_terms=terms.size)
        steps = neighbours(uncapped, terms, "forward")
        larger |= bool(not search.keeps_all and rules.allows(steps).any())
        capped = rules.size(terms) == rules.max_terms and bool(uncapped.allows(steps).any())
        if not search.keeps_all:
            sizes = max(sizes, 1 + int((terms & rules.free).sum()))
    elif not larger and ranking.problem.partial:
        return CheckResult(
            None, drop, "Larger candidates may have been dropped from this table. Ask the whole selection."
        )
    by = f", by {drop:.1f} over the best smaller one in the table" if smaller.size else ""
    if capped:
        return CheckResult(
            False,
            drop,
            f"The best model has as many terms as the search allows and leads{by.removeprefix(',')}, so "
            f"{inquiry.criterion} may still be falling. Raise max_terms=.",
        )
    if larger:
        return CheckResult(True, drop, "The best model is not the largest candidate.")
    if sizes == 1:
        return CheckResult(True, drop, "All candidates have the same k.")
    if sizes < _SIZES_FOR_A_TREND:
        return CheckResult(True, drop, "The larger of two sizes wins, and two sizes show no trend.")
    if ranking.k[0] >= ranking.nobs:
        return CheckResult(True, drop, "The best model has a parameter for every row, so none is larger.")
    return CheckResult(
        False,
        drop,
        f"The largest candidate is the best{by}, so {inquiry.criterion} may still be falling. If there are "
        "larger models that make sense, such as with interactions or higher orders, try them.",
    )


def large_search(inquiry: CheckContext) -> CheckResult:
    """The winner of many candidates is partly the luckiest, and k does not pay for that."""
    ranking = inquiry.ranking
    space = sum(part.search.space for part in (ranking.problem.narrowed_from or ranking.problem).parts)
    count = f"{space:,.0f}" if space < 1e12 else f"about {space:.0e}"
    if space <= _LARGE_SEARCH:
        return CheckResult(True, space, f"The number of candidates, {count}, is small.")
    way_out = advice.either(advice.bootstrap(ranking), advice.average(ranking))
    return CheckResult(
        False,
        space,
        f"The best model was chosen from {count} candidates, so it may owe some of its lead to luck. Its own "
        f"p-values and intervals ignore the search.{way_out or ' Confirm it on other data.'}",
    )


def lost_rows(inquiry: CheckContext) -> CheckResult:
    """Rows that lack a column of some other candidate are lost to the winner too."""
    fits = inquiry.part.fits
    if not isinstance(fits, Engine) or fits.subject.design.n_dropped == 0:
        return CheckResult(True, 0, "No rows were left out for the sake of other candidates.")
    subject = fits.subject
    design, total = subject.design, subject.design.nobs + subject.design.n_dropped
    if design.n_dropped < _MANY_ROWS * total and not (inquiry.thorough and inquiry.may_read_rows):
        return CheckResult(True, np.nan, f"Only {design.n_dropped:,} of {total:,} rows were left out.")
    if not inquiry.may_read_rows:
        return CheckResult(
            None,
            np.nan,
            f"{design.n_dropped:,} of {total:,} rows were left out; those that the best model could use "
            "were not counted.",
        )
    own = design.available(design.formula(subject.response, inquiry.ranking.mask(0)), subject.spec.keys)
    gain = own.nobs - design.nobs
    if gain < _MANY_ROWS * own.nobs:
        more = f"only {gain:,}" if gain else "no"
        return CheckResult(
            True, gain, f"The best model could use {more} more rows than the {design.nobs:,} ranked on."
        )
    unused = sorted(design.lost.keys() - own.lost.keys(), key=lambda column: (-design.lost[column], column))
    return CheckResult(
        False,
        gain,
        f"{gain:,} of the {own.nobs:,} rows that the best model could use were lost to columns that it "
        f"does not use ({listing(unused)}). Select again without those columns, or refit it with "
        '.result(0, rows="available").',
    )
