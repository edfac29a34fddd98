"""Make the groups of a problem comparable, or refuse: they need the same rows and one response scale.

Likelihoods of y and of g(y) are densities in different units. They compare once the sum of log |g'(y)|,
the Jacobian, is added to the second.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from aicext.engines.approximation import with_one_approximation
from aicext.errors import IncomparableError
from aicext.families.adapter import Observations
from aicext.ranking.comparability import check_comparable, row_order
from aicext.ranking.group import CandidateGroup


def reconciled(groups: Sequence[CandidateGroup]) -> tuple[CandidateGroup, ...]:
    """Return the groups with their row order and Jacobians set, or raise `IncomparableError`."""
    # A group of an earlier selection was reconciled with other rivals.
    groups = [replace(group, transformed=False, order=None) for group in groups]
    if len(groups) == 1:
        return tuple(groups)
    _check_sampled_alike(groups)
    approximated = with_one_approximation([group.candidates for group in groups])
    groups = [replace(group, candidates=each) for group, each in zip(groups, approximated, strict=True)]
    keys = {group.candidates.observations_key for group in groups}
    if len(keys) == 1 and None not in keys:
        scales_differ = len({group.candidates.left.code for group in groups if group.candidates.left}) > 1
        return tuple(_with_jacobians(groups) if scales_differ else groups)
    if not all(group.candidates.in_memory for group in groups):
        raise IncomparableError(
            "The rows of a Dask frame cannot be checked against those of another selection or of a fitted "
            "result. Give compare the formulas and the frame in one call, with one response column."
        )
    if any(group.candidates.left_is_transformed for group in groups) and not _same_responses(groups):
        groups = _with_jacobians(groups)
    seen = [_untransformed(group) for group in groups]
    labels = [group.example for group in groups]
    if len(set(labels)) < len(labels):
        labels = [f"{label} (#{number})" for number, label in enumerate(labels, 1)]
    check_comparable(dict(zip(labels, seen, strict=True)))
    _check_same_nobs(groups, labels)
    return tuple(replace(each, order=row_order(seen[0], own)) for each, own in zip(groups, seen, strict=True))


def _with_jacobians(groups: Sequence[CandidateGroup]) -> list[CandidateGroup]:
    return [replace(group, transformed=group.candidates.left_is_transformed) for group in groups]


def _check_sampled_alike(groups: Sequence[CandidateGroup]) -> None:
    by_sampled = {group.candidates.sampled: group for group in groups}
    if len(by_sampled) > 1:
        raise IncomparableError(
            f"{by_sampled[True].example!r} has sampling weights and {by_sampled[False].example!r} has none, "
            "so they describe different populations. Give all as formulas, with the same sampling_weights=."
        )


def _check_same_nobs(groups: Sequence[CandidateGroup], labels: Sequence[str]) -> None:
    sizes = [group.candidates.nobs for group in groups]
    for label, size in zip(labels, sizes, strict=True):
        if not np.isclose(size, sizes[0], rtol=1e-12):
            raise IncomparableError(
                f"{labels[0]!r} and {label!r} cannot be compared: they count {sizes[0]:,g} and {size:,g} "
                "observations in the same rows. Rank each class of models on its own."
            )


def _same_responses(groups: Sequence[CandidateGroup]) -> bool:
    """Tell whether all groups model the same values in some order, however they spell their left sides."""
    responses = (np.sort(group.candidates.observations.response, axis=None) for group in groups)
    first = next(responses)
    return all(np.array_equal(other, first) for other in responses)


def _untransformed(group: CandidateGroup) -> Observations:
    """Return what a group's likelihood is of, once any Jacobian is added."""
    observations = group.candidates.observations
    if not group.transformed:
        return observations
    if observations.measure not in ("density", None):
        raise IncomparableError(
            f"{group.example!r} has another left side than its rivals, and only a density can be carried "
            f"between scales; {group.candidates.model_name} has none. Give all candidates the same left side."
        )
    # Raises, with the reason, for a left side that has no Jacobian.
    _ = group.jacobian
    return replace(observations, response=group.candidates.original())
