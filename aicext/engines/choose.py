"""Pick the fastest engine that serves a model, for its scores and for its covariances.

All but the linear engine are imported where they are needed, which keeps ``import aicext`` quick.
"""

from numbers import Real

import numpy as np
import pandas as pd

from aicext._utils.types import IntArray
from aicext.design import Design, Response
from aicext.engines.absorbed.covariance import has_covariance
from aicext.engines.engine import Engine
from aicext.engines.linear.engine import LinearEngine
from aicext.engines.protocol import CandidateSet
from aicext.engines.refit import RefitEngine
from aicext.engines.spec import ModelSpec
from aicext.errors import AicextError
from aicext.families.adapter import adapter_for
from aicext.families.adapter.protocol import is_built_in


def engine_for(design: Design, response: int, spec: ModelSpec, n_jobs: int | None = None) -> Engine:
    """Return the fastest engine that serves, or refuse a model that its response or keywords do not suit.

    If `spec` has absorbed factors, `can_absorb` must allow them.
    """
    engine = RefitEngine(design, response, spec, n_jobs)
    if spec.fit_kwargs:
        if not design.in_memory:
            raise AicextError("fit_kwargs need the rows in memory. Leave them out for a Dask DataFrame.")
        engine.adapter.check_fit(engine.prototype, engine.fit_kwargs())
    may_be_fast = _may_be_fast(spec)
    if _is_least_squares(engine.left, spec):
        if not spec.absorbed:
            return LinearEngine.like(engine)
        from aicext.engines.absorbed.engine import AbsorbedEngine

        return AbsorbedEngine.like(engine)
    if not design.in_memory:
        raise AicextError(
            f"A Dask DataFrame serves linear models only, not {spec.name}. "
            "Select the columns you need and call .compute() to fit other models in memory."
        )
    # Reading the response refuses now, and once, whatever would fail for every candidate.
    if engine.observations.measure == "partial":
        from aicext.engines.cox import CoxEngine

        if CoxEngine.serves(engine):
            return CoxEngine.like(engine)
    from aicext.engines.glm.engine import GlmEngine
    from aicext.engines.mixed import MixedEngine

    if may_be_fast and MixedEngine.serves(engine):
        return MixedEngine.like(engine)
    return GlmEngine.like(engine) if may_be_fast and GlmEngine.serves(engine) else engine


def can_absorb(left: Response, spec: ModelSpec) -> bool:
    """Tell whether a model can be fitted without the dummies of a factor."""
    rules = adapter_for(spec.model).least_squares(spec.model, spec.family, spec.fit_kwargs)
    return rules is not None and _is_least_squares(left, spec) and has_covariance(spec, rules)


def _may_be_fast(spec: ModelSpec) -> bool:
    # The fast engines never build the model, so they serve only what the package's own adapters describe,
    # and they estimate any scale.
    return is_built_in(adapter_for(spec.model)) and not isinstance(spec.fit_kwargs.get("scale"), Real)


def _is_least_squares(left: Response, spec: ModelSpec) -> bool:
    one_number = len(left.names) == 1 and len(left.levels or ()) <= 2
    return _may_be_fast(spec) and one_number and LinearEngine.serves(spec)


def for_inference(fits: CandidateSet) -> CandidateSet:
    """Return fits whose `estimates` have the covariance asked for. The fast engines know only the model's."""
    if not (isinstance(fits, Engine) and fits.robust):
        return fits
    from aicext.engines.absorbed.engine import AbsorbedEngine
    from aicext.engines.glm.engine import GlmEngine
    from aicext.engines.sandwich import SandwichEngine

    if not isinstance(fits, LinearEngine | GlmEngine):
        return fits
    if isinstance(fits, AbsorbedEngine):
        return fits.with_robust_estimates()
    clusters = fits.clusters if fits.spec.sandwich else _plain_clusters(fits)
    if clusters is None or fits.link is None or fits.spec.second_part:
        return RefitEngine.like(fits)
    return SandwichEngine(fits, clusters)


def _plain_clusters(fits: Engine) -> IntArray | None:
    """Return the groups of a ``cov_type`` that asks for just the covariance that ``cluster=`` gives."""
    keywords = fits.fit_kwargs()
    settings = keywords.get("cov_kwds") or {}
    if keywords.get("cov_type") != "cluster" or settings.keys() != {"groups"} or "scale" in keywords:
        return None
    # statsmodels' small-sample correction counts rows, and not their frequencies.
    if np.ndim(settings["groups"]) != 1 or "freq_weights" in fits.spec.aligned:
        return None
    codes = pd.factorize(np.asarray(settings["groups"]))[0]
    return codes if codes.any() else None
