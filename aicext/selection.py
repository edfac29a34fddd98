"""The object that every comparison and search returns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from aicext import inference
from aicext._utils.types import BoolArray, Result, Seed
from aicext.criteria import Criterion, CriterionLike
from aicext.errors import AicextError, check_amount, check_choice, check_count, suggestion, warn
from aicext.ranking.criterion import with_criterion
from aicext.ranking.ranking import Ranking

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from aicext.display.labels import Labels
    from aicext.display.report import Report


class Selection:
    """Candidate models ranked by a criterion.

    `compare`, `all_subsets`, `best_subsets` and `stepwise` return one. It keeps its own view of the
    data, and its methods never change it.
    """

    def __init__(self, ranking: Ranking) -> None:
        self._ranking = ranking

    @cached_property
    def table(self) -> pd.DataFrame:
        """One row per candidate, best first.

        The columns are ``model``, ``k``, ``llf``, the criterion under its own name, ``delta``, ``weight``,
        ``cum_weight`` and ``notes``. Where left sides differ, ``jacobian`` shows what ``llf`` includes.
        """
        return inference.tables.ranking_table(self._ranking)

    @cached_property
    def terms(self) -> pd.DataFrame:
        """Which terms each row of `table` holds. ``Intercept`` has a column only if some rows lack it."""
        return inference.tables.terms_table(self._ranking)

    @cached_property
    def coefficients(self) -> pd.DataFrame:
        """The coefficients of each row of `table`; NaN where a model lacks one."""
        return inference.averaging.coefficients_table(self._ranking)

    @cached_property
    def failures(self) -> pd.DataFrame:
        """The candidates without a valid score, with columns ``model`` and ``reason``."""
        return inference.tables.failures_table(self._ranking)

    @property
    def path(self) -> pd.DataFrame:
        """The steps that `stepwise` took, from its start."""
        return inference.tables.path_table(self._ranking)

    @property
    def criterion(self) -> str:
        """The criterion's name, which is also its column in `table`."""
        return self._ranking.problem.criterion.name

    @property
    def c_hat(self) -> float | None:
        """The overdispersion that QAIC or QAICc allowed for; None for other criteria."""
        return self._ranking.problem.criterion.c_hat

    @property
    def nobs(self) -> float:
        """The number of rows used, or the sum of their frequency weights."""
        nobs = float(self._ranking.nobs)
        return int(nobs) if nobs.is_integer() else nobs

    @property
    def dropped(self) -> pd.Index[Any]:
        """The labels of the rows that were left out."""
        design, dropped = self._ranking.design, self._ranking.problem.dropped
        if design is not None:
            return design.dropped
        return pd.Index([]) if dropped is None else dropped

    @property
    def exact(self) -> bool:
        """Whether the search proved its answer.

        It is False for `stepwise`, for `best_subsets` at its time limit, and for any search that met a
        likelihood with several peaks.
        """
        return self._ranking.exact

    @property
    def gap(self) -> float:
        """After a time limit, how far below the last row a model that was not reached might score."""
        return self._ranking.gap

    @cached_property
    def best(self) -> Result:
        """The first row of `table` as an ordinary fitted result."""
        return self.result(0)

    def result(self, i: int | str, rows: Literal["common", "available"] = "common") -> Result:
        """Fit one candidate as an ordinary result of the class asked for.

        Parameters
        ----------
        i : int or str
            A row of `table`, or the label in its ``model`` column.
        rows : {"common", "available"}
            The rows that were ranked on, or every row that this model could use.
        """
        check_choice("rows", rows, ["common", "available"])
        group, mask = self._ranking.candidate(row := self._row(i))
        fits = group.candidates
        result = fits.result(mask) if rows == "common" else fits.result_on_available_rows(mask)
        if fits.robust:
            inference.prediction.withhold_nested_errors(self._ranking, row, result)
        return result

    def _row(self, i: int | str) -> int:
        if not isinstance(i, str):
            if not isinstance(i, int | np.integer) or not -len(self) <= i < len(self):
                raise AicextError(f"The table has rows 0 to {len(self) - 1}, not {i!r}.")
            return int(i) % len(self)
        labels = list(self._ranking.labels())
        if i not in labels:
            raise AicextError(f"No row of the table is labelled {i!r}.{suggestion(i, labels[:1000])}")
        return labels.index(i)

    def summary(self, top: int | None = 10) -> Report:
        """Return the `top` rows and the quick checks, with ``frame``, ``as_html`` and ``as_latex``."""
        return inference.summary.summarize(self._ranking, top)

    def regression_table(
        self,
        top: int = 5,
        *,
        rows: Sequence[int | str] | None = None,
        terms: str | Sequence[str] | None = None,
        fold: int | str | Sequence[str] | None = 10,
        exponentiate: bool = False,
        intervals: bool | None = None,
        stars: bool = False,
        alpha: float = 0.05,
        digits: int = 3,
    ) -> Report:
        """Set models side by side: their coefficients, and then n, k, llf, criterion, delta, weight and R².

        Parameters
        ----------
        top : int
            How many of the best models to show; at most 100.
        rows : list of int or str, optional
            Show these rows or labels of `table` instead, in this order.
        terms : str or list of str, optional
            The terms or coefficients to show, in this order.
        fold : int, list of str or None
            A term with more coefficients than this, or each term listed, gets one line that says which
            models hold it. None folds nothing.
        exponentiate : bool
            Whether to show odds, rate or hazard ratios.
        intervals : bool, optional
            Whether to show intervals of level 1 − `alpha` and not standard errors. By default, for ratios.
        stars : bool
            Whether to mark p-values below 0.05, 0.01 and 0.001. They ignore that the models were selected.
        digits : int
            Significant digits.

        Returns
        -------
        Report
            With ``frame``, ``as_text``, ``as_html`` and ``as_latex``.
        """
        check_count("top", top)
        shown = np.arange(min(top, len(self))) if rows is None else np.array(list(map(self._row, rows)))
        style = inference.regression_table.Style(
            terms, fold, exponentiate, exponentiate if intervals is None else intervals, stars, alpha, digits
        )
        return inference.regression_table.regression_table(self._ranking, shown, style)

    def statistics(
        self,
        statistics: inference.statistics.Wanted | None = None,
        *,
        top: int | None = None,
    ) -> pd.DataFrame:
        """Return further statistics of each model, on the index of `table`.

        Parameters
        ----------
        statistics : list of str, or dict, optional
            Any of "r2", "adj_r2", "rmse" and "max_vif", which need no refit of a linear model. Outside least
            squares R² is the usual stand-in, and its column says which. A dict maps each heading to one
            of these names, or to a function of a fitted result. By default, those of the four that apply.
        top : int, optional
            How many of the best models to measure; by default all.
        """
        return inference.statistics.statistics_table(self._ranking, statistics, top)

    def subset(self, mask: ArrayLike | None = None, *, delta: float | None = None) -> Selection:
        """Keep some rows, and renormalise their weights.

        Parameters
        ----------
        mask : array_like of bool, optional
            One value per row of `table`, such as ``sel.terms["x"]``.
        delta : float, optional
            Keep the rows within this much of the best.
        """
        if mask is None and delta is None:
            raise AicextError("subset needs a Boolean mask or delta=.")
        kept = np.ones(len(self), dtype=bool) if mask is None else self._checked_mask(mask)
        if delta is not None:
            check_amount("delta", delta)
            kept &= self._ranking.within(delta)
        if not kept.any():
            raise AicextError("subset would keep no model. Widen the mask or delta=.")
        return Selection(self._ranking.subset(np.flatnonzero(kept), keeps_leaders=mask is None))

    def _checked_mask(self, mask: ArrayLike) -> BoolArray:
        if isinstance(mask, pd.Series) and mask.index.sort_values().equals(pd.RangeIndex(len(self))):
            mask = mask.sort_index()
        kept = np.array(mask)
        if kept.dtype != bool or kept.shape != (len(self),):
            raise AicextError(
                f"subset needs one True or False for each of the {len(self):,} rows of the table, "
                f"not {kept.dtype} values of shape {kept.shape}. For a distance from the best, use delta=."
            )
        return kept

    def confidence_set(self, level: float = 0.95) -> Selection:
        """Keep the best rows up to and including the one whose weight takes the sum to `level`."""
        check_amount("level", level)
        if not 0 < level <= 1:
            raise AicextError(f"level must lie above 0 and at most at 1, such as 0.95, not {level!r}.")
        size = len(self) if level == 1 else np.searchsorted(self._ranking.weights.cumsum(), level - 1e-12) + 1
        return Selection(self._ranking.subset(np.arange(len(self))[:size], keeps_leaders=True))

    def rerank(self, criterion: CriterionLike, *, c_hat: float | None = None) -> Selection:
        """Rank by another criterion.

        `best_subsets` and `stepwise` search again, since one criterion's leaders need not hold
        another's winner. Other selections reuse their fits.
        """
        ranking = self._ranking
        parsed = Criterion.parse(criterion, c_hat)
        if parsed.quasi and c_hat is None:
            parsed = Criterion.parse(criterion, self.c_hat)
        problem = with_criterion(replace(ranking.problem, narrowed_from=None), parsed)
        return announced(problem.solve(known=ranking.reusable(problem.criterion)))

    def bias(
        self,
        methods: str | Sequence[str] = ("loo", "tic"),
        *,
        top: int | None = 10,
        cluster: str | ArrayLike | None = None,
        reps: int = 1000,
        rng: Seed = None,
        n_jobs: int | None = None,
    ) -> pd.DataFrame:
        """Set AIC's penalty k beside the bias measured on these data.

        Parameters
        ----------
        methods : str or sequence of str
            Any of "loo", "tic", "eic" and "parametric"; see `aicext.bias`.
        top : int or None
            How many of the best models to measure; None for all.
        cluster, rng, n_jobs : optional
            By default, those of the call that made this selection.
        reps : int
            Replicates for "eic" and "parametric"; at most a million.

        Returns
        -------
        DataFrame
            On the index of `table`: ``model``, ``k``, ``aicc_penalty``, and for each method its estimate,
            its standard error and the rank that it would give among these rows, as in ``loo``, ``loo_se``
            and ``loo_rank``. It prints, and holds in ``attrs["notes"]``, what is assumed independent, which
            rows "loo" leaves out for every model, and why an estimate is NaN.
        """
        return inference.bias.bias_table(self._ranking, methods, top, cluster, reps, rng, n_jobs)

    def diagnose(self, *, reps: int = 200, rng: Seed = None) -> inference.diagnosis.Diagnosis:
        """Check whether the ranking can be trusted; `reps` samples calibrate the bias check, if needed."""
        return inference.diagnosis.diagnose(self._ranking, reps, rng)

    def bootstrap(
        self,
        reps: int = 500,
        *,
        bias: bool = True,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> inference.bootstrap.SelectionBootstrap:
        """Repeat the whole selection on resamples of the rows, or of the clusters.

        Rows must be independent, or grouped by ``cluster=``. After ``subset(delta=)`` or `confidence_set`,
        the selection that is repeated is the one that they narrowed.

        Parameters
        ----------
        reps : int
            The number of resamples; at most 100,000.
        bias : bool
            Whether to measure the winner's bias too, which takes a second selection per replicate.
        rng, n_jobs, progress : optional
            By default, those of the call that made this selection. The same `rng` gives the same result
            whatever `n_jobs` is, and under ``joblib.parallel_config(backend="dask")``.

        Returns
        -------
        SelectionBootstrap
            With ``model_frequency``, ``term_frequency``, ``conf_int()``, ``bias`` and ``bias_se``.
        """
        return inference.bootstrap.bootstrap(self._ranking, reps, bias, rng, n_jobs, progress)

    @cached_property
    def _whole_space(self) -> Ranking:
        # The searches that this needs take long to import.
        from aicext.ranking.whole_space import whole_space

        return whole_space(self._ranking)

    def importance(self) -> pd.DataFrame:
        """Return, by term, its summed ``weight`` and the ``share`` of candidates that hold it.

        After ``best_subsets(top=)`` or `stepwise` the candidates are all models that the rules allow, not
        just those in `table`. If they are too many to list they are sampled, and the column ``mc_error``
        has the Monte Carlo standard error of each weight.
        """
        return inference.tables.importance(self._whole_space)

    def average(
        self,
        kind: Literal["full", "conditional"] = "full",
        *,
        standardize: bool = False,
        random: Literal["zero", "known", "mean"] = "zero",
    ) -> inference.averaging.AveragedResults:
        """Average the candidates by their weights. They are those of `importance`, which may be sampled.

        The full average counts a coefficient as 0 where a model lacks it; the conditional average
        uses only the models that hold it. Predictions, contrasts and effects always use the full average.

        With `standardize`, coefficients are per standard deviation of their column, except those of the
        intercept and of columns of 0, 1 and -1. Nothing else changes.

        `random` says what mixed models predict: the mean in a new group whose effects are 0, in each row's
        own group, or over all groups.
        """
        return inference.averaging.AveragedResults(self._whole_space, kind, standardize, random)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        top: int = 20,
        kind: inference.plots.Kind | None = None,
        labels: Labels = None,
    ) -> Figure:
        """Draw the ranking in the way that shows how the candidates differ.

        Parameters
        ----------
        top : int
            How many models to show, where each has a line of its own.
        kind : {"terms", "candidates", "order", "grid", "distributions", "qq"}, optional
            The terms that each model holds; each model's delta; the deltas against an order or degree, or
            else against k; or the deltas on a grid of two orders. By default, whichever fits. After
            `all_distributions` that is the best four over the sample, beside their Q–Q plot. A given `ax`
            gets only the first of those two panels, or with "qq" the second.
        labels : dict, optional
            What to show for a column of the data, a term or a model.
        """
        return inference.plots.plot_ranking(self._ranking, top, ax, kind, labels)

    def plot_importance(self, ax: Axes | None = None, *, labels: Labels = None) -> Figure:
        """Draw each term's summed weight beside its share of the candidates."""
        return inference.plots.plot_importance(self._whole_space, ax, labels)

    def plot_bias(
        self, ax: Axes | None = None, *, methods: str | Sequence[str] = ("loo", "tic"), top: int | None = 10
    ) -> Figure:
        """Draw the measured bias of the best models against k."""
        return inference.plots.plot_bias(self.bias(methods, top=top), ax)

    def __len__(self) -> int:
        return len(self._ranking)

    def __repr__(self) -> str:
        return inference.summary.glance(self._ranking).as_text()

    def _repr_html_(self) -> str:
        return inference.summary.glance(self._ranking).as_html()

    def __reduce__(self) -> tuple[Any, ...]:
        # What was built on demand can be built again.
        return Selection, (self._ranking,)


def announced(ranking: Ranking) -> Selection:
    """Return a newly solved ranking as a `Selection`, with a warning for what it had to leave out."""
    if count := ranking.n_failed:
        examples = ranking.failure_examples(2)
        subject = "1 candidate has" if count == 1 else f"{count:,} candidates have"
        warn(f"{subject} no valid score, and so no weight; see .failures. {examples}")
    selection = Selection(ranking)
    if selection.gap > 0:
        unmatched = dict.fromkeys(repr(each) for found in ranking.search_results for each in found.unmatched)
        walks = f"It had no time for stepwise with direction={' or '.join(unmatched)}, which may do better. "
        warn(
            "best_subsets reached its time limit, so these are the best models found, not proven best. "
            f"One that was not reached may score up to {selection.gap:.3g} below the last row (the gap). "
            f"{walks if unmatched else ''}Raise time_limit=, or narrow the search with keep= or max_terms=."
        )
    return selection
