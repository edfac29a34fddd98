"""From the few models that a search held to all that its rules allow, for importances and averages.

The leaders of a search agree with each other far more than the whole space does. An average over them alone
has standard errors that are too small, and importances too close to 0 and 1.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from aicext._utils.random import spawn_seeds
from aicext.errors import AicextError, listing, warn
from aicext.ranking.group import CandidateGroup
from aicext.ranking.ranking import Ranking
from aicext.search.enumerate import AllSubsets, RuledSearch
from aicext.search.exact.best import BestSubsets
from aicext.search.protocol import ModelSample
from aicext.search.sampling import TARGET_ERROR, SampledSubsets

MOST_LISTED_LINEAR = 1 << 17
MOST_LISTED = 1 << 12
_MORE_IF_MERGED = 16
_FEW_DRAWS = 100


def stands_for_more(group: CandidateGroup) -> bool:
    """Tell whether a search left out models that the user did not ask it to, as ``delta=`` does."""
    search = group.search
    narrowed = isinstance(search, BestSubsets) and search.delta is not None
    return isinstance(search, RuledSearch) and not search.keeps_all and not narrowed


def check_coverable(ranking: Ranking) -> None:
    """Refuse merged searches that are too large to list. Samples would not say what each weighs in all."""
    groups = ranking.problem.groups
    for group in filter(stands_for_more, groups if len(groups) > 1 else ()):
        if not _can_list(ranking, group):
            raise AicextError(
                f"One of these merged searches allows more than {_most_listed(ranking, group):,} models, too "
                "many to list, and a sample would not say what it weighs against the others. Call this on "
                "each search alone, or narrow the searches with keep= or max_terms=. To use only the models "
                "held, which makes standard errors too small, call it on .confidence_set(1)."
            )


def whole_space(ranking: Ranking) -> Ranking:
    """Return a ranking whose weights stand for every model that the rules allow: a list, or else a sample."""
    problem = ranking.problem
    if not any(map(stands_for_more, problem.groups)):
        return ranking
    check_coverable(ranking)
    groups = tuple(
        replace(group, search=_covering(ranking, group)) if stands_for_more(group) else group
        for group in problem.groups
    )
    known = [
        found if new is old else None
        for found, new, old in zip(ranking.search_results, groups, problem.groups, strict=True)
    ]
    whole = replace(problem, groups=groups).solve(known=known)
    sample = whole.search_results[0].sample
    if whole.n_failed > ranking.n_failed or (sample is not None and sample.met_failures):
        examples = whole.failure_examples(2)
        warn(f"Some models that the rules allow have no valid score, and so no weight. {examples}".rstrip())
    if sample is not None and (doubt := _doubt(whole, sample)):
        warn(f"{doubt} Narrow the search with keep=, exclusive= or max_terms=.")
    return whole


def _can_list(ranking: Ranking, group: CandidateGroup) -> bool:
    assert isinstance(group.search, RuledSearch)
    count, exact = group.search.count
    return exact and count <= _most_listed(ranking, group)


def _most_listed(ranking: Ranking, group: CandidateGroup) -> int:
    """Linear models are quick, unless a measured penalty or a robust covariance reads the rows for each."""
    problem, fits = ranking.problem, group.candidates
    quick = fits.least_squares and not (fits.robust or problem.criterion.measured)
    return (MOST_LISTED_LINEAR if quick else MOST_LISTED) * (
        _MORE_IF_MERGED if len(problem.groups) > 1 else 1
    )


def _covering(ranking: Ranking, group: CandidateGroup) -> RuledSearch:
    assert isinstance(group.search, RuledSearch)
    if _can_list(ranking, group):
        return AllSubsets(group.search.rules)
    _, masks, _ = next(ranking.by_group(np.flatnonzero(ranking.within(10))))
    (seed,) = spawn_seeds(ranking.problem.rng, 1)
    return SampledSubsets(
        group.search.rules, group.candidates.term_masks(masks), seed, _most_listed(ranking, group)
    )


def sampling_notes(ranking: Ranking) -> list[str]:
    """Say how far to trust a ranking that is a sample; nothing if it is none."""
    if (sample := ranking.search_results[0].sample) is None:
        return []
    notes = [
        f"The models are {sample.draws:,} draws from all that the rules allow, in proportion to their "
        f"weights. Importances have Monte Carlo standard errors of at most {sample.error.max():.2g}, "
        "and an average's .mc_error has those of its coefficients.",
        _doubt(ranking, sample),
    ]
    terms = ranking.problem.groups[0].candidates.terms
    if rare := [terms[at].name for at in np.flatnonzero((sample.holding < _FEW_DRAWS) & (sample.share != 0))]:
        notes.append(
            f"Fewer than {_FEW_DRAWS} draws hold {listing(rare)}, so conditional averages of these are "
            "rough, or missing. To estimate such a term, search with it in keep=."
        )
    return list(filter(None, notes))


def _doubt(ranking: Ranking, sample: ModelSample) -> str:
    terms = ranking.problem.groups[0].candidates.terms
    if sample.disagree.any():
        names = listing(terms[at].name for at in np.flatnonzero(sample.disagree))
        return (
            f"The chains that sampled the models disagree about {names}, so importances and averages may be "
            "off by more than their Monte Carlo error."
        )
    if sample.error.max() > TARGET_ERROR:
        return (
            "Sampling reached its limit on work while importances were only good to "
            f"{2 * sample.error.max():.2g}, not {2 * TARGET_ERROR:g}."
        )
    return ""
