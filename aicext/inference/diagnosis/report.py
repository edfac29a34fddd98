"""Running the checks of a ranking, and printing their answers. A new check is a function and a line here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from aicext._utils.random import MOST_REPS, fixed_seed
from aicext._utils.types import Seed
from aicext.display.report import Report
from aicext.errors import AicextError, abridged, check_count
from aicext.inference.diagnosis import close_call, criterion_checks, dependence, fit_checks, search_checks
from aicext.inference.diagnosis.context import CheckContext, CheckResult
from aicext.inference.facts import facts
from aicext.ranking.ranking import Ranking

_CHECKS: dict[str, Callable[[CheckContext], CheckResult]] = {
    "small sample": criterion_checks.small_sample,
    "many parameters": search_checks.many_parameters,
    "still falling": search_checks.still_falling,
    "close call": close_call.close_call,
    "consistency": criterion_checks.consistency,
    "bias": fit_checks.measured_bias,
    "overdispersion": fit_checks.overdispersion,
    "dependence": dependence.dependence,
    "large search": search_checks.large_search,
    "lost rows": search_checks.lost_rows,
}
_SIMULATING = ("bias",)
_LEAST_REPS = 20


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """Whether a ranking can be trusted. It prints in plain words, the cautions first.

    Attributes
    ----------
    checks : DataFrame
        One row per ``check``. ``ok`` is False where there is cause for caution, and missing where the
        check could not tell. ``message`` says what was found and what to do. ``value`` is:

        ===============  ==========================================================
        small sample     n/k of the best model, or events or groups where few
        many parameters  the largest k in the table
        still falling    the best model's lead over the best smaller one
        close call       the runner-up's delta
        consistency      by how much BIC prefers a smaller model
        bias             Takeuchi's trace of the best model
        overdispersion   its Pearson χ² over the residual degrees of freedom
        dependence       the correlation of its neighbouring residuals
        large search     the number of candidates
        lost rows        how many more rows the best model could use
        ===============  ==========================================================
    """

    checks: pd.DataFrame
    _facts: dict[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        """Whether no check found cause for caution."""
        return bool(self.checks["ok"].all())

    def summary(self) -> Report:
        """Return the checks with ``as_text``, ``as_html`` and ``as_latex``."""
        ok = self.checks["ok"]
        verdicts = np.select([ok.isna(), ok.fillna(False).astype(bool)], ["unknown", "ok"], "CAUTION")
        table = self.checks.assign(verdict=verdicts)[["check", "verdict", "message"]]
        table = pd.concat([table[verdicts == verdict] for verdict in ("CAUTION", "unknown", "ok")])
        cautions = int((verdicts == "CAUTION").sum())
        answer = (
            f"{cautions or 'None'} of {len(table)} checks {'calls' if cautions < 2 else 'call'} for caution."
        )
        unknown = f" {ok.isna().sum()} could not tell." if ok.isna().any() else ""
        title = f"Can this ranking be trusted? {answer}{unknown}"
        return Report(title, self._facts, table, text_columns=list(table.columns))

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def diagnose(ranking: Ranking, reps: int, rng: Seed) -> Diagnosis:
    """Run every check. See `Selection.diagnose`."""
    check_count("reps", reps, least=_LEAST_REPS, most=MOST_REPS)
    seed = fixed_seed(ranking.problem.rng if rng is None else rng)
    context = CheckContext(ranking, thorough=True, reps=reps, rng=seed)
    results = [_run(check, context) for check in _CHECKS.values()]
    table = {
        "check": list(_CHECKS),
        "ok": pd.array([result.ok for result in results], dtype="boolean"),
        "value": np.array([result.value for result in results], dtype=np.float64),
        "message": [result.message for result in results],
    }
    first = np.zeros(1, dtype=np.intp)
    (label,), (note,) = ranking.labels(first), ranking.notes(first)
    best = abridged(label) + (f" ({note})" if note else "")
    return Diagnosis(pd.DataFrame(table, copy=False), facts(ranking) | {"Best model": best})


def quick_checks(ranking: Ranking) -> dict[str, CheckResult]:
    """Run the checks that need no simulation and no search, and that read rows only if there are few."""
    context = CheckContext(ranking)
    return {name: _run(check, context) for name, check in _CHECKS.items() if name not in _SIMULATING}


def _run(check: Callable[[CheckContext], CheckResult], context: CheckContext) -> CheckResult:
    try:
        return check(context)
    except AicextError as error:
        return CheckResult(None, np.nan, f"Not checked. {error}")
