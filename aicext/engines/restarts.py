"""Apply the submodel rule to a table that holds fitted results, and perhaps formulas beside them.

An engine sees to it that none of its own candidates scores below a submodel. But a fitted result may stand
on another peak than the engine found, higher or lower, so results and formulas must be checked against each
other as well. Whether one fit is a submodel of another can be told only from their models, so a formula
is made into a result if its score and its size leave that possible.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from aicext._utils.types import BoolArray, IntArray, Result
from aicext.design import Design, keep_rows_in_place
from aicext.engines.engine import Engine
from aicext.engines.fitted import NEGLIGIBLE_GAIN, FittedCandidate
from aicext.engines.submodels import restart_below_submodels
from aicext.errors import FitError


class FittedFormula(FittedCandidate):
    """One candidate of an engine as a fitted result, which can be restarted like a user's."""

    def __init__(self, engine: Engine, mask: BoolArray) -> None:
        self._engine, self._mask = engine, mask
        super().__init__(engine.result(mask))

    def finish(self, submodel: Result | None) -> None:
        super().finish(submodel)
        keep_rows_in_place(self._result, self._engine.design.row_keywords(self._engine.spec.aligned).values())

    def result_on_available_rows(self, mask: BoolArray) -> Result:
        if self.design_on_available_rows(mask).nobs == self._engine.n_rows:
            return self._result
        return self._engine.result_on_available_rows(self._mask)

    def design_on_available_rows(self, mask: BoolArray) -> Design:
        return self._engine.design_on_available_rows(self._mask)

    def argument_column(self, keyword: str) -> str | None:
        return self._engine.argument_column(keyword)


class _Standing(NamedTuple):
    """What tells, without a look at the models, that one fit cannot be a submodel which outscores another."""

    adapter: type
    llf: float
    k: int

    @classmethod
    def of(cls, fit: FittedCandidate) -> _Standing:
        return cls(type(fit.adapter), fit.likelihood.llf, fit.likelihood.k)

    def lies_below(self, other: _Standing) -> bool:
        """Tell whether `other` is of the same kind, and scores higher with fewer parameters."""
        return other.adapter is self.adapter and other.k < self.k and other.llf > self.llf + NEGLIGIBLE_GAIN


def restart_table(
    results: Mapping[int, FittedCandidate], formulas: Sequence[tuple[Engine, BoolArray, IntArray]]
) -> tuple[dict[int, FittedCandidate], dict[int, str]]:
    """Take each candidate to any higher peak that a submodel in the same table leads to.

    Candidates are known by their places in the table. `formulas` holds each engine with its masks and their
    places. `results` are changed in place. Return the formulas that reached a higher peak, as results, and
    the reason for each candidate that turned out to have no maximum.
    """
    adapters = {type(fit.adapter) for fit in results.values()}
    waiting = {}
    for engine, masks, places in formulas:
        if type(engine.adapter) in adapters and not engine.has_one_peak:
            scores = engine.score(masks)
            for place, mask, llf, k in zip(places.tolist(), masks, scores.llf, scores.k, strict=True):
                waiting[place] = engine, mask, _Standing(type(engine.adapter), llf, k)

    fits, failures = dict(results), dict[int, str]()
    # A fit that has risen may now lie above further formulas, so those are looked at in another round.
    news = list(map(_Standing.of, fits.values()))
    while news:
        for place, (engine, mask, own) in list(waiting.items()):
            if any(own.lies_below(other) or other.lies_below(own) for other in news):
                fits[place] = FittedFormula(engine, mask)
                del waiting[place]
        before = {place: fit.likelihood for place, fit in fits.items()}
        failures |= _restart({place: fit for place, fit in fits.items() if place not in failures})
        risen = [fit for place, fit in fits.items() if fit.likelihood is not before[place]]
        news = list(map(_Standing.of, risen)) if waiting else []
    return {place: fit for place, fit in fits.items() if place not in results and fit.finished}, failures


def _restart(by_place: Mapping[int, FittedCandidate]) -> dict[int, str]:
    """Restart each fit from its submodels among the others, and return why any has no maximum.

    One that stays below has not failed, since an adapter tells only that a smaller fit is worth a start,
    and not that it is surely a submodel.
    """
    places, fits, failures = list(by_place), list(by_place.values()), {}
    results = [fit.containing(None) for fit in fits]

    def submodels_among(model: int, others: IntArray) -> Iterator[int]:
        fit = fits[model]
        for other in () if fit.has_one_peak else others:
            below = _Standing.of(fit).lies_below(_Standing.of(fits[other]))
            if below and fit.adapter.nests(results[model], results[other]):
                yield other

    def restart(model: int, submodel: int) -> float:
        try:
            fits[model].finish(results[submodel])
        except FitError as error:
            failures[places[model]] = str(error)
            return np.nan
        results[model] = fits[model].containing(None)
        return fits[model].likelihood.llf

    llf = np.array([fit.likelihood.llf for fit in fits])
    smallest_first = np.argsort([fit.likelihood.k for fit in fits], kind="stable")
    restart_below_submodels(llf, smallest_first, submodels_among, restart, NEGLIGIBLE_GAIN)
    return failures
