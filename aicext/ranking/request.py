"""The keywords that `compare` and the searches share, and the problem that they pose."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from aicext._utils.parallel import check_jobs
from aicext._utils.random import fixed_seed
from aicext._utils.types import IntArray, Result, Seed
from aicext.criteria import Criterion
from aicext.design import Environment
from aicext.engines.absorbed.results import AbsorbedResults
from aicext.engines.choose import engine_for
from aicext.engines.fitted import name_of, traits_of
from aicext.errors import AicextError, FitError, listing, warn
from aicext.ranking.candidates import Candidate, Column, settings_of
from aicext.ranking.criterion import with_criterion
from aicext.ranking.fitted_results import with_fitted_results
from aicext.ranking.formulas import Prepared, prepare
from aicext.ranking.group import CandidateGroup
from aicext.ranking.labels import automatic_labels, tags_of
from aicext.ranking.problem import Problem, shared_clusters
from aicext.ranking.ranking import Ranking
from aicext.ranking.rivals import reconciled
from aicext.search.enumerate import GivenCandidates, RuledSearch
from aicext.search.protocol import SearchResult

Entry: TypeAlias = str | Candidate | Ranking | Result


@dataclass(frozen=True, kw_only=True)
class Request:
    """One call's keywords, as `compare` describes them.

    Attributes
    ----------
    shared : Candidate
        The model and its settings, for every formula that has none of its own.
    environment : Environment
        Where formulas find names that are not columns.
    """

    data: Any
    shared: Candidate
    criterion: Criterion
    environment: Environment
    sampling_weights: Column
    cluster: Column
    n_jobs: int | None
    rng: Seed
    progress: bool | None

    def __post_init__(self) -> None:
        check_jobs(self.n_jobs)

    def prepare(self, candidates: Sequence[str | Candidate], *, search: bool = False) -> Prepared:
        """Read formulas on the data; with `search`, one formula whose subsets are the candidates."""
        return prepare(
            candidates,
            self.shared,
            self.data,
            self.environment,
            self.cluster,
            self.n_jobs,
            sampling_weights=self.sampling_weights,
            search=search,
            absorb=True,
        )

    def search(self, prepared: Prepared, search: RuledSearch) -> Ranking:
        """Rank what a search finds among the subsets of one prepared formula."""
        (engine,), design = prepared.engines, prepared.design
        if searched := [key for key, term in design.absorbed.items() if not search.rules.keep[term]]:
            design = design.with_dummies(searched)
            spec = replace(engine.spec, absorbed=tuple(design.absorbed))
            engine = engine_for(design, engine.response, spec, self.n_jobs)
        ranking = self._problem([CandidateGroup(engine, search)], prepared.clusters).solve()
        _warn_of_lost_rows(prepared)
        return ranking

    def compare(self, entries: Sequence[Entry], labels: Sequence[str]) -> Ranking:
        """Rank formulas and fitted results, and merge earlier rankings into them.

        `labels` are the user's own, one for each entry; they may be empty.
        """
        formulas, results, rankings = _by_kind(entries)
        if formulas:
            prepared = self.prepare(list(formulas.values()))
            groups = prepared.given_groups(np.array(list(formulas)))
        else:
            self._check_no_model_settings()
            prepared, groups = None, []
        for place in [place for place, each in results.items() if isinstance(each, AbsorbedResults)]:
            # It has no statsmodels model, so it takes part as the formula that it is.
            fit = results.pop(place)
            alone = GivenCandidates(fit.mask[None])
            groups.append(CandidateGroup(fit.candidates, alone, np.array([place]), [fit.formula]))

        names = labels or _automatic_labels(len(entries), groups, results)
        groups = [replace(group, names=[names[at] for at in np.ravel(group.places)]) for group in groups]
        groups, unscored = with_fitted_results(groups, results, names, self.environment)

        known: list[SearchResult | None] = [None] * len(groups)
        # Each earlier problem, by the position that its first group gets here.
        merged: dict[int, Problem] = {}
        for place, ranking in rankings.items():
            earlier, prefix = ranking.problem, f"{labels[place]}: " if labels else ""
            merged[len(groups)] = earlier
            groups += [replace(group, places=place, prefix=prefix + group.prefix) for group in earlier.groups]
            known += ranking.reusable(self.criterion)
            unscored += [(prefix + label, reason) for label, reason in earlier.unscored]
        if not groups:
            reasons = " ".join(f"{label!r}: {reason}" for label, reason in unscored[:3])
            raise FitError(f"No candidate has a valid score. {reasons}")
        if merged and not labels:
            tagged = zip(groups, tags_of([group.candidates.traits for group in groups]), strict=True)
            groups = [replace(group, suffix=f" [{tag}]") if tag else group for group, tag in tagged]

        given, groups = groups, list(reconciled(groups))
        # What was scored under another approximation is scored again.
        known = [
            found if old.candidates is new.candidates else None
            for found, old, new in zip(known, given, groups, strict=True)
        ]
        clusters = self._clusters(groups, prepared, merged)
        if clusters is not None:
            groups = [
                replace(each, candidates=each.candidates.with_clusters(each.own_order(clusters)))
                for each in groups
            ]
        problem = replace(
            self._problem(groups, clusters),
            merged=bool(merged),
            partial=any(earlier.partial for earlier in merged.values()),
            unscored=tuple(unscored),
        )
        ranking = problem.solve(known=known)
        _warn_of_lost_rows(prepared)
        return ranking

    def _check_no_model_settings(self) -> None:
        unused = list(settings_of(self.shared))
        if self.sampling_weights is not None:
            unused.append("sampling_weights")
        if unused:
            raise AicextError(f"{listing(unused)} applies to formulas only, and these are fitted already.")

    def _clusters(
        self, groups: Sequence[CandidateGroup], prepared: Prepared | None, merged: Mapping[int, Problem]
    ) -> IntArray | None:
        """Return this call's clusters in the common order, or else those of the `merged` problems."""
        if prepared is not None and prepared.clusters is not None:
            return prepared.clusters
        if self.cluster is not None:
            return groups[0].candidates.clusters_of(self.cluster, self.data)
        inherited = [
            groups[first].common_order(earlier.clusters)
            for first, earlier in merged.items()
            if earlier.clusters is not None
        ]
        return shared_clusters(
            inherited, "The selections were given different clusters. Say which to use, with cluster=."
        )

    def _problem(self, groups: Sequence[CandidateGroup], clusters: IntArray | None) -> Problem:
        problem = Problem(
            tuple(groups), self.criterion, clusters, fixed_seed(self.rng), self.n_jobs, self.progress
        )
        if clusters is None:
            # A plain ranking needs no units. If they are unclear, `check_units` refuses once they are needed.
            with suppress(AicextError):
                problem = replace(problem, clusters=problem.implied_clusters())
        return with_criterion(problem, self.criterion)


def _by_kind(
    entries: Sequence[Entry],
) -> tuple[dict[int, str | Candidate], dict[int, Result], dict[int, Ranking]]:
    """Return the formulas, the fitted results and the earlier rankings, each by its place in `entries`."""
    if not entries:
        raise AicextError("There are no candidates to compare.")
    formulas, results, rankings = {}, {}, {}
    for place, entry in enumerate(entries):
        if isinstance(entry, str | Candidate):
            formulas[place] = entry
        elif isinstance(entry, Ranking):
            rankings[place] = entry
        elif isinstance(entry, AbsorbedResults) or hasattr(entry, "model"):
            results[place] = entry
        elif hasattr(entry, "rvs") or hasattr(entry, "logcdf"):
            raise AicextError(
                "compare ranks formulas and fitted results. To rank distributions of scipy.stats, use "
                "aicext.all_distributions(sample, [stats.gamma, stats.lognorm])."
            )
        else:
            advice = " Call its .fit() first." if hasattr(entry, "fit") else ""
            raise AicextError(
                f"A candidate is a formula, a Candidate, a fitted result or a Selection, not a "
                f"{type(entry).__name__}.{advice}"
            )
    return formulas, results, rankings


def _automatic_labels(
    count: int, formula_groups: Sequence[CandidateGroup], results: Mapping[int, Result]
) -> list[str]:
    """Label the formulas and fitted results among `count` entries."""
    names, owners = [""] * count, {}
    for group in formula_groups:
        for place, name in zip(np.ravel(group.places), group.names or (), strict=True):
            names[place], owners[place] = name, group.candidates
    for place, result in results.items():
        names[place] = name_of(result)
    return automatic_labels(names, lambda at: owners[at].traits if at in owners else traits_of(results[at]))


def _warn_of_lost_rows(prepared: Prepared | None) -> None:
    if prepared is not None and prepared.design.n_dropped:
        see = "; see .dropped" if prepared.design.in_memory else ""
        warn(f"{prepared.design.loss()} Every candidate is fitted to the same remaining rows{see}.")
