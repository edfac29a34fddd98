"""One call's shared keywords, and the problem that they pose."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from aicext._utils.parallel import check_jobs, fixed_seed
from aicext._utils.types import IntArray, Result
from aicext.design import Design, Environment
from aicext.engines.fitted import FittedCandidate, name_of, traits_of
from aicext.errors import AicextError, FitError, listing, warn
from aicext.ranking.candidates import (
    Candidate,
    Prepared,
    distinct_labels,
    labels_and_entries,
    prepare,
    settings_of,
)
from aicext.ranking.problem import CandidateGroup, Problem, Ranking, clusters_implied_by
from aicext.ranking.rivals import reconciled, with_criterion
from aicext.search.enumerate import GivenCandidates
from aicext.search.protocol import Search, SearchResult
from aicext.search.rules import Rules
from aicext.search.scoring import Criterion
from aicext.selection import Selection, announced

Entry: TypeAlias = str | Candidate | Selection | Result

_RULES = ("keep", "exclusive", "requires", "min_terms", "max_terms")


@dataclass(frozen=True)
class Request:
    """The arguments of `compare` or of a search, by name, and the namespace that its formulas see."""

    arguments: Mapping[str, Any]
    environment: Environment
    shared: Candidate
    criterion: Criterion

    @classmethod
    def of(cls, arguments: Mapping[str, Any], environment: Environment) -> Request:
        """Check what can be checked before the data is read."""
        check_jobs(arguments["n_jobs"])
        shared = Candidate("", **{each.name: arguments[each.name] for each in fields(Candidate)[1:]})
        return cls(
            dict(arguments), environment, shared, Criterion.parse(arguments["criterion"], arguments["c_hat"])
        )

    def search(self, formula: str, make_search: Callable[[Design, Rules], Search]) -> Selection:
        """Search among the subsets of one formula."""
        prepared = self._prepare([Candidate(formula)], search=True)
        rules = Rules.parse(prepared.design, **{name: self.arguments[name] for name in _RULES})
        (engine,) = prepared.engines
        problem = self._problem(
            [CandidateGroup(engine, make_search(prepared.design, rules))], prepared.clusters
        )
        return _announced(problem.solve(), prepared)

    def compare(self, candidates: Iterable[Entry] | Mapping[Any, Entry]) -> Selection:
        """Rank formulas and fitted results, and merge selections into them."""
        labels, entries = _entries(candidates)
        prepared, parts = self._formula_parts(entries)
        names = labels or _automatic_labels(parts, entries)
        fitted, unscored = _fitted_parts(entries, names, self.environment, parts)
        parts = [
            replace(part, names=[names[place] for place in np.atleast_1d(part.places)]) for part in parts
        ]
        parts += fitted
        known: list[SearchResult | None] = [None] * len(parts)
        merged: dict[int, Problem] = {}
        for place, entry in enumerate(entries):
            if isinstance(entry, Selection):
                earlier, prefix = entry._ranking, f"{labels[place]}: " if labels else ""
                merged[len(parts)] = earlier.problem
                parts += [
                    replace(one, places=place, prefix=prefix + one.prefix) for one in earlier.problem.parts
                ]
                known += earlier.reusable(self.criterion)
                unscored += [(prefix + label, reason) for label, reason in earlier.problem.unscored]
        if not parts:
            reasons = " ".join(f"{label!r}: {reason}" for label, reason in unscored[:3])
            raise FitError(f"No candidate has a valid score. {reasons}")
        if merged and not labels:
            tagged = zip(parts, _tags([part.fits.traits for part in parts]), strict=True)
            parts = [replace(part, suffix=f" [{tag}]") if tag else part for part, tag in tagged]
        parts = list(reconciled(parts))
        clusters = self._clusters(parts, prepared, merged)
        if clusters is not None:
            parts = [replace(part, fits=part.fits.with_clusters(part.own_order(clusters))) for part in parts]
        problem = self._problem(parts, clusters)
        partial = any(earlier.partial for earlier in merged.values())
        problem = replace(problem, merged=bool(merged), partial=partial, unscored=tuple(unscored))
        return _announced(problem.solve(known=known), prepared)

    def _clusters(
        self, parts: Sequence[CandidateGroup], prepared: Prepared | None, merged: Mapping[int, Problem]
    ) -> IntArray | None:
        """Return this call's clusters, or those of the `merged` problems, which are keyed by first part."""
        if prepared is not None and prepared.clusters is not None:
            return prepared.clusters
        if self.arguments["cluster"] is not None:
            return parts[0].fits.clusters_of(self.arguments["cluster"], self.arguments["data"])
        inherited = [
            parts[first].common_order(earlier.clusters)
            for first, earlier in merged.items()
            if earlier.clusters is not None
        ]
        if len({pd.factorize(codes)[0].tobytes() for codes in inherited}) > 1:
            raise AicextError(
                "The selections were given different clusters. Say which to use, with cluster=."
            )
        return inherited[0] if inherited else None

    def _formula_parts(self, entries: Sequence[Entry]) -> tuple[Prepared | None, list[CandidateGroup]]:
        given = {place: entry for place, entry in enumerate(entries) if isinstance(entry, str | Candidate)}
        if not given:
            unused = list(settings_of(self.shared))
            if self.arguments["sampling_weights"] is not None:
                unused.append("sampling_weights")
            if unused:
                raise AicextError(
                    f"{listing(unused)} applies to formulas only, and these are fitted already."
                )
            return None, []
        prepared, places, parts = self._prepare(list(given.values())), np.array(list(given)), []
        for engine, positions in prepared.engines.items():
            formulas = [prepared.design.formulas[position] for position in positions]
            masks = np.array([prepared.design.mask(formula) for formula in formulas])
            parts.append(
                CandidateGroup(
                    engine, GivenCandidates(masks), places[positions], [formula.text for formula in formulas]
                )
            )
        return prepared, parts

    def _prepare(self, candidates: Sequence[str | Candidate], search: bool = False) -> Prepared:
        data, cluster, n_jobs = (self.arguments[name] for name in ("data", "cluster", "n_jobs"))
        weights = self.arguments["sampling_weights"]
        return prepare(candidates, self.shared, data, self.environment, cluster, n_jobs, search, weights)

    def _problem(self, parts: Sequence[CandidateGroup], clusters: IntArray | None) -> Problem:
        rng, n_jobs, progress = (self.arguments[name] for name in ("rng", "n_jobs", "progress"))
        if clusters is None:
            # Errors that imply no one set of units matter only where units are needed, and are refused there.
            with suppress(AicextError):
                clusters = clusters_implied_by(parts)
        problem = Problem(tuple(parts), self.criterion, clusters, fixed_seed(rng), n_jobs, progress)
        return with_criterion(problem, self.criterion)


def _announced(ranking: Ranking, prepared: Prepared | None) -> Selection:
    if prepared is not None and prepared.design.n_dropped:
        see = "; see .dropped" if prepared.design.in_memory else ""
        warn(f"{prepared.design.loss()} Every candidate is fitted to the same remaining rows{see}.")
    return announced(ranking)


def _results(entries: Sequence[Entry]) -> dict[int, Result]:
    return {
        place: entry
        for place, entry in enumerate(entries)
        if not isinstance(entry, str | Candidate | Selection)
    }


def _fitted_parts(
    entries: Sequence[Entry],
    labels: Sequence[str],
    environment: Environment,
    formula_parts: Sequence[CandidateGroup],
) -> tuple[list[CandidateGroup], list[tuple[str, str]]]:
    """Return a part for each fitted result at its maximum, and the label and reason of the others."""
    fits, reasons = {}, {}
    for place, result in _results(entries).items():
        try:
            fits[place] = FittedCandidate(result, environment)
        except FitError as error:
            reasons[place] = str(error)
        except AicextError as error:
            raise type(error)(f"{labels[place]!r}: {error}") from None
    rivals = [rival for part in formula_parts for rival in _higher_formulas(part, list(fits.values()))]
    # Smaller models come first, so that a gain is passed on to every model that holds them.
    for place in sorted(fits, key=lambda each: fits[each].k):
        try:
            fits[place].lift_above([*fits.values(), *rivals])
        except FitError as error:
            reasons[place] = str(error)
            del fits[place]
    parts = [
        CandidateGroup(fit, GivenCandidates(fit.masks), np.array([place]), [labels[place]])
        for place, fit in fits.items()
    ]
    return parts, [(labels[place], reasons[place]) for place in sorted(reasons)]


def _higher_formulas(part: CandidateGroup, fits: Sequence[FittedCandidate]) -> Iterator[FittedCandidate]:
    """Yield the fits of those formulas that may be submodels of a fitted result, and yet score above it."""
    engine, adapter = part.fits, part.fits.adapter
    # Least squares has one peak, and its rows may not be in memory.
    if not engine.least_squares and any(type(fit.adapter) is type(adapter) for fit in fits):
        assert isinstance(part.search, GivenCandidates)
        scores = engine.score(part.search.masks)
        for mask, llf, k in zip(part.search.masks, scores.llf, scores.k, strict=True):
            if any(fit.lies_below(adapter, llf, k) for fit in fits):
                yield FittedCandidate(engine.result(mask))


def _entries(candidates: Iterable[Entry] | Mapping[Any, Entry]) -> tuple[list[str], list[Entry]]:
    """Return the user's labels, if there are any, and the candidates."""
    if isinstance(candidates, Iterable) and hasattr(candidates, "columns"):
        raise AicextError("compare takes the candidates first and the data second.")
    labels, entries = labels_and_entries(candidates)
    if not entries:
        raise AicextError("There are no candidates to compare.")
    for entry in entries:
        if not isinstance(entry, str | Candidate | Selection) and not hasattr(entry, "model"):
            advice = " Call its .fit() first." if hasattr(entry, "fit") else ""
            raise AicextError(
                f"A candidate is a formula, a Candidate, a fitted result or a Selection, not a "
                f"{type(entry).__name__}.{advice}"
            )
    return labels, entries


def _automatic_labels(formula_parts: Sequence[CandidateGroup], entries: Sequence[Entry]) -> list[str]:
    """Label each entry by its formula or model, and those that share one by what differs among them."""
    names, tags = [""] * len(entries), [""] * len(entries)
    owners: dict[int, CandidateGroup] = {}
    for part in formula_parts:
        for place, name in zip(np.atleast_1d(part.places), part.names or (), strict=True):
            names[place], owners[place] = name, part
    for place, result in _results(entries).items():
        names[place] = name_of(result)
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            places = [place for place, other in enumerate(names) if other == name]
            traits = [
                owners[each].fits.traits if each in owners else traits_of(entries[each]) for each in places
            ]
            for place, tag in zip(places, _tags(traits), strict=True):
                tags[place] = tag
    return distinct_labels(names, tags)


def _tags(traits: Sequence[Sequence[str]]) -> list[str]:
    """Return, for each of some rivals, those of its traits that tell it from the others.

    The first trait is the model. Its settings are named only where they differ within that model.
    """
    several = len({own[0] for own in traits}) > 1
    tags = []
    for model, *settings in traits:
        common = set.intersection(*(set(other) for other in traits if other[0] == model))
        tags.append(", ".join([model] * several + [each for each in settings if each not in common]))
    return tags
