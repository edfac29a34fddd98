"""One call's shared keywords, and the problem that they pose."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from aicext._parallel import check_jobs, settled
from aicext._types import IntArray, Result
from aicext.candidates import Candidate, Prepared, distinct_labels, labels_and_entries, prepare, settings_of
from aicext.design import Design, Environment
from aicext.engines.fitted import Fitted
from aicext.engines.protocol import Engine
from aicext.errors import AicextError, listing, warn
from aicext.mell.clusters import clusters_of, with_clusters
from aicext.problem import Part, Problem, Ranking, clusters_implied_by
from aicext.rivals import reconciled, with_criterion
from aicext.scoring import Criterion
from aicext.search.enumerate import Listed
from aicext.search.protocol import Found, Search
from aicext.search.rules import Rules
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
        problem = self._problem([Part(engine, make_search(prepared.design, rules))], prepared.clusters)
        return _announced(problem.solve(), prepared)

    def compare(self, candidates: Iterable[Entry] | Mapping[Any, Entry]) -> Selection:
        """Rank formulas and fitted results, and merge selections into them."""
        labels, entries = _entries(candidates)
        prepared, parts = self._formula_parts(entries)
        parts = _named(parts + _fitted_parts(entries, self.environment), labels)
        known: list[Found | None] = [None] * len(parts)
        merged: dict[int, Problem] = {}
        for place, entry in enumerate(entries):
            if isinstance(entry, Selection):
                earlier, prefix = entry._ranking, f"{labels[place]}: " if labels else ""
                merged[len(parts)] = earlier.problem
                parts += [
                    replace(one, places=place, prefix=prefix + one.prefix) for one in earlier.problem.parts
                ]
                known += earlier.reusable(self.criterion)
        if merged and not labels:
            tagged = zip(parts, _tags(parts), strict=True)
            parts = [replace(part, suffix=f" [{tag}]") if tag else part for part, tag in tagged]
        parts = list(reconciled(parts))
        clusters = self._clusters(parts, prepared, merged)
        if clusters is not None:
            parts = [replace(part, fits=with_clusters(part.fits, part.own_order(clusters))) for part in parts]
        problem = self._problem(parts, clusters)
        partial = any(earlier.partial for earlier in merged.values())
        return _announced(replace(problem, merged=bool(merged), partial=partial).solve(known=known), prepared)

    def _clusters(
        self, parts: Sequence[Part], prepared: Prepared | None, merged: Mapping[int, Problem]
    ) -> IntArray | None:
        """Return this call's clusters, or those of the `merged` problems, which are keyed by first part."""
        if prepared is not None and prepared.clusters is not None:
            return prepared.clusters
        if self.arguments["cluster"] is not None:
            return clusters_of(parts[0].fits, self.arguments["cluster"], self.arguments["data"])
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

    def _formula_parts(self, entries: Sequence[Entry]) -> tuple[Prepared | None, list[Part]]:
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
                Part(engine, Listed(masks), places[positions], [formula.text for formula in formulas])
            )
        return prepared, parts

    def _prepare(self, candidates: Sequence[str | Candidate], search: bool = False) -> Prepared:
        data, cluster, n_jobs = (self.arguments[name] for name in ("data", "cluster", "n_jobs"))
        weights = self.arguments["sampling_weights"]
        return prepare(candidates, self.shared, data, self.environment, cluster, n_jobs, search, weights)

    def _problem(self, parts: Sequence[Part], clusters: IntArray | None) -> Problem:
        rng, n_jobs, progress = (self.arguments[name] for name in ("rng", "n_jobs", "progress"))
        if clusters is None:
            # Errors that imply no one set of units matter only where units are needed, and are refused there.
            with suppress(AicextError):
                clusters = clusters_implied_by(parts)
        problem = Problem(tuple(parts), self.criterion, clusters, settled(rng), n_jobs, progress)
        return with_criterion(problem, self.criterion)


def _announced(ranking: Ranking, prepared: Prepared | None) -> Selection:
    if prepared is not None and prepared.design.n_dropped:
        see = "; see .dropped" if prepared.design.in_memory else ""
        warn(f"{prepared.design.loss()} Every candidate is fitted to the same remaining rows{see}.")
    return announced(ranking)


def _fitted_parts(entries: Sequence[Entry], environment: Environment) -> list[Part]:
    parts = []
    for place, entry in enumerate(entries):
        if not isinstance(entry, str | Candidate | Selection):
            fitted = Fitted(entry, environment)
            parts.append(Part(fitted, Listed(Fitted.MASKS), np.array([place]), fitted.describe(Fitted.MASKS)))
    return parts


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


def _named(parts: list[Part], labelled: list[str]) -> list[Part]:
    """Give listed candidates the user's labels, or else distinct ones made from their formulas."""
    listed = sorted(
        (place, name, tag)
        for part, tag in zip(parts, _tags(parts), strict=True)
        for place, name in zip(np.atleast_1d(part.places), part.names or (), strict=True)
    )
    made = distinct_labels([name for _, name, _ in listed], [tag for _, _, tag in listed])
    labels = dict(enumerate(labelled)) or {
        place: label for (place, _, _), label in zip(listed, made, strict=True)
    }
    return [replace(part, names=[labels[place] for place in np.atleast_1d(part.places)]) for part in parts]


def _tags(parts: Sequence[Part]) -> list[str]:
    """Return, for each part, what tells it from the others: its model, and its offset or weights."""
    traits = [[part.fits.model_name] for part in parts]
    for part, own in zip(parts, traits, strict=True):
        if isinstance(part.fits, Engine):
            subject = part.fits.subject
            for keyword, key in subject.spec.aligned.items():
                column = subject.design.aligned_column(key)
                own.append(keyword if column is None else f"{keyword}={column}")
    common = set.intersection(*map(set, traits)) if traits else set()
    return [", ".join(trait for trait in own if trait not in common) for own in traits]
