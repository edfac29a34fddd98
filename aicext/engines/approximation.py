"""One approximation for all the mixed models of a table.

The error of Laplace's approximation is much the same in similar models, so it largely cancels between them.
Against a model that is integrated by quadrature it would not cancel at all.
"""

from collections.abc import Sequence
from dataclasses import replace

from aicext.engines.choose import engine_for
from aicext.engines.engine import Engine
from aicext.engines.fitted import FittedCandidate
from aicext.engines.protocol import CandidateSet
from aicext.errors import IncomparableError
from aicext.families.mixed.adapter import RandomEffectsAdapter
from aicext.families.mixed.approximation import uses_laplace


def with_one_approximation(rivals: Sequence[CandidateSet]) -> list[CandidateSet]:
    """Return the rivals, all under Laplace's approximation if any of them needs it or asks for it."""
    if not any(each.mixed is not None and uses_laplace(each.mixed) for each in rivals):
        return list(rivals)
    return list(map(_with_laplace, rivals))


def _with_laplace(candidates: CandidateSet) -> CandidateSet:
    mixed = candidates.mixed
    if mixed is None or mixed.exact or uses_laplace(mixed):
        return candidates
    if mixed.quadrature is not None:
        raise IncomparableError(
            f"A candidate has quadrature={mixed.quadrature} and another has the Laplace approximation, whose "
            "error would then decide between them. Leave quadrature out, and all get the same."
        )
    if isinstance(candidates, Engine):
        spec = replace(candidates.spec, model_kwargs={**candidates.spec.model_kwargs, "quadrature": 1})
        return engine_for(candidates.design, candidates.response, spec, candidates.n_jobs)
    assert isinstance(candidates, FittedCandidate)
    assert isinstance(candidates.adapter, RandomEffectsAdapter)
    return FittedCandidate(candidates.adapter.with_laplace(candidates.containing(None)))
