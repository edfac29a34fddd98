"""Make the parts of a problem comparable, or refuse: the same rows, one response scale, one criterion."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aicext.errors import AicextError, IncomparableError, listing
from aicext.families.adapter import Observations
from aicext.ranking.comparability import check_comparable, row_order
from aicext.ranking.measuring import measured_bias
from aicext.ranking.problem import CandidateGroup, Problem
from aicext.search.scoring import Criterion


def reconciled(parts: Sequence[CandidateGroup]) -> tuple[CandidateGroup, ...]:
    """Return the parts with their row order and Jacobians set, or raise `IncomparableError`."""
    parts = [replace(part, transformed=False, order=None) for part in parts]
    if len(parts) == 1:
        return tuple(parts)
    if len(kinds := {part.fits.sampled: part for part in parts}) > 1:
        raise IncomparableError(
            f"{_example(kinds[True])!r} has sampling weights and {_example(kinds[False])!r} has none, so "
            "they describe different populations. Give all as formulas, with the same sampling_weights=."
        )
    scales_differ = len({part.fits.left.code for part in parts if part.fits.left}) > 1
    if len({part.fits.observations_key or index for index, part in enumerate(parts, 1)}) == 1:
        return tuple(
            replace(part, transformed=scales_differ and part.fits.left_is_transformed) for part in parts
        )
    if not all(part.fits.in_memory for part in parts):
        raise IncomparableError(
            "The rows of a Dask frame cannot be checked against those of another selection or of a fitted "
            "result. Give compare the formulas and the frame in one call, with one response column."
        )
    seen = [part.fits.observations for part in parts]
    if any(part.fits.left_is_transformed for part in parts) and not _same_responses(seen):
        parts = [replace(part, transformed=part.fits.left_is_transformed) for part in parts]
        seen = [_untransformed(part) if part.transformed else part.fits.observations for part in parts]
    labels = [_example(part) for part in parts]
    if len(set(labels)) < len(labels):
        labels = [f"{label} (#{number})" for number, label in enumerate(labels, 1)]
    check_comparable(dict(zip(labels, seen, strict=True)))
    sizes = [part.fits.nobs for part in parts]
    for label, size in zip(labels, sizes, strict=True):
        if not np.isclose(size, sizes[0], rtol=1e-12):
            raise IncomparableError(
                f"{labels[0]!r} and {label!r} cannot be compared: they count {sizes[0]:,g} and {size:,g} "
                "observations in the same rows. Rank each class of models on its own."
            )
    return tuple(replace(part, order=row_order(seen[0], own)) for part, own in zip(parts, seen, strict=True))


def _same_responses(seen: Sequence[Observations]) -> bool:
    first = np.sort(seen[0].response, axis=None)
    return all(np.array_equal(np.sort(other.response, axis=None), first) for other in seen[1:])


def _untransformed(part: CandidateGroup) -> Observations:
    observations = part.fits.observations
    if observations.measure not in ("density", None):
        raise IncomparableError(
            f"{_example(part)!r} has another left side than its rivals, and only a density can be carried "
            f"between scales; {part.fits.model_name} has none. Give all candidates the same left side."
        )
    # Raises, with the reason, for a left side that has no Jacobian.
    _ = part.jacobian
    return replace(observations, response=part.fits.original())


def _example(part: CandidateGroup) -> str:
    if part.names:
        return part.prefix + part.names[0] + part.suffix
    left = part.fits.left
    return f"{part.prefix}{left.code if left else ''} ~ ... [{part.fits.model_name}]"


def with_criterion(problem: Problem, criterion: Criterion) -> Problem:
    """Return the problem under `criterion`, with whatever that needs estimated from the candidates."""
    if problem.sampled:
        criterion = criterion.design_based()
    problem = replace(problem, criterion=criterion, measured_bias=None)
    if criterion.quasi:
        estimate = _overdispersion(problem, needed=criterion.c_hat is None)
        return replace(problem, criterion=criterion.overdispersed(criterion.c_hat or estimate))
    if criterion.measured:
        return replace(problem, measured_bias=measured_bias(problem))
    return problem


def _overdispersion(problem: Problem, needed: bool) -> float:
    """Check that the candidates are counts of one family; estimate c_hat from one that holds every term."""
    name = problem.criterion.name
    widest = [(part, part.search.widest(part.scorer(problem.criterion))) for part in problem.parts]
    widest = [(part, masks) for part, masks in widest if len(masks)]
    held = [
        {part.fits.terms[term] for term in np.flatnonzero(part.fits.term_masks(masks).any(axis=0))}
        for part, masks in widest
    ]
    every_term = set().union(*held)
    families, estimates = set(), []
    for (part, masks), terms in zip(widest, held, strict=True):
        complete = needed and terms == every_term
        pearson = part.fits.adapter.pearson(part.fits.containing(masks if complete else None))
        if pearson is None:
            raise AicextError(
                f"{name} is only for Poisson counts and binomial counts of more than one trial, and "
                f"{_example(part)!r} is neither. Use criterion={name[1:]!r}, with no c_hat=."
            )
        chi2, df_resid, family = pearson
        families.add(family)
        if complete and df_resid > 0:
            estimates.append(chi2 / df_resid)
    if len(families) > 1:
        raise IncomparableError(f"{name} needs one family per table, not {listing(sorted(families))}.")
    if needed and not estimates:
        raise AicextError(
            f"{name} needs c_hat, which is estimated from a model that holds every candidate's terms and has "
            "residual degrees of freedom left. Add such a model to the candidates, or give c_hat=."
        )
    return min(estimates, default=np.nan)
