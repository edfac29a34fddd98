"""Pick the fastest engine that serves a subject."""

from numbers import Real

import numpy as np
import pandas as pd

from aicext._utils.types import IntArray
from aicext.engines.glm.engine import GlmEngine
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.protocol import CandidateSet, Engine
from aicext.engines.refit import RefitEngine
from aicext.engines.sandwich import SandwichEngine
from aicext.engines.subject import Subject
from aicext.errors import AicextError
from aicext.families.adapter.registry import is_built_in
from aicext.families.adapter.stock import check_family


def engine_for(subject: Subject) -> Engine:
    """Return an engine for `subject`, or refuse a model that its response or keywords do not suit."""
    response = subject.design.responses[subject.response]
    if subject.spec.fit_kwargs:
        if not subject.design.in_memory:
            raise AicextError("fit_kwargs need the rows in memory. Leave them out for a Dask DataFrame.")
        subject.adapter.check_fit(subject.prototype, subject.fit_kwargs())
    # The fast engines never build the model, so they serve only what the package's own adapters describe.
    stock = is_built_in(subject.adapter) and not isinstance(subject.spec.fit_kwargs.get("scale"), Real)
    if is_built_in(subject.adapter) and subject.spec.family is not None:
        check_family(subject.spec.family)
    one_number = len(response.names) == 1 and len(response.levels or ()) <= 2
    if stock and one_number and LinearEngine.serves(subject.spec):
        return LinearEngine(subject)
    if not subject.design.in_memory:
        raise AicextError(
            f"A Dask DataFrame serves linear models only, not {subject.spec.name}. "
            "Select the columns you need and call .compute() to fit other models in memory."
        )
    # Raises now, once, whatever would fail for every candidate.
    _ = subject.observations
    return GlmEngine(subject) if stock and GlmEngine.serves(subject) else RefitEngine(subject)


def for_inference(fits: CandidateSet) -> CandidateSet:
    """Return fits whose `estimates` have the covariance asked for. The fast engines know only the model's."""
    if not isinstance(fits, LinearEngine | GlmEngine) or not fits.subject.spec.robust:
        return fits
    subject = fits.subject
    clusters = subject.clusters if subject.spec.sandwich else _plain_clusters(subject)
    if clusters is None or subject.adapter.link(subject.prototype) is None:
        return RefitEngine(subject)
    return SandwichEngine(fits, clusters)


def _plain_clusters(subject: Subject) -> IntArray | None:
    """Return the groups of a ``cov_type`` that asks for just the covariance that ``cluster=`` gives."""
    keywords = subject.fit_kwargs()
    settings = keywords.get("cov_kwds") or {}
    if keywords.get("cov_type") != "cluster" or settings.keys() != {"groups"} or "scale" in keywords:
        return None
    # statsmodels' small-sample correction counts rows, and not their frequencies.
    if np.ndim(settings["groups"]) != 1 or "freq_weights" in subject.spec.aligned:
        return None
    codes = pd.factorize(np.asarray(settings["groups"]))[0]
    return codes if codes.any() else None
