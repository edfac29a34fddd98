"""The bootstrap of a whole selection: how often each model and term wins, and what the search costs in bias.

Each replicate repeats the selection twice. A resample, drawn with replacement, gives the frequencies and
the coefficients. A subsample, drawn without, gives the bias; `search_bias` says why.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from aicext._utils.parallel import check_jobs
from aicext._utils.progress import progress_bar
from aicext._utils.types import FloatArray, Seed
from aicext.display.report import Advice, Report
from aicext.errors import AicextError, check_alpha, check_count, listing, warn
from aicext.inference.bootstrap.coefficients import (
    FITTED_ELSEWHERE,
    CoefficientEstimator,
    PooledCoefficients,
    WinnerCoefficients,
    percentiles,
    pooled,
)
from aicext.inference.bootstrap.reselection import Reselector, Winner, whole_problem
from aicext.inference.bootstrap.search_bias import Subsampling
from aicext.inference.bootstrap.winners import ResampledWinners
from aicext.inference.facts import facts
from aicext.inference.prediction.contrasts import Contrasts
from aicext.inference.prediction.nested import NestedEffects
from aicext.inference.prediction.quantity import Quantity
from aicext.inference.prediction.scale import GroupColumns, Scale
from aicext.mell.evaluation import ROWS_INDEPENDENT, EvaluationRows
from aicext.mell.methods import METHODS
from aicext.mell.replicates import Task, in_batches, mean_of
from aicext.mell.resampling import draw_counts, drawn_rows
from aicext.mell.units import BiasEstimate, ResamplingOptions, Units
from aicext.ranking.measuring import candidates_of, evaluation_rows
from aicext.ranking.problem import Problem
from aicext.ranking.ranking import Ranking

if TYPE_CHECKING:
    from statsmodels.iolib.summary import Summary

_NO_TERMS = "The candidates have no coefficients. For the parameters of one, use .result(i).conf_int()."
_MOST_RESAMPLES = 100_000  # Each is a whole selection, and its winner is kept.
_REPS_PER_TASK = 25
_CELLS_PER_TASK = 1 << 21


@dataclass(frozen=True, eq=False, repr=False)
class SelectionBootstrap(Contrasts):
    """What repeating a whole selection on resamples showed.

    In `contrast` and `effects`, ``estimate`` is that of the winner on the data. ``se`` and the limits are the
    standard deviation and the percentiles of the resamples' winners, which each call fits again.

    Attributes
    ----------
    model_frequency : Series
        The share of resamples that each model won, highest first. Of a search, only winners are listed.
    term_frequency : Series
        The share of resamples whose winner holds each term.
    bias, bias_se : float
        How far the winner's llf overstates its MELL, with the search counted in, and the Monte Carlo
        error of that. It comes from as many subsamples, each winner being tried on the units left out:
        a third of them, or down to a tenth where there are few per parameter. It is NaN if over a tenth
        of the subsamples fail, if one dominates the sum, or with ``bias=False``.
    winner : str
        The winner on the data.
    k : int
        Its number of parameters, which is what AIC takes the bias to be.
    mean_k : float
        That of the resamples' winners.
    reps : int
    n_failed : int
        The replicates left out of `bias`: they had no winner, or it lost rank or had no finite value.
    n_ranked : int
        The resamples that had a winner, and so count in the frequencies, even if they lost a level.
    notes : tuple of str
    """

    model_frequency: pd.Series[float]
    term_frequency: pd.Series[float]
    bias: float
    bias_se: float
    winner: str
    k: int
    mean_k: float
    reps: int
    n_failed: int
    n_ranked: int
    notes: tuple[str, ...]
    _facts: dict[str, str]
    _pooled: PooledCoefficients
    _winners: ResampledWinners
    _nested: NestedEffects | None

    @property
    def _group_columns(self) -> Sequence[GroupColumns]:
        return self._winners.group_columns

    def _estimate(self, quantity: Quantity, scale: Scale, alpha: float) -> pd.DataFrame:
        withheld = self._nested is not None and self._nested.withhold(quantity)
        # Without resamples there is only the estimate.
        winners = replace(self._winners, winners=(), tasks=()) if withheld else self._winners
        return winners.table(quantity, scale, alpha)

    @property
    def coefficients(self) -> pd.DataFrame:
        """The winner's coefficients, one row per resample.

        A coefficient is 0 where the winner lacks it, and infinite under separation. It is NaN where the
        resample cannot identify it, or has lost the level that it is measured from.
        """
        if self._pooled.refusal:
            raise AicextError(self._pooled.refusal)
        return self._pooled.table.copy()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return percentile intervals of `coefficients`, with the bounds in columns 0 and 1.

        Each uses the resamples that identify its coefficient, and is NaN if fewer than 20 do. So are
        those of effects that are nested in the clusters.
        """
        check_alpha(alpha)
        limits = percentiles(self.coefficients, alpha)
        if self._nested:
            limits.loc[self._nested.without_errors(limits.index)] = np.nan
        return limits

    def summary(self, top: int = 10) -> Summary:
        """Return the bias and the `top` models and terms, with ``as_text``, ``as_html`` and ``as_latex``."""
        check_count("top", top)
        measured = f"{self.bias:.2f} (Monte Carlo error {self.bias_se:.2f}) with the search counted in"
        lines = self._facts | {
            "Winner": f"{self.winner}, chosen in {self.model_frequency.get(self.winner, 0):.1%} of them",
            "Bias": f"{'no estimate' if np.isnan(self.bias) else measured}; AIC assumes k = {self.k}",
        }
        rows, notes = [], list(self.notes)
        for kind, shares in (("model", self.model_frequency), ("term", self.term_frequency)):
            shown = shares.sort_values(ascending=False, kind="stable").head(
                top if kind == "model" else 3 * top
            )
            rows += [(kind, name, share) for name, share in shown.items()]
            if len(shown) < len(shares):
                more = f"{len(shares) - len(shown):,} more"
                notes.insert(0, Advice(f"{more} are in .{kind}_frequency.", f"{more} {kind}s are not shown."))
        frame = pd.DataFrame(rows, columns=["kind", "name", "frequency"])
        table = frame.assign(
            kind=frame["kind"].mask(frame["kind"].duplicated(), ""),
            frequency=frame["frequency"].map("{:.3f}".format),
        )
        return Report("Bootstrap of the selection", lines, table, notes, ["kind", "name"], frame=frame)

    def __repr__(self) -> str:
        return str(self.summary().as_text())

    def _repr_html_(self) -> str:
        return str(self.summary().as_html())


@dataclass(frozen=True)
class _Replicate:
    """A resample's winner, or the reason that it has none, and a subsample's optimism."""

    winner: Winner | str
    coefficients: WinnerCoefficients | None
    optimism: float


@dataclass(frozen=True, eq=False)
class _Job:
    """All that a worker needs. `subsampling` is None if the bias is not wanted."""

    reselect: Reselector
    units: Units
    subsampling: Subsampling | None

    @cached_property
    def estimators(self) -> list[CoefficientEstimator | None]:
        groups = self.reselect.problem.groups
        return [
            CoefficientEstimator(group) if group.candidates.can_resample_estimates else None
            for group in groups
        ]

    def run(self, tasks: Sequence[Task]) -> tuple[Task, list[_Replicate]]:
        (task,) = tasks
        seed, reps = task
        rng = np.random.default_rng(seed)
        resamples = draw_counts(self.units, rng, reps)
        if self.subsampling is None:
            winners, optimisms = self.reselect(resamples), np.full(reps, np.nan)
        else:
            counts, weights = self.subsampling.draw(self.units, rng, reps)
            # One batch of both is quicker than two.
            winners = self.reselect(np.vstack([resamples, counts]))
            optimisms = self.subsampling.optimisms(self.reselect, winners[reps:], counts, weights)
        return task, list(map(self._replicate, winners[:reps], resamples, optimisms))

    def _replicate(self, winner: Winner | str, counts: FloatArray, optimism: float) -> _Replicate:
        if isinstance(winner, str):
            return _Replicate(winner, None, np.nan)
        estimator = self.estimators[winner.group]
        return _Replicate(winner, estimator(winner, counts) if estimator else None, optimism)


def bootstrap(
    ranking: Ranking, reps: int, bias: bool, rng: Seed, n_jobs: int | None, progress: bool | None
) -> SelectionBootstrap:
    """Repeat the selection behind `ranking`. Settings that are None are those of that selection."""
    check_count("reps", reps, least=2, most=_MOST_RESAMPLES)
    check_jobs(n_jobs)
    problem, best = whole_problem(ranking), Winner.of(ranking)
    rows = resampled_rows(problem)
    units, group = rows.units, problem.groups[best.group]
    # No subsample could predict the units that it leaves out, if the winner has an effect for each.
    nested = rows.nested(candidates_of(group), best.mask[None]).get(0) if bias else None
    job = _Job(
        Reselector(problem, best.timed_out),
        units,
        Subsampling.of(group, best, units) if bias and not nested else None,
    )
    options = ResamplingOptions(
        int(reps), problem.rng if rng is None else rng, problem.n_jobs if n_jobs is None else n_jobs
    )
    tasks, replicates = _run(job, options, problem.progress if progress is None else progress)
    ranked = [(each.winner, each.coefficients) for each in replicates if isinstance(each.winner, Winner)]
    if not ranked:
        raise AicextError(
            f"The selection has no winner on any of the {reps:,} resamples. {replicates[0].winner}"
        )
    winners, found = zip(*ranked, strict=True)
    resampled = all(job.estimators[winner.group] for winner in winners)
    refusal = FITTED_ELSEWHERE if ranking.terms else _NO_TERMS
    coefficients = pooled(problem, winners, found) if resampled else PooledCoefficients(refusal=refusal)
    estimate = BiasEstimate(np.nan, np.nan, reps - len(winners))
    if nested:
        estimate = replace(nested, n_failed=int(reps))
    elif bias:
        estimate = mean_of(np.array([each.optimism for each in replicates]))
    doubts = [*_selection_doubts(replicates, winners), *_bias_doubts(estimate, problem, rows, winners)]
    if doubts:
        warn(f"Bootstrap of the selection: {' '.join(doubts)}")
    resamples = f"{reps:,}, each of {units.count_among():,} {units.word}s; intervals are their percentiles"
    effects = NestedEffects.of(group, best.mask, units)
    notes = _interval_notes(coefficients) + (effects.notes if effects else [])
    return SelectionBootstrap(
        model_frequency=_model_frequency(problem, winners),
        term_frequency=_term_frequency(ranking, winners),
        bias=estimate.value,
        bias_se=estimate.se,
        winner=best.label,
        k=best.k,
        mean_k=float(np.mean([winner.k for winner in winners])),
        reps=int(reps),
        n_failed=estimate.n_failed,
        n_ranked=len(winners),
        notes=(*doubts, *notes, *_assumptions(problem, units)),
        _facts=facts(ranking, errors=False) | {"Resamples": resamples},
        _pooled=coefficients,
        _winners=ResampledWinners(problem, units, best, [each.winner for each in replicates], tasks),
        _nested=effects,
    )


def resampled_rows(problem: Problem) -> EvaluationRows:
    """Return the rows and units that a bootstrap draws, or refuse a problem that has none."""
    rows = evaluation_rows(problem, problem.groups)
    rows.units.check_several()
    problem.check_units()
    return rows


def _run(job: _Job, options: ResamplingOptions, progress: bool | None) -> tuple[list[Task], list[_Replicate]]:
    per_task = min(_CELLS_PER_TASK // drawn_rows(job.units), _REPS_PER_TASK)
    with progress_bar("resamples", options.reps, progress) as advance:
        batches = in_batches(_Job.run, job, per_task, options, advance)
    return [task for task, _ in batches], [replicate for _, batch in batches for replicate in batch]


def _model_frequency(problem: Problem, winners: Sequence[Winner]) -> pd.Series[float]:
    # Candidates that the user listed are shown even if they never win.
    wins = Counter(
        {group.prefix + name + group.suffix: 0 for group in problem.groups for name in group.names or ()}
    )
    wins.update(winner.label for winner in winners)
    labels, counts = zip(*wins.most_common(), strict=True)
    shares: FloatArray = np.array(counts) / len(winners)
    return pd.Series(shares, pd.Index(labels, name="model"), name="frequency")


def _term_frequency(ranking: Ranking, winners: Sequence[Winner]) -> pd.Series[float]:
    shares: FloatArray = np.mean([winner.terms for winner in winners], axis=0)
    # The intercept is worth a line only if some winner lacks it.
    shown = [bool(term.factors) or share < 1 for term, share in zip(ranking.terms, shares, strict=True)]
    names = pd.Index([term.name for term in ranking.terms], name="term")
    return pd.Series(shares, names, name="frequency").loc[np.array(shown, dtype=bool)]


def _selection_doubts(replicates: Sequence[_Replicate], winners: Sequence[Winner]) -> list[str]:
    doubts = []
    if reasons := [each.winner for each in replicates if isinstance(each.winner, str)]:
        doubts.append(
            f"{len(reasons):,} of {len(replicates):,} resamples had no winner, and are left out of the "
            f"frequencies and intervals. The first: {reasons[0].rstrip('.')}."
        )
    if late := sum(winner.timed_out for winner in winners):
        doubts.append(f"{late:,} searches reached time_limit=, so their winners are not proven best.")
    return doubts


def _bias_doubts(
    estimate: BiasEstimate, problem: Problem, rows: EvaluationRows, winners: Sequence[Winner]
) -> list[str]:
    if not estimate.needs_remark:
        return []
    if estimate.way_out:
        return [
            f"There is no estimate of the bias, because {estimate.reason}. The frequencies and intervals "
            "still hold, and bias=False asks for those alone."
        ]
    # The largest winner is the likeliest to hold the levels that made replicates fail.
    largest = max(winners, key=lambda winner: winner.k)
    candidates = candidates_of(problem.groups[largest.group])
    rare = rows.rare_levels(candidates, largest.mask)
    if not estimate.reason:
        return [f"For the bias, {estimate.doubts[0]}{rare}"]
    method = "parametric" if METHODS["parametric"].applies(rows.fit(candidates, largest.mask)) else "loo"
    return [
        f"There is no estimate of the bias, because {estimate.reason}.{rare} The frequencies and intervals "
        f'still hold. For each model\'s own bias, without the search, try .bias("{method}").'
    ]


def _interval_notes(coefficients: PooledCoefficients) -> list[str]:
    if coefficients.refusal:
        return [f"There are no intervals. {coefficients.refusal}"]
    notes = []
    for reason in dict.fromkeys(coefficients.doubts.values()):
        names = [name for name, own in coefficients.doubts.items() if own == reason]
        notes.append(f"There are no intervals for {listing(names)}: {reason}.")
    gaps = coefficients.table.drop(columns=list(coefficients.doubts)).isna().sum()
    if gaps.any():
        notes.append(
            f"Up to {gaps.max():,} resamples could not identify {listing(gaps.index[gaps > 0])}, as when a "
            "level is lost. Those intervals use the other resamples."
        )
    return notes


def _assumptions(problem: Problem, units: Units) -> list[str]:
    notes = [ROWS_INDEPENDENT] if units.by_row else []
    if problem.criterion.c_hat is not None:
        notes.append(f"c_hat stays at {problem.criterion.c_hat:.3g} on every resample.")
    return notes
